//! Sorts dormant, stuck and suspect time by workload and pattern. Each moment lands in one pattern.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Allocation, Amount, HoldingId, Span, State, View};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::settings::Settings;
use gputhrift_model::telemetry;
use gputhrift_model::time::{Interval, IntervalSet, Millis};

use crate::Horizon;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    /// No GPU of the allocation works.
    Dormant,
    /// Some GPUs are dormant while others work, so cancelling would kill real work.
    PartlyUsed,
    Stuck,
    Suspect,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dormant => "dormant",
            Self::PartlyUsed => "partly-used",
            Self::Stuck => "stuck",
            Self::Suspect => "suspect",
        }
    }
}

/// A stretch of one pattern on one device.
pub struct Run<'a> {
    pub holding: HoldingId,
    pub time: Interval,
    pub span: &'a Span,
    pub resumed: bool,
    pattern: Pattern,
}

/// One workload's runs of one pattern, over all its allocations.
pub struct Waste<'a> {
    pub pattern: Pattern,
    pub kind: SavingKind,
    pub latest: &'a Allocation,
    pub runs: Vec<Run<'a>>,
    pub seen: Amount,
    /// What is left after the start-up grace and the wait.
    pub after_waiting: Amount,
    /// The part of that in runs which no work followed.
    pub never_resumed: Amount,
    /// Set when a run lasts to the end of the data.
    pub ongoing_since: Option<Millis>,
    /// It was still held where the fetched samples stop.
    pub may_resume_unseen: bool,
    is_only_start_up: bool,
}

impl Waste<'_> {
    pub fn devices(&self) -> BTreeSet<HoldingId> {
        self.runs.iter().map(|run| run.holding).collect()
    }
}

pub fn find<'a>(view: &View<'a>, settings: &Settings, horizon: Horizon) -> Vec<Waste<'a>> {
    let reaches_horizon = |time: Interval| time.end + settings.thresholds.sample_gap >= horizon.at;
    let mut found: BTreeMap<_, Waste> = BTreeMap::new();
    for allocation in &view.ledger.allocations {
        let may_resume_unseen = horizon.more_follows && reaches_horizon(allocation.held);
        let grace_ends = allocation.held.start + settings.idle.grace;
        for kind in [SavingKind::Cash, SavingKind::Capacity] {
            for run in runs(view, allocation, settings) {
                let seen = view.worth(run.holding, run.time, kind);
                if seen.is_empty() {
                    continue;
                }
                let key = (
                    telemetry::key(&allocation.cluster),
                    &allocation.subject,
                    allocation.tenant.as_str(),
                    run.pattern,
                    kind,
                );
                let waste = found.entry(key).or_insert_with(|| Waste {
                    pattern: run.pattern,
                    kind,
                    latest: allocation,
                    runs: Vec::new(),
                    seen: Amount::default(),
                    after_waiting: Amount::default(),
                    never_resumed: Amount::default(),
                    ongoing_since: None,
                    may_resume_unseen: false,
                    is_only_start_up: true,
                });
                if allocation.held.end > waste.latest.held.end {
                    waste.latest = allocation;
                }
                waste.seen += seen;
                if run.pattern != Pattern::Suspect {
                    let acted_on =
                        Interval::new(run.time.start.max(grace_ends) + settings.idle.wait, run.time.end);
                    let won = view.worth(run.holding, acted_on, kind);
                    waste.after_waiting += won;
                    waste.never_resumed +=
                        if run.resumed || may_resume_unseen { Amount::default() } else { won };
                }
                waste.may_resume_unseen |= may_resume_unseen;
                let lasts = reaches_horizon(run.time) && !horizon.more_follows && !allocation.has_ended;
                if lasts
                    && !run.resumed
                    && (run.pattern == Pattern::PartlyUsed || ends_in_waste(view, allocation))
                {
                    waste.ongoing_since = waste.ongoing_since.max(Some(run.time.start));
                }
                let is_dormant = matches!(run.pattern, Pattern::Dormant | Pattern::PartlyUsed);
                waste.is_only_start_up &= is_dormant && run.resumed && run.time.end <= grace_ends;
                waste.runs.push(run);
            }
        }
    }
    found.into_values().filter(|waste| !waste.is_only_start_up).collect()
}

/// Stopping a workload is advised only when none of its GPUs works at the end, or might be working unseen.
fn ends_in_waste(view: &View, allocation: &Allocation) -> bool {
    let mut last_spans = allocation.holdings.iter().filter_map(|&id| view.ledger.holding(id).spans.last());
    last_spans.all(|span| matches!(span.state, State::Dormant | State::Stuck))
}

fn runs<'a>(view: &View<'a>, allocation: &Allocation, settings: &Settings) -> Vec<Run<'a>> {
    let ledger = view.ledger;
    let any_gpu_in = |states: &[State]| -> IntervalSet {
        let spans = allocation.holdings.iter().flat_map(|&id| &ledger.holding(id).spans);
        spans.filter(|span| states.contains(&span.state)).map(|span| span.interval).collect()
    };
    let (at_work, hung) = (any_gpu_in(&[State::Working, State::Sparse]), any_gpu_in(&[State::Stuck]));
    let mut runs = Vec::new();
    for &id in allocation.holdings.iter().filter(|&&id| view.keeps(id)) {
        let holding = ledger.holding(id);
        let mut add = |pattern: Pattern, span: &'a Span, time: Interval| {
            let worked = if pattern == Pattern::PartlyUsed { holding.worked } else { allocation.worked };
            runs.push(Run {
                holding: id,
                time,
                span,
                pattern,
                resumed: worked.is_some_and(|worked| worked.end > time.end),
            });
        };
        holding.suspects.iter().for_each(|span| add(Pattern::Suspect, span, span.interval));
        for span in &holding.spans {
            match span.state {
                State::Stuck => add(Pattern::Stuck, span, span.interval),
                State::Dormant => {
                    // The GPUs of one job stop a few samples apart, which is not partial use.
                    let is_long = |time: &Interval| time.length() >= settings.thresholds.dormant_after;
                    let beside_work: IntervalSet = at_work.within(span.interval).filter(is_long).collect();
                    beside_work.iter().for_each(|time| add(Pattern::PartlyUsed, span, time));
                    for time in beside_work.gaps_in(span.interval).iter() {
                        // The rank that died in a hang is dormant while the others spin, and is the same problem.
                        let is_in_hang =
                            2 * hung.within(time).map(Interval::length).sum::<Millis>() > time.length();
                        add(if is_in_hang { Pattern::Stuck } else { Pattern::Dormant }, span, time);
                    }
                }
                State::Working | State::Sparse | State::Unmeasured => {}
            }
        }
    }
    runs
}
