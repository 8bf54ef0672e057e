//! The findings that a viewer sees, joined to what people have decided about them.

use std::collections::BTreeMap;

use gputhrift_ledger::View;
use gputhrift_model::finding::{Estimate, Finding};
use gputhrift_model::time::{DAY, Millis};
use gputhrift_pipeline::measuring::{Comparison, Done};
use gputhrift_pipeline::period::{Period, instant};
use gputhrift_pipeline::tracking::{self, Decision, Stage, Tracked, id_of};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::rfc3339;
use schemars::JsonSchema;
use serde::Serialize;

use crate::call::{Call, FILTERS};
use crate::reply::Failure;
use crate::snapshot::{Question, USUAL_PERIOD};

#[derive(Serialize, JsonSchema)]
pub struct Findings {
    pub schema_version: u32,
    pub currency: String,
    /// Those of the period, largest first, and then the tracked ones that it no longer shows.
    pub findings: Vec<Standing>,
}

#[derive(Serialize, JsonSchema)]
pub struct Standing {
    /// The same in every month in which the same thing is found.
    pub id: String,
    pub lever: String,
    pub pattern: String,
    pub subject: String,
    pub tenant: String,
    /// `cash` or `capacity`.
    pub kind: String,
    pub stage: Stage,
    pub assignee: Option<String>,
    pub reason: Option<String>,
    pub history: Vec<HistoryLine>,
    /// Null unless it is done.
    pub result: Option<Verification>,
    /// Null if the period does not show it.
    pub finding: Option<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct HistoryLine {
    pub at: String,
    pub by: String,
    pub what: String,
}

/// Money for a month of 730 hours.
#[derive(Serialize, JsonSchema)]
pub struct Verification {
    pub done: String,
    /// From the 30 days before, for this fix alone.
    pub predicted: Estimate,
    pub indicative: bool,
    #[serde(flatten)]
    pub comparison: Comparison,
}

fn standing(call: &Call, tracked: Tracked, finding: Option<&Finding>, recent: Option<&View>) -> Standing {
    let (settings, known) = (call.site.settings(), |text: String| Some(text).filter(|text| !text.is_empty()));
    let result = tracked.done.zip(recent).map(|(done, view)| {
        let [low, expected, high] = done.predicted;
        Verification {
            done: rfc3339(done.at, &settings.timezone),
            predicted: Estimate { low, expected, high },
            indicative: done.indicative,
            comparison: done.compare(view, settings),
        }
    });
    let history = tracked.changes.into_iter().map(|change| HistoryLine {
        at: rfc3339(change.at, &settings.timezone),
        by: change.by,
        what: change.what,
    });
    Standing {
        id: tracked.id,
        lever: tracked.lever,
        pattern: tracked.pattern,
        subject: finding.map_or(tracked.subject, |finding| finding.subject.clone()),
        tenant: finding.map_or(tracked.tenant, |finding| finding.tenant.clone()),
        kind: tracked.kind,
        stage: tracked.stage,
        assignee: known(tracked.assignee),
        reason: known(tracked.reason),
        history: history.collect(),
        result,
        finding: finding.cloned(),
    }
}

fn tracked(call: &Call) -> Result<BTreeMap<String, Tracked>, Failure> {
    let (filter, all) = (call.filter(), tracking::all(&mut call.site.store()?)?);
    Ok(all
        .into_iter()
        .filter(|one| filter.keeps_tenant(&one.tenant))
        .map(|one| (one.id.clone(), one))
        .collect())
}

pub fn list(call: &Call) -> Result<Findings, Failure> {
    let (reading, mut tracked) = (call.reading_in_scope()?, tracked(call)?);
    let snapshot = call.snapshot()?;
    let recent = tracked.values().any(|one| one.done.is_some()).then(|| snapshot.usual.view());
    let mut findings = Vec::new();
    for finding in &reading.report.findings {
        let fresh = Tracked::new(finding);
        findings.push(standing(
            call,
            tracked.remove(&fresh.id).unwrap_or(fresh),
            Some(finding),
            recent.as_ref(),
        ));
    }
    // Of a finding that has gone, only the tenant is known.
    let is_narrower = FILTERS.iter().any(|&name| name != "tenant" && call.get(name).is_some());
    findings.extend(
        tracked.into_values().filter(|_| !is_narrower).map(|one| standing(call, one, None, recent.as_ref())),
    );
    Ok(Findings { schema_version: SCHEMA_VERSION, currency: reading.report.currency.clone(), findings })
}

pub fn missing() -> Failure {
    Failure::new(404, "There is no such finding in this period and scope.")
}

pub fn decide(call: &Call) -> Result<Standing, Failure> {
    let (id, now, zone) = (call.required("id")?, call.site.now(), &call.site.settings().timezone);
    let reading = call.reading_in_scope()?;
    let finding = reading.report.findings.iter().find(|finding| id_of(finding) == id);
    let known = tracked(call)?.remove(id).or(finding.map(Tracked::new)).ok_or_else(missing)?;
    let stage = call.parsed("stage", |name| serde_json::from_value::<Stage>(name.into()))?;
    let day = call.parsed("done_on", |text| instant(text, zone))?;
    if day.is_some_and(|day| day > now) {
        return Err(Failure::bad("`done_on` is in the future"));
    }
    let is_newly_done =
        stage.unwrap_or(known.stage) == Stage::Done && (known.done.is_none() || day.is_some());
    let decision = Decision {
        stage,
        assignee: call.sent("assignee").map(str::to_owned),
        reason: call.sent("reason").map(str::to_owned),
        done: is_newly_done.then(|| baseline(call, id, day)).transpose()?,
    };
    let decided = known.decide(decision, call.viewer_name(), now, &mut call.site.store_to_write()?)?;
    let snapshot = call.snapshot()?;
    Ok(standing(call, decided, finding, Some(&snapshot.usual.view())))
}

/// The prediction and the cost are those of the 30 days before the fix, whatever period is on show.
fn baseline(call: &Call, id: &str, day: Option<Millis>) -> Result<Done, Failure> {
    let first = call.snapshot()?.extent.start;
    let absent = || {
        Failure::bad(
            "the 30 days before it was done do not show this finding, so there is nothing to measure it by; give the day on which it was done",
        )
    };
    if day.is_some_and(|day| day <= first) {
        return Err(absent());
    }
    let period = day
        .map_or(USUAL_PERIOD, |day| Period::Between { from: Some(first.max(day - 30 * DAY)), to: Some(day) });
    let (audit, reading) = (call.audit(period)?, call.reading(&Question::new(period, call.filter()))?);
    let finding = reading.report.findings.iter().find(|finding| id_of(finding) == id).ok_or_else(absent)?;
    Ok(Done::new(finding, &audit.view(), call.site.settings(), day.unwrap_or(call.site.now())))
}
