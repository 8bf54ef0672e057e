//! Sizes a pool for what ran at the same time, and replays what ran on it.

mod activity;
mod pool;
mod replay;
mod rooms;
mod sizing;

use gputhrift_model::plan::Workload;
use gputhrift_model::time::{Interval, MINUTE, Millis};
use smallvec::SmallVec;

pub use activity::Activity;
pub use replay::PoolReplay;
pub use sizing::{SizedPool, size};

/// The length of time that each of a run's activity figures is the mean of.
pub const GRAIN: Millis = 5 * MINUTE;
const LEAST_DUTY: f64 = 0.02;

#[derive(Clone, Debug, Default)]
pub struct WorkloadHistory {
    /// Their `replicas` do not count: the runs say how many there were.
    pub workloads: Vec<Workload>,
    pub runs: Vec<ReplicaRun>,
}

/// One replica, from its start to its end.
#[derive(Clone, Debug)]
pub struct ReplicaRun {
    pub workload: usize,
    pub time: Interval,
    /// It had not ended when the history did.
    pub is_running: bool,
    /// In the unit of its workload's `compute`.
    pub activity: Activity,
}

impl WorkloadHistory {
    /// Raises the compute and duty of the workloads that are slowed too much. Such a workload had peaks above its
    /// percentile, or was active together with others. Returns false if no need could be raised.
    fn raise_needs(&mut self, slowdowns: &[f64], most: f64) -> bool {
        let mut peaks = vec![0.0_f32; self.workloads.len()];
        for run in self.runs.iter().filter(|run| slowdowns[run.workload] > most) {
            peaks[run.workload] = run.activity.iter().map(|(_, mean)| mean).fold(peaks[run.workload], f32::max);
        }
        let mut has_grown = false;
        for ((one, &slowdown), peak) in
            self.workloads.iter_mut().zip(slowdowns).zip(peaks).filter(|((_, slowdown), _)| **slowdown > most)
        {
            let before = (one.compute, one.duty);
            one.compute = one.compute.max(f64::from(peak.min(1.0)));
            one.duty = (one.duty.max(LEAST_DUTY) * slowdown.max(2.0)).min(1.0);
            has_grown |= before != (one.compute, one.duty);
        }
        has_grown
    }

    /// The workloads, with the replicas that they had at the moment when the most replicas ran.
    pub fn at_its_busiest(&self) -> Vec<Workload> {
        let (_, at) = peak(self.runs.iter().map(|run| (run.time, 1.0)));
        let mut workloads: Vec<Workload> =
            self.workloads.iter().map(|one| Workload { replicas: 0, ..one.clone() }).collect();
        for run in self.runs.iter().filter(|run| run.time.contains(at)) {
            workloads[run.workload].replicas += 1;
        }
        workloads
    }
}

/// The highest sum of what is present together, and the first moment of it.
pub fn peak(parts: impl Iterator<Item = (Interval, f64)>) -> (f64, Millis) {
    let edges = parts.flat_map(|(time, size)| [(time.start, size), (time.end, -size)]);
    let mut changes: SmallVec<[(Millis, f64); 4]> = edges.collect();
    changes.sort_by_key(|&(at, _)| at);
    let mut best = (0.0, changes.first().map_or(0, |&(at, _)| at));
    let mut sum = 0.0;
    for together in changes.chunk_by(|a, b| a.0 == b.0) {
        sum += together.iter().map(|&(_, change)| change).sum::<f64>();
        if sum > best.0 + 1e-6 {
            best = (sum, together[0].0);
        }
    }
    best
}
