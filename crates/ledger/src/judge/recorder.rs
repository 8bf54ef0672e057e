//! Reduces a hold's judged tiles to the rows and spans that the ledger keeps.

use std::ops::Range;

use gputhrift_model::signal::{Readings, Signal, SignalKind};
use gputhrift_model::telemetry::state_rule::{Appearance, SampleJudge};
use gputhrift_model::time::{DAY, HOUR, Interval, MINUTE, Millis};
use gputhrift_model::units::Share;

use super::holds::Hold;
use super::segments::Segment;
use super::states::{Verdicts, extent, runs_of};
use crate::calendar::Calendar;
use crate::hourly::HourRow;
use crate::rows::{HoldingData, State};
use crate::shares::Timeline;
use crate::spans::{Span, SpanLists, Spans};
use crate::summaries::Summary;

const FIVE_MINUTES: u32 = 5 * MINUTE as u32;

pub struct Recorder<'a> {
    holding: HoldingData,
    hours: Vec<HourRow>,
    spans: SpanLists,
    calendar: &'a Calendar,
    bounds: Interval,
    cuts_spans: bool,
    /// The stored signals that any tile may report.
    signals: Vec<Signal>,
}

impl<'a> Recorder<'a> {
    pub fn new(
        hold: &Hold,
        shares: Timeline,
        calendar: &'a Calendar,
        bounds: Interval,
        cuts_spans: bool,
    ) -> Option<Self> {
        let holding = HoldingData {
            attribution: hold.attribution,
            instance: hold.instance.cloned().map(Box::new),
            held: hold.times.hull()?,
            shares: shares.into_iter().filter_map(|(time, share)| Some((time.intersect(bounds)?, share))).collect(),
            ..HoldingData::default()
        };
        let signals = Signal::in_mask(hold.signals()).filter(|signal| signal.is_stored()).collect();
        Some(Self { holding, hours: Vec::new(), spans: SpanLists::default(), calendar, bounds, cuts_spans, signals })
    }

    pub fn add(&mut self, tiles: &[Segment], verdicts: &Verdicts, gauge: &SampleJudge) {
        let limits = gauge.thresholds;
        let Self { bounds, calendar, cuts_spans, .. } = *self;
        let in_window = |run: &Range<usize>| extent(&tiles[run.clone()]).intersect(bounds);
        // A still or suspect run is mostly a whole span too.
        let spans = |runs: Vec<Range<usize>>, known: &[Span]| {
            let span = |time: Interval| match known.binary_search_by_key(&time, |span| span.interval) {
                Ok(found) => known[found].clone(),
                Err(_) => span(tiles, verdicts, time, gauge),
            };
            let mut spans = Vec::new();
            for (run, inside) in
                runs.into_iter().filter_map(|run| Some((extent(&tiles[run.clone()]), in_window(&run)?)))
            {
                if !cuts_spans {
                    spans.push(span(run));
                } else if inside.length() > DAY && span(inside).is_blank() {
                    // Years without telemetry are cut only one day at a time, by `LedgerChunk::into_days`.
                    spans.push(span(inside));
                } else {
                    spans.extend(calendar.cut(inside).map(|(_, time)| span(time)));
                }
            }
            spans
        };
        let (holding, SpanLists { states, stills, suspects }) = (&mut self.holding, &mut self.spans);
        states.extend(spans(runs_of(&verdicts.states).collect(), &[]));
        stills.extend(spans(verdicts.runs(tiles, Appearance::Still, limits.still_after), states));
        suspects.extend(spans(verdicts.runs(tiles, Appearance::Suspect, limits.stuck_after), states));
        let contradictions = verdicts.runs(tiles, Appearance::Contradictory, limits.still_after);
        for time in contradictions.iter().filter_map(in_window) {
            holding.contradicted.push(time);
        }

        let worked = worked(tiles, verdicts, 0..tiles.len(), gauge);
        holding.worked = holding.worked.into_iter().chain(worked).reduce(Interval::hull);
        self.add_hours(tiles, verdicts);
    }

    pub fn finish(self) -> HoldingData {
        HoldingData { hours: self.hours.into(), spans: Spans::from(&self.spans), ..self.holding }
    }

