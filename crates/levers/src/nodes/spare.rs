//! Owned or committed nodes that the pool did not need at any time.

use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::words::{count, some_of};
use gputhrift_replay::fleet::Case;

use super::hosting::Hosting;
use super::pool::{Member, NodePool};
use super::removal::{capacity, of_pools};
use crate::{Level, Pattern, Proposal, Remedy};

const SPARE: Pattern = Pattern {
    name: "spare-nodes",
    label: "nodes are never needed",
    action: of_pools("Find work for the spare nodes of {}", Level::Medium, Level::Low),
};

/// A node counts as never needed if it is empty for this part of the time, which allows for the window's edges.
const ALWAYS: f64 = 0.95;
/// The `cooling` lever assumes this delay too.
const OWNED_IDLE_SECONDS: u32 = 3_600;

/// Shorter rests are normal, and `cooling` has their energy.
pub fn proposal(pool: &NodePool, members: &[Member]) -> Option<Proposal> {
    let mut edges: Vec<(Millis, i32)> = Vec::new();
    for time in members.iter().flat_map(|one| one.released(Case::Low).iter()) {
        edges.extend([(time.start, 1), (time.end, -1)]);
    }
    edges.sort_unstable();
    let mut levels = Vec::new();
    let mut empty = 0;
    for pair in edges.windows(2) {
        empty += pair[0].1;
        levels.push((Interval::new(pair[0].0, pair[1].0), empty));
    }
    let time_with = |nodes: i32| -> Millis {
        levels.iter().filter(|&&(_, empty)| empty >= nodes).map(|(time, _)| time.length()).sum()
    };
    let is_always = |nodes: &i32| time_with(*nodes) as f64 >= ALWAYS * pool.context.month.length as f64;
    let spare = (1..=members.len() as i32).take_while(is_always).last()?;

    // Which nodes are empty changes, so each has the part of the finding that it has of the empty time.
    let empty_time = |one: &Member| one.released(Case::Low).length() as f64;
    let all: f64 = members.iter().map(empty_time).sum();
    let gpus: f64 = members.iter().filter(|one| one.is_kept).map(|one| one.gpus() * empty_time(one) / all).sum();
    let mut times = Vec::new();
    for nodes in (1..=spare).filter(|_| gpus > 0.0) {
        let with_so_many = levels.iter().filter(|&&(_, empty)| empty >= nodes).map(|&(time, _)| time);
        times.extend(IntervalSet::from_iter(with_so_many).iter().map(|time| (time, gpus)));
    }
    let proposal = capacity(pool, &SPARE, members, times)?;
    let mut emptiest: Vec<&Member> = members.iter().filter(|one| one.is_kept && empty_time(one) > 0.0).collect();
    emptiest.sort_by(|a, b| empty_time(b).total_cmp(&empty_time(a)));
    let view = pool.context.view;
    let is_owned = |one: &Member| view.charges_of(one.node.cards[0]).any(|charge| view.owned(charge).is_some());
    let is_owned = members.iter().all(is_owned);
    let advice = if is_owned {
        "Give these nodes to a team that waits for GPUs, and count them before you buy more. Until then, switch them \
         off while they are idle. The `cooling` lever counts that energy."
    } else {
        "Move work that runs on demand onto these nodes, and commit to fewer of them when the term ends."
    };
    Some(Proposal {
        evidence: vec![format!(
            "At least {} of this pool had no work at almost all times. The emptiest were {}.",
            count(spare as usize, "node"),
            some_of(emptiest.iter().map(|one| &one.node.name))
        )],
        risk: "A later peak, or the failure of other nodes, may need them.".to_owned(),
        fix: advice.to_owned(),
        remedy: match pool.hosting() {
            Hosting::Slurm if is_owned => pool.power_saving(OWNED_IDLE_SECONDS),
            _ => Remedy::Advice,
        },
        ..proposal
    })
}
