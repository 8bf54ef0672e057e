//! Sums of waits.

use std::collections::BTreeMap;

use gputhrift_model::roster::WaitReason;
use gputhrift_model::time::{self, Interval, Millis};
use schemars::JsonSchema;
use serde::Serialize;

use crate::history::Waited;

pub const SUBMIT_TIMES: &str = "the time at which each job was submitted. For Slurm, add Submit and Eligible to the \
    columns of sacct. For Kubernetes, add the list of pods or kube-state-metrics";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "WaitStatus")]
pub enum Status {
    Measured,
    NeedsData,
}

/// A wait is from when a run became eligible, or else from its submission, to its start.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Waits {
    /// The runs that started in the window and have a submit time. The next three figures are about these.
    pub runs: usize,
    pub median_wait_seconds: Option<f64>,
    pub mean_wait_seconds: Option<f64>,
    pub p95_wait_seconds: Option<f64>,
    /// The jobs and pods that gave up, or that still waited at the end of the window.
    pub not_started: usize,
    /// The GPUs that were asked for, multiplied by the hours of waiting inside the window.
    pub pending_gpu_hours: f64,
    /// The part of `pending_gpu_hours` that is of the work that did not start.
    pub not_started_gpu_hours: f64,
    /// The part of the waiting time, from 0 to 1, in which the job's own pools had at least as many free GPUs as it
    /// asked for. Null if nothing waited, or if no source lists the GPUs.
    pub wait_beside_free_share: Option<f64>,
    /// The part in which there were enough free GPUs only if other pools of the same model are counted.
    pub wait_beside_other_pools_share: Option<f64>,
}

/// The mean, the median and the 95th percentile, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    pub runs: usize,
    pub mean: f64,
    pub median: f64,
    pub p95: f64,
}

impl Spread {
    pub fn of(waits: &mut [Millis]) -> Option<Self> {
        let last = waits.len().checked_sub(1)?;
        waits.sort_unstable();
        // This interpolates, as a spreadsheet's PERCENTILE does.
        let quantile = |share: f64| {
            let rank = share * last as f64;
            let [below, above] = [rank.floor(), rank.ceil()].map(|rank| waits[rank as usize] as f64);
            (below + (above - below) * rank.fract()) / 1e3
        };
        let mean = waits.iter().map(|&wait| wait as f64).sum::<f64>() / waits.len() as f64 / 1e3;
        Some(Self { runs: waits.len(), mean, median: quantile(0.5), p95: quantile(0.95) })
    }
}

/// One job's wait, as a sum takes it.
#[derive(Clone, Copy)]
pub struct Sample {
    pub waited: Waited,
    /// For each of its tasks.
    pub gpus: f64,
    pub tasks: u32,
    pub has_started: bool,
    /// Whether it is known what was free in its pool.
    pub is_listed: bool,
}

#[derive(Default)]
pub struct WaitSum {
    waits: Vec<Millis>,
    not_started: usize,
    not_started_gpu_hours: f64,
    pending_gpu_hours: f64,
    /// The waiting time in which it is known what was free.
    judged: f64,
    beside_other_pools: f64,
    beside_free: BTreeMap<WaitReason, f64>,
}

impl WaitSum {
    pub fn add(&mut self, Sample { waited, gpus, tasks, has_started, is_listed }: Sample, window: Interval) {
        let for_all_tasks = |length: Millis| length as f64 * f64::from(tasks);
        let inside = waited.time.intersect(window).unwrap_or_default().length();
        let gpu_hours = gpus * f64::from(tasks) * time::hours(inside);
        self.pending_gpu_hours += gpu_hours;
        if has_started {
            self.waits.push(waited.time.length());
        } else {
            self.not_started += tasks as usize;
            self.not_started_gpu_hours += gpu_hours;
        }
        if !is_listed {
            return;
        }
        let beside = waited.beside;
        self.judged += for_all_tasks(inside);
        self.beside_other_pools += for_all_tasks(beside.other_pools);
        let parts = [
            (WaitReason::NotRecorded, beside.room),
            (WaitReason::LargerJob, beside.larger_jobs),
            (WaitReason::Fragmentation, beside.fragments),
            (WaitReason::Reservation, beside.reservations),
        ];
        for (seen, length) in parts.into_iter().filter(|&(_, length)| length > 0) {
            *self.beside_free.entry(waited.reason.unwrap_or(seen)).or_default() += for_all_tasks(length);
        }
    }

    /// Each reason's part of all the waiting time, the largest first.
    pub fn reasons(&self) -> Vec<(WaitReason, f64)> {
        let share = |(&reason, &length): (&WaitReason, &f64)| (reason, length / self.judged);
        let mut shares: Vec<_> = self.beside_free.iter().map(share).collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }

    pub fn finish(mut self) -> Waits {
        let spread = Spread::of(&mut self.waits);
        let share = |length: f64| (self.judged > 0.0).then(|| length / self.judged);
        Waits {
            runs: self.waits.len(),
            median_wait_seconds: spread.map(|spread| spread.median),
            mean_wait_seconds: spread.map(|spread| spread.mean),
            p95_wait_seconds: spread.map(|spread| spread.p95),
            not_started: self.not_started,
            pending_gpu_hours: self.pending_gpu_hours,
            not_started_gpu_hours: self.not_started_gpu_hours,
            wait_beside_free_share: share(self.beside_free.values().fold(0.0, |sum, length| sum + length)),
            wait_beside_other_pools_share: share(self.beside_other_pools),
        }
    }
}

impl Waits {
    /// The time that the runs which started waited, in seconds.
    pub fn total_seconds(&self) -> f64 {
        self.mean_wait_seconds.unwrap_or(0.0) * self.runs as f64
    }
}
