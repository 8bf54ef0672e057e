//! Brings the store up to date: from servers day by day, or from files at once.

mod files;
mod imported;
mod live;
mod notes;

use gputhrift_ledger::{CardRecord, Excerpt};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{self, DAY, Interval, IntervalSet, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, duration, moment};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::rfc3339;
use gputhrift_report::store::Synced;
use gputhrift_sources::{Progress, Telemetry};
use gputhrift_store::{Cursor, Location, Reading, Store};

use crate::inputs::source_name;
use crate::{Error, Inputs, Request, caveats, stored};

struct Run<'a> {
    store: Store,
    inputs: &'a Inputs,
    request: &'a Request,
    progress: &'a dyn Progress,
    catalog: Catalog,
    /// What its cursor is kept under.
    source: String,
    cursor: Cursor,
    read: Option<Interval>,
    changed_days: usize,
    noted_runs: usize,
    passed_over: IntervalSet,
    warnings: Vec<Warning>,
}

/// What one pass judged.
struct Pass {
    telemetry: Telemetry,
    cards: Vec<CardRecord>,
    time: Interval,
    /// With the samples beside that time.
    seen: Interval,
}

/// Without a window in the request, servers are read from where the last run settled.
pub fn sync(
    inputs: &Inputs,
    request: &Request,
    location: &Location,
    progress: &dyn Progress,
) -> Result<Synced, Error> {
    inputs.refuse_nothing()?;
    // Files are read first, so that a wrong one leaves no empty store behind.
    let files = (!inputs.is_live())
        .then(|| inputs.read(request.read_options(), &mut request.clone(), progress))
        .transpose()?;
    let (mut store, source) = (Store::open_or_create(location)?, source_name(&inputs.clusters));
    let cursor = store.cursors()?.remove(&source).unwrap_or_default();
    let mut run = Run {
        store,
        inputs,
        request,
        progress,
        catalog: Catalog::with(&request.settings.gpu),
        source,
        cursor,
        read: None,
        changed_days: 0,
        noted_runs: 0,
        passed_over: IntervalSet::default(),
        warnings: Vec::new(),
    };
    let done = match files {
        Some((telemetry, _)) => run.import(telemetry),
        None => run.catch_up(),
    };
    match (done, run.read) {
        (Err(Error::Failure(cause)), Some(read)) => {
            let end = moment(read.end, &request.settings.timezone);
            Err(Error::Failure(format!(
                "{cause}. All up to {end} is stored, and the next run goes on from there"
            )))
        }
        (done, _) => done.and_then(|()| run.finish()),
    }
}

impl Run<'_> {
    /// The store keeps nothing from before this.
    fn oldest_kept(&self) -> Millis {
        self.request.settings.store.keep_days.map_or(0, |days| self.request.now - i64::from(days.get()) * DAY)
    }

    /// One transaction for each day.
    fn commit(&mut self, Pass { mut telemetry, cards, time, seen }: Pass) -> Result<(), Error> {
        let mut warnings = std::mem::take(&mut telemetry.warnings);
        warnings.extend(telemetry.collisions());
        warnings.extend(caveats::of_roster(
            self.inputs,
            &telemetry.roster,
            &cards,
            Some(time),
            &self.request.settings.timezone,
        ));
        // The store tells of gaps itself, and knows when they have been filled.
        warnings.retain(|warning| warning.code != Code::Retention);
        warnings.sort();
        warnings.dedup();
        let (has_roster, sampled) =
            (!telemetry.roster.is_empty(), telemetry.census().sampled.unwrap_or_default());
        let excerpt = Excerpt {
            cards,
            owners: telemetry.census().owners.clone(),
            roster: std::mem::take(&mut telemetry.roster),
        };
        drop(telemetry);
        let mut days = excerpt.into_days(time);
        if let Some(keep_days) = self.request.settings.store.keep_days {
            let too_old = days
                .extract_if(.., |(time, _)| time::floor(time.start, DAY) + DAY <= self.oldest_kept())
                .count();
            let message = format!(
                "Left out {} from before the {keep_days} that `keep_days` allows.",
                count(too_old, "day")
            );
            self.warnings.extend((too_old > 0).then(|| Warning::new(Code::Stored, message)));
        }
        for (time, excerpt) in days {
            let outcome = self.store.add(Reading {
                excerpt,
                time,
                seen,
                sampled,
                margin: self.request.margin(),
                has_roster,
                thresholds: serde_json::to_value(self.request.settings.thresholds).unwrap_or_default(),
                warnings: warnings.clone(),
                cursor: (self.source.clone(), self.cursor),
            })?;
            self.read = Some(self.read.map_or(time, |read| read.hull(time)));
            self.changed_days += usize::from(outcome.has_changed);
            self.passed_over = self.passed_over.union(&outcome.passed_over);
        }
        self.warnings.retain(|earlier| warnings.iter().all(|later| later.code != earlier.code));
        self.warnings.extend(warnings);
        Ok(())
    }

    fn finish(mut self) -> Result<Synced, Error> {
        let (settings, oldest) = (&self.request.settings, self.oldest_kept());
        let removed_days = if settings.store.keep_days.is_some() {
            self.store.remove(Interval::new(0, oldest))?
        } else {
            0
        };
        if let Some(first) = self.passed_over.hull() {
            let message = format!(
                "In {} from {} on, the store has telemetry or jobs for some cards that this reading lacks, so those were kept. To join \
                 jobs to it, sync that telemetry again.",
                duration(self.passed_over.length()),
                moment(first.start, &settings.timezone)
            );
            self.warnings.push(Warning::new(Code::Stored, message));
        }
        let store = stored::status(&mut self.store, &settings.timezone)?;
        let gaps = stored::gaps(&self.store.days()?);
        let met: Vec<Interval> =
            gaps.iter().filter(|gap| self.read.is_some_and(|read| read.intersect(*gap).is_some())).collect();
        if let Some(first) = met.first() {
            let (length, start) =
                (duration(met.iter().map(|gap| gap.length()).sum()), moment(first.start, &settings.timezone));
            let message = format!(
                "No source has telemetry for {length}, in {} from {start} on. Files of that time can fill it.",
                count(met.len(), "gap")
            );
            self.warnings.push(Warning::new(Code::Gap, message));
        }
        Ok(Synced {
            schema_version: SCHEMA_VERSION,
            from: self.read.map(|read| rfc3339(read.start, &settings.timezone)),
            to: self.read.map(|read| rfc3339(read.end, &settings.timezone)),
            changed_days: self.changed_days,
            removed_days,
            noted_runs: self.noted_runs,
            store,
            warnings: self.warnings,
        })
    }
}
