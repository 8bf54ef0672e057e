//! One pool's nodes as the replay leaves them, and what all findings about a pool have in common.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::Amount;
use gputhrift_ledger::Pool;
use gputhrift_model::roster::{Node, NodeState};
use gputhrift_model::time::{self, Interval, IntervalSet};
use gputhrift_model::units::GpuTime;
use gputhrift_replay::fleet::{Case, FleetNode};
use gputhrift_sharing::history::peak;

use super::fix::{NodeChange, NodeFix};
use super::hosting::Hosting;
use crate::{LeverContext, Pattern, Proposal, Remedy, SavingSource, Usage};

pub struct NodePool<'a> {
    pub context: &'a LeverContext<'a>,
    /// Indices into the fleet's pools. The replay moves no work between spot and on-demand nodes, for example, so it
    /// may have several for one of the ledger's.
    pub parts: Vec<usize>,
    pub key: Pool<'a>,
    pub subject: String,
    /// Each lifetime of each node, whatever the filter keeps.
    pub nodes: Vec<Member<'a>>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// An index into the fleet's nodes.
    pub number: usize,
    pub node: &'a FleetNode,
    /// The filter keeps all of its GPUs.
    pub is_kept: bool,
    /// For each case, its part of the node-hours that the pool saves. Packing may need other nodes for longer, so this
    /// can be less than the time in which it is released.
    pub saved_hours: [f64; 3],
}

impl Member<'_> {
    pub fn gpus(&self) -> f64 {
        self.node.cards.len() as f64
    }

    pub fn released(&self, case: Case) -> &IntervalSet {
        &self.node.released[case as usize]
    }

    /// When it is released in one case and not in the other.
    pub fn released_beyond(&self, case: Case, other: Option<Case>) -> IntervalSet {
        let released = self.released(case);
        let Some(other) = other else { return released.clone() };
        released.intersection(&self.released(other).gaps_in(self.node.lifetime))
    }
}

impl<'a> NodePool<'a> {
    /// The pools of which the filter keeps a node.
    pub fn all(context: &'a LeverContext<'a>) -> Vec<Self> {
        let (view, fleet) = (context.view, context.fleet());
        let member = |&number: &usize| {
            let node = &fleet.nodes[number];
            let is_kept = node.cards.iter().all(|&card| view.filter.keeps_whole(&view.ledger.cards[card]));
            Member { number, node, is_kept, saved_hours: [0.0; 3] }
        };
        let mut pools: BTreeMap<Pool, Self> = BTreeMap::new();
        for (part, pool) in fleet.pools.iter().enumerate() {
            let mut nodes: Vec<Member> = pool.nodes.iter().map(member).collect();
            share_saved_hours(&mut nodes, pool.needed_node_hours.map(|needed| pool.recorded_node_hours - needed));
            let key = Pool { cluster: &pool.cluster, name: &pool.name, model: &pool.model };
            let blank = || Self { context, parts: Vec::new(), key, subject: key.to_string(), nodes: Vec::new() };
            let whole = pools.entry(key).or_insert_with(blank);
            whole.parts.push(part);
            whole.nodes.extend(nodes);
        }
        pools.into_values().filter(|pool| pool.nodes.iter().any(|one| one.is_kept)).collect()
    }

    pub fn hosting(&self) -> Hosting {
        Hosting::of(self.context, self.nodes.iter().filter_map(|one| one.node.cards.first().copied()))
    }

    /// The states in which a scheduler lists the node during this lifetime.
    pub fn states(&self, node: &'a FleetNode) -> impl Iterator<Item = &'a NodeState> + use<'a> {
        let all = self.context.view.ledger.nodes.of(&node.cluster, &node.name);
        all.filter(|state| state.time.intersect(node.lifetime).is_some())
    }

    pub fn time_in_state(&self, node: &'a FleetNode, applies: impl Fn(&Node) -> bool) -> IntervalSet {
        self.states(node).filter(|state| applies(&state.node)).map(|state| state.time).collect()
    }

    pub fn node_hours(&self) -> f64 {
        self.parts.iter().map(|&part| self.context.fleet().pools[part].recorded_node_hours).sum()
    }

    /// As recorded, and in the expected case. `None` unless the pool is rented, and the filter keeps all of it.
    pub fn mean_nodes(&self) -> Option<[f64; 2]> {
        if !self.nodes.iter().all(|one| one.is_kept && one.node.is_rented && !one.node.is_billed_singly) {
            return None;
        }
        let needed =
            self.node_hours() - self.nodes.iter().map(|one| one.saved_hours[Case::Expected as usize]).sum::<f64>();
        Some([self.node_hours(), needed].map(|hours| hours / time::hours(self.context.month.length.max(1))))
    }

