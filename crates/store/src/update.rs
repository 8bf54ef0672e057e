//! Merges what a sync has read into a stored day, one group of nodes at a time.

use std::collections::{BTreeSet, HashMap};

use gputhrift_ledger::{Correction, LedgerChunk, SpliceContext, whole_hours};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{self, DAY, Interval, IntervalSet, MINUTE, Millis, utc_date};
use gputhrift_model::warning::Warning;

use crate::codec;
use crate::cursors::{self, SyncCursor};
use crate::database::Database;
use crate::error::StoreError;
use crate::groups::{COMMON_GROUP, GroupId, NodeGroups, NodeList};
use crate::parts::{EncodedPart, IntactPart, PartKey, StoredPart};
use crate::shards::SyncSource;
use crate::split::SplitChunk;
use crate::store::Store;
use crate::summary::{self, DaySummary};
use crate::whole_days;

/// The longest time for which the last sample of a series stays valid.
pub(crate) const LAST_SAMPLE: Millis = 15 * MINUTE;

/// How a sync read a part of one UTC day.
pub struct DayUpdate<'a> {
    pub source: &'a SyncSource,
    /// The source's cursor after this update.
    pub cursor: SyncCursor,
    pub catalog: &'a Catalog,
    pub time: Interval,
    /// The time that was read, including the margins around `time`.
    pub seen: Interval,
    /// From the first sample to the last.
    pub sampled: Interval,
    /// The time for which servers were asked about all of the source's nodes. `None` for files and for corrections.
    pub asked: Option<Interval>,
    pub margin: Millis,
    pub has_roster: bool,
    pub corrections: &'a [Correction],
    pub thresholds: serde_json::Value,
    pub warnings: &'a [Warning],
}

#[derive(Default)]
pub struct UpdateOutcome {
    pub has_changed: bool,
    /// Some of the stored day could not be read.
    pub was_damaged: bool,
    /// The update had no data to replace that with.
    pub is_still_damaged: bool,
    /// The hours in which stored data was kept, because the update had less information.
    pub passed_over: IntervalSet,
}

/// Where an update found each GPU, by its UUID. `None` if several GPUs have that UUID, which then identifies nothing.
#[derive(Default)]
struct Sightings(HashMap<String, Option<(GroupId, IntervalSet)>>);

impl Sightings {
    fn of(chunk: &LedgerChunk, groups: &NodeGroups) -> Self {
        let mut all = HashMap::new();
        for record in chunk.cards.iter().filter(|record| !record.card.uuid.is_empty()) {
            let card = &record.card;
            let group = groups.group(&card.cluster, &card.node).unwrap_or(COMMON_GROUP);
            let sighting = (group, record.present.clone());
            all.entry(card.uuid.clone()).and_modify(|known| *known = None).or_insert(Some(sighting));
        }
        Self(all)
    }

    /// A GPU cannot be in two nodes at once. So the hours that it now has in another group are removed from this one.
    /// Returns whether there were any.
    fn remove_moved(&self, chunk: &mut LedgerChunk, part: PartKey) -> bool {
        let mut has_changed = false;
        chunk.cards.retain_mut(|record| {
            let Some(Some((group, present))) = self.0.get(&record.card.uuid) else { return true };
            let twice: IntervalSet = record.present.intersection(present).iter().map(whole_hours).collect();
            if *group == part.group || twice.is_empty() {
                return true;
            }
            has_changed = true;
            record.keep(&twice.gaps_in(Interval::new(part.day, part.day + DAY)))
        });
        has_changed
    }
}

impl Store {
    /// The day has one transaction, which locks only the groups that it changes. So concurrent syncs do not overwrite
    /// each other, and syncs of other groups do not wait.
    pub fn add(&mut self, chunk: LedgerChunk, update: &DayUpdate) -> Result<UpdateOutcome, StoreError> {
        let day = time::floor(update.time.start, DAY);
        let only_this_day = Interval::new(day, day + 1);
        self.split_whole_days(only_this_day, update.catalog)?;
        let nodes = NodeList::of(&chunk);
        let groups = self.assign_groups(&nodes)?;
        self.write_shared(|database| {
            // Only a damaged day is still whole. An empty day in its place would hide that something was lost.
            let was_damaged = !whole_days::list(database, only_this_day)?.is_empty();
            let is_still_damaged = was_damaged && chunk.cards.is_empty();
            let mut outcome = UpdateOutcome { was_damaged, is_still_damaged, ..UpdateOutcome::default() };
            if !is_still_damaged {
                if was_damaged {
                    whole_days::remove(database, day)?;
                }
                update.write_parts(database, chunk, &nodes, &groups, &mut outcome)?;
            }
            update.source.record_progress(database, update.asked, update.cursor)?;
            Ok(outcome)
        })
        .map_err(|error| error.within(&utc_date(day)))
    }

    /// Records that the source has no data for this time, which lies in one UTC day.
    pub fn add_nothing(&mut self, source: &SyncSource, asked: Interval, cursor: SyncCursor) -> Result<(), StoreError> {
        self.write_shared(|database| source.record_progress(database, Some(asked), cursor))
    }
}

impl SyncSource {
    fn record_progress(
        &self,
        database: &mut dyn Database,
        asked: Option<Interval>,
        cursor: SyncCursor,
    ) -> Result<(), StoreError> {
        if let Some(asked) = asked {
            self.change_reading(database, time::floor(asked.start, DAY), |read| read.iter().chain([asked]).collect())?;
        }
        cursors::advance(database, &self.cursor_name(), cursor)
    }
}

