//! How much of one GPU is booked at each time.

use std::collections::BTreeMap;

use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;

use super::plan::CardPlan;
use crate::shares::{Timeline, push};

/// The free share from each instant on.
pub struct Load(BTreeMap<Millis, Share>);

impl Load {
    /// A GPU has no room outside its time in the fleet.
    pub fn new(present: Option<&IntervalSet>) -> Self {
        let Some(present) = present else { return Self([(Millis::MIN, Share::WHOLE)].into()) };
        let edges = present.iter().flat_map(|time| [(time.start, Share::WHOLE), (time.end, Share(0))]);
        Self(edges.chain([(Millis::MIN, Share(0))]).collect())
    }

    /// The load of a GPU with its bookings.
    pub fn after(plan: &CardPlan) -> Self {
        let mut load = Self::new(plan.present.as_ref());
        for booking in &plan.bookings {
            load.take(booking.shares.clone());
        }
        load
    }

    fn free_at(&self, at: Millis) -> Share {
        self.0.range(..=at).next_back().map(|(_, &free)| free).unwrap_or_default()
    }

    pub fn has_room(&self, need: &Timeline) -> bool {
        need.iter().all(|&(time, share)| {
            self.free_at(time.start) >= share && self.0.range(time.start..time.end).all(|(_, &free)| free >= share)
        })
    }

    /// Returns what was taken, and what there was no room for.
    pub fn take(&mut self, need: Timeline) -> (Timeline, Timeline) {
        let (mut taken, mut rest) = (Timeline::new(), Timeline::new());
        for (time, share) in need {
            for edge in [time.start, time.end] {
                self.0.insert(edge, self.free_at(edge));
            }
            let mut steps = self.0.range_mut(time.start..time.end).peekable();
            while let Some((&start, free)) = steps.next() {
                let step = Interval::new(start, steps.peek().map_or(time.end, |&(&next, _)| next));
                let given = share.min(*free);
                free.0 -= given.0;
                push(&mut taken, step, given);
                push(&mut rest, step, Share(share.0 - given.0));
            }
            self.merge_steps(time);
        }
        (taken, rest)
    }

    /// Every run that finds no room would otherwise leave its edges, and split the need of each later run.
    fn merge_steps(&mut self, time: Interval) {
        let mut last = self.0.range(..time.start).next_back().map(|(_, &free)| free);
        self.0.extract_if(time.start..=time.end, |_, free| last.replace(*free) == Some(*free)).for_each(drop);
    }

    /// The time around `at` in which the GPU has no room at all.
    pub fn full_around(&self, at: Millis) -> Option<Interval> {
        let (&start, _) = self.0.range(..=at).next_back().filter(|(_, free)| free.0 == 0)?;
        Some(Interval::new(start, self.0.range(at + 1..).next().map_or(Millis::MAX, |(&end, _)| end)))
    }
}
