//! Saves the nodes, jobs and pods that a scheduler lists, because it forgets their past. There is one row for each
//! source and day.

use std::collections::HashMap;

use gputhrift_model::roster::{CpuRun, Demand, Node, PendingRun, Reservation, Roster, Run, merge_demand};
use gputhrift_model::telemetry::{Census, LabelKey};
use gputhrift_model::time::{self, DAY, Interval, Millis};
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::daily_notes::{BILL, SERVING};
use crate::database::Database;
use crate::error::StoreError;
use crate::store::Store;

/// Longer than a metrics server usually keeps the samples that notes could be joined to again.
const NOTES_KEPT: Millis = 45 * DAY;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedListing {
    /// The time of the first listing.
    pub since: Option<Millis>,
    /// The time of the latest listing.
    pub at: Millis,
    /// Each run, with the last time that it was listed.
    pub runs: Vec<(Run, Millis)>,
    pub reservations: Vec<Reservation>,
    /// Each state of each node, with the time for which it was listed.
    pub nodes: Vec<Node>,
    /// These two end when they were last listed.
    pub cpu_runs: Vec<CpuRun>,
    pub pending: Vec<PendingRun>,
}

impl SavedListing {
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
            // A job that has ended is still listed for a while, without its GPUs. A pod keeps the share that it got,
            // even if its node's layout changes.
            if is_same && new.claims.iter().all(|claim| claim.devices.is_empty()) && !old.claims.is_empty() {
                new.claims = std::mem::take(&mut old.claims);
            }
            is_same
        });
        later.reservations.extend(earlier.reservations);
        later.reservations.sort_by(|a, b| (&a.name, a.time.start).cmp(&(&b.name, b.time.start)));
        later.reservations.dedup_by(|old, new| (&old.name, old.time.start) == (&new.name, new.time.start));
        later.nodes.extend(earlier.nodes);
        merge_states(&mut later.nodes);
        later.cpu_runs.extend(earlier.cpu_runs);
        merge_demand(&mut later.cpu_runs);
        later.pending.extend(earlier.pending);
        merge_demand(&mut later.pending);
        *self = later;
    }

    /// Saves what a scheduler lists at `now`.
    pub fn of_live(roster: Roster, now: Millis) -> Self {
        fn ended<T: Demand>(mut runs: Vec<T>, now: Millis) -> Vec<T> {
            for run in &mut runs {
                run.set_end(Some(run.time().end.min(now)));
            }
            runs
        }
        // A powered-down node has an empty lifetime, which every listing gives again.
        let existed = |node: &Node| node.until.is_none() || node.since < node.until;
        let nodes = roster.sightings.into_iter().filter(existed).map(|node| {
            let at = node.until.unwrap_or(now).min(now);
            Node { listed: Some(Interval::new(at, at)), ..node }
        });
        Self {
            since: Some(now),
            at: now,
            runs: roster.runs.into_iter().map(|run| (Run { is_snapshot: false, ..run }, now)).collect(),
            reservations: roster.reservations,
            nodes: nodes.collect(),
            cpu_runs: ended(roster.cpu_runs, now),
            pending: ended(roster.pending, now),
        }
    }

    /// A node that is no longer listed ends when it last was.
    fn nodes_with_ends(&self) -> impl Iterator<Item = Node> {
        let lifetimes = self.nodes.chunk_by(|a, b| (&a.cluster, &a.name, a.since) == (&b.cluster, &b.name, b.since));
        lifetimes.flat_map(|states| {
            let last = states.iter().filter_map(|node| node.listed).map(|listed| listed.end).max();
            let recorded = states.iter().filter_map(|node| node.until).max();
            let until = recorded.or(last.filter(|&last| last < self.at));
            states.iter().map(move |node| Node { until, ..node.clone() })
        })
    }
}

/// Joins the equal states that were listed one after the other.
fn merge_states(nodes: &mut Vec<Node>) {
    fn order(node: &Node) -> impl Ord {
        (&node.cluster, &node.name, node.since, node.listed, node)
    }
    nodes.sort_by(|a, b| order(a).cmp(&order(b)));
    nodes.dedup_by(|later, kept| {
        let listed = std::mem::replace(&mut later.listed, kept.listed);
        let is_same = later == kept;
        later.listed = listed;
        if is_same {
            kept.listed = kept.listed.into_iter().chain(listed).reduce(Interval::hull);
        }
        is_same
    });
}

