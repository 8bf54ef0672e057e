//! A change to the fleet or to its work, and the nodes and jobs that result.

mod freed;
mod growth;
mod naming;

use gputhrift_model::time::{END_OF_TIME, Interval, IntervalSet};
use gputhrift_replay::queue::{Cluster, Job, Node};
use gputhrift_replay::{GPU, Size};

pub use self::freed::Freed;
pub use self::naming::Naming;
use crate::history::{History, Run};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// The GPUs that each of these pools gains, or loses if the number is negative.
    pub gpus: Vec<(usize, i64)>,
    pub growth: f64,
    /// These pools take each other's work, where they have the same cluster and model.
    pub merged: Vec<usize>,
    pub applies_levers: bool,
}

/// A job of the replay, and the run that it stands for.
#[derive(Clone, Copy)]
pub struct Origin {
    pub run: u32,
    /// It was added for growth.
    pub is_copy: bool,
}

impl Plan {
    pub fn with_gpus(&self, pool: usize, gpus: i64) -> Self {
        let mut plan = self.clone();
        plan.gpus.extend((gpus != 0).then_some((pool, gpus)));
        plan
    }

    pub fn change_in(&self, pool: usize) -> i64 {
        self.gpus.iter().filter(|&&(own, _)| own == pool).map(|&(_, gpus)| gpus).sum()
    }

    pub fn cluster(&self, history: &History) -> Cluster {
        let mut cluster = history.cluster.clone();
        for pool in 0..cluster.pools {
            let change = self.change_in(pool);
            if change > 0 {
                add(&mut cluster.nodes, history, pool, change.unsigned_abs() * GPU);
            } else if change < 0 {
                remove(&mut cluster.nodes, pool, change.unsigned_abs() * GPU);
            }
        }
        for reach in cluster.reaches.iter_mut().filter(|reach| reach.iter().any(|pool| self.merged.contains(pool))) {
            let group = history.group_of(reach[0]);
            // A job still prefers its own pools, which come first.
            let more = self.merged.iter().filter(|&&pool| history.group_of(pool) == group && !reach.contains(&pool));
            reach.extend(more.copied().collect::<Vec<_>>());
        }
        cluster
    }

    /// `runs` are positions in the history, in order. So are the jobs that are returned.
    pub fn jobs(&self, history: &History, runs: &[u32], freed: Option<&Freed>) -> (Vec<Job>, Vec<Origin>) {
        let origins = growth::arrivals(history, runs, self.growth);
        let job = |&(arrival, origin): &(_, Origin)| {
            let run: &Run = &history.runs[origin.run as usize];
            let changed = freed.and_then(|freed| freed.of(origin.run));
            let (length, request) = changed.unwrap_or((run.time.length(), run.request));
            Job {
                request,
                arrival,
                length,
                time_limit: run.time_limit.unwrap_or(0).max(length),
                recorded_start: run.time.start + arrival - run.arrival(history.window),
                limits: run.limits,
            }
        };
        (origins.iter().map(job).collect(), origins.into_iter().map(|(_, origin)| origin).collect())
    }
}

/// The node's CPUs and memory shrink with its GPUs.
fn with_gpus(size: Size, gpus: u64) -> Size {
    let part = |amount: u64| (u128::from(amount) * u128::from(gpus) / u128::from(size.gpus)) as u64;
    Size { gpus, millicpus: part(size.millicpus), memory_mib: part(size.memory_mib) }
}

/// New nodes are like the pool's largest. A reservation of all its nodes, as for maintenance, covers them too.
fn add(nodes: &mut Vec<Node>, history: &History, pool: usize, mut gpus: u64) {
    let own = nodes.iter().filter(|node| node.pool == pool).map(|node| node.reserved.clone());
    let reserved = own.reduce(|all, own| all.intersection(&own)).unwrap_or_default();
    let up = IntervalSet::from_iter([Interval::new(history.window.start, END_OF_TIME)]);
    let full = history.pools[pool].node_size;
    while gpus > 0 {
        let size = with_gpus(full, gpus.min(full.gpus));
        gpus -= size.gpus;
        nodes.push(Node { pool, size, up: up.clone(), reserved: reserved.clone(), background: Vec::new() });
    }
}

/// The nodes that were up for longest go first, so that the pool has fewer GPUs all the time. Of those, the smallest.
fn remove(nodes: &mut Vec<Node>, pool: usize, mut gpus: u64) {
    let mut own: Vec<&mut Node> = nodes.iter_mut().filter(|node| node.pool == pool).collect();
    own.sort_by_cached_key(|node| (-node.up.length(), node.size));
    for node in own {
        let taken = gpus.min(node.size.gpus);
        gpus -= taken;
        node.size.gpus -= taken;
    }
    nodes.retain(|node| node.size.gpus > 0);
}
