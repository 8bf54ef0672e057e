//! The planner: inputs to change, each layout drawn, and the configuration to download.

use std::collections::BTreeMap;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::plan::{Mode, PlanInput, PlannedGpu};
use gputhrift_model::words::{grouped, printable, some_of};
use gputhrift_report::plan::PlanReport;
use gputhrift_report::{Format, body_of};
use maud::{Markup, html};

use super::charts::width;
use super::fields::{Control, Field, Fields, group};
use super::{layout, parts, plan_changes};
use crate::context::{RequestContext, link};
use crate::planning;
use crate::planning::Planned;
use crate::reply::HttpResult;

const LAYOUTS: usize = 12;
const SOURCES: [(&str, &str); 3] =
    [("alike", "Identical replicas"), ("table", "A table of workloads"), ("fleet", "Workloads that ran in the period")];
const EXAMPLE: &str = "name,tenant,class,replicas,memory_gib,compute,duty
chat,search,serving,4,34,0.35,1
embed,search,serving,6,8,0.1,1
notebook,research,interactive,12,8,0.5,0.1
";

pub fn gpu_models(context: &RequestContext) -> Control {
    let catalog = Catalog::with(&context.config.settings().gpu);
    Control::Suggesting(catalog.models().iter().map(|model| model.model.clone()).collect())
}

fn fields(context: &RequestContext, source: &str) -> Vec<Field> {
    let classes =
        [("serving", "Serving"), ("interactive", "Interactive"), ("batch", "Batch"), ("training", "Training")];
    let platforms = [("", "Bare GPUs"), ("kubernetes", "Kubernetes"), ("slurm", "Slurm"), ("vm", "Virtual machines")];
    let share = "From 0 to 1, or a percentage";
    let model = Field::new("gpu", "GPU model").control(gpu_models(context));
    let mut fields = match source {
        "table" => vec![
            Field::new("workloads", "Workloads (CSV)").control(Control::Lines).initial(EXAMPLE).required().hint(
                "The columns name, memory_gib and compute are required. You can also paste cells from a spreadsheet.",
            ),
            model.initial("h100").required(),
        ],
        "alike" => vec![
            Field::new("count", "Replicas").initial("32").required(),
            Field::new("memory", "Memory each (GiB)").initial("12").required(),
            Field::new("compute", "GPU fraction each").initial("0.15").hint(share),
            Field::new("duty", "Time active").initial("1").hint(share),
            Field::new("class", "Class").choice(&classes),
            Field::new("tenants", "Tenants").hint("By default, each replica has its own"),
            model.initial("h100").required(),
        ],
        _ => {
            let model = model.hint("By default, each workload stays on its model");
            vec![Field { label: "GPU model to move to".to_owned(), ..model }]
        }
    };
    let headroom = context.config.settings().sharing.headroom.to_string();
    fields.extend([
        Field::new("headroom", "Headroom").initial(&headroom).hint(share),
        Field::new("platform", "Platform").choice(&platforms),
        Field::new("gpus_per_node", "GPUs per node"),
    ]);
    fields
}

/// A table may be too long for a URL, so its plan is asked for with a form.
fn downloads(plan: &Planned, is_table: bool) -> Markup {
    let asked = || plan.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let has_configuration = plan.report.no_configuration.is_empty();
    html! {
        @if is_table {
            form.downloads method="post" action="/api/v1/plan" {
                (layout::hidden(asked()))
                @if has_configuration { button.primary formaction="/planner.zip" { "Download the configuration" } }
                button { "JSON" }
            }
        } @else {
            p.downloads {
                @if has_configuration {
                    a.button.primary href=(link("/planner.zip", asked())) { "Download the configuration" }
                }
                a.button href=(link("/api/v1/plan", asked())) { "JSON" }
            }
        }
    }
}

