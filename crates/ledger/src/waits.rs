//! The time before work starts.

use std::collections::HashMap;

use gputhrift_model::roster::{Demand, PendingRun, Roster, WaitReason};
use gputhrift_model::telemetry::clusters_agree;
use gputhrift_model::time::Interval;

use crate::rows::{Allocation, Ledger};

/// Work that waited, and holds no GPU in the ledger.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    /// Its end is cut to the window.
    pub run: PendingRun,
    /// The owner's tenant, unless a rule assigns another.
    pub tenant: String,
}

impl Allocation {
    /// From when it became eligible, or else from its submission, to its start.
    pub fn wait(&self) -> Option<Interval> {
        let (record, started) = self.scheduler.as_ref().zip(self.started)?;
        Some(Interval::new(record.eligible.or(record.submitted)?.min(started), started))
    }

    pub fn wait_reason(&self) -> Option<WaitReason> {
        WaitReason::of(&self.scheduler.as_ref()?.wait_reason)
    }
}

impl Ledger {
    /// A saved listing also shows work that started later. Its wait is the run's, and it only adds the reason.
    pub(crate) fn add_pending(&mut self, roster: &Roster) {
        let Some(window) = self.window.filter(|_| !roster.pending.is_empty()) else { return };
        // The tasks of a job array wait as one record, such as `7_[5-9]`.
        let name = |workload: &str| workload.split_once("_[").map_or(workload, |(array, _)| array).to_owned();
        let mut runs: HashMap<String, Vec<usize>> =
            roster.pending.iter().map(|run| (name(&run.owner.workload), Vec::new())).collect();
        for (number, allocation) in self.allocations.iter().enumerate() {
            let Some(record) = &allocation.scheduler else { continue };
            for name in [&allocation.owner.workload, &record.controller] {
                runs.get_mut(name).into_iter().for_each(|same| same.push(number));
            }
        }
        for run in &roster.pending {
            let Some(time) = run.time().intersect(window) else { continue };
            let mut has_started = false;
            for &number in &runs[&name(&run.owner.workload)] {
                let later = &mut self.allocations[number];
                let is_same =
                    later.owner.namespace == run.owner.namespace && clusters_agree(&later.cluster, &run.cluster);
                let waited_then = later.wait().is_some_and(|wait| wait.start < time.end && wait.end > run.start);
                if let Some(record) = later.scheduler.as_mut().filter(|_| is_same && waited_then) {
                    has_started = true;
                    if WaitReason::of(&record.wait_reason).is_none() && WaitReason::of(&run.reason).is_some() {
                        record.wait_reason.clone_from(&run.reason);
                    }
                }
            }
            let has_tasks_left = run.owner.workload.contains("_[") && time.end == window.end;
            if !has_started || has_tasks_left {
                let tenant = run.owner.tenant_name().to_owned();
                self.pending.push(Pending { run: PendingRun { end: Some(time.end), ..run.clone() }, tenant });
            }
        }
    }
}