    pub fn most_nodes(&self) -> usize {
        // The GPUs of a node are members of their own if they are billed singly.
        let mut by_name: BTreeMap<&str, Vec<Interval>> = BTreeMap::new();
        for one in &self.nodes {
            by_name.entry(&one.node.name).or_default().push(one.node.lifetime);
        }
        let lifetimes: Vec<IntervalSet> = by_name.into_values().map(IntervalSet::from_iter).collect();
        peak(lifetimes.iter().flat_map(IntervalSet::iter).map(|time| (time, 1.0))).0.round() as usize
    }

    pub fn is_worth_reporting(&self, node_hours: f64) -> bool {
        is_worth_reporting(self.context, node_hours)
    }

    /// The unallocated time of these nodes, which gives the rate at which their free hours are valued.
    pub fn unallocated<'m>(&self, nodes: impl Iterator<Item = &'m FleetNode>) -> Amount {
        let cards: BTreeSet<usize> = nodes.flat_map(|node| node.cards.iter().copied()).collect();
        cards.into_iter().map(|card| self.context.view.unallocated_on(card)).sum()
    }

    pub fn remedy(&self, change: NodeChange) -> Remedy {
        let (cluster, pool) = (self.key.cluster.to_owned(), self.key.name.to_owned());
        Remedy::Nodes(Box::new(NodeFix { cluster, pool, hosting: self.hosting(), change }))
    }

    pub fn power_saving(&self, idle_seconds: u32) -> Remedy {
        let settings = &self.context.config.levers.nodes;
        self.remedy(NodeChange::PowerSaving {
            nodes: self.nodes.iter().filter(|one| one.is_kept).map(|one| one.node.name.clone()).collect(),
            idle_seconds,
            programs: settings.suspend_program.clone().zip(settings.resume_program.clone()),
        })
    }
}

/// Each case is a step from the one before, as the replay shares the cash.
fn share_saved_hours(nodes: &mut [Member], saved: [f64; 3]) {
    for (case, before) in [(Case::Low, None), (Case::Expected, Some(Case::Low)), (Case::High, Some(Case::Expected))] {
        let gain = (saved[case as usize] - before.map_or(0.0, |before| saved[before as usize])).max(0.0);
        let weights: Vec<f64> = nodes.iter().map(|one| one.released_beyond(case, before).length() as f64).collect();
        let all = weights.iter().sum::<f64>().max(1.0);
        for (node, weight) in nodes.iter_mut().zip(weights) {
            for hours in &mut node.saved_hours[case as usize..] {
                *hours += gain * weight / all;
            }
        }
    }
}

pub fn is_worth_reporting(context: &LeverContext, node_hours: f64) -> bool {
    node_hours > 0.0 && context.monthly(node_hours) >= context.config.levers.nodes.min_node_hours
}

/// What these GPU-hours cost at the mean rate of `like`.
pub fn valued(gpu_hours: f64, like: Amount) -> Option<f64> {
    like.cost().filter(|_| !like.is_empty()).map(|cost| gpu_hours * cost / (like.time - like.unpriced).hours())
}

/// A proposal about GPU-hours that nobody held, which were wasted at these times. It claims no saving yet.
pub fn about_free_hours(
    context: &LeverContext,
    pattern: &'static Pattern,
    subject: &str,
    (gpu_hours, like): (f64, Amount),
    times: &[Interval],
) -> Proposal {
    let is_ongoing = |time: &Interval| context.is_at_the_end(time.end, time::HOUR / 4);
    // Nodes that are empty at the same time count as one event.
    let first_middle = times.iter().map(|time| time.start + (time.length() + 1) / 2).min();
    let is_repeated = times.iter().any(|time| Some(time.start) >= first_middle);
    let length = |times: &mut dyn Iterator<Item = &Interval>| times.map(|time| time.length() as f64).sum::<f64>();
    let ended = length(&mut times.iter().filter(|time| !is_ongoing(time))) / length(&mut times.iter()).max(1.0);
    Proposal {
        source: SavingSource::Nodes,
        usage: Usage {
            user: None,
            gpu_hours,
            cost: valued(gpu_hours, like),
            is_indicative: like.indicative > GpuTime::ZERO,
            is_ongoing: times.iter().any(is_ongoing),
        },
        one_off_part: Some(if is_repeated { 0.0 } else { ended }),
        ..Proposal::about(pattern, subject)
    }
}
