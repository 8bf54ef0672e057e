//! Finds ways to save money in a ledger. Internal to gputhrift.
//!
//! Each lever is one folder and one line in the list below. [`LeverDefinition`] names the parts that the folder
//! must have. Levers make proposals independently of each other, and the `savings` crate combines them.

mod analyze;
mod config;
mod context;
mod definition;
mod finding;
pub mod fix;
mod month;
mod proposal;
mod registry;
pub mod run_advice;
mod statistics;
#[cfg(test)]
mod testing;
mod vendor;
pub mod whatif;
mod wording;
mod workload;
mod workload_rule;

pub use analyze::analyze_all;
pub use config::{FixesSettings, LeverConfig};
pub use context::{Horizon, LeverContext, Occurrence, replay_fleet};
pub use definition::{Combination, LeverDefinition, NoSettings, SettingsTable, USUAL_MIN_HISTORY, Yardstick};
pub use finding::{ActionOwner, ActionTemplate, Finding, FindingKey, Label, Level, LeverStatus, Pattern, Status};
pub use month::MonthScale;
pub use proposal::{Analysis, Proposal, SavingClaim, SavingSource, Usage, WorkChange};
pub use wording::{FindingText, Wording};
pub use workload::{Workload, WorkloadRun, lineage, unmatched_names, workload_name, workload_settings};
pub use workload_rule::{Role, WorkloadRule};

// Each line is `Variant: folder = "name"`, in the order in which the levers are applied. The folder's name is also the
// name of the settings table.
registry::levers! {
    Nodes: nodes = "nodes",
    Idle: idle = "idle",
    Failures: failures = "failures",
    Efficiency: efficiency = "efficiency",
    Sharing: sharing = "sharing",
    Overhead: overhead = "overhead",
    Checkpoint: checkpoint = "checkpoint",
    Autoscaling: autoscaling = "autoscaling",
    Quantization: quantization = "quantization",
    Rightsizing: rightsizing = "rightsizing",
    Spot: spot = "spot",
    OffPeak: off_peak = "off-peak",
    PowerCap: power_cap = "power-cap",
    Cooling: cooling = "cooling",
    Tiering: tiering = "tiering",
}
