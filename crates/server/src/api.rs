//! Handlers of the JSON API.

use gputhrift_ledger::Dimension;
use gputhrift_levers::whatif::whole_between;
use gputhrift_pipeline::fixes;
use gputhrift_report::reclaim::ReclaimLog;
use gputhrift_report::{CsvTable, Format};
use gputhrift_savings::summary;
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::RequestContext;
use crate::findings::deciding;
use crate::lock::locked;
use crate::reply::{HttpError, HttpResult, Reply};
use crate::reports::ReportQuery;
use crate::state::Task;
use crate::status::current_status;
use crate::{downloads, findings, paging, planning, reclaiming};

/// Any format other than JSON is sent as a download.
pub fn in_format(
    context: &RequestContext,
    name: &str,
    render: impl FnOnce(Format) -> Result<String, HttpError>,
) -> HttpResult {
    let (format, content, ending) =
        match (context.get("format").unwrap_or("json"), context.get("table").unwrap_or("breakdown")) {
            ("json", _) => return Ok(Reply::new("application/json", render(Format::Json)?)),
            ("html", _) => (Format::Html, name, "html"),
            ("markdown", _) => (Format::Markdown, name, "md"),
            ("focus", _) => (Format::Csv(CsvTable::Focus), "focus", "csv"),
            ("csv", "breakdown") => (Format::Csv(CsvTable::Breakdown), name, "csv"),
            ("csv", "findings") => (Format::Csv(CsvTable::Findings), "findings", "csv"),
            ("csv", "chargeback") => (Format::Csv(CsvTable::Chargeback), "charges", "csv"),
            _ => {
                return Err(HttpError::bad(
                    "`format` must be json, html, markdown, csv or focus, and `table` must be breakdown, findings \
                 or chargeback",
                ));
            }
        };
    // A closed month's saved charges must not get the name of the recalculated ones.
    let content = &if name == content || name == "report" { content.to_owned() } else { format!("{name}-{content}") };
    Ok(Reply::download(&downloads::file_name(context, content, ending), render(format)?))
}

pub fn report(context: &RequestContext) -> HttpResult {
    let asked = context.query()?;
    let query = if context.get("by").is_some() { asked } else { ReportQuery { by: vec![Dimension::Tenant], ..asked } };
    let audience = crate::pages::monthly::audience(context)?;
    let most_findings = context.parsed("findings", whole_between(0, u32::MAX))?;
    let is_json = matches!(context.get("format"), None | Some("json"));
    if most_findings.is_some() && !is_json {
        return Err(HttpError::bad("`findings` applies only to JSON"));
    }
    context.take_turn(query.period)?;
    let cached = context.cached_report(&query)?;
    if let Some(most) = most_findings {
        let mut report = cached.report.clone();
        report.findings.truncate(most as usize);
        return Ok(Reply::json(&report));
    }
    if is_json {
        return Ok(Reply::json(&cached.report));
    }
    let name = crate::pages::monthly::download_name(context, &cached, audience);
    in_format(context, name, |format| crate::pages::monthly::render(context, &cached, audience, format))
}

pub fn decide(context: &RequestContext) -> HttpResult {
    deciding::decide_one(context, &deciding::asked(context)?)??;
    Ok(Reply::json(&findings::one(context)?))
}

pub fn decide_many(context: &RequestContext) -> HttpResult {
    Ok(Reply::json(&deciding::decide_many(context, &deciding::asked(context)?)?))
}

pub fn fixes(context: &RequestContext) -> HttpResult {
    // Files that change a cluster must not miss a decision that another instance has just saved.
    findings::decisions::read(context)?;
    context.take_turn(context.period()?)?;
    let mut report = findings::still_to_do(context, &*context.report_in_scope()?)?;
    report.savings.by_lever = summary::by_lever(&report.findings);
    let files = fixes::files(&*context.audit(context.period()?)?, &report);
    Reply::archive(&downloads::file_name(context, "fixes", "zip"), &files)
}

pub fn plan(context: &RequestContext) -> HttpResult {
    Ok(Reply::json(&planning::plan(context)?))
}

pub fn capacity(context: &RequestContext) -> HttpResult {
    in_format(context, "capacity", |format| Ok(crate::capacity::answer(context)?.render(format)))
}

pub fn what_if(context: &RequestContext) -> HttpResult {
    Ok(Reply::new("application/json", crate::calculating::what_if(context, Format::Json)?))
}

pub fn queue(context: &RequestContext) -> HttpResult {
    Ok(Reply::json(
        &reclaiming::queue(context).ok_or_else(|| HttpError::new(404, "reclaim has not run on this server yet"))?,
    ))
}

/// The reclaim audit log, or one page of it.
#[derive(Serialize, JsonSchema)]
pub struct LogPage {
    #[serde(flatten)]
    page: paging::Page,
    #[serde(flatten)]
    log: ReclaimLog,
}

pub fn log(context: &RequestContext) -> HttpResult {
    let mut log = reclaiming::log(context)?;
    let (items, page) = paging::page(context, &log.entries.iter().map(|entry| &entry.at).collect::<Vec<_>>())?;
    log.entries = log.entries.drain(items).collect();
    Ok(Reply::json(&LogPage { page, log }))
}

pub fn keep(context: &RequestContext) -> HttpResult {
    Ok(Reply::json(&reclaiming::keep_from_the_queue(context)?))
}

pub fn status(context: &RequestContext) -> HttpResult {
    Ok(Reply::json(&current_status(context)))
}

/// The server stays ready while a source is down, because its pages are where users learn about that.
pub fn readiness(context: &RequestContext) -> HttpResult {
    let tasks = locked(&context.state.tasks).clone();
    let has_tried =
        !context.config.inputs.has_a_source() || tasks.get(&Task::Sync).is_some_and(|sync| sync.error.is_some());
    let is_ready = context.snapshot().is_ok()
        || has_tried
            && tasks.get(&Task::Refresh).is_some_and(|refresh| refresh.succeeded.is_some() && refresh.error.is_none());
    if is_ready { Ok(Reply::text("ok\n")) } else { Err(HttpError::new(503, "the store has not been read yet")) }
}
