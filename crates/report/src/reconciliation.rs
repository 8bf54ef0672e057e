//! An imported bill beside the ledger, as it is published and as a page shows it.

use std::cmp::Reverse;
use std::sync::Arc;

use gputhrift_billing::{Charge, DifferenceKind, ENOUGH_FROM_A_BILL, Payment, View};
use gputhrift_ledger::Filter;
use gputhrift_levers::Finding;
use gputhrift_model::finding::{Estimate, HOURS_PER_MONTH};
use gputhrift_model::time;
use gputhrift_model::words::some_of;
use schemars::JsonSchema;
use serde::Serialize;

use crate::document::Report;
use crate::figures::{Figures, UNKNOWN, minute};
use crate::headline::billed_share;
use crate::page::{Block, Page, Table};
use crate::rounding::apportion;
use crate::totals::rfc3339;

pub const TITLE: &str = "The bill beside the ledger";
/// An autoscaled fleet has thousands of nodes in a month.
const MOST_NAMES: usize = 50;

/// `ledger` and the `amount` of every difference add up to `billed`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Reconciliation {
    /// Start of the part of the window that the bill covers.
    pub from: String,
    /// End of the part of the window that the bill covers.
    pub to: String,
    /// The amortized cost of the bill's GPU rows in the window.
    pub billed: f64,
    /// The cost of the GPUs that the telemetry and the schedulers show, and of the commitments in the settings.
    pub ledger: f64,
    pub differences: Vec<Difference>,
    /// `billed`, scaled from the time that the bill covers to a month of 730 hours.
    pub monthly_billed: f64,
    /// The part of `savings.cash` that would leave this bill. The rest is electricity and storage. Null if the bill
    /// prices less than 90% of the rented GPUs' cost in the time that it covers.
    pub monthly_cash: Estimate,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Difference {
    pub kind: DifferenceKind,
    /// Positive if the bill is higher than the ledger for this reason, and negative if it is lower.
    pub amount: f64,
    pub gpu_hours: f64,
    /// The part of `gpu_hours` that has no price, and so is not in `amount`.
    pub unpriced_gpu_hours: f64,
    /// Whether `fleet.cost` includes these GPU-hours.
    pub in_fleet_cost: bool,
    /// How many nodes, instances or commitments have this difference.
    pub count: usize,
    /// Up to 50 of their names, largest amount first.
    pub names: Vec<String>,
}

fn title(difference: &Difference) -> &'static str {
    match difference.kind {
        DifferenceKind::UnusedCommitment if !difference.in_fleet_cost => "Other unused commitment",
        DifferenceKind::UnusedCommitment => "Unused commitment",
        DifferenceKind::BootTime => "Boot and shutdown time",
        DifferenceKind::NeverJoined => "Nodes that never joined",
        DifferenceKind::Unmatched => "Unmatched instances",
        DifferenceKind::NoResourceId => "Rows without a resource id",
        DifferenceKind::NotAmortized => "Hours that are not amortized",
        DifferenceKind::Adjustment => "Other discounts and corrections",
        DifferenceKind::NotInBill => "Nodes without a billed price",
        DifferenceKind::OutsideBill => "Time that the bill does not cover",
        DifferenceKind::ConfiguredCommitment => "Unused commitment from the settings",
        DifferenceKind::WindowEdge => "Rows that the window cuts",
        DifferenceKind::Rounding => "Rounding of hourly rates",
    }
}

impl Reconciliation {
    /// A bill is about the whole fleet, so there is none under a filter.
    pub(crate) fn new(view: &View, findings: &[Arc<Finding>]) -> Option<Self> {
        if *view.filter != Filter::default() {
            return None;
        }
        let exact = view.reconciliation()?;
        let covered = exact.covered.hull()?;
        let differences = exact.differences.0.into_iter().map(|((kind, in_fleet_cost), difference)| {
            let mut names: Vec<_> = difference.by_name.into_iter().collect();
            names.sort_by_key(|(_, money)| Reverse(money.as_weight().abs()));
            Difference {
                kind,
                amount: difference.money.amount(),
                gpu_hours: difference.time.hours(),
                unpriced_gpu_hours: difference.unpriced.hours(),
                in_fleet_cost,
                count: names.len(),
                names: names.into_iter().take(MOST_NAMES).map(|(name, _)| name).collect(),
            }
        });
        let is_rent = |slot, charge: &Charge| charge.payment != Payment::Owned && exact.covered.contains(slot);
        let is_all_rent = billed_share(view, is_rent) >= Some(ENOUGH_FROM_A_BILL);
        let rent = findings.iter().filter(|finding| is_all_rent && finding.saves_rent);
        Some(Self {
            from: rfc3339(covered.start, view.zone),
            to: rfc3339(covered.end, view.zone),
            billed: exact.billed.amount(),
            ledger: exact.ledger.amount(),
            differences: differences.collect(),
            monthly_billed: exact.billed.amount() * HOURS_PER_MONTH / time::hours(exact.covered.length()),
            monthly_cash: rent.map(|finding| finding.monthly_cash).fold(Estimate::default(), Estimate::plus),
        })
    }

