//! Compares the unchanged replay with the record, and chooses the policies that can explain it.

use gputhrift_model::time::{DAY, Interval, Millis};
use gputhrift_replay::GPU;
use gputhrift_replay::queue::Policy;

use crate::document::{Fit, PolicyFit, PolicyName, Verdict};
use crate::history::{History, Run};
use crate::waits::Spread;

/// A policy counts in the range if its mean wait is within this factor of the best policy's.
pub const PLAUSIBLE_FACTOR: f64 = 2.0;
/// A real scheduler takes some time to start a job, so a smaller difference in seconds says nothing.
const LATENCY: f64 = 60.0;
/// The largest factor between a replayed and a recorded wait, and the largest error of the occupancy in points.
const VERDICTS: [(Verdict, f64, f64); 2] = [(Verdict::Good, 1.4, 5.0), (Verdict::Fair, 2.0, 10.0)];
const WEEK: Millis = 7 * DAY;

/// The waits of some runs in the record and in one replay.
#[derive(Clone, Copy)]
struct Comparison {
    runs: usize,
    recorded: Spread,
    replayed: Spread,
    /// The mean difference between a run's two starts, in seconds.
    error: f64,
}

/// The larger of two waits over the smaller.
pub fn factor(one: f64, other: f64) -> f64 {
    (one.max(other) + 1.0) / (one.min(other) + 1.0)
}

impl Comparison {
    fn new<'a>(window: Interval, starts: impl Iterator<Item = (&'a &'a Run, &'a Millis)>) -> Self {
        let waits = starts.filter_map(|(run, start)| {
            let time = run.replayed_wait(window)?;
            Some((time.length(), start - time.start))
        });
        let (mut recorded, mut replayed): (Vec<Millis>, Vec<Millis>) = waits.unzip();
        let error: f64 = recorded.iter().zip(&replayed).map(|(one, other)| (one - other).abs() as f64 / 1e3).sum();
        Self {
            runs: recorded.len(),
            error: error / recorded.len().max(1) as f64,
            recorded: Spread::of(&mut recorded).unwrap_or_default(),
            replayed: Spread::of(&mut replayed).unwrap_or_default(),
        }
    }

    fn pairs(self) -> [(f64, f64); 2] {
        [(self.recorded.mean, self.replayed.mean), (self.recorded.p95, self.replayed.p95)]
    }

    fn mismatch(self) -> f64 {
        self.pairs().into_iter().map(|(recorded, replayed)| factor(recorded, replayed)).product()
    }
}

/// The unchanged work under every policy.
pub struct Trials<'a> {
    pub history: &'a History,
    pub runs: Vec<&'a Run>,
    /// When each run starts, in the order of [`Policy::ALL`].
    pub starts: Vec<Vec<Millis>>,
}

