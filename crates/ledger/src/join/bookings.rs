//! Books the demands on the GPUs, so that the shares of a GPU never exceed it.

use std::cell::OnceCell;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::telemetry::{Census, OwnerId, SeriesSummary};
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use rayon::prelude::*;

use super::load::Load;
use super::needs::{Need, Needs};
use super::nodes::Nodes;
use super::placement::{Demand, Device};
use super::plan::{Booking, CardPlan};
use crate::rows::{Attribution, Listing};
use crate::shares::{self, Timeline};

/// Books as much of `need` as the GPU has room for, and returns the rest.
fn book(bookings: &mut Vec<Booking>, load: &mut Load, run: usize, device: &Device, need: Timeline) -> Timeline {
    let (shares, rest) = load.take(need);
    let is_same = |booking: &&mut Booking| {
        (booking.run, booking.instance.as_deref(), booking.attribution) == (run, device.instance, device.attribution)
    };
    match bookings.last_mut().filter(is_same) {
        _ if shares.is_empty() => {}
        Some(booking) => booking.shares = shares::sum([&booking.shares, &shares]),
        None => bookings.push(Booking {
            run,
            instance: device.instance.cloned().map(Box::new),
            label: device.label,
            attribution: device.attribution,
            shares,
        }),
    }
    rest
}

/// Returns the bookings of each GPU, and what the GPUs had no room for.
pub fn of_placed(demands: &[Demand], needs: &Needs, nodes: &Nodes) -> (Vec<Vec<Booking>>, Vec<Need>) {
    let mut wishes: Vec<Vec<(u32, u32)>> = vec![Vec::new(); nodes.cards.len()];
    for (number, demand) in (0..).zip(demands) {
        for (position, device) in (0..).zip(&demand.placed) {
            wishes[device.card].push((number, position));
        }
    }
    let of_card = nodes.cards.par_iter().zip(wishes).map(|((_, plan), wishes)| {
        let mut load = Load::new(plan.present.as_ref());
        let (mut bookings, mut unmet) = (Vec::with_capacity(wishes.len()), Vec::new());
        for (demand, position) in wishes.into_iter().map(|(demand, position)| (demand as usize, position as usize)) {
            let Demand { run, placed, .. } = &demands[demand];
            let shares = book(&mut bookings, &mut load, *run, &placed[position], needs.of(demand, position));
            unmet.extend((!shares.is_empty()).then_some(Need { demand, position, shares }));
        }
        (bookings, unmet)
    });
    let (bookings, unmet): (_, Vec<_>) = of_card.unzip();
    (bookings, unmet.into_iter().flatten().collect())
}

/// Books the devices that could not be placed.
pub struct Bookings<'a> {
    pub nodes: Nodes,
    /// By GPU. Only the GPUs that an unplaced device tries have one.
    loads: Vec<OnceCell<Load>>,
    /// By GPU, a time in which it is known to be full. A crowded node has many GPUs to pass over.
    full: Vec<Interval>,
    /// By GPU of the census.
    labelled: Vec<IntervalSet>,
    catalog: &'a Catalog,
}

impl<'a> Bookings<'a> {
    /// `placed` has the bookings of each GPU so far.
    pub fn new(mut nodes: Nodes, placed: Vec<Vec<Booking>>, census: &Census, catalog: &'a Catalog) -> Self {
        for ((_, plan), bookings) in nodes.cards.iter_mut().zip(placed) {
            plan.bookings = bookings;
        }
        let labelled = census.series.iter().zip(&nodes.cards).map(|(all, (_, plan))| labelled_by_others(all, plan));
        Self {
            loads: nodes.cards.iter().map(|_| OnceCell::new()).collect(),
            full: vec![Interval::default(); nodes.cards.len()],
            labelled: labelled.collect(),
            nodes,
            catalog,
        }
    }

    fn load(&self, card: usize) -> &Load {
        self.loads[card].get_or_init(|| Load::after(&self.nodes.cards[card].1))
    }

