//! The load and the tokens of model servers.

use gputhrift_model::serving::ServingHistory;
use gputhrift_model::time::{Interval, Millis};

use crate::daily_notes::SERVING;
use crate::error::StoreError;
use crate::store::Store;

impl Store {
    /// Also returns the start of each day that cannot be read.
    pub fn serving(&mut self, time: Interval) -> Result<(ServingHistory, Vec<Millis>), StoreError> {
        self.read(|database| {
            let mut history = ServingHistory::default();
            let damaged = SERVING.read(database, time, |day| history.merge(day))?;
            history.keep_within(time);
            Ok((history, damaged))
        })
    }

    pub fn add_serving(&mut self, history: ServingHistory) -> Result<(), StoreError> {
        for (day, later) in history.into_days() {
            let merge = |known: &mut ServingHistory| known.merge(later);
            self.write_locking(SERVING.0, |database| SERVING.update(database, day, merge))?;
        }
        Ok(())
    }
}
