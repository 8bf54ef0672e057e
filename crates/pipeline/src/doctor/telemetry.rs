//! Checks that the telemetry has each signal, and names who held the GPUs.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::View;
use gputhrift_ledger::{Attribution, CardRecord, Holding, Listing};
use gputhrift_model::catalog::Vendor;
use gputhrift_model::signal::{Signal, SignalUnit};
use gputhrift_model::telemetry::{WorkloadKind, state_rule};
use gputhrift_model::words::{percent, some_of};
use gputhrift_report::Check;
use gputhrift_sources::SeenNames;
use gputhrift_sources::exporters::Profile;

use super::advice::{Vendors, advice, how_to_sample};
use super::check::check;

/// A signal counts as present when this share of the time has it.
const ENOUGH: f64 = 0.95;

/// The name of each check, and the signals of which one is enough.
fn needed_signals() -> [(&'static str, &'static [Signal]); 10] {
    [
        ("Activity", state_rule::ACTIVITY.signals()),
        ("Memory traffic, to find hung jobs", state_rule::MEMORY_TRAFFIC.signals()),
        ("Tensor activity, to recognize light work", state_rule::TENSOR.signals()),
        ("Power, for energy and to confirm idleness", &[Signal::Power]),
        ("Memory use, to plan sharing", &[Signal::MemoryUsed]),
        ("SM activity, for effective hours and stragglers", &[Signal::SmActive]),
        ("FP32 and FP64 activity, to tell HPC work from a hang", &[Signal::Fp32, Signal::Fp64]),
        ("SM clock, to find throttled GPUs", &[Signal::SmClock]),
        ("Throttle reasons, to say why a GPU is slow", &[Signal::Throttling]),
        ("ECC and XID errors, to find faulty GPUs", &[Signal::EccErrors, Signal::Xid]),
    ]
}

fn held_hours<'a>(holdings: impl Iterator<Item = &'a Holding>) -> f64 {
    holdings.flat_map(|holding| holding.hours.times()).map(|row| row.held().hours()).sum()
}

pub fn signals(view: &View, seen: &SeenNames) -> Vec<Check> {
    if view.ledger.window.is_none() && !seen.profiles().is_empty() {
        return signals_of_a_scrape(seen);
    }
    if view.ledger.cards.is_empty() {
        return Vec::new();
    }
    let mut checks = vec![samples(view, seen)];
    for (name, wanted) in needed_signals() {
        let by_vendor = reported_time(view, wanted);
        let reported: f64 = by_vendor.values().map(|time| time.reported).sum();
        let sampled: f64 = by_vendor.values().map(|time| time.sampled).sum();
        if sampled == 0.0 {
            continue;
        }
        let lacking = by_vendor.iter().filter(|(_, time)| time.reported < ENOUGH * time.sampled);
        let lacking: Vendors = lacking.map(|(&vendor, _)| vendor).collect();
        let detail = format!("Reported for {} of the allocated time that has samples", percent(reported / sampled));
        let fix = advice(seen, &lacking, |profile| profile.signal_advice(wanted));
        let gpus: BTreeSet<&String> = lacking.iter().flat_map(|vendor| &by_vendor[vendor].lacking).collect();
        let gpus = gpus.into_iter().cloned().collect();
        checks.push(Check { gpus, ..check(name, lacking.is_empty(), detail, &fix) });
    }
    checks.extend(second_signal(view, seen));
    checks
}

/// A scrape has no hours to analyze, but it shows which metrics are exported.
fn signals_of_a_scrape(seen: &SeenNames) -> Vec<Check> {
    let of_signal = |(name, wanted): (&str, &[Signal])| {
        let mut lacking = seen.profiles();
        lacking.retain(|profile| !seen.has_signal(profile, wanted));
        let fixes: Vec<String> = lacking.iter().filter_map(|profile| profile.signal_advice(wanted)).collect();
        let detail = if lacking.is_empty() { "The scrape has it" } else { "The scrape does not have it" };
        check(name, lacking.is_empty(), detail.to_owned(), &fixes.join(" "))
    };
    needed_signals().map(of_signal).into()
}

