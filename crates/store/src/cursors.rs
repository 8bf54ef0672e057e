//! How far each source has been read.

use std::collections::BTreeMap;

use gputhrift_model::time::Millis;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::database::{Database, Value};
use crate::error::StoreError;
use crate::shards::{Shard, SyncSource};
use crate::store::Store;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncCursor {
    /// Later samples cannot change any state before this time. `None` for files.
    pub settled: Option<Millis>,
    /// The source has named an owner at least once. So an inactive GPU without an owner is unallocated, even on a day
    /// when no GPU has an owner.
    pub names_owners: bool,
}

impl Store {
    /// The furthest that any source has settled, where a source with shards counts as far as its slowest shard. `None`
    /// if only files were imported.
    pub fn settled(&mut self) -> Result<Option<Millis>, StoreError> {
        let cursors = self.cursors()?;
        Ok(settled_by_shard_count(&cursors).values().filter_map(|shards| shards.iter().min()).max().copied())
    }

    /// Where this sync goes on. After a change in the number of shards, that is where all of the earlier shards were.
    pub fn cursor_of(&mut self, source: &SyncSource, now: Millis) -> Result<SyncCursor, StoreError> {
        let cursors = self.cursors()?;
        let mut cursor = cursors.get(&source.cursor_name()).copied().unwrap_or_default();
        for ((name, count), shards) in settled_by_shard_count(&cursors) {
            if name == source.name && shards.len() == usize::from(count) {
                cursor.settled = cursor.settled.max(shards.into_iter().min().filter(|&settled| settled <= now));
            }
        }
        let mut of_source = cursors.iter().filter(|(name, _)| Shard::of_name(name).0 == source.name);
        cursor.names_owners = of_source.any(|(_, cursor)| cursor.names_owners);
        Ok(cursor)
    }

    pub fn cursors(&mut self) -> Result<BTreeMap<String, SyncCursor>, StoreError> {
        self.read(cursors)
    }
}

/// By source and number of shards, how far each of those shards has settled.
fn settled_by_shard_count(cursors: &BTreeMap<String, SyncCursor>) -> BTreeMap<(&str, u16), Vec<Millis>> {
    let mut all: BTreeMap<_, Vec<Millis>> = BTreeMap::new();
    for (name, cursor) in cursors {
        let (source, shard) = Shard::of_name(name);
        all.entry((source, shard.count())).or_default().extend(cursor.settled);
    }
    all
}

/// A damaged cursor counts as none, so its source is read again from the start.
pub fn cursors(database: &mut dyn Database) -> Result<BTreeMap<String, SyncCursor>, StoreError> {
    let mut cursors = BTreeMap::new();
    for row in database.query("SELECT source, state FROM gputhrift_cursors", &[])? {
        if let Ok(cursor) = codec::from_json(&row[1]) {
            cursors.insert(row[0].text(), cursor);
        }
    }
    Ok(cursors)
}

/// Never moves a cursor back, so concurrent syncs may finish in any order.
pub fn advance(database: &mut dyn Database, source: &str, to: SyncCursor) -> Result<(), StoreError> {
    database.lock(&format!("cursor {source}"))?;
    let known = cursors(database)?.remove(source);
    let SyncCursor { settled, names_owners } = known.unwrap_or_default();
    let cursor = SyncCursor { settled: settled.max(to.settled), names_owners: names_owners || to.names_owners };
    if known != Some(cursor) {
        put(database, source, cursor)?;
    }
    Ok(())
}

pub fn put(database: &mut dyn Database, source: &str, cursor: SyncCursor) -> Result<(), StoreError> {
    let statement = "INSERT INTO gputhrift_cursors VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET state = $2";
    database.query(statement, &[source.into(), Value::Text(codec::to_json(&cursor))]).map(drop)
}
