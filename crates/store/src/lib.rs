//! Keeps the ledger in SQLite or PostgreSQL. Internal to gputhrift.
//!
//! Each UTC day of each group of nodes is one row, which holds that part of the ledger in compressed columns. Every
//! change is one transaction. On PostgreSQL, writers of different groups run at the same time.

mod bills;
mod codec;
mod copy;
mod cursors;
mod daily_notes;
mod damage;
mod database;
mod days;
mod error;
mod groups;
pub mod imports;
mod key_values;
mod migrations;
mod months;
mod notes;
mod parts;
mod reclaim;
mod reported_gpus;
mod rewind;
mod selection;
mod serving;
mod settings;
mod shards;
mod split;
mod stepwise;
mod store;
mod summary;
mod totals;
mod update;
mod whole_days;
mod window;

pub use bills::{BillUpdate, StoredBill};
pub use codec::DayDetail;
pub use cursors::SyncCursor;
pub use damage::DamageReport;
pub use days::Groups;
pub use error::StoreError;
pub use groups::{COMMON_GROUP, GroupId};
pub use migrations::FORMAT;
pub use months::ClosedMonth;
pub use notes::{SavedListing, recall_listings};
pub use reclaim::ReclaimLease;
pub use reported_gpus::ReportedGpus;
pub use rewind::Rewind;
pub use selection::{PackedDays, SelectedDays};
pub use settings::StoreSettings;
pub use shards::{InvalidShard, Shard, ShardGap, SyncSource};
pub use store::{Location, Store};
pub use summary::{DaySummary, extent, start_of_latest, telemetry_gaps};
pub use update::{DayUpdate, UpdateOutcome};
pub use window::{StoredWindow, WindowDays, WindowDetail, months_before};
