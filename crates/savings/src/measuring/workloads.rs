//! What a finding's own workloads used before and after its fix.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Amount, View};
use gputhrift_ledger::{Allocation, State};
use gputhrift_levers::{LeverConfig, lineage, workload_settings};
use gputhrift_model::finding::{HOURS_PER_MONTH, SavingKind};
use gputhrift_model::time::{self, Interval, Millis};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MIN_DATA;

/// Slurm's states and Kubernetes' phases of a run that nobody stopped.
const NATURAL_ENDS: [&str; 9] =
    ["COMPLETED", "FAILED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "Succeeded"];

/// Usage in a month of 730 hours. For the idle lever, the cost and the GPU-hours count only dormant and stuck time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spending {
    /// The cost, or null if some hours had no price.
    pub cost: Option<f64>,
    pub gpu_hours: f64,
    pub useful_gpu_hours: f64,
}

impl Spending {
    pub(super) const ZERO: Self = Self { cost: Some(0.0), gpu_hours: 0.0, useful_gpu_hours: 0.0 };

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            cost: self.cost.zip(other.cost).map(|(a, b)| a + b),
            gpu_hours: self.gpu_hours + other.gpu_hours,
            useful_gpu_hours: self.useful_gpu_hours + other.useful_gpu_hours,
        }
    }
}

/// The runs of some workloads, by lineage.
pub struct Lineages<'a>(BTreeMap<String, Vec<&'a Allocation>>);

impl<'a> Lineages<'a> {
    pub fn new(view: &View<'a>, config: &LeverConfig, names: &BTreeSet<&String>) -> Self {
        let mut runs: BTreeMap<String, Vec<&Allocation>> = BTreeMap::new();
        let may_be_one = |allocation: &&Allocation| names.iter().any(|name| name.starts_with(&allocation.tenant));
        for allocation in view.ledger.allocations.iter().filter(may_be_one) {
            let name = lineage(allocation, &workload_settings(config, allocation));
            if names.contains(&name) {
                runs.entry(name).or_default().push(allocation);
            }
        }
        Self(runs)
    }

    pub fn last_run(&self, name: &str) -> Option<&'a Allocation> {
        self.0.get(name)?.iter().copied().max_by_key(|allocation| allocation.held.end)
    }

    /// The GPU models that they ran on.
    pub fn models(&self, view: &View) -> BTreeSet<String> {
        let holdings = self.0.values().flatten().flat_map(|allocation| &allocation.holdings);
        let models: BTreeSet<&str> = holdings.map(|id| view.ledger.cards[id.card].model_name()).collect();
        models.into_iter().map(str::to_owned).collect()
    }

    /// Each lineage's spending, and the time in which it held GPUs. It is scaled by the measured time, so that a
    /// telemetry outage does not look like a saving.
    pub fn spending(
        &self,
        view: &View,
        counts: &dyn Fn(State) -> bool,
        time: Interval,
    ) -> Option<BTreeMap<String, (Spending, Interval)>> {
        let length: Millis = view.ledger.measured.within(time).map(Interval::length).sum();
        if length < MIN_DATA {
            return None;
        }
        let monthly = |observed: f64| observed * HOURS_PER_MONTH / time::hours(length);
        let of_lineage = |runs: &[&Allocation]| {
            let held = runs.iter().filter_map(|run| run.held.intersect(time)).reduce(Interval::hull)?;
            let (amount, useful) = usage(view, runs, counts, time);
            let spending = Spending {
                cost: (amount.unpriced.hours() == 0.0).then(|| monthly(amount.money.amount())),
                gpu_hours: monthly(amount.hours()),
                useful_gpu_hours: monthly(useful),
            };
            Some((spending, held))
        };
        Some(self.0.iter().filter_map(|(name, runs)| Some((name.clone(), of_lineage(runs)?))).collect())
    }
}

/// The measured time in the states that count, and the useful hours.
fn usage(view: &View, runs: &[&Allocation], counts: &dyn Fn(State) -> bool, time: Interval) -> (Amount, f64) {
    let mut amount = Amount::default();
    let mut useful = 0.0;
    for &id in runs.iter().flat_map(|run| &run.holdings) {
        let holding = view.ledger.holding(id);
        let spans = holding.spans.states().filter(|span| counts(span.state));
        let parts = spans.filter_map(|span| span.interval.intersect(time));
        for part in parts.flat_map(|part| view.ledger.measured.within(part)) {
            amount += view.worth(id, part, SavingKind::Cash);
            amount += view.worth(id, part, SavingKind::Capacity);
        }
        let rows = holding.hours.times_during(time);
        useful += rows.map(|row| row.share.over(row.sums.useful).per_million().hours()).sum::<f64>();
    }
    (amount, useful)
}

/// Whether the scheduler says that the run finished, failed or reached its time limit. A pod that is being deleted also
/// passes through such a phase.
pub fn ended_by_itself(run: &Allocation) -> bool {
    let Some(record) = run.scheduler.as_deref().filter(|_| run.has_ended) else { return false };
    !record.condition.is_ending && NATURAL_ENDS.iter().any(|state| state.eq_ignore_ascii_case(&record.state))
}
