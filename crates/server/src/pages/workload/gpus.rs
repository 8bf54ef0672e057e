//! What each of a workload's GPUs did: a table, a chart for each GPU, and the intervals behind the states.

use gputhrift_model::time::{HOUR, Interval, SECOND};
use gputhrift_model::words::{duration, percent, printable};
use gputhrift_report::figures::{UNKNOWN, minute};
use gputhrift_report::{Device, DeviceReadings, Explanation, Reading};
use maud::{Markup, html};

use crate::context::RequestContext;
use crate::pages::charts::{self, Chart, Line, Point, STATES};
use crate::pages::grid::{Cell, Grid};

/// The GPUs of one node. A larger job gets a link to each further set of charts.
const CHARTS: usize = 8;

pub fn overview(context: &RequestContext, found: &Explanation) -> Markup {
    let ratio = |ratio: Option<f64>| Cell::figure(ratio.map_or(UNKNOWN.to_owned(), percent), ratio);
    let row = |(number, device): (usize, &Device)| {
        let chart = format!("{}#gpu-{number}", context.link_here(&[("charts", &(number / CHARTS).to_string())]));
        let model = if device.share < 1.0 {
            format!("{} of {}", percent(device.share), device.model)
        } else {
            device.model.clone()
        };
        let peak = device.measured.memory_peak_mib.map(|mib| mib / 1_024.0);
        vec![
            Cell::text(&device.name).to(chart),
            Cell::text(model),
            ratio(device.measured.activity),
            ratio(device.measured.sm_activity),
            Cell::figure(device.memory_in_words().unwrap_or(UNKNOWN.to_owned()), peak),
            Cell::default().drawn(strip(device, found.extent)),
        ]
    };
    let titles = ["GPU", "Model", "Activity", "SM activity", "Peak memory", ""];
    let states: Vec<_> = STATES.into_iter().filter(|(class, _)| found.rules.contains_key(class)).collect();
    html! {
        section.gpus {
            h2 { "GPUs" }
            (Grid::new("gpus", &titles, found.devices.iter().enumerate().map(row)).show(context))
            (charts::legend(&states))
        }
    }
}

/// The device's states from the workload's start to its end.
fn strip(device: &Device, extent: Interval) -> Markup {
    let part = |length| length as f64 / extent.length().max(1) as f64;
    html! {
        div.stack role="img" aria-label="States over time. The table of intervals lists them." {
            @for one in &device.timeline {
                @let time = one.span.interval;
                @let left = part(time.start - extent.start) * 100.0;
                @let title = format!("{} for {} from {}", one.state, duration(time.length()), minute(&one.from));
                @let place = format!("left:{left:.3}%;{}", charts::width(part(time.length())));
                i class=(one.state) style=(place) title=(title) {}
            }
        }
    }
}

pub fn charts(context: &RequestContext, found: &Explanation) -> Markup {
    if found.devices.iter().all(|device| device.measured.activity.is_none()) {
        return html! {};
    }
    let sets = found.devices.len().div_ceil(CHARTS);
    let set = context.get("charts").and_then(|set| set.parse().ok()).filter(|&set| set < sets).unwrap_or(0);
    let to_set = |set: usize| format!("{}#charts", context.link_here(&[("charts", &set.to_string())]));
    let step = found.step_seconds * SECOND;
    let has =
        |signal: fn(&DeviceReadings) -> Option<f64>| found.devices.iter().any(|one| signal(&one.measured).is_some());
    html! {
        section #charts {
            h2 { "Each GPU over time" }
            p.faint {
                "Activity is the share of time in which the GPU ran anything. Each value is a mean over "
                (duration(step)) ". "
                @if has(|measured| measured.sm_activity) {
                    "SM activity is the share of the GPU's streaming multiprocessors that had work. "
                    @if found.rules.contains_key("stuck") { "It counts as zero while a GPU is stuck. " }
                } @else {
                    "The telemetry has no SM activity. "
                }
                @if !has(|measured| measured.memory_peak_mib) { "The telemetry has no memory use. " }
                @if step < HOUR { "Every signal other than activity is kept only as an hourly mean." }
            }
            div.gpu-charts {
                @for (number, device) in found.devices.iter().enumerate().skip(set * CHARTS).take(CHARTS) {
                    div id={ "gpu-" (number) } { h3 { (printable(&device.name)) } (of_device(context, found, device)) }
                }
            }
            @if sets > 1 {
                p.under {
                    span.faint { "Page " (set + 1) " of " (sets) }
                    @if set > 0 { a href=(to_set(set - 1)) { "Previous GPUs" } }
                    @if set + 1 < sets { a href=(to_set(set + 1)) { "Next GPUs" } }
                }
            }
        }
    }
}

