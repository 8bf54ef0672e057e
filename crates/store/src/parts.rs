//! A part is one UTC day of one group of nodes. It has a row of compressed columns, a summary, and its SQL totals.

use gputhrift_ledger::LedgerChunk;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{Interval, Millis};

use crate::codec::{self, DayDetail, DecodedDay};
use crate::database::{Database, Row, Value, try_to_read};
use crate::error::StoreError;
use crate::groups::GroupId;
use crate::summary::{self, DaySummary};
use crate::totals::Totals;

#[derive(Clone, Copy)]
pub(crate) struct PartKey {
    pub day: Millis,
    pub group: GroupId,
}

pub(crate) enum StoredPart {
    Missing,
    Damaged,
    Intact(Box<IntactPart>),
}

pub(crate) struct IntactPart {
    pub summary: DaySummary,
    pub columns: Row,
    pub decoded: DecodedDay,
}

/// A part that is ready to be written.
pub(crate) struct EncodedPart {
    pub summary: DaySummary,
    pub columns: Row,
    totals: Totals,
}

impl EncodedPart {
    pub fn new(summary: DaySummary, chunk: LedgerChunk, catalog: &Catalog) -> Self {
        let totals = Totals::of(&chunk, catalog);
        let (summary, columns) = summary.encode(chunk);
        Self { summary, columns, totals }
    }
}

impl PartKey {
    /// The day's parts, in the order of their groups.
    pub fn of_day(database: &mut dyn Database, day: Millis) -> Result<Vec<Self>, StoreError> {
        let statement = "SELECT group_id FROM gputhrift_parts WHERE day = $1 ORDER BY group_id";
        let rows = database.query(statement, &[day.into()])?;
        rows.iter().map(|row| Ok(Self { day, group: row[0].integer()? })).collect()
    }

    fn values(self) -> [Value; 2] {
        [self.day.into(), self.group.into()]
    }

    pub fn lock(self, database: &mut dyn Database) -> Result<(), StoreError> {
        database.lock(&format!("part {} {}", self.day, self.group))
    }

    pub fn columns(self, database: &mut dyn Database, detail: DayDetail) -> Result<Option<Row>, StoreError> {
        let statement = format!("SELECT {} FROM gputhrift_parts WHERE day = $1 AND group_id = $2", detail.columns());
        Ok(database.query(&statement, &self.values())?.pop())
    }

    pub fn load(self, database: &mut dyn Database) -> Result<StoredPart, StoreError> {
        let found = try_to_read(database, |database| {
            let summary = summary::of_group(database, self.group, Interval::new(self.day, self.day + 1))?.pop();
            match (summary, self.columns(database, DayDetail::Pieces)?) {
                (None, None) => Ok(StoredPart::Missing),
                (Some(summary), Some(columns)) if !summary.is_damaged => {
                    let decoded = codec::decode_whole(&columns, self.day)?;
                    Ok(StoredPart::Intact(Box::new(IntactPart { summary, columns, decoded })))
                }
                _ => Ok(StoredPart::Damaged),
            }
        })?;
        Ok(found.unwrap_or(StoredPart::Damaged))
    }

    pub fn put(self, database: &mut dyn Database, part: EncodedPart) -> Result<(), StoreError> {
        self.put_summary(database, &part.summary)?;
        database.query("DELETE FROM gputhrift_parts WHERE day = $1 AND group_id = $2", &self.values())?;
        let row: Row = self.values().into_iter().chain(part.columns).collect();
        database.query("INSERT INTO gputhrift_parts VALUES ($1, $2, $3, $4, $5, $6, $7)", &row)?;
        part.totals.put(database, self)
    }

    /// The size has its own column. Without it, most of a day's summaries are equal, and are read only once.
    pub fn put_summary(self, database: &mut dyn Database, summary: &DaySummary) -> Result<(), StoreError> {
        let text = Value::Text(codec::to_json(&DaySummary { bytes: 0, ..summary.clone() }));
        let row: Row = self.values().into_iter().chain([text, (summary.bytes as i64).into()]).collect();
        database.query("DELETE FROM gputhrift_summaries WHERE day = $1 AND group_id = $2", &self.values())?;
        database.query("INSERT INTO gputhrift_summaries VALUES ($1, $2, $3, $4)", &row).map(drop)
    }

    pub fn remove(self, database: &mut dyn Database) -> Result<(), StoreError> {
        for table in ["gputhrift_parts", "gputhrift_summaries"] {
            database.query(&format!("DELETE FROM {table} WHERE day = $1 AND group_id = $2"), &self.values())?;
        }
        Totals::default().put(database, self)
    }
}
