//! Options of `sync` and `store`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use gputhrift_model::settings::values;
use gputhrift_model::time::Millis;
use gputhrift_model::units::Rate;
use gputhrift_pipeline::period;
use gputhrift_pipeline::stored::ExportLayout;
use gputhrift_store::Shard;
use jiff::tz::TimeZone;

use super::{Scope, Sources, scope};

#[derive(Args)]
pub struct SyncOptions {
    /// Files or folders to import, in any format that `report` reads [default: the sources in the settings]
    #[arg(value_name = "FILE|DIR", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,

    /// Keep running, and sync at this interval, such as 5m [default: run once]
    #[arg(long, value_name = "LENGTH", conflicts_with_all = ["from", "to"], value_parser = period::length)]
    pub every: Option<Millis>,

    /// Read the sources again from this time [default: continue from the last sync, or read everything on the first
    /// sync]
    #[arg(long, value_name = "TIME")]
    pub from: Option<String>,

    /// End of the time to read (exclusive) [default: now]
    #[arg(long, value_name = "TIME")]
    pub to: Option<String>,

    /// Read only this shard of the cluster's nodes, such as 2/4 for the second of four. Run one sync for each shard
    /// [default: the shard in the settings, or else all nodes]
    #[arg(long, value_name = "NUMBER/COUNT")]
    pub shard: Option<Shard>,

    /// Time zone for the start of days, and for times without an offset [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = values::parse_zone)]
    pub timezone: Option<TimeZone>,

    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Args)]
pub struct StoreOptions {
    #[command(subcommand)]
    pub task: Task,

    /// Path of a SQLite file, or a URL such as postgresql://user@host/database [default: the store in the settings, or
    /// else gputhrift.db]
    #[arg(long, global = true, value_name = "PATH|URL")]
    pub store: Option<String>,
}

#[derive(Subcommand)]
pub enum Task {
    /// Show the stored time range, gaps, closed months and damaged data
    Status,
    /// Save a month's report, and freeze its charges so that later changes to prices and rules do not affect them
    Close {
        /// The month, such as 2026-04
        month: String,
        /// Close the month even if some of its data is missing
        #[arg(long)]
        incomplete: bool,
        /// Price of one GPU-hour for every GPU. It overrides all other prices
        #[arg(long, value_name = "RATE", value_parser = scope::price)]
        gpu_price: Option<Rate>,
        /// Time zone in which the month starts and ends [default: UTC]
        #[arg(long, value_name = "ZONE", value_parser = values::parse_zone)]
        timezone: Option<TimeZone>,
    },
    /// Print the report that was saved when a month was closed. The CSV format lists the month's charges
    Statement {
        /// The month, such as 2026-04
        month: String,
        /// If the month was closed more than once, go back this many closings from the latest
        #[arg(long, default_value_t = 0, value_name = "N")]
        earlier: usize,
    },
    /// Reopen a closed month, so that its charges follow the current settings again. The old statement is kept
    Reopen {
        /// The month, such as 2026-04
        month: String,
        /// Reopen the month even if some of its days were pruned. The new charges will not include those days
        #[arg(long)]
        incomplete: bool,
    },
    /// Copy the store into a new SQLite file. This is safe while a sync is running
    Backup {
        /// Path of the backup file, which must not exist yet
        file: PathBuf,
    },
    /// Copy a backup, or any SQLite store, into a store that is new or empty
    Restore {
        /// Path of the backup file to restore
        file: PathBuf,
    },
    /// Remove old days, or the days of a wrong import. Saved statements are kept
    Prune {
        /// Remove only the days that start at this time or later
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// Remove the whole UTC days that end at or before this time
        #[arg(long, value_name = "TIME")]
        before: String,
        /// Remove the days. Without this flag, the days are only counted
        #[arg(long)]
        yes: bool,
    },
    /// Write the hours, GPUs, spans, nodes and bill as Parquet, for DuckDB, Trino or Spark
    Export {
        /// Folder for the files. It is created if it does not exist, and an earlier export in it is replaced
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Write only one of the two layouts
        #[arg(long, value_name = "LAYOUT")]
        only: Option<OneLayout>,
        /// Replace only the whole UTC days that the window touches. This writes only the partitioned layout
        #[arg(long, conflicts_with = "only")]
        keep_other_days: bool,
        #[command(flatten)]
        scope: Box<Scope>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum OneLayout {
    /// One file for each table, such as hours.parquet
    Flat,
    /// One folder for each table, partitioned by day and cluster
    Partitioned,
}

impl OneLayout {
    pub fn layout(self) -> ExportLayout {
        match self {
            Self::Flat => ExportLayout::Flat,
            Self::Partitioned => ExportLayout::Partitioned,
        }
    }
}
