//! The rows and columns of each exported file.

use std::collections::BTreeSet;

use gputhrift_billing::View;
use gputhrift_ledger::{CardRecord, Holding, HoldingId, Ledger, State};
use gputhrift_model::bill::{Bill, ItemKind, Meter};
use gputhrift_model::roster::{CapacityType, NodeState};
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{self, Interval};

use super::columns::{Table, numbers, texts, times};

pub const HOURS: &str = "hours";
pub const CARDS: &str = "cards";
pub const SPANS: &str = "spans";
pub const NODES: &str = "nodes";
pub const BILL: &str = "bill";
pub const ALL: [&str; 5] = [HOURS, CARDS, SPANS, NODES, BILL];

const STATES: [&str; 5] = ["working", "sparse", "dormant", "stuck", "unmeasured"];

fn card_columns<R>(ledger: &Ledger, rows: &[R], card: impl Fn(&R) -> usize) -> Table {
    let record = |row: &R| &ledger.cards[card(row)];
    vec![
        texts("cluster", rows, |row| &record(row).card.cluster),
        texts("node", rows, |row| &record(row).card.node),
        texts("gpu", rows, |row| &record(row).card.index),
        texts("gpu_uuid", rows, |row| &record(row).card.uuid),
        texts("model", rows, |row| record(row).model_name()),
    ]
}

/// Returns the chosen rows of every holding, and the columns that name their GPU and their holder.
fn held<T>(view: &View, cards: &[usize], of: fn(&Holding) -> Vec<T>) -> (Vec<(HoldingId, T)>, Table) {
    let rows: Vec<(HoldingId, T)> = cards
        .iter()
        .flat_map(|&card| view.holdings_on(card))
        .flat_map(|(id, holding)| of(holding).into_iter().map(move |row| (id, row)))
        .collect();
    let ledger = view.ledger;
    let allocation = |row: &(HoldingId, T)| &ledger.allocations[ledger.holding(row.0).allocation];
    let mut table = card_columns(ledger, &rows, |row| row.0.card);
    table.extend([
        texts("mig_profile", &rows, |row| ledger.holding(row.0).instance.as_ref().map_or("", |one| &one.profile)),
        texts("tenant", &rows, |row| &allocation(row).tenant),
        texts("cost_centre", &rows, |row| &allocation(row).cost_centre),
        texts("user", &rows, |row| &allocation(row).owner.user),
        texts("subject", &rows, |row| &allocation(row).subject),
        texts("partition", &rows, |row| allocation(row).scheduler.as_ref().map_or("", |run| &run.partition)),
        texts("qos", &rows, |row| allocation(row).scheduler.as_ref().map_or("", |run| &run.qos)),
    ]);
    (rows, table)
}

pub fn hours(view: &View, cards: &[usize]) -> Table {
    let (rows, mut table) = held(view, cards, |holding| holding.hours.to_vec());
    table.insert(0, times("hour", &rows, |(_, row)| row.slot));
    table.push(numbers("share", &rows, |(_, row)| Some(row.share.cards())));
    table.extend(STATES.into_iter().zip(State::ALL).map(|(name, state)| {
        numbers(&format!("{name}_gpu_hours"), &rows, |(_, row)| {
            Some(row.share.over(row.states[state as usize].into()).hours())
        })
    }));
    table.push(numbers("useful_gpu_hours", &rows, |(_, row)| {
        (row.activity_histogram != [0; 10]).then(|| row.share.over(row.useful as i64).per_million().hours())
    }));
    let signals = [
        ("utilisation", Signal::Utilization),
        ("engine_active", Signal::Engine),
        ("tensor_active", Signal::Tensor),
        ("dram_active", Signal::Dram),
        ("memory_used_mib", Signal::MemoryUsed),
        ("power_w", Signal::Power),
        ("sm_active", Signal::SmActive),
        ("sm_occupancy", Signal::SmOccupancy),
        ("fp16_active", Signal::Fp16),
        ("fp32_active", Signal::Fp32),
        ("fp64_active", Signal::Fp64),
        ("sm_clock_mhz", Signal::SmClock),
        ("temperature_c", Signal::Temperature),
    ];
    for (name, signal) in signals {
        let summary = |row: &gputhrift_ledger::HourRow| Some(row.signals[signal]).filter(|summary| summary.time > 0);
        table.push(numbers(&format!("mean_{name}"), &rows, |(_, row)| {
            summary(row).map(|one| signal.decode(one.sum as f64 / f64::from(one.time)))
        }));
        table.push(numbers(&format!("max_{name}"), &rows, |(_, row)| {
            summary(row).map(|one| signal.decode(one.max.into()))
        }));
    }
    table
}

