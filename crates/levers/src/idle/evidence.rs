//! What a finding rests on, in sentences.

use gputhrift_ledger::{Amount, State, View};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::settings::Settings;
use gputhrift_model::time::{DAY, IntervalSet};
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, duration, moment, quantity, some_of};

use super::waste::{Pattern, Waste};
use crate::monthly::Monthly;

pub fn evidence(waste: &Waste, view: &View) -> Vec<String> {
    let mut devices: Vec<String> =
        waste.devices().into_iter().map(|id| view.ledger.device_name(id)).collect();
    devices.sort();
    devices.dedup();
    let what = match waste.pattern {
        Pattern::Dormant => "with no activity",
        Pattern::PartlyUsed => "with no activity while the workload's other GPUs worked",
        Pattern::Stuck if waste.runs.iter().any(|run| run.span.state == State::Dormant) => {
            "in a hang, some GPUs spinning with no memory traffic and the others still"
        }
        Pattern::Stuck => "fully active, with no memory traffic and no other sign of work",
        Pattern::Suspect => "fully active with no tensor activity, and no memory traffic reported",
    };
    let mut evidence =
        vec![format!("{} GPU-hours {what}, on {}.", quantity(waste.seen.hours()), some_of(&devices))];
    if let Some(longest) = waste.runs.iter().rev().max_by_key(|run| run.time.length()) {
        let (length, start) = (duration(longest.time.length()), moment(longest.time.start, view.zone));
        evidence.push(format!(
            "The longest run lasted {length} from {start}: {}.",
            longest.span.means().describe()
        ));
    }
    if waste.pattern != Pattern::Suspect {
        // The same hours on several GPUs are one run to a reader.
        let all: IntervalSet = waste.runs.iter().map(|run| run.time).collect();
        let last: IntervalSet = waste.runs.iter().filter(|run| !run.resumed).map(|run| run.time).collect();
        let resumed = all.iter().filter(|&time| last.within(time).next().is_none()).count();
        evidence.push(match (all.iter().count(), resumed) {
            (_, 0) if waste.may_resume_unseen => {
                "Whether work followed lies beyond the samples that were fetched.".to_owned()
            }
            (_, 0) => "No work followed.".to_owned(),
            (1, _) => "Work resumed afterwards.".to_owned(),
            (runs, resumed) => format!("Work resumed after {resumed} of {}.", count(runs, "run")),
        });
    }
    evidence
}

pub fn formula(waste: &Waste, monthly: Monthly) -> String {
    if waste.pattern == Pattern::Suspect {
        return "No saving is claimed: FP64 and FP32 work look the same.".to_owned();
    }
    let hours = |amount: &Amount| quantity(amount.hours());
    format!(
        "GPU-hours × each card's rate {}. High: all {} GPU-hours. Expected: the {} left after the start-up grace and \
         the wait. Low: the {} of those in runs that never resumed.",
        monthly.formula(),
        hours(&waste.seen),
        hours(&waste.after_waiting),
        hours(&waste.never_resumed)
    )
}

pub fn assumptions(waste: &Waste, settings: &Settings, monthly: Monthly) -> Vec<String> {
    if waste.pattern == Pattern::Suspect {
        return Vec::new();
    }
    let (grace, wait) = (duration(settings.idle.grace), duration(settings.idle.wait));
    let thin = if monthly.measured < 7 * DAY { ", which is less than a week" } else { "" };
    let mut assumptions = vec![
        format!("A GPU is taken back after a start-up grace of {grace} and a wait of {wait}."),
        format!("A month goes like the {} measured{thin}.", duration(monthly.measured)),
    ];
    if waste.kind == SavingKind::Cash {
        assumptions.push(
            "Freed GPUs are given back to the provider, or take work that would have rented others."
                .to_owned(),
        );
    }
    if waste.seen.indicative > GpuTime::ZERO {
        assumptions.push("The rate is an indicative list price, not yours.".to_owned());
    }
    if waste.seen.unpriced > GpuTime::ZERO {
        assumptions.push(format!(
            "{} of the GPU-hours have no price, and add no money.",
            quantity(waste.seen.unpriced.hours())
        ));
    }
    assumptions
}
