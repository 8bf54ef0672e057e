//! Divides a day's records among the groups of nodes, and puts a day's parts together again.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::LedgerChunk;
use gputhrift_model::roster::{NodeHistory, NodeState, Roster, Run};
use gputhrift_model::telemetry::{Labels, Owner, OwnerId};

use crate::groups::{COMMON_GROUP, GroupId, NodeGroups};

/// A group's owners and runs are copied only when the group is taken, because a run may span many groups.
pub(crate) struct SplitChunk {
    owners: Vec<(Owner, Labels)>,
    runs: Vec<Run>,
    parts: BTreeMap<GroupId, LedgerChunk>,
}

impl SplitChunk {
    pub fn new(chunk: LedgerChunk, groups: &NodeGroups) -> Self {
        let LedgerChunk { cards, owners, roster } = chunk;
        let Roster { nodes, history, runs, cpu_runs, pending, reservations, kv_cache_peaks, .. } = roster;
        let roster = Roster { pending, reservations, kv_cache_peaks, ..Roster::default() };
        let mut parts = BTreeMap::from([(COMMON_GROUP, LedgerChunk { roster, ..LedgerChunk::default() })]);
        let group_of = |cluster: &str, node: &str| groups.group(cluster, node).unwrap_or(COMMON_GROUP);
        for record in cards {
            parts.entry(group_of(&record.card.cluster, &record.card.node)).or_default().cards.push(record);
        }
        for node in nodes {
            parts.entry(group_of(&node.cluster, &node.name)).or_default().roster.nodes.push(node);
        }
        let mut states: BTreeMap<GroupId, Vec<NodeState>> = BTreeMap::new();
        for state in history.iter() {
            states.entry(group_of(&state.node.cluster, &state.node.name)).or_default().push(state.clone());
        }
        for (group, states) in states {
            parts.entry(group).or_default().roster.history = NodeHistory::new(states);
        }
        for run in cpu_runs {
            let known = run.nodes.iter().filter_map(|node| groups.group(&run.cluster, node));
            let mut own: BTreeSet<GroupId> = known.filter(|group| parts.contains_key(group)).collect();
            if own.is_empty() {
                own.insert(COMMON_GROUP);
            }
            for group in own {
                parts.entry(group).or_default().roster.cpu_runs.push(run.clone());
            }
        }
        Self { owners, runs, parts }
    }

    pub fn groups(&self) -> BTreeSet<GroupId> {
        self.parts.keys().copied().collect()
    }

    /// Returns the group's records, with only the owners and runs that they refer to.
    pub fn take(&mut self, group: GroupId) -> LedgerChunk {
        let mut chunk = self.parts.remove(&group).unwrap_or_default();
        let owners: BTreeSet<u32> = chunk.holdings_mut().filter_map(|holding| Some(holding.owner?.0)).collect();
        let runs: BTreeSet<usize> = chunk.holdings_mut().filter_map(|holding| holding.run).collect();
        let (owners, runs) = (Vec::from_iter(owners), Vec::from_iter(runs));
        for holding in chunk.holdings_mut() {
            holding.owner = holding.owner.map(|id| OwnerId(owners.partition_point(|&other| other < id.0) as u32));
            holding.run = holding.run.map(|run| runs.partition_point(|&other| other < run));
        }
        chunk.owners = owners.into_iter().map(|id| self.owners[id as usize].clone()).collect();
        chunk.roster.runs = runs.into_iter().map(|run| self.runs[run].clone()).collect();
        chunk
    }
}

/// Makes one chunk of the parts of a day, with the GPUs in their order. An owner or a run may be listed several times.
pub(crate) fn concatenate(parts: Vec<LedgerChunk>) -> LedgerChunk {
    let mut all = LedgerChunk::default();
    let mut states = Vec::new();
    for mut part in parts {
        for holding in part.holdings_mut() {
            holding.owner = holding.owner.map(|id| OwnerId(id.0 + all.owners.len() as u32));
            holding.run = holding.run.map(|run| run + all.roster.runs.len());
        }
        let Roster { nodes, history, runs, cpu_runs, pending, reservations, kv_cache_peaks, .. } = part.roster;
        all.cards.extend(part.cards);
        all.owners.extend(part.owners);
        all.roster.nodes.extend(nodes);
        states.extend(history.iter().cloned());
        all.roster.runs.extend(runs);
        all.roster.cpu_runs.extend(cpu_runs);
        all.roster.pending.extend(pending);
        all.roster.reservations.extend(reservations);
        all.roster.kv_cache_peaks.extend(kv_cache_peaks);
    }
    all.roster.history = NodeHistory::new(states);
    all
}