    fn book(&mut self, run: usize, card: usize, need: Timeline) -> Timeline {
        let plan = &mut self.nodes.cards[card].1;
        let mut load = self.loads[card].take().unwrap_or_else(|| Load::after(plan));
        let device = Device { card, instance: None, label: None, attribution: Attribution::Unplaced };
        let start = need.first().map(|(time, _)| time.start);
        let rest = book(&mut plan.bookings, &mut load, run, &device, need);
        self.full[card] = start.and_then(|start| load.full_around(start)).unwrap_or_default();
        self.loads[card] = load.into();
        rest
    }

    /// Books an unplaced device on whichever known GPUs of the nodes have room, and the rest on implied ones.
    pub fn spread(&mut self, demand: &Demand, mut need: Timeline, nodes: &[usize]) {
        for card in self.known_best_first(demand, nodes, &need) {
            need = self.book(demand.run, card, need);
            if need.is_empty() {
                return;
            }
        }
        let node = self.overflow_node(nodes);
        while let Some(&(first, _)) = need.first() {
            let card = self.implied_with_room(demand, node, &need, first.start).unwrap_or_else(|| {
                self.loads.push(OnceCell::new());
                self.full.push(Interval::default());
                self.nodes.imply_card(node, &demand.claim.model)
            });
            need = self.book(demand.run, card, need);
        }
    }

    /// Only GPUs with room at the start are used. Otherwise a run would get a moment on each GPU that an earlier run
    /// leaves, and the holdings would grow with the square of the runs.
    fn implied_with_room(&self, demand: &Demand, node: usize, need: &Timeline, start: Millis) -> Option<usize> {
        let cards = self.nodes.groups[node].cards.iter().copied().filter(|&card| !self.full[card].contains(start));
        let fits = |card: usize| self.nodes.may_be(card, &demand.claim.model, node, demand.time, self.catalog);
        let open =
            cards.filter(|&card| self.is_implied(card) && self.load(card).full_around(start).is_none() && fits(card));
        let drawbacks = |&card: &usize| self.drawbacks(card, demand, need);
        open.clone().find(|card| drawbacks(card) == [false; 2]).or_else(|| open.min_by_key(drawbacks))
    }

    fn drawbacks(&self, card: usize, demand: &Demand, need: &Timeline) -> [bool; 2] {
        [self.is_labelled(card, demand.time), !self.load(card).has_room(need)]
    }

    /// The node that gets what the known GPUs have no room for. That is the first, unless the scheduler lists all of
    /// its GPUs and none of another node's.
    fn overflow_node(&self, nodes: &[usize]) -> usize {
        let cards = |node: usize| self.nodes.groups[node].cards.iter().copied();
        let is_listed = cards(nodes[0]).any(|card| self.nodes.cards[card].1.listing == Listing::Scheduler);
        let is_unknown = |&node: &usize| cards(node).all(|card| self.is_implied(card));
        if is_listed { nodes.iter().copied().find(is_unknown).unwrap_or(nodes[0]) } else { nodes[0] }
    }

    fn known_best_first(&self, demand: &Demand, nodes: &[usize], need: &Timeline) -> Vec<usize> {
        let cards_of = |node: usize| {
            let known = self.nodes.groups[node].cards.iter().copied().filter(|&card| !self.is_implied(card));
            known.filter(move |&card| self.nodes.may_be(card, &demand.claim.model, node, demand.time, self.catalog))
        };
        let known = || nodes.iter().flat_map(|&node| cards_of(node));
        let drawbacks = |card: usize| self.drawbacks(card, demand, need);
        if let Some(card) = known().find(|&card| drawbacks(card) == [false; 2]) {
            return vec![card];
        }
        let mut cards: Vec<usize> = known().collect();
        cards.sort_by_cached_key(|&card| drawbacks(card));
        cards
    }

    pub fn is_implied(&self, card: usize) -> bool {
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
