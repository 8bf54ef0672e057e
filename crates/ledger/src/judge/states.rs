//! The rules that put each moment of a hold in one state.

use std::ops::Range;

use gputhrift_model::settings::Thresholds;
use gputhrift_model::signal::{FULL, Readings, Signal};
use gputhrift_model::time::{Interval, IntervalSet, Millis};

use super::standing::Segment;
use crate::rows::State;

/// Reads one device's signals. Its ratios are negative when they are not reported.
pub struct Gauge<'a> {
    pub thresholds: &'a Thresholds,
    is_instance: bool,
    default_limit_mw: i32,
    floor_mw: i32,
}

impl<'a> Gauge<'a> {
    pub fn new(thresholds: &'a Thresholds, is_instance: bool, limit_w: f64) -> Self {
        let floor_mw = (thresholds.working_power_floor_w * 1e3) as i32;
        Self { thresholds, is_instance, default_limit_mw: (limit_w * 1e3) as i32, floor_mw }
    }

    /// A signal that describes the whole card, and so says nothing about a MIG instance.
    #[inline]
    pub fn card_only(&self, readings: &Readings, signal: Signal) -> i32 {
        if self.is_instance { Readings::MISSING } else { readings.raw(signal) }
    }

    #[inline]
    pub fn activity(&self, readings: &Readings) -> i32 {
        match readings.raw(Signal::Engine).max(self.card_only(readings, Signal::Utilisation)) {
            ..0 => Readings::MISSING,
            compute => compute.max(codec(readings)),
        }
    }

    #[inline]
    pub fn memory_traffic(&self, readings: &Readings) -> i32 {
        readings.get(Signal::Dram).unwrap_or_else(|| self.card_only(readings, Signal::MemoryCopy))
    }

    #[inline]
    pub fn at_working_power(&self, readings: &Readings) -> bool {
        let power = self.card_only(readings, Signal::Power);
        let limit = readings.get(Signal::PowerLimit).unwrap_or(self.default_limit_mw);
        power >= self.floor_mw
            && i64::from(power) * i64::from(FULL)
                >= i64::from(limit) * i64::from(self.thresholds.working_power)
    }

    #[inline]
    pub fn look(&self, readings: &Readings, activity: i32) -> Look {
        let limits = self.thresholds;
        let tensor = readings.raw(Signal::Tensor);
        if activity < 0 {
            Look::Ordinary
        } else if activity < limits.still_activity {
            match self.at_working_power(readings) {
                true => Look::Contradictory,
                false if tensor >= limits.idle_tensor => Look::Contradictory,
                false => Look::Still,
            }
        } else if activity < limits.stuck_activity
            || tensor >= limits.stuck_tensor
            || codec(readings) >= limits.stuck_codec
            || self.at_working_power(readings)
        {
            self.ordinary(readings)
        } else {
            match self.memory_traffic(readings) {
                ..0 if tensor >= 0 => Look::Suspect,
                traffic if (0..limits.stuck_memory_traffic).contains(&traffic) => Look::Spinning,
                _ => self.ordinary(readings),
            }
        }
    }

    /// Unless one of the two signals of activity denies the other.
    #[inline]
    fn ordinary(&self, readings: &Readings) -> Look {
        let (utilisation, engine) =
            (self.card_only(readings, Signal::Utilisation), readings.raw(Signal::Engine));
        let disagree = (0..self.thresholds.still_activity).contains(&utilisation.min(engine))
            && utilisation.max(engine) >= self.thresholds.idle_activity;
        if disagree { Look::Contradictory } else { Look::Ordinary }
    }
}

#[inline]
fn codec(readings: &Readings) -> i32 {
    readings.raw(Signal::Encoder).max(readings.raw(Signal::Decoder))
}

/// What a single moment looks like. Only a run of such moments means anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    Ordinary,
    /// No activity, and below working power.
    Still,
    /// Fully active, with nothing to show for it.
    Spinning,
    /// Fully active with no tensor activity, and no memory traffic reported to settle it.
    Suspect,
    /// One signal says that it rests, and another that it works.
    Contradictory,
}

/// One entry per tile.
pub struct Verdicts {
    pub activity: Vec<i32>,
    pub states: Vec<State>,
    looks: Vec<Look>,
}

impl Verdicts {
    /// The unbroken runs of a look that last at least `shortest`.
    pub fn runs(&self, tiles: &[Segment], look: Look, shortest: Millis) -> Vec<Range<usize>> {
        runs_of(&self.looks)
            .filter(|run| self.looks[run.start] == look && extent(&tiles[run.clone()]).length() >= shortest)
            .collect()
    }
}

