//! Components that several pages share.

use gputhrift_model::finding::Estimate;
use gputhrift_model::warning::Warning;
use gputhrift_model::words::{percent, printable, quantity};
use gputhrift_report::document::Totals;
use gputhrift_report::figures::{Figures, UNKNOWN, starred};
use gputhrift_report::history::useful_share;
use gputhrift_report::{
    Report, Table, capitalized, fleet_size, monthly_basis, period, period_length, range_and_share, states,
};
use maud::{Markup, html};

use super::charts::{self, Chart, Line, Point, STATES};
use super::grid::{Cell, Grid};
use super::layout::empty;
use super::names;
use super::wording::Wording;
use crate::context::{RequestContext, link};
use crate::findings::FindingStatus;
use crate::reports::{CachedReport, Day};

pub fn tile(name: &str, figure: &str, note: &str) -> Markup {
    html! { div { span { (name) } b { (figure) } span { (note) } } }
}

pub fn extent(report: &Report) -> Markup {
    html! { p.faint { @if let Some(window) = &report.window { (period(window)) " · " } (fleet_size(&report.fleet)) } }
}

/// A message for an empty report, or `None` if the report has data.
pub fn nothing(report: &Report) -> Option<Markup> {
    let names = report.filters.iter().filter_map(|condition| Some(condition.split_once('=')?.1));
    let help = html! {
        "No GPU time matches this period and these filters. Choose a longer period, or remove a filter."
        @for name in names.filter(|name| !name.contains(['*', '?'])).take(3) {
            br; a href=(link("/search", [("q", name)])) { "Search for names like “" (printable(name)) "”" }
        }
    };
    (report.fleet.totals.gpu_hours.capacity == 0.0).then(|| empty("Nothing to show", help))
}

pub fn headline(CachedReport { report, previous, .. }: &CachedReport) -> Markup {
    let (totals, savings) = (&report.fleet.totals, &report.savings);
    let figures = Figures::new(&report.currency, totals);
    let star = |text| starred(text, totals.indicative_gpu_hours > 0.0);
    let before =
        previous.as_ref().and_then(|previous| previous.cost_per_useful_gpu_hour).filter(|&before| before > 0.0);
    let note = match (before.zip(totals.cost_per_useful_gpu_hour), per_hour(totals)) {
        (Some((before, now)), _) => {
            format!("{:+.1}% from {} in the previous period", (now / before - 1.0) * 100.0, figures.rate(before))
        }
        (None, Some(rate)) => format!("compared with {} per GPU-hour overall", star(figures.rate(rate))),
        (None, None) => "these GPUs have no price".to_owned(),
    };
    let shares = [savings.cash_share_of_bill, savings.capacity_share_of_bill].map(|share| share.expected);
    let exceeds_the_cost = shares.into_iter().flatten().sum::<f64>() > 1.0;
    let saving = |name: &str, estimate: Estimate, share: Estimate| {
        let range = if report.findings.iter().any(|finding| finding.beyond_filter) {
            format!("{}; includes work outside the filter", figures.saving_range(estimate))
        } else if exceeds_the_cost {
            figures.saving_range(estimate)
        } else {
            range_and_share(estimate, share, report.cost_name(), &figures)
        };
        html! { @if estimate.expected.is_some() { (tile(name, &star(figures.saving(estimate.expected)), &range)) } }
    };
    let useful = totals
        .gpu_hours
        .useful
        .map_or("no activity was measured".to_owned(), |hours| format!("{} GPU-hours", figures.hours(hours)));
    let is_unused = totals.gpu_hours.allocated == 0.0;
    let per_useful_hour = if is_unused { "no work".to_owned() } else { star(figures.per_useful_hour(totals)) };
    let held = format!("{} GPU-hours in {}", figures.hours(totals.gpu_hours.capacity), period_length(report));
    html! {
        div.tiles {
            (tile("Cost per useful GPU-hour", &per_useful_hour, &note))
            (tile("Cost in this period", &star(figures.cost(totals.cost)), &held))
            (tile("Useful", &useful_share(totals).map_or(UNKNOWN.to_owned(), percent), &useful))
            (saving("Cash savings per month", savings.cash, savings.cash_share_of_bill))
            (saving("Capacity freed per month", savings.capacity, savings.capacity_share_of_bill))
        }
        @if exceeds_the_cost {
            p.faint { "The savings are more than this work costs, because its fixes would empty whole rented nodes." }
        }
        (basis(report))
    }
}

