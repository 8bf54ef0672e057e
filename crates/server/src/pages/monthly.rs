//! Each month's report, and for a tenant its statement.

use gputhrift_ledger::Dimension;
use gputhrift_model::warning::Code;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::stored;
use gputhrift_report::{Audience, Format, Report, body_of};
use maud::{PreEscaped, html};

use super::{layout, parts};
use crate::api::in_format;
use crate::call::{Call, PERIOD};
use crate::reply::{Answer, Failure};
use crate::snapshot::Question;

const DOWNLOADS: [(&str, &str, &str); 4] = [
    ("html", "", "HTML, to print"),
    ("csv", "chargeback", "Charges as CSV"),
    ("focus", "", "FOCUS"),
    ("json", "", "JSON"),
];

pub fn page(call: &Call) -> Answer {
    let (snapshot, months) = (call.snapshot()?, layout::months(call));
    let month = call
        .get("month")
        .or(call.get("period").filter(|text| text.contains('-')))
        .or(months.first().map(|(month, _)| month.as_str()))
        .unwrap_or_default();
    let period = Period::month(month, &call.site.settings().timezone)
        .map_err(|cause| Failure::bad(cause.replace("--", "")))?;
    let filter = call.filter();
    let audience = if filter.tenants.len() == 1 { Audience::Tenant } else { Audience::Monthly };
    let report = Report {
        audience,
        ..call.reading(&Question { period, filter, by: vec![Dimension::Tenant] })?.report.clone()
    };
    let is_closed = snapshot.status.closed_months.iter().any(|closed| closed.month == month);
    let download = |path: &str, format: &str, table: &str| {
        let changes: Vec<_> = PERIOD
            .iter()
            .filter(|&&key| key != "month")
            .map(|&key| (key, ""))
            .chain([("month", month), ("format", format), ("table", table)])
            .collect();
        call.link_to(path, &changes)
    };
    let options: Vec<(&str, &str)> =
        months.iter().map(|(value, name)| (value.as_str(), name.as_str())).collect();
    let body = html! {
        (parts::tabs(call, "month", month, &options))
        p.under {
            span.faint { @if is_closed { "This month is closed, so its charges are final." } @else { "This month is not closed, so its charges may change." } }
            @for (format, table, name) in DOWNLOADS { a href=(download("/api/v1/report", format, table)) { (name) } }
            @if is_closed && call.is_operator() { a href=(download("/statement", "html", "")) { "As it was closed" } }
        }
        @for warning in report.warnings.iter().filter(|warning| warning.code == Code::Unspread && !is_closed) { p.notice { (warning.message) } }
        section.document { (PreEscaped(body_of(&report.render(Format::Html, 10)))) }
    };
    layout::page(call, month, body)
}

pub fn statement(call: &Call) -> Answer {
    in_format(call, "statement", |format| {
        Ok(stored::statement(&mut call.site.store()?, call.required("month")?, 0, format)?.0)
    })
}
