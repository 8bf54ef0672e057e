//! Turns files, servers and schedulers into samples and a roster. Internal to gputhrift.
//!
//! Every reader pushes into one [`Collector`], in any order and from any thread. [`Collector::finish`]
//! gives the [`Telemetry`], which hands out each card's series in time order.

mod collector;
mod dcgm;
mod error;
mod files;
pub mod http;
pub mod kubernetes;
mod machines;
mod nvidia_smi;
pub mod nvml;
pub mod planning;
mod progress;
pub mod prometheus;
pub mod site;
pub mod slurm;
pub mod table;
mod telemetry_table;

pub use collector::{Collector, Origin, ReadOptions, Telemetry};
pub use error::{Fault, SourceError, excerpt};
pub use files::{Input, files_below, read_inputs, read_paths, read_text, yaml};
pub use http::Secrets;
pub use progress::{Progress, Silent, Work};
