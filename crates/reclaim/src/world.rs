//! All that a round needs from outside. A test's world can fail or die at any call.

use gputhrift_model::settings::Action;
use gputhrift_model::time::Millis;
use serde::{Deserialize, Serialize};

use crate::log::Entry;
use crate::notice::Notice;
use crate::state::State;
use crate::subject::{Subject, Who};

/// The fleet at one moment.
pub struct Sight {
    pub now: Millis,
    /// Those that are held now.
    pub subjects: Vec<Subject>,
    /// Until when any device's activity is known.
    pub measured_until: Option<Millis>,
    /// How far the metrics server's clock is ahead of `now`.
    pub clock_lead: Millis,
}

pub struct Channel {
    pub name: String,
    /// A warning that it has taken allows a cancel.
    pub counts: bool,
}

pub struct Undelivered {
    pub cause: String,
    /// No other notice would get through either.
    pub is_down: bool,
}

/// Why a run is not stopped.
#[derive(Debug)]
pub enum Hindrance {
    /// It is over, is another run now, or the cluster's own rules protect it.
    Refused(String),
    /// The scheduler could not be asked, or did not obey.
    Failed(String),
}

/// How one run is stopped. The store keeps it by the names of its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub who: Who,
    pub means: Means,
    /// Such as `scale Deployment ml/web to zero`.
    pub description: String,
    pub undo: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Means {
    Slurm(Action),
    Evict,
    /// Sets one field of the object that owns the pod.
    Patch {
        path: String,
        uid: String,
        field: Vec<String>,
        value: serde_json::Value,
    },
}

pub trait World {
    /// After one of these, the round does nothing more.
    type Error;

    fn now(&self) -> Millis;
    /// Reads the sources afresh, back to `since` at least.
    fn look(&mut self, since: Option<Millis>) -> Result<Sight, Self::Error>;
    /// Both or neither, and for good.
    fn save(&mut self, state: &State, entries: &[Entry]) -> Result<(), Self::Error>;

    fn channels(&self, notice: &Notice) -> Vec<Channel>;
    fn send(&mut self, channel: &str, notice: &Notice) -> Result<(), Undelivered>;

    /// Checks that these very runs still are as they were seen, and finds how to stop each and nothing else. It changes nothing.
    fn prepare(&mut self, members: &[&Who], action: Action) -> Result<Vec<Step>, Hindrance>;
    fn signal(&mut self, who: &Who, signal: &str) -> Result<(), Hindrance>;
    fn take(&mut self, step: &Step) -> Result<(), Hindrance>;
    /// Reads the state back.
    fn is_done(&mut self, step: &Step) -> Result<bool, Hindrance>;
}
