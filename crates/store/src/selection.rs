//! Joins several stored days, one GPU at a time. A GPU's rows are decoded just before they are joined, while they are
//! still in the CPU cache.

use std::collections::BTreeMap;

use gputhrift_ledger::{CardParts, CardRecord, LedgerChunk};
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Labels, Owner, key};
use gputhrift_model::time::{Millis, utc_date};
use rayon::prelude::*;

use crate::codec::{self, DayFigures};
use crate::days::PackedPart;
use crate::error::StoreError;
use crate::split;

/// The usual number of GPUs in one batch.
const BATCH: usize = 8;

pub struct SelectedDays {
    pub owners: Vec<(Owner, Labels)>,
    pub roster: Roster,
    /// The days that were asked for, and have a part that cannot be read. That part is left out.
    pub damaged: Vec<Millis>,
    cards: Vec<CardParts>,
    /// One for each part. It is empty if the records have their figures already.
    figures: Vec<DayFigures>,
    /// For each day and each of its GPUs, the number of its part in `figures`, and its position in that part.
    places: Vec<Vec<(usize, usize)>>,
    store: String,
}

/// The days as they are stored. Nothing more is needed from the database.
pub struct PackedDays {
    pub(crate) rows: Vec<PackedPart>,
    pub(crate) damaged: Vec<Millis>,
    pub(crate) store: String,
}

impl PackedDays {
    pub fn unpack(self) -> Result<SelectedDays, StoreError> {
        let Self { rows, mut damaged, store } = self;
        let decode = |part: PackedPart| (part.day, codec::decode(&part.columns, part.day));
        let parts: Vec<_> = rows.into_par_iter().map(decode).collect();
        let mut days: BTreeMap<Millis, Vec<LedgerChunk>> = BTreeMap::new();
        let mut places: BTreeMap<Millis, Vec<(usize, usize)>> = BTreeMap::new();
        let mut figures = Vec::new();
        for (day, decoded) in parts {
            match decoded {
                Ok((chunk, its_figures)) => {
                    places.entry(day).or_default().extend((0..chunk.cards.len()).map(|card| (figures.len(), card)));
                    days.entry(day).or_default().push(chunk);
                    figures.push(its_figures);
                }
                Err(error) if error.is_damage() => damaged.push(day),
                Err(error) => return Err(error.at(&store)),
            }
        }
        // Gathering takes time for each chunk and GPU, so it gets one chunk for each day.
        let days = SelectedDays::of_joined(days.into_values().map(split::concatenate).collect(), damaged, store);
        Ok(SelectedDays { figures, places: places.into_values().collect(), ..days })
    }
}

impl SelectedDays {
    /// Each chunk is for a later time than the one before.
    pub(crate) fn of_joined(chunks: Vec<LedgerChunk>, mut damaged: Vec<Millis>, store: String) -> Self {
        damaged.sort_unstable();
        damaged.dedup();
        let (cards, owners, roster) = LedgerChunk::gather(chunks);
        Self { owners, roster, damaged, cards, figures: Vec::new(), places: Vec::new(), store }
    }

    /// Each day's record of each GPU, with names and without figures.
    pub fn names(&self) -> impl Iterator<Item = &CardRecord> {
        self.cards.iter().flat_map(CardParts::records)
    }

    pub(crate) fn leave_out_spans(&mut self) {
        for figures in self.figures.iter_mut() {
            figures.has_spans = false;
        }
    }

    /// For a reader that wants only sums of time, and whose prices change only at these moments.
    pub(crate) fn sum_between(&mut self, cuts: &[Millis]) {
        for figures in self.figures.iter_mut() {
            figures.sum_between(cuts);
        }
    }

    /// Takes the GPUs out, and passes them to `work` in batches of whole nodes, in parallel.
    pub fn take_cards<T: Send>(
        &mut self,
        work: impl Fn(&Self, Vec<CardRecord>) -> T + Sync,
    ) -> Result<Vec<T>, StoreError> {
        let batches = batches(std::mem::take(&mut self.cards)).into_par_iter();
        let record = |pieces: CardParts| {
            pieces.join(|day, position, record| {
                let Some(places) = self.places.get(day) else { return Ok(()) };
                let (part, position) = places[position];
                let figures = &self.figures[part];
                figures.fill(position, record).map_err(|error| error.within(&utc_date(figures.day)))
            })
        };
        let done = batches.map(|batch| Ok(work(self, batch.into_iter().map(record).collect::<Result<_, _>>()?)));
        done.collect::<Result<_, StoreError>>().map_err(|error| error.at(&self.store))
    }
}

fn batches(mut cards: Vec<CardParts>) -> Vec<Vec<CardParts>> {
    fn node(card: &CardParts) -> Option<&str> {
        card.records().next().and_then(|record| key(&record.card.node))
    }
    cards.sort_by(|a, b| node(a).cmp(&node(b)));
    let mut batches: Vec<Vec<CardParts>> = Vec::new();
    for card in cards {
        let is_same_node = |last: &CardParts| node(&card).is_some() && node(last) == node(&card);
        match batches.last_mut().filter(|batch| batch.len() < BATCH || batch.last().is_some_and(is_same_node)) {
            Some(batch) => batch.push(card),
            None => batches.push(vec![card]),
        }
    }
    batches
}
