//! Fills the report's document from the ledger.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputhrift_billing::budgets::Budget;
use gputhrift_billing::known_sum;
use gputhrift_billing::{BillingConfig, Tally, View};
use gputhrift_capacity::Demand;
use gputhrift_ledger::{Dimension, UNALLOCATED};
use gputhrift_levers::Finding;
use gputhrift_levers::MonthScale;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::time::{self, IntervalSet};
use gputhrift_model::warning::Warning;
use gputhrift_savings::{Assessment, RecoverableGpus, summary};
use gputhrift_sharing::history::peak;

use crate::causes::Unallocated;
use crate::chargeback::{Chargeback, WholeBill};
use crate::commitments::Commitment;
use crate::document::Audience;
use crate::document::{
    Breakdown, BreakdownRow, Fleet, ModelInventory, NodeActivity, Report, SCHEMA_VERSION, Savings, Source, Tenant,
    UnavailableNode,
};
use crate::outcomes;
use crate::prices::prices;
use crate::reconciliation::Reconciliation;
use crate::tokens::Tokens;
use crate::totals::{totals, window};

/// What a document says beside the ledger's own figures.
pub struct Context {
    pub assessment: Assessment,
    pub sources: Vec<Source>,
    pub warnings: Vec<Warning>,
    pub simulated: bool,
}

impl Report {
    /// The context is made while the ledger is summed.
    pub fn new(
        view: &View,
        by: &[Dimension],
        (settings, whole_bill): (&BillingConfig, &WholeBill),
        (demand, budgets): (Demand, Vec<Budget>),
        context: impl FnOnce() -> Context + Send,
    ) -> Self {
        // The levers need the causes too, and would find them a second time if both ran at once.
        let unallocated = Unallocated::new(view);
        let sums = || {
            let by_tenant = most_expensive_first(view.tallies(&[Dimension::Tenant]));
            let days = view.by_day().iter().map(|(day, tally)| (day.concat(), totals(tally))).collect();
            let fleet = fleet(view, unallocated);
            (Chargeback::new(view, settings, whole_bill), prices(view), by_tenant, days, fleet, outcomes::of(view))
        };
        let (context, (chargeback, prices, by_tenant, days, fleet, outcomes)) = rayon::join(context, sums);
        let Context { assessment, sources, warnings, simulated } = context;
        let Assessment { findings, levers, monthly_bill, month, token_costs, trainings, recoverable_gpus } = assessment;
        let tokens = Tokens::new(&token_costs);
        let ((savings, actions), (offenders, offenders_by_owner)) = rayon::join(
            || {
                (
                    savings(&findings, monthly_bill, month, recoverable_gpus),
                    summary::actions(findings.iter().map(Arc::as_ref)),
                )
            },
            || (summary::offenders(&findings), crate::offenders::by_owner(&findings)),
        );
        let groups = match by {
            [Dimension::Tenant] => by_tenant.clone(),
            _ if by.contains(&Dimension::Day) => view.tallies(by).into_iter().collect(),
            _ => most_expensive_first(view.tallies(by)),
        };
        let names: Vec<&'static str> = by.iter().map(|dimension| dimension.name()).collect();
        let row = |(key, tally): (Vec<String>, Tally)| BreakdownRow {
            key: names.iter().copied().zip(key).collect(),
            totals: totals(&tally),
        };

        let holders = by_tenant.into_iter().filter(|(_, tally)| !tally.allocated().is_empty());
        Self {
            schema_version: SCHEMA_VERSION,
            simulated,
            currency: view.prices.currency.clone(),
            window: view.ledger.window.map(|times| window(times, &view.ledger.measured, view.zone)),
            filters: view.filter.conditions(),
            fleet,
            tenants: holders
                .map(|(key, tally)| Tenant {
                    charge: known_sum(chargeback.of_tenant(&key[0]).map(|line| line.charge)),
                    cost_per_million_tokens: tokens.of_tenant(&key[0]),
                    name: key.concat(),
                    totals: totals(&tally),
                })
                .collect(),
            outcomes,
            trainings,
            tokens,
            demand,
            budgets,
            breakdown: Breakdown { rows: groups.into_iter().map(row).collect(), by: names },
            chargeback,
            reconciliation: Reconciliation::new(view, &findings),
            commitments: Commitment::all(view),
            history: None,
            facility: None,
            unfinished_month: None,
            days,
            offenders_by_owner,
            unplaced: unplaced(view),
            unavailable: unavailable(view),
            savings,
            actions,
            offenders,
            audience: Audience::Operator,
            findings,
            levers,
            inventory: inventory(view),
            prices,
            sources,
            warnings,
        }
    }
}

