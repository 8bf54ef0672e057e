//! Keeps people's decisions about findings in the store.

use gputhrift_model::time::Millis;
use gputhrift_savings::tracking::{Decision, DecisionError, TrackedFinding};
use gputhrift_store::Store;

use crate::Error;

const KEY_PREFIX: &str = "finding ";

pub fn all(store: &mut Store) -> Result<Vec<TrackedFinding>, Error> {
    Ok(store.records(KEY_PREFIX)?)
}

/// Applies the decision to the stored record of this finding, or to `finding` if there is none yet.
pub fn decide(
    finding: &TrackedFinding,
    decision: Decision,
    by: &str,
    now: Millis,
    store: &mut Store,
) -> Result<Result<TrackedFinding, DecisionError>, Error> {
    Ok(store.change_record(&format!("{KEY_PREFIX}{}", finding.id), |stored: &mut Option<TrackedFinding>| {
        let decided = stored.as_ref().unwrap_or(finding).with_decision(decision, by, now)?;
        Ok(stored.insert(decided).clone())
    })?)
}
