//! The records of some time, with the owners and runs that they name.
//!
//! Every figure in a record adds up, and an excerpt's spans are cut at every slot. So it can be cut at any slot's
//! edge, and excerpts that are joined give the records that one pass over their time would.

mod bridge;
mod identity;
mod merge;
mod splice;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::{Roster, Run};
use gputhrift_model::telemetry::{Labels, Owner};
use gputhrift_model::time::{self, DAY, Interval, IntervalSet, Millis};

use rayon::prelude::*;

pub use self::identity::CardIndex;
pub use self::splice::Standing;
use crate::calendar::Calendar;
use crate::rows::{CardRecord, Holding};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Excerpt {
    pub cards: Vec<CardRecord>,
    pub owners: Vec<(Owner, Labels)>,
    pub roster: Roster,
}

impl Excerpt {
    /// They may not have a card at the same time. Where they describe one thing differently, the later one stands.
    pub fn join(excerpts: Vec<Self>) -> Self {
        let (cards, owners, roster) = Self::gather(excerpts);
        let cards = cards.into_par_iter().flat_map(|pieces| pieces.join(|_, _, _| Ok::<_, Infallible>(())));
        Self { cards: cards.collect(), owners, roster }
    }

    /// The first half of joining, which needs only names.
    pub fn gather(mut excerpts: Vec<Self>) -> (Vec<Pieces>, Vec<(Owner, Labels)>, Roster) {
        let (owners, roster) = identity::unite_names(&mut excerpts);
        (identity::group_cards(excerpts.into_iter().map(|excerpt| excerpt.cards).collect()), owners, roster)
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
}

/// One card's records, each with the number of its excerpt and its position there.
#[derive(Default)]
pub struct Pieces(Vec<(usize, usize, CardRecord)>);

impl Pieces {
    /// `fill` may give each record its figures first.
    pub fn join<E>(
        self,
        fill: impl Fn(usize, usize, &mut CardRecord) -> Result<(), E>,
    ) -> Result<CardRecord, E> {
        let filled = self
            .0
            .into_iter()
            .map(|(excerpt, position, mut record)| fill(excerpt, position, &mut record).map(|()| record));
        filled.collect::<Result<_, _>>().map(merge::records)
    }
}

/// Makes a ledger's record of a joined one.
pub struct Trim<'a> {
    /// Only these count. What lies around them still tells how spans and allocations began and ended.
    pub slots: Interval,
    /// Of all the excerpts' time.
    pub calendar: Calendar,
    pub catalog: &'a Catalog,
}

impl Trim<'_> {
    /// Those without any time in the slots are left out.
    pub fn records(&self, records: Vec<CardRecord>, runs: &[Run]) -> Vec<CardRecord> {
        let kept = IntervalSet::from_iter([self.slots]);
        let mut models = BTreeMap::new();
        let finish = |record: CardRecord| {
            let mut record = bridge::across_silences(record, &self.calendar);
            let first = record.present.hull()?.start;
            for holding in record.holdings.iter_mut().chain(&mut record.beside) {
                holding.join_spans();
                let start =
                    holding.run.and_then(|run| runs[run].start).filter(|_| holding.held.start == first);
                holding.held.start = start.map_or(holding.held.start, |start| start.min(first));
            }
            let name = &record.card.model;
            record.model = models
                .entry(name.clone())
                .or_insert_with(|| self.catalog.find(name).model().cloned().map(Arc::new))
                .clone();
            record.keep(&kept).then_some(record)
        };
        records.into_iter().filter_map(finish).collect()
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
            let ends = holding.hours.first().zip(holding.hours.last());
            if !ends.is_some_and(|(first, last)| {
                times.iter().any(|time| time.contains(first.slot) && time.contains(last.slot))
            }) {
                holding.hours.retain(|row| is_kept(row.slot));
            }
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
