//! What people have decided about a finding.

use std::fmt;

use gputhrift_levers::{Finding, FindingKey};
use gputhrift_model::time::Millis;
use gputhrift_model::words::some_of;
use ring::digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::measuring::Baseline;

pub const LONGEST_TEXT: usize = 500;
const CHANGES_KEPT: usize = 100;

/// Identifies a finding. It is the same in every month in which the same thing is found.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct FindingId(String);

impl FindingId {
    pub fn of(key: &FindingKey) -> Self {
        Self(hex::encode(&digest::digest(&digest::SHA256, key.as_str().as_bytes()).as_ref()[..8]))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for FindingId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Open,
    Accepted,
    Dismissed,
    Done,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Open, Self::Accepted, Self::Done, Self::Dismissed];

    pub fn is_to_do(self) -> bool {
        matches!(self, Self::Open | Self::Accepted)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Accepted => "accepted",
            Self::Dismissed => "dismissed",
            Self::Done => "done",
        }
    }
}

/// It stays after its finding has gone. The store keeps the names of the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrackedFinding {
    pub id: FindingId,
    pub lever: String,
    pub pattern: String,
    pub subject: String,
    pub tenant: String,
    pub kind: String,
    pub stage: Stage,
    pub assignee: String,
    pub reason: String,
    pub changes: Vec<HistoryEntry>,
    /// It stays when the finding is reopened, so that the date and the measurement are not lost.
    #[serde(rename = "done")]
    pub baseline: Option<Baseline>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub at: Millis,
    pub by: String,
    pub what: String,
}

/// A new value for one field.
#[derive(Clone, Debug, Default)]
pub struct Edit<T> {
    /// `None` leaves the field as it is.
    pub new: Option<T>,
    /// What the field held when the person looked at it, if that is known.
    pub seen: Option<T>,
}

impl<T: PartialEq> Edit<T> {
    pub fn to(new: T) -> Self {
        Self { new: Some(new), seen: None }
    }

    /// A form sends every field, also those that the person left alone.
    pub fn change(&self) -> Option<&T> {
        self.new.as_ref().filter(|&new| self.seen.as_ref() != Some(new))
    }

    fn conflicts_with(&self, current: &T) -> bool {
        self.change().is_some_and(|new| new != current) && self.seen.as_ref().is_some_and(|seen| seen != current)
    }
}

