//! How far the data can be trusted: the tasks, the gaps, and what the levers lack.

use gputhrift_ledger::Filter;
use gputhrift_model::time::{HOUR, Millis, SECOND};
use gputhrift_model::words::{count, duration, percent};
use gputhrift_report::figures::{UNKNOWN, minute};
use gputhrift_report::store::StoreStatus;
use gputhrift_report::{Report, capitalised};
use maud::{Markup, html};

use super::grid::{Cell, Grid};
use super::{layout, parts};
use crate::api::{TaskStatus, current_status};
use crate::call::Call;
use crate::reply::Answer;
use crate::snapshot::{Question, USUAL_PERIOD};

/// It answers before there is any data, since that is when it is needed.
pub fn page(call: &Call) -> Answer {
    let (status, reading) = (
        current_status(call),
        call.reading(&Question::new(USUAL_PERIOD, call.confine(Filter::default()))).ok(),
    );
    let age = status.data_age_seconds.map_or(UNKNOWN.to_owned(), |seconds| duration(seconds * SECOND));
    let task = |task: &TaskStatus| {
        vec![
            Cell::text(capitalised(task.name)),
            Cell::text(if task.is_failing { "✕ failing" } else { "✓ in order" }),
            Cell::text(task.last_success.as_deref().map_or("not since the start".to_owned(), minute)),
            Cell::text(task.error.clone().unwrap_or_default()),
        ]
    };
    let body = html! {
        h1 { "Data health" }
        div.tiles {
            (parts::tile("Age of the data", &age, &status.data_until.as_deref().map_or("none yet".to_owned(), |at| format!("up to {}", minute(at)))))
            @if let Some(reading) = &reading {
                (parts::tile("Measured", &reading.report.fleet.coverage.map_or(UNKNOWN.to_owned(), percent), "of the held hours, in the last 30 days"))
            }
            @if let Some(store) = &status.store { (parts::tile("Stored", &count(store.days, "day"), &format!("with {}", count(store.gaps.len(), "gap")))) }
        }
        section {
            h2 { "Tasks" }
            @if status.tasks.is_empty() { p { "The first run is under way." } } @else {
                (Grid::new("tasks", &["Task", "Latest run", "Last success", "Error"], status.tasks.iter().map(task)).show(call))
            }
        }
        @if let Some(store) = &status.store { (gaps(call, store)) }
        @if let Some(reading) = &reading { (blind_spots(&reading.report)) }
    };
    layout::page(call, "Data health", body)
}

fn gaps(call: &Call, store: &StoreStatus) -> Markup {
    let rows = store.gaps.iter().rev().map(|gap| {
        vec![
            Cell::text(minute(&gap.from)),
            Cell::text(minute(&gap.to)),
            Cell::figure(duration((gap.hours * HOUR as f64) as Millis), Some(gap.hours)),
        ]
    });
    html! { @if !store.gaps.is_empty() { section { h2 { "Without telemetry" } (Grid::new("gaps", &["From", "To", "For"], rows).show(call)) } } }
}

fn blind_spots(report: &Report) -> Markup {
    let needs: Vec<_> = report
        .levers
        .iter()
        .flat_map(|lever| lever.needs.iter().map(|need| (lever.name.name(), need)))
        .collect();
    html! {
        section {
            h2 { "What could not be seen" }
            @if report.warnings.is_empty() { p { "Nothing is known to be missing." } } @else { (parts::list(&report.warnings)) }
        }
        @if !needs.is_empty() {
            section { h2 { "What would show more" } ul { @for (lever, need) in needs { li { "The " b { (lever) } " lever needs " (parts::prose(need)) "." } } } }
        }
    }
}
