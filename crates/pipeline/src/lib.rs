//! Wires sources, ledger, levers and report into gputhrift's use cases. Internal to gputhrift.

mod audit;
mod caveats;
pub mod collect;
mod confine;
pub mod demo;
pub mod digests;
pub mod doctor;
mod error;
pub mod files;
pub mod fixes;
pub mod init;
mod inputs;
mod judging;
mod limits;
pub mod lint;
pub mod measuring;
pub mod period;
pub mod plan;
pub mod reclaim;
pub mod signing;
pub mod site;
pub mod stored;
pub mod sync;
pub mod tracking;

pub use audit::{Audit, Request};
pub use error::Error;
pub use inputs::Inputs;
