//! The spot lever: work that could bear preemption and pays for not being preempted.

mod selling;

use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::telemetry::WorkloadKind;
use gputhrift_model::time::MINUTE;
use gputhrift_model::words::{count, percent, quantity, some_of};

pub use self::selling::safe_to_sell;
use crate::checkpoint::{Checkpointing, Interruptions, is_spot, rhythm};
use crate::proposal::{Outcome, Proposal, WORTHWHILE};
use crate::scene::Scene;
use crate::work::Work;

const TOLERANT_WORDS: [&str; 4] = ["sweep", "hpo", "eval", "evaluation"];

/// `Some(true)` if only its name says so.
fn tolerance(work: &Work) -> Option<bool> {
    let job = work.allocation.scheduler.as_ref();
    let is_an_array = work.allocation.owner.kind == WorkloadKind::SlurmJob
        && job.is_some_and(|job| !job.controller.is_empty());
    let names = [work.allocation.owner.workload.as_str(), job.map_or("", |job| &job.name)];
    let is_named_so = names
        .iter()
        .flat_map(|name| name.split(|letter: char| !letter.is_ascii_alphabetic()))
        .any(|word| TOLERANT_WORDS.contains(&word));
    let is_known = work.traits.preemptible.or((work.is(Class::Batch) || is_an_array).then_some(true));
    (work.is_a_job() && work.traits.deadline != Some(true) && is_known.unwrap_or(is_named_so))
        .then_some(is_known.is_none())
}

/// How much more time the same work takes, when it can go on from every `interval` minutes.
pub fn extra_time(interval: f64, restart: f64, preemptions_per_hour: f64) -> f64 {
    let kept = 1.0 - Checkpointing { write: 0.0, restart, rate: preemptions_per_hour / 60.0 }.waste(interval);
    kept.recip() - 1.0
}

/// In minutes: its checkpoint interval, or its longest run if that is short. `None` if a preemption would lose too much.
fn most_lost(scene: &Scene, work: &Work) -> Option<f64> {
    let longest = work.runs.iter().map(|run| run.allocation.held.length()).max()? as f64 / MINUTE as f64;
    let short = Some(longest).filter(|&longest| longest <= scene.settings.spot.short_run_minutes);
    short.or(work.traits.checkpoint_minutes).or_else(|| rhythm(work).map(|rhythm| rhythm.interval))
}

pub fn assess(scene: &Scene) -> Outcome {
    let (settings, interruptions) = (scene.settings, Interruptions::new(scene));
    let mut outcome = selling::assess(scene, &interruptions);
    let on_reserved = |work: &Work| {
        tolerance(work).is_some() && !work.runs.iter().any(|run| is_spot(settings, run.allocation))
    };
    let candidates: Vec<(usize, Option<f64>)> = scene
        .each()
        .filter(|(_, work)| on_reserved(work))
        .map(|(number, work)| (number, most_lost(scene, work)))
        .collect();
    let unsaved: Vec<&str> = candidates
        .iter()
        .filter(|(_, lost)| lost.is_none())
        .map(|&(number, _)| scene.works[number].name.as_str())
        .collect();
    outcome.need_for("`checkpoint_minutes` in [[workload]] before a long run is put on spot", &unsaved);
    let Some((discount, rate)) = settings.spot.discount.zip(interruptions.on_spot()) else {
        outcome.needs.push("`discount` and `preemptions_per_day` under [spot]".to_owned());
        return outcome;
    };
    outcome.has_looked = true;
    let mut groups = std::collections::BTreeMap::<_, Vec<(usize, [f64; 3])>>::new();
    for (number, lost) in candidates.into_iter().filter_map(|(number, lost)| Some((number, lost?))) {
        let work = &scene.works[number];
        let extra = [rate.doubt, 1.0, rate.doubt.recip()].map(|factor| {
            extra_time(
                lost,
                settings.checkpoint.restart_minutes,
                rate.per_hour * factor * f64::from(work.nodes()),
            )
        });
        if 1.0 - (1.0 - discount) * (1.0 + extra[1]) >= WORTHWHILE {
            groups
                .entry((work.tenant(), work.model(), work.kind, tolerance(work) == Some(true)))
                .or_default()
                .push((number, extra));
        }
    }
    for ((.., kind, is_a_guess), members) in groups {
        let works: Vec<usize> = members.iter().map(|&(number, _)| number).collect();
        let hours = scene.used(&works).hours().max(f64::MIN_POSITIVE);
        let extra = [0, 1, 2].map(|case| {
            members
                .iter()
                .map(|(number, extra)| scene.works[*number].used().hours() * extra[case])
                .sum::<f64>()
                / hours
        });
        let [low, expected, high] = extra.map(|extra| 1.0 - (1.0 - discount) * (1.0 + extra));
        let runs: usize = works.iter().map(|&work| scene.works[work].runs.len()).sum();
        outcome.proposals.push(Proposal {
            evidence: vec![format!(
                "{} of {} are short or checkpointed, and used {} GPU-hours that cannot be preempted. On spot, lost work would add {}.",
                count(runs, "run"), some_of(works.iter().map(|&work| &scene.works[work].name)), quantity(hours), percent(extra[1])
            )],
            formula: format!("{} GPU-hours × the rate × (1 − {:.2} × {:.3}) {}.", quantity(hours), 1.0 - discount, 1.0 + extra[1], scene.scaling()),
            assumptions: [
                Some(format!("Spot costs {} less, and is there when wanted. Preemptions follow {}.", percent(discount), rate.source)),
                is_a_guess.then(|| "Only its name suggests that it can be preempted, so the low figure is nothing; `preemptible` in [[workload]] settles it.".to_owned()),
(kind == SavingKind::Capacity).then(|| "A paid-for hour that can be taken back at any time is worth that discount.".to_owned()),
            ]
            .into_iter()
            .flatten()
            .collect(),
            risk: "Its runs finish later, and less predictably. Give `deadline = true` in [[workload]] to any that cannot wait.".to_owned(),
            fix: "Run it in a spot QOS or PriorityClass, with requeueing on.".to_owned(),
            remedy: Remedy::Spot,
            ..Proposal::cheapening(scene, "preemptible", &works, Estimate::new(if is_a_guess { 0.0 } else { low }, expected, high))
        });
    }
    outcome
}
