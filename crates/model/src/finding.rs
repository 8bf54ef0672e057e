//! A saving with its working, in the form that every lever shares.

use schemars::JsonSchema;
use serde::Serialize;

use crate::figure::Figure;
use crate::remedy::Remedy;

/// Hours in the month that monthly figures are scaled to.
pub const HOURS_PER_MONTH: f64 = 730.0;

/// In the order in which they are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Lever {
    Idle,
    Sharing,
    Overhead,
    Checkpoint,
    Autoscaling,
    Quantization,
    Rightsizing,
    Spot,
    OffPeak,
    PowerCap,
    Cooling,
    Tiering,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SavingKind {
    /// Money that is no longer spent once the GPUs are given back.
    Cash,
    /// The worth of time freed on GPUs that are paid for either way.
    Capacity,
}

impl Lever {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Sharing => "sharing",
            Self::Overhead => "overhead",
            Self::Checkpoint => "checkpoint",
            Self::Autoscaling => "autoscaling",
            Self::Quantization => "quantization",
            Self::Rightsizing => "rightsizing",
            Self::Spot => "spot",
            Self::OffPeak => "off-peak",
            Self::PowerCap => "power-cap",
            Self::Cooling => "cooling",
            Self::Tiering => "tiering",
        }
    }
}

impl SavingKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cash => "cash",
            Self::Capacity => "capacity",
        }
    }
}

/// Three figures for one quantity; each is null when it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Estimate {
    pub low: Option<f64>,
    pub expected: Option<f64>,
    pub high: Option<f64>,
}

impl Estimate {
    /// Never below zero, and in order around the expected figure.
    pub fn new(low: f64, expected: f64, high: f64) -> Self {
        let expected = expected.max(0.0);
        Self { low: Some(low.clamp(0.0, expected)), expected: Some(expected), high: Some(high.max(expected)) }
    }

    /// Adds what is known of both; a figure stays unknown only if it is unknown in both.
    pub fn plus(self, other: Self) -> Self {
        let add = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        Self {
            low: add(self.low, other.low),
            expected: add(self.expected, other.expected),
            high: add(self.high, other.high),
        }
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self {
            low: self.low.map(&change),
            expected: self.expected.map(&change),
            high: self.high.map(&change),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    pub lever: Lever,
    /// What the lever saw, such as `dormant` or `always-on`.
    pub pattern: &'static str,
    /// `namespace/pod`, a Slurm job id, `tenant/workload`, or the card when no workload is named. A finding about many
    /// workloads names their controller, tenant or GPU model.
    pub subject: String,
    pub tenant: String,
    pub user: Option<String>,
    /// Money per 730 hours, of what the levers before it leave.
    pub monthly_saving: Estimate,
    /// If no other lever were applied.
    pub monthly_saving_alone: Estimate,
    /// GPU-hours freed per 730 hours.
    pub monthly_gpu_hours: Estimate,
    /// GPU-hours that showed the pattern inside the window, unscaled.
    pub observed_gpu_hours: f64,
    /// What those hours cost.
    pub observed_cost: Option<f64>,
    pub kind: SavingKind,
    /// Whether the money rests on an indicative rate.
    pub indicative: bool,
    /// Whether the pattern lasts to the end of the data.
    pub ongoing: bool,
    pub evidence: Vec<String>,
    pub formula: String,
    pub assumptions: Vec<String>,
    pub risk: String,
    pub fix: String,
    /// A shell command that carries out the fix, to review and paste.
    pub command: Option<String>,
    #[serde(skip)]
    pub remedy: Remedy,
    /// The lineages of the workloads whose cost it would lower.
    #[serde(skip)]
    pub covers: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Findings,
    Clear,
    NeedsData,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LeverStatus {
    pub name: Lever,
    pub status: Status,
    /// The data that would let the lever see more.
    pub needs: Vec<String>,
    /// What it measured, whether or not that leads to a finding.
    pub figures: Vec<Figure>,
}
