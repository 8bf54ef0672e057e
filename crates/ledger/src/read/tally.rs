//! Exact sums of GPU time and money.

use std::iter::Sum;
use std::ops::AddAssign;

use gputhrift_model::prices::Basis;
use gputhrift_model::time::Millis;
use gputhrift_model::units::{GpuTime, Money, Share};

use super::Charge;
use crate::rows::State;

/// Some GPU time, and what the priced part of it costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub time: GpuTime,
    pub unpriced: GpuTime,
    pub money: Money,
    /// The part of `time` at indicative rates.
    pub indicative: GpuTime,
}

impl Amount {
    pub(super) fn add(&mut self, time: GpuTime, charge: Option<Charge>) {
        self.time += time;
        let Some(charge) = charge else { return self.unpriced += time };
        self.money += time * charge.rate;
        if charge.basis == Basis::Indicative {
            self.indicative += time;
        }
    }

    pub fn hours(&self) -> f64 {
        self.time.hours()
    }

    pub fn is_empty(&self) -> bool {
        self.time == GpuTime::ZERO
    }

    /// `None` when there is time and none of it has a price.
    pub fn cost(&self) -> Option<f64> {
        (self.is_empty() || self.unpriced < self.time).then(|| self.money.amount())
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.unpriced += other.unpriced;
        self.money += other.money;
        self.indicative += other.indicative;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

/// Capacity, divided into unallocated time and the states.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub unallocated: Amount,
    states: [Amount; State::ALL.len()],
    /// GPU time × activity in parts per million.
    useful: GpuTime,
    useful_priced: GpuTime,
}

impl Tally {
    pub(super) fn add_time(
        &mut self,
        share: Share,
        states: [Millis; 5],
        useful: i64,
        charge: Option<Charge>,
    ) {
        for (amount, time) in self.states.iter_mut().zip(states).filter(|&(_, time)| time > 0) {
            amount.add(share.over(time), charge);
        }
        let useful = share.over(useful);
        self.useful += useful;
        if charge.is_some() {
            self.useful_priced += useful;
        }
    }

    pub(super) fn of_free(unallocated: Amount) -> Self {
        Self { unallocated, ..Self::default() }
    }

    pub fn merge(&mut self, other: &Self) {
        self.unallocated += other.unallocated;
        self.states.iter_mut().zip(other.states).for_each(|(own, theirs)| *own += theirs);
        self.useful += other.useful;
        self.useful_priced += other.useful_priced;
    }

    pub fn state(&self, state: State) -> Amount {
        self.states[state as usize]
    }

    pub fn idle(&self) -> Amount {
        [State::Sparse, State::Dormant].map(|state| self.state(state)).into_iter().sum()
    }

    pub fn allocated(&self) -> Amount {
        self.states.into_iter().sum()
    }

    pub fn capacity(&self) -> Amount {
        [self.allocated(), self.unallocated].into_iter().sum()
    }

    /// `None` when time was held and none of it was measured.
    pub fn useful_hours(&self) -> Option<f64> {
        let allocated = self.allocated();
        let is_known = allocated.is_empty() || self.state(State::Unmeasured).time < allocated.time;
        is_known.then(|| self.useful.per_million().hours())
    }

    /// Unpriced cards are left out above and below the line, so that they do not make an hour look cheap.
    pub fn cost_per_useful_hour(&self) -> Option<f64> {
        let useful = self.useful_priced.per_million().hours();
        (useful > 0.0)
            .then(|| (self.capacity().money - self.state(State::Unmeasured).money).amount() / useful)
    }
}
