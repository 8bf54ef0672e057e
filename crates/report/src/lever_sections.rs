//! The parts of a page that come from the levers: the checklist, the offenders, and each lever's figures.

use std::sync::Arc;

use gputhrift_levers::{Finding, Lever, Status};
use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::{count, some_of};
use gputhrift_savings::ChecklistAction;

use crate::document::Report;
use crate::figures::money;
use crate::figures::{Figures, starred};
use crate::page::{Block, Page, Table, capitalized};
use crate::savings_sections::{how_often, shows};

pub fn checklist(page: &mut Page, actions: &[&ChecklistAction], figures: &Figures, most: usize) {
    if actions.is_empty() {
        return;
    }
    let shown =
        |amount: Option<f64>, is_indicative| money(figures, amount.filter(|&amount| shows(amount)), is_indicative);
    let mut table = Table::new(&["Action", "Owner", "Effort", "Risk", "Cash a month", "Capacity a month"], 4..6);
    for action in actions.iter().take(most) {
        let words = [
            format!("☐ {}{}", action.title, if action.one_off { " (saves only once)" } else { "" }),
            action.owner.clone(),
            action.effort.name().to_owned(),
            action.risk.name().to_owned(),
        ];
        table.rows.push(
            words
                .into_iter()
                .chain([action.cash, action.capacity].map(|saving| shown(saving.expected, action.indicative)))
                .collect(),
        );
    }
    if let Some(rest) = actions.get(most..).filter(|rest| !rest.is_empty()) {
        let sum = |of: fn(&ChecklistAction) -> Estimate| {
            rest.iter().copied().map(of).fold(Estimate::default(), Estimate::plus).expected
        };
        let sums = [sum(|action| action.cash), sum(|action| action.capacity)]
            .map(|sum| shown(sum, rest.iter().any(|action| action.indicative)));
        table.rows.push(
            [format!("({})", count(rest.len(), "smaller action")), String::new(), String::new(), String::new()]
                .into_iter()
                .chain(sums)
                .collect(),
        );
    }
    page.heading("Checklist");
    page.add(Block::Table(table));
}

pub fn offenders(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    let mut table =
        Table::new(&["Workload", "Tenant", "User", "Dormant or stuck GPU-hours", "Cost in this period"], 3..5);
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
        for figure in row.iter() {
            if !titles.contains(&figure.title) {
                titles.push(figure.title);
            }
        }
        rows.push(row);
    }
    let table = |(titles, rows): (Vec<&str>, Vec<&[Figure]>)| {
        let cell = |row: &[Figure], title: &str| {
            row.iter().find(|figure| figure.title == title).map(|figure| figures.of(figure)).unwrap_or_default()
        };
        let rows = rows
            .into_iter()
            .map(|row| [row[0].of.clone()].into_iter().chain(titles.iter().map(|title| cell(row, title))).collect());
        Table { rows: rows.collect(), ..Table::new(&[&[""], &titles[..]].concat(), 1..titles.len() + 1) }
    };
    tables.into_iter().map(table).collect()
}

/// What it found, in a few sentences, and its figures in up to so many rows.
pub fn lever(page: &mut Page, report: &Report, figures: &Figures, (name, heading): (Lever, &str), most: usize) {
    let Some(lever) = report.levers.iter().find(|lever| lever.name == name) else { return };
    let mut found: Vec<&Finding> =
        report.findings.iter().map(Arc::as_ref).filter(|finding| finding.lever == name).collect();
    let rest = found.split_off(found.len().min(most));
    let line = |finding: &&Finding| {
        let saving = finding.monthly_saving.expected.filter(|&saving| shows(saving));
        let worth = saving
            .map(|_| {
                format!(
                    " {} of {} {}.",
                    money(figures, saving, finding.indicative),
                    finding.kind.name(),
                    how_often(finding)
                )
            })
            .unwrap_or_default();
        let text = finding.text();
        format!("{}: {} {}{worth}", finding.subject, text.evidence[0], text.fix)
    };
    let general = lever
        .figures
        .iter()
        .filter(|figure| figure.of.is_empty())
        .map(|figure| format!("{}: {}.", figure.title, figures.of(figure)));
    let summary = match lever.status {
        Status::NeedsData => Some(format!("It needs {}.", lever.needs.join("; and "))),
        Status::Clear => Some("There is nothing to gain.".to_owned()),
        Status::Findings => {
            (!rest.is_empty()).then(|| format!("Also: {}.", some_of(rest.iter().map(|finding| &finding.subject))))
        }
    };
    page.heading(heading);
    let lines: Vec<String> = found
        .iter()
        .map(line)
        .chain(Some(summary.into_iter().chain(general).collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty()))
        .collect();
    page.add(Block::Bullets(lines));
}

pub fn lever_figures(page: &mut Page, report: &Report, figures: &Figures) {
    for lever in &report.levers {
        // A figure that is unknown for everything would be an empty column. An unknown payback time means "never".
        let is_known = |figure: &&Figure| {
            figure.unit == Unit::Months
                || lever.figures.iter().any(|one| one.name == figure.name && one.value.is_some())
        };
        let tables = figure_tables(&lever.figures.iter().filter(is_known).cloned().collect::<Vec<_>>(), figures);
        if !tables.is_empty() {
            page.heading(format!("{} in figures", capitalized(lever.name.name())));
            for table in tables {
                page.add(Block::Table(table));
            }
        }
    }
}
