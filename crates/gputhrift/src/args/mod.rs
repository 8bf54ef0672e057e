//! The command line. Its doc comments are the help text.

mod calculators;
mod capacity;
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

pub use capacity::CapacityOptions;
pub use layout::{Layout, ReportView, Rows};
pub use plan::{PlanOptions, SharingOptions, WhatIf};
pub use reclaim::{AckOptions, ReclaimOptions};
pub use scope::Scope;
pub use serve::{ServeOptions, TokenOptions};
pub use sources::Sources;
pub use store::{StoreOptions, SyncOptions, Task};

/// Find out what a useful GPU-hour costs, where the rest of the money goes, and how to spend less.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "To see an example, run `gputhrift demo`. It reports on a simulated fleet and needs no setup."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Read the settings from this file [default: gputhrift.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,

    /// Output format [default: chosen by the extension of the --output file, or else text]
    #[arg(long, global = true, ignore_case = true, help_heading = "Global options")]
    pub format: Option<OutputFormat>,

    /// Write the result to this file. An existing file is replaced only when the result is complete
    #[arg(long, short, global = true, value_name = "FILE", help_heading = "Global options")]
    pub output: Option<PathBuf>,

    /// Log each query, request and command on standard error. RUST_LOG chooses other levels
    #[arg(long, short, global = true, help_heading = "Global options")]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Report what the GPUs cost, who used them, what was wasted, and how to save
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
        input: InputOptions,
    },
    /// Show how one workload used its GPUs, what it cost, and what to change
    #[command(after_help = "Examples:
  gputhrift explain 880785
  gputhrift explain llama-sft --store gputhrift.db

