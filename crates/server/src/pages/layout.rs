//! What every page has: the navigation, the age of the data, and the period and filters.

use gputhrift_model::time::{self, MINUTE};
use gputhrift_model::words::{duration, printable};
use gputhrift_report::capitalised;
use maud::{DOCTYPE, Markup, html};

use crate::call::{Call, FILTERS, NO_DATA_YET, PERIOD};
use crate::reply::{Answer, Failure, Reply};
use crate::site::{Task, locked};

const SECTIONS: [(&str, &str); 10] = [
    ("/", "Overview"),
    ("/usage", "Usage"),
    ("/fleet", "Fleet"),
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

pub fn page(call: &Call, title: &str, body: Markup) -> Answer {
    Ok(Reply::html(frame(call, title, html! {}, body)))
}

fn frame(call: &Call, title: &str, head: Markup, body: Markup) -> String {
    let section = match call.path {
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
                    @if let Some(viewer) = &call.viewer {
                        nav aria-label="Sections" {
                            @for (path, name) in SECTIONS {
                                a href=(call.link_to(path, &[])) aria-current=[(path == section).then_some("page")] { (name) }
                            }
                        }
                        @if viewer.has_session {
                            form method="post" action="/logout" { button.quiet { "Sign out " (printable(&viewer.name)) } }
                        } @else if call.site.settings().server.authenticates() {
                            span.faint { (printable(&viewer.name)) }
                        }
                    }
                }
                main #main {
                    @if call.viewer.is_some() { (freshness(call)) }
                    (body)
                }
            }
        }
    };
    page.into_string()
}

fn freshness(call: &Call) -> Markup {
    let site = call.site;
    let fails = |task| locked(&site.tasks).get(&task).is_some_and(|health| health.error.is_some());
    let trouble = [(Task::Refresh, "The store cannot be read."), (Task::Sync, "The sources cannot be read.")]
        .into_iter()
        .find(|&(task, _)| fails(task));
    let until = call.snapshot().ok().and_then(|snapshot| snapshot.measured_until);
    let age = until.map(|until| (site.now() - until).max(0));
    let is_late = site.config.inputs.is_live()
        && age.is_some_and(|age| age > 2 * site.settings().server.every + 10 * MINUTE);
    html! {
        p.fresh.alert[trouble.is_some() || is_late] role="status" {
            @if let Some((_, trouble)) = trouble { strong { (trouble) } " " }
            @match until.zip(age) {
                Some(_) if site.config.inputs.simulated => "A simulated fleet. None of these figures is real.",
                Some((until, age)) => { "Data up to " (call.moment(until)) ", " (duration(age)) " old." },
                None => "No telemetry so far.",
            }
            @if trouble.is_some() || is_late { " " a href="/health" { "Details" } }
        }
    }
}

/// Newest first.
pub fn months(call: &Call) -> Vec<(String, String)> {
    let (Ok(snapshot), zone) = (call.snapshot(), &call.site.settings().timezone) else { return Vec::new() };
    let [first, last] = [snapshot.extent.start, snapshot.extent.end - 1]
        .map(|at| time::zoned(at, zone).date().first_of_month());
    let all =
        std::iter::successors(Some(last), |month| month.yesterday().ok().map(|day| day.first_of_month()))
            .take_while(|&month| month >= first);
    all.map(|month| (month.strftime("%Y-%m").to_string(), month.strftime("%B %Y").to_string())).collect()
}

pub fn hidden<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Markup {
    html! { @for (name, value) in pairs { input type="hidden" name=(name) value=(value); } }
}

/// The page's heading, beside its period and filters.
pub fn scoped(call: &Call, title: &str) -> Markup {
    let chosen = call.get("month").or(call.get("last")).or(call.get("period"));
    let chosen = chosen.unwrap_or(if call.get("from").or(call.get("to")).is_some() { "" } else { "30d" });
    let options: Vec<(String, String)> = RECENT
        .into_iter()
        .map(|(value, name)| (value.to_owned(), name.to_owned()))
        .chain(months(call))
        .collect();
    let is_listed = options.iter().any(|(value, _)| value == chosen);
    let others = call.parameters.iter().filter(|(key, value)| {
        !value.is_empty() && !["period", "last", "month", "all"].contains(&key.as_str())
    });
    let others = others
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .filter(|(key, _)| chosen.is_empty() || !PERIOD.contains(key));
    let (open, kept): (Vec<_>, Vec<_>) = FILTERS.iter().partition(|name| call.get(name).is_none());
    html! {
        div.heading {
            h1 { (printable(title)) }
            form.scope action=(call.path) {
                (hidden(others))
                details {
                    summary { "Filter" }
                    div.fields { @for name in open { label { (capitalised(name)) input name=(name) placeholder="* and ? are wildcards"; } } }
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
                    a href=(call.link_here(&[(name, "")])) aria-label={ "Remove the filter on " (name) } {
                        (name) ": " b { (printable(&call.all(name).collect::<Vec<_>>().join(", "))) } " ×"
                    }
                }
            }
        }
    }
}

pub fn empty(title: &str, help: Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (help) } } }
}

pub fn failure(call: &Call, failure: &Failure) -> Reply {
    let is_waiting = failure.message == NO_DATA_YET;
    let title = match failure.status {
        _ if is_waiting => "Waiting for data",
        400 => "That cannot be done",
        401 | 403 => "No access",
        404 | 410 => "Nothing here",
        429 => "Busy",
        _ => "Something is wrong",
    };
    let body = html! {
        div.empty {
            h1 { (title) }
            p role="alert" { (capitalised(&printable(&failure.message))) }
            @if is_waiting {
                p { "This page reloads by itself. " a href="/health" { "Health" } " shows how the sync is doing." }
            } @else if call.viewer.is_some() {
                p { a.button href="/" { "To the overview" } }
            }
        }
    };
    Reply::html(frame(call, title, html! { @if is_waiting { meta http-equiv="refresh" content="3"; } }, body))
}
