//! Tells whether what was calculated from some stored days can be used again.

use std::time::{Duration, Instant};

use gputhrift_store::DaySummary;

/// A small correction to a day can leave its summary as it was, so nothing is trusted for longer than this.
const TRUSTED_FOR: Duration = Duration::from_secs(3_600);

pub struct DaysSeen {
    summaries: Vec<DaySummary>,
    at: Instant,
}

impl DaysSeen {
    pub fn now(summaries: &[DaySummary]) -> Self {
        Self { summaries: summaries.to_vec(), at: Instant::now() }
    }

    pub fn is_fresh(&self) -> bool {
        self.at.elapsed() < TRUSTED_FOR
    }

    pub fn still_holds(&self, summaries: &[DaySummary]) -> bool {
        self.is_fresh() && self.summaries == summaries
    }
}
