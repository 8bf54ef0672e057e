//! The routes that programs use.

use gputhrift_ledger::Dimension;
use gputhrift_model::time::SECOND;
use gputhrift_pipeline::fixes;
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::store::StoreStatus;
use gputhrift_report::{CsvTable, Explanation, Format, rfc3339};
use schemars::JsonSchema;
use serde::Serialize;

use crate::call::Call;
use crate::reply::{Answer, Failure, Reply};
use crate::site::{Task, locked};
use crate::snapshot::Question;
use crate::{findings, planning, reclaiming};

const TOP: usize = 10;

/// Any other form than JSON is a download.
pub fn in_format(call: &Call, name: &str, render: impl FnOnce(Format) -> Result<String, Failure>) -> Answer {
    let (format, ending) = match (
        call.get("format").unwrap_or("json"),
        call.get("table").unwrap_or("breakdown"),
    ) {
        ("json", _) => return Ok(Reply::new("application/json", render(Format::Json)?)),
        ("html", _) => (Format::Html, "html"),
        ("markdown", _) => (Format::Markdown, "md"),
        ("focus", _) => (Format::Csv(CsvTable::Focus), "focus.csv"),
        ("csv", "breakdown") => (Format::Csv(CsvTable::Breakdown), "csv"),
        ("csv", "findings") => (Format::Csv(CsvTable::Findings), "findings.csv"),
        ("csv", "chargeback") => (Format::Csv(CsvTable::Chargeback), "chargeback.csv"),
        _ => {
            return Err(Failure::bad(
                "`format` is json, html, markdown, csv or focus, and `table` is breakdown, findings or chargeback",
            ));
        }
    };
    Ok(Reply::download(&format!("{name}.{ending}"), render(format)?))
}

pub fn report(call: &Call) -> Answer {
    let asked = call.question()?;
    let question =
        if call.get("by").is_some() { asked } else { Question { by: vec![Dimension::Tenant], ..asked } };
    in_format(call, "report", |format| Ok(call.reading(&question)?.report.render(format, TOP)))
}

pub fn explanation(call: &Call) -> Result<Explanation, Failure> {
    let (audit, filter) = (call.audit(call.period()?)?, call.filter());
    let found = audit.explain_in(&audit.view_through(&filter), call.required("subject")?);
    found.map_err(|error| {
        Failure::new(404, error.to_string().replace("`gputhrift report --by workload`", "the usage page"))
    })
}

pub fn explain(call: &Call) -> Answer {
    in_format(call, "timeline", |format| Ok(explanation(call)?.render(format)))
}

pub fn findings(call: &Call) -> Answer {
    Ok(Reply::json(&findings::list(call)?))
}

pub fn decide(call: &Call) -> Answer {
    Ok(Reply::json(&findings::decide(call)?))
}

pub fn fixes(call: &Call) -> Answer {
    let question = call.question()?;
    Reply::archive(
        "fixes.zip",
        &fixes::files(&*call.audit(question.period)?, &call.reading(&question)?.report),
    )
}

pub fn plan(call: &Call) -> Answer {
    Ok(Reply::json(&planning::plan(call)?))
}

pub fn what_if(call: &Call) -> Answer {
    Ok(Reply::new("application/json", planning::what_if(call, Format::Json)?))
}

pub fn queue(call: &Call) -> Answer {
    Ok(Reply::json(&reclaiming::queue(call).ok_or_else(|| Failure::new(404, "reclaim has not run here"))?))
}

pub fn log(call: &Call) -> Answer {
    Ok(Reply::json(&reclaiming::log(call)?))
}

#[derive(Serialize, JsonSchema)]
pub struct Kept {
    pub subject: String,
    /// RFC 3339.
    pub until: String,
}

pub fn keep(call: &Call) -> Answer {
    let (subject, until) = reclaiming::keep_from_the_queue(call)?;
    Ok(Reply::json(&Kept { subject, until: rfc3339(until, &call.site.settings().timezone) }))
}

/// Times are RFC 3339.
#[derive(Serialize, JsonSchema)]
pub struct Status {
    pub schema_version: u32,
    /// Until when any GPU's activity is known; null before the first sync.
    pub data_until: Option<String>,
    pub data_age_seconds: Option<i64>,
    pub tasks: Vec<TaskStatus>,
    /// For operators.
    pub store: Option<StoreStatus>,
}

#[derive(Serialize, JsonSchema)]
pub struct TaskStatus {
    /// `sync`, `refresh`, `reclaim` or `digests`.
    pub name: &'static str,
    pub is_failing: bool,
    pub last_success: Option<String>,
    /// For operators.
    pub error: Option<String>,
}

pub fn current_status(call: &Call) -> Status {
    let (snapshot, at) = (call.snapshot().ok(), |at| rfc3339(at, &call.site.settings().timezone));
    let until = snapshot.as_ref().and_then(|snapshot| snapshot.measured_until);
    let tasks = locked(&call.site.tasks).clone().into_iter().map(|(task, health)| TaskStatus {
        name: task.name(),
        is_failing: health.error.is_some(),
        last_success: health.succeeded.map(at),
        error: health.error.filter(|_| call.is_operator()),
    });
    Status {
        schema_version: SCHEMA_VERSION,
        data_until: until.map(at),
        data_age_seconds: until.map(|until| (call.site.now() - until).max(0) / SECOND),
        tasks: tasks.collect(),
        store: snapshot.filter(|_| call.is_operator()).map(|snapshot| snapshot.status.clone()),
    }
}

pub fn status(call: &Call) -> Answer {
    Ok(Reply::json(&current_status(call)))
}

/// A source that is down leaves it ready, since the pages are then where that is told.
pub fn readiness(call: &Call) -> Answer {
    let tasks = locked(&call.site.tasks).clone();
    let has_tried = !call.site.config.inputs.has_a_source()
        || tasks.get(&Task::Sync).is_some_and(|sync| sync.error.is_some());
    let is_ready = call.snapshot().is_ok()
        || has_tried && tasks.get(&Task::Refresh).is_some_and(|refresh| refresh.error.is_none());
    if is_ready { Ok(Reply::text("ok\n")) } else { Err(Failure::new(503, "the store has not been read yet")) }
}
