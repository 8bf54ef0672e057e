//! Sizes a pool for what ran at the same time, and replays what ran on it.

mod pool;
mod replay;

use std::collections::BTreeMap;

use gputhrift_model::plan::{Brief, Workload};
use gputhrift_model::settings::SharingSettings;
use gputhrift_model::time::{Interval, MINUTE, Millis};

pub use replay::Replay;

use self::pool::Pool;
use crate::need::{Need, footprint};
use crate::solver::{Options, Solved, solve};

/// The length of time that each of a run's activity figures is the mean of.
pub const GRAIN: Millis = 5 * MINUTE;
const MOST_ROUNDS: usize = 12;
const LEAST_DUTY: f64 = 0.02;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Their `replicas` do not count: the runs say how many there were.
    pub workloads: Vec<Workload>,
    pub runs: Vec<Run>,
}

/// One replica, from its start to its end.
#[derive(Clone, Debug)]
pub struct Run {
    pub workload: usize,
    pub time: Interval,
    /// For each [`GRAIN`] of the clock from the one that it starts in, in the unit of its workload's `compute`.
    pub activity: std::sync::Arc<[f32]>,
}

impl History {
    /// Work that is slowed too much had peaks above its percentile, or was active with the others. False if none
    /// can ask for more.
    fn ask_more(&mut self, slowdowns: &[f64], most: f64) -> bool {
        let mut peaks = vec![0.0_f32; self.workloads.len()];
        for run in self.runs.iter().filter(|run| slowdowns[run.workload] > most) {
            peaks[run.workload] = run.activity.iter().copied().fold(peaks[run.workload], f32::max);
        }
        let mut has_grown = false;
        for ((one, &slowdown), peak) in
            self.workloads.iter_mut().zip(slowdowns).zip(peaks).filter(|((_, slowdown), _)| **slowdown > most)
        {
            let before = (one.compute, one.duty);
            one.compute = one.compute.max(f64::from(peak.min(1.0)));
            one.duty = (one.duty.max(LEAST_DUTY) * slowdown.max(2.0)).min(1.0);
            has_grown |= before != (one.compute, one.duty);
        }
        has_grown
    }

    /// The workloads with the replicas that they had when most ran.
    pub fn at_its_busiest(&self) -> Vec<Workload> {
        let (_, at) = peak(self.runs.iter().map(|run| (run.time, 1.0)));
        let mut workloads: Vec<Workload> =
            self.workloads.iter().map(|one| Workload { replicas: 0, ..one.clone() }).collect();
        self.runs
            .iter()
            .filter(|run| run.time.contains(at))
            .for_each(|run| workloads[run.workload].replicas += 1);
        workloads
    }
}

pub struct SizedPool {
    /// With the replicas that were given a place.
    pub brief: Brief,
    pub solved: Solved,
    pub replay: Replay,
}

/// Plans for the busiest moment. Then it gives more to what a replay slows, and places to what it turns away, until
/// both are within the settings. `empty` is the brief without workloads.
pub fn size(history: &History, empty: &Brief, settings: &SharingSettings, options: Options) -> SizedPool {
    let mut history = history.clone();
    let mut replicas = vec![0; history.workloads.len()];
    let mut wanting: Vec<usize> = (0..history.runs.len()).collect();
    let mut round = 1;
    loop {
        let sizes: Vec<f64> = history.workloads.iter().map(|workload| least_cards(workload, empty)).collect();
        let runs = || wanting.iter().map(|&run| &history.runs[run]);
        let (_, at) = peak(runs().map(|run| (run.time, sizes[run.workload])));
        runs().filter(|run| run.time.contains(at)).for_each(|run| replicas[run.workload] += 1);
        let placed = history.workloads.iter().zip(&replicas).filter(|&(_, &replicas)| replicas > 0);
        let workloads = placed.map(|(one, &replicas)| Workload { replicas, ..one.clone() }).collect();
        let brief = Brief { workloads, ..empty.clone() };
        let solved = solve(&brief, options);
        let pool = Pool::new(&history, &brief, &solved.plan);
        let replay = replay::replay(&history, pool.clone(), settings.switch_overhead);
        wanting = replay::turned_away(&history, pool);
        let is_enough = replay.waiting_share <= settings.max_wait && replay.runs_without_place == 0;
        // What fits no card, or found the fleet full, would only be asked for again.
        wanting.retain(|&run| {
            let workload = history.runs[run].workload;
            !is_enough
                && sizes[workload] > 0.0
                && solved.plan.unplaced.iter().all(|one| one.name != history.workloads[workload].name)
        });
        let has_grown =
            solved.plan.unplaced.is_empty() && history.ask_more(&replay.slowdowns, settings.max_slowdown);
        if wanting.is_empty() && !has_grown || round == MOST_ROUNDS {
            return SizedPool { brief, solved, replay };
        }
        round += 1;
    }
}

/// The highest sum of what is present together, and the first moment of it.
pub fn peak(parts: impl Iterator<Item = (Interval, f64)>) -> (f64, Millis) {
    let mut changes: BTreeMap<Millis, f64> = BTreeMap::new();
    for (time, size) in parts {
        *changes.entry(time.start).or_default() += size;
        *changes.entry(time.end).or_default() -= size;
    }
    let mut best = (0.0, changes.keys().next().copied().unwrap_or(0));
    let mut sum = 0.0;
    for (at, change) in changes {
        sum += change;
        if sum > best.0 + 1e-6 {
            best = (sum, at);
        }
    }
    best
}

/// Alone, and 0 if it fits no card.
fn least_cards(workload: &Workload, brief: &Brief) -> f64 {
    let on_cards = brief.card_types.iter().filter_map(|card| {
        let need = Need::on(workload, card, brief.headroom)?;
        let fitting = card.profiles.iter().filter(|profile| workload.gpus == 1 && need.fits(profile, card));
        Some(fitting.map(|profile| footprint(profile, card)).fold(f64::from(workload.gpus), f64::min))
    });
    on_cards.reduce(f64::min).unwrap_or(0.0)
}
