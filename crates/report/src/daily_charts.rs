//! The charts of the monthly report and of a statement.

use jiff::ToSpan;

use crate::document::Report;
use crate::figures::{Figures, UNKNOWN, day_of, last_day_before, starred};
use crate::page::{Day, DayChart, Series};
use crate::totals::Totals;

/// Neighbors differ in lightness, so that they can be told apart in gray.
const STATES: [Series; 4] = [
    Series { name: "Working", color: "#0072b2" },
    Series { name: "Idle or stuck", color: "#e69f00" },
    Series { name: "Unmeasured", color: "#6f7a87" },
    Series { name: "Unallocated", color: "#c3cbd4" },
];
const FEWEST_DAYS: usize = 3;

/// `values` gives each series' value and text for a day that has GPU-hours.
fn chart(
    report: &Report,
    (title, y_title): (&'static str, String),
    series: Vec<Series>,
    values: impl Fn(&Totals) -> Vec<(Option<f64>, String)>,
) -> Option<DayChart> {
    let window = report.window.as_ref()?;
    let (first, last) = (day_of(&window.from)?, last_day_before(&window.to)?);
    let mut days = Vec::new();
    for date in first.series(1.day()).take_while(|&date| date <= last) {
        let values = report.days.get(&date.to_string()).map(&values);
        days.push(Day { date, values: values.unwrap_or_else(|| vec![(None, "no hours".to_owned()); series.len()]) });
    }
    let has_a_bar = days.iter().flat_map(|day| &day.values).any(|&(value, _)| value > Some(0.0));
    let last_to_come = report.unfinished_month.as_ref().map(|_| last.last_of_month());
    let x_title = format!("Day ({})", window.timezone);
    (has_a_bar && days.len() >= FEWEST_DAYS).then_some(DayChart { title, x_title, y_title, series, days, last_to_come })
}

pub fn hours(report: &Report, figures: &Figures) -> Option<DayChart> {
    let by_state = |totals: &Totals| {
        let hours = &totals.gpu_hours;
        [hours.working, hours.idle + hours.stuck, hours.unmeasured, hours.unallocated]
    };
    let shown: Vec<usize> = (0..STATES.len()).filter(|&state| by_state(&report.fleet.totals)[state] > 1e-9).collect();
    let values = |totals: &Totals| {
        shown.iter().map(|&state| by_state(totals)[state]).map(|hours| (Some(hours), figures.hours(hours))).collect()
    };
    let series = shown.iter().map(|&state| STATES[state]).collect();
    chart(report, ("GPU-hours by day", "GPU-hours".to_owned()), series, values)
}

pub fn useful_hour(report: &Report, figures: &Figures) -> Option<DayChart> {
    let values = |totals: &Totals| {
        let rate = totals.cost_per_useful_gpu_hour;
        let text = rate.map(|rate| starred(figures.rate(rate), totals.indicative_gpu_hours > 0.0));
        vec![(rate, text.unwrap_or(UNKNOWN.to_owned()))]
    };
    let series = vec![Series { name: "Cost per useful GPU-hour", color: "#009e73" }];
    chart(report, ("Cost per useful GPU-hour by day", format!("{} per useful hour", report.currency)), series, values)
}