#[derive(Clone, Default)]
pub struct Decision {
    pub stage: Edit<Stage>,
    pub assignee: Edit<String>,
    pub reason: Edit<String>,
    pub baseline: Option<Baseline>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DecisionError {
    #[error("an assignee or a reason can have at most {LONGEST_TEXT} characters")]
    TextTooLong,
    #[error("a reason is required to dismiss a finding")]
    DismissedWithoutReason,
    /// With the name and the present value of each such field.
    #[error("someone else has changed the {} in the meantime", some_of(.0.iter().map(|(field, _)| field)))]
    Conflict(Vec<(&'static str, String)>),
}

impl TrackedFinding {
    pub fn new(finding: &Finding) -> Self {
        Self {
            id: FindingId::of(&finding.key),
            lever: finding.lever.name().to_owned(),
            pattern: finding.pattern.to_owned(),
            subject: finding.subject.clone(),
            tenant: finding.tenant.clone(),
            kind: finding.price_kind.name().to_owned(),
            ..Self::default()
        }
    }

    /// Whether both are about the same finding. Earlier versions took a name such as `2 rack liquid` for a count, and
    /// stored it under another id, so equal names also match.
    pub fn is_same_finding(&self, other: &Self) -> bool {
        fn names(one: &TrackedFinding) -> [&str; 5] {
            [&one.subject, &one.tenant, &one.lever, &one.pattern, &one.kind].map(String::as_str)
        }
        self.id == other.id || names(self) == names(other)
    }

    /// Returns the finding after the decision, with each change added to its history.
    pub fn with_decision(&self, decision: Decision, by: &str, now: Millis) -> Result<Self, DecisionError> {
        let conflicts = [
            ("stage", decision.stage.conflicts_with(&self.stage), self.stage.name()),
            ("assignee", decision.assignee.conflicts_with(&self.assignee), &self.assignee),
            ("reason", decision.reason.conflicts_with(&self.reason), &self.reason),
        ];
        let conflicts: Vec<_> =
            conflicts.iter().filter(|one| one.1).map(|&(field, _, current)| (field, current.to_owned())).collect();
        if !conflicts.is_empty() {
            return Err(DecisionError::Conflict(conflicts));
        }
        let stage = *decision.stage.change().unwrap_or(&self.stage);
        let assignee = checked_text(decision.assignee.change(), &self.assignee)?;
        let reason = checked_text(decision.reason.change(), &self.reason)?;
        if stage == Stage::Dismissed && reason.is_empty() {
            return Err(DecisionError::DismissedWithoutReason);
        }
        let mut changes = self.changes.clone();
        let mut record = |what: String| changes.push(HistoryEntry { at: now, by: by.to_owned(), what });
        if stage != self.stage {
            record(format!("marked it {}", stage.name()));
        }
        if stage == Stage::Done && self.baseline.is_some() && decision.baseline.is_some() {
            record("changed the day on which it was done".to_owned());
        }
        if assignee != self.assignee {
            record(format!("assigned it to {}", if assignee.is_empty() { "nobody" } else { &assignee }));
        }
        if reason != self.reason && !reason.is_empty() {
            record(format!("noted: {reason}"));
        }
        changes.drain(..changes.len().saturating_sub(CHANGES_KEPT));
        let baseline = decision.baseline.filter(|_| stage == Stage::Done).or(self.baseline.clone());
        Ok(Self { stage, assignee, reason, changes, baseline, ..self.clone() })
    }
}

fn checked_text(new: Option<&String>, current: &str) -> Result<String, DecisionError> {
    let text = new.map_or(current, |text| text.trim());
    if text.chars().count() > LONGEST_TEXT {
        return Err(DecisionError::TextTooLong);
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use gputhrift_levers::{Label, Lever};
    use gputhrift_model::finding::SavingKind;

    use super::*;

    fn id(lever: Lever, pattern: &str, tenant: Label, subject: Label) -> String {
        FindingId::of(&FindingKey::new(lever, pattern, &tenant, &subject, SavingKind::Cash)).to_string()
    }

    fn workloads(number: usize, model: &str) -> Label {
        Label::Count { number, noun: "workload", gpu_model: Some(model.to_owned()) }
    }

    #[test]
    fn only_a_count_is_left_out_of_an_id() {
        let of = |subject| id(Lever::Spot, "preemptible", "t".into(), subject);
        assert_eq!(of(workloads(1_084, "H100")), of(workloads(44, "H100")));
        assert_eq!(of(Label::counting(1, "node")), of(Label::counting(6, "node")));
        assert_ne!(of(workloads(4, "H100")), of(workloads(4, "L4")));
        assert_ne!(of("4711".into()), of("4712".into()));
    }

    #[test]
    fn ids_are_those_that_released_versions_stored() {
        let ids = [
            id(Lever::Idle, "stuck", "vision".into(), "880785".into()),
            id(Lever::PowerCap, "above-the-knee", Label::counting(2, "tenant"), workloads(84, "H100")),
            id(Lever::Cooling, "idle-power", "".into(), Label::counting(6, "node")),
        ];
        assert_eq!(ids, ["8ad1c9805d3acad5", "8938245009d2387f", "0ec0ea53363315e9"]);
    }

    #[test]
    fn a_decision_on_a_name_that_looked_like_a_count_still_matches() {
        let stored = serde_json::json!({
            "id": "bb62460bce24e33a", "lever": "cooling", "pattern": "pays-back", "subject": "2 rack liquid",
            "tenant": "", "kind": "cash", "stage": "accepted", "done": null,
        });
        let stored: TrackedFinding = serde_json::from_value(stored).unwrap();
        let id = FindingId(id(Lever::Cooling, "pays-back", "".into(), "2 rack liquid".into()));
        let found = TrackedFinding { id, ..stored.clone() };
        assert!(found.id != stored.id && stored.is_same_finding(&found));
        assert!(!stored.is_same_finding(&TrackedFinding { subject: "air".to_owned(), ..found }));
    }

    #[test]
    fn a_dismissal_needs_a_reason_and_each_change_is_recorded() {
        let dismiss = |reason: &str| {
            let decision = Decision {
                stage: Edit::to(Stage::Dismissed),
                reason: Edit::to(reason.to_owned()),
                ..Decision::default()
            };
            TrackedFinding::default().with_decision(decision, "ann", 0)
        };
        assert_eq!(dismiss(" ").unwrap_err(), DecisionError::DismissedWithoutReason);
        assert_eq!(dismiss(&"x".repeat(501)).unwrap_err(), DecisionError::TextTooLong);
        let history = dismiss(" planned ").unwrap().changes;
        assert_eq!(Vec::from_iter(history.iter().map(|entry| &entry.what)), ["marked it dismissed", "noted: planned"]);
    }
}
