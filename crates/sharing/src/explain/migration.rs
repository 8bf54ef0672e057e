//! The way from today's layout to the plan's, one node at a time, and back.

use std::collections::{BTreeMap, HashMap};

use gputhrift_model::plan::{Brief, FleetNode, Plan, PlannedGpu, Sharing};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Migration {
    /// In order. To go back, take them last first, each from `to` to `from`.
    pub steps: Vec<Step>,
    /// Nodes that the plan uses as they are.
    pub unchanged_nodes: Vec<String>,
    /// Nodes that the plan does not use.
    pub freed_nodes: Vec<String>,
}

/// Drain one node, change it, and return it to service.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Step {
    pub node: String,
    pub from: String,
    pub to: String,
    pub gpus_out_of_service: usize,
    /// In the rest of the fleet, meanwhile.
    pub gpus_in_service: usize,
    /// The whole cards, instances and shared places in the rest of the fleet, meanwhile.
    pub places_in_service: usize,
}

/// The nodes that gain most places go first, so that work which is drained later has somewhere to go.
pub fn migration(brief: &Brief, plan: &Plan) -> Migration {
    let mut planned: HashMap<&str, Vec<&PlannedGpu>> = HashMap::new();
    for gpu in &plan.layout {
        planned.entry(gpu.node.as_deref().unwrap_or_default()).or_default().push(gpu);
    }
    let mut migration = Migration { steps: Vec::new(), unchanged_nodes: Vec::new(), freed_nodes: Vec::new() };
    let mut changes = Vec::new();
    for node in &brief.nodes {
        let Some(gpus) = planned.get(node.name.as_str()) else {
            migration.freed_nodes.push(node.name.clone());
            continue;
        };
        let (before, mut after) = (today(node), today(node));
        after.iter_mut().for_each(|card| card.1 = None);
        for gpu in gpus {
            after[gpu.gpu.unwrap_or(0) as usize] = (gpu.profiles(), gpu.sharing());
        }
        if before == after {
            migration.unchanged_nodes.push(node.name.clone());
        } else {
            changes.push((node, before, after));
        }
    }
    changes.sort_by_key(|(_, before, after)| places(before) as i64 - places(after) as i64);
    let gpus: usize = brief.nodes.iter().map(|node| node.cards.len()).sum();
    let mut in_service: usize = brief.nodes.iter().map(|node| places(&today(node))).sum();
    for (node, before, after) in changes {
        in_service -= places(&before);
        migration.steps.push(Step {
            node: node.name.clone(),
            from: described(&before),
            to: described(&after),
            gpus_out_of_service: node.cards.len(),
            gpus_in_service: gpus - node.cards.len(),
            places_in_service: in_service,
        });
        in_service += places(&after);
    }
    migration
}

type Card = (Vec<String>, Option<Sharing>);

fn today(node: &FleetNode) -> Vec<Card> {
    node.cards.iter().map(|instances| (instances.clone(), node.sharing)).collect()
}

fn places(cards: &[Card]) -> usize {
    cards
        .iter()
        .map(|(instances, sharing)| instances.len().max(1) * sharing.map_or(1, |one| one.replicas as usize))
        .sum()
}

/// Such as `6 whole; 2 with 3×2g.20gb`.
fn described(cards: &[Card]) -> String {
    let mut alike: BTreeMap<&Card, usize> = BTreeMap::new();
    cards.iter().for_each(|card| *alike.entry(card).or_default() += 1);
    let parts = alike.into_iter().map(|((instances, sharing), count)| {
        let profiles = instances.chunk_by(|a, b| a == b).map(|same| format!("{}×{}", same.len(), same[0]));
        let shared = sharing.map(|sharing| format!("{} by {}", sharing.mode.title(), sharing.replicas));
        match profiles.chain(shared).collect::<Vec<_>>().join(" + ") {
            what if what.is_empty() => format!("{count} whole"),
            what => format!("{count} with {what}"),
        }
    });
    parts.collect::<Vec<_>>().join("; ")
}
