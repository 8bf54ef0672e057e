//! What every page has: the navigation, the age of the data, and the period and filters.

use gputhrift_model::time::{self, MINUTE};
use gputhrift_model::words::{duration, printable};
use gputhrift_report::capitalized;
use maud::{DOCTYPE, Markup, html};

use crate::context::{FILTERS, PERIOD, RequestContext};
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
const RECENT: [(&str, &str); 4] =
    [("1d", "Last day"), ("7d", "Last 7 days"), ("30d", "Last 30 days"), ("90d", "Last 90 days")];

pub fn page(context: &RequestContext, title: &str, body: Markup) -> HttpResult {
    Ok(Reply::html(frame(context, title, html! {}, body)))
}

fn frame(context: &RequestContext, title: &str, head: Markup, body: Markup) -> String {
    let section = match context.path {
        "/workload" => "/usage",
        "/finding" => "/findings",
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
                (head)
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "gputhrift" }
                    @if let Some(viewer) = &context.viewer {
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

fn freshness(context: &RequestContext) -> Markup {
    let state = context.state;
    let tasks = state.health();
    let is = |task, state: fn(&TaskHealth) -> bool| tasks.get(&task).is_some_and(state);
    let trouble = [
        (is(Task::Sync, |health| health.is_overdue), "The sync is overdue."),
        (is(Task::Refresh, |health| health.error.is_some()), "The store cannot be read."),
        (is(Task::Sync, |health| health.error.is_some()), "The sources cannot be read."),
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

/// The months that have data, newest first.
pub fn months(context: &RequestContext) -> Vec<(String, String)> {
    let Ok(snapshot) = context.snapshot() else { return Vec::new() };
    let zone = &context.config.settings().timezone;
    let [first, last] =
        [snapshot.extent.start, snapshot.extent.end - 1].map(|at| time::zoned(at, zone).date().first_of_month());
    let all = std::iter::successors(Some(last), |month| month.yesterday().ok().map(|day| day.first_of_month()))
        .take_while(|&month| month >= first);
    all.map(|month| (month.strftime("%Y-%m").to_string(), month.strftime("%B %Y").to_string())).collect()
}

pub fn hidden<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { @for (name, value) in pairs { input type="hidden" name=(name) value=(value); } }
}

/// The page's heading, beside its period and filters.
pub fn scoped(context: &RequestContext, title: &str) -> Markup {
    let chosen = context.get("month").or(context.get("last")).or(context.get("period"));
    let chosen = chosen.unwrap_or(if context.get("from").or(context.get("to")).is_some() { "" } else { "30d" });
    let options: Vec<(String, String)> =
        RECENT.into_iter().map(|(value, name)| (value.to_owned(), name.to_owned())).chain(months(context)).collect();
    let is_listed = options.iter().any(|(value, _)| value == chosen);
    let others = context
        .parameters
        .iter()
        .filter(|(key, value)| !value.is_empty() && !["period", "last", "month", "all"].contains(&key.as_str()));
    let others = others
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .filter(|(key, _)| chosen.is_empty() || !PERIOD.contains(key));
    let (open, kept): (Vec<_>, Vec<_>) = FILTERS.iter().partition(|name| context.get(name).is_none());
    html! {
        div.heading {
            h1 { (printable(title)) }
            form.scope action=(context.path) {
                (hidden(others))
                details {
                    summary { "Filter" }
                    div.fields { @for name in open {
                        label { (capitalized(name)) input name=(name) placeholder="* and ? are wildcards"; }
                    } }
                }
                select name="period" aria-label="Period" {
                    @if !is_listed { option value=(chosen) selected { "Custom period" } }
                    @for (value, name) in &options { option value=(value) selected[value == chosen] { (name) } }
                }
                button { "Apply" }
            }
        }
        @if !kept.is_empty() {
            p.chips {
                @for name in kept {
                    a href=(context.link_here(&[(name, "")])) aria-label={ "Remove the filter on " (name) } {
                        (name) ": " b { (printable(&context.all(name).collect::<Vec<_>>().join(", "))) } " ×"
                    }
                }
            }
        }
    }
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
        429 => "Server busy",
        _ => "Server error",
    };
    let body = html! {
        div.empty {
            h1 { (title) }
            p role="alert" { (capitalized(&printable(&failure.message))) }
            @if is_waiting {
                p { "This page reloads automatically. " a href="/health" { "Health" } " shows the state of the sync." }
            } @else if context.viewer.is_some() {
                p { a.button href="/" { "Go to the overview" } }
            }
        }
    };
    Reply::html(frame(context, title, html! { @if is_waiting { meta http-equiv="refresh" content="3"; } }, body))
}
