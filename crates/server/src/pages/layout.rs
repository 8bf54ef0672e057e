//! What every page has: the navigation, the age of the data, and the period and filters.

use gputhrift_model::time::MINUTE;
use gputhrift_model::words::{duration, printable};
use gputhrift_report::capitalized;
use maud::{DOCTYPE, Markup, html};

pub use super::scope::{chips, months, scope_fields, scoped};
use super::{parts, scope};
use crate::context::{PERIOD, RequestContext};
use crate::reclaiming;
use crate::reply::{HttpError, HttpResult, Reply};
use crate::state::{Task, TaskHealth};

const SECTIONS: [(&str, &str); 12] = [
    ("/", "Overview"),
    ("/usage", "Usage"),
    ("/fleet", "Fleet"),
    ("/costs", "Costs"),
    ("/capacity", "Capacity"),
    ("/findings", "Findings"),
    ("/savings", "Savings"),
    ("/reclaim", "Reclaim"),
    ("/planner", "Planner"),
    ("/whatif", "What if"),
    ("/monthly", "Monthly"),
    ("/health", "Health"),
];

pub fn page(context: &RequestContext, title: &str, body: Markup) -> HttpResult {
    Ok(Reply::html(frame(context, title, html! {}, body)))
}

fn frame(context: &RequestContext, title: &str, head: Markup, body: Markup) -> String {
    let section = match context.path {
        "/workload" => "/usage",
        "/finding" => "/findings",
        "/node" => "/fleet",
        path => path,
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) " · gputhrift" }
                link rel="stylesheet" href="/style.css";
                link rel="icon" href="/icon.svg";
                script type="module" src="/app.js" {}
                (head)
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "gputhrift" }
                    @if let Some(viewer) = &context.viewer {
                        (search(context))
                        nav aria-label="Sections" {
                            @for (path, name) in SECTIONS {
                                @let current = (path == section).then_some("page");
                                a href=(context.link_to(path, &[])) aria-current=[current] { (name) }
                            }
                        }
                        @if viewer.session.is_some() {
                            form method="post" action="/logout" {
                                button.quiet { "Sign out " (printable(&viewer.name)) }
                            }
                        } @else if context.config.settings().server.authenticates() {
                            span.faint { (printable(&viewer.name)) }
                        }
                    }
                }
                main #main {
                    @if context.viewer.is_some() { (freshness(context)) }
                    (body)
                }
            }
        }
    };
    page.into_string()
}

fn search(context: &RequestContext) -> Markup {
    let hint = "Search jobs, users, tenants, nodes";
    html! {
        form role="search" action="/search" {
            (hidden(context.scope().filter(|(key, _)| PERIOD.contains(key))))
            input type="search" name="q" value=[context.get("q")] aria-label=(hint) placeholder=(hint);
            button { "Search" }
        }
    }
}

fn freshness(context: &RequestContext) -> Markup {
    let state = context.state;
    let tasks = state.health();
    let is = |task, state: fn(&TaskHealth) -> bool| tasks.get(&task).is_some_and(state);
    let trouble = [
        (is(Task::Sync, |health| health.is_overdue), "The sync is overdue."),
        (is(Task::Refresh, |health| health.error.is_some()), "The store cannot be read."),
        (is(Task::Sync, |health| health.error.is_some()), "The sources cannot be read."),
        (reclaiming::halt(context).is_some(), "Reclaim is halted."),
    ]
    .into_iter()
    .find(|&(applies, _)| applies);
    let until = context.snapshot().ok().and_then(|snapshot| snapshot.measured_until);
    let age = until.map(|until| (state.config.now() - until).max(0));
    let is_late = state.config.inputs.is_live()
        && age.is_some_and(|age| age > 2 * state.config.settings().server.every + 10 * MINUTE);
    html! {
        p.fresh.alert[trouble.is_some() || is_late] role="status" {
            @if let Some((_, trouble)) = trouble { strong { (trouble) } " " }
            @match until.zip(age) {
                Some(_) if state.config.inputs.simulated => "This is a simulated fleet. The figures are not real.",
                Some((until, age)) => { "Data up to " (context.moment(until)) ", " (duration(age)) " old." },
                None => "No telemetry has been received yet.",
            }
            @if trouble.is_some() || is_late { " " a href="/health" { "Details" } }
        }
    }
}

pub fn hidden<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { @for (name, value) in pairs { input type="hidden" name=(name) value=(value); } }
}

pub fn empty(title: &str, help: Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (help) } } }
}

pub fn failure(context: &RequestContext, failure: &HttpError) -> Reply {
    let is_waiting = failure.is_waiting;
    let title = match failure.status {
        _ if is_waiting => "Waiting for data",
        400 => "Invalid request",
        401 | 403 => "Access denied",
        404 | 410 => "Not found",
        409 => "Not saved",
        429 => "Server busy",
        _ => "Server error",
    };
    let can_be_rescoped = [400, 404].contains(&failure.status) && scope::applies(context);
    let body = html! {
        @if can_be_rescoped { (scope::with_error(context, title, failure)) }
        div.empty {
            @if !can_be_rescoped { h1 { (title) } }
            p role="alert" { (parts::prose(&capitalized(&failure.message))) }
            @if is_waiting {
                p { "This page reloads automatically. " a href="/health" { "Health" } " shows the state of the sync." }
            } @else if context.viewer.is_some() {
                p { a.button href="/" { "Go to the overview" } }
            }
        }
    };
    Reply::html(frame(context, title, html! { @if is_waiting { meta http-equiv="refresh" content="3"; } }, body))
}
