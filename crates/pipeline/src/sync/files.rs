//! Imports files, which are read whole and then stored day by day.

use gputhrift_ledger::CardIndex;
use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{self, HOUR, Interval, IntervalSet};
use gputhrift_sources::Telemetry;
use gputhrift_store::Detail;

use super::{Pass, Run, imported};
use crate::Error;
use crate::judging::Frame;
use crate::period::Period;

impl Run<'_> {
    /// The time that the files are about.
    fn extent(&self, telemetry: &Telemetry) -> Result<Option<Interval>, Error> {
        let frame = Frame::new(telemetry, self.request)?;
        Ok(if telemetry.roster.is_empty() {
            frame.span.intersect(frame.bounds)
        } else {
            Some(frame.bounds).filter(|time| time.length() > 0)
        })
    }

    pub(super) fn import(&mut self, mut telemetry: Telemetry) -> Result<(), Error> {
        let mut request = self.request.clone();
        if let Some(time) = self.extent(&telemetry)? {
            imported::keep(&mut self.store, &telemetry.roster, time)?;
            if imported::recall(&mut self.store, &mut telemetry, time)? {
                request.period = Period::Between { from: Some(time.start), to: Some(time.end) };
            }
        }
        let mut frame = Frame::new(&telemetry, &request)?;
        frame.names_owners |= self.cursor.names_owners;
        self.cursor.names_owners = frame.names_owners;
        let data = frame.span.intersect(frame.bounds).unwrap_or(frame.bounds);
        let is_at_an_edge = |day: Interval| day.contains(data.start) || day.contains(data.end);
        let stored = self
            .store
            .select(|day| is_at_an_edge(day).then_some(Detail::Holders))?
            .unpack()?
            .take_cards(|_, cards| cards)?
            .concat();
        let index = CardIndex::of(&stored);
        let bounds_of = |card: &Card| {
            index
                .alike(card)
                .next()
                .map_or(frame.bounds, |known| abutting(frame.bounds, data, &stored[known].present))
        };
        let cards = frame.judge(&self.catalog, Some(&bounds_of), self.progress)?;
        frame.window(&cards)?;
        let time = cards.iter().filter_map(|record| record.present.hull()).reduce(Interval::hull).ok_or_else(|| {
            Error::BadInput("this shows no GPU for any length of time, so there is nothing to store; for a listing of one moment, give --from and --to".to_owned())
        })?;
        // Recalled jobs may reach far beyond what the files show.
        let shown =
            if request.period == self.request.period { Some(frame.span) } else { telemetry.census().sampled };
        let seen = shown.filter(|shown| shown.length() > 0).map_or(time, |shown| shown.hull(time));
        self.commit(Pass { telemetry, cards, time, seen })
    }
}

/// An hour's rows cannot be cut. So where stored time and new data overlap inside one hour and neither has all of it,
/// the new data starts where the stored time ends, or ends where it starts.
fn abutting(bounds: Interval, data: Interval, stored: &IntervalSet) -> Interval {
    let same_hour = |a, b| time::floor(a, HOUR) == time::floor(b, HOUR);
    let earlier = stored
        .iter()
        .find(|old| old.start < data.start && data.contains(old.end) && same_hour(old.end, data.start));
    let later = stored.iter().find(|old| {
        old.end > data.end
            && old.start > data.start
            && old.start < data.end
            && same_hour(old.start - 1, data.end)
    });
    Interval::new(earlier.map_or(bounds.start, |old| old.end), later.map_or(bounds.end, |old| old.start))
}
