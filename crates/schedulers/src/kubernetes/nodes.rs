//! The states of each node, from listings and from kube-state-metrics.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_io::SourceError;
use gputhrift_model::gpu_resources::Resource;
use gputhrift_model::node_labels::NODE_LABELS;
use gputhrift_model::plan::Platform;
use gputhrift_model::roster::{Node, Resources};
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};

use super::dra::{Dra, SlicedNode};
use super::eviction::removal_blocker;
use super::layout::{Evidence, Layout};
use super::listings::Listings;
use super::object::{Object, Values};
use super::requests::{extended_resources, to_resources};
use crate::collector::{ListingOptions, MOST_GPUS};

pub struct NodeState {
    node: Node,
    pub layout: Layout,
    /// When the state was first seen.
    at: Millis,
}

/// By name, in the order of time.
pub struct Nodes(BTreeMap<String, Vec<NodeState>>);

/// Reads the objects of one node.
struct NodeReader<'a> {
    options: &'a ListingOptions,
    /// The labels that kube-state-metrics exports for any node. One that a state lacks was really absent then.
    exported: &'a Values,
    has_fractional_pods: bool,
    as_of: Option<Millis>,
}

impl Nodes {
    pub fn new(objects: &Listings, dra: &Dra, options: &ListingOptions) -> Result<Self, SourceError> {
        let mut by_name: BTreeMap<&str, Vec<&Object>> = BTreeMap::new();
        let mut exported = Values::default();
        for object in &objects.nodes {
            by_name.entry(&object.metadata.name).or_default().push(object);
            if object.is_from_metrics {
                exported.fill_from(&object.metadata.labels, |_| true);
            }
        }
        let fractional = nodes_with_fractional_pods(objects, options);
        let mut nodes = BTreeMap::new();
        let mut gpus = 0;
        for (name, of_node) in by_name {
            let reader = NodeReader {
                options,
                exported: &exported,
                has_fractional_pods: fractional.contains(name),
                as_of: objects.as_of,
            };
            let states = reader.states(of_node);
            gpus += states.iter().map(|state| state.node.cards.len() as u64).max().unwrap_or(0);
            if gpus > MOST_GPUS {
                return Err(SourceError::input("the Kubernetes nodes", "they have more than 2 million GPUs"));
            }
            nodes.insert(name.to_owned(), states);
        }
        for (&name, sliced) in &dra.nodes {
            add_sliced_gpus(nodes.entry(name.to_owned()).or_default(), name, sliced);
        }
        nodes.retain(|name, states| {
            let matters = |state: &NodeState| state.layout.shows_gpus || state.layout.unknown_resources().count() > 0;
            !name.is_empty() && states.iter().any(matters)
        });
        Ok(Self(nodes))
    }

    /// The layout that gave a pod its devices at that time.
    pub fn layout_at(&self, name: &str, at: Millis) -> Option<&Layout> {
        let distance = |state: &&NodeState| {
            let Node { since, until, seen, .. } = state.node;
            let is_in_lifetime = since.is_none_or(|since| since <= at) && until.is_none_or(|until| at < until);
            let is_seen = seen.is_some_and(|seen| seen.contains(at));
            // A state that was seen later may have begun before the pod, but an earlier one was seen to end.
            (!is_in_lifetime, !state.layout.has_units(), !is_seen, state.at < at, state.at.abs_diff(at))
        };
        let state = self.0.get(name)?.iter().rev().min_by_key(distance)?;
        Some(&state.layout)
    }

    /// When the node was deleted, if it did not come back.
    pub fn deleted_at(&self, name: &str) -> Option<Millis> {
        // Without its CPUs, the end of a node's series may be only that of its device plugin.
        let end = |state: &NodeState| state.node.until.filter(|_| state.node.resources.millicpus.is_some());
        self.0.get(name)?.iter().map(end).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn has_gpus(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|states| states.iter().any(|state| state.layout.shows_gpus))
    }

    pub fn unknown_resources(&self) -> impl Iterator<Item = &str> {
        self.0.values().flatten().flat_map(|state| state.layout.unknown_resources())
    }

    pub fn listed(self) -> Vec<Node> {
        let with_gpus = self.0.into_values().filter(|states| states.iter().any(|state| state.layout.shows_gpus));
        with_gpus.flatten().map(|state| state.node).collect()
    }
}

