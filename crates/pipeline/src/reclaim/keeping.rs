//! Keeps a workload for the server, which has checked who asks and writes with its own credentials.

use gputhrift_model::keep::Keep;
use gputhrift_model::time::{self, Millis, SECOND};
use gputhrift_reclaim::{Keepable, ReclaimConfig, RoundOutcome, RunRef, State};
use gputhrift_schedulers::Controls;
use gputhrift_store::Store;

use super::acknowledge::{from_action, request};
use crate::{Error, Inputs, Request};

/// What came of a request to keep a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeepOutcome {
    /// Reclaim spares the workload until then.
    pub until: Millis,
    /// The policy allows less than was asked for.
    pub is_limited: bool,
    /// An earlier request lasts longer, and still stands.
    pub was_kept_longer: bool,
}

pub(super) fn keepable(outcome: &RoundOutcome, settings: &ReclaimConfig) -> Vec<Keepable> {
    outcome.assessed.iter().filter_map(|one| Keepable::of_assessment(one, settings, outcome.now)).collect()
}

/// Keeps `who`, which is one of the subject's runs. It never shortens an earlier request.
pub fn keep_for(
    subject: &Keepable,
    who: &RunRef,
    (length, reason): (Millis, &str),
    inputs: &Inputs,
    context: &Request,
    store: &mut Store,
) -> Result<KeepOutcome, Error> {
    let (now, settings) = (context.now, context.settings.reclaim_config());
    let controls = Controls::new(&inputs.clusters);
    let control = controls.of(who).map_err(from_action)?;
    // The owner may have asked since the latest round, so only the scheduler knows.
    let mut requests: Vec<Keep> = Vec::new();
    let mut own = None;
    for run in &subject.runs {
        let Some(keep) = control.keep_request(run).map_err(from_action)? else { continue };
        if run.subject == who.subject {
            own = Some(requests.len());
        }
        requests.push(keep);
    }
    let state: State = store.reclaim_state()?.into_iter().collect();
    let mut since = state.kept_since(&subject.runs, &requests).unwrap_or(now);
    let end = |keep: &Keep, since: Millis| subject.end(keep.until, since, now, &settings);

    // A scheduler records whole seconds.
    let wanted = time::floor(now + length, SECOND);
    let allowed = time::floor(subject.end(Some(wanted), now, now, &settings), SECOND);
    if own.is_none_or(|own| end(&requests[own], since) < allowed) {
        let keep = request(allowed - now, reason, now);
        control.keep(who, Some(&keep)).map_err(from_action)?;
        match own {
            Some(own) => requests[own] = keep,
            None => requests.push(keep),
        }
        // Reclaim counts the limit anew whenever a request changes.
        since = now;
    }
    let until = requests.iter().map(|keep| end(keep, since)).max().unwrap_or(allowed);
    let was_kept_longer = until > allowed;
    Ok(KeepOutcome { until, is_limited: allowed < wanted && !was_kept_longer, was_kept_longer })
}
