//! One workload's timeline, and the reason for each state.

use gputhrift_model::time::{HOUR, Millis};
use gputhrift_model::words::{count, duration, percent, printable};
use gputhrift_report::figures::{Figures, UNKNOWN, minute, starred};
use gputhrift_report::{Explanation, period};
use gputhrift_savings::tracking::FindingId;
use maud::{Markup, html};

use super::charts::{self, STATES};
use super::grid::{Cell, Grid};
use super::{layout, parts};
use crate::context::RequestContext;
use crate::explaining::explanation;
use crate::reply::HttpResult;

const STRIPS: usize = 32;

fn instant(text: &str) -> f64 {
    text.parse::<jiff::Timestamp>().map_or(0.0, |at| at.as_millisecond() as f64)
}

fn length(hours: f64) -> String {
    duration((hours * HOUR as f64) as Millis)
}

pub fn page(context: &RequestContext) -> HttpResult {
    let found = explanation(context)?;
    let totals = &found.totals;
    let figures = Figures::new(&found.currency, totals);
    let allocated = format!("{} GPU-hours", figures.hours(totals.gpu_hours.allocated));
    let useful = totals.gpu_hours.useful.map_or(UNKNOWN.to_owned(), |hours| figures.hours(hours));
    let star = |text| starred(text, totals.indicative_gpu_hours > 0.0);
    let body = html! {
        nav.trail aria-label="Levels" {
            a href=(context.link_to("/usage", &[("tenant", ""), ("user", "")])) { "Usage" }
            @for tenant in found.tenants.iter().take(1) {
                " › " a href=(context.link_to("/usage", &[("tenant", tenant), ("user", "")])) { (printable(tenant)) }
                @for user in found.users.iter().take(1) {
                    " › "
                    a href=(context.link_to("/usage", &[("tenant", tenant), ("user", user)])) { (printable(user)) }
                }
            }
        }
        (layout::scoped(context, &found.subject))
        p.faint {
            (period(&found.window)) " · " (count(found.runs, "run")) " on " (count(found.devices.len(), "device"))
        }
        div.tiles {
            (parts::tile("Cost", &star(figures.cost(totals.cost)), &allocated))
            (parts::tile("Useful GPU-hours", &useful, "activity × time"))
            (parts::tile("Cost per useful GPU-hour", &star(figures.per_useful_hour(totals)), "measured hours only"))
        }
        (timeline(&found))
        div.pair {
            section {
                h2 { "What the states mean" }
                dl { @for (class, name) in STATES {
                    @if let Some(rule) = found.rules.get(class) { dt { (name) } dd { (rule) } }
                } }
            }
            (parts::hours(totals, &found.currency))
        }
        @if !found.findings.is_empty() {
            section {
                h2 { "Findings" }
                ul { @for finding in &found.findings { li {
                    @let id = FindingId::of(&finding.key);
                    a href=(context.link_to("/finding", &[("id", id.as_str()), ("workload", &found.subject)])) {
                        (parts::finding_title(finding.lever.name(), finding.label))
                    }
                    ". " (parts::prose(&finding.fix))
                } } }
            }
        }
        section { h2 { "Intervals" } (stretches(context, &found)) }
        (parts::caveats(&found.warnings, totals))
    };
    layout::page(context, &found.subject, body)
}

fn timeline(found: &Explanation) -> Markup {
    let (start, end) = (instant(&found.window.from), instant(&found.window.to));
    let place = |from: &str, to: &str| {
        format!(
            "left:{:.3}%;{}",
            (instant(from) - start) / (end - start) * 100.0,
            charts::width((instant(to) - instant(from)) / (end - start))
        )
    };
    html! {
        section {
            h2 { "Timeline" }
            div.timeline {
                @for device in found.devices.iter().take(STRIPS) {
                    span { (printable(&device.name)) }
                    div.stack role="img" aria-label="The table below lists the intervals" {
                        @for one in &device.timeline {
                            @let title = format!("{} for {} from {}", one.state, length(one.hours), minute(&one.from));
                            i class=(one.state) style=(place(&one.from, &one.to)) title=(title) {}
                        }
                    }
                }
                span {}
                div.days { span { (minute(&found.window.from)) } span { (minute(&found.window.to)) } }
            }
            (charts::legend(&STATES[..5]))
            @if found.devices.len() > STRIPS {
                p.faint { "Only the first " (STRIPS) " devices are drawn. The table below lists all of them." }
            }
        }
    }
}

fn stretches(context: &RequestContext, found: &Explanation) -> Markup {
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
    Grid::new("stretches", &["Device", "From", "State", "Hours", "Activity", "Tensor", "Watts", "GiB in use"], rows)
        .show(context)
}
