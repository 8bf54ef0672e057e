//! How long workloads drew each level of power, and what a cap would do to that.

use std::collections::BTreeMap;

use gputhrift_billing::Owned;
use gputhrift_ledger::State;

use super::curve::Curve;
use crate::{LeverContext, Workload};

pub const STEP_W: f64 = 5.0;
const STEPS: usize = 512;

/// For each step of power: the GPU-hours, and those hours multiplied by the price of a kWh at the GPU.
#[derive(Default)]
pub struct Draws(BTreeMap<u32, (f64, f64)>);

#[derive(Clone, Copy, Default)]
pub struct CapEffect {
    pub energy_bill: f64,
    pub energy_saved: f64,
    pub extra_hours: f64,
    /// The GPU-hours in which the draw was above the cap.
    pub capped_hours: f64,
}

impl Draws {
    /// `keeps` selects hours by their position in the window.
    pub fn of(context: &LeverContext, workloads: &[usize], keeps: &dyn Fn(usize) -> bool) -> Self {
        let mut draws = Self::default();
        for workload in context.select(workloads) {
            if let Some(owned) = context.ownership_of(workload) {
                draws.add(context, workload, &owned, keeps);
            }
        }
        draws
    }

    /// An hour's histogram gives the shape, and its energy gives the mean.
    fn add(&mut self, context: &LeverContext, workload: &Workload, owned: &Owned, keeps: &dyn Fn(usize) -> bool) {
        let is_metered = |card: usize| context.view.ledger.cards[card].hours.totals().metered > 0;
        let mut steps = [(0.0, 0.0); STEPS];
        for (id, _) in workload.holdings().filter(|(id, _)| is_metered(id.card)) {
            for (row, hour) in context.view.rows_with_hours(id) {
                let position = context.position(row.slot);
                if row.states[State::Dormant as usize] + row.states[State::Stuck as usize] > 0 || !keeps(position) {
                    continue;
                }
                let Some((mean, limit_mw)) = hour.mean_watts().zip(hour.power_limit_mw) else { continue };
                let all: f64 = hour.power_histogram.iter().map(|&time| f64::from(time)).sum();
                let tenths = || {
                    (0..).zip(hour.power_histogram).filter(|&(_, time)| time > 0).map(|(tenth, time)| {
                        ((f64::from(tenth) + 0.5) * f64::from(limit_mw) / 1e4, f64::from(time) / all)
                    })
                };
                let offset = mean - tenths().map(|(watts, part)| watts * part).sum::<f64>();
                let (pue, tariff) = context.power_terms(owned, position);
                let held = row.held().hours();
                for (watts, part) in tenths() {
                    let step = &mut steps[(((watts + offset) / STEP_W + 0.5) as usize).min(STEPS - 1)];
                    *step = (step.0 + held * part, step.1 + held * part * pue * tariff);
                }
            }
        }
        for (step, (hours, priced)) in (0..).zip(steps).filter(|(_, (hours, _))| *hours > 0.0) {
            let sum = self.0.entry(step).or_default();
            *sum = (sum.0 + hours, sum.1 + priced);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn highest_w(&self) -> f64 {
        self.0.keys().last().map_or(0.0, |&step| f64::from(step) * STEP_W)
    }

    /// The effect on the same work, which takes longer. `doubt` scales the speed that is lost.
    pub fn under(&self, cap_w: f64, curve: &Curve, doubt: f64) -> Option<CapEffect> {
        let mut effect = CapEffect::default();
        for (&step, &(hours, priced)) in &self.0 {
            let draw_w = f64::from(step) * STEP_W;
            let (speed, capped_w) = curve.under(cap_w, draw_w)?;
            let stretch = (1.0 - (1.0 - speed) * doubt).max(0.01).recip();
            effect.energy_bill += draw_w / 1e3 * priced;
            effect.energy_saved += (draw_w - capped_w * stretch) / 1e3 * priced;
            effect.extra_hours += hours * (stretch - 1.0);
            if draw_w > cap_w {
                effect.capped_hours += hours;
            }
        }
        Some(effect)
    }
}
