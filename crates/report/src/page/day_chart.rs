//! Stacked bars on a calendar axis, as SVG. A day without data keeps its place.

use std::fmt::Write;

use gputhrift_model::words::grouped;
use jiff::ToSpan;
use jiff::civil::Date;
use quick_xml::escape::escape;

use super::Table;
use super::chart::grid_step;

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 200.0;
/// The edges of the plot.
const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - 14.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 42.0;
const MOST_DATES: i32 = 5;

pub struct DayChart {
    pub title: &'static str,
    pub x_title: String,
    pub y_title: String,
    /// From the bottom of a bar to its top.
    pub series: Vec<Series>,
    /// Every day of the axis, in order.
    pub days: Vec<Day>,
    /// The axis goes on to this day, because the month is not over.
    pub last_to_come: Option<Date>,
}

#[derive(Clone, Copy)]
pub struct Series {
    pub name: &'static str,
    pub color: &'static str,
}

pub struct Day {
    pub date: Date,
    /// For each series, the value and its text. An unknown value has no bar.
    pub values: Vec<(Option<f64>, String)>,
}

impl DayChart {
    /// The same values, for readers who cannot use the picture.
    pub(super) fn table(&self) -> Table {
        let titles: Vec<&str> = ["Day"].into_iter().chain(self.series.iter().map(|series| series.name)).collect();
        let row = |day: &Day| {
            [day.date.to_string()].into_iter().chain(day.values.iter().map(|(_, text)| text.clone())).collect()
        };
        Table { rows: self.days.iter().map(row).collect(), ..Table::new(&titles, 1..titles.len()) }
    }

    pub(super) fn legend(&self) -> String {
        let key = |Series { name, color }: &Series| format!(r#"<span><i style="background:{color}"></i>{name}</span>"#);
        if self.series.len() > 1 { self.series.iter().map(key).collect() } else { String::new() }
    }

    pub(super) fn svg(&self) -> String {
        let (Some(first), Some(last)) = (self.days.first(), self.days.last()) else { return String::new() };
        let slots = (self.last_to_come.unwrap_or(last.date) - first.date).get_days() + 1;
        let slot = (RIGHT - LEFT) / f64::from(slots);
        let x = |date: Date| LEFT + f64::from((date - first.date).get_days()) * slot;
        let height = |day: &Day| day.values.iter().filter_map(|&(value, _)| value).sum::<f64>();
        let highest = self.days.iter().map(height).fold(0.0, f64::max);
        let step = grid_step(highest);
        let steps = (highest / step).ceil().max(1.0);
        let y = |value: f64| BOTTOM - value / (steps * step) * (BOTTOM - TOP);

        let label = format!("{}, from {} to {}. The table after it has the values.", self.title, first.date, last.date);
        let mut svg = format!(
            r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}" font-size="13" fill="currentColor">"#
        );
        let now = x(last.date) + slot;
        if slots as usize > self.days.len() {
            svg += &rectangle([now, TOP, RIGHT, BOTTOM], "var(--tint)");
        }
        for level in (0..=steps as u32).map(|line| f64::from(line) * step) {
            svg += &rectangle([LEFT, y(level) - 0.5, RIGHT, y(level) + 0.5], "var(--rule)");
            svg += &text(LEFT - 6.0, y(level) + 4.0, "end", &axis_number(level, step));
        }
        if RIGHT - now > 90.0 {
            svg += &text(now.midpoint(RIGHT), TOP + 16.0, "middle", "Still to come");
        }
        for day in &self.days {
            let mut words = day.date.to_string();
            let mut bars = String::new();
            let mut base = 0.0;
            for (series, (value, shown)) in self.series.iter().zip(&day.values) {
                _ = write!(words, "\n{}: {shown}", series.name);
                if let Some(value) = value.filter(|&value| value > 0.0) {
                    let left = x(day.date) + slot * 0.1;
                    bars += &rectangle([left, y(base + value), left + slot * 0.8, y(base)], series.color);
                    base += value;
                }
            }
            _ = write!(svg, "<g><title>{}</title>{bars}</g>", escape(words));
        }
        let every = match (slots + MOST_DATES - 1) / MOST_DATES {
            days @ ..=4 => days,
            days => (days + 6) / 7 * 7,
        };
        for date in first.date.series(every.days()).take_while(|&date| x(date) + slot / 2.0 < RIGHT) {
            let middle = x(date) + slot / 2.0;
            svg += &rectangle([middle - 0.5, BOTTOM, middle + 0.5, BOTTOM + 4.0], "currentColor");
            svg += &text(middle.min(WIDTH - 24.0), BOTTOM + 18.0, "middle", &date.strftime("%b %-d").to_string());
        }
        svg += &text(LEFT.midpoint(RIGHT), HEIGHT - 5.0, "middle", &self.x_title);
        let y_title = text(-TOP.midpoint(BOTTOM), 12.0, "middle", &self.y_title);
        svg + &format!(r#"<g transform="rotate(-90)">{y_title}</g></svg>"#)
    }
}

fn axis_number(value: f64, step: f64) -> String {
    match step {
        _ if value == 0.0 => "0".to_owned(),
        ..1.0 => grouped(value, 2),
        ..10_000.0 => grouped(value, 0),
        _ => format!("{}k", grouped(value / 1e3, 0)),
    }
}

fn rectangle([left, top, right, bottom]: [f64; 4], color: &str) -> String {
    let (width, height) = (right - left, bottom - top);
    format!(r#"<rect x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" style="fill:{color}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(words))
}
