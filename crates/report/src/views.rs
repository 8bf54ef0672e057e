//! One report, laid out for each of its readers.

use gputhrift_model::finding::Lever;
use gputhrift_model::words::{count, percent};

use crate::document::{Report, Totals};
use crate::figures::{Figures, UNKNOWN, starred};
use crate::lever_sections::{self as sections, lever};
use crate::page::{Block, Page, Table};
use crate::report_page::{self as parts, entry};
use crate::{Format, scheduler_sections};

pub const FIXES_TITLE: &str = "# Fixes";

/// As many as two printed pages hold.
const ACTIONS: usize = 14;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audience {
    /// All of it; as HTML, the monthly pages first.
    #[default]
    Operator,
    Monthly,
    Weekly,
    Daily,
    /// One tenant's statement.
    Tenant,
}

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
    parts::unseen(
        &mut page,
        report,
        !matches!(report.audience, Audience::Daily | Audience::Weekly | Audience::Tenant),
    );
    parts::basis(&mut page, report, figures);
    page
}

fn change(report: &Report, figures: &Figures) -> String {
    let before = report.history.as_ref().map(|history| {
        history.previous.as_ref().and_then(|previous| previous.fleet.cost_per_useful_gpu_hour)
    });
    match (before, report.fleet.totals.cost_per_useful_gpu_hour) {
        (Some(Some(before)), Some(now)) if before > 0.0 => {
            format!("{:+.1}% from {}", (now / before - 1.0) * 100.0, figures.rate(before))
        }
        (None, _) if report.sources.is_empty() => String::new(),
        (None, _) => "its change needs a store".to_owned(),
        _ => "no period before".to_owned(),
    }
}

fn monthly(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let (totals, savings) = (&report.fleet.totals, &report.savings);
    let (hours, star) = (&totals.gpu_hours, |text| starred(text, totals.indicative_gpu_hours > 0.0));
    let measured = |text: String| if hours.useful.is_some() { text } else { UNKNOWN.to_owned() };
    let occupancy = report.fleet.occupancy.map_or(UNKNOWN.to_owned(), percent);
    let saving = |name, estimate: gputhrift_model::finding::Estimate| {
        estimate
            .expected
            .map(|_| (name, star(figures.saving(estimate.expected)), figures.saving_range(estimate)))
    };
    let tiles = [
        Some(("Per useful GPU-hour", star(figures.per_useful_hour(totals)), change(report, figures))),
        Some(("Cost", star(figures.cost(totals.cost)), format!("{occupancy} occupied"))),
        Some((
            "Idle GPU-hours",
            measured(figures.hours(hours.idle)),
            format!("{} dormant", measured(figures.hours(hours.dormant))),
        )),
        saving("Cash to save a month", savings.cash),
        saving("Capacity to free", savings.capacity),
    ];
    page.add(Block::Tiles(tiles.into_iter().flatten().collect()));
    if !report.actions.is_empty() {
        let line = |action: &crate::actions::Action| {
            let worth =
                starred(figures.saving(action.cash.plus(action.capacity).expected), action.indicative);
            format!("{} ({}): {worth} a month.", action.title, action.owner)
        };
        page.heading("Do these first");
        page.add(Block::Bullets(report.actions.iter().take(3).map(line).collect()));
    }
    page.heading("Where the hours went");
    page.add(Block::Table(parts::states(totals, figures)));
    sections::offenders(page, report, figures, 5);
    sections::waterfall(page, report, figures);
    page.add(Block::Break);
    let levers = [
        (Lever::Quantization, "Quantization"),
        (Lever::Autoscaling, "Autoscaling"),
        (Lever::Spot, "Spot"),
        (Lever::PowerCap, "Power"),
        (Lever::Cooling, "Cooling"),
    ];
    levers.into_iter().for_each(|one| lever(page, report, figures, one, 2));
    sections::checklist(page, report, figures, ACTIONS);
    let caveats = (!report.warnings.is_empty())
        .then(|| format!("See {} under What could not be seen.", count(report.warnings.len(), "caveat")));
    let star_note = (totals.indicative_gpu_hours > 0.0)
        .then(|| "A star marks money that rests on indicative list prices.".to_owned());
    page.aside(
        ["The detail that follows has the working.".to_owned()]
            .into_iter()
            .chain(caveats)
            .chain(star_note)
            .collect::<Vec<_>>()
            .join(" "),
    );

    page.add(Block::Break);
    parts::breakdown(page, report, figures, top);
    report.history.iter().for_each(|history| history.lay_out(page, report, figures, top));
    scheduler_sections::charges(page, report, figures);
    sections::lever_figures(page, report, figures);
    working(page, report, figures, top.min(3));
    scheduler_sections::beside_the_ledger(page, report, top);
}