/// Returns the saved nodes, the saved work of this time, and the saved reservations that are not `listed` now. A run
/// that disappeared ends when it was last listed, unless accounting or its label shows that it went on.
pub fn recall_listings(notes: &[SavedListing], census: &Census, listed: &[Reservation], time: Interval) -> Roster {
    let mut last_labelled: HashMap<LabelKey, Millis> = HashMap::new();
    for (owner, sampled) in census.series.iter().flatten().filter_map(|series| series.owner.zip(series.sampled)) {
        let last = last_labelled.entry(census.owners[owner.0 as usize].0.label_key()).or_default();
        *last = sampled.end.max(*last);
    }
    let mut recalled = Roster::default();
    for notes in notes {
        for (position, (run, listed)) in notes.runs.iter().enumerate() {
            let successor =
                notes.runs.get(position + 1).filter(|(next, _)| next.owner.label_key() == run.owner.label_key());
            let labelled = last_labelled
                .get(&run.label_key())
                .filter(|_| run.owner.kind.properties().ends_with_its_label && successor.is_none());
            let vanished = (*listed < notes.at).then(|| labelled.map_or(*listed, |&last| last.max(*listed)));
            let run = Run { end: run.end.or(vanished), ..run.clone() };
            if run.time(time).intersect(time).is_some() {
                recalled.runs.push(run);
            }
        }
        recalled.reservations.extend(notes.reservations.iter().cloned());
        recalled.nodes.extend(notes.nodes_with_ends());
        recalled.cpu_runs.extend(notes.cpu_runs.iter().filter(|run| run.time().intersect(time).is_some()).cloned());
        recalled.pending.extend(notes.pending.iter().filter(|run| run.time().intersect(time).is_some()).cloned());
        recalled.note_time(notes.at);
    }
    recalled
        .reservations
        .retain(|noted| listed.iter().all(|own| (&own.name, own.time.start) != (&noted.name, noted.time.start)));
    recalled
}

impl Store {
    pub fn note(&mut self, source: &str, notes: SavedListing) -> Result<(), StoreError> {
        self.write_locking(source, |database| add(database, source, notes))
    }

    /// Returns everything that was listed on the day of `since` or later.
    pub fn notes_since(&mut self, source: &str, since: Millis) -> Result<SavedListing, StoreError> {
        let mut all = SavedListing::default();
        for (_, notes) in self.read(|database| rows_since(database, source, since))? {
            all.add(notes);
        }
        Ok(all)
    }

    /// Hands `revise` the notes of that day and of each later one. It returns whether it changed them.
    pub fn revise_notes(
        &mut self,
        source: &str,
        since: Millis,
        mut revise: impl FnMut(&mut SavedListing) -> bool,
    ) -> Result<(), StoreError> {
        self.write_locking(source, |database| {
            for (day, mut notes) in rows_since(database, source, since)? {
                if revise(&mut notes) {
                    let statement = "UPDATE gputhrift_notes SET notes = $3 WHERE day = $1 AND source = $2";
                    database.query(statement, &[day.into(), source.into(), codec::packed(&notes)])?;
                }
            }
            Ok(())
        })
    }

    /// Removes the listings that are more than 45 days older than `settled`.
    pub fn forget_notes(&mut self, source: &str, settled: Millis) -> Result<(), StoreError> {
        let statement = "DELETE FROM gputhrift_notes WHERE day < $1 AND source = $2";
        let values = [(settled - NOTES_KEPT).into(), source.into()];
        self.write_locking(source, |database| database.query(statement, &values).map(drop))
    }
}

fn add(database: &mut dyn Database, source: &str, mut notes: SavedListing) -> Result<(), StoreError> {
    let key = [time::floor(notes.at, DAY).into(), source.into()];
    for row in database.query("DELETE FROM gputhrift_notes WHERE day = $1 AND source = $2 RETURNING notes", &key)? {
        if let Ok(earlier) = codec::unpacked(&row[0]) {
            notes.add(earlier);
        }
    }
    let row = [&key[..], &[codec::packed(&notes)]].concat();
    database.query("INSERT INTO gputhrift_notes VALUES ($1, $2, $3)", &row).map(drop)
}

/// A damaged row is skipped, because an error would stop every sync. [`Store::damage`] names it.
fn rows_since(
    database: &mut dyn Database,
    source: &str,
    since: Millis,
) -> Result<Vec<(Millis, SavedListing)>, StoreError> {
    let statement = "SELECT day, notes FROM gputhrift_notes WHERE day > $1 AND source = $2 ORDER BY day";
    let mut rows = Vec::new();
    for row in database.query(statement, &[(since - DAY).into(), source.into()])? {
        if let Ok(notes) = codec::unpacked(&row[1]) {
            rows.push((row[0].integer()?, notes));
        }
    }
    Ok(rows)
}

/// Gives the notes that are dated after `future` the date `at`, or the start of their run if that is later.
pub(crate) fn backdate(database: &mut dyn Database, future: Millis, at: Millis) -> Result<(), StoreError> {
    let statement = "DELETE FROM gputhrift_notes WHERE day > $1 AND source NOT IN ($2, $3) RETURNING source, notes";
    for row in database.query(statement, &[(future - DAY).into(), BILL.0.into(), SERVING.0.into()])? {
        let Ok(mut notes) = codec::unpacked::<SavedListing>(&row[1]) else { continue };
        for (run, listed) in notes.runs.iter_mut().filter(|(_, listed)| *listed > future) {
            *listed = run.start.unwrap_or(at).max(at);
        }
        notes.nodes.retain(|node| node.listed.is_none_or(|listed| listed.start <= future));
        for listed in
            notes.nodes.iter_mut().filter_map(|node| node.listed.as_mut()).filter(|listed| listed.end > future)
        {
            listed.end = listed.start.max(at);
        }
        notes.cpu_runs.retain(|run| run.time().end <= future);
        notes.pending.retain(|run| run.time().end <= future);
        if notes.at > future {
            notes.at = notes.runs.iter().map(|&(_, listed)| listed).fold(at, Millis::max);
            notes.since = notes.since.min(Some(notes.at));
        }
        add(database, &String::from_utf8_lossy(row[0].bytes()), notes)?;
    }
    Ok(())
}