impl Trials<'_> {
    fn compare(&self, policy: Policy, counts: impl Fn(&Run) -> bool) -> Comparison {
        let starts = self.runs.iter().zip(&self.starts[policy as usize]);
        Comparison::new(self.history.window, starts.filter(|(run, _)| counts(run)))
    }

    /// Pools that share no work do not affect each other, so each can take its starts from another trial.
    pub fn starts_under(&self, policies: &[Policy]) -> Vec<Millis> {
        self.runs.iter().enumerate().map(|(job, run)| self.starts[policies[run.pool] as usize][job]).collect()
    }

    /// The best comes first.
    fn plausible(&self, group: usize) -> Vec<Policy> {
        let is_own = |run: &Run| self.history.group_of(run.pool) == group;
        let mut all = Policy::ALL.map(|policy| (policy, self.compare(policy, is_own))).to_vec();
        // Strict order can match the mean wait by delaying the wrong jobs. Few sites use it, so it must fit job by job.
        let in_order = all[Policy::InOrder as usize].1.error;
        if all.iter().any(|&(policy, one)| policy != Policy::InOrder && one.error <= in_order) {
            all.retain(|&(policy, _)| policy != Policy::InOrder);
        }
        // Where the record cannot tell policies apart, the first wins. Without time limits there is no backfill.
        if !self.runs.iter().any(|run| is_own(run) && run.time_limit.is_some()) {
            all.sort_by_key(|&(policy, _)| policy != Policy::FirstFit);
        }
        all.sort_by(|a, b| a.1.mismatch().total_cmp(&b.1.mismatch()));
        let best = all[0].1.replayed.mean;
        all.retain(|(_, one)| factor(one.replayed.mean, best) <= PLAUSIBLE_FACTOR);
        all.into_iter().map(|(policy, _)| policy).collect()
    }

    /// Returns sets of one policy for each pool. The first has the policy that matches each pool best.
    pub fn choose_policies(&self) -> Vec<Vec<Policy>> {
        let pools = &self.history.pools;
        let groups = pools.iter().map(|pool| pool.group + 1).max().unwrap_or(0);
        let plausible: Vec<Vec<Policy>> = (0..groups).map(|group| self.plausible(group)).collect();
        let at_rank = |rank: usize| {
            pools.iter().map(|pool| *plausible[pool.group].get(rank).unwrap_or(&plausible[pool.group][0])).collect()
        };
        (0..plausible.iter().map(Vec::len).max().unwrap_or(1)).map(at_rank).collect()
    }

    pub fn fit(&self, pools: &[usize], chosen: &[Vec<Policy>]) -> Fit {
        let (window, runs, starts) = (self.history.window, &self.runs, self.starts_under(&chosen[0]));
        let in_record = weekly(window, runs.iter().map(|run| (run.time.start, *run)));
        let in_replay = weekly(window, starts.iter().copied().zip(runs.iter().copied()));
        let gpus: f64 = pools.iter().map(|&pool| self.history.pools[pool].gpus).sum();
        let differences = in_record.iter().zip(&in_replay).map(|(recorded, replayed)| (recorded - replayed).abs());
        let occupancy_error = 100.0 * differences.sum::<f64>() / (gpus * window.length() as f64);
        let [in_record, in_replay] = [in_record, in_replay].map(|weeks| weeks.iter().sum::<f64>());

        let waits = Comparison::new(window, runs.iter().zip(&starts));
        let is_within = |&&(_, most, points): &&(Verdict, f64, f64)| {
            let is_near = |(one, other): (f64, f64)| (one - other).abs() <= LATENCY || factor(one, other) <= most;
            waits.runs > 0 && waits.pairs().into_iter().all(is_near) && occupancy_error <= points
        };
        let of_policy = |policy: Policy| {
            let Comparison { replayed, error, .. } = self.compare(policy, |_| true);
            PolicyFit {
                policy: policy.into(),
                mean_wait_seconds: replayed.mean,
                p95_wait_seconds: replayed.p95,
                error_seconds: error,
                is_in_range: chosen.iter().any(|policies| runs.iter().any(|run| policies[run.pool] == policy)),
            }
        };
        Fit {
            verdict: VERDICTS.iter().find(is_within).map_or(Verdict::Poor, |&(verdict, ..)| verdict),
            runs: waits.runs,
            recorded_mean_wait_seconds: waits.recorded.mean,
            recorded_p95_wait_seconds: waits.recorded.p95,
            replayed_mean_wait_seconds: waits.replayed.mean,
            replayed_p95_wait_seconds: waits.replayed.p95,
            gpu_hours_ratio: if in_record > 0.0 { in_replay / in_record } else { 1.0 },
            weekly_occupancy_error_points: occupancy_error,
            policies: Policy::ALL.map(of_policy).into(),
        }
    }
}

/// The GPU time in each week of the window, if the runs start at these times.
fn weekly<'a>(window: Interval, starts: impl Iterator<Item = (Millis, &'a Run)>) -> Vec<f64> {
    let mut weeks = vec![0.0; (window.length() as u64).div_ceil(WEEK as u64) as usize];
    for (start, run) in starts {
        let Some(mut rest) = Interval::new(start, start + run.time.length()).intersect(window) else { continue };
        while rest.length() > 0 {
            let week = (rest.start - window.start) / WEEK;
            let end = rest.end.min(window.start + (week + 1) * WEEK);
            weeks[week as usize] += (end - rest.start) as f64 * run.request.gpus() as f64 / GPU as f64;
            rest.start = end;
        }
    }
    weeks
}

impl From<Policy> for PolicyName {
    fn from(policy: Policy) -> Self {
        match policy {
            Policy::Backfill => Self::Backfill,
            Policy::RecordedPriority => Self::RecordedPriority,
            Policy::FirstFit => Self::FirstFit,
            Policy::InOrder => Self::InOrder,
        }
    }
}
