//! Instants and half-open intervals, in milliseconds since the Unix epoch.

use jiff::{Timestamp, ZonedDateTime, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub type Millis = i64;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// The start of 2200. Readers refuse later times, so that sums of instants cannot overflow.
pub const END_OF_TIME: Millis = 7_258_118_400 * SECOND;

/// The time from `start` up to, and not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    pub start: Millis,
    pub end: Millis,
}

impl Interval {
    #[inline]
    pub const fn new(start: Millis, end: Millis) -> Self {
        Self { start, end }
    }

    #[inline]
    pub fn length(self) -> Millis {
        (self.end - self.start).max(0)
    }

    #[inline]
    pub fn contains(self, at: Millis) -> bool {
        self.start <= at && at < self.end
    }

    #[inline]
    pub fn intersect(self, other: Self) -> Option<Self> {
        let common = Self::new(self.start.max(other.start), self.end.min(other.end));
        (common.start < common.end).then_some(common)
    }

    /// The shortest interval that contains both intervals.
    #[inline]
    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }
}

/// Sorted intervals that neither overlap nor touch. Most sets have one, which needs no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntervalSet(SmallVec<[Interval; 1]>);

impl IntervalSet {
    /// Adds an interval that starts no earlier than those before it.
    #[inline]
    pub fn push(&mut self, interval: Interval) {
        match self.0.last_mut() {
            _ if interval.end <= interval.start => {}
            Some(last) if interval.start <= last.end => last.end = last.end.max(interval.end),
            _ => self.0.push(interval),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Interval> + '_ {
        self.0.iter().copied()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn length(&self) -> Millis {
        self.iter().map(Interval::length).sum()
    }

    #[inline]
    pub fn hull(&self) -> Option<Interval> {
        Some(self.0.first()?.hull(*self.0.last()?))
    }

    #[inline]
    pub fn contains(&self, at: Millis) -> bool {
        self.within(Interval::new(at, at + 1)).next().is_some()
    }

    /// The parts of the set that lie inside `bounds`.
    #[inline]
    pub fn within(&self, bounds: Interval) -> impl Iterator<Item = Interval> + '_ {
        let first = self.0.partition_point(|interval| interval.end <= bounds.start);
        self.0[first..].iter().map_while(move |interval| interval.intersect(bounds))
    }

    /// Like [`Self::within`], but in reverse order.
    pub fn backwards(&self, bounds: Interval) -> impl Iterator<Item = Interval> + '_ {
        let after = self.0.partition_point(|interval| interval.start < bounds.end);
        self.0[..after].iter().rev().map_while(move |interval| interval.intersect(bounds))
    }

    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(other.iter().flat_map(|interval| self.within(interval)).collect())
    }

    #[inline]
    pub fn overlaps(&self, interval: Interval) -> bool {
        self.within(interval).next().is_some()
    }

    /// The parts of `bounds` that the set leaves uncovered.
    pub fn gaps_in(&self, bounds: Interval) -> Self {
        let mut gaps = Self::default();
        let mut from = bounds.start;
        for covered in self.within(bounds) {
            gaps.push(Interval::new(from, covered.start));
            from = covered.end;
        }
        gaps.push(Interval::new(from, bounds.end));
        gaps
    }
}

impl FromIterator<Interval> for IntervalSet {
    fn from_iter<I: IntoIterator<Item = Interval>>(intervals: I) -> Self {
        let mut all: SmallVec<[Interval; 1]> = intervals.into_iter().filter(|one| one.start < one.end).collect();
        if all.len() > 1 {
            all.sort();
            all.dedup_by(|later, kept| {
                let touches = later.start <= kept.end;
                if touches {
                    kept.end = kept.end.max(later.end);
                }
                touches
            });
            // A copy has no spare capacity, which an allocator may keep when asked to shrink.
            all = SmallVec::from_slice(&all);
        }
        Self(all)
    }
}

/// The last multiple of `step` at or before `at`.
pub fn floor(at: Millis, step: Millis) -> Millis {
    at - at.rem_euclid(step)
}

pub fn hours(duration: Millis) -> f64 {
    duration as f64 / HOUR as f64
}

pub fn timestamp(at: Millis) -> Timestamp {
    Timestamp::from_millisecond(at.clamp(-END_OF_TIME, 2 * END_OF_TIME)).expect("clamped into jiff's range")
}

/// Formats the UTC date of an instant, such as `2026-04-03`.
pub fn utc_date(at: Millis) -> String {
    timestamp(at).strftime("%Y-%m-%d").to_string()
}

pub fn zoned(at: Millis, zone: &TimeZone) -> ZonedDateTime {
    timestamp(at).to_zoned_datetime(zone.clone())
}

/// The first instant of a day in `zone`; `None` at the very ends of the calendar.
pub fn midnight(date: Date, zone: &TimeZone) -> Option<Millis> {
    Some(date.to_zoned_datetime(zone.clone()).ok()?.timestamp().as_millisecond())
}

/// From the start of one local day to the start of another. A missing day is taken from `open`.
pub fn between_days(from: Option<Date>, to: Option<Date>, zone: &TimeZone, open: Interval) -> Interval {
    let start = |date: Option<Date>| midnight(date?, zone);
    Interval::new(start(from).unwrap_or(open.start), start(to).unwrap_or(open.end))
}

/// The whole local days that overlap a time.
pub fn days_in(time: Interval, zone: &TimeZone) -> impl Iterator<Item = Interval> {
    let dates = std::iter::successors(Some(zoned(time.start, zone).date()), |date| date.tomorrow().ok());
    let day = |date| Some(Interval::new(midnight(date, zone)?, midnight(date.tomorrow().ok()?, zone)?));
    dates.map_while(day).take_while(move |day| day.start < time.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(pairs: &[(Millis, Millis)]) -> IntervalSet {
        pairs.iter().map(|&(start, end)| Interval::new(start, end)).collect()
    }

    #[test]
    fn touching_and_overlapping_intervals_merge() {
        let merged = set(&[(5, 8), (0, 2), (2, 3), (6, 7), (9, 9)]);
        assert_eq!(merged.iter().collect::<Vec<_>>(), [Interval::new(0, 3), Interval::new(5, 8)]);
        assert_eq!(merged.length(), 6);
        assert!(merged.contains(5) && !merged.contains(8));
    }

    #[test]
    fn gaps_are_the_rest_of_the_bounds() {
        let covered = set(&[(0, 3), (5, 8), (20, 30)]);
        assert_eq!(covered.gaps_in(Interval::new(1, 10)), set(&[(3, 5), (8, 10)]));
        assert_eq!(covered.gaps_in(Interval::new(21, 22)), set(&[]));
    }
}
