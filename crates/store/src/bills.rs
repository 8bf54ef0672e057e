//! The GPU rows of imported bills.

use std::collections::BTreeSet;

use gputhrift_model::bill::Bill;
use gputhrift_model::time::{Interval, Millis};

use crate::daily_notes::BILL;
use crate::error::StoreError;
use crate::store::Store;

#[derive(Default)]
pub struct StoredBill {
    pub bill: Bill,
    /// The start of each day whose bill cannot be read.
    pub damaged: Vec<Millis>,
}

#[derive(Default)]
pub struct BillUpdate {
    pub changed_days: usize,
    /// The resources that an earlier bill had in the same time, and this one lacks.
    pub removed: BTreeSet<String>,
}

impl Store {
    /// Returns the bill of each day that touches this time.
    pub fn bill(&mut self, time: Interval) -> Result<StoredBill, StoreError> {
        self.read(|database| {
            let mut bill = Bill::default();
            let damaged = BILL.read(database, time, |day| bill.merge(day))?;
            Ok(StoredBill { bill, damaged })
        })
    }

    /// Stores a bill atomically. It replaces what earlier bills said about the same accounts and times.
    pub fn add_bill(&mut self, bill: Bill) -> Result<BillUpdate, StoreError> {
        self.write_locking(BILL.0, |database| {
            let mut update = BillUpdate::default();
            for (day, later) in bill.into_days() {
                let restate = |earlier: &mut Bill| update.removed.extend(earlier.restate(later));
                let has_changed = BILL.update(database, day, restate)?;
                update.changed_days += usize::from(has_changed);
            }
            Ok(update)
        })
    }
}
