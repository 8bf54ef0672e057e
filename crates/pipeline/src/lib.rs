//! Wires sources, ledger, levers and report into gputhrift's use cases. Internal to gputhrift.

mod audit;
mod caveats;
pub mod demo;
mod error;
pub mod files;
pub mod period;

pub use audit::{Audit, Inputs, Request};
pub use error::Error;
