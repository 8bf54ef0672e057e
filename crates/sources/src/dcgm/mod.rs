//! dcgm-exporter's series: what their names and labels mean, and the two forms they come in.

mod exposition;
mod labels;
mod metrics;
mod reply;

pub use exposition::{is_exposition, read as read_exposition, sample};
pub use metrics::names as metric_names;
pub use reply::{Reply, read as read_replies};
