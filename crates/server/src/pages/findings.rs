//! The findings by owner and cause, with one form to decide on many of them.

use std::collections::BTreeMap;
use std::ptr;

use gputhrift_levers::Finding;
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::{count, printable};
use gputhrift_report::figures::{Figures, starred};
use gputhrift_report::{capitalized, shows};
use gputhrift_savings::tracking::Stage;
use gputhrift_savings::{FindingGroup, groups};
use maud::{Markup, html};

use super::fields::Fields;
use super::grid::{Cell, Grid};
use super::{bulk, layout, names, parts};
use crate::context::{RequestContext, link};
use crate::findings::{self, Entry, decisions};
use crate::reading::MANY_ROWS;
use crate::reply::HttpResult;
use crate::reports::CachedReport;
use crate::scope;

/// What makes the list look as it does, besides the period and the filters.
const STATE: [&str; 7] = ["stage", "lever", "pattern", "view", "sort", "all", "open"];
pub const AMOUNTS: &str = "Amounts are expected savings per month, unless they are marked “once”. Cash can be more \
    than the work costs, where a fix empties a whole rented node.";
const GROUPS: usize = 25;
const RUNS: usize = 10;
const STAGES: [(&str, &str); 5] =
    [("active", "To do"), ("accepted", "Accepted"), ("done", "Done"), ("dismissed", "Dismissed"), ("all", "All")];

struct List<'a> {
    context: &'a RequestContext<'a>,
    cached: &'a CachedReport,
    figures: Figures,
    /// The findings that were ticked in a form that has to be sent again.
    ticked: Vec<&'a str>,
}

/// A finding's page and the form carry the list's state in the parameter `list`.
pub fn state_of(list: &str) -> Vec<(String, String)> {
    form_urlencoded::parse(list.as_bytes()).into_owned().filter(|(key, _)| STATE.contains(&key.as_str())).collect()
}

pub fn link_to_list(context: &RequestContext, others: &[(&str, &str)]) -> String {
    let state = state_of(context.get("list").unwrap_or_default());
    let state = state.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    context.link_to("/findings", &state.chain(others.iter().copied()).collect::<Vec<_>>())
}

/// From a finding to the place in the list from which it was opened.
pub fn link_back(context: &RequestContext) -> String {
    let open = state_of(context.get("list").unwrap_or_default()).into_iter().find(|(key, _)| key == "open");
    let place = open.map(|(_, id)| id).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    link_to_list(context, &[]) + &place.map(|id| format!("#group-{id}")).unwrap_or_default()
}

/// A finding about several tenants has their number in place of a name.
pub fn is_tenant(cached: &CachedReport, name: &str) -> bool {
    cached.report.tenants.iter().any(|tenant| tenant.name == name)
}

pub fn owner(context: &RequestContext, cached: &CachedReport, tenant: &str, user: Option<&str>) -> Markup {
    html! {
        @if is_tenant(cached, tenant) { " · " (names::named(context, "tenant", tenant)) }
        @else if !tenant.is_empty() { " · " (printable(tenant)) }
        @if let Some(user) = user { " · " (names::named(context, "user", user)) }
    }
}

fn recurs(finding: &Finding) -> &'static str {
    if finding.one_off { "once" } else { "monthly" }
}

