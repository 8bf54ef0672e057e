//! A tenant's statement. It shows neither what the operator pays nor where the data came from.

use std::collections::BTreeSet;

use gputhrift_billing::known_sum;
use gputhrift_levers::Lever;
use gputhrift_model::words::{grouped, some_of};
use gputhrift_savings::ChecklistAction;

use crate::chargeback::{ChargeLine, QuantityUnit};
use crate::document::Report;
use crate::figures::{Figures, UNKNOWN, day_of, last_day_before, period, starred};
use crate::page::{Block, Page, Table};
use crate::{daily_charts, offenders, report_page as parts, warnings};

pub fn lay_out(report: &Report, figures: &Figures, top: usize) -> Page {
    let lines = &report.chargeback.lines;
    let asked = report.filters.iter().filter_map(|filter| filter.strip_prefix("tenant="));
    let tenants: BTreeSet<&str> =
        if lines.is_empty() { asked.collect() } else { lines.iter().map(|line| line.tenant.as_str()).collect() };
    let mut page = Page::default();
    let month = report.month().map(|month| format!(": {month}")).unwrap_or_default();
    let simulated = if report.simulated { " (simulated fleet)" } else { "" };
    let whose = if tenants.is_empty() { String::new() } else { format!(" for {}", some_of(&tenants)) };
    page.add(Block::Title(format!("GPU statement{whose}{month}{simulated}")));
    let issuer = format!("Issued by {}", report.chargeback.provider);
    page.aside(report.window.iter().map(period).chain([issuer]).collect::<Vec<_>>().join(" · "));
    let filters = report.filters.iter().filter(|filter| !filter.starts_with("tenant="));
    parts::notices(&mut page, report, &filters.cloned().collect::<Vec<_>>());

    if lines.is_empty() {
        page.add(Block::Lead("There are no charges in this period.".to_owned()));
    } else {
        charges(&mut page, report, figures);
    }
    crate::budgets::lay_out(&mut page, report);
    if report.fleet.totals.gpu_hours.capacity > 0.0 {
        usage(&mut page, report, figures);
    }
    offenders::lay_out_hours(&mut page, report, figures, top);
    // The platform team reclaims idle GPUs, but a tenant can release its own.
    let is_own = |action: &&ChecklistAction| tenants.contains(action.owner.as_str()) || action.lever == Lever::Idle;
    let sentence = |action: &ChecklistAction| match &action.subjects[..] {
        [_] => format!("{}.", action.title),
        several => format!("{} ({}).", action.title, some_of(several)),
    };
    let actions = crate::savings_sections::worthwhile_actions(report);
    let advice: Vec<String> = actions.into_iter().filter(is_own).take(top).map(sentence).collect();
    if !advice.is_empty() {
        page.heading("What you can do");
        page.add(Block::Bullets(advice));
    }
    let notes = warnings::for_a_tenant(&report.warnings);
    if !notes.is_empty() {
        page.heading("Notes on the data");
        page.add(Block::Bullets(notes.into_iter().map(|note| note.message).collect()));
    }
    page
}

fn is_assumed(line: &ChargeLine) -> bool {
    line.indicative && line.rate.is_none()
}

/// Joins each payer's shares of the unallocated hours. They are passed on at cost, so beside a rate card their rates
/// would show the operator's margin on each model.
fn with_joined_shares(lines: &[ChargeLine]) -> Vec<ChargeLine> {
    let is_one_share = |a: &ChargeLine, b: &ChargeLine| {
        [a, b].iter().all(|line| line.kind == "unallocated" && line.charge.is_some())
            && (a.month, &a.tenant, &a.cost_centre) == (b.month, &b.tenant, &b.cost_centre)
    };
    let join = |shares: &[ChargeLine]| match shares {
        [line] => line.clone(),
        _ => ChargeLine {
            model: if shares.iter().all(|line| line.model == shares[0].model) {
                shares[0].model.clone()
            } else {
                Some("Several".to_owned())
            },
            cluster: None,
            quantity: shares.iter().map(|line| line.quantity).sum(),
            charge: known_sum(shares.iter().map(|line| line.charge)),
            billed: known_sum(shares.iter().map(|line| line.billed)),
            indicative: shares.iter().any(|line| line.indicative),
            parts: shares.iter().flat_map(|line| line.parts.iter().cloned()).collect(),
            ..shares[0].clone()
        },
    };
    lines.chunk_by(is_one_share).map(join).collect()
}

