//! Builds the ledger from all that was read: finds the window, joins the roster to the GPUs, and classifies their time.

mod devices;
mod error;
mod gpu_numbers;
mod limits;

use gputhrift_io::{Progress, ProgressStage};
use gputhrift_ledger::{Calendar, CardRecord, Judge, Ledger, cadence, join};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::settings::Thresholds;
use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{END_OF_TIME, Interval, IntervalSet, Millis};
use gputhrift_model::words::moment;
use gputhrift_telemetry::Telemetry;
use gputhrift_telemetry::limits::Limits;
use jiff::tz::TimeZone;
use rayon::prelude::*;

pub use self::error::{DataProblem, JudgingError};
use self::limits::LONGEST_WINDOW;
pub use self::limits::refuse_decades;

#[derive(Clone, Copy)]
pub struct JudgingOptions<'a> {
    pub now: Millis,
    pub zone: &'a TimeZone,
    pub thresholds: &'a Thresholds,
    pub limits: &'a Limits,
}

impl JudgingOptions<'_> {
    pub fn refuse_the_future(&self, from: Option<Millis>) -> Result<(), JudgingError> {
        match from {
            Some(from) if from >= self.now => Err(JudgingError::WindowInFuture(moment(from, self.zone))),
            _ => Ok(()),
        }
    }
}

/// The time that the data spans. A listing of what runs now does not widen it, since it lacks all that ended.
fn data_span(sampled: Option<Interval>, roster: &Roster) -> Option<Interval> {
    let runs = |is_snapshot: bool| {
        let of_kind = roster.runs.iter().filter(move |run| run.is_snapshot == is_snapshot);
        of_kind.filter_map(|run| Some(Interval::new(run.start?, run.end.or(roster.as_of).max(run.start)?)))
    };
    let scraped_nodes = roster.sightings.iter().filter_map(|node| node.seen);
    let recorded = sampled.into_iter().chain(scraped_nodes).chain(runs(false));
    recorded.reduce(Interval::hull).or_else(|| runs(true).reduce(Interval::hull))
}

/// Classifies the telemetry of one read within a window.
pub struct LedgerBuilder<'a> {
    telemetry: &'a Telemetry,
    options: JudgingOptions<'a>,
    /// Only time inside is recorded.
    pub bounds: Interval,
    /// The time that the data spans.
    pub span: Interval,
    sampled: Option<Interval>,
    fleet_cadence: Option<Millis>,
    asked: (Option<Millis>, Option<Millis>),
    /// Whether any input names an owner.
    pub names_owners: bool,
    /// Whether the records get the watches that reclaim reads.
    pub watches: bool,
}

impl<'a> LedgerBuilder<'a> {
    /// `window_ends` takes the end of the data, and returns the start and end that the user asked for.
    pub fn new(
        telemetry: &'a Telemetry,
        options: JudgingOptions<'a>,
        window_ends: impl FnOnce(Millis) -> (Option<Millis>, Option<Millis>),
    ) -> Result<Self, JudgingError> {
        let census = telemetry.census();
        let roster = &telemetry.roster;
        let mut cadences = (0..census.cards.len())
            .filter_map(|card| telemetry.series(card).map(|series| cadence(&series)).transpose());
        let fleet_cadence = cadences.next().transpose()?;
        let sampled = census
            .sampled
            .zip(fleet_cadence)
            .map(|(sampled, cadence)| Interval::new(sampled.start, sampled.end - 1 + cadence));
        let span = data_span(sampled, roster);
        let (from, to) = window_ends(span.map_or(options.now, |span| span.end.min(options.now)));
        options.refuse_the_future(from)?;
        let bounds = match (roster.is_empty(), span) {
            (true, _) => Interval::new(from.unwrap_or(0), to.unwrap_or(END_OF_TIME).min(options.now)),
            // A run without an end lasts until the window ends, so the window needs both a start and an end.
            (false, span) => {
                let end = to.or(span.map(|span| span.end)).unwrap_or(options.now).min(options.now);
                Interval::new(from.or(span.map(|span| span.start)).unwrap_or(end), end)
            }
        };

        let names_owners = !census.owners.is_empty() || !roster.runs.is_empty();
        let span = span.unwrap_or_default();
        let builder = Self {
            telemetry,
            options,
            bounds,
            span,
            sampled,
            fleet_cadence,
            asked: (from, to),
            names_owners,
            watches: false,
        };
        if builder.used().length() > LONGEST_WINDOW {
            return Err(builder.refusal(DataProblem::TooLong));
        }
        // An end that the user gives may lie far outside the data. One that is left open is the data's.
        let data = Some(span).filter(|span| span.length() > 0);
        if let Some(end) = to.or(data.map(|data| data.end)) {
            refuse_decades(from.or(data.map(|data| data.start)), end.min(options.now))?;
        }
        Ok(builder)
    }

