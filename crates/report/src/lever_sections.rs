//! The parts of a page that come from the levers: the waterfall, the checklist, and each lever's figures.

use gputhrift_model::figure::Figure;
use gputhrift_model::finding::{Estimate, Finding, Lever, Status};
use gputhrift_model::words::{count, some_of};

use crate::document::Report;
use crate::figures::{Figures, starred};
use crate::page::{Block, Page, Table, capitalised};
use crate::rounding::apportion;

/// Blank where there is nothing of that kind.
fn money(figures: &Figures, amount: Option<f64>, is_indicative: bool) -> String {
    amount.map(|_| starred(figures.saving(amount), is_indicative)).unwrap_or_default()
}

pub fn waterfall(page: &mut Page, report: &Report, figures: &Figures) {
    let (savings, levers) = (&report.savings, &report.savings.by_lever);
    let Some(bill) = savings.bill.filter(|_| !levers.is_empty()) else { return };
    let column = |total: Estimate, of: fn(&crate::actions::LeverSaving) -> Estimate| {
        let parts: Vec<f64> = levers.iter().map(|lever| of(lever).expected.unwrap_or(0.0)).collect();
        let whole = apportion(&parts, total.expected.unwrap_or(0.0).round() as i64);
        levers
            .iter()
            .zip(whole)
            .map(|(lever, whole)| of(lever).expected.map(|_| whole as f64))
            .collect::<Vec<_>>()
    };
    let (cash, capacity) =
        (column(savings.cash, |lever| lever.cash), column(savings.capacity, |lever| lever.capacity));
    let all = savings.cash.plus(savings.capacity);
    let mut table = Table::new(&["Lever", "Cash", "Capacity", "Low", "High", "Alone"], 1..6);
    let (mut taken, scale) = (0.0, all.expected.unwrap_or(0.0).max(f64::MIN_POSITIVE));
    for (lever, (cash, capacity)) in levers.iter().zip(cash.into_iter().zip(capacity)) {
        let both = lever.cash.plus(lever.capacity);
        let cells = [cash, capacity, both.low, both.high, lever.alone.expected]
            .map(|amount| money(figures, amount, lever.indicative));
        table.rows.push([capitalised(lever.lever.name())].into_iter().chain(cells).collect());
        table.bars.push(taken / scale..(taken + both.expected.unwrap_or(0.0)) / scale);
        taken += both.expected.unwrap_or(0.0);
    }
    let is_indicative = levers.iter().any(|lever| lever.indicative);
    let total = [savings.cash.expected, savings.capacity.expected, all.low, all.high, None]
        .map(|amount| money(figures, amount, is_indicative));
    table.total = Some(["Total".to_owned()].into_iter().chain(total).collect());
    page.heading("Savings by lever");
    page.add(Block::Table(table));
    let with = |status: Status, words: &str| {
        let names: Vec<&str> = report
            .levers
            .iter()
            .filter(|lever| lever.status == status)
            .map(|lever| lever.name.name())
            .collect();
        if names.is_empty() { String::new() } else { format!(" {words}: {}.", names.join(", ")) }
    };
    page.aside(format!(
        "For a month of 730 hours, whose bill is {}. Each lever is applied to what those above it leave. Capacity is the worth of time freed on GPUs that are paid for either way.{}{}",
        money(figures, Some(bill), report.fleet.totals.indicative_gpu_hours > 0.0), with(Status::Clear, "Nothing to gain"), with(Status::NeedsData, "Lacking data"),
    ));
}

pub fn checklist(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    if report.actions.is_empty() {
        return;
    }
    let mut table = Table::new(&["Action", "Owner", "Effort", "Risk", "Cash", "Capacity"], 4..6);
    for action in report.actions.iter().take(most) {
        let words = [
            format!("☐ {}", action.title),
            action.owner.clone(),
            action.effort.name().to_owned(),
            action.risk.name().to_owned(),
        ];
        table.rows.push(
            words
                .into_iter()
                .chain(
                    [action.cash, action.capacity]
                        .map(|saving| money(figures, saving.expected, action.indicative)),
                )
                .collect(),
        );
    }
    if let Some(rest) = report.actions.get(most..).filter(|rest| !rest.is_empty()) {
        let sum = |of: fn(&crate::actions::Action) -> Estimate| {
            rest.iter().map(of).fold(Estimate::default(), Estimate::plus).expected
        };
        let sums = [sum(|action| action.cash), sum(|action| action.capacity)]
            .map(|sum| money(figures, sum, rest.iter().any(|action| action.indicative)));
        table.rows.push(
            [
                format!("({})", count(rest.len(), "smaller action")),
                String::new(),
                String::new(),
                String::new(),
            ]
            .into_iter()
            .chain(sums)
            .collect(),
        );
    }
    page.heading("Checklist");
    page.add(Block::Table(table));
}

