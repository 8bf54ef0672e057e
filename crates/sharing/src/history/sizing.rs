//! Chooses the replicas that a pool has places for: all that run now, and as many more as the history needs.

use std::collections::HashSet;

use gputhrift_model::plan::{Class, Objective, Plan, PlanInput, Unplaced, Workload};
use gputhrift_model::time::Millis;

use super::pool::Pool;
use super::{PoolReplay, WorkloadHistory, peak, replay};
use crate::SharingSettings;
use crate::need::{Need, footprint};
use crate::readiness::{placed_replicas, running_without_place};
use crate::solver::{Solution, SolverOptions, solve};

const MOST_ROUNDS: usize = 12;

pub struct SizedPool {
    /// With the replicas that should have a place.
    pub input: PlanInput,
    /// Its bounds hold for every plan that places the work that runs now, however the other replicas are chosen.
    pub solution: Solution,
    pub replay: PoolReplay,
}

/// Plans for the work that runs now, and for the busiest moment. Then it gives more to what a replay slows, and
/// places to what it turns away, until both are within the settings. `empty` is the input without workloads.
pub fn size(
    history: &WorkloadHistory,
    empty: &PlanInput,
    settings: &SharingSettings,
    options: SolverOptions,
) -> SizedPool {
    let mut sizing = Sizing::new(history.clone(), empty);
    let mut least = None;
    let mut round = 1;
    loop {
        let (input, mut solution) = sizing.solve(options);
        let least = least.get_or_insert_with(|| solution.clone());
        let pool = Pool::new(&sizing.history, &input, &solution.plan);
        let replay = replay::replay(&sizing.history, pool.clone(), settings.switch_overhead);
        let mut turned_away = replay::turned_away(&sizing.history, pool.clone());
        // What found the fleet full would only be asked for again.
        let unplaced = unplaced_names(&solution.plan);
        turned_away.retain(|&run| !unplaced.contains(history.workloads[history.runs[run].workload].name.as_str()));
        let mut wanted = Vec::new();
        if round == 1 {
            let all: Vec<usize> = (0..history.runs.len()).collect();
            wanted = sizing.wanted_places(&turned_away, &pool, sizing.busiest_moment(&all));
        }
        let is_enough = replay.waiting_share <= settings.max_wait && replay.runs_without_place == 0;
        let mut spares = input.workloads.iter().filter(|one| one.is_spare);
        let is_fleet_full = spares.any(|spare| unplaced.contains(spare.name.as_str()));
        if wanted.is_empty() && !is_enough && !is_fleet_full {
            turned_away.retain(|&run| min_gpus(&history.workloads[history.runs[run].workload], empty) > 0.0);
            wanted = sizing.wanted_places(&turned_away, &pool, sizing.busiest_moment(&turned_away));
        }
        let has_more_places = !wanted.is_empty();
        sizing.added.extend(wanted);
        // Until the busiest moment has its places, work is slowed by places that it only borrows.
        let is_settled = round > 1 || !has_more_places;
        let may_grow = is_settled && !crowds_out_running_work(&input, &solution);
        let has_grown = may_grow && sizing.history.raise_needs(&replay.slowdowns, settings.max_slowdown);
        if !has_more_places && !has_grown || round == MOST_ROUNDS {
            take_bounds(&mut solution, least, input.objective);
            return SizedPool { input, solution, replay };
        }
        round += 1;
    }
}

fn unplaced_names(plan: &Plan) -> HashSet<&str> {
    plan.unplaced.iter().map(|one| one.name.as_str()).collect()
}

/// The choice of replicas is a heuristic, so only the bounds of the work that runs now are proven.
fn take_bounds(solution: &mut Solution, least: &Solution, objective: Objective) {
    solution.plan.lower_bound = least.plan.lower_bound.min(solution.plan.gpus);
    solution.cost_bound = least.cost_bound.zip(solution.cost).map(|(bound, cost)| bound.min(cost));
    let costs_no_more = !solution.costs_more_than(least, objective);
    solution.plan.optimal = least.plan.optimal && costs_no_more && solution.plan.unplaced.is_empty();
}

struct Sizing<'a> {
    history: WorkloadHistory,
    empty: &'a PlanInput,
    /// By workload.
    running: Vec<u32>,
    /// Beyond the replicas that run now, in the order that they were added.
    added: Vec<Addition>,
}

#[derive(Clone, Copy)]
enum Addition {
    /// Of this workload.
    Replica(usize),
    /// The GPUs that a job on several lacks, when the rest are places of workloads that ran at other times.
    Spare { workload: usize, gpus: u32 },
}

impl<'a> Sizing<'a> {
    fn new(history: WorkloadHistory, empty: &'a PlanInput) -> Self {
        let mut times = vec![Vec::new(); history.workloads.len()];
        for run in history.runs.iter().filter(|run| run.is_running) {
            times[run.workload].push((run.time, 1.0));
        }
        // A pod that was replaced a moment ago still looks as if it runs, but it never ran beside its successor.
        let running = times.into_iter().map(|times| peak(times.into_iter()).0.round() as u32).collect();
        Self { history, empty, running, added: Vec::new() }
    }

    /// By workload, with the first `added` of the added ones.
    fn replicas(&self, added: usize) -> Vec<u32> {
        let mut replicas = self.running.clone();
        for addition in &self.added[..added] {
            if let Addition::Replica(workload) = *addition {
                replicas[workload] += 1;
            }
        }
        replicas
    }

