//! A plan's totals, and how it differs from the plan before it.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::words::{count, grouped, printable};
use gputhrift_report::figures::{Figures, UNKNOWN, starred};
use gputhrift_report::plan::PlanReport;
use gputhrift_report::{Table, capitalized};
use maud::{Markup, html};

use super::fields::Field;
use super::parts;
use crate::planning::Planned;

const LISTED_MOVES: usize = 5;

struct Total {
    title: &'static str,
    is_money: bool,
    /// Only a plan of recorded work has savings.
    is_saving: bool,
    of: fn(&PlanReport) -> Option<f64>,
}

const TOTALS: [Total; 5] = [
    Total { title: "GPUs", is_money: false, is_saving: false, of: |report| Some(report.plan.gpus as f64) },
    Total { title: "Monthly cost", is_money: true, is_saving: false, of: |report| report.monthly_cost },
    Total {
        title: "Cash saved per month",
        is_money: true,
        is_saving: true,
        of: |report| Some(report.savings?.monthly_cash),
    },
    Total {
        title: "Capacity freed per month",
        is_money: true,
        is_saving: true,
        of: |report| Some(report.savings?.monthly_capacity),
    },
    Total {
        title: "Workloads not placed",
        is_money: false,
        is_saving: false,
        of: |report| Some(report.plan.unplaced.len() as f64),
    },
];

fn totals(report: &PlanReport, before: Option<&PlanReport>) -> Table {
    let figures = Figures::whole(&report.currency);
    let mut table = match before {
        Some(_) => Table::new(&["Total", "Last plan", "This plan", "Change"], 1..4),
        None => Table::new(&["Total", "This plan"], 1..2),
    };
    for total in &TOTALS {
        let plain = |value: f64| if total.is_money { figures.cost(Some(value)) } else { grouped(value, 0) };
        // The change is that between the figures as they are shown.
        let value = |report: &PlanReport| (total.of)(report).map(f64::round);
        let shown = |report: &PlanReport| {
            value(report).map_or(UNKNOWN.to_owned(), |value| starred(plain(value), total.is_money && report.indicative))
        };
        if total.is_saving && value(report).or(before.and_then(value)).is_none() {
            continue;
        }
        let mut row = vec![total.title.to_owned()];
        row.extend(before.map(shown));
        row.push(shown(report));
        row.extend(before.map(|before| match value(report).zip(value(before)).map(|(now, before)| now - before) {
            None => UNKNOWN.to_owned(),
            Some(0.0) => "none".to_owned(),
            Some(change) => format!("{}{}", if change > 0.0 { "+" } else { "−" }, plain(change.abs())),
        }));
        table.rows.push(row);
    }
    table
}

fn changed_inputs(now: &Planned, before: &Planned, fields: &[Field]) -> Vec<String> {
    let value = |plan: &Planned, name: &str| {
        let values = plan.parameters.iter().filter(|(own, _)| own == name).map(|(_, value)| value.as_str());
        values.collect::<Vec<_>>().join(", ")
    };
    let names: BTreeSet<&String> = now.parameters.iter().chain(&before.parameters).map(|(name, _)| name).collect();
    let mut changes = Vec::new();
    for name in names {
        let values = [before, now].map(|plan| value(plan, name));
        if values[0] == values[1] {
            continue;
        }
        let label = fields.iter().find(|field| field.name == *name).map_or(capitalized(name), |one| one.label.clone());
        let [from, to] = values.map(|value| if value.is_empty() { "not set".to_owned() } else { value });
        changes.push(match name.as_str() {
            "workloads" => "The table was edited".to_owned(),
            _ => format!("{label}: {from} → {to}"),
        });
    }
    changes
}

/// For each workload, the kinds of place that it has.
fn places(report: &PlanReport) -> BTreeMap<&str, String> {
    let mut kinds: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for gpu in &report.plan.layout {
        for assignment in &gpu.workloads {
            let profile = assignment.profile.as_ref().map(|profile| format!(" {profile}")).unwrap_or_default();
            kinds.entry(&assignment.name).or_default().insert(format!(
                "{}{profile} on {}",
                gpu.mode.title(),
                gpu.model
            ));
        }
    }
    let mut places: BTreeMap<&str, String> =
        report.input.workloads.iter().map(|one| (one.name.as_str(), "not placed".to_owned())).collect();
    places.extend(kinds.into_iter().map(|(name, kinds)| (name, Vec::from_iter(kinds).join(" and "))));
    places
}

/// The workloads that change in the same way are counted together, the largest group first.
fn moves(now: &PlanReport, before: &PlanReport) -> Vec<String> {
    let (now, before) = (places(now), places(before));
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for &name in now.keys().chain(before.keys()).collect::<BTreeSet<_>>() {
        let change = match (before.get(name), now.get(name)) {
            (Some(from), Some(to)) if from != to => format!("{from} → {to}"),
            (None, Some(to)) => format!("added, {to}"),
            (Some(_), None) => "no longer in the plan".to_owned(),
            _ => continue,
        };
        groups.entry(change).or_default().push(name);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let line = |(change, names): &(String, Vec<&str>)| match names[..] {
        [only] => format!("{only}: {change}"),
        _ => format!("{}: {change}", count(names.len(), "workload")),
    };
    let mut lines: Vec<String> = groups.iter().take(LISTED_MOVES).map(line).collect();
    let others: usize = groups.iter().skip(LISTED_MOVES).map(|(_, names)| names.len()).sum();
    if others > 0 {
        lines.push(format!("Other changes to {}", count(others, "workload")));
    }
    lines
}

pub fn show(now: &Planned, before: Option<&Planned>, fields: &[Field]) -> Markup {
    let is_repeated = before.is_some_and(|before| before.id == now.id);
    let before = before.filter(|_| !is_repeated);
    let list = |lines: &[String]| html! { ul { @for line in lines { li { (printable(line)) } } } };
    html! {
        h2 { @if before.is_some() { "Difference from the last plan" } @else { "Totals" } }
        (parts::table(&totals(&now.report, before.map(|before| &before.report))))
        @if now.report.indicative { p.faint { "* Based on indicative list prices." } }
        @if let Some(before) = before {
            @let inputs = changed_inputs(now, before, fields);
            h3 { "What you changed" }
            @if inputs.is_empty() { p { "Nothing. This plan uses newer data." } } @else { (list(&inputs)) }
            @let moves = moves(&now.report, &before.report);
            h3 { "What changes for the workloads" }
            @if moves.is_empty() { p { "Every workload keeps its kind of place." } } @else { (list(&moves)) }
        } @else if is_repeated {
            p.faint { "Nothing has changed since the last plan." }
        } @else {
            p.faint { "Change a value and plan again to see the difference here." }
        }
    }
}
