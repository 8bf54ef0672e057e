//! The server's small records, each under a name: tracked findings, sent digests, and its key.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Store;
use crate::codec::{from_json, to_json};
use crate::database::Value;
use crate::error::StoreError;
use crate::migrations::WITH_RECLAIM;

impl Store {
    /// Those whose names start so.
    pub fn records<T: DeserializeOwned>(&mut self, prefix: &str) -> Result<Vec<T>, StoreError> {
        if self.format < WITH_RECLAIM {
            return Ok(Vec::new());
        }
        let statement =
            "SELECT state FROM gputhrift_desk WHERE substr(name, 1, length($1)) = $1 ORDER BY name";
        self.read(|database| {
            database.query(statement, &[prefix.into()])?.iter().map(|row| from_json(&row[0])).collect()
        })
    }

    /// Reads and writes as one writer. A record that is set to `None` is removed.
    pub fn change_record<T: Serialize + DeserializeOwned, R>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<R, StoreError> {
        self.write(|database| {
            let rows = database
                .query("DELETE FROM gputhrift_desk WHERE name = $1 RETURNING state", &[name.into()])?;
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

    /// Those whose names start so.
    pub fn remove_records(&mut self, prefix: &str) -> Result<(), StoreError> {
        let statement = "DELETE FROM gputhrift_desk WHERE substr(name, 1, length($1)) = $1";
        self.write(|database| database.query(statement, &[prefix.into()]).map(drop))
    }
}
