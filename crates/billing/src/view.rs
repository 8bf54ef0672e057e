//! A view of the ledger with prices and a filter, from which all costs are summed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use gputhrift_ledger::{
    Calendar, CardHour, CardRecord, Filter, FreeSpan, Holding, HoldingId, HourRow, HourTime, Ledger, State,
};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::once::kept_in;
use gputhrift_model::time::{Interval, Millis};
use gputhrift_model::units::{GpuTime, Share};
use jiff::tz::TimeZone;
use rayon::prelude::*;

use crate::charge::Charge;
use crate::charges::own_charges;
use crate::coverage::{CommitmentUse, Coverage};
use crate::price_rules::Owned;
use crate::prices::PriceBook;
use crate::rental_change::BilledScopes;
use crate::steps::Steps;
use crate::tally::{Amount, Tally};

pub struct View<'a> {
    pub ledger: &'a Ledger,
    pub prices: &'a PriceBook,
    pub filter: &'a Filter,
    pub zone: &'a TimeZone,
    pub(crate) calendar: Calendar,
    pub(crate) keeps_all: bool,
    /// By GPU.
    charges: Vec<Steps<Option<Charge>>>,
    /// For each GPU, one entry for each of its holdings. It is empty where they all follow from the holdings' totals.
    held: Vec<Vec<Tally>>,
    /// By GPU.
    pub(crate) free: Vec<Amount>,
    held_by_anyone: OnceLock<Tally>,
    pub(crate) total: OnceLock<Tally>,
    pub(crate) by_day: OnceLock<BTreeMap<Vec<String>, Tally>>,
    pub(crate) free_time: OnceLock<Arc<[Vec<FreeSpan>]>>,
    pub(crate) coverage: Coverage,
    pub(crate) billed_scopes: OnceLock<BilledScopes>,
}

impl<'a> View<'a> {
    pub fn new(ledger: &'a Ledger, prices: &'a PriceBook, filter: &'a Filter, zone: &'a TimeZone) -> Self {
        let calendar = Calendar::new(ledger.window.unwrap_or_default(), zone);
        let own = own_charges(ledger, prices, &calendar);
        let coverage = Coverage::new(ledger, prices, &own);
        let charges = own.into_par_iter().enumerate();
        let charges = charges.map(|(card, own)| coverage.apply(card, &ledger.cards[card], &own, prices)).collect();
        let view = Self {
            ledger,
            prices,
            filter,
            zone,
            calendar,
            keeps_all: *filter == Filter::default(),
            charges,
            held: Vec::new(),
            free: Vec::new(),
            held_by_anyone: OnceLock::new(),
            total: OnceLock::new(),
            by_day: OnceLock::new(),
            free_time: OnceLock::new(),
            coverage,
            billed_scopes: OnceLock::new(),
        };
        let sums = ledger.cards.par_iter().enumerate().map(|(card, record)| {
            let is_plain = view.steady_charge(card).is_some()
                && record.holdings.iter().all(|holding| holding.hours.totals().steady_share().is_some());
            let holdings = if is_plain { &[][..] } else { &record.holdings };
            let held = holdings.iter().map(|holding| view.sum(card, holding.hours.times()));
            (held.collect(), view.all_free(card))
        });
        let (held, free) = sums.unzip();
        Self { held, free, ..view }
    }

    /// Returns the GPU's charge if it is the same in every hour.
    #[inline]
    pub fn steady_charge(&self, card: usize) -> Option<Option<Charge>> {
        self.charges[card].steady()
    }

    pub fn tally_of(&self, id: HoldingId) -> Tally {
        let mut tally = Tally::default();
        self.add_holding(id, &mut tally);
        tally
    }

    pub fn add_holding(&self, id: HoldingId, tally: &mut Tally) {
        if let Some(own) = self.held[id.card].get(id.holding) {
            return tally.merge(own);
        }
        let totals = self.ledger.holding(id).hours.totals();
        tally.add_time(totals.steady_share().unwrap_or_default(), totals.sums, self.charge_at(id.card, 0));
    }

    /// The holding's time in these states. It is quicker than a whole [`Tally`].
    pub fn amount_in(&self, id: HoldingId, states: &[State]) -> Amount {
        if let Some(tally) = self.held[id.card].get(id.holding) {
            return tally.amount_in(states);
        }
        let (totals, charge) = (self.ledger.holding(id).hours.totals(), self.charge_at(id.card, 0));
        let mut amount = Amount::default();
        for time in states.iter().map(|&state| totals.sums.states[state as usize]).filter(|&time| time > 0) {
            amount.add(totals.steady_share().unwrap_or_default().over(time), charge);
        }
        amount
    }

    pub fn allocated(&self, id: HoldingId) -> Amount {
        self.amount_in(id, &State::ALL)
    }

