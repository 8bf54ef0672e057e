//! Formats 1 to 3 keep each day in one row. Such a day is read as it is, until a sync splits it into parts.

use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};

use crate::codec::{self, DayDetail};
use crate::database::{Database, Row, try_to_read};
use crate::error::StoreError;
use crate::groups::{NodeGroups, NodeList};
use crate::parts::{EncodedPart, PartKey};
use crate::split::SplitChunk;
use crate::store::Store;
use crate::summary::DaySummary;

/// The whole days that start in this time.
pub(crate) fn list(database: &mut dyn Database, starts: Interval) -> Result<Vec<Millis>, StoreError> {
    let statement = "SELECT day FROM gputhrift_days WHERE day >= $1 AND day < $2 ORDER BY day";
    database.query(statement, &[starts.start.into(), starts.end.into()])?.iter().map(|row| row[0].integer()).collect()
}

pub(crate) fn columns(database: &mut dyn Database, day: Millis, detail: DayDetail) -> Result<Option<Row>, StoreError> {
    Ok(database.query(&format!("SELECT {} FROM gputhrift_days WHERE day = $1", detail.columns()), &[day.into()])?.pop())
}

/// Returns whether there was such a day.
pub(crate) fn remove(database: &mut dyn Database, day: Millis) -> Result<bool, StoreError> {
    Ok(!database.query("DELETE FROM gputhrift_days WHERE day = $1 RETURNING day", &[day.into()])?.is_empty())
}

impl Store {
    /// The number of days that still have an older format.
    pub fn count_whole_days(&mut self) -> Result<usize, StoreError> {
        self.read(|database| Ok(list(database, Interval::new(0, END_OF_TIME))?.len()))
    }

    /// Splits the whole days in this time, newest first, and returns how many. Each day has its own transaction, so a
    /// migration that is killed loses only that day's work. A damaged day stays as it is.
    pub fn split_whole_days(&mut self, starts: Interval, catalog: &Catalog) -> Result<usize, StoreError> {
        let mut split = 0;
        for day in self.read(|database| list(database, starts))?.into_iter().rev() {
            split += usize::from(self.split_whole_day(day, catalog)?);
        }
        Ok(split)
    }

    fn split_whole_day(&mut self, day: Millis, catalog: &Catalog) -> Result<bool, StoreError> {
        // Nothing changes a whole day any more, so it can be decoded before other writers are locked out.
        let load = |database: &mut dyn Database| {
            let columns = DayDetail::Pieces.columns();
            let statement = format!("SELECT summary, {columns} FROM gputhrift_days WHERE day = $1");
            let Some(row) = database.query(&statement, &[day.into()])?.pop() else { return Ok(None) };
            let decoded = codec::decode_whole(&row[1..], day)?;
            decoded.check_rewritable(day)?;
            Ok(Some((codec::from_json::<DaySummary>(&row[0])?, decoded.chunk)))
        };
        let Some((summary, chunk)) = self.read(|database| try_to_read(database, load))?.flatten() else {
            return Ok(false);
        };
        self.write(|database| {
            // Another sync may have split the day in the meantime.
            if !remove(database, day)? {
                return Ok(false);
            }
            tracing::debug!(day, "splitting a day by groups of nodes");
            let groups = NodeGroups::assign(database, &NodeList::of(&chunk))?;
            let mut parts = SplitChunk::new(chunk, &groups);
            for group in parts.groups() {
                PartKey { day, group }.put(database, EncodedPart::new(summary.clone(), parts.take(group), catalog))?;
            }
            Ok(true)
        })
    }
}
