//! The `[[budget]]` tables of the settings.

use std::collections::BTreeSet;

use gputhrift_model::settings::values;
use gputhrift_model::time::{self, END_OF_TIME, Interval, Millis};
use jiff::{civil::Date, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One `[[budget]]` table. A budget only warns, and never stops any work.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetRule {
    /// The name in reports, notices and metrics. If it is not set, it is that of the tenant or the cost center.
    pub name: Option<String>,
    /// The tenant whose spend counts. Set either `tenant` or `cost_centre`.
    pub tenant: Option<String>,
    /// The cost center whose spend counts. The key can also be spelled `cost_center`.
    #[serde(alias = "cost_center")]
    pub cost_centre: Option<String>,
    /// The limit for each calendar month. Set either `monthly` or `total`.
    #[serde(default, deserialize_with = "values::optional_positive")]
    pub monthly: Option<f64>,
    /// The limit for the whole term from `from` to `to`, as for a grant.
    #[serde(default, deserialize_with = "values::optional_positive")]
    pub total: Option<f64>,
    /// What the limit counts: the charges in the currency set by `currency`, or the allocated GPU-hours.
    #[serde(default)]
    pub unit: BudgetUnit,
    /// First day of the budget, in the time zone set by `timezone`.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// Day on which the budget ends (exclusive).
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub to: Option<Date>,
    /// One notice is sent when the spend reaches each of these fractions of the limit.
    #[serde(default = "usual_thresholds")]
    pub thresholds: Vec<f64>,
    /// A notice is sent when a day's spend is more than this multiple of a usual day's. 0 turns that off.
    #[serde(default = "usual_jump_factor", deserialize_with = "values::amount")]
    pub jump_factor: f64,
}

fn usual_thresholds() -> Vec<f64> {
    vec![0.5, 0.8, 1.0]
}

fn usual_jump_factor() -> f64 {
    3.0
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BudgetUnit {
    #[default]
    Money,
    GpuHours,
}

impl BudgetRule {
    pub fn name(&self) -> &str {
        [&self.name, &self.tenant, &self.cost_centre].into_iter().flatten().next().map_or("", String::as_str)
    }

    pub fn limit(&self) -> f64 {
        self.monthly.or(self.total).unwrap_or_default()
    }

    pub fn covers(&self, tenant: &str, cost_centre: &str) -> bool {
        self.tenant.as_deref() == Some(tenant) || self.cost_centre.as_deref() == Some(cost_centre)
    }

    /// The time that the limit is for, if the budget applies in the month in which a window ends at `end`.
    pub fn term(&self, end: Millis, zone: &TimeZone) -> Option<Interval> {
        let midnight = |date: Option<Date>| time::midnight(date?, zone);
        let whole = time::between_days(self.from, self.to, zone, Interval::new(0, END_OF_TIME));
        let day = time::zoned(end - 1, zone).date();
        let month =
            Interval::new(midnight(Some(day.first_of_month()))?, midnight(day.last_of_month().tomorrow().ok())?);
        let shared = whole.intersect(month).filter(|shared| shared.start < end)?;
        Some(if self.monthly.is_some() { shared } else { whole })
    }

    fn mistake(&self) -> Option<&'static str> {
        Some(if self.tenant.is_some() == self.cost_centre.is_some() || self.covers("", "") || self.name().is_empty() {
            "needs the name of either a `tenant` or a `cost_centre`"
        } else if self.monthly.is_some() == self.total.is_some() {
            "needs either `monthly` or `total`"
        } else if self.total.is_some() && self.from.zip(self.to).is_none() {
            "has a `total`, so it needs `from` and `to`"
        } else if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            "needs a `from` date that is before its `to` date"
        } else if !self.thresholds.iter().all(|threshold| (0.01..=5.0).contains(threshold)) {
            "needs `thresholds` from 0.01 to 5, such as [0.8, 1] for 80% and 100%"
        } else if self.jump_factor > 0.0 && self.jump_factor <= 1.0 {
            "needs a `jump_factor` above 1, or 0 to turn it off"
        } else {
            return None;
        })
    }
}

pub fn check_budgets(rules: &[BudgetRule]) -> Result<(), String> {
    let mut names = BTreeSet::new();
    for (number, rule) in (1..).zip(rules) {
        let repeated = (!names.insert(rule.name())).then_some("has the name of an earlier budget; give it a `name`");
        if let Some(mistake) = rule.mistake().or(repeated) {
            return Err(format!("[[budget]] number {number} {mistake}"));
        }
    }
    Ok(())
}
