//! The CPUs and memory that runs hold on each node, and that they usually ask for with one GPU.

use std::collections::{BTreeMap, HashMap};

use gputhrift_model::roster::{CpuRun, Demand, Resources};
use gputhrift_model::telemetry::clusters_agree;
use gputhrift_model::time::{Interval, IntervalSet};
use gputhrift_model::units::{GpuTime, Share};
use rayon::prelude::*;

use crate::pools::Pool;
use crate::rows::{Allocation, HoldingId, Ledger};

impl Allocation {
    /// What it holds on all of its nodes together. Only a scheduler knows this.
    pub fn resources(&self) -> Resources {
        self.scheduler.as_ref().map(|record| record.resources).unwrap_or_default()
    }
}

/// Rounds down, so that rounding never makes a node seem too small for work that fits it exactly.
fn scaled(resources: Resources, part: i128, whole: i128) -> Resources {
    let scale = |amount: u64| (i128::from(amount).saturating_mul(part) / whole.max(1)).try_into().unwrap_or(u64::MAX);
    Resources { millicpus: resources.millicpus.map(scale), memory_mib: resources.memory_mib.map(scale) }
}

fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

impl Ledger {
    /// When in the window any of these holdings was held.
    fn held_times(&self, holdings: &[HoldingId]) -> IntervalSet {
        holdings.iter().flat_map(|&id| &self.holding(id).shares).map(|&(time, _)| time).collect()
    }

    fn gpu_time(&self, holdings: &[HoldingId]) -> GpuTime {
        holdings.iter().flat_map(|&id| &self.holding(id).shares).map(|&(time, share)| share.over(time.length())).sum()
    }
}

/// Finds what runs hold on one node at a time. Schedulers give only a run's total, so a run with GPUs is divided among
/// its nodes as its GPUs are, and any other run evenly.
pub(crate) struct NodeRequests<'a> {
    ledger: &'a Ledger,
    /// For each allocation, its GPU time on all nodes. `None` if its request is unknown.
    gpu_times: Vec<Option<GpuTime>>,
    cpu_runs: HashMap<&'a str, Vec<&'a CpuRun>>,
}

impl<'a> NodeRequests<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        let gpu_time = |allocation: &Allocation| {
            (!allocation.resources().is_unknown()).then(|| ledger.gpu_time(&allocation.holdings))
        };
        let mut cpu_runs: HashMap<&str, Vec<&CpuRun>> = HashMap::new();
        for run in &ledger.cpu_runs {
            for node in &run.nodes {
                cpu_runs.entry(node).or_default().push(run);
            }
        }
        Self { ledger, gpu_times: ledger.allocations.par_iter().map(gpu_time).collect(), cpu_runs }
    }

    /// The median request of each pool's runs, for one whole GPU. A pool in which no request is known is left out.
    pub fn medians(&self) -> BTreeMap<Pool<'a>, Resources> {
        let ledger = self.ledger;
        let mut numbers: BTreeMap<Pool, usize> = BTreeMap::new();
        let mut pool_of_card = Vec::with_capacity(ledger.cards.len());
        for record in &ledger.cards {
            let next = numbers.len();
            pool_of_card.push(*numbers.entry(ledger.pool_of(record)).or_insert(next));
        }
        let mut requests: Vec<Vec<Resources>> = vec![Vec::new(); numbers.len()];
        for (allocation, gpu_time) in ledger.allocations.iter().zip(&self.gpu_times) {
            let Some(gpu_time) = gpu_time.filter(|&time| time != GpuTime::ZERO) else { continue };
            let length = ledger.held_times(&allocation.holdings).length();
            let per_gpu = scaled(allocation.resources(), Share::WHOLE.over(length).0, gpu_time.0);
            let mut pools: Vec<usize> = allocation.holdings.iter().map(|id| pool_of_card[id.card]).collect();
            pools.sort_unstable();
            pools.dedup();
            for pool in pools {
                requests[pool].push(per_gpu);
            }
        }
        let usual = |all: &[Resources]| Resources {
            millicpus: median(all.iter().filter_map(|request| request.millicpus)),
            memory_mib: median(all.iter().filter_map(|request| request.memory_mib)),
        };
        let medians = numbers.into_iter().map(|(pool, number)| (pool, usual(&requests[number])));
        medians.filter(|(_, request)| !request.is_unknown()).collect()
    }

    /// `cards` are the node's GPUs.
    pub fn on(&self, cards: &[usize]) -> Vec<(Interval, Resources)> {
        let ledger = self.ledger;
        let allocation = |id: &HoldingId| ledger.holding(*id).allocation;
        let of_card =
            |&card: &usize| (0..ledger.cards[card].holdings.len()).map(move |holding| HoldingId { card, holding });
        let mut holdings: Vec<HoldingId> = cards.iter().flat_map(of_card).collect();
        holdings.sort_by_key(allocation);
        let mut requests = Vec::new();
        for ids in holdings.chunk_by(|a, b| allocation(a) == allocation(b)) {
            let number = allocation(&ids[0]);
            let Some(whole) = self.gpu_times[number] else { continue };
            let own = scaled(ledger.allocations[number].resources(), ledger.gpu_time(ids).0, whole.0);
            requests.extend(ledger.held_times(ids).iter().map(|time| (time, own)));
        }
        let card = &ledger.cards[cards[0]].card;
        for run in self.cpu_runs.get(card.node.as_str()).into_iter().flatten() {
            if clusters_agree(&card.cluster, &run.cluster) {
                requests.push((run.time(), scaled(run.resources, 1, run.nodes.len() as i128)));
            }
        }
        requests
    }
}
