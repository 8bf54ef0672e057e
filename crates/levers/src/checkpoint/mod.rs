//! The checkpoint lever: jobs that save too often or too seldom, and writes that swamp the file system.

mod dips;
mod interruptions;
mod interval;

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::Estimate;
use gputhrift_model::plan::Class;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::time::{HOUR, Interval, MINUTE, Millis};
use gputhrift_model::words::{count, duration, percent, quantity, some_of};
use gputhrift_sharing::history::peak;
use rayon::prelude::*;

pub(crate) use self::dips::{Rhythm, rhythm};
pub(crate) use self::interruptions::{Interruptions, is_a_spot_class, is_spot};
pub use self::interval::Checkpointing;
use crate::proposal::{Outcome, Proposal, WORTHWHILE};
use crate::scene::Scene;
use crate::work::Work;

/// Of the file system's bandwidth, checkpoints should leave the rest to others.
const FAIR_PART: f64 = 0.5;

fn minutes(length: f64) -> String {
    duration((length * MINUTE as f64) as Millis)
}

pub(crate) fn assess(scene: &Scene) -> Outcome {
    let interruptions = Interruptions::new(scene);
    let is_long = |work: &Work| work.runs.iter().any(|run| run.time.length() >= 4 * HOUR);
    let jobs: Vec<_> = scene
        .works
        .par_iter()
        .enumerate()
        .filter(|(_, work)| work.is_a_job() && work.has_worked() && is_long(work))
        .map(|(number, work)| (number, work, rhythm(work)))
        .collect();
    let mut outcome =
        Outcome { has_looked: jobs.is_empty() && !scene.works.is_empty(), ..Outcome::default() };
    let (mut unseen, mut unrated) = (Vec::new(), Vec::new());
    for (number, work, rhythm) in &jobs {
        match (rhythm, interruptions.of(work.allocation, work.nodes()).filter(|rate| rate.per_hour > 0.0)) {
            (None, _) => unseen.extend((!work.is(Class::Batch)).then_some(work.name.as_str())),
            (Some(_), None) => unrated.push(work.name.as_str()),
            (Some(rhythm), Some(rate)) => {
                outcome.has_looked = true;
                outcome.proposals.extend(better_interval(scene, *number, rhythm, &rate));
            }
        }
    }
    outcome.need_for(
        "`node_mtbf_hours` under [checkpoint], or accounting with three node failures or preemptions",
        &unrated,
    );
    outcome.need_for("regular dips in activity, or else `checkpoint_minutes` and `checkpoint_write_minutes` in [[workload]]", &unseen);
    outcome.figures.extend(interruptions.of_a_node().map(|rate| {
        Unit::Days.figure("node_mtbf_days", "Between a node's failures", 1.0 / rate.per_hour / 24.0)
    }));
    let known: Vec<(&Work, &Rhythm)> =
        jobs.iter().filter_map(|(_, work, rhythm)| Some((*work, rhythm.as_ref()?))).collect();
    outcome.proposals.extend(write_bursts(scene, &known));
    outcome
}

fn better_interval(
    scene: &Scene,
    number: usize,
    rhythm: &Rhythm,
    rate: &interruptions::Rate,
) -> Option<Proposal> {
    let work = &scene.works[number];
    let job = Checkpointing {
        write: rhythm.write,
        restart: scene.settings.checkpoint.restart_minutes,
        rate: rate.per_hour / 60.0,
    };
    let (today, best) = (rhythm.interval, job.best());
    let [rarer, expected, oftener] = [rate.doubt.recip(), 1.0, rate.doubt]
        .map(|factor| Checkpointing { rate: job.rate * factor, ..job }.gain(today, best));
    (expected >= WORTHWHILE).then_some(())?;
    let seen = if rhythm.dips.is_empty() {
        "By the settings".to_owned()
    } else {
        format!("By {} in its activity", count(rhythm.dips.len(), "dip"))
    };
    Some(Proposal {
        evidence: vec![
            format!("{seen}, it stops for {} after every {}.", minutes(rhythm.write), minutes(today)),
            format!("On {}, it is interrupted once in {}, by {}.", count(work.nodes() as usize, "node"), minutes(job.rate.recip()), rate.source),
        ],
        formula: format!(
            "Waste ≈ C/T + λ(T/2 + R) is {} today, and {} at T = √(2C/λ){}. {} GPU-hours × {expected:.3} × the rate {}.",
            percent(job.waste(today)), percent(job.waste(best)), if job.needs_correction() { " with Daly's correction" } else { "" },
            quantity(work.used().hours()), scene.scaling()
        ),
        assumptions: vec![format!(
            "Interruptions come at random, and a restart takes {}. Low and high take them {:.1} times rarer or more common.", minutes(job.restart), rate.doubt
        )],
        risk: "Regular dips may be evaluation and not checkpoints. A longer interval loses more when a failure does come.".to_owned(),
        fix: format!("Checkpoint every {}.", minutes(best)),
        remedy: Remedy::CheckpointEvery { minutes: best.round().max(1.0) as u32 },
        ..Proposal::freeing(scene, if best > today { "too-often" } else { "too-seldom" }, &[number], Estimate::new(rarer.min(oftener), expected, rarer.max(oftener)))
    })
}

fn write_bursts(scene: &Scene, jobs: &[(&Work, &Rhythm)]) -> Option<Proposal> {
    let bandwidth = scene.settings.checkpoint.filesystem_gib_per_second?;
    let writers: Vec<_> = jobs
        .iter()
        .filter_map(|&(work, rhythm)| Some((work, rhythm, work.traits.checkpoint_gib? / 60.0 / rhythm.write)))
        .collect();
    // Without the times of its writes, a job may write at any moment that it runs.
    let times = |work: &Work, rhythm: &Rhythm| -> Vec<Interval> {
        if rhythm.dips.is_empty() {
            work.runs.iter().map(|run| run.time).collect()
        } else {
            rhythm.dips.clone()
        }
    };
    let (most, at) =
        peak(writers.iter().flat_map(|&(work, rhythm, speed)| {
            times(work, rhythm).into_iter().map(move |time| (time, speed))
        }));
    let together: Vec<&str> = writers
        .iter()
        .filter(|(work, rhythm, _)| times(work, rhythm).iter().any(|time| time.contains(at)))
        .map(|(work, ..)| work.name.as_str())
        .collect();
    let quota = FAIR_PART * bandwidth / together.len() as f64;
    (most > 0.9 * bandwidth).then(|| Proposal {
        evidence: vec![format!(
            "The checkpoints of {} can ask for {} GiB/s at once, of {}.",
            some_of(&together),
            quantity(most),
            quantity(bandwidth)
        )],
        risk: "A quota makes each write longer, unless the job writes in the background.".to_owned(),
        fix: format!(
            "Hold each job to {} GiB/s, or write to local disk first and copy in the background.",
            quantity(quota)
        ),
        remedy: Remedy::WriteQuota { gib_per_second: quota },
        ..Proposal::about("write-burst", "the shared file system")
    })
}
