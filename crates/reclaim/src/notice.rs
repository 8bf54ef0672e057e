//! What owners and operators are told, and how far it has got. The store keeps these by the names of their fields.

use std::collections::BTreeMap;

use gputhrift_model::settings::Action;
use gputhrift_model::time::Millis;
use serde::{Deserialize, Serialize};

use crate::subject::Who;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoticeKind {
    /// It will be stopped.
    Warning,
    /// It is idle or stuck, and will not be stopped.
    Notice,
    Withdrawn,
    Cancelled,
    /// No person needs to hear of this end, but an alert is resolved by it.
    Closed,
    Halted,
    #[default]
    Test,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub kind: NoticeKind,
    /// When the matter was first raised. All notices about it share this.
    pub raised: Millis,
    /// None for the fleet.
    pub members: Vec<Who>,
    pub since: Millis,
    pub is_stuck: bool,
    pub gpus: f64,
    pub hourly: Option<f64>,
    pub has_indicative_price: bool,
    pub evidence: Vec<String>,
    pub deadline: Option<Millis>,
    pub action: Option<Action>,
    /// The longest that an answer can keep it.
    pub keep: Millis,
    /// Why it was withdrawn or halted, or what was done.
    pub reason: String,
    pub undo: Vec<String>,
}

/// A notice on its way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Letter {
    pub notice: Notice,
    pub written: Millis,
    /// The channels that have it.
    pub reached: Vec<String>,
    /// A follow-up goes only where the warning went.
    pub only_to: Option<Vec<String>>,
    /// By channel, so that the log has each failure once.
    pub failures: BTreeMap<String, String>,
}

impl NoticeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Notice => "notice",
            Self::Withdrawn => "withdrawn",
            Self::Cancelled => "cancelled",
            Self::Closed => "closed",
            Self::Halted => "halted",
            Self::Test => "test",
        }
    }
}

impl Notice {
    /// The same at every attempt, so that a receiver can drop a repeat.
    pub fn id(&self) -> String {
        format!("{}-{}", self.matter(), self.kind.name())
    }

    pub fn matter(&self) -> String {
        let names = self.members.iter().flat_map(|who| [&who.cluster, &who.subject, &who.id]);
        format!("{}-{}", &digest(names)[..16], self.raised)
    }
}

impl Letter {
    pub(crate) fn new(notice: Notice, now: Millis) -> Self {
        Self { notice, written: now, ..Self::default() }
    }

    pub(crate) fn follow_up(&self, kind: NoticeKind, reason: &str, now: Millis) -> Self {
        let notice = Notice { kind, reason: reason.to_owned(), ..self.notice.clone() };
        Self { only_to: Some(self.reached.clone()), ..Self::new(notice, now) }
    }
}

/// FNV-1a, since the standard library's hash may change between versions.
pub(crate) fn digest<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    let bytes = texts.into_iter().flat_map(|text| text.bytes().chain([0]));
    let hash = bytes.fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d_u128, |hash, byte| {
        (hash ^ u128::from(byte)).wrapping_mul(0x0100_0000_0000_0000_0000_013b)
    });
    format!("{:032x}", hash.rotate_left(64))
}
