//! A pass that begins or ends inside a long silence takes the GPU to be absent. One pass over all of it would keep
//! the GPU in the fleet, and bill a holder that is there on both sides, so that is added here.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::roster::NodeHistory;
use gputhrift_model::time::{HOUR, Interval, IntervalSet};
use gputhrift_model::units::{GpuTime, Share};

use super::merge;
use crate::calendar::Calendar;
use crate::hourly::{CardHour, HourRow};
use crate::rows::{Attribution, CardRecord, Holding, HoldingData, Listing, State};
use crate::spans::{Span, SpanLists, Spans};

/// When each run was held on a node, for the nodes on which some GPU has a gap. Each pass may book a run whose GPU is
/// unknown on another GPU, so a gap on one GPU need not be a gap in the run.
pub struct NodeRuns(BTreeMap<(String, usize), IntervalSet>);

impl NodeRuns {
    pub fn new(records: &[CardRecord]) -> Self {
        let with_gaps = records.iter().filter(|record| record.present.iter().nth(1).is_some());
        let nodes: BTreeSet<&str> = with_gaps.map(|record| record.card.node.as_str()).collect();
        let mut times: BTreeMap<_, Vec<Interval>> = BTreeMap::new();
        for record in records.iter().filter(|record| nodes.contains(record.card.node.as_str())) {
            for (run, holding) in record.holdings.iter().filter_map(|holding| Some((holding.run?, holding))) {
                let known = times.entry((record.card.node.clone(), run)).or_default();
                known.extend(holding.shares.iter().map(|&(time, _)| time));
            }
        }
        Self(times.into_iter().map(|(key, times)| (key, times.into_iter().collect())).collect())
    }

    fn has_moved(&self, record: &CardRecord, holding: &Holding, silence: Interval) -> bool {
        let run = holding.run.filter(|_| holding.attribution == Attribution::Unplaced);
        run.and_then(|run| self.0.get(&(record.card.node.clone(), run))).is_some_and(|times| times.overlaps(silence))
    }
}

pub fn across_silences(record: CardRecord, history: &NodeHistory, runs: &NodeRuns, calendar: &Calendar) -> CardRecord {
    let gaps = record.present.gaps_in(record.present.hull().unwrap_or_default());
    let states = || history.of(&record.card.cluster, &record.card.node);
    // The GPU was really gone if its node was created again since, or was known to be without it.
    let is_absence = |gap: &Interval| {
        let is_new = states().any(|state| state.node.since > Some(gap.start) && state.node.since <= Some(gap.end));
        let described: IntervalSet = states().map(|state| state.time).collect();
        is_new || described.gaps_in(*gap).is_empty()
    };
    let silences: IntervalSet = gaps.iter().filter(|gap| !is_absence(gap)).collect();
    if silences.is_empty() {
        return record;
    }
    let fillers: Vec<CardRecord> = silences.iter().map(|silence| filler(&record, silence, runs, calendar)).collect();
    merge::records([record].into_iter().chain(fillers).collect())
}

fn filler(record: &CardRecord, silence: Interval, runs: &NodeRuns, calendar: &Calendar) -> CardRecord {
    let returns = |before: &Holding| {
        let mut after = record.holdings.iter().filter(|other| other.holder() == before.holder());
        after.any(|other| other.shares.iter().any(|(time, _)| time.start == silence.end))
    };
    let holdings = record.holdings.iter().filter_map(|before| {
        let &(_, share) = before.shares.iter().find(|(time, _)| time.end == silence.start)?;
        let goes_on = returns(before) && !runs.has_moved(record, before, silence);
        goes_on.then(|| unmeasured(before, silence, share, calendar))
    });
    let holdings: Vec<Holding> = holdings.collect();
    let held: u32 = holdings.iter().map(|holding| holding.shares[0].1.0).sum();
    let free = Share(record.size.0.saturating_sub(held));
    let last_before = record.hours.during(Interval::new(silence.start - HOUR, silence.start)).last();
    let power_limit_mw = last_before.or_else(|| record.hours.first()).and_then(|hour| hour.power_limit_mw);
    let hours = calendar.cut(silence).map(|(slot, time)| CardHour {
        slot,
        present: time.length() as u32,
        unallocated: if record.listing == Listing::Implied { GpuTime::ZERO } else { free.over(time.length()) },
        power_limit_mw,
        ..CardHour::default()
    });
    CardRecord {
        card: record.card.clone(),
        listing: record.listing,
        size: record.size,
        present: [silence].into_iter().collect(),
        hours: hours.collect(),
        holdings,
        ..CardRecord::default()
    }
}

fn unmeasured(before: &Holding, silence: Interval, share: Share, calendar: &Calendar) -> Holding {
    let row = |(slot, time): (_, Interval)| {
        let mut row = HourRow { slot, share, ..HourRow::default() };
        row.states[State::Unmeasured as usize] = time.length() as u32;
        row
    };
    let span =
        Span { interval: silence, state: State::Unmeasured, sums: Default::default(), memory_mib: None, worked: None };
    let data = HoldingData {
        attribution: before.attribution,
        instance: before.instance.clone(),
        shares: [(silence, share)].into(),
        hours: calendar.cut(silence).map(row).collect(),
        spans: Spans::from(&SpanLists { states: vec![span], ..SpanLists::default() }),
        ..HoldingData::default()
    };
    Holding::new(before.owner, before.run, data)
}
