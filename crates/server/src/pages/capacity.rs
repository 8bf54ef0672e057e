//! How long work waits and, for an operator, what a changed fleet would do to that.

use gputhrift_report::{Format, Report, body_of, demand};
use maud::{Markup, html};

use super::fields::{Field, Fields, group};
use super::{layout, parts};
use crate::capacity::{self, PARAMETERS};
use crate::context::RequestContext;
use crate::reply::{HttpError, HttpResult};

const ROWS: usize = 20;
/// The parameter, the label and the hint of each field.
const FIELDS: [(&str, &str, &str); 7] = [
    ("add", "Add GPUs", "A model or a pool and a number, such as H100=16"),
    ("remove", "Remove GPUs", "Such as H100=8"),
    ("apply", "Apply levers", "Such as idle,sharing or all"),
    ("growth", "Change in demand", "Such as 30% or -10%"),
    ("merge", "Merge pools", "Their names, or all"),
    ("target_wait", "Target wait", "Such as 30m or 2h"),
    ("commitment_discount", "Discount for a commitment", "Such as 35%. It is used only if the fleet is not changed"),
];
const STATISTICS: [(&str, &str); 2] = [("mean", "The mean wait"), ("p95", "The p95 wait")];

fn waits(report: &Report) -> Markup {
    let summary = demand::summary(report);
    html! {
        @if summary.is_empty() {
            (layout::empty("No waits to show", html! {
                @if let Some(need) = report.demand.needs.first() {
                    "This page needs " (parts::prose(need)) "."
                }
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

fn scenario(context: &RequestContext) -> Result<Markup, HttpError> {
    let mut fields: Vec<Field> = FIELDS.iter().map(|(name, label, hint)| Field::new(name, label).hint(hint)).collect();
    fields.insert(fields.len() - 1, Field::new("target_of", "The target is for").choice(&STATISTICS));
    let mut form = Fields::new(context, fields);
    // A large fleet takes seconds to replay, so the page does not do that unasked.
    let answer = match context.get("run") {
        Some(_) => form.take(capacity::predicted(context))?,
        None => None,
    };
    let asked = PARAMETERS.iter().flat_map(|&name| context.all(name).map(move |value| (name, value)));
    let asked: Vec<(&str, &str)> = asked.collect();
    let download = |format| context.link_to("/api/v1/capacity", &[&asked[..], &[("format", format)]].concat());
    Ok(html! {
        section {
            h2 { "Do we need more GPUs?" }
            form.fields action="/capacity" novalidate {
                (form.summary())
                (group("Which work", layout::scope_fields(context)))
                (group("What changes", form.inputs()))
                div.downloads.wide {
                    button.primary name="run" value="1" { "Predict" }
                    button { "Show only the waits" }
                }
            }
            p.faint { "Leave the fields empty to compare doing nothing, applying the levers, buying GPUs, and both." }
        }
        @if let Some(answer) = answer {
            section.document {
                (form.wording.document(&body_of(&answer.render(Format::Html))))
                p.under { a href=(download("html")) { "Printable brief" } a href=(download("json")) { "JSON" } }
            }
        }
    })
}

pub fn page(context: &RequestContext) -> HttpResult {
    let cached = context.report_in_scope()?;
    let body = html! {
        // An operator's form has the period and the filters, so that a prediction is about what is on the screen.
        @if context.is_operator() { h1 { "Capacity" } } @else { (layout::scoped(context, "Capacity")) }
        (parts::extent(&cached.report))
        @if context.is_operator() { (scenario(context)?) }
        (waits(&cached.report))
    };
    layout::page(context, "Capacity", body)
}
