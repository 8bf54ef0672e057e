//! Reads what spans telemetry and schedulers: files of any kind, a cluster's clock, and the tables that describe
//! a site or a plan. Internal to gputhrift.

pub mod clock;
mod collector;
mod files;
mod foreign;
pub mod judging;
mod options;
pub mod planning;
mod scratch;
pub mod site;

pub use gputhrift_bills as bills;
pub use gputhrift_io::http::{self, Secrets};
pub use gputhrift_io::{
    Fault, Input, Origin, Progress, ProgressStage, Silent, SourceError, encoding, excerpt, files_below, read_secret,
    read_text, table, yaml,
};
pub use gputhrift_schedulers::slurm;
pub use gputhrift_telemetry::{Oddity, SeenNames, Telemetry, exporters, is_placeholder_host, nvml, prometheus};

pub use collector::Collector;
pub use files::{read_inputs, read_paths};
pub use options::ReadOptions;
pub use scratch::packer;
