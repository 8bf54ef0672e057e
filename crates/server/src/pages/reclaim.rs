//! Reclaim's queue and its audit log.

use std::collections::BTreeSet;

use gputhrift_model::settings::Reclaiming;
use gputhrift_model::time::{MINUTE, Millis};
use gputhrift_model::words::{duration, printable};
use gputhrift_pipeline::reclaim;
use gputhrift_report::capitalised;
use gputhrift_report::figures::{Figures, UNKNOWN, minute, starred};
use gputhrift_report::reclaim::{Candidate, LogEntry, ReclaimReport, Spared, Workload, gpus, name_of};
use gputhrift_sources::Silent;
use maud::{Markup, html};

use super::grid::{Cell, Grid};
use super::{layout, parts};
use crate::call::Call;
use crate::reclaiming;
use crate::reply::{Answer, Reply};

pub fn page(call: &Call) -> Answer {
    let (queue, log) = (reclaiming::queue(call), reclaiming::log(call)?);
    let mode = match call.site.settings().server.reclaim {
        Reclaiming::Off => "Reclaim is off on this server.",
        Reclaiming::DryRun => "This is a dry run: nothing is sent or cancelled.",
        Reclaiming::Notify => "Owners are warned, and nothing is cancelled.",
        Reclaiming::Enforce => "Owners are warned, and what stays idle is cancelled.",
    };
    let body = html! {
        (layout::scoped(call, "Reclaim"))
        p.faint { (mode) @if let Some(queue) = &queue { " As of " (minute(&queue.now)) "." } }
        @if call.get("kept").is_some() { p.notice role="status" { "It is kept. The queue shows that after reclaim's next run." } }
        @match &queue {
            Some(queue) => (lists(call, queue)),
            None => (layout::empty("No queue", html! { "No run of reclaim has ended here; " a href="/health" { "Health" } " tells if one failed. It needs a Prometheus that answers, and " code { "reclaim" } " under " code { "[server]" } " says what it may do." })),
        }
        section {
            h2 { "Audit log" }
            @if log.entries.is_empty() { p { "Nothing was warned or cancelled in this period." } } @else {
                (Grid::new("log", &["Time", "Subject", "Event", "Detail", "To undo"], log.entries.iter().rev().map(|entry| logged(call, entry))).show(call))
            }
        }
    };
    layout::page(call, "Reclaim", body)
}

fn subject(call: &Call, workload: &Workload) -> Cell {
    Cell::text(&workload.subject).to(call.link_to("/workload", &[("subject", &workload.subject)]))
}

fn logged(call: &Call, entry: &LogEntry) -> Vec<Cell> {
    let undo = entry.undo.as_deref().unwrap_or_default();
    vec![
        Cell::text(minute(&entry.at)),
        entry.workload.as_ref().map_or(Cell::text("the fleet"), |workload| subject(call, workload)),
        Cell::text(name_of(entry.event)),
        Cell::text(&entry.detail),
        if undo.is_empty() || undo.ends_with('.') {
            Cell::text(undo)
        } else {
            Cell::text(undo).drawn(parts::to_copy(undo))
        },
    ]
}

fn lists(call: &Call, queue: &ReclaimReport) -> Markup {
    let figures = Figures::whole(&queue.currency);
    let notes: BTreeSet<&str> = queue.candidates.iter().filter_map(|one| one.held_back.as_deref()).collect();
    let candidate = |one: &Candidate| {
        let keep = html! {
            @if reclaiming::is_on(call) && one.workload.id.is_some() {
                form method="post" action="/reclaim/keep" {
                    (layout::hidden(call.scope().chain([("subject", one.workload.subject.as_str())])))
                    button aria-label={ "Keep " (printable(&one.workload.subject)) " for 4 hours" } { "Keep for 4 h" }
                }
            }
        };
        let next = queue.next_for(one);
        let note = notes.iter().position(|&note| one.held_back.as_deref() == Some(note));
        vec![
            subject(call, &one.workload),
            Cell::text(&one.workload.tenant),
            Cell::text(one.workload.user.clone().unwrap_or_default()),
            Cell::figure(gpus(one.gpus), Some(one.gpus)),
            Cell::figure(duration((one.idle_minutes * MINUTE as f64) as Millis), Some(one.idle_minutes)),
            Cell::figure(
                starred(
                    one.cost_per_hour.map_or(UNKNOWN.to_owned(), |rate| figures.rate(rate)),
                    one.indicative_price,
                ),
                one.cost_per_hour,
            ),
            Cell::text(note.map_or(next.clone(), |note| format!("{next} ({})", note + 1))),
            Cell::default().drawn(keep),
        ]
    };
    let spared = |one: &Spared| {
        vec![
            subject(call, &one.workload),
            Cell::text(&one.workload.tenant),
            Cell::text(name_of(one.reason)),
            Cell::text(&one.detail),
        ]
    };
    html! {
        @if let Some(reason) = &queue.halted {
            div.notice.alert role="alert" {
                strong { "The breaker is open: " } (printable(reason)) "."
                @if call.is_operator() && reclaiming::is_on(call) { form method="post" action="/reclaim/resume" { button { "Resume" } } }
            }
        }
        section {
            h2 { "Candidates" }
            @if queue.candidates.is_empty() { p { "Nothing has been idle for long enough." } } @else {
                (Grid::new("candidates", &["Subject", "Tenant", "User", "GPUs", "Idle for", "An hour", "Next", ""], queue.candidates.iter().map(candidate)).show(call))
                @for (number, note) in (1..).zip(&notes) { p.faint { "(" (number) ") " (parts::prose(&capitalised(note))) "." } }
            }
        }
        @if !queue.spared.is_empty() {
            section { h2 { "Spared" } (Grid::new("spared", &["Subject", "Tenant", "Reason", "Why"], queue.spared.iter().map(spared)).show(call)) }
        }
    }
}

pub fn keep(call: &Call) -> Answer {
    reclaiming::keep_from_the_queue(call)?;
    Ok(Reply::redirect(call.link_to("/reclaim", &[("kept", "1")])))
}

pub fn resume(call: &Call) -> Answer {
    reclaim::resume(&call.site.request(), &call.site.config.store, &Silent)?;
    let told = html! { "Reclaim goes on at its next run, with new warnings. " a href="/reclaim" { "Back to the queue" } };
    layout::page(call, "Resumed", layout::empty("Resumed", told))
}
