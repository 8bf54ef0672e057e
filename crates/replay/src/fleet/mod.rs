//! Replays a ledger, and turns the node-hours that are no longer needed into cash.
//!
//! A [`Fleet`] always describes the whole ledger, whatever the view's filter keeps. All amounts are for the window.

mod changes;
mod cuts;
mod gains;
mod inventory;
mod portions;
mod rental;
mod work;

use gputhrift_billing::View;
use gputhrift_ledger::{Allocation, HoldingId, Ledger};
use gputhrift_model::plan::Class;
use gputhrift_model::time::{self, Interval, IntervalSet, Millis};
use rayon::prelude::*;

pub use self::changes::Change;
use self::changes::CutsByCard;
pub use self::cuts::{Cut, Cutter};
pub use self::gains::{Gain, Gains};
use self::rental::Rental;
pub use self::work::Work;
use crate::{Policy, Size, Task, Tasks, Timing};

/// One of the three estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// Only the nodes that end up empty are removed.
    Low,
    /// New work is also packed, and work is moved if that loses nothing.
    Expected,
    /// All work is packed, and requests no more than its GPUs' share of a node's CPUs and memory.
    High,
}

impl Case {
    pub const ALL: [Self; 3] = [Self::Low, Self::Expected, Self::High];

    fn policy(self) -> Policy {
        match self {
            Self::Low => Policy::InPlace,
            Self::Expected => Policy::Consolidate,
            Self::High => Policy::PackAll,
        }
    }
}

#[derive(Default)]
pub struct Fleet {
    pub nodes: Vec<FleetNode>,
    pub pools: Vec<Pool>,
    /// For each GPU of the ledger, the lifetimes of its node.
    nodes_of_card: Vec<Vec<usize>>,
    /// For each allocation of the ledger, whether it can be moved without loss.
    is_movable: Vec<bool>,
    /// From the first lifetime to the last.
    extent: Interval,
}

/// One lifetime of a node. A GPU that is billed singly is a node of its own.
#[derive(Default)]
pub struct FleetNode {
    pub cluster: String,
    pub name: String,
    /// Indices into the ledger's GPUs.
    pub cards: Vec<usize>,
    pub pool: usize,
    pub lifetime: Interval,
    /// Whether it has a price that can stop being paid. A commitment may still cover it.
    pub is_rented: bool,
    /// This includes the GPUs of which the input shows no node.
    pub is_billed_singly: bool,
    /// An annotation forbids removing it, so only the high estimate does.
    pub is_protected: bool,
    /// For each [`Case`], when the unchanged work does not need it. For a pool that is not rented, this is the time
    /// in which the node is empty.
    pub released: [IntervalSet; 3],
    /// For each [`Case`], its part of the cash that the unchanged work allows. It is `None` without a price.
    pub cash: Option<[f64; 3]>,
    /// What is left for work, after the pods that run on every node.
    size: Size,
    /// The mean cost of an hour.
    hourly_cost: Option<f64>,
    /// The same without any commitment, as far as that is known.
    on_demand_cost: f64,
    /// A commitment covers some of its hours.
    is_committed: bool,
    /// The engine knows only shares of GPUs, so it cannot tell where a partition of one profile would fit.
    has_mixed_profiles: bool,
    closed: IntervalSet,
    /// The runs without GPUs, and the reservations.
    other_work: Vec<Work>,
    /// What is taken to have run before a listing was made.
    assumed_work: Vec<Work>,
    /// From the start of its first work to the end of its last.
    busy: Option<Interval>,
    /// Sorted by allocation.
    holdings: Vec<HoldingId>,
}

/// Nodes that can take each other's work.
pub struct Pool {
    pub cluster: String,
    pub name: String,
    pub model: String,
    pub nodes: Vec<usize>,
    pub timing: Timing,
    pub recorded_node_hours: f64,
    /// For each [`Case`], with the unchanged work.
    pub needed_node_hours: [f64; 3],
    /// No scheduler could do with less.
    pub fewest_node_hours: f64,
    is_billed_singly: bool,
    /// Whether any of its nodes is rented.
    is_rented: bool,
    is_owned: bool,
    /// For each [`Case`], with the unchanged work.
    rentals: [Rental; 3],
    cash: [f64; 3],
}

