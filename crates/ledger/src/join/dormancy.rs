//! A run whose GPUs are unknown is still dormant while every GPU that it might hold is.

use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{END_OF_TIME, Interval, IntervalSet};
use gputhrift_model::units::Share;

use super::plan::CardPlan;
use crate::rows::Attribution;
use crate::shares;

/// `candidates` has the GPUs that each run might hold, and `dormant` the times in which each GPU was dormant.
pub fn mark(cards: &mut [(Card, CardPlan)], candidates: &[Vec<usize>], dormant: &[IntervalSet]) {
    let none = IntervalSet::default();
    let dormant_of = |card: usize| dormant.get(card).unwrap_or(&none);
    let possibly_busy: Vec<IntervalSet> =
        cards.iter().enumerate().map(|(card, (_, plan))| possibly_busy(plan, dormant_of(card))).collect();
    for (_, plan) in cards {
        let unplaced = plan.bookings.iter().enumerate().filter(|(_, one)| one.attribution == Attribution::Unplaced);
        for (position, booking) in unplaced {
            let Some(time) = booking.shares.iter().map(|&(time, _)| time).reduce(Interval::hull) else { continue };
            let cards = || candidates[booking.run].iter().copied();
            let some_dormant: IntervalSet = cards().flat_map(|card| dormant_of(card).within(time)).collect();
            if some_dormant.is_empty() {
                continue;
            }
            let busy: IntervalSet = cards().flat_map(|card| possibly_busy[card].within(time)).collect();
            let dormant = busy.gaps_in(time).intersection(&some_dormant);
            plan.dormant.extend((!dormant.is_empty()).then_some((position, dormant)));
        }
    }
}

/// When a GPU had room for a run that could not be placed, and is not known to have been dormant.
fn possibly_busy(plan: &CardPlan, dormant: &IntervalSet) -> IntervalSet {
    let placed = plan.bookings.iter().filter(|booking| booking.attribution != Attribution::Unplaced);
    let taken = shares::sum(placed.map(|booking| &booking.shares));
    let full = taken.iter().filter(|&&(_, share)| share >= Share::WHOLE).map(|&(time, _)| time);
    let ruled_out: IntervalSet = full.chain(dormant.iter()).collect();
    let booked = || plan.bookings.iter().flat_map(|booking| &booking.shares).map(|&(time, _)| time).collect();
    let present = plan.present.clone().unwrap_or_else(booked);
    ruled_out.gaps_in(Interval::new(0, END_OF_TIME)).intersection(&present)
}
