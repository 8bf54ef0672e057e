//! The findings, and one of them with its evidence, its fix and what was decided.

use gputhrift_model::finding::Finding;
use gputhrift_model::words::printable;
use gputhrift_pipeline::fixes;
use gputhrift_pipeline::tracking::Stage;
use gputhrift_report::capitalised;
use gputhrift_report::figures::{Figures, minute, starred};
use gputhrift_report::reclaim::name_of;
use maud::{Markup, html};

use super::grid::{Cell, Grid};
use super::{layout, parts, savings};
use crate::call::Call;
use crate::findings::{self, Standing};
use crate::reply::{Answer, Reply};

const STAGES: [(&str, &str); 4] =
    [("open", "Open"), ("accepted", "Accepted"), ("done", "Done"), ("dismissed", "Dismissed")];

pub fn title(one: &Standing) -> String {
    format!("{}: {}", capitalised(&one.lever), one.pattern.replace('-', " "))
}

pub fn list(call: &Call) -> Answer {
    let (all, reading) = (findings::list(call)?, call.reading_in_scope()?);
    let (figures, stage) = (Figures::whole(&all.currency), call.get("stage").unwrap_or("active"));
    let is_shown = |one: &&Standing| {
        let is_active = matches!(one.stage, Stage::Open | Stage::Accepted) && one.finding.is_some();
        call.get("lever").is_none_or(|lever| lever == one.lever)
            && if stage == "active" { is_active } else { stage == "all" || stage == name_of(one.stage) }
    };
    let row = |one: &Standing| {
        let money = |figure: fn(&Finding) -> Option<f64>| {
            let text = one
                .finding
                .as_ref()
                .map(|finding| starred(figures.saving(figure(finding)), finding.indicative));
            Cell::figure(text.unwrap_or_default(), one.finding.as_ref().and_then(figure))
        };
        vec![
            Cell::text(&one.subject).to(call.link_to("/finding", &[("id", &one.id)])),
            Cell::text(title(one)),
            Cell::text(&one.tenant),
            Cell::text(&one.kind),
            money(|finding| finding.monthly_saving.expected),
            money(|finding| finding.monthly_saving.low),
            money(|finding| finding.monthly_saving.high),
            Cell::text(name_of(one.stage)),
            Cell::text(one.assignee.clone().unwrap_or_default()),
        ]
    };
    let rows: Vec<_> = all.findings.iter().filter(is_shown).map(row).collect();
    let levers: Vec<(&str, String)> = reading
        .report
        .savings
        .by_lever
        .iter()
        .map(|saving| (saving.lever.name(), capitalised(saving.lever.name())))
        .collect();
    let levers: Vec<(&str, &str)> = [("", "All levers")]
        .into_iter()
        .chain(levers.iter().map(|(value, name)| (*value, name.as_str())))
        .collect();
    let body = html! {
        (layout::scoped(call, "Findings"))
        (parts::extent(&reading.report))
        section {
            (parts::tabs(call, "stage", stage, &[&[("active", "To do")], &STAGES[1..], &[("all", "All")]].concat()))
            (parts::tabs(call, "lever", call.get("lever").unwrap_or_default(), &levers))
            @if rows.is_empty() {
                (layout::empty("No such findings", html! { "Choose another stage or lever, or a longer period." }))
            } @else {
                (Grid::new("findings", &["Subject", "Finding", "Tenant", "Kind", "A month", "Low", "High", "Stage", "Assignee"], rows).show(call))
            }
            @if call.is_operator() { p { a.button href=(call.link_to("/fixes.zip", &[])) { "Download every fix as configuration" } } }
        }
        (parts::caveats(&reading.report.warnings, &reading.report.fleet.totals))
    };
    layout::page(call, "Findings", body)
}

pub fn one(call: &Call) -> Answer {
    let (id, all) = (call.required("id")?, findings::list(call)?);
    let one = all.findings.iter().find(|one| one.id == id).ok_or_else(findings::missing)?;
    let figures = Figures::whole(&all.currency);
    let body = html! {
        nav.trail aria-label="Levels" { a href=(call.link_to("/findings", &[])) { "Findings" } " › " (title(one)) }
        h1 { (printable(&one.subject)) }
        p.faint { (title(one)) @if !one.tenant.is_empty() { " · " (printable(&one.tenant)) } " · " (name_of(one.stage)) }
        @if let Some(result) = &one.result { (savings::verification(result, &one.lever, &figures)) }
        div.pair {
            @match &one.finding {
                Some(finding) => (evidence(call, finding, &figures)),
                None => section { h2 { "No longer found" } p { "This period does not show it." } },
            }
            (decision(call, one))
        }
        @for (name, text) in fixes::of_findings(one.finding.as_slice(), call.site.settings()) {
            section { h2 { code { (name) } } p.faint { (parts::prose(fixes::purpose(name))) } pre.copy tabindex="0" { (text) } }
        }
    };
    layout::page(call, &one.subject, body)
}

fn evidence(call: &Call, finding: &Finding, figures: &Figures) -> Markup {
    let saving = finding.monthly_saving;
    html! {
        section {
            h2 { (starred(figures.saving(saving.expected), finding.indicative)) " of " (finding.kind.name()) " a month" }
            p.faint { "From " (figures.saving_range(saving)) @if finding.indicative { ". The star marks indicative list prices." } }
            dl {
                dt { "Seen" } dd { (printable(&finding.evidence.join(" "))) }
                dt { "Working" } dd { (printable(&finding.formula)) }
                @if !finding.assumptions.is_empty() { dt { "Assumes" } dd { (parts::prose(&finding.assumptions.join(" "))) } }
                dt { "Risk" } dd { (printable(&finding.risk)) }
                dt { "Fix" } dd { (parts::prose(&finding.fix)) @if let Some(command) = &finding.command { (parts::to_copy(command)) } }
            }
            @if finding.lever == gputhrift_model::finding::Lever::Idle {
                p { a href=(call.link_to("/workload", &[("subject", &finding.subject)])) { "Its timeline" } }
            }
        }
    }
}

fn decision(call: &Call, one: &Standing) -> Markup {
    html! {
        section {
            h2 { "What becomes of it" }
            form.fields method="post" action="/finding" {
                (layout::hidden(call.scope().chain([("id", one.id.as_str())])))
                (parts::choice("stage", "Stage", Some(&name_of(one.stage)), &STAGES))
                label { "Assignee" input name="assignee" maxlength="500" value=[&one.assignee]; }
                label.wide { "Reason, which dismissing needs" input name="reason" maxlength="500" value=[&one.reason]; }
                label { "Done on, if not today" input type="date" name="done_on"; }
                button.primary { "Save" }
            }
            @if !one.history.is_empty() {
                h3 { "History" }
                ul { @for line in one.history.iter().rev() { li { (minute(&line.at)) ": " (printable(&line.by)) " " (printable(&line.what)) } } }
            }
        }
    }
}

pub fn decide(call: &Call) -> Answer {
    Ok(Reply::redirect(call.link_to("/finding", &[("id", &findings::decide(call)?.id)])))
}
