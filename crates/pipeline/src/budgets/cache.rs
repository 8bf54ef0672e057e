//! Keeps the spending of earlier months, so that a server does not read a long term again after every sync.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use gputhrift_billing::budgets::Spending;
use gputhrift_model::time::Interval;
use gputhrift_store::{Location, Store};

use crate::Error;
use crate::stored::DaysSeen;

/// Each report adds at most two parts of a month to the whole months.
const MOST_ENTRIES: usize = 128;

/// It serves one store with one set of settings. The most recently used entry comes first.
#[derive(Default)]
pub struct SpendingCache(Mutex<VecDeque<Entry>>);

struct Entry {
    time: Interval,
    days: DaysSeen,
    bill_hash: u64,
    spending: Arc<Spending>,
}

impl SpendingCache {
    pub(super) fn get_or_read(
        &self,
        location: &Location,
        time: Interval,
        read: impl FnOnce() -> Result<Arc<Spending>, Error>,
    ) -> Result<Arc<Spending>, Error> {
        let mut store = Store::open(location)?;
        let mut days = store.days()?;
        days.retain(|day| day.time().intersect(time).is_some());
        let mut hasher = DefaultHasher::new();
        serde_json::to_vec(&store.bill(time)?.bill).map_err(Error::failure)?.hash(&mut hasher);
        let bill_hash = hasher.finish();
        drop(store);

        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = {
            let mut entries = entries();
            entries.iter().position(|entry| entry.time == time).and_then(|position| entries.remove(position))
        };
        let entry = match known.filter(|entry| entry.days.still_holds(&days) && entry.bill_hash == bill_hash) {
            Some(entry) => entry,
            None => Entry { time, days: DaysSeen::now(&days), bill_hash, spending: read()? },
        };
        let spending = entry.spending.clone();
        let mut entries = entries();
        entries.retain(|entry| entry.days.is_fresh());
        entries.push_front(entry);
        entries.truncate(MOST_ENTRIES);
        Ok(spending)
    }
}
