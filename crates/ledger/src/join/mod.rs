//! Joins the scheduler's runs to GPUs, before any sample is judged.
//!
//! A claim is placed when the scheduler names its devices, when telemetry labels do, or when no other devices
//! are left for it. Otherwise it is billed on its nodes' free capacity, and judged only when
//! all of those GPUs are dormant.

mod dormancy;
mod instances;
mod labels;
mod load;
mod names;
mod nodes;
mod numbering;
mod placement;
mod plan;
mod presence;
mod reconcile;

use std::collections::BTreeMap;

use gputhrift_model::catalog::{Catalog, mig_share};
use gputhrift_model::roster::{Claim, Part, Roster};
use gputhrift_model::telemetry::{Card, Census, MigInstance, OwnerId, SeriesSummary};
use gputhrift_model::time::{Interval, IntervalSet};
use gputhrift_model::units::Share;

use self::instances::Instances;
use self::labels::LabelIndex;
use self::load::Load;
use self::nodes::Nodes;
use self::placement::{Demand, Device};
pub use self::plan::{Booking, CardPlan, LABEL_LAG};
pub use self::reconcile::{Reconciled, reconcile};
use crate::rows::{Attribution, Listing};
use crate::shares::{self, Claimant, Timeline};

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
    let needs = needs(&demands, &instances, &nodes, catalog);

    let mut books = Bookings {
        loads: nodes.cards.iter().map(|(_, plan)| Load::new(plan.present.as_ref())).collect(),
        labelled: census
            .series
            .iter()
            .zip(&nodes.cards)
            .map(|(all, (_, plan))| labelled_by_others(all, plan))
            .collect(),
        nodes,
        catalog,
    };
    let mut unplaced: Vec<(usize, Timeline)> = Vec::new();
    for (number, (demand, needs)) in demands.iter().zip(needs).enumerate() {
        let mut needs = needs.into_iter();
        for (device, need) in demand.placed.iter().zip(needs.by_ref()) {
            unplaced.push((number, books.book(demand.run, device, need)));
        }
        unplaced.extend(needs.map(|need| (number, need)));
    }
    unplaced.retain(|(_, need)| !need.is_empty());
    // A job on one node has no choice of node, so those go first.
    unplaced.sort_by_key(|&(number, _)| (demands[number].nodes.len() > 1, demands[number].time.start));
    let mut doubts: Vec<Vec<Interval>> = vec![Vec::new(); census.cards.len()];
    let mut candidates = vec![Vec::new(); roster.runs.len()];
    for devices in unplaced.chunk_by_mut(|a, b| a.0 == b.0) {
        let demand = &demands[devices[0].0];
        let times: IntervalSet = devices.iter().flat_map(|(_, need)| need).map(|&(time, _)| time).collect();
        let cards = || demand.nodes.iter().flat_map(|&node| &books.nodes.groups[node].cards);
        for &card in cards().filter(|&&card| card < census.cards.len()) {
            doubts[card].extend(times.iter());
        }
        let has_known_cards = cards().any(|&card| !books.is_implied(card));
        // The turns start again for each job, so that its place does not depend on jobs on other nodes.
        for (turn, (_, need)) in devices.iter_mut().enumerate() {
            // Successive devices start at successive nodes, which spreads a job evenly over them.
            let (before, after) = demand.nodes.split_at(turn % demand.nodes.len());
            let nodes = if has_known_cards { [after, before].concat() } else { vec![after[0]] };
            books.spread(demand, std::mem::take(need), &nodes);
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
    for booking in cards.iter_mut().flat_map(|(_, plan)| &mut plan.bookings) {
        booking.guest = guests.get_mut(&booking.run).and_then(Vec::pop);
    }
}

/// For each demand, the share over time of each of its devices: the placed ones first.
fn needs(demands: &[Demand], instances: &Instances, nodes: &Nodes, catalog: &Catalog) -> Vec<Vec<Timeline>> {
    let mut needs = Vec::new();
    // Replicas of unknown size are equal parts of their device or, unplaced, of one device on their node.
    let mut replicas: BTreeMap<_, Vec<(usize, usize, Share)>> = BTreeMap::new();
    for (number, demand) in demands.iter().enumerate() {
        let (Claim { count, mig_profile, .. }, part) = (demand.claim, demand.part);
        // Several parts may lie on one device.
        let devices = if part == Part::All || demand.placed.is_empty() { *count as usize } else { demand.placed.len() };
        let mut timelines = Vec::new();
        for position in 0..devices {
            let placed = demand.placed.get(position);
            let device = device_share(demand, placed, instances, nodes, catalog);
            let share = match part {
                Part::Fraction(parts, of) => {
                    device.part(u64::from(parts) * u64::from(*count), u64::from(of) * devices as u64)
                }
                Part::All | Part::Replica => device,
            };
            timelines.push(vec![(demand.time, share)]);
            if part == Part::Replica {
                let place = placed.map(|device| (device.card, &device.instance)).ok_or((demand.nodes[0], mig_profile));
                replicas.entry(place).or_default().push((number, position, device));
            }
        }
        needs.push(timelines);
    }
    for sharers in replicas.values() {
        let times: Vec<IntervalSet> =
            sharers.iter().map(|&(number, ..)| IntervalSet::from_iter([demands[number].time])).collect();
        let claimants: Vec<Claimant> = times
            .iter()
            .zip(sharers)
            .map(|(times, &(.., share))| Claimant { times, device: 0, share, most: share })
            .collect();
        for (&(number, position, _), timeline) in sharers.iter().zip(shares::divide(&claimants, &[])) {
            needs[number][position] = timeline;
        }
    }
    needs
}

/// The part of a GPU that one device of a claim is. An unplaced generic GPU is the largest that its node has.
fn device_share(
    demand: &Demand,
    placed: Option<&Device>,
    instances: &Instances,
    nodes: &Nodes,
    catalog: &Catalog,
) -> Share {
    let claim = demand.claim;
    let share = |card: Option<usize>, instance: Option<&MigInstance>| {
        let profile = instance.map_or(&claim.mig_profile, |instance| &instance.profile);
        let model = card.and_then(|card| catalog.find(&nodes.cards[card].0.model).model());
        mig_share(model.or_else(|| catalog.find_type(&claim.model, profile)), profile)
    };
    let cards = &nodes.groups[demand.nodes[0]].cards;
    let size = |card: usize, instance: Option<&MigInstance>| match (instance, claim.mig_profile.as_str()) {
        (None, "") => Share::WHOLE,
        _ => share(Some(card), instance).unwrap_or(Share::WHOLE),
    };
    match placed {
        Some(device) => size(device.card, device.instance.as_ref()),
        None if claim.mig_profile.is_empty() => {
            let possible = cards
                .iter()
                .filter(|&&card| claim.is_generic || nodes.cards[card].0.made_by.is_some())
                .flat_map(|&card| placement::devices_for(claim, demand.time, card, instances, catalog));
            possible.map(|(card, instance)| size(card, instance.as_ref())).max().unwrap_or(Share::WHOLE)
        }
        None => {
            let present = cards.iter().find(|&&card| nodes.cards[card].1.is_present(demand.time));
            share(present.or(cards.first()).copied(), None).unwrap_or(Share::WHOLE)
        }
    }
}

struct Bookings<'a> {
    nodes: Nodes,
    /// By GPU.
    loads: Vec<Load>,
    /// By GPU of the census.
    labelled: Vec<IntervalSet>,
    catalog: &'a Catalog,
}

