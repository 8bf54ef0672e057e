//! Turns node listings and events into nodes with GPUs, lifetimes and outages.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::catalog::{Catalog, mig_cards};
use gputhrift_model::plan::Platform;
use gputhrift_model::roster::{ListedCard, Node, Outage, POWER_SAVING_PARTITION, Resources};
use gputhrift_model::time::{END_OF_TIME, Interval, IntervalSet, Millis};
use gputhrift_model::warning::Code;
use gputhrift_model::words::some_of;

use super::amd;
use super::gres::{Gres, Resource};
use super::lifetimes::Evidence;
use super::node_state::NodeState;
use super::sacctmgr::{self, Event};
use crate::collector::RosterCollector;

/// One record of one node, in whichever form it came. Text that the form lacks is empty.
#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    pub name: String,
    pub gres: Vec<Gres>,
    pub state: NodeState,
    pub resources: Resources,
    pub partitions: BTreeSet<String>,
    pub boot: Option<Millis>,
    pub reason_time: Option<Millis>,
    pub instance_type: String,
    pub instance_id: String,
    /// The record names an instance in a place where a comment could have done so.
    pub has_doubtful_instance: bool,
    /// Its GPUs are taken to be partitions, although their type does not say so.
    pub has_implied_mode: bool,
    /// Only events show it.
    pub is_hidden: bool,
}

impl NodeRecord {
    /// sinfo marks the default partition with a star.
    pub fn partitions_in(list: &str) -> BTreeSet<String> {
        let names = list.split(',').map(|name| name.trim_end_matches('*'));
        let takes_jobs = |name: &&str| !["", "n/a"].contains(name) && !name.starts_with(POWER_SAVING_PARTITION);
        names.filter(takes_jobs).map(str::to_owned).collect()
    }

    pub fn has_gpus(&self) -> bool {
        self.gpus() > 0
    }

    /// Each MIG instance counts as one.
    pub fn gpus(&self) -> u64 {
        let gpus = self.gres.iter().filter(|gres| gres.resource == Resource::Gpu);
        gpus.map(|gres| u64::from(gres.count.min(Node::MOST_CARDS))).sum()
    }

    /// Adds what only an earlier record gives. sinfo has a row for each of a node's partitions.
    fn absorb(&mut self, earlier: Self) {
        self.state.is_cloud |= earlier.state.is_cloud;
        self.resources = self.resources.or(earlier.resources);
        self.partitions.extend(earlier.partitions);
        self.boot = self.boot.or(earlier.boot);
        self.reason_time = self.reason_time.or(earlier.reason_time);
        let texts = [(&mut self.instance_type, earlier.instance_type), (&mut self.instance_id, earlier.instance_id)];
        for (own, theirs) in texts {
            if own.is_empty() {
                *own = theirs;
            }
        }
    }
}

/// All that is known of one cluster's nodes, by their names.
pub struct Inventory {
    pub records: BTreeMap<String, NodeRecord>,
    events: BTreeMap<String, Vec<Event>>,
    /// The time for which the events are complete, if any listing of events was read.
    events_cover: Option<Interval>,
    /// For each node that events show as absent.
    earliest_use: BTreeMap<String, EarliestUse>,
}

/// The jobs that started on a node before its first absence, which prove that it existed then.
struct EarliestUse {
    first_absence: Millis,
    /// The first start of a job that ran while the events are complete.
    first_covered: Option<Millis>,
    /// Slurm powers a node up for a job, so the node has existed at least since the last start.
    last: Option<Millis>,
}

impl Inventory {
    pub fn new(listed: Vec<NodeRecord>, all_events: Vec<Event>, asked: Option<Interval>) -> Self {
        let mut records: BTreeMap<String, NodeRecord> = BTreeMap::new();
        for mut record in listed {
            if let Some(earlier) = records.remove(&record.name) {
                record.absorb(earlier);
            }
            records.insert(record.name.clone(), record);
        }
        // sacctmgr lists each event that overlaps the time that it is asked for.
        let last = all_events.iter().map(|event| event.end.unwrap_or(event.start)).max();
        let first = all_events.iter().filter_map(|event| event.end).min().or(last);
        let events_cover = asked.or(first.zip(last).map(|(first, last)| Interval::new(first, last)));

        let mut events: BTreeMap<String, Vec<Event>> = BTreeMap::new();
        for event in all_events {
            events.entry(event.node.clone()).or_default().push(event);
        }
        for (name, events) in &mut events {
            // Of two exports, the one that saw an event end is the later.
            events.sort_by_key(|event| (event.start, event.end.is_none()));
            events.dedup_by_key(|event| event.start);
            let next_starts: Vec<Millis> = events.iter().skip(1).map(|event| event.start).collect();
            for (event, next_start) in events.iter_mut().zip(next_starts) {
                event.end = event.end.or(Some(next_start));
            }
            let Some(in_cloud) = events.iter().rfind(|event| event.state.is_cloud) else { continue };
            // Slurm 22.05, for one, does not list the cloud nodes that are powered down.
            let hidden = || NodeRecord {
                name: name.clone(),
                gres: in_cloud.gres.clone(),
                resources: in_cloud.resources,
                is_hidden: true,
                state: NodeState { is_powered_down: true, ..NodeState::default() },
                ..NodeRecord::default()
            };
            records.entry(name.clone()).or_insert_with(hidden).state.is_cloud = true;
        }
        let mut inventory = Self { records, events, events_cover, earliest_use: BTreeMap::new() };
        for record in inventory.records.values() {
            if let Some(first) = inventory.absences(record).iter().next() {
                let unused = EarliestUse { first_absence: first.start, first_covered: None, last: None };
                inventory.earliest_use.insert(record.name.clone(), unused);
            }
        }
        inventory
    }

