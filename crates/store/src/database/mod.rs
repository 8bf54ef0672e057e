//! The interface to SQLite and PostgreSQL. Both run the same SQL, with `$1` as the placeholder for a value.

pub mod postgres;
pub mod sqlite;
mod tls;

use std::time::Duration;

use crate::error::StoreError;

/// How long a writer waits for another writer to finish.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// How many rows one statement reads by key, or inserts. Both databases limit the number of values.
const BATCH: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Other shared writers may run too, so the transaction must [lock](Database::lock) what it changes.
    Shared,
    /// No other writer runs.
    Exclusive,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

pub type Row = Vec<Value>;

/// The locked file, or `None` if the database connection holds the lock.
pub type Lock = Option<std::fs::File>;

pub trait Database: Send {
    /// Starts a transaction. A writer waits for the writers that exclude it.
    fn begin(&mut self, access: Access) -> Result<(), StoreError>;
    /// Waits until no other transaction holds this name, and holds it until this transaction ends.
    fn lock(&mut self, name: &str) -> Result<(), StoreError>;
    /// The SQL that turns a column of milliseconds since 1970 into this database's usual form of a time.
    fn as_time(&self, column: &str) -> String;
    fn batch(&mut self, statements: &str) -> Result<(), StoreError>;
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>, StoreError>;
    fn has_table(&mut self, name: &str) -> Result<bool, StoreError>;
    fn allow_only_inserts(&mut self, table: &str) -> Result<(), StoreError>;
    /// Returns `None` while another process has the lock. The lock is released when the result and this connection
    /// are dropped, or when the process dies.
    fn lock_reclaim(&mut self) -> Result<Option<Lock>, StoreError>;
    /// Frees the disk space of deleted rows, if the database does not do that by itself.
    fn shrink(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

pub fn transaction<T>(
    database: &mut dyn Database,
    access: Access,
    work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    // SQLite refuses to commit after it has found a damaged page, even if nothing was written.
    let end = if access == Access::Read { "ROLLBACK" } else { "COMMIT" };
    let result =
        database.begin(access).and_then(|()| work(database)).and_then(|value| database.batch(end).map(|()| value));
    if result.is_err() {
        // If this fails too, the connection is lost, and the database rolls back by itself.
        _ = database.batch("ROLLBACK");
    }
    result
}

/// Returns `None` if `read` finds damage. The transaction can continue, which PostgreSQL allows only after a savepoint.
pub fn try_to_read<T>(
    database: &mut dyn Database,
    read: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
) -> Result<Option<T>, StoreError> {
    database.batch("SAVEPOINT reading")?;
    let found = match read(database) {
        Err(error) if error.is_damage() => None,
        result => Some(result?),
    };
    database.batch(if found.is_some() { "RELEASE reading" } else { "ROLLBACK TO reading; RELEASE reading" })?;
    Ok(found)
}

/// Such as `$2, $3, $4`.
pub fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
}

/// `statement` ends with the column that must have one of the `values`.
pub fn select_any_of(database: &mut dyn Database, statement: &str, values: Row) -> Result<Vec<Row>, StoreError> {
    let mut rows = Vec::new();
    for batch in values.chunks(BATCH) {
        rows.extend(database.query(&format!("{statement} IN ({})", placeholders(1, batch.len())), batch)?);
    }
    Ok(rows)
}

/// `on_conflict` is empty, or that clause of the statement.
pub fn insert_rows(
    database: &mut dyn Database,
    table: &str,
    rows: Vec<Row>,
    on_conflict: &str,
) -> Result<(), StoreError> {
    let width = rows.first().map_or(0, Vec::len);
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let values: Row = rows.by_ref().take(BATCH).flatten().collect();
        let starts = (0..values.len()).step_by(width);
        let tuples: Vec<String> = starts.map(|start| format!("({})", placeholders(start + 1, width))).collect();
        database.query(&format!("INSERT INTO {table} VALUES {} {on_conflict}", tuples.join(", ")), &values)?;
    }
    Ok(())
}

/// PostgreSQL's text cannot hold the character NUL.
pub fn plain_text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Values are always bound to placeholders, so the log never shows them.
fn log_statement(sql: &str) {
    tracing::debug!(sql, "running a SQL statement");
}

impl Value {
    pub fn integer(&self) -> Result<i64, StoreError> {
        match self {
            Self::Integer(number) => Ok(*number),
            _ => Err(StoreError::damaged("an integer column holds a value of another type")),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Integer(_) => &[],
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}
