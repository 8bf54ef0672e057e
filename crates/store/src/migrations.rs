//! The tables, as the steps that lead to them. A released step never changes; a new format adds one.

use crate::Store;
use crate::database::Database;
use crate::error::StoreError;

const STEPS: [&str; 1] = ["
    CREATE TABLE gputhrift_format (version BIGINT NOT NULL);
    INSERT INTO gputhrift_format VALUES (0);
    CREATE TABLE gputhrift_days (
        day BIGINT PRIMARY KEY, summary TEXT NOT NULL,
        names BYTEA NOT NULL, times BYTEA NOT NULL, hours BYTEA NOT NULL, signals BYTEA NOT NULL, pieces BYTEA NOT NULL
    );
    CREATE TABLE gputhrift_cursors (source TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE gputhrift_notes (day BIGINT NOT NULL, source TEXT NOT NULL, notes BYTEA NOT NULL, PRIMARY KEY (day, source));
    CREATE TABLE gputhrift_months (
        closed BIGINT NOT NULL, month TEXT NOT NULL, reopened BIGINT NOT NULL, statement BYTEA NOT NULL, documents BYTEA NOT NULL,
        PRIMARY KEY (closed, month)
    );"];

/// All but the format's own. Each has few rows for one value of its first column.
pub const TABLES: [(&str, &str); 4] = [
    ("gputhrift_days", "day"),
    ("gputhrift_cursors", "source"),
    ("gputhrift_notes", "day"),
    ("gputhrift_months", "closed"),
];

pub const FORMAT: usize = STEPS.len();

/// Returns the store's format.
pub fn refuse_a_newer_format(database: &mut dyn Database) -> Result<usize, StoreError> {
    let rows = database.query("SELECT version FROM gputhrift_format", &[])?;
    let version = rows.first().ok_or_else(|| StoreError::damaged("it has no format"))?[0].integer()? as usize;
    if version > FORMAT {
        return Err(StoreError::refusal(format!(
            "a newer gputhrift wrote it in format {version}, and this one reads up to {FORMAT}; upgrade gputhrift. It was not changed"
        )));
    }
    Ok(version)
}

impl Store {
    pub(crate) fn migrate(&mut self, may_create: bool) -> Result<(), StoreError> {
        let version = |database: &mut dyn Database| match database.has_table("gputhrift_format")? {
            true => refuse_a_newer_format(database),
            false if may_create => Ok(0),
            false => Err(StoreError::refusal("it holds no store; `gputhrift sync` makes one")),
        };
        if self.read(version)? == FORMAT {
            return Ok(());
        }
        // Another copy may have got there first.
        self.transaction(true, |database| {
            STEPS[version(database)?..].iter().try_for_each(|step| database.batch(step))?;
            database.query("UPDATE gputhrift_format SET version = $1", &[(FORMAT as i64).into()]).map(drop)
        })
    }
}
