//! Chooses the instances that meet each workload's rate within its latency.

use std::collections::BTreeMap;

use gputhrift_model::plan::{Mode, WHOLE, Workload};
use gputhrift_model::words::quantity;

use super::candidate::{Candidate, rounded_up};
use super::demand::{Demand, Item};
use super::lp::{Budget, Column};
use super::program::{Program, Role};
use super::supply::Supply;

/// The most compute slices that are searched exactly. The rest of a larger rate goes to the most efficient profile.
const MOST_SLICES: usize = 700;
const MOST_INSTANCES: f64 = 1e6;

/// A workload's best measurement on one slot.
#[derive(Clone, Copy)]
struct Point {
    row: usize,
    slot: usize,
    rate: f64,
    /// Compute and memory.
    slices: (usize, usize),
}

struct Service {
    workload: usize,
    rate: f64,
    points: Vec<Point>,
    /// Each as a count for every point. None takes both more compute and more memory than another.
    covers: Vec<Vec<u32>>,
    /// No other cover takes less of both.
    is_exhaustive: bool,
}

/// The instances, and how few cards any choice could take.
pub fn choose(supply: &Supply, budget: &Budget) -> (Demand, f64) {
    let mut demand = Demand::default();
    let mut rows: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    supply
        .brief
        .throughput
        .iter()
        .enumerate()
        .for_each(|(row, one)| rows.entry(&one.workload).or_default().push(row));
    let mut services = Vec::new();
    for (index, workload) in supply.brief.workloads.iter().enumerate() {
        match service(index, workload, rows.get(workload.name.as_str()).map_or(&[], Vec::as_slice), supply) {
            Ok(service) => services.push(service),
            Err(reason) => demand.misfits.push((index, reason)),
        }
    }
    let mut counts: Vec<Vec<u32>> = services.iter().map(|service| service.leanest(supply).clone()).collect();
    let mut bound = 0.0;
    // Covers make a small program that finds the plan. Free counts make a loose one that proves it, or improves it.
    for by_covers in [true, false] {
        let (mut program, start) = formulate(&services, &counts, by_covers, supply, budget);
        let Some(relaxed) = program.lp.relax(budget) else { break };
        let least = rounded_up(relaxed.objective);
        let mut values = start;
        if program.lp.objective(&values) > least {
            program.lp.confine_objective(1.0, least);
            let searched = program.lp.search(values, 0.0, budget);
            values = searched.values;
            bound = if by_covers { bound } else { rounded_up(searched.bound) };
        }
        bound = if by_covers { bound } else { bound.max(least) };
        let first =
            program.roles.iter().position(|role| matches!(role, Role::Helper)).unwrap_or(values.len());
        let mut chosen = values[first..].iter().map(|value| value.round() as u32);
        for (service, counts) in services.iter().zip(&mut counts) {
            let own: Vec<u32> =
                chosen.by_ref().take(if by_covers { service.covers.len() } else { counts.len() }).collect();
            let cover = own.iter().position(|&taken| taken > 0).filter(|_| by_covers);
            let new = cover.map_or(own, |cover| service.covers[cover].clone());
            if service.is_met_by(&new) {
                *counts = service.trimmed(new);
            }
        }
    }
    add_instances(&mut demand, &services, &counts, supply);
    (demand, bound)
}

fn add_instances(demand: &mut Demand, services: &[Service], counts: &[Vec<u32>], supply: &Supply) {
    for (service, counts) in services.iter().zip(counts) {
        for (point, &count) in service.points.iter().zip(counts).filter(|&(_, &count)| count > 0) {
            let kind = demand.kind(1, vec![point.slot]);
            demand.items.push(Item {
                workloads: vec![(service.workload, count)],
                count,
                kind,
                needs: Vec::new(),
                class: supply.brief.workloads[service.workload].class,
                measurement: Some(point.row),
            });
        }
    }
}

