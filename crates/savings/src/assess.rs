//! Runs the levers, combines their proposals, finds the cash in them, and scales back the waste that happened only
//! once.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use gputhrift_billing::{TokenCost, View};
use gputhrift_ledger::{Filter, HoldingId};
use gputhrift_levers::failures::{Training, trainings};
use gputhrift_levers::{Finding, Horizon, Lever, LeverConfig, LeverContext, LeverStatus, MonthScale, SavingClaim};
use gputhrift_levers::{analyze_all, workload_name, workload_settings};
use gputhrift_model::roster::Roster;
use gputhrift_model::site::SiteData;
use gputhrift_model::time::DAY;
use gputhrift_model::words::{duration, percent};
use gputhrift_replay::fleet::{Case, Cut, Cutter, Fleet};

use crate::cash::{self, Divisions};
use crate::combine;
use crate::recoverable::{Recoverable, RecoverableGpus, frees_time};
use crate::recurrence::{self, Repeats};

pub struct Assessment {
    /// The largest expected saving comes first.
    pub findings: Vec<Finding>,
    /// In the order in which the levers are applied.
    pub levers: Vec<LeverStatus>,
    /// The cost of 730 hours: the GPUs, and any storage and logs that have a price.
    pub monthly_bill: Option<f64>,
    /// How the bill and the savings were scaled to a month.
    pub month: MonthScale,
    pub token_costs: Vec<TokenCost>,
    pub trainings: Vec<Training>,
    pub recoverable_gpus: Vec<RecoverableGpus>,
}

/// The replay of the whole fleet, which all views of one ledger with the same prices and settings can share.
#[derive(Default)]
pub struct ReplayCache {
    fleet: Arc<OnceLock<Fleet>>,
    divisions: OnceLock<Divisions>,
}

pub fn assess(
    view: &View,
    config: &LeverConfig,
    site: &SiteData,
    horizon: Horizon,
    inventory: &Roster,
    cache: &ReplayCache,
) -> Assessment {
    let inputs = LeverInputs { config, site, horizon, inventory, cache };
    let mut own = inputs.combine(view, Lever::ALL);
    inputs.divide(&mut own);
    let Combined { claims, holdings, levers, bill, context } = own;
    let month = context.month;
    let mut repeats = Repeats::default();
    repeats.add(&claims, view.ledger);
    // The runs that repeat a waste may lie outside the filter, which must not change what a finding is worth.
    if claims.iter().any(|claim| repeats.one_off_part(claim) > 0.0)
        && let Some(filter) = recurrence::whole_tenants(view)
    {
        let wider_view = View::new(view.ledger, view.prices, &filter, view.zone);
        repeats.add(&inputs.combine(&wider_view, Lever::ALL).claims, view.ledger);
    }

    let assumption = month_assumption(month, view.held_by_anyone().coverage());
    let mut findings = Vec::new();
    let mut recoverable = Recoverable::default();
    for (claim, holdings) in claims.into_iter().zip(holdings) {
        let (one_off_part, frees_time) = (repeats.one_off_part(&claim), frees_time(&claim));
        let mut finding = claim.finding;
        if finding.monthly_saving_alone.high > Some(0.0) || finding.monthly_gpu_hours.high > Some(0.0) {
            recurrence::count_once(&mut finding, one_off_part, month);
            if !finding.one_off && !claim.is_priced_by_month {
                finding.assumptions.push(assumption.clone());
            }
        }
        if frees_time {
            recoverable.add(view, &finding, &holdings);
        }
        findings.push(finding);
    }
    findings.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(Ordering::Equal));
    let token_costs = view.token_costs(|allocation| workload_name(allocation, &workload_settings(config, allocation)));
    let monthly_bill = Some(bill).filter(|&bill| bill > 0.0);
    let (trainings, recoverable_gpus) = (trainings(&context), recoverable.by_model());
    Assessment { findings, levers, monthly_bill, month, token_costs, trainings, recoverable_gpus }
}

/// The time that these levers would take from the recorded work in each [`Case`], and the levers that take any.
pub fn freed_time(
    view: &View,
    config: &LeverConfig,
    site: &SiteData,
    horizon: Horizon,
    inventory: &Roster,
    cache: &ReplayCache,
    applied: &[Lever],
) -> ([Vec<Cut>; 3], Vec<Lever>) {
    let Combined { claims, context, .. } =
        LeverInputs { config, site, horizon, inventory, cache }.combine(view, applied);
    let mut levers = BTreeSet::new();
    let cuts = Case::ALL.map(|case| {
        let (mut cutter, mut all) = (Cutter::new(view.ledger), Vec::new());
        for claim in claims.iter().filter(|claim| frees_time(claim)) {
            let own = cash::cuts(claim, &context, case, &mut cutter);
            levers.extend((!own.is_empty()).then_some(claim.finding.lever));
            all.extend(own);
        }
        all
    });
    (cuts, levers.into_iter().collect())
}

