//! The first page: what a useful hour costs, where the rest went, and what to do.

use gputhrift_model::words::{count, printable};
use gputhrift_report::figures::Figures;
use gputhrift_report::{Report, budgets, demand, shows};
use gputhrift_savings::ChecklistAction;
use maud::{Markup, html};

use super::{breakdown, causes, findings, layout, names, parts};
use crate::context::RequestContext;
use crate::findings::actions_to_do;
use crate::reply::{HttpError, HttpResult};
use crate::reports::CachedReport;

const ACTIONS: usize = 5;

pub fn page(context: &RequestContext) -> HttpResult {
    let cached = context.cached_report(&context.query()?)?;
    let report = &cached.report;
    let actions = actions(context, &cached)?;
    let body = parts::nothing(report).unwrap_or_else(|| {
        html! {
            @if let Some(headline) = report.what_can_be_cut(&Figures::whole(&report.currency)) {
                p.lead { (headline.lead) }
            }
            (parts::headline(&cached))
            div.pair { (parts::trend(context, &cached)) (parts::hours(&report.fleet.totals, &report.currency)) }
            (actions)
            (outlook(context, report))
            (causes::summary(context, report))
            section { h2 { "By " (report.breakdown.by.join(" and ")) } (breakdown::of_report(context, report)) }
            (super::results::sections(context, report))
            (parts::caveats(&report.warnings, &report.fleet.totals))
        }
    });
    layout::page(context, "Overview", html! { (layout::scoped(context, "Overview")) (parts::extent(report)) (body) })
}

fn outlook(context: &RequestContext, report: &Report) -> Markup {
    let waits = demand::summary(report);
    html! {
        @if let Some(table) = budgets::table(&report.budgets, &report.currency) {
            section {
                h2 { (budgets::TITLE) }
                (parts::linked_table(context, &table))
                p.faint { (printable(&budgets::notes(&report.budgets).join(" "))) }
            }
        }
        @if !waits.is_empty() {
            section {
                h2 { (demand::TITLE) }
                p { (printable(&waits)) " " a href=(context.link_to("/capacity", &[])) { "Waits and capacity" } }
            }
        }
    }
}

pub fn actions(context: &RequestContext, cached: &CachedReport) -> Result<Markup, HttpError> {
    let figures = Figures::whole(&cached.report.currency);
    let (mut actions, closed) = actions_to_do(context, cached)?;
    let is_priced = cached.report.fleet.totals.cost.is_some();
    actions.retain(|action| {
        !is_priced || [action.cash, action.capacity].iter().any(|one| one.expected.is_some_and(shows))
    });
    Ok(html! {
        section {
            h2 { "Do these first" }
            @if !actions.is_empty() {
                ol.actions { @for action in actions.iter().take(ACTIONS) {
                    (action_item(context, cached, action, &figures))
                } }
            } @else if closed > 0 { p { "Nothing is left to do." } }
            @else { p { "No savings were found for this period and these filters." } }
            p.under {
                span.faint {
                    @if !actions.is_empty() { (findings::AMOUNTS) " " }
                    @if closed > 0 {
                        "This list leaves out " (count(closed, "finding")) " marked as done or dismissed. "
                        "The totals above still count " @if closed == 1 { "it." } @else { "them." }
                    }
                }
                a href=(context.link_to("/findings", &[])) { "All findings" }
            }
        }
    })
}

fn action_item(context: &RequestContext, cached: &CachedReport, action: &ChecklistAction, figures: &Figures) -> Markup {
    let mut wanted = vec![("lever", action.lever.name()), ("pattern", action.pattern)];
    let is_tenant = findings::is_tenant(cached, &action.owner);
    if is_tenant {
        wanted.push(("tenant", &action.owner));
    }
    html! {
        li {
            a href=(context.link_to("/findings", &wanted)) { (printable(&action.title)) }
            span.faint {
                @if is_tenant { (names::named(context, "tenant", &action.owner)) } @else { (printable(&action.owner)) }
                " · " (action.effort.name()) " effort · " (action.risk.name()) " risk"
            }
            (findings::worth([action.cash, action.capacity], [action.indicative, action.one_off], figures))
        }
    }
}
