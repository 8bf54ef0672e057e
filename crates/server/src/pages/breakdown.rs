//! Tables of hours and costs with one row for each tenant, workload, node or GPU.

use gputhrift_model::words::{percent, printable};
use gputhrift_report::document::{BreakdownRow, Totals};
use gputhrift_report::figures::{Figures, starred};
use gputhrift_report::history::useful_share;
use gputhrift_report::rounding::{apportion, round_rows};
use gputhrift_report::{Report, capitalized};
use maud::{Markup, html};

use super::grid::{Cell, Grid};
use super::{charts, names};
use crate::context::RequestContext;

pub const WASTED: &str = "Wasted is the cost of the hours in which a GPU did no work: dormant, stuck or unallocated. \
    Other idle hours serve light work, and are not counted in it.";

/// `None` without a price, or if too little was measured to say.
pub fn wasted(totals: &Totals) -> Option<f64> {
    let (hours, cost) = (&totals.gpu_hours, &totals.cost_by_state);
    totals.cost.filter(|_| hours.allocated == 0.0 || hours.idle_or_stuck().is_some())?;
    Some([cost.dormant, cost.stuck, cost.unallocated].into_iter().flatten().sum())
}

/// Rounded figures that add up down the rows.
pub struct Sums {
    pub hours: Cell,
    pub cost: Cell,
    pub wasted: Cell,
}

/// Returns the cells of the total, and of each row.
pub fn sums(total: &Totals, rows: &[&Totals], figures: &Figures) -> (Sums, Vec<Sums>) {
    let (whole, rounded) = round_rows(total, rows, figures.hour_scale(), figures.money_scale());
    let waste: Vec<f64> = rows.iter().map(|row| wasted(row).unwrap_or(0.0) * figures.money_scale()).collect();
    let all_waste = waste.iter().sum::<f64>().round() as i64;
    let cells = |totals: &Totals, hour_units, cost_units, waste_units: Option<i64>| {
        let money = |units| starred(figures.cost_units(units), totals.indicative_gpu_hours > 0.0);
        Sums {
            hours: Cell::figure(figures.hour_units(hour_units), Some(totals.gpu_hours.capacity)),
            cost: Cell::figure(money(cost_units), totals.cost),
            wasted: Cell::figure(money(waste_units), wasted(totals)),
        }
    };
    let parts = rows.iter().zip(rounded).zip(apportion(&waste, all_waste));
    let parts = parts.map(|((row, units), waste)| cells(row, units.capacity, units.cost, wasted(row).map(|_| waste)));
    let is_known = rows.iter().any(|row| wasted(row).is_some());
    (cells(total, whole.capacity, whole.cost, is_known.then_some(all_waste)), parts.collect())
}

/// Each row has a cell for each of `keys`.
pub fn table(
    context: &RequestContext,
    (id, keys): (&str, &[&str]),
    report: &Report,
    rows: Vec<(Vec<Cell>, &Totals)>,
) -> Markup {
    let total = &report.fleet.totals;
    let figures = Figures::new(&report.currency, total);
    let (whole, parts) = sums(total, &rows.iter().map(|row| row.1).collect::<Vec<_>>(), &figures);
    let cells = |mut cells: Vec<Cell>, totals: &Totals, sums: Sums| {
        let hours = &totals.gpu_hours;
        let share = |part: Option<f64>| {
            let part = part.filter(|_| hours.allocated > 0.0 && hours.useful.is_some());
            Cell::figure(part.map(percent).unwrap_or_default(), part)
        };
        let rate = starred(figures.per_useful_hour(totals), totals.indicative_gpu_hours > 0.0);
        cells.extend([
            sums.hours,
            share(useful_share(totals)),
            share(hours.idle_or_stuck().map(|idle| idle / hours.measured_capacity())),
            sums.cost,
            sums.wasted,
            Cell::figure(rate, totals.cost_per_useful_gpu_hour),
            Cell::default().drawn(charts::stack(totals)),
        ]);
        cells
    };
    let titles = [keys, &["GPU-hours", "Useful", "Idle or stuck", "Cost", "Wasted", "Per useful hour", ""]].concat();
    let lines = rows.into_iter().zip(parts).map(|((names, totals), sums)| cells(names, totals, sums));
    let first = (0..keys.len()).map(|column| Cell::text(if column == 0 { "Total" } else { "" })).collect();
    html! {
        (Grid { total: cells(first, total, whole), ..Grid::new(id, &titles, lines) }.show(context))
        (charts::legend(&charts::STATES))
        p.faint { small { (WASTED) } }
    }
}

/// Each name links to the next level of detail.
pub fn of_report(context: &RequestContext, report: &Report) -> Markup {
    let by = &report.breakdown.by;
    let titles: Vec<String> = by.iter().map(|key| capitalized(&key.replace("cost-centre", "cost center"))).collect();
    let mut titles: Vec<&str> = titles.iter().map(String::as_str).collect();
    // A job id says nothing about whose job it is.
    let all_names = (by == &["workload"]).then(|| context.names(context.period().ok()?).ok()).flatten();
    let keys = |row: &BreakdownRow| {
        let mut cells: Vec<Cell> = by.iter().map(|&key| names::cell(context, key, &row.key[key])).collect();
        if let Some(all) = &all_names {
            let run = all.runs.get(&row.key["workload"]);
            let [job, tenant, user] = run.map_or([""; 3], |run| [&run.job_name, &run.tenant, &run.user]);
            if !job.is_empty()
                && let Some(link) = names::link(context, "workload", &row.key["workload"])
            {
                let shown =
                    html! { a href=(link) { (printable(&row.key["workload"])) } " " span.faint { (printable(job)) } };
                cells[0] = Cell::text(&row.key["workload"]).drawn(shown).wrapping();
            }
            cells.extend([names::cell(context, "tenant", tenant), names::cell(context, "user", user)]);
        }
        cells
    };
    if all_names.is_some() {
        titles.extend(["Tenant", "User"]);
    }
    table(
        context,
        ("usage", &titles),
        report,
        report.breakdown.rows.iter().map(|row| (keys(row), &row.totals)).collect(),
    )
}