    /// All allocated time in the ledger, whatever the filter keeps.
    pub fn held_by_anyone(&self) -> &Tally {
        let add_card = |mut all: Tally, (card, record): (usize, &CardRecord)| {
            for holding in 0..record.holdings.len() {
                self.add_holding(HoldingId { card, holding }, &mut all);
            }
            all
        };
        kept_in(&self.held_by_anyone, || {
            let parts = self.ledger.cards.par_iter().enumerate().fold(Tally::default, add_card);
            parts.reduce(Tally::default, |mut all, more| {
                all.merge(&more);
                all
            })
        })
    }

    pub fn unallocated_on(&self, card: usize) -> Amount {
        self.free[card]
    }

    /// Rows at one share and price are added as plain time first, which saves most of the time that a report would
    /// take.
    pub(crate) fn sum(&self, card: usize, rows: impl Iterator<Item = HourTime>) -> Tally {
        let mut tally = Tally::default();
        let mut rows = rows.peekable();
        while let Some(HourTime { slot, share, mut sums }) = rows.next() {
            let charge = self.charge_at(card, slot);
            while let Some(row) = rows.next_if(|row| row.share == share && self.charge_at(card, row.slot) == charge) {
                sums += row.sums;
            }
            tally.add_time(share, sums, charge);
        }
        tally
    }

    fn all_free(&self, card: usize) -> Amount {
        let hours = &self.ledger.cards[card].hours;
        // What a commitment covers is rounded hour by hour.
        match self.steady_charge(card) {
            Some(charge) if charge.is_none_or(|charge| charge.covered == Share(0)) => {
                let mut amount = Amount::default();
                amount.add(hours.totals().unallocated, charge);
                amount
            }
            _ => self.sum_free(card, hours.iter()),
        }
    }

    pub(crate) fn sum_free(&self, card: usize, hours: impl Iterator<Item = CardHour>) -> Amount {
        let mut amount = Amount::default();
        for hour in hours.filter(|hour| hour.unallocated > GpuTime::ZERO) {
            amount.add(hour.unallocated, self.charge_at(card, hour.slot));
        }
        amount
    }

    /// The GPUs that the filter keeps, or that hold something it keeps.
    pub fn cards(&self) -> impl Iterator<Item = (usize, &'a CardRecord)> {
        self.capacity().filter(|(_, record)| record.is_gpu())
    }

    /// Like [`Self::cards`], but also with the capacity that is only paid for. Totals are summed from this.
    pub fn capacity(&self) -> impl Iterator<Item = (usize, &'a CardRecord)> {
        let cards = self.ledger.cards.iter().enumerate();
        cards.filter(|&(card, record)| self.filter.keeps_whole(record) || self.holdings_on(card).next().is_some())
    }

    pub fn holdings_on(&self, card: usize) -> impl Iterator<Item = (HoldingId, &'a Holding)> {
        let holdings = self.ledger.cards[card].holdings.iter().enumerate();
        holdings.map(move |(holding, held)| (HoldingId { card, holding }, held)).filter(|&(id, _)| self.keeps(id))
    }

    pub fn holdings(&self) -> impl Iterator<Item = (HoldingId, &'a Holding)> {
        (0..self.ledger.cards.len()).flat_map(|card| self.holdings_on(card))
    }

    #[inline]
    pub fn keeps(&self, id: HoldingId) -> bool {
        let allocation = || &self.ledger.allocations[self.ledger.holding(id).allocation];
        self.keeps_all || self.filter.keeps_holding(&self.ledger.cards[id.card], allocation())
    }

    /// A GPU's hours, each with its charge.
    pub fn charged_hours(&self, card: usize) -> impl Iterator<Item = (CardHour, Option<Charge>)> {
        self.ledger.cards[card].hours.iter().map(move |hour| {
            let charge = self.charge_at(card, hour.slot);
            (hour, charge)
        })
    }

    /// The charges that a GPU has over time, without the repeats.
    pub fn charges_of(&self, card: usize) -> impl Iterator<Item = Option<Charge>> {
        let slots = self.ledger.cards[card].hours.slots();
        slots.into_iter().flat_map(move |(first, last)| self.charges[card].between(first, last))
    }

    /// One charge for each priced hour of a GPU, for a mean over its hours.
    pub fn hourly_charges(&self, card: usize) -> impl Iterator<Item = Charge> {
        let (hours, steady) = (&self.ledger.cards[card].hours, self.steady_charge(card));
        let repeated = steady.flatten().into_iter().flat_map(|charge| std::iter::repeat_n(charge, hours.len()));
        let changing = steady.is_none().then(|| self.charged_hours(card)).into_iter().flatten();
        repeated.chain(changing.filter_map(|(_, charge)| charge))
    }

