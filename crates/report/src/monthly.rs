//! The monthly report, which is sent to finance. It names no flag, setting, file or server.

use gputhrift_levers::Finding;
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::{count, grouped, percent};

use crate::comparison::{self, idle_share};
use crate::document::Report;
use crate::figures::{Figures, UNKNOWN, starred};
use crate::page::{Block, Page, capitalized};
use crate::report_page as parts;
use crate::savings_sections::{self, action_sentences, range_and_share, shows, worthwhile_actions};
use crate::warnings::{for_finance, without_hints};
use crate::{daily_charts, demand, lever_sections, offenders, outcomes, scheduler_sections};

const ACTIONS: usize = 14;
const OFFENDERS: usize = 5;
const FINDINGS_IN_FULL: usize = 10;

pub fn lay_out(report: &Report, figures: &Figures, top: usize) -> Page {
    let month = report.month().map(|month| format!(": {month}")).unwrap_or_default();
    let mut page = parts::titled(&format!("Monthly GPU report{month}"), report);
    parts::notices(&mut page, report, &report.filters);
    summary(&mut page, report, figures);
    offenders::lay_out(&mut page, report, figures, OFFENDERS);
    savings_sections::waterfall(&mut page, report, figures);
    lever_sections::checklist(&mut page, &worthwhile_actions(report), figures, ACTIONS);
    details(&mut page, report, figures, top);
    page.rewrite_asides(without_hints);
    page
}

fn summary(page: &mut Page, report: &Report, figures: &Figures) {
    let can_be_cut = report.what_can_be_cut(figures).map(|headline| format!(" {}", headline.lead));
    page.add(Block::Lead(bill(report, figures) + &can_be_cut.unwrap_or_default()));
    let actions = worthwhile_actions(report);
    if !actions.is_empty() {
        page.heading("Do these first");
        page.add(Block::Bullets(actions.iter().take(3).map(|action| action_sentences(action, figures)).collect()));
    }
    let counted: usize = report.savings.by_lever.iter().map(|lever| lever.findings).sum();
    let decided = counted.saturating_sub(report.findings.iter().filter(|one| !one.is_a_suspicion()).count());
    if decided > 0 {
        let findings = count(decided, "finding");
        page.aside(format!("The actions leave out {findings} marked as done or dismissed. The totals do not."));
    }
    page.add(Block::Tiles(tiles(report, figures)));
    comparison::lay_out(page, report, figures);
    page.heading("Where the hours went");
    let charts = [daily_charts::hours(report, figures), daily_charts::useful_hour(report, figures)];
    if charts.iter().any(Option::is_some) {
        page.add(Block::Days(charts.into_iter().flatten().collect()));
    }
    page.add(Block::Table(parts::states(&report.fleet.totals, figures)));
    if report.fleet.totals.indicative_gpu_hours > 0.0 {
        page.aside("* These amounts assume indicative on-demand list prices, and not the prices that were paid.");
    }
    let limits = limits(report).len();
    if limits > 0 {
        page.aside(format!("The last section has {} on the data behind these figures.", count(limits, "note")));
    }
}

fn bill(report: &Report, figures: &Figures) -> String {
    let totals = &report.fleet.totals;
    let when = report.month().unwrap_or_else(|| format!("this period of {}", parts::period_length(report)));
    let when = match report.partly_covered() {
        Some(covered) => format!("the {covered} with data in {when}"),
        None => when,
    };
    let cost = starred(figures.cost(totals.cost), totals.indicative_gpu_hours > 0.0);
    match totals.cost {
        None => format!("What the GPUs cost in {when} is unknown, because they have no price."),
        Some(_) if totals.unpriced_gpu_hours > 0.0 => format!(
            "The GPUs cost {cost} in {when}, apart from {} GPU-hours that have no price.",
            figures.hours(totals.unpriced_gpu_hours)
        ),
        Some(_) => format!("The GPUs cost {cost} in {when}."),
    }
}