impl List<'_> {
    fn state(&self, open: Option<&str>) -> String {
        let kept = STATE.iter().filter(|&&key| key != "open").filter_map(|&key| Some((key, self.context.get(key)?)));
        link("", kept.chain(open.map(|id| ("open", id)))).trim_start_matches('?').to_owned()
    }

    fn link(&self, entry: &Entry, group: Option<&str>) -> String {
        self.context.link_to("/finding", &[("id", entry.id), ("list", &self.state(group))])
    }

    fn shows(&self, entry: &Entry) -> bool {
        let (lever, pattern) = match (entry.finding, entry.tracked) {
            (Some(finding), _) => (finding.lever.name(), finding.pattern),
            (None, Some(tracked)) => (tracked.lever.as_str(), tracked.pattern.as_str()),
            (None, None) => return false,
        };
        let is_in_stage = match self.context.get("stage").unwrap_or("active") {
            "active" => entry.stage().is_to_do() && entry.finding.is_some(),
            stage => stage == "all" || stage == entry.stage().name(),
        };
        is_in_stage
            && self.context.get("lever").is_none_or(|wanted| wanted == lever)
            && self.context.get("pattern").is_none_or(|wanted| wanted == pattern)
    }

    /// With the stage of each finding, so that the decision cannot undo one that was made in the meantime.
    fn checkbox(&self, entries: &[&Entry], label: &str, is_top_level: bool) -> Markup {
        let ids: Vec<String> = entries.iter().map(|entry| format!("{}:{}", entry.id, entry.stage().name())).collect();
        let is_ticked = entries.iter().all(|entry| self.ticked.binary_search(&entry.id).is_ok());
        html! {
            input type="checkbox" name="id" value=(ids.join(",")) aria-label={ "Select " (printable(label)) }
                checked[is_ticked] data-select-all=[is_top_level.then_some("true")];
        }
    }

    fn money(&self, amount: Option<f64>, is_indicative: bool) -> Cell {
        let text = amount.map(|amount| starred(self.figures.saving(Some(amount)), is_indicative));
        Cell::figure(text.unwrap_or_default(), amount)
    }

    fn subject(&self, entry: &Entry, subject: &str, group: Option<&str>) -> Cell {
        let name = entry.finding.map_or(subject.to_owned(), Finding::display_name);
        Cell::text(subject)
            .drawn(html! {
                span.ticked {
                    (self.checkbox(&[entry], &name, group.is_none()))
                    a href=(self.link(entry, group)) { (printable(&name)) }
                }
            })
            .wrapping()
    }

    fn table(&self, entries: &[&Entry]) -> Markup {
        let row = |entry: &&Entry| {
            let record = entry.record();
            let (subject, tenant) =
                entry.finding.map_or((&record.subject, &record.tenant), |finding| (&finding.subject, &finding.tenant));
            let saving = entry.finding.map(|finding| finding.monthly_saving).unwrap_or_default();
            let money = |amount| self.money(amount, entry.finding.is_some_and(|finding| finding.indicative));
            let pattern = entry.finding.map_or(record.pattern.replace('-', " "), |finding| finding.label.to_owned());
            vec![
                self.subject(entry, subject, None),
                Cell::text(parts::finding_title(&record.lever, &pattern)),
                if is_tenant(self.cached, tenant) {
                    names::cell(self.context, "tenant", tenant)
                } else {
                    Cell::text(tenant)
                },
                Cell::text(entry.finding.map_or(record.kind.as_str(), |finding| finding.kind.name())),
                money(saving.expected),
                money(saving.low),
                money(saving.high),
                Cell::text(record.stage.name()),
                Cell::text(&record.assignee),
                names::cell(
                    self.context,
                    "user",
                    entry.finding.and_then(|one| one.user.as_deref()).unwrap_or_default(),
                ),
                Cell::text(entry.finding.map_or("", recurs)),
            ]
        };
        let titles =
            ["Subject", "Finding", "Tenant", "Kind", "Per month", "Low", "High", "Stage", "Assignee", "User", "Saves"];
        Grid::new("findings", &titles, entries.iter().map(row)).show(self.context)
    }

    fn runs(&self, entries: &[&Entry], group: &str) -> Markup {
        let row = |entry: &&Entry| {
            let finding = entry.finding?;
            let when = finding.last_seen.filter(|_| !finding.is_live()).map(|at| self.context.moment(at));
            Some(vec![
                self.subject(entry, &finding.subject, Some(group)),
                Cell::text(when.unwrap_or(if finding.is_live() { "Still going on" } else { "Ended" }.to_owned())),
                self.money(finding.monthly_cash.expected, finding.indicative),
                self.money(finding.monthly_capacity.expected, finding.indicative),
                Cell::text(recurs(finding)),
                Cell::text(entry.stage().name()),
                Cell::text(entry.tracked.map_or("", |tracked| &tracked.assignee)),
            ])
        };
        let titles = ["Subject", "Last seen", "Cash", "Capacity", "Saves", "Stage", "Assignee"];
        Grid::new("", &titles, entries.iter().filter_map(row)).plain()
    }

    fn group(&self, group: &FindingGroup, entries: &[&Entry]) -> Markup {
        // A group is known by the id of any of its findings.
        let open = self.context.get("open").filter(|&open| entries.iter().any(|entry| entry.id == open));
        let id = open.or(entries.iter().map(|entry| entry.id).min()).unwrap_or_default();
        let title = format!("{}: {}", capitalized(group.label), group.workloads());
        let marks = [group.is_indicative(), group.is_one_off()];
        let is_whole = open.is_some() || entries.len() <= RUNS;
        html! {
            li id={ "group-" (id) } {
                (self.checkbox(entries, &title, true))
                div {
                    @if let [only] = entries { a href=(self.link(only, Some(id))) { (printable(&title)) } }
                    @else { strong { (printable(&title)) } }
                    div.faint {
                        (capitalized(group.lever.name())) (owner(self.context, self.cached, group.tenant, group.user))
                        @if let [only] = entries {
                            @if only.stage() != Stage::Open { " · " (only.stage().name()) }
                            @if let Some(tracked) = only.tracked.filter(|tracked| !tracked.assignee.is_empty()) {
                                " · assigned to " (printable(&tracked.assignee))
                            }
                        } @else if group.ongoing() > 0 { " · " (group.ongoing()) " still going on" }
                    }
                }
                (worth([group.monthly_cash(), group.monthly_capacity()], marks, &self.figures))
                @if entries.len() > 1 {
                    details open[open.is_some()] {
                        summary { "Show the " (count(entries.len(), "finding")) }
                        (self.runs(if is_whole { entries } else { &entries[..RUNS] }, id))
                        @if !is_whole {
                            p.under { a href={ (self.context.link_here(&[("open", id)])) "#group-" (id) } {
                                "Show all " (entries.len())
                            } }
                        }
                    }
                }
            }
        }
    }

    fn grouped(&self, entries: &[&Entry]) -> Markup {
        let by_address: BTreeMap<*const Finding, &Entry> =
            entries.iter().filter_map(|&entry| Some((ptr::from_ref(entry.finding?), entry))).collect();
        let entries_of = |group: &FindingGroup| -> Vec<&Entry> {
            group.findings.iter().map(|&finding| by_address[&ptr::from_ref(finding)]).collect()
        };
        let all = groups(entries.iter().filter_map(|entry| entry.finding));
        let (live, ended): (Vec<_>, Vec<_>) = all.iter().partition(|group| group.ongoing() > 0);
        let gone: Vec<&Entry> = entries.iter().copied().filter(|entry| entry.finding.is_none()).collect();
        let latest = self.context.snapshot().ok().map(|snapshot| snapshot.extent.end);
        let is_past = scope::window(self.context).map(|window| window.end) < latest;
        let part = |id: &str, title: &str, groups: &[&FindingGroup]| {
            let shown = if self.context.get("all") == Some(id) { groups.len() } else { GROUPS };
            html! { @if !groups.is_empty() {
                h2 id=(id) { (title) " (" (groups.len()) ")" }
                ul.groups { @for group in groups.iter().take(shown) { (self.group(group, &entries_of(group))) } }
                @if groups.len() > shown {
                    @let link = self.context.link_here(&[("all", id)]);
                    p.under { a href={ (link) "#" (id) } { "Show all " (groups.len()) } }
                }
            } }
        };
        html! {
            (part("live", if is_past { "Going on at the end of the period" } else { "Still going on" }, &live))
            (part("ended", "Ended", &ended))
            @if !gone.is_empty() { h2 { "No longer found" } (self.table(&gone)) }
        }
    }
}

