//! What several pages show of one reading.

use gputhrift_model::finding::Estimate;
use gputhrift_model::warning::Warning;
use gputhrift_model::words::{count, percent, printable};
use gputhrift_report::document::Totals;
use gputhrift_report::figures::{Figures, UNKNOWN, starred};
use gputhrift_report::history::useful_share;
use gputhrift_report::rounding::{Rounded, round_rows};
use gputhrift_report::{Report, capitalised, period, states};
use maud::{Markup, html};

use super::charts::{self, Line, STATES};
use super::grid::{Cell, Grid};
use super::layout::empty;
use crate::call::Call;
use crate::snapshot::Reading;

pub fn tile(name: &str, figure: &str, note: &str) -> Markup {
    html! { div { span { (name) } b { (figure) } span { (note) } } }
}

pub fn extent(report: &Report) -> Markup {
    html! { p.faint { @if let Some(window) = &report.window { (period(window)) " · " } (count(report.fleet.gpus, "GPU")) } }
}

/// `None` if there is something to show.
pub fn nothing(report: &Report) -> Option<Markup> {
    let help = html! { "No GPU was held in this period under these filters. Choose a longer period, or remove a filter." };
    (report.fleet.totals.gpu_hours.capacity == 0.0).then(|| empty("Nothing to show", help))
}

pub fn headline(Reading { report, previous, .. }: &Reading) -> Markup {
    let (totals, savings) = (&report.fleet.totals, &report.savings);
    let (figures, star) =
        (Figures::new(&report.currency, totals), |text| starred(text, totals.indicative_gpu_hours > 0.0));
    let before = previous
        .as_ref()
        .and_then(|previous| previous.cost_per_useful_gpu_hour)
        .filter(|&before| before > 0.0);
    let note = match (before.zip(totals.cost_per_useful_gpu_hour), per_hour(totals)) {
        (Some((before, now)), _) => {
            format!("{:+.1}% from {} the period before", (now / before - 1.0) * 100.0, figures.rate(before))
        }
        (None, Some(rate)) => format!("against {} for any GPU-hour", star(figures.rate(rate))),
        (None, None) => "these GPUs have no price".to_owned(),
    };
    let saving = |name: &str, estimate: Estimate| {
        html! { @if estimate.expected.is_some() { (tile(name, &star(figures.saving(estimate.expected)), &figures.saving_range(estimate))) } }
    };
    let useful = totals
        .gpu_hours
        .useful
        .map_or("no activity was measured".to_owned(), |hours| format!("{} GPU-hours", figures.hours(hours)));
    html! {
        div.tiles {
            (tile("Cost per useful GPU-hour", &star(figures.per_useful_hour(totals)), &note))
            (tile("Cost", &star(figures.cost(totals.cost)), &format!("{} GPU-hours", figures.hours(totals.gpu_hours.capacity))))
            (tile("Useful", &useful_share(totals).map_or(UNKNOWN.to_owned(), percent), &useful))
            (saving("Cash to save a month", savings.cash))
            (saving("Capacity to free a month", savings.capacity))
        }
    }
}

fn per_hour(totals: &Totals) -> Option<f64> {
    Some(totals.cost? / (totals.gpu_hours.capacity - totals.unpriced_gpu_hours))
}

pub fn trend(call: &Call, Reading { report, days, .. }: &Reading) -> Markup {
    let line = |name, figure: fn(&Totals) -> Option<f64>| Line {
        name,
        values: days.iter().map(|(_, totals)| figure(totals)).collect(),
    };
    let lines = [
        line("Per useful GPU-hour", |totals| totals.cost_per_useful_gpu_hour),
        line("Per GPU-hour", per_hour),
    ];
    let (names, figures): (Vec<&str>, _) =
        (days.iter().map(|(day, _)| day.as_str()).collect(), Figures::whole(&report.currency));
    html! {
        section {
            h2 { "Cost per useful GPU-hour, by day" }
            @if report.fleet.totals.cost.is_some() {
                (charts::lines(&names, &lines, |rate| figures.rate(rate)))
                p.under { a href=(call.link_to("/usage", &[("by", "day")])) { "As a table" } }
            } @else {
                p { "These GPUs have no price. Add a " code { "[[price]]" } " to the settings." }
            }
        }
    }
}

