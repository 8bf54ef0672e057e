//! Slurm's accounting can come late, or be corrected. So each sync reads its last days again, and compares them with
//! the records that the stored hours were judged by.

use gputhrift_ledger::{Corrections, JobIndex, changed_time};
use gputhrift_model::roster::Run;
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_sources::Progress;
use gputhrift_store::{SavedListing, Shard, Store};

use super::notes;
use crate::judging::reconcile;
use crate::period::Period;
use crate::{Error, Inputs, Request};

/// One cluster's accounting, as it is now.
pub struct Recheck {
    /// What the cluster's notes are kept under.
    pub source: String,
    pub runs: Vec<Run>,
    /// The new and changed records, which the next sync compares with.
    news: Vec<Run>,
}

/// Each cluster that has accounting, on its own, with the name that its notes are kept under.
fn clusters(inputs: &Inputs) -> Vec<(String, Inputs)> {
    let mut all = notes::schedulers(inputs);
    all.retain(|(_, alone)| gputhrift_schedulers::has_accounting(&alone.clusters[0]));
    for (_, alone) in &mut all {
        let cluster = &mut alone.clusters[0];
        for scheduler in gputhrift_schedulers::enabled(&cluster.clone()) {
            scheduler.set_enabled(cluster, scheduler.kind().properties().has_accounting);
        }
    }
    all
}

/// Each shard has its own records, because each must find every change for itself.
fn records_of(source: &str, request: &Request) -> String {
    request.settings.store.shard.unwrap_or(Shard::WHOLE).qualify(&format!("{source} accounting"))
}

fn jobs(slurm: &Inputs, time: Interval, request: &Request, progress: &dyn Progress) -> Result<Vec<Run>, Error> {
    let period = Period::Between { from: Some(time.start), to: Some(time.end) };
    let mut request = Request { period, ..request.clone() };
    let (mut accounting, _) = slurm.read(request.read_options(), &mut request, progress)?;
    // A runaway job's new end corrects the hours that were billed for it meanwhile.
    reconcile(&mut accounting, &request);
    Ok(accounting.roster.runs)
}

/// The start of the first job that ran in this time, or the start of the time if that is later.
pub fn first_job(
    inputs: &Inputs,
    time: Interval,
    request: &Request,
    progress: &dyn Progress,
) -> Result<Option<Millis>, Error> {
    let mut starts = Vec::new();
    for (_, slurm) in clusters(inputs) {
        starts.extend(jobs(&slurm, time, request, progress)?.iter().filter_map(|run| run.start));
    }
    Ok(starts.into_iter().min().map(|first| first.max(time.start)))
}

/// Reads the accounting since `from`, and adds the time in which it differs from before to `corrections`.
pub fn recheck(
    store: &mut Store,
    inputs: &Inputs,
    from: Millis,
    request: &Request,
    progress: &dyn Progress,
    corrections: &mut Corrections,
) -> Result<Vec<Recheck>, Error> {
    let window = Interval::new(from, request.now);
    let mut rechecks = Vec::new();
    for (source, slurm) in clusters(inputs) {
        let before = store.notes_since(&records_of(&source, request), from - HOUR)?;
        let mut runs = jobs(&slurm, window, request, progress)?;
        let mut news = Vec::new();

        // A job that reached into the window and is not listed any more may have been given an end before it.
        let listed = JobIndex::of(&runs);
        let is_gone = |run: &Run| run.end.is_none_or(|end| end > from) && listed.find(run).is_none();
        let gone: Vec<_> = before.runs.iter().filter(|(run, _)| is_gone(run)).collect();
        let first_start = gone.iter().filter_map(|(run, _)| run.start).min().filter(|&start| start < from);
        let older = match first_start {
            // `sacctmgr show runawayjobs` ends a job at its start.
            Some(start) => jobs(&slurm, Interval::new(start - HOUR, from), request, progress)?,
            None => Vec::new(),
        };
        let older = JobIndex::of(&older);
        for (run, last_listed) in gone {
            match older.find(run) {
                Some(found) => runs.push(found.clone()),
                None if run.end.is_none() => news.push(Run { end: Some(*last_listed), ..run.clone() }),
                None => {}
            }
        }

        let known = JobIndex::of(before.runs.iter().map(|(run, _)| run));
        for run in &runs {
            let changed = changed_time(known.find(run), run, window);
            // Without earlier records every job is new, however long ago it began.
            let is_comparable = before.since.is_some();
            if let Some(time) = changed.and_then(|time| if is_comparable { Some(time) } else { time.intersect(window) })
            {
                corrections.add(run, time);
            }
            if changed.is_some() || run.end.is_none() {
                news.push(run.clone());
            }
        }
        rechecks.push(Recheck { source, runs, news });
    }
    Ok(rechecks)
}

/// Returns the saved listings of each scheduler, after applying the corrections from accounting.
pub fn corrected_listings(
    store: &mut Store,
    inputs: &Inputs,
    since: Millis,
    rechecks: &[Recheck],
    corrections: &mut Corrections,
) -> Result<Vec<SavedListing>, Error> {
    let mut all = Vec::new();
    for (name, _) in notes::schedulers(inputs) {
        let mut notes = store.notes_since(&name, since)?;
        for recheck in rechecks.iter().filter(|recheck| recheck.source == name) {
            corrections.revise(&mut notes.runs, &JobIndex::finished(&recheck.runs));
        }
        all.push(notes);
    }
    Ok(all)
}

impl Recheck {
    /// Call this only after the hours are stored, so that a sync that fails finds the same changes again.
    pub fn remember(self, store: &mut Store, since: Millis, request: &Request) -> Result<(), Error> {
        let now = request.now;
        let finished = JobIndex::finished(&self.runs);
        store.revise_notes(&self.source, since, |notes| Corrections::default().revise(&mut notes.runs, &finished))?;
        let runs = self.news.into_iter().map(|run| (run, now)).collect();
        let source = records_of(&self.source, request);
        store.note(&source, SavedListing { since: Some(now), at: now, runs, ..SavedListing::default() })?;
        Ok(store.forget_notes(&source, since)?)
    }
}
