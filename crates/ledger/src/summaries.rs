//! The hourly summaries of the signals that the signal table marks as stored.

use std::ops::Index;

use gputhrift_model::signal::{Signal, SignalMask};
use smallvec::SmallVec;

/// One signal over some time, in the signal's encoding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Value × milliseconds. SM activity counts as zero while a device is stuck, so its sum is the effective time.
    pub sum: u64,
    /// The milliseconds for which the signal was reported.
    pub time: u32,
    /// The highest value. For a bit mask, every flag that was set.
    pub max: i32,
}

/// Indexed by [`Signal`]. Most sites report few of the signals, so only those take memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SignalSummaries {
    reported: SignalMask,
    /// One for each bit of `reported`, in the order of the signals.
    summaries: SmallVec<[Summary; 8]>,
}

impl SignalSummaries {
    pub fn stored_signals() -> impl Iterator<Item = Signal> {
        Signal::ALL.into_iter().filter(|signal| signal.is_stored())
    }

    /// Calls `summary` once for each signal in the mask, in their order.
    #[inline]
    pub(crate) fn from_fn(reported: SignalMask, mut summary: impl FnMut() -> Summary) -> Self {
        Self { reported, summaries: Signal::in_mask(reported).map(|_| summary()).collect() }
    }

    pub(crate) fn reported(&self) -> SignalMask {
        self.reported
    }

    /// The signals that were reported.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Signal, &Summary)> {
        Signal::in_mask(self.reported).zip(&self.summaries)
    }

    /// The mean in the signal's unit. `None` if the signal was not reported.
    pub fn mean(&self, signal: Signal) -> Option<f64> {
        let Summary { sum, time, .. } = self[signal];
        (time > 0).then(|| signal.decode(sum as f64 / f64::from(time)))
    }

    /// The encoded peak. `None` if the signal was not reported.
    pub fn peak(&self, signal: Signal) -> Option<i32> {
        let Summary { max, time, .. } = self[signal];
        (time > 0).then_some(max)
    }

    /// Makes room for this many signals in all.
    #[inline]
    pub fn reserve(&mut self, signals: usize) {
        self.summaries.reserve_exact(signals.saturating_sub(self.summaries.len()));
    }

    #[inline]
    pub fn add(&mut self, signal: Signal, more: Summary) {
        if more.time == 0 {
            return;
        }
        // Signals mostly come in their order.
        if self.reported < signal.bit() {
            self.reported |= signal.bit();
            return self.summaries.push(more);
        }
        let position = self.position(signal);
        if self.reported & signal.bit() == 0 {
            self.reported |= signal.bit();
            return self.summaries.insert(position, more);
        }
        let own = &mut self.summaries[position];
        own.sum += more.sum;
        own.time += more.time;
        own.max = signal.kind().peak(own.max, more.max);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (signal, &more) in other.iter() {
            self.add(signal, more);
        }
    }

    #[inline]
    fn position(&self, signal: Signal) -> usize {
        (self.reported & (signal.bit() - 1)).count_ones() as usize
    }
}

impl Index<Signal> for SignalSummaries {
    type Output = Summary;

    #[inline]
    fn index(&self, signal: Signal) -> &Summary {
        const NEVER_REPORTED: Summary = Summary { sum: 0, time: 0, max: 0 };
        if self.reported & signal.bit() == 0 { &NEVER_REPORTED } else { &self.summaries[self.position(signal)] }
    }
}
