//! Backup and restore. Both copy a store into an empty one, of either kind.

use gputhrift_model::time::Interval;

use crate::damage::DamageReport;
use crate::database::insert_rows;
use crate::days;
use crate::error::{Cause, StoreError};
use crate::migrations::{TABLES, supported_format};
use crate::store::Store;

impl Store {
    /// Copies one consistent snapshot, atomically. Returns the damaged rows, which are left out.
    pub fn copy_into(&mut self, target: &mut Self) -> Result<DamageReport, StoreError> {
        let name = target.name.clone();
        target.write(|to| {
            for (table, key, _) in TABLES {
                if !to.query(&format!("SELECT {key} FROM {table} LIMIT 1"), &[])?.is_empty() {
                    return Err(StoreError::refusal(Cause::NotEmpty));
                }
            }
            let damage = self.read(|from| {
                let format = supported_format(from)?;
                let mut damage = DamageReport::default();
                for (table, columns, _) in TABLES.into_iter().filter(|&(.., since)| since <= format) {
                    for key in from.query(&format!("SELECT DISTINCT {columns} FROM {table} ORDER BY {columns}"), &[])? {
                        let rows = damage.intact_rows(from, (table, columns), &key)?;
                        insert_rows(to, table, rows, "").map_err(|error| error.at(&name))?;
                    }
                }
                Ok(damage)
            })?;
            // A day without one of its parts would look complete in the copy.
            for &day in &damage.days {
                days::remove_hours(to, Interval::new(day, day + 1))?;
            }
            Ok(damage)
        })
    }
}
