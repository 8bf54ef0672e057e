//! The title, evidence, formula and assumptions of a finding.

use std::sync::Arc;

use gputhrift_billing::View;
use gputhrift_ledger::{Means, State};
use gputhrift_model::catalog::Vendor;
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::words::{count, duration, moment, quantity, some_of};
use jiff::tz::TimeZone;

use super::waste::{Waste, WasteKind};
use crate::vendor::VendorTerms;
use crate::workload::display_name;
use crate::{FindingText, LeverContext, MonthScale};

/// What the texts of all findings have in common.
pub struct Terms {
    zone: TimeZone,
    month: MonthScale,
    grace: Millis,
    pub wait: Millis,
}

/// All that is kept of a waste to write about it.
pub struct Facts {
    pub terms: Arc<Terms>,
    pub vendor: Vendor,
    pattern: WasteKind,
    name: Box<str>,
    devices: Box<str>,
    seen_hours: f64,
    hours_after_waiting: f64,
    hours_never_resumed: f64,
    unpriced_hours: f64,
    longest: Interval,
    longest_means: Means,
    /// The same hours on several GPUs are one period to a reader.
    periods: u32,
    resumed_periods: u32,
    length: Millis,
    has_dormant_gpus: bool,
    may_resume_unseen: bool,
}

impl Terms {
    pub fn new(context: &LeverContext) -> Self {
        let settings = &context.config.levers.idle;
        Self { zone: context.view.zone.clone(), month: context.month, grace: settings.grace, wait: settings.wait }
    }
}

impl Facts {
    pub fn new(waste: &Waste, view: &View, terms: Arc<Terms>) -> Self {
        let mut devices: Vec<String> = waste.devices().into_iter().map(|id| view.ledger.device_name(id)).collect();
        devices.sort();
        devices.dedup();
        let longest = waste.runs.iter().rev().max_by_key(|run| run.time.length()).unwrap_or(&waste.runs[0]);
        let all: IntervalSet = waste.runs.iter().map(|run| run.time).collect();
        let last: IntervalSet = waste.runs.iter().filter(|run| !run.resumed).map(|run| run.time).collect();
        Self {
            terms,
            vendor: view.ledger.cards[waste.latest.holdings[0].card].vendor(),
            pattern: waste.pattern,
            name: display_name(waste.latest).into(),
            devices: some_of(&devices).into(),
            seen_hours: waste.seen.hours(),
            hours_after_waiting: waste.after_waiting.hours(),
            hours_never_resumed: waste.never_resumed.hours(),
            unpriced_hours: waste.seen.unpriced.hours(),
            longest: longest.time,
            longest_means: longest.span.means(),
            periods: all.iter().count() as u32,
            resumed_periods: all.iter().filter(|&time| !last.overlaps(time)).count() as u32,
            length: all.length(),
            has_dormant_gpus: waste.runs.iter().any(|run| run.span.state == State::Dormant),
            may_resume_unseen: waste.may_resume_unseen,
        }
    }

    pub fn write(&self, text: &mut FindingText) {
        text.title = self.title();
        text.evidence = self.evidence();
        if self.pattern == WasteKind::Suspect {
            text.formula = "No saving is claimed, because FP64 and FP32 work look the same as a hang.".to_owned();
            return;
        }
        text.evidence.push(self.resumption());
        text.formula = self.formula();
        text.assumptions = self.assumptions();
    }

    fn title(&self) -> Option<String> {
        let name = &self.name;
        match self.pattern {
            WasteKind::Dormant => Some(format!("Release the idle GPUs of {name}")),
            WasteKind::PartlyUsed => Some(format!("Request fewer GPUs for {name}")),
            WasteKind::Stuck => {
                let library = VendorTerms::of(self.vendor).collectives;
                Some(format!("Set an {library} timeout for {name}, which hung for {}", duration(self.length)))
            }
            WasteKind::Suspect => None,
        }
    }

    fn evidence(&self) -> Vec<String> {
        let what = match self.pattern {
            WasteKind::Dormant => "with no activity",
            WasteKind::PartlyUsed => "with no activity while the workload's other GPUs worked",
            WasteKind::Stuck if self.has_dormant_gpus => {
                "in a hang, with some GPUs spinning without memory traffic and the others inactive"
            }
            WasteKind::Stuck => "fully active, with no memory traffic and no other sign of work",
            WasteKind::Suspect => "fully active with no sign of work, but with too few signals to be sure",
        };
        let (length, start) = (duration(self.longest.length()), moment(self.longest.start, &self.terms.zone));
        vec![
            format!("{} GPU-hours {what}, on {}.", quantity(self.seen_hours), self.devices),
            format!("The longest such period lasted {length} from {start}: {}.", self.longest_means.describe()),
        ]
    }

    fn resumption(&self) -> String {
        match (self.periods, self.resumed_periods) {
            (_, 0) if self.may_resume_unseen => {
                "The fetched samples do not show whether work resumed later.".to_owned()
            }
            (_, 0) => "Work never resumed.".to_owned(),
            (1, _) => "Work resumed afterward.".to_owned(),
            (all, resumed) => format!("Work resumed after {resumed} of {}.", count(all as usize, "such period")),
        }
    }

    fn formula(&self) -> String {
        format!(
            "GPU-hours × each GPU's rate {}. High: all {} GPU-hours. Expected: the {} left after the startup grace \
             period and the wait. Low: the {} of those after which work never resumed.",
            self.terms.month.formula(),
            quantity(self.seen_hours),
            quantity(self.hours_after_waiting),
            quantity(self.hours_never_resumed)
        )
    }

    fn assumptions(&self) -> Vec<String> {
        let (grace, wait) = (duration(self.terms.grace), duration(self.terms.wait));
        let mut assumptions =
            vec![format!("A GPU is reclaimed after a startup grace period of {grace} and a wait of {wait}.")];
        if self.unpriced_hours > 0.0 {
            assumptions.push(format!(
                "{} of the GPU-hours have no price, so the amount leaves them out.",
                quantity(self.unpriced_hours)
            ));
        }
        assumptions
    }
}
