//! What was predicted for each finished fix, beside what has been measured since.

use gputhrift_model::words::quantity;
use gputhrift_pipeline::measuring::Comparison;
use gputhrift_report::figures::{Figures, minute, starred};
use maud::{Markup, html};

use super::findings::title;
use super::grid::{Cell, Grid};
use super::{layout, parts};
use crate::call::Call;
use crate::findings::{self, Standing, Verification};
use crate::reply::Answer;

const METHOD: &str = "Measured compares the same workloads in the 30 days before the fix and since, both for 730 hours. For idle GPUs \
    it counts only dormant and stuck hours. Less work lowers the cost too, so compare the useful hours.";

fn measured(result: &Verification, figures: &Figures) -> String {
    result
        .comparison
        .measured
        .map_or("not measured".to_owned(), |money| starred(figures.saving(Some(money)), result.indicative))
}

pub fn verification(result: &Verification, lever: &str, figures: &Figures) -> Markup {
    let Comparison { before, after, note, .. } = &result.comparison;
    html! {
        div.tiles {
            (parts::tile("Predicted a month", &starred(figures.saving(result.predicted.expected), result.indicative), &figures.saving_range(result.predicted)))
            (parts::tile("Measured a month", &measured(result, figures), note))
            @if let Some((before, after)) = before.zip(*after) {
                (parts::tile(if lever == "idle" { "Wasted a month" } else { "Cost a month" }, &figures.saving(after.cost), &format!("before: {}", figures.saving(before.cost))))
                (parts::tile("Useful GPU-hours a month", &quantity(after.useful_gpu_hours), &format!("before: {}", quantity(before.useful_gpu_hours))))
            }
        }
        p.faint { "Done on " (minute(&result.done)) ". " (METHOD) }
    }
}

pub fn page(call: &Call) -> Answer {
    let all = findings::list(call)?;
    let figures = Figures::whole(&all.currency);
    let row = |one: &Standing| {
        let result = one.result.as_ref()?;
        let useful = result
            .comparison
            .before
            .zip(result.comparison.after)
            .map(|(before, after)| after.useful_gpu_hours / before.useful_gpu_hours - 1.0)
            .filter(|change| change.is_finite());
        Some(vec![
            Cell::text(&one.subject).to(call.link_to("/finding", &[("id", &one.id)])),
            Cell::text(title(one)),
            Cell::text(&one.kind),
            Cell::text(&result.done[..10]),
            Cell::figure(
                starred(figures.saving(result.predicted.expected), result.indicative),
                result.predicted.expected,
            ),
            Cell::figure(measured(result, &figures), result.comparison.measured),
            Cell::figure(
                useful.map(|change| format!("{:+.0}%", (change * 100.0).round() + 0.0)).unwrap_or_default(),
                useful,
            ),
            Cell::text(&result.comparison.note),
        ])
    };
    let rows: Vec<_> = all.findings.iter().filter_map(row).collect();
    let body = html! {
        h1 { "Savings" }
        @if rows.is_empty() {
            (layout::empty("No fix is done yet", html! {
                "When you have made the change that a " a href=(call.link_to("/findings", &[])) { "finding" }
                " asks for, mark it done. A day later, this page shows what it saved beside what was predicted."
            }))
        } @else {
            section {
                (Grid::new("savings", &["Subject", "Finding", "Kind", "Done", "Predicted", "Measured", "Useful", "Note"], rows).show(call))
                p.faint { (METHOD) " Two fixes to one workload each show the whole change, so these rows do not add up. A star marks indicative list prices." }
            }
        }
    };
    layout::page(call, "Savings", body)
}
