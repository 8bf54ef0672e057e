//! Narrows a sync to one shard of a cluster.
//!
//! A job that holds only some GPUs of several nodes can be placed only with the telemetry of all those nodes. So each
//! shard that has one of them reads them all and comes to the same result. It stores only its own nodes.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{nodes_of, take_connected_runs};
use gputhrift_model::roster::{Claim, Part, Roster, Run};
use gputhrift_model::telemetry::{Census, short_node_name};
use gputhrift_model::time::Interval;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, some_of};
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_sources::Telemetry;
use gputhrift_sources::prometheus::{self, NodeSelection};
use gputhrift_store::{SavedListing, Shard, SyncSource, recall_listings};

use super::run::{Pass, SyncRun};
use crate::inputs::source_name;
use crate::period::Period;
use crate::{Error, Inputs, Request};

/// Names of nodes, without their domains.
type Hosts = BTreeSet<String>;

/// The nodes that one pass of a shard reads.
pub struct ShardNodes {
    /// What the server is asked for.
    pub selection: NodeSelection,
    /// All nodes that the server has.
    listed: Hosts,
    own: Hosts,
    /// The shard's own nodes, and those with which they share a job that must be placed.
    needed: Hosts,
}

fn live_clusters(inputs: &Inputs) -> Vec<&ClusterSettings> {
    let is_live =
        |cluster: &&ClusterSettings| cluster.prometheus.url.is_some() || gputhrift_schedulers::has_scheduler(cluster);
    inputs.clusters.iter().filter(is_live).collect()
}

/// Files are always imported whole.
pub fn source(inputs: &Inputs, request: &Request) -> Result<SyncSource, Error> {
    let live = live_clusters(inputs);
    let shard = request.settings.store.shard.filter(|_| !live.is_empty()).unwrap_or(Shard::WHOLE);
    if shard != Shard::WHOLE && !matches!(live[..], [cluster] if cluster.prometheus.url.is_some()) {
        return Err(Error::BadInput(format!(
            "the shard {shard} needs exactly one cluster, with a Prometheus server; run a separate sync for each \
             cluster, and sync a cluster without Prometheus whole"
        )));
    }
    let clusters = live.iter().map(|cluster| cluster.name.clone()).collect();
    Ok(SyncSource { name: source_name(&inputs.clusters), clusters, shard })
}

fn hosts_of(roster: &Roster) -> Hosts {
    let names = roster.nodes.iter().map(|node| &node.name).chain(roster.runs.iter().flat_map(nodes_of));
    names.map(|name| short_node_name(name)).collect()
}

/// The runs on several nodes that do not hold all GPUs of those nodes.
fn partial_runs(roster: Roster) -> Vec<Run> {
    let gpus: BTreeMap<&String, usize> = roster.nodes.iter().map(|node| (&node.name, node.cards.len())).collect();
    let fills_its_nodes = |claim: &Claim| {
        let listed: Option<usize> = claim.nodes.iter().map(|node| gpus.get(node).copied()).sum();
        claim.part == Part::All && claim.mig_profile.is_empty() && listed == Some(claim.count as usize)
    };
    let mut runs = roster.runs;
    runs.retain(|run| nodes_of(run).collect::<BTreeSet<_>>().len() > 1 && !run.claims.iter().all(fills_its_nodes));
    runs
}

fn keep_nodes(roster: &mut Roster, hosts: &Hosts) {
    roster.sightings.retain(|node| hosts.contains(&short_node_name(&node.name)));
    roster.nodes.clear();
    roster.trace_nodes();
}

