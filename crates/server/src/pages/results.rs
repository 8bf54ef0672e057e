//! What the allocated hours led to: how the runs ended, and what their tokens cost.

use gputhrift_report::Report;
use gputhrift_report::figures::Figures;
use gputhrift_report::outcomes::{OUTCOMES_NOTE, OUTCOMES_TITLE, outcome_table};
use gputhrift_report::tokens::{TOKENS_NOTE, TOKENS_TITLE, token_tables};
use maud::{Markup, html};

use super::parts;
use crate::context::RequestContext;

const SERVICES: usize = 20;

pub fn sections(context: &RequestContext, report: &Report) -> Markup {
    let figures = Figures::new(&report.currency, &report.fleet.totals);
    let tokens = token_tables(report, &figures, SERVICES);
    html! {
        @if let Some(table) = outcome_table(report, &figures) {
            section { h2 { (OUTCOMES_TITLE) } (parts::table(&table)) p.faint { (OUTCOMES_NOTE) } }
        }
        @if !tokens.is_empty() {
            section {
                h2 { (TOKENS_TITLE) }
                @for table in &tokens { (parts::linked_table(context, table)) }
                p.faint { (TOKENS_NOTE) }
            }
        }
    }
}
