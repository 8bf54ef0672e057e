//! The answer of `gputhrift capacity` as a document.

mod page;
mod wording;

use gputhrift_billing::View;
use gputhrift_capacity::Study;
use gputhrift_capacity::document::Scenario;
use gputhrift_model::units::GpuTime;
use gputhrift_model::warning::Warning;
use schemars::JsonSchema;
use serde::Serialize;

use crate::csv_cells::{number, table, text};
use crate::document::SCHEMA_VERSION;
use crate::format::Format;
use crate::json::{json, schema};
use crate::totals::{Window, window};

/// What `gputhrift capacity --format json` prints. Waits and money are null when they are unknown.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CapacityReport {
    pub schema_version: u32,
    /// True when the data comes from the demo's simulator.
    pub simulated: bool,
    pub currency: String,
    pub window: Option<Window>,
    /// The conditions that narrow it, such as `model=H100`.
    pub filters: Vec<String>,
    /// Whether any cost uses an indicative list price.
    pub indicative: bool,
    #[serde(flatten)]
    pub study: Study,
    pub warnings: Vec<Warning>,
}

impl CapacityReport {
    pub fn new(view: &View, study: Study, warnings: Vec<Warning>, simulated: bool) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            simulated,
            currency: view.prices.currency.clone(),
            window: view.ledger.window.map(|times| window(times, &view.ledger.measured, view.zone)),
            filters: view.filter.conditions(),
            indicative: view.total().capacity().indicative > GpuTime::ZERO,
            study,
            warnings,
        }
    }

    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => page::lay_out(self).render(format),
            Format::Json => json(self),
            Format::Csv(_) => self.csv(),
        }
    }

    /// One row for each choice.
    fn csv(&self) -> String {
        let mut titles = ["choice", "gpus", "yearly_cost", "purchase_price", "currency"].map(str::to_owned).to_vec();
        for statistic in ["mean", "p95"] {
            titles.extend(["low", "expected", "high"].map(|case| format!("{statistic}_wait_seconds_{case}")));
        }
        let row = |choice: &Scenario| {
            let money = [choice.yearly_cost, choice.purchase_price].map(|amount| number(amount, 2));
            let waits = [choice.waits.mean_wait_seconds, choice.waits.p95_wait_seconds];
            let waits =
                waits.into_iter().flat_map(|wait| [wait.low, wait.expected, wait.high]).map(|one| number(one, 0));
            let first = [text(&wording::choice_name(choice, &self.study)), number(Some(choice.gpus), 0)];
            first.into_iter().chain(money).chain([self.currency.clone()]).chain(waits).collect()
        };
        table(titles, self.study.choices.iter().map(row))
    }

    pub fn schema() -> String {
        schema::<Self>()
    }
}
