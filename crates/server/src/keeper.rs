//! The work that runs on a schedule. Reclaim has a thread of its own, so that a long sync delays no warning.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputhrift_model::settings::Reclaiming;
use gputhrift_pipeline::{Error, digests, reclaim, sync};
use gputhrift_reclaim::Mode;
use gputhrift_sources::Silent;
use serde_json::{Value, json};

use crate::log;
use crate::site::{Site, Task, locked};
use crate::snapshot::Snapshot;

pub fn mode(reclaiming: Reclaiming) -> Mode {
    match reclaiming {
        Reclaiming::Enforce => Mode::Enforce,
        Reclaiming::Notify => Mode::Notify,
        Reclaiming::DryRun | Reclaiming::Off => Mode::DryRun,
    }
}

pub fn start(site: &Arc<Site>) {
    let repeat = |round: fn(&Site)| {
        let (site, every) = (site.clone(), Duration::from_millis(site.settings().server.every as u64));
        std::thread::spawn(move || {
            loop {
                let start = Instant::now();
                round(&site);
                if !site.sleep(every.saturating_sub(start.elapsed())) {
                    break;
                }
            }
        });
    };
    repeat(keep_the_store);
    let (inputs, reclaiming) = (&site.config.inputs, site.settings().server.reclaim);
    // A dry run over files that do not change would only repeat itself, but for the demo that is the queue to show.
    if reclaiming != Reclaiming::Off
        && (inputs.has_server() || inputs.simulated || reclaiming != Reclaiming::DryRun)
    {
        repeat(|site| site.uninterrupted(|| attempt(site, Task::Reclaim, || run_reclaim(site))));
    }
}

fn keep_the_store(site: &Site) {
    let refresh = || {
        attempt(site, Task::Refresh, || {
            let earlier = locked(&site.snapshot).clone();
            let snapshot = Snapshot::read(site, earlier.as_deref())?;
            *locked(&site.snapshot) = snapshot.map(Arc::new);
            Ok(json!({}))
        })
    };
    let (inputs, is_first) = (&site.config.inputs, !locked(&site.tasks).contains_key(&Task::Refresh));
    let has_imported = locked(&site.tasks).get(&Task::Sync).is_some_and(|health| health.succeeded.is_some());
    let syncs = inputs.has_a_source() && !(inputs.simulated && has_imported);
    // After a restart, the pages are there while the sync catches up.
    if is_first && syncs {
        refresh();
    }
    if syncs {
        attempt(site, Task::Sync, || {
            let synced = sync::sync(inputs, &site.request(), &site.config.store, &Silent)?;
            Ok(
                json!({ "to": synced.to, "changed_days": synced.changed_days, "warnings": synced.warnings.len() }),
            )
        });
    }
    refresh();
    if site.settings().digests.are_on() {
        attempt(site, Task::Digests, || {
            let sent = digests::send(inputs, &site.request(), &site.config.store)?;
            let failure = sent
                .failures
                .first_key_value()
                .map(|(channel, cause)| Error::Failure(format!("{channel}: {cause}")));
            failure.map_or(Ok(json!({ "sent": sent.digests })), Err)
        });
    }
}

fn run_reclaim(site: &Site) -> Result<Value, Error> {
    let Site { config, .. } = site;
    if config.inputs.simulated && locked(&site.reclaimed).is_some() {
        return Ok(json!({}));
    }
    let done = reclaim::run(
        &config.inputs,
        &site.request(),
        mode(site.settings().server.reclaim),
        Some(&config.store),
        &Silent,
    )?;
    done.report
        .steps
        .iter()
        .for_each(|step| log::info("reclaim step", serde_json::to_value(step).unwrap_or_default()));
    let fields = json!({ "candidates": done.report.candidates.len(), "halted": done.report.halted });
    let failure = done
        .report
        .warnings
        .first()
        .filter(|_| done.has_failures)
        .map(|warning| Error::Failure(warning.message.clone()));
    *locked(&site.reclaimed) = Some(Arc::new(done));
    failure.map_or(Ok(fields), Err)
}

/// Neither a failure nor a panic ends the schedule.
fn attempt(site: &Site, task: Task, work: impl FnOnce() -> Result<Value, Error>) {
    let start = Instant::now();
    let done = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Failure("a fault in gputhrift; see its log".to_owned())));
    let mut tasks = locked(&site.tasks);
    let health = tasks.entry(task).or_default();
    (health.seconds, health.error) =
        (start.elapsed().as_secs_f64(), done.as_ref().err().map(Error::to_string));
    match done {
        Ok(mut fields) => {
            (health.succeeded, fields["seconds"]) = (Some(site.now()), health.seconds.into());
            log::info(task.name(), fields);
        }
        Err(error) => {
            health.failures += 1;
            log::error(task.name(), json!({ "error": error.to_string() }));
        }
    }
}
