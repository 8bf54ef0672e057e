//! One report, laid out for each of its readers.

use gputhrift_levers::{Finding, Lever};
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::{count, percent};

use crate::document::Audience;
use crate::document::Report;
use crate::figures::{Figures, UNKNOWN, starred};
use crate::format::Format;
use crate::idle_ratios;
use crate::lever_sections::{self as sections, lever};
use crate::page::{Block, Page, Table};
use crate::report_page::{self as parts, entry};
use crate::savings_sections::{self, how_often, range_and_share};
use crate::scheduler_sections;

pub const FIXES_TITLE: &str = "# Fixes";

/// As many as two printed pages hold.
const ACTIONS: usize = 14;

pub fn lay_out(report: &Report, top: usize, format: Format) -> Page {
    let figures = &Figures::new(&report.currency, &report.fleet.totals);
    let (title, body): (_, fn(&mut Page, &Report, &Figures, usize)) = match report.audience {
        _ if report.fleet.totals.gpu_hours.capacity == 0.0 => return parts::lay_out(report, top),
        Audience::Operator if format != Format::Html => return parts::lay_out(report, top),
        Audience::Operator | Audience::Monthly => ("Monthly GPU report", monthly),
        Audience::Weekly => ("Weekly GPU report", weekly),
        Audience::Daily => ("Daily GPU report", daily),
        Audience::Tenant => ("GPU statement", statement),
    };
    let mut page = parts::titled(title, report);
    body(&mut page, report, figures, top);
    if matches!(report.audience, Audience::Operator | Audience::Monthly) {
        crate::reconciliation::lay_out(&mut page, report, figures);
    }
    parts::warnings(
        &mut page,
        report,
        !matches!(report.audience, Audience::Daily | Audience::Weekly | Audience::Tenant),
    );
    parts::prices_and_sources(&mut page, report, figures);
    page
}

fn change(report: &Report, figures: &Figures) -> String {
    let before = report
        .history
        .as_ref()
        .map(|history| history.previous.as_ref().and_then(|previous| previous.fleet.cost_per_useful_gpu_hour));
    match (before, report.fleet.totals.cost_per_useful_gpu_hour) {
        (Some(Some(before)), Some(now)) if before > 0.0 => {
            format!("{:+.1}% from {}", (now / before - 1.0) * 100.0, figures.rate(before))
        }
        (None, _) if report.sources.is_empty() => String::new(),
        (None, _) => "a trend needs stored history".to_owned(),
        _ => "no earlier period".to_owned(),
    }
}

fn monthly(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let (totals, savings) = (&report.fleet.totals, &report.savings);
    let (hours, star) = (&totals.gpu_hours, |text| starred(text, totals.indicative_gpu_hours > 0.0));
    let measured = |text: String| if hours.useful.is_some() { text } else { UNKNOWN.to_owned() };
    let occupancy = report.fleet.occupancy.map_or(UNKNOWN.to_owned(), percent);
    let saving = |name, estimate: Estimate, share: Estimate| {
        estimate.expected?;
        let range = range_and_share(estimate, share, report.cost_name(), figures);
        Some((name, star(figures.saving(estimate.expected)), range))
    };
    let tiles = [
        Some(("Cost per useful GPU-hour", star(figures.per_useful_hour(totals)), change(report, figures))),
        Some((
            "Cost in this period",
            star(figures.cost(totals.cost)),
            format!("{}, {occupancy} occupied", parts::period_length(report)),
        )),
        Some((
            "Idle GPU-hours",
            measured(figures.hours(hours.idle)),
            format!("{} dormant", measured(figures.hours(hours.dormant))),
        )),
        saving("Cash saving a month", savings.cash, savings.cash_share_of_bill),
        saving("Capacity freed a month", savings.capacity, savings.capacity_share_of_bill),
    ];
    if let Some(headline) = report.what_can_be_cut(figures) {
        page.add(Block::Lead(headline.lead));
    }
    page.add(Block::Tiles(tiles.into_iter().flatten().collect()));
    if !report.actions.is_empty() {
        let line = |action| savings_sections::action_line(action, figures);
        page.heading("Do these first");
        page.add(Block::Bullets(report.actions.iter().take(3).map(line).collect()));
    }
    page.heading("Where the hours went");
    page.add(Block::Table(parts::states(totals, figures)));
    sections::offenders(page, report, figures, 5);
    savings_sections::waterfall(page, report, figures);
    page.add(Block::Break);
    let levers = [
        (Lever::Quantization, "Quantization"),
        (Lever::Autoscaling, "Autoscaling"),
        (Lever::Spot, "Spot"),
        (Lever::PowerCap, "Power"),
        (Lever::Cooling, "Cooling"),
    ];
    for one in levers {
        lever(page, report, figures, one, 2);
    }
    sections::checklist(page, report, figures, ACTIONS);
    let mut note = "The next pages show how each figure was calculated.".to_owned();
    if !report.warnings.is_empty() {
        note += &format!(" They also list {}.", count(report.warnings.len(), "warning"));
    }
    if totals.indicative_gpu_hours > 0.0 {
        note += " A star marks an amount that is based on indicative list prices.";
    }
    page.aside(note);

    page.add(Block::Break);
    crate::causes::lay_out(page, report, figures, top);
    crate::commitments::lay_out(page, report, figures);
    parts::breakdown(page, report, figures, top);
    if let Some(history) = &report.history {
        history.lay_out(page, report, figures, top);
    }
    crate::budgets::lay_out(page, report);
    crate::demand::lay_out(page, report, top);
    crate::outcomes::lay_out(page, report, figures, top);
    crate::tokens::lay_out(page, report, figures, top);
    scheduler_sections::charges(page, report, figures);
    sections::lever_figures(page, report, figures);
    findings_in_full(page, report, figures, top.min(3));
    scheduler_sections::unplaced_activity(page, report, top);
}

