//! Hours without a price, and rules of billing that apply to nothing.

use gputhrift_ledger::{Item, State};
use gputhrift_model::settings::ChargeBasis;
use gputhrift_model::units::GpuTime;
use gputhrift_model::warning::Code;
use gputhrift_model::words::{quantity, some_of};
use std::collections::BTreeSet;

use super::Caveats;

impl Caveats<'_> {
    pub(super) fn prices(&mut self) {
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

    pub(super) fn rate_card(&mut self) {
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
}
