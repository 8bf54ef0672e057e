//! Collects when each node must run, from the time that tasks spend on it.

use gputhrift_model::time::{Interval, IntervalSet};

use super::{Node, Task, Timing};

pub struct NeededTimes<'a> {
    nodes: &'a [Node],
    timing: Timing,
    times: Vec<Vec<Interval>>,
}

impl<'a> NeededTimes<'a> {
    pub fn new(nodes: &'a [Node], timing: Timing) -> Self {
        let always = |node: &Node| if node.is_removable { Vec::new() } else { vec![node.lifetime] };
        Self { nodes, timing, times: nodes.iter().map(always).collect() }
    }

    pub fn add_stay(&mut self, task: &Task, node: usize, time: Interval) {
        let Node { lifetime, is_removable, .. } = self.nodes[node];
        let mut padded = Interval::new(time.start - self.timing.boot, time.end + self.timing.scale_down_delay);
        // The record shows that the node's own tasks needed no more than its lifetime.
        if task.node.is_none_or(|recorded| recorded == node) || !is_removable {
            padded = padded.intersect(lifetime.hull(time)).unwrap_or_default();
        }
        match self.times[node].last_mut() {
            Some(last) if last.intersect(padded).is_some() => *last = last.hull(padded),
            _ => self.times[node].push(padded),
        }
    }

    pub fn by_node(self) -> Vec<IntervalSet> {
        self.times.into_iter().map(IntervalSet::from_iter).collect()
    }
}
