//! Calculates how the cost changes if some GPU time is no longer rented, or more of it is.
//!
//! A commitment is paid either way. Giving back a covered GPU saves money only in the hours in which another GPU of the
//! model was on demand, because the commitment then covers that one.

use std::collections::BTreeMap;

use gputhrift_ledger::Listing;
use gputhrift_model::time::{Interval, Millis};
use gputhrift_model::units::{Fraction, GpuTime, Money, Rate, Share};

use crate::charge::{Charge, Payment};
use crate::coverage::paid_time;
use crate::prices::Basis;
use crate::tally::Amount;
use crate::view::View;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CostSaving {
    /// Negative if the cost rises.
    pub money: Money,
    /// The net change in GPU time whose price is unknown, so that `money` leaves it out. It is never negative.
    pub unpriced: GpuTime,
}

/// Collects changes to what is rented. All amounts in it are additions, so what is given back is negative.
#[derive(Clone)]
pub struct RentalChange<'a> {
    view: &'a View<'a>,
    /// Time that no commitment can cover.
    direct: Amount,
    /// On-demand time at its own rates, by the commitments' group and by hour.
    configured: BTreeMap<usize, Vec<Amount>>,
    /// By the position of their [`Scope`], and by hour.
    billed: BTreeMap<usize, Vec<BilledChange>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct BilledChange {
    on_demand: Amount,
    /// At the rates that these GPUs would pay without the commitment.
    committed: Amount,
}

/// A billed commitment is taken to move only among GPUs that agree in model, provider, region and instance type. A
/// savings plan may move further, but the bill does not say how far.
type Scope<'a> = (&'a str, Option<(&'a str, &'a str, &'a str)>);

/// What an imported bill says about one [`Scope`] in one hour.
#[derive(Clone, Copy, Default)]
struct BilledDemand {
    on_demand: Amount,
    /// Of any commitment for the model, because these rows often name no region or type.
    unused: GpuTime,
}

pub(crate) struct BilledScopes {
    /// For each GPU of the ledger, the position of its scope.
    of_card: Vec<usize>,
    /// By scope and by hour.
    demand: Vec<Vec<BilledDemand>>,
}

impl View<'_> {
    /// It is always for the whole fleet, whatever the filter keeps.
    pub fn rental_change(&self) -> RentalChange<'_> {
        RentalChange { view: self, direct: Amount::default(), configured: BTreeMap::new(), billed: BTreeMap::new() }
    }

    /// Bills arrive late. In the time that a bill does not cover, its nodes are still paid for in the same way.
    fn as_last_billed(&self, card: usize, slot: Millis, charge: Charge) -> Charge {
        let billed = &self.prices.billed;
        let is_outside = billed.totals.as_ref().is_some_and(|totals| !totals.covered.contains(slot));
        if !is_outside || charge.basis == Basis::Bill || charge.payment != Payment::OnDemand {
            return charge;
        }
        let node = billed.node(&self.ledger.cards[card].card).filter(|_| self.coverage.group_of(card).is_none());
        match node.and_then(|node| node.near(slot)).map(|hour| hour.charge()) {
            Some(last) if last.payment == Payment::OnDemand => Charge { basis: Basis::Bill, ..charge },
            last => last.unwrap_or(charge),
        }
    }

    fn billed_scopes(&self) -> &BilledScopes {
        self.billed_scopes.get_or_init(|| {
            let hours = &self.coverage.hours;
            let mut positions: BTreeMap<Scope, usize> = BTreeMap::new();
            let mut scopes = BilledScopes { of_card: Vec::new(), demand: Vec::new() };
            let mut unused: BTreeMap<(&str, usize), GpuTime> = BTreeMap::new();
            for (card, record) in self.ledger.cards.iter().enumerate() {
                let node = self.prices.billed.node(&record.card);
                let place = node.map(|node| (&*node.provider, &*node.region, &*node.instance_type));
                let scope = *positions.entry((record.model_name(), place)).or_insert_with(|| {
                    scopes.demand.push(vec![BilledDemand::default(); hours.count()]);
                    scopes.demand.len() - 1
                });
                scopes.of_card.push(scope);
                for ((hour, charge), time) in self.charged_hours(card).zip(paid_time(record)) {
                    let charge = charge.map(|charge| self.as_last_billed(card, hour.slot, charge));
                    let Some(charge) = charge.filter(|charge| charge.basis == Basis::Bill) else { continue };
                    let Some(position) = hours.position(hour.slot) else { continue };
                    if record.listing == Listing::Commitment {
                        *unused.entry((record.model_name(), position)).or_default() += time;
                    } else if charge.payment == Payment::OnDemand {
                        scopes.demand[scope][position].on_demand += billed_on_demand(charge, time);
                    }
                }
            }
            for ((model, _), scope) in positions {
                for (&(_, position), &time) in unused.range((model, 0)..=(model, usize::MAX)) {
                    scopes.demand[scope][position].unused = time;
                }
            }
            scopes
        })
    }
}

