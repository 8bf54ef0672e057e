//! What the ledger could not see, each with the way to mend it.

mod sources;

use std::collections::BTreeSet;

use gputhrift_ledger::{Attribution, CardRecord, Item, Listing, State, Tally, View};
use gputhrift_model::catalog::{Catalog, Match, mig_slices};
use gputhrift_model::prices::glob_matches;
use gputhrift_model::settings::{ChargeBasis, Settings};

use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::units::GpuTime;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{closest, count, duration, moment, percent, quantity, some_of};

pub use sources::{cut_at_the_edges, of_roster, of_tenant_rules};

struct Caveats<'a> {
    view: &'a View<'a>,
    settings: &'a Settings,
    total: Tally,
    found: Vec<Warning>,
}

/// `known` are the warnings of the sources, which are not said again.
pub fn of(view: &View, settings: &Settings, catalog: &Catalog, known: &[Warning]) -> Vec<Warning> {
    let mut caveats = Caveats { view, settings, total: view.total(), found: Vec::new() };
    let Some(window) = view.ledger.window else {
        let is_listed = view.ledger.cards.iter().any(|record| record.listing == Listing::Scheduler);
        let message = if view.ledger.cards.is_empty() {
            "The input shows no GPU held for any time. For what runs now, give a window with --from and --to."
        } else if is_listed {
            "A listing of one moment is too short to judge. Give a window with --from and --to, or \
             add telemetry or accounting."
        } else {
            "A single scrape is too short to judge. Read 30 minutes or more of samples with their \
             times, as --prometheus does."
        };
        return vec![Warning::new(Code::TooShort, message)];
    };
    caveats.window(window, known.iter().any(|warning| warning.code == Code::Retention));
    caveats.gaps();
    caveats.ownership();
    caveats.scheduling();
    caveats.signals();
    caveats.models(catalog);
    caveats.prices();
    caveats.rate_card();
    caveats.filter();
    caveats.found
}

impl<'a> Caveats<'a> {
    fn add(&mut self, code: Code, message: String) {
        self.found.push(Warning::new(code, message));
    }

