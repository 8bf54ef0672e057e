//! The charges of a closed month, as the store keeps them.

use std::collections::BTreeSet;

use gputhrift_billing::{LineFilter, View, known_sum};
use gputhrift_ledger::{CardRecord, Filter};
use gputhrift_model::time::Interval;
use serde::{Deserialize, Serialize};

use crate::Report;
use crate::chargeback::{ChargeLine, hides_reservation, round_to_cents, totals};
use crate::focus::ChargePart;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    pub month: Interval,
    pub currency: String,
    has_rate_card: bool,
    has_margin: bool,
    /// Each line with its period and its terms, which are not serialized as a part of the line.
    lines: Vec<(ChargeLine, Interval, String)>,
    /// The parts of each line. Older statements have none.
    #[serde(default)]
    parts: Vec<Vec<ChargePart>>,
}

impl Statement {
    pub fn of(report: &Report, month: Interval) -> Self {
        let chargeback = &report.chargeback;
        Self {
            month,
            currency: report.currency.clone(),
            has_rate_card: chargeback.has_rate_card,
            has_margin: chargeback.margin.is_some(),
            lines: chargeback.lines.iter().map(|line| (line.clone(), line.period, line.terms.clone())).collect(),
            parts: chargeback.lines.iter().map(|line| line.parts.to_vec()).collect(),
        }
    }

    /// The tenant, the cost center and the charge of each line that has one.
    pub fn payers(&self) -> impl Iterator<Item = (&str, &str, f64)> {
        let lines = self.lines.iter().map(|(line, ..)| line);
        lines.filter_map(|line| {
            Some((line.tenant.as_str(), line.cost_centre.as_deref().unwrap_or_default(), line.charge?))
        })
    }

    pub fn charges(&self) -> Option<f64> {
        known_sum(self.lines.iter().map(|(line, ..)| line.charge))
    }

    /// The saved lines, with the cents that they were billed with.
    fn restored_lines(&self) -> Vec<ChargeLine> {
        let restore = |(position, (line, period, terms)): (usize, &(ChargeLine, Interval, String))| ChargeLine {
            month: self.month,
            period: *period,
            terms: terms.clone(),
            parts: self.parts.get(position).cloned().unwrap_or_default().into(),
            is_whole_month: true,
            is_final: true,
            ..line.clone()
        };
        let mut lines: Vec<ChargeLine> = self.lines.iter().enumerate().map(restore).collect();
        round_to_cents(&mut lines);
        lines
    }
}

/// The cluster and the name of each node that the filter names. `None` if it names none, or only some GPUs of one.
fn named_nodes<'a>(view: &View<'a>) -> Option<BTreeSet<(&'a str, &'a str)>> {
    view.filter.nodes.first()?;
    let filter = Filter { nodes: view.filter.nodes.clone(), ..Filter::default() };
    let node = |record: &'a CardRecord| (record.card.cluster.as_str(), record.card.node.as_str());
    let (kept, others): (Vec<_>, Vec<_>) = view.ledger.gpus().partition(|record| filter.keeps_hardware(record));
    let nodes: BTreeSet<_> = kept.into_iter().map(node).collect();
    others.into_iter().all(|record| !nodes.contains(&node(record))).then_some(nodes)
}

/// The part of a saved line that was on these nodes. What the operator paid was not saved by node.
fn on_nodes(mut line: ChargeLine, nodes: &BTreeSet<(&str, &str)>) -> Option<ChargeLine> {
    let all = line.parts.len();
    let cluster = line.cluster.as_deref().unwrap_or_default();
    let kept = line.parts.iter().filter(|part| !part.node.is_empty() && nodes.contains(&(cluster, &part.node)));
    line.parts = kept.cloned().collect();
    if line.parts.is_empty() {
        return None;
    }
    if line.parts.len() < all {
        line.gpu_hours = line.parts.iter().map(|part| part.gpu_hours).sum();
        line.quantity = line.parts.iter().map(|part| part.quantity).sum();
        line.charge = known_sum(line.parts.iter().map(|part| Some(part.charge)));
        line.billed = line.charge.map(|charge| (charge * 100.0).round() / 100.0);
        line.cost = line.charge.filter(|_| line.rate.is_none());
        line.rounded_cost = line.billed.filter(|_| line.rate.is_none());
    }
    Some(line)
}