pub fn page(context: &RequestContext) -> HttpResult {
    let source = SOURCES.into_iter().find(|&(source, _)| source == planning::source(context)).unwrap_or(SOURCES[0]).0;
    let is_table = source == "table";
    let previous = planning::previous(context);
    let mut form = Fields::new(context, fields(context, source));
    let planned = match context.get("run") {
        Some(_) => form.take(planning::planned(context))?,
        None => None,
    };
    // After a mistake, the next plan is still compared with the last one that was made.
    let latest = planned.as_ref().or(previous.as_ref()).map(|plan| ("previous", plan.id.as_str()));
    let body = html! {
        h1 { "Planner" }
        nav.tabs aria-label="What to plan for" {
            @for (value, name) in SOURCES {
                (parts::tab(&context.link_to("/planner", &[("source", value)]), name, value == source))
            }
        }
        div.beside {
            section {
                form.fields method=(if is_table { "post" } else { "get" }) action="/planner" novalidate {
                    (layout::hidden([("source", source), ("run", "1")].into_iter().chain(latest)))
                    (form.summary())
                    @if source == "fleet" {
                        (group("Which workloads", layout::scope_fields(context)))
                        (group("How to plan", form.inputs()))
                    } @else {
                        (layout::hidden(context.scope()))
                        (form.inputs())
                    }
                    button.primary { "Plan" }
                }
            }
            @if let Some(plan) = &planned {
                section.result {
                    (plan_changes::show(plan, previous.as_deref(), &fields(context, source)))
                    @if plan.report.plan.gpus > 0 { (downloads(plan, is_table)) }
                }
            } @else {
                section {
                    (layout::empty("Find the fewest GPUs that fit your workloads", html! {
                        "The plan shares GPUs through MIG, MPS or time-slicing where that is safe. "
                        "You can download its configuration."
                    }))
                }
            }
        }
        @if let Some(Planned { report, .. }) = planned.as_deref() {
            @if report.plan.gpus > 0 { section { h2 { "GPU layouts" } (layouts(report)) } }
            section.document.drawn { (form.wording.document(&body_of(&report.render(Format::Html, 10)))) }
        }
    };
    layout::page(context, "Planner", body)
}

/// For each workload on a GPU: its start and its width, both from 0 to 1, its MIG profile, and its name.
fn parts_of<'a>(gpu: &'a PlannedGpu, input: &PlanInput) -> Vec<(f64, f64, &'a str, &'a str)> {
    let gpu_type = input.card_type(&gpu.model);
    let places =
        gpu_type.and_then(|known| known.profiles.iter().map(|profile| profile.size).max()).map_or(1.0, f64::from);
    let each = 1.0 / f64::from(gpu.replicas.unwrap_or(0)).max(gpu.workloads.len() as f64);
    let mut parts: Vec<_> = (0..)
        .zip(&gpu.workloads)
        .map(|(position, assignment)| {
            let profile = assignment.profile.as_deref().unwrap_or_default();
            let slices = assignment
                .start
                .zip(gpu_type.and_then(|known| known.profile(profile)))
                .filter(|_| gpu.mode == Mode::Mig);
            let (start, size) = slices.map_or((f64::from(position) * each, each), |(start, own)| {
                (f64::from(start) / places, f64::from(own.size) / places)
            });
            (start, size, profile, assignment.name.as_str())
        })
        .collect();
    parts.sort_by(|a, b| a.0.total_cmp(&b.0));
    parts
}

fn layouts(report: &PlanReport) -> Markup {
    let mut alike: BTreeMap<_, Vec<&PlannedGpu>> = BTreeMap::new();
    for gpu in &report.plan.layout {
        let shape: Vec<_> =
            parts_of(gpu, &report.input).into_iter().map(|(start, _, profile, _)| (start.to_bits(), profile)).collect();
        alike.entry((&gpu.model, gpu.mode, shape)).or_default().push(gpu);
    }
    let mut alike: Vec<_> = alike.into_values().collect();
    alike.sort_by_key(|gpus| std::cmp::Reverse(gpus.len()));
    html! {
        @for gpus in alike.iter().take(LAYOUTS) {
            @let drawn = parts_of(gpus[0], &report.input);
            p { b { (grouped(gpus.len() as f64, 0)) " × " (printable(&gpus[0].model)) } ", " (gpus[0].mode.title()) }
            @let names = some_of(drawn.iter().map(|part| part.3));
            div.gpu role="img" aria-label={ "The first GPU runs " (printable(&names)) } {
                @for (start, size, profile, name) in &drawn {
                    @let place = format!("left:{:.2}%;{}", start * 100.0, width(*size));
                    div style=(place) title=(printable(name)) { b { (profile) } span { (printable(name)) } }
                }
            }
        }
        p.faint {
            @if alike.len() > LAYOUTS { "These are the " (LAYOUTS) " most common of " (alike.len()) " layouts. " }
            "Each layout shows the workloads of its first GPU. Hatched areas stay free."
        }
    }
}
