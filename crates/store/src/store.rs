//! Opens a store, and runs its transactions.

use std::path::PathBuf;
use std::time::Duration;

use crate::database::{Access, Database, postgres, sqlite, transaction};
use crate::error::{Cause, StoreError};
use crate::migrations;
use crate::settings::StoreSettings;

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres { url: String, password: Option<String>, timeout: Duration },
}

pub struct Store {
    pub(crate) database: Box<dyn Database>,
    /// The path or the address, without any password.
    pub name: String,
    pub format: usize,
}

impl Location {
    /// Accepts a URL or a path.
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                let timeout = Duration::from_secs_f64(StoreSettings::USUAL_TIMEOUT_SECONDS);
                Ok(Self::Postgres { url: text.to_owned(), password: None, timeout })
            }
            Some(("sqlite", path)) if !path.is_empty() => Ok(Self::Sqlite(path.into())),
            None if !text.is_empty() => Ok(Self::Sqlite(text.into())),
            _ => Err(StoreError::refusal(Cause::InvalidLocation)),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Sqlite(path) => path.display().to_string(),
            Self::Postgres { url, .. } => postgres::public_name(url),
        }
    }
}

impl Store {
    /// Opens a store that exists, and leaves its format as it is.
    pub fn open(location: &Location) -> Result<Self, StoreError> {
        Self::connect(location, false)
    }

    /// Opens or creates a store, and migrates it to the current format.
    pub fn open_or_create(location: &Location) -> Result<Self, StoreError> {
        Self::connect(location, true)
    }

    fn connect(location: &Location, may_create: bool) -> Result<Self, StoreError> {
        let name = location.name();
        tracing::debug!(store = name, may_create, "opening the store");
        let database = match location {
            Location::Sqlite(path) => sqlite::open(path, may_create),
            Location::Postgres { url, password, timeout } => postgres::connect(url, password.as_deref(), *timeout),
        };
        let mut database = database.map_err(|error| error.at(&name))?;
        let format = migrations::prepare(database.as_mut(), may_create).map_err(|error| error.at(&name))?;
        Ok(Self { database, name, format })
    }

    /// Runs `work` on one consistent snapshot of the store.
    pub(crate) fn read<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        transaction(self.database.as_mut(), Access::Read, work).map_err(|error| error.at(&self.name))
    }

    /// Runs `work` atomically, while no other writer runs.
    pub(crate) fn write<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.write_with(Access::Exclusive, work)
    }

    /// Runs `work` atomically, beside other writers. It must lock what it changes.
    pub(crate) fn write_shared<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.write_with(Access::Shared, work)
    }

    /// Runs `work` atomically, beside the writers that lock other names.
    pub(crate) fn write_locking<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.write_shared(|database| database.lock(name).and_then(|()| work(database)))
    }

    fn write_with<T>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut dyn Database) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let result = transaction(self.database.as_mut(), access, |database| {
            // A newer program may have migrated the store since it was opened.
            migrations::supported_format(database)?;
            work(database)
        });
        result.map_err(|error| error.at(&self.name))
    }
}
