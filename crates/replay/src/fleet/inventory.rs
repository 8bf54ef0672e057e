//! Finds the nodes of a ledger, their lifetimes, and the pools within which work may be moved.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Charge, Payment, View};
use gputhrift_ledger::{Allocation, CardRecord, HoldingId, Ledger, Listing};
use gputhrift_model::catalog::mig_share;
use gputhrift_model::plan::Class;
use gputhrift_model::roster::{NodeState, move_blocker};
use gputhrift_model::time::{self, HOUR, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::units::{Rate, Share};
use rayon::prelude::*;

use super::{Fleet, FleetNode, Pool, work};
use crate::engine::GPU;
use crate::{Size, Tasks, Timing};

/// A pool that boots or scales down more slowly than this is wasteful, and is replayed with the usual timing.
const SLOWEST_USUAL_TIMING: Millis = 30 * MINUTE;

/// Work is moved only between nodes that agree in all of this.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey<'a> {
    pool: gputhrift_ledger::Pool<'a>,
    is_owned: bool,
    is_spot: bool,
    is_priced: bool,
    is_billed_singly: bool,
    /// The names of its partitions' profiles.
    profiles: BTreeSet<&'a str>,
    is_time_sliced: bool,
    knows_cpus: bool,
    knows_memory: bool,
    /// The engine does not tell a node's GPUs apart, so a node with several models is a pool of its own.
    mixed_node: Option<&'a str>,
}

pub fn read(view: &View, class_of: impl Fn(&Allocation) -> Option<Class> + Sync) -> Fleet {
    let ledger = view.ledger;
    let is_movable = |allocation: &Allocation| {
        allocation.scheduler.as_deref().is_some_and(|record| move_blocker(Some(record), class_of(allocation)).is_none())
    };
    let mut fleet = Fleet {
        nodes_of_card: vec![Vec::new(); ledger.cards.len()],
        is_movable: ledger.allocations.par_iter().map(is_movable).collect(),
        extent: ledger.gpus().filter_map(|record| record.present.hull()).reduce(Interval::hull).unwrap_or_default(),
        ..Fleet::default()
    };
    let lifetimes: Vec<_> = billed_units(view).par_iter().flat_map_iter(|unit| lifetimes(view, unit)).collect();
    let mut pools: BTreeMap<PoolKey, Vec<usize>> = BTreeMap::new();
    for (number, (key, node)) in lifetimes.into_iter().enumerate() {
        for &card in &node.cards {
            fleet.nodes_of_card[card].push(number);
        }
        pools.entry(key).or_default().push(number);
        fleet.nodes.push(node);
    }
    work::add_unrecorded(&mut fleet, ledger);
    for (key, nodes) in pools {
        for &node in &nodes {
            fleet.nodes[node].pool = fleet.pools.len();
        }
        fleet.pools.push(Pool {
            cluster: key.pool.cluster.to_owned(),
            name: key.pool.name.to_owned(),
            model: key.pool.model.to_owned(),
            timing: Timing::INSTANT,
            recorded_node_hours: 0.0,
            needed_node_hours: [0.0; 3],
            fewest_node_hours: 0.0,
            is_billed_singly: key.is_billed_singly,
            is_rented: nodes.iter().any(|&node| fleet.nodes[node].is_rented),
            is_owned: key.is_owned,
            rentals: Default::default(),
            cash: [0.0; 3],
            nodes,
        });
    }
    fleet
}

/// GPUs that can only be given back together.
struct BilledUnit {
    cards: Vec<usize>,
    is_single_gpu: bool,
}

fn billed_units(view: &View) -> Vec<BilledUnit> {
    let records = &view.ledger.cards;
    let mut units = Vec::new();
    for cards in view.ledger.cards_by_node() {
        // Without an inventory, a GPU costs money only while it is held.
        let has_no_node =
            |&card: &usize| records[card].card.node.is_empty() || records[card].listing == Listing::Implied;
        let is_billed_singly =
            |&card: &usize| view.charges_of(card).all(|charge| charge.is_some_and(|one| one.billed_singly));
        if cards.iter().all(has_no_node) || cards.iter().all(is_billed_singly) {
            units.extend(cards.into_iter().map(|card| BilledUnit { cards: vec![card], is_single_gpu: true }));
        } else {
            units.push(BilledUnit { cards, is_single_gpu: false });
        }
    }
    units
}

/// The ledger has no cost for an unlisted GPU between its runs, so nothing can be saved then.
fn paid_times(record: &CardRecord) -> IntervalSet {
    if record.listing != Listing::Implied {
        return record.present.clone();
    }
    let held: IntervalSet = record.holdings.iter().flat_map(|held| &held.shares).map(|&(time, _)| time).collect();
    held.intersection(&record.present)
}

