//! Divides the unallocated time and its cost among its causes.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{AddAssign, Index};
use std::sync::Arc;

use gputhrift_ledger::{CardRecord, FreeSpan, Pool};
use gputhrift_model::cause::Cause;
use gputhrift_model::once::kept_in;
use gputhrift_model::time::{END_OF_TIME, Interval};
use gputhrift_model::units::GpuTime;
use rayon::prelude::*;

use crate::tally::Amount;
use crate::view::View;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByCause([Amount; Cause::ALL.len()]);

impl ByCause {
    pub fn iter(&self) -> impl Iterator<Item = (Cause, Amount)> + use<> {
        Cause::ALL.into_iter().zip(self.0)
    }

    pub fn total(&self) -> Amount {
        self.0.into_iter().sum()
    }
}

impl Index<Cause> for ByCause {
    type Output = Amount;

    fn index(&self, cause: Cause) -> &Amount {
        &self.0[cause as usize]
    }
}

impl AddAssign for ByCause {
    fn add_assign(&mut self, other: Self) {
        for (own, theirs) in self.0.iter_mut().zip(other.0) {
            *own += theirs;
        }
    }
}

impl Sum for ByCause {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        for part in parts {
            total += part;
        }
        total
    }
}

/// The causes are found in the whole ledger, so a filter never changes them.
pub struct Causes<'a> {
    /// By GPU.
    spans: Arc<[Vec<FreeSpan>]>,
    /// By GPU.
    amounts: Vec<ByCause>,
    /// The GPUs with unallocated time that the filter keeps.
    kept: Vec<(usize, &'a CardRecord, Pool<'a>)>,
}

impl<'a> Causes<'a> {
    pub fn new(view: &View<'a>) -> Self {
        let ledger = view.ledger;
        let spans = view.free_time();
        let amounts = spans.par_iter().enumerate().map(|(card, spans)| priced(view, card, spans)).collect();
        let kept = kept_cards(view).map(|(card, record)| (card, record, ledger.pool_of(record))).collect();
        Self { spans, amounts, kept }
    }

    /// Like [`Self::new`], but `None` if the filter keeps no unallocated time, which saves the work.
    pub fn of_kept(view: &View<'a>) -> Option<Self> {
        kept_cards(view).next().map(|_| Self::new(view))
    }

    /// Its total is [`View::unallocated_on`].
    pub fn on_card(&self, card: usize) -> ByCause {
        self.amounts[card]
    }

    pub fn spans_on(&self, card: usize) -> &[FreeSpan] {
        &self.spans[card]
    }

    pub fn total(&self) -> ByCause {
        self.kept.iter().map(|&(card, ..)| self.amounts[card]).sum()
    }

    pub fn by_pool(&self) -> BTreeMap<Pool<'a>, ByCause> {
        self.grouped(|_, pool| pool)
    }

    /// By cluster and node.
    pub fn by_node(&self) -> BTreeMap<(&'a str, &'a str), ByCause> {
        self.grouped(|record, _| (record.card.cluster.as_str(), record.card.node.as_str()))
    }

    /// The time that counts as an empty node's or as free, although an earlier cause could not be ruled out.
    pub fn unchecked(&self) -> GpuTime {
        let spans = self.kept.iter().flat_map(|&(card, ..)| &self.spans[card]);
        spans.filter(|span| !span.is_checked).map(|span| span.share.over(span.time.length())).sum()
    }

    fn grouped<K: Ord>(&self, key: impl Fn(&'a CardRecord, Pool<'a>) -> K) -> BTreeMap<K, ByCause> {
        let mut groups: BTreeMap<K, ByCause> = BTreeMap::new();
        for &(card, record, pool) in &self.kept {
            *groups.entry(key(record, pool)).or_default() += self.amounts[card];
        }
        groups
    }
}

impl View<'_> {
    /// See [`gputhrift_ledger::Ledger::free_time`].
    pub fn free_time(&self) -> Arc<[Vec<FreeSpan>]> {
        kept_in(&self.free_time, || self.ledger.free_time().into()).clone()
    }
}

fn kept_cards<'a>(view: &View<'a>) -> impl Iterator<Item = (usize, &'a CardRecord)> {
    let cards = view.ledger.cards.iter().enumerate();
    cards.filter(|&(card, record)| !view.unallocated_on(card).is_empty() && view.filter.keeps_whole(record))
}

/// Divides each hour's own unallocated time, so that the causes add up to it exactly.
fn priced(view: &View, card: usize, mut spans: &[FreeSpan]) -> ByCause {
    let record = &view.ledger.cards[card];
    let mut amounts = ByCause::default();
    if let Some(cause) = record.sole_cause() {
        amounts.0[cause as usize] = view.unallocated_on(card);
        return amounts;
    }
    if view.unallocated_on(card).is_empty() {
        return amounts;
    }
    let mut hours = view.charged_hours(card).peekable();
    while let Some((hour, charge)) = hours.next() {
        if hour.unallocated <= GpuTime::ZERO {
            continue;
        }
        // The GPU is not in the fleet between the end of this slot and its next one.
        let slot = Interval::new(hour.slot, hours.peek().map_or(END_OF_TIME, |(next, _)| next.slot));
        spans = &spans[spans.iter().take_while(|span| span.time.end <= slot.start).count()..];
        let mut rest = hour.unallocated;
        for span in spans.iter().take_while(|span| span.time.start < slot.end) {
            let time = span.share.over(span.time.intersect(slot).map_or(0, Interval::length)).min(rest);
            amounts.0[span.cause as usize].add(time, charge);
            rest = rest - time;
        }
        if rest > GpuTime::ZERO {
            amounts.0[Cause::Free as usize].add(rest, charge);
        }
    }
    amounts
}
