//! The answer about capacity, as it is published in JSON. Fields may be added; none is renamed or removed.

use gputhrift_levers::Lever;
use gputhrift_model::finding::Estimate;
use schemars::JsonSchema;
use serde::Serialize;

use crate::demand::ReasonShare;
use crate::question::Statistic;
use crate::waits::{Status, Waits};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Study {
    pub status: Status,
    /// The missing data. Each entry completes the sentence "A replay needs …".
    pub needs: Vec<String>,
    /// The sum of the most GPUs that each pool had at once.
    pub gpus: f64,
    pub recorded: Waits,
    /// Why work waited beside free GPUs, the largest share first.
    pub reasons: Vec<ReasonShare>,
    /// The change in demand that every prediction includes, where 0.3 is 30% more jobs.
    pub growth: f64,
    /// What was asked for. Without a change, it has the recorded waits. Its figures are null if data is missing.
    pub scenario: Scenario,
    /// Doing nothing beside the scenario or, if no change was named, beside the usual choices. The fleet that meets
    /// a target comes last.
    pub choices: Vec<Scenario>,
    /// How well the replay of the unchanged fleet matches the record. Null if data is missing.
    pub fit: Option<Fit>,
    pub target: Option<Target>,
    /// The pool with the most waiting comes first.
    pub pools: Vec<PoolStudy>,
    /// For each rented GPU model. It is empty if a change was named.
    pub commitments: Vec<CheapestCommitment>,
    pub assumptions: Vec<String>,
}

/// Each is the recorded figure plus the change between two replays, and never below zero. The range is over the
/// plausible scheduling policies, and over the levers' low and high estimates. It also covers a change in
/// proportion to the recorded wait, and is widened by the replay's measured error.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct PredictedWaits {
    pub median_wait_seconds: Estimate,
    pub mean_wait_seconds: Estimate,
    pub p95_wait_seconds: Estimate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ScenarioName {
    DoNothing,
    ApplyLevers,
    Buy,
    Both,
    /// The smallest fleet that is expected to meet the target.
    Target,
    /// The change that was asked for.
    #[default]
    Scenario,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Scenario {
    pub name: ScenarioName,
    /// The pools that gain or lose GPUs.
    pub resized: Vec<Resized>,
    /// The levers that are applied and that free GPU time.
    pub levers: Vec<Lever>,
    /// The GPU-hours that those levers are expected to free in the window.
    pub freed_gpu_hours: f64,
    /// The pools that take each other's work.
    pub merged: Vec<String>,
    pub gpus: f64,
    /// The cost of these GPUs for 8,760 hours. Levers do not lower it, because the freed time goes to waiting work.
    /// Null if some of the GPUs have no price.
    pub yearly_cost: Option<f64>,
    /// What the added GPUs cost to buy, if they are priced as owned hardware. `yearly_cost` includes its depreciation.
    pub purchase_price: Option<f64>,
    #[serde(flatten)]
    pub waits: PredictedWaits,
    /// The fleet cannot keep up with the work, so the waits would go on growing in a longer period.
    pub is_overloaded: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Resized {
    pub pool: String,
    /// It is negative if GPUs are removed.
    pub gpus: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "FitVerdict")]
pub enum Verdict {
    /// The mean and the p95 wait are within a factor of 1.4, and the weekly occupancy within 5 points.
    Good,
    /// They are within a factor of 2 and 10 points.
    Fair,
    /// The match is too bad to trust the predictions.
    Poor,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fit {
    pub verdict: Verdict,
    /// The runs whose waits are replayed, and which the waits here are about. A run that waited since more than a day
    /// before the window is not one of them.
    pub runs: usize,
    pub recorded_mean_wait_seconds: f64,
    pub recorded_p95_wait_seconds: f64,
    /// With the policy whose mean and p95 wait match each pool best.
    pub replayed_mean_wait_seconds: f64,
    pub replayed_p95_wait_seconds: f64,
    /// The replayed GPU-hours inside the window, over the recorded ones.
    pub gpu_hours_ratio: f64,
    /// The mean difference between the replayed and the recorded occupancy of a week, in percentage points.
    pub weekly_occupancy_error_points: f64,
    /// Every policy that was tried.
    pub policies: Vec<PolicyFit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyName {
    /// In order of submission, with backfill.
    Backfill,
    /// In the order in which the jobs really started, with backfill.
    RecordedPriority,
    /// Every job that fits starts.
    FirstFit,
    /// In order of submission, without backfill.
    InOrder,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PolicyFit {
    pub policy: PolicyName,
    pub mean_wait_seconds: f64,
    pub p95_wait_seconds: f64,
    /// The mean difference between a run's replayed and recorded start.
    pub error_seconds: f64,
    /// Whether it matches some pool well enough to count in the ranges.
    pub is_in_range: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Target {
    pub statistic: Statistic,
    pub wait_seconds: f64,
    /// The sums of the pools' `smallest_gpus`, where a pool without waits keeps its size. A figure is null if some
    /// pool cannot meet the target.
    pub smallest_gpus: Estimate,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PoolStudy {
    pub name: String,
    pub model: String,
    pub gpus: f64,
    /// How many of its GPUs were drained or down, on average.
    pub mean_down_gpus: f64,
    /// The policy that matches its record best.
    pub policy: PolicyName,
    /// The waits of the runs that started in this pool.
    pub recorded: Waits,
    pub scenario: PredictedWaits,
    /// The purchase that shortens the mean wait as much as the levers do. Null if they do not shorten it.
    pub levers_worth_gpus: Option<LeversWorth>,
    /// The fewest GPUs, in whole nodes, that keep up with the work and meet the target, if the wait is the low, the
    /// expected or the high one. The scenario's growth, levers and merged pools apply. A figure is null without a
    /// target, and if no number of GPUs meets it.
    pub smallest_gpus: Estimate,
    /// The mean wait for several sizes, with the scenario's growth and merged pools. Only the first pool has it.
    pub curve: Vec<CurvePoint>,
}

/// GPUs are bought in whole nodes, so the worth lies between two purchases.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LeversWorth {
    pub at_least: f64,
    /// Null if no purchase shortens the wait as much.
    pub at_most: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CurvePoint {
    pub gpus: f64,
    pub mean_wait_seconds: Estimate,
    /// Null if the levers free no time.
    pub with_levers_mean_wait_seconds: Option<f64>,
}

/// The demand is the nodes that ran, without the time in which the `nodes` lever would give them back.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheapestCommitment {
    pub model: String,
    /// The size that would have been cheapest in the window.
    pub gpus: f64,
    /// What the settings commit to at the end of the window.
    pub committed_now: f64,
    pub peak_gpus: f64,
    /// The price of a committed GPU-hour.
    pub rate: f64,
    /// No committed rate is known, so this is one of several examples.
    pub rate_is_an_example: bool,
    pub on_demand_rate: f64,
    pub yearly_cost: f64,
    /// The cost of the same demand without any commitment.
    pub yearly_cost_on_demand: f64,
}