impl Report {
    /// Replaces the month's lines with the statement's lines, as far as the view's filter keeps them. Returns the total
    /// charge of the statement's lines and then that of the replaced lines, if both are about the same hours.
    pub fn keep(&mut self, name: &str, statement: &Statement, view: &View) -> Option<[Option<f64>; 2]> {
        let (filter, line_filter) = (view.filter, LineFilter::new(view));
        let chargeback = &mut self.chargeback;
        let replaced: Vec<ChargeLine> = chargeback.lines.extract_if(.., |line| line.month == statement.month).collect();
        let mut has_margin = statement.has_margin && (chargeback.lines.is_empty() || chargeback.margin.is_some());
        chargeback.has_rate_card = statement.has_rate_card || chargeback.has_rate_card && !chargeback.lines.is_empty();
        // The notes so far are about the lines that were calculated.
        if chargeback.lines.is_empty() && chargeback.closed_months.is_empty() {
            chargeback.notes.clear();
        }

        let mut kept = statement.restored_lines();
        let hides_a_reservation = kept
            .iter()
            .any(|line| line.kind == "reservation" && hides_reservation(filter, &line.tenant, line.model.is_some()));
        kept.retain(|line| line.is_kept_by(&line_filter));
        let mut applied = Filter {
            tenants: filter.tenants.clone(),
            models: filter.models.clone(),
            clusters: filter.clusters.clone(),
            ..Filter::default()
        };
        if let Some(nodes) = named_nodes(view).filter(|_| !statement.parts.is_empty()) {
            applied.nodes.clone_from(&filter.nodes);
            kept = kept.into_iter().filter_map(|line| on_nodes(line, &nodes)).collect();
            has_margin &= kept.iter().all(|line| line.cost.is_some());
            chargeback.notes.push(format!(
                "The charges of {name} leave out what belongs to no single node: reservations, and shares of the \
                 unallocated cost."
            ));
        } else if hides_a_reservation {
            chargeback.notes.push(format!("Under this filter, the charges of {name} leave out reservations."));
        }
        let applied = applied.conditions();
        let mut ignored = filter.conditions();
        ignored.retain(|condition| !applied.contains(condition));
        if !ignored.is_empty() {
            kept.retain(|line| replaced.iter().any(|own| own.tenant == line.tenant));
            chargeback.notes.push(format!(
                "The closed statement of {name} cannot be narrowed to {}. The charges shown are the closed charges of \
                 each whole tenant concerned. All other figures follow the filter.",
                ignored.join(", ")
            ));
        }
        let wider = ignored.iter().map(|condition| format!("not narrowed to {condition}"));
        for line in &mut kept {
            line.filter = applied.iter().cloned().chain(wider.clone()).collect::<Vec<_>>().join(", ");
        }
        chargeback.unapplied_filters = ignored;

        let sums = [&kept, &replaced].map(|lines| known_sum(lines.iter().map(|line| line.charge)));
        chargeback.lines.extend(kept);
        chargeback.lines.sort_by_key(|line| line.month);
        chargeback.closed_months.push(name.to_owned());
        let totals = totals(&chargeback.lines, has_margin);
        chargeback.revenue = totals.revenue;
        chargeback.margin = totals.margin;
        for tenant in &mut self.tenants {
            tenant.charge = known_sum(chargeback.of_tenant(&tenant.name).map(|line| line.charge));
        }
        line_filter.chooses_whole_lines().then_some(sums)
    }
}