fn first_seen(object: &Object) -> Millis {
    object.observed.map(|(time, _)| time.start).or(object.listed_at).unwrap_or(END_OF_TIME)
}

impl NodeReader<'_> {
    fn states(&self, mut objects: Vec<&Object>) -> Vec<NodeState> {
        objects.sort_by_key(|object| first_seen(object));
        let (observed, listed): (Vec<&Object>, Vec<&Object>) =
            objects.into_iter().partition(|object| object.is_from_metrics);
        let listed_states = self.in_order(&listed, |object, earlier| self.state(object, earlier));
        let mut states = self.in_order(&observed, |object, earlier| {
            let mut listings = listed.iter().zip(&listed_states).rev();
            match listings.find(|(listing, _)| is_same_lifetime(object, listing, &observed)) {
                Some((listing, state)) => self.borrowing(object, earlier, listing, &state.layout),
                None => self.state(object, earlier),
            }
        });
        states.extend(date_listings(listed_states, self.as_of));
        states.sort_by_key(|state| state.at);
        states
    }

    /// Describes each object, knowing the physical GPUs from another state of its lifetime where one shows them.
    fn in_order(
        &self,
        objects: &[&Object],
        describe: impl Fn(&Object, Option<&Layout>) -> NodeState,
    ) -> Vec<NodeState> {
        let mut states: Vec<NodeState> = Vec::new();
        for object in objects {
            let since = object.metadata.creation_timestamp.0;
            let lifetime = states.iter().rev().take_while(|state| state.node.since == since);
            let earlier = lifetime.map(|state| &state.layout).find(|layout| is_counted(layout) && layout.has_units());
            states.push(describe(object, earlier));
        }
        // A new node offers its units a moment before it gets the labels that say what they are.
        for position in (1..states.len()).rev() {
            let (state, next) = (&states[position - 1], &states[position]);
            let is_same = state.node.since == next.node.since && state.layout.units() == next.layout.units();
            if is_same && state.node.counts_units && is_counted(&next.layout) {
                states[position - 1] = describe(objects[position - 1], Some(&next.layout));
            }
        }
        states
    }

    /// By default kube-state-metrics exports no labels, so its state takes them from a listing.
    fn borrowing(&self, object: &Object, earlier: Option<&Layout>, listing: &Object, listed: &Layout) -> NodeState {
        let has_same_units = self.layout(object, None).units() == listed.units();
        let mut object = object.clone();
        let mut lent = listing.metadata.labels.clone();
        if has_same_units {
            object.metadata.annotations.fill_from(&listing.metadata.annotations, |_| true);
        } else if let Some(key) = NODE_LABELS.model.iter().find(|key| lent.text(key).starts_with(&listed.model)) {
            lent.set(key, listed.model.as_str());
        }
        let is_lent =
            |key: &str| self.exported.get(key).is_none() && (has_same_units || !NODE_LABELS.is_of_layout(key));
        object.metadata.labels.fill_from(&lent, is_lent);
        if object.spec.provider_id.is_empty() {
            object.spec.provider_id.clone_from(&listing.spec.provider_id);
        }
        let mut state = self.state(&object, Some(listed).filter(|listed| is_counted(listed)).or(earlier));
        state.node.resources = state.node.resources.or(allocatable(listing));
        if state.node.removal_blocker.is_empty() {
            state.node.removal_blocker = removal_blocker(listing);
        }
        state
    }

    fn layout(&self, object: &Object, counted: Option<&Layout>) -> Layout {
        Layout::new(object, Evidence { counted, has_fractional_pods: self.has_fractional_pods }, self.options)
    }

    fn state(&self, object: &Object, counted: Option<&Layout>) -> NodeState {
        let own = self.layout(object, None);
        // Units show only the GPUs that are offered, and partitions only the fewest GPUs that can hold them.
        let knows_better = |other: &&Layout| {
            !is_counted(&own) || !own.is_count_stated && other.gpus.cards.len() > own.gpus.cards.len()
        };
        let layout = counted.filter(knows_better).map_or(own, |other| self.layout(object, Some(other)));
        let labels = &object.metadata.labels;
        let mut conditions = object.status.conditions.iter();
        let is_not_ready = conditions.any(|one| one.kind == "Ready" && one.status != "True" && one.status != true);
        let unavailable = match (is_not_ready, object.spec.unschedulable) {
            (true, _) => "not ready",
            (_, true) => "cordoned",
            _ => "",
        };
        let wanted = self.options.card_labels.iter().map(|key| (key.clone(), labels.text(key)));
        let (pool, pool_kind) = labels.pool();
        let node = Node {
            name: object.metadata.name.clone(),
            platform: Some(Platform::Kubernetes),
            since: object.metadata.creation_timestamp.0,
            until: object.gone_at,
            seen: object.observed.map(|(time, _)| time),
            unavailable: unavailable.to_owned(),
            labels: wanted.filter(|(_, value)| !value.is_empty()).collect(),
            resources: allocatable(object),
            pool,
            pool_kind,
            removal_blocker: removal_blocker(object),
            instance_type: labels.first_text(&NODE_LABELS.instance_type),
            capacity_type: labels.capacity_type(),
            provider_id: object.spec.provider_id.clone(),
            ..layout.gpus.clone()
        };
        NodeState { node, layout, at: first_seen(object) }
    }
}

