//! What a store holds, and what a sync did to it.

use gputhrift_model::time::HOUR;
use gputhrift_model::warning::Warning;
use gputhrift_model::words::{count, duration, grouped, quantity};
use schemars::JsonSchema;
use serde::Serialize;

use crate::csv_tables::{number, table};
use crate::figures::minute;
use crate::page::{Block, Page};
use crate::{Format, json, schema};

const GAPS_LISTED: usize = 10;

/// What `gputhrift store status --format json` prints. Times are RFC 3339.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StoreStatus {
    pub schema_version: u32,
    /// Its path or address.
    pub store: String,
    pub format: usize,
    /// Null while it is empty.
    pub from: Option<String>,
    pub to: Option<String>,
    /// Verdicts after this are provisional. Null if only files were imported.
    pub settled: Option<String>,
    pub days: usize,
    /// Of the days, compressed.
    pub bytes: usize,
    /// When it has no telemetry at all, for 15 minutes or more.
    pub gaps: Vec<Gap>,
    pub closed_months: Vec<Closing>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gap {
    pub from: String,
    pub to: String,
    pub hours: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Closing {
    pub month: String,
    pub closed: String,
    pub charges: Option<f64>,
    pub currency: String,
}

/// What `gputhrift sync --format json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Synced {
    pub schema_version: u32,
    /// Of what was read; null if there was no new time.
    pub from: Option<String>,
    pub to: Option<String>,
    pub changed_days: usize,
    pub removed_days: usize,
    /// The jobs and pods that hold GPUs now.
    pub noted_runs: usize,
    pub store: StoreStatus,
    pub warnings: Vec<Warning>,
}

fn between(from: Option<&String>, to: Option<&String>) -> Option<String> {
    from.zip(to).map(|(from, to)| format!("{} to {}", minute(from), minute(to)))
}

impl StoreStatus {
    /// CSV holds the gaps.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Json => json(self),
            Format::Csv(_) => table(
                ["from", "to", "hours"],
                self.gaps
                    .iter()
                    .map(|gap| vec![gap.from.clone(), gap.to.clone(), number(Some(gap.hours), 4)]),
            ),
            _ => self.page().render(format),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }

    pub fn extent(&self) -> String {
        match between(self.from.as_ref(), self.to.as_ref()) {
            Some(time) => {
                format!("{} has {time}, in {} MB of rows.", self.store, quantity(self.bytes as f64 / 1e6))
            }
            None => format!("{} has no hours.", self.store),
        }
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        page.add(Block::Title("Store".to_owned()));
        page.add(Block::Lead(self.extent()));
        let settled =
            self.settled.as_ref().map(|at| format!(" Verdicts after {} are provisional.", minute(at)));
        page.paragraph(format!(
            "That is {} in format {}.{}",
            count(self.days, "UTC day"),
            self.format,
            settled.unwrap_or_default()
        ));
        if !self.gaps.is_empty() {
            let gaps = self.gaps.iter().rev().take(GAPS_LISTED).map(|gap| {
                format!("{} from {}", duration((gap.hours * HOUR as f64) as i64), minute(&gap.from))
            });
            let more = (self.gaps.len() > GAPS_LISTED)
                .then(|| format!("And {} earlier: --format csv lists all.", self.gaps.len() - GAPS_LISTED));
            page.heading("Without telemetry");
            page.add(Block::Bullets(gaps.chain(more).collect()));
        }
        if !self.closed_months.is_empty() {
            let month = |one: &Closing| {
                let charges = one.charges.map(|sum| format!(": {} {}", grouped(sum, 2), one.currency));
                format!("{}, closed on {}{}", one.month, minute(&one.closed), charges.unwrap_or_default())
            };
            page.heading("Closed months");
            page.add(Block::Bullets(self.closed_months.iter().map(month).collect()));
        }
        page
    }
}

impl Synced {
    /// Text is one line, for a log.
    pub fn render(&self, format: Format) -> String {
        let read = between(self.from.as_ref(), self.to.as_ref());
        let parts = [
            Some(read.map_or("There was no new time to read".to_owned(), |time| format!("Read {time}"))),
            Some(if self.changed_days == 0 {
                "nothing changed".to_owned()
            } else {
                format!("{} changed", count(self.changed_days, "day"))
            }),
            (self.noted_runs > 0).then(|| format!("{} noted", count(self.noted_runs, "run"))),
            (self.removed_days > 0)
                .then(|| format!("`keep_days` removed {}", count(self.removed_days, "day"))),
        ];
        let line = format!(
            "{}. {}",
            parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
            self.store.extent()
        );
        match format {
            Format::Json => json(self),
            Format::Text { .. } => gputhrift_model::words::printable(&line) + "\n",
            _ => self.store.render(format),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }
}
