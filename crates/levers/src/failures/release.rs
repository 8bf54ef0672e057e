//! Turns the times that a fix would free into a proposal.

use std::collections::BTreeMap;

use gputhrift_billing::Amount;
use gputhrift_ledger::State;
use gputhrift_model::finding::Estimate;
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::words::quantity;
use gputhrift_replay::fleet::Cut;

use super::attempts::{Attempt, RunId};
use crate::{LeverContext, Occurrence, Pattern, Proposal, Usage, WorkChange};

/// Parts of runs.
#[derive(Clone, Default)]
pub struct RunTimes(pub Vec<(RunId, Interval)>);

impl RunTimes {
    /// The part of each attempt that `part` chooses.
    pub fn of<'a>(attempts: impl IntoIterator<Item = &'a Attempt>, part: fn(&Attempt) -> Interval) -> Self {
        Self(
            attempts
                .into_iter()
                .flat_map(|attempt| attempt.runs.iter().map(move |&run| (run, part(attempt))))
                .collect(),
        )
    }

    pub fn amount(&self, context: &LeverContext) -> Amount {
        let of_run = |&(run, time): &(RunId, Interval)| {
            run.of(context).holdings.iter().map(|&id| context.view.amount_during(id, time)).sum::<Amount>()
        };
        self.0.iter().map(of_run).sum()
    }

    /// The workloads of which these times are at least half.
    pub fn mostly_covered(&self, context: &LeverContext) -> Vec<usize> {
        let mut covered: BTreeMap<usize, Millis> = BTreeMap::new();
        for &(run, time) in &self.0 {
            *covered.entry(run.workload).or_default() +=
                run.of(context).time.intersect(time).map_or(0, Interval::length);
        }
        let length = |workload: usize| context.workloads[workload].runs.iter().map(|run| run.time.length()).sum();
        covered
            .into_iter()
            .filter(|&(workload, time)| 2 * time >= length(workload))
            .map(|(workload, _)| workload)
            .collect()
    }

    /// Dormant and stuck time is left out, because the idle lever claims it.
    fn cuts(&self, context: &LeverContext) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for &(run, time) in &self.0 {
            let Some(time) = run.of(context).time.intersect(time) else { continue };
            for &holding in run.of(context).holdings.iter() {
                let wasted: IntervalSet = context.view.ledger.holding(holding).spans.times_in(&State::WASTED).collect();
                cuts.extend(wasted.gaps_in(time).iter().map(|time| Cut { holding, time }));
            }
        }
        cuts.sort_by_key(|cut| (cut.holding, cut.time.start));
        cuts
    }
}

/// `seen` is all of the time that showed the pattern, and must not be empty. `freed` is what the fix frees in the low,
/// the expected and the high estimate.
pub fn proposal(
    context: &LeverContext,
    pattern: &'static Pattern,
    subject: &str,
    seen: &RunTimes,
    freed: [RunTimes; 3],
) -> Proposal {
    let mut workloads: Vec<usize> = seen.0.iter().map(|(run, _)| run.workload).collect();
    workloads.sort_unstable();
    workloads.dedup();
    let amount_of =
        |cuts: &[Cut]| cuts.iter().map(|cut| context.view.amount_during(cut.holding, cut.time)).sum::<Amount>();
    let cuts = freed.map(|times| times.cuts(context));
    let [low, expected, high] = cuts.each_ref().map(|cuts| amount_of(cuts));
    let observed = seen.amount(context);
    let monthly = |figure: &dyn Fn(Amount) -> Option<f64>| {
        Estimate { low: figure(low), expected: figure(expected), high: figure(high) }
            .map(|value| context.monthly(value))
    };
    let occurrence = |&(id, time): &(RunId, Interval)| {
        let run = id.of(context);
        let is_ongoing = context.is_running(run.allocation) && context.is_recent(time.end);
        let own = context.occurrence(run, time.length() as f64 * f64::from(run.gpus));
        Occurrence { time, is_ongoing, ..own }
    };
    let occurrences: Vec<Occurrence> = seen.0.iter().map(occurrence).collect();
    let mut assumptions = Vec::new();
    let idle = observed.hours() - amount_of(&seen.cuts(context)).hours();
    if idle > 0.01 {
        assumptions
            .push(format!("The `idle` lever counts the {} dormant or stuck GPU-hours among these.", quantity(idle)));
    }
    let base = Proposal::freeing(context, pattern, &workloads, Estimate::ZERO);
    Proposal {
        subject: subject.into(),
        usage: Usage {
            gpu_hours: observed.hours(),
            cost: observed.cost(),
            is_ongoing: occurrences.iter().any(|one| one.is_ongoing),
            ..base.usage
        },
        occurrences: Some(occurrences),
        money: monthly(&|amount| observed.cost().and(amount.cost())),
        hours: monthly(&|amount| Some(amount.hours())),
        change: WorkChange::Release(cuts),
        assumptions,
        ..base
    }
}
