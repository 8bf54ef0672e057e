//! How long work waited, and what to do about the waiting that more GPUs would not shorten.

use gputhrift_capacity::{Demand, NamedWaits, ReasonShare, Waits};
use gputhrift_model::roster::WaitReason;
use gputhrift_model::words::{count, grouped, percent, quantity, some_of};

use crate::document::Report;
use crate::figures::wait;
use crate::page::{Block, Page, Table};

pub const TITLE: &str = "How long work waited";
/// A scheduler takes about this many seconds to start work even on an empty cluster.
const SHORT_WAIT: f64 = 60.0;
/// A smaller part of the waiting is not worth a sentence.
const NOTABLE_SHARE: f64 = 0.05;
/// The table over time has at most this many rows.
const MOST_PERIODS: usize = 10;

/// The reason's name, and what to do about it.
fn wording(reason: WaitReason) -> (&'static str, &'static str) {
    match reason {
        WaitReason::Quota => ("A quota", "Raise the quota, or let work over it run as preemptible."),
        WaitReason::UserLimit => ("A user's limit", "Raise the limit, or let work over it run as preemptible."),
        WaitReason::ArrayLimit => ("An array's own limit", "Nothing, because its owner set the limit."),
        WaitReason::Reservation => ("A reservation", "Release the reserved nodes that nobody uses."),
        WaitReason::Fragmentation => {
            ("Fragmentation", "Pack small jobs together, and limit the CPUs and memory for each GPU.")
        }
        WaitReason::LargerJob => ("Nodes kept for a larger job", "Use backfill, and ask for accurate time limits."),
        WaitReason::FitsNoNode => ("A request that fits no node", "Ask its owner to change the request."),
        WaitReason::Other => ("Another recorded reason", "Look for licenses and closed partitions."),
        WaitReason::NotRecorded => ("No recorded reason", "Look for limits, holds and outages that the input lacks."),
    }
}

/// Whether the waits are long enough to need an explanation.
pub(crate) fn is_notable(waits: &Waits) -> bool {
    waits.mean_wait_seconds >= Some(SHORT_WAIT) || waits.not_started > 0
}

/// Whether most of the waiting happened beside free GPUs, and not because the fleet was crowded.
pub(crate) fn is_mostly_policy(waits: &Waits, reasons: &[ReasonShare]) -> bool {
    is_notable(waits) && reasons.iter().filter(|one| !one.reason.is_crowding()).map(|one| one.share).sum::<f64>() > 0.5
}

/// What the waits were, and how much of them more GPUs would not cure.
pub(crate) fn sentences(waits: &Waits, reasons: &[ReasonShare]) -> Vec<String> {
    let mut all = Vec::new();
    if waits.runs > 0 {
        let [mean, median, p95] =
            [waits.mean_wait_seconds, waits.median_wait_seconds, waits.p95_wait_seconds].map(wait);
        all.push(format!(
            "{} waited {mean} on average. Half started within {median}, and 95% within {p95}.",
            count(waits.runs, "run")
        ));
    }
    if waits.not_started > 0 {
        all.push(format!("{} gave up or had not started by the end.", count(waits.not_started, "job")));
    }
    let notable = |share: Option<f64>| share.filter(|&share| share >= NOTABLE_SHARE && is_notable(waits));
    if let Some(share) = notable(waits.wait_beside_free_share) {
        all.push(format!("During {} of the waiting, enough GPUs for the job were free.", percent(share)));
        if is_mostly_policy(waits, reasons) {
            all.push(
                "Most of the waiting is therefore a matter of policy, and buying GPUs will not cure it.".to_owned(),
            );
        }
    }
    all.extend(notable(waits.wait_beside_other_pools_share).map(|share| {
        format!("During {} of the waiting, enough GPUs of the same model were free in other pools.", percent(share))
    }));
    all
}

pub(crate) fn reason_table(waits: &Waits, reasons: &[ReasonShare]) -> Option<Table> {
    let mut table = Table::new(&["Why it waited beside free GPUs", "Of all waiting", "What to do"], 1..2);
    for one in reasons.iter().filter(|one| one.share >= 0.005) {
        let (name, advice) = wording(one.reason);
        table.rows.push(vec![name.to_owned(), percent(one.share), advice.to_owned()]);
    }
    (is_notable(waits) && waits.wait_beside_free_share >= Some(NOTABLE_SHARE)).then_some(table)
}

