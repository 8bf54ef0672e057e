//! The first page: what a useful hour costs, where the rest went, and what to do.

use gputhrift_model::words::printable;
use gputhrift_report::figures::{Figures, starred};
use gputhrift_report::{Report, budgets, demand};
use gputhrift_savings::ChecklistAction;
use maud::{Markup, html};

use super::{breakdown, causes, layout, parts};
use crate::context::RequestContext;
use crate::reply::HttpResult;

const ACTIONS: usize = 5;

pub fn page(context: &RequestContext) -> HttpResult {
    let cached = context.cached_report(&context.query()?)?;
    let report = &cached.report;
    let body = parts::nothing(report).unwrap_or_else(|| {
        html! {
            @if let Some(headline) = report.what_can_be_cut(&Figures::whole(&report.currency)) {
                p.lead { (headline.lead) }
            }
            (parts::headline(&cached))
            div.pair { (parts::trend(context, &cached)) (parts::hours(&report.fleet.totals, &report.currency)) }
            (actions(context, report))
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

pub fn actions(context: &RequestContext, report: &Report) -> Markup {
    let figures = Figures::whole(&report.currency);
    html! {
        section {
            h2 { "Do these first" }
            @if report.actions.is_empty() { p { "No savings were found for this period and these filters." } }
            ol.actions {
                @for action in report.actions.iter().take(ACTIONS) { (action_item(context, action, &figures)) }
            }
            @if !report.actions.is_empty() {
                p.under {
                    span.faint { "Amounts are expected savings per month" }
                    a href=(context.link_to("/findings", &[])) { "All findings" }
                }
            }
        }
    }
}

fn action_item(context: &RequestContext, action: &ChecklistAction, figures: &Figures) -> Markup {
    html! {
        li {
            a href=(context.link_to("/findings", &[("lever", action.lever.name())])) { (printable(&action.title)) }
            span.faint {
                (printable(&action.owner)) " · " (action.effort.name()) " effort · " (action.risk.name()) " risk"
            }
            span.worth {
                @for (estimate, kind) in [(action.cash, " cash"), (action.capacity, " capacity")] {
                    @if estimate.expected >= Some(0.5) {
                        span { b { (starred(figures.saving(estimate.expected), action.indicative)) } (kind) }
                    }
                }
            }
        }
    }
}
