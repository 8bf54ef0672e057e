//! One report, laid out for each of its readers.

use gputhrift_levers::{Finding, Lever};
use gputhrift_model::words::count;

use crate::document::Audience;
use crate::document::Report;
use crate::figures::Figures;
use crate::format::Format;
use crate::idle_ratios;
use crate::lever_sections::{self as sections, lever};
use crate::page::{Block, Page, Table};
use crate::report_page::{self as parts, entry};
use crate::savings_sections;

pub const FIXES_TITLE: &str = "# Fixes";

pub fn lay_out(report: &Report, audience: Audience, top: usize, format: Format) -> Page {
    let figures = &Figures::new(&report.currency, &report.fleet.totals);
    let (title, body): (_, fn(&mut Page, &Report, &Figures, usize)) = match audience {
        Audience::Tenant => return crate::statement_page::lay_out(report, figures, top),
        _ if report.fleet.totals.gpu_hours.capacity == 0.0 => return parts::lay_out(report, top),
        Audience::Operator if format != Format::Html => return parts::lay_out(report, top),
        Audience::Operator | Audience::Monthly => return crate::monthly::lay_out(report, figures, top),
        Audience::Weekly => ("Weekly GPU report", weekly),
        Audience::Daily => ("Daily GPU report", daily),
    };
    let mut page = parts::titled(title, report);
    body(&mut page, report, figures, top);
    parts::warnings(&mut page, report, false);
    parts::prices_and_sources(&mut page, report, figures);
    page
}

/// Every finding, by lever.
fn findings_in_full(page: &mut Page, report: &Report, figures: &Figures) {
    for saving in &report.savings.by_lever {
        let name = crate::page::capitalized(saving.lever.name());
        page.heading(format!("{name}: {}", count(saving.findings, "finding")));
        for finding in report.findings.iter().filter(|one| one.lever == saving.lever && !one.is_a_suspicion()) {
            let mut block = entry(finding, true);
            if let Block::Entry { lines, .. } = &mut block {
                lines.insert(0, ("Saves", savings_sections::saving_of(finding, figures)));
            }
            page.add(block);
        }
    }
}

fn daily(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let (by, rows) = (&report.breakdown.by, &report.breakdown.rows);
    let rows = rows
        .iter()
        .map(|row| (by.iter().map(|name| row.key[name].as_str()).collect::<Vec<_>>().join(", "), &row.totals));
    page.heading(format!("Idle and stuck hours by {}", by.join(" and ")));
    idle_ratios::lay_out(page, &crate::page::capitalized(&by.join(", ")), rows, figures, top.saturating_mul(5));
    sections::offenders(page, report, figures, top);
}

fn weekly(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    crate::budgets::lay_out(page, report);
    page.heading("Idle ratio by tenant");
    let rows = report.tenants.iter().map(|tenant| (tenant.name.clone(), &tenant.totals));
    idle_ratios::lay_out(page, "Tenant", rows, figures, usize::MAX);
    sections::offenders(page, report, figures, top);
    let levers = [
        (Lever::Spot, "Spot and reserved"),
        (Lever::Quantization, "FP8 and INT8 candidates"),
        (Lever::Autoscaling, "Over-replicated deployments"),
    ];
    for one in levers {
        lever(page, report, figures, one, top);
    }
    savings_sections::basis_note(page, report);
}

impl Report {
    /// The index of a folder of fixes, in Markdown: its files, the findings that got none, and then every finding.
    pub fn fixes(&self, files: &[(&str, &str)], left_out: &[(&Finding, String)]) -> String {
        let (mut page, figures) = (Page::default(), Figures::new(&self.currency, &self.fleet.totals));
        page.add(Block::Title(FIXES_TITLE.trim_start_matches("# ").to_owned()));
        page.paragraph("Nothing here has been applied. Read each file before you use it.");
        page.paragraph(
            "Run a script in this table with the argument check to see what it would change, and with undo to \
             reverse it.",
        );
        let rows = files.iter().map(|&(name, purpose)| vec![name.to_owned(), purpose.to_owned()]).collect();
        page.add(Block::Table(Table { rows, ..Table::new(&["File", "Purpose"], 2..2) }));
        if !left_out.is_empty() {
            page.heading("Left out");
            page.paragraph("No file was written for these findings.");
            let mut table = Table::new(&["Lever", "Subject", "Tenant", "Reason"], 4..4);
            for (finding, reason) in left_out {
                let cells = [finding.lever.name(), &finding.subject, &finding.tenant, reason];
                table.rows.push(cells.map(str::to_owned).into());
            }
            page.add(Block::Table(table));
        }
        sections::checklist(&mut page, &Vec::from_iter(&self.actions), &figures, usize::MAX);
        savings_sections::basis_note(&mut page, self);
        findings_in_full(&mut page, self, &figures);
        page.markdown()
    }
}