    pub fn find_amd_partitions(&mut self, collector: &RosterCollector) {
        let mut partitioned = Vec::new();
        for record in self.records.values_mut() {
            for gres in &mut record.gres {
                if let Some(mode) = amd::implied_mode(gres, &collector.options.catalog) {
                    mode.clone_into(&mut gres.mig_profile);
                    record.has_implied_mode = true;
                    partitioned.push(format!("{} ({})", record.name, mode.to_uppercase()));
                }
            }
        }
        if !partitioned.is_empty() {
            let message = format!(
                "Slurm lists more AMD GPUs on {} than a node can have, so they were counted as the compute \
                 partitions of a full board. To be certain, put the mode in the GPU type in gres.conf, such as \
                 Type=mi300x_cpx.",
                some_of(&partitioned)
            );
            collector.warn(Code::Assumed, message);
        }
    }

    fn events_of(&self, node: &str) -> &[Event] {
        self.events.get(node).map_or(&[], Vec::as_slice)
    }

    fn absences(&self, record: &NodeRecord) -> IntervalSet {
        let absent = self.events_of(&record.name).iter().filter(|event| event.state.is_absent(record.state.is_cloud));
        absent.map(|event| Interval::new(event.start, event.end.unwrap_or(END_OF_TIME))).collect()
    }

    pub fn note_run(&mut self, nodes: &[String], start: Millis, end: Option<Millis>) {
        let Some(cover) = self.events_cover else { return };
        for node in nodes {
            let Some(known) = self.earliest_use.get_mut(node).filter(|known| start < known.first_absence) else {
                continue;
            };
            known.last = known.last.max(Some(start));
            if end.is_none_or(|end| end > cover.start) {
                known.first_covered = Some(known.first_covered.map_or(start, |first| first.min(start)));
            }
        }
    }

    /// One record for each lifetime of each node with GPUs. `now` dates the listing, if anything does.
    pub fn nodes(&self, cluster: &str, now: Option<Millis>, collector: &RosterCollector) -> Vec<Node> {
        let mut nodes = Vec::new();
        let mut without_events = Vec::new();
        for record in self.records.values().filter(|record| record.has_gpus()) {
            let node = listed(record, cluster, &collector.options.catalog);
            let state = record.state;
            let exists = !state.is_absent(state.is_cloud);
            let absences = self.absences(record);
            if state.is_cloud && self.events_cover.is_none() {
                without_events.push(&record.name);
            }
            if absences.is_empty() && exists && !state.is_cloud {
                nodes.push(node);
                continue;
            }
            let evidence = Evidence {
                absences,
                first_seen: self.earliest_use.get(&record.name).and_then(|known| known.first_covered.or(known.last)),
                // A node that is not listed may have been deleted since its last event.
                events_until: self.events_cover.filter(|_| !record.is_hidden).map_or(0, |cover| cover.end),
                exists,
                // Until a new machine registers, the boot time is that of the last one.
                boot: record.boot.filter(|_| state.is_cloud && !state.is_powering_up),
            };
            let lifetimes = evidence.lifetimes();
            // The listing's state and instance are those of the present machine.
            let earlier = Node { unavailable: String::new(), provider_id: String::new(), ..node.clone() };
            for time in lifetimes.iter() {
                let until = Some(time.end).filter(|&end| end < END_OF_TIME);
                let template = if until.is_none() { &node } else { &earlier };
                nodes.push(Node { since: Some(time.start), until, ..template.clone() });
            }
            if lifetimes.hull().is_none_or(|all| all.end < END_OF_TIME) {
                // An empty lifetime costs nothing, and still says which GPUs the node has when it runs jobs.
                let at = now.max(lifetimes.hull().map(|all| all.end)).or(Some(0));
                nodes.push(Node { since: at, until: at, ..if exists { node } else { earlier } });
            }
        }
        if !without_events.is_empty() {
            let message = format!(
                "Slurm's power events were not read, so the cloud nodes {} count only since their last boot, and \
                 while they ran jobs or sent telemetry. To count their other idle time, add the output of `{}`.",
                some_of(without_events),
                sacctmgr::event_command()
            );
            collector.warn(Code::Assumed, message);
        }
        self.warn_of_possible_cloud_nodes(collector);
        nodes
    }