/// Empty if no scheduler shows any work.
pub fn summary(report: &Report) -> String {
    let Demand { waits, reasons, fits_no_node, runs_without_submit_time: unknown, .. } = &report.demand;
    let mut all = sentences(waits, reasons);
    if *unknown > 0 {
        all.push(format!("The wait of {} is unknown, because the input has no submit time.", count(*unknown, "run")));
    }
    if !fits_no_node.is_empty() {
        all.push(format!("These requests fit no node, or are over a limit for one job: {}.", some_of(fits_no_node)));
    }
    let recoverable = report.savings.recoverable_gpus.iter().filter_map(|one| {
        Some(format!("{} × {}", quantity(one.gpus.expected.filter(|&gpus| gpus >= 0.05)?), one.model))
    });
    let recoverable: Vec<String> = recoverable.collect();
    if is_notable(waits) && !recoverable.is_empty() {
        all.push(format!("On average, the findings would free {} for other work.", recoverable.join(", ")));
    }
    all.join(" ")
}

fn wait_table(title: &str, rows: &[NamedWaits], top: usize) -> Table {
    let titles = [title, "Runs", "Median", "Mean", "p95", "Pending GPU-hours", "Beside free GPUs"];
    let row = |NamedWaits { name, waits }: &NamedWaits| {
        let [median, mean, p95] = [waits.median_wait_seconds, waits.mean_wait_seconds, waits.p95_wait_seconds]
            .map(|seconds| seconds.map(|_| wait(seconds)).unwrap_or_default());
        let beside = waits.wait_beside_free_share.map(percent).unwrap_or_default();
        vec![name.clone(), grouped(waits.runs as f64, 0), median, mean, p95, quantity(waits.pending_gpu_hours), beside]
    };
    let mut table = Table { rows: rows.iter().take(top).map(row).collect(), ..Table::new(&titles, 1..7) };
    if rows.len() > top {
        table.titles[0] = format!("{title} (top {top} of {})", rows.len());
    }
    table
}

/// A long window is shown in periods of several days.
fn over_time(demand: &Demand) -> Table {
    let periods = demand.by_day.chunks(demand.by_day.len().div_ceil(MOST_PERIODS).max(1));
    let periods: Vec<(String, f64)> = periods
        .map(|days| {
            let last = days[1..].last().map(|last| format!(" to {}", last.day)).unwrap_or_default();
            (format!("{}{last}", days[0].day), days.iter().map(|day| day.pending_gpu_hours).sum())
        })
        .collect();
    let most = periods.iter().map(|&(_, hours)| hours).fold(f64::MIN_POSITIVE, f64::max);
    Table {
        bars: periods.iter().map(|(_, hours)| 0.0..hours / most).collect(),
        rows: periods.into_iter().map(|(name, hours)| vec![name, quantity(hours)]).collect(),
        ..Table::new(&["Days", "Pending GPU-hours"], 1..2)
    }
}

/// Empty if the waits are too short to matter.
pub fn tables(demand: &Demand, top: usize) -> Vec<Table> {
    if !is_notable(&demand.waits) {
        return Vec::new();
    }
    let groups =
        [("Pool", &demand.by_pool, top), ("Job size", &demand.by_size, usize::MAX), ("Tenant", &demand.by_tenant, top)];
    let groups =
        groups.into_iter().filter(|(_, rows, _)| rows.len() > 1).map(|(title, rows, top)| wait_table(title, rows, top));
    let days = (demand.by_day.len() > 1).then(|| over_time(demand));
    reason_table(&demand.waits, &demand.reasons).into_iter().chain(groups).chain(days).collect()
}

pub(crate) fn lay_out(page: &mut Page, report: &Report, top: usize) {
    let summary = summary(report);
    if summary.is_empty() {
        return;
    }
    page.heading(TITLE);
    page.paragraph(summary);
    tables(&report.demand, top).into_iter().for_each(|table| page.add(Block::Table(table)));
    if is_notable(&report.demand.waits) {
        page.aside(
            "`gputhrift capacity`, with the same inputs, shows what more GPUs or the levers would do to the waits.",
        );
    }
}
