//! A value that a GPU has in each of its hours, kept only where it changes.

use gputhrift_model::time::{HOUR, Millis};

/// Each step starts at a slot. There is at least one.
pub(crate) struct Steps<T>(Vec<(Millis, T)>);

impl<T: Copy + PartialEq> Steps<T> {
    pub fn constant(value: T) -> Self {
        Self(vec![(0, value)])
    }

    /// The values come in the order of their slots.
    pub fn new(values: impl Iterator<Item = (Millis, T)>, if_empty: T) -> Self {
        let mut steps: Vec<(Millis, T)> = Vec::new();
        for (slot, value) in values {
            if steps.last().is_none_or(|&(_, last)| last != value) {
                steps.push((slot, value));
            }
        }
        steps.shrink_to_fit();
        if steps.is_empty() { Self::constant(if_empty) } else { Self(steps) }
    }

    pub fn map<U: Copy + PartialEq>(&self, change: impl Fn(T) -> U) -> Steps<U> {
        Steps(self.0.iter().map(|&(slot, value)| (slot, change(value))).collect())
    }

    /// The value, if it never changes.
    #[inline]
    pub fn steady(&self) -> Option<T> {
        if let [(_, value)] = self.0[..] { Some(value) } else { None }
    }

    /// The value at this time, or the first value if the time is earlier.
    #[inline]
    pub fn at(&self, slot: Millis) -> T {
        self.steady().unwrap_or_else(|| self.0[self.position(slot)].1)
    }

    /// The values from one slot to another, both included.
    pub fn between(&self, first: Millis, last: Millis) -> impl Iterator<Item = T> {
        self.0[self.position(first)..=self.position(last)].iter().map(|&(_, value)| value)
    }

    fn position(&self, slot: Millis) -> usize {
        // A price that follows the power draw changes every hour.
        let hourly = ((slot - self.0[0].0) / HOUR) as usize;
        if self.0.get(hourly).is_some_and(|&(start, _)| start == slot) {
            return hourly;
        }
        self.0.partition_point(|&(start, _)| start <= slot).saturating_sub(1)
    }
}
