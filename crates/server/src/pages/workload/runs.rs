//! Lists of runs: those of one workload, and those of all the workloads that share a name.

use gputhrift_model::words::{count, percent};
use gputhrift_report::figures::{Figures, UNKNOWN, minute, starred};
use gputhrift_report::{Explanation, RunDetails, capitalized};
use maud::{Markup, html};

use super::Links;
use crate::pages::grid::{Cell, Grid};

pub fn namesakes(links: &Links, name: &str, found: &Explanation) -> Markup {
    html! {
        section {
            h2 { (count(found.namesakes.len(), "run")) " with this name" }
            p {
                "Open a run to see what its GPUs did, and what to change. The runs together have their own "
                a href=(links.to("/usage", &[("workload", name)])) { "usage" } " and "
                a href=(links.to("/findings", &[("workload", name)])) { "findings" } "."
            }
            (table(links, found, &found.namesakes))
        }
    }
}

pub fn table(links: &Links, found: &Explanation, runs: &[RunDetails]) -> Markup {
    let figures = Figures::new(&found.currency, &found.totals);
    let has_clusters = runs.iter().any(|run| run.cluster != runs[0].cluster);
    let linked = |text: &str, path: &str, pairs: &[(&str, &str)]| {
        if links.are_on && !text.is_empty() { Cell::text(text).to(links.to(path, pairs)) } else { Cell::text(text) }
    };
    let row = |run: &RunDetails| {
        // Two clusters can each have a job with this ID.
        let cluster = run.cluster.as_deref().filter(|_| has_clusters).map(|cluster| ("cluster", cluster));
        let own: Vec<_> = [("subject", run.subject.as_str())].into_iter().chain(cluster).collect();
        let user = run.user.as_deref().unwrap_or_default();
        let name = cluster.map_or(run.subject.clone(), |(_, cluster)| format!("{} in {cluster}", run.subject));
        vec![
            linked(&name, "/workload", &own),
            linked(user, "/usage", &[("user", user)]),
            Cell::text(minute(&run.started)),
            Cell::text(capitalized(&run.outcome_in_words())),
            Cell::figure(run.wait_length().unwrap_or(UNKNOWN.to_owned()), run.wait_seconds),
            Cell::figure(figures.hours(run.gpu_hours), Some(run.gpu_hours)),
            Cell::figure(run.useful_share.map_or(UNKNOWN.to_owned(), percent), run.useful_share),
            Cell::figure(starred(figures.cost(run.cost), run.indicative), run.cost),
        ]
    };
    let titles = ["Workload", "User", "Started", "Outcome", "Wait", "GPU-hours", "Useful", "Cost"];
    Grid::new("runs", &titles, runs.iter().map(row)).show(links.context)
}
