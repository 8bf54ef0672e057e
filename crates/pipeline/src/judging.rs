//! Settles the window, joins the roster to the cards, and judges them all.

use gputhrift_ledger::{Calendar, Judge, Ledger, cadence, join};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::time::{DAY, END_OF_TIME, Interval, Millis};
use gputhrift_model::words::moment;
use gputhrift_sources::{Progress, Telemetry, Work};
use rayon::prelude::*;

use crate::audit::Request;
use crate::error::Error;

/// One stray timestamp would otherwise fill memory with decades of unmeasured hours.
const LONGEST_WINDOW: Millis = 3_660 * DAY;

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

pub fn judge(
    telemetry: &Telemetry,
    catalog: &Catalog,
    request: &Request,
    progress: &dyn Progress,
) -> Result<Ledger, Error> {
    let (census, roster, zone) = (telemetry.census(), &telemetry.roster, &request.settings.timezone);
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
    let span = span.unwrap_or_default();
    let data = format!("the data runs from {} to {}", moment(span.start, zone), moment(span.end, zone));
    let used = if roster.is_empty() { span.intersect(bounds).unwrap_or_default() } else { bounds };
    // A last sample stands for one interval, which is no longer than all the samples' time.
    let reach = Interval::new(used.start, (used.end + span.length()).min(bounds.end));
    if used.length() > LONGEST_WINDOW {
        return Err(Error::BadInput(format!(
            "{data}, and the window would be over ten years; if a time is wrong, --from and --to leave it out"
        )));
    }

    let joined = join(census, roster, catalog, sampled.map_or(bounds, |sampled| sampled.hull(bounds)));
    let judge = Judge {
        thresholds: &request.settings.thresholds,
        catalog,
        calendar: &Calendar::new(reach, zone),
        bounds,
        names_owners: !census.owners.is_empty() || !roster.runs.is_empty(),
        fleet_cadence,
        roster,
    };
    progress.start(Work::JudgingCards, joined.cards.len() as u64);
    let cards = joined.cards.par_iter().enumerate().filter(|(_, (_, plan))| !plan.is_guest);
    let judged = cards.map(|(number, (card, plan))| {
        let guests =
            plan.bookings.iter().filter_map(|booking| booking.guest).map(|guest| telemetry.series(guest));
        let judged =
            judge.card(card, &telemetry.series(number)?, plan, &guests.collect::<Result<Vec<_>, _>>()?);
        progress.advance(1);
        Ok(judged)
    });
    let (cards, presences): (Vec<_>, Vec<_>) = judged.collect::<Result<_, Error>>()?;

    let present = presences.into_iter().flatten().reduce(Interval::hull);
    if present.is_none() && span.length() > 0 && span.intersect(bounds).is_none() {
        let cause = if span.start >= request.now {
            "which is in the future; check --timezone"
        } else {
            "and none lies in the window asked for"
        };
        return Err(Error::BadInput(format!("{data}, {cause}")));
    }
    let window = present
        .map(|present| Interval::new(from.unwrap_or(present.start), to.map_or(present.end, |_| bounds.end)));
    Ok(Ledger::assemble(cards, census, roster, window))
}
