//! The heat map: a row for each node, and a cell for each day.

use std::collections::BTreeMap;

use gputhrift_ledger::Dimension;
use gputhrift_model::words::{count, percent, printable};
use gputhrift_report::document::GpuHours;
use maud::html;

use super::{charts, layout, parts};
use crate::call::Call;
use crate::reply::Answer;
use crate::snapshot::Question;

const NODES: usize = 200;
const MEASURES: [(&str, &str); 3] = [("useful", "Useful"), ("idle", "Idle or stuck"), ("held", "Held")];
const SCALE: [(&str, &str); 7] = [
    ("heat0", "under 20%"),
    ("heat1", "20–40%"),
    ("heat2", "40–60%"),
    ("heat3", "60–80%"),
    ("heat4", "80% or more"),
    ("unmeasured", "mostly unmeasured"),
    ("absent", "no hours"),
];

/// `None` where too little was measured to say.
fn share(hours: &GpuHours, measure: &str) -> Option<f64> {
    let measured = Some(hours.capacity - hours.unmeasured).filter(|&measured| measured > hours.unmeasured);
    match measure {
        "held" => Some(hours.allocated / hours.capacity),
        "idle" => Some((hours.idle + hours.stuck) / measured?),
        _ => Some(hours.useful? / measured?),
    }
}

pub fn page(call: &Call) -> Answer {
    let reading = call.reading(&Question {
        by: vec![Dimension::Node, Dimension::Day],
        ..Question::new(call.period()?, call.filter())
    })?;
    let (measure, name) =
        MEASURES.into_iter().find(|&(measure, _)| call.get("show") == Some(measure)).unwrap_or(MEASURES[0]);
    let mut nodes: BTreeMap<&str, BTreeMap<&str, Option<f64>>> = BTreeMap::new();
    for row in &reading.report.breakdown.rows {
        nodes
            .entry(&row.key["node"])
            .or_default()
            .insert(&row.key["day"], share(&row.totals.gpu_hours, measure));
    }
    let days: Vec<&str> = reading.days.iter().map(|(day, _)| day.as_str()).collect();
    let shown = if call.get("all").is_some() { nodes.len() } else { NODES };
    let link = |node: &str| {
        let (cluster, node) = node.split_once('/').unwrap_or(("", node));
        call.link_to("/usage", &[("cluster", cluster), ("node", node)])
    };
    let body = html! {
        (layout::scoped(call, "Fleet"))
        (parts::extent(&reading.report))
        @if let Some(nothing) = parts::nothing(&reading.report) { (nothing) } @else {
            section {
                (parts::tabs(call, "show", measure, &MEASURES))
                (charts::legend(&SCALE))
                div.table { table.heat {
                    thead { tr { th scope="col" { "Node" } @for day in &days { th scope="col" title=(day) { (day.get(8..).unwrap_or_default()) } } } }
                    tbody { @for (node, cells) in nodes.iter().take(shown) { tr {
                        th scope="row" { a href=(link(node)) { (printable(node)) } }
                        @for day in &days {
                            @match cells.get(day) {
                                Some(&Some(share)) => td class=(SCALE[((share * 5.0) as usize).min(4)].0) title={ (day) ": " (name.to_lowercase()) " " (percent(share)) } {},
                                Some(None) => td.unmeasured title={ (day) ": mostly unmeasured" } {},
                                None => td.absent {},
                            }
                        }
                    } } }
                } }
                p.under {
                    @if nodes.len() > shown { a href=(call.link_here(&[("all", "nodes")])) { "Show all " (count(nodes.len(), "node")) } }
                    a href=(call.link_to("/usage", &[("by", "node,day")])) { "As a table" }
                }
            }
        }
    };
    layout::page(call, "Fleet", body)
}
