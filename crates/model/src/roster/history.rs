//! The states of all nodes over time.

use serde::{Deserialize, Serialize};

use super::node::Node;
use crate::telemetry::clusters_agree;
use crate::time::{Interval, IntervalSet};

/// A node during a time in which nothing about it changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeState {
    pub time: Interval,
    /// Its `since` is the start of the lifetime, and it has no other times.
    pub node: Node,
}

impl NodeState {
    /// Whether the node went on from this state to `next`, without being replaced.
    pub fn leads_to(&self, next: &Self) -> bool {
        self.time.end == next.time.start && next.node.since < Some(self.time.end)
    }
}

/// Sorted by node and time. The states of one node do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeHistory(Vec<NodeState>);

impl NodeHistory {
    /// Joins the equal states that follow each other.
    pub fn new(mut states: Vec<NodeState>) -> Self {
        fn order(state: &NodeState) -> impl Ord {
            (&state.node.name, &state.node.cluster, state.time)
        }
        states.sort_by(|a, b| order(a).cmp(&order(b)));
        states.dedup_by(|later, kept| {
            if kept.node.name != later.node.name || !kept.leads_to(later) {
                return false;
            }
            if kept.node.cluster == later.node.cluster {
                later.node.since = kept.node.since;
            }
            let is_same = kept.node == later.node;
            if is_same {
                kept.time.end = later.time.end;
            }
            is_same
        });
        Self(states)
    }

    pub fn iter(&self) -> impl Iterator<Item = &NodeState> {
        self.0.iter()
    }

    pub fn of<'a>(&'a self, cluster: &'a str, name: &str) -> impl Iterator<Item = &'a NodeState> + use<'a> {
        let rest = &self.0[self.0.partition_point(|state| state.node.name.as_str() < name)..];
        let named = &rest[..rest.iter().take_while(|state| state.node.name == name).count()];
        named.iter().filter(move |state| clusters_agree(&state.node.cluster, cluster))
    }

    pub fn within(&self, bounds: Interval) -> Self {
        let cut = |state: &NodeState| Some(NodeState { time: state.time.intersect(bounds)?, node: state.node.clone() });
        Self(self.0.iter().filter_map(cut).collect())
    }

    /// Adds `later`, which replaces what was known about the same nodes and times.
    pub fn overlay(&mut self, later: Self) {
        let mut states = Vec::new();
        for old in std::mem::take(&mut self.0) {
            let replaced: IntervalSet = later.of(&old.node.cluster, &old.node.name).map(|state| state.time).collect();
            if replaced.overlaps(old.time) {
                states.extend(replaced.gaps_in(old.time).iter().map(|time| NodeState { time, node: old.node.clone() }));
            } else {
                states.push(old);
            }
        }
        states.extend(later.0);
        *self = Self::new(states);
    }
}
