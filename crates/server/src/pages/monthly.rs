//! Each month's report, and for a tenant its statement.

use std::collections::BTreeSet;

use gputhrift_ledger::{Dimension, Filter, UNALLOCATED};
use gputhrift_model::time;
use gputhrift_model::words::printable;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::stored;
use gputhrift_report::figures::month_name;
use gputhrift_report::{Audience, Format, body_of, with_links};
use maud::{Markup, PreEscaped, html};

use super::{layout, parts, scope};
use crate::api::in_format;
use crate::context::{PERIOD, RequestContext, link};
use crate::findings::still_to_do;
use crate::reply::{HttpError, HttpResult};
use crate::reports::{CachedReport, ReportQuery};

const TOP: usize = 10;
const DOWNLOADS: [(&str, &str, &str); 4] = [
    ("html", "", "Printable HTML"),
    ("csv", "chargeback", "Charges as CSV"),
    ("focus", "", "FOCUS"),
    ("json", "", "JSON"),
];

/// The kind of document that the API's parameter `view` asks for.
pub fn audience(context: &RequestContext) -> Result<Audience, HttpError> {
    match context.get("view") {
        None | Some("full") => Ok(Audience::Operator),
        Some("monthly") => Ok(Audience::Monthly),
        Some("statement") if gets_a_statement(context) => Ok(Audience::Tenant),
        Some("statement") => Err(HttpError::bad("a statement is for one tenant; name it with `tenant`")),
        Some(_) => Err(HttpError::bad("`view` must be full, monthly or statement")),
    }
}

/// An operator must name one tenant, so that a statement never has the charges of another.
fn gets_a_statement(context: &RequestContext) -> bool {
    !context.is_operator() || matches!(&context.filter().tenants[..], [name] if !name.contains(['*', '?']))
}

/// A document lists only the actions that are still to do. Data formats have every finding.
pub fn render(
    context: &RequestContext,
    cached: &CachedReport,
    audience: Audience,
    format: Format,
) -> Result<String, HttpError> {
    Ok(match format {
        Format::Json | Format::Csv(_) => cached.report.render_for(audience, format, TOP),
        _ => still_to_do(context, cached)?.render_for(audience, format, TOP),
    })
}

pub fn page(context: &RequestContext) -> HttpResult {
    let months = layout::months(context);
    let of_dates = month_of_dates(context);
    let month = context
        .month()
        .or(of_dates.as_deref().filter(|&chosen| months.iter().any(|(month, _)| month == chosen)))
        .or(months.first().map(|(month, _)| month.as_str()))
        .unwrap_or_default();
    let period = Period::month(month, &context.config.settings().timezone)?;
    let filter = context.filter();
    let is_statement = gets_a_statement(context);
    let (audience, view) = if is_statement { (Audience::Tenant, "statement") } else { (Audience::Monthly, "") };
    let cached = context.cached_report(&ReportQuery { period, filter, by: vec![Dimension::Tenant] })?;
    let report = &cached.report;
    let is_closed = context.snapshot()?.status.closed_months.iter().any(|closed| closed.month == month);
    let download = |format: &str, table: &str| {
        let changes: Vec<_> = PERIOD
            .iter()
            .filter(|&&key| key != "month")
            .map(|&key| (key, ""))
            .chain([("month", month), ("format", format), ("table", table), ("view", view)])
            .collect();
        context.link_to("/api/v1/report", &changes)
    };
    let options: Vec<(&str, &str)> = months.iter().map(|(value, name)| (value.as_str(), name.as_str())).collect();
    // The JSON has the operator's costs, so it is no form of a statement.
    let downloads = DOWNLOADS.into_iter().filter(|&(format, ..)| !is_statement || format != "json");
    let status = match (report.chargeback.is_final(), is_closed) {
        (true, _) => "This month is closed, so its charges are final.",
        (_, true) => "This month is closed, but the charges shown here are recalculated, and are not final.",
        _ if report.unfinished_month.is_some() => "This month is not over, so its charges will change.",
        _ => "This month is not closed, so its charges may change.",
    };
    let names = context.names(period)?;
    // Other cells may put a name into a phrase, such as `10 runs of train`, which the search takes apart.
    let target = |title: &str, text: &str| match title {
        _ if text.starts_with('(') || ["", "Total", "platform", "facilities"].contains(&text) => None,
        "Tenant" => Some(link("/usage", [("month", month), ("tenant", text)])),
        "Owner" | "Workload" | "Workloads" | "Service" if !names.search(text).is_empty() => {
            Some(link("/search", [("month", month), ("q", text)]))
        }
        _ => None,
    };
    let document = with_links(&body_of(&render(context, &cached, audience, Format::Html)?), target);
    let body = html! {
        h1 { "Monthly" }
        (scope::chips(context))
        (tenant_choice(context, period, month)?)
        (parts::tabs(context, "month", month, &options))
        p.under {
            span.faint { (status) }
            @for (format, table, name) in downloads {
                a href=(download(format, table)) { (name) }
            }
            @if is_closed && context.is_operator() {
                a href=(link("/statement", [("month", month), ("format", "html")])) { "Whole fleet's report as closed" }
            }
        }
        section.document { (PreEscaped(document)) }
    };
    layout::page(context, &month_name(month), body)
}

/// The month in which a range of dates from another page ends.
fn month_of_dates(context: &RequestContext) -> Option<String> {
    let Ok(Period::Between { to: Some(end), .. }) = context.period() else { return None };
    Some(time::zoned(end - 1, &context.config.settings().timezone).strftime("%Y-%m").to_string())
}

/// The start of a download's name. Closed charges that are wider than the filter must not pass for a part.
pub fn download_name(context: &RequestContext, cached: &CachedReport, audience: Audience) -> &'static str {
    let is_charges =
        matches!((context.get("format"), context.get("table")), (Some("focus"), _) | (Some("csv"), Some("chargeback")));
    match audience {
        _ if is_charges && !cached.report.chargeback.unapplied_filters.is_empty() => "whole-tenant",
        Audience::Tenant => "statement",
        _ => "report",
    }
}

/// Lists the tenants that have charges in the month, of those that the viewer may see.
fn tenant_choice(context: &RequestContext, period: Period, month: &str) -> Result<Markup, HttpError> {
    let filter = context.confine(Filter::default());
    let all = context.cached_report(&ReportQuery { period, filter, by: vec![Dimension::Tenant] })?;
    let lines = all.report.chargeback.lines.iter();
    let tenants: BTreeSet<&str> = lines.map(|line| line.tenant.as_str()).filter(|&name| name != UNALLOCATED).collect();
    let others = context.scope().filter(|(key, _)| *key != "tenant" && !PERIOD.contains(key));
    Ok(html! {
        @if context.is_operator() || tenants.len() > 1 {
            form.payer action="/monthly" {
                (layout::hidden(others.chain([("month", month)])))
                label for="payer" { "Statement for" }
                select #payer name="tenant" {
                    option value="" { "All tenants" }
                    @for name in tenants {
                        option value=(name) selected[context.get("tenant") == Some(name)] { (printable(name)) }
                    }
                }
                button { "Show" }
            }
        }
    })
}

pub fn statement(context: &RequestContext) -> HttpResult {
    in_format(context, "statement", |format| {
        Ok(stored::statement(&mut context.config.store()?, context.required("month")?, 0, format)?.0)
    })
}