/// The largest findings of each lever, in full.
fn working(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    for saving in &report.savings.by_lever {
        let shown = if saving.findings > most { format!("the largest {most} of ") } else { String::new() };
        page.heading(format!(
            "{}: {shown}{}",
            crate::page::capitalised(saving.lever.name()),
            count(saving.findings, "finding")
        ));
        for finding in report
            .findings
            .iter()
            .filter(|finding| finding.lever == saving.lever && finding.pattern != "suspect")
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
                            "{} of {kind} a month ({}).",
                            starred(figures.saving(money.expected), finding.indicative),
                            figures.saving_range(money)
                        ),
                    ),
                );
            }
            page.add(block);
        }
    }
}

/// Most idle first.
fn idleness<'a>(
    who: &str,
    rows: impl Iterator<Item = (String, &'a Totals)>,
    figures: &Figures,
    most: usize,
) -> Table {
    let mut rows: Vec<_> = rows.filter(|(_, totals)| totals.gpu_hours.allocated > 0.0).collect();
    rows.sort_by(|a, b| b.1.gpu_hours.idle.total_cmp(&a.1.gpu_hours.idle));
    let mut table = Table::new(&[who, "GPU-hours", "Idle", "Dormant", "Idle cost", "Idle ratio"], 1..6);
    for (name, totals) in rows.into_iter().take(most) {
        let hours = &totals.gpu_hours;
        let ratio = hours.useful.map(|_| hours.idle / (hours.allocated - hours.unmeasured));
        let judged = [
            figures.hours(hours.idle),
            figures.hours(hours.dormant),
            starred(figures.cost(totals.cost_by_state.idle), totals.indicative_gpu_hours > 0.0),
            percent(ratio.unwrap_or(0.0)),
        ];
        table.rows.push(
            [name, figures.hours(hours.allocated)]
                .into_iter()
                .chain(judged.map(|cell| ratio.map_or(UNKNOWN.to_owned(), |_| cell)))
                .collect(),
        );
        table.bars.push(0.0..ratio.unwrap_or(0.0));
    }
    table
}

fn daily(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let (by, rows) = (&report.breakdown.by, &report.breakdown.rows);
    let rows = rows.iter().map(|row| {
        (by.iter().map(|name| row.key[name].as_str()).collect::<Vec<_>>().join(", "), &row.totals)
    });
    page.heading(format!("Idle hours by {}", by.join(" and ")));
    page.add(Block::Table(idleness(
        &crate::page::capitalised(&by.join(", ")),
        rows,
        figures,
        top.saturating_mul(5),
    )));
    sections::offenders(page, report, figures, top);
}

fn weekly(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    page.heading("Idle ratio by tenant");
    page.add(Block::Table(idleness(
        "Tenant",
        report.tenants.iter().map(|tenant| (tenant.name.clone(), &tenant.totals)),
        figures,
        usize::MAX,
    )));
    sections::offenders(page, report, figures, top);
    let levers = [
        (Lever::Spot, "Spot and reserved"),
        (Lever::Quantization, "FP8 and INT8 candidates"),
        (Lever::Autoscaling, "Over-replicated deployments"),
    ];
    levers.into_iter().for_each(|one| lever(page, report, figures, one, top));
}

fn statement(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let lines = &report.chargeback.lines;
    let total = crate::chargeback::known_sum(lines.iter().map(|line| line.charge));
    let cents = crate::rounding::apportion(
        &lines.iter().map(|line| line.charge.unwrap_or(0.0) * 100.0).collect::<Vec<_>>(),
        (total.unwrap_or(0.0) * 100.0).round() as i64,
    );
    let is_assumed = |line: &crate::chargeback::ChargeLine| line.indicative && line.rate.is_none();
    let sum = starred(figures.exact(total), lines.iter().any(is_assumed));
    page.add(Block::Lead(format!("Your charge is {sum}.")));
    let mut table = Table::new(&["From", "Item", "Quantity", "Rate", "Charge"], 2..5);
    for (line, cents) in lines.iter().zip(cents) {
        let (rate, charge) = (
            line.rate.map(|rate| figures.exact_rate(rate)),
            figures.exact(line.charge.map(|_| cents as f64 / 100.0)),
        );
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
    page.heading("Where your hours went");
    page.add(Block::Table(parts::states(&report.fleet.totals, figures)));
    sections::offenders(page, report, figures, top);
    sections::checklist(page, report, figures, top);
}

impl Report {
    /// Every finding in Markdown, after a list of these files and their purposes.
    pub fn fixes(&self, files: &[(&str, &str)]) -> String {
        let (mut page, figures) = (Page::default(), Figures::new(&self.currency, &self.fleet.totals));
        page.add(Block::Title(FIXES_TITLE.trim_start_matches("# ").to_owned()));
        page.paragraph("Nothing here has been applied. Read each file before you use it.");
        let rows = files.iter().map(|&(name, purpose)| vec![name.to_owned(), purpose.to_owned()]).collect();
        page.add(Block::Table(Table { rows, ..Table::new(&["File", "Use"], 2..2) }));
        sections::checklist(&mut page, self, &figures, usize::MAX);
        working(&mut page, self, &figures, usize::MAX);
        page.markdown()
    }
}
