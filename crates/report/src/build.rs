//! Fills the report's document from the ledger.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Dimension, State, Tally, View};
use gputhrift_levers::Assessment;
use gputhrift_model::finding::{Estimate, Finding, SavingKind};
use gputhrift_model::prices::Basis;
use gputhrift_model::settings::Settings;
use gputhrift_model::time::{self, Interval, IntervalSet, Millis};
use gputhrift_model::warning::Warning;
use jiff::tz::TimeZone;

use crate::chargeback::{Chargeback, known_sum};
use crate::document::{
    Breakdown, BreakdownRow, CostByState, Fleet, GpuHours, NodeActivity, PriceUsed, Report, SCHEMA_VERSION,
    Savings, Source, Stock, Tenant, Totals, UnavailableNode, Window,
};
use crate::{Audience, actions};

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
        settings: &Settings,
        context: impl FnOnce() -> Context + Send,
    ) -> Self {
        let (context, (chargeback, prices, energy_kwh)) =
            rayon::join(context, || (Chargeback::new(view, settings), prices(view), view.energy_kwh()));
        let Context {
            assessment: Assessment { findings, levers, monthly_bill },
            sources,
            warnings,
            simulated,
        } = context;
        let by_tenant = dearest_first(view.tallies(&[Dimension::Tenant]));
        let mut total = Tally::default();
        by_tenant.iter().for_each(|(_, tally)| total.merge(tally));
        let groups = match by {
            [Dimension::Tenant] => by_tenant.clone(),
            _ if by.contains(&Dimension::Day) => view.tallies(by).into_iter().collect(),
            _ => dearest_first(view.tallies(by)),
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
            fleet: fleet(view, &total, energy_kwh),
            tenants: holders
                .map(|(key, tally)| Tenant {
                    charge: known_sum(chargeback.of_tenant(&key[0]).map(|line| line.charge)),
                    name: key.concat(),
                    totals: totals(&tally),
                })
                .collect(),
            breakdown: Breakdown { rows: groups.into_iter().map(row).collect(), by: names },
            chargeback,
            history: None,
            unplaced: unplaced(view),
            unavailable: unavailable(view),
            savings: savings(&findings, monthly_bill),
            actions: actions::actions(&findings),
            offenders: actions::offenders(&findings),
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

/// Unallocated time comes last, since it is nobody's.
fn dearest_first(groups: BTreeMap<Vec<String>, Tally>) -> Vec<(Vec<String>, Tally)> {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(_, tally)| {
        (tally.allocated().is_empty(), Reverse((tally.capacity().money, tally.capacity().time)))
    });
    groups
}

pub fn rfc3339(at: Millis, zone: &TimeZone) -> String {
    let instant = time::timestamp(at);
    instant.display_with_offset(zone.to_offset(instant)).to_string()
}

pub fn window(times: Interval, measured: &IntervalSet, zone: &TimeZone) -> Window {
    Window {
        from: rfc3339(times.start, zone),
        to: rfc3339(times.end, zone),
        timezone: zone.iana_name().unwrap_or("UTC").to_owned(),
        hours: time::hours(times.length()),
        measured_hours: time::hours(measured.length()),
    }
}

pub fn totals(tally: &Tally) -> Totals {
    let capacity = tally.capacity();
    let cost = capacity.cost().filter(|_| !capacity.is_empty());
    let [working, dormant, stuck, unmeasured] =
        [State::Working, State::Dormant, State::Stuck, State::Unmeasured].map(|state| tally.state(state));
    Totals {
        gpu_hours: GpuHours {
            capacity: capacity.hours(),
            unallocated: tally.unallocated.hours(),
            allocated: tally.allocated().hours(),
            working: working.hours(),
            idle: tally.idle().hours(),
            dormant: dormant.hours(),
            stuck: stuck.hours(),
            unmeasured: unmeasured.hours(),
            useful: tally.useful_hours().filter(|_| !capacity.is_empty()),
        },
        cost,
        cost_per_useful_gpu_hour: tally.cost_per_useful_hour(),
        cost_by_state: CostByState {
            unallocated: cost.and(tally.unallocated.cost()),
            working: cost.and(working.cost()),
            idle: cost.and(tally.idle().cost()),
            dormant: cost.and(dormant.cost()),
            stuck: cost.and(stuck.cost()),
            unmeasured: cost.and(unmeasured.cost()),
        },
        unpriced_gpu_hours: capacity.unpriced.hours(),
        indicative_gpu_hours: capacity.indicative.hours(),
    }
}

fn fleet(view: &View, total: &Tally, energy_kwh: Option<f64>) -> Fleet {
    let totals = totals(total);
    let hours = &totals.gpu_hours;
    let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
    let cards = || view.cards().map(|(_, record)| &record.card);
    let nodes: BTreeSet<_> =
        cards().filter(|card| !card.node.is_empty()).map(|card| (&card.cluster, &card.node)).collect();
    Fleet {
        gpus: cards().count(),
        nodes: nodes.len(),
        occupancy: ratio(hours.allocated, hours.capacity),
        coverage: ratio(hours.allocated - hours.unmeasured, hours.allocated),
        energy_kwh,
        totals,
    }
}

fn unplaced(view: &View) -> Vec<NodeActivity> {
    let mut nodes: BTreeMap<String, Tally> = BTreeMap::new();
    view.cards().for_each(|(_, record)| {
        nodes.entry(record.card.node_name()).or_default().merge(&view.beside(record))
    });
    let mut nodes: Vec<_> = nodes.into_iter().filter(|(_, tally)| tally.allocated().hours() > 0.05).collect();
    nodes.sort_by_key(|(_, tally)| Reverse(tally.idle().time));
    nodes
        .into_iter()
        .map(|(node, tally)| NodeActivity { node, gpu_hours: totals(&tally).gpu_hours })
        .collect()
}

fn unavailable(view: &View) -> Vec<UnavailableNode> {
    let kept: BTreeSet<(&str, &str)> =
        view.cards().map(|(_, record)| (record.card.cluster.as_str(), record.card.node.as_str())).collect();
    let nodes = view
        .ledger
        .unavailable
        .iter()
        .filter(|node| kept.contains(&(node.cluster.as_str(), node.name.as_str())));
    nodes
        .map(|node| UnavailableNode {
            node: node.name.clone(),
            reason: node.unavailable.clone(),
            gpus: node.cards.len(),
        })
        .collect()
}

fn savings(findings: &[Finding], bill: Option<f64>) -> Savings {
    let money = |kind: SavingKind| {
        let of_kind = findings.iter().filter(|finding| finding.kind == kind);
        of_kind.map(|finding| finding.monthly_saving).fold(Estimate::default(), Estimate::plus)
    };
    Savings {
        bill,
        by_lever: actions::by_lever(findings),
        cash: money(SavingKind::Cash),
        capacity: money(SavingKind::Capacity),
        gpu_hours: findings
            .iter()
            .map(|finding| finding.monthly_gpu_hours)
            .fold(Estimate::default(), Estimate::plus),
    }
}

fn inventory(view: &View) -> Vec<Stock> {
    let mut models: BTreeMap<&str, Stock> = BTreeMap::new();
    for (_, record) in view.cards() {
        let stock = models.entry(record.model_name()).or_insert_with(|| Stock {
            model: record.model_name().to_owned(),
            in_catalog: record.model.is_some(),
            unverified: record.model.as_deref().map(|model| model.unverified.clone()).unwrap_or_default(),
            ..Stock::default()
        });
        stock.gpus += 1;
        stock.gpus_with_owner += usize::from(record.has_owner);
        record
            .instances
            .iter()
            .for_each(|instance| *stock.mig_instances.entry(instance.profile.clone()).or_default() += 1);
    }
    models.into_values().collect()
}

fn prices(view: &View) -> Vec<PriceUsed> {
    #[derive(Default)]
    struct Sums {
        time: f64,
        rate_by_time: f64,
        power_assumed: f64,
    }
    let mut used: BTreeMap<(&str, Basis, SavingKind), Sums> = BTreeMap::new();
    for (card, record) in view.cards() {
        let mut hours =
            view.charged_hours(card).filter_map(|(hour, charge)| Some((hour, charge?))).peekable();
        while let Some(&(_, first)) = hours.peek() {
            let sums = used.entry((record.model_name(), first.basis, first.kind)).or_default();
            while let Some((hour, charge)) = hours.next_if(|(_, charge)| charge.basis == first.basis) {
                let time = f64::from(hour.present);
                sums.time += time;
                sums.rate_by_time += time * charge.rate.amount();
                sums.power_assumed += if charge.power_is_assumed { time } else { 0.0 };
            }
        }
    }
    let describe = |((model, basis, kind), sums): ((&str, Basis, SavingKind), Sums)| PriceUsed {
        model: model.to_owned(),
        basis: match basis {
            Basis::Flag => "--gpu-price".to_owned(),
            Basis::Indicative => "indicative".to_owned(),
            Basis::Rule(position) => view.prices.rules[position].describe(),
        },
        indicative: basis == Basis::Indicative,
        kind,
        rate: sums.rate_by_time / sums.time,
        assumed_power_share: sums.power_assumed / sums.time,
    };
    used.into_iter().map(describe).collect()
}
