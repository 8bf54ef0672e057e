//! Steps through the starts and ends of tasks. Like a real scheduler, it never looks at when a task will end.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;
use gputhrift_model::time::{Interval, MINUTE, Millis};

use super::host::Host;
use super::needed::NeededTimes;
use super::node_sets::{RunningKey, RunningNodes, StoppedNodes};
use super::{Mobility, Node, Outcome, Policy, Task, Timing};

/// The shortest time between two searches for nodes to drain.
const SCAN_INTERVAL: Millis = 5 * MINUTE;
/// A task goes to the best of this many nodes with the fewest free GPUs, so that large pools stay quick.
const NODES_SCORED: usize = 8;
/// A search for nodes to drain starts with the emptiest, and ends after this many failures.
const MOST_FAILED_DRAINS: usize = 64;

/// Events at the same instant happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    TaskEnds,
    KeptNodeEnds,
    KeptNodeStarts,
    FixedTaskStarts,
    TaskStarts,
}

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
    tasks: &'a [Task],
    policy: Policy,
    timing: Timing,
    now: Millis,
    states: Vec<NodeState>,
    /// Only the tasks that run have one.
    places: HashMap<usize, Place>,
    stopped: StoppedNodes,
    running: RunningNodes,
    /// When each node became empty, in order.
    emptied: VecDeque<(Millis, usize)>,
    needed: NeededTimes<'a>,
    moves: usize,
    unplaced: Vec<usize>,
}

impl<'a> Simulation<'a> {
    pub fn new(nodes: &'a [Node], tasks: &'a [Task], policy: Policy, timing: Timing) -> Self {
        let state = |node: &Node| NodeState { host: Host::new(node.size), tasks: Vec::new(), emptied: 0 };
        Self {
            nodes,
            tasks,
            policy,
            timing,
            now: 0,
            states: nodes.iter().map(state).collect(),
            places: HashMap::default(),
            stopped: StoppedNodes::all(nodes),
            running: RunningNodes::default(),
            emptied: VecDeque::new(),
            needed: NeededTimes::new(nodes, timing),
            moves: 0,
            unplaced: Vec::new(),
        }
    }

    pub fn run(mut self) -> Outcome {
        let events = self.events();
        let drains = (0..self.tasks.len()).any(|task| self.is_movable(task));
        let mut next_scan = Millis::MIN;
        let mut instants = events.chunk_by(|a, b| a.0 == b.0).peekable();
        while let Some(instant) = instants.next() {
            self.advance_to(instant[0].0);
            for &(_, event, index) in instant {
                self.handle(event, index as usize);
            }
            let scan = next_scan.max(self.now);
            if drains && instants.peek().is_some_and(|next| scan < next[0].0) {
                self.advance_to(scan);
                self.drain_nodes();
                next_scan = scan + SCAN_INTERVAL;
            }
        }
        Outcome { needed: self.needed.by_node(), moves: self.moves, unplaced: self.unplaced }
    }

    fn events(&self) -> Vec<(Millis, Event, u32)> {
        let mut events = Vec::with_capacity(2 * (self.tasks.len() + self.nodes.len()));
        for (index, task) in (0..).zip(self.tasks).filter(|(_, task)| task.time.length() > 0) {
            let start =
                if self.fixed_node(index as usize).is_some() { Event::FixedTaskStarts } else { Event::TaskStarts };
            events.extend([(task.time.start, start, index), (task.time.end, Event::TaskEnds, index)]);
        }
        for (index, node) in (0..).zip(self.nodes) {
            if !node.is_removable && node.lifetime.length() > 0 {
                events.push((node.lifetime.start, Event::KeptNodeStarts, index));
                events.push((node.lifetime.end, Event::KeptNodeEnds, index));
            }
        }
        events.sort_unstable();
        events
    }

    /// The node on which the task must start, if it has no choice.
    fn fixed_node(&self, task: usize) -> Option<usize> {
        let is_fixed = match self.policy {
            Policy::InPlace => true,
            Policy::Pack | Policy::Consolidate => self.tasks[task].mobility == Mobility::Fixed,
            Policy::PackAll => false,
        };
        self.tasks[task].node.filter(|_| is_fixed)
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

    fn handle(&mut self, event: Event, index: usize) {
        match event {
            Event::TaskEnds => self.end_stay(index),
            Event::KeptNodeStarts => self.start(index),
            Event::KeptNodeEnds => {
                let guests: Vec<usize> = self.guests(index).collect();
                for &guest in &guests {
                    self.end_stay(guest);
                }
                self.stop(index);
                self.schedule(guests);
            }
            Event::FixedTaskStarts | Event::TaskStarts => self.schedule(vec![index]),
        }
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
    fn schedule(&mut self, mut waiting: Vec<usize>) {
        while let Some(task) = waiting.pop() {
            let choice = || self.best_running_node(task, |_| true).or_else(|| self.node_to_start(task));
            let Some(node) = self.fixed_node(task).or_else(choice).or(self.tasks[task].node) else {
                self.unplaced.push(task);
                continue;
            };
            while !self.has_room(node, task) {
                let Some(guest) = self.guests(node).last() else { break };
                self.end_stay(guest);
                waiting.push(guest);
            }
            let place = self.put(task, node);
            self.places.insert(task, place);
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
        let Some(place) = self.places.remove(&task) else { return };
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
        let staying = || self.running.iter().filter(|key| self.is_staying(key.2));
        let mut room: u64 = staying().map(|key| key.1).sum();
        let mut candidates = Vec::new();
        for (is_removable, _, node) in staying() {
            let state = &self.states[node];
            let can_fit = self.nodes[node].size.gpus <= room;
            if is_removable && can_fit && state.tasks.iter().all(|&task| self.is_movable(task)) {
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
            self.places.insert(task, place);
        }
        true
    }
}
