//! Where the ledger is kept, and for how long.

use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    /// Of a SQLite file.
    pub path: Option<PathBuf>,
    /// Of a PostgreSQL database.
    pub url: Option<String>,
    pub password_file: Option<PathBuf>,
    /// Without it, nothing is ever removed.
    pub keep_days: Option<NonZeroU16>,
    /// Labels of cards to keep, beside those that prices name, for later prices and filters.
    pub labels: Vec<String>,
}
