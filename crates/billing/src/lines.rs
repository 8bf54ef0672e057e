//! One line of a tenant's statement: what was used, what it cost, and what is charged for it.

use std::ops::AddAssign;

use gputhrift_ledger::UNALLOCATED;
use gputhrift_model::time::Interval;
use gputhrift_model::units::{Fraction, GpuTime, Money};

use crate::line_parts::LineParts;
use crate::settings::{BillingConfig, ChargeBasis};
use crate::tally::Amount;

/// What a line charges for. Each number is the position of a rule in the settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// Usage under a rule of the rate card. Usage without a rule is charged at cost.
    Usage(Option<usize>),
    /// Usage that a reservation has already paid for.
    Covered(usize),
    Reservation(usize),
    Unallocated,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey {
    /// The calendar month in the report's time zone.
    pub month: Interval,
    pub tenant: String,
    pub cost_centre: String,
    pub item: Item,
    pub cluster: String,
    pub model: String,
}

impl LineKey {
    /// The hourly rate and the hours that it applies to. `None` for a line that is charged at cost.
    pub(crate) fn terms(&self, config: &BillingConfig) -> Option<(f64, ChargeBasis)> {
        let no_charge = Some((0.0, ChargeBasis::AllocatedHour));
        match self.item {
            Item::Usage(rule) => rule.map(|rule| (config.charge[rule].rate, config.charge[rule].per)),
            Item::Covered(_) => no_charge,
            Item::Reservation(number) => Some((config.reservation[number].rate, ChargeBasis::AllocatedHour)),
            // An operator with a rate card pays for the unallocated hours that are not spread.
            Item::Unallocated if config.has_rate_card() && self.tenant == UNALLOCATED => no_charge,
            Item::Unallocated => None,
        }
    }
}

/// The GPU time on a line, and what that time costs the operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineUsage {
    pub time: GpuTime,
    pub useful: GpuTime,
    /// The part of `time` that has no price. It is not included in `cost`.
    pub unpriced: GpuTime,
    pub cost: Money,
    pub is_indicative: bool,
    /// The tokens that a rate for tokens applies to. It is zero on any other line.
    pub tokens: i64,
}

impl LineUsage {
    pub(crate) fn new(amount: Amount, useful: GpuTime) -> Self {
        Self {
            time: amount.time,
            useful,
            unpriced: amount.unpriced,
            cost: amount.money,
            is_indicative: amount.indicative > GpuTime::ZERO,
            tokens: 0,
        }
    }

    /// Removes a fraction of the usage and returns it. The two parts add up to exactly the original.
    pub(crate) fn split_off(&mut self, fraction: Fraction) -> Self {
        let part = Self {
            time: self.time.part(fraction),
            useful: self.useful.part(fraction),
            unpriced: self.unpriced.part(fraction),
            cost: self.cost.part(fraction),
            is_indicative: self.is_indicative,
            tokens: 0,
        };
        self.remove(part);
        part
    }

    pub(crate) fn remove(&mut self, part: Self) {
        self.time = self.time - part.time;
        self.useful = self.useful - part.useful;
        self.unpriced = self.unpriced - part.unpriced;
        self.cost = self.cost - part.cost;
    }
}

impl AddAssign for LineUsage {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.useful += other.useful;
        self.unpriced += other.unpriced;
        self.cost += other.cost;
        self.is_indicative |= other.is_indicative;
        self.tokens += other.tokens;
    }
}

#[derive(Clone, Debug)]
pub struct StatementLine {
    pub key: LineKey,
    /// The part of the month that is in the window, and in which the line's rate applies.
    pub period: Interval,
    pub usage: LineUsage,
    /// They add up to `usage`.
    pub parts: LineParts,
    /// The hourly rate and the hours that it applies to. `None` for a line that is charged at cost.
    pub terms: Option<(f64, ChargeBasis)>,
}

