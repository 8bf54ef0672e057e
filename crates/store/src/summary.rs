//! What is known about the stored days without decoding them.

use std::collections::BTreeSet;

use gputhrift_ledger::LedgerChunk;
use gputhrift_model::time::{DAY, HOUR, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::warning::Warning;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::database::{Database, Row, Value, try_to_read};
use crate::error::StoreError;
use crate::groups::GroupId;
use crate::migrations::is_split;

/// A shorter silence, such as a restart of an exporter or a server, is not reported as a gap.
pub(crate) const SHORTEST_GAP: Millis = 15 * MINUTE;

/// Describes one part, or all parts of a day together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DaySummary {
    pub start: Millis,
    /// The time for which the sources were queried, whether or not they had data.
    pub read: IntervalSet,
    /// When any GPU was in the fleet.
    pub present: IntervalSet,
    /// When any GPU's activity was known.
    pub measured: IntervalSet,
    /// The slots that do not start on the hour.
    pub odd_slots: Vec<Millis>,
    /// Each set of thresholds that classified a part of the day.
    pub thresholds: Vec<serde_json::Value>,
    /// The warnings that the sources gave.
    pub warnings: Vec<Warning>,
    pub bytes: usize,
    /// The day has no sample, and no run starts or ends in it. A wrong clock could have created such a day.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_quiet: bool,
    /// The stored summary cannot be read, so only `start` is known.
    #[serde(skip)]
    pub is_damaged: bool,
}

impl DaySummary {
    pub fn time(&self) -> Interval {
        Interval::new(self.start, self.start + DAY)
    }

    /// Returns the summary after an update that covers `time`.
    pub(crate) fn after(&self, time: Interval, thresholds: serde_json::Value, mut warnings: Vec<Warning>) -> Self {
        let is_all_new = self.read.iter().all(|read| time.intersect(read) == Some(read));
        let mut all_thresholds: Vec<_> = self.thresholds.iter().filter(|_| !is_all_new).cloned().collect();
        if !all_thresholds.contains(&thresholds) {
            all_thresholds.push(thresholds);
        }
        // A server's warning differs in its counts from run to run, so the latest of each kind stands for the day.
        let earlier = self.warnings.iter().filter(|old| !is_all_new && warnings.iter().all(|new| new.code != old.code));
        warnings.extend(earlier.cloned().collect::<Vec<_>>());
        warnings.sort();
        Self { read: self.read.iter().chain([time]).collect(), thresholds: all_thresholds, warnings, ..self.clone() }
    }

    fn damaged(start: Millis) -> Self {
        Self { start, is_damaged: true, ..Self::default() }
    }

    /// Adds another part of the same day.
    fn absorb(&mut self, other: &mut Self) {
        if self.is_damaged || other.is_damaged {
            *self = Self::damaged(self.start);
            return;
        }
        self.read = self.read.union(&other.read);
        self.present = self.present.union(&other.present);
        self.measured = self.measured.union(&other.measured);
        self.odd_slots.append(&mut other.odd_slots);
        self.odd_slots.sort_unstable();
        self.odd_slots.dedup();
        other.thresholds.retain(|used| !self.thresholds.contains(used));
        self.thresholds.append(&mut other.thresholds);
        self.warnings.append(&mut other.warnings);
        self.warnings.sort();
        self.warnings.dedup();
        self.bytes += other.bytes;
        self.is_quiet &= other.is_quiet;
    }

    /// Encodes the records of the day. Returns the updated summary and the compressed parts.
    pub(crate) fn encode(mut self, chunk: LedgerChunk) -> (Self, Row) {
        let slots = chunk.cards.iter().flat_map(|record| &record.hours).map(|hour| hour.slot);
        let odd_slots: BTreeSet<Millis> = slots.filter(|slot| slot % HOUR != 0).collect();
        self.odd_slots = odd_slots.into_iter().collect();
        self.present = chunk.present();
        self.measured = chunk.cards.iter().flat_map(|record| record.measured.iter()).collect();
        // A virtual machine has no times, and is stored only for a window that the user gave.
        let has_event = chunk.roster.runs.iter().any(|run| {
            run.start.is_none_or(|at| self.time().contains(at)) || run.end.is_some_and(|at| self.time().contains(at))
        });
        self.is_quiet = self.measured.is_empty() && !has_event;
        let parts = codec::encode(chunk, self.start);
        self.bytes = parts.iter().map(|part| part.bytes().len()).sum();
        (self, parts)
    }
}