With no source, no --config, and no gputhrift.toml or gputhrift.db in the current folder, explain reads the site's
settings from /etc/gputhrift/gputhrift.toml, or from the file that GPUTHRIFT_SITE_CONFIG names. It then shows only your
own workloads. If the settings name a server, explain asks it, with the token in GPUTHRIFT_TOKEN or with MUNGE.")]
    Explain {
        /// A Slurm job ID, namespace/pod, or any other name that a report prints for a workload
        subject: String,
        #[command(flatten)]
        input: InputOptions,
    },
    /// Predict the waits and the yearly cost with more GPUs, fewer GPUs, more demand or the levers applied
    #[command(after_help = "Examples:
  gputhrift capacity --slurm --last 90d
  gputhrift capacity sacct.txt nodes.txt --add H100=16 --growth 30%
  gputhrift capacity --store gputhrift.db --apply idle,sharing --target-wait 1h
  gputhrift capacity --slurm --last 90d -o brief.html")]
    Capacity {
        #[command(flatten)]
        options: CapacityOptions,
        #[command(flatten)]
        input: InputOptions,
    },
    /// Plan how to fit workloads on the fewest GPUs, using MIG, MPS, time-slicing or vGPU
    #[command(after_help = "Examples:
  gputhrift plan --gpu h100 --count 32 --memory 12 --compute 0.15
  gputhrift plan workloads.csv --fleet nodes.csv --emit config/
  gputhrift plan services.csv --gpu A100-SXM-80GB --throughput measured.csv
  gputhrift plan --prometheus http://prometheus:9090 --kubernetes --last 14d --fleet scheduler")]
    Plan(Box<PlanOptions>),
    /// Check Kubernetes, Slurm and GPU sharing configuration for known mistakes. Exits with 3 if it finds any
    Lint {
        /// Files or folders to check, or - for standard input. Pass all of a cluster's files together, because some
        /// mistakes involve several files
        #[arg(required = true, value_name = "FILE|DIR")]
        files: Vec<PathBuf>,
    },
    /// Check a plan that was edited by hand. Exits with 3 if the plan breaks a rule
    Check {
        /// The plan, as saved from `gputhrift plan --format json`
        plan: PathBuf,
        /// Check the plan against this table of workloads, not those that it was made for
        #[arg(long, value_name = "FILE")]
        workloads: Option<PathBuf>,
        /// If the plan passes, write its configuration and a runbook to this folder
        #[arg(long, value_name = "DIR", conflicts_with = "workloads")]
        emit: Option<PathBuf>,
    },
    /// Estimate what a change would save, before you make it
    #[command(subcommand)]
    Whatif(WhatIf),
    /// Warn the owners of idle GPUs, and later stop their workloads. By default this is a dry run
    #[command(after_help = "Examples:
  gputhrift reclaim --prometheus http://prometheus:9090 --slurm
  gputhrift reclaim --backtest --last 14d
  gputhrift reclaim --notify --every 5m
  gputhrift reclaim --enforce --tenant vision
  gputhrift reclaim --log --last 1d")]
    Reclaim(Box<ReclaimOptions>),
    /// Protect your idle job or pod from reclaim for a limited time
    #[command(after_help = "Example:
  gputhrift ack 4711 --for 4h --reason 'waiting for the data set'")]
    Ack(AckOptions),
    /// Save usage history in SQLite or PostgreSQL, to keep it longer than Prometheus does
    #[command(after_help = "Examples:
  gputhrift sync --prometheus http://prometheus:9090 --slurm --every 5m
  gputhrift sync exports/ --store postgresql://gputhrift@db/gputhrift
  gputhrift report --store gputhrift.db --month 2026-04")]
    Sync(SyncOptions),
    /// Serve the dashboard and the API, and run sync, reclaim and digests on a schedule
    #[command(after_help = "Examples:
  gputhrift demo --serve
  gputhrift serve --prometheus http://prometheus:9090 --kubernetes
  gputhrift serve --store gputhrift.db")]
    Serve(ServeOptions),
    /// Create an access token for the server, and print the settings that enable it
    Token(TokenOptions),
    /// Manage the stored history: show its status, close a month, back it up, prune it or export it
    Store(StoreOptions),
    /// Test each data source, and report what is missing and how to fix it
    Doctor {
        #[command(flatten)]
        input: InputOptions,
    },
    /// Create a settings file for the Slurm, Kubernetes and GPUs found here, and for any source that you name
    Init {
        /// Files or folders to read in every report
        #[arg(value_name = "FILE|DIR")]
        files: Vec<PathBuf>,
        /// Write no settings. Write to this folder the Slurm prolog and epilog that let dcgm-exporter label jobs
        #[arg(long, value_name = "DIR")]
        slurm_hooks: Option<PathBuf>,
        /// Write no settings. Write Prometheus recording rules that calculate the summaries for --reduce always
        #[arg(long, value_name = "FILE", conflicts_with = "slurm_hooks")]
        recording_rules: Option<PathBuf>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Record the usage of this machine's GPUs. It needs no Prometheus and no scheduler
    Collect {
        /// Append the samples to this file [default: gputhrift-HOST.csv, unless --listen is given]
        file: Option<PathBuf>,
        /// Time between samples, such as 30s
        #[arg(long, default_value = "30s", value_name = "LENGTH", value_parser = period::length)]
        interval: Millis,
        /// Stop after this time, such as 8h [default: never]
        #[arg(long = "for", value_name = "LENGTH", value_parser = period::length)]
        length: Option<Millis>,
        /// Serve the samples at /metrics on this address, such as 127.0.0.1:9401
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
        /// Path of NVIDIA's NVML library, if it is not in the usual place
        #[arg(long, value_name = "FILE")]
        library: Option<PathBuf>,
    },
    /// Report on a simulated month of a Slurm cluster and a Kubernetes cluster
    Demo {
        /// Also save the simulated data, a settings file and an example of each input format in this folder
        #[arg(long, value_name = "DIR")]
        write: Option<PathBuf>,
        /// Explain this simulated workload, and print no report
        #[arg(long, value_name = "SUBJECT")]
        explain: Option<String>,
        /// Serve the simulated fleet on the dashboard, and print no report
        #[arg(long, conflicts_with_all = ["explain", "write"])]
        serve: bool,
        /// Address of the dashboard [default: 127.0.0.1:8420]
        #[arg(long, value_name = "ADDRESS", requires = "serve")]
        listen: Option<SocketAddr>,
        #[command(flatten)]
        layout: Layout,
        #[command(flatten)]
        scope: Scope,
    },
    /// Print the JSON Schema of a command's JSON output
    Schema {
        /// The output to describe
        #[arg(default_value = "report")]
        document: Document,
    },
    /// Print a shell completion script
    #[command(after_help = "Example:
  gputhrift completions bash >gputhrift.bash")]
    Completions {
        /// The shell to write the script for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write the man pages of all commands to this folder
        #[arg(long, value_name = "DIR")]
        write: Option<PathBuf>,
    },
    /// Print the reference of all commands, settings or levers, as Markdown
    Reference {
        /// The reference to print
        subject: ReferencePage,
    },
}

#[derive(Args)]
pub struct InputOptions {
    /// Files or folders with telemetry, nvidia-smi logs, or saved Slurm and kubectl output. Use - for standard input
    #[arg(value_name = "FILE|DIR", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "htm")]
    Html,
    Csv,
    /// The chargeback, as CSV in the FinOps FOCUS 1.2 format
    Focus,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Report,
    Explain,
    Capacity,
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
pub enum ReferencePage {
    Commands,
    Settings,
    Levers,
}

fn key_and_value(text: &str) -> Result<(String, String), String> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("it should look like NAME=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
