//! The findings that a viewer sees, joined to what people have decided about them.

pub mod deciding;
pub mod decisions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputhrift_billing::View;
use gputhrift_levers::Finding;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::{Report, rfc3339};
use gputhrift_savings::measuring::{Comparison, PaymentHistory};
use gputhrift_savings::tracking::{FindingId, Stage, TrackedFinding};
use gputhrift_savings::{ChecklistAction, summary};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use self::decisions::Decisions;
use crate::context::RequestContext;
use crate::paging;
use crate::reply::{HttpError, HttpResult, Reply};
use crate::reports::CachedReport;
use crate::snapshot::{DEFAULT_PERIOD, Snapshot};

#[derive(Serialize, JsonSchema)]
pub struct FindingList<'a> {
    pub schema_version: u32,
    pub currency: String,
    #[serde(flatten)]
    pub page: paging::Page,
    /// The period's findings, largest first, followed by tracked findings that no longer appear in the period.
    #[schemars(with = "Vec<FindingStatus>")]
    findings: Statuses<'a>,
}

/// Each status is made as it is written, because all of them together would be a copy of every finding.
struct Statuses<'a> {
    entries: &'a [Entry<'a>],
    status: &'a dyn Fn(&Entry) -> FindingStatus,
}

impl Serialize for Statuses<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.entries.iter().map(self.status))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct FindingStatus {
    /// Stable ID. It stays the same in every month in which the finding appears.
    pub id: String,
    pub lever: String,
    pub pattern: String,
    pub subject: String,
    pub tenant: String,
    /// `cash` if the saving lowers the bill, or `capacity` if it frees GPUs for other work.
    pub kind: String,
    pub stage: Stage,
    pub assignee: Option<String>,
    pub reason: Option<String>,
    pub history: Vec<HistoryLine>,
    /// The predicted and the measured saving. Null unless the finding is marked as done.
    pub result: Option<FixResult>,
    /// The same, for a finding that was done and has been reopened or dismissed since.
    pub earlier_result: Option<FixResult>,
    /// The evidence and the estimate. Null if the finding does not appear in the period.
    pub finding: Option<Finding>,
}

impl FindingStatus {
    pub fn display_name(&self) -> String {
        self.finding.as_ref().map_or_else(|| self.subject.clone(), Finding::display_name)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct HistoryLine {
    pub at: String,
    pub by: String,
    pub what: String,
}

/// The result of a completed fix. Amounts are for a month of 730 hours.
#[derive(Serialize, JsonSchema)]
pub struct FixResult {
    /// When the fix was made (RFC 3339).
    pub done: String,
    /// Whether `predicted` and `measured` are cash or capacity.
    pub kind: SavingKind,
    /// The saving predicted for this fix on its own, from the 30 days before the fix.
    pub predicted: Estimate,
    /// Whether the amounts are based on indicative list prices.
    pub indicative: bool,
    #[serde(flatten)]
    pub comparison: Comparison,
}

/// A finding of the period, or one that is only known from a decision, or both.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: &'a str,
    pub finding: Option<&'a Finding>,
    pub tracked: Option<&'a TrackedFinding>,
}

impl Entry<'_> {
    pub fn stage(&self) -> Stage {
        self.tracked.map_or(Stage::Open, |tracked| tracked.stage)
    }

    /// The stored record, or the one that the first decision will store.
    pub fn record(&self) -> TrackedFinding {
        self.tracked.cloned().or_else(|| self.finding.map(TrackedFinding::new)).unwrap_or_default()
    }
}

/// The report's findings, each with its decision.
fn found<'a>(cached: &'a CachedReport, decisions: &'a Decisions) -> impl Iterator<Item = Entry<'a>> {
    cached.report.findings.iter().zip(cached.finding_ids()).map(|(finding, id)| {
        let tracked = decisions.about(id, finding);
        Entry { id: tracked.map_or(id, |tracked| &tracked.id).as_str(), finding: Some(finding), tracked }
    })
}

/// The report's findings, followed by the viewer's tracked findings that are not among them.
pub fn entries<'a>(cached: &'a CachedReport, decisions: &'a Decisions) -> Vec<Entry<'a>> {
    let mut entries: Vec<Entry> = found(cached, decisions).collect();
    let filter = &cached.filter;
    // For a finding that no longer appears, only the tenant is known, so no other filter can match it.
    if filter.conditions().len() == filter.tenants.len() {
        let listed: BTreeSet<&str> = entries.iter().filter(|one| one.tracked.is_some()).map(|one| one.id).collect();
        let gone = decisions.all().filter(|one| filter.keeps_tenant(&one.tenant) && !listed.contains(one.id.as_str()));
        entries.extend(gone.map(|one| Entry { id: one.id.as_str(), finding: None, tracked: Some(one) }));
    }
    entries
}

fn to_do<'a>(cached: &'a CachedReport, decisions: &'a Decisions) -> impl Iterator<Item = &'a Arc<Finding>> {
    let all = cached.report.findings.iter().zip(found(cached, decisions));
    all.filter(|(_, entry)| entry.stage().is_to_do()).map(|(finding, _)| finding)
}

/// The actions without the findings that are done or dismissed, and the number of those. It does not read the store.
pub fn actions_to_do(
    context: &RequestContext,
    cached: &CachedReport,
) -> Result<(Vec<ChecklistAction>, usize), HttpError> {
    let (decisions, report) = (context.snapshot()?.decisions.latest(), &cached.report);
    if decisions.all().all(|one| one.stage.is_to_do()) {
        return Ok((report.actions.clone(), 0));
    }
    let left: Vec<&Finding> = to_do(cached, &decisions).map(Arc::as_ref).collect();
    Ok((summary::actions(left.iter().copied()), report.findings.len() - left.len()))
}