    fn add_hours(&mut self, tiles: &[Segment], verdicts: &Verdicts) {
        let part = extent(tiles);
        let (shares, hours) = (&self.holding.shares, &mut self.hours);
        let first = shares.partition_point(|(time, _)| time.end <= part.start);
        let mut next = 0;
        let mut durations = Vec::with_capacity(tiles.len());
        for (time, share) in shares[first..].iter().map_while(|&(time, share)| Some((time.intersect(part)?, share))) {
            for (slot, time) in self.calendar.cut(time) {
                let row = row_for(hours, slot, share);
                next += tiles[next..].iter().take_while(|tile| tile.time.end <= time.start).count();
                let hour = slot - slot.rem_euclid(HOUR);
                let tiles = &tiles[next..];
                durations.clear();
                let moments = verdicts.states[next..].iter().zip(&verdicts.activity[next..]);
                for (tile, (&state, &activity)) in tiles.iter().zip(moments) {
                    let Some(Interval { start, end }) = tile.time.intersect(time) else { break };
                    durations.push((end - start) as u32);
                    add_moment(row, (start - hour) as u32..(end - hour) as u32, state, activity);
                }
                row.signals.reserve(self.signals.len());
                for &signal in &self.signals {
                    let values = tiles.iter().map(|tile| tile.readings.raw(signal));
                    let summary = if signal == Signal::SmActive {
                        summarize(signal, values.zip(&verdicts.states[next..]).map(effective), &durations)
                    } else {
                        summarize(signal, values, &durations)
                    };
                    row.signals.add(signal, summary);
                }
                next += durations.len() - 1;
            }
        }
    }
}

fn row_for(hours: &mut Vec<HourRow>, slot: Millis, share: Share) -> &mut HourRow {
    let back = hours.iter().rev().take_while(|row| row.slot == slot).position(|row| row.share == share);
    if back.is_none() {
        hours.push(HourRow { slot, share, ..HourRow::default() });
    }
    let position = hours.len() - 1 - back.unwrap_or(0);
    &mut hours[position]
}

/// `time` counts from the start of the UTC hour.
#[inline]
fn add_moment(row: &mut HourRow, time: Range<u32>, state: State, activity: i32) {
    let duration = time.end - time.start;
    row.states[state as usize] += duration;
    let Ok(activity) = u32::try_from(activity) else { return };
    if state.can_be_useful() {
        row.useful += u64::from(activity) * u64::from(duration);
    }
    row.activity_histogram[(activity / 100_000).min(9) as usize] += duration;
    let mut from = time.start;
    while from < time.end {
        let number = from / FIVE_MINUTES;
        let five = &mut row.five_minutes[number as usize];
        let until = time.end.min((number + 1) * FIVE_MINUTES);
        five.sum += activity / 100 * (until - from);
        five.time += until - from;
        from = until;
    }
}

/// SM activity counts in the same states as activity does for useful time.
fn effective((value, state): (i32, &State)) -> i32 {
    match state {
        State::Unmeasured => Readings::MISSING,
        State::Stuck => value.min(0),
        State::Working | State::Sparse | State::Dormant => value,
    }
}

#[inline]
fn summarize(signal: Signal, values: impl Iterator<Item = i32>, durations: &[u32]) -> Summary {
    let (mut summary, mut flags) = (Summary::default(), 0);
    // A missing value adds zeros, which is quicker than a branch.
    for (value, &duration) in values.zip(durations) {
        summary.time += if value >= 0 { duration } else { 0 };
        let value = value.max(0);
        summary.sum += value as u64 * u64::from(duration);
        summary.max = summary.max.max(value);
        flags |= value;
    }
    Summary { max: if signal.kind() == SignalKind::BitMask { flags } else { summary.max }, ..summary }
}

fn worked(tiles: &[Segment], verdicts: &Verdicts, run: Range<usize>, gauge: &SampleJudge) -> Option<Interval> {
    let works = |&tile: &usize| {
        verdicts.activity[tile] >= gauge.thresholds.still_activity && verdicts.states[tile] != State::Stuck
    };
    Some(tiles[run.clone().find(works)?].time.hull(tiles[run.rev().find(works)?].time))
}

fn span(tiles: &[Segment], verdicts: &Verdicts, interval: Interval, gauge: &SampleJudge) -> Span {
    let run = tiles.partition_point(|tile| tile.time.end <= interval.start)
        ..tiles.partition_point(|tile| tile.time.start < interval.end);
    let worked = worked(tiles, verdicts, run.clone(), gauge).and_then(|worked| worked.intersect(interval));
    let state = verdicts.states[run.start];
    let activity = &verdicts.activity[run.clone()];
    let tiles = &tiles[run];
    let mut sums = [(0_i64, 0_i64); 5];
    for (tile, &activity) in tiles.iter().zip(activity) {
        let readings = &tile.readings;
        let length = tile.time.end.min(interval.end) - tile.time.start.max(interval.start);
        let power = gauge.signal(readings, Signal::Power);
        let values = [
            activity,
            readings.raw(Signal::Tensor),
            gauge.memory_traffic(readings),
            power,
            readings.raw(Signal::MemoryUsed),
        ];
        for ((sum, time), value) in sums.iter_mut().zip(values) {
            if value >= 0 {
                *sum += i64::from(value) * length;
                *time += length;
            }
        }
    }
    let memory = || tiles.iter().filter_map(|tile| tile.readings.get(Signal::MemoryUsed));
    Span { interval, state, sums, memory_mib: memory().next().zip(memory().next_back()), worked }
}
