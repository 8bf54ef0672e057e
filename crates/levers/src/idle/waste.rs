//! Sorts dormant, stuck and suspect time by workload and pattern. Each moment lands in one pattern.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Amount, View};
use gputhrift_ledger::{Allocation, HoldingId, Span, State};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::telemetry;
use gputhrift_model::time::{self, HOUR, Interval, IntervalSet, Millis};
use gputhrift_replay::fleet::{Case, Cut};
use rayon::prelude::*;

use crate::{Horizon, LeverConfig, LeverContext, Occurrence};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WasteKind {
    /// No GPU of the allocation works.
    Dormant,
    /// Some GPUs are dormant while others work, so cancelling would kill real work.
    PartlyUsed,
    Stuck,
    Suspect,
}

/// A stretch of one pattern on one device.
#[derive(Clone)]
pub struct WastedTime {
    pub holding: HoldingId,
    pub time: Interval,
    pub span: Span,
    pub resumed: bool,
    pattern: WasteKind,
}

/// One workload's runs of one pattern, over all its allocations.
pub struct Waste<'a> {
    pub pattern: WasteKind,
    pub kind: SavingKind,
    pub latest: &'a Allocation,
    pub runs: Vec<WastedTime>,
    pub seen: Amount,
    /// What is left after the start-up grace and the wait.
    pub after_waiting: Amount,
    /// The part of that in runs which no work followed.
    pub never_resumed: Amount,
    /// The times of `never_resumed`, `after_waiting` and `seen`.
    pub cuts: [Vec<Cut>; 3],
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

    /// A workload that still runs repeats its waste each time that it stops working. A finished run is one event.
    pub fn occurrences(&self, context: &LeverContext) -> Vec<Occurrence> {
        let LeverContext { view, config, horizon, .. } = *context;
        let mut times: BTreeMap<usize, Vec<Interval>> = BTreeMap::new();
        for run in &self.runs {
            times.entry(view.ledger.holding(run.holding).allocation).or_default().push(run.time);
        }
        let mut all = Vec::with_capacity(times.len());
        for (number, times) in times {
            let allocation = &view.ledger.allocations[number];
            let is_running = context.is_running(allocation);
            for time in IntervalSet::from_iter(times).iter() {
                all.push(Occurrence {
                    allocation: number,
                    time: if is_running { time } else { allocation.held },
                    weight: time.length() as f64,
                    is_ongoing: is_running && horizon.within(view.ledger).is_reached_by(time, config),
                });
            }
        }
        all
    }
}

/// Passes the wastes to `finish` one at a time, because each is large. They are in the order of their subjects.
pub fn find<T: Send>(
    view: &View,
    config: &LeverConfig,
    horizon: Horizon,
    finish: impl Fn(Waste) -> T + Sync,
) -> Vec<T> {
    let has_waste = |&id: &HoldingId| {
        let spans = &view.ledger.holding(id).spans;
        State::WASTED.into_iter().any(|state| spans.has(state)) || spans.has_suspects()
    };
    let all = view.ledger.allocations.par_iter();
    let mut wasteful: Vec<&Allocation> = all.filter(|allocation| allocation.holdings.iter().any(has_waste)).collect();
    fn subject(allocation: &Allocation) -> impl Ord {
        (telemetry::key(&allocation.cluster), &allocation.subject, &allocation.tenant)
    }
    wasteful.par_sort_by(|a, b| subject(a).cmp(&subject(b)));
    let subjects = wasteful.par_chunk_by(|a, b| subject(a) == subject(b));
    subjects.flat_map_iter(|own| of_subject(view, config, horizon, own).map(&finish)).collect()
}

