//! Compares the unchanged replay with the record, and chooses the policies that can explain it.

use gputhrift_model::time::{DAY, Interval, Millis};
use gputhrift_replay::GPU;
use gputhrift_replay::queue::Policy;

use crate::document::{Fit, PolicyFit, PolicyName, Verdict};
use crate::history::{History, Run};
use crate::predictor::Summary;

/// A policy counts in the range if its error is at most this multiple of the best policy's.
const PLAUSIBLE_ERROR: f64 = 1.5;
/// A real scheduler takes some time to start a job, so a smaller difference in seconds says nothing.
const LATENCY: f64 = 60.0;
/// The largest factor between a replayed and a recorded wait, and the largest error of the occupancy in points.
const VERDICTS: [(Verdict, f64, f64); 2] = [(Verdict::Good, 1.4, 5.0), (Verdict::Fair, 2.0, 10.0)];
const WEEK: Millis = 7 * DAY;

/// The unchanged work under one policy.
pub struct Trial {
    pub policy: Policy,
    pub starts: Vec<Millis>,
    pub summary: Summary,
}

/// The mean difference between the replayed and the recorded start, in seconds. A policy can match the mean wait by
/// delaying the wrong jobs, so it is judged job by job.
fn error(runs: &[&Run], trial: &Trial, counts: impl Fn(&Run) -> bool) -> f64 {
    let (mut sum, mut count) = (0.0, 0.0_f64);
    for (run, start) in runs.iter().zip(&trial.starts).filter(|(run, _)| counts(run)) {
        if let Some(waited) = run.waited {
            sum += (start - waited.time.end).abs() as f64 / 1e3;
            count += 1.0;
        }
    }
    sum / count.max(1.0)
}

/// Returns sets of one policy for each pool. The first has the policy that matches each pool best.
pub fn choose_policies(history: &History, runs: &[&Run], trials: &[Trial]) -> Vec<Vec<Policy>> {
    let groups = history.pools.iter().map(|pool| pool.group + 1).max().unwrap_or(0);
    let plausible = |group: usize| -> Vec<Policy> {
        let is_own = |run: &Run| history.group_of(run.pool) == group;
        let mut errors: Vec<(Policy, f64)> = trials.iter().map(|one| (one.policy, error(runs, one, is_own))).collect();
        // Where the record cannot tell policies apart, the first wins. Without time limits there is no backfill.
        if !runs.iter().any(|run| is_own(run) && run.time_limit.is_some()) {
            errors.sort_by_key(|&(policy, _)| policy != Policy::FirstFit);
        }
        errors.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (best, least) = errors[0];
        // Few sites run without backfill, and its waits are extreme, so the record must show it.
        errors
            .retain(|&(policy, error)| policy == best || policy != Policy::InOrder && error <= PLAUSIBLE_ERROR * least);
        errors.into_iter().map(|(policy, _)| policy).collect()
    };
    let plausible: Vec<Vec<Policy>> = (0..groups).map(plausible).collect();
    let most = plausible.iter().map(Vec::len).max().unwrap_or(1);
    let at_rank = |rank: usize| {
        history.pools.iter().map(|pool| *plausible[pool.group].get(rank).unwrap_or(&plausible[pool.group][0])).collect()
    };
    (0..most).map(at_rank).collect()
}

/// The GPU time in each week of the window.
fn weekly(window: Interval, work: impl Iterator<Item = (Interval, u64)>) -> Vec<f64> {
    let mut weeks = vec![0.0; (window.length() as u64).div_ceil(WEEK as u64) as usize];
    for (time, gpus) in work {
        let Some(mut rest) = time.intersect(window) else { continue };
        while rest.length() > 0 {
            let week = (rest.start - window.start) / WEEK;
            let end = rest.end.min(window.start + (week + 1) * WEEK);
            weeks[week as usize] += (end - rest.start) as f64 * gpus as f64 / GPU as f64;
            rest.start = end;
        }
    }
    weeks
}

/// `expected` has the starts of the runs and their waits under the best policies.
pub fn measure(
    history: &History,
    pools: &[usize],
    runs: &[&Run],
    recorded: &Summary,
    (starts, expected): (&[Millis], &Summary),
    trials: &[Trial],
    chosen: &[Vec<Policy>],
) -> Fit {
    let window = history.window;
    let in_record = weekly(window, runs.iter().map(|run| (run.time, run.request.gpus())));
    let moved = |(run, &start): (&&Run, &Millis)| (Interval::new(start, start + run.time.length()), run.request.gpus());
    let in_replay = weekly(window, runs.iter().zip(starts).map(moved));
    let gpus: f64 = pools.iter().map(|&pool| history.pools[pool].gpus).sum();
    let differences = in_record.iter().zip(&in_replay).map(|(recorded, replayed)| (recorded - replayed).abs());
    let occupancy_error = 100.0 * differences.sum::<f64>() / (gpus * window.length() as f64);

    let (recorded, replayed) = (recorded.fleet.unwrap_or_default(), expected.fleet.unwrap_or_default());
    let pairs = [(recorded.mean, replayed.mean), (recorded.p95, replayed.p95)];
    let is_within = |&&(_, factor, points): &&(Verdict, f64, f64)| {
        let is_near =
            |&(one, other): &(f64, f64)| (one - other).abs() <= LATENCY || one.max(other) <= factor * one.min(other);
        pairs.iter().all(is_near) && occupancy_error <= points
    };
    let of_trial = |trial: &Trial| PolicyFit {
        policy: trial.policy.into(),
        mean_wait_seconds: trial.summary.fleet.map(|spread| spread.mean),
        p95_wait_seconds: trial.summary.fleet.map(|spread| spread.p95),
        error_seconds: error(runs, trial, |_| true),
        is_in_range: chosen.iter().any(|policies| pools.iter().any(|&pool| policies[pool] == trial.policy)),
    };
    Fit {
        verdict: VERDICTS.iter().find(is_within).map_or(Verdict::Poor, |&(verdict, ..)| verdict),
        mean_wait_seconds: replayed.mean,
        p95_wait_seconds: replayed.p95,
        gpu_hours_ratio: in_replay.iter().sum::<f64>() / in_record.iter().sum::<f64>(),
        weekly_occupancy_error_points: occupancy_error,
        policies: trials.iter().map(of_trial).collect(),
    }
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
