//! Runs the levers, combines their proposals, finds the cash in them, and scales back the waste that happened only
//! once.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use gputhrift_billing::{TokenCost, View};
use gputhrift_ledger::Filter;
use gputhrift_levers::failures::{Training, trainings};
use gputhrift_levers::{Finding, Horizon, Lever, LeverConfig, LeverContext, LeverStatus, MonthScale, SavingClaim};
use gputhrift_levers::{Status, analyze_all, workload_name, workload_settings};
use gputhrift_model::once::kept_in;
use gputhrift_model::roster::Roster;
use gputhrift_model::site::SiteData;
use gputhrift_model::time::DAY;
use gputhrift_model::words::{duration, percent};
use gputhrift_replay::fleet::{Case, Cut, Cutter, Fleet};
use rayon::prelude::*;

use crate::cash::{self, Divisions, Holdings};
use crate::combine;
use crate::recoverable::{Recoverable, RecoverableGpus, frees_time};
use crate::recurrence::{self, Repeats};
use crate::selection::{self, Extent, Selector};

#[derive(Clone)]
pub struct Assessment {
    /// The largest expected saving comes first. All assessments of one ledger share the findings.
    pub findings: Vec<Arc<Finding>>,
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

/// What all views of one ledger with the same prices and settings share.
#[derive(Default)]
pub struct ReplayCache {
    fleet: Arc<OnceLock<Fleet>>,
    whole: OnceLock<FleetAssessment>,
}

struct FleetAssessment {
    assessment: Assessment,
    /// One for each finding.
    extents: Vec<Extent>,
}

/// The whole fleet is always assessed. A filter only chooses among its findings, and never changes their worth.
pub fn assess(
    view: &View,
    config: &LeverConfig,
    site: &SiteData,
    horizon: Horizon,
    inventory: &Roster,
    cache: &ReplayCache,
) -> Assessment {
    let inputs = LeverInputs { config, site, horizon, inventory, cache };
    let everything = Filter::default();
    let is_whole = *view.filter == everything;
    let whole = kept_in(&cache.whole, || {
        if is_whole {
            inputs.assess_fleet(view)
        } else {
            inputs.assess_fleet(&View::new(view.ledger, view.prices, &everything, view.zone))
        }
    });
    if is_whole { whole.assessment.clone() } else { inputs.narrow(whole, view) }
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
    let mut analyzed = LeverInputs { config, site, horizon, inventory, cache }.analyze(view, applied);
    analyzed.combine();
    let Analyzed { claims, context, .. } = analyzed;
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

impl<'a> LeverInputs<'a> {
    fn analyze<'v>(&self, view: &'v View<'v>, applied: &[Lever]) -> Analyzed<'v>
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
            claims.extend(analysis.claims);
            other_bills += analysis.monthly_bill;
        }
        let total = view.total();
        let [bill, unheld_bill] =
            [total.capacity(), total.unallocated].map(|amount| context.monthly(amount.money.amount()) + other_bills);
        Analyzed { context, claims, levers, bill, unheld_bill }
    }