    pub fn summary(&self, figures: &Figures) -> String {
        format!(
            "The bill charges {} for GPUs from {} to {}, at amortized cost.",
            figures.cost(Some(self.billed)),
            minute(&self.from),
            minute(&self.to)
        )
    }

    /// The ledger and each difference, in units of the last digit shown. They add up to the bill.
    fn rounded(&self, figures: &Figures) -> (Vec<i64>, i64) {
        let amounts = [self.ledger].into_iter().chain(self.differences.iter().map(|difference| difference.amount));
        let scaled: Vec<f64> = amounts.map(|amount| amount * figures.money_scale()).collect();
        let total = (self.billed * figures.money_scale()).round() as i64;
        // Some amounts are negative, so only what lies above each one's floor is shared out.
        let floors: Vec<i64> = scaled.iter().map(|value| value.floor() as i64).collect();
        let rests: Vec<f64> = scaled.iter().map(|value| value - value.floor()).collect();
        let raised = apportion(&rests, total - floors.iter().sum::<i64>());
        (floors.iter().zip(raised).map(|(floor, raised)| floor + raised).collect(), total)
    }

    pub fn table(&self, figures: &Figures) -> Table {
        let (units, total) = self.rounded(figures);
        let mut table = Table::new(&["Part", "GPU-hours", "Amount", "Mainly from"], 1..3);
        let sum =
            |name: &str, units| vec![name.to_owned(), String::new(), figures.cost_units(Some(units)), String::new()];
        table.rows.push(sum("The ledger", units[0]));
        for (difference, &units) in self.differences.iter().zip(&units[1..]) {
            if units == 0 && difference.gpu_hours == 0.0 {
                continue;
            }
            let amount = match units {
                0 if difference.unpriced_gpu_hours > 0.0 => UNKNOWN.to_owned(),
                1.. => format!("+{}", figures.cost_units(Some(units))),
                _ => figures.cost_units(Some(units)),
            };
            let hours = if difference.gpu_hours > 0.0 { figures.hours(difference.gpu_hours) } else { String::new() };
            // The names that were not kept are only counted.
            let names = difference.names.iter().map(String::as_str).chain(std::iter::repeat("")).take(difference.count);
            table.rows.push(vec![title(difference).to_owned(), hours, amount, some_of(names)]);
        }
        table.total = Some(sum("The bill", total));
        table
    }

    /// Says how the table relates to the fleet's cost.
    pub fn notes(&self, figures: &Figures) -> Vec<String> {
        let (units, _) = self.rounded(figures);
        let shown = || self.differences.iter().zip(&units[1..]).filter(|(_, units)| **units != 0);
        let list = |is_listed: fn(&Difference) -> bool| {
            let listed = shown().filter(|(difference, _)| is_listed(difference));
            listed.map(|(difference, _)| title(difference).to_lowercase()).collect::<Vec<_>>().join(", ")
        };
        let sentences = [
            (
                "The fleet's cost includes these parts of the bill, as unallocated hours",
                list(|one| one.in_fleet_cost && one.amount > 0.0),
            ),
            (
                "The settings or indicative prices give the cost of these parts",
                list(|one| one.in_fleet_cost && one.amount < 0.0),
            ),
            (
                "The fleet's cost leaves out these parts of the bill",
                list(|one| {
                    !one.in_fleet_cost && ![DifferenceKind::Rounding, DifferenceKind::WindowEdge].contains(&one.kind)
                }),
            ),
            (
                "A daily row does not say when its instance ran, so use whole days in UTC to avoid this difference",
                list(|one| one.kind == DifferenceKind::WindowEdge),
            ),
        ];
        let mut notes =
            vec!["The ledger is the cost of the GPUs that the telemetry and the schedulers show.".to_owned()];
        notes.extend(
            sentences
                .into_iter()
                .filter(|(_, parts)| !parts.is_empty())
                .map(|(start, parts)| format!("{start}: {parts}.")),
        );
        notes
    }
}

pub(crate) fn lay_out(page: &mut Page, report: &Report, figures: &Figures) {
    let Some(reconciliation) = &report.reconciliation else { return };
    page.heading(TITLE);
    page.paragraph(reconciliation.summary(figures));
    page.add(Block::Table(reconciliation.table(figures)));
    page.aside(reconciliation.notes(figures).join(" "));
}
