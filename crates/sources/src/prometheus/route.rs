//! Decides how a fleet is fetched: in which groups of nodes, and raw or reduced.

use gputhrift_model::settings::{PrometheusSettings, Reduce};
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::words;

use super::fetch::{Fetch, Fetched};
use super::query::Querier;
use super::reduce::{self, RECORDED_PREFIX, Reducer};
use super::selector::Selector;
use crate::collector::Collector;
use crate::dcgm::{Reply, metric_names};
use crate::error::SourceError;
use crate::progress::Progress;

/// So that one query holds hours of each series, and its labels are sent seldom.
const NODES_PER_GROUP: usize = 32;
/// A fleet with more is reduced where that pays, unless the settings say otherwise.
const LARGE_FLEET_NODES: usize = 512;

/// In less, the labels, which come four times, outweigh the samples that are spared.
const LONG_READING: Millis = 12 * HOUR;
/// In five minutes. A summary is four values, and costs the server more than sending a few samples does.
const DENSE_SAMPLES: f64 = 15.0;

pub struct Route<'a> {
    pub querier: &'a Querier<'a>,
    pub selector: &'a Selector,
    pub settings: &'a PrometheusSettings,
    pub may_reduce: bool,
    pub collector: &'a Collector,
}

impl Route<'_> {
    pub fn fetch(&self, times: Interval, progress: &dyn Progress) -> Result<Fetched, SourceError> {
        let Self { querier, selector, settings, collector, .. } = *self;
        let (label, nodes) = self.nodes(times).unwrap_or_default();
        let groups: Vec<Selector> = if nodes.len() > NODES_PER_GROUP {
            let named = nodes.chunks(NODES_PER_GROUP).map(|nodes| selector.any_of(label, nodes));
            // The last is fetched first, and should be of the usual size.
            [selector.any_of(label, &[""])].into_iter().chain(named.rev()).collect()
        } else {
            vec![selector.clone()]
        };
        let wants_reduced = || match settings.reduce {
            Reduce::Auto => {
                nodes.len() > LARGE_FLEET_NODES
                    && times.length() >= LONG_READING
                    && self.is_dense(&groups[groups.len() - 1], times)
            }
            choice => choice == Reduce::Always,
        };
        let reducer = (self.may_reduce && wants_reduced()).then(|| self.reducer(times)).flatten();
        let fetch = Fetch {
            querier,
            groups: &groups,
            reducer: reducer.as_ref(),
            concurrency: settings.concurrency,
            collector,
        };
        fetch.run(times, progress)
    }

    /// By some nodes in the middle of the time.
    fn is_dense(&self, group: &Selector, times: Interval) -> bool {
        let promql = format!("max(count_over_time({}[5m]))", group.named("DCGM_FI_DEV_GPU_UTIL"));
        let reply = self.querier.instant(&promql, times.start + times.length() / 2);
        let mut counts = reply.into_iter().flat_map(Reply::into_series).flat_map(|series| series.points);
        counts.any(|(_, count)| count >= DENSE_SAMPLES)
    }

    /// The label that names them, and its values.
    fn nodes(&self, times: Interval) -> Option<(&'static str, Vec<String>)> {
        for label in ["Hostname", "hostname", "instance"] {
            let mut names = self.querier.label_values(label, self.selector, times)?;
            names.remove("");
            if !names.is_empty() {
                return Some((label, names.into_iter().collect()));
            }
        }
        None
    }

    fn reducer(&self, times: Interval) -> Option<Reducer<'_>> {
        let options = &self.collector.options;
        let reach = reduce::reach(&options.thresholds)?;
        let names = |selector: &Selector| self.querier.label_values("__name__", selector, times);
        let present = names(self.selector);
        let recorded = names(&self.selector.named(&format!("{RECORDED_PREFIX}.+")));
        Some(Reducer {
            times,
            metrics: metric_names()
                .filter(|name| present.as_ref().is_none_or(|present| present.contains(name)))
                .collect(),
            recorded: recorded.into_iter().flatten().collect(),
            node_edges: self.collector.allocation_edges(),
            reach,
            options,
        })
    }
}

impl Fetched {
    pub fn is_reduced(&self) -> bool {
        self.tally.raw_intervals < self.tally.intervals
    }

    pub fn note(&self) -> String {
        let queries =
            format!("{} {}", self.tally.queries, if self.tally.queries == 1 { "query" } else { "queries" });
        if !self.is_reduced() {
            return format!("fetched in {queries}, as raw samples");
        }
        format!(
            "fetched in {queries}, reduced by {} to {}, with {} of the intervals raw",
            if self.tally.used_rules { "recording rules" } else { "the server" },
            words::count(self.tally.values as usize, "value"),
            words::percent(self.tally.raw_intervals as f64 / self.tally.intervals as f64)
        )
    }
}