impl SyncRun<'_> {
    fn own_hosts(&mut self, hosts: Hosts) -> Result<Hosts, Error> {
        let cluster = self.source.clusters.first().map_or("", String::as_str);
        let groups = self.store.groups_of(cluster, &Vec::from_iter(hosts.iter().map(String::as_str)))?;
        let own = hosts.into_iter().zip(groups).filter(|&(_, group)| self.source.shard.owns(group));
        Ok(own.map(|(host, _)| host).collect())
    }

    /// `None` for a sync without shards.
    pub(super) fn shard_nodes(&mut self, seen: Interval, notes: &[SavedListing]) -> Result<Option<ShardNodes>, Error> {
        let cluster = live_clusters(self.inputs)[0];
        let Some(url) = cluster.prometheus.url.as_ref().filter(|_| self.source.shard != Shard::WHOLE) else {
            return Ok(None);
        };
        let labels = &self.request.settings.labels;
        let mut selection = prometheus::nodes(url, &cluster.prometheus, &self.inputs.secrets, labels, seen)?;
        let roster = self.jobs_during(seen, notes)?;
        let host = |value: &String| short_node_name(selection.name(value));
        let listed: Hosts = selection.values.iter().map(host).collect();
        let own = self.own_hosts(&listed | &hosts_of(&roster))?;
        if own.is_empty() && !listed.is_empty() {
            let notice = without_nodes(self.source.shard, listed.len());
            self.notices.retain(|earlier| *earlier != notice);
            self.notices.push(notice);
        }
        let mut needed = own.clone();
        take_connected_runs(&mut partial_runs(roster), &mut needed);
        selection.values = selection.values.iter().filter(|value| needed.contains(&host(value))).cloned().collect();
        Ok(Some(ShardNodes { selection, listed, own, needed }))
    }

    /// What all sources but Prometheus say. Only Slurm's jobs span nodes, so Kubernetes is not asked.
    fn jobs_during(&self, seen: Interval, notes: &[SavedListing]) -> Result<Roster, Error> {
        let mut inputs = self.inputs.clone();
        for cluster in &mut inputs.clusters {
            cluster.prometheus.url = None;
            cluster.kubernetes.enabled = false;
        }
        if !inputs.is_live() && inputs.clusters.iter().all(|cluster| cluster.files.is_empty()) {
            return Ok(Roster::default());
        }
        let period = Period::Between { from: Some(seen.start), to: Some(seen.end) };
        let mut request = Request { period, ..self.request.clone() };
        let mut roster = inputs.read(request.read_options(), &mut request, self.progress)?.0.roster;
        roster.extend(recall_listings(notes, &Census::default(), &[], seen));
        roster.settle();
        Ok(roster)
    }

    /// Leaves in the roster only what decides the hours of the shard's own nodes.
    pub(super) fn narrow(&mut self, nodes: &mut ShardNodes, telemetry: &mut Telemetry) -> Result<(), Error> {
        let mut reporting = telemetry.census().cards.iter().map(|card| short_node_name(&card.node));
        if let Some(host) = reporting.find(|host| !nodes.listed.contains(host)) {
            return Err(Error::BadInput(format!(
                "the shards divide the nodes by the label `{}`, but that label does not name the node `{host}`; set \
                 labels.node to a label that has the node's name on every GPU series",
                nodes.selection.label
            )));
        }
        let roster = &mut telemetry.roster;
        let scheduled = hosts_of(roster);
        telemetry.warnings.extend(unmatched_names(&scheduled, &nodes.listed));
        self.cursor.names_owners |= !roster.runs.is_empty();
        // Kubernetes may list more nodes than the exporters do.
        nodes.own.extend(self.own_hosts(scheduled)?);
        nodes.needed.extend(nodes.own.iter().cloned());

        let is_needed = |node: &String| nodes.needed.contains(&short_node_name(node));
        roster.runs.retain(|run| nodes_of(run).any(is_needed));
        let touched = roster.runs.iter().flat_map(nodes_of).map(|node| short_node_name(node));
        let hosts = touched.chain(nodes.needed.iter().cloned()).collect();
        keep_nodes(roster, &hosts);
        Ok(())
    }
}

impl ShardNodes {
    pub fn keep_own(&self, pass: &mut Pass) {
        let is_own = |node: &String| self.own.contains(&short_node_name(node));
        pass.cards.retain(|record| is_own(&record.card.node));
        pass.corrections.retain(|correction| is_own(&correction.node));
        let roster = &mut pass.telemetry.roster;
        roster.cpu_runs.retain(|run| run.nodes.iter().any(is_own));
        keep_nodes(roster, &self.own);
    }
}

fn without_nodes(shard: Shard, nodes: usize) -> Warning {
    let message = format!(
        "The shard {shard} has nothing to read. Nodes are dealt to the shards in groups of about 64, and Prometheus \
         has only {}. Keep this shard running, or change all syncs to fewer shards.",
        count(nodes, "node")
    );
    Warning::new(Code::Stored, message)
}

/// A sync without shards can match two names of a node by its GPUs. A shard cannot, since it may see only one name.
fn unmatched_names(scheduled: &Hosts, reporting: &Hosts) -> Option<Warning> {
    if scheduled.is_subset(reporting) || reporting.is_subset(scheduled) {
        return None;
    }
    let message = format!(
        "The scheduler has nodes that Prometheus does not have ({}), and Prometheus has nodes that the scheduler does \
         not have ({}). Shards match nodes only by name, so a node with two names is counted twice. Set labels.node \
         to the label that has the scheduler's name.",
        some_of(scheduled.difference(reporting)),
        some_of(reporting.difference(scheduled))
    );
    Some(Warning::new(Code::Ambiguous, message))
}
