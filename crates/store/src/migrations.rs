//! The tables, as the steps that lead to them. A released step never changes; a new format adds one.

use crate::Store;
use crate::database::Database;
use crate::error::StoreError;

const STEPS: [&str; 2] = ["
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
    );", "
    CREATE TABLE gputhrift_reclaim (name TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE gputhrift_desk (name TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE gputhrift_log (
        day BIGINT NOT NULL, number BIGINT PRIMARY KEY, entry TEXT NOT NULL
    );
    CREATE INDEX gputhrift_log_by_day ON gputhrift_log (day);"];

/// The format that added reclaim's tables, and the server's.
pub const WITH_RECLAIM: usize = 2;
/// A reader takes a store from this format on as it is, so that it needs no right to write.
const READ_AS_IT_IS: usize = 1;

/// All but the format's own. Each has few rows for one value of its first column, and the format that added it.
pub const TABLES: [(&str, &str, usize); 7] = [
    ("gputhrift_days", "day", 1),
    ("gputhrift_cursors", "source", 1),
    ("gputhrift_notes", "day", 1),
    ("gputhrift_months", "closed", 1),
    ("gputhrift_reclaim", "name", WITH_RECLAIM),
    ("gputhrift_log", "day", WITH_RECLAIM),
    ("gputhrift_desk", "name", WITH_RECLAIM),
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
        self.format = self.read(version)?;
        if self.format == FORMAT || !may_create && self.format >= READ_AS_IT_IS {
            return Ok(());
        }
        self.format = FORMAT;
        self.transaction(true, |database| {
            // Another copy may have got there first.
            let from = version(database)?;
            STEPS[from..].iter().try_for_each(|step| database.batch(step))?;
            if from < WITH_RECLAIM {
                database.allow_only_inserts("gputhrift_log")?;
            }
            database.query("UPDATE gputhrift_format SET version = $1", &[(FORMAT as i64).into()]).map(drop)
        })
    }
}
