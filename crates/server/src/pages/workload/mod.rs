//! The page for the person who ran a job: how it ended, what its GPUs did, what it cost, and what to change.

mod gpus;
mod runs;

use gputhrift_levers::run_advice::Verdict;
use gputhrift_model::time::Interval;
use gputhrift_model::words::{count, percent, printable};
use gputhrift_pipeline::ExplainError;
use gputhrift_pipeline::explain::LinkedRun;
use gputhrift_report::figures::{Figures, UNKNOWN, minute, starred};
use gputhrift_report::history::useful_share;
use gputhrift_report::{Explanation, RunDetails, capitalized, how_often, period};
use gputhrift_savings::tracking::FindingId;
use maud::{Markup, html};

use super::charts::STATES;
use super::{layout, names, parts};
use crate::context::{PERIOD, RequestContext};
use crate::explaining::Lookup;
use crate::reply::{HttpError, HttpResult, Reply};
use crate::scope;

const MOST_NODES: usize = 8;

/// Makes the page's links. The holder of a signed link can open no other page, and so gets none.
struct Links<'a> {
    context: &'a RequestContext<'a>,
    are_on: bool,
}

impl Links<'_> {
    fn to(&self, path: &str, pairs: &[(&str, &str)]) -> String {
        self.context.link_in_period(path, pairs)
    }

    fn text(&self, text: &str, path: &str, pair: (&str, &str)) -> Markup {
        let text = printable(text);
        html! { @if self.are_on { a href=(self.to(path, &[pair])) { (text) } } @else { (text) } }
    }

    fn name(&self, path: &str, key: &str, name: &str) -> Markup {
        self.text(name, path, (key, name))
    }
}

pub fn page(context: &RequestContext) -> HttpResult {
    let name = context.required("subject")?;
    let found = match Lookup::new(context, name, true).find()? {
        Ok(found) => found,
        Err(error) => return not_found(context, name, &error),
    };
    if let Some(days) = found.other_period {
        return to_own_days(context, &found.explanation, days);
    }
    let (links, explanation) = (Links { context, are_on: true }, &found.explanation);
    let is_a_list = !explanation.namesakes.is_empty();
    let title = if is_a_list { name.to_owned() } else { explanation.title() };
    let body = html! {
        (layout::scoped(context, &title))
        @if is_a_list { (runs::namesakes(&links, name, explanation)) } @else { (one(&links, explanation)) }
    };
    layout::page(context, &title, body)
}

/// The dates go into the URL, so that the period's selector and every link agree with the figures.
fn to_own_days(context: &RequestContext, found: &Explanation, days: Interval) -> HttpResult {
    let of_namesakes = found.namesakes.iter().filter_map(|run| run.time.intersect(days));
    let [first, last] = scope::days(context, of_namesakes.fold(found.extent, Interval::hull));
    let dates = names::dates(first, last);
    let target = context.link_here(&dates.each_ref().map(|(key, value)| (*key, value.as_str())));
    if PERIOD.iter().all(|key| context.get(key).is_none()) {
        return Ok(Reply::redirect(target));
    }
    let help = html! { "It held GPUs from " (period(&found.window)) ". " a href=(target) { "Show those dates" } "." };
    let body = html! {
        (layout::scoped(context, &found.title()))
        (layout::empty("This workload did not run in the selected period", help))
    };
    layout::page(context, &found.title(), body)
}

/// The same page, for the holder of the link in a notice.
pub fn linked(context: &RequestContext) -> HttpResult {
    let signer = context.state.sessions.signer(context.config)?;
    let run = LinkedRun::open(context.get("link").unwrap_or_default(), signer, context.config.now());
    let run = run.ok_or_else(|| {
        HttpError::new(410, "This link has expired or is incomplete. Sign in, and search for the job's ID or name.")
    })?;
    let found = Lookup::through(context, &run.subject, run.filter()).find()?;
    let found = found.map_err(|_| HttpError::new(404, "The server no longer has the data of this workload."))?;
    let title = found.explanation.title();
    let body = html! {
        h1 { (printable(&title)) }
        (one(&Links { context, are_on: false }, &found.explanation))
    };
    layout::page(context, &title, body)
}

fn not_found(context: &RequestContext, name: &str, error: &ExplainError) -> HttpResult {
    let shown = printable(name);
    let help = html! {
        @if matches!(error, ExplainError::Waiting { .. }) {
            (shown) " was waiting for GPUs in this period, and did not start in it."
        } @else {
            "Nothing that you may see, and that matches the filters, held a GPU under the name " b { (shown) } ". "
            @if let ExplainError::Misspelled { closest, .. } = error {
                "Did you mean " (names::named(context, "workload", closest)) "? "
            }
            "A job that has just started appears after the next sync, and a job without GPUs never does. You can also "
            a href=(context.link_in_period("/search", &[("q", name)])) { "search for a part of the name" } "."
        }
    };
    let body = html! { (layout::scoped(context, "Not found")) (layout::empty("No such workload", help)) };
    Ok(Reply { status: 404, ..layout::page(context, "Not found", body)? })
}

