//! A node's hours are judged from all of its jobs at once. So the listings of each import are kept, and a later import
//! of the same nodes and time is joined to them.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::roster::{Node, Roster, Run};
use gputhrift_model::time::Interval;
use gputhrift_sources::Telemetry;
use gputhrift_store::{Notes, Store};

use crate::Error;

const SOURCE: &str = "files";

pub fn keep(store: &mut Store, roster: &Roster, time: Interval) -> Result<(), Error> {
    if roster.is_empty() {
        return Ok(());
    }
    let runs = roster.runs.iter().filter(|run| run.start.is_some()).map(|run| (run.clone(), time.end));
    let nodes = roster.nodes.iter().map(|node| Node {
        since: node.since.max(Some(time.start)),
        until: Some(node.until.map_or(time.end, |until| until.min(time.end))),
        ..node.clone()
    });
    let reservations = roster.reservations.clone();
    Ok(store.note(
        SOURCE,
        Notes { since: None, at: time.end - 1, runs: runs.collect(), reservations, nodes: nodes.collect() },
    )?)
}

fn nodes_of(run: &Run) -> impl Iterator<Item = &String> {
    run.claims.iter().flat_map(|claim| &claim.nodes)
}

/// Returns whether anything was added.
pub fn recall(store: &mut Store, telemetry: &mut Telemetry, time: Interval) -> Result<bool, Error> {
    let (notes, own) = (store.notes_since(SOURCE, time.start)?, &telemetry.roster);
    let known: BTreeSet<_> = own.runs.iter().map(|run| (run.owner.label_key(), run.start)).collect();
    let mut others: Vec<Run> =
        notes.runs.into_iter().map(|(run, listed)| Run { end: run.end.or(Some(listed)), ..run }).collect();
    others.retain(|run| {
        run.time(time).intersect(time).is_some() && !known.contains(&(run.owner.label_key(), run.start))
    });

    // Telemetry may give a host with its domain.
    let host = |name: &String| name.split('.').next().unwrap_or_default().to_lowercase();
    let named =
        telemetry.census().cards.iter().map(|card| &card.node).chain(own.nodes.iter().map(|node| &node.name));
    let mut hosts: BTreeSet<String> = named.chain(own.runs.iter().flat_map(nodes_of)).map(host).collect();
    let mut recalled = Roster::default();
    // A job on several nodes draws in the other jobs of each.
    loop {
        let drawn: Vec<Run> =
            others.extract_if(.., |run| nodes_of(run).any(|node| hosts.contains(&host(node)))).collect();
        if drawn.is_empty() {
            break;
        }
        hosts.extend(drawn.iter().flat_map(nodes_of).map(host));
        recalled.runs.extend(drawn);
    }
    let listed: BTreeSet<&String> = own.nodes.iter().map(|node| &node.name).collect();
    let mut nodes: BTreeMap<(String, String), Node> = BTreeMap::new();
    for node in notes.nodes {
        let is_of_this_time = node.since < Some(time.end) && node.until > Some(time.start);
        if is_of_this_time && hosts.contains(&host(&node.name)) && !listed.contains(&node.name) {
            let all = nodes.entry((node.cluster.clone(), node.name.clone())).or_insert(node.clone());
            (all.since, all.until) = (all.since.min(node.since), all.until.max(node.until));
        }
    }
    recalled.nodes = nodes.into_values().collect();
    let has_any = !recalled.is_empty();
    if has_any {
        telemetry.roster.extend(recalled);
        telemetry.roster.settle();
    }
    Ok(has_any)
}
