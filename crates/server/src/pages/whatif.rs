//! A form for each lever's calculator, made from its fields.

use gputhrift_levers::Lever;
use gputhrift_levers::whatif::{self, FieldKind};
use gputhrift_report::{Format, body_of, capitalized};
use maud::html;

use super::fields::{Control, Field, Fields};
use super::planner::gpu_models;
use super::{layout, parts};
use crate::calculating;
use crate::context::{RequestContext, link};
use crate::reply::HttpResult;

const PRECISIONS: [&str; 6] = ["fp32", "fp16", "bf16", "fp8", "int8", "int4"];

fn fields(context: &RequestContext, lever: Lever) -> Vec<Field> {
    let (about_files, own): (Vec<_>, Vec<_>) =
        lever.calculator().fields().into_iter().partition(|field| field.rule.is_about_a_file);
    // What stands in for a file is required here, with all that it needs.
    let stand_ins: Vec<&str> = about_files.iter().filter_map(|field| field.rule.required_unless).collect();
    let is_needed = |field: &whatif::Field| stand_ins.contains(&field.name.as_str());
    let needed_too: Vec<&str> =
        own.iter().filter(|one| is_needed(one)).flat_map(|one| one.rule.requires).copied().collect();
    let field = |field: &whatif::Field| Field {
        name: field.name.clone(),
        label: field.label(),
        hint: match field.rule.default.filter(|_| !lever.calculator().uses_planner()) {
            Some(default) => format!("{} (default: {default})", field.help),
            None => field.help.replace('[', "(").replace(']', ")"),
        },
        initial: field.rule.default.unwrap_or_default().to_owned(),
        is_required: field.is_required || is_needed(field) || needed_too.contains(&field.name.as_str()),
        control: match field.rule.kind {
            FieldKind::Switch => Control::Switch,
            FieldKind::GpuModel => gpu_models(context),
            FieldKind::Precision => Control::Suggesting(PRECISIONS.map(str::to_owned).into()),
            _ => Control::Text,
        },
    };
    own.iter().map(field).collect()
}

pub fn page(context: &RequestContext) -> HttpResult {
    let chosen = context.get("lever").and_then(Lever::named).unwrap_or(Lever::ALL[0]);
    let mut fields = Fields::new(context, fields(context, chosen));
    let answer = match context.get("run") {
        Some(_) => fields.take(calculating::answer(context, Format::Html))?,
        None => None,
    };
    let body = html! {
        h1 { "What if" }
        nav.tabs aria-label="Calculators" {
            @for &lever in Lever::ALL {
                (parts::tab(&link("/whatif", [("lever", lever.name())]), &capitalized(lever.name()), lever == chosen))
            }
        }
        div.beside {
            section {
                h2 { (chosen.calculator().about) }
                form.fields action="/whatif" novalidate {
                    (layout::hidden([("lever", chosen.name()), ("run", "1")].into_iter()))
                    (fields.summary())
                    (fields.inputs())
                    button.primary { "Calculate" }
                }
            }
            @if let Some(page) = &answer {
                section.document.result { (fields.wording.document(&body_of(page))) }
            } @else {
                section {
                    (layout::empty("Try a change before making it", html! {
                        "Fill in what you know. The result lists its assumptions for the other values."
                    }))
                }
            }
        }
    };
    layout::page(context, "What if", body)
}