    fn used(&self) -> Interval {
        if self.telemetry.roster.is_empty() {
            self.span.intersect(self.bounds).unwrap_or_default()
        } else {
            self.bounds
        }
    }

    fn refusal(&self, problem: DataProblem) -> JudgingError {
        let [from, to] = [self.span.start, self.span.end].map(|at| moment(at, self.options.zone));
        JudgingError::Data { from, to, problem }
    }

    fn refuse_too_many_hours(&self, hours: u64) -> Result<(), JudgingError> {
        let limit = self.options.limits.gpu_hours;
        if hours > limit {
            return Err(self.refusal(DataProblem::TooManyHours { hours, limit }));
        }
        Ok(())
    }

    pub fn ledger(&self, catalog: &Catalog, progress: &dyn Progress) -> Result<Ledger, JudgingError> {
        let cards = self.judge(catalog, None, progress)?;
        let window = self.window(&cards)?;
        Ok(Ledger::assemble(cards, &self.telemetry.census().owners, &self.telemetry.roster, window))
    }

    /// Returns `None` for data without timestamps.
    pub fn window(&self, cards: &[CardRecord]) -> Result<Option<Interval>, JudgingError> {
        let present = cards.iter().filter_map(|record| record.present.hull()).reduce(Interval::hull);
        if present.is_none() && self.span.length() > 0 && self.span.intersect(self.bounds).is_none() {
            return Err(self.refusal(if self.span.start >= self.options.now {
                DataProblem::InFuture
            } else {
                DataProblem::OutsideWindow
            }));
        }
        let (from, to) = self.asked;
        Ok(present
            .map(|present| Interval::new(from.unwrap_or(present.start), to.map_or(present.end, |_| self.bounds.end))))
    }

    /// With `to_store`, the records are prepared for the store, each within the bounds that it returns for the GPU.
    pub fn judge(
        &self,
        catalog: &Catalog,
        to_store: Option<&(dyn Fn(&Card) -> Interval + Sync)>,
        progress: &dyn Progress,
    ) -> Result<Vec<CardRecord>, JudgingError> {
        let records = self.judge_with(&self.telemetry.roster, catalog, to_store, progress)?;
        let Some(roster) = gpu_numbers::without_doubtful(&self.telemetry.roster, &records) else {
            return Ok(records);
        };
        drop(records);
        self.judge_with(&roster, catalog, to_store, progress)
    }

    fn judge_with(
        &self,
        roster: &Roster,
        catalog: &Catalog,
        to_store: Option<&(dyn Fn(&Card) -> Interval + Sync)>,
        progress: &dyn Progress,
    ) -> Result<Vec<CardRecord>, JudgingError> {
        let Self { telemetry, options, bounds, .. } = *self;
        let used = self.used();
        // A last sample stands for one interval, which is no longer than all the samples' time.
        let reach = Interval::new(used.start, (used.end + self.span.length()).min(bounds.end));
        limits::refuse_too_many_devices(roster, options.limits)?;
        devices::refuse_beyond_memory(roster, bounds)?;
        self.refuse_too_many_hours(limits::claimed_hours(roster, bounds))?;
        let mut joined =
            join(telemetry.census(), roster, catalog, self.sampled.map_or(bounds, |sampled| sampled.hull(bounds)));
        self.refuse_too_many_hours(limits::gpu_hours(telemetry.census(), &joined.cards, bounds))?;
        let packer = crate::packer().for_runs_of(roster);
        let judge = Judge {
            thresholds: options.thresholds,
            catalog,
            calendar: &Calendar::new(reach, options.zone),
            bounds,
            names_owners: self.names_owners,
            fleet_cadence: self.fleet_cadence,
            roster,
            cuts_spans: to_store.is_some(),
            watches: self.watches,
            packer: Some(&packer),
        };
        let dormant =
            joined.cards.par_iter().take(telemetry.census().cards.len()).enumerate().map(|(number, (card, plan))| {
                if plan.in_doubt.is_empty() {
                    return Ok(IntervalSet::default());
                }
                Ok(judge.dormant_times(card, &telemetry.series(number)?))
            });
        joined.mark_dormant_runs(&dormant.collect::<Result<Vec<_>, JudgingError>>()?);
        progress.start(ProgressStage::AnalyzingGpus, joined.cards.len() as u64);
        let cards = joined.cards.into_par_iter().enumerate().filter(|(_, (_, plan))| !plan.is_guest);
        let judged = cards.map(|(number, (card, plan))| {
            let guests = plan.guests.values().map(|&guest| telemetry.series(guest));
            let judge = Judge { bounds: to_store.map_or(bounds, |bounds_of| bounds_of(&card)), ..judge };
            let guests = guests.collect::<Result<Vec<_>, _>>()?;
            let judged = judge.card(&card, &telemetry.series(number)?, &plan, &guests);
            progress.advance(1);
            Ok(judged)
        });
        judged.collect()
    }
}
