//! Finds what one GPU costs in each of its hours, before commitments are applied.

use std::collections::BTreeSet;

use gputhrift_ledger::{Calendar, CardHour, CardRecord, Ledger, Listing};
use gputhrift_model::roster::{CapacityType, NodeState};
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use gputhrift_model::units::Rate;
use rayon::prelude::*;

use crate::charge::{Charge, Payment};
use crate::commitments;
use crate::node_sizes::{NodeSize, NodeSizes};
use crate::price_rules::{Owned, capacity_type};
use crate::prices::{Basis, PriceBook, Schedule, Terms};
use crate::steps::Steps;

/// A GPU's hour at its own price. How it is paid is known even where the price is not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OwnCharge {
    pub charge: Option<Charge>,
    pub payment: Payment,
}

impl From<Charge> for OwnCharge {
    fn from(charge: Charge) -> Self {
        Self { charge: Some(charge), payment: charge.payment }
    }
}

/// For each record of the ledger.
pub(crate) fn own_charges(ledger: &Ledger, prices: &PriceBook, calendar: &Calendar) -> Vec<Steps<OwnCharge>> {
    let sizes = NodeSizes::new(ledger, prices);
    let of_record = |record| {
        let pricer = Pricer { prices, record, periods: periods(record, ledger, prices), size: sizes.of(record) };
        pricer.charges(calendar)
    };
    ledger.cards.par_iter().map(of_record).collect()
}

/// A time in which nothing that a price depends on changed about a GPU's node.
struct Period {
    time: Interval,
    schedule: Schedule,
    capacity_type: CapacityType,
}

/// The periods cover all of time.
fn periods(record: &CardRecord, ledger: &Ledger, prices: &PriceBook) -> Vec<Period> {
    let always = Interval::new(0, END_OF_TIME);
    let model = record.model.as_deref();
    let states: Vec<&NodeState> = ledger.nodes.of(&record.card.cluster, &record.card.node).collect();
    if states.is_empty() {
        let schedule = prices.schedule(&record.card, model);
        return vec![Period { time: always, schedule, capacity_type: capacity_type(None) }];
    }
    let value = |state: &NodeState, key: &String| state.node.labels.get(key).cloned().unwrap_or_default();
    let mut keys: BTreeSet<&String> = prices.rules.iter().flat_map(|rule| rule.labels.keys()).collect();
    keys.retain(|key| states.iter().any(|state| value(state, key) != value(states[0], key)));
    let are_alike = |a: &&NodeState, b: &&NodeState| {
        (&a.node.instance_type, a.node.capacity_type) == (&b.node.instance_type, b.node.capacity_type)
            && keys.iter().all(|key| value(a, key) == value(b, key))
    };
    let mut periods: Vec<Period> = Vec::new();
    for alike in states.chunk_by(are_alike) {
        let mut card = record.card.clone();
        for &key in &keys {
            let own = Some(value(alike[0], key)).filter(|value| !value.is_empty());
            card.labels.insert(key.clone(), own.into_iter().collect());
        }
        let mut time = always;
        if let Some(before) = periods.last_mut() {
            time.start = alike[0].time.start;
            before.time.end = time.start;
        }
        let node = Some(&alike[0].node);
        let schedule = prices.schedule_on(node, &card, model);
        periods.push(Period { time, schedule, capacity_type: capacity_type(node) });
    }
    periods
}

/// Adds what a bill does not say to its charge: that the node is reserved, that GPUs are billed singly, and what a
/// committed GPU would cost on demand.
fn with_settings(billed: Charge, configured: OwnCharge) -> Charge {
    let is_reserved = billed.payment == Payment::OnDemand && configured.payment == Payment::Reserved;
    let billed = if is_reserved { Charge::new(billed.rate, billed.basis, Payment::Reserved) } else { billed };
    let Some(charge) = configured.charge.filter(|charge| charge.basis != Basis::Indicative) else { return billed };
    Charge { own_rate: billed.own_rate.or(Some(charge.rate)), billed_singly: charge.billed_singly, ..billed }
}

struct Pricer<'a> {
    prices: &'a PriceBook,
    record: &'a CardRecord,
    periods: Vec<Period>,
    size: Option<&'a NodeSize>,
}

const UNPRICED: OwnCharge = OwnCharge { charge: None, payment: Payment::OnDemand };