impl StatementLine {
    pub(crate) fn new(key: LineKey, period: Interval, parts: LineParts, config: &BillingConfig) -> Self {
        let mut usage = LineUsage::default();
        for &part in parts.values() {
            usage += part;
        }
        Self { terms: key.terms(config), key, period, usage, parts }
    }

    pub fn rate(&self) -> Option<f64> {
        self.terms.map(|(rate, _)| rate)
    }

    pub fn is_per_useful_hour(&self) -> bool {
        self.terms.is_some_and(|(_, basis)| basis == ChargeBasis::UsefulHour)
    }

    pub fn is_per_token(&self) -> bool {
        self.terms.is_some_and(|(_, basis)| basis.is_tokens())
    }

    /// What the rate applies to in the line or one of its parts: GPU-hours, or millions of tokens.
    pub fn quantity_of(&self, usage: &LineUsage) -> f64 {
        if self.is_per_token() { usage.tokens as f64 / 1e6 } else { self.charged_time(usage).hours() }
    }

    fn charged_time(&self, usage: &LineUsage) -> GpuTime {
        if self.is_per_useful_hour() { usage.useful } else { usage.time }
    }

    /// The charge for the line or one of its parts. Without a rate, it is the cost of the priced time.
    pub fn charge_of(&self, usage: &LineUsage) -> Money {
        match self.rate() {
            Some(rate) if self.is_per_token() => Money::at_rate_per_million(usage.tokens, rate),
            Some(rate) => Money::at_hourly_rate(self.charged_time(usage), rate),
            None => usage.cost,
        }
    }

    /// What the operator pays. `None` if none of the time has a price.
    pub fn cost(&self) -> Option<Money> {
        (self.usage.unpriced < self.usage.time).then_some(self.usage.cost)
    }

    /// What the tenant pays. `None` for a line that is charged at cost and has no price.
    pub fn charge(&self) -> Option<Money> {
        self.rate().map(|_| self.charge_of(&self.usage)).or(self.cost())
    }

    pub fn is_fully_priced(&self) -> bool {
        self.usage.unpriced == GpuTime::ZERO
    }
}

#[cfg(test)]
mod tests {
    use gputhrift_model::time::HOUR;
    use gputhrift_model::units::Rate;

    use super::*;

    /// Ten GPU-hours, of which four were useful.
    fn line(price: Option<f64>, terms: Option<(f64, ChargeBasis)>) -> StatementLine {
        let time = GpuTime::of_gpus(10.0, HOUR);
        let usage = LineUsage {
            time,
            useful: GpuTime::of_gpus(4.0, HOUR),
            unpriced: if price.is_some() { GpuTime::ZERO } else { time },
            cost: time * Rate::per_hour(price.unwrap_or(0.0)),
            ..LineUsage::default()
        };
        let [tenant, cost_centre, cluster, model] = Default::default();
        let key = LineKey { month: Interval::default(), tenant, cost_centre, item: Item::Usage(None), cluster, model };
        StatementLine { key, period: Interval::default(), usage, parts: LineParts::new(), terms }
    }

    #[test]
    fn a_charge_follows_the_rate_or_else_the_cost() {
        let charge = |price, terms| line(price, terms).charge().map(Money::amount);
        assert_eq!(charge(Some(2.0), Some((3.0, ChargeBasis::AllocatedHour))), Some(30.0));
        assert_eq!(charge(None, Some((3.0, ChargeBasis::UsefulHour))), Some(12.0));
        assert_eq!(charge(Some(2.0), None), Some(20.0));
        assert_eq!(charge(None, None), None);
    }

    #[test]
    fn splitting_loses_nothing() {
        let original = line(Some(3.9492), None).usage;
        let mut rest = original;
        let part = rest.split_off(Fraction::new(1, 17));
        assert!((part.cost.amount() - 39.492 / 17.0).abs() < 1e-12);
        rest += part;
        assert_eq!(rest, original);
    }
}
