//! Measures the recorded queue, and predicts the waits on a changed fleet. It does no I/O. Internal to gputhrift.
//!
//! A [`History`] is the ledger's runs as requests to a scheduler. [`Demand`] sums their waits for a report. A
//! [`Study`] answers a [`Question`] by replaying them.

mod commitment;
mod demand;
pub mod document;
mod fit;
mod history;
mod plan;
mod predictor;
mod question;
mod settings;
mod sizing;
mod study;
mod waits;

pub use demand::{Demand, NamedWaits, PendingHours, ReasonShare};
pub use document::Study;
pub use history::History;
pub use question::{Question, QuestionError, Resize, Statistic};
pub use settings::{QueueLimit, check_queue_limits};
pub use study::LeverCuts;
pub use waits::{Status, Waits};
