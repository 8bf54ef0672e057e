//! How a page states savings: cash apart from capacity, as a share of the monthly bill, and with their scaling.

use gputhrift_levers::{Finding, Status};
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::words::percent;
use gputhrift_savings::{ChecklistAction, LeverSaving};

use crate::document::Report;
use crate::figures::Figures;
use crate::figures::length;
use crate::figures::{money, starred};
use crate::page::{Block, Page, Table, capitalized};
use crate::rounding::apportion;

/// How the monthly figures were made, with the coverage.
pub fn monthly_basis(report: &Report) -> String {
    let mut text = format!("Monthly figures scale {} of data to 730 hours.", length(report.savings.scaled_from_hours));
    if let Some(coverage) = report.fleet.coverage {
        let rest = if coverage < 0.98 { ", and no idle time is counted in the rest" } else { "" };
        text += &format!(" Telemetry covers {} of the allocated hours{rest}.", percent(coverage));
    }
    text + " Waste that has ended and was not repeated is counted only once."
}

pub fn basis_note(page: &mut Page, report: &Report) {
    if !report.actions.is_empty() {
        page.aside(monthly_basis(report));
    }
}

/// The words that follow a finding's saving.
pub fn how_often(finding: &Finding) -> &'static str {
    if finding.one_off { "as a one-off" } else { "a month" }
}

/// Such as `$80 to $120; 12% of the monthly bill`. The share is the expected figure's.
pub fn range_and_share(saving: Estimate, share: Estimate, cost_name: &str, figures: &Figures) -> String {
    let share = share.expected.map(|share| format!("; {} of the monthly {cost_name}", percent(share)));
    figures.saving_range(saving) + &share.unwrap_or_default()
}

/// A sentence that gives the monthly cost, and a space.
fn bill(report: &Report, figures: &Figures) -> Option<String> {
    Some(format!("The {} for a month of 730 hours is {}. ", report.cost_name(), report.monthly_cost(figures)?))
}

/// Whether a saving is more than nothing once it is rounded.
pub fn shows(amount: f64) -> bool {
    amount >= 0.5
}

/// The actions that are expected to save something, or whose GPUs have no price.
pub fn worthwhile_actions(report: &Report) -> Vec<&ChecklistAction> {
    let is_worthwhile = |action: &&ChecklistAction| {
        let amounts = [action.cash.expected, action.capacity.expected];
        amounts.into_iter().flatten().any(shows) || amounts == [None, None]
    };
    report.actions.iter().filter(is_worthwhile).collect()
}

/// Who should do what, and what that is worth.
pub fn action_sentences(action: &ChecklistAction, figures: &Figures) -> String {
    let who = match action.owner.as_str() {
        "platform" | UNATTRIBUTED => "The platform team".to_owned(),
        "facilities" => "The facilities team".to_owned(),
        tenant => format!("The tenant {tenant}"),
    };
    // Every title starts with a verb.
    let mut letters = action.title.chars();
    let what: String = letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect();
    let amount = |saving: Estimate| {
        saving.expected.filter(|&amount| shows(amount)).map(|amount| money(figures, Some(amount), action.indicative))
    };
    let how_often = if action.one_off { "once" } else { "a month" };
    let worth = match (amount(action.cash), amount(action.capacity)) {
        (Some(cash), Some(capacity)) => format!("would save {cash} in cash and {capacity} of capacity {how_often}"),
        (Some(cash), None) => format!("would save {cash} in cash {how_often}"),
        (None, Some(capacity)) => format!("would free {capacity} of capacity {how_often}, which is still paid for"),
        (None, None) => "has an unknown value, because its GPUs have no price".to_owned(),
    };
    format!("{who} should {what}. This {worth}.")
}

/// Such as `$100 of cash a month ($80 to $120).`
pub fn saving_of(finding: &Finding, figures: &Figures) -> String {
    let expected = starred(figures.saving(finding.monthly_saving.expected), finding.indicative);
    let range = figures.saving_range(finding.monthly_saving);
    format!("{expected} of {} {} ({range}).", finding.kind.name(), how_often(finding))
}

pub fn waterfall(page: &mut Page, report: &Report, figures: &Figures) {
    let tables: Vec<Table> = [SavingKind::Cash, SavingKind::Capacity]
        .into_iter()
        .filter_map(|kind| by_lever(report, kind, figures))
        .collect();
    let Some(bill) = bill(report, figures).filter(|_| !tables.is_empty()) else {
        return basis_note(page, report);
    };
    page.heading("Savings by lever");
    for table in tables {
        page.add(Block::Table(table));
    }
    let mut notes = vec![
        bill + &monthly_basis(report),
        "A lever is one way to save. The levers are applied in order, so that no saving is counted twice. \
         \"On its own\" is the saving if no other lever is applied."
            .to_owned(),
    ];
    if report.savings.capacity.expected.is_some() {
        let meaning = "Cash needs a rented node to be given back. Capacity is the cost of freed GPU time that you \
            still pay for.";
        notes.push(meaning.to_owned());
    }
    for (status, words) in [(Status::Clear, "No saving found"), (Status::NeedsData, "Not enough data")] {
        let levers = report.levers.iter().filter(|lever| lever.status == status);
        let names: Vec<&str> = levers.map(|lever| lever.name.name()).collect();
        if !names.is_empty() {
            notes.push(format!("{words}: {}.", names.join(", ")));
        }
    }
    page.aside(notes.join(" "));
}

/// `None` if no lever has a saving of this kind.
fn by_lever(report: &Report, kind: SavingKind, figures: &Figures) -> Option<Table> {
    let savings = &report.savings;
    let (title, total) = match kind {
        SavingKind::Cash => ("Cash a month", savings.cash),
        SavingKind::Capacity => ("Capacity a month", savings.capacity),
    };
    let figures_of = |lever: &LeverSaving| match kind {
        SavingKind::Cash => (lever.cash, lever.cash_alone),
        SavingKind::Capacity => (lever.capacity, lever.capacity_alone),
    };
    let levers: Vec<&LeverSaving> =
        savings.by_lever.iter().filter(|lever| figures_of(lever).1.high > Some(0.0)).collect();
    if levers.is_empty() {
        return None;
    }
    // Rounded so that each column adds up to its total.
    let column = |figure: fn(Estimate) -> Option<f64>| {
        let parts: Vec<f64> = levers.iter().map(|lever| figure(figures_of(lever).0).unwrap_or(0.0)).collect();
        apportion(&parts, figure(total).unwrap_or(0.0).round() as i64)
    };
    let columns = [column(|saving| saving.expected), column(|saving| saving.low), column(|saving| saving.high)];
    let mut table = Table::new(&[title, "Expected", "Low", "High", "On its own"], 1..5);
    let scale = total.expected?.max(f64::MIN_POSITIVE);
    let mut taken = 0.0;
    for (position, lever) in levers.iter().enumerate() {
        let (saving, alone) = figures_of(lever);
        let mut row = vec![capitalized(lever.lever.name())];
        row.extend(columns.iter().map(|column| money(figures, Some(column[position] as f64), lever.indicative)));
        row.push(money(figures, alone.expected, lever.indicative));
        table.rows.push(row);
        let end = taken + saving.expected.unwrap_or(0.0);
        table.bars.push(taken / scale..end / scale);
        taken = end;
    }
    let is_indicative = levers.iter().any(|lever| lever.indicative);
    let sums = [total.expected, total.low, total.high, None].map(|amount| money(figures, amount, is_indicative));
    table.total = Some([format!("Total {}", kind.name())].into_iter().chain(sums).collect());
    Some(table)
}
