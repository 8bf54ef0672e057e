//! Reports and explanations as documents, and their renderings. Internal to gputhrift.
//!
//! JSON is the document itself. Text, Markdown and HTML are renderings of one page laid out from it.

pub mod actions;
mod build;
pub mod chargeback;
pub mod csv_tables;
mod diagnosis;
pub mod document;
mod explanation;
mod explanation_page;
pub mod figures;
mod focus;
pub mod history;
mod json;
mod lever_sections;
pub mod lint;
mod page;
pub mod plan;
pub mod reclaim;
mod report_page;
pub mod rounding;
mod scheduler_sections;
pub mod statement;
pub mod store;
mod views;
pub mod whatif;

pub use build::{Context, rfc3339, totals};
pub use diagnosis::{Check, Diagnosis, Health};
pub use document::{Report, Source};
pub use explanation::Explanation;
pub use json::{json, write_json};
pub use page::{Table, capitalised, html::body_of};
pub use report_page::{period, states};
pub use views::{Audience, FIXES_TITLE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// With ANSI styles, wrapped to this many columns.
    Text {
        width: usize,
    },
    Markdown,
    /// One file that loads nothing.
    Html,
    Json,
    Csv(CsvTable),
}

/// A CSV file holds one table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CsvTable {
    Breakdown,
    Findings,
    Chargeback,
    /// The chargeback as FOCUS 1.2.
    Focus,
}

impl Report {
    /// Text and Markdown list the `top` findings; JSON and CSV list all.
    pub fn render(&self, format: Format, top: usize) -> String {
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => {
                views::lay_out(self, top, format).render(format)
            }
            Format::Json => json(self),
            Format::Csv(CsvTable::Chargeback) => self.chargeback.csv(&self.currency),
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
            Format::Text { .. } | Format::Markdown | Format::Html => {
                explanation_page::lay_out(self).render(format)
            }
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

fn schema<T: schemars::JsonSchema>() -> String {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    json(&settings.into_generator().into_root_schema_for::<T>())
}
