//! Charts made of plain HTML and SVG, so that they follow the page's width and colors. None relies on color alone.

use gputhrift_model::time::{self, DAY, HOUR, Interval, MINUTE, Millis};
use gputhrift_model::words::{percent, printable};
use gputhrift_report::document::Totals;
use gputhrift_report::rounding::hour_parts;
use jiff::ToSpan;
use jiff::tz::TimeZone;
use maud::{Markup, html};

/// The CSS class and the label of each state, in the order of `hour_parts`.
pub const STATES: [(&str, &str); 6] = [
    ("working", "Working"),
    ("sparse", "Idle, sparse"),
    ("dormant", "Idle, dormant"),
    ("stuck", "Stuck"),
    ("unmeasured", "Unmeasured"),
    ("unallocated", "Unallocated"),
];

pub fn width(part: f64) -> String {
    format!("width:{:.2}%", part.clamp(0.0, 1.0) * 100.0)
}

/// Where the hours went, as one bar.
pub fn stack(totals: &Totals) -> Markup {
    let parts =
        STATES.into_iter().zip(hour_parts(totals)).map(|(state, hours)| (state, hours / totals.gpu_hours.capacity));
    let parts: Vec<_> = parts
        .filter(|&(_, part)| part > 1e-9)
        .map(|((class, name), part)| (class, part, format!("{name} {}", percent(part))))
        .collect();
    html! {
        div.stack role="img" aria-label=(parts.iter().map(|part| part.2.as_str()).collect::<Vec<_>>().join(", ")) {
            @for (class, part, title) in &parts { i class=(class) style=(width(*part)) title=(title) {} }
        }
    }
}

pub fn legend(states: &[(&str, &str)]) -> Markup {
    html! { p.legend { @for (class, name) in states { span { i class=(class) {} (name) } } } }
}

pub struct Point {
    pub time: Interval,
    /// Such as a date.
    pub label: String,
}

pub struct Line {
    pub name: &'static str,
    /// One for each point. `None` leaves a gap.
    pub values: Vec<Option<f64>>,
}

/// Up to three lines over a true time axis. The value axis starts at zero.
pub struct Chart<'a> {
    /// It names the chart for a screen reader.
    pub title: &'a str,
    /// The label of the value axis, such as `USD per GPU-hour`.
    pub unit: &'a str,
    pub time: Interval,
    pub zone: &'a TimeZone,
    /// In order of time.
    pub points: Vec<Point>,
    pub lines: Vec<Line>,
    /// The top of the value axis. By default it is a round number above the highest value.
    pub top: Option<f64>,
    /// Each value is drawn level for the whole time of its point.
    pub is_stepped: bool,
    pub format: &'a dyn Fn(f64) -> String,
}

/// A round number at or slightly above `highest`.
fn ceiling(highest: f64) -> f64 {
    let unit = 10_f64.powf(highest.max(1e-2).log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 10.0]
        .map(|step| step * unit)
        .into_iter()
        .find(|&round| round >= highest)
        .unwrap_or(highest)
}

impl Chart<'_> {
    /// In percent of the width.
    fn x(&self, at: Millis) -> f64 {
        (at - self.time.start) as f64 / self.time.length().max(1) as f64 * 100.0
    }

    /// At most four round local times, each with its label.
    fn ticks(&self) -> Vec<(Millis, String)> {
        let length = self.time.length();
        let short = [MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
        let step = short.into_iter().find(|step| step * 4 >= length);
        let span = step.map_or(((length - 1) / (4 * DAY) + 1).days(), |step| (step / MINUTE).minutes());
        let format = if step.is_some() { "%b %-d %H:%M" } else { "%b %-d" };
        let midnight = time::zoned(self.time.start, self.zone).start_of_day().ok();
        let all = std::iter::successors(midnight, |at| at.checked_add(span).ok());
        all.map(|at| (at.timestamp().as_millisecond(), at))
            .skip_while(|&(at, _)| at < self.time.start)
            .take_while(|&(at, _)| self.x(at) < 88.0)
            .map(|(at, local)| (at, local.strftime(format).to_string()))
            .collect()
    }

    fn path(&self, line: &Line, top: f64) -> String {
        let mut path = String::new();
        let mut drawn_until = None;
        for (Point { time, .. }, value) in self.points.iter().zip(&line.values) {
            let Some(value) = value else { continue };
            let (left, right, y) = (self.x(time.start), self.x(time.end), 100.0 - value / top * 100.0);
            let pen = if drawn_until == Some(time.start) { 'L' } else { 'M' };
            let [from, to] = if self.is_stepped { [left, right] } else { [(left + right) / 2.0; 2] };
            path += &format!("{pen}{from:.2} {y:.2}H{to:.2}");
            drawn_until = Some(time.end);
        }
        path
    }

    fn value(&self, line: &Line, point: usize) -> String {
        line.values[point].map_or("no value".to_owned(), self.format)
    }

    fn reading(&self, point: usize) -> String {
        let values: Vec<_> =
            self.lines.iter().map(|line| format!("{}: {}", line.name, self.value(line, point))).collect();
        format!("{}. {}", self.points[point].label, values.join(" · "))
    }

    fn table(&self) -> Markup {
        html! {
            table {
                thead { tr {
                    th scope="col" { "Time" }
                    @for line in &self.lines { th.figure scope="col" { (line.name) } }
                } }
                tbody { @for (number, point) in self.points.iter().enumerate() { tr {
                    td { (point.label) }
                    @for line in &self.lines { td.figure { (self.value(line, number)) } }
                } } }
            }
        }
    }

    pub fn show(&self) -> Markup {
        let highest = self.lines.iter().flat_map(|line| line.values.iter().flatten().copied()).fold(0.0, f64::max);
        let top = self.top.filter(|&top| top >= highest).unwrap_or_else(|| ceiling(highest));
        let place = |time: Interval| {
            format!("left:{:.3}%;width:{:.3}%", self.x(time.start), self.x(time.end) - self.x(time.start))
        };
        html! {
            figure.chart {
                span.unit { (self.unit) }
                div.axis aria-hidden="true" { @for step in [1.0, 0.5, 0.0] { span { ((self.format)(top * step)) } } }
                div.plot role="img" aria-label={ (printable(self.title)) ". The table below has the same values." } {
                    @for (number, point) in self.points.iter().enumerate() {
                        i style=(place(point.time)) title=(self.reading(number)) {}
                    }
                    svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                        @for (number, line) in self.lines.iter().enumerate() {
                            path class={ "line" (number) } d=(self.path(line, top)) {}
                        }
                    }
                }
                div.ticks aria-hidden="true" {
                    @for (at, label) in self.ticks() { span style=(format!("left:{:.2}%", self.x(at))) { (label) } }
                }
                p.legend {
                    @for (number, line) in self.lines.iter().enumerate() {
                        span { i class={ "line" (number) } {} (line.name) }
                    }
                    span.zone { "Time (" (self.zone.iana_name().unwrap_or("UTC")) ")" }
                }
                output aria-live="polite" {}
                details { summary { "Show the values" } (self.table()) }
            }
        }
    }
}
