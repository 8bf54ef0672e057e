//! A node's hours are judged from all of its jobs at once. So the listings of each import are kept, and a later import
//! of the same nodes and time is joined to them.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Corrections, JobIndex, nodes_of, take_connected_runs};
use gputhrift_model::roster::{Node, Roster, Run};
use gputhrift_model::telemetry::{Card, clusters_agree, short_node_name};
use gputhrift_model::time::{Interval, Millis};

use crate::error::StoreError;
use crate::notes::SavedListing;
use crate::store::Store;

const SOURCE: &str = "files";

pub fn save(store: &mut Store, roster: &Roster, time: Interval) -> Result<(), StoreError> {
    if roster.is_empty() {
        return Ok(());
    }
    let runs = roster.runs.iter().filter(|run| run.start.is_some()).map(|run| (run.clone(), time.end));
    let states = roster.history.within(time);
    let nodes = states.iter().map(|state| Node { listed: Some(state.time), ..state.node.clone() });
    let listing = SavedListing {
        at: time.end - 1,
        runs: runs.collect(),
        reservations: roster.reservations.clone(),
        nodes: nodes.collect(),
        ..SavedListing::default()
    };
    store.note(SOURCE, listing)
}

fn first_start(roster: &Roster) -> Option<Millis> {
    roster.runs.iter().filter_map(|run| run.start).min()
}

/// Finds the hours that change because `roster` gives a job an earlier end or another account than earlier imports did.
/// A job that `roster` shows as running gets its end, if that is already known.
pub fn reconcile(store: &mut Store, roster: &mut Roster) -> Result<Corrections, StoreError> {
    let mut corrections = Corrections::default();
    let Some(since) = first_start(roster) else { return Ok(corrections) };
    let mut notes = store.notes_since(SOURCE, since)?;
    corrections.revise(&mut notes.runs, &JobIndex::finished(&roster.runs));
    let noted: Vec<Run> = notes.runs.into_iter().map(|(run, _)| run).collect();
    let finished = JobIndex::finished(&noted);
    for run in roster.runs.iter_mut().filter(|run| run.end.is_none()) {
        if let Some(job) = finished.find(run) {
            run.end = job.end;
            run.record.state.clone_from(&job.record.state);
        }
    }
    Ok(corrections)
}

/// Writes these runs' ends and accounts into the listings that were imported before.
pub fn revise(store: &mut Store, roster: &Roster) -> Result<(), StoreError> {
    let Some(since) = first_start(roster) else { return Ok(()) };
    let finished = JobIndex::finished(&roster.runs);
    store.revise_notes(SOURCE, since, |notes| Corrections::default().revise(&mut notes.runs, &finished))
}

/// Returns the runs and nodes of earlier imports that share a node with this import, and that `own` lacks.
pub fn recall(store: &mut Store, own: &Roster, cards: &[Card], time: Interval) -> Result<Roster, StoreError> {
    let mut notes = store.notes_since(SOURCE, time.start)?;
    leave_out_other_clusters(&mut notes, own, cards);
    let known: BTreeSet<_> = own.runs.iter().map(|run| (run.owner.label_key(), run.start)).collect();
    let mut others: Vec<Run> =
        notes.runs.into_iter().map(|(run, listed)| Run { end: run.end.or(Some(listed)), ..run }).collect();
    others
        .retain(|run| run.time(time).intersect(time).is_some() && !known.contains(&(run.owner.label_key(), run.start)));

    // Telemetry may give a host with its domain.
    let host = |name: &String| short_node_name(name);
    let named = cards.iter().map(|card| &card.node).chain(own.nodes.iter().map(|node| &node.name));
    let mut hosts: BTreeSet<String> = named.chain(own.runs.iter().flat_map(nodes_of)).map(host).collect();
    let mut recalled = Roster { runs: take_connected_runs(&mut others, &mut hosts), ..Roster::default() };
    let listed: BTreeSet<&String> = own.nodes.iter().map(|node| &node.name).collect();
    for mut node in notes.nodes {
        // Earlier versions kept the time of the import in place of the lifetime.
        if let (None, Some(since), Some(until)) = (node.listed, node.since, node.until) {
            (node.listed, node.since) = (Some(Interval::new(since, until)), None);
        }
        let is_of_this_time = node.listed.is_some_and(|listed| listed.intersect(time).is_some());
        if is_of_this_time && hosts.contains(&host(&node.name)) && !listed.contains(&node.name) {
            recalled.nodes.push(node);
        }
    }
    bound_by_their_imports(&mut recalled.nodes);
    Ok(recalled)
}

/// Another cluster may have nodes of the same names, and this import says nothing about those.
fn leave_out_other_clusters(notes: &mut SavedListing, own: &Roster, cards: &[Card]) {
    let noted = notes.runs.iter().map(|(run, _)| &run.cluster).chain(notes.nodes.iter().map(|node| &node.cluster));
    let noted: BTreeSet<&String> = noted.collect();
    let listed = own.runs.iter().map(|run| &run.cluster).chain(own.nodes.iter().map(|node| &node.cluster));
    // A cluster label need not be the scheduler's name for the cluster, so it counts only if a listing has that name.
    let labelled = cards.iter().map(|card| &card.cluster).filter(|cluster| noted.contains(cluster));
    let clusters: BTreeSet<String> = listed.chain(labelled).cloned().collect();
    let is_own = |cluster: &str| clusters.is_empty() || clusters.iter().any(|own| clusters_agree(own, cluster));
    notes.runs.retain(|(run, _)| is_own(&run.cluster));
    notes.nodes.retain(|node| is_own(&node.cluster));
}

/// A file says nothing about the time before the first import of a node, or after the last.
fn bound_by_their_imports(nodes: &mut [Node]) {
    let mut extents: BTreeMap<_, Interval> = BTreeMap::new();
    let lifetime = |node: &Node| (node.cluster.clone(), node.name.clone(), node.since);
    for node in nodes.iter() {
        let listed = node.listed.unwrap_or_default();
        extents.entry(lifetime(node)).and_modify(|extent| *extent = extent.hull(listed)).or_insert(listed);
    }
    for node in nodes {
        let extent = extents[&lifetime(node)];
        (node.since, node.until) = (Some(extent.start), Some(extent.end));
    }
}
