//! The recorded waits of the work that a view keeps.

use std::collections::BTreeMap;

use gputhrift_billing::View;
use gputhrift_ledger::{Allocation, Calendar};
use gputhrift_model::roster::WaitReason;
use gputhrift_model::time;
use gputhrift_replay::GPU;
use gputhrift_replay::queue::Request;
use schemars::JsonSchema;
use serde::Serialize;

use crate::history::History;
use crate::waits::{SUBMIT_TIMES, Sample, Status, WaitSum, Waits};

/// The largest job of each size class, and the class's name.
const SIZES: [(f64, &str); 7] = [
    (0.999, "Less than 1 GPU"),
    (1.0, "1 GPU"),
    (4.0, "2 to 4 GPUs"),
    (8.0, "5 to 8 GPUs"),
    (64.0, "9 to 64 GPUs"),
    (512.0, "65 to 512 GPUs"),
    (f64::INFINITY, "Over 512 GPUs"),
];

/// How long work waited for GPUs, and whether GPUs were free then.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Demand {
    pub status: Status,
    /// The missing data. Each entry completes the sentence "Waits need …".
    pub needs: Vec<String>,
    #[serde(flatten)]
    pub waits: Waits,
    /// Why work waited beside free GPUs, the largest share first. They add up to `wait_beside_free_share`.
    pub reasons: Vec<ReasonShare>,
    /// By the pool in which each run started, the most pending GPU-hours first.
    pub by_pool: Vec<NamedWaits>,
    /// The smallest jobs first.
    pub by_size: Vec<NamedWaits>,
    /// The most pending GPU-hours first.
    pub by_tenant: Vec<NamedWaits>,
    /// Every local day of the window.
    pub by_day: Vec<PendingHours>,
    /// The runs that started in the window, and whose scheduler's record has no submit time.
    pub runs_without_submit_time: usize,
    /// The work that did not start because no node could take it.
    pub fits_no_node: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NamedWaits {
    pub name: String,
    #[serde(flatten)]
    pub waits: Waits,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ReasonShare {
    pub reason: WaitReason,
    /// Its part of all the waiting time, from 0 to 1.
    pub share: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PendingHours {
    pub day: String,
    pub pending_gpu_hours: f64,
}

impl Demand {
    pub fn new(history: &History, view: &View) -> Self {
        let (ledger, window) = (view.ledger, history.window);
        let sample = |waited, request: Request, pool: usize| Sample {
            waited,
            gpus: request.gpus() as f64 / GPU as f64,
            tasks: 1,
            has_started: true,
            is_listed: history.pools[pool].is_listed,
        };
        let is_kept = |allocation: &Allocation| allocation.holdings.iter().any(|&id| view.keeps(id));
        let started = history.runs.iter().filter_map(|run| {
            let allocation = &ledger.allocations[run.allocation];
            let sample = sample(run.waited?, run.request, run.pool);
            is_kept(allocation).then_some((sample, run.pool, &allocation.tenant))
        });
        let mut fits_no_node = Vec::new();
        let unstarted = history.unstarted.iter().filter_map(|one| {
            let pending = &ledger.pending[one.pending];
            if !view.filter.keeps_pending(&ledger.cards[history.pools[one.pool].card], pending) {
                return None;
            }
            if one.waited.reason == Some(WaitReason::FitsNoNode) {
                fits_no_node.extend(pending.run.owner.subject());
            }
            let sample = Sample { tasks: one.tasks, has_started: false, ..sample(one.waited, one.request, one.pool) };
            Some((sample, one.pool, &pending.tenant))
        });

        let mut all = WaitSum::default();
        let mut by_pool: BTreeMap<&String, WaitSum> = BTreeMap::new();
        let mut by_tenant: BTreeMap<&String, WaitSum> = BTreeMap::new();
        let mut by_size: BTreeMap<usize, WaitSum> = BTreeMap::new();
        let calendar = Calendar::new(window, view.zone);
        let starts = std::iter::successors(Some(window.start), |&at| Some(calendar.next_day(at)));
        let mut days: BTreeMap<_, f64> = starts.take_while(|&at| at < window.end).map(|at| (at, 0.0)).collect();
        for (sample, pool, tenant) in started.chain(unstarted) {
            let size = SIZES.partition_point(|&(most, _)| most < sample.gpus);
            let pool = by_pool.entry(&history.pools[pool].name).or_default();
            for sum in [&mut all, pool, by_tenant.entry(tenant).or_default(), by_size.entry(size).or_default()] {
                sum.add(sample, window);
            }
            let mut rest = sample.waited.time.intersect(window).unwrap_or_default();
            for (&start, hours) in days.range_mut(..rest.end).rev() {
                *hours += sample.gpus * f64::from(sample.tasks) * time::hours(rest.end - rest.start.max(start));
                rest.end = start;
                if rest.length() == 0 {
                    break;
                }
            }
        }

        let named = |name: &str, sum: WaitSum| NamedWaits { name: name.to_owned(), waits: sum.finish() };
        let ranked = |sums: BTreeMap<&String, WaitSum>| {
            let mut rows: Vec<NamedWaits> = sums.into_iter().map(|(name, sum)| named(name, sum)).collect();
            rows.sort_by(|a, b| b.waits.pending_gpu_hours.total_cmp(&a.waits.pending_gpu_hours));
            rows
        };
        let day = |(start, pending_gpu_hours)| PendingHours {
            day: time::zoned(start, view.zone).date().to_string(),
            pending_gpu_hours,
        };
        let lacks_submit_time = |one: &&Allocation| {
            one.started.is_some_and(|at| window.contains(at)) && one.wait().is_none() && is_kept(one)
        };
        let is_known = history.has_waits() || !by_pool.is_empty();
        Self {
            status: if is_known { Status::Measured } else { Status::NeedsData },
            needs: if is_known { Vec::new() } else { vec![SUBMIT_TIMES.to_owned()] },
            reasons: all.reasons().into_iter().map(|(reason, share)| ReasonShare { reason, share }).collect(),
            waits: all.finish(),
            by_pool: ranked(by_pool),
            by_size: by_size.into_iter().map(|(size, sum)| named(SIZES[size].1, sum)).collect(),
            by_tenant: ranked(by_tenant),
            by_day: days.into_iter().filter(|_| is_known).map(day).collect(),
            runs_without_submit_time: ledger.allocations.iter().filter(lacks_submit_time).count(),
            fits_no_node,
        }
    }
}
