//! Steps through the starts and ends of tasks. Like a real scheduler, it never looks at when a task will end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use gputhrift_model::time::{Interval, MINUTE, Millis};
use smallvec::{SmallVec, smallvec};

use super::host::Host;
use super::needed::NeededTimes;
use super::node_sets::{RunningKey, RunningNodes, StoppedNodes};
use super::{Mobility, Node, Outcome, Policy, Task, Tasks, Timing};

/// The shortest time between two searches for nodes to drain.
const SCAN_INTERVAL: Millis = 5 * MINUTE;
/// A task goes to the best of this many nodes with the fewest free GPUs, so that large pools stay quick.
const NODES_SCORED: usize = 8;
/// A search for nodes to drain starts with the emptiest, and ends after this many failures.
const MOST_FAILED_DRAINS: usize = 64;

#[derive(Clone, Copy)]
struct Place {
    node: usize,
    shared_gpu: Option<usize>,
    since: Millis,
}

struct NodeState {
    host: Host,
    tasks: Vec<usize>,
    /// When it last became empty.
    emptied: Millis,
}

pub struct Simulation<'a> {
    nodes: &'a [Node],
    policy: Policy,
    timing: Timing,
    now: Millis,
    states: Vec<NodeState>,
    /// The tasks that run. A task that starts takes the number of one that has ended, so that the list stays short.
    tasks: Vec<Task>,
    /// By task.
    places: Vec<Option<Place>>,
    free_numbers: Vec<usize>,
    /// The tasks that end at each time.
    ends: BTreeMap<Millis, SmallVec<[usize; 2]>>,
    /// How many of the running tasks are movable.
    movable: usize,
    /// The fewest GPUs that a node has.
    smallest_node: u64,
    stopped: StoppedNodes,
    running: RunningNodes,
    /// When each node became empty, in order.
    emptied: VecDeque<(Millis, usize)>,
    needed: NeededTimes<'a>,
    moves: usize,
    unplaced: usize,
}

impl<'a> Simulation<'a> {
    pub fn new(nodes: &'a [Node], policy: Policy, timing: Timing) -> Self {
        let state = |node: &Node| NodeState { host: Host::new(node.size), tasks: Vec::new(), emptied: 0 };
        Self {
            nodes,
            policy,
            timing,
            now: 0,
            states: nodes.iter().map(state).collect(),
            tasks: Vec::new(),
            places: Vec::new(),
            free_numbers: Vec::new(),
            ends: BTreeMap::new(),
            movable: 0,
            smallest_node: nodes.iter().map(|node| node.size.gpus).min().unwrap_or(0),
            stopped: StoppedNodes::all(nodes),
            running: RunningNodes::default(),
            emptied: VecDeque::new(),
            needed: NeededTimes::new(nodes, timing),
            moves: 0,
            unplaced: 0,
        }
    }

    /// At each instant, tasks end, then the nodes that cannot be removed end and start, and then tasks start.
    pub fn run(mut self, tasks: &Tasks) -> Outcome {
        let mut tasks = tasks.iter().filter(|task| task.time.length() > 0).peekable();
        let mut edges = self.edges_of_kept_nodes().into_iter().peekable();
        let mut starting = Vec::new();
        let mut next_scan = None;
        loop {
            let next_end = self.ends.first_key_value().map(|(&end, _)| end);
            let times = [next_end, edges.peek().map(|&(at, ..)| at), tasks.peek().map(|task| task.time.start)];
            let Some(now) = times.into_iter().flatten().min() else { break };
            if let Some(scan) = next_scan.filter(|&scan| scan < now) {
                self.advance_to(scan);
                self.drain_nodes();
                next_scan = Some(scan + SCAN_INTERVAL);
            }
            next_scan = next_scan.max(Some(now));

            self.advance_to(now);
            for task in self.ends.remove(&now).unwrap_or_default() {
                self.end_task(task);
            }
            while let Some((_, starts, node)) = edges.next_if(|&(at, ..)| at == now) {
                if starts { self.start(node) } else { self.end_kept_node(node) }
            }
            starting.extend(std::iter::from_fn(|| tasks.next_if(|task| task.time.start == now)));
            // The tasks that have no choice of node go first.
            starting.sort_by_key(|task| self.fixed_node(task).is_none());
            for task in starting.drain(..) {
                self.start_task(task);
            }
        }
        Outcome { needed: self.needed.by_node(), moves: self.moves, unplaced: self.unplaced }
    }

