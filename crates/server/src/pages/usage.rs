//! From the fleet down to a tenant, a user, and their workloads.

use gputhrift_model::words::printable;
use maud::html;

use super::{breakdown, layout, overview, parts};
use crate::context::RequestContext;
use crate::reply::HttpResult;

const KEYS: [(&str, &str); 8] = [
    ("tenant", "Tenants"),
    ("user", "Users"),
    ("workload", "Workloads"),
    ("model", "GPU models"),
    ("node", "Nodes"),
    ("cluster", "Clusters"),
    ("cost-centre", "Cost centers"),
    ("day", "Days"),
];

pub fn page(context: &RequestContext) -> HttpResult {
    let cached = context.cached_report(&context.query()?)?;
    let (report, tenant, user) = (&cached.report, context.get("tenant"), context.get("user"));
    let title = user.or(tenant).unwrap_or("Usage");
    let body = html! {
        @if tenant.or(user).is_some() {
            nav.trail aria-label="Levels" {
                a href=(context.link_to("/usage", &[("tenant", ""), ("user", "")])) { "Usage" }
                @if let Some((tenant, _)) = tenant.zip(user) {
                    " › " a href=(context.link_to("/usage", &[("user", "")])) { (printable(tenant)) }
                }
                " › " (printable(title))
            }
        }
        (layout::scoped(context, title))
        (parts::extent(report))
        @if let Some(nothing) = parts::nothing(report) { (nothing) } @else {
            (parts::headline(&cached))
            section {
                (parts::tabs(context, "by", &report.breakdown.by.join(","), &KEYS))
                (breakdown::of_report(context, report))
            }
            @if !report.filters.is_empty() {
                div.pair { (parts::trend(context, &cached)) (parts::hours(&report.fleet.totals, &report.currency)) }
                @if report.fleet.totals.cost.is_some() { (parts::hours_by_day(context, &cached)) }
                (overview::actions(context, &cached)?)
            }
            (parts::caveats(&report.warnings, &report.fleet.totals))
        }
    };
    layout::page(context, title, body)
}
