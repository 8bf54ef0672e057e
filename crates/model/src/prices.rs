//! Which price applies to a card, and when.

use jiff::{civil::Date, tz::TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::catalog::{GpuModel, is_subset, name_words};
use crate::finding::SavingKind;
use crate::settings::{Settings, values};
use crate::telemetry::{Card, Labels};
use crate::time::{self, Millis};
use crate::units::Rate;

const HOURS_PER_YEAR: f64 = 8_760.0;

/// One `[[price]]` table. It applies to the cards that meet all of its conditions.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PriceRule {
    /// Matched by words, so `A10` fits no A100.
    pub model: Option<String>,
    /// A name, with `*` and `?` as wildcards.
    pub node: Option<String>,
    /// Series labels, or columns of a table.
    #[serde(default)]
    pub labels: Labels,
    /// The first day, in `timezone`.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// Of one rented GPU-hour.
    #[serde(default, deserialize_with = "values::optional_price")]
    pub rate: Option<f64>,
    /// Paid whether used or not, so that freeing it saves no cash.
    #[serde(default)]
    pub committed: bool,
    /// In place of `rate`.
    pub owned: Option<Owned>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Owned {
    /// Per GPU, with its part of the server.
    #[serde(deserialize_with = "values::price")]
    pub purchase_price: f64,
    /// The time over which it is written off.
    #[serde(deserialize_with = "values::lifetime_years")]
    pub lifetime_years: f64,
    /// The facility's power over its computers'.
    #[serde(deserialize_with = "values::pue")]
    pub pue: f64,
    /// The price of electricity.
    #[serde(deserialize_with = "values::price")]
    pub tariff_per_kwh: f64,
    /// The draw to assume for hours without a power reading.
    #[serde(default, deserialize_with = "values::optional_watts")]
    pub power_w: Option<f64>,
}

/// Where a price comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    Flag,
    /// The position of a rule in the settings.
    Rule(usize),
    Indicative,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub basis: Basis,
    pub kind: SavingKind,
    pub terms: Terms,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Terms {
    Rented(Rate),
    Owned(Owned),
}

impl Owned {
    pub fn rate_at(&self, watts: f64) -> Rate {
        let capital = self.purchase_price / (self.lifetime_years * HOURS_PER_YEAR);
        Rate::per_hour(capital + watts / 1e3 * self.pue * self.tariff_per_kwh)
    }
}

/// A card's prices with the times they start, best claim first.
#[derive(Clone, Debug, Default)]
pub struct Schedule(Vec<(Millis, Price)>);

impl Schedule {
    pub fn at(&self, at: Millis) -> Option<Price> {
        self.0.iter().find(|(from, _)| *from <= at).map(|&(_, price)| price)
    }
}

#[derive(Clone, Debug)]
pub struct PriceBook {
    pub currency: String,
    pub rules: Vec<PriceRule>,
    flat: Option<Rate>,
    indicative: bool,
    zone: TimeZone,
}

impl PriceBook {
    /// A `flat` rate prices every card and sets the rules aside.
    pub fn new(settings: &Settings, flat: Option<Rate>) -> Self {
        Self {
            currency: settings.currency.clone(),
            rules: if flat.is_some() { Vec::new() } else { settings.price.clone() },
            flat,
            // There is no exchange rate to bring them into another currency.
            indicative: settings.indicative_prices && settings.currency == "USD",
            zone: settings.timezone.clone(),
        }
    }

    pub fn schedule(&self, card: &Card, model: Option<&GpuModel>) -> Schedule {
        let always =
            |basis, rate| (Millis::MIN, Price { basis, kind: SavingKind::Cash, terms: Terms::Rented(rate) });
        if let Some(rate) = self.flat {
            return Schedule(vec![always(Basis::Flag, rate)]);
        }
        let mut rules: Vec<_> =
            self.rules.iter().enumerate().filter(|(_, rule)| rule.covers(card, model)).collect();
        rules.sort_by_key(|&(position, rule)| std::cmp::Reverse((rule.precision(), rule.from, position)));
        let dated = rules.into_iter().filter_map(|(position, rule)| {
            let from = rule.from.map_or(Some(Millis::MIN), |date| time::midnight(date, &self.zone))?;
            Some((from, rule.price(position)?))
        });
        let listed = model.and_then(|model| model.indicative_usd).filter(|_| self.indicative);
        Schedule(dated.chain(listed.map(|usd| always(Basis::Indicative, Rate::per_hour(usd)))).collect())
    }
}

impl PriceRule {
    pub fn covers(&self, card: &Card, model: Option<&GpuModel>) -> bool {
        let has_label = |(key, pattern): (&String, &String)| {
            card.labels.get(key).is_some_and(|values| values.iter().any(|value| glob_matches(pattern, value)))
        };
        self.model.as_ref().is_none_or(|pattern| model_matches(pattern, card, model))
            && self.node.as_ref().is_none_or(|pattern| glob_matches(pattern, &card.node))
            && self.labels.iter().all(has_label)
    }

    /// Such as `rented, model H100, from 2026-04-15`.
    pub fn describe(&self) -> String {
        let terms = match self {
            Self { owned: Some(_), .. } => "owned",
            Self { committed: true, .. } => "committed",
            _ => "rented",
        };
        let model = self.model.iter().map(|model| format!("model {model}"));
        let node = self.node.iter().map(|node| format!("node {node}"));
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let from = self.from.iter().map(|date| format!("from {date}"));
        [terms.to_owned()]
            .into_iter()
            .chain(model)
            .chain(node)
            .chain(labels)
            .chain(from)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// A node outranks labels, and labels a model. Within each, the longer condition is the more precise.
    fn precision(&self) -> (Option<usize>, usize, Option<usize>) {
        let literal = |pattern: &String| pattern.chars().filter(|c| !matches!(c, '*' | '?')).count();
        let words = |pattern: &String| name_words(pattern).len();
        (self.node.as_ref().map(literal), self.labels.len(), self.model.as_ref().map(words))
    }

    fn price(&self, position: usize) -> Option<Price> {
        let terms =
            self.owned.map(Terms::Owned).or(self.rate.map(|rate| Terms::Rented(Rate::per_hour(rate))))?;
        let paid_anyway = self.committed || self.owned.is_some();
        let kind = if paid_anyway { SavingKind::Capacity } else { SavingKind::Cash };
        Some(Price { basis: Basis::Rule(position), kind, terms })
    }
}

/// `*` stands for any text and `?` for one character.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    if pattern.contains(['*', '?']) { WildMatch::new(pattern).matches(text) } else { pattern == text }
}

/// Whether a glob, or some words of a name, fit the card's model: `A100 80GB` fits both such cards, `A10` no A100.
pub fn model_matches(pattern: &str, card: &Card, model: Option<&GpuModel>) -> bool {
    let mut names =
        [Some(card.model.as_str()), model.map(|model| model.model.as_str())].into_iter().flatten();
    if pattern.contains(['*', '?']) {
        return names.any(|name| WildMatch::new_case_insensitive(pattern).matches(name));
    }
    let wanted = name_words(pattern);
    !wanted.is_empty() && names.any(|name| is_subset(&wanted, &name_words(name)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;

    const APRIL: Millis = 1_775_001_600_000;

    fn price(settings: &str, node: &str, pool: &str, at: Millis) -> Option<Price> {
        let labels = [("pool".to_owned(), [pool.to_owned()].into())].into();
        let card =
            Card { node: node.into(), model: "NVIDIA H100 80GB HBM3".into(), labels, ..Card::default() };
        let book = PriceBook::new(&Settings::parse(settings).unwrap(), None);
        book.schedule(&card, Catalog::with(&[]).find(&card.model).model()).at(at)
    }

    fn basis(settings: &str, node: &str, pool: &str, at: Millis) -> Option<Basis> {
        price(settings, node, pool, at).map(|price| price.basis)
    }

    #[test]
    fn a_node_outranks_a_label_and_a_label_a_model() {
        let rules = r#"price = [
            { node = "dgx-*", rate = 1 }, { labels = { pool = "spot" }, rate = 2 },
            { model = "H100", rate = 3 }, { rate = 4 }, { model = "H10", rate = 5 },
        ]"#;
        assert_eq!(basis(rules, "dgx-1", "spot", APRIL), Some(Basis::Rule(0)));
        assert_eq!(basis(rules, "n1", "spot", APRIL), Some(Basis::Rule(1)));
        assert_eq!(basis(rules, "n1", "main", APRIL), Some(Basis::Rule(2)));
    }

    #[test]
    fn a_dated_rule_starts_at_local_midnight() {
        let rules = "timezone = 'Europe/Berlin'\nprice = [{ rate = 2, from = 2026-04-01 }, { rate = 3 }]";
        assert_eq!(basis(rules, "n1", "", APRIL - 2 * time::HOUR), Some(Basis::Rule(0)));
        assert_eq!(basis(rules, "n1", "", APRIL - 2 * time::HOUR - 1), Some(Basis::Rule(1)));
    }

    #[test]
    fn indicative_dollars_never_pass_for_another_currency() {
        assert_eq!(basis("", "n1", "", APRIL), Some(Basis::Indicative));
        assert_eq!(basis("currency = 'EUR'", "n1", "", APRIL), None);
        assert_eq!(basis("indicative_prices = false", "n1", "", APRIL), None);
    }

    #[test]
    fn owned_hardware_costs_its_capital_and_its_power() {
        let rule = "[[price]]\nowned = { purchase_price = 35040, lifetime_years = 4, pue = 1.5, tariff_per_kwh = \
             0.2 }";
        let Some(Price { kind, terms: Terms::Owned(owned), .. }) = price(rule, "n1", "", APRIL) else {
            panic!("the rule is for owned hardware");
        };
        assert_eq!((kind, owned.rate_at(500.0)), (SavingKind::Capacity, Rate::per_hour(1.15)));
    }
}
