//! Reclaim's queue and log as one viewer may see them, and answers given through the server.

use gputhrift_ledger::Filter;
use gputhrift_model::prices::glob_matches;
use gputhrift_model::settings::Reclaiming;
use gputhrift_model::time::{HOUR, Millis};
use gputhrift_pipeline::{Request, period, reclaim};
use gputhrift_reclaim::Who;
use gputhrift_report::reclaim::{ReclaimLog, ReclaimReport, Workload};

use crate::call::Call;
use crate::reply::Failure;
use crate::site::locked;

pub fn is_on(call: &Call) -> bool {
    matches!(call.site.settings().server.reclaim, Reclaiming::Notify | Reclaiming::Enforce)
}

pub fn queue(call: &Call) -> Option<ReclaimReport> {
    let (mut report, filter) = (locked(&call.site.reclaimed).as_ref()?.report.clone(), call.filter());
    let is_kept = |workload: &Workload| {
        let user = workload.user.as_deref().unwrap_or_default();
        filter.keeps_tenant(&workload.tenant)
            && (filter.users.is_empty() || filter.users.iter().any(|pattern| glob_matches(pattern, user)))
    };
    report.candidates.retain(|one| is_kept(&one.workload));
    report.spared.retain(|one| is_kept(&one.workload));
    report.steps.retain(|step| step.workload.as_ref().map_or(call.is_operator(), is_kept));
    if !call.is_operator() {
        (report.workloads, report.over_the_cap) = (report.candidates.len() + report.spared.len(), 0);
        report.warnings.clear();
        report.halted = report.halted.map(|_| "the operators have been told why".to_owned());
    }
    Some(report)
}

pub fn log(call: &Call) -> Result<ReclaimLog, Failure> {
    let request = call.request()?;
    let filter = Filter { nodes: Vec::new(), models: Vec::new(), ..request.filter.clone() };
    Ok(reclaim::log(&Request { filter, ..request }, &call.site.config.store)?)
}

/// Returns the subject, and until when it is kept.
pub fn keep_from_the_queue(call: &Call) -> Result<(String, Millis), Failure> {
    let (subject, latest) = (call.required("subject")?, locked(&call.site.reclaimed).clone());
    let who = latest
        .as_ref()
        .and_then(|latest| latest.idle.iter().find(|who| who.subject == subject && call.sees(&who.tenant)));
    let who = who.ok_or_else(|| Failure::new(404, "No such workload is in the queue."))?;
    if !is_on(call) {
        return Err(Failure::new(409, "Reclaim is only a dry run here, so nothing needs to be kept."));
    }
    Ok((who.subject.clone(), keep(call, who, Millis::MAX)?))
}

/// Reclaim applies the site's cap whatever is written, and this only keeps the promise within it.
pub fn keep(call: &Call, who: &Who, longest: Millis) -> Result<Millis, Failure> {
    let site_cap =
        call.site.settings().reclaim.all_policies().map(|policy| policy.keep).max().unwrap_or(longest);
    let (length, now) =
        (call.parsed("for", period::length)?.unwrap_or(4 * HOUR).min(longest).min(site_cap), call.site.now());
    let reason = format!(
        "through {}{}",
        call.viewer_name(),
        call.get("reason").map(|reason| format!(": {reason}")).unwrap_or_default()
    );
    reclaim::keep_for(who, length, &reason, &call.site.config.inputs, now)?;
    Ok(now + length)
}
