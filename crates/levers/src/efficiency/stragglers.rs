//! A rank that the other ranks of its job wait for.
//!
//! A GPU that waits in a collective operation reads as fully active, on few SMs. So a rank with too much to compute has
//! more SM activity than the others. A rank that waits for its host has less activity, and does as much tensor work.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::signal::Signal;
use gputhrift_model::words::{count, percent, quantity, some_of};

use super::ranks::{JobHour, Rank, pods_are_ranks};
use crate::statistics::median;
use crate::{ActionOwner, ActionTemplate, Level, LeverContext, Pattern, Proposal, Workload};

const STRAGGLER: Pattern = Pattern {
    name: "straggler",
    label: "one rank is slow",
    action: Some(ActionTemplate {
        title: "Find out why one rank slows down {}",
        noun: "job",
        owner: ActionOwner::Tenant,
        effort: Level::Medium,
        risk: Level::Low,
    }),
};

/// At most one in this many ranks is slow. If more are, the ranks probably have different tasks.
const RANKS_PER_STRAGGLER: usize = 4;
/// Ranks that do the same work differ by at most this share.
const ALIKE: f64 = 0.15;
/// A GPU that waits in a collective operation is at least this active.
const SPINNING: f64 = 0.85;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Gpu,
    Host,
}

pub struct Straggling {
    cause: Cause,
    slow: Vec<Rank>,
    /// The signal of the slowest rank, and that of a usual one.
    levels: (f64, f64),
    ranks: usize,
    gpu_hours: f64,
}

impl Straggling {
    /// The part of the job's time that the other ranks wait.
    fn waiting(&self) -> f64 {
        let (slow, usual) = self.levels;
        1.0 - slow.min(usual) / slow.max(usual)
    }
}

pub fn could_have_one(workload: &Workload) -> bool {
    (workload.reports(Signal::SmActive) || workload.reports(Signal::Tensor))
        && (workload.gpus() as usize >= RANKS_PER_STRAGGLER || pods_are_ranks(workload))
}

pub fn in_hour(context: &LeverContext, hour: &JobHour) -> Option<Straggling> {
    if hour.ranks.len() < RANKS_PER_STRAGGLER {
        return None;
    }
    let factor = context.config.levers.efficiency.straggler_slowdown;
    let all = |level: fn(&Rank) -> Option<f64>| hour.ranks.iter().map(level).collect::<Option<Vec<f64>>>();
    let activity: Vec<f64> = hour.ranks.iter().map(|rank| rank.activity).collect();
    let on_gpu =
        all(|rank| rank.sm_activity).and_then(|sm| outliers(hour, Cause::Gpu, &sm, |own, usual| own >= factor * usual));
    let on_host = || {
        let tensor = all(|rank| rank.tensor)?;
        let usual = median(tensor.clone()).filter(|&usual| usual > 0.01)?;
        let does_the_same = tensor.iter().all(|&own| is_alike(own, usual));
        outliers(hour, Cause::Host, &activity, |own, usual| own * factor <= usual).filter(|_| does_the_same)
    };
    on_gpu.or_else(on_host).filter(|_| median(activity.clone()) >= Some(SPINNING))
}

fn is_alike(own: f64, usual: f64) -> bool {
    (own - usual).abs() <= ALIKE * usual
}

/// `levels` has one value for each rank.
fn outliers(hour: &JobHour, cause: Cause, levels: &[f64], is_slow: impl Fn(f64, f64) -> bool) -> Option<Straggling> {
    let usual = median(levels.to_vec()).filter(|&usual| usual > 0.0)?;
    let slow = || hour.ranks.iter().zip(levels).filter(|&(_, &own)| is_slow(own, usual));
    let (_, &slowest) = slow().max_by(|a, b| (a.1 - usual).abs().total_cmp(&(b.1 - usual).abs()))?;
    let others_are_alike = levels.iter().all(|&own| is_slow(own, usual) || is_alike(own, usual));
    (others_are_alike && slow().count() * RANKS_PER_STRAGGLER <= levels.len()).then(|| Straggling {
        cause,
        slow: slow().map(|(&rank, _)| rank).collect(),
        levels: (slowest, usual),
        ranks: levels.len(),
        gpu_hours: hour.gpu_hours(),
    })
}

pub fn proposal(context: &LeverContext, index: usize, hours: &[Straggling]) -> Option<Proposal> {
    // Only a GPU that stays slow is a straggler.
    let mut slow_time: BTreeMap<(usize, Cause), f64> = BTreeMap::new();
    for hour in hours {
        hour.slow.iter().for_each(|rank| *slow_time.entry((rank.id.card, hour.cause)).or_default() += rank.hours);
    }
    slow_time.retain(|_, &mut hours| hours >= context.config.levers.efficiency.min_hours);
    let (&(_, cause), _) = slow_time.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
    let stays_slow = |rank: &&Rank| slow_time.contains_key(&(rank.id.card, cause));
    let hours: Vec<&Straggling> =
        hours.iter().filter(|hour| hour.cause == cause && hour.slow.iter().any(|rank| stays_slow(&rank))).collect();
    let names: BTreeSet<String> =
        hours.iter().flat_map(|hour| &hour.slow).filter(stays_slow).map(|rank| rank.name(context)).collect();

    let workload = &context.workloads[index];
    let waited: f64 = hours.iter().map(|hour| hour.waiting() * hour.gpu_hours).sum();
    let proposal = Proposal::at_stake(context, &STRAGGLER, &[index], waited / workload.used().hours());
    let mean =
        |level: fn(&Straggling) -> f64| percent(hours.iter().map(|hour| level(hour)).sum::<f64>() / hours.len() as f64);
    let (signal, reason, fix) = match cause {
        Cause::Gpu => (
            "SM activity",
            "It has more to compute, or computes more slowly",
            "Check that the data and the model's layers are divided evenly. If the same GPU is slow in other jobs, \
             have its node tested.",
        ),
        Cause::Host => (
            "activity",
            "It does as much tensor work, so it waits for its host",
            "Check that rank's data loader, CPU binding and storage, and any work that only it does.",
        ),
    };
    Some(Proposal {
        title: Some(format!("Find out why {} slows down {}", some_of(&names), workload.display_name())),
        evidence: vec![
            format!(
                "For {} hours, {} had {} {signal}, and the other ranks had {}. The job has {}.",
                quantity(hours.iter().map(|hour| hour.slow[0].hours).sum()),
                some_of(&names),
                mean(|hour| hour.levels.0),
                mean(|hour| hour.levels.1),
                count(hours[0].ranks, "rank")
            ),
            format!("{reason}, and the others wait for about {} of the time.", mean(|hour| hour.waiting())),
            format!("At stake are {}.", proposal.usage.describe(context)),
        ],
        formula:
            "No saving is claimed, because the cause is not known. The hours at stake are the job's GPU-hours × the \
            share of the time that the other ranks wait."
                .to_owned(),
        assumptions: vec!["The ranks do the same work, and wait for each other at every step.".to_owned()],
        risk: "One rank may have a task of its own, which needs the extra time.".to_owned(),
        fix: fix.to_owned(),
        ..proposal
    })
}
