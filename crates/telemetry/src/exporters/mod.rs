//! The series of GPU exporters: what their names and labels mean, and the two formats that they come in.
//!
//! All that differs between exporters is in their profiles, one file each in this crate's `profiles/` folder.

mod device;
mod exposition;
mod labels;
mod profile;
mod reply;
mod seen_names;
mod series;
#[cfg(test)]
mod tests;

pub use exposition::{is_exposition, read as read_exposition, sample};
pub(crate) use labels::{identify, node_labels, without_port};
pub(crate) use profile::ratio_factor;
pub use profile::{Advice, Exporters, LabelNames, Metric, Partitions, Profile, ProfileError};
pub(crate) use reply::Reply;
pub use reply::{is_json, read as read_replies};
pub use seen_names::SeenNames;
pub(crate) use series::{TimeSeries, push_series};
