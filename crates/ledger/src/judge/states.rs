//! Applies the state rule to an allocation, and gives each of its moments one state.

use std::ops::Range;

use gputhrift_model::telemetry::state_rule::{self, Appearance, IdleRule, SampleJudge, TimeSum};
use gputhrift_model::time::{Interval, IntervalSet, Millis};

use super::segments::Segment;
use crate::rows::State;

/// Each list has one entry for each segment.
pub struct Verdicts {
    pub activity: Vec<i32>,
    pub states: Vec<State>,
    looks: Vec<Appearance>,
}

impl Verdicts {
    /// The unbroken runs of a look that last at least `shortest`.
    pub fn runs(&self, segments: &[Segment], look: Appearance, shortest: Millis) -> Vec<Range<usize>> {
        // Most holdings never have most looks, and that is much quicker to see.
        let looks = if self.looks.contains(&look) { &self.looks[..] } else { &[] };
        runs_of(looks)
            .filter(|run| self.looks[run.start] == look && extent(&segments[run.clone()]).length() >= shortest)
            .collect()
    }
}

/// A suspended job looks dormant. Slurm gives only the total suspended time, so it is subtracted from the latest
/// dormant time, which a cancellation would be based on. Returns the suspended time that remains.
pub fn spare_suspension(verdicts: &mut Verdicts, segments: &[Segment], mut suspended: Millis) -> Millis {
    for (state, segment) in verdicts.states.iter_mut().zip(segments).rev() {
        if suspended > 0 && *state == State::Dormant {
            *state = State::Sparse;
            suspended -= segment.time.length();
        }
    }
    suspended
}

pub fn runs_of<T: PartialEq>(values: &[T]) -> impl Iterator<Item = Range<usize>> {
    let mut from = 0;
    values.chunk_by(T::eq).map(move |run| {
        from += run.len();
        from - run.len()..from
    })
}

pub fn extent(segments: &[Segment]) -> Interval {
    segments.first().zip(segments.last()).map(|(first, last)| first.time.hull(last.time)).unwrap_or_default()
}

/// Classifies segments that cover one unbroken part of an allocation.
pub fn judge(segments: &[Segment], device: &SampleJudge) -> Verdicts {
    let limits = device.thresholds;
    let activity: Vec<i32> = segments.iter().map(|segment| device.activity(&segment.readings)).collect();
    let looks =
        segments.iter().zip(&activity).map(|(segment, &activity)| device.look(&segment.readings, activity)).collect();
    let states =
        activity.iter().map(|&activity| if activity < 0 { State::Unmeasured } else { State::Working }).collect();
    let mut verdicts = Verdicts { activity, states, looks };

    let idle = state_rule::idle(limits);
    let is_low = |activity: &i32| (0..idle.activity_below).contains(activity);
    if verdicts.activity.iter().any(is_low) {
        for stretch in idle_stretches(segments, &verdicts.activity, device, &idle).iter() {
            let first = segments.partition_point(|segment| segment.time.end <= stretch.start);
            let inside =
                &verdicts.activity[first..segments.partition_point(|segment| segment.time.start < stretch.end)];
            if let Some((from, to)) = inside.iter().position(is_low).zip(inside.iter().rposition(is_low)) {
                replace(&mut verdicts.states[first + from..=first + to], State::Working, State::Sparse);
            }
        }
    }
    for run in verdicts.runs(segments, Appearance::Still, state_rule::dormant(limits).duration) {
        replace(&mut verdicts.states[run], State::Sparse, State::Dormant);
    }
    for run in verdicts.runs(segments, Appearance::Spinning, state_rule::stuck(limits).duration) {
        verdicts.states[run].fill(State::Stuck);
    }
    verdicts
}

fn replace(states: &mut [State], old: State, new: State) {
    for state in states {
        if *state == old {
            *state = new;
        }
    }
}

/// Running totals from the start of the part.
#[derive(Clone, Copy, Default)]
struct Totals {
    activity: TimeSum,
    tensor: TimeSum,
}

impl Totals {
    #[inline]
    fn after(mut self, duration: Millis, activity: i32, tensor: i32) -> Self {
        for (total, value) in [(&mut self.activity, activity), (&mut self.tensor, tensor)] {
            if value >= 0 {
                total.time += duration;
                total.sum += duration * i64::from(value);
            }
        }
        self
    }

    #[inline]
    fn is_idle_since(&self, earlier: &Self, length: Millis, rule: &IdleRule) -> bool {
        let since = |now: TimeSum, then: TimeSum| TimeSum { time: now.time - then.time, sum: now.sum - then.sum };
        rule.holds(length, since(self.activity, earlier.activity), since(self.tensor, earlier.tensor))
    }
}

/// The union of the windows that meet the idle rule. Means change direction only where a window's edge
/// crosses a sample's, so the windows that start or end on a sample are the ones to try.
fn idle_stretches(segments: &[Segment], activity: &[i32], device: &SampleJudge, rule: &IdleRule) -> IntervalSet {
    let part = extent(segments);
    let length = rule.window.min(part.length());
    let advance = |totals: Totals, segment: usize, duration| {
        totals.after(duration, activity[segment], device.tensor(&segments[segment].readings))
    };
    let mut before = Vec::with_capacity(segments.len() + 1);
    before.push(Totals::default());
    for (position, segment) in segments.iter().enumerate() {
        before.push(advance(before[position], position, segment.time.length()));
    }
    let totals_at = |cursor: &mut usize, at: Millis| {
        while segments[*cursor].time.end < at {
            *cursor += 1;
        }
        advance(before[*cursor], *cursor, at - segments[*cursor].time.start)
    };

    let mut starting = IntervalSet::default();
    let mut ending = IntervalSet::default();
    let mut ahead = 0;
    let mut behind = 0;
    for (position, segment) in segments.iter().enumerate() {
        let Interval { start, end } = segment.time;
        if start + length <= part.end
            && totals_at(&mut ahead, start + length).is_idle_since(&before[position], length, rule)
        {
            starting.push(Interval::new(start, start + length));
        }
        if end - length >= part.start
            && before[position + 1].is_idle_since(&totals_at(&mut behind, end - length), length, rule)
        {
            ending.push(Interval::new(end - length, end));
        }
    }
    starting.iter().chain(ending.iter()).collect()
}
