//! The SQLite backend. It uses a rollback journal, so that a reader needs no write permission on the folder.

use std::fs::{File, TryLockError};
use std::path::Path;

use rusqlite::types::{ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Access, Database, LONGEST_WAIT, Lock, Row, Value, log_statement};
use crate::error::{Cause, StoreError};

pub fn open(path: &Path, may_create: bool) -> Result<Box<dyn Database>, StoreError> {
    let path = std::path::absolute(path).map_err(|error| StoreError::refusal(Cause::InvalidPath(error)))?;
    if path.is_dir() {
        return Err(StoreError::refusal(Cause::IsFolder));
    }
    if !may_create && !path.exists() {
        return Err(StoreError::refusal(Cause::NoFile));
    }
    if !path.parent().is_some_and(Path::is_dir) {
        return Err(StoreError::refusal(Cause::NoFolder));
    }
    let create = if may_create { OpenFlags::SQLITE_OPEN_CREATE } else { OpenFlags::empty() };
    let mut connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | create)?;
    connection.busy_timeout(LONGEST_WAIT)?;
    connection.batch("PRAGMA synchronous = EXTRA")?;
    // These pragmas write to the file, so a reader must not run them.
    if may_create && connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0 {
        connection.batch("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    Ok(Box::new(connection))
}

impl Database for Connection {
    fn begin(&mut self, access: Access) -> Result<(), StoreError> {
        self.batch(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" })
    }

    /// SQLite has only one writer at a time.
    fn lock(&mut self, _name: &str) -> Result<(), StoreError> {
        Ok(())
    }

    fn as_time(&self, column: &str) -> String {
        format!("datetime({column} / 1000, 'unixepoch')")
    }

    fn batch(&mut self, statements: &str) -> Result<(), StoreError> {
        log_statement(statements);
        Ok(self.execute_batch(statements)?)
    }

    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>, StoreError> {
        log_statement(statement);
        let mut statement = self.prepare(&statement.replace('$', "?"))?;
        let columns = statement.column_count();
        let values = values.iter().map(|value| match value {
            Value::Integer(number) => number as &dyn ToSql,
            Value::Text(text) => text,
            Value::Bytes(bytes) => bytes,
        });
        let cell = |cell: ValueRef| match cell {
            ValueRef::Integer(number) => Value::Integer(number),
            ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
            other => Value::Bytes(other.as_blob().unwrap_or_default().to_vec()),
        };
        let rows = statement.query_map(rusqlite::params_from_iter(values), |row| {
            (0..columns).map(|column| row.get_ref(column).map(cell)).collect()
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn has_table(&mut self, name: &str) -> Result<bool, StoreError> {
        let tables = Database::query(self, "SELECT name FROM sqlite_master WHERE type = 'table'", &[])?;
        let has_it = tables.contains(&vec![name.into()]);
        if !has_it && !tables.is_empty() {
            return Err(StoreError::refusal(Cause::ForeignDatabase));
        }
        Ok(has_it)
    }

    fn allow_only_inserts(&mut self, table: &str) -> Result<(), StoreError> {
        ["UPDATE", "DELETE"].into_iter().try_for_each(|change| {
            self.batch(&format!(
                "CREATE TRIGGER {table}_refuse_{change} BEFORE {change} ON {table}
                BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
            ))
        })
    }

    /// Locks a separate file, because closing a second handle on the database file would release SQLite's locks.
    fn lock_reclaim(&mut self) -> Result<Option<Lock>, StoreError> {
        let path = format!("{}-reclaim.lock", self.path().unwrap_or_default());
        let failed = |source| StoreError::failure(Cause::LockFile { path: path.clone(), source });
        let file = File::open(&path).or_else(|_| File::create(&path)).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Some(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    fn shrink(&mut self) -> Result<(), StoreError> {
        Database::query(self, "PRAGMA incremental_vacuum", &[]).map(drop)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::refusal(Cause::NotADatabase(error)),
            Some(ErrorCode::DiskFull) => Self::failure(Cause::DiskFull(error.into())),
            Some(ErrorCode::DatabaseCorrupt) => Self::damaged(error),
            Some(ErrorCode::DatabaseBusy) => Self::failure(Cause::LockTimeout),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => Self::failure(Cause::FileAccess(error)),
            _ => Self::failure(Cause::Sqlite(error)),
        }
    }
}
