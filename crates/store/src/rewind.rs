//! Undoes what a sync did while its clock was ahead: its cursor, its notes, and the hours that are still in the future.

use gputhrift_ledger::{CardRecord, LedgerChunk};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{self, DAY, END_OF_TIME, HOUR, Interval, IntervalSet, Millis};

use crate::cursors::{self, SyncCursor};
use crate::database::Database;
use crate::error::StoreError;
use crate::groups::COMMON_GROUP;
use crate::notes;
use crate::parts::{EncodedPart, PartKey, StoredPart};
use crate::shards::SyncSource;
use crate::store::Store;
use crate::summary;
use crate::update::LAST_SAMPLE;

pub enum Rewind {
    /// The source's cursor as it is now.
    Done(SyncCursor),
    /// The store has a sample or a run from this time, which is after now. Nothing was changed.
    Refused(Millis),
}

impl Store {
    /// Moves the cursor back to `margin` before the last sample or start of a run on the source's own GPUs, and
    /// removes their hours after that. Those hours hold nothing that the sources cannot give again.
    pub fn rewind(
        &mut self,
        source: &SyncSource,
        now: Millis,
        margin: Millis,
        catalog: &Catalog,
    ) -> Result<Rewind, StoreError> {
        self.write(|database| {
            let last = last_event(database, source)?;
            let future = now + LAST_SAMPLE;
            if let Some(last) = last.filter(|&last| last > future) {
                return Ok(Rewind::Refused(last));
            }
            let cut = last.map_or(0, |last| time::floor(last, HOUR) + HOUR).min(time::floor(now, HOUR));
            let kept = IntervalSet::from_iter([Interval::new(0, cut)]);
            let statement = "SELECT day FROM gputhrift_parts WHERE day >= $1 \
                UNION SELECT day FROM gputhrift_readings WHERE day >= $1";
            for row in database.query(statement, &[time::floor(cut, DAY).into()])? {
                let day = row[0].integer()?;
                trim_day(database, day, source, &kept, catalog)?;
                source.change_reading(database, day, |read| read.intersection(&kept))?;
            }
            notes::backdate(database, future, last.unwrap_or(now).min(now))?;
            let name = source.cursor_name();
            let known = cursors::cursors(database)?.remove(&name).unwrap_or_default();
            let cursor = SyncCursor { settled: last.map(|last| time::floor(last.min(now) - margin, HOUR)), ..known };
            cursors::put(database, &name, cursor)?;
            Ok(Rewind::Done(cursor))
        })
    }
}

fn is_own(source: &SyncSource, record: &CardRecord) -> bool {
    source.clusters.contains("") || source.clusters.contains(&record.card.cluster)
}

fn own_parts(database: &mut dyn Database, day: Millis, source: &SyncSource) -> Result<Vec<PartKey>, StoreError> {
    let mut parts = PartKey::of_day(database, day)?;
    parts.retain(|part| source.shard.owns(part.group));
    Ok(parts)
}

/// A damaged part is left as it is.
fn trim_day(
    database: &mut dyn Database,
    day: Millis,
    source: &SyncSource,
    kept: &IntervalSet,
    catalog: &Catalog,
) -> Result<(), StoreError> {
    let mut day_present = IntervalSet::default();
    // The common group comes last, because it stays for as long as any other group has GPUs.
    for part in own_parts(database, day, source)?.into_iter().rev() {
        let StoredPart::Intact(stored) = part.load(database)? else { continue };
        stored.decoded.check_rewritable(day)?;
        let (mut summary, mut chunk) = (stored.summary, stored.decoded.chunk);
        chunk.cards.retain_mut(|record| !is_own(source, record) || record.keep(kept));
        let chunk = LedgerChunk::join(vec![chunk]);
        day_present = day_present.union(&chunk.present());
        let present = if part.group == COMMON_GROUP { day_present.clone() } else { chunk.present() };
        summary.read = summary.read.intersection(&kept.union(&present));
        if summary.read.is_empty() {
            part.remove(database)?;
        } else {
            part.put(database, EncodedPart::new(summary, chunk, catalog))?;
        }
    }
    Ok(())
}

/// The latest timestamp that came from a source, and not from this machine's clock.
fn last_event(database: &mut dyn Database, source: &SyncSource) -> Result<Option<Millis>, StoreError> {
    for day in summary::of_days(database, Interval::new(0, END_OF_TIME))?.iter().rev() {
        let mut last = None;
        for part in own_parts(database, day.start, source)? {
            let StoredPart::Intact(stored) = part.load(database)? else { continue };
            let chunk = &stored.decoded.chunk;
            for record in chunk.cards.iter().filter(|record| is_own(source, record)) {
                let starts = record.holdings.iter().filter_map(|holding| chunk.roster.runs[holding.run?].start);
                last = last.max(record.measured.hull().map(|time| time.end));
                last = last.max(starts.filter(|&start| start >= day.start).max());
            }
        }
        if last.is_some() {
            return Ok(last);
        }
    }
    Ok(None)
}
