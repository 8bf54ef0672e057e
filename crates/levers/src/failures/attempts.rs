//! The runs of each job as a series of attempts, with the work that each lost.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Allocation, HoldingId};
use gputhrift_model::roster::Outcome;
use gputhrift_model::time::{self, Interval, MINUTE, Millis};

use super::suspect_nodes::{self, SuspectNode};
use crate::checkpoint::{Rhythm, rhythm};
use crate::{LeverContext, WorkloadRun, lineage};

/// The pods of one distributed job start within this time of each other.
const GANG_START: Millis = 5 * MINUTE;
/// A job that checkpoints near its time limit often exits with an error, which is then a time-out and no failure.
const NEAR_THE_LIMIT: f64 = 0.9;

/// Where the runs of an attempt differ, the first of these is the cause of the others.
const BY_CAUSE: [Outcome; 7] = [
    Outcome::NodeFailure,
    Outcome::Preempted,
    Outcome::OutOfMemory,
    Outcome::Failed,
    Outcome::Timeout,
    Outcome::Running,
    Outcome::Cancelled,
];

/// An index into the context's workloads, and one into that workload's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId {
    pub workload: usize,
    pub run: usize,
}

impl RunId {
    pub fn of<'c>(self, context: &'c LeverContext) -> &'c WorkloadRun<'c> {
        &context.workloads[self.workload].runs[self.run]
    }
}

/// One run of a Slurm job, or the pods that a controller started together.
pub struct Attempt {
    pub runs: Vec<RunId>,
    /// It may begin before the window.
    pub time: Interval,
    pub outcome: Outcome,
    pub code: Option<u32>,
    pub gpus: u32,
    /// The work since the last checkpoint. It is empty unless the attempt broke down or was preempted.
    pub loss: Loss,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Known(Interval),
    /// The job's checkpoints are unknown, so anything up to the whole attempt may be lost.
    Unknown,
}

impl Attempt {
    pub fn allocation<'c>(&self, context: &'c LeverContext) -> &'c Allocation {
        self.runs[0].of(context).allocation
    }

    pub fn is_wholly_lost(&self) -> bool {
        self.loss == Loss::Known(self.time)
    }

    pub fn known_loss(&self) -> Interval {
        if let Loss::Known(time) = self.loss { time } else { Interval::default() }
    }

    pub fn most_lost(&self) -> Interval {
        if let Loss::Known(time) = self.loss { time } else { self.time }
    }

    /// The GPU-hours of the part of `time` that lies in the window.
    pub fn gpu_hours(&self, time: Interval, context: &LeverContext) -> f64 {
        self.holdings(context).map(|id| context.view.amount_during(id, time).hours()).sum()
    }

    fn holdings(&self, context: &LeverContext) -> impl Iterator<Item = HoldingId> {
        self.runs.iter().flat_map(|id| context.workloads[id.workload].runs[id.run].holdings.iter().copied())
    }

    /// The cluster and the name of each node.
    pub fn nodes<'c>(&self, context: &'c LeverContext) -> BTreeSet<(&'c str, &'c str)> {
        let cards = context.view.ledger.nodes_of(self.holdings(context));
        cards.filter(|card| !card.node.is_empty()).map(|card| (card.cluster.as_str(), card.node.as_str())).collect()
    }
}

/// The runs that one user submitted under one name, or that one controller started.
pub struct Job {
    /// Such as `vision/train` or `ml/Job/train`.
    pub name: String,
    /// In the order of their starts.
    pub attempts: Vec<Attempt>,
    /// It is looked for only if an attempt was cut short.
    pub rhythm: Option<Rhythm>,
    /// Whether its checkpoints were seen or are stated in the settings.
    pub has_checkpoints: bool,
}

/// The position of a job, and that of one of its attempts.
pub type AttemptId = (usize, usize);

#[derive(Default)]
pub struct JobHistory {
    pub jobs: Vec<Job>,
    pub suspect_nodes: Vec<SuspectNode>,
    /// The position of each workload's job.
    job_of: BTreeMap<usize, usize>,
}

impl JobHistory {
    pub fn new(context: &LeverContext) -> Self {
        if !context.view.ledger.allocations.iter().any(|allocation| is_cut_short(allocation.outcome)) {
            return Self::default();
        }
        let mut by_lineage: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, workload) in context.workloads.iter().enumerate() {
            if workload.is_a_job() && workload.allocation.scheduler.is_some() {
                let key = (workload.cluster(), lineage(workload.allocation, &workload.settings));
                by_lineage.entry(key).or_default().push(index);
            }
        }
        let mut history = Self::default();
        for workloads in by_lineage.into_values() {
            history.job_of.extend(workloads.iter().map(|&index| (index, history.jobs.len())));
            history.jobs.push(Job::new(context, &workloads));
        }
        history.suspect_nodes = suspect_nodes::find(context, &history.jobs);
        history
    }

    pub fn attempt(&self, (job, attempt): AttemptId) -> &Attempt {
        &self.jobs[job].attempts[attempt]
    }

    pub fn job_of(&self, workload: usize) -> Option<&Job> {
        Some(&self.jobs[*self.job_of.get(&workload)?])
    }

    /// The suspect node to which the workload's job lost the most attempts, with their number.
    pub fn worst_node_of(&self, workload: usize) -> Option<(&SuspectNode, usize)> {
        let job = *self.job_of.get(&workload)?;
        let lost = |node: &SuspectNode| node.failures.iter().filter(|&&(one, _)| one == job).count();
        self.suspect_nodes
            .iter()
            .map(|node| (node, lost(node)))
            .filter(|&(_, lost)| lost > 0)
            .max_by_key(|&(_, lost)| lost)
    }

    /// Whether a suspect node explains the attempt's failure.
    pub fn is_blamed_on_a_node(&self, attempt: AttemptId) -> bool {
        self.suspect_nodes.iter().any(|node| node.failures.contains(&attempt))
    }
}