fn samples(view: &View, seen: &SeenNames) -> Check {
    let records = view.cards().map(|(_, record)| record);
    let silent: Vec<&CardRecord> = records.filter(|record| record.hours.totals().reporting == 0).collect();
    let names: BTreeSet<String> = silent.iter().map(|record| record.card.name()).collect();
    let detail = if silent.is_empty() {
        "Every GPU sends samples".to_owned()
    } else {
        format!("No samples came from {}.", some_of(&names))
    };
    let vendors: Vendors = silent.iter().map(|record| record.vendor()).collect();
    let fixes: Vec<String> = vendors.into_iter().map(|vendor| how_to_sample(seen, vendor)).collect();
    Check { gpus: names.into_iter().collect(), ..check("Telemetry", silent.is_empty(), detail, &fixes.join(" ")) }
}

#[derive(Default)]
struct SignalTime {
    /// The time for which the device is known, and that has any sample at all.
    sampled: f64,
    reported: f64,
    /// The GPUs that report it for too little of their own time.
    lacking: Vec<String>,
}

fn reported_time(view: &View, wanted: &[Signal]) -> BTreeMap<Vendor, SignalTime> {
    let mut by_vendor: BTreeMap<Vendor, SignalTime> = BTreeMap::new();
    for (_, record) in view.cards() {
        let mut time = SignalTime::default();
        let is_metered = record.hours.totals().metered > 0;
        for holding in record.holdings.iter().chain(&record.beside) {
            let is_partition = holding.instance.is_some();
            // No setting gives AMD's partitions more than activity and power.
            let is_reportable = wanted == state_rule::ACTIVITY.signals() || wanted == [Signal::Power];
            if is_partition && record.vendor() == Vendor::Amd && !is_reportable {
                continue;
            }
            for row in &holding.hours {
                let sampled = row.signals.iter().map(|(_, summary)| summary.time).max().unwrap_or(0);
                // A partition repeats its GPU's clock and errors, which describe no work.
                let is_of_work = wanted.iter().all(|signal| signal.unit() == SignalUnit::Ratio);
                let counted = wanted.iter().filter(|&&signal| state_rule::applies(signal, is_partition && is_of_work));
                // Power gives the energy of a partitioned GPU too, on whichever partition it is reported.
                let reported = if is_partition && is_metered && wanted == [Signal::Power] {
                    sampled
                } else {
                    counted.map(|&signal| row.signals[signal].time).max().unwrap_or(0)
                };
                time.sampled += f64::from(sampled);
                time.reported += f64::from(reported);
            }
        }
        let all = by_vendor.entry(record.vendor()).or_default();
        all.sampled += time.sampled;
        all.reported += time.reported;
        if time.reported < ENOUGH * time.sampled {
            all.lacking.push(record.card.name());
        }
    }
    by_vendor
}

