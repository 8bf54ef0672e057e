//! Estimates the size of the ledger in advance, because a few samples or jobs can produce very many rows.

use gputhrift_ledger::CardPlan;
use gputhrift_model::roster::{Part, Roster};
use gputhrift_model::telemetry::{Card, Census};
use gputhrift_model::time::{DAY, HOUR, Interval, IntervalSet, Millis};
use gputhrift_telemetry::limits::Limits;

use super::error::JudgingError;

/// One stray timestamp would otherwise fill memory with decades of unmeasured hours.
pub const LONGEST_WINDOW: Millis = 3_660 * DAY;

/// The limit for one run. Time-sliced replicas count too, where a scheduler calls them GPUs.
const MOST_GPUS_PER_NODE: usize = 4_096;

/// Checks the window before a live source is queried.
pub fn refuse_decades(from: Option<Millis>, to: Millis) -> Result<(), JudgingError> {
    if from.is_some_and(|from| to - from > LONGEST_WINDOW) {
        return Err(JudgingError::WindowTooLong);
    }
    Ok(())
}

pub fn refuse_too_many_devices(roster: &Roster, limits: &Limits) -> Result<(), JudgingError> {
    let mut devices: usize = roster.nodes.iter().map(|node| node.cards.len()).sum();
    for (run, claim) in roster.runs.iter().flat_map(|run| run.claims.iter().map(move |claim| (run, claim))) {
        let gpus = claim.count as usize;
        let nodes = claim.nodes.len().max(1);
        if claim.part == Part::All && gpus > MOST_GPUS_PER_NODE * nodes {
            let workload = run.owner.workload.clone();
            return Err(JudgingError::TooManyGpus { workload, gpus, nodes, most: MOST_GPUS_PER_NODE });
        }
        devices += super::devices::devices(claim) as usize;
    }
    if devices > limits.series as usize {
        return Err(JudgingError::TooManySeries(limits.series as usize));
    }
    Ok(())
}

fn hours(time: Interval, bounds: Interval) -> u64 {
    time.intersect(bounds).map_or(0, |time| (time.length() / HOUR) as u64)
}

/// The hours of whole devices that runs claim. Each becomes a GPU in the ledger, even if no inventory lists it.
pub fn claimed_hours(roster: &Roster, bounds: Interval) -> u64 {
    let of_runs = roster.runs.iter().map(|run| {
        let whole = run.claims.iter().filter(|claim| claim.part == Part::All);
        whole.map(|claim| u64::from(claim.count)).sum::<u64>() * hours(run.time(bounds), bounds)
    });
    of_runs.sum()
}

pub fn gpu_hours(census: &Census, cards: &[(Card, CardPlan)], bounds: Interval) -> u64 {
    let present = cards.iter().enumerate().map(|(number, (_, plan))| {
        let sampled = census.series.get(number).into_iter().flatten();
        let sampled = sampled.filter_map(|series| series.sampled).reduce(Interval::hull);
        plan.present.iter().flat_map(IntervalSet::iter).chain(sampled).collect::<IntervalSet>()
    });
    present.map(|times| times.iter().map(|time| hours(time, bounds)).sum::<u64>()).sum()
}

/// The lowest of the limits that the machine, the container and `ulimit` set.
pub fn memory_bytes() -> Option<u64> {
    let after = |file: &str, title: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        text.lines().find_map(|line| line.strip_prefix(title))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    let swap_kib = after("/proc/meminfo", "SwapTotal:").unwrap_or(0);
    let limits = [
        after("/proc/meminfo", "MemTotal:").map(|kib| (kib + swap_kib) << 10),
        after("/sys/fs/cgroup/memory.max", "").map(|bytes| bytes + (swap_kib << 10)),
        after("/proc/self/limits", "Max data size"),
        after("/proc/self/limits", "Max address space"),
    ];
    limits.into_iter().flatten().min()
}