impl Bookings<'_> {
    /// Books as much of `need` as the GPU has room for, and returns the rest.
    fn book(&mut self, run: usize, device: &Device, need: Timeline) -> Timeline {
        let (shares, rest) = self.loads[device.card].take(need);
        let bookings = &mut self.nodes.cards[device.card].1.bookings;
        let is_same = |booking: &&mut Booking| {
            (booking.run, &booking.instance, booking.attribution) == (run, &device.instance, device.attribution)
        };
        match bookings.last_mut().filter(is_same) {
            _ if shares.is_empty() => {}
            Some(booking) => booking.shares = shares::sum([&booking.shares, &shares]),
            None => bookings.push(Booking {
                run,
                instance: device.instance.clone(),
                label: device.label,
                attribution: device.attribution,
                shares,
                guest: None,
                dormant: IntervalSet::default(),
            }),
        }
        rest
    }

    /// Books an unplaced device on whichever GPUs of the nodes have room, or else on a new one.
    fn spread(&mut self, demand: &Demand, mut need: Timeline, nodes: &[usize]) {
        let unplaced = |card| Device { card, instance: None, label: None, attribution: Attribution::Unplaced };
        for card in self.best_first(demand, nodes, &need) {
            need = self.book(demand.run, &unplaced(card), need);
            if need.is_empty() {
                return;
            }
        }
        let card = self.nodes.imply_card(self.overflow_node(nodes), &demand.claim.model);
        self.loads.push(Load::new(None));
        self.book(demand.run, &unplaced(card), need);
    }

    /// The node that gets what the known GPUs have no room for. That is the first, unless the scheduler lists all of
    /// its GPUs and none of another node's.
    fn overflow_node(&self, nodes: &[usize]) -> usize {
        let cards = |node: usize| self.nodes.groups[node].cards.iter().copied();
        let is_listed = cards(nodes[0]).any(|card| self.nodes.cards[card].1.listing == Listing::Scheduler);
        let is_unknown = |&node: &usize| cards(node).all(|card| self.is_implied(card));
        if is_listed { nodes.iter().copied().find(is_unknown).unwrap_or(nodes[0]) } else { nodes[0] }
    }

    /// The known GPUs of the nodes, then the implied ones of the [overflow node](Self::overflow_node).
    fn best_first(&self, demand: &Demand, nodes: &[usize], need: &Timeline) -> Vec<usize> {
        let cards_of = |node: usize| self.nodes.cards_for(node, &demand.claim.model, demand.time, self.catalog);
        let is_implied = |card: usize| self.is_implied(card);
        let known = || nodes.iter().flat_map(|&node| cards_of(node)).filter(|&card| !is_implied(card));
        let drawbacks =
            |card: usize| [is_implied(card), self.is_labelled(card, demand.time), !self.loads[card].has_room(need)];
        if let Some(card) = known().find(|&card| drawbacks(card) == [false; 3]) {
            return vec![card];
        }
        let mut cards: Vec<usize> =
            known().chain(cards_of(self.overflow_node(nodes)).filter(|&card| is_implied(card))).collect();
        cards.sort_by_cached_key(|&card| drawbacks(card));
        cards
    }

    fn is_implied(&self, card: usize) -> bool {
        self.nodes.cards[card].1.listing == Listing::Implied
    }

    fn is_labelled(&self, card: usize, time: Interval) -> bool {
        self.labelled.get(card).is_some_and(|times| times.overlaps(time))
    }
}

/// When a label that the scheduler does not know may hold the GPU.
fn labelled_by_others(series: &[SeriesSummary], plan: &CardPlan) -> IntervalSet {
    let is_unknown = |owner: OwnerId| !plan.superseded.contains_key(&owner);
    series.iter().filter(|series| series.owner.is_some_and(is_unknown)).filter_map(|series| series.sampled).collect()
}
