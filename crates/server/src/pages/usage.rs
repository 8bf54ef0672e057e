//! From the fleet down to a tenant, a user, and their workloads.

use gputhrift_model::words::printable;
use maud::html;

use super::{charts, layout, overview, parts};
use crate::call::Call;
use crate::reply::Answer;

const KEYS: [(&str, &str); 8] = [
    ("tenant", "Tenants"),
    ("user", "Users"),
    ("workload", "Workloads"),
    ("model", "Models"),
    ("node", "Nodes"),
    ("cluster", "Clusters"),
    ("cost-centre", "Cost centres"),
    ("day", "Days"),
];

pub fn page(call: &Call) -> Answer {
    let reading = call.reading(&call.question()?)?;
    let (report, tenant, user) = (&reading.report, call.get("tenant"), call.get("user"));
    let title = user.or(tenant).unwrap_or("Usage");
    let body = html! {
        @if tenant.or(user).is_some() {
            nav.trail aria-label="Levels" {
                a href=(call.link_to("/usage", &[("tenant", ""), ("user", "")])) { "Usage" }
                @if let Some((tenant, _)) = tenant.zip(user) { " › " a href=(call.link_to("/usage", &[("user", "")])) { (printable(tenant)) } }
                " › " (printable(title))
            }
        }
        (layout::scoped(call, title))
        (parts::extent(report))
        @if let Some(nothing) = parts::nothing(report) { (nothing) } @else {
            (parts::headline(&reading))
            section {
                (parts::tabs(call, "by", &report.breakdown.by.join(","), &KEYS))
                (parts::breakdown(call, report))
                (charts::legend(&charts::STATES))
            }
            @if !report.filters.is_empty() {
                div.pair { (parts::trend(call, &reading)) (parts::hours(&report.fleet.totals, &report.currency)) }
                (overview::actions(call, report))
            }
            (parts::caveats(&report.warnings, &report.fleet.totals))
        }
    };
    layout::page(call, title, body)
}
