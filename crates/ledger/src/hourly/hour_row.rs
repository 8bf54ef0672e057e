//! What one holder did with one device in one slot.

use std::ops::AddAssign;

use gputhrift_model::signal::{Signal, SignalMask};
use gputhrift_model::time::{HOUR, Interval, MINUTE, Millis};
use gputhrift_model::units::{GpuTime, Share};

use super::list::{Decode, Iter, Row, Rows};
use crate::rows::State;
use crate::summaries::{SignalSummaries, Summary};
use crate::varint::{Reader, Writer};

const WHOLE_HOUR: u32 = HOUR as u32;
const FIVE_MINUTES: u32 = 5 * MINUTE as u32;

/// A holding in one slot of the [`crate::Calendar`], at one share. Durations are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HourRow {
    pub slot: Millis,
    pub share: Share,
    /// By [`State`].
    pub states: [u32; State::ALL.len()],
    /// Activity in parts per million × time, over working and idle time.
    pub useful: u64,
    pub signals: SignalSummaries,
    /// Time by tenth of activity.
    pub activity_histogram: [u32; 10],
    /// By five minutes of the UTC hour.
    pub five_minutes: [FiveMinutes; 12],
}

/// Activity in ten-thousandths × time, and the time measured. Unlike a mean, it can be merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FiveMinutes {
    pub sum: u32,
    pub time: u32,
}

/// The part of an [`HourRow`] that hours and costs are made from. It is much quicker to decode.
#[derive(Clone, Copy, Debug)]
pub struct HourTime {
    pub slot: Millis,
    pub share: Share,
    pub sums: TimeSums,
}

/// The time of some rows, before it is multiplied by their share.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeSums {
    /// By [`State`].
    pub states: [Millis; State::ALL.len()],
    /// Activity in parts per million × time.
    pub useful: i64,
    /// SM activity in parts per million × time.
    pub effective: i64,
    pub with_sm_activity: Millis,
}

/// The sums of a holding's rows.
#[derive(Clone, Copy, Default)]
pub struct HeldTotals {
    pub sums: TimeSums,
    /// The share of the first row.
    share: Option<Share>,
    has_other_shares: bool,
    /// Whether activity was ever measured.
    pub has_activity: bool,
    reported: SignalMask,
    above_zero: SignalMask,
}

impl HeldTotals {
    /// The share, if all rows have the same one.
    #[inline]
    pub fn steady_share(&self) -> Option<Share> {
        self.share.filter(|_| !self.has_other_shares)
    }

    pub fn has_signals(&self) -> bool {
        self.reported != 0
    }

    pub fn reports(&self, signal: Signal) -> bool {
        self.reported & signal.bit() != 0
    }

    pub fn was_above_zero(&self, signal: Signal) -> bool {
        self.above_zero & signal.bit() != 0
    }
}

impl AddAssign for HeldTotals {
    #[inline]
    fn add_assign(&mut self, later: Self) {
        self.sums += later.sums;
        self.share = self.share.or(later.share);
        self.has_other_shares |= later.has_other_shares || later.share.is_some() && later.share != self.share;
        self.has_activity |= later.has_activity;
        self.reported |= later.reported;
        self.above_zero |= later.above_zero;
    }
}

impl AddAssign for TimeSums {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        for (own, theirs) in self.states.iter_mut().zip(other.states) {
            *own += theirs;
        }
        self.useful += other.useful;
        self.effective += other.effective;
        self.with_sm_activity += other.with_sm_activity;
    }
}

impl HourTime {
    pub fn held(&self) -> GpuTime {
        self.share.over(self.sums.states.iter().sum())
    }
}

impl HourRow {
    pub fn held(&self) -> GpuTime {
        self.time().held()
    }

    #[inline]
    fn time(&self) -> HourTime {
        let sm_activity = self.signals[Signal::SmActive];
        let sums = TimeSums {
            states: self.states.map(Millis::from),
            useful: self.useful as i64,
            effective: sm_activity.sum as i64,
            with_sm_activity: sm_activity.time.into(),
        };
        HourTime { slot: self.slot, share: self.share, sums }
    }
}

impl Rows<HourRow> {
    pub fn times(&self) -> Iter<'_, HourTime> {
        self.decode()
    }

    /// The times of the rows whose slots start in `time`.
    pub fn times_during(&self, time: Interval) -> Iter<'_, HourTime> {
        self.decode_during(time)
    }

    /// All rows, or none if no row has a reading. A long time without telemetry then costs nothing.
    pub fn with_readings(&self) -> Iter<'_, HourRow> {
        let totals = self.totals();
        if totals.has_signals() || totals.has_activity { self.iter() } else { self.during(Interval::default()) }
    }
}