/// A filter by owner keeps no GPU whole.
fn whole_gpus<'a>(view: &View<'a>, cards: &[usize]) -> impl Iterator<Item = (usize, &'a CardRecord)> {
    let records = cards.iter().map(|&card| (card, &view.ledger.cards[card]));
    records.filter(|(_, record)| record.is_gpu() && view.filter.keeps_whole(record))
}

pub fn cards(view: &View, cards: &[usize]) -> Table {
    let whole = whole_gpus(view, cards);
    let rows: Vec<_> = whole.flat_map(|(card, record)| record.hours.iter().map(move |hour| (card, hour))).collect();
    let mut table = card_columns(view.ledger, &rows, |row| row.0);
    table.insert(0, times("hour", &rows, |(_, hour)| hour.slot));
    table.extend([
        numbers("present_hours", &rows, |(_, hour)| Some(time::hours(hour.present.into()))),
        numbers("reporting_hours", &rows, |(_, hour)| Some(time::hours(hour.reporting.into()))),
        numbers("unallocated_gpu_hours", &rows, |(_, hour)| Some(hour.unallocated.hours())),
        numbers("energy_kwh", &rows, |(_, hour)| hour.kwh()),
    ]);
    table
}

pub fn spans(view: &View, cards: &[usize]) -> Table {
    let (rows, mut table) = held(view, cards, |holding| holding.spans.states().collect());
    let window = view.ledger.window.unwrap_or_default();
    table.extend([
        times("start", &rows, |(_, span)| span.interval.start.max(window.start)),
        times("end", &rows, |(_, span)| span.interval.end.min(window.end)),
        texts("state", &rows, |(_, span)| STATES[span.state as usize]),
    ]);
    table
}

pub fn nodes(view: &View, cards: &[usize]) -> Table {
    let whole = whole_gpus(view, cards);
    let names: BTreeSet<_> = whole.map(|(_, record)| (&record.card.cluster, &record.card.node)).collect();
    let states = names.into_iter().flat_map(|(cluster, node)| view.ledger.nodes.of(cluster, node));
    let window = view.ledger.window.unwrap_or_default();
    let rows: Vec<&NodeState> = states.filter(|state| state.time.intersect(window).is_some()).collect();
    vec![
        times("start", &rows, |row| row.time.start.max(window.start)),
        times("end", &rows, |row| row.time.end.min(window.end)),
        texts("cluster", &rows, |row| &row.node.cluster),
        texts("node", &rows, |row| &row.node.name),
        numbers("gpus", &rows, |row| Some(row.node.cards.len() as f64)),
        numbers("partitioned_gpus", &rows, |row| Some(row.node.mig_cards.into())),
        numbers("replicas", &rows, |row| Some(row.node.replicas.max(1).into())),
        numbers("cpus", &rows, |row| row.node.resources.millicpus.map(|millicpus| millicpus as f64 / 1e3)),
        numbers("memory_mib", &rows, |row| row.node.resources.memory_mib.map(|mib| mib as f64)),
        texts("unavailable", &rows, |row| match row.node.unavailable.as_str() {
            "" if row.node.offers_none => "no GPU offered",
            reason => reason,
        }),
        texts("pool", &rows, |row| &row.node.pool),
        texts("instance_type", &rows, |row| &row.node.instance_type),
        texts("capacity_type", &rows, |row| row.node.capacity_type.map_or("", CapacityType::name)),
        texts("provider_id", &rows, |row| &row.node.provider_id),
    ]
}

pub fn bill(bill: &Bill, window: Interval) -> Table {
    let mut rows = Vec::new();
    for (item, periods) in &bill.items {
        rows.extend(periods.iter().filter_map(|period| Some((item, period.within(window)?))));
    }
    let hours = |name, meter| {
        numbers(name, &rows, |(item, period)| (item.meter == meter).then(|| time::hours(period.quantity)))
    };
    vec![
        times("start", &rows, |(_, period)| period.time.start),
        times("end", &rows, |(_, period)| period.time.end),
        texts("provider", &rows, |(item, _)| &item.account.provider),
        texts("account", &rows, |(item, _)| &item.account.id),
        texts("resource_id", &rows, |(item, _)| &item.resource_id),
        texts("name", &rows, |(item, _)| &item.name),
        texts("kind", &rows, |(item, _)| match item.kind {
            ItemKind::Instance => "instance",
            ItemKind::NotAmortized => "not amortized",
            ItemKind::UnusedCommitment => "unused commitment",
        }),
        texts("instance_type", &rows, |(item, _)| &item.instance_type),
        texts("capacity_type", &rows, |(item, _)| item.paid.map_or("", CapacityType::name)),
        texts("commitment", &rows, |(item, _)| &item.commitment),
        hours("instance_hours", Meter::InstanceTime),
        hours("gpu_hours", Meter::GpuTime),
        numbers("cost", &rows, |(_, period)| Some(period.cost as f64 / 1e6)),
        texts("currency", &rows, |(item, _)| &item.currency),
    ]
}
