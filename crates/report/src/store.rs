//! What a store holds, and what a sync did to it.

use gputhrift_model::time::HOUR;
use gputhrift_model::warning::Warning;
use gputhrift_model::words::{count, duration, grouped, quantity};
use schemars::JsonSchema;
use serde::Serialize;

use crate::capitalized;
use crate::csv_cells::{number, table};
use crate::figures::minute;
use crate::format::Format;
use crate::json::json;
use crate::json::schema;
use crate::page::{Block, Page};

const GAPS_LISTED: usize = 10;

/// What `gputhrift store status --format json` prints. Times are RFC 3339.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StoreStatus {
    pub schema_version: u32,
    /// The store's file path or database address.
    pub store: String,
    /// The version of the store's format.
    pub format: usize,
    /// Start of the stored data. Null if the store is empty.
    pub from: Option<String>,
    /// End of the stored data. Null if the store is empty.
    pub to: Option<String>,
    /// Hours after this time are provisional: the next sync classifies them again. Null if only files were imported.
    pub settled: Option<String>,
    /// The number of UTC days that have data.
    pub days: usize,
    /// The number of days that still have an older format, and so are missing from the SQL totals.
    pub unmigrated_days: usize,
    /// The compressed size of the stored days, in bytes.
    pub bytes: usize,
    /// The periods of 15 minutes or more for which the store has no telemetry.
    pub gaps: Vec<Gap>,
    /// The periods that a shard has not read, although other shards of its cluster have.
    pub shard_gaps: Vec<ShardGap>,
    pub closed_months: Vec<Closing>,
    /// The data that cannot be read. Null in the output of `sync` and of the server, which do not check the whole
    /// store.
    pub damaged: Option<Damaged>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Damaged {
    /// The UTC dates of the damaged days, such as `2026-04-03`.
    pub days: Vec<String>,
    /// A description of each other damaged record.
    pub records: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gap {
    pub from: String,
    pub to: String,
    pub hours: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ShardGap {
    /// The cluster's name in the settings. It is empty if the cluster has no name there.
    pub cluster: String,
    /// Such as `2/4`.
    pub shard: String,
    #[serde(flatten)]
    pub gap: Gap,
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
    /// Start of the time that was read. Null if there was nothing new to read.
    pub from: Option<String>,
    /// End of the time that was read. Null if there was nothing new to read.
    pub to: Option<String>,
    /// The number of UTC days whose stored data changed.
    pub changed_days: usize,
    /// The number of UTC days whose stored bill changed. Null if no bill was read.
    pub changed_bill_days: Option<usize>,
    /// The number of UTC days that were removed because of `keep_days`.
    pub removed_days: usize,
    /// The number of jobs and pods that held GPUs when the sync ran.
    pub noted_runs: usize,
    pub store: StoreStatus,
    pub warnings: Vec<Warning>,
}

fn between(from: Option<&String>, to: Option<&String>) -> Option<String> {
    from.zip(to).map(|(from, to)| format!("{} to {}", minute(from), minute(to)))
}

impl Gap {
    fn describe(&self) -> String {
        format!("{} from {}", duration((self.hours * HOUR as f64) as i64), minute(&self.from))
    }
}

impl StoreStatus {
    /// CSV holds the gaps.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Json => json(self),
            Format::Csv(_) => table(
                ["from", "to", "hours"],
                self.gaps.iter().map(|gap| vec![gap.from.clone(), gap.to.clone(), number(Some(gap.hours), 4)]),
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
                format!("{} has data from {time} ({} MB).", self.store, quantity(self.bytes as f64 / 1e6))
            }
            None => format!("{} has no hours.", self.store),
        }
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        page.add(Block::Title("Store".to_owned()));
        page.add(Block::Lead(self.extent()));
        let settled = self.settled.as_ref().map(|at| {
            format!(" Hours after {} are provisional, and the next sync will classify them again.", minute(at))
        });
        page.paragraph(format!(
            "The store holds {} in format {}.{}",
            count(self.days, "UTC day"),
            self.format,
            settled.unwrap_or_default()
        ));
        if self.unmigrated_days > 0 {
            page.paragraph(format!(
                "The SQL totals lack {} in an older format. Reports include that time. The next sync will migrate it.",
                count(self.unmigrated_days, "day")
            ));
        }
        if let Some(damaged) = self.damaged.as_ref().filter(|&damaged| *damaged != Damaged::default()) {
            let days = damaged.days.iter().map(|day| format!("The day {day} (UTC)"));
            page.heading("Damaged");
            page.add(Block::Bullets(days.chain(damaged.records.iter().map(|record| capitalized(record))).collect()));
            page.paragraph(
                "Reports, exports and backups leave out the damaged data. To replace a day, import its files, \
                 or run `gputhrift sync` with --from and --to at that day's UTC midnights."
                    .to_owned(),
            );
        }
        if !self.gaps.is_empty() {
            let gaps = self.gaps.iter().rev().take(GAPS_LISTED).map(Gap::describe);
            let more = (self.gaps.len() > GAPS_LISTED).then(|| {
                format!("There are {} earlier gaps. Use --format csv to list all gaps.", self.gaps.len() - GAPS_LISTED)
            });
            page.heading("Gaps in telemetry");
            page.add(Block::Bullets(gaps.chain(more).collect()));
        }
        if !self.shard_gaps.is_empty() {
            let described = |ShardGap { cluster, shard, gap }: &ShardGap| {
                let of_cluster = if cluster.is_empty() { String::new() } else { format!(" of {cluster}") };
                format!("Shard {shard}{of_cluster} lacks {}", gap.describe())
            };
            page.heading("Shards that are behind or missing");
            page.add(Block::Bullets(self.shard_gaps.iter().map(described).collect()));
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
        let without_time =
            if self.changed_bill_days.is_some() { "Read a bill" } else { "There was no new time to read" };
        let bill_days = self.changed_bill_days.unwrap_or(0);
        let parts = [
            Some(read.map_or(without_time.to_owned(), |time| format!("Read {time}"))),
            (self.changed_days + bill_days == 0).then(|| "nothing changed".to_owned()),
            (self.changed_days > 0).then(|| format!("{} changed", count(self.changed_days, "day"))),
            (bill_days > 0).then(|| format!("{} of the bill changed", count(bill_days, "day"))),
            (self.noted_runs > 0).then(|| format!("{} recorded", count(self.noted_runs, "running workload"))),
            (self.removed_days > 0).then(|| format!("`keep_days` removed {}", count(self.removed_days, "day"))),
        ];
        let line = format!("{}. {}", parts.into_iter().flatten().collect::<Vec<_>>().join("; "), self.store.extent());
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
