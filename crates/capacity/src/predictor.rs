//! Predicts a plan's waits: the recorded wait, plus the change between a replay with the plan and one without it.

use foldhash::HashMap;
use gputhrift_model::finding::Estimate;
use gputhrift_model::time::Millis;
use gputhrift_replay::queue::{Cluster, Policy};
use rayon::prelude::*;

use crate::document::{Fit, PredictedWaits};
use crate::fit::{PLAUSIBLE_FACTOR, Trials, factor};
use crate::history::{History, Run};
use crate::plan::{Freed, Plan};
use crate::waits::Spread;

/// A fleet does not keep up if this part of the work's GPU-hours starts only after the window.
const OVERLOAD: f64 = 0.05;
/// No policy is exactly a site's, so the range is widened by this part of the change. See docs/accuracy.md.
const MODEL_ERROR: f64 = 0.15;
/// A change that removes nearly all waiting leaves little doubt, so the margin is at most this part of the wait.
const LARGEST_MARGIN: f64 = 0.5;

/// The waits of one replay, or of the record.
#[derive(Clone)]
pub struct Summary {
    pub fleet: Option<Spread>,
    pub pools: Vec<Option<Spread>>,
}

impl Summary {
    fn new(mut by_pool: Vec<Vec<Millis>>) -> Self {
        let pools = by_pool.iter_mut().map(|waits| Spread::of(waits)).collect();
        Self { fleet: Spread::of(&mut by_pool.concat()), pools }
    }

    /// `None` for the whole fleet.
    pub fn of(&self, pool: Option<usize>) -> Option<Spread> {
        pool.map_or(self.fleet, |pool| self.pools[pool])
    }
}

/// A policy for each pool, with the waits that it gives on the unchanged fleet.
struct Variant {
    policies: Vec<Policy>,
    unchanged: Summary,
}

/// What a plan gives under each variant. The first is the expected one.
pub struct Prediction<'a> {
    recorded: &'a Summary,
    /// The waits without and with the plan.
    replays: Vec<(&'a Summary, Summary)>,
    /// The expected replay does not keep up with the work.
    pub is_overloaded: bool,
}

impl Prediction<'_> {
    pub fn figure(&self, pool: Option<usize>, statistic: impl Fn(Spread) -> f64) -> Estimate {
        let of = |summary: &Summary| summary.of(pool).map(&statistic);
        let Some(recorded) = of(self.recorded) else { return Estimate::default() };
        let mut changes = Vec::new();
        for (unchanged, changed) in &self.replays {
            let Some((unchanged, changed)) = of(unchanged).zip(of(changed)) else { return Estimate::default() };
            changes.push(changed - unchanged);
            // What the replay misses may be its own error, which grows and shrinks with the wait.
            if unchanged > 0.0 && factor(recorded, unchanged) <= PLAUSIBLE_FACTOR {
                changes.push((changed - unchanged) * recorded / unchanged);
            }
        }
        let expected = recorded + changes[0];
        let (mut low, mut high) = (expected, expected);
        for change in changes {
            let wait = (recorded + change).max(0.0);
            let margin = (MODEL_ERROR * change.abs()).min(LARGEST_MARGIN * wait);
            (low, high) = (low.min(wait - margin), high.max(wait + margin));
        }
        Estimate::new(low, expected, high)
    }

    /// No pool's wait goes below zero, so the fleet's mean is made from the pools' means.
    fn mean(&self, pool: Option<usize>) -> Estimate {
        let (Some(all), None) = (self.recorded.fleet, pool) else { return self.figure(pool, |spread| spread.mean) };
        let parts = self.recorded.pools.iter().enumerate().filter_map(|(pool, own)| {
            let weight = own.as_ref()?.runs as f64 / all.runs as f64;
            Some(self.mean(Some(pool)).map(|mean| mean * weight))
        });
        parts.fold(Estimate::default(), Estimate::plus)
    }

    pub fn waits(&self, pool: Option<usize>) -> PredictedWaits {
        PredictedWaits {
            median_wait_seconds: self.figure(pool, |spread| spread.median),
            mean_wait_seconds: self.mean(pool),
            p95_wait_seconds: self.figure(pool, |spread| spread.p95),
        }
    }

    /// The expected replay's own waits.
    pub fn replayed(&self, pool: usize) -> Option<Spread> {
        self.replays[0].1.pools[pool]
    }
}

pub struct Predictor<'a> {
    pub history: &'a History,
    /// The positions of the runs that are replayed. The other runs of the kept pools keep their recorded waits.
    replayed: Vec<u32>,
    constant: Vec<&'a Run>,
    recorded: Summary,
    variants: Vec<Variant>,
    /// What the levers free in the low, the expected and the high estimate, if that is anything.
    pub freed: Option<[Freed; 3]>,
}

/// Whether the cluster can hold a run. It remembers the answer for each request.
fn fitting(cluster: &Cluster) -> impl FnMut(&Run) -> bool {
    let mut known = HashMap::default();
    move |run| *known.entry(run.request).or_insert_with(|| cluster.can_hold(run.request))
}