fn tiles(report: &Report, figures: &Figures) -> Vec<(&'static str, String, String)> {
    let (totals, savings) = (&report.fleet.totals, &report.savings);
    let hours = &totals.gpu_hours;
    let star = |text| starred(text, totals.indicative_gpu_hours > 0.0);
    let occupancy = report.fleet.occupancy.map_or(UNKNOWN.to_owned(), percent);
    let length = report.partly_covered().unwrap_or_else(|| parts::period_length(report));
    let mut tiles =
        vec![("Cost in this period", star(figures.cost(totals.cost)), format!("{length}, {occupancy} occupied"))];
    let mut saving = |name, estimate: Estimate, share: Estimate| {
        if estimate.expected.is_some_and(shows) {
            let range = range_and_share(estimate, share, report.cost_name(), figures);
            tiles.push((name, star(figures.saving(estimate.expected)), range));
        }
    };
    saving("Cash saving a month", savings.cash, savings.cash_share_of_bill);
    saving("Capacity freed a month", savings.capacity, savings.capacity_share_of_bill);
    if hours.allocated > 0.0 {
        let useful = hours.useful.map_or("no activity was measured".to_owned(), |useful| {
            format!("{} useful GPU-hours", figures.hours(useful))
        });
        tiles.push(("Cost per useful GPU-hour", star(figures.per_useful_hour(totals)), useful));
        let (share, basis) = match idle_share(totals) {
            Some(share) => {
                let measured = figures.hours(hours.allocated - hours.unmeasured);
                (
                    format!("{}%", grouped(share * 100.0, 1)),
                    format!("{} of {measured} measured GPU-hours", figures.hours(hours.idle)),
                )
            }
            None => (UNKNOWN.to_owned(), "too few hours were measured".to_owned()),
        };
        tiles.push(("Idle share of allocated", share, basis));
    }
    tiles
}

fn details(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    parts::breakdown(page, report, figures, top);
    scheduler_sections::charges(page, report, figures);
    if report.chargeback.is_final() {
        page.aside("The month is closed, so these charges are final.");
    }
    crate::budgets::lay_out(page, report);
    crate::causes::lay_out(page, report, figures, top);
    crate::commitments::lay_out(page, report, figures);
    crate::reconciliation::lay_out(page, report, figures);
    if let Some(history) = &report.history {
        history.lay_out_trend(page, figures);
    }
    let waits = demand::summary(report);
    if !waits.is_empty() {
        page.heading(demand::TITLE);
        page.paragraph(waits);
    }
    outcomes::lay_out(page, report, figures, 0);
    crate::tokens::lay_out(page, report, figures, top);
    lever_sections::lever_figures(page, report, figures);
    largest_findings(page, report, figures, top.min(FINDINGS_IN_FULL));
    scheduler_sections::unplaced_activity(page, report, top);
    parts::prices(page, report, figures);
    let limits = limits(report);
    if !limits.is_empty() {
        page.heading("Notes on the data");
        page.add(Block::Bullets(limits));
    }
}

/// The warnings that the notices have not given.
fn limits(report: &Report) -> Vec<String> {
    let mut notes: Vec<String> = Vec::new();
    for note in report.warnings.iter().filter_map(for_finance) {
        if !notes.contains(&note) && !report.chargeback.notes.contains(&note) {
            notes.push(note);
        }
    }
    notes
}

/// How the largest saving of each lever was calculated. Its fix is for engineers, and is in the dashboard.
fn largest_findings(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    let mut largest: Vec<&Finding> = Vec::new();
    for finding in report.findings.iter().filter(|finding| finding.monthly_saving.expected.is_some_and(shows)) {
        if largest.len() < most && largest.iter().all(|other| other.lever != finding.lever) {
            largest.push(finding);
        }
    }
    if !largest.is_empty() {
        page.heading("The largest finding of each lever");
    }
    for finding in largest {
        let text = finding.text();
        let mut lines = vec![
            ("Saves", savings_sections::saving_of(finding, figures)),
            ("Evidence", without_hints(&text.evidence.join(" "))),
            ("Formula", without_hints(&text.formula)),
            ("Assumes", without_hints(&text.assumptions.join(" "))),
            ("Risk", without_hints(&text.risk)),
        ];
        lines.retain(|(_, text)| !text.is_empty());
        let name = finding.job_name.as_ref().filter(|&name| !finding.subject.contains(name));
        let name = name.map(|name| format!("{name}, ")).unwrap_or_default();
        let title = format!("{}: {name}{}", capitalized(finding.lever.name()), parts::title_of(finding));
        page.add(Block::Entry { title, lines, command: None });
    }
}
