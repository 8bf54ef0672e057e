//! The state of one sync, and how its results are stored and summarized.

use gputhrift_ledger::{CardRecord, Correction, LedgerChunk};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::serving::ServingHistory;
use gputhrift_model::time::{self, DAY, Interval, IntervalSet, Millis, utc_date};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, duration, moment};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::rfc3339;
use gputhrift_report::store::Synced;
use gputhrift_sources::{Input, Progress, Telemetry};
use gputhrift_store::{DayUpdate, Store, SyncCursor, SyncSource, start_of_latest, telemetry_gaps};

use crate::{Error, Inputs, Request, caveats, stored};

pub struct SyncRun<'a> {
    pub store: Store,
    pub inputs: &'a Inputs,
    pub request: &'a Request,
    pub progress: &'a dyn Progress,
    pub catalog: Catalog,
    pub source: SyncSource,
    pub cursor: SyncCursor,
    pub read: Option<Interval>,
    pub changed_days: usize,
    pub noted_runs: usize,
    /// The bills among the files that are read beside live sources.
    pub bills: Vec<Input>,
    /// How many days of the stored bill changed. `None` if no bill was read.
    pub billed_days: Option<usize>,
    pub passed_over: IntervalSet,
    /// The latest warning of each kind from the passes.
    pub warnings: Vec<Warning>,
    /// Warnings about the sync itself.
    pub notices: Vec<Warning>,
}

/// The result of reading and classifying one stretch of time.
pub struct Pass {
    pub telemetry: Telemetry,
    pub cards: Vec<CardRecord>,
    pub time: Interval,
    /// `time` with its margins.
    pub seen: Interval,
    /// See [`DayUpdate::asked`].
    pub asked: Option<Interval>,
    pub corrections: Vec<Correction>,
}

impl SyncRun<'_> {
    /// Nothing from before this is added to the store.
    pub fn oldest_kept(&self) -> Millis {
        self.request.settings.store.keep_days.map_or(0, |days| self.request.now - i64::from(days.get()) * DAY)
    }

    pub fn store_serving(&mut self, mut serving: ServingHistory) -> Result<(), Error> {
        serving.keep_within(Interval::new(time::floor(self.oldest_kept(), DAY), self.request.now));
        Ok(self.store.add_serving(serving)?)
    }

    /// One transaction for each day.
    pub fn commit(&mut self, pass: Pass) -> Result<(), Error> {
        let Pass { mut telemetry, cards, time, seen, asked, corrections } = pass;
        let mut warnings = std::mem::take(&mut telemetry.warnings);
        warnings.extend(telemetry.collisions());
        warnings.extend(caveats::frozen_exporters(&cards, &self.request.settings.timezone));
        warnings.extend(caveats::of_roster(
            self.inputs,
            &telemetry.roster,
            &cards,
            Some(time),
            &self.request.settings.timezone,
        ));
        // The store reports gaps itself, and knows when they have been filled.
        warnings.retain(|warning| warning.code != Code::Retention);
        warnings.sort();
        warnings.dedup();
        let has_roster = !telemetry.roster.is_empty();
        let sampled = telemetry.census().sampled.unwrap_or_default();
        let chunk = LedgerChunk {
            cards,
            owners: telemetry.census().owners.clone(),
            roster: std::mem::take(&mut telemetry.roster),
        };
        // The series go first, so that they are not left out if the sync ends after it has moved the cursor.
        self.store_serving(std::mem::take(&mut telemetry.serving))?;
        drop(telemetry);
        let keep_days = self.request.settings.store.keep_days;
        let mut too_old = 0;
        for (time, chunk) in chunk.into_days(time) {
            if keep_days.is_some() && time::floor(time.start, DAY) + DAY <= self.oldest_kept() {
                too_old += 1;
                continue;
            }
            let update = DayUpdate {
                source: &self.source,
                cursor: self.cursor,
                catalog: &self.catalog,
                asked,
                time,
                seen,
                sampled,
                margin: self.request.margin(),
                has_roster,
                corrections: &corrections,
                thresholds: serde_json::to_value(self.request.settings.thresholds).unwrap_or_default(),
                warnings: &warnings,
            };
            let outcome = self.store.add(chunk, &update)?;
            if outcome.was_damaged {
                let result = if outcome.is_still_damaged {
                    "The sources have no data to replace the damaged hours with"
                } else {
                    "The damaged hours were replaced with the data that this sync read"
                };
                let message = format!("The stored day {} (UTC) was damaged. {result}.", utc_date(time.start));
                self.notices.push(Warning::new(Code::Stored, message));
            }
            self.read = Some(self.read.map_or(time, |read| read.hull(time)));
            self.changed_days += usize::from(outcome.has_changed);
            self.passed_over = self.passed_over.union(&outcome.passed_over);
        }
        if let Some(keep_days) = keep_days.filter(|_| too_old > 0) {
            let message =
                format!("The sync skipped {} of old data, because `keep_days` is {keep_days}.", count(too_old, "day"));
            self.warnings.push(Warning::new(Code::Stored, message));
        }
        self.warnings.retain(|earlier| warnings.iter().all(|later| later.code != earlier.code));
        self.warnings.extend(warnings);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Synced, Error> {
        let settings = &self.request.settings;
        let mut removed_days = 0;
        if let Some(keep_days) = settings.store.keep_days {
            let by_the_data = start_of_latest(&self.store.days()?, keep_days.get().into());
            removed_days = self.store.remove(Interval::new(0, self.oldest_kept().min(by_the_data)))?;
        }
        if let Some(first) = self.passed_over.hull() {
            let message = format!(
                "For {} starting at {}, the store has telemetry or jobs for some GPUs that this sync did not \
                 find, so the stored hours were kept. To match jobs to the stored telemetry, sync that \
                 telemetry again.",
                duration(self.passed_over.length()),
                moment(first.start, &settings.timezone)
            );
            self.warnings.push(Warning::new(Code::Stored, message));
        }
        let store = stored::overview(&mut self.store, &settings.timezone)?;
        let gaps = telemetry_gaps(&self.store.days()?);
        let met: Vec<Interval> =
            gaps.iter().filter(|gap| self.read.is_some_and(|read| read.intersect(*gap).is_some())).collect();
        if let Some(first) = met.first() {
            let length = duration(met.iter().map(|gap| gap.length()).sum());
            let start = moment(first.start, &settings.timezone);
            let message = format!(
                "No source has telemetry for {length}, in {} starting at {start}. You can import files to fill \
                 the missing time.",
                count(met.len(), "gap")
            );
            self.warnings.push(Warning::new(Code::Gap, message));
        }
        Ok(Synced {
            schema_version: SCHEMA_VERSION,
            from: self.read.map(|read| rfc3339(read.start, &settings.timezone)),
            to: self.read.map(|read| rfc3339(read.end, &settings.timezone)),
            changed_days: self.changed_days,
            changed_bill_days: self.billed_days,
            removed_days,
            noted_runs: self.noted_runs,
            store,
            warnings: [self.notices, self.warnings].concat(),
        })
    }
}
