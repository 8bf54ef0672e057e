//! Converts a cluster's objects into nodes and runs.

use std::collections::BTreeSet;

use gputhrift_io::SourceError;
use gputhrift_model::roster::Roster;
use gputhrift_model::spelling::resource_key;
use gputhrift_model::state_metrics::StateMetrics;
use gputhrift_model::telemetry::WorkloadKind;
use gputhrift_model::warning::Code;
use gputhrift_model::words::{count, some_of};

use super::claims::ClaimReader;
use super::dra::Dra;
use super::listings::Listings;
use super::nodes::Nodes;
use super::pods::PodReader;
use super::state_metrics;
use crate::collector::{PendingRecords, RosterCollector};

impl RosterCollector {
    pub fn add_state_metrics(&self, metrics: StateMetrics) {
        self.with_pending(WorkloadKind::Pod, |listings: &mut Listings| listings.state_metrics.extend(metrics));
    }
}

impl PendingRecords for Listings {
    fn into_roster(mut self: Box<Self>, collector: &RosterCollector) -> Result<Roster, SourceError> {
        let mut roster = Roster { kv_cache_peaks: self.state_metrics.take_kv_cache_peaks(), ..Roster::default() };
        self.end_unlisted();
        let history = state_metrics::into_objects(std::mem::take(&mut self.state_metrics));
        // Series can come from several clusters, and each is read beside the listing only if it may be the same one.
        let is_one_cluster = history.len() == 1;
        for (cluster, objects) in history {
            let mut own = Listings::default();
            let target = if is_one_cluster { &mut *self } else { &mut own };
            state_metrics::add_to(target, objects);
            roster.extend(std::mem::take(target).roster_of(&cluster, collector)?);
        }
        roster.extend(self.roster_of("", collector)?);
        Ok(roster)
    }
}

impl Listings {
    fn roster_of(self, cluster: &str, collector: &RosterCollector) -> Result<Roster, SourceError> {
        let options = &collector.options;
        let dra = Dra::new(&self, options);
        let nodes = Nodes::new(&self, &dra, options)?;
        let reader = PodReader::new(&self, &nodes, ClaimReader::new(&self, &dra, options), options);
        let mut roster = Roster { as_of: self.as_of, ..Roster::default() };
        let mut unknown: BTreeSet<&str> = nodes.unknown_resources().chain(dra.unknown_drivers.clone()).collect();
        let mut unread = Vec::new();
        for pod in &self.pods {
            unknown.extend(reader.unknown_resources(pod));
            if let Err(cause) = reader.add(pod, &mut roster) {
                unread.push(format!("{}/{} ({cause})", pod.metadata.namespace, pod.metadata.name));
            }
        }
        warn_of_unknown(&unknown, collector);
        if !unread.is_empty() {
            collector.warn(
                Code::BadRow,
                format!("Skipped {} that could not be read: {}.", count(unread.len(), "GPU pod"), some_of(&unread)),
            );
        }
        roster.nodes = nodes.listed();
        for name in roster.clusters_mut() {
            cluster.clone_into(name);
        }
        Ok(roster)
    }
}

fn warn_of_unknown(names: &BTreeSet<&str>, collector: &RosterCollector) {
    // A listing's spelling sorts before that of kube-state-metrics.
    let mut warned = BTreeSet::new();
    for name in names.iter().filter(|name| warned.insert(resource_key(name))) {
        let message = format!(
            "The Kubernetes resource `{name}` looks like a GPU but is not known, so its units and the pods that ask \
             for it are not counted. If one unit is one GPU, add a [[gpu_resource]] table with `name = \"{name}\"` \
             to the settings. If it is not a GPU, also set `unit = \"not-a-gpu\"`."
        );
        collector.warn(Code::UnknownResource, message);
    }
}
