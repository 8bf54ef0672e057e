//! Searches over the size of one pool, in whole nodes. More nodes are taken never to make the wait longer.

use gputhrift_model::finding::Estimate;
use gputhrift_model::time::Millis;
use gputhrift_replay::GPU;
use rayon::prelude::*;

use crate::document::{CurvePoint, LeversWorth};
use crate::plan::Plan;
use crate::predictor::Predictor;
use crate::question::Statistic;

/// One step of a purchase is about this part of the pool.
const STEP: f64 = 0.1;
/// The sizes on the curve, in steps.
const CURVE: [i64; 7] = [-2, -1, 0, 1, 2, 3, 5];
/// A search ends at this multiple of the pool's size.
const LARGEST_GROWTH: i64 = 64;

/// What one size gives.
#[derive(Clone, Copy)]
struct Outcome {
    predicted: Estimate,
    /// The replay's own wait. When it is zero, no further GPU can help.
    replayed: f64,
    is_overloaded: bool,
}

pub struct Sizing<'a> {
    predictor: &'a Predictor<'a>,
    pool: usize,
    gpus: i64,
    node_gpus: i64,
}

impl<'a> Sizing<'a> {
    pub fn new(predictor: &'a Predictor<'a>, pool: usize) -> Self {
        let own = &predictor.history.pools[pool];
        Self { predictor, pool, gpus: own.gpus.ceil() as i64, node_gpus: own.node_size.gpus.div_ceil(GPU) as i64 }
    }

    fn nodes(&self) -> i64 {
        (self.gpus / self.node_gpus).max(1)
    }

    /// In GPUs. It is at least one node.
    pub fn step(&self) -> i64 {
        ((self.nodes() as f64 * STEP).round() as i64).max(1) * self.node_gpus
    }

    /// `None` if the pool would be empty, or some job would fit nowhere.
    fn resized(&self, plan: &Plan, gpus: i64) -> Option<Plan> {
        Some(plan.with_gpus(self.pool, gpus))
            .filter(|plan| self.gpus + gpus > 0 && self.predictor.misfits(plan).is_empty())
    }

    /// `None` if the pool cannot have this many more nodes.
    fn outcome(&self, plan: &Plan, nodes: i64, statistic: Statistic) -> Option<Outcome> {
        let prediction = self.predictor.expect(&self.resized(plan, nodes * self.node_gpus)?, self.pool);
        Some(Outcome {
            predicted: prediction.figure(Some(self.pool), |spread| statistic.of(spread)),
            replayed: statistic.of(prediction.replayed(self.pool)?),
            is_overloaded: prediction.is_overloaded,
        })
    }

    /// The fewest nodes to add, above `failing`, whose outcome is accepted.
    fn fewest(
        &self,
        plan: &Plan,
        statistic: Statistic,
        mut failing: i64,
        accepts: impl Fn(Outcome) -> bool,
    ) -> Option<i64> {
        let mut enough = (failing + 1).max(0);
        loop {
            let outcome = self.outcome(plan, enough, statistic)?;
            if accepts(outcome) {
                break;
            }
            if outcome.replayed == 0.0 && !outcome.is_overloaded || enough > LARGEST_GROWTH * self.nodes() {
                return None;
            }
            (failing, enough) = (enough, (2 * enough).max(self.step() / self.node_gpus));
        }
        while enough - failing > 1 {
            let middle = failing.midpoint(enough);
            if self.outcome(plan, middle, statistic).is_some_and(&accepts) { enough = middle } else { failing = middle }
        }
        Some(enough)
    }

    /// The fewest GPUs that keep up with the work and meet the target, by the low, the expected and the high wait.
    pub fn smallest(&self, plan: &Plan, (statistic, target): (Statistic, Millis)) -> Estimate {
        let by = |wait: fn(Estimate) -> Option<f64>| {
            let meets = |one: Outcome| !one.is_overloaded && wait(one.predicted) <= Some(target as f64 / 1e3 + 1e-6);
            Some((self.gpus + self.fewest(plan, statistic, -self.nodes() - 1, meets)? * self.node_gpus) as f64)
        };
        Estimate { low: by(|wait| wait.low), expected: by(|wait| wait.expected), high: by(|wait| wait.high) }
    }

    /// The purchase that shortens the replayed mean wait as much as the levers do. `None` if they do not shorten it.
    pub fn levers_worth(&self, without: &Plan, with: &Plan) -> Option<LeversWorth> {
        let (before, after) = (self.outcome(without, 0, Statistic::Mean)?, self.outcome(with, 0, Statistic::Mean)?);
        if after.predicted.expected >= before.predicted.expected {
            return None;
        }
        let enough = self.fewest(without, Statistic::Mean, 0, |one| one.replayed <= after.replayed + 1e-6);
        let Some(enough) = enough else { return Some(LeversWorth { at_least: 0.0, at_most: None }) };
        let is_exact = self.outcome(without, enough, Statistic::Mean)?.replayed >= after.replayed - 1e-6;
        let gpus = |nodes: i64| (nodes * self.node_gpus) as f64;
        Some(LeversWorth { at_least: gpus(enough - i64::from(!is_exact)), at_most: Some(gpus(enough)) })
    }

    /// `plan` changes no GPUs and applies no levers.
    pub fn curve(&self, plan: &Plan) -> Vec<CurvePoint> {
        let point = |&steps: &i64| {
            let plan = self.resized(plan, steps * self.step())?;
            // A fleet that is too small for the work has no lasting wait, and would flatten the rest of the curve.
            let prediction = Some(self.predictor.predict(&plan, Some(self.pool)));
            let prediction = prediction.filter(|prediction| steps >= 0 || !prediction.is_overloaded)?;
            let with_levers = Plan { applies_levers: true, ..plan.clone() };
            let with_levers = self.predictor.freed.as_ref().map(|_| self.predictor.expect(&with_levers, self.pool));
            Some(CurvePoint {
                gpus: (self.gpus + steps * self.step()) as f64,
                mean_wait_seconds: prediction.waits(Some(self.pool)).mean_wait_seconds,
                with_levers_mean_wait_seconds: with_levers
                    .and_then(|one| one.waits(Some(self.pool)).mean_wait_seconds.expected),
            })
        };
        CURVE.par_iter().filter_map(point).collect()
    }
}