    fn assess_fleet(&self, view: &View) -> FleetAssessment {
        let mut analyzed = self.analyze(view, Lever::ALL);
        let allocations: Vec<_> =
            analyzed.claims.par_iter().map(|claim| selection::allocations(claim, &analyzed.context)).collect();
        let holdings = analyzed.combine();
        analyzed.divide(&holdings);
        let claims = std::mem::take(&mut analyzed.claims);
        let repeats = Repeats::new(&claims, &analyzed.context);
        let month = analyzed.context.month;
        let assumption = Arc::new(month_assumption(month, view.held_by_anyone().coverage()));
        let found = claims.into_par_iter().zip(holdings).zip(allocations).map(|((claim, holdings), allocations)| {
            let one_off_part = repeats.one_off_part(&claim);
            let freed = if frees_time(&claim) { holdings } else { Holdings::new() };
            let mut finding = claim.finding;
            if finding.monthly_saving_alone.high > Some(0.0) || finding.monthly_gpu_hours.high > Some(0.0) {
                recurrence::count_once(&mut finding, one_off_part, month);
                if !finding.one_off && !claim.is_priced_by_month {
                    let assumption = assumption.clone();
                    finding.wording.amend(move |text| text.assumptions.push(assumption.to_string()));
                }
            }
            (size(&finding), (Arc::from(finding), Extent { allocations, freed }))
        });
        let mut found: Vec<_> = found.collect();
        found.par_sort_by(|a, b| b.0.partial_cmp(&a.0).unwrap_or(Ordering::Equal));
        let (findings, extents): (Vec<_>, Vec<_>) = found.into_iter().map(|(_, found)| found).unzip();
        FleetAssessment { assessment: analyzed.into_assessment(findings, &extents), extents }
    }

    /// The levers run on the view too, for what they measured and what they need. Their amounts are not used.
    fn narrow(&self, whole: &FleetAssessment, view: &View) -> Assessment {
        let analyzed = self.analyze(view, Lever::ALL);
        let selector = Selector::new(view, &analyzed.claims);
        let all = whole.assessment.findings.iter().zip(&whole.extents);
        let (findings, extents): (Vec<_>, Vec<&Extent>) =
            all.filter_map(|(finding, extent)| Some((selector.select(finding, extent)?, extent))).unzip();
        let mut assessment = analyzed.into_assessment(findings, extents);
        for lever in &mut assessment.levers {
            if assessment.findings.iter().any(|finding| finding.lever == lever.name) {
                lever.status = Status::Findings;
            } else if lever.status == Status::Findings {
                lever.status = Status::Clear;
            }
        }
        assessment
    }
}

/// What the levers found in a view, with all waste scaled to a month as the bill is.
struct Analyzed<'a> {
    context: LeverContext<'a>,
    claims: Vec<SavingClaim>,
    levers: Vec<LeverStatus>,
    bill: f64,
    /// The part of the bill that is not for a workload's GPUs.
    unheld_bill: f64,
}

impl Analyzed<'_> {
    /// Makes sure that no hour is saved twice. Returns, for each claim, the holdings whose time its fix frees.
    fn combine(&mut self) -> Vec<Holdings> {
        let holdings = self.claims.par_iter().map(|claim| cash::holdings(claim, &self.context)).collect();
        combine::in_order(&mut self.claims, &self.context, self.unheld_bill);
        for SavingClaim { finding, .. } in &mut self.claims {
            finding.monthly_saving_alone = finding.monthly_saving_alone.map(|money| money.min(self.bill));
        }
        holdings
    }

    /// Divides each claim into cash and capacity.
    fn divide(&mut self, holdings: &[Holdings]) {
        let divisions = Divisions::new(&self.claims, holdings, &self.context);
        let claims = self.claims.par_iter_mut().zip(holdings);
        claims.for_each(|(claim, holdings)| divisions.divide(claim, holdings, &self.context));
        cash::limit_to_bill(&mut self.claims, self.bill);
    }

    fn into_assessment<'e>(
        self,
        findings: Vec<Arc<Finding>>,
        extents: impl IntoIterator<Item = &'e Extent>,
    ) -> Assessment {
        let LeverContext { view, config, month, .. } = self.context;
        let mut recoverable = Recoverable::default();
        for (finding, extent) in findings.iter().zip(extents) {
            recoverable.add(view, finding, &extent.freed);
        }
        Assessment {
            findings,
            levers: self.levers,
            monthly_bill: Some(self.bill).filter(|&bill| bill > 0.0),
            month,
            token_costs: view.token_costs(|run| workload_name(run, &workload_settings(config, run)).into()),
            trainings: trainings(&self.context),
            recoverable_gpus: recoverable.by_model(),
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