/// The report without the findings that are done or dismissed. Its totals still count them. It does not
/// read the store.
pub fn still_to_do(context: &RequestContext, cached: &CachedReport) -> Result<Report, HttpError> {
    let findings: Vec<Arc<Finding>> = to_do(cached, &context.snapshot()?.decisions.latest()).cloned().collect();
    Ok(Report { actions: summary::actions(findings.iter().map(Arc::as_ref)), findings, ..cached.report.clone() })
}

/// Measures each fix that was marked as done.
pub fn statuses(context: &RequestContext, entries: &[Entry]) -> Result<Vec<FindingStatus>, HttpError> {
    with_statuses(context, entries, |statuses| entries.iter().map(statuses.status).collect())
}

fn with_statuses<T>(
    context: &RequestContext,
    entries: &[Entry],
    read: impl FnOnce(Statuses) -> T,
) -> Result<T, HttpError> {
    let is_measured = entries.iter().filter_map(|entry| entry.tracked).any(|tracked| tracked.baseline.is_some());
    // Measuring sums the whole ledger.
    if is_measured {
        context.take_turn(DEFAULT_PERIOD)?;
    }
    let snapshot = context.snapshot()?;
    let recent = is_measured.then(|| recent(&snapshot));
    let status = |entry: &Entry| status_of(context, entry.record(), entry.finding, recent.as_ref());
    Ok(read(Statuses { entries, status: &status }))
}

fn status_of(
    context: &RequestContext,
    tracked: TrackedFinding,
    finding: Option<&Finding>,
    recent: Option<&(View, &PaymentHistory)>,
) -> FindingStatus {
    let settings = context.config.settings();
    let known = |text: String| Some(text).filter(|text| !text.is_empty());
    let result = tracked.baseline.zip(recent).map(|(done, (view, payments))| {
        let [low, expected, high] = done.predicted;
        let is_cash = tracked.kind == SavingKind::Cash.name();
        let kind = done.kind().unwrap_or(if is_cash { SavingKind::Cash } else { SavingKind::Capacity });
        let mut comparison = done.compare(view, payments, &settings.lever_config(), kind);
        // What was paid includes the other tenants' GPUs.
        if !context.is_operator() {
            comparison.paid = None;
        }
        FixResult {
            done: rfc3339(done.at, &settings.timezone),
            predicted: Estimate { low, expected, high },
            indicative: done.indicative,
            kind,
            comparison,
        }
    });
    // The stored kind is the one in the finding's id, which depends only on the price.
    let kind = finding.map(|finding| finding.kind).or(result.as_ref().map(|result| result.kind));
    let history = tracked.changes.into_iter().map(|change| HistoryLine {
        at: rfc3339(change.at, &settings.timezone),
        by: change.by,
        what: change.what,
    });
    let (result, earlier_result) = if tracked.stage == Stage::Done { (result, None) } else { (None, result) };
    FindingStatus {
        id: tracked.id.to_string(),
        lever: tracked.lever,
        pattern: tracked.pattern,
        subject: finding.map_or(tracked.subject, |finding| finding.subject.clone()),
        tenant: finding.map_or(tracked.tenant, |finding| finding.tenant.clone()),
        kind: kind.map_or(tracked.kind, |kind| kind.name().to_owned()),
        stage: tracked.stage,
        assignee: known(tracked.assignee),
        reason: known(tracked.reason),
        history: history.collect(),
        result,
        earlier_result,
        finding: finding.cloned(),
    }
}

/// The last 30 days, in which fixes are measured.
fn recent(snapshot: &Snapshot) -> (View<'_>, &PaymentHistory) {
    let view = snapshot.usual.view();
    let payments = snapshot.payments.get_or_init(|| PaymentHistory::new(&view));
    (view, payments)
}

pub fn list(context: &RequestContext) -> HttpResult {
    let decisions = decisions::read(context)?;
    if context.get("limit").is_none() {
        context.take_turn(context.period()?)?;
    }
    let cached = context.report_in_scope()?;
    let all = entries(&cached, &decisions);
    let (items, page) = paging::page(context, &all.iter().map(|entry| entry.id).collect::<Vec<_>>())?;
    let currency = cached.report.currency.clone();
    with_statuses(context, &all[items], |findings| {
        Reply::json(&FindingList { schema_version: SCHEMA_VERSION, currency, page, findings })
    })
}

/// The finding that the request names. No filter hides it.
pub fn one(context: &RequestContext) -> Result<FindingStatus, HttpError> {
    let id = context.required("id")?;
    let (decisions, cached) = (decisions::read(context)?, context.unfiltered_report()?);
    let entry = *by_id(&cached, &decisions).get(id).ok_or_else(missing)?;
    statuses(context, &[entry])?.pop().ok_or_else(missing)
}

/// A finding that an earlier version stored under another id is listed under both.
fn by_id<'a>(cached: &'a CachedReport, decisions: &'a Decisions) -> BTreeMap<&'a str, Entry<'a>> {
    let entries = entries(cached, decisions);
    let present = cached.finding_ids().iter().map(FindingId::as_str).zip(entries.iter().copied());
    present.chain(entries.iter().map(|&entry| (entry.id, entry))).collect()
}

fn missing() -> HttpError {
    HttpError::new(404, "There is no such finding in this period.")
}
