//! Reads servers one UTC day at a time, each with a margin on both sides.

use std::collections::BTreeSet;

use gputhrift_ledger::{Corrections, JobIndex, take_connected_runs};
use gputhrift_model::telemetry::short_node_name;
use gputhrift_model::time::{self, DAY, HOUR, Interval, MINUTE, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::moment;
use gputhrift_sources::prometheus;
use gputhrift_store::{SavedListing, Shard, recall_listings, start_of_latest};

use super::run::{Pass, SyncRun};
use super::{accounting, notes};
use crate::inputs::USUAL_ACCOUNTING;
use crate::judging::{Frame, reconcile, refuse_long_window, refuse_the_future};
use crate::period::Period;
use crate::{Error, Inputs, Request, caveats, serving};

/// Where a run starts.
#[derive(Clone, Copy)]
enum Start {
    At(Millis),
    /// At the first sample, which is some time after `earliest`, or at the first job if that comes before it.
    FirstData {
        earliest: Millis,
        first_job: Option<Millis>,
    },
}

/// The part of each UTC day that lies in this time.
fn days_of(time: Interval) -> impl Iterator<Item = Interval> {
    let starts = (time::floor(time.start, DAY)..time.end).step_by(DAY as usize);
    starts.filter_map(move |day| Interval::new(day, day + DAY).intersect(time))
}

impl SyncRun<'_> {
    pub(super) fn catch_up(&mut self) -> Result<(), Error> {
        self.repair_cursor()?;
        // First, so that what only the scheduler knows is kept even if all else fails.
        self.noted_runs = notes::take(&mut self.store, self.inputs, self.request, self.progress)?;
        let now = self.request.now;
        let margin = self.request.margin();
        let settled = self.cursor.settled;
        let shard = self.source.shard;
        let (from, to) = self.request.period.ends(now);
        refuse_the_future(from, self.request)?;
        refuse_long_window(from, to.unwrap_or(now), self.request)?;
        let mut start = match (from, settled) {
            (Some(from), _) => Start::At(from),
            // A damaged day is replaced, so all of it is read.
            (None, Some(settled)) if self.store.is_damaged(settled, shard)? => Start::At(time::floor(settled, DAY)),
            (None, Some(settled)) => Start::At(settled),
            (None, None) => self.beginning()?,
        };
        let (Start::At(earliest) | Start::FirstData { earliest, .. }) = start;
        let oldest_kept = time::floor(self.oldest_kept(), DAY);
        let mut all = Interval::new(earliest.max(oldest_kept), to.unwrap_or(now).min(now));

        let mut corrections = Corrections::default();
        let mut rechecks = Vec::new();
        let mut notes_from = all.start;
        if self.request.period == Period::ALL {
            let from = (settled.unwrap_or(now) - self.request.settings.store.recheck).max(oldest_kept);
            rechecks =
                accounting::recheck(&mut self.store, self.inputs, from, self.request, self.progress, &mut corrections)?;
            notes_from = corrections.time().hull().map_or(notes_from, |time| notes_from.min(time.start));
        }
        let mut notes = accounting::corrected_listings(
            &mut self.store,
            self.inputs,
            notes_from - margin,
            &rechecks,
            &mut corrections,
        )?;
        if settled.is_some() {
            self.correct(Interval::new(oldest_kept, all.start), &mut notes, &mut corrections)?;
        }

        for time in days_of(all) {
            let settles = time::floor(time.end.min(now - margin), HOUR);
            let Some(pass) = self.pass(time, start, &mut notes, &mut corrections)? else {
                // Other shards may have data for this time, and a small cluster leaves some shards without any node.
                if shard != Shard::WHOLE {
                    self.cursor.settled = Some(settles).filter(|_| time.end == all.end);
                    self.store.add_nothing(&self.source, time, self.cursor)?;
                }
                continue;
            };
            if let Start::FirstData { .. } = start {
                all.start = pass.time.start;
                start = Start::At(all.start);
            }
            // A window that starts beyond the cursor leaves time between for the next run.
            if settled.is_none_or(|settled| earliest <= settled) {
                self.cursor.settled = Some(settles.max(all.start));
            }
            self.commit(pass)?;
        }
        let latest_data = start_of_latest(&self.store.days()?, 1) + DAY;
        for recheck in rechecks {
            recheck.remember(&mut self.store, (notes_from - margin).min(latest_data), self.request)?;
        }
        notes::forget(&mut self.store, self.inputs, self.cursor.settled.unwrap_or(0).min(latest_data))
    }

    /// Judges settled hours again, but only on the corrected nodes. Today's listing may not fit the others' past.
    fn correct(
        &mut self,
        settled: Interval,
        notes: &mut [SavedListing],
        corrections: &mut Corrections,
    ) -> Result<(), Error> {
        let changed = corrections.time();
        for day in self.store.days()? {
            let Some(stored) = day.read.hull().and_then(|read| read.intersect(settled)) else { continue };
            let Some(time) = changed.within(stored).reduce(Interval::hull) else { continue };
            // A few nodes must not replace a damaged day, which would then look complete.
            if self.store.is_damaged(day.start, self.source.shard)? {
                continue;
            }
            let Some(mut pass) = self.pass(time, Start::At(time.start), notes, corrections)? else {
                continue;
            };
            let mut hosts: BTreeSet<String> =
                corrections.within(time).iter().map(|correction| short_node_name(&correction.node)).collect();
            take_connected_runs(&mut pass.telemetry.roster.runs.clone(), &mut hosts);
            pass.cards.retain(|record| hosts.contains(&short_node_name(&record.card.node)));
            let roster = &mut pass.telemetry.roster;
            roster.sightings.retain(|node| hosts.contains(&short_node_name(&node.name)));
            roster.nodes.clear();
            roster.trace_nodes();
            self.commit(Pass { asked: None, ..pass })?;
        }
        Ok(())
    }

    fn beginning(&mut self) -> Result<Start, Error> {
        let clusters = &self.inputs.clusters;
        let now = self.request.now;
        let servers =
            clusters.iter().filter_map(|cluster| Some((cluster.prometheus.url.as_ref()?, &cluster.prometheus)));
        let oldest = servers.map(|(url, settings)| prometheus::oldest(url, settings, &self.inputs.secrets, now));
        match oldest.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min() {
            Some(oldest) => self.before_the_samples(oldest),
            None if clusters.iter().any(gputhrift_schedulers::has_accounting) => {
                Ok(Start::At(time::floor(now - USUAL_ACCOUNTING, DAY)))
            }
            None if clusters.iter().any(gputhrift_schedulers::has_scheduler) => Ok(Start::At(now - MINUTE)),
            None => Err(Error::BadInput(
                "the server has no samples from a GPU exporter in the last three years. Check the tenant header and \
                 the selector, and that your GPU exporter is scraped"
                    .to_owned(),
            )),
        }
    }

    /// Accounting usually reaches further back than Prometheus. `oldest` is at most a day before the first sample.
    fn before_the_samples(&mut self, oldest: Millis) -> Result<Start, Error> {
        let limit = time::floor(oldest - USUAL_ACCOUNTING, DAY);
        let searched = Interval::new(limit, (oldest + DAY).min(self.request.now));
        let first_job = accounting::first_job(self.inputs, searched, self.request, self.progress)?;
        if first_job.is_some_and(|first| first < limit + DAY) && limit > self.oldest_kept() {
            let message = format!(
                "Slurm's accounting was read back to {}, and may have older jobs. Run `gputhrift sync --from \
                 DATE` to add them.",
                moment(limit, &self.request.settings.timezone)
            );
            self.notices.push(Warning::new(Code::Stored, message));
        }
        Ok(Start::FirstData { earliest: first_job.map_or(oldest, |first| first.min(oldest)), first_job })
    }

    /// `None` if the run starts at the first data, and none has come by the end of this time.
    fn pass(
        &mut self,
        mut time: Interval,
        start: Start,
        notes: &mut [SavedListing],
        corrections: &mut Corrections,
    ) -> Result<Option<Pass>, Error> {
        let whole_request = self.request;
        let during = |time: Interval| Request {
            period: Period::Between { from: Some(time.start), to: Some(time.end) },
            ..whole_request.clone()
        };
        let inputs = Inputs { may_be_empty: true, ..self.inputs.clone() };
        let margin = self.request.margin();
        let seen = Interval::new(time.start - margin, (time.end + margin).min(self.request.now));
        let asked = Some(time);
        let mut shard_nodes = self.shard_nodes(seen, notes)?;
        let mut options = self.request.read_options();
        options.only_nodes = shard_nodes.as_ref().map(|nodes| nodes.selection.clone());
        let (mut telemetry, _) = inputs.read(options, &mut during(time), self.progress)?;
        self.bills = std::mem::take(&mut telemetry.bills);
        if let Start::FirstData { first_job, .. } = start {
            let first_sample = telemetry.census().sampled.map(|sampled| sampled.start);
            let Some(first) = first_sample.into_iter().chain(first_job).min().filter(|&first| first < time.end) else {
                return Ok(None);
            };
            time.start = time.start.max(first);
        }
        if self.source.shard.is_first() {
            let mut serving = serving::ask_servers(self.inputs, seen, &mut telemetry.warnings);
            serving.keep_within(time);
            telemetry.serving.merge(serving);
        }
        let precedes_listings = notes.iter().any(|notes| notes.since > Some(time.start));
        if precedes_listings {
            // The saved listings do not include what had ended before the first listing.
            let said =
                caveats::of_roster(self.inputs, &telemetry.roster, &[], Some(time), &self.request.settings.timezone);
            telemetry.warnings.extend(said.into_iter().filter(|warning| warning.code == Code::Snapshot));
        }
        let finished = JobIndex::finished(&telemetry.roster.runs);
        for notes in notes.iter_mut() {
            corrections.revise(&mut notes.runs, &finished);
        }
        let mut recalled = recall_listings(notes, telemetry.census(), &telemetry.roster.reservations, seen);
        if precedes_listings {
            let listed: BTreeSet<_> = telemetry.roster.nodes.iter().map(|node| (&node.cluster, &node.name)).collect();
            let stored = notes::stored_states(&mut self.store, seen)?;
            recalled.nodes.extend(stored.into_iter().filter(|node| listed.contains(&(&node.cluster, &node.name))));
        }
        telemetry.roster.extend(recalled);
        telemetry.roster.settle();
        if let Some(nodes) = &mut shard_nodes {
            self.narrow(nodes, &mut telemetry)?;
        }
        let request = during(time);
        reconcile(&mut telemetry, &request);
        let mut frame = Frame::new(&telemetry, &request)?;
        frame.names_owners |= self.cursor.names_owners;
        self.cursor.names_owners = frame.names_owners;
        let cards = frame.judge(&self.catalog, Some(&|_| time), self.progress)?;
        // The store has nothing after now, so an hour that ends there is covered too.
        let end = if time.end == self.request.now { time.end + HOUR - 1 } else { time.end };
        let covered = Interval::new(time::floor(time.start + HOUR - 1, HOUR), time::floor(end, HOUR));
        let mut pass = Pass { telemetry, cards, time, seen, asked, corrections: corrections.within(covered) };
        if let Some(nodes) = shard_nodes {
            nodes.keep_own(&mut pass);
        }
        Ok(Some(pass))
    }
}
