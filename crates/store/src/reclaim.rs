//! Reclaim's state and its audit log, which only one copy at a time may write.

use std::time::{Duration, Instant};

use gputhrift_model::time::{self, DAY, Interval, Millis};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{from_json, to_json};
use crate::database::{Database, Lock, Value};
use crate::error::{Cause, StoreError};
use crate::migrations::WITH_RECLAIM;
use crate::store::Store;

/// The name of the row that counts the leases, as a fencing token. All other rows belong to the caller.
const LEASE_COUNTER: &str = "";

const LOCK: &str = "reclaim";

/// The exclusive right to act and to write reclaim's state. Dropping it releases the lock.
pub struct ReclaimLease {
    pub store: Store,
    number: u64,
    _lock: Lock,
}

fn latest_lease(database: &mut dyn Database) -> Result<u64, StoreError> {
    let rows = database.query("SELECT state FROM gputhrift_reclaim WHERE name = $1", &[LEASE_COUNTER.into()])?;
    rows.first().map_or(Ok(0), |row| from_json(&row[0]))
}

fn put(database: &mut dyn Database, name: &str, state: &impl Serialize) -> Result<(), StoreError> {
    let statement = "INSERT INTO gputhrift_reclaim VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = $2";
    database.query(statement, &[name.into(), Value::Text(to_json(state))]).map(drop)
}

impl Store {
    pub fn take_turn(mut self, timeout: Duration) -> Result<ReclaimLease, StoreError> {
        let asked = Instant::now();
        let lock = loop {
            match self.database.lock_reclaim().map_err(|error| error.at(&self.name))? {
                Some(lock) => break lock,
                None if asked.elapsed() < timeout => std::thread::sleep(Duration::from_millis(200)),
                None => {
                    return Err(StoreError::failure(Cause::ReclaimIsRunning).at(&self.name));
                }
            }
        };
        let number = self.write_locking(LOCK, |database| {
            let number = latest_lease(database)? + 1;
            put(database, LEASE_COUNTER, &number).map(|()| number)
        })?;
        Ok(ReclaimLease { store: self, number, _lock: lock })
    }

    pub fn reclaim_state<T: DeserializeOwned>(&mut self) -> Result<Vec<T>, StoreError> {
        self.reclaim_rows("SELECT state FROM gputhrift_reclaim WHERE name <> $1", &[LEASE_COUNTER.into()])
    }

    /// Returns the entries of the UTC days that overlap this time, in the order in which they were written.
    pub fn reclaim_log<T: DeserializeOwned>(&mut self, time: Interval) -> Result<Vec<T>, StoreError> {
        let statement = "SELECT entry FROM gputhrift_log WHERE day > $1 AND day < $2 ORDER BY number";
        self.reclaim_rows(statement, &[(time.start - DAY).into(), time.end.into()])
    }

    fn reclaim_rows<T: DeserializeOwned>(&mut self, statement: &str, values: &[Value]) -> Result<Vec<T>, StoreError> {
        if self.format < WITH_RECLAIM {
            return Ok(Vec::new());
        }
        self.read(|database| database.query(statement, values)?.iter().map(|row| from_json(&row[0])).collect())
    }
}

impl ReclaimLease {
    /// Saves everything atomically. A state of `None` removes its row.
    pub fn save(
        &mut self,
        states: &[(String, Option<impl Serialize>)],
        entries: &[(Millis, impl Serialize)],
    ) -> Result<(), StoreError> {
        self.store.write_locking(LOCK, |database| {
            // A lock can be lost unnoticed, in a failover or with its file.
            if latest_lease(database)? != self.number {
                return Err(StoreError::failure(Cause::ReclaimTakenOver));
            }
            for (name, state) in states {
                match state {
                    Some(state) => put(database, name, state)?,
                    None => {
                        _ = database.query("DELETE FROM gputhrift_reclaim WHERE name = $1", &[name.as_str().into()])?
                    }
                }
            }
            let statement = "INSERT INTO gputhrift_log SELECT $1, coalesce(max(number), 0) + 1, $2 FROM gputhrift_log";
            entries.iter().try_for_each(|(at, entry)| {
                database.query(statement, &[time::floor(*at, DAY).into(), Value::Text(to_json(entry))]).map(drop)
            })
        })
    }
}