fn lifetimes<'a>(view: &View<'a>, unit: &BilledUnit) -> Vec<(PoolKey<'a>, FleetNode)> {
    let paid = unit.cards.iter().map(|&card| paid_times(&view.ledger.cards[card]));
    let present = paid.fold(IntervalSet::default(), |all, own| all.union(&own));
    let mut all: Vec<_> = present.iter().map(|time| lifetime(view, unit, time)).collect();
    for &card in &unit.cards {
        for (holding, held) in view.ledger.cards[card].holdings.iter().enumerate() {
            let Some(time) = held.shares.iter().map(|&(time, _)| time).reduce(Interval::hull) else { continue };
            let first = all.partition_point(|(_, node)| node.lifetime.end <= time.start);
            for (_, node) in all[first..].iter_mut().take_while(|(_, node)| node.lifetime.start < time.end) {
                node.holdings.push(HoldingId { card, holding });
            }
        }
    }
    for (_, node) in &mut all {
        node.holdings.sort_by_key(|&id| view.ledger.holding(id).allocation);
        // A copy has no spare capacity.
        node.holdings = node.holdings.clone();
    }
    all
}

fn lifetime<'a>(view: &View<'a>, unit: &BilledUnit, lifetime: Interval) -> (PoolKey<'a>, FleetNode) {
    let ledger = view.ledger;
    let cards: Vec<usize> =
        unit.cards.iter().copied().filter(|&card| ledger.cards[card].present.overlaps(lifetime)).collect();
    let records = || cards.iter().map(|&card| &ledger.cards[card]);
    let first = &ledger.cards[cards[0]];
    let states = ledger.nodes.of(&first.card.cluster, &first.card.node);
    let states: Vec<&NodeState> = states.filter(|state| state.time.intersect(lifetime).is_some()).collect();
    let smallest = |resource: fn(&NodeState) -> Option<u64>| {
        states.iter().filter_map(|state| resource(state)).min().filter(|_| !unit.is_single_gpu)
    };
    let millicpus = smallest(|state| state.node.resources.millicpus);
    let memory_mib = smallest(|state| state.node.resources.memory_mib);
    let whole = gpus(ledger, &cards, lifetime);
    let offered = |state: &&NodeState| {
        let share = |profile: &str| u64::from(mig_share(first.model.as_deref(), profile).unwrap_or(Share::WHOLE).0);
        let instances = state.node.instances.iter().map(|(profile, count)| share(profile) * u64::from(*count));
        instances.sum::<u64>() + whole.saturating_sub(u64::from(state.node.mig_cards) * GPU)
    };
    let listed = states.iter().flat_map(|state| &state.node.instances).map(|(profile, _)| profile.as_str());
    let seen = records().flat_map(|record| &record.instances).map(|instance| instance.profile.as_str());
    let profiles: BTreeSet<&str> = listed.chain(seen).collect();
    let has_whole_gpus = states.iter().any(|state| (state.node.mig_cards as usize) < state.node.cards.len());
    let has_mixed_profiles = profiles.len() + usize::from(has_whole_gpus) > 1;
    let size = Size {
        // Partitions may leave a part of each GPU that nothing can use.
        gpus: states.iter().map(offered).fold(whole, u64::min),
        millicpus: millicpus.unwrap_or(0),
        memory_mib: memory_mib.unwrap_or(0),
    };

    let charges = charges(view, cards[0], lifetime);
    let is_paid = |payment: Payment| charges.iter().any(|charge| charge.payment == payment);
    let hourly = |rate: fn(&Charge) -> Rate| {
        let sum: f64 = charges.iter().map(|charge| rate(charge).amount()).sum();
        (!charges.is_empty()).then(|| sum / charges.len() as f64 * whole as f64 / GPU as f64)
    };
    let is_time_sliced = states.iter().any(|state| state.node.replicas > 1);
    let key = PoolKey {
        pool: ledger.pool_of(first),
        is_owned: is_paid(Payment::Owned),
        is_spot: is_paid(Payment::Spot),
        is_priced: !charges.is_empty(),
        is_billed_singly: unit.is_single_gpu,
        profiles,
        is_time_sliced,
        knows_cpus: millicpus.is_some(),
        knows_memory: memory_mib.is_some(),
        mixed_node: records().any(|record| record.model_name() != first.model_name()).then_some(&first.card.node),
    };
    let node = FleetNode {
        cluster: first.card.cluster.clone(),
        name: first.card.node.clone(),
        lifetime,
        is_rented: [Payment::OnDemand, Payment::Spot, Payment::Committed].into_iter().any(is_paid),
        is_billed_singly: unit.is_single_gpu,
        is_protected: states.iter().any(|state| !state.node.removal_blocker.is_empty()),
        size,
        has_mixed_profiles,
        is_committed: charges.iter().any(|charge| charge.covered > Share(0)),
        hourly_cost: hourly(|charge| charge.rate),
        on_demand_cost: hourly(|charge| charge.own_rate.unwrap_or(charge.rate)).unwrap_or(0.0),
        closed: states.iter().filter(|state| !state.node.unavailable.is_empty()).map(|state| state.time).collect(),
        cards,
        ..FleetNode::default()
    };
    (key, node)
}

