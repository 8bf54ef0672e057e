//! Compares a replay of one pool with its recorded node-hours, and prices the difference.

use gputhrift_billing::{RentalChange, View};
use gputhrift_model::time::{self, IntervalSet, MINUTE, Millis};

use super::{Case, Fleet, FleetNode, Pool, without};
use crate::engine::replay_in_place;
use crate::{Node, Outcome, Size, Task, Tasks, replay};

/// Boot times and scale-down delays vary by about this much, so a shorter absence is not a saving.
const SHORTEST_ABSENCE: Millis = 20 * MINUTE;
/// Two schedulers that both pack can differ by this part of a pool's cost, only through the order of their choices.
const PACKING_NOISE: f64 = 0.05;

/// How the rent of each node of a pool differs from the record.
#[derive(Clone, Default)]
pub struct Rental {
    /// When the node is no longer needed.
    pub released: Vec<IntervalSet>,
    /// When it is needed outside its recorded lifetime.
    added: Vec<IntervalSet>,
}

impl Rental {
    pub fn unchanged(pool: &Pool) -> Self {
        let nothing = vec![IntervalSet::default(); pool.nodes.len()];
        Self { released: nothing.clone(), added: nothing }
    }

    pub fn saved_time(&self) -> Millis {
        let length = |sets: &[IntervalSet]| sets.iter().map(IntervalSet::length).sum::<Millis>();
        length(&self.released) - length(&self.added)
    }

    /// How many more nodes are released than in `other`, on average over the time in which any is.
    pub fn nodes_at_once_beyond(&self, other: &Self) -> f64 {
        let more = self.released.iter().zip(&other.released).map(|(own, theirs)| without(own, theirs));
        let any: IntervalSet = more.flat_map(|time| Vec::from_iter(time.iter())).collect();
        (self.saved_time() - other.saved_time()) as f64 / any.length().max(1) as f64
    }
}

impl Fleet {
    fn engine_nodes(&self, pool: &Pool, case: Case) -> Vec<Node> {
        let engine_node = |node: &FleetNode| Node {
            size: node.size,
            lifetime: node.lifetime,
            closed: node.closed.clone(),
            is_removable: (node.is_rented || !pool.is_rented) && (!node.is_protected || case == Case::High),
            cost: node.cost_of(MINUTE),
        };
        pool.nodes.iter().map(|&node| engine_node(&self.nodes[node])).collect()
    }

    fn rental(&self, pool: &Pool, outcome: &Outcome) -> Rental {
        let mut rental = Rental::default();
        for (node, needed) in pool.nodes.iter().map(|&node| &self.nodes[node]).zip(&outcome.needed) {
            let shortest = match (pool.is_billed_singly, node.busy.is_none()) {
                (true, _) => 0,
                (false, false) => SHORTEST_ABSENCE,
                // An autoscaler sometimes starts a node for work that then finds another place.
                (false, true) => SHORTEST_ABSENCE + pool.timing.boot + pool.timing.scale_down_delay,
            };
            let absences = needed.gaps_in(node.lifetime);
            rental.released.push(absences.iter().filter(|time| time.length() >= shortest).collect());
            let recorded = IntervalSet::from_iter([node.lifetime]);
            rental.added.push(without(&needed.within(self.extent).collect(), &recorded));
        }
        rental
    }

    pub(super) fn in_place(&self, pool: &Pool, tasks: impl Iterator<Item = Task>) -> Rental {
        self.rental(pool, &replay_in_place(&self.engine_nodes(pool, Case::Low), tasks, pool.timing))
    }

    /// Whether the case moves anything in this pool.
    pub(super) fn packs(&self, pool: &Pool, case: Case) -> bool {
        let is_unpriced = self.nodes[pool.nodes[0]].hourly_cost.is_none();
        (pool.is_rented || is_unpriced) && !pool.is_owned && !pool.is_billed_singly && case != Case::Low
    }

    /// It is `None` unless the case [packs](Self::packs).
    pub(super) fn packed(&self, pool: &Pool, tasks: &Tasks, case: Case) -> Option<Rental> {
        let nodes = self.packs(pool, case).then(|| self.engine_nodes(pool, case))?;
        let is_greedy = |task: Task| within_its_share(task, &nodes).size != task.size;
        let modest: Option<Tasks> = (case == Case::High && tasks.iter().any(is_greedy))
            .then(|| tasks.iter().map(|task| within_its_share(task, &nodes)).collect());
        Some(self.rental(pool, &replay(&nodes, modest.as_ref().unwrap_or(tasks), case.policy(), pool.timing)))
    }