impl RentalChange<'_> {
    /// The GPU is no longer rented during `time`, as far as it was in the fleet then.
    pub fn remove(&mut self, card: usize, time: Interval) {
        self.remove_share(card, time, self.view.ledger.cards[card].size);
    }

    pub fn remove_share(&mut self, card: usize, time: Interval, share: Share) {
        let view = self.view;
        for time in view.ledger.cards[card].present.within(time) {
            self.change(card, time, &|length| GpuTime::ZERO - share.over(length));
        }
    }

    /// One more GPU like this one is rented during `time`. Outside the GPU's own hours, it has the price of its last
    /// earlier hour, or else of its first.
    pub fn add(&mut self, card: usize, time: Interval) {
        self.add_share(card, time, self.view.ledger.cards[card].size);
    }

    /// Undoes [`Self::add`].
    pub fn remove_added(&mut self, card: usize, time: Interval) {
        let size = self.view.ledger.cards[card].size;
        self.change(card, time, &|length| GpuTime::ZERO - size.over(length));
    }

    pub fn add_share(&mut self, card: usize, time: Interval, share: Share) {
        self.change(card, time, &|length| share.over(length));
    }

    fn change(&mut self, card: usize, time: Interval, over: &dyn Fn(Millis) -> GpuTime) {
        let view = self.view;
        let Some(time) = time.intersect(view.coverage.hours.all) else { return };
        if let Some(charge) = view.steady_charge(card)
            && view.coverage.group_of(card).is_none()
            && charge.is_none_or(|charge| charge.basis != Basis::Bill)
        {
            return self.change_hour(card, time.start, over(time.length()), charge);
        }
        for (slot, part) in view.calendar.cut(time) {
            self.change_hour(card, slot, over(part.length()), view.charge_at(card, slot));
        }
    }

    fn change_hour(&mut self, card: usize, slot: Millis, time: GpuTime, charge: Option<Charge>) {
        let view = self.view;
        let hours = &view.coverage.hours;
        let Some((charge, position)) = charge.zip(hours.position(slot)) else { return self.direct.add(time, None) };
        let charge = view.as_last_billed(card, slot, charge);
        match (charge.payment, view.coverage.group_of(card)) {
            (Payment::Reserved | Payment::Owned, _) => {}
            (Payment::Spot, _) => self.direct.add(time, Some(charge)),
            _ if charge.basis == Basis::Bill => {
                let scope = self.billed.entry(view.billed_scopes().of_card[card]);
                let change = &mut scope.or_insert_with(|| vec![BilledChange::default(); hours.count()])[position];
                change.on_demand += billed_on_demand(charge, time);
                change.committed += at_rate(time - charge.uncovered(time), charge.own_rate);
            }
            (_, Some(group)) => {
                let group = self.configured.entry(group).or_insert_with(|| vec![Amount::default(); hours.count()]);
                group[position] += at_rate(time, charge.own_rate);
            }
            (_, None) => self.direct.add(time, Some(charge)),
        }
    }

    pub fn saving(&self) -> CostSaving {
        let mut saving =
            CostSaving { money: Money::ZERO - self.direct.money, unpriced: GpuTime(self.direct.unpriced.0.abs()) };
        let mut add = |before: Amount, after: Amount| {
            saving.money += before.money - after.money;
            saving.unpriced += GpuTime((before.unpriced - after.unpriced).0.abs());
        };
        let coverage = &self.view.coverage;
        for position in 0..coverage.hours.count() {
            let changes = || self.configured.iter().map(|(&group, hours)| (group, hours[position]));
            if changes().any(|(_, change)| change != Amount::default()) {
                add(
                    coverage.uncovered_with(position, std::iter::empty()),
                    coverage.uncovered_with(position, changes()),
                );
            }
        }
        for (&scope, changes) in &self.billed {
            for (hour, change) in self.view.billed_scopes().demand[scope].iter().zip(changes) {
                if *change != BilledChange::default() {
                    add(hour.on_demand, hour.on_demand_with(change));
                }
            }
        }
        saving
    }
}

impl BilledDemand {
    fn on_demand_with(&self, change: &BilledChange) -> Amount {
        let mut on_demand = self.on_demand;
        on_demand += change.on_demand;
        if on_demand.time <= GpuTime::ZERO {
            on_demand = Amount::default();
        }
        // If the bill has on-demand GPUs beside an unused commitment, the commitment does not apply to them. It may be
        // for another region, for example.
        let more_committed = change.committed.time;
        let spare = if self.on_demand.is_empty() {
            self.unused - more_committed
        } else if more_committed > GpuTime::ZERO {
            (self.unused - more_committed).min(GpuTime::ZERO)
        } else if self.unused > GpuTime::ZERO {
            GpuTime::ZERO
        } else {
            GpuTime::ZERO - more_committed
        };
        if spare >= GpuTime::ZERO {
            return on_demand.part(Fraction::new((on_demand.time - spare).0.max(0), on_demand.time.0));
        }
        let beyond = GpuTime::ZERO - spare;
        on_demand += if self.on_demand.is_empty() {
            change.committed.part(Fraction::new(beyond.0, more_committed.0))
        } else {
            at_rate(beyond, Some(self.on_demand.money.per(self.on_demand.time)))
        };
        on_demand
    }
}

fn at_rate(time: GpuTime, rate: Option<Rate>) -> Amount {
    let unpriced = if rate.is_some() { GpuTime::ZERO } else { time };
    Amount { time, unpriced, money: time * rate.unwrap_or_default(), ..Amount::default() }
}

/// The part of `time` that the bill prices on demand.
fn billed_on_demand(charge: Charge, time: GpuTime) -> Amount {
    at_rate(charge.uncovered(time), charge.own_rate.or(Some(charge.rate)))
}