    /// sinfo's usual columns show that a node is powered down, but not whether it is rented.
    fn warn_of_possible_cloud_nodes(&self, collector: &RosterCollector) {
        let was_off = |record: &NodeRecord| {
            let mut past = self.events_of(&record.name).iter().map(|event| event.state);
            record.state.is_powered_down || past.any(|state| state.is_powered_down)
        };
        let from_sinfo = self.records.values().filter(|record| record.has_gpus() && record.resources.is_unknown());
        let doubtful = from_sinfo.filter(|record| !record.state.is_cloud && was_off(record));
        let names: Vec<&String> = doubtful.map(|record| &record.name).collect();
        if !names.is_empty() {
            let message = format!(
                "Slurm has powered down {}, and the listing does not say whether they are cloud nodes. They are \
                 taken as owned, so they cost money while they are off. If they are rented, add the output of \
                 `scontrol show nodes`.",
                some_of(names)
            );
            collector.warn(Code::Assumed, message);
        }
    }

    pub fn outages(&self, node: &str, cluster: &str) -> Vec<Outage> {
        let record = self.records.get(node);
        let is_cloud = record.is_some_and(|record| record.state.is_cloud);
        let is_outage = |state: NodeState| !state.unavailable.is_empty() && !state.is_absent(is_cloud);
        let outage = |start, end, state: NodeState| Outage {
            cluster: cluster.to_owned(),
            node: node.to_owned(),
            start,
            end,
            reason: state.unavailable.to_owned(),
        };
        // If the node is listed as healthy, an open event is known to have lasted only as far as the events go.
        let has_recovered = record.is_some_and(|record| !is_outage(record.state));
        let recovery = self.events_cover.map(|cover| cover.end).filter(|_| has_recovered);
        let events = self.events_of(node);
        let recorded = events.iter().filter(|event| is_outage(event.state));
        let mut outages: Vec<Outage> =
            recorded.map(|event| outage(event.start, event.end.or(recovery), event.state)).collect();
        if let Some(record) = record.filter(|record| is_outage(record.state))
            && let Some(start) = record.reason_time
        {
            // A node drains before Slurm records an event. From then on, the events say more than the listing.
            let next = outages.iter().find(|known| known.end.is_none_or(|end| end > start));
            outages.push(outage(start, next.map(|known| known.start), record.state));
        }
        outages.retain(|outage| outage.end.is_none_or(|end| end > outage.start));
        outages.sort();
        outages
    }
}

fn listed(node: &NodeRecord, cluster: &str, catalog: &Catalog) -> Node {
    let (instances, whole): (Vec<&Gres>, Vec<&Gres>) =
        node.gres.iter().filter(|gres| gres.resource == Resource::Gpu).partition(|gres| !gres.mig_profile.is_empty());
    let mig_model = instances
        .iter()
        .chain(&whole)
        .map(|gres| gres.model.as_str())
        .find(|model| !model.is_empty())
        .unwrap_or_default();
    let catalogued = instances.first().and_then(|gres| catalog.find_type(mig_model, &gres.mig_profile));
    let mig_model = catalogued.filter(|_| mig_model.is_empty()).map_or(mig_model, |known| &known.model);
    let partitioned = mig_cards(catalogued, instances.iter().map(|gres| (gres.mig_profile.as_str(), gres.count)));
    let models = whole.iter().map(|gres| (gres.model.as_str(), gres.count)).chain([(mig_model, partitioned)]);
    let cards = models.flat_map(|(model, count)| {
        vec![ListedCard { model: model.to_owned(), uuid: String::new() }; count.min(Node::MOST_CARDS) as usize]
    });
    Node {
        cluster: cluster.to_owned(),
        name: node.name.clone(),
        cards: cards.collect(),
        unavailable: node.state.unavailable.to_owned(),
        instances: instances.iter().map(|gres| (gres.mig_profile.clone(), gres.count)).collect(),
        mig_cards: partitioned,
        platform: Some(Platform::Slurm),
        resources: node.resources,
        pool: node.partitions.iter().map(String::as_str).collect::<Vec<_>>().join(","),
        instance_type: node.instance_type.clone(),
        provider_id: node.instance_id.clone(),
        ..Node::default()
    }
}
