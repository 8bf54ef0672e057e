//! What the simulation's figures mean, in words.

use gputhrift_model::plan::{Class, Mode};
use gputhrift_model::words::{count, percent, quantity};

use super::{Answer, Question, Way};

/// From this slowdown on, a card is called overcommitted.
const OVERCOMMITTED: f64 = 1.5;

pub fn memory_risk(mode: Mode) -> &'static str {
    match mode {
        Mode::Whole => "None: each has its own card.",
        Mode::Mig => "None from others: each instance has its own memory.",
        Mode::Mps => "They fit, and a limit for each client keeps it so.",
        Mode::TimeSlicing => "They fit, but nothing limits them: one that grows makes another fail.",
        Mode::Vgpu => "None from others: each framebuffer is fixed, used or not.",
    }
}

pub fn crash(mode: Mode, sharers: usize) -> String {
    match mode {
        Mode::Whole | Mode::Mig => "Only that one.".to_owned(),
        _ if sharers == 1 => "Only that one.".to_owned(),
        Mode::Mps => format!("A fatal GPU fault ends all {sharers} on its card."),
        Mode::TimeSlicing | Mode::Vgpu => {
            format!("Only that one, unless the card must be reset, which ends all {sharers}.")
        }
    }
}

pub fn assumptions(question: &Question) -> Vec<String> {
    vec![
        format!(
            "Switching costs {} of a card while several take turns. That is a rule of thumb, usually 5% to 15%; \
             --switch-overhead takes your own figure.",
            percent(question.switch_overhead)
        ),
        format!(
            "Each workload thinks for a random time, independently of the others, and then asks for {} ms of work \
             (--work-ms).",
            quantity(question.work_ms)
        ),
        "A turn takes the whole card, however few SMs it uses. Under MPS and MIG, speed follows the SMs; contention for \
         memory bandwidth is not modelled."
            .to_owned(),
    ]
}

pub fn diagnosis(answer: &Answer, question: &Question) -> Vec<String> {
    let outcome = |way: Way| answer.modes.iter().find(|outcome| outcome.mode == way);
    let members = || question.cards.iter().flat_map(|(_, members)| members);
    let turns = if question.are_machines { Way::VgpuBestEffort } else { Way::TimeSlicing };
    let Some(speed) =
        outcome(turns).and_then(|outcome| outcome.speed).filter(|_| answer.replicas > answer.gpus)
    else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    let trains = members().any(|one| one.class == Class::Training);
    if speed.slowdown < OVERCOMMITTED {
        lines.push(format!(
            "In turns, work takes {:.2} times as long as on a card of its own.",
            speed.slowdown
        ));
    } else {
        let switching = speed.slowdown / speed.slowdown_from_division;
        let cause = if speed.slowdown_from_division > switching { "dividing the card" } else { "switching" };
        lines.push(format!(
            "Overcommitted: in turns, work takes {:.1} times as long. That is mainly from {cause}: division alone gives \
             {:.1} times, and switching adds {}.",
            speed.slowdown,
            speed.slowdown_from_division,
            percent(switching - 1.0)
        ));
        let whole = if question.are_machines { "pass-through" } else { "that" };
        let restoring =
            answer.modes.iter().skip(1).find(|other| other.speed.is_some_and(|speed| speed.slowdown < 1.05));
        lines.push(match restoring {
            Some(other) => format!("{} runs them at full speed on the same cards.", other.mode.title()),
            None => format!(
                "Only whole cards restore the speed. On these {}, {whole} serves {} at once and the other {} wait; all at \
                 once take {} cards.",
                count(answer.gpus, "card"),
                answer.gpus,
                answer.replicas - answer.gpus,
                answer.replicas
            ),
        });
        lines.extend(restoring.is_none().then(|| mig_verdict(answer, question)).flatten());
        lines.extend(trains.then(|| {
            let whole = if question.are_machines { "pass-through" } else { "whole cards" };
            format!("For training, use {whole} and a queue, or MIG where a steady speed matters more than a high one.")
        }));
    }
    lines.push(if question.are_machines {
        "Best effort, the default scheduler, lends idle turns to busy machines. Equal share (RmPVMRL=0x01) and fixed \
         share (0x11) make a machine's speed steady, and never higher."
    } else if members().any(|one| matches!(one.class, Class::Interactive | Class::Serving)) {
        "If they take turns, choose the short time slice (nvidia-smi compute-policy --set-timeslice 1): answers start \
         sooner, at the price of more switching."
    } else {
        "If they take turns, choose the long time slice (nvidia-smi compute-policy --set-timeslice 3), which switches \
         least. No level changes each one's part of the card."
    }.to_owned());
    lines
}

fn mig_verdict(answer: &Answer, question: &Question) -> Option<String> {
    let mig = answer.modes.iter().find(|outcome| outcome.mode == Way::Mig)?;
    let has_mig = question.cards.iter().all(|(card, _)| !card.profiles.is_empty());
    Some(match (mig.speed, &mig.profile) {
        (Some(speed), Some(profile)) => format!(
            "MIG is predictable, not faster: on {profile}, work takes {:.1} times as long, whatever the others do.",
            speed.slowdown
        ),
        _ if has_mig => format!(
            "MIG would be predictable, not faster: each instance has a fixed part of the SMs. {}",
            mig.memory_risk
        ),
        _ => "MIG would be predictable, not faster, and these cards do not have it.".to_owned(),
    })
}