    /// Each has a time, whether the node starts then, and the node.
    fn edges_of_kept_nodes(&self) -> Vec<(Millis, bool, usize)> {
        let kept = self.nodes.iter().enumerate().filter(|(_, node)| !node.is_removable && node.lifetime.length() > 0);
        let both =
            |(index, node): (usize, &Node)| [(node.lifetime.start, true, index), (node.lifetime.end, false, index)];
        let mut edges: Vec<_> = kept.flat_map(both).collect();
        edges.sort_unstable();
        edges
    }

    /// The node on which the task must start, if it has no choice.
    fn fixed_node(&self, task: &Task) -> Option<usize> {
        let is_fixed = match self.policy {
            Policy::InPlace => true,
            Policy::Pack | Policy::Consolidate => task.mobility == Mobility::Fixed,
            Policy::PackAll => false,
        };
        task.node.filter(|_| is_fixed)
    }

    fn is_movable(&self, task: usize) -> bool {
        match self.policy {
            Policy::InPlace | Policy::Pack => false,
            Policy::Consolidate => self.tasks[task].mobility == Mobility::Movable,
            Policy::PackAll => true,
        }
    }

    /// Removes the nodes that have been empty for long enough by then.
    fn advance_to(&mut self, now: Millis) {
        self.now = now;
        let delay = self.timing.scale_down_delay;
        while let Some((since, node)) = self.emptied.pop_front_if(|(since, _)| *since + delay < now) {
            if self.states[node].tasks.is_empty() && self.states[node].emptied == since {
                self.stop(node);
            }
        }
    }

    fn start_task(&mut self, task: Task) {
        let number = self.free_numbers.pop().unwrap_or(self.tasks.len());
        if number == self.tasks.len() {
            self.tasks.push(task);
            self.places.push(None);
        }
        self.tasks[number] = task;
        self.ends.entry(task.time.end).or_default().push(number);
        self.movable += usize::from(self.is_movable(number));
        self.schedule(smallvec![number]);
    }

    fn end_task(&mut self, task: usize) {
        self.end_stay(task);
        self.movable -= usize::from(self.is_movable(task));
        self.free_numbers.push(task);
    }

    fn end_kept_node(&mut self, node: usize) {
        let guests: SmallVec<_> = self.guests(node).collect();
        for &guest in &guests {
            self.end_stay(guest);
        }
        self.stop(node);
        self.schedule(guests);
    }

    fn key(&self, node: usize) -> RunningKey {
        (self.nodes[node].is_removable, self.states[node].host.free_gpus(), node)
    }

    fn start(&mut self, node: usize) {
        self.stopped.remove(node);
        self.running.insert(self.key(node));
    }

    fn stop(&mut self, node: usize) {
        self.stopped.insert(node);
        self.running.remove(self.key(node));
    }

    /// The tasks on a node that were not recorded there.
    fn guests(&self, node: usize) -> impl Iterator<Item = usize> {
        self.states[node].tasks.iter().copied().filter(move |&task| self.tasks[task].node != Some(node))
    }

    /// A task that fits nowhere goes to its recorded node, whose guests must then find another place. This ends,
    /// because a task on its recorded node is never pushed out.
    fn schedule(&mut self, mut waiting: SmallVec<[usize; 2]>) {
        while let Some(task) = waiting.pop() {
            let choice = || self.best_running_node(task, |_| true).or_else(|| self.node_to_start(task));
            let Some(node) = self.fixed_node(&self.tasks[task]).or_else(choice).or(self.tasks[task].node) else {
                self.unplaced += 1;
                continue;
            };
            while !self.has_room(node, task) {
                let Some(guest) = self.guests(node).last() else { break };
                self.end_stay(guest);
                waiting.push(guest);
            }
            self.places[task] = Some(self.put(task, node));
        }
    }

    fn has_room(&self, node: usize, task: usize) -> bool {
        let (Task { size, group, .. }, state) = (self.tasks[task], &self.states[node]);
        state.host.fits(size) && (group.is_none() || state.tasks.iter().all(|&other| self.tasks[other].group != group))
    }

    fn accepts(&self, node: usize, task: usize) -> bool {
        let Node { lifetime, closed, is_removable, .. } = &self.nodes[node];
        let is_open = || !closed.contains(self.now) && (*is_removable || lifetime.contains(self.now));
        self.has_room(node, task) && (self.tasks[task].node == Some(node) || is_open())
    }

