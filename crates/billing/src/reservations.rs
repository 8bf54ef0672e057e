//! The GPU time that each reservation pays for, and how much of that time is still unused.

use std::collections::BTreeMap;

use gputhrift_ledger::{Allocation, CardRecord};
use gputhrift_model::patterns::model_matches;
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::units::GpuTime;

use crate::settings::ReservationRule;
use crate::view::View;

pub struct ReservationBalance<'a> {
    /// The position of the rule in the settings.
    pub number: usize,
    pub rule: &'a ReservationRule,
    /// The unused time in each slot.
    pub unused: BTreeMap<Millis, GpuTime>,
}

impl<'a> ReservationBalance<'a> {
    pub fn all(view: &View, rules: &'a [ReservationRule]) -> Vec<Self> {
        let balance = |(number, rule)| Self { number, rule, unused: reserved_time(view, rule) };
        rules.iter().enumerate().map(balance).collect()
    }

    pub fn covers(&self, allocation: &Allocation, record: &CardRecord) -> bool {
        let ran_in = |name: &String| allocation.scheduler.as_ref().is_some_and(|run| run.reservation == *name);
        allocation.tenant == self.rule.tenant
            && self.rule.model.as_ref().is_none_or(|model| model_matches(model, &record.card, record.model.as_deref()))
            && self.rule.slurm.as_ref().is_none_or(ran_in)
    }

    /// Uses up to `wanted` of the time in a slot, and returns how much was available.
    pub fn consume(&mut self, slot: Millis, wanted: GpuTime) -> GpuTime {
        let Some(unused) = self.unused.get_mut(&slot) else { return GpuTime::ZERO };
        let consumed = wanted.min(*unused);
        *unused = *unused - consumed;
        consumed
    }
}

fn reserved_time(view: &View, rule: &ReservationRule) -> BTreeMap<Millis, GpuTime> {
    let window = view.ledger.window.unwrap_or_default();
    let dates = time::between_days(rule.from, rule.to, view.zone, window);
    let in_effect = window.intersect(dates).unwrap_or_default();

    let mut sizes: Vec<(Interval, f64)> = Vec::from_iter(rule.gpus.map(|gpus| (window, gpus)));
    for reservation in &view.ledger.reservations {
        if rule.slurm.as_ref() == Some(&reservation.name) {
            let gpus = view.ledger.cards.iter().map(|record| &record.card);
            let reserved =
                gpus.filter(|gpu| gpu.cluster == reservation.cluster && reservation.nodes.contains(&gpu.node));
            sizes.push((reservation.time, reserved.count() as f64));
        }
    }
    let mut by_slot = BTreeMap::new();
    for (time, gpus) in sizes {
        for (slot, part) in view.calendar.cut(time.intersect(in_effect).unwrap_or_default()) {
            *by_slot.entry(slot).or_default() += GpuTime::of_gpus(gpus, part.length());
        }
    }
    by_slot
}
