//! The parts of the report's page that only schedulers and billing settings bring.

use std::collections::BTreeSet;

use gputhrift_billing::known_sum;
use gputhrift_model::words::{percent, quantity};

use crate::chargeback::ChargeLine;
use crate::document::Report;
use crate::figures::{Figures, UNKNOWN, starred};
use crate::page::{Block, Page, Table};

/// Shown only when some charge differs from its tenant's cost.
pub fn charges(page: &mut Page, report: &Report, figures: &Figures) {
    let chargeback = &report.chargeback;
    let is_spread =
        chargeback.lines.iter().any(|line| line.kind == "unallocated" && line.tenant != gputhrift_ledger::UNALLOCATED);
    if !chargeback.has_rate_card && !is_spread && chargeback.closed_months.is_empty() {
        return;
    }
    let tenants: BTreeSet<&str> = chargeback.lines.iter().map(|line| line.tenant.as_str()).collect();
    // The lines are in whole cents, so each tenant has the total of its statement.
    let column = |figure: fn(&ChargeLine) -> Option<f64>| {
        let sums: Vec<_> = tenants.iter().map(|tenant| known_sum(chargeback.of_tenant(tenant).map(figure))).collect();
        let total = known_sum(sums.iter().copied());
        (sums, total)
    };
    let ((charges, revenue), (costs, cost)) = (column(|line| line.billed), column(|line| line.rounded_cost));
    let is_indicative = chargeback.lines.iter().any(|line| line.indicative);
    let passes_on_an_assumption = chargeback.lines.iter().any(|line| line.indicative && line.rate.is_none());
    let row = |name: &str, charge: Option<f64>, cost: Option<f64>| {
        let margin = charge.zip(cost).filter(|_| chargeback.margin.is_some()).map(|(charge, cost)| charge - cost);
        let cells = [
            name.to_owned(),
            starred(figures.exact(charge), passes_on_an_assumption),
            starred(figures.exact(cost), is_indicative),
        ];
        cells
            .into_iter()
            .chain(chargeback.has_rate_card.then(|| starred(figures.exact(margin), is_indicative)))
            .collect()
    };
    let titles = &["Tenant", "Charge", "Cost", "Margin"][..if chargeback.has_rate_card { 4 } else { 3 }];
    let mut table = Table::new(titles, 1..titles.len());
    table.rows = tenants
        .iter()
        .zip(charges.into_iter().zip(costs))
        .map(|(tenant, (charge, cost))| row(tenant, charge, cost))
        .collect();
    table.total = Some(row("Total", revenue, cost));
    page.heading("Charges");
    page.add(Block::Table(table));
    page.aside(format!(
        "Unallocated hours are {}. To get every line, use --format csv --table chargeback, or --format focus.",
        chargeback.unallocated
    ));
}

pub fn unplaced_activity(page: &mut Page, report: &Report, top: usize) {
    if report.unplaced.is_empty() {
        return;
    }
    let mut table = Table::new(&["Node", "GPU-hours", "Activity", "Idle", "Dormant", "Stuck"], 1..6);
    for node in report.unplaced.iter().take(top) {
        let hours = &node.gpu_hours;
        let activity =
            hours.useful.map_or(UNKNOWN.to_owned(), |useful| percent(useful / (hours.allocated - hours.unmeasured)));
        table.rows.push(vec![
            node.node.clone(),
            quantity(hours.allocated),
            activity,
            quantity(hours.idle),
            quantity(hours.dormant),
            quantity(hours.stuck),
        ]);
    }
    page.heading("GPUs that could not be matched to a job");
    page.paragraph(
        "On these nodes, it is not known which GPUs each job held. The table shows what all their GPUs did while \
         those jobs ran, including free GPUs. These hours are not added to any figure above.",
    );
    page.add(Block::Table(table));
}

pub fn unavailable(report: &Report) -> Option<String> {
    let gpus: usize = report.unavailable.iter().map(|node| node.gpus).sum();
    let nodes = gputhrift_model::words::some_of(
        report.unavailable.iter().map(|node| format!("{} ({})", node.node, node.reason)),
    );
    (gpus > 0).then(|| format!("When the nodes were listed, {gpus} of the GPUs could not accept new work: {nodes}."))
}