impl Job {
    fn new(context: &LeverContext, workloads: &[usize]) -> Self {
        let first = &context.workloads[workloads[0]];
        let job_name = first.allocation.scheduler.as_ref().map(|record| &record.name).filter(|name| !name.is_empty());
        let name = job_name.map_or_else(|| first.name.to_string(), |name| format!("{}/{name}", first.tenant()));
        let mut attempts: Vec<Attempt> =
            gangs(context, workloads).into_iter().map(|runs| attempt(context, runs)).collect();

        let loses_work = |attempt: &Attempt| attempt.outcome.is_failure() || attempt.outcome == Outcome::Preempted;
        let mut rhythms: Vec<Rhythm> = Vec::new();
        if attempts.iter().any(|attempt| is_cut_short(attempt.outcome)) {
            rhythms.extend(context.select(workloads).filter_map(rhythm));
        }
        let dips = rhythms.iter().flat_map(|rhythm| rhythm.dips.clone()).collect();
        let rhythm = rhythms.pop().map(|latest| Rhythm { dips, ..latest });
        let stated = first.settings.checkpoint_minutes;
        for attempt in attempts.iter_mut().filter(|attempt| loses_work(attempt)) {
            attempt.loss = loss(context, attempt.time, rhythm.as_ref(), stated);
        }
        Self { name, attempts, has_checkpoints: rhythm.is_some() || stated.is_some(), rhythm }
    }

    /// The interruptions that a checkpoint could have softened, and the hours of all attempts.
    pub fn interruptions(&self) -> (usize, f64) {
        let is_interrupted = |attempt: &&Attempt| match attempt.outcome {
            Outcome::NodeFailure | Outcome::Preempted => true,
            outcome => outcome.is_failure() && !attempt.is_wholly_lost(),
        };
        let length = self.attempts.iter().map(|attempt| attempt.time.length()).sum();
        (self.attempts.iter().filter(is_interrupted).count(), time::hours(length))
    }
}

/// Whether a run ended before its work was done, without anybody canceling it.
pub fn is_cut_short(outcome: Outcome) -> bool {
    outcome.is_failure() || matches!(outcome, Outcome::Preempted | Outcome::Timeout)
}

/// The runs of each attempt, in the order of their starts.
fn gangs(context: &LeverContext, workloads: &[usize]) -> Vec<Vec<RunId>> {
    let of_workload =
        |&workload: &usize| (0..context.workloads[workload].runs.len()).map(move |run| RunId { workload, run });
    let mut runs: Vec<RunId> = workloads.iter().flat_map(of_workload).collect();
    runs.sort_by_key(|id| (id.of(context).allocation.held.start, id.of(context).number));
    let mut gangs: Vec<Vec<RunId>> = Vec::new();
    for id in runs {
        let run = id.of(context);
        let is_with = |gang: &&mut Vec<RunId>| {
            let first = gang[0].of(context);
            let [own, theirs] = [run, first].map(|one| one.allocation);
            // A pod that completed did not fail with the others, so it has work of its own.
            let is_together = !own.owner.kind.properties().has_job_arrays
                && own.held.start < theirs.held.end.min(theirs.held.start + GANG_START)
                && (own.outcome == Outcome::Completed) == (theirs.outcome == Outcome::Completed);
            run.number == first.number || is_together
        };
        match gangs.iter_mut().rev().take(2).find(is_with) {
            Some(gang) => gang.push(id),
            None => gangs.push(vec![id]),
        }
    }
    gangs
}

fn attempt(context: &LeverContext, runs: Vec<RunId>) -> Attempt {
    let allocations = || runs.iter().map(|id| id.of(context).allocation);
    let first = runs[0].of(context).allocation;
    let time = allocations().fold(first.held, |time, allocation| time.hull(allocation.held));
    let cause = BY_CAUSE.into_iter().find(|&outcome| allocations().any(|allocation| allocation.outcome == outcome));
    let limit = first.scheduler.as_ref().and_then(|record| record.time_limit);
    let outcome = match cause.unwrap_or(first.outcome) {
        Outcome::Failed if limit.is_some_and(|limit| time.length() as f64 >= NEAR_THE_LIMIT * limit as f64) => {
            Outcome::Timeout
        }
        outcome => outcome,
    };
    Attempt {
        time,
        outcome,
        code: allocations().filter_map(|allocation| allocation.scheduler.as_ref()?.exit.code).min(),
        gpus: runs.iter().map(|id| id.of(context).gpus).sum(),
        loss: Loss::Known(Interval::default()),
        runs,
    }
}

/// `stated` is the checkpoint interval in the settings, in minutes.
fn loss(context: &LeverContext, time: Interval, rhythm: Option<&Rhythm>, stated: Option<f64>) -> Loss {
    let millis = |minutes: f64| (minutes * MINUTE as f64) as Millis;
    let Some(interval) = rhythm.map(|rhythm| rhythm.interval).or(stated).map(millis) else {
        let is_short = time.length() <= millis(context.config.levers.failures.short_run_minutes);
        return if is_short { Loss::Known(time) } else { Loss::Unknown };
    };
    let dips = rhythm.into_iter().flat_map(|rhythm| &rhythm.dips);
    let last_dip = dips.map(|dip| dip.end).filter(|&at| time.contains(at)).max();
    let start = match last_dip {
        Some(at) if time.end - at <= 2 * interval => at,
        None if time.length() <= interval => time.start,
        // On average, a run ends halfway between two checkpoints.
        _ => time.end - interval / 2,
    };
    Loss::Known(Interval::new(start, time.end))
}
