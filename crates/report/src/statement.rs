//! The charges of a closed month, as the store keeps them.

use gputhrift_model::time::Interval;
use serde::{Deserialize, Serialize};

use crate::Report;
use crate::chargeback::{ChargeLine, known_sum};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub month: Interval,
    pub currency: String,
    has_rate_card: bool,
    has_margin: bool,
    /// Each with its period and its terms, which the published line leaves out.
    lines: Vec<(ChargeLine, Interval, String)>,
}

impl Statement {
    pub fn of(report: &Report, month: Interval) -> Self {
        let chargeback = &report.chargeback;
        Self {
            month,
            currency: report.currency.clone(),
            has_rate_card: chargeback.has_rate_card,
            has_margin: chargeback.margin.is_some(),
            lines: chargeback
                .lines
                .iter()
                .map(|line| (line.clone(), line.period, line.terms.clone()))
                .collect(),
        }
    }

    pub fn charges(&self) -> Option<f64> {
        known_sum(self.lines.iter().map(|(line, ..)| line.charge))
    }
}

impl Report {
    /// Puts the statement's lines for the kept tenants in place of the month's. Returns the charges of both, its first.
    pub fn keep(
        &mut self,
        name: &str,
        statement: &Statement,
        is_kept: &dyn Fn(&str) -> bool,
    ) -> [Option<f64>; 2] {
        let (chargeback, month) = (&mut self.chargeback, statement.month);
        let replaced: Vec<ChargeLine> = chargeback.lines.extract_if(.., |line| line.month == month).collect();
        let has_margin = statement.has_margin && (chargeback.lines.is_empty() || chargeback.margin.is_some());
        chargeback.has_rate_card =
            statement.has_rate_card || chargeback.has_rate_card && !chargeback.lines.is_empty();
        let kept = statement.lines.iter().filter(|(line, ..)| is_kept(&line.tenant));
        let kept: Vec<ChargeLine> = kept
            .map(|(line, period, terms)| ChargeLine {
                month,
                period: *period,
                terms: terms.clone(),
                ..line.clone()
            })
            .collect();
        let sums = [&kept, &replaced].map(|lines| known_sum(lines.iter().map(|line| line.charge)));
        chargeback.lines.extend(kept);
        chargeback.lines.sort_by_key(|line| line.month);
        chargeback.closed_months.push(name.to_owned());
        chargeback.revenue = known_sum(chargeback.lines.iter().map(|line| line.charge));
        let cost = known_sum(chargeback.lines.iter().map(|line| line.cost)).filter(|_| has_margin);
        chargeback.margin = chargeback.revenue.zip(cost).map(|(revenue, cost)| revenue - cost);
        for tenant in &mut self.tenants {
            tenant.charge = known_sum(chargeback.of_tenant(&tenant.name).map(|line| line.charge));
        }
        sums
    }
}
