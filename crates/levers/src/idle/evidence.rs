//! The evidence, formula and assumptions of a finding.

use gputhrift_billing::{Amount, View};
use gputhrift_ledger::State;
use gputhrift_model::time::IntervalSet;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, duration, moment, quantity, some_of};

use super::waste::{Waste, WasteKind};
use crate::{LeverConfig, MonthScale};

pub fn evidence(waste: &Waste, view: &View) -> Vec<String> {
    let mut devices: Vec<String> = waste.devices().into_iter().map(|id| view.ledger.device_name(id)).collect();
    devices.sort();
    devices.dedup();
    let what = match waste.pattern {
        WasteKind::Dormant => "with no activity",
        WasteKind::PartlyUsed => "with no activity while the workload's other GPUs worked",
        WasteKind::Stuck if waste.runs.iter().any(|run| run.span.state == State::Dormant) => {
            "in a hang, with some GPUs spinning without memory traffic and the others inactive"
        }
        WasteKind::Stuck => "fully active, with no memory traffic and no other sign of work",
        WasteKind::Suspect => "fully active with no sign of work, but with too few signals to be sure",
    };
    let mut evidence = Vec::with_capacity(3);
    evidence.push(format!("{} GPU-hours {what}, on {}.", quantity(waste.seen.hours()), some_of(&devices)));
    if let Some(longest) = waste.runs.iter().rev().max_by_key(|run| run.time.length()) {
        let (length, start) = (duration(longest.time.length()), moment(longest.time.start, view.zone));
        evidence.push(format!(
            "The longest such period lasted {length} from {start}: {}.",
            longest.span.means().describe()
        ));
    }
    if waste.pattern != WasteKind::Suspect {
        // The same hours on several GPUs are one run to a reader.
        let all: IntervalSet = waste.runs.iter().map(|run| run.time).collect();
        let last: IntervalSet = waste.runs.iter().filter(|run| !run.resumed).map(|run| run.time).collect();
        let resumed = all.iter().filter(|&time| last.within(time).next().is_none()).count();
        evidence.push(match (all.iter().count(), resumed) {
            (_, 0) if waste.may_resume_unseen => {
                "The fetched samples do not show whether work resumed later.".to_owned()
            }
            (_, 0) => "Work never resumed.".to_owned(),
            (1, _) => "Work resumed afterward.".to_owned(),
            (runs, resumed) => format!("Work resumed after {resumed} of {}.", count(runs, "such period")),
        });
    }
    evidence
}

pub fn formula(waste: &Waste, monthly: MonthScale) -> String {
    if waste.pattern == WasteKind::Suspect {
        return "No saving is claimed, because FP64 and FP32 work look the same as a hang.".to_owned();
    }
    let hours = |amount: &Amount| quantity(amount.hours());
    format!(
        "GPU-hours × each GPU's rate {}. High: all {} GPU-hours. Expected: the {} left after the startup grace \
         period and \
         the wait. Low: the {} of those after which work never resumed.",
        monthly.formula(),
        hours(&waste.seen),
        hours(&waste.after_waiting),
        hours(&waste.never_resumed)
    )
}

pub fn assumptions(waste: &Waste, config: &LeverConfig) -> Vec<String> {
    if waste.pattern == WasteKind::Suspect {
        return Vec::new();
    }
    let (grace, wait) = (duration(config.levers.idle.grace), duration(config.levers.idle.wait));
    let mut assumptions =
        vec![format!("A GPU is reclaimed after a startup grace period of {grace} and a wait of {wait}.")];
    if waste.seen.unpriced > GpuTime::ZERO {
        assumptions.push(format!(
            "{} of the GPU-hours have no price, so the amount leaves them out.",
            quantity(waste.seen.unpriced.hours())
        ));
    }
    assumptions
}