impl Row for HourRow {
    type Totals = HeldTotals;

    fn slot(&self) -> Millis {
        self.slot
    }

    fn encode(&self, out: &mut Writer) {
        let sm_activity = self.signals[Signal::SmActive];
        out.put(Share::WHOLE.0.wrapping_sub(self.share.0).into());
        out.put_array(self.states, WHOLE_HOUR);
        out.put(self.useful);
        out.put(sm_activity.sum);
        out.put(sm_activity.time.into());

        out.put(self.signals.reported().into());
        for (_, summary) in self.signals.iter() {
            out.put(WHOLE_HOUR.wrapping_sub(summary.time).into());
            out.put(summary.sum);
            out.put((summary.max as u32).into());
        }
        out.put_array(self.activity_histogram, WHOLE_HOUR);
        out.put_array(self.five_minutes.map(|part| part.time), FIVE_MINUTES);
        let has_sums = self.five_minutes.iter().any(|part| part.sum > 0);
        out.put(has_sums.into());
        if has_sums {
            for part in self.five_minutes {
                out.put_bytes(part.sum.to_le_bytes());
            }
        }
    }

    #[inline]
    fn totals(&self) -> HeldTotals {
        let above_zero = self.signals.iter().filter(|(_, summary)| summary.max > 0);
        HeldTotals {
            sums: self.time().sums,
            share: Some(self.share),
            has_other_shares: false,
            has_activity: self.activity_histogram != [0; 10],
            reported: self.signals.reported(),
            above_zero: above_zero.fold(0, |mask, (signal, _)| mask | signal.bit()),
        }
    }
}

impl Decode for HourTime {
    #[inline(always)]
    fn decode(slot: Millis, from: &mut Reader) -> Self {
        let share = Share(Share::WHOLE.0.wrapping_sub(from.take() as u32));
        let sums = TimeSums {
            states: from.take_array(WHOLE_HOUR).map(Millis::from),
            useful: from.take() as i64,
            effective: from.take() as i64,
            with_sm_activity: from.take() as Millis,
        };
        Self { slot, share, sums }
    }

    #[inline]
    fn set_slot(&mut self, slot: Millis) {
        self.slot = slot;
    }
}

impl Decode for HourRow {
    fn decode(slot: Millis, from: &mut Reader) -> Self {
        let HourTime { share, sums, .. } = HourTime::decode(slot, from);
        let signals = SignalSummaries::from_fn(from.take() as SignalMask, || Summary {
            time: WHOLE_HOUR.wrapping_sub(from.take() as u32),
            sum: from.take(),
            max: from.take() as i32,
        });
        let activity_histogram = from.take_array(WHOLE_HOUR);
        let mut five_minutes = from.take_array(FIVE_MINUTES).map(|time| FiveMinutes { sum: 0, time });
        if from.take() > 0 {
            for part in &mut five_minutes {
                part.sum = u32::from_le_bytes(from.take_bytes());
            }
        }
        let states = sums.states.map(|time| time as u32);
        Self { slot, share, states, useful: sums.useful as u64, signals, activity_histogram, five_minutes }
    }

    fn set_slot(&mut self, slot: Millis) {
        self.slot = slot;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_figure_of_a_row_comes_back() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut number = || [0, WHOLE_HOUR, FIVE_MINUTES, u32::MAX, random.u32(..)][random.usize(..5)];
        let mut rows = Vec::new();
        for slot in 0..300 {
            let mut row = HourRow {
                slot: slot * HOUR,
                share: Share(number()),
                states: [(); 5].map(|()| number()),
                useful: u64::from(number()) << 12,
                activity_histogram: [(); 10].map(|()| number()),
                five_minutes: [(); 12].map(|()| FiveMinutes { sum: number(), time: number() }),
                ..HourRow::default()
            };
            for signal in Signal::ALL {
                row.signals
                    .add(signal, Summary { sum: u64::from(number()) << 20, time: number(), max: number() as i32 });
            }
            rows.push(row);
        }
        let list = Rows::from(rows.clone());
        assert_eq!(list.to_vec(), rows);
        assert!(list.times().map(|time| time.held()).eq(rows.iter().map(HourRow::held)));
    }
}
