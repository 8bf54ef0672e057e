//! How long work waits and, for an operator, what a changed fleet would do to that.

use gputhrift_report::{Format, Report, body_of, demand};
use maud::{Markup, PreEscaped, html};

use super::{layout, parts};
use crate::capacity::{self, PARAMETERS};
use crate::context::RequestContext;
use crate::reply::HttpResult;

const ROWS: usize = 20;
/// The parameter, the label and the hint of each field.
const FIELDS: [(&str, &str, &str); 7] = [
    ("add", "Add GPUs", "A model or a pool and a number, such as H100=16"),
    ("remove", "Remove GPUs", "Such as H100=8"),
    ("apply", "Apply levers", "Such as idle,sharing or all"),
    ("growth", "Change in demand", "Such as 30% or -10%"),
    ("merge", "Merge pools", "Their names, or all"),
    ("target_wait", "Target wait", "Such as 30m or 2h"),
    ("commitment_discount", "Discount for a commitment", "Such as 35%"),
];
const STATISTICS: [(&str, &str); 2] = [("mean", "The mean wait"), ("p95", "The p95 wait")];

fn waits(report: &Report) -> Markup {
    let summary = demand::summary(report);
    html! {
        @if summary.is_empty() {
            (layout::empty("No waits to show", html! {
                @if let Some(need) = report.demand.needs.first() { "This page needs " (need) "." }
                @else { "No work that matches the filters started in this period." }
            }))
        } @else {
            section {
                h2 { (demand::TITLE) }
                p { (parts::prose(&summary)) }
                @for table in demand::tables(&report.demand, ROWS) { (parts::table(&table)) }
            }
        }
    }
}

fn scenario(context: &RequestContext) -> Markup {
    let asked: Vec<(&str, &str)> = PARAMETERS.iter().filter_map(|&name| Some((name, context.get(name)?))).collect();
    let download = |format| context.link_to("/api/v1/capacity", &[&asked[..], &[("format", format)]].concat());
    html! {
        section {
            h2 { "Do we need more GPUs?" }
            form.fields action="/capacity" {
                (layout::hidden(context.scope().chain([("run", "1")])))
                @for (name, label, hint) in FIELDS {
                    label { span { (label) } input name=(name) value=[context.get(name)]; small { (hint) } }
                }
                (parts::choice("target_of", "The target is for", context.get("target_of"), &STATISTICS))
                button.primary { "Predict" }
            }
            p.faint { "Leave the fields empty to compare doing nothing, applying the levers, buying GPUs, and both." }
        }
        // A large fleet takes seconds to replay, so the page does not do that unasked.
        @match context.get("run").map(|_| capacity::answer(context)) {
            Some(Ok(answer)) => section.document {
                (PreEscaped(body_of(&answer.render(Format::Html))))
                p.under { a href=(download("html")) { "Printable brief" } a href=(download("json")) { "JSON" } }
            },
            Some(Err(failure)) => (parts::alert(&failure.message)),
            None => {},
        }
    }
}

pub fn page(context: &RequestContext) -> HttpResult {
    let cached = context.report_in_scope()?;
    let body = html! {
        (layout::scoped(context, "Capacity"))
        (parts::extent(&cached.report))
        @if context.is_operator() { (scenario(context)) }
        (waits(&cached.report))
    };
    layout::page(context, "Capacity", body)
}
