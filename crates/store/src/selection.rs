//! Several days, put together card by card. A card's rows are unpacked just before they are joined, while they are in the cache.

use gputhrift_ledger::{CardRecord, Excerpt, Pieces};
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Labels, Owner};
use gputhrift_model::time::Millis;
use rayon::prelude::*;

use crate::codec::{self, Figures};
use crate::database::Row;
use crate::error::StoreError;

/// So many cards are handed over at once.
const BATCH: usize = 8;

pub struct Selection {
    pub owners: Vec<(Owner, Labels)>,
    pub roster: Roster,
    cards: Vec<Pieces>,
    figures: Vec<Figures>,
    store: String,
}

/// The days as they are stored. Nothing more is needed from the database.
pub struct Packed {
    pub(crate) rows: Vec<(Millis, Row)>,
    pub(crate) store: String,
}

impl Packed {
    pub fn unpack(self) -> Result<Selection, StoreError> {
        let days = self.rows.into_par_iter().map(|(day, parts)| codec::decode(&parts, day));
        let (excerpts, figures) = days.collect::<Result<_, _>>().map_err(|error| error.at(&self.store))?;
        let (cards, owners, roster) = Excerpt::gather(excerpts);
        Ok(Selection { owners, roster, cards, figures, store: self.store })
    }
}

impl Selection {
    pub fn leave_out_spans(&mut self) {
        self.figures.iter_mut().for_each(|figures| figures.has_spans = false);
    }

    /// For a reader that wants only sums of time, and whose prices change only at these moments.
    pub fn sum_between(&mut self, cuts: &[Millis]) {
        self.figures.iter_mut().for_each(|figures| figures.sum_between(cuts));
    }

    /// Takes the cards out, and hands them to `work` some at a time, on every core.
    pub fn take_cards<T: Send>(
        &mut self,
        work: impl Fn(&Self, Vec<CardRecord>) -> T + Sync,
    ) -> Result<Vec<T>, StoreError> {
        let batches = std::mem::take(&mut self.cards).into_par_iter().chunks(BATCH);
        let record =
            |pieces: Pieces| pieces.join(|day, position, record| self.figures[day].fill(position, record));
        let done =
            batches.map(|batch| Ok(work(self, batch.into_iter().map(record).collect::<Result<_, _>>()?)));
        done.collect::<Result<_, StoreError>>().map_err(|error| error.at(&self.store))
    }
}