    fn input(&self, added: usize) -> PlanInput {
        let mut workloads = Vec::new();
        for (index, replicas) in self.replicas(added).into_iter().enumerate() {
            if replicas > 0 {
                let running = Some(self.running[index]);
                workloads.push(Workload { replicas, running, ..self.history.workloads[index].clone() });
            }
        }
        let mut number = 0;
        for addition in &self.added[..added] {
            if let Addition::Spare { workload, gpus } = *addition {
                let job = &self.history.workloads[workload];
                number += 1;
                let name = format!("spare {number} for {}", job.name);
                // All of the compute and the strictest class keep the GPUs whole.
                let (class, compute) = (Class::Training, 1.0);
                workloads.push(Workload { name, class, compute, gpus, replicas: 1, is_spare: true, ..job.clone() });
            }
        }
        PlanInput { workloads, ..self.empty.clone() }
    }

    /// In a full fleet, the added replicas give way to those that run now, and are listed as unplaced.
    fn solve(&self, options: SolverOptions) -> (PlanInput, Solution) {
        let input = self.input(self.added.len());
        let mut kept = self.added.len();
        let mut solution = solve(&input, options);
        let mut step = 1;
        while kept > 0 && !self.empty.nodes.is_empty() && crowds_out_running_work(&input, &solution) {
            kept = kept.saturating_sub(step);
            step *= 2;
            solution = solve(&self.input(kept), options);
        }
        if kept < self.added.len() {
            let placed = placed_replicas(&input, &solution.plan.layout);
            let unplaced = unplaced_names(&solution.plan);
            let mut crowded_out = Vec::new();
            for workload in &input.workloads {
                let is_listed = unplaced.contains(workload.name.as_str());
                if !is_listed && placed[workload.name.as_str()] < workload.replicas {
                    let reason = "the fleet has no room for its past runs beside the work that runs now";
                    crowded_out.push(Unplaced { name: workload.name.clone(), reason: reason.to_owned() });
                }
            }
            solution.plan.unplaced.extend(crowded_out);
        }
        (input, solution)
    }

    /// When these runs together need the most GPUs.
    fn busiest_moment(&self, runs: &[usize]) -> Millis {
        let sizes: Vec<f64> = self.history.workloads.iter().map(|one| min_gpus(one, self.empty)).collect();
        let runs = runs.iter().map(|&run| &self.history.runs[run]);
        peak(runs.map(|run| (run.time, sizes[run.workload]))).1
    }

    /// What makes room for the runs that were turned away at a moment. No workload gets more replicas than it had
    /// at that moment.
    fn wanted_places(&self, turned_away: &[usize], pool: &Pool, at: Millis) -> Vec<Addition> {
        let (runs, workloads) = (&self.history.runs, &self.history.workloads);
        let mut pool = replay::pool_at(&self.history, pool.clone(), at);
        let mut without_place: Vec<i64> =
            self.replicas(self.added.len()).into_iter().map(|own| -i64::from(own)).collect();
        for run in runs.iter().filter(|run| run.time.contains(at)) {
            without_place[run.workload] += 1;
        }
        let mut wanted = Vec::new();
        let mut borrowed = 0.0;
        for run in turned_away.iter().map(|&run| &runs[run]).filter(|run| run.time.contains(at)) {
            let (workload, gpus) = (run.workload, workloads[run.workload].gpus);
            if pool.take(workload).is_some() {
                continue;
            }
            let free = if gpus > 1 { pool.take_free_gpus(workload) } else { 0 };
            if free == 0 && without_place[workload] > 0 {
                wanted.push(Addition::Replica(workload));
            } else if gpus > 1 {
                wanted.push(Addition::Spare { workload, gpus: gpus - free });
            } else {
                borrowed += min_gpus(&workloads[workload], self.empty);
            }
            without_place[workload] -= 1;
        }
        // A workload with enough places was turned away because others had taken them, so those get their own.
        for (workload, missing) in without_place.into_iter().enumerate().filter(|&(_, missing)| missing > 0) {
            let size = min_gpus(&workloads[workload], self.empty);
            for _ in 0..missing {
                if size > 0.0 && borrowed > 1e-9 {
                    let gpus = borrowed.ceil() as u32;
                    let is_too_large = gpus < workloads[workload].gpus;
                    wanted.push(if is_too_large {
                        Addition::Spare { workload, gpus }
                    } else {
                        Addition::Replica(workload)
                    });
                    borrowed -= size;
                }
            }
        }
        wanted
    }
}

/// Work that fits no GPU does not count, since no room would help it.
fn crowds_out_running_work(input: &PlanInput, solution: &Solution) -> bool {
    running_without_place(input, &solution.plan).into_iter().any(|one| min_gpus(one, input) > 0.0)
}

/// Alone, and 0 if it fits no GPU.
fn min_gpus(workload: &Workload, input: &PlanInput) -> f64 {
    let on_cards = input.card_types.iter().filter_map(|card| {
        let need = Need::on(workload, card, input.headroom)?;
        let fitting = card.profiles.iter().filter(|profile| workload.gpus == 1 && need.fits(profile, card));
        Some(fitting.map(|profile| footprint(profile, card)).fold(f64::from(workload.gpus), f64::min))
    });
    on_cards.reduce(f64::min).unwrap_or(0.0)
}
