//! The types that hold a chunk.

use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::{Labels, Owner};

use super::merge;
use crate::rows::{CardRecord, Holding};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LedgerChunk {
    pub cards: Vec<CardRecord>,
    pub owners: Vec<(Owner, Labels)>,
    pub roster: Roster,
}

impl LedgerChunk {
    /// This includes what the GPUs did beside the runs that could not be placed.
    pub fn holdings_mut(&mut self) -> impl Iterator<Item = &mut Holding> {
        self.cards.iter_mut().flat_map(|record| record.holdings.iter_mut().chain(&mut record.beside))
    }
}

/// One GPU's records, each with the number of its chunk and its position there.
#[derive(Default)]
pub struct CardParts(pub(super) Vec<(usize, usize, CardRecord)>);

impl CardParts {
    /// Until they are joined, these have only names.
    pub fn records(&self) -> impl Iterator<Item = &CardRecord> {
        self.0.iter().map(|(_, _, record)| record)
    }

    /// `fill` may give each record its figures first.
    pub fn join<E>(self, fill: impl Fn(usize, usize, &mut CardRecord) -> Result<(), E>) -> Result<CardRecord, E> {
        let filled =
            self.0.into_iter().map(|(chunk, position, mut record)| fill(chunk, position, &mut record).map(|()| record));
        filled.collect::<Result<_, _>>().map(merge::records)
    }
}
