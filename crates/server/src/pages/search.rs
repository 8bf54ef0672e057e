//! Finds a tenant, a user, a job, a service or a node by any part of its name.

use gputhrift_model::words::{count, printable, quantity};
use maud::html;

use super::grid::{Cell, Grid};
use super::{layout, names, scope};
use crate::context::{RequestContext, link};
use crate::explaining::Lookup;
use crate::names::Name;
use crate::reply::{HttpResult, Reply};

pub fn page(context: &RequestContext) -> HttpResult {
    let text = context.get("q").unwrap_or_default().trim();
    let all = context.names(context.period()?)?;
    let found = if text.is_empty() { Vec::new() } else { all.search(text) };
    // Someone who pastes a job id expects that job, however old it is.
    let lookup = Lookup::new(context, text, true);
    if found.is_empty() && !text.is_empty() && lookup.find()?.is_ok() {
        return Ok(Reply::redirect(link("/workload", [("subject", text)])));
    }
    let row = |name: &&Name| {
        vec![
            names::cell(context, name.kind.filter(), &name.text),
            Cell::text(name.kind.title()),
            Cell::text(&name.detail),
            Cell::text(name.last_used.map(|at| context.moment(at)).unwrap_or_default()),
            Cell::figure(quantity(name.gpu_hours), Some(name.gpu_hours)),
        ]
    };
    let body = html! {
        (scope::heading_with_period(context, "Search"))
        @if text.is_empty() {
            (layout::empty("Search by any part of a name", html! {
                "You can look for tenants, users, job names, job IDs, pods, services, nodes and GPU models."
            }))
        } @else if found.is_empty() {
            (layout::empty("Nothing was found", html! {
                "No name in this period contains “" (printable(text)) "”. Try a shorter part, or another period."
            }))
        } @else {
            section {
                h2 { (count(found.len(), "result")) " for “" (printable(text)) "”" }
                @let titles = ["Name", "Kind", "Job name or GPU model", "Last used", "GPU-hours allocated"];
                (Grid::new("results", &titles, found.iter().map(row)).show(context))
            }
        }
    };
    layout::page(context, "Search", body)
}