    /// The commitments of the settings whose term touches the window, whatever the filter keeps.
    pub fn commitments(&self) -> &[CommitmentUse] {
        &self.coverage.uses
    }

    /// The positions of the commitments in the settings that cover some of a GPU's hour.
    pub fn commitments_on(&self, card: usize, slot: Millis, charge: Charge) -> impl Iterator<Item = usize> {
        let covering = self.coverage.covering(card, slot, charge);
        covering.into_iter().flat_map(|(_, parts)| parts).map(|&(number, _)| number)
    }

    /// The charge of the GPU's hour at `slot`, or else of its last earlier hour, or else of its first.
    #[inline]
    pub fn charge_at(&self, card: usize, slot: Millis) -> Option<Charge> {
        self.charges[card].at(slot)
    }

    /// The charges from a holding's first hour to its last, without the repeats.
    pub fn charges_while_held(&self, id: HoldingId) -> impl Iterator<Item = Option<Charge>> {
        let steady = self.steady_charge(id.card);
        let slots = if steady.is_none() { self.ledger.holding(id).hours.slots() } else { None };
        let changing = slots.into_iter().flat_map(move |(first, last)| self.charges[id.card].between(first, last));
        steady.into_iter().chain(changing)
    }

    /// The charge of a holding's last hour.
    pub fn last_charge_of(&self, id: HoldingId) -> Option<Charge> {
        self.charge_at(id.card, self.ledger.holding(id).hours.slots()?.1)
    }

    /// A holding's rows, each with its GPU's hour.
    pub fn rows_with_hours(&self, id: HoldingId) -> impl Iterator<Item = (HourRow, CardHour)> + use<'a> {
        let rows = &self.ledger.holding(id).hours;
        let (first, last) = rows.slots().unwrap_or_default();
        let mut hours = self.ledger.cards[id.card].hours.during(Interval::new(first, last + 1)).peekable();
        let mut hour = CardHour::default();
        rows.iter().map(move |row| {
            while let Some(next) = hours.next_if(|next| next.slot <= row.slot) {
                hour = next;
            }
            (row, hour.clone())
        })
    }

    /// The GPU time and cost of a holding during `time`, as far as that lies in the window and freeing
    /// it would save that `kind`. Freeing unpriced time is known to save only capacity.
    pub fn worth(&self, id: HoldingId, time: Interval, kind: SavingKind) -> Amount {
        self.amount_where(id, time, |charge| charge.map_or(SavingKind::Capacity, |charge| charge.kind) == kind)
    }

    /// The GPU time and cost of a holding during `time`, at any kind of price.
    pub fn amount_during(&self, id: HoldingId, time: Interval) -> Amount {
        self.amount_where(id, time, |_| true)
    }

    #[inline]
    fn amount_where(&self, id: HoldingId, time: Interval, counts: impl Fn(Option<Charge>) -> bool) -> Amount {
        let shares = &self.ledger.holding(id).shares;
        let first = shares.partition_point(|(held, _)| held.end <= time.start);
        let mut amount = Amount::default();
        for (part, share) in shares[first..].iter().map_while(|&(held, share)| Some((held.intersect(time)?, share))) {
            let mut add = |part: Interval, charge: Option<Charge>| {
                if counts(charge) {
                    amount.add(share.over(part.length()), charge);
                }
            };
            match self.steady_charge(id.card) {
                Some(charge) => add(part, charge),
                None => self.calendar.cut(part).for_each(|(slot, part)| add(part, self.charge_at(id.card, slot))),
            }
        }
        amount
    }

    #[inline]
    pub fn owned(&self, charge: Option<Charge>) -> Option<Owned> {
        self.prices.rule(charge?.basis)?.owned
    }

    /// What freeing a holding saves. It is cash only if all of its hours are rented.
    pub fn kind_of(&self, id: HoldingId) -> SavingKind {
        let mut charges = self.charges_while_held(id);
        let is_rented = charges.all(|charge| charge.is_some_and(|charge| charge.kind == SavingKind::Cash));
        if is_rented { SavingKind::Cash } else { SavingKind::Capacity }
    }

    /// The kept GPUs' energy. Where the filter keeps only some holders, their shares of it.
    pub fn energy_kwh(&self) -> Option<f64> {
        let of_card = |(card, record): (usize, &CardRecord)| {
            if self.filter.keeps_whole(record) {
                return record.hours.totals().kwh();
            }
            let rows = self.holdings_on(card).flat_map(|(id, _)| self.rows_with_hours(id));
            let parts = rows.filter_map(|(row, hour)| {
                Some(hour.kwh()? * row.held().hours() / gputhrift_model::time::hours(hour.present.into()))
            });
            parts.reduce(|a, b| a + b)
        };
        self.cards().filter_map(of_card).reduce(|a, b| a + b)
    }
}
