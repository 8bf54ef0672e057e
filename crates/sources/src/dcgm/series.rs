//! Whole series, from a server or a saved reply, on their way into the collector.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use gputhrift_model::telemetry::Labels;
use gputhrift_model::time::{Interval, Millis};

use super::labels::{NO_CARD, identify};
use super::metrics::Metric;
use crate::collector::{Collector, SeriesRef, locked};
use crate::error::SourceError;
use crate::kubernetes::state_metrics::{self, Seen};

pub struct TimeSeries {
    /// Most functions of PromQL take it away.
    pub name: Option<String>,
    pub labels: Labels,
    pub points: Vec<(Millis, f64)>,
}

#[derive(Clone, Copy, Default)]
pub struct Taken {
    pub samples: u64,
    pub earliest: Option<Millis>,
    /// Series without a name.
    pub unnamed: u64,
}

/// Pushes the DCGM and kube-state-metrics samples that lie `within`.
pub fn push_series(
    all: impl IntoIterator<Item = TimeSeries>,
    place: &str,
    within: Interval,
    collector: &Collector,
) -> Result<Taken, SourceError> {
    let (mut sink, mut taken) = (collector.sink(), Taken::default());
    // Every metric of a device repeats its labels.
    let mut known: HashMap<Labels, Option<SeriesRef>> = HashMap::default();
    for TimeSeries { name, labels, mut points } in all {
        taken.unnamed += u64::from(name.is_none());
        points.retain(|&(at, _)| within.contains(at));
        let Some((name, &(first, value))) = name.zip(points.first()) else { continue };
        if state_metrics::is_read(&name) {
            let mut seen = Seen::at(first, value);
            points.iter().for_each(|&(at, value)| seen.merge(Seen::at(at, value)));
            taken.samples += points.len() as u64;
            locked(&collector.kubernetes).state_metrics.add(&name, labels, seen);
            continue;
        }
        let Some(metric) = Metric::named(name.as_bytes()) else { continue };
        let target = match known.entry(labels) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let series = identify(new.key(), &collector.options).map(|identity| sink.series(identity));
                *new.insert(series.transpose()?)
            }
        };
        let target = match target {
            Some(target) => target,
            None if metric == Metric::Other => continue,
            None => return Err(SourceError::input(place, format!("{name}: {NO_CARD}"))),
        };
        taken.earliest = Some(taken.earliest.map_or(first, |earliest| earliest.min(first)));
        taken.samples += points.len() as u64;
        points.into_iter().try_for_each(|(at, value)| metric.push(&mut sink, target, at, value))?;
    }
    Ok(taken)
}
