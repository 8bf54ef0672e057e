//! The limits on what a user, a tenant or a job array may hold at once.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Allocation, Ledger};
use gputhrift_model::levels::Levels;
use gputhrift_model::patterns::{glob_matches, model_matches};
use gputhrift_model::roster::WaitReason;
use gputhrift_model::time::Interval;
use gputhrift_model::words::grouped;
use gputhrift_replay::GPU;

use super::{Pool, Run};
use crate::settings::QueueLimit;

/// Who a limit is for.
struct Holder {
    noun: &'static str,
    name: fn(&Allocation) -> &str,
    pattern: fn(&QueueLimit) -> Option<&String>,
    /// The scheduler gives this reason when the limit holds a job back.
    reason: WaitReason,
}

const HOLDERS: [Holder; 3] = [
    Holder {
        noun: "user",
        name: |allocation| &allocation.owner.user,
        pattern: |limit| limit.user.as_ref(),
        reason: WaitReason::UserLimit,
    },
    Holder {
        noun: "tenant",
        name: |allocation| &allocation.tenant,
        pattern: |limit| limit.tenant.as_ref(),
        reason: WaitReason::Quota,
    },
    Holder {
        noun: "job array",
        name: |allocation| allocation.scheduler.as_ref().map_or("", |record| &record.controller),
        pattern: |_| None,
        reason: WaitReason::ArrayLimit,
    },
];

/// Gives each run its limits. Returns the size of each limit, and a description of those that no setting gives: where
/// the scheduler says that a limit held a job back, it is the most that its holder ever held.
pub fn assign(
    ledger: &Ledger,
    pools: &[Pool],
    runs: &mut [Run],
    settings: &[QueueLimit],
    window: Interval,
) -> (Vec<u64>, Vec<String>) {
    let (mut limits, mut inferred) = (Vec::new(), Vec::new());
    for (slot, holder) in HOLDERS.iter().enumerate() {
        let key = |run: &Run| (pools[run.pool].group, (holder.name)(&ledger.allocations[run.allocation]));
        let was_held_back = |run: &&Run| {
            // A grant of minutes that was used up says nothing about how many GPUs may be held at once.
            let is_about_time = |reason: &String| reason.contains("Minutes") || reason.contains("Wall");
            run.waited.is_some_and(|waited| waited.reason == Some(holder.reason))
                && !ledger.allocations[run.allocation].scheduler.iter().any(|record| is_about_time(&record.wait_reason))
        };
        let held_back: BTreeSet<_> = runs.iter().filter(was_held_back).map(key).collect();
        let has_settings = settings.iter().any(|limit| (holder.pattern)(limit).is_some());
        let mut by_holder: BTreeMap<(usize, &str), Vec<usize>> = BTreeMap::new();
        for (number, run) in runs.iter().enumerate().filter(|_| has_settings || !held_back.is_empty()) {
            by_holder.entry(key(run)).or_default().push(number);
        }
        for ((group, name), own) in by_holder.into_iter().filter(|((_, name), _)| !name.is_empty()) {
            let record = &ledger.cards[pools[runs[own[0]].pool].card];
            let applies = |limit: &&QueueLimit| {
                (holder.pattern)(limit).is_some_and(|pattern| glob_matches(pattern, name))
                    && limit.model.iter().all(|model| model_matches(model, &record.card, record.model.as_deref()))
            };
            let most = if let Some(limit) = settings.iter().find(applies) {
                u64::from(limit.gpus.get()) * GPU
            } else if held_back.contains(&(group, name)) {
                let held = own.iter().map(|&run| (runs[run].time, runs[run].request.gpus() as f64));
                let most = Levels::of_sum(held, window).highest();
                inferred.push(format!("{} for the {} {name}", grouped((most / GPU as f64).ceil(), 0), holder.noun));
                most as u64
            } else {
                continue;
            };
            for run in own {
                runs[run].limits[slot] = Some(limits.len() as u32);
            }
            limits.push(most);
        }
    }
    (limits, inferred)
}
