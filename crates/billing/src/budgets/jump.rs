//! Finds a day whose spend is far above the usual.

use gputhrift_model::time::{DAY, Interval, Millis};
use jiff::tz::TimeZone;

use super::{BudgetRule, LOOKBACK, Spending};

/// With fewer days before it, nothing is usual yet.
const FEWEST_DAYS: usize = 7;
/// A smaller rise does not matter to the budget. It is a part of what the limit allows for 30 days.
const LEAST_RISE: f64 = 0.05;

pub struct Jump {
    pub day: Interval,
    pub spent: f64,
    /// The mean of the days before it.
    pub usual: f64,
}

impl Jump {
    /// Looks at the day in which `end` lies and at the one before. A jump that lasts counts only on its first day.
    pub fn latest(rule: &BudgetRule, spending: &Spending, end: Millis, zone: &TimeZone) -> Option<Self> {
        let term = rule.term(end, zone).filter(|_| rule.jump_factor > 0.0)?;
        let least_rise = LEAST_RISE * rule.monthly.unwrap_or(rule.limit() * (30 * DAY) as f64 / term.length() as f64);
        let spends = spending.days_of(rule);
        let spent = |day: &Interval| spends.get(day).map_or(0.0, |spend| spend.amount(rule.unit));
        let days: Vec<Interval> = gputhrift_model::time::days_in(Interval::new(end - LOOKBACK, end), zone).collect();
        let jump = |position: usize| {
            let whole = days[..position].iter().filter(|&&day| spending.known_length(day) == day.length());
            let before: Vec<f64> = whole.map(spent).collect();
            let usual = before.iter().sum::<f64>() / before.len() as f64;
            let (day, spent) = (days[position], spent(&days[position]));
            let is_high = spent > rule.jump_factor * usual && spent - usual >= least_rise;
            (before.len() >= FEWEST_DAYS && is_high).then_some(Self { day, spent, usual })
        };
        let first_days = (days.len() - 2..days.len()).filter(|&position| jump(position - 1).is_none());
        first_days.filter_map(jump).find(|jump| jump.day.start < term.end)
    }
}