impl<'a> Predictor<'a> {
    /// Replays the unchanged work of these pools under every policy, and chooses the policies that match the record.
    pub fn new(history: &'a History, pools: &[usize]) -> (Self, Fit) {
        let (mut replayed, mut constant, mut fits) = (Vec::new(), Vec::new(), fitting(&history.cluster));
        let mut recorded = vec![Vec::new(); history.pools.len()];
        for (number, run) in (0..).zip(&history.runs).filter(|(_, run)| pools.contains(&run.pool)) {
            recorded[run.pool].extend(run.waited.map(|waited| waited.time.length()));
            if !run.is_in_reservation && fits(run) { replayed.push(number) } else { constant.push(run) }
        }
        let recorded = Summary::new(recorded);
        let mut predictor = Self { history, replayed, constant, recorded, variants: Vec::new(), freed: None };

        let (jobs, _) = Plan::default().jobs(history, &predictor.replayed, None);
        let trial = |&policy: &Policy| history.cluster.schedule(&jobs, &vec![policy; history.pools.len()]);
        let starts = Policy::ALL.par_iter().map(trial).collect();
        drop(jobs);
        let runs = predictor.replayed.iter().map(|&run| &history.runs[run as usize]).collect();
        let trials = Trials { history, runs, starts };
        let chosen = trials.choose_policies();
        let variant = |policies: &Vec<Policy>| Variant {
            policies: policies.clone(),
            unchanged: predictor.summary_of(&trials.starts_under(policies)),
        };
        let (variants, fit) = rayon::join(|| chosen.par_iter().map(variant).collect(), || trials.fit(pools, &chosen));
        predictor.variants = variants;
        (predictor, fit)
    }

    /// `starts` are those of the replayed runs, without growth.
    fn summary_of(&self, starts: &[Millis]) -> Summary {
        let runs = self.replayed.iter().map(|&run| &self.history.runs[run as usize]);
        self.summary(runs.zip(starts).filter_map(|(run, &start)| Some((run.pool, self.wait_until(run, start)?))))
    }

    fn wait_until(&self, run: &Run, start: Millis) -> Option<Millis> {
        let recorded = run.waited?.time.length();
        Some(run.replayed_wait(self.history.window).map_or(recorded, |time| start - time.start))
    }

    fn summary(&self, waits: impl Iterator<Item = (usize, Millis)>) -> Summary {
        let constant = self.constant.iter().filter_map(|run| Some((run.pool, run.waited?.time.length())));
        let mut by_pool = vec![Vec::new(); self.history.pools.len()];
        for (pool, wait) in waits.chain(constant) {
            by_pool[pool].push(wait);
        }
        Summary::new(by_pool)
    }

    pub fn policy_of(&self, pool: usize) -> Policy {
        self.variants[0].policies[pool]
    }

    /// The runs that do not fit the fleet as it is listed, and so are not replayed.
    pub fn left_out(&self) -> impl Iterator<Item = &Run> {
        self.constant.iter().copied().filter(|run| !run.is_in_reservation)
    }

    /// The replayed runs that would fit nowhere after the plan.
    pub fn misfits(&self, plan: &Plan) -> Vec<&'a Run> {
        if plan.gpus.iter().all(|&(_, gpus)| gpus > 0) {
            return Vec::new();
        }
        let cluster = plan.cluster(self.history);
        let mut fits = fitting(&cluster);
        self.replayed.iter().map(|&run| &self.history.runs[run as usize]).filter(|run| !fits(run)).collect()
    }

    /// With a `pool`, only that pool's figures are valid. The plan must have no [misfits](Self::misfits).
    pub fn predict(&self, plan: &Plan, pool: Option<usize>) -> Prediction<'_> {
        let mut cases: Vec<(&Variant, usize)> = self.variants.iter().map(|variant| (variant, 1)).collect();
        if plan.applies_levers {
            cases.extend([0, 2].map(|case| (&self.variants[0], case)));
        }
        self.prediction(plan, pool, &cases)
    }

    /// As [`Self::predict`], but without a range, which is quicker.
    pub fn expect(&self, plan: &Plan, pool: usize) -> Prediction<'_> {
        self.prediction(plan, Some(pool), &[(&self.variants[0], 1)])
    }

    fn prediction<'s>(&'s self, plan: &Plan, pool: Option<usize>, cases: &[(&'s Variant, usize)]) -> Prediction<'s> {
        let replay = |&(variant, case): &(&'s Variant, usize)| {
            let (summary, backlog) = if *plan == Plan::default() {
                (variant.unchanged.clone(), 0.0)
            } else {
                let freed = self.freed.as_ref().filter(|_| plan.applies_levers);
                self.replay(plan, pool, &variant.policies, freed.map(|freed| &freed[case]))
            };
            ((&variant.unchanged, summary), backlog)
        };
        let (replays, backlogs): (Vec<_>, Vec<f64>) = cases.par_iter().map(replay).unzip();
        Prediction { recorded: &self.recorded, replays, is_overloaded: backlogs[0] > OVERLOAD }
    }

    fn replay(&self, plan: &Plan, pool: Option<usize>, policies: &[Policy], freed: Option<&Freed>) -> (Summary, f64) {
        let history = self.history;
        let run = |run: u32| &history.runs[run as usize];
        let matters =
            |&number: &u32| pool.is_none_or(|pool| history.group_of(run(number).pool) == history.group_of(pool));
        let (jobs, origins) =
            plan.jobs(history, &self.replayed.iter().copied().filter(matters).collect::<Vec<_>>(), freed);
        let starts = plan.cluster(history).schedule(&jobs, policies);
        let (mut all, mut late) = (0.0, 0.0);
        for (job, &start) in jobs.iter().zip(&starts) {
            let work = job.request.gpus() as f64 * job.length as f64;
            all += work;
            late += if start >= history.window.end { work } else { 0.0 };
        }
        let waits = origins.iter().zip(&jobs).zip(starts).filter_map(|((origin, job), start)| {
            let own = self.wait_until(run(origin.run), start)?;
            Some((run(origin.run).pool, if origin.is_copy { start - job.arrival } else { own }))
        });
        (self.summary(waits), late / f64::max(all, 1.0))
    }
}
