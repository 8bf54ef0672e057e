//! Reclaim's state and its audit log, which only one copy at a time may write.

use std::time::{Duration, Instant};

use gputhrift_model::time::{self, DAY, Interval, Millis};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Store;
use crate::codec::{from_json, to_json};
use crate::database::{Database, Lock, Value};
use crate::error::StoreError;
use crate::migrations::WITH_RECLAIM;

/// The row that counts the turns. The others are the caller's.
const TURNS: &str = "";

/// The right to act, until it is dropped.
pub struct Turn {
    pub store: Store,
    number: u64,
    _lock: Lock,
}

fn turns(database: &mut dyn Database) -> Result<u64, StoreError> {
    let rows = database.query("SELECT state FROM gputhrift_reclaim WHERE name = $1", &[TURNS.into()])?;
    rows.first().map_or(Ok(0), |row| from_json(&row[0]))
}

fn put(database: &mut dyn Database, name: &str, state: &impl Serialize) -> Result<(), StoreError> {
    let statement =
        "INSERT INTO gputhrift_reclaim VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = $2";
    database.query(statement, &[name.into(), Value::Text(to_json(state))]).map(drop)
}

impl Store {
    pub fn take_turn(mut self, patience: Duration) -> Result<Turn, StoreError> {
        let asked = Instant::now();
        let lock = loop {
            match self.database.lock_reclaim().map_err(|error| error.at(&self.name))? {
                Some(lock) => break lock,
                None if asked.elapsed() < patience => std::thread::sleep(Duration::from_millis(200)),
                None => {
                    return Err(StoreError::failure(
                        "another copy of reclaim is at work, so this one did nothing",
                    )
                    .at(&self.name));
                }
            }
        };
        let number = self.write(|database| {
            let number = turns(database)? + 1;
            put(database, TURNS, &number).map(|()| number)
        })?;
        Ok(Turn { store: self, number, _lock: lock })
    }

    pub fn reclaim_state<T: DeserializeOwned>(&mut self) -> Result<Vec<T>, StoreError> {
        self.reclaim_rows("SELECT state FROM gputhrift_reclaim WHERE name <> $1", &[TURNS.into()])
    }

    /// Of the UTC days that touch this time, in the order of writing.
    pub fn reclaim_log<T: DeserializeOwned>(&mut self, time: Interval) -> Result<Vec<T>, StoreError> {
        let statement = "SELECT entry FROM gputhrift_log WHERE day > $1 AND day < $2 ORDER BY number";
        self.reclaim_rows(statement, &[(time.start - DAY).into(), time.end.into()])
    }

    fn reclaim_rows<T: DeserializeOwned>(
        &mut self,
        statement: &str,
        values: &[Value],
    ) -> Result<Vec<T>, StoreError> {
        if self.format < WITH_RECLAIM {
            return Ok(Vec::new());
        }
        self.read(|database| {
            database.query(statement, values)?.iter().map(|row| from_json(&row[0])).collect()
        })
    }
}

impl Turn {
    /// All of it or none. A state of `None` removes its row.
    pub fn save(
        &mut self,
        states: &[(String, Option<impl Serialize>)],
        entries: &[(Millis, impl Serialize)],
    ) -> Result<(), StoreError> {
        self.store.write(|database| {
            // A lock can be lost unnoticed, in a failover or with its file.
            if turns(database)? != self.number {
                return Err(StoreError::failure(
                    "another copy of reclaim has taken over, so this one stopped",
                ));
            }
            for (name, state) in states {
                match state {
                    Some(state) => put(database, name, state)?,
                    None => {
                        _ = database
                            .query("DELETE FROM gputhrift_reclaim WHERE name = $1", &[name.as_str().into()])?
                    }
                }
            }
            let statement =
                "INSERT INTO gputhrift_log SELECT $1, coalesce(max(number), 0) + 1, $2 FROM gputhrift_log";
            entries.iter().try_for_each(|(at, entry)| {
                database
                    .query(statement, &[time::floor(*at, DAY).into(), Value::Text(to_json(entry))])
                    .map(drop)
            })
        })
    }
}
