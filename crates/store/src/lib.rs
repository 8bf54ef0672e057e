//! Keeps the ledger in SQLite or PostgreSQL. Internal to gputhrift.
//!
//! The unit is a UTC day: one row, with the day's excerpt in compressed parts. Every change is one transaction, and
//! writers take turns.

mod codec;
mod copy;
mod database;
mod days;
mod desk;
mod error;
mod migrations;
mod months;
mod reclaim;
mod selection;
mod sources;

use std::path::PathBuf;

pub use codec::Detail;
pub use days::{Day, Outcome, Reading};
pub use error::StoreError;
pub use migrations::FORMAT;
pub use months::ClosedMonth;
pub use reclaim::Turn;
pub use selection::{Packed, Selection};
pub use sources::{Cursor, Notes};

use self::database::{Database, postgres, sqlite};

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres { url: String, password: Option<String> },
}

pub struct Store {
    database: Box<dyn Database>,
    /// Without any secret.
    pub name: String,
    pub format: usize,
}

impl Location {
    /// A URL, or else a path.
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self::Postgres { url: text.to_owned(), password: None })
            }
            Some(("sqlite", path)) if !path.is_empty() => Ok(Self::Sqlite(path.into())),
            None if !text.is_empty() => Ok(Self::Sqlite(text.into())),
            _ => {
                Err("a store is the path of a SQLite file, or a URL such as postgresql://user@host/database"
                    .to_owned())
            }
        }
    }
}

impl Store {
    /// One that exists, in the format that it has.
    pub fn open(location: &Location) -> Result<Self, StoreError> {
        Self::connect(location, false)
    }

    /// An older format is brought up to date.
    pub fn open_or_create(location: &Location) -> Result<Self, StoreError> {
        Self::connect(location, true)
    }

    fn connect(location: &Location, may_create: bool) -> Result<Self, StoreError> {
        let mut store = match location {
            Location::Sqlite(path) => Self {
                database: sqlite::open(path, may_create)?,
                name: path.display().to_string(),
                format: 0,
            },
            Location::Postgres { url, password } => postgres::connect(url, password.as_deref())?,
        };
        store.migrate(may_create)?;
        Ok(store)
    }

    /// All of `work` sees one state of the store.
    fn read<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.transaction(false, work)
    }

    /// All of `work` happens, or none.
    fn write<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.transaction(true, |database| {
            migrations::refuse_a_newer_format(database).and_then(|_| work(database))
        })
    }

    fn transaction<T>(
        &mut self,
        writes: bool,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let database = self.database.as_mut();
        let done = database
            .begin(writes)
            .and_then(|()| work(database))
            .and_then(|done| database.batch("COMMIT").map(|()| done));
        if done.is_err() {
            // A database that cannot be told drops the transaction itself.
            _ = database.batch("ROLLBACK");
        }
        done.map_err(|error| error.at(&self.name))
    }
}
