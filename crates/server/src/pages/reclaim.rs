//! Reclaim's queue and its audit log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use gputhrift_model::words::{duration, printable};
use gputhrift_pipeline::reclaim;
use gputhrift_pipeline::settings::Reclaiming;
use gputhrift_reclaim::{Keepable, ReclaimConfig, RunRef};
use gputhrift_report::capitalized;
use gputhrift_report::figures::{Figures, UNKNOWN, minute, starred};
use gputhrift_report::reclaim::{Candidate, LogEntry, ReclaimReport, ReclaimWorkload, Spared, gpus, name_of};
use gputhrift_sources::Silent;
use maud::{Markup, html};

use super::grid::{Cell, Grid};
use super::keep::confirmation;
use super::{layout, names, parts};
use crate::context::RequestContext;
use crate::lock::locked;
use crate::reclaiming::{self, USUAL_KEEP};
use crate::reply::{HttpResult, Reply};

pub fn page(context: &RequestContext) -> HttpResult {
    let queue = reclaiming::queue(context);
    let log = reclaiming::log(context)?;
    let mode = match context.config.settings().server.reclaim {
        Reclaiming::Off => "Reclaim is off on this server.",
        Reclaiming::DryRun => "Reclaim is in dry-run mode. It sends no warnings and stops no workloads.",
        Reclaiming::Notify => "Reclaim warns the owners of idle workloads. It does not stop any workload.",
        Reclaiming::Enforce => {
            "Reclaim warns the owners of idle workloads, and then stops the workloads that stay idle."
        }
    };
    let kept = context.get("kept").and_then(|subject| Some((subject, reclaiming::standing_keep(context, subject)?)));
    let body = html! {
        (layout::scoped(context, "Reclaim"))
        p.faint { (mode) @if let Some(queue) = &queue { " The latest run was at " (minute(&queue.now)) "." } }
        @if let Some((subject, outcome)) = kept {
            p.notice role="status" { (confirmation(context, subject, outcome)) }
        }
        (halt_alert(context))
        @match &queue {
            Some(queue) => (lists(context, queue)),
            None => (layout::empty("No queue", html! {
                "No reclaim run has finished on this server. " a href="/health" { "Health" } " shows any failure. "
                "Reclaim needs a working Prometheus, and the server's settings control what it may do."
            })),
        }
        section {
            h2 { "Audit log" }
            @if log.entries.is_empty() { p { "No workload was warned or stopped in this period." } } @else {
                @let rows = log.entries.iter().rev().map(|entry| logged(context, entry));
                (Grid::new("log", &["Time", "Subject", "Event", "Detail", "To undo"], rows).show(context))
            }
        }
    };
    layout::page(context, "Reclaim", body)
}

fn subject(context: &RequestContext, workload: &ReclaimWorkload) -> Cell {
    Cell::text(&workload.subject).to(context.link_to("/workload", &[("subject", &workload.subject)]))
}

fn logged(context: &RequestContext, entry: &LogEntry) -> Vec<Cell> {
    let undo = entry.undo.as_deref().unwrap_or_default();
    vec![
        Cell::text(minute(&entry.at)),
        entry.workload.as_ref().map_or(Cell::text("the fleet"), |workload| subject(context, workload)),
        Cell::text(name_of(entry.event)),
        Cell::text(&entry.detail).drawn(parts::prose(&entry.detail)),
        if undo.is_empty() || undo.ends_with('.') {
            Cell::text(undo)
        } else {
            Cell::text(undo).drawn(parts::to_copy(undo))
        },
    ]
}

pub fn halt_alert(context: &RequestContext) -> Markup {
    html! {
        @if let Some(reason) = reclaiming::halt(context) {
            div.notice.alert role="alert" {
                strong { "Reclaim is halted, and neither warns nor stops workloads: " }
                (parts::prose(&reason)) "."
                @if context.is_operator() && reclaiming::is_on(context) {
                    form method="post" action="/reclaim/resume" { button { "Resume reclaim" } }
                }
            }
        }
    }
}

