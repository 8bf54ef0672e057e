//! The overhead lever: time before first work, reboots, waiting for data, and logs.

use std::collections::BTreeMap;

use gputhrift_ledger::{Amount, State};
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::{Estimate, HOURS_PER_MONTH, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{self, HOUR, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::words::{count, duration, percent, quantity, some_of};

use crate::combine::Source;
use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;
use crate::work::{Run, Work};

/// Fewer are no habit.
const FEWEST: usize = 3;
/// Training this far below `fed_activity` is taken to wait.
const STARVED: f64 = 0.8;
const REBOOT: std::ops::Range<Millis> = 2 * MINUTE..HOUR;

pub fn assess(scene: &Scene) -> Outcome {
    let mut outcome = Outcome { has_looked: true, ..Outcome::default() };
    if scene.works.iter().all(|work| work.activity().is_none() || work.allocation.owner.workload.is_empty()) {
        outcome = Outcome::lacking("activity with the workload's name, to see when each began to work");
    }
    slow_starts(scene, &mut outcome);
    outcome.proposals.extend(scene.each().filter_map(|(number, work)| data_stall(scene, number, work)));
    outcome.proposals.extend(reboots(scene));
    logs(scene, &mut outcome);
    outcome
}

/// From its start to its first work, if both were seen. A longer wait than the grace is the idle lever's.
fn start_up(scene: &Scene, run: &Run) -> Option<Interval> {
    let time = Interval::new(run.allocation.held.start, run.allocation.worked?.start);
    let is_seen = |(id, _): &(gputhrift_ledger::HoldingId, _)| {
        let measured = &scene.view.ledger.cards[id.card].measured;
        measured.gaps_in(Interval::new(time.start, time.end + 1)).is_empty()
    };
    let is_inside = scene.view.ledger.measured.contains(time.start - MINUTE) && time.start >= run.time.start;
    (is_inside && time.length() <= scene.settings.idle.grace && run.holdings.iter().all(is_seen))
        .then_some(time)
}

fn slow_starts(scene: &Scene, outcome: &mut Outcome) {
    let ready = (scene.settings.overhead.ready_minutes * MINUTE as f64) as Millis;
    let named = |work: &Work| !work.is(Class::Interactive) && !work.allocation.owner.workload.is_empty();
    let mut all = 0.0;
    for ((_, _, kind), works) in
        scene.grouped(|work| named(work).then(|| (work.tenant(), work.model(), work.kind)))
    {
        let runs = works
            .iter()
            .flat_map(|&work| scene.works[work].runs.iter().map(move |run| (&scene.works[work], run)));
        let mut starts: Vec<(&Work, &Run, Interval)> =
            runs.filter_map(|(work, run)| Some((work, run, start_up(scene, run)?))).collect();
        starts.sort_by_key(|(.., time)| time.length());
        all +=
            starts.iter().map(|(_, run, time)| f64::from(run.gpus) * time::hours(time.length())).sum::<f64>();
        let beyond = |enough: Millis| -> Amount {
            let late = starts.iter().flat_map(|&(work, run, time)| {
                let is_free = move |holding: &gputhrift_ledger::Holding| {
                    !work.is_reclaimed
                        || holding.spans.first().is_none_or(|span| span.state != State::Dormant)
                };
                let holdings = run.holdings.iter().filter(move |(_, holding)| is_free(holding));
                holdings.map(move |&(id, _)| {
                    scene.view.worth(id, Interval::new(time.start + enough, time.end), kind)
                })
            });
            late.sum()
        };
        let length = |part: usize| starts[starts.len() / part].2.length();
        if starts.len() < FEWEST || length(2) <= 2 * ready {
            continue;
        }
        // Its own quicker starts show what can be had.
        let (usual, quick) = (length(2), length(10).max(ready));
        let (expected, most, used) =
            (beyond(quick).hours(), beyond(ready).hours(), scene.used(&works).hours());
        let nodes: std::collections::BTreeSet<String> =
            works.iter().flat_map(|&work| scene.works[work].node_names(scene.view)).collect();
        outcome.proposals.push(Proposal {
            evidence: vec![format!("{} held their GPUs for a median of {} before any work.", count(starts.len(), "run"), duration(usual))],
            formula: format!(
                "GPU-hours × the rate {}. Expected: the {} after the first {} of each start. High: the {} after the first {}.",
                scene.scaling(), quantity(expected), duration(quick), quantity(most), duration(ready)
            ),
            assumptions: vec!["Every start can be as quick as its quickest tenth. What fills that time is not seen, so the low figure is nothing.".to_owned()],
            risk: "Images that are pulled ahead take disk on every node.".to_owned(),
            fix: "Pull its images onto the nodes ahead of time, keep a registry cache close by, and prepare data before asking for GPUs.".to_owned(),
            remedy: Remedy::PrePull { nodes: nodes.into_iter().collect() },
            ..Proposal::freeing(scene, "slow-start", &works, Estimate::new(0.0, expected / used, most / used))
        });
    }
    outcome.figures.extend(
        outcome
            .has_looked
            .then(|| Unit::GpuHours.figure("start_up_gpu_hours", "Held before first work", all)),
    );
}

fn data_stall(scene: &Scene, number: usize, work: &Work) -> Option<Proposal> {
    let settings = &scene.settings.overhead;
    let trains = work.is(Class::Training)
        || work.is_a_job() && work.gpus() > 1 && work.mean(Signal::Tensor) >= Some(0.05);
    let (working, sparse) =
        (work.tally().state(State::Working).hours(), work.tally().state(State::Sparse).hours());
    let activity = work.activity().filter(|&activity| activity < STARVED * settings.fed_activity)?;
    (trains && work.has_whole_cards && working > sparse && working >= 4.0 * f64::from(work.gpus()))
        .then_some(())?;
    let waiting = 1.0 - activity / settings.fed_activity;
    let most = waiting * working / work.used().hours();
    Some(Proposal {
        evidence: vec![format!(
            "It trains at {} activity, where {} is usual, so it waits for about {} of its {} GPU-hours.",
            percent(activity), percent(settings.fed_activity), percent(waiting), quantity(working)
        )],
        formula: format!("{} working GPU-hours × {waiting:.2} × {} × the rate {}. High: all of the waiting.", quantity(working), settings.stall_recovery, scene.scaling()),
        assumptions: vec![format!(
            "Rule of thumb: a better loader wins back {} of the waiting (`stall_recovery`). It may wait for something else, so the low figure is nothing.",
            percent(settings.stall_recovery)
        )],
        risk: "Low activity can also be the network, or a model that is too small for the card.".to_owned(),
        fix: "Profile one step. If it waits for data, add loader workers, prefetch into pinned memory, and stage the dataset on local disk.".to_owned(),
        ..Proposal::freeing(scene, "data-stall", &[number], Estimate::new(0.0, most * settings.stall_recovery, most))
    })
}

/// A node whose cards all fall silent for some minutes, while the rest of the fleet reports.
fn reboots(scene: &Scene) -> Option<Proposal> {
    let mut nodes: BTreeMap<String, (usize, IntervalSet)> = BTreeMap::new();
    for (_, record) in scene
        .view
        .cards()
        .filter(|(_, record)| !record.card.node.is_empty() && scene.view.filter.keeps_whole(record))
    {
        let (cards, measured) = nodes.entry(record.card.node_name()).or_default();
        (*cards, *measured) = (*cards + 1, measured.union(&record.measured));
    }
    let silences = nodes.iter().flat_map(|(node, (cards, measured))| {
        let gaps: Vec<Interval> = measured.gaps_in(measured.hull().unwrap_or_default()).iter().collect();
        let alone = gaps.into_iter().filter(|&gap| {
            REBOOT.contains(&gap.length()) && scene.view.ledger.measured.gaps_in(gap).is_empty()
        });
        alone.map(move |gap| (node, *cards as f64 * time::hours(gap.length())))
    });
    let mut by_node: BTreeMap<&String, Vec<f64>> = BTreeMap::new();
    silences.for_each(|(node, hours)| by_node.entry(node).or_default().push(hours));
    by_node.retain(|_, times| times.len() >= FEWEST);
    let (times, hours) =
        (by_node.values().map(Vec::len).sum::<usize>(), by_node.values().flatten().sum::<f64>());
    (times > 0).then(|| Proposal {
        evidence: vec![format!("They fell silent {times} times for under an hour, which is {} GPU-minutes.", quantity(hours * 60.0))],
        formula: "No money is claimed: a reboot and a restart of the exporter look the same.".to_owned(),
        hours: Estimate::new(0.0, 0.0, scene.monthly(hours)),
        kind: SavingKind::Capacity,
        risk: "Skipping a reboot can leave a GPU in a bad state.".to_owned(),
        fix: "Look at `last reboot` there. Reset GPUs between jobs in place of rebooting, and batch the updates that need one.".to_owned(),
        ..Proposal::about("reboots", &some_of(by_node.keys()))
    })
}

fn logs(scene: &Scene, outcome: &mut Outcome) {
    let settings = &scene.settings.overhead;
    let loggers =
        scene.grouped(|work| work.traits.log_gib_per_day.map(|_| (&work.allocation.cluster, &work.name)));
    let Some(price) = settings.log_price_per_gib else {
        return outcome.needs.extend(
            (!loggers.is_empty()).then(|| "`log_price_per_gib` under [overhead], to price logs".to_owned()),
        );
    };
    for ((_, name), works) in loggers {
        let all = || works.iter().map(|&work| &scene.works[work]);
        let running: IntervalSet = all().flat_map(|work| &work.runs).map(|run| run.time).collect();
        let (first, days) = (
            &scene.works[works[0]],
            scene.monthly(time::hours(running.length())).min(HOURS_PER_MONTH) / 24.0,
        );
        let written = first.traits.log_gib_per_day.unwrap_or(0.0) * days;
        let enough = settings.log_gib_per_gpu_day
            * scene.monthly(all().map(|work| work.tally().allocated().hours()).sum())
            / 24.0;
        outcome.monthly_bill += written * price;
        let saving = (written - enough) * price;
        outcome.proposals.extend((saving > 0.0).then(|| Proposal {
            tenant: first.tenant().to_owned(),
            money: Estimate::new(0.0, saving, saving),
            source: Source::Elsewhere,
            evidence: vec![format!("It writes {} GiB of logs a month.", quantity(written))],
            formula: format!("({} − {} GiB) × {price} a GiB.", quantity(written), quantity(enough)),
            assumptions: vec![format!("Rule of thumb: {} GiB for each GPU and day is enough (`log_gib_per_gpu_day`).", settings.log_gib_per_gpu_day)],
            risk: "Fewer logs make a fault harder to trace.".to_owned(),
            fix: "Log from one rank only, sample per-step and per-request lines, and turn debug output such as NCCL_DEBUG=INFO off.".to_owned(),
            ..Proposal::about("log-volume", name)
        }));
    }
}
