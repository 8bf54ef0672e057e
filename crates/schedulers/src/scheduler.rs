//! What every scheduler implements: one trait to read it, and one to change it.

use gputhrift_io::http::Secrets;
use gputhrift_io::{Input, Progress, SourceError};
use gputhrift_model::keep::Keep;
use gputhrift_model::roster::control::Action;
use gputhrift_model::roster::control::NotifierKind;
use gputhrift_model::roster::control::{ActionError, RunRef, StopProgress, StopStep};
use gputhrift_model::telemetry::{Owner, WorkloadKind};
use gputhrift_model::time::{Interval, Millis};

use crate::collector::RosterCollector;
use crate::settings::ClusterSettings;

/// Reads one saved listing into the collector.
pub type ListingReader = fn(&Input, &RosterCollector, &dyn Progress) -> Result<(), SourceError>;

/// The start of a file, in the form that tells what the file is.
#[derive(Clone, Copy)]
pub enum FileHead<'a> {
    Json {
        first_key: &'a [u8],
    },
    /// `trusted` is the part of `all` that cannot contain text typed by a job's owner.
    Text {
        all: &'a [u8],
        trusted: &'a [u8],
    },
}

#[derive(Clone, Copy)]
pub struct LiveQuery<'a> {
    pub now: Millis,
    /// The period to read from accounting. `None` asks for the present only.
    pub history: Option<Interval>,
    pub secrets: &'a Secrets,
}

pub trait Scheduler: Sync {
    /// The product's name, for messages.
    fn name(&self) -> &'static str;
    fn kind(&self) -> WorkloadKind;
    fn is_enabled(&self, cluster: &ClusterSettings) -> bool;
    fn set_enabled(&self, cluster: &mut ClusterSettings, is_enabled: bool);

    /// The reader for a file, if the file is one of this scheduler's listings.
    fn recognize(&self, head: FileHead) -> Option<ListingReader>;
    /// The part of a file's head that comes before any unescaped text from this scheduler's users.
    fn before_user_text<'a>(&self, head: &'a [u8]) -> &'a [u8];
    fn read_live(
        &self,
        cluster: &ClusterSettings,
        query: LiveQuery,
        collector: &RosterCollector,
    ) -> Result<(), SourceError>;
    /// The time on the scheduler's own clock, if it can be read.
    fn clock(&self, cluster: &ClusterSettings, secrets: &Secrets) -> Option<Millis>;

    /// The workload that a user means by a name such as `4711` or `ml/notebook`, if the name has this scheduler's form.
    fn parse_subject(&self, name: &str) -> Option<Owner>;
    /// The scheduler's own command that does what `gputhrift ack` does. The caller has checked the names.
    fn keep_command(&self, owner: &Owner, until: &str) -> String;
    /// The kind of notifier that writes such a message to the workload itself, if that is possible.
    fn notifier_for(&self, message: MessageKind) -> Option<NotifierKind>;
    /// Does not connect until the first request.
    fn control<'a>(&self, cluster: &'a ClusterSettings) -> Box<dyn Control + 'a>;
}

/// Changes one cluster. It does not decide which workloads are stopped, or when.
pub trait Control {
    /// Checks that the runs of one subject are unchanged, and finds the step that stops each. Changes nothing.
    fn prepare(&self, members: &[&RunRef], action: Action, now: Millis) -> Result<Vec<StopStep>, ActionError>;
    fn signal(&self, run: &RunRef, signal: &str) -> Result<(), ActionError>;
    fn stop(&self, step: &StopStep) -> Result<(), ActionError>;
    /// Reads the effect of each of one subject's steps.
    fn progress(&self, steps: &[StopStep]) -> Result<Vec<StopProgress>, ActionError>;
    fn undo(&self, step: &StopStep) -> Result<(), ActionError>;
    /// The owner's request to keep the run, as it stands now. A run that has ended has none.
    fn keep_request(&self, run: &RunRef) -> Result<Option<Keep>, ActionError>;
    /// Records the owner's request to keep the run. `None` removes the request.
    fn keep(&self, run: &RunRef, keep: Option<&Keep>) -> Result<(), ActionError>;
    fn post(&self, run: &RunRef, message: &WorkloadMessage, now: Millis) -> Result<(), ActionError>;
}

/// A notice that is written to the workload itself.
pub struct WorkloadMessage {
    /// The same at every attempt.
    pub id: String,
    pub kind: MessageKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageKind {
    Idle,
    Withdrawn,
    Stopped,
}

pub(crate) fn refuse<T>(reason: impl Into<String>) -> Result<T, ActionError> {
    Err(ActionError::Refused(reason.into()))
}