/// How the monthly figures were scaled, if there are any.
pub fn basis(report: &Report) -> Markup {
    html! { @if !report.actions.is_empty() { p.faint { (monthly_basis(report)) } } }
}

fn per_hour(totals: &Totals) -> Option<f64> {
    Some(totals.cost? / (totals.gpu_hours.capacity - totals.unpriced_gpu_hours))
}

fn by_day(context: &RequestContext, days: &[Day], chart: DailyChart) -> Markup {
    let (Some(first), Some(last)) = (days.first(), days.last()) else { return html! {} };
    let point = |day: &Day| {
        let part = if day.is_whole { "" } else { " (part of the day)" };
        Point { time: day.time, label: format!("{}{part}", day.date) }
    };
    let line = |&(name, figure): &(_, DailyFigure)| Line {
        name,
        values: days.iter().map(|day| figure(&day.totals)).collect(),
    };
    let drawn = Chart {
        title: chart.title,
        unit: chart.unit,
        time: first.time.hull(last.time),
        zone: &context.config.settings().timezone,
        points: days.iter().map(point).collect(),
        lines: chart.lines.iter().map(line).collect(),
        top: None,
        is_stepped: false,
        format: chart.format,
    };
    html! { section { h2 { (chart.title) } (drawn.show()) } }
}

type DailyFigure = fn(&Totals) -> Option<f64>;

struct DailyChart<'a> {
    title: &'a str,
    unit: &'a str,
    lines: &'a [(&'static str, DailyFigure)],
    format: &'a dyn Fn(f64) -> String,
}

/// The cost of an hour by day, or the hours if they have no price.
pub fn trend(context: &RequestContext, cached: &CachedReport) -> Markup {
    let CachedReport { report, days, .. } = cached;
    if report.fleet.totals.cost.is_none() {
        return hours_by_day(context, cached);
    }
    let figures = Figures::whole(&report.currency);
    let chart = DailyChart {
        title: "Cost per useful GPU-hour, by day",
        unit: &format!("{} per hour", report.currency),
        lines: &[("Per useful GPU-hour", |totals| totals.cost_per_useful_gpu_hour), ("Per GPU-hour", per_hour)],
        format: &|rate| figures.rate(rate),
    };
    by_day(context, days, chart)
}

pub fn hours_by_day(context: &RequestContext, CachedReport { days, .. }: &CachedReport) -> Markup {
    let chart = DailyChart {
        title: "GPU-hours, by day",
        unit: "GPU-hours",
        lines: &[
            ("Useful", |totals| totals.gpu_hours.useful),
            ("Allocated", |totals| Some(totals.gpu_hours.allocated)),
        ],
        format: &quantity,
    };
    by_day(context, days, chart)
}

pub fn hours(totals: &Totals, currency: &str) -> Markup {
    let table = states(totals, &Figures::new(currency, totals));
    let class = |name: &String| STATES.iter().find(|(_, own)| own == name).map_or("", |&(class, _)| class);
    html! {
        section {
            h2 { "Where the hours went" }
            (charts::stack(totals))
            div { table {
                thead { tr { th { "State" } @for title in &table.titles[2..] { th.figure { (title) } } } }
                tbody { @for row in &table.rows { tr {
                    td.legend title=(row[1]) { span { i class=(class(&row[0])) {} (row[0]) } }
                    @for cell in &row[2..] { td.figure { (cell) } }
                } } }
                tfoot { @if let Some(row) = &table.total {
                    tr { td { (row[0]) } @for cell in &row[2..] { td.figure { (cell) } } }
                } }
            } }
        }
    }
}

