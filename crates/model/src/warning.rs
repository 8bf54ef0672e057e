//! What a result cannot vouch for.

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
    /// Some held time has no sample.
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
    /// Nothing lists the cards, so capacity equals the allocated hours.
    NoInventory,
    /// A listing shows only what exists now, so runs that ended before it are missing.
    Snapshot,
    /// Nothing names who held the cards.
    NoOwners,
    /// A GPU model or MIG profile is not in the catalog.
    UnknownModel,
    /// A signal that a verdict needs is not reported.
    MissingSignal,
    /// Samples are so far apart that short work can hide between them.
    Coarse,
    /// A file holds no GPU telemetry and was passed over.
    SkippedFile,
    /// A plan rests on a figure that is assumed, estimated or not confirmed.
    Assumed,
    /// The search for a plan ran out of time, so another run may find another plan.
    TimeLimit,
    /// The store has no telemetry for some time, or has not been brought up to date.
    Gap,
    /// The store cannot give exactly what was asked: another window, time zone or thresholds.
    Stored,
    /// A month is closed, so its charges are those of its statement.
    Closed,
    /// A tenant's own report lacks its share of the unallocated cost, which its bill will have.
    Unspread,
    /// A notice did not arrive, and will be tried again.
    Undelivered,
    /// A workload that was due could not be stopped.
    NotStopped,
    /// A server sent summaries in place of most samples.
    Reduced,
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
