//! Finds the rows that cannot be read back. Each is reported and skipped, so that it does not block the others.

use gputhrift_model::time::{self, DAY, Interval, Millis, utc_date};

use crate::codec::{self, DayDetail};
use crate::cursors::SyncCursor;
use crate::daily_notes::{BILL, SERVING};
use crate::database::{Database, Row, Value, placeholders, try_to_read};
use crate::days::Groups;
use crate::error::StoreError;
use crate::migrations::{TABLES, supported_format};
use crate::shards::Shard;
use crate::store::Store;
use crate::summary::{self, DaySummary};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DamageReport {
    /// The start of each UTC day of which some or all hours cannot be read.
    pub days: Vec<Millis>,
    /// A description of each other damaged row.
    pub records: Vec<String>,
}

impl DamageReport {
    /// Returns the intact rows of a table that have this key, and records the damaged ones.
    pub(crate) fn intact_rows(
        &mut self,
        database: &mut dyn Database,
        (table, columns): (&str, &str),
        key: &[Value],
    ) -> Result<Vec<Row>, StoreError> {
        let statement = format!("SELECT * FROM {table} WHERE ({columns}) = ({})", placeholders(1, key.len()));
        let rows = try_to_read(database, |database| database.query(&statement, key))?;
        let found = rows.as_ref().map(Vec::len);
        let mut intact = Vec::new();
        let mut source = None;
        for row in rows.unwrap_or_default() {
            match check(table, &row) {
                Ok(()) => intact.push(row),
                Err(error) if error.is_damage() => source = row.get(1).cloned(),
                Err(error) => return Err(error),
            }
        }
        if found != Some(intact.len()) {
            match (table, &key[0]) {
                ("gputhrift_days" | "gputhrift_parts" | "gputhrift_summaries", &Value::Integer(day)) => {
                    if let Err(position) = self.days.binary_search(&day) {
                        self.days.insert(position, day);
                    }
                }
                ("gputhrift_notes", &Value::Integer(day)) if source == Some(BILL.0.into()) => {
                    self.records.push(format!("the bill of {}", utc_date(day)));
                }
                ("gputhrift_notes", &Value::Integer(day)) if source == Some(SERVING.0.into()) => {
                    self.records.push(format!("the metrics of model servers of {}", utc_date(day)));
                }
                ("gputhrift_notes", &Value::Integer(day)) => {
                    self.records.push(format!("the list of jobs and pods that was saved on {}", utc_date(day)));
                }
                ("gputhrift_months", &Value::Integer(closed)) => {
                    self.records.push(format!("the statement of the month that was closed on {}", utc_date(closed)));
                }
                ("gputhrift_cursors", _) => self.records.push("the record of how far a source was read".to_owned()),
                _ => self.records.push(format!("a row of the table {table}")),
            }
        }
        Ok(intact)
    }
}

fn check(table: &str, row: &Row) -> Result<(), StoreError> {
    match table {
        "gputhrift_days" => _ = codec::from_json::<DaySummary>(&row[1])?,
        "gputhrift_summaries" => _ = codec::from_json::<DaySummary>(&row[2])?,
        "gputhrift_cursors" => _ = codec::from_json::<SyncCursor>(&row[1])?,
        _ => {}
    }
    if matches!(table, "gputhrift_days" | "gputhrift_parts") {
        return codec::decode_whole(&row[2..], row[0].integer()?).map(drop);
    }
    for cell in row.iter().filter(|cell| matches!(cell, Value::Bytes(_))) {
        codec::decompressed(cell)?;
    }
    Ok(())
}

impl Store {
    /// Reads and checks every compressed row, and every cursor.
    pub fn damage(&mut self) -> Result<DamageReport, StoreError> {
        let mut damage = DamageReport::default();
        let format = self.read(supported_format)?;
        for (table, columns, _) in TABLES.into_iter().filter(|&(table, _, since)| since <= format && is_checked(table))
        {
            let statement = format!("SELECT DISTINCT {columns} FROM {table} ORDER BY {columns}");
            // A transaction for each key, so that a sync does not wait for the whole check.
            for key in self.read(|database| database.query(&statement, &[]))? {
                self.read(|database| damage.intact_rows(database, (table, columns), &key))?;
            }
        }
        Ok(damage)
    }

    /// Whether some of what this shard stores cannot be read, on the UTC day that holds this moment.
    pub fn is_damaged(&mut self, at: Millis, shard: Shard) -> Result<bool, StoreError> {
        let start = time::floor(at, DAY);
        let day = Interval::new(start, start + DAY);
        if self.read(|database| summary::of_days(database, day))?.iter().any(|day| day.is_damaged) {
            return Ok(true);
        }
        for groups in self.groups(day)? {
            if matches!(groups, Groups::One(group) if !shard.owns(group)) {
                continue;
            }
            let packed = self.select_groups(groups, |time| (time == day).then_some(DayDetail::Pieces))?;
            if !packed.unpack()?.damaged.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_checked(table: &str) -> bool {
    let name = table.trim_start_matches("gputhrift_");
    ["days", "parts", "summaries", "notes", "months", "cursors"].contains(&name)
}
