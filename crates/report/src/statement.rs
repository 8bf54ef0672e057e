//! The charges of a closed month, as the store keeps them.

use gputhrift_billing::known_sum;
use gputhrift_model::time::Interval;
use serde::{Deserialize, Serialize};

use crate::Report;
use crate::chargeback::{ChargeLine, totals};
use crate::focus::ChargePart;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub month: Interval,
    pub currency: String,
    has_rate_card: bool,
    has_margin: bool,
    /// Each line with its period and its terms, which are not serialized as a part of the line.
    lines: Vec<(ChargeLine, Interval, String)>,
    /// The parts of each line. Older statements have none.
    #[serde(default)]
    parts: Vec<Vec<ChargePart>>,
}

impl Statement {
    pub fn of(report: &Report, month: Interval) -> Self {
        let chargeback = &report.chargeback;
        Self {
            month,
            currency: report.currency.clone(),
            has_rate_card: chargeback.has_rate_card,
            has_margin: chargeback.margin.is_some(),
            lines: chargeback.lines.iter().map(|line| (line.clone(), line.period, line.terms.clone())).collect(),
            parts: chargeback.lines.iter().map(|line| line.parts.clone()).collect(),
        }
    }

    /// The tenant, the cost center and the charge of each line that has one.
    pub fn payers(&self) -> impl Iterator<Item = (&str, &str, f64)> {
        let lines = self.lines.iter().map(|(line, ..)| line);
        lines.filter_map(|line| {
            Some((line.tenant.as_str(), line.cost_centre.as_deref().unwrap_or_default(), line.charge?))
        })
    }

    pub fn charges(&self) -> Option<f64> {
        known_sum(self.lines.iter().map(|(line, ..)| line.charge))
    }
}

impl Report {
    /// Replaces the month's lines with the statement's lines, for the tenants that `is_kept` accepts. Returns the total
    /// charge of the statement's lines, and then that of the replaced lines.
    pub fn keep(&mut self, name: &str, statement: &Statement, is_kept: &dyn Fn(&str) -> bool) -> [Option<f64>; 2] {
        let chargeback = &mut self.chargeback;
        let month = statement.month;
        let replaced: Vec<ChargeLine> = chargeback.lines.extract_if(.., |line| line.month == month).collect();
        let has_margin = statement.has_margin && (chargeback.lines.is_empty() || chargeback.margin.is_some());
        chargeback.has_rate_card = statement.has_rate_card || chargeback.has_rate_card && !chargeback.lines.is_empty();
        let mut kept = Vec::new();
        for (position, (line, period, terms)) in statement.lines.iter().enumerate() {
            if is_kept(&line.tenant) {
                let parts = statement.parts.get(position).cloned().unwrap_or_default();
                kept.push(ChargeLine { month, period: *period, terms: terms.clone(), parts, ..line.clone() });
            }
        }
        let sums = [&kept, &replaced].map(|lines| known_sum(lines.iter().map(|line| line.charge)));
        chargeback.lines.extend(kept);
        chargeback.lines.sort_by_key(|line| line.month);
        chargeback.closed_months.push(name.to_owned());
        let totals = totals(&chargeback.lines, has_margin);
        chargeback.revenue = totals.revenue;
        chargeback.margin = totals.margin;
        for tenant in &mut self.tenants {
            tenant.charge = known_sum(chargeback.of_tenant(&tenant.name).map(|line| line.charge));
        }
        sums
    }
}
