//! When each instance of each GPU reported.
//!
//! A GPU has a series for every run that held it, so searching its series for every run would take quadratic time.

use gputhrift_model::telemetry::{Census, MigInstance, SeriesSummary};
use gputhrift_model::time::{Interval, IntervalSet};

pub struct Instances<'a> {
    pub census: &'a Census,
    /// By GPU of the census, in the order of its series.
    sampled: Vec<Vec<(&'a MigInstance, IntervalSet)>>,
}

impl<'a> Instances<'a> {
    pub fn new(census: &'a Census) -> Self {
        let of_card = |series: &'a Vec<SeriesSummary>| {
            let devices = series.chunk_by(|a, b| a.instance == b.instance);
            let times = |device: &[SeriesSummary]| device.iter().filter_map(|series| series.sampled).collect();
            devices.filter_map(|device| Some((device[0].instance.as_ref()?, times(device)))).collect()
        };
        Self { census, sampled: census.series.iter().map(of_card).collect() }
    }

    pub fn has_any(&self, card: usize) -> bool {
        self.sampled.get(card).is_some_and(|instances| !instances.is_empty())
    }

    /// `None` for a GPU without telemetry.
    pub fn during(&self, card: usize, time: Interval) -> Option<Vec<&'a MigInstance>> {
        let present = self.sampled.get(card)?.iter().filter(|(_, times)| times.overlaps(time));
        Some(present.map(|&(instance, _)| instance).collect())
    }
}
