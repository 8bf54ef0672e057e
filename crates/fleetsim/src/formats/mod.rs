//! The fleet's telemetry in each form that gputhrift reads.

mod metrics;
mod table;

pub use metrics::{Clock, api_reply, exposition};
pub use table::{CsvStream, parquet, xlsx};
