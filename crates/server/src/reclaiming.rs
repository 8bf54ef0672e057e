//! Reclaim's queue and log as one viewer may see them, and requests to keep a workload.

use std::time::Instant;

use gputhrift_ledger::Filter;
use gputhrift_model::time::{HOUR, Millis};
use gputhrift_pipeline::reclaim::KeepOutcome;
use gputhrift_pipeline::settings::Reclaiming;
use gputhrift_pipeline::{Request, period, reclaim};
use gputhrift_reclaim::{Keepable, RunRef};
use gputhrift_report::reclaim::{ReclaimLog, ReclaimReport, ReclaimWorkload};
use gputhrift_report::rfc3339;
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::RequestContext;
use crate::lock::locked;
use crate::reply::HttpError;

pub const USUAL_KEEP: Millis = 4 * HOUR;

pub struct RecentKeep {
    pub made: Instant,
    /// All runs of the subject.
    runs: Vec<RunRef>,
    outcome: KeepOutcome,
}

#[derive(Serialize, JsonSchema)]
pub struct Kept {
    /// The workload that is kept.
    pub subject: String,
    /// Reclaim does not stop the workload before this time (RFC 3339).
    pub until: String,
    /// True if the workload's policy allows less time than was asked for.
    pub limited_by_policy: bool,
    /// True if the workload was already kept for longer. That earlier request still stands.
    pub already_kept_longer: bool,
}

/// Why the circuit breaker is open, if it is.
pub fn halt(context: &RequestContext) -> Option<String> {
    let reason = locked(&context.state.reclaimed).as_ref()?.report.halted.clone()?;
    let reason = if context.is_operator() { reason } else { "an operator can see the reason".to_owned() };
    locked(&context.state.resumed).is_none().then_some(reason)
}

pub fn is_on(context: &RequestContext) -> bool {
    matches!(context.config.settings().server.reclaim, Reclaiming::Notify | Reclaiming::Enforce)
}

/// A tenant's report is built field by field, so that a new field cannot reach tenants by accident.
pub fn queue(context: &RequestContext) -> Option<ReclaimReport> {
    let latest = locked(&context.state.reclaimed).clone()?;
    let full = &latest.report;
    let filter = context.filter();
    let is_shown =
        |workload: &ReclaimWorkload| filter.keeps_user(&workload.tenant, workload.user.as_deref().unwrap_or_default());
    let candidates: Vec<_> = full.candidates.iter().filter(|one| is_shown(&one.workload)).cloned().collect();
    let spared: Vec<_> = full.spared.iter().filter(|one| is_shown(&one.workload)).cloned().collect();
    let steps = full.steps.iter().filter(|step| step.workload.as_ref().map_or(context.is_operator(), is_shown));
    let steps = steps.cloned().collect();
    if context.is_operator() {
        return Some(ReclaimReport { halted: halt(context), candidates, spared, steps, ..full.clone() });
    }
    Some(ReclaimReport {
        schema_version: full.schema_version,
        mode: full.mode,
        now: full.now.clone(),
        currency: full.currency.clone(),
        halted: halt(context),
        workloads: candidates.len() + spared.len(),
        candidates,
        spared,
        steps,
        over_the_cap: 0,
        warnings: Vec::new(),
    })
}

pub fn log(context: &RequestContext) -> Result<ReclaimLog, HttpError> {
    let request = context.request()?;
    let filter = Filter { nodes: Vec::new(), models: Vec::new(), ..request.filter.clone() };
    Ok(reclaim::log(&Request { filter, ..request }, &context.config.store)?)
}

/// The subject that has this run, among those that the viewer may keep.
pub fn find<'a>(context: &RequestContext, all: &'a [Keepable], subject: &str) -> Option<(&'a Keepable, &'a RunRef)> {
    let rights = context.confine(Filter::default());
    let is_it = |who: &&RunRef| who.subject == subject && rights.keeps_user(&who.tenant, &who.owner.user);
    all.iter().find_map(|one| Some((one, one.runs.iter().find(is_it)?)))
}

/// The result of the latest request about this run, until a reclaim run has seen it.
pub fn recent_keep(context: &RequestContext, who: &RunRef) -> Option<KeepOutcome> {
    let keeps = locked(&context.state.keeps);
    let latest = keeps.iter().rfind(|keep| keep.runs.iter().any(|run| run.key() == who.key()))?;
    Some(latest.outcome).filter(|outcome| outcome.until > context.config.now())
}

/// What the server knows of a workload being kept. It takes nothing but the name from the request.
pub fn standing_keep(context: &RequestContext, subject: &str) -> Option<KeepOutcome> {
    let latest = locked(&context.state.reclaimed).clone()?;
    let (keepable, who) = find(context, &latest.keepable, subject)?;
    let until = keepable.kept_until.filter(|&until| until > context.config.now());
    recent_keep(context, who).or(until.map(|until| KeepOutcome { until, is_limited: false, was_kept_longer: false }))
}

pub fn keep_from_the_queue(context: &RequestContext) -> Result<Kept, HttpError> {
    let subject = context.required("subject")?;
    let latest = locked(&context.state.reclaimed).clone();
    let found = latest.as_ref().and_then(|latest| find(context, &latest.keepable, subject));
    let (keepable, who) = found.ok_or_else(|| HttpError::new(404, "No such workload is in the queue."))?;
    if !is_on(context) {
        return Err(HttpError::new(
            409,
            "Reclaim is in dry-run mode on this server. It stops no workloads, so you do not need to keep any.",
        ));
    }
    let outcome = keep(context, keepable, who)?;
    Ok(Kept {
        subject: who.subject.clone(),
        until: rfc3339(outcome.until, &context.config.settings().timezone),
        limited_by_policy: outcome.is_limited,
        already_kept_longer: outcome.was_kept_longer,
    })
}

pub fn keep(context: &RequestContext, keepable: &Keepable, who: &RunRef) -> Result<KeepOutcome, HttpError> {
    let length = context.parsed("for", period::length)?.unwrap_or(USUAL_KEEP);
    let reason = format!(
        "through {}{}",
        context.viewer_name(),
        context.get("reason").map(|reason| format!(": {reason}")).unwrap_or_default()
    );
    let config = context.config;
    let _one_at_a_time = locked(&context.state.keeping);
    let outcome = reclaim::keep_for(
        keepable,
        who,
        (length, &reason),
        &config.inputs,
        &config.current_request(),
        &mut config.store()?,
    )?;
    let mut keeps = locked(&context.state.keeps);
    keeps.retain(|keep| keep.runs != keepable.runs && keep.outcome.until > config.now());
    keeps.push(RecentKeep { made: Instant::now(), runs: keepable.runs.clone(), outcome });
    Ok(outcome)
}