    fn cost(&self, pool: &Pool, times: &[IntervalSet]) -> f64 {
        pool.nodes.iter().zip(times).map(|(&node, time)| self.nodes[node].cost_of(time.length())).sum()
    }

    /// The cost of the node-hours that are saved, whether or not a commitment covers them.
    pub(super) fn saved_cost(&self, pool: &Pool, rental: &Rental) -> f64 {
        self.cost(pool, &rental.released) - self.cost(pool, &rental.added)
    }

    /// The same without any commitment. A bill does not give that rate for a committed node, but it may for another.
    pub(super) fn saved_on_demand(&self, pool: &Pool, rental: &Rental) -> f64 {
        let nodes = || pool.nodes.iter().map(|&node| &self.nodes[node]);
        let per_gpu = |node: &FleetNode| node.on_demand_cost / node.cards.len() as f64;
        let highest = nodes().map(per_gpu).fold(0.0, f64::max);
        let saved = |(node, (released, added)): (&FleetNode, (&IntervalSet, &IntervalSet))| {
            let hourly = if node.is_committed { highest * node.cards.len() as f64 } else { node.on_demand_cost };
            hourly * time::hours(released.length() - added.length())
        };
        nodes().zip(rental.released.iter().zip(&rental.added)).map(saved).sum()
    }

    /// Packing counts only if it gains. A small gain that mostly swaps some nodes for others is noise.
    pub(super) fn better(&self, pool: &Pool, plain: &Rental, packed: Option<Rental>) -> Rental {
        let is_gain = |packed: &Rental| {
            let gain = self.saved_cost(pool, packed) - self.saved_cost(pool, plain);
            let whole = |&node: &usize| self.nodes[node].cost_of(self.nodes[node].lifetime.length());
            let noise = PACKING_NOISE * pool.nodes.iter().map(whole).sum::<f64>();
            gain > noise.min(self.cost(pool, &packed.added)) + 1e-9
        };
        packed.filter(is_gain).unwrap_or_else(|| plain.clone())
    }
}

/// The task with no more CPUs and memory than its GPUs' share of its node, as the fix for stranded GPUs leaves it.
fn within_its_share(task: Task, nodes: &[Node]) -> Task {
    let Some(node) = task.node.map(|node| nodes[node].size).filter(|node| node.gpus > 0 && task.size.gpus > 0) else {
        return task;
    };
    let share = |amount: u64| amount.saturating_mul(task.size.gpus) / node.gpus;
    let millicpus = task.size.millicpus.min(share(node.millicpus));
    let memory_mib = task.size.memory_mib.min(share(node.memory_mib));
    Task { size: Size { millicpus, memory_mib, ..task.size }, ..task }
}

/// What is paid for the whole fleet, as one pool after another is changed.
pub struct Payments<'a> {
    view: &'a View<'a>,
    change: RentalChange<'a>,
    saved: f64,
}

impl<'a> Payments<'a> {
    pub fn new(view: &'a View<'a>) -> Self {
        Self { view, change: view.rental_change(), saved: 0.0 }
    }

    /// Goes from one rental of the pool to another, and returns by how much that lowers what is paid.
    pub fn step(&mut self, fleet: &Fleet, pool: &Pool, from: &Rental, to: &Rental) -> f64 {
        if !pool.is_rented || (from.released == to.released && from.added == to.added) {
            return 0.0;
        }
        for (position, &node) in pool.nodes.iter().enumerate() {
            let cards = &fleet.nodes[node].cards;
            let difference = |a: &Rental, b: &Rental| {
                (without(&a.released[position], &b.released[position]), without(&a.added[position], &b.added[position]))
            };
            let (newly_released, newly_added) = difference(to, from);
            let (rented_again, no_longer_added) = difference(from, to);
            for &card in cards {
                for time in newly_released.iter() {
                    self.change.remove(card, time);
                }
                let present = &self.view.ledger.cards[card].present;
                for time in newly_added.iter().chain(present.intersection(&rented_again).iter()) {
                    self.change.add(card, time);
                }
                for time in no_longer_added.iter() {
                    self.change.remove_added(card, time);
                }
            }
        }
        let before = self.saved;
        self.saved = self.change.saving().money.amount();
        self.saved - before
    }
}
