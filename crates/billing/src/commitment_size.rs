//! How large a commitment should be for a given demand.

use gputhrift_model::levels::Levels;

use crate::view::View;

/// The prices of one GPU-hour.
#[derive(Clone, Copy)]
pub struct Rates {
    pub committed: f64,
    pub on_demand: f64,
}

impl Rates {
    /// What the demand costs with a commitment of this many GPUs.
    pub fn cost_with(self, gpus: f64, needed: &Levels) -> f64 {
        gpus * needed.hours() * self.committed + needed.sum_above(gpus) * self.on_demand
    }

    /// One more GPU is worth committing to if it is needed for a larger part of the time than its rate is of the other.
    pub fn cheapest_commitment(self, needed: &Levels) -> f64 {
        needed.reached_for(self.committed / self.on_demand).map_or(0.0, |gpus| (gpus + 1e-6).floor())
    }
}

impl View<'_> {
    /// The mean price of these GPUs without a commitment, over the hours that one could cover.
    pub fn on_demand_rate(&self, cards: impl Iterator<Item = usize>) -> Option<f64> {
        let charges = cards.flat_map(|card| self.hourly_charges(card));
        let coverable = charges.filter(|charge| charge.payment.is_coverable());
        let rates = coverable.filter_map(|charge| charge.own_rate);
        let (sum, number) = rates.fold((0.0, 0.0), |(sum, number), rate| (sum + rate.amount(), number + 1.0));
        Some(sum / number).filter(|&rate| rate > 0.0)
    }
}
