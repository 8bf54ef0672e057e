//! Exact sums of GPU time and money.

use std::iter::Sum;
use std::ops::AddAssign;

use gputhrift_ledger::{State, TimeSums};
use gputhrift_model::units::{Fraction, GpuTime, Money, Share};

use crate::charge::Charge;
use crate::prices::Basis;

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
    #[inline]
    pub(crate) fn add(&mut self, time: GpuTime, charge: Option<Charge>) {
        self.time += time;
        let Some(charge) = charge else { return self.unpriced += time };
        self.money += time * charge.rate;
        self.unpriced += charge.unpriced(time);
        if charge.basis == Basis::Indicative {
            self.indicative += charge.uncovered(time);
        }
    }

    pub(crate) fn part(self, fraction: Fraction) -> Self {
        Self {
            time: self.time.part(fraction),
            unpriced: self.unpriced.part(fraction),
            money: self.money.part(fraction),
            indicative: self.indicative.part(fraction),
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
    #[inline]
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
        for part in parts {
            total += part;
        }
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
    /// GPU time × SM activity in parts per million.
    effective: GpuTime,
    pub with_sm_activity: GpuTime,
}

impl Tally {
    /// Adds rows that have the same share and price.
    #[inline]
    pub(crate) fn add_time(&mut self, share: Share, sums: TimeSums, charge: Option<Charge>) {
        let TimeSums { states, useful, effective, with_sm_activity } = sums;
        self.effective += share.over(effective);
        self.with_sm_activity += share.over(with_sm_activity);
        for (amount, time) in self.states.iter_mut().zip(states).filter(|&(_, time)| time > 0) {
            amount.add(share.over(time), charge);
        }
        let useful = share.over(useful);
        self.useful += useful;
        if let Some(charge) = charge {
            self.useful_priced += useful - charge.unpriced(useful);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.unallocated += other.unallocated;
        for (own, theirs) in self.states.iter_mut().zip(other.states) {
            *own += theirs;
        }
        self.useful += other.useful;
        self.useful_priced += other.useful_priced;
        self.effective += other.effective;
        self.with_sm_activity += other.with_sm_activity;
    }

    pub fn state(&self, state: State) -> Amount {
        self.states[state as usize]
    }

    pub fn amount_in(&self, states: &[State]) -> Amount {
        states.iter().map(|&state| self.state(state)).sum()
    }

    pub fn idle(&self) -> Amount {
        self.amount_in(&[State::Sparse, State::Dormant])
    }

    pub fn allocated(&self) -> Amount {
        self.states.into_iter().sum()
    }

    pub fn capacity(&self) -> Amount {
        [self.allocated(), self.unallocated].into_iter().sum()
    }

    pub fn useful_time(&self) -> GpuTime {
        self.useful.per_million()
    }

    /// `None` when time was held and none of it was measured.
    pub fn useful_hours(&self) -> Option<f64> {
        let allocated = self.allocated();
        let is_known = allocated.is_empty() || self.state(State::Unmeasured).time < allocated.time;
        is_known.then(|| self.useful_time().hours())
    }

    /// `None` where no SM activity was reported.
    pub fn effective_hours(&self) -> Option<f64> {
        (self.with_sm_activity > GpuTime::ZERO).then(|| self.effective.per_million().hours())
    }

    /// The part of the allocated hours that was measured; `None` when nothing was held.
    pub fn coverage(&self) -> Option<f64> {
        let allocated = self.allocated();
        (!allocated.is_empty()).then(|| 1.0 - self.state(State::Unmeasured).hours() / allocated.hours())
    }

    /// Divides the cost of the measured hours, plus their share of the unallocated cost, by the useful hours. Unpriced
    /// GPUs are left out of both, so that they do not make an hour look cheap.
    pub fn cost_per_useful_hour(&self) -> Option<f64> {
        let useful = self.useful_priced.per_million().hours();
        if useful <= 0.0 {
            return None;
        }
        let allocated = self.allocated();
        let unmeasured = self.state(State::Unmeasured);
        let priced_hours = |amount: Amount| (amount.time - amount.unpriced).hours();
        let measured_part = 1.0 - priced_hours(unmeasured) / priced_hours(allocated);
        let measured_cost = (allocated.money - unmeasured.money).amount();
        Some((measured_cost + measured_part * self.unallocated.money.amount()) / useful)
    }
}
