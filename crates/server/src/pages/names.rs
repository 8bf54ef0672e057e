//! Makes each name a link to its own page.

use gputhrift_model::words::printable;
use jiff::civil::Date;
use maud::{Markup, html};

use super::grid::Cell;
use crate::context::{PERIOD, RequestContext};

/// `kind` is a key of a breakdown, such as `tenant`. `None` if such a name has no page.
pub fn link(context: &RequestContext, kind: &str, name: &str) -> Option<String> {
    if name.is_empty() || [gputhrift_ledger::UNALLOCATED, "(unused commitment)"].contains(&name) {
        return None;
    }
    match kind {
        "workload" | "owner" => Some(context.link_in_period("/workload", &[("subject", name)])),
        "node" => Some(context.link_in_period("/node", &[("name", name)])),
        "tenant" | "user" | "model" | "cluster" => Some(context.link_to("/usage", &[(kind, name)])),
        "day" => Some(link_to_day(context, "/usage", name.parse().ok()?, &[])),
        _ => None,
    }
}

pub fn link_to_day(context: &RequestContext, path: &str, day: Date, others: &[(&str, &str)]) -> String {
    let dates = dates(day, day);
    let period = dates.iter().map(|(key, value)| (*key, value.as_str()));
    context.link_to(path, &period.chain(others.iter().copied()).collect::<Vec<_>>())
}

/// The changes to a link that replace its period by these days. Both days are included.
pub fn dates(first: Date, last: Date) -> [(&'static str, String); PERIOD.len()] {
    PERIOD.map(|key| match key {
        "from" => (key, first.to_string()),
        "to" => (key, last.tomorrow().unwrap_or(last).to_string()),
        _ => (key, String::new()),
    })
}

pub fn cell(context: &RequestContext, kind: &str, name: &str) -> Cell {
    match link(context, kind, name) {
        Some(link) => Cell::text(name).to(link),
        None => Cell::text(name),
    }
}

pub fn named(context: &RequestContext, kind: &str, name: &str) -> Markup {
    html! {
        @if let Some(link) = link(context, kind, name) { a href=(link) { (printable(name)) } }
        @else { (printable(name)) }
    }
}
