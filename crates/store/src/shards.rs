//! Several syncs may each take a shard of one cluster. This module says whose a group is, and which shard lacks which
//! time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use gputhrift_model::time::{self, DAY, END_OF_TIME, Interval, IntervalSet, Millis};
use serde::Deserialize;

use crate::codec;
use crate::database::{Database, Row, Value, plain_text};
use crate::error::StoreError;
use crate::groups::{COMMON_GROUP, GroupId};
use crate::migrations::is_split;
use crate::store::Store;
use crate::summary::{DaySummary, SHORTEST_GAP, extent};

const MOST_SHARDS: u16 = 1_024;

/// Such as the second of four, which is written `2/4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Shard {
    count: u16,
    /// From 1 to `count`.
    number: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("a shard is written as 2/4, which means the second of four; there can be up to {MOST_SHARDS} shards")]
pub struct InvalidShard;

/// The time that other shards of a cluster have read, and this one has not.
#[derive(Clone, Debug, PartialEq)]
pub struct ShardGap {
    pub cluster: String,
    pub shard: Shard,
    pub time: IntervalSet,
}

impl Shard {
    /// A sync without shards.
    pub const WHOLE: Self = Self { count: 1, number: 1 };

    /// The first shard also stores what belongs to no node.
    pub fn is_first(self) -> bool {
        self.number == 1
    }

    pub fn owns(self, group: GroupId) -> bool {
        if group == COMMON_GROUP {
            return self.is_first();
        }
        (group - 1) % i64::from(self.count) + 1 == i64::from(self.number)
    }

    pub(crate) fn count(self) -> u16 {
        self.count
    }

    /// The name under which this shard keeps a record that is named `name` without shards.
    pub fn qualify(self, name: &str) -> String {
        if self == Self::WHOLE { name.to_owned() } else { format!("{name} shard {self}") }
    }

    /// The reverse of [`Self::qualify`].
    pub(crate) fn of_name(name: &str) -> (&str, Self) {
        let qualified = name.rsplit_once(" shard ").and_then(|(name, shard)| Some((name, shard.parse().ok()?)));
        qualified.unwrap_or((name, Self::WHOLE))
    }
}

impl FromStr for Shard {
    type Err = InvalidShard;

    fn from_str(text: &str) -> Result<Self, InvalidShard> {
        let (number, count) = text.split_once('/').ok_or(InvalidShard)?;
        match (number.parse(), count.parse()) {
            (Ok(number @ 1..), Ok(count @ ..=MOST_SHARDS)) if number <= count => Ok(Self { count, number }),
            _ => Err(InvalidShard),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = InvalidShard;

    fn try_from(text: String) -> Result<Self, InvalidShard> {
        text.parse()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.number, self.count)
    }
}

/// The sync that writes an update.
#[derive(Clone)]
pub struct SyncSource {
    /// Names the servers that are read. It is empty for files.
    pub name: String,
    /// The names of the clusters in the settings.
    pub clusters: BTreeSet<String>,
    pub shard: Shard,
}

impl SyncSource {
    pub(crate) fn cursor_name(&self) -> String {
        self.shard.qualify(&self.name)
    }

