//! Joins the scheduler's runs to GPUs, before any sample is judged.
//!
//! A claim is placed when the scheduler names its devices, when telemetry labels do, or when no other devices
//! are left for it. Otherwise it is billed on its nodes' free capacity, and judged only when
//! all of those GPUs are dormant.

mod bookings;
mod dormancy;
mod instances;
mod labels;
mod load;
mod names;
mod needs;
mod nodes;
mod numbering;
mod placement;
mod plan;
mod presence;
mod reconcile;

use std::collections::BTreeMap;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Card, Census};
use gputhrift_model::time::{Interval, IntervalSet};

use self::bookings::Bookings;
use self::instances::Instances;
use self::labels::LabelIndex;
use self::needs::Needs;
use self::nodes::Nodes;
pub use self::plan::{Booking, CardPlan, LABEL_LAG};
pub use self::reconcile::{Reconciled, reconcile};

/// The census's GPUs in their order, then those known only to the scheduler.
pub struct Joined {
    pub cards: Vec<(Card, CardPlan)>,
    /// For each run, the GPUs that it might hold where it could not be placed.
    candidates: Vec<Vec<usize>>,
}

impl Joined {
    /// `dormant` has the times in which each GPU of the census was dormant. Only those in doubt need any.
    pub fn mark_dormant_runs(&mut self, dormant: &[IntervalSet]) {
        if dormant.iter().any(|times| !times.is_empty()) {
            dormancy::mark(&mut self.cards, &self.candidates, dormant);
        }
    }
}

/// `bounds` gives the ends of whatever the roster leaves open.
pub fn join(census: &Census, roster: &Roster, catalog: &Catalog, bounds: Interval) -> Joined {
    let labels = LabelIndex::new(census, roster);
    let mut nodes = Nodes::new(census, roster, &labels, catalog, bounds);
    let instances = Instances::new(census);
    let mut demands = placement::place(&instances, roster, &nodes, &labels, catalog, bounds);
    // Where a suspended job's time overlaps another's, the GPU was the other's.
    demands.sort_by_key(|demand| roster.runs[demand.run].record.suspended > 0);
    labels.supersede(census, roster, &mut nodes.cards);
    let needs = Needs::new(&demands, &instances, &nodes, catalog);
    let (bookings, mut unplaced) = bookings::of_placed(&demands, &needs, &nodes);
    unplaced.extend(needs.of_unplaced());
    // A job on one node has no choice of node, so those go first.
    unplaced.sort_by_key(|one| {
        (demands[one.demand].nodes.len() > 1, demands[one.demand].time.start, one.demand, one.position)
    });
    let mut books = Bookings::new(nodes, bookings, census, catalog);
    let mut doubts: Vec<Vec<Interval>> = vec![Vec::new(); census.cards.len()];
    let mut candidates = vec![Vec::new(); roster.runs.len()];
    for devices in unplaced.chunk_by_mut(|a, b| a.demand == b.demand) {
        let demand = &demands[devices[0].demand];
        let times: IntervalSet = devices.iter().flat_map(|device| &device.shares).map(|&(time, _)| time).collect();
        let cards = || demand.nodes.iter().flat_map(|&node| &books.nodes.groups[node].cards);
        for &card in cards().filter(|&&card| card < census.cards.len()) {
            doubts[card].extend(times.iter());
        }
        let has_known_cards = cards().any(|&card| !books.is_implied(card));
        // The turns start again for each job, so that its place does not depend on jobs on other nodes.
        let twice = demand.nodes.repeat(2);
        for (turn, device) in devices.iter_mut().enumerate() {
            // Successive devices start at successive nodes, which spreads a job evenly over them.
            let nodes = &twice[turn % demand.nodes.len()..][..if has_known_cards { demand.nodes.len() } else { 1 }];
            books.spread(demand, std::mem::take(&mut device.shares), nodes);
        }
        // A suspended job may not have been on any GPU.
        if !census.cards.is_empty() && roster.runs[demand.run].record.suspended == 0 {
            let possible = demand
                .nodes
                .iter()
                .flat_map(|&node| books.nodes.cards_for(node, &demand.claim.model, demand.time, catalog));
            candidates[demand.run].extend(possible);
        }
    }
    let mut cards = books.nodes.cards;
    for ((_, plan), doubts) in cards.iter_mut().zip(doubts) {
        plan.in_doubt = doubts.into_iter().collect();
    }
    link_guests(&mut cards, census, roster);
    Joined { cards, candidates }
}

/// A virtual machine is a run without a start. Where it reports a single GPU under its own name, that is its part.
fn link_guests(cards: &mut [(Card, CardPlan)], census: &Census, roster: &Roster) {
    let machines: BTreeMap<&str, usize> = roster
        .runs
        .iter()
        .enumerate()
        .filter(|(_, run)| run.start.is_none())
        .map(|(number, run)| (run.owner.workload.as_str(), number))
        .collect();
    let mut guests: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for (number, card) in census.cards.iter().enumerate() {
        if let Some(&run) = machines.get(card.node.as_str()).filter(|_| cards[number].1.present.is_none()) {
            cards[number].1.is_guest = true;
            guests.entry(run).or_default().push(number);
        }
    }
    if guests.is_empty() {
        return;
    }
    for (_, plan) in cards {
        for (position, booking) in plan.bookings.iter().enumerate() {
            plan.guests.extend(guests.get_mut(&booking.run).and_then(Vec::pop).map(|guest| (position, guest)));
        }
    }
}
