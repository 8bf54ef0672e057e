//! For how long a quantity, such as the number of GPUs in use, was at each of its levels.

use crate::time::{self, Interval, IntervalSet, Millis};

/// Each level with its hours, the highest first.
pub struct Levels(Vec<(f64, f64)>);

impl Levels {
    pub fn new(levels: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let mut levels: Vec<(f64, f64)> = levels.into_iter().filter(|&(_, hours)| hours > 0.0).collect();
        levels.sort_by(|a, b| b.0.total_cmp(&a.0));
        Self(levels)
    }

    /// The level at each moment of `bounds` is the sum of the parts that last then.
    pub fn of_sum(parts: impl IntoIterator<Item = (Interval, f64)>, bounds: Interval) -> Self {
        let inside = parts.into_iter().filter_map(|(time, size)| Some((time.intersect(bounds)?, size)));
        let edges = inside.chain([(bounds, 0.0)]).flat_map(|(time, size)| [(time.start, size), (time.end, -size)]);
        let mut changes: Vec<(Millis, f64)> = edges.collect();
        changes.sort_by_key(|&(at, _)| at);
        let mut level = 0.0;
        Self::new(changes.windows(2).map(|pair| {
            level += pair[0].1;
            // A long sum gathers noise, which must not turn 8 into 7.999.
            ((level * 1e6).round() / 1e6, time::hours(pair[1].0 - pair[0].0))
        }))
    }

    /// As [`Self::of_sum`], over several stretches of time.
    pub fn of_sum_during(parts: &[(Interval, f64)], times: &IntervalSet) -> Self {
        Self::new(times.iter().flat_map(|time| Self::of_sum(parts.iter().copied(), time).0))
    }

    pub fn hours(&self) -> f64 {
        self.0.iter().map(|&(_, hours)| hours).sum()
    }

    pub fn highest(&self) -> f64 {
        self.0.first().map_or(0.0, |&(level, _)| level)
    }

    pub fn lowest(&self) -> f64 {
        self.0.last().map_or(0.0, |&(level, _)| level)
    }

    /// The highest level that was reached for more than this share of the time.
    pub fn reached_for(&self, share: f64) -> Option<f64> {
        let mut left = share * self.hours();
        let reached = self.0.iter().find(|&&(_, hours)| {
            left -= hours;
            left < -1e-9
        });
        reached.map(|&(level, _)| level)
    }

    /// The part above `floor`, multiplied by its hours.
    pub fn sum_above(&self, floor: f64) -> f64 {
        self.0.iter().map(|&(level, hours)| (level - floor).max(0.0) * hours).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::HOUR;

    #[test]
    fn parts_that_overlap_add_up() {
        let during = |from, to, size| (Interval::new(from * HOUR, to * HOUR), size);
        let levels = Levels::of_sum([during(-5, 6, 2.0), during(4, 8, 3.0)], Interval::new(0, 10 * HOUR));
        assert_eq!([levels.highest(), levels.lowest(), levels.hours(), levels.sum_above(2.0)], [5.0, 0.0, 10.0, 8.0]);
        assert_eq!(
            [0.1, 0.2, 0.79, 1.0].map(|share| levels.reached_for(share)),
            [Some(5.0), Some(3.0), Some(2.0), None]
        );
    }
}
