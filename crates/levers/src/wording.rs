//! The sentences of a finding. A large fleet has millions of findings, so they are written only when they are shown.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use smallvec::SmallVec;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct FindingText {
    /// The observations that support the finding.
    pub evidence: Vec<String>,
    /// How the saving was calculated.
    pub formula: String,
    pub assumptions: Vec<String>,
    /// What could go wrong if the fix is applied.
    pub risk: String,
    /// What to change.
    pub fix: String,
    /// A shell command that applies the fix. Review it before you run it.
    pub command: Option<String>,
    /// Replaces the template's title when this is the only finding in its action.
    #[serde(skip)]
    pub title: Option<String>,
}

type Edit = Arc<dyn Fn(&mut FindingText) + Send + Sync>;

/// The edits that turn an empty [`FindingText`] into the finding's.
#[derive(Clone, Default)]
pub struct Wording(SmallVec<[Edit; 4]>);

impl Wording {
    pub fn new(edit: impl Fn(&mut FindingText) + Send + Sync + 'static) -> Self {
        let mut wording = Self::default();
        wording.amend(edit);
        wording
    }

    pub fn amend(&mut self, edit: impl Fn(&mut FindingText) + Send + Sync + 'static) {
        self.0.push(Arc::new(edit));
    }

    pub fn add_to_formula(&mut self, sentence: &'static str) {
        self.amend(move |text| text.formula += &format!(" {sentence}"));
    }

    pub fn assume(&mut self, assumption: &'static str) {
        self.amend(move |text| text.assumptions.push(assumption.to_owned()));
    }

    pub fn write(&self) -> FindingText {
        let mut text = FindingText::default();
        for edit in &self.0 {
            edit(&mut text);
        }
        text
    }
}

impl Serialize for Wording {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.write().serialize(to)
    }
}

impl PartialEq for Wording {
    fn eq(&self, other: &Self) -> bool {
        self.write() == other.write()
    }
}

impl fmt::Debug for Wording {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.write().fmt(out)
    }
}