    fn best_running_node(&self, task: usize, is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
        let Task { size, node: recorded, .. } = self.tasks[task];
        [false, true].into_iter().find_map(|is_removable| {
            let with_gpus = self.running.with_free(is_removable, size.gpus);
            let fitting = with_gpus.filter(|&node| is_allowed(node) && self.accepts(node, task));
            let scored = fitting
                .take(NODES_SCORED)
                .map(|node| (self.states[node].host.score(size), (Some(node) == recorded, Reverse(node))));
            let (_, (_, Reverse(best))) = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))?;
            Some(best)
        })
    }

    /// The task's own node, or else the cheapest of the nodes whose lifetimes are nearest.
    fn node_to_start(&self, task: usize) -> Option<usize> {
        if let Some(recorded) = self.tasks[task].node.filter(|&node| self.accepts(node, task)) {
            return Some(recorded);
        }
        let mut nearest: Option<(Millis, usize)> = None;
        for node in self.stopped.cheapest_first() {
            let lifetime = self.nodes[node].lifetime;
            let distance = (lifetime.start - self.now).max(self.now + 1 - lifetime.end).max(0);
            if nearest.is_none_or(|(least, _)| distance < least) && self.accepts(node, task) {
                nearest = Some((distance, node));
                if distance == 0 {
                    break;
                }
            }
        }
        nearest.map(|(_, node)| node)
    }

    fn put(&mut self, task: usize, node: usize) -> Place {
        self.running.remove(self.key(node));
        let shared_gpu = self.states[node].host.take(self.tasks[task].size);
        self.states[node].tasks.push(task);
        self.start(node);
        Place { node, shared_gpu, since: self.now }
    }

    fn lift(&mut self, task: usize, Place { node, shared_gpu, .. }: Place) {
        let was_running = self.running.remove(self.key(node));
        self.states[node].host.release(self.tasks[task].size, shared_gpu);
        self.states[node].tasks.retain(|&other| other != task);
        if was_running {
            self.running.insert(self.key(node));
        }
    }

    fn end_stay(&mut self, task: usize) {
        let Some(place) = self.places[task].take() else { return };
        self.lift(task, place);
        let node = place.node;
        if place.since < self.now {
            self.needed.add_stay(&self.tasks[task], node, Interval::new(place.since, self.now));
        }
        if self.states[node].tasks.is_empty() && self.nodes[node].is_removable {
            self.states[node].emptied = self.now;
            self.emptied.push_back((self.now, node));
        }
    }

    /// Whether the node stays anyway, so that work can be moved to it at no cost.
    fn is_staying(&self, node: usize) -> bool {
        !self.states[node].tasks.is_empty() || !self.nodes[node].is_removable
    }

    fn drain_nodes(&mut self) {
        if self.movable == 0 {
            return;
        }
        let with_room = [false, true].into_iter().flat_map(|is_removable| self.running.with_free(is_removable, 1));
        let staying = with_room.filter(|&node| self.is_staying(node));
        let mut room: u64 = staying.map(|node| self.states[node].host.free_gpus()).sum();
        if room < self.smallest_node {
            return;
        }
        let mut candidates = Vec::new();
        for node in self.running.with_free(true, 0).filter(|&node| self.is_staying(node)) {
            let state = &self.states[node];
            if self.nodes[node].size.gpus <= room && state.tasks.iter().all(|&task| self.is_movable(task)) {
                candidates.push((state.host.used_gpus() as f64 / self.nodes[node].cost.max(1e-9), node));
            }
        }
        candidates.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
        let mut failures = 0;
        for (_, node) in candidates {
            let gpus = self.nodes[node].size.gpus;
            if gpus > room {
                continue;
            }
            if self.drain(node) {
                room -= gpus;
            } else {
                failures += 1;
            }
            if failures == MOST_FAILED_DRAINS {
                break;
            }
        }
    }

    /// Moves all tasks of the node to other nodes, or none of them.
    fn drain(&mut self, node: usize) -> bool {
        let mut tasks = self.states[node].tasks.clone();
        tasks.sort_by_key(|&task| Reverse(self.tasks[task].size));
        let mut moved = Vec::new();
        for &task in &tasks {
            let Some(target) = self.best_running_node(task, |other| other != node && self.is_staying(other)) else {
                for (task, place) in moved {
                    self.lift(task, place);
                }
                return false;
            };
            moved.push((task, self.put(task, target)));
        }
        self.moves += moved.len();
        for (task, place) in moved {
            self.end_stay(task);
            self.places[task] = Some(place);
        }
        true
    }
}
