//! One card's summaries: which of its intervals they settle, and the samples that stand in for those.

use std::collections::BTreeMap;

use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::{Labels, short_node_name};

use super::doubt::{Bounds, Device, Moment};
use super::summary::Summary;
use super::{Grid, NodeEdges};
use crate::collector::ReadOptions;
use crate::dcgm::{Metric, TimeSeries, identify};

/// With fewer samples than this in an interval, they are no more to send than their summary.
const FEWEST_SAMPLES: u32 = 5;

/// By metric, and then by interval.
pub type Metrics<'a> = BTreeMap<&'a str, Vec<Option<Summary>>>;

/// Each set of labels is one device under one owner.
#[derive(Default)]
pub struct Card<'a>(pub Vec<(Labels, Metrics<'a>)>);

impl Card<'_> {
    /// By interval: whether its raw samples are needed.
    pub fn doubtful(&self, grid: Grid, node_edges: &NodeEdges, options: &ReadOptions) -> Vec<bool> {
        let mut doubtful = vec![false; grid.length];
        for (labels, metrics) in &self.0 {
            let mut edges = vec![false; grid.length];
            let mut moments: Vec<Moment> = vec![[None; Signal::COUNT]; grid.length];
            for (name, summaries) in metrics {
                mark_edges(summaries, &mut edges);
                decode(name, summaries, &mut moments, &mut doubtful);
            }
            let identity = identify(labels, options).unwrap_or_default();
            let scheduled = node_edges.get(&short_node_name(&identity.card.node));
            // Labels show their own edges. Without them, any job of the node may be this card's.
            for &at in scheduled.filter(|_| identity.owner.is_nobody()).into_iter().flatten() {
                grid.holding(at).into_iter().for_each(|interval| edges[interval] = true);
            }
            let limit_w =
                options.catalog.find(&identity.card.model).model().and_then(|model| model.power_limit_w);
            let device = Device {
                thresholds: &options.thresholds,
                moments: &moments,
                is_instance: identity.instance.is_some(),
                limit_w: limit_w.unwrap_or_else(|| options.catalog.highest_power_limit_w()),
            };
            if identity.owner.is_nobody() {
                device.mark_starts_and_stops(&mut edges);
            }
            device.mark(&edges, &mut doubtful);
        }
        doubtful
    }

    pub fn has_samples(&self, interval: usize) -> bool {
        self.0.iter().flat_map(|(_, metrics)| metrics.values()).any(|summaries| summaries[interval].is_some())
    }

    pub fn into_samples(self, grid: Grid, doubtful: &[bool], into: &mut Vec<TimeSeries>) {
        for (labels, metrics) in self.0 {
            for (name, summaries) in metrics {
                let is_counter =
                    matches!(Metric::named(name.as_bytes()), Some(Metric::Scaled(Signal::Energy, _)));
                let mut points = Vec::new();
                for interval in grid.wanted().filter(|&interval| !doubtful[interval]) {
                    summaries[interval].iter().for_each(|summary| {
                        points.extend(summary.samples(grid.end_of(interval), is_counter))
                    });
                }
                into.push(TimeSeries { name: Some(name.to_owned()), labels: labels.clone(), points });
            }
        }
    }
}

/// An edge has no neighbour on one side, or lacks a scrape. One that fell just past a boundary is not lacking.
fn mark_edges(summaries: &[Option<Summary>], edges: &mut [bool]) {
    let mut counts: Vec<u32> = summaries.iter().flatten().map(|summary| summary.count).collect();
    counts.sort_unstable();
    let usual = counts.get(counts.len() / 2).copied().unwrap_or(0);
    // Where scrapes do not divide an interval, many intervals have one less than most.
    let is_uneven = 5 * counts.iter().filter(|&&count| count + 1 == usual).count() > counts.len();
    let count_at = |at: Option<usize>| Some((*summaries.get(at?)?)?.count);
    for (at, summary) in summaries.iter().enumerate() {
        let Some(Summary { count, .. }) = *summary else { continue };
        let beside = [count_at(at.checked_sub(1)), count_at(Some(at + 1))];
        let lacks_one = count < usual && !is_uneven && !beside.contains(&Some(usual + 1));
        edges[at] |=
            beside.contains(&None) || usual < FEWEST_SAMPLES || count.abs_diff(usual) > 1 || lacks_one;
    }
}

/// A sentinel among real readings spoils their summary. One that never changes is dropped as its samples would be.
fn decode(name: &str, summaries: &[Option<Summary>], moments: &mut [Moment], doubtful: &mut [bool]) {
    let (signal, factor) = match Metric::named(name.as_bytes()) {
        Some(Metric::Scaled(signal, factor)) => (signal, factor),
        _ if summaries.iter().flatten().any(|summary| summary.max >= 2.0) => (Signal::Utilisation, 0.01),
        _ => (Signal::Utilisation, 1.0),
    };
    for (at, summary) in summaries.iter().enumerate().filter_map(|(at, summary)| Some((at, (*summary)?))) {
        let values = [summary.min, summary.sum / f64::from(summary.count), summary.max];
        match values.map(|value| signal.encode(value * factor).map(f64::from)) {
            _ if !summary.is_whole() => doubtful[at] = true,
            [Some(low), Some(mean), Some(high)] => {
                moments[at][signal as usize] = Some(Bounds { low, mean, high })
            }
            _ => doubtful[at] |= summary.min != summary.max,
        }
    }
}