pub fn hours(totals: &Totals, currency: &str) -> Markup {
    let table = states(totals, &Figures::new(currency, totals));
    let class = |name: &String| STATES.iter().find(|(_, own)| own == name).map_or("", |&(class, _)| class);
    html! {
        section {
            h2 { "Where the hours went" }
            (charts::stack(totals))
            div.table { table {
                thead { tr { th { "State" } @for title in &table.titles[2..] { th.figure { (title) } } } }
                tbody { @for row in &table.rows { tr {
                    td.legend title=(row[1]) { span { i class=(class(&row[0])) {} (row[0]) } }
                    @for cell in &row[2..] { td.figure { (cell) } }
                } } }
                tfoot { @if let Some(row) = &table.total { tr { td { (row[0]) } @for cell in &row[2..] { td.figure { (cell) } } } } }
            } }
        }
    }
}

/// Each name leads one level down.
pub fn breakdown(call: &Call, report: &Report) -> Markup {
    let (total, by, rows) = (&report.fleet.totals, &report.breakdown.by, &report.breakdown.rows);
    let figures = Figures::new(&report.currency, total);
    let (whole, rounded) = round_rows(
        total,
        &rows.iter().map(|row| &row.totals).collect::<Vec<_>>(),
        figures.hour_scale(),
        figures.money_scale(),
    );
    let cells = |totals: &Totals, units: &Rounded| {
        let (hours, star) = (&totals.gpu_hours, |text| starred(text, totals.indicative_gpu_hours > 0.0));
        let is_judged = hours.allocated > 0.0 && hours.useful.is_some();
        let share = |part: Option<f64>| {
            Cell::figure(
                part.filter(|_| is_judged).map(percent).unwrap_or_default(),
                part.filter(|_| is_judged),
            )
        };
        [
            Cell::figure(figures.hour_units(units.capacity), Some(hours.capacity)),
            share(useful_share(totals)),
            share(Some(hours.idle / (hours.capacity - hours.unmeasured))),
            Cell::figure(star(figures.cost_units(units.cost)), totals.cost),
            Cell::figure(star(figures.per_useful_hour(totals)), totals.cost_per_useful_gpu_hour),
            Cell::default().drawn(charts::stack(totals)),
        ]
    };
    let name = |key: &str, name: &str| match key {
        _ if name == gputhrift_ledger::UNALLOCATED => Cell::text(name),
        "workload" => Cell::text(name).to(call.link_to("/workload", &[("subject", name)])),
        "tenant" | "user" | "model" | "cluster" => {
            Cell::text(name).to(call.link_to("/usage", &[(key, name)]))
        }
        _ => Cell::text(name),
    };
    let titles: Vec<String> = by.iter().map(|key| capitalised(&key.replace('-', " "))).collect();
    let titles: Vec<&str> = titles
        .iter()
        .map(String::as_str)
        .chain(["GPU-hours", "Useful", "Idle", "Cost", "Per useful hour", ""])
        .collect();
    let lines = rows.iter().zip(&rounded).map(|(row, units)| {
        by.iter().map(|&key| name(key, &row.key[key])).chain(cells(&row.totals, units)).collect()
    });
    let first = (0..by.len()).map(|column| Cell::text(if column == 0 { "Total" } else { "" }));
    Grid { total: first.chain(cells(total, &whole)).collect(), ..Grid::new("usage", &titles, lines) }
        .show(call)
}

pub fn caveats(warnings: &[Warning], totals: &Totals) -> Markup {
    html! {
        @if !warnings.is_empty() {
            details.caveats { summary { "What could not be seen (" (warnings.len()) ")" } (list(warnings)) }
        }
        @if totals.indicative_gpu_hours > 0.0 { p.faint { "* This rests on indicative list prices, and not on the site's own." } }
    }
}

pub fn list(warnings: &[Warning]) -> Markup {
    html! { ul { @for warning in warnings { li { (prose(&warning.message)) } } } }
}

/// One click selects all of it.
/// The reports' sentences mark commands and settings with backticks.
pub fn prose(text: &str) -> Markup {
    html! { @for (number, part) in printable(text).split('`').enumerate() { @if number % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub fn to_copy(command: &str) -> Markup {
    html! { pre.copy tabindex="0" title="Click to select, and then copy" { (printable(command)) } }
}

pub fn choice(name: &str, label: &str, chosen: Option<&str>, options: &[(&str, &str)]) -> Markup {
    html! {
        label { (label) select name=(name) { @for &(value, text) in options { option value=(value) selected[chosen == Some(value)] { (text) } } } }
    }
}

pub fn tabs(call: &Call, key: &str, chosen: &str, options: &[(&str, &str)]) -> Markup {
    html! {
        nav.tabs aria-label=(capitalised(key)) {
            @for &(value, text) in options {
                a href=(call.link_here(&[(key, value), ("sort", ""), ("all", "")])) aria-current=[(value == chosen).then_some("true")] { (text) }
            }
        }
    }
}
