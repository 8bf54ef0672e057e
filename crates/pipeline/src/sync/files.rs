//! Imports files, which are read whole and then stored day by day.

use gputhrift_ledger::{CardIndex, CardRecord, abutting, whole_hours};
use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{self, END_OF_TIME, HOUR, Interval, IntervalSet};
use gputhrift_sources::Telemetry;
use gputhrift_store::{DayDetail, imports};

use super::run::{Pass, SyncRun};
use crate::Error;
use crate::judging::{Frame, reconcile};
use crate::period::Period;

impl SyncRun<'_> {
    /// The time that the files are about.
    fn extent(&self, telemetry: &Telemetry) -> Result<Option<Interval>, Error> {
        let frame = Frame::new(telemetry, self.request)?;
        Ok(if telemetry.roster.is_empty() {
            frame.span.intersect(frame.bounds)
        } else {
            Some(frame.bounds).filter(|time| time.length() > 0)
        })
    }

    /// From the first to the last stored moment of these hours, as far as they lie wholly in the window asked for.
    fn stored_part(&mut self, hours: &IntervalSet) -> Result<Option<Interval>, Error> {
        let (from, to) = self.request.period.ends(self.request.now);
        let asked = Interval::new(
            time::floor(from.unwrap_or(0) + HOUR - 1, HOUR),
            time::floor(to.unwrap_or(END_OF_TIME), HOUR),
        );
        let stored: IntervalSet = self.store.days()?.iter().flat_map(|day| day.present.within(asked)).collect();
        Ok(stored.intersection(hours).hull())
    }

    /// The stored GPUs whose time ends or starts inside the first or the last hour of `data`, without their rows.
    fn stored_at_the_edges(&mut self, bounds: Interval, data: Interval) -> Result<Vec<CardRecord>, Error> {
        let is_at_an_edge = |day: Interval| day.contains(data.start) || day.contains(data.end);
        let abuts = |record: &CardRecord| abutting(bounds, data, &record.present) != bounds;
        let bare = |CardRecord { card, present, .. }| CardRecord { card, present, ..CardRecord::default() };
        let mut stored = Vec::new();
        // One group at a time, so that a day that is nearly full needs no more memory than an empty one.
        for groups in self.store.groups(Interval::new(data.start, data.end + 1))? {
            let packed = self.store.select_groups(groups, |day| is_at_an_edge(day).then_some(DayDetail::Holders))?;
            let records = packed.unpack()?.take_cards(|_, cards| cards)?;
            stored.extend(records.into_iter().flatten().filter(abuts).map(bare));
        }
        Ok(stored)
    }

    pub(super) fn import(&mut self, mut telemetry: Telemetry) -> Result<(), Error> {
        let mut request = self.request.clone();
        let corrections = imports::reconcile(&mut self.store, &mut telemetry.roster)?;
        let listings = telemetry.roster.clone();
        let extent = self.extent(&telemetry)?;
        if let Some(time) = extent {
            imports::save(&mut self.store, &telemetry.roster, time)?;
        }
        let corrected = self.stored_part(&corrections.time())?;
        if let Some(time) = extent.into_iter().chain(corrected).reduce(Interval::hull) {
            let recalled = imports::recall(&mut self.store, &telemetry.roster, &telemetry.census().cards, time)?;
            let has_recalled = !recalled.is_empty();
            if has_recalled {
                telemetry.roster.extend(recalled);
                telemetry.roster.settle();
            }
            if has_recalled || corrected.is_some() {
                request.period = Period::Between { from: Some(time.start), to: Some(time.end) };
            }
        }
        reconcile(&mut telemetry, &request);
        let mut frame = Frame::new(&telemetry, &request)?;
        frame.names_owners |= self.cursor.names_owners;
        self.cursor.names_owners = frame.names_owners;
        let data = frame.span.intersect(frame.bounds).unwrap_or(frame.bounds);
        let stored = self.stored_at_the_edges(frame.bounds, data)?;
        let index = CardIndex::of(&stored);
        let bounds_of = |card: &Card| {
            index
                .alike(card)
                .next()
                .filter(|_| corrected.is_none())
                .map_or(frame.bounds, |known| abutting(frame.bounds, data, &stored[known].present))
        };
        let cards = frame.judge(&self.catalog, Some(&bounds_of), self.progress)?;
        frame.window(&cards)?;
        let time = cards
            .iter()
            .filter_map(|record| record.present.hull())
            .chain(corrected)
            .reduce(Interval::hull)
            .ok_or_else(|| {
                Error::BadInput(
                    "the input does not cover any period of time, so there is nothing to store; for a snapshot \
                     of one moment, pass --from and --to"
                        .to_owned(),
                )
            })?;
        // Recalled jobs may reach far beyond what the files show.
        let shown = if request.period == self.request.period { Some(frame.span) } else { telemetry.census().sampled };
        let seen = shown.filter(|shown| shown.length() > 0).map_or(time, |shown| shown.hull(time));
        let corrections = corrected.map(|time| corrections.within(whole_hours(time))).unwrap_or_default();
        self.commit(Pass { telemetry, cards, time, seen, asked: None, corrections })?;
        Ok(imports::revise(&mut self.store, &listings)?)
    }
}
