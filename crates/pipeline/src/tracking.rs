//! What people have decided about a finding.

use gputhrift_model::finding::Finding;
use gputhrift_model::time::Millis;
use gputhrift_store::Store;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::measuring::Done;
use crate::signing::sha256;

const LONGEST_TEXT: usize = 500;
const CHANGES_KEPT: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Open,
    Accepted,
    Dismissed,
    Done,
}

/// The store keeps this by the names of its fields, and it outlives its finding.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracked {
    pub id: String,
    pub lever: String,
    pub pattern: String,
    pub subject: String,
    pub tenant: String,
    pub kind: String,
    pub stage: Stage,
    pub assignee: String,
    pub reason: String,
    pub changes: Vec<Change>,
    pub done: Option<Done>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub at: Millis,
    pub by: String,
    pub what: String,
}

/// A field that is `None` stays as it is.
#[derive(Default)]
pub struct Decision {
    pub stage: Option<Stage>,
    pub assignee: Option<String>,
    pub reason: Option<String>,
    pub done: Option<Done>,
}

/// The same in every month in which the same thing is found.
pub fn id_of(finding: &Finding) -> String {
    let [tenant, subject] = [&finding.tenant, &finding.subject].map(|name| without_count(name));
    sha256(&[finding.lever.name(), finding.pattern, &tenant, &subject, finding.kind.name()].join("\0"))[..16]
        .to_owned()
}

/// `84 workloads on H100` are `44 workloads on H100` a month later.
fn without_count(name: &str) -> String {
    match name.splitn(3, ' ').collect::<Vec<_>>()[..] {
        [count, noun, ref rest @ ..] if count.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') => {
            format!("some {} {}", noun.trim_end_matches('s'), rest.concat())
        }
        _ => name.to_owned(),
    }
}

pub fn all(store: &mut Store) -> Result<Vec<Tracked>, Error> {
    Ok(store.records("finding ")?)
}

impl Tracked {
    pub fn new(finding: &Finding) -> Self {
        Self {
            id: id_of(finding),
            lever: finding.lever.name().to_owned(),
            pattern: finding.pattern.to_owned(),
            subject: finding.subject.clone(),
            tenant: finding.tenant.clone(),
            kind: finding.kind.name().to_owned(),
            ..Self::default()
        }
    }

    /// What is stored stands in for this, if there is any.
    pub fn decide(self, decision: Decision, by: &str, now: Millis, store: &mut Store) -> Result<Self, Error> {
        let [assignee, reason] =
            [decision.assignee, decision.reason].map(|text| text.map(|text| text.trim().to_owned()));
        if [&assignee, &reason].into_iter().flatten().any(|text| text.chars().count() > LONGEST_TEXT) {
            return Err(Error::BadInput(format!("a name or a reason may have {LONGEST_TEXT} characters")));
        }
        store.change_record(&format!("finding {}", self.id), |stored: &mut Option<Self>| {
            let before = stored.clone().unwrap_or(self);
            let stage = decision.stage.unwrap_or(before.stage);
            let is_redated = stage == Stage::Done && before.done.is_some() && decision.done.is_some();
            let mut after = Self {
                stage,
                assignee: assignee.unwrap_or(before.assignee.clone()),
                reason: reason.unwrap_or(before.reason.clone()),
                done: decision.done.or(before.done.clone()).filter(|_| stage == Stage::Done),
                ..before.clone()
            };
            if stage == Stage::Dismissed && after.reason.is_empty() {
                return Err(Error::BadInput("a finding is dismissed with a reason".to_owned()));
            }
            let changes = [
                (stage != before.stage)
                    .then(|| format!("marked it {}", gputhrift_report::reclaim::name_of(stage))),
                is_redated.then(|| "changed the day on which it was done".to_owned()),
                (after.assignee != before.assignee).then(|| {
                    format!(
                        "assigned it to {}",
                        Some(after.assignee.as_str()).filter(|name| !name.is_empty()).unwrap_or("nobody")
                    )
                }),
                (after.reason != before.reason && !after.reason.is_empty())
                    .then(|| format!("noted: {}", after.reason)),
            ];
            after.changes.extend(changes.into_iter().flatten().map(|what| Change {
                at: now,
                by: by.to_owned(),
                what,
            }));
            after.changes.drain(..after.changes.len().saturating_sub(CHANGES_KEPT));
            Ok(stored.insert(after).clone())
        })?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_count_is_left_out_of_an_identity() {
        let same = |a, b| without_count(a) == without_count(b);
        assert!(same("1,084 workloads on H100", "44 workloads on H100") && same("1 node", "6 nodes"));
        assert!(!same("4 workloads on H100", "4 workloads on L4") && !same("4711", "4712"));
    }
}
