//! Wires sources, ledger, levers and report into gputhrift's use cases. Internal to gputhrift.

mod audit;
mod caveats;
pub mod demo;
mod error;
pub mod files;
mod inputs;
mod judging;
pub mod period;

pub use audit::{Audit, Request};
pub use error::Error;
pub use inputs::Inputs;
