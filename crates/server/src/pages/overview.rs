//! The first page: what a useful hour costs, where the rest went, and what to do.

use gputhrift_model::words::printable;
use gputhrift_report::Report;
use gputhrift_report::figures::{Figures, starred};
use maud::{Markup, html};

use super::{layout, parts};
use crate::call::Call;
use crate::reply::Answer;

const ACTIONS: usize = 5;

pub fn page(call: &Call) -> Answer {
    let reading = call.reading(&call.question()?)?;
    let report = &reading.report;
    let body = parts::nothing(report).unwrap_or_else(|| {
        html! {
            (parts::headline(&reading))
            div.pair { (parts::trend(call, &reading)) (parts::hours(&report.fleet.totals, &report.currency)) }
            (actions(call, report))
            section { h2 { "By " (report.breakdown.by.join(" and ")) } (parts::breakdown(call, report)) }
            (parts::caveats(&report.warnings, &report.fleet.totals))
        }
    });
    layout::page(
        call,
        "Overview",
        html! { (layout::scoped(call, "Overview")) (parts::extent(report)) (body) },
    )
}

pub fn actions(call: &Call, report: &Report) -> Markup {
    let figures = Figures::whole(&report.currency);
    html! {
        section {
            h2 { "Do these first" }
            @if report.actions.is_empty() { p { "No lever finds anything to save here." } }
            ol.actions {
                @for action in report.actions.iter().take(ACTIONS) {
                    li {
                        a href=(call.link_to("/findings", &[("lever", action.lever.name())])) { (printable(&action.title)) }
                        span.faint { (printable(&action.owner)) " · " (action.effort.name()) " effort · " (action.risk.name()) " risk" }
                        span.worth {
                            @for (estimate, kind) in [(action.cash, " cash"), (action.capacity, " capacity")] {
                                @if estimate.expected.is_some() { span { b { (starred(figures.saving(estimate.expected), action.indicative)) } (kind) } }
                            }
                        }
                    }
                }
            }
            @if !report.actions.is_empty() { p.under { span.faint { "Expected, for a month" } a href=(call.link_to("/findings", &[])) { "All findings" } } }
        }
    }
}
