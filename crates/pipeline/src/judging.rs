//! Settles the window, joins the roster to the cards, and judges them all.

use gputhrift_ledger::{Calendar, CardRecord, Judge, Ledger, cadence, join};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use gputhrift_model::words::{count, moment};
use gputhrift_sources::{Progress, Telemetry, Work};
use rayon::prelude::*;

use crate::audit::Request;
use crate::error::Error;
use crate::limits::{self, LONGEST_WINDOW};

pub fn refuse_the_future(from: Option<Millis>, request: &Request) -> Result<(), Error> {
    match from.filter(|&from| from >= request.now) {
        Some(from) => Err(Error::BadInput(format!(
            "the window starts at {}, which is in the future",
            moment(from, &request.settings.timezone)
        ))),
        None => Ok(()),
    }
}

/// The time that the data spans. A listing of what runs now does not widen it, since it lacks all that ended.
fn data_span(sampled: Option<Interval>, roster: &Roster) -> Option<Interval> {
    let runs = |is_snapshot: bool| {
        let of_kind = roster.runs.iter().filter(move |run| run.is_snapshot == is_snapshot);
        of_kind.filter_map(|run| Some(Interval::new(run.start?, run.end.or(roster.as_of).max(run.start)?)))
    };
    sampled
        .into_iter()
        .chain(runs(false))
        .reduce(Interval::hull)
        .or_else(|| runs(true).reduce(Interval::hull))
}

/// The times that one reading is judged for.
pub struct Frame<'a> {
    telemetry: &'a Telemetry,
    request: &'a Request,
    /// Only time inside is recorded.
    pub bounds: Interval,
    /// Of the data.
    pub span: Interval,
    sampled: Option<Interval>,
    fleet_cadence: Option<Millis>,
    asked: (Option<Millis>, Option<Millis>),
    /// Whether any input names an owner.
    pub names_owners: bool,
    /// Whether the records get the watches that reclaim reads.
    pub watches: bool,
}

impl<'a> Frame<'a> {
    pub fn new(telemetry: &'a Telemetry, request: &'a Request) -> Result<Self, Error> {
        let (census, roster) = (telemetry.census(), &telemetry.roster);
        let mut cadences = (0..census.cards.len())
            .filter_map(|card| telemetry.series(card).map(|series| cadence(&series)).transpose());
        let fleet_cadence = cadences.next().transpose()?;
        let sampled = census
            .sampled
            .zip(fleet_cadence)
            .map(|(sampled, cadence)| Interval::new(sampled.start, sampled.end - 1 + cadence));
        let span = data_span(sampled, roster);
        let (from, to) = request.period.ends(span.map_or(request.now, |span| span.end.min(request.now)));
        refuse_the_future(from, request)?;
        let bounds = match (roster.is_empty(), span) {
            (true, _) => Interval::new(from.unwrap_or(0), to.unwrap_or(END_OF_TIME).min(request.now)),
            // What the roster leaves open lasts for the window, so that needs both its ends.
            (false, span) => {
                let end = to.or(span.map(|span| span.end)).unwrap_or(request.now).min(request.now);
                Interval::new(from.or(span.map(|span| span.start)).unwrap_or(end), end)
            }
        };

        let names_owners = !census.owners.is_empty() || !roster.runs.is_empty();
        let span = span.unwrap_or_default();
        let frame = Self {
            telemetry,
            request,
            bounds,
            span,
            sampled,
            fleet_cadence,
            asked: (from, to),
            names_owners,
            watches: false,
        };
        if frame.used().length() > LONGEST_WINDOW {
            return Err(frame.refusal(
                "and the window would be over ten years; if a time is wrong, --from and --to leave it out",
            ));
        }
        Ok(frame)
    }

    fn used(&self) -> Interval {
        if self.telemetry.roster.is_empty() {
            self.span.intersect(self.bounds).unwrap_or_default()
        } else {
            self.bounds
        }
    }

    fn refusal(&self, cause: &str) -> Error {
        let [from, to] =
            [self.span.start, self.span.end].map(|at| moment(at, &self.request.settings.timezone));
        Error::BadInput(format!("the data runs from {from} to {to}, {cause}"))
    }

