//! What the sources, taken together, leave open.

use std::collections::BTreeSet;

use gputhrift_ledger::{CardRecord, Ledger, Listing};
use gputhrift_model::roster::{Node, Roster, Run};
use gputhrift_model::telemetry::{Census, WorkloadKind};
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, moment, some_of};
use jiff::tz::TimeZone;

use crate::inputs::Inputs;

/// A server is not asked what came long before or after the window, so an outage at its edge looks like an absence.
pub fn cut_at_the_edges(ledger: &Ledger, census: &Census) -> Option<Warning> {
    let usual = ledger.measured.hull()?.length();
    let present =
        |record: &CardRecord| record.hours.iter().map(|hour| Millis::from(hour.present)).sum::<Millis>();
    let partly_there = ledger.cards.iter().filter(|record| present(record) + time::HOUR < usual).count();
    let cards = partly_there + census.cards.len().saturating_sub(ledger.cards.len());
    let message = format!(
        "{} sent no samples at the start or the end of the window, and that time is in no figure. If it \
         was an outage and not a card joining or leaving, the hours and cost are too low.",
        count(cards, "card")
    );
    (cards > 0).then(|| Warning::new(Code::Coverage, message))
}

pub fn of_tenant_rules(fitted: &[usize]) -> Vec<Warning> {
    let unused = (1..).zip(fitted).filter(|&(_, &count)| count == 0);
    unused
        .map(|(number, _)| {
            Warning::new(Code::Unmatched, format!("[[tenant]] number {number} matches no workload."))
        })
        .collect()
}

pub fn of_roster(
    inputs: &Inputs,
    roster: &Roster,
    cards: &[CardRecord],
    window: Option<Interval>,
    zone: &TimeZone,
) -> Vec<Warning> {
    let Some(window) = window.filter(|_| !roster.is_empty()) else { return Vec::new() };
    let mut warnings = Vec::new();
    let remedies = [
        (WorkloadKind::Pod, "pods", "kube-state-metrics in Prometheus has the past."),
        (WorkloadKind::SlurmJob, "jobs", "sacct has the past."),
        (WorkloadKind::Other, "virtual machines", "Each is taken to have run for the whole window."),
    ];
    for (kind, noun, remedy) in remedies {
        let runs = || roster.runs.iter().filter(|run| run.owner.kind == kind);
        // A live Slurm's accounting was asked too, and has rightly said nothing of jobs after the window.
        let has_past =
            kind == WorkloadKind::SlurmJob && inputs.clusters.iter().any(|cluster| cluster.slurm.enabled);
        let matters = |run: &Run| !has_past || run.start.is_some_and(|start| start < window.end);
        if runs().any(matters) && runs().all(|run| run.is_snapshot) {
            let message = format!(
                "The {noun} come from a listing of one moment. Those that were gone by then are \
                 missing, unless telemetry labels name them. {remedy}"
            );
            warnings.push(Warning::new(Code::Snapshot, message));
        }
    }
    let crowded = || roster.nodes.iter().filter(|node| node.cards.len() >= Node::MOST_CARDS as usize);
    if crowded().next().is_some() {
        let message = format!(
            "The scheduler lists {} or more on {}. Any beyond that number are left out; check that these are cards.",
            count(Node::MOST_CARDS as usize, "GPU"),
            some_of(crowded().map(|node| &node.name))
        );
        warnings.push(Warning::new(Code::Ambiguous, message));
    }
    let open = roster.runs.iter().filter(|run| run.start.is_some() && run.end.is_none()).count();
    if let Some(as_of) = roster.as_of.filter(|&as_of| open > 0 && as_of + time::HOUR < window.end) {
        let message = format!(
            "The scheduler's records show nothing after {}. What still ran then ({}) is billed to the \
             window's end.",
            moment(as_of, zone),
            count(open, "run")
        );
        warnings.push(Warning::new(Code::Snapshot, message));
    }
    let nodes = |holds: &dyn Fn(&CardRecord) -> bool| -> BTreeSet<&str> {
        cards
            .iter()
            .filter(|record| holds(record))
            .map(
                |record| {
                    if record.card.node.is_empty() { "(unnamed node)" } else { record.card.node.as_str() }
                },
            )
            .collect()
    };
    let scheduled = nodes(&|record| {
        record.listing != Listing::Telemetry || record.holdings.iter().any(|holding| holding.run.is_some())
    });
    let reporting = nodes(&|record| record.cadence.is_some());
    if let Some((silent, stranger)) =
        scheduled.difference(&reporting).next().zip(reporting.difference(&scheduled).next())
    {
        let message = format!(
            "The scheduler's {} sent no telemetry, and the telemetry's {} ran none of its work. If names \
             such as `{silent}` and `{stranger}` mean one node, its cards are counted twice. Give the \
             scheduler's name in a `node` column, or name its label with labels.node.",
            some_of(scheduled.difference(&reporting)),
            some_of(reporting.difference(&scheduled))
        );
        warnings.push(Warning::new(Code::Ambiguous, message));
    }
    warnings
}
