//! Sizes up a reading before it is judged, since a few samples or jobs can stand for very many ledger rows.

use gputhrift_ledger::{CardHour, CardPlan, HourRow};
use gputhrift_model::roster::{Part, Roster};
use gputhrift_model::settings::Limits;
use gputhrift_model::telemetry::{Card, Census};
use gputhrift_model::time::{DAY, HOUR, Interval, Millis};
use gputhrift_model::words::count;

use crate::error::Error;

/// One stray timestamp would otherwise fill memory with decades of unmeasured hours.
pub const LONGEST_WINDOW: Millis = 3_660 * DAY;

/// Of one run. Time-sliced replicas count too, where a scheduler calls them GPUs.
const MOST_GPUS_PER_NODE: usize = 4_096;

/// Before a live source is asked for all of it.
pub fn refuse_decades(from: Option<Millis>, to: Millis) -> Result<(), Error> {
    if from.is_some_and(|from| to - from > LONGEST_WINDOW) {
        return Err(Error::BadInput("the window is over ten years; give a later --from".to_owned()));
    }
    Ok(())
}

pub fn refuse_too_many_devices(roster: &Roster, limits: &Limits) -> Result<(), Error> {
    let mut devices: usize = roster.nodes.iter().map(|node| node.cards.len()).sum();
    for (run, claim) in roster.runs.iter().flat_map(|run| run.claims.iter().map(move |claim| (run, claim))) {
        let (gpus, nodes) = (claim.count as usize, claim.nodes.len().max(1));
        if claim.part == Part::All && gpus > MOST_GPUS_PER_NODE * nodes {
            return Err(Error::BadInput(format!(
                "the job or pod `{}` holds {} on {}, and no node has over {}",
                run.owner.workload,
                count(gpus, "GPU"),
                count(nodes, "node"),
                count(MOST_GPUS_PER_NODE, "GPU")
            )));
        }
        devices +=
            if claim.part == Part::All || claim.devices.is_empty() { gpus } else { claim.devices.len() };
    }
    if devices > limits.series as usize {
        return Err(Error::BadInput(format!(
            "the scheduler's records hold more than {} of a device and a holder; shorten the window, or raise \
             `series` under [limits]",
            count(limits.series as usize, "pair")
        )));
    }
    Ok(())
}

fn hours(time: Interval, bounds: Interval) -> u64 {
    time.intersect(bounds).map_or(0, |time| (time.length() / HOUR) as u64)
}

/// Of whole devices, which become cards where nothing lists those.
pub fn claimed_hours(roster: &Roster, bounds: Interval) -> u64 {
    let of_runs = roster.runs.iter().map(|run| {
        let whole = run.claims.iter().filter(|claim| claim.part == Part::All);
        whole.map(|claim| u64::from(claim.count)).sum::<u64>() * hours(run.time(bounds), bounds)
    });
    of_runs.sum()
}

pub fn card_hours(census: &Census, cards: &[(Card, CardPlan)], bounds: Interval) -> u64 {
    let present = cards.iter().enumerate().filter_map(|(number, (_, plan))| {
        let sampled = census.series.get(number).into_iter().flatten();
        sampled.filter_map(|series| series.sampled).chain(plan.present).reduce(Interval::hull)
    });
    present.map(|time| hours(time, bounds)).sum()
}

/// The least that the ledger takes for so many hours of cards, and of those held.
pub fn ledger_bytes(card_hours: u64, held_hours: u64) -> u64 {
    card_hours * size_of::<CardHour>() as u64 + held_hours * size_of::<HourRow>() as u64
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
