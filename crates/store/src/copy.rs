//! Backup and restore are one thing: copying a store into an empty one, of either kind.

use crate::Store;
use crate::database::{Database, Value};
use crate::error::StoreError;
use crate::migrations::{TABLES, refuse_a_newer_format};

impl Store {
    /// The copy is of one moment, and is whole or absent. Every compressed part is checked on the way.
    pub fn copy_into(&mut self, target: &mut Self) -> Result<(), StoreError> {
        let name = target.name.clone();
        target.write(|to| {
            for (table, key, _) in TABLES {
                if !to.query(&format!("SELECT {key} FROM {table} LIMIT 1"), &[])?.is_empty() {
                    return Err(StoreError::refusal("it is not empty; restore into a new file or database"));
                }
            }
            self.read(|from| {
                let format = refuse_a_newer_format(from)?;
                let mut tables = TABLES.into_iter().filter(|&(.., since)| since <= format);
                tables.try_for_each(|(table, key, _)| copy_table((table, key), from, to, &name))
            })
        })
    }
}

fn copy_table(
    (table, key): (&str, &str),
    from: &mut dyn Database,
    to: &mut dyn Database,
    target: &str,
) -> Result<(), StoreError> {
    for value in from.query(&format!("SELECT DISTINCT {key} FROM {table} ORDER BY {key}"), &[])? {
        for row in from.query(&format!("SELECT * FROM {table} WHERE {key} = $1"), &value)? {
            for part in row.iter().filter(|cell| matches!(cell, Value::Bytes(_))) {
                zstd::stream::copy_decode(part.bytes(), std::io::sink()).map_err(StoreError::damaged)?;
            }
            let places: Vec<String> = (1..=row.len()).map(|number| format!("${number}")).collect();
            to.query(&format!("INSERT INTO {table} VALUES ({})", places.join(", ")), &row)
                .map_err(|error| error.at(target))?;
        }
    }
    Ok(())
}
