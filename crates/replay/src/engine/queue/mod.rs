//! A batch scheduler for a given set of nodes. It finds when each job starts.

mod beside;
mod board;
mod reservation;
mod scheduler;
#[cfg(test)]
mod tests;

use gputhrift_model::time::{Interval, IntervalSet, Millis};

pub use self::beside::{Beside, Stay, Wait, beside_waits};
use super::Size;
use super::host::Host;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub pool: usize,
    pub size: Size,
    /// When it exists and is healthy. A job that runs when this ends is not stopped.
    pub up: IntervalSet,
    /// No job starts on it if its time limit would reach into one of these times.
    pub reserved: IntervalSet,
    /// The CPUs and memory that work without GPUs holds.
    pub background: Vec<(Interval, Size)>,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub pools: usize,
    /// The sets of pools that jobs may run in.
    pub reaches: Vec<Vec<usize>>,
    /// The most GPUs that the jobs under each limit may hold together, in the unit of [`Size::gpus`].
    pub limits: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    /// On each of its nodes.
    pub size: Size,
    pub nodes: u32,
    /// An index into [`Cluster::reaches`].
    pub reach: u32,
}

impl Request {
    /// On all of its nodes together, in the unit of [`Size::gpus`].
    pub fn gpus(&self) -> u64 {
        self.size.gpus * u64::from(self.nodes)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Job {
    pub request: Request,
    pub arrival: Millis,
    pub length: Millis,
    /// For how long the scheduler expects it to run. It is at least `length`.
    pub time_limit: Millis,
    /// When it started in the record, which shows its priority.
    pub recorded_start: Millis,
    /// Indices into [`Cluster::limits`], for its user, its tenant and its array.
    pub limits: [Option<u32>; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// In order of arrival. A later job starts first if it does not delay the first in the queue (EASY backfill).
    Backfill,
    /// As `Backfill`, but in the order in which the jobs really started.
    RecordedPriority,
    /// Every job that fits starts, and nodes are kept for none.
    FirstFit,
    /// No job passes an earlier one.
    InOrder,
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Backfill, Self::RecordedPriority, Self::FirstFit, Self::InOrder];
}

impl Cluster {
    /// Whether the request would fit if every node were up and empty.
    pub fn can_hold(&self, request: Request) -> bool {
        let pools = &self.reaches[request.reach as usize];
        let fits = |node: &&Node| pools.contains(&node.pool) && Host::new(node.size).fits(request.size);
        self.nodes.iter().filter(fits).nth(request.nodes.saturating_sub(1) as usize).is_some()
    }

    /// Returns when each job starts. The jobs are in order of arrival, and the cluster [can hold](Self::can_hold) each.
    /// `policies` has one entry for each pool, and pools that share jobs must have the same.
    pub fn schedule(&self, jobs: &[Job], policies: &[Policy]) -> Vec<Millis> {
        scheduler::Scheduler::new(self, jobs, policies).run()
    }
}