impl DayUpdate<'_> {
    fn write_parts(
        &self,
        database: &mut dyn Database,
        chunk: LedgerChunk,
        nodes: &NodeList,
        groups: &NodeGroups,
        outcome: &mut UpdateOutcome,
    ) -> Result<(), StoreError> {
        let day = time::floor(self.time.start, DAY);
        let has_cards = !chunk.cards.is_empty();
        let former = nodes.former_groups(database)?;
        let sightings = if former.is_empty() { Sightings::default() } else { Sightings::of(&chunk, groups) };
        let mut parts = SplitChunk::new(chunk, groups);
        let mut own = parts.groups();
        own.extend(self.corrected_groups(database)?);
        if !self.source.shard.is_first() {
            own.remove(&COMMON_GROUP);
        }
        // All writers lock in one order. Other clusters also write the common group, so it is held for the least time.
        let mut all: Vec<GroupId> = own.union(&former).copied().collect();
        all.sort_by_key(|&group| (group == COMMON_GROUP, group));
        for group in all {
            let part = PartKey { day, group };
            if own.contains(&group) {
                let new = parts.take(group);
                let may_replace = if group == COMMON_GROUP { has_cards } else { !new.cards.is_empty() };
                self.splice(database, part, new, may_replace, &sightings, outcome)?;
            } else {
                outcome.has_changed |= self.remove_moved(database, part, &sightings)?;
            }
        }
        Ok(())
    }

    /// A correction may take hours away from a node for which the update has nothing.
    fn corrected_groups(&self, database: &mut dyn Database) -> Result<BTreeSet<GroupId>, StoreError> {
        let mut nodes = NodeList::default();
        for correction in self.corrections {
            nodes.add(&correction.cluster, &correction.node);
        }
        let groups = NodeGroups::read(database, &nodes)?;
        Ok(self.corrections.iter().filter_map(|one| groups.group(&one.cluster, &one.node)).collect())
    }

    /// The part may be another shard's, so it is locked only if it has to change.
    fn remove_moved(&self, database: &mut dyn Database, part: PartKey, moved: &Sightings) -> Result<bool, StoreError> {
        let changed = |database: &mut dyn Database| {
            let StoredPart::Intact(mut stored) = part.load(database)? else { return Ok(None) };
            Ok::<_, StoreError>(moved.remove_moved(&mut stored.decoded.chunk, part).then_some(stored))
        };
        if changed(database)?.is_none() {
            return Ok(false);
        }
        part.lock(database)?;
        let Some(stored) = changed(database)? else { return Ok(false) };
        stored.decoded.check_rewritable(part.day)?;
        let chunk = LedgerChunk::join(vec![stored.decoded.chunk]);
        part.put(database, EncodedPart::new(stored.summary, chunk, self.catalog)).map(|()| true)
    }

    /// `may_replace` says whether `new` may take the place of a damaged part.
    fn splice(
        &self,
        database: &mut dyn Database,
        part: PartKey,
        new: LedgerChunk,
        may_replace: bool,
        moved: &Sightings,
        outcome: &mut UpdateOutcome,
    ) -> Result<(), StoreError> {
        let PartKey { day, group } = part;
        part.lock(database)?;
        let nearby = Interval::new(day - DAY - self.margin, day + DAY + self.margin);
        let mut around = summary::of_group(database, group, nearby)?;
        let mut before = DaySummary { start: day, ..DaySummary::default() };
        let mut old = LedgerChunk::default();
        let mut stored = None;
        let mut must_be_written = true;
        match part.load(database)? {
            StoredPart::Missing => {}
            StoredPart::Damaged if may_replace => {
                (outcome.was_damaged, outcome.has_changed) = (true, true);
                around.retain(|other| other.start != day);
            }
            StoredPart::Damaged => {
                (outcome.was_damaged, outcome.is_still_damaged) = (true, true);
                return Ok(());
            }
            StoredPart::Intact(intact) => {
                let IntactPart { summary, columns, decoded } = *intact;
                decoded.check_rewritable(day)?;
                (before, old, must_be_written) = (summary, decoded.chunk, !decoded.is_current);
                // A new encoding of the same records is not a change.
                stored = Some(if must_be_written { codec::encode(old.clone(), day) } else { columns });
            }
        }
        moved.remove_moved(&mut old, part);
        let read_before: IntervalSet = around.iter().flat_map(|day| day.read.iter()).collect();
        let measured: IntervalSet = around.iter().flat_map(|day| day.measured.iter()).collect();
        let lost = measured.intersection(&IntervalSet::from_iter([self.sampled]).gaps_in(self.seen));
        let context = SpliceContext {
            read_before: &read_before,
            read_now: self.seen,
            judged_now: self.time,
            lost: lost.iter().filter(|time| time.length() > LAST_SAMPLE).collect(),
            margin: self.margin,
            has_roster: self.has_roster,
            corrections: self.corrections,
        };
        let (chunk, passed_over) = old.splice(new, &context);
        let summary = before.after(self.time, self.thresholds.clone(), self.warnings.to_vec());
        let encoded = EncodedPart::new(summary, chunk, self.catalog);
        let has_changed = stored.map_or(!encoded.summary.present.is_empty(), |stored| stored != encoded.columns);
        outcome.has_changed |= has_changed;
        outcome.passed_over = outcome.passed_over.union(&passed_over);
        if has_changed || must_be_written {
            part.put(database, encoded)?;
        } else if encoded.summary != before {
            part.put_summary(database, &encoded.summary)?;
        }
        Ok(())
    }
}
