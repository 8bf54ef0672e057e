//! GPUs that report a hardware error.
//!
//! An exporter keeps repeating the last XID error, and the ECC counter stays up. So only a change counts.

use std::collections::BTreeSet;

use gputhrift_billing::Amount;
use gputhrift_ledger::{Allocation, CardRecord, Holding, HourRow, Summary};
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{MINUTE, Millis};
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{moment, some_of};

use crate::fix::drain_command;
use crate::workload::display_name;
use crate::{ActionOwner, ActionTemplate, Label, Level, LeverContext, Pattern, Proposal, Usage};

const FAULTY: Pattern = Pattern {
    name: "faulty-gpu",
    label: "hardware error",
    action: Some(ActionTemplate {
        title: "Take {} out of service for a test",
        noun: "GPU",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Low,
    }),
};

/// The XID errors that point to the hardware or its firmware. Programs cause most of the others.
const HARDWARE_XIDS: [(i32, &str); 9] = [
    (48, "a double-bit ECC error"),
    (64, "a failure to remap a memory row"),
    (74, "an NVLink error"),
    (79, "the GPU has fallen off the bus"),
    (94, "a contained ECC error"),
    (95, "an uncontained ECC error"),
    (119, "a time-out of the GPU's system processor"),
    (120, "an error of the GPU's system processor"),
    (140, "an unrecovered ECC error"),
];

/// A series that is this much shorter than the others began during the hour.
const LATE: u32 = 5 * MINUTE as u32;

struct Fault<'a> {
    what: String,
    slot: Millis,
    holding: &'a Holding,
}

pub fn proposals(context: &LeverContext) -> Vec<Proposal> {
    let has_errors = |holding: &Holding| {
        [Signal::Xid, Signal::EccErrors].into_iter().any(|signal| holding.hours.totals().was_above_zero(signal))
    };
    let has_any = |record: &CardRecord| record.holdings.iter().any(has_errors);
    let gpus = context.view.cards().filter(|(_, record)| has_any(record));
    gpus.filter_map(|(card, record)| {
        let kept: BTreeSet<usize> = context.view.holdings_on(card).map(|(_, holding)| holding.allocation).collect();
        let mut faults = faults(record);
        faults.retain(|fault| kept.contains(&fault.holding.allocation));
        (!faults.is_empty()).then(|| proposal(context, record, &faults))
    })
    .collect()
}

fn faults(record: &CardRecord) -> Vec<Fault<'_>> {
    let mut rows: Vec<(HourRow, &Holding)> =
        record.holdings.iter().flat_map(|holding| holding.hours.iter().map(move |row| (row, holding))).collect();
    rows.sort_by_key(|(row, holding)| (row.slot, holding.held.start));
    let mut faults = Vec::new();
    let (mut last_xid, mut last_errors) = (None, None);
    for (row, holding) in rows {
        let Some(sampled) = row.signals.iter().map(|(_, summary)| summary.time).max() else { continue };
        let is_steady = |summary: Summary| summary.sum == summary.max as u64 * u64::from(summary.time);
        let mut note = |what: String| faults.push(Fault { what, slot: row.slot, holding });

        // Some exporters leave the series out until the first error.
        let xid = row.signals[Signal::Xid];
        let is_new = last_xid.map_or(!is_steady(xid) || xid.time + LATE < sampled, |last| last != xid.max);
        if let Some((code, meaning)) = HARDWARE_XIDS.iter().find(|&&(code, _)| is_new && code == xid.max) {
            note(format!("XID {code} ({meaning})"));
        }
        if xid.time > 0 || last_xid.is_none() {
            last_xid = Some(xid.max);
        }

        let errors = row.signals[Signal::EccErrors];
        if errors.time > 0 {
            if last_errors.map_or(!is_steady(errors), |last| errors.max > last) {
                note("an uncorrectable ECC error".to_owned());
            }
            last_errors = Some(errors.max);
        }
    }
    faults
}

fn proposal(context: &LeverContext, record: &CardRecord, faults: &[Fault]) -> Proposal {
    let (view, name) = (context.view, record.card.name());
    let numbers: BTreeSet<usize> = faults.iter().map(|fault| fault.holding.allocation).collect();
    let runs = || numbers.iter().map(|&number| &view.ledger.allocations[number]);
    let holdings = runs().flat_map(|run| &run.holdings).filter(|&&id| view.keeps(id));
    let held: Amount = holdings.map(|&id| view.allocated(id)).sum();
    let usage = Usage {
        gpu_hours: held.hours(),
        cost: held.cost(),
        is_indicative: held.indicative > GpuTime::ZERO,
        ..Usage::default()
    };
    let kinds: BTreeSet<&String> = faults.iter().map(|fault| &fault.what).collect();
    let last = &faults[faults.len() - 1];
    let describe = |run: &Allocation| format!("{} (outcome: {})", display_name(run), run.outcome.name());
    Proposal {
        tenant: Label::of_tenants(&runs().map(|run| run.tenant.as_str()).collect()),
        evidence: vec![
            format!(
                "{name} reported {}. The last error was first seen in the hour from {}.",
                some_of(kinds),
                moment(last.slot, view.zone)
            ),
            format!(
                "It was held by {}. At stake are their {}.",
                some_of(runs().map(describe)),
                usage.describe(context)
            ),
        ],
        formula: "No saving is claimed, because it is not known how often the error would come again.".to_owned(),
        risk: "The node takes no new work until it is returned to service. A reset clears some of these errors."
            .to_owned(),
        fix: "Drain the node, reset the GPU, and run the vendor's diagnostics, such as `dcgmi diag -r 3`. Ask the \
            owners of those runs to check their results."
            .to_owned(),
        command: drain_command(
            view.ledger.allocations[last.holding.allocation].owner.kind,
            &record.card.node,
            "gpu-error",
        ),
        usage,
        ..Proposal::about(&FAULTY, name.as_str())
    }
}
