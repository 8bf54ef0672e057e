//! The few figures that the monthly report sets against the month before.

use gputhrift_model::words::grouped;

use crate::document::Report;
use crate::figures::{Figures, UNKNOWN, day_of, month_name, starred, whole_month};
use crate::history_sections::{WHOLE_ENOUGH, change};
use crate::outcomes::preempted_runs;
use crate::page::{Block, Page, Table};
use crate::totals::Totals;

/// Hours without telemetry are neither idle nor busy, so they are left out. `None` where too few were measured.
pub fn idle_share(totals: &Totals) -> Option<f64> {
    let hours = &totals.gpu_hours;
    hours.idle_or_stuck().map(|_| hours.idle / (hours.allocated - hours.unmeasured))
}

/// The values are those before and now. A row of which neither is known is left out.
fn add_row(table: &mut Table, name: &str, values: [Option<f64>; 2], show: impl Fn(f64) -> String, change: String) {
    if values.iter().any(Option::is_some) {
        let [before, now] = values.map(|value| value.map_or(UNKNOWN.to_owned(), &show));
        table.rows.push(vec![name.to_owned(), before, now, change]);
    }
}

fn difference([before, now]: [Option<f64>; 2], decimals: usize, unit: &str) -> String {
    let Some(difference) = before.zip(now).map(|(before, now)| now - before) else { return String::new() };
    let size = grouped(difference.abs(), decimals);
    if size == grouped(0.0, decimals) {
        return "no change".to_owned();
    }
    format!("{}{size}{unit}", if difference < 0.0 { "-" } else { "+" })
}

pub fn lay_out(page: &mut Page, report: &Report, figures: &Figures) {
    let previous = report.history.as_ref().and_then(|history| history.previous.as_ref());
    if previous.is_none() && report.facility.is_none() {
        return;
    }
    let month = report.month();
    let first_day = report.window.as_ref().and_then(|window| day_of(&window.from));
    let month_before = match previous {
        Some(previous) => whole_month(&previous.window),
        None => first_day.and_then(|day| day.yesterday().ok()).map(|day| day.strftime("%B %Y").to_string()),
    };
    let titles = match &month {
        Some(month) => [month_before.as_deref().unwrap_or("Period before"), month],
        None => ["Period before", "This period"],
    };
    let marked = |title: &str, is_partial: bool| format!("{title}{}", if is_partial { " (part)" } else { "" });
    let before = marked(titles[0], previous.is_some_and(|previous| previous.stored < WHOLE_ENOUGH));
    let now = marked(titles[1], report.partly_covered().is_some());
    let mut table = Table::new(&["", &before, &now, "Change"], 1..4);
    let is_comparable = previous.is_some_and(|previous| previous.is_comparable(report));
    if let Some(previous) = previous {
        let both = |figure: fn(&Totals) -> Option<f64>| [&previous.fleet, &report.fleet.totals].map(figure);
        let is_indicative = previous.fleet.indicative_gpu_hours + report.fleet.totals.indicative_gpu_hours > 0.0;
        let if_comparable = |change: String| if is_comparable { change } else { String::new() };
        let costs = both(|totals| totals.cost);
        let money = |cost| starred(figures.cost(Some(cost)), is_indicative);
        add_row(&mut table, "Cost", costs, money, if_comparable(change(costs[0], costs[1])));
        let rates = both(|totals| totals.cost_per_useful_gpu_hour);
        let rate = |rate| starred(figures.rate(rate), is_indicative);
        add_row(&mut table, "Cost per useful GPU-hour", rates, rate, change(rates[0], rates[1]));
        let idle = both(|totals| idle_share(totals).map(|share| (share * 1_000.0).round() / 10.0));
        let percent = |share| format!("{}%", grouped(share, 1));
        add_row(&mut table, "Idle share of allocated GPU-hours", idle, percent, difference(idle, 1, " points"));
        let runs = [previous.preempted_runs, preempted_runs(&report.outcomes)].map(|runs| Some(runs? as f64));
        add_row(&mut table, "Preempted runs", runs, |runs| grouped(runs, 0), if_comparable(difference(runs, 0, "")));
    }
    if let Some(facility) = &report.facility {
        let name = match month {
            Some(_) => "Power usage effectiveness (PUE)".to_owned(),
            None => format!("PUE of {}, against the month before", month_name(&facility.month)),
        };
        let pues = [facility.previous_pue, facility.pue];
        add_row(&mut table, &name, pues, |pue| grouped(pue, 2), difference(pues, 2, ""));
    }
    if table.rows.is_empty() {
        return;
    }
    page.heading(if month.is_some() { "Against last month" } else { "Against the period before" });
    page.add(Block::Table(table));
    if previous.is_some() && !is_comparable {
        page.aside("One of the two periods is incomplete, so only rates and shares are compared.");
    }
}
