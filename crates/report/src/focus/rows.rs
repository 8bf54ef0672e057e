//! Turns the chargeback's lines into the rows of the export, in whole cents.

use super::parts::{Category, ChargePart};
use crate::chargeback::{ChargeLine, Chargeback};
use crate::rounding::apportion;

pub struct Row<'a> {
    pub line: &'a ChargeLine,
    pub part: ChargePart,
    pub is_purchase: bool,
    pub unit_price: f64,
    pub billed_cents: i64,
    pub effective_cents: i64,
}

impl<'a> Row<'a> {
    pub fn new(line: &'a ChargeLine, part: ChargePart, cents: i64) -> Self {
        let unit_price = line.rate.unwrap_or(part.charge / part.quantity);
        let is_purchase = line.kind == "reservation";
        Self { line, part, is_purchase, unit_price, billed_cents: cents, effective_cents: cents }
    }
}

/// The rows of a line add up to that line's charge in the chargeback CSV.
pub fn of(chargeback: &Chargeback) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for line in &chargeback.lines {
        let Some(charge) = line.billed else { continue };
        let parts = if line.parts.is_empty() { vec![ChargePart::whole(line)] } else { line.parts.to_vec() };
        let cents = divide((charge * 100.0).round() as i64, parts.iter().map(|part| part.charge).collect());
        rows.extend(parts.into_iter().zip(cents).map(|(part, cents)| Row::new(line, part, cents)));
    }
    for purchase in 0..rows.len() {
        if rows[purchase].is_purchase {
            amortize(&mut rows, purchase);
        }
    }
    rows
}

fn divide(cents: i64, weights: Vec<f64>) -> Vec<i64> {
    let all: f64 = weights.iter().sum();
    let share = |weight: f64| if all > 0.0 { weight / all * cents as f64 } else { 0.0 };
    apportion(&weights.into_iter().map(share).collect::<Vec<_>>(), cents)
}

/// To a tenant, its reservation is a commitment. FOCUS bills that as a purchase, and moves its effective cost to the
/// hours that it covered and to a row for its unused part.
fn amortize(rows: &mut Vec<Row>, purchase: usize) {
    let line = rows[purchase].line;
    let covered_terms = line.terms.replace("reservation", "covered");
    let is_covered = |row: &Row| row.line.month == line.month && row.line.terms == covered_terms;
    let mut covered: Vec<usize> = (0..rows.len()).filter(|&row| is_covered(&rows[row])).collect();
    let unused = line.gpu_hours - covered.iter().map(|&row| rows[row].part.gpu_hours).sum::<f64>();
    if unused > 1e-6 {
        let part = ChargePart { is_unused: true, gpu_hours: unused, quantity: unused, ..ChargePart::default() };
        covered.push(rows.len());
        rows.push(Row { is_purchase: false, unit_price: 0.0, ..Row::new(line, part, 0) });
    }
    let cents = divide(rows[purchase].billed_cents, covered.iter().map(|&row| rows[row].part.gpu_hours).collect());
    for (row, cents) in covered.into_iter().zip(cents) {
        let row = &mut rows[row];
        row.effective_cents = cents;
        row.part.category = Category::Committed;
        row.part.commitment = Some(line.terms.clone());
    }
    rows[purchase].effective_cents = 0;
    rows[purchase].part.commitment = Some(line.terms.clone());
}
