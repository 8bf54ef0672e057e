//! The server's health, for the Health page, the API and the metrics.

use gputhrift_ledger::Filter;
use gputhrift_model::time::SECOND;
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::store::StoreStatus;
use gputhrift_report::{Check, rfc3339};
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::RequestContext;
use crate::lock::locked;
use crate::reclaiming;
use crate::state::Task;

/// The age of the data and the server's health. Times are in RFC 3339 format.
#[derive(Serialize, JsonSchema)]
pub struct ServerStatus {
    pub schema_version: u32,
    /// Time at which the stored GPU telemetry ends. Null before the first sync.
    pub data_until: Option<String>,
    /// Seconds since `data_until`.
    pub data_age_seconds: Option<i64>,
    /// The background tasks that have finished a run or are overdue.
    pub tasks: Vec<TaskStatus>,
    /// What the store contains. Null unless the client is an operator.
    pub store: Option<StoreStatus>,
    /// Why the circuit breaker has halted reclaim, or null if it has not. Only an operator gets the real reason.
    pub reclaim_halted: Option<String>,
    /// The checks of `gputhrift doctor`, on the last day of data. A tenant gets those about its own GPUs, without
    /// their fixes.
    pub checks: Vec<Check>,
}

#[derive(Serialize, JsonSchema)]
pub struct TaskStatus {
    /// `sync`, `refresh`, `reclaim` or `digests`.
    pub name: &'static str,
    /// Whether the task's latest run failed, or the task is overdue.
    pub is_failing: bool,
    /// Whether no run has finished for three times `server.every_minutes`.
    pub is_overdue: bool,
    /// Whether the task runs but does nothing, because reclaim's circuit breaker is open.
    pub is_halted: bool,
    /// Time of the latest successful run since the server started.
    pub last_success: Option<String>,
    /// Why the task is failing. Null unless the client is an operator.
    pub error: Option<String>,
}

pub fn current_status(context: &RequestContext) -> ServerStatus {
    let snapshot = context.snapshot().ok();
    let at = |at| rfc3339(at, &context.config.settings().timezone);
    let until = snapshot.as_ref().and_then(|snapshot| snapshot.measured_until);
    let reclaim_halted = reclaiming::halt(context);
    let tasks = context.state.health().into_iter().map(|(task, health)| TaskStatus {
        name: task.name(),
        is_failing: health.error.is_some(),
        is_overdue: health.is_overdue,
        is_halted: task == Task::Reclaim && reclaim_halted.is_some(),
        last_success: health.succeeded.map(at),
        error: health.error.filter(|_| context.is_operator()),
    });
    ServerStatus {
        schema_version: SCHEMA_VERSION,
        data_until: until.map(at),
        data_age_seconds: until.map(|until| (context.config.now() - until).max(0) / SECOND),
        tasks: tasks.collect(),
        store: snapshot.filter(|_| context.is_operator()).map(|snapshot| snapshot.status.clone()),
        reclaim_halted,
        checks: checks(context),
    }
}

/// Empty until the store has been read. A tenant's checks cover only the GPUs that it held.
fn checks(context: &RequestContext) -> Vec<Check> {
    let survey = locked(&context.state.survey).clone();
    let checkup = locked(&context.state.checkup).clone();
    match checkup {
        Some(checkup) if context.is_operator() => [&survey.checks[..], &checkup.fleet].concat(),
        None if context.is_operator() => survey.checks.clone(),
        Some(checkup) => {
            let own = checkup.last_day.checks_within(&context.confine(Filter::default()), &survey);
            // A fix is for the operators, and can name the site's exporters and settings.
            own.into_iter().map(|check| Check { fix: None, ..check }).collect()
        }
        None => Vec::new(),
    }
}