/// Only for a fleet with GPUs whose activity cannot be trusted alone.
fn second_signal(view: &View, seen: &SeenNames) -> Option<Check> {
    let mut is_needed = false;
    let mut whole = BTreeSet::new();
    let mut partitions = BTreeSet::new();
    let mut vendors = Vendors::new();
    for (id, holding) in view.holdings() {
        let record = &view.ledger.cards[id.card];
        let Some(latest) = holding.spans.states().filter(|span| span.means().activity.is_some()).last() else {
            continue;
        };
        is_needed |= record.vendor().needs_second_signal();
        if record.lacks_second_signal(holding, &latest) {
            vendors.insert(record.vendor());
            let names = if holding.instance.is_some() { &mut partitions } else { &mut whole };
            names.insert(record.card.name());
        }
    }
    let mut fixes = Vec::new();
    if !whole.is_empty() {
        fixes.push(advice(seen, &vendors, |profile| profile.signal_advice(state_rule::MEMORY_TRAFFIC.signals())));
    }
    if !partitions.is_empty() {
        fixes.push("A partition has no second signal, so check idle workloads on partitions by hand.".to_owned());
    }
    let detail = if fixes.is_empty() {
        "Memory traffic or power confirms the activity of every AMD GPU".to_owned()
    } else {
        format!(
            "AMD GPUs can wrongly report no activity, and nothing else shows the work on {}. Reclaim spares their \
             workloads.",
            some_of(whole.union(&partitions))
        )
    };
    let result = check("A second signal, to cancel idle work", fixes.is_empty(), detail, &fixes.join(" "));
    is_needed.then(|| Check { gpus: whole.union(&partitions).cloned().collect(), ..result })
}

pub fn owners(view: &View, seen: &SeenNames) -> Vec<Check> {
    let all = held_hours(view.holdings().map(|(_, holding)| holding));
    let share = |is_it: &dyn Fn(&Holding, WorkloadKind) -> bool| {
        let holdings = view.holdings().map(|(_, holding)| holding);
        held_hours(holdings.filter(|holding| is_it(holding, view.ledger.allocations[holding.allocation].owner.kind)))
            / all
    };
    let mut checks = Vec::new();
    if all == 0.0 {
        return checks;
    }
    let has_no_label =
        |holding: &Holding| matches!(holding.attribution, Attribution::Unplaced | Attribution::Unattributed);
    let unlabeled = view.holdings().filter(|(_, holding)| has_no_label(holding));
    let vendors: Vendors = unlabeled.map(|(id, _)| view.ledger.cards[id.card].vendor()).collect();
    let pod_labels = advice(seen, &vendors, Profile::pod_label_advice);
    let job_labels = format!(
        "{} Saved sacct output needs the column JobIDRaw, because array tasks are labeled with that id. If jobs \
         have labels and their GPUs are still unknown, set slurm.gpu_order.",
        advice(seen, &vendors, Profile::job_label_advice)
    );
    for (kind, name, fix) in [
        (WorkloadKind::SlurmJob, "The GPUs of each job", &job_labels),
        (WorkloadKind::Pod, "The GPUs of each pod", &pod_labels),
    ] {
        let of_kind = share(&|_, own| own == kind);
        if of_kind > 0.0 {
            let known =
                1.0 - share(&|holding, own| own == kind && holding.attribution == Attribution::Unplaced) / of_kind;
            checks.push(check(name, known >= ENOUGH, format!("Known for {} of their GPU-hours", percent(known)), fix));
        }
    }
    let named = 1.0 - share(&|holding, _| holding.attribution == Attribution::Unattributed);
    let has_scheduler = view.holdings().any(|(_, holding)| holding.run.is_some())
        || view.cards().any(|(_, record)| record.listing == Listing::Scheduler);
    let fix = if has_scheduler {
        "Some GPUs were busy while no known job or pod held them. Check that the scheduler's records cover the \
         window, and that --timezone matches them."
            .to_owned()
    } else {
        format!("Add --slurm or --kubernetes, or label the series. On Kubernetes: {pod_labels} On Slurm: {job_labels}")
    };
    checks.push(check(
        "Owners",
        named >= ENOUGH,
        format!("Named for {} of the allocated GPU-hours", percent(named)),
        &fix,
    ));
    let tenantless = share(&|holding, kind| kind == WorkloadKind::SlurmJob && holding.run.is_none());
    if tenantless > 1.0 - ENOUGH {
        let detail = format!(
            "{} of the allocated GPU-hours belong to jobs that are known only from a label, so their accounts \
             are unknown.",
            percent(tenantless)
        );
        checks.push(check("Slurm accounts", false, detail, "Add --slurm, or saved sacct output for the same time."));
    }
    checks
}
