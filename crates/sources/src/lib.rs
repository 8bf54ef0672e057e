//! Turns files and Prometheus into samples, card by card. Internal to gputhrift.
//!
//! Every reader pushes into one [`Collector`], in any order and from any thread. [`Collector::finish`]
//! gives the [`Telemetry`], which hands out each card's series in time order.

mod collector;
mod dcgm;
mod error;
mod files;
mod progress;
pub mod prometheus;
pub mod table;
mod telemetry_table;

pub use collector::{Collector, Origin, ReadOptions, Telemetry};
pub use error::{Fault, SourceError};
pub use files::{Input, read_inputs, read_paths, read_text};
pub use progress::{Progress, Silent, Work};
