//! The GPUs of each job side by side, hour by hour.

use gputhrift_ledger::{HoldingId, HourRow, State};
use gputhrift_model::plan::Class;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{self, MINUTE, Millis};

use crate::{LeverContext, Workload};

/// The means of a shorter time, such as the start of a job, are not typical.
const SHORTEST: Millis = 20 * MINUTE;

/// One GPU of a job in one hour in which it worked.
#[derive(Clone, Copy)]
pub struct Rank {
    pub id: HoldingId,
    pub slot: Millis,
    pub hours: f64,
    pub activity: f64,
    pub sm_activity: Option<f64>,
    pub tensor: Option<f64>,
    pub clock_mhz: Option<f64>,
    pub celsius: Option<f64>,
    pub peak_celsius: Option<i32>,
    /// Every throttle reason that was set.
    pub slowdown_flags: i32,
    pub power_limit_mw: Option<i32>,
}

impl Rank {
    pub fn new(id: HoldingId, row: &HourRow, power_limit_mw: Option<i32>) -> Self {
        let signals = &row.signals;
        let activities = [Signal::Engine, Signal::Utilization].into_iter().filter_map(|signal| signals.mean(signal));
        Self {
            id,
            slot: row.slot,
            hours: time::hours(row.states[State::Working as usize].into()),
            activity: activities.fold(0.0, f64::max),
            sm_activity: signals.mean(Signal::SmActive),
            tensor: signals.mean(Signal::Tensor),
            clock_mhz: signals.mean(Signal::SmClock),
            celsius: signals.mean(Signal::Temperature),
            peak_celsius: signals.peak(Signal::Temperature),
            slowdown_flags: signals.peak(Signal::Throttling).unwrap_or(0),
            power_limit_mw,
        }
    }

    pub fn name(&self, context: &LeverContext) -> String {
        context.view.ledger.device_name(self.id)
    }
}

/// The GPUs that worked on one job in one hour.
pub struct JobHour {
    pub workload: usize,
    pub ranks: Vec<Rank>,
}

impl JobHour {
    pub fn gpu_hours(&self) -> f64 {
        self.ranks.iter().map(|rank| rank.hours).sum()
    }
}

/// The pods of a training are the ranks of one job. The replicas of a service and the tasks of an array are not.
pub fn pods_are_ranks(workload: &Workload) -> bool {
    workload.is(Class::Training) && !workload.allocation.owner.kind.properties().has_job_arrays
}

pub fn job_hours(context: &LeverContext, index: usize, workload: &Workload) -> Vec<JobHour> {
    let is_one_job = pods_are_ranks(workload);
    let mut ranks = Vec::new();
    for run in &workload.runs {
        let job = if is_one_job { 0 } else { run.number };
        for &id in run.holdings.iter() {
            let worked = context.view.rows_with_hours(id).filter(|(row, _)| {
                let working = row.states[State::Working as usize];
                Millis::from(working) >= SHORTEST && working == row.states.iter().sum::<u32>()
            });
            ranks.extend(worked.map(|(row, hour)| ((job, row.slot), Rank::new(id, &row, hour.power_limit_mw))));
        }
    }
    ranks.sort_by_key(|&(key, _)| key);
    let hours = ranks.chunk_by(|a, b| a.0 == b.0);
    hours.map(|ranks| JobHour { workload: index, ranks: ranks.iter().map(|&(_, rank)| rank).collect() }).collect()
}
