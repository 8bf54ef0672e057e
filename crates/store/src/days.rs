//! Lists, reads and removes the days of the ledger.

use gputhrift_model::time::{self, DAY, END_OF_TIME, Interval, Millis};

use crate::codec::DayDetail;
use crate::database::{Database, Row, Value, try_to_read};
use crate::error::StoreError;
use crate::groups::GroupId;
use crate::migrations::is_split;
use crate::parts::PartKey;
use crate::selection::PackedDays;
use crate::store::Store;
use crate::summary::{self, DaySummary};
use crate::totals::{DAILY_TABLE, HOURLY_TABLE};
use crate::whole_days;

const ALWAYS: Interval = Interval::new(0, END_OF_TIME);

/// Which groups of nodes are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Groups {
    All,
    One(GroupId),
}

/// One day of one group, as it is stored.
pub(crate) struct PackedPart {
    pub day: Millis,
    pub columns: Row,
}

impl Store {
    pub fn days(&mut self) -> Result<Vec<DaySummary>, StoreError> {
        self.read(|database| summary::of_days(database, ALWAYS))
    }

    /// The steps in which this time can be read: each group that has a part in it, with the common group first. While
    /// one of its days is not yet split, there is only one step.
    pub fn groups(&mut self, time: Interval) -> Result<Vec<Groups>, StoreError> {
        let starts = Interval::new(time.start - DAY + 1, time.end);
        self.read(|database| {
            if !is_split(database)? || !whole_days::list(database, starts)?.is_empty() {
                return Ok(vec![Groups::All]);
            }
            let statement =
                "SELECT DISTINCT group_id FROM gputhrift_parts WHERE day >= $1 AND day < $2 ORDER BY group_id";
            let rows = database.query(statement, &[starts.start.into(), starts.end.into()])?;
            rows.iter().map(|row| row[0].integer().map(Groups::One)).collect()
        })
    }

    /// `detail` says how much to read of each day. `None` skips the day.
    pub fn select(&mut self, detail: impl Fn(Interval) -> Option<DayDetail>) -> Result<PackedDays, StoreError> {
        self.select_groups(Groups::All, detail)
    }

    /// As [`Self::select`], for one of the steps that [`Self::groups`] returned.
    pub fn select_groups(
        &mut self,
        groups: Groups,
        detail: impl Fn(Interval) -> Option<DayDetail>,
    ) -> Result<PackedDays, StoreError> {
        let mut packed = PackedDays { rows: Vec::new(), damaged: Vec::new(), store: self.name.clone() };
        let mut add = |day: Millis, found: Option<Option<Row>>| match found {
            Some(columns) => packed.rows.extend(columns.map(|columns| PackedPart { day, columns })),
            None => packed.damaged.push(day),
        };
        let wanted = |day: Millis| Some((day, detail(Interval::new(day, day + DAY))?));
        self.read(|database| {
            if groups == Groups::All {
                for (day, detail) in whole_days::list(database, ALWAYS)?.into_iter().filter_map(wanted) {
                    add(day, try_to_read(database, |database| whole_days::columns(database, day, detail))?);
                }
            }
            for (day, detail) in split_days(database, groups)?.into_iter().filter_map(wanted) {
                let parts = match groups {
                    Groups::All => PartKey::of_day(database, day)?,
                    Groups::One(group) => vec![PartKey { day, group }],
                };
                for part in parts {
                    add(day, try_to_read(database, |database| part.columns(database, detail))?);
                }
            }
            Ok(())
        })?;
        packed.rows.sort_by_key(|part| part.day);
        Ok(packed)
    }

    /// Removes the days that lie wholly in this time, and returns how many. Statements stay.
    pub fn remove(&mut self, time: Interval) -> Result<usize, StoreError> {
        let starts = Interval::new(time.start, time.end - DAY + 1);
        let count_in = |database: &mut dyn Database, table: &str| {
            let statement = format!("SELECT count(DISTINCT day) FROM {table} WHERE day >= $1 AND day < $2");
            Ok::<_, StoreError>(database.query(&statement, &bounds(starts))?[0][0].integer()? as usize)
        };
        let count_days = |database: &mut dyn Database| {
            let split = if is_split(database)? { count_in(database, "gputhrift_parts")? } else { 0 };
            Ok::<_, StoreError>(split + count_in(database, "gputhrift_days")?)
        };
        // Most syncs have nothing to remove, and should not wait for the other writers.
        if self.read(|database| Ok(count_days(database)? + count_in(database, "gputhrift_notes")?))? == 0 {
            return Ok(0);
        }
        self.write(|database| {
            let removed = count_days(database)?;
            remove_hours(database, starts)?;
            database.query("DELETE FROM gputhrift_notes WHERE day >= $1 AND day < $2", &bounds(starts))?;
            database.shrink().map(|()| removed)
        })
    }
}

fn bounds(time: Interval) -> [Value; 2] {
    [time.start.into(), time.end.into()]
}

/// The days on which these groups have a part.
fn split_days(database: &mut dyn Database, groups: Groups) -> Result<Vec<Millis>, StoreError> {
    let rows = match groups {
        _ if !is_split(database)? => Vec::new(),
        Groups::All => database.query("SELECT DISTINCT day FROM gputhrift_parts ORDER BY day", &[])?,
        Groups::One(group) => {
            database.query("SELECT day FROM gputhrift_parts WHERE group_id = $1 ORDER BY day", &[group.into()])?
        }
    };
    rows.iter().map(|row| row[0].integer()).collect()
}

/// Removes the ledger's days that start in this time, and all that is derived from them.
pub(crate) fn remove_hours(database: &mut dyn Database, starts: Interval) -> Result<(), StoreError> {
    database.query("DELETE FROM gputhrift_days WHERE day >= $1 AND day < $2", &bounds(starts))?;
    if !is_split(database)? {
        return Ok(());
    }
    let [first, end] = [starts.start, starts.end].map(|at| time::floor(at + DAY - 1, DAY));
    for (table, start) in [
        ("gputhrift_parts", "day"),
        ("gputhrift_summaries", "day"),
        ("gputhrift_readings", "day"),
        (HOURLY_TABLE, "start_ms"),
        (DAILY_TABLE, "start_ms"),
    ] {
        let statement = format!("DELETE FROM {table} WHERE {start} >= $1 AND {start} < $2");
        database.query(&statement, &[first.into(), end.into()])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
