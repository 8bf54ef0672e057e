//! Looks for each kind of overhead.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Amount, View};
use gputhrift_ledger::State;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::{Estimate, HOURS_PER_MONTH, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{self, HOUR, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::words::{count, duration, percent, quantity, some_of};

use super::fix::PrePull;
use crate::fix::Schedulers;
use crate::{
    ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Occurrence, Pattern, Proposal, Remedy, Workload,
    WorkloadRun,
};

const SLOW_START: Pattern = Pattern {
    name: "slow-start",
    label: "slow start",
    action: Some(ActionTemplate {
        title: "Shorten the startup of {}",
        noun: "workload group",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Low,
    }),
};

const DATA_STALL: Pattern = Pattern {
    name: "data-stall",
    label: "waits for data",
    action: Some(ActionTemplate {
        title: "Speed up data loading for {}",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::High,
        risk: Level::Low,
    }),
};

const REBOOTS: Pattern = Pattern {
    name: "reboots",
    label: "repeated reboots",
    action: Some(ActionTemplate {
        title: "Investigate the repeated reboots of {}",
        noun: "node group",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Low,
    }),
};

const LOG_VOLUME: Pattern = Pattern {
    name: "log-volume",
    label: "large logs",
    action: Some(ActionTemplate {
        title: "Reduce the log volume of {}",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

/// Fewer events than this do not show a pattern.
const MIN_EVENTS: usize = 3;
const REBOOT: std::ops::Range<Millis> = 2 * MINUTE..HOUR;

pub fn analyze(context: &LeverContext) -> Analysis {
    let is_known =
        |workload: &Workload| workload.activity().is_some() && !workload.allocation.owner.workload.is_empty();
    let mut analysis = if context.workloads.iter().any(is_known) {
        Analysis::with_enough_data()
    } else {
        Analysis::needing("activity that is labeled with each workload's name, to see when it began to work")
    };
    slow_starts(context, &mut analysis);
    analysis.proposals.extend(context.each().filter_map(|(index, workload)| data_stall(context, index, workload)));
    analysis.proposals.extend(reboots(context));
    logs(context, &mut analysis);
    analysis
}

/// The time from a run's start to its first work.
struct Startup<'a> {
    workload: &'a Workload<'a>,
    run: &'a WorkloadRun<'a>,
    time: Interval,
}

impl<'a> Startup<'a> {
    /// `None` unless all of it was measured. A wait that is longer than the grace period belongs to the idle lever.
    fn of(context: &LeverContext, workload: &'a Workload, run: &'a WorkloadRun) -> Option<Self> {
        let ledger = context.view.ledger;
        let time = Interval::new(run.allocation.held.start, run.allocation.worked?.start);
        let with_first_work = Interval::new(time.start, time.end + 1);
        let is_measured =
            run.holdings.iter().all(|id| ledger.cards[id.card].measured.gaps_in(with_first_work).is_empty());
        let is_inside = ledger.measured.contains(time.start - MINUTE) && time.start >= run.time.start;
        (is_inside && is_measured && time.length() <= context.config.levers.idle.grace).then_some(Self {
            workload,
            run,
            time,
        })
    }

    /// The GPU time after the first `enough` of it, unless the idle lever claims that.
    fn beyond(&self, enough: Millis, view: &View) -> Amount {
        let late = Interval::new(self.time.start + enough, self.time.end);
        let is_claimed = |id| {
            let first = || view.ledger.holding(id).spans.states().next();
            self.workload.is_reclaimed && first().is_some_and(|span| span.state == State::Dormant)
        };
        let unclaimed = self.run.holdings.iter().filter(|&&id| !is_claimed(id));
        unclaimed.map(|&id| view.worth(id, late, self.workload.kind)).sum()
    }
}

fn slow_starts(context: &LeverContext, analysis: &mut Analysis) {
    let groups = context.grouped(|workload| {
        let is_judged = !workload.is(Class::Interactive) && !workload.allocation.owner.workload.is_empty();
        is_judged.then(|| (workload.tenant(), workload.model(), workload.kind))
    });
    let mut gpu_hours = 0.0;
    for workloads in groups.values() {
        let mut starts = Vec::new();
        for workload in context.select(workloads) {
            starts.extend(workload.runs.iter().filter_map(|run| Startup::of(context, workload, run)));
        }
        starts.sort_by_key(|start| start.time.length());
        gpu_hours +=
            starts.iter().map(|start| f64::from(start.run.gpus) * time::hours(start.time.length())).sum::<f64>();
        analysis.proposals.extend(faster_starts(context, workloads, &starts));
    }
    if analysis.had_enough_data {
        analysis.figures.push(Unit::GpuHours.figure("start_up_gpu_hours", "Held before the first work", gpu_hours));
    }
}

/// The shortest start comes first.
fn faster_starts(context: &LeverContext, workloads: &[usize], starts: &[Startup]) -> Option<Proposal> {
    let ready = (context.config.levers.overhead.ready_minutes * MINUTE as f64) as Millis;
    let median = starts.get(starts.len() / 2)?.time.length();
    if starts.len() < MIN_EVENTS || median <= 2 * ready {
        return None;
    }
    // The group's own quick starts show what is possible.
    let quick = starts[starts.len() / 10].time.length().max(ready);
    let beyond = |enough| starts.iter().map(|start| start.beyond(enough, context.view)).sum::<Amount>().hours();
    let (expected, most) = (beyond(quick), beyond(ready));
    let used = context.used(workloads).hours();
    // A start is over even if its run goes on, so only a repeat shows that it will happen again.
    let occurrence = |start: &Startup| {
        let weight = f64::from(start.run.gpus) * time::hours(start.time.length() - quick).max(0.0);
        Occurrence { is_ongoing: false, ..context.occurrence(start.run, weight) }
    };
    let nodes: BTreeSet<String> = context.select(workloads).flat_map(|one| one.node_names(context.view)).collect();
    let schedulers = Schedulers::of(context, workloads);
    Some(Proposal {
        occurrences: Some(starts.iter().filter(|start| start.time.length() > ready).map(occurrence).collect()),
        evidence: vec![format!(
            "{} held their GPUs for a median of {} before any work.",
            count(starts.len(), "run"),
            duration(median)
        )],
        formula: format!(
            "GPU-hours × the rate {}. Expected: the {} after the first {} of each start. High: the {} after the \
             first {}.",
            context.scaling(),
            quantity(expected),
            duration(quick),
            quantity(most),
            duration(ready)
        ),
        assumptions: vec![
            "Every start can be as quick as the quickest tenth of them. The cause of the delay is \
            not visible, so the low estimate is zero."
                .to_owned(),
        ],
        risk: "Images that are fetched ahead of time take disk space.".to_owned(),
        fix: schedulers.advice(
            "Fetch the container images ahead of time, and prepare data before requesting GPUs.",
            "On Kubernetes, keep the images on the nodes with a DaemonSet.",
            "On Slurm, import each image once with `enroot import`, and give the squashfs file to --container-image.",
        ),
        remedy: Remedy::Overhead(Box::new(PrePull {
            nodes: nodes.into_iter().collect(),
            vendors: context.select(workloads).map(|workload| workload.card.vendor()).collect(),
            schedulers,
        })),
        ..Proposal::freeing(context, &SLOW_START, workloads, Estimate::new(0.0, expected / used, most / used))
    })
}

fn data_stall(context: &LeverContext, index: usize, workload: &Workload) -> Option<Proposal> {
    let settings = &context.config.levers.overhead;
    let trains = workload.is(Class::Training)
        || workload.is_a_job() && workload.gpus() > 1 && workload.mean(Signal::Tensor) >= Some(0.05);
    if !trains || !workload.has_whole_gpus {
        return None;
    }
    let [working, sparse] = [State::Working, State::Sparse].map(|state| workload.amount_in(&[state]).hours());
    let activity = workload
        .activity()
        .filter(|&activity| activity < context.config.levers.overhead.starved_share * settings.fed_activity)?;
    if working <= sparse || working < 4.0 * f64::from(workload.gpus()) {
        return None;
    }
    let waiting = 1.0 - activity / settings.fed_activity;
    let most = waiting * working / workload.used().hours();
    Some(Proposal {
        title: Some(format!("Speed up data loading for {}", workload.display_name())),
        evidence: vec![format!(
            "The job trains at {} activity, where {} is usual, so it waits for about {} of its {} GPU-hours.",
            percent(activity),
            percent(settings.fed_activity),
            percent(waiting),
            quantity(working)
        )],
        formula: format!(
            "{} working GPU-hours × {waiting:.2} × {} × the rate {}. High: all of the waiting.",
            quantity(working),
            settings.stall_recovery,
            context.scaling()
        ),
        assumptions: vec![format!(
            "Rule of thumb: a better data loader recovers {} of the waiting (`stall_recovery`). The job may be \
             waiting for something else, so the low estimate is zero.",
            percent(settings.stall_recovery)
        )],
        risk: "Low activity can also come from the network, or from a model that is too small for the GPU.".to_owned(),
        fix: "Profile one step. If it waits for data, add loader workers, prefetch into pinned memory, and \
            stage the dataset on local disk."
            .to_owned(),
        ..Proposal::freeing(context, &DATA_STALL, &[index], Estimate::new(0.0, most * settings.stall_recovery, most))
    })
}

/// Finds nodes whose GPUs all stop reporting for some minutes, while the rest of the fleet reports.
fn reboots(context: &LeverContext) -> Option<Proposal> {
    let view = context.view;
    let mut nodes: BTreeMap<String, (usize, IntervalSet)> = BTreeMap::new();
    for (_, record) in
        view.cards().filter(|(_, record)| !record.card.node.is_empty() && view.filter.keeps_whole(record))
    {
        let (gpus, measured) = nodes.entry(record.card.node_name()).or_default();
        *gpus += 1;
        *measured = measured.union(&record.measured);
    }
    let is_a_reboot = |gap: &Interval| REBOOT.contains(&gap.length()) && view.ledger.measured.gaps_in(*gap).is_empty();
    let mut lost_hours: BTreeMap<&String, Vec<f64>> = BTreeMap::new();
    for (node, (gpus, measured)) in &nodes {
        for gap in measured.gaps_in(measured.hull().unwrap_or_default()).iter().filter(is_a_reboot) {
            lost_hours.entry(node).or_default().push(*gpus as f64 * time::hours(gap.length()));
        }
    }
    lost_hours.retain(|_, events| events.len() >= MIN_EVENTS);
    if lost_hours.is_empty() {
        return None;
    }
    let events: usize = lost_hours.values().map(Vec::len).sum();
    let hours: f64 = lost_hours.values().flatten().sum();
    Some(Proposal {
        evidence: vec![format!(
            "These nodes stopped reporting {events} times for less than an hour, which adds \
            up to {} GPU-minutes.",
            quantity(hours * 60.0)
        )],
        formula: "No money is claimed, because a reboot looks the same as a restart of the exporter.".to_owned(),
        hours: Estimate::new(0.0, 0.0, context.monthly(hours)),
        kind: SavingKind::Capacity,
        risk: "Skipping a reboot can leave a GPU in a bad state.".to_owned(),
        fix: "Check `last reboot` on these nodes. Reset GPUs between jobs instead of rebooting, and batch the \
            updates that need a reboot."
            .to_owned(),
        ..Proposal::about(&REBOOTS, some_of(lost_hours.keys()))
    })
}

fn logs(context: &LeverContext, analysis: &mut Analysis) {
    let settings = &context.config.levers.overhead;
    let loggers = context
        .grouped(|workload| workload.settings.log_gib_per_day.map(|_| (&workload.allocation.cluster, &workload.name)));
    let Some(price) = settings.log_price_per_gib else {
        if !loggers.is_empty() {
            analysis.needs.push("`log_price_per_gib` under [overhead], to price logs".to_owned());
        }
        return;
    };
    for ((_, name), workloads) in loggers {
        let first = &context.workloads[workloads[0]];
        let running: IntervalSet = context.select(&workloads).flat_map(|one| &one.runs).map(|run| run.time).collect();
        let days = context.monthly(time::hours(running.length())).min(HOURS_PER_MONTH) / 24.0;
        let written = first.settings.log_gib_per_day.unwrap_or(0.0) * days;
        let gpu_hours: f64 = context.select(&workloads).map(|one| one.allocated().hours()).sum();
        let enough = settings.log_gib_per_gpu_day * context.monthly(gpu_hours) / 24.0;
        analysis.monthly_bill += written * price;
        let saving = (written - enough) * price;
        if saving <= 0.0 {
            continue;
        }
        analysis.proposals.push(Proposal {
            tenant: first.tenant().into(),
            money: Estimate::new(0.0, saving, saving),
            occurrences: Some(context.occurrences(&workloads)),
            evidence: vec![format!("The workload writes {} GiB of logs a month.", quantity(written))],
            formula: format!("({} − {} GiB) × {price} a GiB.", quantity(written), quantity(enough)),
            assumptions: vec![format!(
                "Rule of thumb: {} GiB for each GPU and day is enough \
                (`log_gib_per_gpu_day`).",
                settings.log_gib_per_gpu_day
            )],
            risk: "With fewer logs, a fault is harder to trace.".to_owned(),
            fix: "Log from one rank only, sample the per-step and per-request lines, and turn off debug output \
                such as NCCL_DEBUG=INFO."
                .to_owned(),
            ..Proposal::about(&LOG_VOLUME, &**name)
        });
    }
}
