//! The planner: inputs to change, each layout drawn, and the configuration to download.

use std::collections::BTreeMap;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::plan::{Brief, Mode, PlannedGpu};
use gputhrift_model::words::{grouped, printable, some_of};
use gputhrift_report::plan::PlanReport;
use gputhrift_report::{Format, body_of, capitalised};
use maud::{Markup, PreEscaped, html};

use super::charts::width;
use super::{layout, parts};
use crate::call::{Call, link};
use crate::planning;
use crate::reply::Answer;

const LAYOUTS: usize = 12;
const SOURCES: [(&str, &str); 3] = [
    ("alike", "Replicas that are alike"),
    ("table", "A table of workloads"),
    ("fleet", "What ran in the period"),
];
const EXAMPLE: &str = "name,tenant,class,replicas,memory_gib,compute,duty\nchat,search,serving,4,34,0.35,1\nembed,search,serving,6,8,0.1,1\nnotebook,research,interactive,12,8,0.5,0.1\n";

fn form(call: &Call, source: &str) -> Markup {
    let input = |name: &str, label: &str, usual: &str| html! { label { (label) input name=(name) value=(call.sent(name).unwrap_or(usual)); } };
    let catalog = Catalog::with(&call.site.settings().gpu);
    let classes = [
        ("serving", "Serving"),
        ("interactive", "Interactive"),
        ("batch", "Batch"),
        ("training", "Training"),
    ];
    let platforms =
        [("", "Cards alone"), ("kubernetes", "Kubernetes"), ("slurm", "Slurm"), ("vm", "Virtual machines")];
    html! {
        form.fields action="/planner" {
            (layout::hidden(call.scope().chain([("source", source), ("run", "1")])))
            @match source {
                "table" => label.wide { "Workloads, as CSV" textarea name="workloads" rows="6" { (call.get("workloads").unwrap_or(EXAMPLE)) } },
                "alike" => {
                    (input("count", "Replicas", "32"))
                    (input("memory", "GiB each", "12"))
                    (input("compute", "Part of a card each", "0.15"))
                    (input("duty", "Part of the time active", "1"))
                    (parts::choice("class", "Class", call.get("class"), &classes))
                    (input("tenants", "Tenants, if not one each", ""))
                },
                _ => {},
            }
            label {
                @if source == "fleet" { "Card, if not today's" } @else { "Card" }
                input name="gpu" list="models" value=(call.sent("gpu").unwrap_or(if source == "fleet" { "" } else { "h100" }));
            }
            datalist #models { @for model in catalog.models() { option value=(model.model) {} } }
            (input("headroom", "Headroom", &call.site.settings().sharing.headroom.to_string()))
            (parts::choice("platform", "Platform", call.get("platform"), &platforms))
            (input("gpus_per_node", "GPUs in a node", ""))
            button.primary { "Plan" }
        }
    }
}

pub fn page(call: &Call) -> Answer {
    let source =
        SOURCES.into_iter().find(|&(source, _)| call.get("source") == Some(source)).unwrap_or(SOURCES[0]).0;
    let planned = match call.get("run").map(|_| planning::plan(call)) {
        Some(Err(failure)) if failure.is_internal => return Err(failure),
        planned => planned,
    };
    let asked = || {
        call.parameters
            .iter()
            .filter(|(key, _)| key != "run")
            .map(|(key, value)| (key.as_str(), value.as_str()))
    };
    let body = html! {
        @if source == "fleet" { (layout::scoped(call, "Planner")) } @else { h1 { "Planner" } }
        section {
            nav.tabs aria-label="What to plan for" {
                @for (value, name) in SOURCES { a href=(call.link_to("/planner", &[("source", value)])) aria-current=[(value == source).then_some("true")] { (name) } }
            }
            (form(call, source))
        }
        @match planned {
            Some(Ok(report)) => {
                @if report.plan.gpus > 0 {
                    section {
                        h2 { "The cards" }
                        (layouts(&report))
                        p { a.button.primary href=(link("/planner.zip", asked())) { "Download the configuration" } " " a.button href=(link("/api/v1/plan", asked())) { "JSON" } }
                    }
                }
                section.document.drawn { (PreEscaped(body_of(&report.render(Format::Html, 10)))) }
            },
            Some(Err(failure)) => p.notice.alert role="alert" { (capitalised(&printable(&failure.message))) },
            None => (layout::empty("Find the fewest GPUs for some workloads", html! { "The plan shares cards by MIG, MPS or time-slicing where that is safe, and comes with its configuration." })),
        }
    };
    layout::page(call, "Planner", body)
}

/// Each part of a card: where it starts and how wide it is, from 0 to 1, and its profile.
fn parts_of<'a>(gpu: &'a PlannedGpu, brief: &Brief) -> Vec<(f64, f64, &'a str, &'a str)> {
    let card = brief.card_type(&gpu.model);
    let places =
        card.and_then(|card| card.profiles.iter().map(|profile| profile.size).max()).map_or(1.0, f64::from);
    let each = 1.0 / f64::from(gpu.replicas.unwrap_or(0)).max(gpu.workloads.len() as f64);
    let mut parts: Vec<_> = (0..)
        .zip(&gpu.workloads)
        .map(|(position, seat)| {
            let profile = seat.profile.as_deref().unwrap_or_default();
            let slices =
                seat.start.zip(card.and_then(|card| card.profile(profile))).filter(|_| gpu.mode == Mode::Mig);
            let (start, size) = slices.map_or((f64::from(position) * each, each), |(start, own)| {
                (f64::from(start) / places, f64::from(own.size) / places)
            });
            (start, size, profile, seat.name.as_str())
        })
        .collect();
    parts.sort_by(|a, b| a.0.total_cmp(&b.0));
    parts
}

fn layouts(report: &PlanReport) -> Markup {
    let mut alike: BTreeMap<_, Vec<&PlannedGpu>> = BTreeMap::new();
    for gpu in &report.plan.layout {
        let shape: Vec<_> = parts_of(gpu, &report.brief)
            .into_iter()
            .map(|(start, _, profile, _)| (start.to_bits(), profile))
            .collect();
        alike.entry((&gpu.model, gpu.mode, shape)).or_default().push(gpu);
    }
    let mut alike: Vec<_> = alike.into_values().collect();
    alike.sort_by_key(|gpus| std::cmp::Reverse(gpus.len()));
    html! {
        @for gpus in alike.iter().take(LAYOUTS) {
            @let drawn = parts_of(gpus[0], &report.brief);
            p { b { (grouped(gpus.len() as f64, 0)) " × " (printable(&gpus[0].model)) } ", " (gpus[0].mode.title()) }
            div.card role="img" aria-label={ "The first holds " (printable(&some_of(drawn.iter().map(|part| part.3)))) } {
                @for (start, size, profile, name) in &drawn {
                    div style={ "left:" (format!("{:.2}", start * 100.0)) "%;" (width(*size)) } title=(printable(name)) { b { (profile) } span { (printable(name)) } }
                }
            }
        }
        p.faint {
            @if alike.len() > LAYOUTS { "These are the commonest " (LAYOUTS) " of " (alike.len()) " layouts. " }
            "Each shows the workloads of its first card. What is hatched stays free."
        }
    }
}