fn charges(page: &mut Page, report: &Report, figures: &Figures) {
    let all = &report.chargeback.lines;
    let lines = &if report.chargeback.has_rate_card { with_joined_shares(all) } else { all.clone() };
    let total = starred(figures.exact(known_sum(lines.iter().map(|line| line.billed))), lines.iter().any(is_assumed));
    let status = if report.chargeback.is_final() { " The month is closed, so this charge is final." } else { "" };
    page.add(Block::Lead(format!("Your charge is {total}.{status}")));

    let mut titles = vec!["Item", "GPU model", "Days", "Quantity", "Rate", "Charge"];
    let mut rows: Vec<Vec<String>> = Vec::new();
    for line in lines {
        rows.push(vec![
            item(line),
            line.model.clone().unwrap_or("Any".to_owned()),
            days(line),
            grouped(line.quantity, if line.unit == QuantityUnit::MillionTokens { 3 } else { 2 }),
            rate(line, figures),
            starred(figures.exact(line.billed), is_assumed(line)),
        ]);
    }
    // Without these columns, some lines would look like repeats.
    let mut add_if_they_differ = |title, name: fn(&ChargeLine) -> &str| {
        let names: BTreeSet<&str> = lines.iter().map(name).filter(|name| !name.is_empty()).collect();
        if names.len() > 1 {
            titles.insert(1, title);
            for (row, line) in rows.iter_mut().zip(lines) {
                row.insert(1, name(line).to_owned());
            }
        }
    };
    add_if_they_differ("Cluster", |line| line.cluster.as_deref().unwrap_or_default());
    add_if_they_differ("Cost center", |line| line.cost_centre.as_deref().unwrap_or_default());
    add_if_they_differ("Tenant", |line| &line.tenant);
    let mut sum = vec![String::new(); titles.len()];
    sum[0] = "Total".to_owned();
    sum[titles.len() - 1] = total;
    page.add(Block::Table(Table { rows, total: Some(sum), ..Table::new(&titles, titles.len() - 4..titles.len()) }));

    let mut notes = vec!["Each rate is for one unit of its item."];
    if lines.iter().any(|line| line.rate.is_none()) {
        notes.push("A line without a fixed rate shows its average rate.");
    }
    if lines.iter().any(|line| line.kind == "unallocated") {
        notes.push("Unallocated GPU-hours are those that nobody held. The tenants share them.");
    }
    if lines.iter().any(is_assumed) {
        notes.push("* These amounts assume indicative list prices.");
    }
    page.aside(notes.join(" "));
}

/// Statements that earlier versions closed name a rate by its position in the settings.
fn item(line: &ChargeLine) -> String {
    line.description.split(" at rate ").next().unwrap_or_default().to_owned()
}

fn days(line: &ChargeLine) -> String {
    match day_of(&line.from).zip(last_day_before(&line.to)) {
        Some((first, last)) if first < last => format!("{} to {}", first.strftime("%b %-d"), last.day()),
        Some((first, _)) => first.strftime("%b %-d").to_string(),
        None => String::new(),
    }
}

fn rate(line: &ChargeLine, figures: &Figures) -> String {
    if let Some(rate) = line.rate {
        return figures.exact_rate(rate);
    }
    // The parts leave out the hours that have no price.
    let hours = if line.parts.is_empty() { line.quantity } else { line.parts.iter().map(|part| part.quantity).sum() };
    line.charge.map_or(UNKNOWN.to_owned(), |charge| starred(figures.exact_rate(charge / hours), line.indicative))
}

fn usage(page: &mut Page, report: &Report, figures: &Figures) {
    page.heading("Where your hours went");
    if let Some(chart) = daily_charts::hours(report, figures) {
        page.add(Block::Days(vec![chart]));
    }
    page.add(Block::Table(parts::states(&report.fleet.totals, figures).without_column("Cost")));
}