/// The expected cash and capacity, where there is any.
pub fn worth(amounts: [Estimate; 2], [is_indicative, is_one_off]: [bool; 2], figures: &Figures) -> Markup {
    let how_often = if is_one_off { ", once" } else { "" };
    html! {
        span.worth { @for (estimate, kind) in amounts.into_iter().zip([" cash", " capacity"]) {
            @if estimate.expected.is_some_and(shows) {
                span { b { (starred(figures.saving(estimate.expected), is_indicative)) } (kind) (how_often) }
            }
        } }
    }
}

fn tabs(context: &RequestContext, cached: &CachedReport, is_table: bool) -> Markup {
    let mut levers: Vec<_> = cached.report.findings.iter().map(|finding| finding.lever).collect();
    levers.sort();
    levers.dedup();
    let chosen = context.get("lever").unwrap_or_default();
    html! {
        (parts::tabs(context, "stage", context.get("stage").unwrap_or("active"), &STAGES))
        nav.tabs aria-label="Lever" {
            @for name in [""].into_iter().chain(levers.iter().map(|lever| lever.name())) {
                @let title = if name.is_empty() { "All levers".to_owned() } else { capitalized(name) };
                @let link = context.link_here(&[("lever", name), ("pattern", ""), ("all", "")]);
                (parts::tab(&link, &title, name == chosen))
            }
            @if let Some(pattern) = context.get("pattern") {
                @let title = format!("Only “{}” ×", printable(&pattern.replace('-', " ")));
                (parts::tab(&context.link_here(&[("pattern", "")]), &title, true))
            }
        }
        @let views = [("", "By owner and cause"), ("table", "As a table")];
        (parts::tabs(context, "view", if is_table { "table" } else { "" }, &views))
    }
}

