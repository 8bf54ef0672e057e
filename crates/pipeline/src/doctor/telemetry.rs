//! Whether the telemetry has each signal, and names who held the cards.

use super::check;
use gputhrift_ledger::{Attribution, Holding, Listing, View};
use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::WorkloadKind;
use gputhrift_model::words::{percent, some_of};
use gputhrift_report::Check;
use std::collections::BTreeSet;

/// A signal counts as there when this much of the time has it.
const ENOUGH: f64 = 0.95;

/// What is lost without it, the signals of which one will do, and the line for dcgm-exporter's counters file.
const SIGNALS: [(&str, &[Signal], &str); 4] = [
    (
        "Activity",
        &[Signal::Utilisation, Signal::Engine],
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE, gauge, Engine activity",
    ),
    (
        "Memory traffic, to find hangs",
        &[Signal::Dram, Signal::MemoryCopy],
        "DCGM_FI_PROF_DRAM_ACTIVE, gauge, DRAM activity",
    ),
    (
        "Tensor activity, to spare light work",
        &[Signal::Tensor],
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE, gauge, Tensor activity",
    ),
    (
        "Power, for energy and as a second opinion",
        &[Signal::Power],
        "DCGM_FI_DEV_POWER_USAGE, gauge, Power draw",
    ),
];

const SLURM_LABELS: &str = "Install the script that `gputhrift init --slurm-hooks DIR` writes as Slurm's Prolog and Epilog, \
     and run dcgm-exporter with --hpc-job-mapping-dir=/run/dcgm-job-map. Saved sacct output needs the \
     column JobIDRaw, by which array tasks are labelled. MIG nodes need a site's own prolog.";
const POD_LABELS: &str = "Run dcgm-exporter with DCGM_EXPORTER_KUBERNETES=true, and for shared cards with \
     --kubernetes-virtual-gpus.";

fn held_hours<'a>(holdings: impl Iterator<Item = &'a Holding>) -> f64 {
    holdings.flat_map(|holding| &holding.hours).map(|row| row.held().hours()).sum()
}

pub fn signals(view: &View) -> Vec<Check> {
    let silent: BTreeSet<String> = view
        .cards()
        .filter(|(_, record)| record.hours.iter().all(|hour| hour.reporting == 0))
        .map(|(_, record)| record.card.name())
        .collect();
    let detail = if silent.is_empty() {
        "Every card reports".to_owned()
    } else {
        format!("No samples came from {}.", some_of(&silent))
    };
    let mut checks = vec![check(
        "Telemetry",
        silent.is_empty(),
        detail,
        "Run dcgm-exporter or `gputhrift collect` for all cards of those nodes, and give the samples \
         with --prometheus or as files.",
    )];
    // Time for which the device is known, and that has any sample at all.
    let rows = || {
        view.cards()
            .flat_map(|(_, record)| record.holdings.iter().chain(&record.beside))
            .flat_map(|holding| holding.hours.iter().map(move |row| (holding, row)))
    };
    let reporting: f64 = rows()
        .map(|(_, row)| f64::from(row.signals.iter().map(|summary| summary.time).max().unwrap_or(0)))
        .sum();
    for (name, wanted, line) in SIGNALS.into_iter().filter(|_| reporting > 0.0) {
        let says_something = |holding: &Holding, signal: Signal| {
            holding.instance.is_none() || !matches!(signal, Signal::Utilisation | Signal::MemoryCopy)
        };
        let times = rows().map(|(holding, row)| {
            wanted
                .iter()
                .filter(|&&signal| says_something(holding, signal))
                .map(|&signal| row.signals[signal as usize].time)
                .max()
                .unwrap_or(0)
        });
        let share = times.map(f64::from).sum::<f64>() / reporting;
        let limit = if line.contains("_PROF_") {
            " It needs a data-centre card, and nvidia-smi does not have it."
        } else {
            ""
        };
        let fix = format!("Add the line `{line}` to dcgm-exporter's counters file.{limit}");
        checks.push(check(
            name,
            share >= ENOUGH,
            format!("In {} of the held time that has samples", percent(share)),
            &fix,
        ));
    }
    checks
}

pub fn owners(view: &View) -> Vec<Check> {
    let all = held_hours(view.holdings().map(|(_, holding)| holding));
    let share = |is_it: &dyn Fn(&Holding, WorkloadKind) -> bool| {
        let holdings = view.holdings().map(|(_, holding)| holding);
        held_hours(
            holdings.filter(|holding| is_it(holding, view.ledger.allocations[holding.allocation].owner.kind)),
        ) / all
    };
    let mut checks = Vec::new();
    if all == 0.0 {
        return checks;
    }
    for (kind, name, fix) in [
        (WorkloadKind::SlurmJob, "The card of each job", SLURM_LABELS),
        (WorkloadKind::Pod, "The card of each pod", POD_LABELS),
    ] {
        let of_kind = share(&|_, own| own == kind);
        if of_kind > 0.0 {
            let known = 1.0
                - share(&|holding, own| own == kind && holding.attribution == Attribution::Unplaced)
                    / of_kind;
            checks.push(check(
                name,
                known >= ENOUGH,
                format!("Known for {} of their GPU-hours", percent(known)),
                fix,
            ));
        }
    }
    let named = 1.0 - share(&|holding, _| holding.attribution == Attribution::Unattributed);
    let has_scheduler = view.holdings().any(|(_, holding)| holding.run.is_some())
        || view.cards().any(|(_, record)| record.listing == Listing::Scheduler);
    let fix = match has_scheduler {
        true => "Cards were busy while no known run held them. Check that the scheduler's records cover the \
         window, and their --timezone."
            .to_owned(),
        false => format!(
            "Add --slurm or --kubernetes. To label the series under Kubernetes: {POD_LABELS} Under Slurm: \
         {SLURM_LABELS}"
        ),
    };
    checks.push(check(
        "Owners",
        named >= ENOUGH,
        format!("Named for {} of the allocated GPU-hours", percent(named)),
        &fix,
    ));
    let tenantless = share(&|holding, kind| kind == WorkloadKind::SlurmJob && holding.run.is_none());
    if tenantless > 1.0 - ENOUGH {
        let detail =
            format!("{} of the allocated GPU-hours are jobs that only a label names.", percent(tenantless));
        checks.push(check(
            "Slurm accounts",
            false,
            detail,
            "Add --slurm, or saved sacct output for the same time.",
        ));
    }
    checks
}
