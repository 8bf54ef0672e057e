//! What each tenant and cost center spent on each day.

use std::collections::BTreeMap;

use gputhrift_model::time::{Interval, IntervalSet, Millis};

use super::settings::{BudgetRule, BudgetUnit};
use crate::lines::Item;
use crate::settings::{BillingConfig, Spread};
use crate::statement::{Extent, Periods};
use crate::view::View;

/// It is small, so a long term can be summed from one ledger after another.
#[derive(Clone, Debug, Default)]
pub struct Spending {
    /// By tenant and cost center, and then by local day.
    days: BTreeMap<(String, String), BTreeMap<Interval, Spend>>,
    /// The time that the data covers.
    pub(super) known: IntervalSet,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spend {
    pub charge: f64,
    pub gpu_hours: f64,
    /// The hours that are charged at cost, and have no price.
    pub unpriced_gpu_hours: f64,
    pub is_indicative: bool,
}

impl Spend {
    pub fn add(&mut self, other: Self) {
        self.charge += other.charge;
        self.gpu_hours += other.gpu_hours;
        self.unpriced_gpu_hours += other.unpriced_gpu_hours;
        self.is_indicative |= other.is_indicative;
    }

    pub fn amount(&self, unit: BudgetUnit) -> f64 {
        match unit {
            BudgetUnit::Money => self.charge,
            BudgetUnit::GpuHours => self.gpu_hours,
        }
    }
}

impl Spending {
    /// The view must have no filter.
    pub fn new(view: &View, config: &BillingConfig) -> Self {
        let mut spending = Self { days: BTreeMap::new(), known: view.ledger.time_with_data() };
        for line in view.lines_by(&Periods::days(view), config, Extent::Whole) {
            let is_at_cost = line.rate().is_none();
            let is_held = matches!(line.key.item, Item::Usage(_) | Item::Covered(_));
            let spend = Spend {
                charge: line.charge().unwrap_or_default().amount(),
                gpu_hours: if is_held { line.usage.time.hours() } else { 0.0 },
                unpriced_gpu_hours: if is_at_cost { line.usage.unpriced.hours() } else { 0.0 },
                is_indicative: is_at_cost && line.usage.is_indicative,
            };
            let days = spending.days.entry((line.key.tenant, line.key.cost_centre)).or_default();
            days.entry(line.key.month).or_default().add(spend);
        }
        // A statement spreads the unallocated cost by month, which gives other shares than by day.
        if config.billing.unallocated != Spread::OwnLine {
            for month in view.statement_lines(config).chunk_by(|a, b| a.key.month == b.key.month) {
                let charges = month.iter().map(|line| {
                    (
                        line.key.tenant.as_str(),
                        line.key.cost_centre.as_str(),
                        line.charge().unwrap_or_default().amount(),
                    )
                });
                spending.settle(month[0].key.month, charges);
            }
        }
        spending
    }

    /// Adds the spending of another time.
    pub fn extend(&mut self, other: &Self) {
        self.known = self.known.union(&other.known);
        for (payer, days) in &other.days {
            let own = self.days.entry(payer.clone()).or_default();
            days.iter().for_each(|(&day, &spend)| own.entry(day).or_default().add(spend));
        }
    }

    /// Makes the days of a month add up to its statement, which has a tenant, a cost center and a charge on each line.
    pub fn settle<'a>(&mut self, month: Interval, lines: impl Iterator<Item = (&'a str, &'a str, f64)>) {
        let mut charges: BTreeMap<(String, String), f64> = self.days.keys().map(|payer| (payer.clone(), 0.0)).collect();
        for (tenant, cost_centre, charge) in lines {
            *charges.entry((tenant.to_owned(), cost_centre.to_owned())).or_default() += charge;
        }
        for (payer, charge) in charges {
            let days = self.days.entry(payer).or_default();
            let is_inside = |day: &Interval| month.contains(day.start);
            let sum: f64 = days.iter().filter(|(day, _)| is_inside(day)).map(|(_, spend)| spend.charge).sum();
            if sum > 0.0 {
                days.iter_mut().filter(|(day, _)| is_inside(day)).for_each(|(_, spend)| spend.charge *= charge / sum);
            } else if charge > 0.0 {
                days.entry(month).or_default().charge = charge;
            }
        }
    }

    /// The days on which something was spent under the budget.
    pub(super) fn days_of(&self, rule: &BudgetRule) -> BTreeMap<Interval, Spend> {
        let mut days: BTreeMap<Interval, Spend> = BTreeMap::new();
        for (_, own) in self.days.iter().filter(|((tenant, cost_centre), _)| rule.covers(tenant, cost_centre)) {
            own.iter().for_each(|(&day, &spend)| days.entry(day).or_default().add(spend));
        }
        days
    }

    pub(super) fn known_length(&self, time: Interval) -> Millis {
        self.known.within(time).map(Interval::length).sum()
    }
}