/// It offers no more than the workload's policy allows.
fn keep_button(context: &RequestContext, keepable: &Keepable, who: &RunRef, settings: &ReclaimConfig) -> Markup {
    if let Some(kept) = reclaiming::recent_keep(context, who) {
        return html! { "Kept until " (context.moment(kept.until)) };
    }
    let now = context.config.now();
    let until = keepable.end(Some(now + USUAL_KEEP), now, now, settings);
    let length = duration(until - now);
    html! {
        form.keep method="post" action="/reclaim/keep" {
            (layout::hidden(context.scope().chain([("subject", who.subject.as_str())])))
            button aria-label={ "Keep for " (length) ": " (printable(&who.subject)) } { "Keep for " (length) }
            small { "until " (context.moment(until)) }
        }
    }
}

fn lists(context: &RequestContext, queue: &ReclaimReport) -> Markup {
    let figures = Figures::whole(&queue.currency);
    let notes: BTreeSet<&str> = queue.candidates.iter().filter_map(|one| one.held_back.as_deref()).collect();
    let settings = context.config.settings().reclaim_config();
    let latest = locked(&context.state.reclaimed).clone().filter(|_| reclaiming::is_on(context));
    let all = latest.iter().flat_map(|latest| &latest.keepable);
    let keepable: BTreeMap<&str, (&Keepable, &RunRef)> =
        all.flat_map(|one| one.runs.iter().map(move |who| (who.subject.as_str(), (one, who)))).collect();
    let candidate = |one: &Candidate| {
        let found = keepable.get(one.workload.subject.as_str()).filter(|_| one.workload.id.is_some());
        let keep = found.map(|(keepable, who)| keep_button(context, keepable, who, &settings)).unwrap_or_default();
        let is_kept = found.is_some_and(|(_, who)| reclaiming::recent_keep(context, who).is_some());
        let next = if is_kept { "none while it is kept".to_owned() } else { queue.next_for(one) };
        let note = notes.iter().position(|&note| one.held_back.as_deref() == Some(note));
        vec![
            subject(context, &one.workload),
            names::cell(context, "tenant", &one.workload.tenant),
            one.workload.user.as_ref().map(|user| names::cell(context, "user", user)).unwrap_or_default(),
            Cell::figure(gpus(one.gpus), Some(one.gpus)),
            Cell::figure(one.idle_for(), Some(one.idle_minutes)),
            Cell::figure(
                starred(one.cost_per_hour.map_or(UNKNOWN.to_owned(), |rate| figures.rate(rate)), one.indicative_price),
                one.cost_per_hour,
            ),
            Cell::text(note.map_or(next.clone(), |note| format!("{next} ({})", note + 1))),
            Cell::default().drawn(keep),
        ]
    };
    let spared = |one: &Spared| {
        vec![
            subject(context, &one.workload),
            names::cell(context, "tenant", &one.workload.tenant),
            Cell::text(name_of(one.reason)),
            Cell::text(&one.detail).drawn(parts::prose(&one.detail)),
        ]
    };
    html! {
        section {
            h2 { "Candidates" }
            @if queue.candidates.is_empty() { p { "There are no candidates in the latest run." } } @else {
                @let titles = ["Subject", "Tenant", "User", "GPUs", "Idle for", "Cost per hour", "Next step", ""];
                (Grid::new("candidates", &titles, queue.candidates.iter().map(candidate)).show(context))
                @if queue.candidates.iter().any(|one| one.indicative_price) {
                    p.faint { "* Based on indicative list prices." }
                }
                @for (number, note) in (1..).zip(&notes) {
                    p.faint { "(" (number) ") " (parts::prose(&capitalized(note))) "." }
                }
            }
        }
        @if !queue.spared.is_empty() {
            section {
                h2 { "Spared" }
                p.faint { "Reclaim is leaving these workloads running, for the reasons shown." }
                @let titles = ["Subject", "Tenant", "Reason", "Detail"];
                (Grid::new("spared", &titles, queue.spared.iter().map(spared)).show(context))
            }
        }
    }
}

pub fn keep(context: &RequestContext) -> HttpResult {
    let kept = reclaiming::keep_from_the_queue(context)?;
    Ok(Reply::redirect(context.link_to("/reclaim", &[("kept", &kept.subject)])))
}

pub fn resume(context: &RequestContext) -> HttpResult {
    reclaim::resume(&context.config.current_request(), &context.config.store, &Silent)?;
    *locked(&context.state.resumed) = Some(Instant::now());
    let message = html! {
        "Reclaim continues at its next run, and warns owners again before it stops any workload. "
        a href="/reclaim" { "Back to the queue" }
    };
    layout::page(context, "Reclaim resumed", layout::empty("Reclaim resumed", message))
}