fn size(finding: &Finding) -> [f64; 5] {
    let money = finding.monthly_saving;
    let hours = finding.monthly_gpu_hours;
    [finding.worth(), money.high, hours.expected, hours.high, Some(finding.observed_gpu_hours)]
        .map(|figure| figure.unwrap_or(0.0))
}

/// What the levers need besides a view.
struct LeverInputs<'a> {
    config: &'a LeverConfig,
    site: &'a SiteData,
    horizon: Horizon,
    inventory: &'a Roster,
    cache: &'a ReplayCache,
}

/// What the levers save together, with all waste scaled to a month as the bill is.
struct Combined<'a> {
    context: LeverContext<'a>,
    claims: Vec<SavingClaim>,
    /// For each claim, the holdings whose time its fix frees.
    holdings: Vec<Vec<HoldingId>>,
    levers: Vec<LeverStatus>,
    bill: f64,
}

impl<'a> LeverInputs<'a> {
    fn combine<'v>(&self, view: &'v View<'v>, applied: &[Lever]) -> Combined<'v>
    where
        'a: 'v,
    {
        let mut context = LeverContext::new(view, self.config, self.site, self.horizon, &self.inventory.kv_cache_peaks)
            .with_nodes(&self.inventory.nodes)
            .with_fleet(self.cache.fleet.clone());
        let mut levers = Vec::new();
        let mut claims = Vec::new();
        let mut other_bills = 0.0;
        for (lever, analysis) in analyze_all(&mut context).into_iter().filter(|(lever, _)| applied.contains(lever)) {
            let status = analysis.status();
            levers.push(LeverStatus { name: lever, status, needs: analysis.needs, figures: analysis.figures });
            claims.extend(analysis.proposals.into_iter().map(|proposal| proposal.into_claim(lever, &context)));
            other_bills += analysis.monthly_bill;
        }
        let holdings = claims.iter().map(|claim| cash::holdings(claim, &context)).collect();
        let total = view.total();
        combine::in_order(&mut claims, &context, context.monthly(total.unallocated.money.amount()) + other_bills);
        let bill = context.monthly(total.capacity().money.amount()) + other_bills;
        for SavingClaim { finding, .. } in &mut claims {
            finding.monthly_saving_alone = finding.monthly_saving_alone.map(|money| money.min(bill));
        }
        Combined { context, claims, holdings, levers, bill }
    }

    /// Divides each claim into cash and capacity. Which nodes can go depends on the findings outside the filter too.
    fn divide(&self, own: &mut Combined) {
        let view = own.context.view;
        let is_whole = *view.filter == Filter::default();
        let mut claims = own.claims.iter().zip(&own.holdings);
        let is_needed = claims.any(|(claim, holdings)| cash::needs_replay(claim, holdings, &own.context));
        // The cell is filled only afterward, because a thread that waits for parallel work may pick up another report.
        if is_needed && self.cache.divisions.get().is_none() {
            let of = |whole: &Combined| Divisions::new(&whole.claims, &whole.holdings, &whole.context);
            let divisions = if is_whole {
                of(own)
            } else {
                of(&self.combine(&View::new(view.ledger, view.prices, &Filter::default(), view.zone), Lever::ALL))
            };
            self.cache.divisions.get_or_init(|| divisions);
        }
        let none = Divisions::default();
        let divisions = self.cache.divisions.get().unwrap_or(&none);
        for (claim, holdings) in own.claims.iter_mut().zip(&own.holdings) {
            divisions.divide(claim, holdings, &own.context);
        }
        // A tenant's fix can remove a node that costs more than the tenant does, so a filter sets no limit.
        if is_whole {
            cash::limit_to_bill(&mut own.claims, own.bill);
        }
    }
}

fn month_assumption(month: MonthScale, coverage: Option<f64>) -> String {
    let short = if month.length < 7 * DAY { ", which is less than a week" } else { "" };
    let mut text =
        format!("A month is assumed to be like this period, which has {} of data{short}.", duration(month.length));
    if let Some(coverage) = coverage {
        text += &format!(" Telemetry covers {} of the allocated hours.", percent(coverage));
    }
    text
}
