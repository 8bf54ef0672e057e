//! Hours without a price, and rules of billing that apply to nothing.

use std::collections::BTreeSet;

use gputhrift_billing::{Charge, Item, Owned, Payment, PriceRule, rules_in_effect};
use gputhrift_ledger::{CardHour, CardRecord, State};
use gputhrift_model::roster::CapacityType;
use gputhrift_model::time::HOUR;
use gputhrift_model::units::{GpuTime, Share};
use gputhrift_model::warning::Code;
use gputhrift_model::words::{quantity, some_of};

use super::Caveats;

impl<'a> Caveats<'a> {
    pub(super) fn prices(&mut self) {
        self.unpriced_hours();
        self.unmatched_prices();
        self.ambiguous_price_labels();
        self.spot_at_full_price();
        self.unknown_idle_power();
    }

    /// The GPUs that have an hour of which this is true.
    fn cards_with_an_hour(&self, holds: impl Fn(&CardHour, Option<Charge>) -> bool) -> Vec<&'a CardRecord> {
        let has_one = |card: usize| self.view.charged_hours(card).any(|(hour, charge)| holds(&hour, charge));
        self.view.cards().filter(|&(card, _)| has_one(card)).map(|(_, record)| record).collect()
    }

    fn unpriced_hours(&mut self) {
        let view = self.view;
        let unpriced = self.total.capacity().unpriced;
        if unpriced == GpuTime::ZERO {
            return;
        }
        let lacking = self.cards_with_an_hour(|_, charge| {
            charge.is_none_or(|charge| charge.unpriced(Share::WHOLE.over(HOUR)) > GpuTime::ZERO)
        });
        let models: BTreeSet<&str> = lacking.iter().map(|record| record.model_name()).collect();
        let lacks_size = |rule: &PriceRule| {
            rule.needs_node_size() && lacking.iter().any(|record| rule.ever_covers(record, view.ledger))
        };
        let advice = match view.prices.rules.iter().position(lacks_size) {
            Some(position) => format!(
                "[[price]] number {} has a `node_rate`, but the input does not show how many GPUs these nodes have. \
                 Add a listing of the nodes, or set `node_gpus`.",
                position + 1
            ),
            None => "Set a price with --gpu-price, or with [[price]] in the settings.".to_owned(),
        };
        let (hours, models, currency) = (quantity(unpriced.hours()), some_of(models), &view.prices.currency);
        self.add(
            Code::Unpriced,
            format!(
                "{hours} GPU-hours on {models} have no price in {currency}, so they are left out of all costs. {advice}"
            ),
        );
    }

    fn unmatched_prices(&mut self) {
        let ledger = self.view.ledger;
        for (position, rule) in self.view.prices.rules.iter().enumerate() {
            if ledger.gpus().any(|record| rule.ever_covers(record, ledger)) {
                continue;
            }
            let lacks_types =
                rule.instance_type.is_some() && ledger.nodes.iter().all(|state| state.node.instance_type.is_empty());
            let lacks_labels =
                rule.capacity_type.is_some() && ledger.nodes.iter().all(|state| state.node.capacity_type.is_none());
            let hint = if lacks_types || lacks_labels {
                " No node in the input has the label that this condition needs. Read the nodes with --kubernetes, or \
                 export their labels with kube-state-metrics."
            } else {
                ""
            };
            let message = format!("[[price]] number {} ({}) matches no GPU.{hint}", position + 1, rule.describe());
            self.add(Code::Unmatched, message);
        }
    }

    fn spot_at_full_price(&mut self) {
        if self.view.ledger.nodes.iter().all(|state| state.node.capacity_type != Some(CapacityType::Spot)) {
            return;
        }
        let prices = self.view.prices;
        let is_general = |rule: &PriceRule| {
            !rule.spot && rule.capacity_type.is_none() && rule.node.is_none() && rule.labels.is_empty()
        };
        let gpus = self.cards_with_an_hour(|_, charge| {
            charge.is_some_and(|charge| {
                charge.payment == Payment::Spot && prices.rule(charge.basis).is_some_and(is_general)
            })
        });
        if !gpus.is_empty() {
            let nodes: BTreeSet<String> = gpus.iter().map(|record| record.card.node_name()).collect();
            let message = format!(
                "Some spot nodes ({}) have the same price as on-demand nodes, so their cost is probably too high. Add \
                 a [[price]] with `capacity_type = \"spot\"`, or import the bill.",
                some_of(nodes)
            );
            self.add(Code::Assumed, message);
        }
    }

    fn unknown_idle_power(&mut self) {
        let view = self.view;
        if view.prices.rules.iter().all(|rule| rule.owned.is_none()) {
            return;
        }
        let mut unknown = GpuTime::ZERO;
        let mut models = BTreeSet::new();
        for (card, record) in view.cards().filter(|(_, record)| view.filter.keeps_whole(record)) {
            for (hour, charge) in view.charged_hours(card) {
                let lacks_power = |owned: Owned| owned.idle_watts().is_none() && owned.tariff_per_kwh > 0.0;
                if hour.metered == 0 && hour.unallocated > GpuTime::ZERO && view.owned(charge).is_some_and(lacks_power)
                {
                    unknown += hour.unallocated;
                    models.insert(record.model_name());
                }
            }
        }
        if unknown == GpuTime::ZERO {
            return;
        }
        let measured: String = models.iter().filter_map(|model| self.measured_idle_power(model)).collect();
        let message = format!(
            "{} unallocated GPU-hours on owned {} GPUs have no power reading, so their cost leaves out electricity. \
             Set `idle_power_w` in the `owned` table of their [[price]].{measured}",
            quantity(unknown.hours()),
            some_of(models)
        );
        self.add(Code::Assumed, message);
    }

    /// A sentence about the model's GPUs in the hours in which nobody held them.
    fn measured_idle_power(&self, model: &str) -> Option<String> {
        let (mut microjoules, mut milliseconds) = (0.0, 0.0);
        for record in self.view.ledger.gpus().filter(|record| record.model_name() == model) {
            for hour in record.hours.iter().filter(|hour| hour.unallocated == record.size.over(hour.present.into())) {
                microjoules += hour.microjoules as f64;
                milliseconds += f64::from(hour.metered);
            }
        }
        let watts = microjoules / milliseconds / 1e3;
        (milliseconds > 0.0).then(|| format!(" Unallocated {model} GPUs with a reading drew {watts:.0} W on average."))
    }

    fn ambiguous_price_labels(&mut self) {
        let view = self.view;
        let keys: BTreeSet<&String> = view.prices.rules.iter().flat_map(|rule| rule.labels.keys()).collect();
        for key in keys {
            let is_of_its_node = |record: &CardRecord| {
                let mut states = view.ledger.nodes.of(&record.card.cluster, &record.card.node);
                states.any(|state| state.node.labels.get(key).is_some_and(|value| !value.is_empty()))
            };
            let mixed = self.cards_where(|record| {
                record.card.labels.get(key).is_some_and(|values| values.len() > 1) && !is_of_its_node(record)
            });
            if !mixed.is_empty() {
                let cards = some_of(mixed.iter().map(|record| record.card.name()));
                self.add(
                    Code::Ambiguous,
                    format!(
                        "The label `{key}` differs among the series of {cards}. A price rule that matches any \
                         of the label's values applies to all of the GPU's time."
                    ),
                );
            }
        }
    }

    pub(super) fn rate_card(&mut self) {
        for note in gputhrift_report::chargeback::left_out(self.view, &self.settings.billing_config()) {
            self.add(note.code, note.message);
        }
        if !self.settings.billing_config().has_rate_card()
            || !self.view.filter.conditions().is_empty()
            || self.view.filter.subject.is_some()
        {
            return;
        }
        let config = self.settings.billing_config();
        let statement = self.view.statement_lines(&config);
        let is_used = |item: Item| statement.iter().any(|line| line.key.item == item);
        let in_effect = rules_in_effect(&config.charge, self.view.ledger.window.unwrap_or_default(), self.view.zone);
        for number in in_effect.into_iter().filter(|&rule| !is_used(Item::Usage(Some(rule)))) {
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
        if statement.iter().any(|line| line.is_per_useful_hour()) && !self.total.state(State::Unmeasured).is_empty() {
            self.add(
                Code::Unmeasured,
                "A rate per useful hour charges nothing for hours that were not measured.".to_owned(),
            );
        }
        let partly_metered = self.view.partly_metered();
        if !partly_metered.is_empty() {
            let is_charged = statement.iter().any(|line| line.is_per_token());
            let message = format!(
                "The token counters of {} cover only a part of their time. The cost per token leaves out the rest{}.",
                some_of(partly_metered),
                if is_charged { ", and a rate per token charges nothing for it" } else { "" }
            );
            self.add(Code::Unmeasured, message);
        }
    }
}
