//! The work that runs on a schedule. Reclaim has a thread of its own, so that a long sync delays no warning.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputhrift_pipeline::doctor::{LastDay, SourceSurvey};
use gputhrift_pipeline::settings::Reclaiming;
use gputhrift_pipeline::{Error, budgets, digests, explain, reclaim, sync};
use gputhrift_reclaim::Mode;
use gputhrift_report::Health;
use gputhrift_sources::Silent;
use serde_json::{Value, json};

use crate::lock::locked;
use crate::snapshot::Snapshot;
use crate::state::{Checkup, ServerState, Task};
use crate::{log, memory};

const SURVEY_EVERY: Duration = Duration::from_secs(3_600);

pub fn mode(reclaiming: Reclaiming) -> Mode {
    match reclaiming {
        Reclaiming::Enforce => Mode::Enforce,
        Reclaiming::Notify => Mode::Notify,
        Reclaiming::DryRun | Reclaiming::Off => Mode::DryRun,
    }
}

pub fn start(state: &Arc<ServerState>) {
    let repeat = |round: fn(&ServerState)| {
        let state = state.clone();
        let every = Duration::from_millis(state.config.settings().server.every as u64);
        std::thread::spawn(move || {
            loop {
                let start = Instant::now();
                round(&state);
                if !state.sleep(every.saturating_sub(start.elapsed())) {
                    break;
                }
            }
        });
    };
    repeat(update_store);
    let shared = state.clone();
    std::thread::spawn(move || memory::release_freed(&shared));
    let inputs = &state.config.inputs;
    if inputs.is_live() {
        let state = state.clone();
        std::thread::spawn(move || survey_sources(&state));
    }
    let reclaiming = state.config.settings().server.reclaim;
    // A dry run over static files would only repeat itself. The demo still needs one, to have a queue to show.
    if reclaiming != Reclaiming::Off && (inputs.has_server() || inputs.simulated || reclaiming != Reclaiming::DryRun) {
        repeat(|state| state.uninterrupted(|| attempt(state, Task::Reclaim, || run_reclaim(state))));
    }
}

fn update_store(state: &ServerState) {
    let refresh = || {
        attempt(state, Task::Refresh, || {
            let _turn = state.queues.stored.turn_for_a_task();
            let earlier = locked(&state.snapshot).clone();
            let snapshot = Snapshot::read(&state.config, earlier.as_deref())?;
            let has_data = snapshot.is_some();
            *locked(&state.snapshot) = snapshot.map(Arc::new);
            drop(earlier);
            *locked(&state.checkup) = if has_data { memory::on_new_threads(|| checkup(state)) } else { None };
            Ok(json!({}))
        })
    };
    let inputs = &state.config.inputs;
    let is_first = !locked(&state.tasks).contains_key(&Task::Refresh);
    let has_imported = locked(&state.tasks).get(&Task::Sync).is_some_and(|health| health.succeeded.is_some());
    let syncs = inputs.has_a_source() && !(inputs.simulated && has_imported);
    // After a restart, pages are served from the store while the sync catches up.
    if is_first && syncs {
        refresh();
    }
    if syncs {
        attempt(state, Task::Sync, || {
            let synced = sync::sync(inputs, &state.config.current_request(), &state.config.store, &Silent)?;
            Ok(json!({ "to": synced.to, "changed_days": synced.changed_days, "warnings": synced.warnings.len() }))
        });
    }
    refresh();
    if state.config.settings().digests.are_on() {
        attempt(state, Task::Digests, || {
            let sent = digests::send(inputs, &state.config.current_request(), &state.config.store)?;
            Ok(json!({ "sent": sent.result()? }))
        });
    }
    let Some(snapshot) = locked(&state.snapshot).clone() else { return };
    if !state.config.settings().budget.is_empty() {
        attempt(state, Task::Budgets, || {
            let sent = budgets::send_notices(&snapshot.usual, &state.config.current_request(), &state.config.store)?;
            Ok(json!({ "sent": sent.result()? }))
        });
    }
    if state.config.settings().job_notices.enabled {
        attempt(state, Task::JobNotices, || {
            let sent = explain::notices::send(&snapshot.usual, &state.config.current_request(), &state.config.store)?;
            Ok(json!({ "sent": sent.result()? }))
        });
    }
}

/// The pages do not depend on it, so a failure does not fail the refresh.
fn checkup(state: &ServerState) -> Option<Arc<Checkup>> {
    let last_day = LastDay::read(&state.config.stored_inputs(), state.config.current_request())
        .inspect_err(|error| log::error("health checks", json!({ "error": error.to_string() })))
        .ok()?;
    let survey = locked(&state.survey).clone();
    Some(Arc::new(Checkup { fleet: last_day.fleet_checks(&survey), last_day }))
}

/// The sources' setup seldom changes, so they are asked often only while something fails.
fn survey_sources(state: &ServerState) {
    let every = Duration::from_millis(state.config.settings().server.every as u64);
    let mut latest: Option<Instant> = None;
    loop {
        let has_failed = locked(&state.survey).checks.iter().any(|check| check.status == Health::Failed);
        let sync_fails = state.health().get(&Task::Sync).is_some_and(|sync| sync.error.is_some());
        if has_failed || sync_fails || latest.is_none_or(|latest| latest.elapsed() > SURVEY_EVERY) {
            let survey = SourceSurvey::take(&state.config.inputs, state.config.current_request());
            *locked(&state.survey) = Arc::new(survey);
            latest = Some(Instant::now());
        }
        if !state.sleep(every) {
            break;
        }
    }
}

fn run_reclaim(state: &ServerState) -> Result<Value, Error> {
    let config = &state.config;
    if config.inputs.simulated && locked(&state.reclaimed).is_some() {
        return Ok(json!({}));
    }
    let start = Instant::now();
    let done = reclaim::run(
        &config.inputs,
        &state.config.current_request(),
        mode(state.config.settings().server.reclaim),
        Some(&config.store),
        &Silent,
    )?;
    for step in &done.report.steps {
        log::info("reclaim step", serde_json::to_value(step).unwrap_or_default());
    }
    let fields = json!({ "candidates": done.report.candidates.len(), "halted": done.report.halted });
    let failure = done
        .report
        .warnings
        .first()
        .filter(|_| done.has_failures)
        .map(|warning| Error::Failure(warning.message.clone()));
    *locked(&state.reclaimed) = Some(Arc::new(done));
    locked(&state.keeps).retain(|keep| keep.made > start);
    locked(&state.resumed).take_if(|resumed| *resumed < start);
    failure.map_or(Ok(fields), Err)
}

/// Neither a failure nor a panic ends the schedule.
fn attempt(state: &ServerState, task: Task, work: impl FnOnce() -> Result<Value, Error>) {
    let start = Instant::now();
    locked(&state.tasks).entry(task).or_default().waiting_since.get_or_insert(start);
    let done = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Failure("internal error in gputhrift; see the server log".to_owned())));
    let mut tasks = locked(&state.tasks);
    let health = tasks.entry(task).or_default();
    health.seconds = start.elapsed().as_secs_f64();
    health.error = done.as_ref().err().map(Error::to_string);
    // A simulated fleet is imported only once.
    let is_finished = task == Task::Sync && state.config.inputs.simulated && done.is_ok();
    health.waiting_since = (!is_finished).then(Instant::now);
    match done {
        Ok(mut fields) => {
            health.succeeded = Some(state.config.now());
            fields["seconds"] = health.seconds.into();
            log::info(task.name(), fields);
        }
        Err(error) => {
            health.failures += 1;
            log::error(task.name(), json!({ "error": error.to_string() }));
        }
    }
}
