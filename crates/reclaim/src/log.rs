//! The audit log's entries. The store keeps them by the names of their fields and events.

use gputhrift_model::time::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::subject::Who;

/// Later versions may add events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// A warning or a notice is about to be sent.
    Warning,
    Delivered,
    Undelivered,
    Withdrawn,
    Acknowledged,
    /// A signal is about to be sent.
    Signalling,
    Signalled,
    /// It is about to be stopped.
    Cancelling,
    /// The scheduler has confirmed that.
    Cancelled,
    /// It was due, and could not be stopped.
    NotStopped,
    /// It ended by itself after its warning.
    Ended,
    Halted,
    Resumed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Millis,
    pub event: Event,
    /// `None` for the whole fleet.
    pub who: Option<Who>,
    pub detail: String,
    pub undo: Option<String>,
}

impl Entry {
    /// One for each member, or one for the fleet.
    pub(crate) fn each(members: &[Who], at: Millis, event: Event, detail: &str) -> Vec<Self> {
        let all = members.iter().cloned().map(Some).chain(members.is_empty().then_some(None));
        all.map(|who| Self { at, event, who, detail: detail.to_owned(), undo: None }).collect()
    }
}
