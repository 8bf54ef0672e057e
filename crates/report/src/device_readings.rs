//! One device's activity, SM activity and memory during a workload, in equal steps of time.

use gputhrift_billing::View;
use gputhrift_ledger::{HoldingId, HourRow};
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{self, DAY, HOUR, Interval, MINUTE, Millis};
use gputhrift_model::units::Share;
use schemars::JsonSchema;
use serde::Serialize;

use crate::totals::rfc3339;

/// The ledger keeps activity in steps of this length, and every other signal by the hour.
const FINEST_STEP: Millis = 5 * MINUTE;
const STEPS: [Millis; 7] = [FINEST_STEP, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
const MOST_STEPS: i64 = 200;

/// A figure is null when its signal was not reported.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct DeviceReadings {
    /// The mean over the measured time, from 0 to 1.
    pub activity: Option<f64>,
    /// The mean over the measured time, from 0 to 1. It counts as zero while the device is stuck.
    pub sm_activity: Option<f64>,
    pub memory_peak_mib: Option<f64>,
    /// The device's memory, as its exporter reports it or else as the catalog gives it.
    pub memory_total_mib: Option<f64>,
    /// The means in each step of the workload's time. SM activity and memory are those of the hour around a shorter
    /// step.
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Reading {
    pub from: String,
    pub activity: Option<f64>,
    pub sm_activity: Option<f64>,
    pub memory_used_mib: Option<f64>,
    #[serde(skip)]
    pub at: Millis,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    fn add(&mut self, value: Option<f64>, weight: f64) {
        if let Some(value) = value {
            self.sum += value * weight;
            self.weight += weight;
        }
    }

    fn get(self) -> Option<f64> {
        (self.weight > 0.0).then(|| (self.sum / self.weight * 1e4).round() / 1e4)
    }
}

/// The length of one step of a workload that lasted this long.
pub fn step(extent: Interval) -> Millis {
    STEPS.into_iter().find(|step| extent.length() / step < MOST_STEPS).unwrap_or(DAY)
}

impl DeviceReadings {
    /// `holdings` are all of one device.
    pub fn new(view: &View, holdings: &[HoldingId], extent: Interval) -> Self {
        let step = step(extent);
        let starts: Vec<Millis> = (time::floor(extent.start, step)..extent.end).step_by(step as usize).collect();
        let mut steps = vec![[Mean::default(); 3]; starts.len()];
        let mut whole = [Mean::default(); 3];
        let rows = || holdings.iter().flat_map(|&id| &view.ledger.holding(id).hours);
        for row in rows() {
            let [sm, memory] = [Signal::SmActive, Signal::MemoryUsed].map(|signal| row.signals.mean(signal));
            let times = (time::floor(row.slot, HOUR)..).step_by(FINEST_STEP as usize);
            for (at, part) in times.zip(row.five_minutes).filter(|(_, part)| part.time > 0) {
                let weight = f64::from(part.time);
                let values = [Some(f64::from(part.sum) / 1e4 / weight), sm, memory];
                let own = starts.partition_point(|&start| start <= at).saturating_sub(1);
                for means in steps.get_mut(own).into_iter().chain([&mut whole]) {
                    for (mean, value) in means.iter_mut().zip(values) {
                        mean.add(value, weight);
                    }
                }
            }
        }
        let reading = |(at, means): (Millis, [Mean; 3])| {
            let [activity, sm_activity, memory_used_mib] = means.map(Mean::get);
            Reading { from: rfc3339(at, view.zone), activity, sm_activity, memory_used_mib, at }
        };
        let peak = rows().filter_map(|row| row.signals.peak(Signal::MemoryUsed)).max();
        let reported_total =
            |row: HourRow| Some(row.signals.mean(Signal::MemoryUsed)? + row.signals.mean(Signal::MemoryFree)?);
        Self {
            activity: whole[0].get(),
            sm_activity: whole[1].get(),
            memory_peak_mib: peak.map(|peak| Signal::MemoryUsed.decode(peak.into())),
            memory_total_mib: rows().find_map(reported_total).or(listed_memory(view, holdings[0])).map(f64::round),
            readings: starts.into_iter().zip(steps).map(reading).collect(),
        }
    }
}

fn listed_memory(view: &View, id: HoldingId) -> Option<f64> {
    let record = &view.ledger.cards[id.card];
    let is_whole = view.ledger.holding(id).instance.is_none() && record.size == Share::WHOLE;
    let model = record.model.as_ref().filter(|_| is_whole)?;
    Some(model.usable_gib.or(model.memory_gb)? * 1_024.0)
}
