//! Warnings about gaps and conflicts between the sources.

use std::collections::BTreeSet;

use gputhrift_ledger::{CardRecord, Ledger, Listing};
use gputhrift_model::roster::{Node, Roster, Run};
use gputhrift_model::telemetry::{Census, WorkloadKind};
use gputhrift_model::time::{self, Interval};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, moment, some_of};
use jiff::tz::TimeZone;

use crate::inputs::Inputs;

/// A server is not asked what came long before or after the window, so an outage at its edge looks like an absence.
pub fn cut_at_the_edges(ledger: &Ledger, census: &Census) -> Option<Warning> {
    let usual = ledger.measured.hull()?.length();
    let present = |record: &CardRecord| record.hours.totals().present;
    let partly_there = ledger.cards.iter().filter(|record| present(record) + time::HOUR < usual).count();
    let cards = partly_there + census.cards.len().saturating_sub(ledger.cards.len());
    let message = format!(
        "{} sent no samples at the start or the end of the window, and that time is left out of all figures. If \
         the cause was an outage and not a GPU joining or leaving, the hours and cost are too low.",
        count(cards, "GPU")
    );
    (cards > 0).then(|| Warning::new(Code::Coverage, message))
}

pub fn of_tenant_rules(fitted: &[usize]) -> Vec<Warning> {
    let unused = (1..).zip(fitted).filter(|&(_, &count)| count == 0);
    unused
        .map(|(number, _)| Warning::new(Code::Unmatched, format!("[[tenant]] number {number} matches no workload.")))
        .collect()
}

/// The nodes whose labels show GPUs, when no source counts them.
fn uncounted(roster: &Roster, cards: &[CardRecord], window: Option<Interval>) -> Option<Warning> {
    let with_cards = roster.sightings.iter().filter(|node| !node.cards.is_empty()).map(|node| &node.name);
    let counted: BTreeSet<&String> = with_cards.chain(cards.iter().map(|record| &record.card.node)).collect();
    let existed = |node: &Node| {
        window.is_none_or(|time| node.since < Some(time.end) && node.until.is_none_or(|until| until > time.start))
    };
    let nodes = roster.sightings.iter().filter(|node| existed(node) && !counted.contains(&node.name));
    let names: BTreeSet<&String> = nodes.map(|node| &node.name).collect();
    let message = format!(
        "The labels of {} show GPUs, but no GPU is offered there and no source says how many there are. Their hours \
         and cost are missing. Check the GPU driver and the device plugin on those nodes. If DRA offers the GPUs, \
         add a listing of resourceslices.",
        some_of(&names)
    );
    (!names.is_empty()).then(|| Warning::new(Code::Uncounted, message))
}

/// Without a time limit, a job whose end was lost cannot be told from one that still runs.
fn without_a_limit(roster: &Roster, window: Interval) -> Option<Warning> {
    const SUSPECT_DAYS: i64 = 14;
    let is_suspect = |run: &&Run| {
        let is_open = run.end.is_none() && !run.is_listed && run.owner.kind.properties().has_accounting;
        let is_old = run.start.is_some_and(|start| start + SUSPECT_DAYS * time::DAY < window.end);
        is_open && is_old && run.record.time_limit.is_none()
    };
    let names: BTreeSet<&String> = roster.runs.iter().filter(is_suspect).map(|run| &run.owner.workload).collect();
    let message = format!(
        "Accounting has no end and no time limit for {} that started over {SUSPECT_DAYS} days before the window ends \
         ({}). Such a job is billed until the window ends, even if Slurm has only lost its end. Check with \
         `sacctmgr show runawayjobs`, and include the column Timelimit in saved sacct output.",
        count(names.len(), "job"),
        some_of(&names)
    );
    (!names.is_empty()).then(|| Warning::new(Code::Assumed, message))
}

pub fn of_roster(
    inputs: &Inputs,
    roster: &Roster,
    cards: &[CardRecord],
    window: Option<Interval>,
    zone: &TimeZone,
) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(uncounted(roster, cards, window));
    let Some(window) = window.filter(|_| !roster.is_empty()) else { return warnings };
    warnings.extend(without_a_limit(roster, window));
    let remedies = [
        (WorkloadKind::Pod, "pods", "To include past pods, read kube-state-metrics from Prometheus."),
        (WorkloadKind::SlurmJob, "jobs", "To include past jobs, add the output of sacct."),
        (WorkloadKind::Other, "virtual machines", "Each virtual machine is assumed to have run for the whole window."),
    ];
    for (kind, noun, remedy) in remedies {
        let runs = || roster.runs.iter().filter(|run| run.owner.kind == kind);
        // A live Slurm's accounting was asked too, and has rightly said nothing of jobs after the window.
        let has_past = kind.properties().has_accounting
            && inputs.clusters.iter().flat_map(gputhrift_schedulers::enabled).any(|scheduler| scheduler.kind() == kind);
        let matters = |run: &Run| !has_past || run.start.is_some_and(|start| start < window.end);
        if runs().any(matters) && runs().all(|run| run.is_snapshot) {
            let message = format!(
                "The {noun} come from a listing of one moment. Those that had already ended are \
                 missing, unless telemetry labels name them. {remedy}"
            );
            warnings.push(Warning::new(Code::Snapshot, message));
        }
    }
    let crowded = || roster.nodes.iter().filter(|node| node.cards.len() >= Node::MOST_CARDS as usize);
    if crowded().next().is_some() {
        let message = format!(
            "The scheduler lists {} or more on {}. Any beyond that number are left out; check that these are \
             physical GPUs.",
            count(Node::MOST_CARDS as usize, "GPU"),
            some_of(crowded().map(|node| &node.name))
        );
        warnings.push(Warning::new(Code::Ambiguous, message));
    }
    let open = roster.runs.iter().filter(|run| run.start.is_some() && run.end.is_none()).count();
    if let Some(as_of) = roster.as_of.filter(|&as_of| open > 0 && as_of + time::HOUR < window.end) {
        let message = format!(
            "The scheduler's records show nothing after {}. Work that was still running then ({}) is billed \
             until the end of the window.",
            moment(as_of, zone),
            count(open, "run")
        );
        warnings.push(Warning::new(Code::Snapshot, message));
    }
    let nodes = |holds: &dyn Fn(&CardRecord) -> bool| -> BTreeSet<&str> {
        cards
            .iter()
            .filter(|record| holds(record))
            .map(|record| if record.card.node.is_empty() { "(unnamed node)" } else { record.card.node.as_str() })
            .collect()
    };
    let scheduled = nodes(&|record| {
        record.listing != Listing::Telemetry || record.holdings.iter().any(|holding| holding.run.is_some())
    });
    let reporting = nodes(&|record| record.cadence.is_some());
    if let Some((silent, unscheduled)) =
        scheduled.difference(&reporting).next().zip(reporting.difference(&scheduled).next())
    {
        let message = format!(
            "The scheduler lists nodes that sent no telemetry ({}), and the telemetry has nodes that ran none \
             of the scheduler's work ({}). If names \
             such as `{silent}` and `{unscheduled}` mean one node, its GPUs are counted twice. Give the \
             scheduler's name in a `node` column, or name its label with labels.node.",
            some_of(scheduled.difference(&reporting)),
            some_of(reporting.difference(&scheduled))
        );
        warnings.push(Warning::new(Code::Ambiguous, message));
    }
    warnings
}