fn one(links: &Links, found: &Explanation) -> Markup {
    html! {
        p.faint {
            (period(&found.window)) " · " (count(found.runs, "run")) " on " (count(found.devices.len(), "GPU"))
        }
        @if found.began_earlier() {
            p.notice { "This workload began before the period shown. The hours and the cost cover only this period." }
        }
        @if let Some(run) = found.run_details.first() {
            (tiles(found, run))
            div.pair { (advice(found)) (facts(links, found, run)) }
        }
        (gpus::overview(links.context, found))
        (gpus::charts(links.context, found))
        @if found.runs > 1 { section { h2 { "Runs" } (runs::table(links, found, &found.run_details)) } }
        (findings(links, found))
        div.pair {
            (parts::hours(&found.totals, &found.currency))
            section {
                h2 { "What the states mean" }
                dl { @for (class, name) in STATES {
                    @if let Some(rule) = found.rules.get(class) { dt { (name) } dd { (rule) } }
                } }
            }
        }
        (gpus::intervals(links.context, found))
        (parts::caveats(&found.warnings, &found.totals))
    }
}

fn tiles(found: &Explanation, run: &RunDetails) -> Markup {
    let totals = &found.totals;
    let figures = Figures::new(&found.currency, totals);
    let star = |text| starred(text, totals.indicative_gpu_hours > 0.0);
    let useful = match totals.gpu_hours.useful {
        Some(hours) if totals.cost_per_useful_gpu_hour.is_some() => {
            format!("{} GPU-hours, at {} each", figures.hours(hours), star(figures.per_useful_hour(totals)))
        }
        Some(hours) => format!("{} GPU-hours", figures.hours(hours)),
        None => "no activity was measured".to_owned(),
    };
    let held = format!("for {} GPU-hours", figures.hours(totals.gpu_hours.allocated));
    let which = if found.runs > 1 { "of the newest run" } else { "" };
    let exit = run.failure_code().map_or(which.to_owned(), |code| format!("exit code {code}"));
    let reason = match (&run.wait_reason, run.wait_seconds) {
        (Some(reason), _) => format!("the scheduler's reason was {}", printable(reason)),
        (None, Some(_)) => "in the queue".to_owned(),
        (None, None) => "no scheduler recorded it".to_owned(),
    };
    html! {
        div.tiles {
            (parts::tile("Outcome", &capitalized(&run.outcome.name().replace('-', " ")), &exit))
            (parts::tile("Wait", &run.wait_length().unwrap_or(UNKNOWN.to_owned()), &reason))
            (parts::tile("Cost", &star(figures.cost(totals.cost)), &held))
            (parts::tile("Useful", &useful_share(totals).map_or(UNKNOWN.to_owned(), percent), &useful))
        }
    }
}

fn advice(found: &Explanation) -> Markup {
    let advice = &found.advice;
    html! {
        section.advice.due[advice.verdict == Verdict::Change] {
            h2 { "What to change" }
            p { b { (advice.summary) } }
            @if let Some(flag) = &advice.flag { (parts::to_copy(flag)) }
            p { (advice.evidence) }
            @if found.runs > 1 { p.faint { "This is judged from the newest run." } }
        }
    }
}

fn facts(links: &Links, found: &Explanation, run: &RunDetails) -> Markup {
    html! {
        section {
            h2 { @if found.runs > 1 { "The newest run" } @else { "The run" } }
            dl {
                @if let Some(name) = &run.name { dt { "Name" } dd { (links.name("/workload", "subject", name)) } }
                @if let Some(user) = &run.user { dt { "User" } dd { (links.name("/usage", "user", user)) } }
                dt { "Tenant" } dd { (links.name("/usage", "tenant", &run.tenant)) }
                @if let Some(partition) = &run.partition { dt { "Partition" } dd { (printable(partition)) } }
                dt { "Started" } dd { (minute(&run.started)) }
                dt { "Run time" } dd { (run.length_in_words()) }
                dt { "Nodes" }
                dd {
                    @for (number, node) in run.nodes.iter().take(MOST_NODES).enumerate() {
                        @if number > 0 { ", " }
                        (links.name("/node", "name", node))
                    }
                    @if run.nodes.len() > MOST_NODES { " and " (run.nodes.len() - MOST_NODES) " more" }
                }
            }
        }
    }
}

fn findings(links: &Links, found: &Explanation) -> Markup {
    let figures = Figures::whole(&found.currency);
    html! {
        @if !found.findings.is_empty() {
            section {
                h2 { "Findings that include this workload" }
                ul { @for finding in &found.findings { li {
                    @let title = parts::finding_title(finding.lever.name(), finding.label);
                    @let id = FindingId::of(&finding.key);
                    (links.text(&title, "/finding", ("id", id.as_str())))
                    @if finding.subject != found.subject { ", for " (printable(&finding.subject)) }
                    "."
                    @if let Some(saving) = finding.monthly_saving.expected.filter(|&saving| saving >= 1.0) {
                        " The fix is worth " (starred(figures.saving(Some(saving)), finding.indicative))
                        " of " (finding.kind.name()) " " (how_often(finding)) "."
                    }
                } } }
            }
        }
    }
}
