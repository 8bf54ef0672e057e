//! Decides how a fleet is fetched: in which groups of nodes, and raw or reduced.

use gputhrift_io::settings::Reduce;
use gputhrift_io::{Progress, SourceError};
use gputhrift_model::time::Interval;
use gputhrift_model::words;

use super::fetch::{Fetch, Fetched, Method};
use super::query::Querier;
use super::reduce::{self, NodeEdges, Reducer};
use super::selector::Selector;
use crate::collector::SampleCollector;
use crate::exporters::Profile;

/// So that one query holds hours of each series, and its labels are sent seldom.
const NODES_PER_GROUP: usize = 32;

/// Tells when the jobs and pods that are known so far start and end, by the short name of their node.
pub type AllocationEdges<'a> = &'a (dyn Fn() -> NodeEdges + Sync);

pub struct FetchStrategy<'a> {
    pub querier: &'a Querier<'a>,
    pub selector: &'a Selector,
    pub may_reduce: bool,
    pub collector: &'a SampleCollector,
    pub allocation_edges: AllocationEdges<'a>,
}

impl FetchStrategy<'_> {
    pub fn fetch(&self, times: Interval, progress: &dyn Progress) -> Result<Fetched, SourceError> {
        let Self { querier, selector, collector, .. } = *self;
        let profile = self.main_exporter();
        let only = collector.options.only_nodes.as_ref().map(|only| (only.label.as_str(), only.values.clone()));
        let is_narrowed = only.is_some();
        let (label, nodes) = only.or_else(|| self.nodes(profile, times)).unwrap_or_default();
        let groups: Vec<Selector> = if is_narrowed || nodes.len() > NODES_PER_GROUP {
            let named = nodes.chunks(NODES_PER_GROUP).map(|nodes| selector.any_of(label, nodes));
            // The last is fetched first, and should be of the usual size.
            [selector.any_of(label, &[""])].into_iter().chain(named.rev()).collect()
        } else {
            vec![selector.clone()]
        };
        // Reducing has been slower than raw samples wherever it was measured, so `auto` does not choose it.
        let wants_reduced = querier.settings.reduce == Reduce::Always;
        let reducer = (self.may_reduce && wants_reduced).then(|| self.reducer(profile, times)).flatten();
        // Without a UUID, halving by the index still splits the GPUs of each node.
        let shard_label = profile.labels.uuid.iter().chain(&profile.labels.index).next().map_or("", String::as_str);
        let method = reducer.as_ref().map_or(Method::Raw, Method::Reduced);
        Fetch { querier, groups: &groups, shard_label, method }.collect(times, collector, progress)
    }

    /// The exporter whose labels are used to split queries. Every split also covers the series without those labels, so
    /// on a server with several exporters the others are still read.
    fn main_exporter(&self) -> &'static Profile {
        let exporters = self.collector.options.exporters;
        let names = self.selector.names();
        names.iter().find_map(|name| exporters.profile_of(name.as_bytes())).unwrap_or(&exporters.profiles()[0])
    }

    /// Returns the label that names the nodes, and its values.
    fn nodes(&self, profile: &'static Profile, times: Interval) -> Option<(&'static str, Vec<String>)> {
        for label in profile.labels.host.iter().map(String::as_str).chain(["instance"]) {
            let mut names = self.querier.label_values(label, self.selector, times)?;
            names.remove("");
            if !names.is_empty() {
                return Some((label, names.into_iter().collect()));
            }
        }
        None
    }

    fn reducer(&self, profile: &'static Profile, times: Interval) -> Option<Reducer<'_>> {
        let options = &self.collector.options;
        let reach = reduce::reach(&options.thresholds)?;
        let recorded = self.querier.listed(reduce::recorded_names(self.selector.names()), times);
        // Azure's service returns labels in lower case.
        let mut gpu_labels = Vec::new();
        for label in profile.labels.uuid.iter().flat_map(|label| [label.clone(), label.to_ascii_lowercase()]) {
            if !gpu_labels.contains(&label) {
                gpu_labels.push(label);
            }
        }
        gpu_labels.push("instance".to_owned());
        Some(Reducer {
            times,
            metrics: self.selector.names().to_vec(),
            gpu_labels,
            recorded: recorded.map(|recorded| recorded.names().to_vec()).unwrap_or_default(),
            node_edges: (self.allocation_edges)(),
            reach,
            options,
        })
    }
}

impl Fetched {
    pub fn is_reduced(&self) -> bool {
        self.stats.raw_intervals < self.stats.intervals
    }

    pub fn note(&self) -> String {
        let queries = format!("{} {}", self.stats.queries, if self.stats.queries == 1 { "query" } else { "queries" });
        if !self.is_reduced() {
            return format!("fetched in {queries}, as raw samples");
        }
        format!(
            "fetched in {queries}, reduced by {} to {}, with {} of the intervals raw",
            if self.stats.used_rules { "recording rules" } else { "the server" },
            words::count(self.stats.values as usize, "value"),
            words::percent(self.stats.raw_intervals as f64 / self.stats.intervals as f64)
        )
    }
}