impl Pricer<'_> {
    fn charges(&self, calendar: &Calendar) -> Steps<OwnCharge> {
        if self.record.listing == Listing::Commitment
            && let Some(charge) = commitments::charge_of_unused(self.record, self.prices)
        {
            return Steps::constant(charge.into());
        }
        let billed = self.prices.billed.node(&self.record.card);
        if let Some(charge) = self.steady().filter(|_| billed.is_none()) {
            return Steps::constant(charge);
        }
        let of_hour = |hour: &CardHour| {
            let configured = match &self.periods[..] {
                [period] => self.during(period, hour),
                _ => self.blended(hour, calendar.slot_at(hour.slot)).unwrap_or(UNPRICED),
            };
            let billed = billed.and_then(|node| node.at(hour.slot));
            billed.map_or(configured, |billed| with_settings(billed.charge(), configured).into())
        };
        Steps::new(self.record.hours.iter().map(|hour| (hour.slot, of_hour(&hour))), UNPRICED)
    }

    /// Most GPUs have one fixed rate. A price that has been replaced never returns, so the ends of the time show that.
    fn steady(&self) -> Option<OwnCharge> {
        let [period] = &self.periods[..] else { return None };
        let (first, last) = (self.record.hours.first()?, self.record.hours.slots()?.1);
        let price = period.schedule.at(first.slot)?;
        let is_steady = matches!(price.terms, Terms::Rented(_)) && period.schedule.at(last) == Some(price);
        is_steady.then(|| self.during(period, &first))
    }

    #[inline]
    fn during(&self, period: &Period, hour: &CardHour) -> OwnCharge {
        let price = period.schedule.at(hour.slot);
        let rule = price.and_then(|price| self.prices.rule(price.basis));
        let payment = match (rule, period.capacity_type) {
            (Some(rule), _) if rule.owned.is_some() => Payment::Owned,
            (Some(rule), _) if rule.committed => Payment::Reserved,
            (Some(rule), _) if rule.spot => Payment::Spot,
            (_, CapacityType::Spot) => Payment::Spot,
            (_, CapacityType::Reserved) => Payment::Reserved,
            (_, CapacityType::OnDemand) => Payment::OnDemand,
        };
        let charge = price.and_then(|price| {
            let rate = match price.terms {
                Terms::Rented(rate) => rate,
                Terms::RentedNode(rate) => self.size?.spread(rate, hour.slot)?,
                Terms::Owned(owned) => owned.rate_at(self.watts(&owned, hour)?),
            };
            Some(Charge {
                billed_singly: rule.is_some_and(|rule| rule.billed_singly),
                power_is_assumed: payment == Payment::Owned && hour.metered == 0,
                ..Charge::new(rate, price.basis, payment)
            })
        });
        OwnCharge { charge, payment }
    }

    /// The mean draw of an owned GPU. If that of its allocated time is unknown, the hour is unpriced rather than too
    /// cheap. Unallocated time costs mostly capital, so it keeps that, and a warning says what is left out.
    fn watts(&self, owned: &Owned, hour: &CardHour) -> Option<f64> {
        if let Some(measured) = hour.mean_watts() {
            return Some(measured);
        }
        let idle = owned.idle_watts().unwrap_or(0.0);
        let capacity = self.record.size.over(hour.present.into());
        if hour.unallocated >= capacity {
            return Some(idle);
        }
        let limit = hour.power_limit_mw.map(|milliwatts| f64::from(milliwatts) / 1e3);
        let allocated = owned.power_w.or(limit).or((owned.tariff_per_kwh == 0.0).then_some(0.0))?;
        Some(allocated - (allocated - idle) * hour.unallocated.hours() / capacity.hours())
    }

    /// An hour has one rate. If the price changes during it, that is the mean over the GPU's time in the fleet.
    fn blended(&self, hour: &CardHour, slot: Interval) -> Option<OwnCharge> {
        let first = self.periods.partition_point(|period| period.time.end <= slot.start);
        let mut parts: Vec<(OwnCharge, Millis)> = Vec::new();
        for period in &self.periods[first..] {
            let Some(time) = period.time.intersect(slot) else { break };
            let present: Millis = self.record.present.within(time).map(Interval::length).sum();
            if present > 0 {
                parts.push((self.during(period, hour), present));
            }
        }
        let &(longest, _) = parts.iter().max_by_key(|&&(_, present)| present)?;
        let rates: Option<Vec<_>> = parts.iter().map(|&(own, present)| Some((own.charge?.rate, present))).collect();
        let charge = longest.charge.zip(rates).map(|(charge, rates)| {
            let rate = Rate::mean(rates.into_iter());
            Charge { rate, own_rate: Some(rate), ..charge }
        });
        Some(OwnCharge { charge, ..longest })
    }
}
