//! Compares each long job's checkpoint interval with the best one, and looks for bursts of writes.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::Estimate;
use gputhrift_model::plan::Class;
use gputhrift_model::time::{HOUR, Interval, MINUTE, Millis};
use gputhrift_model::words::{count, duration, percent, quantity, some_of};
use gputhrift_sharing::history::peak;
use rayon::prelude::*;

use super::dips::{Rhythm, rhythm};
use super::fix::CheckpointChange;
use super::interruptions::{InterruptionRate, Interruptions};
use super::interval::Checkpointing;
use crate::proposal::MIN_SAVED_SHARE;
use crate::workload::for_each_by_gpu;
use crate::{ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy, Workload};

const TOO_OFTEN: Pattern = Pattern {
    name: "too-often",
    label: "saves too often",
    action: Some(ActionTemplate {
        title: "Checkpoint less often in {}",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

const TOO_SELDOM: Pattern = Pattern {
    name: "too-seldom",
    label: "saves too seldom",
    action: Some(ActionTemplate {
        title: "Checkpoint more often in {}",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

const WRITE_BURST: Pattern = Pattern {
    name: "write-burst",
    label: "write bursts",
    action: Some(ActionTemplate {
        title: "Limit checkpoint writes to {}",
        noun: "file system",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Low,
    }),
};

/// A shorter run loses little without checkpoints.
const LONG_RUN: Millis = 4 * HOUR;

fn minutes(length: f64) -> String {
    duration((length * MINUTE as f64) as Millis)
}

pub fn analyze(context: &LeverContext) -> Analysis {
    let interruptions = Interruptions::new(context);
    let is_long = |workload: &Workload| workload.runs.iter().any(|run| run.time.length() >= LONG_RUN);
    let is_judged =
        |workload: &Workload| workload.is_a_job() && !workload.is_failing && is_long(workload) && workload.has_worked();
    let judged = context.workloads.par_iter().enumerate().filter(|(_, workload)| is_judged(workload));
    let mut jobs: Vec<_> = judged.map(|(index, workload)| (index, workload, None)).collect();
    for_each_by_gpu(
        &mut jobs,
        |(_, workload, _)| workload.first_holding(),
        |(_, workload, own)| {
            *own = rhythm(workload).map(Box::new);
        },
    );
    let mut analysis =
        Analysis { had_enough_data: jobs.is_empty() && !context.workloads.is_empty(), ..Analysis::default() };
    let mut without_rhythm = Vec::new();
    let mut without_rate = Vec::new();
    for (index, workload, rhythm) in &jobs {
        let of_fleet = interruptions.of(workload.allocation, workload.nodes()).filter(|rate| rate.per_hour > 0.0);
        let own = context.job_history().job_of(*index).and_then(InterruptionRate::of_job);
        let rate = of_fleet.into_iter().chain(own).max_by(|a, b| a.per_hour.total_cmp(&b.per_hour));
        match (rhythm, rate) {
            (None, _) if workload.is(Class::Batch) => {}
            (None, _) => without_rhythm.push(&*workload.name),
            (Some(_), None) => without_rate.push(&*workload.name),
            (Some(rhythm), Some(rate)) => {
                analysis.had_enough_data = true;
                analysis.proposals.extend(better_interval(context, *index, rhythm, &rate));
            }
        }
    }
    analysis.need_for(
        "`node_mtbf_hours` under [checkpoint], or accounting with three node failures or preemptions",
        &without_rate,
    );
    analysis.need_for(
        "regular dips in activity, which show only if a checkpoint stops the GPU for about a minute or more, or else \
         `checkpoint_minutes` and `checkpoint_write_minutes` in [[workload]]",
        &without_rhythm,
    );
    if let Some(rate) = interruptions.of_a_node() {
        let days = 1.0 / rate.per_hour / 24.0;
        analysis.figures.push(Unit::Days.figure("node_mtbf_days", "Mean time between a node's failures", days));
    }
    let writers: Vec<Writer> =
        jobs.iter().filter_map(|(_, workload, rhythm)| Writer::of(workload, rhythm.as_ref()?)).collect();
    analysis.proposals.extend(write_burst(context, &writers));
    analysis
}

fn better_interval(context: &LeverContext, index: usize, rhythm: &Rhythm, rate: &InterruptionRate) -> Option<Proposal> {
    let workload = &context.workloads[index];
    let job = Checkpointing {
        write: rhythm.write,
        restart: context.config.levers.checkpoint.restart_minutes,
        rate: rate.per_hour / 60.0,
    };
    let longest = context.config.levers.checkpoint.longest_interval_minutes;
    let (today, best) = (rhythm.interval, job.best().min(longest));
    let [if_rarer, expected, if_commoner] = [rate.doubt.recip(), 1.0, rate.doubt]
        .map(|factor| Checkpointing { rate: job.rate * factor, ..job }.gain(today, best));
    if expected < MIN_SAVED_SHARE || expected.is_nan() {
        return None;
    }
    let source = if rhythm.dips.is_empty() {
        "According to the settings".to_owned()
    } else {
        format!("Judging by {} in activity", count(rhythm.dips.len(), "dip"))
    };
    let saved = Estimate::new(if_rarer.min(if_commoner), expected, if_rarer.max(if_commoner));
    let (pattern, risk) = if best > today {
        (&TOO_OFTEN, "A longer interval loses more work when a failure does come.")
    } else {
        (&TOO_SELDOM, "More checkpoints take more storage and write bandwidth.")
    };
    let doubt = if rhythm.dips.is_empty() { "" } else { "The regular dips may be evaluation instead of checkpoints. " };
    let mut proposal = Proposal {
        title: Some(format!(
            "Checkpoint {} every {} instead of every {}",
            workload.display_name(),
            minutes(best),
            minutes(today)
        )),
        evidence: vec![
            format!("{source}, the job stops for {} after every {} of work.", minutes(rhythm.write), minutes(today)),
            format!(
                "On {}, it is interrupted once in {}, based on {}.",
                count(workload.nodes() as usize, "node"),
                minutes(job.rate.recip()),
                rate.source
            ),
        ],
        formula: format!(
            "The lost time, about C/T + λ(T/2 + R), is {} today and {} at T = √(2C/λ){}. {} GPU-hours × \
             {expected:.3} × the rate {}.",
            percent(job.waste(today)),
            percent(job.waste(best)),
            if job.needs_correction() { " with Daly's correction" } else { "" },
            quantity(workload.used().hours()),
            context.scaling()
        ),
        assumptions: vec![format!(
            "Interruptions come at random, and a restart takes {}. The low and high estimates make \
             interruptions {:.1} times rarer or more common.",
            minutes(job.restart),
            rate.doubt
        )],
        risk: format!("{doubt}{risk}"),
        fix: format!("Checkpoint every {}.", minutes(best)),
        remedy: Remedy::Checkpoint(Box::new(CheckpointChange::Interval { minutes: best.round().max(1.0) as u32 })),
        ..Proposal::freeing(context, pattern, &[index], saved)
    };
    if job.best() > longest {
        let capped =
            format!("The formula gives {}, but no more than {} is advised.", minutes(job.best()), minutes(longest));
        proposal.assumptions.push(capped);
    }
    let Some((node, lost)) = context.job_history().worst_node_of(index) else { return Some(proposal) };
    let last_run = context.job_history().job_of(index)?.attempts.iter().rfind(|one| one.time.length() >= LONG_RUN)?;
    let node = node.name();
    proposal.evidence.insert(0, format!("The job lost {} to the node {node}.", count(lost, "run")));
    last_run.runs.iter().any(|run| run.workload == index).then(|| Proposal {
        title: proposal.title,
        evidence: proposal.evidence,
        formula: format!("No saving is claimed here, because the finding about {node} counts the same loss."),
        risk: proposal.risk,
        fix: format!("First have {node} drained and tested. Until then, checkpoint every {}.", minutes(best)),
        remedy: proposal.remedy,
        ..Proposal::at_stake(context, pattern, &[index], expected)
    })
}

/// A job whose checkpoint size is known.
struct Writer<'a> {
    name: &'a str,
    times: Vec<Interval>,
    gib_per_second: f64,
}

impl<'a> Writer<'a> {
    fn of(workload: &'a Workload, rhythm: &Rhythm) -> Option<Self> {
        let gib_per_second = workload.settings.checkpoint_gib? / 60.0 / rhythm.write;
        // Without the times of its writes, a job may write at any moment that it runs.
        let times = if rhythm.dips.is_empty() {
            workload.runs.iter().map(|run| run.time).collect()
        } else {
            rhythm.dips.clone()
        };
        Some(Self { name: &workload.name, times, gib_per_second })
    }
}

fn write_burst(context: &LeverContext, writers: &[Writer]) -> Option<Proposal> {
    let bandwidth = context.config.levers.checkpoint.filesystem_gib_per_second?;
    let writes = writers.iter().flat_map(|writer| writer.times.iter().map(|&time| (time, writer.gib_per_second)));
    let (most, at) = peak(writes);
    if most <= 0.9 * bandwidth {
        return None;
    }
    let is_writing = |writer: &&Writer| writer.times.iter().any(|time| time.contains(at));
    let names: Vec<&str> = writers.iter().filter(is_writing).map(|writer| writer.name).collect();
    let quota = context.config.levers.checkpoint.bandwidth_share * bandwidth / names.len() as f64;
    Some(Proposal {
        evidence: vec![format!(
            "The checkpoints of {} can write {} GiB/s at once, and the file system takes {} GiB/s.",
            some_of(&names),
            quantity(most),
            quantity(bandwidth)
        )],
        risk: "A quota makes each write take longer, unless the job writes in the background.".to_owned(),
        fix: format!(
            "Limit each job to {} GiB/s, or write to local disk first and copy in the background.",
            quantity(quota)
        ),
        remedy: Remedy::Checkpoint(Box::new(CheckpointChange::WriteQuota { gib_per_second: quota })),
        ..Proposal::about(&WRITE_BURST, "the shared file system")
    })
}