/// The program, and its values for the counts so far. `supply` has one pool, without a limit.
fn formulate(
    services: &[Service],
    counts: &[Vec<u32>],
    by_covers: bool,
    supply: &Supply,
    budget: &Budget,
) -> (Program, Vec<f64>) {
    let mut so_far = Demand::default();
    add_instances(&mut so_far, services, counts, supply);
    let packing = Program::new(supply, &so_far, Vec::new(), false);
    let mut program = Program::of_cards(supply, counts.iter().flatten().map(|&count| f64::from(count)).sum());
    let mut start = Candidate::solve(packing, 0.0, supply, &so_far, budget).values;
    start.truncate(program.roles.len());
    for (service, counts) in services.iter().zip(counts) {
        if by_covers {
            let row = program.lp.row(1.0);
            for cover in &service.covers {
                let slots = service.points.iter().zip(cover).filter(|&(_, &count)| count > 0);
                let entries =
                    slots.map(|(point, &count)| (point.slot, -f64::from(count))).chain([(row, 1.0)]);
                program.add(Column::integer(entries.collect(), 1.0), Role::Helper);
                start.push(f64::from(cover == counts));
            }
            continue;
        }
        let row = program.lp.row(1.0);
        let weights = [(1, 0), (0, 1), (1, 1)].into_iter().filter(|_| service.is_exhaustive);
        let cuts: Vec<((usize, usize), usize)> = weights
            .map(|(compute, memory)| {
                let taken = service.covers.iter().map(|cover| service.slices(cover));
                let least = taken.map(|slices| compute * slices.0 + memory * slices.1).min().unwrap_or(0);
                ((compute, memory), program.lp.row(least as f64))
            })
            .collect();
        for (point, &count) in service.points.iter().zip(counts) {
            let mut entries = vec![(point.slot, -1.0), (row, (point.rate / service.rate).min(1.0))];
            entries.extend(
                cuts.iter().map(|&(by, row)| (row, (by.0 * point.slices.0 + by.1 * point.slices.1) as f64)),
            );
            program.add(Column::integer(entries, (service.rate / point.rate).ceil()), Role::Helper);
            start.push(count.into());
        }
    }
    (program, start)
}

