//! The GPUs of each model that work could move to.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Amount, Charge, Payment};
use gputhrift_ledger::{CardRecord, HoldingId};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::time::Interval;
use gputhrift_model::units::{GpuTime, Rate};

use crate::{LeverContext, Workload};

/// By cluster and model.
pub type Supplies<'a> = BTreeMap<(&'a str, &'a str), ModelSupply<'a>>;

/// The GPUs of one model in one cluster.
pub struct ModelSupply<'a> {
    pub card: &'a CardRecord,
    pub all: Amount,
    pub free_hours: f64,
    pub usable_hours: f64,
    pub is_rented: bool,
    on_demand: MeanRate,
    spot: MeanRate,
    pub nodes: BTreeSet<String>,
    pub partitions: BTreeSet<String>,
    /// When each GPU was in the fleet.
    pub present: Vec<Interval>,
    /// The GPU-hours that would move here, less those that would move away.
    pub moved: f64,
}

#[derive(Clone, Copy, Default)]
struct MeanRate {
    sum: f64,
    hours: u32,
}

impl MeanRate {
    fn add(&mut self, rate: Rate) {
        self.sum += rate.amount();
        self.hours += 1;
    }

    fn get(self) -> Option<f64> {
        (self.hours > 0).then(|| self.sum / f64::from(self.hours))
    }
}

impl ModelSupply<'_> {
    /// What the workload would pay for an hour here. More rented GPUs get no commitment's discount, and only work that
    /// is on spot capacity already may count on a spot price.
    pub fn rate_for(&self, context: &LeverContext, workload: &Workload) -> Option<f64> {
        if !self.is_rented {
            return Some(self.all.money.amount() / self.all.hours());
        }
        let is_on_spot =
            |(id, _)| context.view.last_charge_of(id).is_some_and(|charge| charge.payment == Payment::Spot);
        self.spot.get().filter(|_| workload.holdings().all(is_on_spot)).or(self.on_demand.get())
    }
}

/// Models with unpriced hours and GPUs in MIG mode are left out.
pub fn supplies<'a>(context: &LeverContext<'a>) -> Supplies<'a> {
    let view = context.view;
    let mut supplies = BTreeMap::new();
    for (card, record) in view.ledger.cards.iter().enumerate() {
        if !record.is_gpu() || record.model.is_none() || !record.instances.is_empty() {
            continue;
        }
        let supply =
            supplies.entry((record.card.cluster.as_str(), record.model_name())).or_insert_with(|| ModelSupply {
                card: record,
                all: Amount::default(),
                free_hours: 0.0,
                usable_hours: 0.0,
                is_rented: false,
                on_demand: MeanRate::default(),
                spot: MeanRate::default(),
                nodes: BTreeSet::new(),
                partitions: BTreeSet::new(),
                present: Vec::new(),
                moved: 0.0,
            });
        let held = (0..record.holdings.len()).map(|holding| view.allocated(HoldingId { card, holding }));
        supply.all += held.chain([view.unallocated_on(card)]).sum();
        supply.free_hours += view.unallocated_on(card).hours();
        let last_charge = view.charges_of(card).last().flatten();
        // More GPUs can be rented beside a commitment, if their price is known.
        let has_more = |charge: Charge| charge.payment == Payment::Committed && charge.own_rate.is_some();
        supply.is_rented |= last_charge.is_some_and(|charge| charge.kind == SavingKind::Cash || has_more(charge));
        for charge in view.hourly_charges(card) {
            match (charge.payment, charge.own_rate) {
                (Payment::OnDemand | Payment::Committed, Some(rate)) => supply.on_demand.add(rate),
                (Payment::Spot, _) => supply.spot.add(charge.rate),
                _ => {}
            }
        }
        if !record.card.node.is_empty() {
            supply.nodes.insert(record.card.node.clone());
        }
        let runs =
            record.holdings.iter().filter_map(|holding| view.ledger.allocations[holding.allocation].scheduler.as_ref());
        for partition in runs.map(|run| &run.partition).filter(|partition| !partition.is_empty()) {
            if !supply.partitions.contains(partition) {
                supply.partitions.insert(partition.clone());
            }
        }
        supply.present.extend(record.present.iter());
    }
    supplies.retain(|_, supply| supply.all.unpriced == GpuTime::ZERO && !supply.all.is_empty());
    let usable = context.config.levers.rightsizing.usable_free_share * context.share_of_free_gpus();
    for supply in supplies.values_mut() {
        supply.usable_hours = usable * supply.free_hours;
    }
    supplies
}