pub fn offenders(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    let mut table = Table::new(&["Workload", "Tenant", "User", "Dormant or stuck GPU-hours", "Cost"], 3..5);
    for one in report.offenders.iter().take(most) {
        let cost = starred(figures.cost(one.cost), one.indicative);
        table.rows.push(vec![
            one.subject.clone(),
            one.tenant.clone(),
            one.user.clone().unwrap_or_default(),
            figures.hours(one.gpu_hours),
            cost,
        ]);
    }
    if !table.rows.is_empty() {
        page.heading("Top offenders");
        page.add(Block::Table(table));
    }
}

/// Those about one thing each as a table with a row for each thing, and the others as a list.
pub fn figure_tables(all: &[Figure], figures: &Figures) -> Vec<Table> {
    let mut tables: Vec<(Vec<&str>, Vec<&[Figure]>)> = Vec::new();
    for row in all.chunk_by(|a, b| a.of == b.of).filter(|row| !row[0].of.is_empty()) {
        if tables.last().is_none_or(|(titles, _)| !titles.contains(&row[0].title)) {
            tables.push(Default::default());
        }
        let last = tables.len() - 1;
        let (titles, rows) = &mut tables[last];
        row.iter()
            .for_each(|figure| titles.extend((!titles.contains(&figure.title)).then_some(figure.title)));
        rows.push(row);
    }
    let table = |(titles, rows): (Vec<&str>, Vec<&[Figure]>)| {
        let cell = |row: &[Figure], title: &str| {
            row.iter()
                .find(|figure| figure.title == title)
                .map(|figure| figures.of(figure))
                .unwrap_or_default()
        };
        let rows = rows.into_iter().map(|row| {
            [row[0].of.clone()].into_iter().chain(titles.iter().map(|title| cell(row, title))).collect()
        });
        Table { rows: rows.collect(), ..Table::new(&[&[""], &titles[..]].concat(), 1..titles.len() + 1) }
    };
    tables.into_iter().map(table).collect()
}

/// What it found, in a few sentences, and its figures in up to so many rows.
pub fn lever(
    page: &mut Page,
    report: &Report,
    figures: &Figures,
    (name, heading): (Lever, &str),
    most: usize,
) {
    let Some(lever) = report.levers.iter().find(|lever| lever.name == name) else { return };
    let mut found: Vec<&Finding> = report.findings.iter().filter(|finding| finding.lever == name).collect();
    let rest = found.split_off(found.len().min(most));
    let line = |finding: &&Finding| {
        let saving = finding.monthly_saving.expected.filter(|&saving| saving >= 0.5);
        let worth = saving
            .map(|_| format!(" {} a month.", money(figures, saving, finding.indicative)))
            .unwrap_or_default();
        format!("{}: {} {}{worth}", finding.subject, finding.evidence[0], finding.fix)
    };
    let general = lever
        .figures
        .iter()
        .filter(|figure| figure.of.is_empty())
        .map(|figure| format!("{}: {}.", figure.title, figures.of(figure)));
    let summary = match lever.status {
        Status::NeedsData => Some(format!("It needs {}.", lever.needs.join("; and "))),
        Status::Clear => Some("There is nothing to gain.".to_owned()),
        Status::Findings => (!rest.is_empty())
            .then(|| format!("Also: {}.", some_of(rest.iter().map(|finding| &finding.subject)))),
    };
    page.heading(heading);
    let lines: Vec<String> = found
        .iter()
        .map(line)
        .chain(
            Some(summary.into_iter().chain(general).collect::<Vec<_>>().join(" "))
                .filter(|text| !text.is_empty()),
        )
        .collect();
    page.add(Block::Bullets(lines));
}

pub fn lever_figures(page: &mut Page, report: &Report, figures: &Figures) {
    for lever in &report.levers {
        let tables = figure_tables(&lever.figures, figures);
        if !tables.is_empty() {
            page.heading(format!("{} in figures", capitalised(lever.name.name())));
            tables.into_iter().for_each(|table| page.add(Block::Table(table)));
        }
    }
}
