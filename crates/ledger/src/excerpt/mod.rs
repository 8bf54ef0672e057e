//! The records of some time, with the owners and runs that they name.
//!
//! Every figure in a record adds up, and an excerpt's spans are cut at every slot. So it can be cut at any slot's
//! edge, and excerpts that are joined give the records that one pass over their time would.

mod bridge;
mod identity;
mod merge;
mod splice;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Labels, Owner};
use gputhrift_model::time::{self, DAY, Interval, IntervalSet, Millis};
use jiff::tz::TimeZone;
use rayon::prelude::*;

pub use self::identity::CardIndex;
pub use self::splice::Standing;
use crate::calendar::Calendar;
use crate::rows::{CardRecord, Holding, Ledger};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Excerpt {
    pub cards: Vec<CardRecord>,
    pub owners: Vec<(Owner, Labels)>,
    pub roster: Roster,
}

impl Excerpt {
    /// They may not have a card at the same time. Where they describe one thing differently, the later one stands.
    pub fn join(mut excerpts: Vec<Self>) -> Self {
        let (owners, roster) = identity::unite_names(&mut excerpts);
        let cards = identity::group_cards(excerpts.into_iter().map(|excerpt| excerpt.cards));
        Self { cards: cards.into_par_iter().map(merge::records).collect(), owners, roster }
    }

    pub fn present(&self) -> IntervalSet {
        self.cards.iter().flat_map(|record| record.present.iter()).collect()
    }

    /// An excerpt for each UTC day of `time`, in order.
    pub fn into_days(mut self, time: Interval) -> Vec<(Interval, Self)> {
        let first = time::floor(time.start, DAY);
        let days = (time.end - first + DAY - 1) / DAY;
        let whole_days = IntervalSet::from_iter([Interval::new(first, first + days * DAY)]);
        self.cards.retain_mut(|record| record.keep(&whole_days));
        if days <= 1 {
            let mut day = Self::join(vec![self]);
            day.roster.reservations.retain(|reservation| whole_days.overlaps(reservation.time));
            return vec![(time, day)];
        }
        let middle = first + days / 2 * DAY;
        let mut pieces = self.clone().into_days(Interval::new(time.start, middle));
        pieces.extend(self.into_days(Interval::new(middle, time.end)));
        pieces
    }

    /// Only the slots in `slots` count. What lies around them still tells how spans and allocations began and ended.
    pub fn into_ledger(self, slots: Interval, catalog: &Catalog, zone: &TimeZone) -> (Ledger, Roster) {
        let calendar = Calendar::new(self.present().hull().unwrap_or_default(), zone);
        let (kept, runs) = (IntervalSet::from_iter([slots]), &self.roster.runs);
        let finish = |record: CardRecord| {
            let mut record = bridge::across_silences(record, &calendar);
            let first = record.present.hull()?.start;
            for holding in record.holdings.iter_mut().chain(&mut record.beside) {
                [&mut holding.spans, &mut holding.stills, &mut holding.suspects]
                    .into_iter()
                    .zip([true, false, false])
                    .for_each(|(spans, by_state)| merge::spans(spans, by_state));
                let start =
                    holding.run.and_then(|run| runs[run].start).filter(|_| holding.held.start == first);
                holding.held.start = start.map_or(holding.held.start, |start| start.min(first));
            }
            record.model = catalog.find(&record.card.model).model().cloned();
            record.keep(&kept).then_some(record)
        };
        let cards: Vec<CardRecord> = self.cards.into_par_iter().filter_map(finish).collect();
        let window = cards.iter().filter_map(|record| record.present.hull()).reduce(Interval::hull);
        (Ledger::assemble(cards, &self.owners, &self.roster, window), self.roster)
    }
}

impl CardRecord {
    /// Drops all but these times, which must be whole slots, and the spans that touch them. False if nothing is left.
    fn keep(&mut self, times: &IntervalSet) -> bool {
        let is_kept = |slot: Millis| times.contains(slot);
        self.present = self.present.intersection(times);
        self.measured = self.measured.intersection(times);
        self.hours.retain(|hour| is_kept(hour.slot));
        let keep = |holding: &mut Holding| {
            let shares = holding
                .shares
                .iter()
                .flat_map(|&(time, share)| times.within(time).map(move |time| (time, share)));
            holding.shares = shares.collect();
            holding.hours.retain(|row| is_kept(row.slot));
            holding.contradicted = holding.contradicted.intersection(times);
            for spans in [&mut holding.spans, &mut holding.stills, &mut holding.suspects] {
                spans.retain(|span| times.overlaps(span.interval));
            }
            !holding.shares.is_empty()
        };
        self.holdings.retain_mut(keep);
        self.beside.retain_mut(keep);
        !self.present.is_empty()
    }
}