pub fn show(context: &RequestContext, fields: &Fields, ticked: Vec<&str>, notice: Markup) -> HttpResult {
    let decisions = decisions::read(context)?;
    let is_table = context.get("view") == Some("table") || context.get("export").is_some();
    let is_long = is_table || context.get("all").or(context.get("open")).is_some();
    if is_long && context.report_in_scope()?.report.findings.len() > MANY_ROWS {
        context.take_turn(context.period()?)?;
    }
    let cached = context.report_in_scope()?;
    let list = List { context, cached: &cached, figures: Figures::whole(&cached.report.currency), ticked };
    let entries = findings::entries(&cached, &decisions);
    let shown: Vec<&Entry> = entries.iter().filter(|entry| list.shows(entry)).collect();
    let body = html! {
        (layout::scoped(context, "Findings"))
        (parts::extent(&cached.report))
        (notice)
        section {
            (tabs(context, &cached, is_table))
            @if shown.is_empty() {
                (layout::empty("No matching findings", html! { "Choose another stage or lever, or a longer period." }))
            } @else {
                form method="post" action="/findings" novalidate {
                    (layout::hidden(context.scope().chain([("list", list.state(None).as_str())])))
                    details.bulk open[fields.has_errors()] {
                        summary { "Decide on the selected findings" }
                        div.fields {
                            (fields.summary())
                            (fields.inputs())
                            p.wide {
                                button.primary { "Save for the selected findings" } " "
                                button.selects-all type="button" hidden { "Select all shown" }
                            }
                        }
                    }
                    @if is_table { (list.table(&shown)) } @else { (list.grouped(&shown)) }
                }
                p.faint { (AMOUNTS) }
                (parts::basis(&cached.report))
            }
            @if context.is_operator() {
                p { a.button href=(context.link_to("/fixes.zip", &[])) { "Download the fixes that are to do" } }
            }
        }
        (parts::caveats(&cached.report.warnings, &cached.report.fleet.totals))
    };
    layout::page(context, "Findings", body)
}

pub fn list(context: &RequestContext) -> HttpResult {
    let saved = context.get("saved").and_then(|number| number.parse().ok());
    let notice =
        html! { @if let Some(saved) = saved { p.notice role="status" { (count(saved, "finding")) " saved." } } };
    show(context, &bulk::fields(context), Vec::new(), notice)
}
