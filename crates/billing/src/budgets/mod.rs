//! Budgets: what was spent, what will be by the end of the term, and the days that stand out.

mod forecast;
mod jump;
mod settings;
mod spending;

use gputhrift_model::time::{self, DAY, Interval, Millis};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;

use self::forecast::Pace;
pub use self::jump::Jump;
pub use self::settings::{BudgetRule, BudgetUnit, check_budgets};
use self::spending::Spend;
pub use self::spending::Spending;

/// The forecast and the usual day go by at most this much of the latest time.
pub const LOOKBACK: Millis = 28 * DAY;
/// With a smaller part of the term so far, a budget is not said to be on track.
const ENOUGH_DATA: f64 = 0.9;

/// A budget in the month in which the window ends. Amounts are in its `unit`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Budget {
    pub name: String,
    pub tenant: Option<String>,
    pub cost_centre: Option<String>,
    pub unit: BudgetUnit,
    /// The first day of the month, or of a grant's term.
    pub from: String,
    /// The day on which it ends (exclusive).
    pub to: String,
    pub limit: f64,
    /// From the first day to the end of the window, whatever the window's start. Null if no data or no price is known.
    pub spent: Option<f64>,
    /// The spend by the end, at the pace of the term's last 28 days. Null with less than a day of data.
    pub forecast: Option<f64>,
    pub forecast_low: Option<f64>,
    pub forecast_high: Option<f64>,
    /// The day on which the spend reached the limit, or is expected to. Null if the limit lasts to the end.
    pub runs_out_on: Option<String>,
    pub state: BudgetState,
    /// The days of the term so far that the data does not cover. Their spend is not in `spent`.
    pub missing_days: f64,
    /// The GPU-hours whose charge is unknown, and so is left out of a budget in money.
    pub unpriced_gpu_hours: f64,
    /// Whether the spend uses an indicative list price.
    pub indicative: bool,
    /// Whether the tenant or the cost center is in the data at all. If not, its name may be misspelled.
    pub is_matched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BudgetState {
    /// The forecast is within the limit.
    OnTrack,
    /// The forecast is over the limit.
    AtRisk,
    /// The spend has reached the limit.
    UsedUp,
    /// There is no forecast, no work belongs to the budget, or the data lacks over a tenth of the term so far.
    Unknown,
}

impl Budget {
    /// `end` is the window's. `None` if the budget does not apply in that month.
    pub fn new(rule: &BudgetRule, spending: &Spending, end: Millis, zone: &TimeZone) -> Option<Self> {
        let (term, limit) = (rule.term(end, zone)?, rule.limit());
        let date = |at: Millis| time::zoned(at, zone).date().to_string();
        let days = spending.days_of(rule);
        let (mut total, mut reached_on) = (Spend::default(), None);
        for (day, &spend) in days.iter().filter(|(day, _)| term.contains(day.start)) {
            total.add(spend);
            reached_on = reached_on.or((total.amount(rule.unit) >= limit).then_some(day.start));
        }
        let is_money = rule.unit == BudgetUnit::Money;
        let has_no_price = is_money && total.unpriced_gpu_hours > 0.0 && total.charge == 0.0;
        let data_end = spending.known.backwards(term).next().map(|known| known.end);
        let spent = data_end.filter(|_| !has_no_price).map(|_| total.amount(rule.unit));
        let so_far = Interval::new(term.start, data_end.unwrap_or(end.min(term.end)));

        let days_left = (term.end - so_far.end) as f64 / DAY as f64;
        let recent = time::days_in(Interval::new(so_far.start.max(so_far.end - LOOKBACK), so_far.end), zone);
        let pace = Pace::new(recent.map(|day| {
            let known = spending.known_length(day) as f64 / day.length() as f64;
            (days.get(&day).map_or(0.0, |spend| spend.amount(rule.unit)), known)
        }));
        let rest = if days_left == 0.0 { Some([0.0; 3]) } else { pace.map(|pace| pace.over(days_left)) };
        let [forecast_low, forecast, forecast_high] = [0, 1, 2].map(|case| Some(spent? + rest?[case]));
        let expected_on = spent
            .zip(pace)
            .filter(|_| forecast > Some(limit))
            .map(|(spent, pace)| so_far.end + ((limit - spent) / pace.daily * DAY as f64) as Millis);
        let has_most_days = spending.known_length(so_far) as f64 >= ENOUGH_DATA * so_far.length() as f64;
        Some(Self {
            name: rule.name().to_owned(),
            tenant: rule.tenant.clone(),
            cost_centre: rule.cost_centre.clone(),
            unit: rule.unit,
            from: date(term.start),
            to: date(term.end),
            limit,
            spent,
            forecast,
            forecast_low,
            forecast_high,
            runs_out_on: reached_on.or(expected_on).map(date),
            state: match forecast {
                _ if reached_on.is_some() => BudgetState::UsedUp,
                Some(forecast) if forecast > limit => BudgetState::AtRisk,
                Some(_) if !days.is_empty() && has_most_days => BudgetState::OnTrack,
                _ => BudgetState::Unknown,
            },
            missing_days: (end.min(term.end) - term.start - spending.known_length(term)) as f64 / DAY as f64,
            unpriced_gpu_hours: if is_money { total.unpriced_gpu_hours } else { 0.0 },
            indicative: is_money && total.is_indicative,
            is_matched: !days.is_empty(),
        })
    }

    /// The highest of the rule's thresholds that the spend has reached.
    pub fn threshold(&self, rule: &BudgetRule) -> Option<f64> {
        let reached = rule.thresholds.iter().filter(|&threshold| self.spent >= Some(threshold * self.limit));
        reached.copied().reduce(f64::max)
    }
}
