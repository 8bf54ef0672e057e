//! What is remembered of each source: how far it has been read, and what a scheduler listed before it forgot.

use std::collections::BTreeMap;

use gputhrift_model::roster::{Node, Reservation, Run};
use gputhrift_model::time::{self, DAY, Millis};
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::codec;
use crate::database::{Database, Value};
use crate::error::StoreError;

/// Longer than a metrics server usually keeps the samples that notes could be joined to again.
const NOTES_KEPT: Millis = 45 * DAY;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    /// No later sample can change a verdict before this. `None` for files.
    pub settled: Option<Millis>,
    /// It has named an owner, so a still card without one is free, even on a day when all are.
    pub names_owners: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Of the first listing.
    pub since: Option<Millis>,
    /// Of the latest listing.
    pub at: Millis,
    /// Each with the last time that it was listed.
    pub runs: Vec<(Run, Millis)>,
    pub reservations: Vec<Reservation>,
    /// Only from files, each for the time of its import.
    pub nodes: Vec<Node>,
}

impl Notes {
    fn add(&mut self, other: Self) {
        fn identity(run: &Run) -> impl Ord {
            (&run.cluster, run.owner.label_key(), run.start)
        }
        let (mut later, earlier) =
            if other.at < self.at { (std::mem::take(self), other) } else { (other, std::mem::take(self)) };
        later.since = later.since.into_iter().chain(earlier.since).min();
        later.runs.extend(earlier.runs);
        later.runs.sort_by(|a, b| identity(&a.0).cmp(&identity(&b.0)));
        later.runs.dedup_by(|(old, _), (new, _)| {
            let is_same = identity(old) == identity(new);
            // A job that has ended is still listed for a while, without its cards.
            if is_same && new.claims.iter().all(|claim| claim.devices.is_empty()) && !old.claims.is_empty() {
                new.claims = std::mem::take(&mut old.claims);
            }
            is_same
        });
        later.reservations.extend(earlier.reservations);
        later.reservations.sort_by(|a, b| (&a.name, a.time.start).cmp(&(&b.name, b.time.start)));
        later.reservations.dedup_by(|old, new| (&old.name, old.time.start) == (&new.name, new.time.start));
        later.nodes.extend(earlier.nodes);
        later.nodes.sort();
        later.nodes.dedup();
        *self = later;
    }
}

impl Store {
    /// The furthest that any source has settled; `None` if only files were imported.
    pub fn settled(&mut self) -> Result<Option<Millis>, StoreError> {
        Ok(self.cursors()?.values().filter_map(|cursor| cursor.settled).max())
    }

    pub fn cursors(&mut self) -> Result<BTreeMap<String, Cursor>, StoreError> {
        self.read(cursors)
    }

    pub fn note(&mut self, source: &str, mut notes: Notes) -> Result<(), StoreError> {
        let day = time::floor(notes.at, DAY);
        let key = [day.into(), source.into()];
        self.write(|database| {
            for row in database
                .query("DELETE FROM gputhrift_notes WHERE day = $1 AND source = $2 RETURNING notes", &key)?
            {
                notes.add(codec::unpacked(&row[0])?);
            }
            database
                .query(
                    "INSERT INTO gputhrift_notes VALUES ($1, $2, $3)",
                    &[&key[..], &[codec::packed(&notes)]].concat(),
                )
                .map(drop)
        })
    }

    /// All that was listed on that day or later.
    pub fn notes_since(&mut self, source: &str, since: Millis) -> Result<Notes, StoreError> {
        self.read(|database| {
            let statement = "SELECT notes FROM gputhrift_notes WHERE day > $1 AND source = $2 ORDER BY day";
            let mut all = Notes::default();
            for row in database.query(statement, &[(since - DAY).into(), source.into()])? {
                all.add(codec::unpacked(&row[0])?);
            }
            Ok(all)
        })
    }

    /// Drops those that are long behind `settled`.
    pub fn forget_notes(&mut self, source: &str, settled: Millis) -> Result<(), StoreError> {
        let statement = "DELETE FROM gputhrift_notes WHERE day < $1 AND source = $2";
        self.write(|database| {
            database.query(statement, &[(settled - NOTES_KEPT).into(), source.into()]).map(drop)
        })
    }
}

fn cursors(database: &mut dyn Database) -> Result<BTreeMap<String, Cursor>, StoreError> {
    let rows = database.query("SELECT source, state FROM gputhrift_cursors", &[])?;
    rows.iter()
        .map(|row| Ok((String::from_utf8_lossy(row[0].bytes()).into_owned(), codec::from_json(&row[1])?)))
        .collect()
}

/// A cursor never moves back.
pub fn advance(database: &mut dyn Database, source: &str, to: Cursor) -> Result<(), StoreError> {
    let known = cursors(database)?.remove(source);
    let Cursor { settled, names_owners } = known.unwrap_or_default();
    let cursor = Cursor { settled: settled.max(to.settled), names_owners: names_owners || to.names_owners };
    if known != Some(cursor) {
        let statement =
            "INSERT INTO gputhrift_cursors VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET state = $2";
        database.query(statement, &[source.into(), Value::Text(codec::to_json(&cursor))])?;
    }
    Ok(())
}
