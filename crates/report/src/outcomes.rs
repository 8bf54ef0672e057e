//! The runs, hours and cost of each outcome, and how productive the trainings with several runs were.

use std::collections::BTreeMap;

use gputhrift_billing::{Amount, View};
use gputhrift_model::roster::Outcome;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, grouped, percent};
use schemars::JsonSchema;
use serde::Serialize;

use crate::document::Report;
use crate::figures::{Figures, length, starred};
use crate::page::{Block, Page, Table, capitalized};
use crate::rounding::apportion;

pub const OUTCOMES_TITLE: &str = "How the runs ended";
pub const OUTCOMES_NOTE: &str = "An outcome is not a loss, because work that was checkpointed survives it.";

/// The runs that ended in one way.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct OutcomeTotals {
    pub name: Outcome,
    /// A requeued job has one run for each start, and each pod is a run.
    pub runs: usize,
    /// The hours that these runs held inside the window.
    pub gpu_hours: f64,
    /// The cost of the hours that have a price. It is null if none has one.
    pub cost: Option<f64>,
    /// Whether the cost uses an indicative list price.
    pub indicative: bool,
}

pub fn of(view: &View) -> Vec<OutcomeTotals> {
    let mut sums: BTreeMap<Outcome, (usize, Amount)> = BTreeMap::new();
    for allocation in &view.ledger.allocations {
        let kept = allocation.holdings.iter().filter(|&&id| view.keeps(id));
        let held: Amount = kept.map(|&id| view.allocated(id)).sum();
        if !held.is_empty() {
            let (runs, amount) = sums.entry(allocation.outcome).or_default();
            *runs += 1;
            *amount += held;
        }
    }
    let totals = |(name, (runs, amount)): (Outcome, (usize, Amount))| OutcomeTotals {
        name,
        runs,
        gpu_hours: amount.hours(),
        cost: amount.cost(),
        indicative: amount.indicative > GpuTime::ZERO,
    };
    sums.into_iter().map(totals).collect()
}

pub(crate) fn is_an_ending(outcome: Outcome) -> bool {
    !matches!(outcome, Outcome::Running | Outcome::Unknown)
}

/// `None` unless a scheduler says how at least one run ended.
pub(crate) fn preempted_runs(all: &[OutcomeTotals]) -> Option<usize> {
    all.iter().find(|outcome| is_an_ending(outcome.name))?;
    Some(all.iter().find(|outcome| outcome.name == Outcome::Preempted).map_or(0, |outcome| outcome.runs))
}

/// `None` unless a scheduler says how at least one run ended.
pub fn outcome_table(report: &Report, figures: &Figures) -> Option<Table> {
    let all = &report.outcomes;
    all.iter().find(|outcome| is_an_ending(outcome.name))?;
    let column = |value: &dyn Fn(&OutcomeTotals) -> f64| {
        let values: Vec<f64> = all.iter().map(value).collect();
        let total = values.iter().sum::<f64>().round() as i64;
        (apportion(&values, total), total)
    };
    let allocated = report.fleet.totals.gpu_hours.allocated;
    let (hours, all_hours) = column(&|one| one.gpu_hours * figures.hour_scale());
    let (costs, all_cost) = column(&|one| one.cost.unwrap_or(0.0) * figures.money_scale());
    let (shares, _) = column(&|one| one.gpu_hours / allocated * 100.0);
    let mut table = Table::new(&["Outcome", "Runs", "GPU-hours", "Cost", "Share of hours"], 1..5);
    for (position, one) in all.iter().enumerate() {
        table.rows.push(vec![
            capitalized(&one.name.name().replace('-', " ")),
            grouped(one.runs as f64, 0),
            figures.hour_units(hours[position]),
            starred(figures.cost_units(one.cost.map(|_| costs[position])), one.indicative),
            if shares[position] == 0 { "<1%".to_owned() } else { format!("{}%", shares[position]) },
        ]);
    }
    let cost = figures.cost_units(all.iter().find_map(|one| one.cost).map(|_| all_cost));
    table.total = Some(vec![
        "All allocated".to_owned(),
        grouped(all.iter().map(|one| one.runs as f64).sum(), 0),
        figures.hour_units(all_hours),
        starred(cost, all.iter().any(|one| one.indicative)),
        "100%".to_owned(),
    ]);
    Some(table)
}

pub(crate) fn lay_out(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let Some(table) = outcome_table(report, figures) else { return };
    page.heading(OUTCOMES_TITLE);
    page.add(Block::Table(table));
    page.aside(OUTCOMES_NOTE);
    if report.trainings.is_empty() || top == 0 {
        return;
    }
    let mut table = Table::new(&["Training", "First run", "Runs", "Wall time", "Productive share"], 2..5);
    for training in report.trainings.iter().take(top) {
        let [low, high] = [training.productive_share_low, training.productive_share_high].map(percent);
        table.rows.push(vec![
            training.name.clone(),
            training.first_run.clone(),
            training.runs.to_string(),
            length(training.wall_hours),
            if low == high { low } else { format!("{low} to {high}") },
        ]);
    }
    page.heading("Trainings with several runs");
    page.add(Block::Table(table));
    let shown = if report.trainings.len() > top {
        format!("These are the {top} largest of {}. ", count(report.trainings.len(), "training"))
    } else {
        String::new()
    };
    page.aside(format!(
        "{shown}The productive share leaves out waits between runs, restarts and lost work. It is a range where the \
         checkpoints are unknown."
    ));
}
