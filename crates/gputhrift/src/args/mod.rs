//! The command line. Its doc comments are the help text.

mod layout;
mod plan;
mod reclaim;
mod scope;
mod serve;
mod sources;
mod store;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use gputhrift_model::time::Millis;
use gputhrift_pipeline::period;

pub use layout::{Layout, Rows, View};
pub use plan::{PlanOptions, SharingOptions, WhatIf};
pub use reclaim::{AckOptions, ReclaimOptions};
pub use scope::Scope;
pub use serve::{ServeOptions, TokenOptions};
pub use sources::Sources;
pub use store::{StoreOptions, SyncOptions, Task};

/// What a useful GPU-hour costs, and where the rest of the money goes.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "New here? `gputhrift demo` reports on a simulated fleet."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The settings [default: gputhrift.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Everywhere")]
    pub config: Option<PathBuf>,

    /// The form of the result [default: by the --output file's ending, or else text]
    #[arg(long, global = true, ignore_case = true, help_heading = "Everywhere")]
    pub format: Option<Form>,

    /// Write the result to a file, which is replaced only once the result is whole
    #[arg(long, short, global = true, value_name = "FILE", help_heading = "Everywhere")]
    pub output: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Report what the GPUs cost, who held them, and what was wasted
    #[command(after_help = "Examples:
  gputhrift report --prometheus http://prometheus:9090 --last 7d
  gputhrift report --slurm --prometheus http://prometheus:9090 --month 2026-04
  gputhrift report usage.csv --gpu-price 2.50 --by tenant,model
  gputhrift report exports/ --month 2026-04 --timezone Europe/Berlin -o april.md
  gputhrift report --month 2026-04 --site requests.csv -o april.html --emit fixes/")]
    Report {
        #[command(flatten)]
        layout: Layout,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show one workload's timeline, and why it was judged so
    Explain {
        /// As the report names it: namespace/pod, a Slurm job id, or tenant/workload
        subject: String,
        #[command(flatten)]
        reading: Reading,
    },
    /// Plan the fewest GPUs for some workloads, by MIG, MPS, time-slicing or vGPU
    #[command(after_help = "Examples:
  gputhrift plan --gpu h100 --count 32 --memory 12 --compute 0.15
  gputhrift plan workloads.csv --fleet nodes.csv --emit config/
  gputhrift plan services.csv --gpu A100-SXM-80GB --throughput measured.csv
  gputhrift plan --prometheus http://prometheus:9090 --kubernetes --last 14d --fleet scheduler")]
    Plan(Box<PlanOptions>),
    /// Look for known mistakes in manifests, and in Slurm and sharing configuration; the exit code is 3 if there are any
    Lint {
        /// Give all of a cluster's at once, since some mistakes lie between files; - for standard input
        #[arg(required = true, value_name = "FILE|DIR")]
        files: Vec<PathBuf>,
    },
    /// Check a plan that was edited by hand; the exit code is 3 if it breaks a rule
    Check {
        /// What `plan --format json` printed
        plan: PathBuf,
        /// Hold it to this table, in place of the workloads that it was made for
        #[arg(long, value_name = "FILE")]
        workloads: Option<PathBuf>,
        /// If it holds, write the configuration and a runbook into this folder
        #[arg(long, value_name = "DIR", conflicts_with = "workloads")]
        emit: Option<PathBuf>,
    },
    /// Try a way to lower the cost, before changing anything
    #[command(subcommand)]
    Whatif(WhatIf),
    /// Warn the owners of idle GPUs, and then cancel; by default, only list who would be warned
    #[command(after_help = "Examples:
  gputhrift reclaim --prometheus http://prometheus:9090 --slurm
  gputhrift reclaim --backtest --last 14d
  gputhrift reclaim --notify --every 5m
  gputhrift reclaim --enforce --tenant vision
  gputhrift reclaim --log --last 1d")]
    Reclaim(Box<ReclaimOptions>),
    /// Keep your idle job or pod from being reclaimed, for a while
    #[command(after_help = "Example:
  gputhrift ack 4711 --for 4h --reason 'waiting for the data set'")]
    Ack(AckOptions),
    /// Keep the ledger in SQLite or PostgreSQL, for longer than Prometheus keeps samples
    #[command(after_help = "Examples:
  gputhrift sync --prometheus http://prometheus:9090 --slurm --every 5m
  gputhrift sync exports/ --store postgresql://gputhrift@db/gputhrift
  gputhrift report --store gputhrift.db --month 2026-04")]
    Sync(SyncOptions),
    /// Keep the ledger, run reclaim, send digests, and serve a dashboard and an API
    #[command(after_help = "Examples:
  gputhrift demo --serve
  gputhrift serve --prometheus http://prometheus:9090 --kubernetes
  gputhrift serve --store gputhrift.db")]
    Serve(ServeOptions),
    /// Make a token for the server, and print the settings that accept it
    Token(TokenOptions),
    /// Look after the store: its status, closed months, backups, old days and export
    Store(StoreOptions),
    /// Test each source, and say what is missing and how to mend it
    Doctor {
        #[command(flatten)]
        reading: Reading,
    },
    /// Write commented settings from the Slurm, Kubernetes and GPUs found here, and any source named
    Init {
        /// Files or folders to read in every report
        #[arg(value_name = "FILE|DIR")]
        files: Vec<PathBuf>,
        /// Instead, write into this folder the Slurm prolog and epilog that make dcgm-exporter label jobs
        #[arg(long, value_name = "DIR")]
        slurm_hooks: Option<PathBuf>,
        /// Instead, write recording rules that keep a large fleet's five-minute summaries ready
        #[arg(long, value_name = "FILE", conflicts_with = "slurm_hooks")]
        recording_rules: Option<PathBuf>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Record this machine's GPUs and who uses them, with no Prometheus or scheduler
    Collect {
        /// The file to append to [default: gputhrift-HOST.csv, unless --listen is given]
        file: Option<PathBuf>,
        /// The time between samples
        #[arg(long, default_value = "30s", value_name = "LENGTH", value_parser = period::length)]
        interval: Millis,
        /// Stop after this long [default: never]
        #[arg(long = "for", value_name = "LENGTH", value_parser = period::length)]
        length: Option<Millis>,
        /// Serve the samples to Prometheus at /metrics, such as on 127.0.0.1:9401
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
        /// NVIDIA's library, if it is not in the usual place
        #[arg(long, value_name = "FILE")]
        library: Option<PathBuf>,
    },
    /// Report on a simulated month of 240 GPUs
    Demo {
        /// Also save the month, a settings file and an example of each input format in this folder
        #[arg(long, value_name = "DIR")]
        write: Option<PathBuf>,
        /// Explain one of its workloads instead
        #[arg(long, value_name = "SUBJECT")]
        explain: Option<String>,
        /// Open it in the dashboard instead
        #[arg(long, conflicts_with_all = ["explain", "write"])]
        serve: bool,
        /// Where to serve it [default: 127.0.0.1:8420]
        #[arg(long, value_name = "ADDRESS", requires = "serve")]
        listen: Option<SocketAddr>,
        #[command(flatten)]
        layout: Layout,
        #[command(flatten)]
        scope: Scope,
    },
    /// Print the JSON Schema of a command's --format json
    Schema {
        /// Whose result
        #[arg(default_value = "report")]
        document: Document,
    },
    /// Print the script that completes these commands in a shell
    #[command(after_help = "Example:
  gputhrift completions bash >gputhrift.bash")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Instead, write it and one for each command into this folder
        #[arg(long, value_name = "DIR")]
        write: Option<PathBuf>,
    },
    /// Print every command, setting or lever, as Markdown
    Reference {
        /// Which to list
        subject: Subject,
    },
}

#[derive(Args)]
pub struct Reading {
    /// Telemetry, nvidia-smi logs, or saved Slurm and kubectl output; folders of them; - for standard input
    #[arg(value_name = "FILE|DIR", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Form {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "htm")]
    Html,
    Csv,
    /// The chargeback as FOCUS 1.2
    Focus,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Report,
    Explain,
    Doctor,
    Plan,
    Check,
    Whatif,
    WhatifSharing,
    Lint,
    Sync,
    StoreStatus,
    Reclaim,
    Backtest,
    ReclaimLog,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Subject {
    Commands,
    Settings,
    Levers,
}

fn key_and_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty())
        .ok_or("it should look like NAME=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
