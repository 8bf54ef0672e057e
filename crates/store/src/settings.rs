//! Where the ledger is kept, and for how long.

use std::num::NonZeroU16;
use std::path::PathBuf;

use gputhrift_model::settings::values;
use gputhrift_model::time::{HOUR, Millis};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::shards::Shard;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    /// Path of the SQLite file that holds the store.
    pub path: Option<PathBuf>,
    /// URL of the PostgreSQL database that holds the store. Use it instead of `path`.
    pub url: Option<String>,
    /// File that contains the PostgreSQL password. If it is not set, the password is taken from the environment
    /// variable `GPUTHRIFT_STORE_PASSWORD` or `PGPASSWORD`.
    pub password_file: Option<PathBuf>,
    /// Number of days to retain. `sync` removes older days, but always keeps this many days that have samples or jobs.
    /// If it is not set, no days are removed.
    pub keep_days: Option<NonZeroU16>,
    /// GPU labels to store, so that prices and filters can use them later. Labels that a price matches are always
    /// stored.
    pub labels: Vec<String>,
    /// The [shard](scale.md#shards) of the cluster that this machine's `sync` reads, such as `2/4` for the second of
    /// four. If it is not set, `sync` reads all nodes.
    #[schemars(with = "Option<String>")]
    pub shard: Option<Shard>,
    /// Hours of Slurm's accounting that each sync reads again, to find records that came late or were corrected.
    #[serde(rename = "recheck_hours", deserialize_with = "values::hours")]
    pub recheck: Millis,
    /// Seconds that PostgreSQL may take to answer one statement in full.
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
}

impl StoreSettings {
    pub const USUAL_TIMEOUT_SECONDS: f64 = 120.0;
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            path: None,
            url: None,
            password_file: None,
            keep_days: None,
            labels: Vec::new(),
            shard: None,
            recheck: 72 * HOUR,
            timeout_seconds: Self::USUAL_TIMEOUT_SECONDS,
        }
    }
}
