//! The report as published in JSON. Fields may be added; none is renamed or removed.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputhrift_billing::budgets::Budget;
use gputhrift_capacity::Demand;
use gputhrift_levers::failures::Training;
use gputhrift_levers::{Finding, LeverStatus};
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::warning::Warning;
use gputhrift_savings::{ChecklistAction, LeverSaving, Offender, RecoverableGpus};
use schemars::JsonSchema;
use serde::Serialize;

use crate::causes::Unallocated;
use crate::chargeback::Chargeback;
use crate::commitments::Commitment;
use crate::history::History;
use crate::offenders::OwnerWaste;
use crate::outcomes::OutcomeTotals;
use crate::reconciliation::Reconciliation;
use crate::tokens::Tokens;
pub use crate::totals::{CostByState, GpuHours, Totals, Window};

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
    /// The month, such as `2026-04`, whose start is in the window and which is not over yet.
    pub unfinished_month: Option<String>,
    pub fleet: Fleet,
    /// The tenants that held a GPU, most expensive first.
    pub tenants: Vec<Tenant>,
    /// The allocated hours by how their runs ended. An outcome without runs is left out.
    pub outcomes: Vec<OutcomeTotals>,
    /// The jobs that went on through several runs, the one with the most GPU-hours first.
    pub trainings: Vec<Training>,
    pub tokens: Tokens,
    pub demand: Demand,
    /// The budgets that apply in the month in which the window ends.
    pub budgets: Vec<Budget>,
    pub breakdown: Breakdown,
    pub chargeback: Chargeback,
    /// The imported bill beside the ledger. Null without a bill for the window, and under a filter.
    pub reconciliation: Option<Reconciliation>,
    /// The commitments in the settings whose term overlaps the window. Empty in a report on some tenants or users.
    pub commitments: Vec<Commitment>,
    /// Null unless the report is from a store.
    pub history: Option<History>,
    /// Null unless a facility table has the month in which the window ends, or the month before it.
    pub facility: Option<Facility>,
    /// The activity of nodes on which jobs could not be matched to GPUs, most idle first. It is in no other figure.
    pub unplaced: Vec<NodeActivity>,
    /// Nodes that took no new work when they were listed.
    pub unavailable: Vec<UnavailableNode>,
    /// The sums over all findings.
    pub savings: Savings,
    /// The findings by lever and owner, largest expected saving first.
    pub actions: Vec<ChecklistAction>,
    /// The workloads whose dormant and stuck hours cost most, most expensive first.
    pub offenders: Vec<Offender>,
    /// The same waste by user and cause, most expensive first. Work without a user is listed under its tenant.
    pub offenders_by_owner: Vec<OwnerWaste>,
    /// Every finding, largest expected saving first.
    #[serde(serialize_with = "crate::json::shared_list")]
    pub findings: Vec<Arc<Finding>>,
    /// The status of each lever, in the order in which the levers are applied.
    pub levers: Vec<LeverStatus>,
    pub inventory: Vec<ModelInventory>,
    /// Every price that was used.
    pub prices: Vec<PriceUsed>,
    pub sources: Vec<Source>,
    pub warnings: Vec<Warning>,
    /// The kind of page that is rendered from this report.
    #[serde(skip)]
    pub audience: Audience,
    /// The totals of each local day that has GPU-hours, for the charts.
    #[serde(skip)]
    pub days: BTreeMap<String, Totals>,
}

/// The measured power usage effectiveness (PUE) of the site.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Facility {
    /// The month in which the window ends, such as `2026-04`.
    pub month: String,
    /// The PUE of that month. Null if it was not measured.
    pub pue: Option<f64>,
    /// The PUE of the month before. Null if it was not measured.
    pub previous_pue: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fleet {
    /// Every GPU that was seen at any time in the window.
    pub gpus: usize,
    /// The most GPUs in the fleet at one time. With a filter by owner, the most that those workloads used at one time.
    pub peak_gpus: usize,
    pub nodes: usize,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(flatten)]
    pub unallocated: Unallocated,
    /// The part of the GPUs' cost that comes from an imported bill, from 0 to 1. Null if nothing has a cost.
    pub billed_share: Option<f64>,
    /// Allocated hours divided by capacity, from 0 to 1.
    pub occupancy: Option<f64>,
    /// The part of the allocated hours that was measured.
    pub coverage: Option<f64>,
    /// The energy that the GPUs themselves used, during the time that they reported their power.
    pub energy_kwh: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Tenant {
    pub name: String,
    /// What the tenant pays. It equals the cost, unless there is a rate card or unallocated cost is shared out.
    pub charge: Option<f64>,
    /// The cost of the tenant's workloads that report tokens, over their prompt and generated tokens.
    pub cost_per_million_tokens: Option<f64>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NodeActivity {
    pub node: String,
    /// The node's hours, classified as if one workload held all of its GPUs.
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

/// Savings for a month of 730 hours. A figure is null when no finding gives one. Cash and capacity must not be added
/// together.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Savings {
    pub cash: Estimate,
    pub capacity: Estimate,
    pub gpu_hours: Estimate,
    /// The part of `gpu_hours` that other work could use, as a number of GPUs of each model.
    pub recoverable_gpus: Vec<RecoverableGpus>,
    /// The monthly cost that the savings come from: the GPUs, and any storage and logs that have a price.
    /// `fleet.billed_share` says how much of it comes from an imported bill.
    pub bill: Option<f64>,
    /// The cash saving over the bill, from 0 to 1.
    pub cash_share_of_bill: Estimate,
    /// The value of the freed capacity over the bill, from 0 to 1.
    pub capacity_share_of_bill: Estimate,
    /// The time that the data covers. The bill and the savings scale this to 730 hours, and
    /// `fleet.coverage` says how much of it was measured.
    pub scaled_from_hours: f64,
    /// The levers that have findings, in the order in which they are applied.
    pub by_lever: Vec<LeverSaving>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct ModelInventory {
    pub model: String,
    pub in_catalog: bool,
    pub gpus: usize,
    /// The number of GPUs on which any series or row names an owner.
    pub gpus_with_owner: usize,
    /// How many instances of each profile were seen.
    pub mig_instances: BTreeMap<String, usize>,
    /// The catalog's figures for this model that are not confirmed.
    pub unverified: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PriceUsed {
    pub model: String,
    /// `--gpu-price`, `indicative`, the rule or the commitment in the settings, or the imported bill.
    pub basis: String,
    pub indicative: bool,
    /// Whether freeing an hour at this price saves cash or frees capacity.
    pub kind: SavingKind,
    /// The price of a GPU-hour. For owned hardware it varies with power, and this is its mean.
    pub rate: f64,
    /// The share of the time, from 0 to 1, in which an owned GPU had no power reading, so that its draw was assumed.
    pub assumed_power_share: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Source {
    pub name: String,
    pub format: &'static str,
    /// The number of rows read from a table or a store, or of single values from any other source.
    pub samples: u64,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// All of it; as HTML, the monthly pages first.
    #[default]
    Operator,
    Monthly,
    Weekly,
    Daily,
    /// One tenant's statement.
    Tenant,
}