    fn refuse_too_many_hours(&self, hours: u64, held_hours: u64) -> Result<(), Error> {
        let (most, needed) =
            (self.request.settings.limits.gpu_hours, limits::ledger_bytes(hours, held_hours));
        let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
        let remedy = match limits::memory_bytes().filter(|&room| room < needed) {
            _ if hours > most => format!("raise `gpu_hours` under [limits] from {most}"),
            Some(room) => format!(
                "give it more memory: they take over {}, and this process can have {}",
                gib(needed),
                gib(room)
            ),
            None => return Ok(()),
        };
        Err(self.refusal(&format!(
            "and the window would hold at least {}; shorten it with --from and --to, or {remedy}",
            count(hours as usize, "GPU-hour")
        )))
    }

    pub fn ledger(&self, catalog: &Catalog, progress: &dyn Progress) -> Result<Ledger, Error> {
        let cards = self.judge(catalog, None, progress)?;
        let window = self.window(&cards)?;
        Ok(Ledger::assemble(cards, &self.telemetry.census().owners, &self.telemetry.roster, window))
    }

    /// `None` for data without times.
    pub fn window(&self, cards: &[CardRecord]) -> Result<Option<Interval>, Error> {
        let present = cards.iter().filter_map(|record| record.present.hull()).reduce(Interval::hull);
        if present.is_none() && self.span.length() > 0 && self.span.intersect(self.bounds).is_none() {
            return Err(self.refusal(if self.span.start >= self.request.now {
                "which is in the future; check --timezone"
            } else {
                "and none lies in the window asked for"
            }));
        }
        let (from, to) = self.asked;
        Ok(present.map(|present| {
            Interval::new(from.unwrap_or(present.start), to.map_or(present.end, |_| self.bounds.end))
        }))
    }

    /// With `to_store`, the records are an excerpt's, each within the bounds that it gives for the card.
    pub fn judge(
        &self,
        catalog: &Catalog,
        to_store: Option<&(dyn Fn(&Card) -> Interval + Sync)>,
        progress: &dyn Progress,
    ) -> Result<Vec<CardRecord>, Error> {
        let Self { telemetry, request, bounds, .. } = *self;
        let (roster, used) = (&telemetry.roster, self.used());
        // A last sample stands for one interval, which is no longer than all the samples' time.
        let reach = Interval::new(used.start, (used.end + self.span.length()).min(bounds.end));
        limits::refuse_too_many_devices(roster, &request.settings.limits)?;
        let claimed = limits::claimed_hours(roster, bounds);
        self.refuse_too_many_hours(claimed, claimed)?;
        let joined = join(
            telemetry.census(),
            roster,
            catalog,
            self.sampled.map_or(bounds, |sampled| sampled.hull(bounds)),
        );
        self.refuse_too_many_hours(limits::card_hours(telemetry.census(), &joined.cards, bounds), claimed)?;
        let judge = Judge {
            thresholds: &request.settings.thresholds,
            catalog,
            calendar: &Calendar::new(reach, &request.settings.timezone),
            bounds,
            names_owners: self.names_owners,
            fleet_cadence: self.fleet_cadence,
            roster,
            cuts_spans: to_store.is_some(),
            watches: self.watches,
        };
        progress.start(Work::JudgingCards, joined.cards.len() as u64);
        let cards = joined.cards.par_iter().enumerate().filter(|(_, (_, plan))| !plan.is_guest);
        let judged = cards.map(|(number, (card, plan))| {
            let guests =
                plan.bookings.iter().filter_map(|booking| booking.guest).map(|guest| telemetry.series(guest));
            let judge = Judge { bounds: to_store.map_or(bounds, |bounds_of| bounds_of(card)), ..judge };
            let judged =
                judge.card(card, &telemetry.series(number)?, plan, &guests.collect::<Result<Vec<_>, _>>()?);
            progress.advance(1);
            Ok(judged)
        });
        judged.collect()
    }
}