/// One summary for each day that starts in this time.
pub(crate) fn of_days(database: &mut dyn Database, starts: Interval) -> Result<Vec<DaySummary>, StoreError> {
    let mut days = read(database, "gputhrift_days", "CAST(0 AS BIGINT)", "", starts)?;
    if is_split(database)? {
        let bytes = "CAST(sum(bytes) AS BIGINT)";
        days.extend(read(database, "gputhrift_summaries", bytes, "GROUP BY day, summary", starts)?);
    }
    days.sort_by_key(|day| day.start);
    days.dedup_by(|part, day| {
        let is_same = part.start == day.start;
        if is_same {
            day.absorb(part);
        }
        is_same
    });
    Ok(days)
}

/// The summaries of one group's parts that start in this time.
pub(crate) fn of_group(
    database: &mut dyn Database,
    group: GroupId,
    starts: Interval,
) -> Result<Vec<DaySummary>, StoreError> {
    read(database, "gputhrift_summaries", "bytes", &format!("AND group_id = {group}"), starts)
}

/// `bytes` is the SQL for the size that a summary lacks, and `more` goes on after the condition on the days.
fn read(
    database: &mut dyn Database,
    table: &str,
    bytes: &str,
    more: &str,
    starts: Interval,
) -> Result<Vec<DaySummary>, StoreError> {
    let within = format!("FROM {table} WHERE day >= $1 AND day < $2");
    let bounds = |starts: Interval| -> [Value; 2] { [starts.start.into(), starts.end.into()] };
    let decode = |row: &Row| {
        let (start, bytes) = (row[0].integer()?, row[2].integer()? as usize);
        let summary = codec::from_json::<DaySummary>(&row[1]);
        Ok(summary.map_or(DaySummary::damaged(start), |part| DaySummary { bytes: part.bytes + bytes, ..part }))
    };
    let select = |database: &mut dyn Database, starts: Interval| {
        let statement = format!("SELECT day, summary, {bytes} {within} {more} ORDER BY day");
        database.query(&statement, &bounds(starts))?.iter().map(decode).collect::<Result<Vec<_>, StoreError>>()
    };
    if let Some(days) = try_to_read(database, |database| select(database, starts))? {
        return Ok(days);
    }
    // The index still lists a day whose page is lost.
    let mut days = Vec::new();
    for row in database.query(&format!("SELECT DISTINCT day {within} ORDER BY day"), &bounds(starts))? {
        let start = row[0].integer()?;
        let day = try_to_read(database, |database| select(database, Interval::new(start, start + 1)))?;
        days.extend(day.unwrap_or_else(|| vec![DaySummary::damaged(start)]));
    }
    Ok(days)
}

/// The times without telemetry for any GPU, between the first sample and the end of what was read.
pub fn telemetry_gaps(days: &[DaySummary]) -> IntervalSet {
    let measured: IntervalSet = days.iter().flat_map(|day| day.measured.iter()).collect();
    let read = days.last().and_then(|day| day.read.hull());
    let all = measured.hull().zip(read).map(|(measured, read)| Interval::new(measured.start, read.end));
    measured.gaps_in(all.unwrap_or_default()).iter().filter(|gap| gap.length() >= SHORTEST_GAP).collect()
}

/// From the first stored moment to the last. A day with a damaged summary counts as 24 hours.
pub fn extent(days: &[DaySummary]) -> Option<Interval> {
    days.iter()
        .filter_map(|day| if day.is_damaged { Some(day.time()) } else { day.present.hull() })
        .reduce(Interval::hull)
}

/// The start of the latest `count` days that have samples or jobs, or 0 if there are fewer. It does not depend on the
/// clock.
pub fn start_of_latest(days: &[DaySummary], count: usize) -> Millis {
    let mut latest = days.iter().rev().filter(|day| !day.is_quiet && !day.present.is_empty());
    latest.nth(count - 1).map_or(0, |day| day.start)
}