fn service(index: usize, workload: &Workload, rows: &[usize], supply: &Supply) -> Result<Service, String> {
    let (brief, card) = (supply.brief, &supply.brief.card_types[0]);
    let target = workload.target.ok_or("it has no rate")?;
    let usable = rows.iter().filter_map(|&row| {
        let name = &brief.throughput[row].profile;
        let profile = card
            .profiles
            .iter()
            .position(|profile| profile.name == *name && brief.modes.contains(&Mode::Mig));
        let slices = profile.map_or((card.compute_slices.max(1), card.memory_slices.max(1)), |profile| {
            (card.profiles[profile].compute_slices, card.profiles[profile].memory_slices)
        });
        let (slot, slices) = (supply.slot(0, profile), (slices.0 as usize, slices.1 as usize));
        (profile.is_some() || name == WHOLE).then_some(Point {
            row,
            slot,
            rate: brief.throughput[row].rate,
            slices,
        })
    });
    let latency = |point: &Point| brief.throughput[point.row].latency_ms;
    let fastest = usable.clone().map(|point| latency(&point)).reduce(f64::min);
    let fastest = fastest.ok_or("the throughput table has no row for it on a profile that may be used")?;
    let mut points: Vec<Point> =
        usable.filter(|point| latency(point) <= target.latency_ms && point.rate > 0.0).collect();
    points.sort_by(|a, b| {
        (a.slot, b.rate, latency(a))
            .partial_cmp(&(b.slot, a.rate, latency(b)))
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    points.dedup_by_key(|point| point.slot);
    let efficiency = |&at: &usize| points[at].rate / points[at].slices.0 as f64;
    let Some(best) = (0..points.len()).max_by(|a, b| efficiency(a).total_cmp(&efficiency(b))) else {
        return Err(format!(
            "its best measured latency is {} ms, against {}",
            quantity(fastest),
            quantity(target.latency_ms)
        ));
    };
    let rate = target.rate * (1.0 + brief.headroom);
    let needed = (rate / points[best].rate).ceil();
    if needed > MOST_INSTANCES {
        return Err("its rate would take more than a million instances; check its unit".to_owned());
    }
    let in_bulk = (needed as usize).saturating_sub(MOST_SLICES / points[best].slices.0);
    let mut covers = pareto_covers(&points, rate - in_bulk as f64 * points[best].rate);
    covers.iter_mut().for_each(|cover| cover[best] += in_bulk as u32);
    Ok(Service { workload: index, rate, points, covers, is_exhaustive: in_bulk == 0 })
}

/// Dynamic programming over slices of compute, keeping for each amount of memory the highest rate.
fn pareto_covers(points: &[Point], rate: f64) -> Vec<Vec<u32>> {
    #[derive(Clone)]
    struct Partial {
        rate: f64,
        counts: Vec<u32>,
    }
    let mut covers = Vec::new();
    let mut least_memory = usize::MAX;
    let mut open = BTreeMap::from([((0, 0), Partial { rate: 0.0, counts: vec![0; points.len()] })]);
    // By memory: the highest rate reached with less compute.
    let mut reached: BTreeMap<usize, f64> = BTreeMap::new();
    while let Some(((compute, memory), partial)) = open.pop_first() {
        if memory >= least_memory
            || reached.range(..=memory).next_back().is_some_and(|(_, &best)| best >= partial.rate)
        {
            continue;
        }
        let beaten: Vec<usize> = reached
            .range(memory..)
            .take_while(|(_, best)| **best <= partial.rate)
            .map(|(&at, _)| at)
            .collect();
        beaten.iter().for_each(|at| _ = reached.remove(at));
        reached.insert(memory, partial.rate);
        if partial.rate >= rate * (1.0 - 1e-12) && compute > 0 {
            least_memory = memory;
            covers.push(partial.counts);
            continue;
        }
        for (position, point) in points.iter().enumerate() {
            let (key, rate) =
                ((compute + point.slices.0, memory + point.slices.1), partial.rate + point.rate);
            if open.get(&key).is_none_or(|known| known.rate < rate) {
                let mut counts = partial.counts.clone();
                counts[position] += 1;
                open.insert(key, Partial { rate, counts });
            }
        }
    }
    covers
}

impl Service {
    fn slices(&self, cover: &[u32]) -> (usize, usize) {
        let parts = self.points.iter().zip(cover).map(|(point, &count)| (point.slices, count as usize));
        parts.fold((0, 0), |all, (slices, count)| (all.0 + slices.0 * count, all.1 + slices.1 * count))
    }

    fn leanest(&self, supply: &Supply) -> &Vec<u32> {
        let card = &supply.brief.card_types[0];
        let size = |cover: &&Vec<u32>| {
            let (compute, memory) = self.slices(cover);
            (compute * card.memory_slices as usize).max(memory * card.compute_slices as usize)
        };
        self.covers.iter().min_by_key(size).unwrap_or(&self.covers[0])
    }

    fn is_met_by(&self, counts: &[u32]) -> bool {
        let rates = self.points.iter().zip(counts).map(|(point, &count)| point.rate * f64::from(count));
        counts.len() == self.points.len() && rates.sum::<f64>() >= self.rate * (1.0 - 1e-12)
    }

    /// Without instances that the rate does not need, which cost the program nothing on a card with room.
    fn trimmed(&self, mut counts: Vec<u32>) -> Vec<u32> {
        for position in (0..counts.len()).rev() {
            while counts[position] > 0 {
                counts[position] -= 1;
                if !self.is_met_by(&counts) {
                    counts[position] += 1;
                    break;
                }
            }
        }
        counts
    }
}
