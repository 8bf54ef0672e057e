//! One node: its GPUs, its days, and what ran on it.

use gputhrift_ledger::{Dimension, Filter};
use gputhrift_model::words::printable;
use maud::html;

use super::grid::Cell;
use super::{breakdown, causes, layout, names, parts};
use crate::context::RequestContext;
use crate::reply::{HttpError, HttpResult};
use crate::reports::ReportQuery;

pub fn page(context: &RequestContext) -> HttpResult {
    let name = context.required("name")?;
    let filter = Filter { nodes: vec![name.to_owned()], ..context.filter() };
    let cached =
        context.cached_report(&ReportQuery { period: context.period()?, filter, by: vec![Dimension::Workload] })?;
    let report = &cached.report;
    if cached.gpus.is_empty() {
        return Err(HttpError::new(404, "There is no data about this node for this period and these filters."));
    }
    let gpus = cached.gpus.iter().map(|(gpu, model, totals)| {
        let short = gpu.strip_prefix(name).and_then(|rest| rest.strip_prefix('/')).unwrap_or(gpu);
        (vec![Cell::text(short), names::cell(context, "model", model)], totals)
    });
    let body = html! {
        nav.trail aria-label="Levels" { a href=(context.link_to("/fleet", &[])) { "Fleet" } " › " (printable(name)) }
        (layout::scoped(context, name))
        (parts::extent(report))
        @for node in &report.unavailable {
            p.notice { "This node took no new work when it was last listed: " (printable(&node.reason)) }
        }
        section { h2 { "GPUs" } (breakdown::table(context, ("gpus", &["GPU", "Model"]), report, gpus.collect())) }
        div.pair { (parts::hours_by_day(context, &cached)) (parts::hours(&report.fleet.totals, &report.currency)) }
        (causes::summary(context, report))
        section {
            h2 { "What ran here" }
            (breakdown::of_report(context, report))
            p { a href=(context.link_to("/findings", &[("node", name)])) { "Findings that involve this node" } }
        }
        (parts::caveats(&report.warnings, &report.fleet.totals))
    };
    layout::page(context, name, body)
}
