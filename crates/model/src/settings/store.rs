//! Where the ledger is kept, and for how long.

use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    /// Of a SQLite file.
    pub path: Option<PathBuf>,
    /// Of a PostgreSQL database, in place of `path`.
    pub url: Option<String>,
    /// Or `GPUTHRIFT_STORE_PASSWORD`, or `PGPASSWORD`.
    pub password_file: Option<PathBuf>,
    /// `sync` removes older days. Without it, all stay.
    pub keep_days: Option<NonZeroU16>,
    /// Labels of cards to keep, beside those that prices name, for later prices and filters.
    pub labels: Vec<String>,
}