    /// Changes the record of the time that this sync has read on a day.
    pub(crate) fn change_reading(
        &self,
        database: &mut dyn Database,
        day: Millis,
        change: impl Fn(IntervalSet) -> IntervalSet,
    ) -> Result<(), StoreError> {
        for cluster in &self.clusters {
            let mut row: Row = vec![day.into(), Value::Text(plain_text(cluster)), Value::Text(self.shard.to_string())];
            database.lock(&format!("reading {day} {} {cluster}", self.shard))?;
            let statement = "DELETE FROM gputhrift_readings WHERE day = $1 AND cluster = $2 AND shard = $3 \
                RETURNING times";
            let before = database.query(statement, &row)?.pop().and_then(|row| codec::from_json(&row[0]).ok());
            let times = change(before.unwrap_or_default());
            if !times.is_empty() {
                row.push(Value::Text(codec::to_json(&times)));
                database.query("INSERT INTO gputhrift_readings VALUES ($1, $2, $3, $4)", &row)?;
            }
        }
        Ok(())
    }
}

/// By shard, the time that it has read.
type Readings = BTreeMap<Shard, IntervalSet>;

/// A time is complete once all shards of one count have read it. So the count can be changed at any time.
fn gaps(readings: &Readings) -> Vec<(Shard, IntervalSet)> {
    let always = Interval::new(0, END_OF_TIME);
    let counts: BTreeSet<u16> = readings.keys().map(|shard| shard.count).collect();
    let shards = |count: u16| (1..=count).map(move |number| Shard { count, number });
    let read_by = |shard: Shard| readings.get(&shard).cloned().unwrap_or_default();
    let by_all = counts.iter().filter_map(|&count| shards(count).map(read_by).reduce(|a, b| a.intersection(&b)));
    let incomplete = by_all.fold(IntervalSet::default(), |a, b| a.union(&b)).gaps_in(always);
    let mut gaps = Vec::new();
    for count in counts {
        let by_any = shards(count).map(read_by).fold(IntervalSet::default(), |a, b| a.union(&b));
        let begun = by_any.intersection(&incomplete);
        gaps.extend(shards(count).map(|shard| (shard, begun.intersection(&read_by(shard).gaps_in(always)))));
    }
    gaps
}

impl Store {
    /// The shards that are behind or missing in this time. Shards run at slightly different times, so a few minutes
    /// are not reported. Neither is the time before the store's first data, where each shard starts to search.
    pub fn shard_gaps(&mut self, days: &[DaySummary], time: Interval) -> Result<Vec<ShardGap>, StoreError> {
        let rows = self.read(|database| {
            if !is_split(database)? {
                return Ok(Vec::new());
            }
            let statement = "SELECT cluster, shard, times FROM gputhrift_readings WHERE day >= $1 AND day < $2";
            database.query(statement, &[time::floor(time.start, DAY).into(), time.end.into()])
        })?;
        let mut clusters: BTreeMap<String, Readings> = BTreeMap::new();
        for row in rows {
            // A damaged row counts as time that was not read.
            let Ok(shard) = row[1].text().parse() else { continue };
            let times = clusters.entry(row[0].text()).or_default().entry(shard).or_default();
            *times = times.union(&codec::from_json(&row[2]).unwrap_or_default());
        }
        let since_first_data = extent(days).and_then(|all| Interval::new(all.start, END_OF_TIME).intersect(time));
        let wanted = IntervalSet::from_iter(since_first_data);
        let mut found = Vec::new();
        for (cluster, readings) in clusters {
            for (shard, time) in gaps(&readings) {
                let time = time.intersection(&wanted);
                if time.length() >= SHORTEST_GAP {
                    found.push(ShardGap { cluster: cluster.clone(), shard, time });
                }
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is a shard, with the start and the end of what it has read.
    fn lacking(readings: &[(&str, Millis, Millis)]) -> Vec<String> {
        let reading = |&(shard, start, end): &(&str, Millis, Millis)| {
            (shard.parse().unwrap(), IntervalSet::from_iter([Interval::new(start, end)]))
        };
        let gaps = gaps(&readings.iter().map(reading).collect());
        let described = |(shard, time): &(Shard, IntervalSet)| {
            time.hull().map(|time| format!("{shard} {}-{}", time.start, time.end))
        };
        gaps.iter().filter_map(described).collect()
    }

    #[test]
    fn a_time_is_complete_once_all_shards_of_one_count_have_read_it() {
        assert_eq!(lacking(&[("1/3", 0, 9), ("2/3", 0, 5)]), ["2/3 5-9", "3/3 0-9"]);
        assert_eq!(lacking(&[("1/1", 0, 6), ("1/2", 4, 9), ("2/2", 5, 8)]), ["2/2 8-9"]);
        assert_eq!(lacking(&[("1/2", 0, 6), ("2/2", 0, 5), ("1/1", 3, 9)]), [""; 0]);
        assert_eq!(lacking(&[("1/2", 0, 9), ("2/3", 0, 9), ("3/3", 0, 9)]), ["2/2 0-9", "1/3 0-9"]);
    }

    #[test]
    fn each_group_has_one_shard() {
        for group in 0..20 {
            assert_eq!((1..=3).filter(|&number| Shard { count: 3, number }.owns(group)).count(), 1);
            assert!(Shard::WHOLE.owns(group));
        }
        for text in ["", "2", "0/4", "5/4", "1/0", "1/2000", "-1/4", "a/b", "1/2/3"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
