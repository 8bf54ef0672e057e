//! The days of the ledger: adding a reading to one, reading several, and removing old ones.

use gputhrift_ledger::{Excerpt, Standing};
use gputhrift_model::time::{self, DAY, END_OF_TIME, HOUR, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::warning::Warning;

use serde::{Deserialize, Serialize};

use crate::Store;
use crate::codec::{self, Detail};
use crate::database::{Database, Row, Value};
use crate::error::StoreError;
use crate::selection::Packed;
use crate::sources::{self, Cursor};

/// The longest that a last sample is taken to stand.
const LAST_SAMPLE: Millis = 15 * MINUTE;

/// What is known of a day without reading it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Day {
    pub start: Millis,
    /// The time that sources were asked about, whatever they had.
    pub read: IntervalSet,
    /// When any card was in the fleet.
    pub present: IntervalSet,
    /// When any card's activity was known.
    pub measured: IntervalSet,
    /// The slots that do not start on the hour.
    pub odd_slots: Vec<Millis>,
    /// Each set that some of it was judged by.
    pub thresholds: Vec<serde_json::Value>,
    /// The sources' own.
    pub warnings: Vec<Warning>,
    pub bytes: usize,
}

/// One pass over some time inside one UTC day.
pub struct Reading {
    pub excerpt: Excerpt,
    pub time: Interval,
    /// What the pass saw, which reaches beyond `time`.
    pub seen: Interval,
    /// From its first sample to its last.
    pub sampled: Interval,
    pub margin: Millis,
    pub has_roster: bool,
    pub thresholds: serde_json::Value,
    pub warnings: Vec<Warning>,
    /// Its source, and how far that is done with once this is stored.
    pub cursor: (String, Cursor),
}

pub struct Outcome {
    pub has_changed: bool,
    /// When something stored was kept because the reading knew less.
    pub passed_over: IntervalSet,
}

impl Store {
    pub fn days(&mut self) -> Result<Vec<Day>, StoreError> {
        self.read(|database| summaries(database, Interval::new(0, END_OF_TIME)))
    }

    /// `detail` says how much of a day is wanted, if anything.
    pub fn select(&mut self, detail: impl Fn(Interval) -> Option<Detail>) -> Result<Packed, StoreError> {
        let rows = self.read(|database| {
            let mut rows = Vec::new();
            for row in database.query("SELECT day FROM gputhrift_days ORDER BY day", &[])? {
                let day = row[0].integer()?;
                let Some(detail) = detail(Interval::new(day, day + DAY)) else { continue };
                rows.extend(parts(database, day, detail)?.map(|parts| (day, parts)));
            }
            Ok(rows)
        })?;
        Ok(Packed { rows, store: self.name.clone() })
    }

    /// Reads the day, splices and writes it as one writer, so that copies which run at once lose nothing of each other's.
    pub fn add(&mut self, reading: Reading) -> Result<Outcome, StoreError> {
        let Reading { excerpt, time, seen, sampled, margin, has_roster, thresholds, warnings, cursor } =
            reading;
        let start = time::floor(time.start, DAY);
        self.write(|database| {
            sources::advance(database, &cursor.0, cursor.1)?;
            let around = summaries(database, Interval::new(start - DAY - margin, start + DAY + margin))?;
            let read_before: IntervalSet = around.iter().flat_map(|day| day.read.iter()).collect();
            let measured: IntervalSet = around.iter().flat_map(|day| day.measured.iter()).collect();
            let lost = measured.intersection(&IntervalSet::from_iter([sampled]).gaps_in(seen));
            let lost = lost.iter().filter(|time| time.length() > LAST_SAMPLE).collect();
            let before =
                around.into_iter().find(|day| day.start == start).unwrap_or(Day { start, ..Day::default() });
            let stored = parts(database, start, Detail::Pieces)?;
            let old = stored.as_ref().map(|parts| codec::decode_whole(parts, start)).transpose()?;
            let standing = Standing {
                read_before: &read_before,
                read_now: seen,
                judged_now: time,
                lost,
                margin,
                has_roster,
            };
            let (excerpt, passed_over) = old.unwrap_or_default().splice(excerpt, &standing);
            let mut day = before.after(&excerpt, time, thresholds, warnings);
            let parts = codec::encode(excerpt, start);
            day.bytes = parts.iter().map(|part| part.bytes().len()).sum();
            let has_changed = stored.as_ref().map_or(!day.present.is_empty(), |stored| *stored != parts);
            if has_changed || day != before {
                database.query("DELETE FROM gputhrift_days WHERE day = $1", &[start.into()])?;
                let row: Vec<Value> =
                    [start.into(), Value::Text(codec::to_json(&day))].into_iter().chain(parts).collect();
                database.query("INSERT INTO gputhrift_days VALUES ($1, $2, $3, $4, $5, $6, $7)", &row)?;
            }
            Ok(Outcome { has_changed, passed_over })
        })
    }

    /// Removes the days that lie wholly in this time, and returns how many. Statements stay.
    pub fn remove(&mut self, time: Interval) -> Result<usize, StoreError> {
        let starts = [time.start.into(), (time.end - DAY).into()];
        self.write(|database| {
            let removed = database
                .query("DELETE FROM gputhrift_days WHERE day >= $1 AND day <= $2 RETURNING day", &starts)?;
            database.query("DELETE FROM gputhrift_notes WHERE day >= $1 AND day <= $2", &starts)?;
            database.shrink().map(|()| removed.len())
        })
    }
}

impl Day {
    pub fn time(&self) -> Interval {
        Interval::new(self.start, self.start + DAY)
    }

    fn after(
        &self,
        excerpt: &Excerpt,
        time: Interval,
        thresholds: serde_json::Value,
        mut warnings: Vec<Warning>,
    ) -> Self {
        let slots = excerpt.cards.iter().flat_map(|record| &record.hours).map(|hour| hour.slot);
        let odd_slots: std::collections::BTreeSet<Millis> = slots.filter(|slot| slot % HOUR != 0).collect();
        let is_all_new = self.read.iter().all(|read| time.intersect(read) == Some(read));
        let mut all_thresholds: Vec<_> = self.thresholds.iter().filter(|_| !is_all_new).cloned().collect();
        all_thresholds.extend((!all_thresholds.contains(&thresholds)).then_some(thresholds));
        // A server's warning differs in its counts from run to run, so the latest of each kind stands for the day.
        let earlier =
            self.warnings.iter().filter(|old| !is_all_new && warnings.iter().all(|new| new.code != old.code));
        warnings.extend(earlier.cloned().collect::<Vec<_>>());
        warnings.sort();
        Self {
            read: self.read.iter().chain([time]).collect(),
            present: excerpt.present(),
            measured: excerpt.cards.iter().flat_map(|record| record.measured.iter()).collect(),
            odd_slots: odd_slots.into_iter().collect(),
            thresholds: all_thresholds,
            warnings,
            ..*self
        }
    }
}

fn summaries(database: &mut dyn Database, starts: Interval) -> Result<Vec<Day>, StoreError> {
    let statement = "SELECT summary FROM gputhrift_days WHERE day >= $1 AND day < $2 ORDER BY day";
    database
        .query(statement, &[starts.start.into(), starts.end.into()])?
        .iter()
        .map(|row| codec::from_json(&row[0]))
        .collect()
}

fn parts(database: &mut dyn Database, day: Millis, detail: Detail) -> Result<Option<Row>, StoreError> {
    Ok(database
        .query(&format!("SELECT {} FROM gputhrift_days WHERE day = $1", detail.columns()), &[day.into()])?
        .pop())
}
