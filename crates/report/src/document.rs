//! The report as published in JSON. Fields may be added; none is renamed or removed.

use std::collections::BTreeMap;

use gputhrift_model::finding::{Estimate, Finding, LeverStatus, SavingKind};
use gputhrift_model::warning::Warning;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Audience;
use crate::actions::{Action, LeverSaving, Offender};
use crate::chargeback::Chargeback;
use crate::history::History;

pub const SCHEMA_VERSION: u32 = 1;

/// What `gputhrift report --format json` prints. Money and hours are null when they are unknown.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    pub schema_version: u32,
    /// True when the telemetry comes from the demo's simulator.
    pub simulated: bool,
    /// The code of the currency that all money is in.
    pub currency: String,
    /// Null when the input has no times.
    pub window: Option<Window>,
    /// The conditions that narrow the report, such as `tenant=vision`.
    pub filters: Vec<String>,
    pub fleet: Fleet,
    /// Those that held a GPU, dearest first.
    pub tenants: Vec<Tenant>,
    pub breakdown: Breakdown,
    pub chargeback: Chargeback,
    /// Null unless the report is from a store.
    pub history: Option<History>,
    /// What cards did while runs that could not be placed may have held them; in no other figure. Most idle first.
    pub unplaced: Vec<NodeActivity>,
    /// Nodes that took no new work when they were listed.
    pub unavailable: Vec<UnavailableNode>,
    /// The sums over all findings.
    pub savings: Savings,
    /// The findings by lever and owner, largest expected saving first.
    pub actions: Vec<Action>,
    /// The workloads whose dormant and stuck hours cost most, dearest first.
    pub offenders: Vec<Offender>,
    /// Largest expected saving first.
    pub findings: Vec<Finding>,
    /// In the order in which they are applied.
    pub levers: Vec<LeverStatus>,
    pub inventory: Vec<Stock>,
    /// Every price that was used.
    pub prices: Vec<PriceUsed>,
    pub sources: Vec<Source>,
    pub warnings: Vec<Warning>,
    /// Which page is laid out from it.
    #[serde(skip)]
    pub audience: Audience,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Window {
    /// RFC 3339, in the report's time zone.
    pub from: String,
    /// The first instant after the window.
    pub to: String,
    pub timezone: String,
    pub hours: f64,
    /// The time in which any GPU's activity was known. Monthly figures scale this to 730 hours.
    pub measured_hours: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fleet {
    pub gpus: usize,
    pub nodes: usize,
    #[serde(flatten)]
    pub totals: Totals,
    /// Allocated over capacity.
    pub occupancy: Option<f64>,
    /// The part of the allocated hours that was measured.
    pub coverage: Option<f64>,
    /// Of the cards alone, for the time that their power was reported.
    pub energy_kwh: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Tenant {
    pub name: String,
    /// What it pays. Without a rate card or a spread of unallocated cost, that is its cost.
    pub charge: Option<f64>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NodeActivity {
    pub node: String,
    /// Judged as if one holder had all its cards.
    pub gpu_hours: GpuHours,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct UnavailableNode {
    pub node: String,
    pub reason: String,
    pub gpus: usize,
}

/// Every hour of the fleet in exactly one row. Unallocated time has the owner `(unallocated)`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Breakdown {
    pub by: Vec<&'static str>,
    pub rows: Vec<BreakdownRow>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct BreakdownRow {
    /// A value for each name in `by`.
    pub key: BTreeMap<&'static str, String>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Totals {
    pub gpu_hours: GpuHours,
    /// Of the priced hours; null when there are none.
    pub cost: Option<f64>,
    /// The cost, less that of unmeasured hours, over the useful hours on priced cards.
    pub cost_per_useful_gpu_hour: Option<f64>,
    pub cost_by_state: CostByState,
    pub unpriced_gpu_hours: f64,
    /// The hours whose price is an indicative list price, and so an assumption.
    pub indicative_gpu_hours: f64,
}

/// Capacity is unallocated plus allocated. Allocated is working, idle, stuck and unmeasured.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct GpuHours {
    pub capacity: f64,
    pub unallocated: f64,
    pub allocated: f64,
    pub working: f64,
    pub idle: f64,
    /// A part of `idle`.
    pub dormant: f64,
    pub stuck: f64,
    pub unmeasured: f64,
    /// Share × activity × hours, over working and idle time.
    pub useful: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct CostByState {
    pub unallocated: Option<f64>,
    pub working: Option<f64>,
    pub idle: Option<f64>,
    /// A part of `idle`.
    pub dormant: Option<f64>,
    pub stuck: Option<f64>,
    pub unmeasured: Option<f64>,
}

/// Per 730 hours. A figure is null when no finding gives one.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Savings {
    pub cash: Estimate,
    pub capacity: Estimate,
    pub gpu_hours: Estimate,
    /// What they come out of: the GPUs, and any storage and logs that have a price.
    pub bill: Option<f64>,
    /// Those that have findings, in the order in which they are applied.
    pub by_lever: Vec<LeverSaving>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Stock {
    pub model: String,
    pub in_catalog: bool,
    pub gpus: usize,
    /// The cards on which any series or row names an owner.
    pub gpus_with_owner: usize,
    /// How many instances of each profile were seen.
    pub mig_instances: BTreeMap<String, usize>,
    /// The catalog's figures for this model that are not confirmed.
    pub unverified: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PriceUsed {
    pub model: String,
    /// `--gpu-price`, `indicative`, or the rule in the settings.
    pub basis: String,
    pub indicative: bool,
    /// What freeing an hour at this price saves.
    pub kind: SavingKind,
    /// Per GPU-hour. For owned hardware it varies with power, and this is its mean.
    pub rate: f64,
    /// How much of the time had no power reading, so that an owned card's draw was assumed.
    pub assumed_power_share: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Source {
    pub name: String,
    pub format: &'static str,
    /// Rows of a table or a store; otherwise single values.
    pub samples: u64,
    pub notes: Vec<String>,
}