/// The rows of the owner `(unallocated)` come last. An empty node or model is ranked by its cost like any other.
fn most_expensive_first(groups: BTreeMap<Vec<String>, Tally>) -> Vec<(Vec<String>, Tally)> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(key, tally)| {
        (key.iter().any(|name| name == UNALLOCATED), Reverse((tally.capacity().money, tally.capacity().time)))
    });
    groups
}

fn fleet(view: &View, unallocated: Unallocated) -> Fleet {
    let totals = totals(&view.total());
    let hours = &totals.gpu_hours;
    let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
    let cards = || view.cards().map(|(_, record)| &record.card);
    let nodes: BTreeSet<_> =
        cards().filter(|card| !card.node.is_empty()).map(|card| (&card.cluster, &card.node)).collect();
    Fleet {
        gpus: cards().count(),
        peak_gpus: peak_gpus(view),
        nodes: nodes.len(),
        billed_share: crate::headline::billed_share(view, |_, _| true),
        occupancy: ratio(hours.allocated, hours.capacity),
        coverage: hours.coverage(),
        energy_kwh: view.energy_kwh(),
        unallocated,
        totals,
    }
}

fn peak_gpus(view: &View) -> usize {
    let mut times = Vec::new();
    for (card, record) in view.cards() {
        if view.filter.keeps_whole(record) {
            times.extend(record.present.iter());
        } else {
            let shares = view.holdings_on(card).flat_map(|(_, holding)| &holding.shares);
            times.extend(shares.map(|&(time, _)| time).collect::<IntervalSet>().iter());
        }
    }
    // A scrape without a time shows one moment.
    if times.is_empty() {
        return view.cards().count();
    }
    peak(times.into_iter().map(|time| (time, 1.0))).0.round() as usize
}

fn unplaced(view: &View) -> Vec<NodeActivity> {
    let mut nodes: BTreeMap<String, Tally> = BTreeMap::new();
    for (_, record) in view.cards() {
        nodes.entry(record.card.node_name()).or_default().merge(&view.beside(record));
    }
    let mut nodes: Vec<_> = nodes.into_iter().filter(|(_, tally)| tally.allocated().hours() > 0.05).collect();
    nodes.sort_by_key(|(_, tally)| Reverse(tally.idle().time));
    nodes.into_iter().map(|(node, tally)| NodeActivity { node, gpu_hours: totals(&tally).gpu_hours }).collect()
}

fn unavailable(view: &View) -> Vec<UnavailableNode> {
    let kept: BTreeSet<(&str, &str)> =
        view.cards().map(|(_, record)| (record.card.cluster.as_str(), record.card.node.as_str())).collect();
    let nodes =
        view.ledger.unavailable.iter().filter(|node| kept.contains(&(node.cluster.as_str(), node.name.as_str())));
    nodes
        .map(|node| UnavailableNode {
            node: node.name.clone(),
            reason: node.unavailable.clone(),
            gpus: node.cards.len(),
        })
        .collect()
}

fn savings(
    findings: &[Arc<Finding>],
    bill: Option<f64>,
    month: MonthScale,
    recoverable_gpus: Vec<RecoverableGpus>,
) -> Savings {
    let money = |kind: SavingKind| {
        findings.iter().map(|finding| finding.saving_as(kind)).fold(Estimate::default(), Estimate::plus)
    };
    // A finding that reaches beyond the filter is no part of the filtered cost.
    let whole = bill.filter(|_| !findings.iter().any(|finding| finding.beyond_filter));
    let share = |kind| whole.map_or(Estimate::default(), |bill| money(kind).map(|saving| saving / bill));
    Savings {
        bill,
        recoverable_gpus,
        cash_share_of_bill: share(SavingKind::Cash),
        capacity_share_of_bill: share(SavingKind::Capacity),
        scaled_from_hours: time::hours(month.length),
        by_lever: summary::by_lever(findings),
        cash: money(SavingKind::Cash),
        capacity: money(SavingKind::Capacity),
        gpu_hours: findings.iter().map(|finding| finding.monthly_gpu_hours).fold(Estimate::default(), Estimate::plus),
    }
}

fn inventory(view: &View) -> Vec<ModelInventory> {
    let mut models: BTreeMap<&str, ModelInventory> = BTreeMap::new();
    for (_, record) in view.cards() {
        let stock = models.entry(record.model_name()).or_insert_with(|| ModelInventory {
            model: record.model_name().to_owned(),
            in_catalog: record.model.is_some(),
            unverified: record.model.as_deref().map(|model| model.unverified.clone()).unwrap_or_default(),
            ..ModelInventory::default()
        });
        stock.gpus += 1;
        stock.gpus_with_owner += usize::from(record.has_owner);
        for instance in &record.instances {
            *stock.mig_instances.entry(instance.profile.clone()).or_default() += 1;
        }
    }
    models.into_values().collect()
}