/// A suspended job is still. Slurm gives only the total, so that much comes off the latest dormant time, which is
/// what a cancellation would rest on. Returns what is left of it.
pub fn spare_suspension(verdicts: &mut Verdicts, tiles: &[Segment], mut suspended: Millis) -> Millis {
    for (state, tile) in verdicts.states.iter_mut().zip(tiles).rev() {
        if suspended > 0 && *state == State::Dormant {
            *state = State::Sparse;
            suspended -= tile.time.length();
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

pub fn extent(tiles: &[Segment]) -> Interval {
    tiles.first().zip(tiles.last()).map(|(first, last)| first.time.hull(last.time)).unwrap_or_default()
}

/// Judges tiles that cover one unbroken part of a hold.
pub fn judge(tiles: &[Segment], gauge: &Gauge) -> Verdicts {
    let limits = gauge.thresholds;
    let activity: Vec<i32> = tiles.iter().map(|tile| gauge.activity(&tile.readings)).collect();
    let looks =
        tiles.iter().zip(&activity).map(|(tile, &activity)| gauge.look(&tile.readings, activity)).collect();
    let states = activity
        .iter()
        .map(|&activity| if activity < 0 { State::Unmeasured } else { State::Working })
        .collect();
    let mut verdicts = Verdicts { activity, states, looks };

    let is_low = |activity: &i32| (0..limits.idle_activity).contains(activity);
    if verdicts.activity.iter().any(is_low) {
        for stretch in quiet_stretches(tiles, &verdicts.activity, limits).iter() {
            let first = tiles.partition_point(|tile| tile.time.end <= stretch.start);
            let inside =
                &verdicts.activity[first..tiles.partition_point(|tile| tile.time.start < stretch.end)];
            if let Some((from, to)) = inside.iter().position(is_low).zip(inside.iter().rposition(is_low)) {
                replace(&mut verdicts.states[first + from..=first + to], State::Working, State::Sparse);
            }
        }
    }
    for run in verdicts.runs(tiles, Look::Still, limits.dormant_after) {
        replace(&mut verdicts.states[run], State::Sparse, State::Dormant);
    }
    for run in verdicts.runs(tiles, Look::Spinning, limits.stuck_after) {
        verdicts.states[run].fill(State::Stuck);
    }
    verdicts
}

fn replace(states: &mut [State], old: State, new: State) {
    states.iter_mut().filter(|state| **state == old).for_each(|state| *state = new);
}

/// Running totals from the start of the part.
#[derive(Clone, Copy, Default)]
struct Totals {
    measured: i64,
    activity: i64,
    tensor_measured: i64,
    tensor: i64,
}

impl Totals {
    #[inline]
    fn after(mut self, duration: Millis, activity: i32, tensor: i32) -> Self {
        if activity >= 0 {
            self.measured += duration;
            self.activity += duration * i64::from(activity);
        }
        if tensor >= 0 {
            self.tensor_measured += duration;
            self.tensor += duration * i64::from(tensor);
        }
        self
    }

    #[inline]
    fn quiet_since(&self, earlier: &Self, length: Millis, limits: &Thresholds) -> bool {
        let measured = self.measured - earlier.measured;
        let tensor_measured = self.tensor_measured - earlier.tensor_measured;
        self.activity - earlier.activity < measured * i64::from(limits.idle_activity)
            && measured * i64::from(FULL) >= length * i64::from(limits.idle_measured)
            && (tensor_measured == 0
                || self.tensor - earlier.tensor < tensor_measured * i64::from(limits.idle_tensor))
    }
}

/// The union of the windows that meet the idle rule. Means change direction only where a window's edge
/// crosses a sample's, so the windows that start or end on a sample are the ones to try.
fn quiet_stretches(tiles: &[Segment], activity: &[i32], limits: &Thresholds) -> IntervalSet {
    let part = extent(tiles);
    let length = limits.idle_window.min(part.length());
    let advance = |totals: Totals, tile: usize, duration| {
        totals.after(duration, activity[tile], tiles[tile].readings.raw(Signal::Tensor))
    };
    let mut before = Vec::with_capacity(tiles.len() + 1);
    before.push(Totals::default());
    for (position, tile) in tiles.iter().enumerate() {
        before.push(advance(before[position], position, tile.time.length()));
    }
    let totals_at = |cursor: &mut usize, at: Millis| {
        while tiles[*cursor].time.end < at {
            *cursor += 1;
        }
        advance(before[*cursor], *cursor, at - tiles[*cursor].time.start)
    };

    let (mut starting, mut ending) = (IntervalSet::default(), IntervalSet::default());
    let (mut ahead, mut behind) = (0, 0);
    for (position, tile) in tiles.iter().enumerate() {
        let Interval { start, end } = tile.time;
        if start + length <= part.end
            && totals_at(&mut ahead, start + length).quiet_since(&before[position], length, limits)
        {
            starting.push(Interval::new(start, start + length));
        }
        if end - length >= part.start
            && before[position + 1].quiet_since(&totals_at(&mut behind, end - length), length, limits)
        {
            ending.push(Interval::new(end - length, end));
        }
    }
    starting.iter().chain(ending.iter()).collect()
}