fn of_device(context: &RequestContext, found: &Explanation, device: &Device) -> Markup {
    let (measured, step) = (&device.measured, found.step_seconds * SECOND);
    if measured.activity.is_none() {
        return html! { p { "This GPU has no telemetry for the time of the workload." } };
    }
    let line = |name, value: &dyn Fn(&Reading) -> Option<f64>| Line {
        name,
        values: measured.readings.iter().map(value).collect(),
    };
    let point = |reading: &Reading| {
        let time = Interval::new(reading.at.max(found.extent.start), (reading.at + step).min(found.extent.end));
        Point { time, label: minute(&reading.from) }
    };
    let chart = |title: &str, unit: &str, lines: Vec<Line>, top: Option<f64>, format: &dyn Fn(f64) -> String| {
        let zone = &context.config.settings().timezone;
        let points = measured.readings.iter().map(point).collect();
        Chart { title, unit, time: found.extent, zone, points, lines, top, is_stepped: true, format }.show()
    };

    let mut lines = vec![line("Activity", &|reading| reading.activity)];
    if measured.sm_activity.is_some() {
        lines.push(line("SM activity", &|reading| reading.sm_activity));
    }
    // Without the GPU's size, its memory cannot share an axis in percent.
    let mut in_gib = None;
    match (measured.memory_peak_mib, measured.memory_total_mib.filter(|&total| total > 0.0)) {
        (None, _) => {}
        (Some(_), Some(total)) => {
            lines.push(line("Memory used", &|reading| Some((reading.memory_used_mib? / total).min(1.0))));
        }
        (Some(_), None) => in_gib = Some(line("Memory used", &|reading| Some(reading.memory_used_mib? / 1_024.0))),
    }
    html! {
        (chart(&format!("Use of {}", device.name), "Percent of the GPU", lines, Some(1.0), &percent))
        @if let Some(memory) = in_gib {
            (chart(&format!("Memory of {}", device.name), "GiB", vec![memory], None, &|gib| format!("{gib:.1}")))
        }
    }
}

pub fn intervals(context: &RequestContext, found: &Explanation) -> Markup {
    let figure = |value: Option<f64>, show: fn(f64) -> String| Cell::figure(value.map(show).unwrap_or_default(), value);
    let rows = found.devices.iter().flat_map(|device| {
        device.timeline.iter().map(move |one| {
            vec![
                Cell::text(&device.name),
                Cell::text(minute(&one.from)),
                Cell::text(one.state),
                figure(Some(one.hours), |hours| format!("{hours:.2}")),
                figure(one.activity, percent),
                figure(one.tensor, percent),
                figure(one.power_w, |watts| format!("{watts:.0}")),
                figure(one.memory_used_mib.map(|mib| mib / 1024.0), |gib| format!("{gib:.1}")),
            ]
        })
    });
    let titles = ["Device", "From", "State", "Hours", "Activity", "Tensor", "Watts", "GiB in use"];
    let is_in_use =
        ["sort", "all"].iter().any(|key| context.get(key).is_some_and(|value| value.starts_with("stretches")));
    html! {
        section {
            h2 { "Intervals" }
            details open[is_in_use] {
                summary { "Show each interval, with its state and its mean readings" }
                (Grid::new("stretches", &titles, rows).show(context))
            }
        }
    }
}
