//! Combines the levers' proposals into cash and capacity, tracks what people decide about each finding, and measures
//! the result of a fix. It does no I/O. Internal to gputhrift.

mod assess;
mod cash;
mod combine;
mod groups;
pub mod measuring;
mod recoverable;
mod recurrence;
mod selection;
pub mod summary;
pub mod tracking;

pub use assess::{Assessment, ReplayCache, assess, freed_time};
pub use groups::{FindingGroup, groups};
pub use recoverable::RecoverableGpus;
pub use summary::{ChecklistAction, LeverSaving, Offender};
