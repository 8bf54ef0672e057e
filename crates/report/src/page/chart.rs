//! A line with its range, and perhaps a second line, as SVG.

use std::fmt::Write;

use gputhrift_model::words::grouped;

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 250.0;
/// The edges of the plot.
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = HEIGHT - 42.0;

/// Its texts are the program's own, so they are not escaped.
pub struct Chart {
    pub x_title: &'static str,
    pub y_title: &'static str,
    /// The names of the two lines.
    pub names: [&'static str; 2],
    /// In order of `x`.
    pub points: Vec<Point>,
    /// A place on the horizontal axis, and its name.
    pub mark: (f64, &'static str),
}

pub struct Point {
    pub x: f64,
    /// The low, the expected and the high value.
    pub y: [f64; 3],
    pub second: Option<f64>,
}

/// A round distance between four or fewer grid lines.
pub(super) fn grid_step(highest: f64) -> f64 {
    let least = highest.max(0.4) / 4.0;
    let unit = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].map(|step| step * unit).into_iter().find(|&step| step >= least).unwrap_or(10.0 * unit)
}

impl Chart {
    pub fn svg(&self) -> String {
        let (Some(first), Some(last)) = (self.points.first(), self.points.last()) else { return String::new() };
        let highest = self.points.iter().map(|point| point.y[2].max(point.second.unwrap_or(0.0))).fold(0.0, f64::max);
        let step = grid_step(highest);
        let steps = (highest / step).ceil().max(1.0);
        let x = |value: f64| LEFT + (value - first.x) / (last.x - first.x).max(1.0) * (RIGHT - LEFT);
        let y = |value: f64| BOTTOM - value / (steps * step) * (BOTTOM - TOP);
        let places = |value: &dyn Fn(&Point) -> Option<f64>| -> Vec<String> {
            self.points.iter().filter_map(|point| Some(format!("{:.1},{:.1}", x(point.x), y(value(point)?)))).collect()
        };
        let text = |x: f64, y: f64, anchor: &str, text: &str| {
            format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
        };
        let line = |places: &str, style: &str| format!(r#"<polyline points="{places}" style="fill:none;{style}"/>"#);

        let label = format!("{} against {}. The table beside it has the same values.", self.y_title, self.x_title);
        let mut svg = format!(
            r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}" font-size="12" fill="currentColor">"#
        );
        for level in (0..=steps as u32).map(|line| f64::from(line) * step) {
            svg += &line(&format!("{LEFT},{0:.1} {RIGHT},{0:.1}", y(level)), "stroke:var(--rule)");
            svg += &text(LEFT - 6.0, y(level) + 4.0, "end", &grouped(level, usize::from(step < 1.0)));
        }
        let (low, mut high) = (places(&|point| Some(point.y[0])), places(&|point| Some(point.y[2])));
        high.reverse();
        _ = write!(
            svg,
            r#"<polygon points="{}" style="fill:var(--accent);opacity:0.18"/>"#,
            [low, high].concat().join(" ")
        );
        let styles =
            ["stroke:var(--accent);stroke-width:2.5", "stroke:currentColor;stroke-width:2;stroke-dasharray:6 4"];
        let lines = [places(&|point| Some(point.y[1])), places(&|point| point.second)];
        for (((places, style), name), left) in lines.iter().zip(styles).zip(self.names).zip([LEFT, 270.0]) {
            if !places.is_empty() {
                svg += &line(&places.join(" "), style);
                svg += &line(&format!("{left},10 {},10", left + 22.0), style);
                svg += &text(left + 28.0, 14.0, "start", name);
            }
        }
        for point in &self.points {
            _ = write!(
                svg,
                r#"<circle cx="{:.1}" cy="{:.1}" r="3" style="fill:var(--accent)"/>"#,
                x(point.x),
                y(point.y[1])
            );
            svg += &text(x(point.x), BOTTOM + 16.0, "middle", &grouped(point.x, 0));
        }
        let (mark, name) = (x(self.mark.0), self.mark.1);
        svg += &line(&format!("{mark:.1},{TOP} {mark:.1},{BOTTOM}"), "stroke:var(--faint);stroke-dasharray:2 3");
        svg += &text(mark + 5.0, TOP + 12.0, "start", name);
        svg += &text(LEFT.midpoint(RIGHT), HEIGHT - 6.0, "middle", self.x_title);
        _ = write!(
            svg,
            r#"<g transform="rotate(-90)">{}</g></svg>"#,
            text(-TOP.midpoint(BOTTOM), 12.0, "middle", self.y_title)
        );
        svg
    }
}
