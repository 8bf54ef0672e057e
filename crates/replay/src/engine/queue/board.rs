//! The nodes at one moment, indexed by how many GPUs each has free.

use gputhrift_model::time::{END_OF_TIME, Millis};

use super::{Cluster, Request};
use crate::engine::host::Host;
use crate::engine::{GPU, Size};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Down,
    Open,
    Reserved,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    State,
    /// These two have a position in the node's background work.
    BackgroundEnds(usize),
    BackgroundStarts(usize),
}

#[derive(Default)]
struct Pool {
    /// The open nodes, by their free GPUs rounded up.
    by_free: Vec<Vec<u32>>,
    free: u64,
    reserved_free: u64,
}

/// One node of a running job, and the GPU that has its share.
pub type Place = (u32, Option<u16>);

pub struct Board<'a> {
    cluster: &'a Cluster,
    hosts: Vec<Host>,
    states: Vec<State>,
    /// Each open node's position in its list in [`Pool::by_free`].
    positions: Vec<usize>,
    pools: Vec<Pool>,
    /// What has not happened yet, the latest first.
    changes: Vec<(Millis, usize, Change)>,
}

impl<'a> Board<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut pools: Vec<Pool> = std::iter::repeat_with(Pool::default).take(cluster.pools).collect();
        let mut changes = Vec::new();
        for (number, node) in cluster.nodes.iter().enumerate() {
            let lists = &mut pools[node.pool].by_free;
            lists.resize(lists.len().max(node.size.gpus.div_ceil(GPU) as usize + 1), Vec::new());
            let edges = node.up.iter().chain(node.reserved.iter()).flat_map(|time| [time.start, time.end]);
            // A job that needs a node which has gone must not wait for the end of time.
            changes.extend(edges.filter(|&at| at < END_OF_TIME).map(|at| (at, number, Change::State)));
            for (work, (time, _)) in node.background.iter().enumerate() {
                changes.push((time.start, number, Change::BackgroundStarts(work)));
                changes.push((time.end, number, Change::BackgroundEnds(work)));
            }
        }
        changes.sort_unstable_by(|a, b| b.cmp(a));
        Self {
            cluster,
            hosts: cluster.nodes.iter().map(|node| Host::new(node.size)).collect(),
            states: vec![State::Down; cluster.nodes.len()],
            positions: vec![0; cluster.nodes.len()],
            pools,
            changes,
        }
    }

    pub fn next_change(&self) -> Option<Millis> {
        self.changes.last().map(|&(at, ..)| at)
    }

    pub fn advance_to(&mut self, now: Millis) {
        while let Some((at, number, change)) = self.changes.pop_if(|&mut (at, ..)| at <= now) {
            let node = &self.cluster.nodes[number];
            match change {
                Change::State if !node.up.contains(at) => self.set_state(number, State::Down),
                Change::State if node.reserved.contains(at) => self.set_state(number, State::Reserved),
                Change::State => self.set_state(number, State::Open),
                Change::BackgroundStarts(work) => _ = self.take(number as u32, node.background[work].1),
                Change::BackgroundEnds(work) => self.release((number as u32, None), node.background[work].1),
            }
        }
    }

    pub fn open_all(&mut self) {
        for node in 0..self.hosts.len() {
            self.set_state(node, State::Open);
        }
    }

    fn set_state(&mut self, node: usize, state: State) {
        self.unlist(node);
        self.states[node] = state;
        self.list(node);
    }

    fn list(&mut self, node: usize) {
        let (pool, free) = (&mut self.pools[self.cluster.nodes[node].pool], self.hosts[node].free_gpus());
        match self.states[node] {
            State::Open if free > 0 => {
                let list = &mut pool.by_free[free.div_ceil(GPU) as usize];
                self.positions[node] = list.len();
                list.push(node as u32);
                pool.free += free;
            }
            State::Reserved => pool.reserved_free += free,
            State::Open | State::Down => {}
        }
    }

    fn unlist(&mut self, node: usize) {
        let (pool, free) = (&mut self.pools[self.cluster.nodes[node].pool], self.hosts[node].free_gpus());
        match self.states[node] {
            State::Open if free > 0 => {
                let (list, position) = (&mut pool.by_free[free.div_ceil(GPU) as usize], self.positions[node]);
                list.swap_remove(position);
                if let Some(&moved) = list.get(position) {
                    self.positions[moved as usize] = position;
                }
                pool.free -= free;
            }
            State::Reserved => pool.reserved_free -= free,
            State::Open | State::Down => {}
        }
    }

    /// Takes the size even if it does not fit.
    pub fn take(&mut self, node: u32, size: Size) -> Place {
        self.unlist(node as usize);
        let shared_gpu = self.hosts[node as usize].take(size);
        self.list(node as usize);
        (node, shared_gpu.map(|gpu| gpu as u16))
    }

    pub fn release(&mut self, (node, shared_gpu): Place, size: Size) {
        self.unlist(node as usize);
        self.hosts[node as usize].release(size, shared_gpu.map(usize::from));
        self.list(node as usize);
    }

    pub fn is_open(&self, node: u32) -> bool {
        self.states[node as usize] == State::Open
    }

    pub fn free_on(&self, node: u32) -> Size {
        self.hosts[node as usize].free()
    }

    /// The free GPUs of these pools' open nodes.
    pub fn free(&self, pools: &[usize]) -> u64 {
        pools.iter().map(|&pool| self.pools[pool].free).sum()
    }

    pub fn reserved_free(&self, pools: &[usize]) -> u64 {
        pools.iter().map(|&pool| self.pools[pool].reserved_free).sum()
    }

    /// The open nodes that have room for their part of the request. In each pool, the fullest come first.
    pub fn with_room(&self, request: Request) -> impl Iterator<Item = u32> {
        let pools = self.cluster.reaches[request.reach as usize].iter();
        let lists =
            pools.flat_map(move |&pool| self.pools[pool].by_free.iter().skip(request.size.gpus.div_ceil(GPU) as usize));
        lists
            .flat_map(|list| list.iter().rev().copied())
            .filter(move |&node| self.hosts[node as usize].fits(request.size))
    }
}