/// The usual number of GPUs, so that one which was replaced does not count twice.
fn gpus(ledger: &Ledger, cards: &[usize], lifetime: Interval) -> u64 {
    let gpu_time = |&card: &usize| {
        let record = &ledger.cards[card];
        let size = if record.size == Share(0) { Share::WHOLE } else { record.size };
        size.over(record.present.within(lifetime).map(Interval::length).sum()).hours()
    };
    let mean = cards.iter().map(gpu_time).sum::<f64>() / time::hours(lifetime.length());
    if mean < 1.0 { Size::new(mean, 0, 0).gpus } else { mean.round() as u64 * GPU }
}

/// A GPU's charges in the hours of one lifetime.
fn charges(view: &View, card: usize, lifetime: Interval) -> Vec<Charge> {
    let hours = &view.ledger.cards[card].hours;
    if hours.slots().is_some_and(|(first, last)| first + HOUR > lifetime.start && last < lifetime.end) {
        return view.hourly_charges(card).collect();
    }
    let during = hours.during(Interval::new(lifetime.start - HOUR + 1, lifetime.end));
    during.filter_map(|hour| view.charge_at(card, hour.slot)).collect()
}

/// What the GPUs alone would need, on nodes of the largest size that come and go at once.
pub fn fewest_node_hours(fleet: &Fleet, pool: &Pool, tasks: &Tasks) -> f64 {
    let largest = pool.nodes.iter().map(|&node| fleet.nodes[node].size.gpus).max().unwrap_or(0).max(1);
    // The GPUs that become free at each time.
    let mut ends: BTreeMap<Millis, u64> = BTreeMap::new();
    let (mut now, mut held, mut node_time) = (0, 0_u64, 0);
    let mut advance = |to: Millis, held: u64| {
        node_time += held.div_ceil(largest) as Millis * (to - now);
        now = to;
    };
    for task in tasks.iter().map(Some).chain([None]) {
        let start = task.map_or(Millis::MAX, |task| task.time.start);
        while let Some(end) = ends.first_entry().filter(|end| *end.key() <= start) {
            advance(*end.key(), held);
            held -= end.remove();
        }
        let Some(task) = task else { break };
        advance(start, held);
        held += task.size.gpus;
        *ends.entry(task.time.end).or_default() += task.size.gpus;
    }
    time::hours(node_time)
}

/// Notes when each node of the pool is busy, and the timing that this shows.
pub fn add_timing(fleet: &mut Fleet, pool: usize, tasks: &Tasks) {
    for (task, position) in tasks.iter().filter_map(|task| Some((task, task.node?))) {
        let busy = &mut fleet.nodes[fleet.pools[pool].nodes[position]].busy;
        *busy = Some(busy.map_or(task.time, |busy| busy.hull(task.time)));
    }
    if !fleet.pools[pool].is_billed_singly {
        fleet.pools[pool].timing = timing(fleet, &fleet.pools[pool].nodes);
    }
}

/// The pool's own boot time and scale-down delay, so that the replay does not gain from being quicker than it is.
fn timing(fleet: &Fleet, nodes: &[usize]) -> Timing {
    let mut boots = Vec::new();
    let mut delays = Vec::new();
    for node in nodes.iter().map(|&node| &fleet.nodes[node]) {
        let Some(busy) = node.busy else { continue };
        if node.lifetime.start > fleet.extent.start + work::SAME_MOMENT {
            boots.push(busy.start - node.lifetime.start);
        }
        if node.lifetime.end < fleet.extent.end - work::SAME_MOMENT {
            delays.push(node.lifetime.end - busy.end);
        }
    }
    let usual = |mut seen: Vec<Millis>| {
        // A node that appears or disappears in the middle of its work shows a gap in the data, or a preemption.
        seen.retain(|&length| length > 0);
        seen.sort_unstable();
        seen.get(seen.len() / 2).copied().filter(|&median| median <= SLOWEST_USUAL_TIMING)
    };
    let default = Timing::default();
    Timing {
        boot: usual(boots).unwrap_or(default.boot),
        scale_down_delay: usual(delays).unwrap_or(default.scale_down_delay),
    }
}
