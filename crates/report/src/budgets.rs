//! The budgets as a table, and the notices about them.

use gputhrift_billing::budgets::{Budget, BudgetState, BudgetUnit, Jump};
use gputhrift_model::words::{grouped, percent, quantity};

use crate::document::Report;
use crate::figures::{Figures, STAR_NOTE, UNKNOWN, starred};
use crate::format::Format;
use crate::page::{Block, Page, Table};

pub const TITLE: &str = "Budgets";
const ONLY_WARNS: &str = "A budget only warns. It never stops any work.";

fn amount(budget: &Budget, amount: Option<f64>, currency: &str) -> String {
    match (budget.unit, amount) {
        (_, None) => UNKNOWN.to_owned(),
        (BudgetUnit::Money, _) => Figures::whole(currency).saving(amount),
        (BudgetUnit::GpuHours, Some(hours)) => format!("{} GPU-h", grouped(hours, 0)),
    }
}

fn outlook(budget: &Budget) -> String {
    match (budget.state, &budget.runs_out_on) {
        (BudgetState::UsedUp, Some(day)) => format!("Ran out on {day}"),
        (BudgetState::AtRisk, Some(day)) => format!("Runs out on {day}"),
        (BudgetState::OnTrack, _) if budget.forecast_high > Some(budget.limit) => "Probably enough".to_owned(),
        (BudgetState::OnTrack, _) => "Enough".to_owned(),
        _ => "Unknown".to_owned(),
    }
}

/// Such as `2026-04` for a whole month.
fn term(budget: &Budget) -> String {
    let days = [&budget.from, &budget.to].map(|day| day.parse::<jiff::civil::Date>().unwrap_or_default());
    let last = days[1].yesterday().unwrap_or(days[1]);
    if days[0] == last.first_of_month() && last == last.last_of_month() {
        last.strftime("%Y-%m").to_string()
    } else {
        format!("{} to {last}", days[0])
    }
}

/// `None` without budgets.
pub fn table(budgets: &[Budget], currency: &str) -> Option<Table> {
    let row = |budget: &Budget| {
        let [limit, spent, forecast, low, high] =
            [Some(budget.limit), budget.spent, budget.forecast, budget.forecast_low, budget.forecast_high]
                .map(|figure| amount(budget, figure, currency));
        let range = if low == high { String::new() } else { format!("{} to {high}", low.trim_end_matches(" GPU-h")) };
        let [spent, forecast] = [spent, forecast].map(|figure| starred(figure, budget.indicative));
        vec![budget.name.clone(), term(budget), limit, spent, forecast, range, outlook(budget)]
    };
    let titles = ["Budget", "Term", "Limit", "Spent", "Forecast", "Range", "Outlook"];
    (!budgets.is_empty()).then(|| Table { rows: budgets.iter().map(row).collect(), ..Table::new(&titles, 2..6) })
}

/// What the figures leave out.
pub fn notes(budgets: &[Budget]) -> Vec<String> {
    let mut notes = Vec::new();
    for Budget { name, missing_days, unpriced_gpu_hours, is_matched, .. } in budgets {
        if *missing_days >= 0.05 {
            let days = quantity(*missing_days);
            notes.push(format!("The data lacks {days} days of the term of {name}, so the real spend may be higher."));
        }
        if *unpriced_gpu_hours > 0.0 {
            let hours = quantity(*unpriced_gpu_hours);
            notes.push(format!("The spend of {name} leaves out {hours} GPU-hours that have no price."));
        }
        if !is_matched {
            notes.push(format!("No work in the data belongs to {name}. Check the name of its tenant or cost center."));
        }
    }
    notes.push(format!("The forecast extends the pace of the term's last 28 days to its end. {ONLY_WARNS}"));
    notes
}

fn add_table(page: &mut Page, budgets: &[Budget], currency: &str) {
    table(budgets, currency).into_iter().for_each(|table| page.add(Block::Table(table)));
    page.aside(notes(budgets).join(" "));
}

pub(crate) fn lay_out(page: &mut Page, report: &Report) {
    if !report.budgets.is_empty() {
        page.heading(TITLE);
        add_table(page, &report.budgets, &report.currency);
    }
}

pub struct BudgetNotice {
    pub title: String,
    page: Page,
}

impl BudgetNotice {
    pub fn of_threshold(budget: &Budget, currency: &str) -> Self {
        let share = budget.spent.unwrap_or(0.0) / budget.limit;
        let title = format!("The GPU budget of {} has reached {} of its limit", budget.name, percent(share));
        let [spent, limit] = [budget.spent, Some(budget.limit)].map(|figure| amount(budget, figure, currency));
        let lead = format!("So far, {spent} of {limit} has been spent in the term {}.", term(budget));
        Self::new(title, lead, None, budget, currency)
    }

    /// `workloads` are the names of the day's largest, each with its user and its GPU-hours.
    pub fn of_jump(
        budget: &Budget,
        (jump, day): (&Jump, &str),
        workloads: &[(String, String, f64)],
        currency: &str,
    ) -> Self {
        let payer = budget.tenant.as_ref().or(budget.cost_centre.as_ref()).unwrap_or(&budget.name);
        let title = format!("The GPU spend of {payer} was far above its usual level on {day}");
        let [spent, usual] = [jump.spent, jump.usual].map(|figure| amount(budget, Some(figure), currency));
        let lead = format!("The spend on {day} has reached {spent}, and on a usual day it is {usual}.");
        let row = |(name, user, hours): &(String, String, f64)| vec![name.clone(), user.clone(), quantity(*hours)];
        let titles = ["Largest workloads of the day", "User", "GPU-hours"];
        let table = Table { rows: workloads.iter().map(row).collect(), ..Table::new(&titles, 2..3) };
        Self::new(title, lead, Some(table), budget, currency)
    }

    fn new(title: String, lead: String, details: Option<Table>, budget: &Budget, currency: &str) -> Self {
        let mut page = Page::default();
        page.add(Block::Title(title.clone()));
        page.paragraph(lead);
        details.into_iter().for_each(|table| page.add(Block::Table(table)));
        add_table(&mut page, std::slice::from_ref(budget), currency);
        if budget.indicative {
            page.aside(STAR_NOTE);
        }
        Self { title, page }
    }

    pub fn render(&self, format: Format) -> String {
        self.page.render(format)
    }
}
