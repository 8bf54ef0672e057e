//! Reads a long time of a large fleet in steps, so that only a few stored parts are decoded at once.

use gputhrift_ledger::{CardRecord, LedgerChunk, Packer};
use gputhrift_model::time::{Interval, Millis};
use rayon::prelude::*;

use crate::codec::DayDetail;
use crate::error::StoreError;
use crate::selection::{PackedDays, SelectedDays};
use crate::split;
use crate::store::Store;

/// A step is this many days of one group of nodes.
const DAYS_PER_STEP: usize = 8;
/// Much of a step uses only one core.
const STEPS_AT_ONCE: usize = 2;

/// How each step is decoded.
pub(crate) struct Decoding<'a> {
    pub with_spans: bool,
    /// See [`SelectedDays::sum_between`].
    pub cuts: Option<Vec<Millis>>,
    pub packer: &'a Packer,
}

impl Store {
    /// Reads these days, which are in order, each in its detail. The records have their figures already.
    pub(crate) fn select_stepwise(
        &mut self,
        days: &[(Interval, DayDetail)],
        decoding: &Decoding,
    ) -> Result<SelectedDays, StoreError> {
        let mut stretches = Vec::new();
        let mut damaged = Vec::new();
        for days in days.chunks(DAYS_PER_STEP) {
            let detail = |time: Interval| days.iter().find(|(day, _)| *day == time).map(|&(_, detail)| detail);
            let mut chunks = Vec::new();
            for groups in self.groups(days[0].0.hull(days[days.len() - 1].0))?.chunks(STEPS_AT_ONCE) {
                let steps: Result<Vec<_>, _> = groups.iter().map(|&group| self.select_groups(group, detail)).collect();
                let steps: Result<Vec<_>, _> = steps?.into_par_iter().map(|step| decoding.join(step)).collect();
                for (chunk, its_damaged) in steps? {
                    chunks.push(chunk);
                    damaged.extend(its_damaged);
                }
            }
            stretches.push(split::concatenate(chunks));
        }
        Ok(SelectedDays::of_joined(stretches, damaged, self.name.clone()))
    }
}

impl Decoding<'_> {
    /// Also returns the damaged days.
    fn join(&self, step: PackedDays) -> Result<(LedgerChunk, Vec<Millis>), StoreError> {
        let mut days = step.unpack()?;
        if !self.with_spans {
            days.leave_out_spans();
        }
        if let Some(cuts) = &self.cuts {
            days.sum_between(cuts);
        }
        let packer = self.packer.for_runs_of(&days.roster);
        let batches = days.take_cards(|_, mut records| {
            for record in &mut records {
                for holding in record.holdings.iter_mut().chain(&mut record.beside) {
                    holding.join_spans();
                }
                packer.pack(record);
            }
            records
        })?;
        let cards: Vec<CardRecord> = batches.into_iter().flatten().collect();
        Ok((LedgerChunk { cards, owners: days.owners, roster: days.roster }, days.damaged))
    }
}
