//! Options of `sync` and `store`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use gputhrift_model::settings::values;
use gputhrift_model::time::Millis;
use gputhrift_model::units::Rate;
use gputhrift_pipeline::period;
use jiff::tz::TimeZone;

use super::{Scope, Sources, scope};

#[derive(Args)]
pub struct SyncOptions {
    /// What `report` reads, to import it [default: the settings' sources]
    #[arg(value_name = "FILE|DIR", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,

    /// Go on, with a run every so often, such as 5m [default: run once]
    #[arg(long, value_name = "LENGTH", conflicts_with_all = ["from", "to"], value_parser = period::length)]
    pub every: Option<Millis>,

    /// Read again from this time [default: where the last run settled, or else all that the sources have]
    #[arg(long, value_name = "TIME")]
    pub from: Option<String>,

    /// The first moment left out [default: now]
    #[arg(long, value_name = "TIME")]
    pub to: Option<String>,

    /// For times without an offset, and where days start [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = values::parse_zone)]
    pub timezone: Option<TimeZone>,

    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Args)]
pub struct StoreOptions {
    #[command(subcommand)]
    pub task: Task,

    /// A SQLite file, or postgresql://user@host/database [default: the settings', or else gputhrift.db]
    #[arg(long, global = true, value_name = "PATH|URL")]
    pub store: Option<String>,
}

#[derive(Subcommand)]
pub enum Task {
    /// Say what it holds, and its gaps
    Status,
    /// Keep a month's report and charges as they are now, whatever prices and rules become
    Close {
        /// Such as 2026-04
        month: String,
        /// Although the store lacks some of it
        #[arg(long)]
        incomplete: bool,
        /// One rate per whole-GPU-hour for every card, in place of all other prices
        #[arg(long, value_name = "RATE", value_parser = scope::price)]
        gpu_price: Option<Rate>,
        /// Where the month starts and ends [default: UTC]
        #[arg(long, value_name = "ZONE", value_parser = values::parse_zone)]
        timezone: Option<TimeZone>,
    },
    /// Print a month's report as it was closed; as CSV, its charges
    Statement {
        /// Such as 2026-04
        month: String,
        /// For a month that was closed more than once: so many closings before the latest
        #[arg(long, default_value_t = 0, value_name = "N")]
        earlier: usize,
    },
    /// Let a closed month's charges follow the settings again; its statement is set aside, not removed
    Reopen {
        /// Such as 2026-04
        month: String,
        /// Although some of its days were pruned, and its charges will then lack them
        #[arg(long)]
        incomplete: bool,
    },
    /// Copy it into a new SQLite file, even while a sync runs
    Backup {
        /// It must not exist yet
        file: PathBuf,
    },
    /// Copy a backup, or any SQLite store, into a store that is new or empty
    Restore {
        /// The backup
        file: PathBuf,
    },
    /// Remove old days, or those of a wrong import; statements stay
    Prune {
        /// Only days that start at this time or later
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// Whole UTC days that end by this time
        #[arg(long, value_name = "TIME")]
        before: String,
        /// Remove them; without this, they are only counted
        #[arg(long)]
        yes: bool,
    },
    /// Write hours.parquet, cards.parquet and spans.parquet into a folder
    Export {
        /// It is made if need be
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[command(flatten)]
        scope: Box<Scope>,
    },
}
