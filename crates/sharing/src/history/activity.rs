//! A run's mean activity over time.

use std::sync::Arc;

/// A day of five-minute means.
const STRETCH: usize = 288;

/// A mean for each [`super::GRAIN`] of the clock, from the one that the run starts in. Days of zeros are left out,
/// because one wrong timestamp can make a run last for years.
#[derive(Clone, Debug, Default)]
pub struct Activity(Arc<[(usize, Box<[f32]>)]>);

impl Activity {
    pub fn new(means: &[f32]) -> Self {
        let stretches = (0..).step_by(STRETCH).zip(means.chunks(STRETCH));
        let active = stretches.filter(|(_, means)| means.iter().any(|&mean| mean > 0.0));
        Self(active.map(|(first, means)| (first, means.into())).collect())
    }

    /// The means above zero, each with its number.
    pub fn iter(&self) -> impl Iterator<Item = (usize, f32)> {
        let all = self.0.iter().flat_map(|(first, means)| (*first..).zip(means.iter().copied()));
        all.filter(|&(_, mean)| mean > 0.0)
    }

    pub fn scaled(&self, factor: f32) -> Self {
        Self(self.0.iter().map(|(first, means)| (*first, means.iter().map(|mean| mean * factor).collect())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn years_of_zeros_take_no_room_and_keep_the_numbering() {
        let mut means = vec![0.0; 300_000];
        (means[1], means[299_998]) = (0.5, 0.25);
        let activity = Activity::new(&means).scaled(2.0);
        assert_eq!(activity.iter().collect::<Vec<_>>(), [(1, 1.0), (299_998, 0.5)]);
        assert_eq!(activity.0.len(), 2);
    }
}
