//! Detects from the GPUs' activity that a scheduler and the exporter number the GPUs differently.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Attribution, CardRecord, State};
use gputhrift_model::roster::{Roster, Run};
use gputhrift_model::time::{Interval, MINUTE, Millis};

/// Shorter work on a free GPU may be a health check, or the end of a job.
const SHORTEST_OVERLAP: Millis = 10 * MINUTE;

fn has_unknown_order(run: &Run) -> bool {
    run.owner.kind.properties().has_own_gpu_numbers && run.record.gpu_order.is_none()
}

/// A job may really be on another GPU if it was placed only by GPU number, and that GPU is dormant while an unowned GPU
/// of the same node is working.
///
/// Returns the roster without the numbers on such nodes, or `None` if there are none.
pub fn without_doubtful(roster: &Roster, records: &[CardRecord]) -> Option<Roster> {
    // By cluster and node.
    let mut dormant: BTreeMap<(&str, &str), Vec<Interval>> = BTreeMap::new();
    for record in records {
        for holding in &record.holdings {
            let is_by_number = holding.attribution == Attribution::Scheduler && holding.owner.is_none();
            if is_by_number && holding.run.is_some_and(|run| has_unknown_order(&roster.runs[run])) {
                let node = (record.card.cluster.as_str(), record.card.node.as_str());
                dormant.entry(node).or_default().extend(holding.spans.times_in(&[State::Dormant]));
            }
        }
    }
    let mut doubtful = BTreeSet::new();
    for record in records {
        let node = (record.card.cluster.as_str(), record.card.node.as_str());
        let Some(dormant) = dormant.get(&node) else { continue };
        let unowned = record.holdings.iter().filter(|holding| holding.attribution == Attribution::Unattributed);
        let working = unowned.flat_map(|holding| holding.spans.times_in(&[State::Working]));
        let overlaps = working.flat_map(|time| dormant.iter().filter_map(move |still| still.intersect(time)));
        if overlaps.map(|time| time.length()).sum::<Millis>() >= SHORTEST_OVERLAP {
            doubtful.insert(node);
        }
    }
    if doubtful.is_empty() {
        return None;
    }
    let mut roster = roster.clone();
    for run in roster.runs.iter_mut().filter(|run| has_unknown_order(run)) {
        let is_doubtful = |name: &String| {
            doubtful.iter().any(|&(cluster, node)| node == name && (run.cluster.is_empty() || run.cluster == cluster))
        };
        for claim in run.claims.iter_mut().filter(|claim| claim.nodes.iter().any(is_doubtful)) {
            claim.devices.clear();
        }
    }
    Some(roster)
}
