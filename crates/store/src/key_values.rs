//! A key-value table for the server's small records: tracked findings, sent digests, and the signing key.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{from_json, to_json};
use crate::database::Value;
use crate::error::StoreError;
use crate::migrations::WITH_RECLAIM;
use crate::store::Store;

const LOCK: &str = "records";

impl Store {
    /// Returns the records whose names start with `prefix`.
    pub fn records<T: DeserializeOwned>(&mut self, prefix: &str) -> Result<Vec<T>, StoreError> {
        if self.format < WITH_RECLAIM {
            return Ok(Vec::new());
        }
        let statement = "SELECT state FROM gputhrift_desk WHERE substr(name, 1, length($1)) = $1 ORDER BY name";
        self.read(|database| {
            database.query(statement, &[prefix.into()])?.iter().map(|row| from_json(&row[0])).collect()
        })
    }

    /// Reads and writes in one transaction. A record that is set to `None` is removed.
    pub fn change_record<T: Serialize + DeserializeOwned, R>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<R, StoreError> {
        self.write_locking(LOCK, |database| {
            let rows = database.query("DELETE FROM gputhrift_desk WHERE name = $1 RETURNING state", &[name.into()])?;
            let mut record = rows.first().map(|row| from_json(&row[0])).transpose()?;
            let result = change(&mut record);
            if let Some(record) = record {
                database.query(
                    "INSERT INTO gputhrift_desk VALUES ($1, $2)",
                    &[name.into(), Value::Text(to_json(&record))],
                )?;
            }
            Ok(result)
        })
    }

    /// Removes the records whose names start with `prefix`.
    pub fn remove_records(&mut self, prefix: &str) -> Result<(), StoreError> {
        let statement = "DELETE FROM gputhrift_desk WHERE substr(name, 1, length($1)) = $1";
        self.write_locking(LOCK, |database| database.query(statement, &[prefix.into()]).map(drop))
    }
}