impl Fleet {
    /// `class_of` gives the class that the settings or labels state for a workload.
    pub fn new(view: &View, class_of: impl Fn(&Allocation) -> Option<Class> + Sync) -> Self {
        let mut fleet = inventory::read(view, class_of);
        let tasks: Vec<Tasks> =
            fleet.pools.par_iter().map(|pool| fleet.tasks(view.ledger, pool, |_| None).collect()).collect();
        for (pool, tasks) in tasks.iter().enumerate() {
            inventory::add_timing(&mut fleet, pool, tasks);
        }
        let replay = |(pool, tasks): (&Pool, Tasks)| {
            rayon::join(|| fleet.replay_unchanged(pool, &tasks), || inventory::fewest_node_hours(&fleet, pool, &tasks))
        };
        let replayed: Vec<_> = fleet.pools.par_iter().zip(tasks).map(replay).collect();
        for (pool, (rentals, fewest_node_hours)) in fleet.pools.iter_mut().zip(replayed) {
            pool.fewest_node_hours = fewest_node_hours;
            let recorded: Millis = pool.nodes.iter().map(|&node| fleet.nodes[node].lifetime.length()).sum();
            pool.recorded_node_hours = time::hours(recorded);
            pool.needed_node_hours = rentals.each_ref().map(|rental| time::hours(recorded - rental.saved_time()));
            for (position, &node) in pool.nodes.iter().enumerate() {
                fleet.nodes[node].released = rentals.each_ref().map(|rental| rental.released[position].clone());
            }
            pool.rentals = rentals;
        }
        fleet.price_unchanged(view);
        fleet
    }

    /// Whether freeing the GPU could ever lower what is paid.
    pub fn can_save_on(&self, card: usize) -> bool {
        self.nodes_of_card[card].iter().any(|&node| self.pools[self.nodes[node].pool].is_rented)
    }

    /// The work of all of the pool's nodes. `cuts_of` gives the cuts that change a node, if there are any.
    fn tasks<'a>(
        &'a self,
        ledger: &'a Ledger,
        pool: &'a Pool,
        cuts_of: impl Fn(&FleetNode) -> Option<&'a CutsByCard> + 'a,
    ) -> impl Iterator<Item = Task> + 'a {
        pool.nodes.iter().enumerate().flat_map(move |(position, &node)| {
            let node = &self.nodes[node];
            let all =
                cuts_of(node).map_or_else(|| self.work_on(ledger, node), |cuts| work::after(self, ledger, node, cuts));
            all.into_iter().map(move |work| work.on(position))
        })
    }

    fn replay_unchanged(&self, pool: &Pool, tasks: &Tasks) -> [Rental; 3] {
        let low = self.in_place(pool, tasks.iter());
        let (expected, high) =
            rayon::join(|| self.packed(pool, tasks, Case::Expected), || self.packed(pool, tasks, Case::High));
        let expected = self.better(pool, &low, expected);
        let high = self.better(pool, &expected, high);
        [low, expected, high]
    }

    /// Prices each case as a step from the one before, so that the pools share the commitments.
    fn price_unchanged(&mut self, view: &View) {
        let mut payment = rental::Payments::new(view);
        let mut cash = vec![[0.0; 3]; self.nodes.len()];
        for case in 0..3 {
            for number in 0..self.pools.len() {
                let pool = &self.pools[number];
                let nothing = Rental::unchanged(pool);
                let before = if case == 0 { &nothing } else { &pool.rentals[case - 1] };
                let gain = payment.step(self, pool, before, &pool.rentals[case]).max(0.0);
                let weight = |(position, &node): (usize, &usize)| {
                    let more = without(&pool.rentals[case].released[position], &before.released[position]);
                    self.nodes[node].cost_of(more.length())
                };
                let weights: Vec<f64> = pool.nodes.iter().enumerate().map(weight).collect();
                let all: f64 = weights.iter().sum();
                for (&node, weight) in pool.nodes.iter().zip(weights).filter(|&(_, weight)| weight > 0.0) {
                    for later in &mut cash[node][case..] {
                        *later += gain * weight / all;
                    }
                }
                self.pools[number].cash[case] = pool.nodes.iter().map(|&node| cash[node][case]).sum();
            }
        }
        for (node, cash) in self.nodes.iter_mut().zip(cash) {
            node.cash = node.hourly_cost.map(|_| cash);
        }
    }
}

impl FleetNode {
    /// When the node is expected to be given back, which includes the times at which it was empty.
    pub fn expected_release(&self) -> IntervalSet {
        self.released[Case::Expected as usize].union(&self.released[Case::Low as usize])
    }

    /// A node without a price is weighed by its GPUs. Its pool has no priced node.
    fn cost_of(&self, length: Millis) -> f64 {
        self.hourly_cost.unwrap_or(self.size.gpu_count()) * time::hours(length)
    }
}

/// The time in `set` that is not in `other`.
fn without(set: &IntervalSet, other: &IntervalSet) -> IntervalSet {
    match set.hull() {
        Some(hull) if !other.is_empty() => set.intersection(&other.gaps_in(hull)),
        _ => set.clone(),
    }
}
