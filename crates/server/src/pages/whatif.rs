//! A form for each lever's calculator, made from its flags.

use clap::Arg;
use gputhrift_report::{Format, body_of, capitalised};
use maud::{Markup, PreEscaped, html};

use super::layout;
use crate::call::{Call, link};
use crate::planning;
use crate::reply::Answer;

fn field(call: &Call, flag: &Arg, name: &str) -> Markup {
    let usual = flag.get_default_values().first().map(|value| value.to_string_lossy().into_owned());
    let help =
        flag.get_help().map(|help| help.to_string().replace("--", "").replace('[', "(").replace(']', ")"));
    html! {
        label {
            span { (capitalised(&name.replace('-', " ").replace("gpu", "GPU").replace("pue", "PUE"))) @if flag.is_required_set() { " (needed)" } }
            @if flag.get_action().takes_values() {
                input name=(name) value=[call.sent(name).map(str::to_owned).or(usual)] required[flag.is_required_set()];
            } @else {
                input type="checkbox" name=(name) value="true" checked[call.get(name) == Some("true")];
            }
            small { (help.unwrap_or_default()) }
        }
    }
}

pub fn page(call: &Call) -> Answer {
    let calculators = planning::calculators();
    let chosen =
        calculators.iter().find(|one| call.get("lever") == Some(one.get_name())).unwrap_or(&calculators[0]);
    // A table of requests is a file, which only the command line reads.
    let is_offered = |name: &&str| *name != "workload" && !name.contains("token");
    let answer = call.get("run").map(|_| planning::what_if(call, Format::Html));
    let body = html! {
        h1 { "What if" }
        nav.tabs aria-label="Calculators" {
            @for one in &calculators {
                a href=(link("/whatif", [("lever", one.get_name())])) aria-current=[(one.get_name() == chosen.get_name()).then_some("true")] { (capitalised(one.get_name())) }
            }
        }
        section {
            h2 { (chosen.get_about().map(ToString::to_string).unwrap_or_default()) }
            form.fields action="/whatif" {
                (layout::hidden([("lever", chosen.get_name()), ("run", "1")].into_iter()))
                @for flag in chosen.get_arguments() { @if let Some(name) = flag.get_long().filter(is_offered) { (field(call, flag, name)) } }
                button.primary { "Work it out" }
            }
        }
        section.document {
            @match &answer {
                Some(Ok(page)) => (PreEscaped(body_of(page))),
                Some(Err(failure)) => p.notice.alert role="alert" { (capitalised(&gputhrift_model::words::printable(&failure.message))) },
                None => (layout::empty("Try a change before making it", html! { "Fill in what you know. The answer says what it assumes for the rest." })),
            }
        }
    };
    layout::page(call, "What if", body)
}
