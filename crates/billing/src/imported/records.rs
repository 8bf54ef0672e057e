//! Turns the nodes' costs into rates, and their added time into records of the ledger.

use std::sync::Arc;

use gputhrift_ledger::{Calendar, CardHour, CardRecord, Ledger, Listing};
use gputhrift_model::roster::CapacityType;
use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::{GpuTime, Money, Share};

use super::fleet::Node;
use super::{BillTotals, BilledHour, BilledNode, BilledRates};
use crate::reconciliation::DifferenceKind;

pub fn publish(
    nodes: Vec<Node>,
    mut totals: BillTotals,
    ledger: &mut Ledger,
    calendar: &Calendar,
    window: Interval,
) -> BilledRates {
    let mut rates = BilledRates::default();
    for node in nodes {
        let Some(item) = node.item else { continue };
        let template = CardRecord {
            card: node.card.clone(),
            model: node.model.clone(),
            listing: node.listing.unwrap_or(Listing::Billed),
            size: Share::WHOLE,
            ..CardRecord::default()
        };
        let mut hours: Vec<BilledHour> = Vec::new();
        for (&slot, hour) in &node.hours {
            let Some(cost) = hour.cost else { continue };
            if cost < Money::ZERO {
                totals.left_out.add(DifferenceKind::Adjustment, false, &node.card.node, GpuTime::ZERO, cost);
            }
            let main = hour.main.map_or(item, |(_, main)| main);
            let paid = main.paid.unwrap_or(CapacityType::OnDemand);
            let same = hours.last().and_then(|last| last.commitment.clone()).filter(|id| **id == main.commitment);
            let commitment =
                same.or_else(|| (!main.commitment.is_empty()).then(|| Arc::from(main.commitment.as_str())));
            hours.push(BilledHour { slot, rate: cost.per(hour.shown + hour.added), paid, commitment });
        }
        ledger.cards.extend(added_records(&node, &template, calendar, window));
        let billed = BilledNode {
            resource_id: item.resource_id.clone(),
            provider: item.account.provider.clone(),
            instance_type: item.instance_type.clone(),
            region: item.region.clone(),
            has_joined: !node.present.is_empty(),
            hours,
        };
        rates.nodes.entry(node.card.node).or_default().insert(node.card.cluster, billed);
    }
    BilledRates { totals: Some(totals), ..rates }
}

/// One record for each of a node's GPUs, with equal parts of its added time. A commitment has a single record.
fn added_records(node: &Node, template: &CardRecord, calendar: &Calendar, window: Interval) -> Vec<CardRecord> {
    let count = i128::from(node.gpus.max(1));
    let mut first = template.clone();
    let mut totals = Vec::new();
    for (&slot, hour) in node.hours.iter().filter(|(_, hour)| hour.added > GpuTime::ZERO) {
        let time = calendar.slot_at(slot).intersect(window).unwrap_or_default();
        let length =
            (hour.added.0 / count / i128::from(Share::WHOLE.0)).clamp(1, time.length().max(1).into()) as Millis;
        for interval in absence(&node.present, time, length) {
            first.present.push(interval);
        }
        totals.push((slot, length as u32, hour.added));
    }
    if totals.is_empty() {
        return Vec::new();
    }
    let record = |number: i128| {
        let hour = |&(slot, present, total): &(Millis, u32, GpuTime)| CardHour {
            slot,
            present,
            unallocated: GpuTime((total.0 + number) / count),
            ..CardHour::default()
        };
        let card = Card { index: format!("billed-{number}"), ..first.card.clone() };
        CardRecord { card, hours: totals.iter().map(hour).collect(), ..first.clone() }
    };
    (0..count).map(record).collect()
}

/// Some of `slot` that is `length` long, and in which the node was not present if that is possible.
fn absence(present: &IntervalSet, slot: Interval, length: Millis) -> Vec<Interval> {
    let gaps = present.gaps_in(slot);
    if gaps.length() < length {
        return vec![Interval::new(slot.start, slot.start + length)];
    }
    let mut rest = length;
    let take = |gap: Interval| {
        let taken = rest.min(gap.length());
        rest -= taken;
        if present.contains(gap.end) {
            Interval::new(gap.end - taken, gap.end)
        } else {
            Interval::new(gap.start, gap.start + taken)
        }
    };
    gaps.iter().map(take).collect()
}