    fn cards_where(&self, holds: impl Fn(&CardRecord) -> bool) -> Vec<&'a CardRecord> {
        self.view.cards().map(|(_, record)| record).filter(|record| holds(record)).collect()
    }

    fn window(&mut self, window: Interval, start_is_explained: bool) {
        let (ledger, zone, limits) = (self.view.ledger, self.view.zone, &self.settings.thresholds);
        let Some(measured) = ledger.measured.hull() else { return };
        if ledger.measured.length() < limits.idle_window {
            let (seen, needed) = (duration(ledger.measured.length()), duration(limits.idle_window));
            self.add(
                Code::TooShort,
                format!(
                    "{seen} of samples is too short to judge: telling idleness from a pause takes {needed}."
                ),
            );
        }
        let starts_late = !start_is_explained && measured.start - window.start > limits.sample_gap;
        if starts_late || window.end - measured.end > limits.sample_gap {
            let (from, to) = (moment(measured.start, zone), moment(measured.end, zone));
            let is_scheduled = ledger.allocations.iter().any(|allocation| allocation.scheduler.is_some());
            let rest = if is_scheduled {
                "Useful hours rest on that part alone, while the fleet's cost per useful hour bears \
                 the whole window's unallocated hours; --from and --to can narrow it."
            } else {
                "Cards are counted only from their first sample to their last."
            };
            let share = percent(measured.length() as f64 / window.length() as f64);
            self.add(
                Code::Coverage,
                format!("The samples cover {share} of the window, from {from} to {to}. {rest}"),
            );
        }
    }

    fn gaps(&mut self) {
        let unmeasured = self.total.state(State::Unmeasured);
        if !unmeasured.is_empty() {
            let spans = self
                .view
                .holdings()
                .flat_map(|(id, holding)| holding.spans.iter().map(move |span| (id, span)));
            let longest = spans
                .filter(|(_, span)| span.state == State::Unmeasured)
                .min_by_key(|(_, span)| -span.interval.length());
            let example = longest.map(|(id, span)| {
                let (length, start) =
                    (duration(span.interval.length()), moment(span.interval.start, self.view.zone));
                format!(" The longest gap is {length} from {start} on {}.", self.view.ledger.device_name(id))
            });
            let (hours, share) =
                (quantity(unmeasured.hours()), percent(unmeasured.hours() / self.total.allocated().hours()));
            self.add(Code::Unmeasured, format!(
                "{hours} allocated GPU-hours ({share}) have no reading of utilisation or, on MIG, of engine activity. They \
                 are billed, and never called idle.{}",
                example.unwrap_or_default()
            ));
        }
        let whole_cards = self.cards_where(|record| {
            record.listing == Listing::Telemetry && self.view.filter.keeps_whole(record)
        });
        let silent_and_free = whole_cards.iter().flat_map(|record| &record.hours).map(|hour| {
            time::hours(Millis::from(hour.present - hour.reporting)).min(hour.unallocated.hours())
        });
        let hours: f64 = silent_and_free.sum();
        if hours > 0.0 {
            self.add(
                Code::Unmeasured,
                format!(
                    "About {} of the unallocated GPU-hours have no telemetry either; something may have run \
                 in them unseen.",
                    quantity(hours)
                ),
            );
        }
    }

    fn ownership(&mut self) {
        let implied = self.cards_where(|record| record.card.implied_by.is_some()).len();
        if implied > 0 {
            self.add(Code::NoInventory, format!(
                "Without a gpu column, each workload counts as one card while it lasts ({} here). Free cards cannot be \
                 seen, so for these capacity equals the allocated hours.",
                count(implied, "card")
            ));
        }
        if !self.total.allocated().is_empty() && !self.view.ledger.cards.iter().any(|record| record.has_owner)
        {
            let message = "Nothing names who held the GPUs, so all hours are (unattributed) and free cards \
                count as idle. Add --slurm or --kubernetes, label dcgm-exporter's series, or add tenant and \
                workload columns.";
            self.add(Code::NoOwners, message.to_owned());
        }
    }

    fn scheduling(&mut self) {
        const LISTING: &str = "Add `scontrol show node` or `kubectl get nodes -o json`.";
        let nodes = |records: Vec<&'a CardRecord>| -> BTreeSet<&'a str> {
            records.into_iter().map(|record| record.card.node.as_str()).collect()
        };
        let listed = nodes(self.cards_where(|record| record.listing == Listing::Scheduler));
        let implied =
            nodes(self.cards_where(|record| {
                record.listing == Listing::Implied && record.card.implied_by.is_none()
            }));
        if implied.difference(&listed).next().is_some() {
            self.add(
                Code::NoInventory,
                format!(
                    "Nothing lists all the cards of {}, so there capacity equals the allocated hours. \
                 {LISTING}",
                    some_of(implied.difference(&listed))
                ),
            );
        }
        if implied.intersection(&listed).next().is_some() {
            let nodes = some_of(implied.intersection(&listed));
            let message = format!(
                "On {nodes}, runs held more GPUs than are listed. The excess is billed, and added to capacity."
            );
            self.add(Code::Ambiguous, message);
        }
        let is_inferred = |record: &CardRecord| {
            let silent_edges = [record.hours.first(), record.hours.last()]
                .into_iter()
                .flatten()
                .any(|hour| hour.reporting == 0);
            record.listing == Listing::Telemetry
                && silent_edges
                && record.holdings.iter().any(|holding| holding.run.is_some())
        };
        let inferred = nodes(self.cards_where(is_inferred));
        if !inferred.is_empty() {
            self.add(
                Code::NoInventory,
                format!(
                    "Beyond their telemetry, the cards of {} are counted from their node's first job to its \
                 last. {LISTING}",
                    some_of(inferred)
                ),
            );
        }
        let unplaced =
            self.view.holdings().filter(|(_, holding)| holding.attribution == Attribution::Unplaced);
        let hours: f64 = unplaced.flat_map(|(_, holding)| &holding.hours).map(|row| row.held().hours()).sum();
        let doubted = nodes(self.cards_where(|record| self.view.beside(record).allocated().hours() > 0.05));
        if hours > 0.0 && !doubted.is_empty() {
            self.add(
                Code::Ambiguous,
                format!(
                    "On {}, it cannot be told which card each job held, so those jobs are billed and \
             unmeasured. Labels on the series would tell; `gputhrift doctor` has the steps.",
                    some_of(doubted)
                ),
            );
        }
    }

    fn signals(&mut self) {
        let contradicted: Vec<_> =
            self.view.holdings().filter(|(_, holding)| !holding.contradicted.is_empty()).collect();
        if let Some(longest) = contradicted.iter().map(|(_, holding)| holding.contradicted.length()).max() {
            let devices: BTreeSet<String> =
                contradicted.iter().map(|&(id, _)| self.view.ledger.device_name(id)).collect();
            self.add(Code::Contradiction, format!(
                "On {}, for up to {}, utilisation or engine activity says that nothing ran, while another signal says \
                 that something did. That time is never called dormant, and its useful hours may be too low.",
                some_of(devices),
                duration(longest)
            ));
        }
        let gap = self.settings.thresholds.sample_gap;
        let coarse = self.cards_where(|record| record.cadence.is_some_and(|cadence| cadence > gap));
        if let Some(slowest) = coarse.iter().filter_map(|record| record.cadence).max() {
            let cards = count(coarse.len(), "card");
            self.add(
                Code::Coarse,
                format!(
                    "Samples are up to {} apart on {cards}. Work between them is invisible, so dormant hours \
                 may be too high.",
                    duration(slowest)
                ),
            );
        }
        let hours = || self.view.cards().flat_map(|(_, record)| &record.hours);
        let (metered, present): (u64, u64) = (
            hours().map(|hour| u64::from(hour.metered)).sum(),
            hours().map(|hour| u64::from(hour.present)).sum(),
        );
        // An explanation shows no energy.
        if self.view.filter.subject.is_none() && metered > 0 && metered * 100 < present * 99 {
            self.add(
                Code::MissingSignal,
                format!(
                    "Power was reported for {} of the cards' time, and the energy covers only that.",
                    percent(metered as f64 / present as f64)
                ),
            );
        }
    }

    fn models(&mut self, catalog: &Catalog) {
        let reported: BTreeSet<&str> =
            self.view.cards().map(|(_, record)| record.card.model.as_str()).collect();
        for name in reported {
            if let Match::Likely(model) = catalog.find(name) {
                self.add(
                    Code::Ambiguous,
                    format!(
                        "`{name}` fits several models and was taken as {}. A [[gpu]] entry in the settings \
                     can claim the name.",
                        model.model
                    ),
                );
            }
        }
        let lacks_limit = |record: &CardRecord| {
            record.hours.iter().any(|hour| hour.metered > 0 && hour.power_limit_mw.is_none())
        };
        let names: BTreeSet<&str> =
            self.cards_where(lacks_limit).into_iter().map(CardRecord::model_name).collect();
        if !names.is_empty() {
            self.add(Code::UnknownModel, format!(
                "The power limit of {} is unknown, so power rarely rules out a hang or dormancy there. Name the model, \
                 add it as [[gpu]] in the settings, or export DCGM_FI_DEV_POWER_MGMT_LIMIT.",
                some_of(names)
            ));
        }
        let lacks_slices = |record: &CardRecord| {
            !record.instances.is_empty()
                && record.model.as_deref().is_none_or(|model| model.mig_compute_slices.is_none())
        };
        let names: BTreeSet<&str> =
            self.cards_where(lacks_slices).into_iter().map(CardRecord::model_name).collect();
        if !names.is_empty() {
            self.add(
                Code::UnknownModel,
                format!(
                    "{} was taken to have seven MIG slices. A [[gpu]] entry with mig_compute_slices corrects \
                 that.",
                    some_of(names)
                ),
            );
        }
        let nameless = self.cards_where(|record| {
            record.instances.iter().any(|instance| mig_slices(&instance.profile).is_none())
        });
        if !nameless.is_empty() {
            self.add(
                Code::UnknownModel,
                format!(
                    "MIG instances on {} have no profile, so their shares of the card are guesses.",
                    some_of(nameless.iter().map(|record| record.card.name()))
                ),
            );
        }
    }

    fn prices(&mut self) {
        let (view, unpriced) = (self.view, self.total.capacity().unpriced);
        if unpriced > GpuTime::ZERO {
            let lacking = view
                .cards()
                .filter(|&(card, _)| view.charged_hours(card).any(|(_, charge)| charge.is_none()));
            let models: BTreeSet<&str> = lacking.map(|(_, record)| record.model_name()).collect();
            self.add(
                Code::Unpriced,
                format!(
                    "{} GPU-hours on {} have no price in {}, and are in no cost. Give one with \
                 --gpu-price, or [[price]] in the settings.",
                    quantity(unpriced.hours()),
                    some_of(models),
                    view.prices.currency
                ),
            );
        }
        for (position, rule) in view.prices.rules.iter().enumerate() {
            if !view.ledger.cards.iter().any(|record| rule.covers(&record.card, record.model.as_deref())) {
                self.add(
                    Code::Unmatched,
                    format!("[[price]] number {} ({}) matches no card.", position + 1, rule.describe()),
                );
            }
        }
        let keys: BTreeSet<&String> = view.prices.rules.iter().flat_map(|rule| rule.labels.keys()).collect();
        for key in keys {
            let mixed =
                self.cards_where(|record| record.card.labels.get(key).is_some_and(|values| values.len() > 1));
            if !mixed.is_empty() {
                let cards = some_of(mixed.iter().map(|record| record.card.name()));
                self.add(Code::Ambiguous, format!(
                    "The label `{key}` differs among the series of {cards}. A price for any of its values \
                     applies to all of the card's time."));
            }
        }
    }

    fn rate_card(&mut self) {
        let filter = self.view.filter;
        if !self.settings.reservation.is_empty() && filter.conditions().len() > filter.tenants.len() {
            self.add(
                Code::Unmatched,
                "Reservations belong to whole tenants, so under this filter the charges leave them out."
                    .to_owned(),
            );
        }
        if !self.settings.has_rate_card()
            || !self.view.filter.conditions().is_empty()
            || self.view.filter.subject.is_some()
        {
            return;
        }
        let statement = self.view.statement(self.settings);
        let is_used = |item: Item| statement.keys().any(|key| key.item == item);
        for number in (0..self.settings.charge.len()).filter(|&rule| !is_used(Item::Usage(Some(rule)))) {
            self.add(Code::Unmatched, format!("[[charge]] number {} applies to no GPU-hour.", number + 1));
        }
        for number in (0..self.settings.reservation.len()).filter(|&rule| !is_used(Item::Reservation(rule))) {
            self.add(
                Code::Unmatched,
                format!(
                    "[[reservation]] number {} has no time in the window, or Slurm no longer lists it.",
                    number + 1
                ),
            );
        }
        let is_by_use =
            |item: Item| item.terms(self.settings).is_some_and(|(_, basis)| basis == ChargeBasis::UsefulHour);
        if statement.keys().any(|key| is_by_use(key.item)) && !self.total.state(State::Unmeasured).is_empty()
        {
            self.add(
                Code::Unmeasured,
                "A rate per useful hour charges nothing for hours that were not measured.".to_owned(),
            );
        }
    }

    fn filter(&mut self) {
        let (filter, allocations) = (self.view.filter, &self.view.ledger.allocations);
        let tenants: BTreeSet<&str> =
            allocations.iter().map(|allocation| allocation.tenant.as_str()).collect();
        let strangers: Vec<&String> = filter
            .tenants
            .iter()
            .filter(|pattern| !tenants.iter().any(|tenant| glob_matches(pattern, tenant)))
            .collect();
        for pattern in &strangers {
            let hint =
                closest(pattern, tenants.iter().copied()).map(|meant| format!(" Did you mean `{meant}`?"));
            self.add(
                Code::Unmatched,
                format!("No tenant is called `{pattern}`.{}", hint.unwrap_or_default()),
            );
        }
        if strangers.is_empty() && self.total.capacity().is_empty() {
            self.add(Code::Unmatched, format!("Nothing matches {}.", filter.conditions().join(", ")));
        }
    }
}
