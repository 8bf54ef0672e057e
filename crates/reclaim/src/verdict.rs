//! What the rule says of a subject at one moment.

use gputhrift_model::time::Millis;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It is not near the rule.
    Works,
    /// With the facts, as a clause.
    Spared(Reason, String),
    /// Its owner is told, and that is all: it is stuck, or it serves.
    Noticed(Reason, Idle),
    Candidate(Idle),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Idle {
    /// As far back as the data shows.
    pub since: Millis,
    pub is_stuck: bool,
    /// No samples are missing that a cancel would rest on.
    pub is_proven: bool,
    /// Why it can only be warned.
    pub held_back: Option<&'static str>,
}

/// Why something near the rule is spared. Later versions may add reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// Its owner asked to keep it.
    Acknowledged,
    /// Fully active with nothing to show for it. Its owner gets a notice.
    Stuck,
    /// It serves requests. Its owner gets a notice.
    Serving,
    /// Some of its GPUs, or of its controller's, work.
    PartlyUsed,
    /// It shares a device that is busy.
    BusySharer,
    /// It is mostly still, but not for long enough.
    RecentWork,
    /// Tensor cores, memory or a codec are in use.
    OtherSignal,
    /// It draws working power.
    Power,
    /// Its memory grows.
    Loading,
    /// It is within its start-up grace.
    StartUp,
    Suspended,
    /// It has been stopped, or is ending by itself.
    Ending,
    /// The site's policy ignores it.
    Exempt,
    /// Only a label ties it to a shared device.
    TimeSliced,
    /// It is not certain which devices it has.
    Ambiguous,
    /// The exporter repeats old readings.
    Frozen,
    /// Too little of the time is measured.
    Unmeasured,
}

impl Reason {
    /// The data says nothing either way, so a warning stands for now.
    pub(crate) fn is_a_doubt(self) -> bool {
        matches!(self, Self::Ambiguous | Self::Frozen | Self::Unmeasured)
    }
}

impl Verdict {
    pub fn idle(&self) -> Option<&Idle> {
        match self {
            Self::Noticed(_, idle) | Self::Candidate(idle) => Some(idle),
            Self::Works | Self::Spared(..) => None,
        }
    }
}
