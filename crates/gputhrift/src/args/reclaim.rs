//! Options of `reclaim` and `ack`.

use std::path::PathBuf;

use clap::Args;
use gputhrift_model::time::Millis;
use gputhrift_pipeline::{period, reclaim};
use gputhrift_reclaim::backtest::Timing;

use super::Reading;

const TASK: &str = "What to do (by default, a dry run)";

#[derive(Args)]
pub struct ReclaimOptions {
    /// Send warnings, and cancel nothing
    #[arg(long, group = "task", help_heading = TASK)]
    pub notify: bool,

    /// Send warnings, and cancel what has had its notice
    #[arg(long, group = "task", help_heading = TASK)]
    pub enforce: bool,

    /// Replay the policy, and other timings, over past data
    #[arg(long, group = "task", help_heading = TASK)]
    pub backtest: bool,

    /// Print the audit log
    #[arg(long, group = "task", conflicts_with_all = ["files", "every"], help_heading = TASK)]
    pub log: bool,

    /// Let reclaim go on after the breaker has halted it
    #[arg(long, group = "task", conflicts_with_all = ["files", "every"], help_heading = TASK)]
    pub resume: bool,

    /// Send a test through each notifier
    #[arg(long, group = "task", conflicts_with_all = ["files", "every"], help_heading = TASK)]
    pub test_notifiers: bool,

    /// Write the texts of the notices into a folder, to edit them
    #[arg(long, group = "task", value_name = "DIR", conflicts_with_all = ["files", "every"], help_heading = TASK)]
    pub write_templates: Option<PathBuf>,

    /// Go on, with a run every so often, such as 5m; in a backtest, the time between runs [default: once; 5m]
    #[arg(long, value_name = "LENGTH", value_parser = period::length, help_heading = TASK)]
    pub every: Option<Millis>,

    /// For a backtest, the stillness before the warning and before the cancel [default: 15m/30m,30m/1h,1h/2h,2h/4h,4h/8h]
    #[arg(long, requires = "backtest", value_name = "WARN/CANCEL,...", value_delimiter = ',', value_parser = reclaim::timing, help_heading = TASK)]
    pub timings: Vec<Timing>,

    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct AckOptions {
    /// A Slurm job id, or namespace/pod
    pub subject: String,

    /// How long to keep it, such as 90m or 4h; the site caps this
    #[arg(long = "for", default_value = "4h", value_name = "LENGTH", value_parser = period::length)]
    pub length: Millis,

    /// Why, for the operators
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// Take an earlier answer back
    #[arg(long, conflicts_with_all = ["length", "reason"])]
    pub withdraw: bool,
}
