//! How far the data can be trusted: the tasks, the checks, the gaps, and the data that levers are missing.

use gputhrift_ledger::Filter;
use gputhrift_model::time::{HOUR, Millis, SECOND};
use gputhrift_model::words::{count, duration, percent, printable};
use gputhrift_report::figures::{UNKNOWN, minute};
use gputhrift_report::store::StoreStatus;
use gputhrift_report::{Check, Health, Report, capitalized};
use maud::{Markup, html};

use super::grid::{Cell, Grid};
use super::reclaim::halt_alert;
use super::{layout, parts};
use crate::context::RequestContext;
use crate::reply::HttpResult;
use crate::reports::ReportQuery;
use crate::snapshot::DEFAULT_PERIOD;
use crate::status::{TaskStatus, current_status};

const LISTED_GPUS: usize = 500;

/// This page works before there is any data, because that is when it is needed most.
pub fn page(context: &RequestContext) -> HttpResult {
    let status = current_status(context);
    let cached = context.cached_report(&ReportQuery::new(DEFAULT_PERIOD, context.confine(Filter::default()))).ok();
    let until = status.data_until.as_deref().map_or("no data yet".to_owned(), |at| format!("up to {}", minute(at)));
    let age = status.data_age_seconds.map_or(UNKNOWN.to_owned(), |seconds| duration(seconds * SECOND));
    let task = |task: &TaskStatus| {
        vec![
            Cell::text(capitalized(task.name)),
            Cell::text(match task {
                TaskStatus { is_failing: true, .. } => "✕ failing",
                TaskStatus { is_halted: true, .. } => "✕ halted",
                _ => "✓ OK",
            }),
            Cell::text(task.last_success.as_deref().map_or("none since startup".to_owned(), minute)),
            Cell::text(task.error.clone().unwrap_or_default()),
        ]
    };
    let body = html! {
        h1 { "Data health" }
        (halt_alert(context))
        div.tiles {
            (parts::tile("Age of the data", &age, &until))
            @if let Some(cached) = &cached {
                @let coverage = cached.report.fleet.coverage.map_or(UNKNOWN.to_owned(), percent);
                (parts::tile("Telemetry coverage", &coverage, "of allocated GPU-hours in the last 30 days"))
            }
            @if let Some(store) = &status.store {
                @let note = format!("with {}", count(store.gaps.len(), "gap"));
                (parts::tile("Stored history", &count(store.days, "day"), &note))
            }
        }
        section {
            h2 { "Background tasks" }
            @if status.tasks.is_empty() { p { "The first run is in progress." } } @else {
                @let titles = ["Task", "Latest run", "Last success", "Error"];
                (Grid::new("tasks", &titles, status.tasks.iter().map(task)).show(context))
            }
        }
        (checks(context, &status.checks))
        @if let Some(store) = &status.store { (gaps(context, store)) }
        @if let Some(cached) = &cached { (missing_data(&cached.report)) }
    };
    layout::page(context, "Data health", body)
}

fn checks(context: &RequestContext, checks: &[Check]) -> Markup {
    let (passed, mut failed): (Vec<&Check>, Vec<&Check>) = checks.iter().partition(|check| check.status == Health::Ok);
    failed.sort_by_key(|check| check.status != Health::Failed);
    html! {
        section {
            h2 { "Checks of the last day of data" }
            @if checks.is_empty() {
                p { "There is nothing to check yet. The checks run after each sync, on the GPUs that were in use." }
            } @else if failed.is_empty() {
                p { "Every check passed." }
            } @else if !context.is_operator() {
                p.faint { "These checks cover the GPUs that your workloads held. An operator can see what to change." }
            }
            @for check in failed {
                div.check {
                    h3 { "✕ " (printable(&check.name)) }
                    dl {
                        dt { "Problem" }
                        dd { (parts::prose(&check.detail)) }
                        @if !check.gpus.is_empty() { dt { "Which GPUs" } dd { (gpus(&check.gpus)) } }
                        @if let Some(fix) = &check.fix { dt { "What to change" } dd { (parts::prose(fix)) } }
                    }
                }
            }
            @if !passed.is_empty() {
                details {
                    summary { (count(passed.len(), "check")) " passed" }
                    ul { @for check in passed {
                        li { "✓ " b { (printable(&check.name)) } ": " (parts::prose(&check.detail)) }
                    } }
                }
            }
        }
    }
}

fn gpus(names: &[String]) -> Markup {
    let listed = printable(&names[..names.len().min(LISTED_GPUS)].join(", "));
    html! {
        @if names.len() <= 8 { (listed) } @else {
            details {
                summary { (count(names.len(), "GPU")) }
                (listed)
                @if names.len() > LISTED_GPUS { ", and more. " a href="/api/v1/status" { "The JSON lists all." } }
            }
        }
    }
}

fn gaps(context: &RequestContext, store: &StoreStatus) -> Markup {
    let rows = store.gaps.iter().rev().map(|gap| {
        vec![
            Cell::text(minute(&gap.from)),
            Cell::text(minute(&gap.to)),
            Cell::figure(duration((gap.hours * HOUR as f64) as Millis), Some(gap.hours)),
        ]
    });
    html! {
        @if !store.gaps.is_empty() {
            section { h2 { "Gaps in telemetry" } (Grid::new("gaps", &["From", "To", "For"], rows).show(context)) }
        }
    }
}

fn missing_data(report: &Report) -> Markup {
    let needs: Vec<_> =
        report.levers.iter().flat_map(|lever| lever.needs.iter().map(|need| (lever.name.name(), need))).collect();
    html! {
        section {
            h2 { "Warnings and missing data" }
            @if report.warnings.is_empty() { p { "There are no warnings." } } @else {
                (parts::list(&report.warnings))
            }
        }
        @if !needs.is_empty() {
            section {
                h2 { "Data that could reveal more savings" }
                ul { @for (lever, need) in needs {
                    li { "The " b { (lever) } " lever needs " (parts::prose(need)) "." }
                } }
            }
        }
    }
}
