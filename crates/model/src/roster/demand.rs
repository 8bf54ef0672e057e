//! Work that holds no GPU, but decides how many GPUs can be used or are wanted.

use serde::{Deserialize, Serialize};

use super::eviction::Eviction;
use super::node::Resources;
use crate::telemetry::{LabelKey, Owner};
use crate::time::{END_OF_TIME, Interval, Millis};

/// A job or pod without GPUs that runs on nodes with GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct CpuRun {
    pub cluster: String,
    pub owner: Owner,
    pub start: Millis,
    /// `None` while it runs.
    pub end: Option<Millis>,
    /// All of its nodes, also those without GPUs.
    pub nodes: Vec<String>,
    /// What it holds on all of its nodes together.
    pub resources: Resources,
    /// The kind of a pod's nearest owner, such as `DaemonSet`.
    pub owner_kind: String,
    #[serde(skip_serializing_if = "Eviction::is_empty")]
    pub eviction: Eviction,
}

/// A job or pod that waits for GPUs, or that ended before it got them. Text that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingRun {
    pub cluster: String,
    pub owner: Owner,
    /// When it became eligible, or else when it was submitted.
    pub start: Millis,
    /// When it started or gave up; `None` while it waits.
    pub end: Option<Millis>,
    /// The devices that it asks for, for all the tasks of an array together.
    pub gpus: u32,
    /// The number of those tasks, if it is an array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<u32>,
    pub model: String,
    pub mig_profile: String,
    pub resources: Resources,
    pub partition: String,
    /// The scheduler's reason for the wait, such as `QOSMaxGRESPerUser` or `Unschedulable`.
    pub reason: String,
}

/// What runs without GPUs and pending runs have in common.
pub trait Demand: Ord {
    /// The cluster and the workload's name.
    fn name(&self) -> (&str, LabelKey<'_>);
    fn times(&self) -> (Millis, Option<Millis>);
    fn set_end(&mut self, end: Option<Millis>);

    fn time(&self) -> Interval {
        let (start, end) = self.times();
        Interval::new(start, end.unwrap_or(END_OF_TIME))
    }
}

macro_rules! impl_demand {
    ($($run:ty),+) => {$(
        impl Demand for $run {
            fn name(&self) -> (&str, LabelKey<'_>) {
                (&self.cluster, self.owner.label_key())
            }

            fn times(&self) -> (Millis, Option<Millis>) {
                (self.start, self.end)
            }

            fn set_end(&mut self, end: Option<Millis>) {
                self.end = end;
            }
        }
    )+};
}

impl_demand!(CpuRun, PendingRun);

/// Makes one record of those that have the same name and touch in time. A known end outranks an open one.
pub fn merge_demand<T: Demand>(all: &mut Vec<T>) {
    all.sort_by(|a, b| (a.name(), a.times(), a).cmp(&(b.name(), b.times(), b)));
    all.dedup_by(|later, kept| {
        let is_same = later.name() == kept.name() && later.time().start <= kept.time().end;
        if is_same {
            let (end, known) = (later.times().1, kept.times().1);
            kept.set_end(end.map(|end| end.max(known.unwrap_or(end))));
        }
        is_same
    });
}
