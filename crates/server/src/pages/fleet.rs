//! The heat map: a row for each node, and a cell for each day.

use std::collections::BTreeMap;

use gputhrift_ledger::Dimension;
use gputhrift_model::words::{count, percent};
use gputhrift_report::Report;
use gputhrift_report::document::{GpuHours, Totals};
use gputhrift_report::figures::{Figures, UNKNOWN};
use maud::{Markup, html};

use super::breakdown::{self, Sums};
use super::grid::{self, Cell};
use super::{charts, layout, names, parts};
use crate::context::RequestContext;
use crate::reply::HttpResult;
use crate::reports::{CachedReport, Day, ReportQuery};

const ID: &str = "nodes";
const NODES: usize = 64;
const WASTED_COLUMN: usize = 2;
const MEASURES: [(&str, &str); 3] = [("useful", "Useful"), ("idle", "Idle or stuck"), ("held", "Allocated")];
const SCALE: [(&str, &str); 7] = [
    ("heat0", "under 20%"),
    ("heat1", "20–40%"),
    ("heat2", "40–60%"),
    ("heat3", "60–80%"),
    ("heat4", "80% or more"),
    ("unmeasured", "mostly unmeasured"),
    ("absent", "no data"),
];

/// Returns `None` if most of the time was not measured.
fn share(hours: &GpuHours, measure: &str) -> Option<f64> {
    let measured = Some(hours.capacity - hours.unmeasured).filter(|&measured| measured > hours.unmeasured);
    match measure {
        "held" => Some(hours.allocated / hours.capacity),
        "idle" => Some((hours.idle + hours.stuck) / measured?),
        _ => Some(hours.useful.or((hours.allocated == 0.0).then_some(0.0))? / measured?),
    }
}

struct Row<'a> {
    /// The name, the cost, the waste and the chosen measure.
    cells: [Cell; 4],
    node: Option<&'a str>,
    /// By date.
    days: BTreeMap<String, &'a GpuHours>,
}

impl<'a> Row<'a> {
    fn new(name: Cell, totals: &Totals, sums: Sums, measure: &str) -> Self {
        let share = share(&totals.gpu_hours, measure);
        let share = Cell::figure(share.map_or(UNKNOWN.to_owned(), percent), share);
        Self { cells: [name, sums.cost, sums.wasted, share], node: None, days: BTreeMap::new() }
    }

    fn show(&self, context: &RequestContext, days: &[Day], (measure, title): (&str, &str)) -> Markup {
        let cell = |day: &Day| {
            let Some(hours) = self.days.get(&day.date.to_string()).filter(|hours| hours.capacity > 0.0) else {
                return html! { td.day.absent {} };
            };
            let (class, text) = match share(hours, measure) {
                Some(share) => (SCALE[((share * 5.0) as usize).min(4)].0, format!("{title} {}", percent(share))),
                None => ("unmeasured", "Mostly unmeasured".to_owned()),
            };
            let link = match self.node {
                Some(node) => names::link_to_day(context, "/node", day.date, &[("name", node)]),
                None => names::link_to_day(context, "/usage", day.date, &[("by", "node")]),
            };
            // The node's own page gives the keyboard the same days, without thousands of stops.
            html! { td class={ "day " (class) } { a href=(link) tabindex="-1" title={ (day.date) ": " (text) } {} } }
        };
        html! { tr { @for cell in &self.cells { (cell.show("")) } @for day in days { (cell(day)) } } }
    }
}

fn map(context: &RequestContext, by_node: &CachedReport, by_day: &Report, (measure, title): (&str, &str)) -> Markup {
    let CachedReport { report, days, .. } = by_node;
    let (total, nodes) = (&report.fleet.totals, &report.breakdown.rows);
    let figures = Figures::new(&report.currency, total);
    let (whole, parts) = breakdown::sums(total, &nodes.iter().map(|row| &row.totals).collect::<Vec<_>>(), &figures);
    let mut hours: BTreeMap<&str, BTreeMap<String, &GpuHours>> = BTreeMap::new();
    for row in &by_day.breakdown.rows {
        hours.entry(&row.key["node"]).or_default().insert(row.key["day"].clone(), &row.totals.gpu_hours);
    }
    let mut rows = Vec::new();
    for (row, sums) in nodes.iter().zip(parts) {
        let node = row.key["node"].as_str();
        rows.push(Row {
            node: names::link(context, "node", node).map(|_| node),
            days: hours.remove(node).unwrap_or_default(),
            ..Row::new(names::cell(context, "node", node), &row.totals, sums, measure)
        });
    }
    let (column, is_down) = grid::order(context, ID).filter(|&(column, _)| column < 4).unwrap_or((WASTED_COLUMN, true));
    rows.sort_by(|a, b| grid::compare(&a.cells[column], &b.cells[column], is_down));
    let total = Row {
        days: days.iter().map(|day| (day.date.to_string(), &day.totals.gpu_hours)).collect(),
        ..Row::new(Cell::text("Total"), total, whole, measure)
    };
    let shown = if context.get("all").is_some() { rows.len() } else { NODES };
    html! {
        div.table id=(ID) tabindex="0" role="group" aria-label="Nodes by day" { table.heat {
            thead { tr {
                @for (number, title) in ["Node", "Cost", "Wasted", title].into_iter().enumerate() {
                    (grid::sortable(context, ID, (number, title, number > 0), Some((column, is_down))))
                }
                @for (number, day) in days.iter().enumerate() {
                    th.day scope="col" title=(day.date) {
                        @if number == 0 || day.date.day() == 1 { span { (day.date.strftime("%b")) } }
                        (day.date.day())
                    }
                }
            } }
            tbody { @for row in rows.iter().take(shown) { (row.show(context, days, (measure, title))) } }
            tfoot { (total.show(context, days, (measure, title))) }
        } }
        p.under {
            @if rows.len() > shown {
                a href=(context.link_here(&[("all", ID)])) { "Show all " (count(rows.len(), "node")) }
            }
            a href=(context.link_to("/usage", &[("by", "node,day")])) { "Show as a table" }
        }
        p.faint { small { (breakdown::WASTED) " Select a cell to see that node on that day." } }
    }
}

pub fn page(context: &RequestContext) -> HttpResult {
    let query = ReportQuery::new(context.period()?, context.filter());
    let by_node = context.cached_report(&ReportQuery { by: vec![Dimension::Node], ..query.clone() })?;
    let by_day = context.cached_report(&ReportQuery { by: vec![Dimension::Node, Dimension::Day], ..query })?;
    let chosen = MEASURES.into_iter().find(|&(measure, _)| context.get("show") == Some(measure)).unwrap_or(MEASURES[0]);
    let body = html! {
        (layout::scoped(context, "Fleet"))
        (parts::extent(&by_node.report))
        @if let Some(nothing) = parts::nothing(&by_node.report) { (nothing) } @else {
            section {
                (parts::tabs(context, "show", chosen.0, &MEASURES))
                (charts::legend(&SCALE))
                (map(context, &by_node, &by_day.report, chosen))
            }
        }
    };
    layout::page(context, "Fleet", body)
}