fn allocatable(node: &Object) -> Resources {
    to_resources(|name| node.status.allocatable.amount(name).or_else(|| node.status.capacity.amount(name)))
}

/// Whether more than a number of units says which GPUs the node has.
fn is_counted(layout: &Layout) -> bool {
    !layout.gpus.cards.is_empty() && !layout.gpus.counts_units
}

/// Metrics may not show when a node was created, so a listed node is the first of `all` that outlived its creation.
fn is_same_lifetime(state: &Object, listing: &Object, all: &[&Object]) -> bool {
    let machines = [&state.spec.provider_id, &listing.spec.provider_id];
    if machines.iter().all(|id| !id.is_empty()) && !machines[0].eq_ignore_ascii_case(machines[1]) {
        return false;
    }
    let Some(created) = listing.metadata.creation_timestamp.0 else { return true };
    let mut ends = all.iter().filter_map(|other| other.gone_at);
    state.observed.is_some_and(|(time, _)| created < time.end)
        && !ends.any(|end| created < end && end <= first_seen(state))
}

/// Listings of several days can be read together, and each then holds from its own time. `now` is that of a live one.
fn date_listings(mut states: Vec<NodeState>, now: Option<Millis>) -> Vec<NodeState> {
    // A list that was restarted has a node twice.
    states.reverse();
    states.dedup_by(|earlier, later| earlier.at == later.at);
    if states.len() == 1 {
        return states;
    }
    let last_lifetime = states.first().and_then(|state| state.node.since);
    let mut last_seen = BTreeMap::new();
    for NodeState { node, at, .. } in &mut states {
        let at = now.map_or(*at, |now| now.min(*at));
        node.listed = Some(Interval::new(at, at));
        if node.since != last_lifetime {
            // All that is known is that the earlier node of this name was last seen then.
            node.until = Some(*last_seen.entry(node.since).or_insert(at));
        }
    }
    states
}

/// Resource slices describe the GPUs of the states in which no device plugin offers any.
fn add_sliced_gpus(states: &mut Vec<NodeState>, name: &str, sliced: &SlicedNode) {
    let cards = sliced.cards();
    if cards.is_empty() {
        return;
    }
    if states.is_empty() {
        let node = Node {
            name: name.to_owned(),
            platform: Some(Platform::Kubernetes),
            since: sliced.since,
            ..Node::default()
        };
        states.push(NodeState { node, layout: Layout::default(), at: END_OF_TIME });
    }
    for state in states {
        let was_gone = state.node.until.is_some_and(|until| Some(until) <= sliced.since);
        if !was_gone && (state.node.seen.is_none() || !state.layout.has_units()) {
            state.node.cards.clone_from(&cards);
            state.node.offers_none = false;
            state.node.counts_units = false;
            state.layout.shows_gpus = true;
        }
    }
}

fn nodes_with_fractional_pods<'a>(objects: &'a Listings, options: &ListingOptions) -> BTreeSet<&'a str> {
    let mut is_a_part: BTreeMap<&str, bool> = BTreeMap::new();
    let mut nodes = BTreeSet::new();
    for pod in &objects.pods {
        for name in extended_resources(pod) {
            let find = || {
                let resource = options.resource(name, "");
                matches!(resource, Some(Resource::Memory(_) | Resource::MemoryPercent | Resource::CorePercent))
            };
            if *is_a_part.entry(name).or_insert_with(find) {
                nodes.insert(pod.spec.node_name.as_str());
            }
        }
    }
    nodes
}
