//! Warnings about missing or doubtful data.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Later versions may add codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// The data is too short, or has no times, so nothing can be called idle.
    TooShort,
    /// The server sent only part of the data, and that was allowed.
    Partial,
    /// The window starts before the server's oldest sample.
    Retention,
    /// The data covers only part of the window.
    Coverage,
    /// Some allocated time has no telemetry.
    Unmeasured,
    /// Some GPU-hours have no price.
    Unpriced,
    /// A price rule or a filter matches nothing.
    Unmatched,
    /// The input could be read in two ways; the message says which was taken.
    Ambiguous,
    /// Rows or lines could not be read.
    BadRow,
    /// Sentinels, NaN or impossible readings were left out.
    Dropped,
    /// Signals of one device disagree.
    Contradiction,
    /// No source lists the GPUs, so capacity equals the allocated hours.
    NoInventory,
    /// A listing shows only what exists now, so runs that ended before it are missing.
    Snapshot,
    /// No source says who held the GPUs.
    NoOwners,
    /// A GPU model or MIG profile is not in the catalog.
    UnknownModel,
    /// A metric that is needed to classify hours is not reported.
    MissingSignal,
    /// Samples are so far apart that short work can hide between them.
    Coarse,
    /// A file holds no GPU telemetry and was skipped.
    SkippedFile,
    /// A plan depends on a figure that is assumed, estimated or not confirmed.
    Assumed,
    /// The search for a plan ran out of time, so another run may find another plan.
    TimeLimit,
    /// The store has no telemetry for some time, or has not been brought up to date.
    Gap,
    /// The store cannot give exactly what was asked: another window, time zone or thresholds.
    Stored,
    /// A month is closed, so its charges are those of its statement.
    Closed,
    /// A filter leaves out a tenant's share of the unallocated cost, which will be on its bill.
    Unspread,
    /// A notice did not arrive, and will be tried again.
    Undelivered,
    /// A workload that was due could not be stopped.
    NotStopped,
    /// A server sent summaries in place of most samples.
    Reduced,
    /// A resource looks like a GPU but is not known, so its nodes and pods are not counted.
    UnknownResource,
    /// A run has no recorded end and is far past its time limit, so it was ended at that limit.
    Runaway,
    /// An exporter repeated old readings, which were left out.
    Frozen,
    /// Two tenants have names that differ only in case.
    TenantCase,
    /// A bill is incomplete, repeats itself, or has rows that cannot be matched to nodes.
    Bill,
    /// A node has GPUs, but no source says how many, so it is left out.
    Uncounted,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub code: Code,
    pub message: String,
}

impl Warning {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
