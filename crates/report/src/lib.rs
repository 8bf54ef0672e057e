//! Reports and explanations as documents, and their renderings. Internal to gputhrift.
//!
//! JSON is the document itself. Text, Markdown and HTML are renderings of one page laid out from it.

pub mod budgets;
mod build;
pub mod capacity;
pub mod causes;
pub mod chargeback;
pub mod commitments;
mod comparison;
mod csv_cells;
pub mod csv_tables;
mod daily_charts;
pub mod demand;
mod device_readings;
mod diagnosis;
pub mod document;
mod explanation;
mod explanation_page;
pub mod figures;
mod focus;
mod format;
mod headline;
pub mod history;
mod history_sections;
mod idle_ratios;
mod json;
mod lever_sections;
pub mod lint;
mod monthly;
pub mod offenders;
pub mod outcomes;
mod page;
pub mod plan;
mod prices;
pub mod reclaim;
pub mod reconciliation;
mod report_page;
pub mod rounding;
mod run_details;
mod savings_sections;
mod scheduler_sections;
pub mod statement;
mod statement_page;
pub mod store;
pub mod tokens;
mod totals;
mod views;
pub mod warnings;
pub mod whatif;

pub use crate::document::Audience;
pub use crate::figures::period;
pub use crate::format::{CsvTable, Format};
use crate::json::schema;
pub use crate::totals::{rfc3339, totals};
pub use build::Context;
pub use device_readings::{DeviceReadings, Reading};
pub use diagnosis::{Check, Diagnosis, Health};
pub use document::{Report, Source};
pub use explanation::{Device, Explanation};
pub use explanation_page::UnusedGpusNotice;
pub use headline::Headline;
pub use json::{json, write_json};
pub use page::{
    Table, capitalized,
    html::{body_of, with_links},
};
pub use report_page::{fleet_size, period_length, states};
pub use run_details::RunDetails;
pub use savings_sections::{how_often, monthly_basis, range_and_share, shows};
pub use views::FIXES_TITLE;

impl Report {
    /// Text and Markdown list the `top` findings; JSON and CSV list all.
    pub fn render(&self, format: Format, top: usize) -> String {
        self.render_for(self.audience, format, top)
    }

    pub fn render_for(&self, audience: Audience, format: Format, top: usize) -> String {
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => {
                views::lay_out(self, audience, top, format).render(format)
            }
            Format::Json => json(self),
            Format::Csv(CsvTable::Chargeback) => self.chargeback.csv(&self.currency, audience),
            Format::Csv(CsvTable::Focus) => focus::export(&self.chargeback, &self.currency),
            Format::Csv(CsvTable::Breakdown) => csv_tables::breakdown(self),
            Format::Csv(CsvTable::Findings) => csv_tables::findings(&self.findings, &self.currency),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }
}

impl Explanation {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => explanation_page::lay_out(self).render(format),
            Format::Json => json(self),
            Format::Csv(_) => csv_tables::timeline(self),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }
}

impl Diagnosis {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => self.page().render(format),
            Format::Json => json(self),
            Format::Csv(_) => self.csv(),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }
}