/// The largest findings of each lever, in full.
fn findings_in_full(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    for saving in &report.savings.by_lever {
        let shown = if saving.findings > most { format!("the largest {most} of ") } else { String::new() };
        page.heading(format!(
            "{}: {shown}{}",
            crate::page::capitalized(saving.lever.name()),
            count(saving.findings, "finding")
        ));
        for finding in report
            .findings
            .iter()
            .filter(|finding| finding.lever == saving.lever && !finding.is_a_suspicion())
            .take(most)
        {
            let mut block = entry(finding, true);
            if let Block::Entry { lines, .. } = &mut block {
                let (money, kind) = (finding.monthly_saving, finding.kind.name());
                lines.insert(
                    0,
                    (
                        "Saves",
                        format!(
                            "{} of {kind} {} ({}).",
                            starred(figures.saving(money.expected), finding.indicative),
                            how_often(finding),
                            figures.saving_range(money)
                        ),
                    ),
                );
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

fn statement(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let lines = &report.chargeback.lines;
    let total = gputhrift_billing::known_sum(lines.iter().map(|line| line.charge));
    let cents = crate::rounding::apportion(
        &lines.iter().map(|line| line.charge.unwrap_or(0.0) * 100.0).collect::<Vec<_>>(),
        (total.unwrap_or(0.0) * 100.0).round() as i64,
    );
    let is_assumed = |line: &crate::chargeback::ChargeLine| line.indicative && line.rate.is_none();
    let sum = starred(figures.exact(total), lines.iter().any(is_assumed));
    page.add(Block::Lead(format!("Your charge is {sum}.")));
    let mut table = Table::new(&["From", "Item", "Quantity", "Rate", "Charge"], 2..5);
    for (line, cents) in lines.iter().zip(cents) {
        let (rate, charge) =
            (line.rate.map(|rate| figures.exact_rate(rate)), figures.exact(line.charge.map(|_| cents as f64 / 100.0)));
        table.rows.push(vec![
            line.from.chars().take(10).collect(),
            line.description.clone(),
            figures.hours(line.quantity),
            rate.unwrap_or("at cost".to_owned()),
            starred(charge, is_assumed(line)),
        ]);
    }
    table.total = Some(vec!["Total".to_owned(), String::new(), String::new(), String::new(), sum]);
    page.add(Block::Table(table));
    crate::budgets::lay_out(page, report);
    page.heading("Where your hours went");
    page.add(Block::Table(parts::states(&report.fleet.totals, figures)));
    sections::offenders(page, report, figures, top);
    sections::checklist(page, report, figures, top);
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
        sections::checklist(&mut page, self, &figures, usize::MAX);
        savings_sections::basis_note(&mut page, self);
        findings_in_full(&mut page, self, &figures, usize::MAX);
        page.markdown()
    }
}
