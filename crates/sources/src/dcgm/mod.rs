//! dcgm-exporter's series: what their names and labels mean, and the two forms they come in.

mod exposition;
mod labels;
mod metrics;
mod reply;
mod series;

pub use exposition::{is_exposition, read as read_exposition, sample};
pub use labels::identify;
pub use metrics::{Metric, names as metric_names};
pub use reply::{Reply, read as read_replies};
pub use series::{TimeSeries, push_series};
