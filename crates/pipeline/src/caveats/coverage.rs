//! Time and signals that the samples lack.

use std::collections::BTreeSet;

use gputhrift_ledger::{Listing, State};
use gputhrift_model::catalog::Vendor;
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::warning::Code;
use gputhrift_model::words::{count, duration, moment, percent, quantity, some_of};

use super::Caveats;

impl Caveats<'_> {
    pub(super) fn window(&mut self, window: Interval, start_is_explained: bool) {
        let ledger = self.view.ledger;
        let zone = self.view.zone;
        let limits = &self.settings.thresholds;
        let Some(measured) = ledger.measured.hull() else { return };
        if ledger.measured.length() < limits.idle_window {
            let seen = duration(ledger.measured.length());
            let needed = duration(limits.idle_window);
            self.add(
                Code::TooShort,
                format!(
                    "{seen} of samples is too short to analyze. At least {needed} is needed to tell an idle \
                    GPU from a short pause."
                ),
            );
        }
        let counted = ledger.gpus().filter_map(|record| record.present.hull()).fold(measured, Interval::hull);
        let counts_more = (measured.start - counted.start).max(counted.end - measured.end) > limits.sample_gap;
        let starts_late = !start_is_explained && measured.start - window.start > limits.sample_gap;
        if counts_more || starts_late || window.end - measured.end > limits.sample_gap {
            let from = moment(measured.start, zone);
            let to = moment(measured.end, zone);
            let rest = if counts_more {
                "Costs cover the whole window, but useful and idle hours are known only for that part. \
                 Use --from and --to to report on that part alone."
            } else {
                "GPUs are counted only from their first sample to their last."
            };
            let share = percent(measured.length() as f64 / window.length() as f64);
            self.add(Code::Coverage, format!("The samples cover {share} of the window, from {from} to {to}. {rest}"));
        }
    }

    pub(super) fn gaps(&mut self) {
        let unmeasured = self.total.state(State::Unmeasured);
        if !unmeasured.is_empty() {
            let gaps = self
                .view
                .holdings()
                .flat_map(|(id, holding)| holding.spans.times_in(&[State::Unmeasured]).map(move |gap| (id, gap)));
            let longest = gaps.min_by_key(|(_, gap)| -gap.length());
            let example = longest.map(|(id, gap)| {
                let length = duration(gap.length());
                let start = moment(gap.start, self.view.zone);
                format!(" The longest gap is {length} from {start} on {}.", self.view.ledger.device_name(id))
            });
            let hours = quantity(unmeasured.hours());
            let is_nvidia = self.view.cards().all(|(_, record)| record.vendor() == Vendor::Nvidia);
            let partition = if is_nvidia { "MIG" } else { "a partition" };
            let share = percent(unmeasured.hours() / self.total.allocated().hours());
            self.add(
                Code::Unmeasured,
                format!(
                    "{hours} allocated GPU-hours ({share}) have no reading of utilization or, on {partition}, \
                     of engine \
                 activity. These hours are billed, and never counted as idle.{}",
                    example.unwrap_or_default()
                ),
            );
        }
        let whole_cards =
            self.cards_where(|record| record.listing == Listing::Telemetry && self.view.filter.keeps_whole(record));
        let silent_and_free = whole_cards
            .iter()
            .filter(|record| record.hours.totals().reporting < record.hours.totals().present)
            .flat_map(|record| &record.hours)
            .map(|hour| time::hours(Millis::from(hour.present - hour.reporting)).min(hour.unallocated.hours()));
        let hours: f64 = silent_and_free.sum();
        if hours > 0.0 {
            self.add(
                Code::Unmeasured,
                format!(
                    "About {} of the unallocated GPU-hours have no telemetry either, so an unknown workload may \
                     have run in that time.",
                    quantity(hours)
                ),
            );
        }
    }

    pub(super) fn signals(&mut self) {
        let contradicted: Vec<_> =
            self.view.holdings().filter(|(_, holding)| !holding.contradicted.is_empty()).collect();
        if let Some(longest) = contradicted.iter().map(|(_, holding)| holding.contradicted.length()).max() {
            let devices: BTreeSet<String> =
                contradicted.iter().map(|&(id, _)| self.view.ledger.device_name(id)).collect();
            self.add(Code::Contradiction, format!(
                "On {}, for up to {}, utilization or engine activity says that nothing ran, while another signal says \
                 that something did. That time is never counted as dormant, and its useful hours may be too low.",
                some_of(devices),
                duration(longest)
            ));
        }
        let gap = self.settings.thresholds.sample_gap;
        let coarse = self.cards_where(|record| record.cadence.is_some_and(|cadence| cadence > gap));
        if let Some(slowest) = coarse.iter().filter_map(|record| record.cadence).max() {
            let cards = count(coarse.len(), "GPU");
            self.add(
                Code::Coarse,
                format!(
                    "Samples are up to {} apart on {cards}. Work between two samples cannot be seen, so dormant hours \
                 may be too high.",
                    duration(slowest)
                ),
            );
        }
        let totals = || self.view.cards().map(|(_, record)| record.hours.totals());
        let metered: Millis = totals().map(|totals| totals.metered).sum();
        let present: Millis = totals().map(|totals| totals.present).sum();
        // An explanation shows no energy.
        if self.view.filter.subject.is_none() && metered > 0 && metered * 100 < present * 99 {
            self.add(
                Code::MissingSignal,
                format!(
                    "Power was reported for {} of the GPUs' time, and the energy figure covers only that time.",
                    percent(metered as f64 / present as f64)
                ),
            );
        }
    }
}
