//! The waiting and the slowdown that a pool would have caused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};

use gputhrift_model::calibration::{sm_slowdown, time_slicing_slowdown};
use gputhrift_model::plan::{Mode, OffPeak};
use gputhrift_model::time::{MINUTE, Millis};
use schemars::JsonSchema;
use serde::Serialize;

use super::pool::{Alone, Place, Pool};
use super::{GRAIN, WorkloadHistory};
use crate::need::Need;

/// How far down the queue a freed place is offered, as a backfilling scheduler limits it.
const BACKFILL_DEPTH: usize = 100;

/// What would have happened if the recorded work had run on the planned layout.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct PoolReplay {
    /// The number of recorded runs.
    pub runs: usize,
    /// The number of runs that would have waited for a slot.
    pub runs_that_wait: usize,
    /// The number of runs for which the plan has no slot of the right size.
    pub runs_without_place: usize,
    /// The total waiting time as a fraction of the total running time.
    pub waiting_share: f64,
    /// The longest wait of any run, in minutes.
    pub longest_wait_minutes: f64,
    /// How many times as long the work would have taken, based on five-minute means of activity. 1 means no slowdown.
    pub mean_slowdown: f64,
    /// The highest slowdown of any workload.
    pub worst_slowdown: f64,
    /// The workload with the highest slowdown. Null if none is slowed.
    pub slowest: Option<String>,
    /// The workloads that have no reserved slot, and use a free one when they run.
    pub off_peak: Vec<OffPeak>,
    /// By workload.
    #[serde(skip)]
    pub(super) slowdowns: Vec<f64>,
}

/// By run: when and where it starts.
fn schedule(history: &WorkloadHistory, pool: &mut Pool, may_wait: bool) -> Vec<Option<(Millis, Place)>> {
    let runs = &history.runs;
    let mut arrivals: Vec<usize> = (0..runs.len()).filter(|&run| pool.suits(runs[run].workload)).collect();
    arrivals.sort_by_key(|&run| (runs[run].time.start, !pool.is_planned[runs[run].workload]));
    let mut arrivals = arrivals.into_iter().peekable();
    let mut started = vec![None; runs.len()];
    let mut ends: BinaryHeap<Reverse<(Millis, usize, Place)>> = BinaryHeap::new();
    let mut queue = VecDeque::new();
    loop {
        let next_end = ends.peek().map(|end| end.0.0);
        let Some(now) = arrivals.peek().map(|&run| runs[run].time.start).into_iter().chain(next_end).min() else {
            return started;
        };
        while let Some(&Reverse((_, run, place))) = ends.peek().filter(|end| end.0.0 == now) {
            pool.give_back(runs[run].workload, place);
            ends.pop();
        }
        let mut start = |run: usize| {
            let place = pool.take(runs[run].workload);
            started[run] = place.map(|place| (now, place));
            ends.extend(place.map(|place| Reverse((now + runs[run].time.length(), run, place))));
            place.is_some()
        };
        let mut passed_over = 0;
        while next_end == Some(now) && passed_over < queue.len().min(BACKFILL_DEPTH) {
            if start(queue[passed_over]) {
                queue.remove(passed_over);
            } else {
                passed_over += 1;
            }
        }
        while let Some(run) = arrivals.next_if(|&run| runs[run].time.start == now) {
            if !start(run) && may_wait {
                queue.push_back(run);
            }
        }
    }
}

/// The runs that find no place on arrival, if those are not kept waiting, so that one delay causes no others.
pub fn turned_away(history: &WorkloadHistory, mut pool: Pool) -> Vec<usize> {
    let started = schedule(history, &mut pool, false);
    (0..started.len()).filter(|&run| started[run].is_none()).collect()
}

/// The pool with the places that are taken at a moment, if no run is kept waiting.
pub fn pool_at<'a>(history: &WorkloadHistory, mut pool: Pool<'a>, at: Millis) -> Pool<'a> {
    let started = schedule(history, &mut pool, false);
    for (run, start) in history.runs.iter().zip(started) {
        if let Some((_, place)) = start.filter(|_| run.time.contains(at)) {
            pool.occupy(run.workload, place);
        }
    }
    pool
}