fn of_subject<'a>(
    view: &View,
    config: &LeverConfig,
    horizon: Horizon,
    allocations: &[&'a Allocation],
) -> impl Iterator<Item = Waste<'a>> + use<'a> {
    let reaches_horizon = |time: Interval| horizon.is_reached_by(time, config);
    let mut found: BTreeMap<_, Box<Waste>> = BTreeMap::new();
    for &allocation in allocations {
        let runs = runs(view, allocation, config);
        let may_resume_unseen = horizon.more_follows && reaches_horizon(allocation.held);
        let grace_ends = allocation.held.start + config.levers.idle.grace;
        for kind in [SavingKind::Cash, SavingKind::Capacity] {
            for run in &runs {
                let seen = view.worth(run.holding, run.time, kind);
                if seen.is_empty() {
                    continue;
                }
                let waste = found.entry((run.pattern, kind)).or_insert_with(|| {
                    Box::new(Waste {
                        pattern: run.pattern,
                        kind,
                        latest: allocation,
                        runs: Vec::with_capacity(1),
                        seen: Amount::default(),
                        after_waiting: Amount::default(),
                        never_resumed: Amount::default(),
                        cuts: Case::ALL.map(|_| Vec::with_capacity(1)),
                        ongoing_since: None,
                        may_resume_unseen: false,
                        is_only_start_up: true,
                    })
                });
                if allocation.held.end > waste.latest.held.end {
                    waste.latest = allocation;
                }
                waste.seen += seen;
                if run.pattern != WasteKind::Suspect {
                    let acted_on =
                        Interval::new(run.time.start.max(grace_ends) + config.levers.idle.wait, run.time.end);
                    let won = view.worth(run.holding, acted_on, kind);
                    waste.after_waiting += won;
                    waste.cuts[Case::High as usize].extend(cuts(view, run.holding, run.time, kind));
                    let acted_on = cuts(view, run.holding, acted_on, kind);
                    waste.cuts[Case::Expected as usize].extend(&acted_on);
                    if !run.resumed && !may_resume_unseen {
                        waste.never_resumed += won;
                        waste.cuts[Case::Low as usize].extend(acted_on);
                    }
                }
                waste.may_resume_unseen |= may_resume_unseen;
                let lasts = reaches_horizon(run.time) && !horizon.more_follows && !allocation.has_ended;
                if lasts && !run.resumed && (run.pattern == WasteKind::PartlyUsed || ends_in_waste(view, allocation)) {
                    waste.ongoing_since = waste.ongoing_since.max(Some(run.time.start));
                }
                let is_dormant = matches!(run.pattern, WasteKind::Dormant | WasteKind::PartlyUsed);
                waste.is_only_start_up &= is_dormant && run.resumed && run.time.end <= grace_ends;
                waste.runs.push(run.clone());
            }
        }
    }
    found.into_values().filter(|waste| !waste.is_only_start_up).map(|waste| *waste)
}

/// The parts of `time` in which the GPU's price is of this kind.
fn cuts(view: &View, holding: HoldingId, time: Interval, kind: SavingKind) -> Vec<Cut> {
    let Some(time) = time.intersect(view.ledger.window.unwrap_or_default()) else { return Vec::new() };
    let other = if kind == SavingKind::Cash { SavingKind::Capacity } else { SavingKind::Cash };
    if view.worth(holding, time, other).is_empty() {
        return vec![Cut { holding, time }];
    }
    let starts = (time::floor(time.start, HOUR)..time.end).step_by(HOUR as usize);
    let hours = starts.filter_map(|start| Interval::new(start, start + HOUR).intersect(time));
    let of_kind: IntervalSet = hours.filter(|&hour| !view.worth(holding, hour, kind).is_empty()).collect();
    of_kind.iter().map(|time| Cut { holding, time }).collect()
}

/// Stopping a workload is advised only when none of its GPUs works at the end, or might be working unseen.
pub fn ends_in_waste(view: &View, allocation: &Allocation) -> bool {
    let mut last_spans = allocation.holdings.iter().filter_map(|&id| view.ledger.holding(id).spans.states().last());
    last_spans.all(|span| State::WASTED.contains(&span.state))
}

fn runs(view: &View, allocation: &Allocation, config: &LeverConfig) -> Vec<WastedTime> {
    let ledger = view.ledger;
    let any_gpu_in = |states: &[State]| -> IntervalSet {
        allocation.holdings.iter().flat_map(|&id| ledger.holding(id).spans.times_in(states)).collect()
    };
    let (at_work, hung) = (any_gpu_in(&[State::Working, State::Sparse]), any_gpu_in(&[State::Stuck]));
    let mut runs = Vec::new();
    for &id in allocation.holdings.iter().filter(|&&id| view.keeps(id)) {
        let holding = ledger.holding(id);
        let mut add = |pattern: WasteKind, span: &Span, time: Interval| {
            let worked = if pattern == WasteKind::PartlyUsed { holding.worked } else { allocation.worked };
            runs.push(WastedTime {
                holding: id,
                time,
                span: span.clone(),
                pattern,
                resumed: worked.is_some_and(|worked| worked.end > time.end),
            });
        };
        for span in holding.spans.suspects() {
            add(WasteKind::Suspect, &span, span.interval);
        }
        for span in holding.spans.states() {
            match span.state {
                State::Stuck => add(WasteKind::Stuck, &span, span.interval),
                State::Dormant => {
                    // The GPUs of one job stop a few samples apart, which is not partial use.
                    let is_long = |time: &Interval| time.length() >= config.thresholds.dormant_after;
                    let beside_work: IntervalSet = at_work.within(span.interval).filter(is_long).collect();
                    for time in beside_work.iter() {
                        add(WasteKind::PartlyUsed, &span, time);
                    }
                    for time in beside_work.gaps_in(span.interval).iter() {
                        // The rank that died in a hang is dormant while the others spin, and is the same problem.
                        let is_in_hang = 2 * hung.within(time).map(Interval::length).sum::<Millis>() > time.length();
                        add(if is_in_hang { WasteKind::Stuck } else { WasteKind::Dormant }, &span, time);
                    }
                }
                State::Working | State::Sparse | State::Unmeasured => {}
            }
        }
    }
    runs
}