/// A table that the report has laid out.
pub fn table(table: &Table) -> Markup {
    laid_out(table, |_, text| Cell::text(text))
}

/// Like `table`, with a link for each name.
pub fn linked_table(context: &RequestContext, table: &Table) -> Markup {
    laid_out(table, |title, text| match title {
        "Tenant" => names::cell(context, "tenant", text),
        "Service" | "Workload" => names::cell(context, "workload", text),
        _ => Cell::text(text),
    })
}

fn laid_out(table: &Table, text_cell: impl Fn(&str, &str) -> Cell) -> Markup {
    let titles: Vec<&str> = table.titles.iter().map(String::as_str).collect();
    let cells = |row: &[String], text_cell: &dyn Fn(&str, &str) -> Cell| {
        let cell = |(column, text): (usize, &String)| {
            if table.figures.contains(&column) {
                Cell::figure(text.clone(), None)
            } else {
                text_cell(titles[column], text)
            }
        };
        row.iter().enumerate().map(cell).collect::<Vec<_>>()
    };
    let total = table.total.as_ref().map(|row| cells(row, &|_, text| Cell::text(text))).unwrap_or_default();
    Grid { total, ..Grid::new("", &titles, table.rows.iter().map(|row| cells(row, &text_cell))) }.plain()
}

pub fn caveats(warnings: &[Warning], totals: &Totals) -> Markup {
    html! {
        @if !warnings.is_empty() {
            details.caveats { summary { "Warnings and missing data (" (warnings.len()) ")" } (list(warnings)) }
        }
        @if totals.indicative_gpu_hours > 0.0 {
            p.faint { "* Based on indicative list prices. Add your own prices to the settings for exact costs." }
        }
    }
}

pub fn list(warnings: &[Warning]) -> Markup {
    html! { ul { @for warning in warnings { li { (prose(&warning.message)) } } } }
}

/// For text that the commands print too.
pub fn prose(text: &str) -> Markup {
    Wording::default().text(text)
}

/// Without the script, one click selects the whole text.
pub fn to_copy(text: &str) -> Markup {
    let lines: Vec<String> = text.split('\n').map(printable).collect();
    with_copy_button(html! { pre { (lines.join("\n")) } })
}

/// `text` must be one element.
pub fn with_copy_button(text: Markup) -> Markup {
    html! { div.copy { (text) button.copies type="button" aria-live="polite" hidden { "Copy" } } }
}

pub fn choice(name: &str, label: &str, chosen: Option<&str>, options: &[(&str, &str)]) -> Markup {
    html! {
        label { (label) select name=(name) {
            @for &(value, text) in options { option value=(value) selected[chosen == Some(value)] { (text) } }
        } }
    }
}

pub fn tabs(context: &RequestContext, key: &str, chosen: &str, options: &[(&str, &str)]) -> Markup {
    html! {
        nav.tabs aria-label=(capitalized(key)) {
            @for &(value, text) in options {
                (tab(&context.link_here(&[(key, value), ("sort", ""), ("all", "")]), text, value == chosen))
            }
        }
    }
}

pub fn tab(link: &str, text: &str, is_current: bool) -> Markup {
    html! { a href=(link) aria-current=[is_current.then_some("true")] { (text) } }
}

/// The heading of a finding. It takes the lever's name and the finding's pattern.
pub fn finding_title(lever: &str, problem: &str) -> String {
    format!("{}: {problem}", capitalized(lever))
}

/// Of a finding that is no longer found, only the name of its pattern is stored.
pub fn tracked_title(tracked: &FindingStatus) -> String {
    match &tracked.finding {
        Some(finding) => finding_title(&tracked.lever, finding.label),
        None => finding_title(&tracked.lever, &tracked.pattern.replace('-', " ")),
    }
}