pub fn replay(history: &WorkloadHistory, mut pool: Pool, switch_overhead: f64) -> PoolReplay {
    let started = schedule(history, &mut pool, true);
    let placed = || history.runs.iter().zip(&started).filter_map(|(run, start)| Some((run, (*start)?)));
    let waits = || placed().map(|(run, (at, _))| at - run.time.start);
    let running: Millis = history.runs.iter().map(|run| run.time.length()).sum();
    let activity = |run: &'_ super::ReplicaRun, at: Millis, place: Place| {
        let card = match place {
            Place::Alone(kind) => pool.alone[kind].card,
            Place::Shared(card) => pool.shared[card].card,
        };
        let unit = gputhrift_model::plan::Workload { compute: 1.0, ..history.workloads[run.workload].clone() };
        let scale = Need::of(&unit, card, 0.0).compute;
        let first = at.div_euclid(GRAIN);
        let grains = run.activity.iter().map(|(grain, active)| (first + grain as i64, f64::from(active) * scale));
        grains.collect::<Vec<_>>()
    };
    // A run that ends inside a grain does not meet the one that takes its place there, but is taken to.
    let mut together: HashMap<(usize, i64), (f64, u32)> = HashMap::new();
    for (run, (at, place)) in placed() {
        let Place::Shared(card) = place else { continue };
        for (grain, active) in activity(run, at, place) {
            let sum = together.entry((card, grain)).or_default();
            *sum = (sum.0 + active, sum.1 + 1);
        }
    }
    // By workload: its work, and the time that the work takes. A plan must keep its limit, so it takes the high figure.
    let mut work = vec![(0.0, 0.0); history.workloads.len()];
    for (run, (at, place)) in placed() {
        for (grain, active) in activity(run, at, place) {
            let stretch = match place {
                Place::Alone(kind) => sm_slowdown(active / pool.alone[kind].share).high,
                Place::Shared(card) => {
                    let (load, sharers) = together[&(card, grain)];
                    let switches = sharers > 1 && pool.shared[card].mode != Mode::Mps;
                    if switches { time_slicing_slowdown(load, switch_overhead) } else { sm_slowdown(load).high }
                }
            };
            let sums = &mut work[run.workload];
            *sums = (sums.0 + active, sums.1 + active * stretch);
        }
    }
    let ratio = |&(work, time): &(f64, f64)| if work > 0.0 { time / work } else { 1.0 };
    let worst =
        work.iter().map(ratio).enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).filter(|worst| worst.1 > 1.0 + 1e-6);
    PoolReplay {
        runs: history.runs.len(),
        runs_that_wait: waits().filter(|&wait| wait > 0).count(),
        runs_without_place: history.runs.len() - placed().count(),
        waiting_share: waits().sum::<Millis>() as f64 / running.max(1) as f64,
        longest_wait_minutes: waits().max().unwrap_or(0) as f64 / MINUTE as f64,
        mean_slowdown: ratio(&work.iter().fold((0.0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1))),
        worst_slowdown: worst.map_or(1.0, |worst| worst.1),
        slowest: worst.map(|worst| history.workloads[worst.0].name.clone()),
        off_peak: off_peak(history, &pool, placed().map(|(run, (_, place))| (run.workload, place)).collect()),
        slowdowns: work.iter().map(ratio).collect(),
    }
}

/// `places` has one that each workload ran in.
fn off_peak(history: &WorkloadHistory, pool: &Pool, places: BTreeMap<usize, Place>) -> Vec<OffPeak> {
    let describe = |(workload, place): (usize, Place)| {
        let (card, mode, profile) = match place {
            Place::Shared(card) => (pool.shared[card].card, pool.shared[card].mode, None),
            Place::Alone(kind) => {
                let Alone { card, profile, .. } = pool.alone[kind];
                (card, profile.map_or(Mode::Whole, |_| Mode::Mig), profile.map(str::to_owned))
            }
        };
        let one = &history.workloads[workload];
        OffPeak {
            name: one.name.clone(),
            tenant: one.tenant.clone(),
            model: card.model.clone(),
            mode,
            profile,
            gpus: one.gpus,
        }
    };
    places.into_iter().filter(|&(workload, _)| !pool.is_planned[workload]).map(describe).collect()
}
