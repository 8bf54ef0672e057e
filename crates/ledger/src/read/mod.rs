//! Reading the ledger: with prices, through a filter, summed any way.

mod billing;
mod filter;
mod groups;
mod tally;

use std::ops::Range;

use gputhrift_model::finding::SavingKind;
use gputhrift_model::prices::{Basis, Owned, PriceBook, Terms};
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::units::{GpuTime, Rate};
use jiff::tz::TimeZone;
use rayon::prelude::*;

pub use billing::{Item, Line, LineKey};
pub use filter::{Confines, Filter};
pub use groups::{Dimension, UNALLOCATED};
pub use tally::{Amount, Tally};

use crate::calendar::Calendar;
use crate::rows::{CardHour, CardRecord, Holding, HoldingId, HourRow, Ledger};

/// What a card costs in one slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charge {
    pub rate: Rate,
    pub basis: Basis,
    pub kind: SavingKind,
    /// Owned hardware in a slot without a power reading.
    pub power_is_assumed: bool,
}

pub struct View<'a> {
    pub ledger: &'a Ledger,
    pub prices: &'a PriceBook,
    pub filter: &'a Filter,
    pub zone: &'a TimeZone,
    calendar: Calendar,
    keeps_all: bool,
    /// By card, then in step with its hours; or only one, if it never changes.
    charges: Vec<Vec<Option<Charge>>>,
    /// By card, then in step with its holdings.
    held: Vec<Vec<Tally>>,
    /// By card.
    free: Vec<Amount>,
}

impl<'a> View<'a> {
    pub fn new(ledger: &'a Ledger, prices: &'a PriceBook, filter: &'a Filter, zone: &'a TimeZone) -> Self {
        let calendar = Calendar::new(ledger.window.unwrap_or_default(), zone);
        let charges = ledger.cards.par_iter().map(|record| charges(record, prices)).collect();
        let keeps_all = *filter == Filter::default();
        let view = Self {
            ledger,
            prices,
            filter,
            zone,
            calendar,
            keeps_all,
            charges,
            held: Vec::new(),
            free: Vec::new(),
        };
        let sums = ledger.cards.par_iter().enumerate().map(|(card, record)| {
            let held = record.holdings.iter().map(|holding| view.sum(card, &holding.hours));
            (held.collect(), view.sum_free(card, 0..record.hours.len()))
        });
        let (held, free) = sums.unzip();
        Self { held, free, ..view }
    }

    /// If it is the same in all of the card's hours.
    #[inline]
    fn steady_charge(&self, card: usize) -> Option<Option<Charge>> {
        if let [charge] = self.charges[card][..] { Some(charge) } else { None }
    }

    pub fn tally_of(&self, id: HoldingId) -> &Tally {
        &self.held[id.card][id.holding]
    }

    pub fn unallocated_on(&self, card: usize) -> Amount {
        self.free[card]
    }

    /// Rows at one share and price are added as plain time first, which is most of the speed of a report.
    fn sum(&self, card: usize, rows: &[HourRow]) -> Tally {
        let (mut tally, mut rest, is_steady) = (Tally::default(), rows, self.steady_charge(card).is_some());
        while let Some(first) = rest.first() {
            let charge = self.hour_at(card, first.slot).1;
            let (mut states, mut useful) = ([0; 5], 0);
            while let Some(row) = rest.first().filter(|row| {
                row.share == first.share && (is_steady || self.hour_at(card, row.slot).1 == charge)
            }) {
                states.iter_mut().zip(row.states).for_each(|(sum, time)| *sum += Millis::from(time));
                (useful, rest) = (useful + row.useful as i64, &rest[1..]);
            }
            tally.add_time(first.share, states, useful, charge);
        }
        tally
    }

    fn sum_free(&self, card: usize, hours: Range<usize>) -> Amount {
        let mut amount = Amount::default();
        let charges =
            &self.charges[card][if self.steady_charge(card).is_some() { 0..1 } else { hours.clone() }];
        let hours = self.ledger.cards[card].hours[hours].iter().zip(charges.iter().cycle());
        hours
            .filter(|(hour, _)| hour.unallocated > GpuTime::ZERO)
            .for_each(|(hour, &charge)| amount.add(hour.unallocated, charge));
        amount
    }

    /// The cards that the filter keeps, or that hold something it keeps.
    pub fn cards(&self) -> impl Iterator<Item = (usize, &'a CardRecord)> {
        let cards = self.ledger.cards.iter().enumerate();
        cards.filter(|&(card, record)| {
            self.filter.keeps_whole(record) || self.holdings_on(card).next().is_some()
        })
    }

    pub fn holdings_on(&self, card: usize) -> impl Iterator<Item = (HoldingId, &'a Holding)> {
        let holdings = self.ledger.cards[card].holdings.iter().enumerate();
        holdings
            .map(move |(holding, held)| (HoldingId { card, holding }, held))
            .filter(|&(id, _)| self.keeps(id))
    }

    pub fn holdings(&self) -> impl Iterator<Item = (HoldingId, &'a Holding)> {
        (0..self.ledger.cards.len()).flat_map(|card| self.holdings_on(card))
    }

    pub fn keeps(&self, id: HoldingId) -> bool {
        let allocation = || &self.ledger.allocations[self.ledger.holding(id).allocation];
        self.keeps_all || self.filter.keeps_holding(&self.ledger.cards[id.card], allocation())
    }

    /// A card's hours, each with its charge.
    pub fn charged_hours(&self, card: usize) -> impl Iterator<Item = (&'a CardHour, Option<Charge>)> {
        self.ledger.cards[card].hours.iter().zip(self.charges[card].iter().copied().cycle())
    }

    /// The slot must be one of a holding's, whose time always lies within its card's.
    #[inline]
    pub fn hour_at(&self, card: usize, slot: Millis) -> (&'a CardHour, Option<Charge>) {
        let hours = &self.ledger.cards[card].hours;
        let usual = Some(((slot - hours[0].slot) / HOUR) as usize)
            .filter(|&at| hours.get(at).is_some_and(|hour| hour.slot == slot));
        let position =
            usual.unwrap_or_else(|| hours.partition_point(|hour| hour.slot <= slot).saturating_sub(1));
        (&hours[position], self.steady_charge(card).unwrap_or_else(|| self.charges[card][position]))
    }

    /// The GPU time and cost of a holding during `time`, as far as that lies in the window and freeing
    /// it would save that `kind`. Freeing unpriced time is known to save only capacity.
    pub fn worth(&self, id: HoldingId, time: Interval, kind: SavingKind) -> Amount {
        let shares = &self.ledger.holding(id).shares;
        let first = shares.partition_point(|(held, _)| held.end <= time.start);
        let mut amount = Amount::default();
        for (part, share) in
            shares[first..].iter().map_while(|&(held, share)| Some((held.intersect(time)?, share)))
        {
            let mut add = |part: Interval, charge: Option<Charge>| {
                if charge.map_or(SavingKind::Capacity, |charge| charge.kind) == kind {
                    amount.add(share.over(part.length()), charge);
                }
            };
            match self.steady_charge(id.card) {
                Some(charge) => add(part, charge),
                None => {
                    self.calendar.cut(part).for_each(|(slot, part)| add(part, self.hour_at(id.card, slot).1))
                }
            }
        }
        amount
    }

    #[inline]
    pub fn owned(&self, charge: Option<Charge>) -> Option<Owned> {
        if let Basis::Rule(position) = charge?.basis { self.prices.rules[position].owned } else { None }
    }

    /// What freeing a holding saves. It is cash only if all of its hours are rented.
    pub fn kind_of(&self, id: HoldingId) -> SavingKind {
        let (rows, hours) = (&self.ledger.holding(id).hours, &self.ledger.cards[id.card].hours);
        let position =
            |row: Option<&HourRow>| hours.partition_point(|hour| row.is_some_and(|row| hour.slot < row.slot));
        let own = if self.steady_charge(id.card).is_some() {
            0..=0
        } else {
            position(rows.first())..=position(rows.last()).min(hours.len() - 1)
        };
        let charges = &self.charges[id.card][own];
        let is_rented =
            charges.iter().all(|charge| charge.is_some_and(|charge| charge.kind == SavingKind::Cash));
        if is_rented { SavingKind::Cash } else { SavingKind::Capacity }
    }

    /// The kept cards' energy. Where the filter keeps only some holders, their shares of it.
    pub fn energy_kwh(&self) -> Option<f64> {
        let of_card = |(card, record): (usize, &CardRecord)| {
            if self.filter.keeps_whole(record) {
                return record.hours.iter().filter_map(CardHour::kwh).reduce(|a, b| a + b);
            }
            let rows = self.holdings_on(card).flat_map(|(_, holding)| &holding.hours);
            let parts = rows.filter_map(|row| {
                let hour = self.hour_at(card, row.slot).0;
                Some(hour.kwh()? * row.held().hours() / gputhrift_model::time::hours(hour.present.into()))
            });
            parts.reduce(|a, b| a + b)
        };
        self.cards().filter_map(of_card).reduce(|a, b| a + b)
    }
}

fn charges(record: &CardRecord, prices: &PriceBook) -> Vec<Option<Charge>> {
    let schedule = prices.schedule(&record.card, record.model.as_deref());
    let charge = |hour: &CardHour| {
        let price = schedule.at(hour.slot)?;
        let (rate, power_is_assumed) = match price.terms {
            Terms::Rented(rate) => (rate, false),
            Terms::Owned(owned) => {
                let limit_w = hour.power_limit_mw.map(|milliwatts| f64::from(milliwatts) / 1e3);
                // With no figure for its power, the hour is unpriced rather than too cheap.
                let free_power = (owned.tariff_per_kwh == 0.0).then_some(0.0);
                let watts = hour.mean_watts().or(owned.power_w).or(limit_w).or(free_power)?;
                (owned.rate_at(watts), hour.metered == 0)
            }
        };
        Some(Charge { rate, basis: price.basis, kind: price.kind, power_is_assumed })
    };
    let (first, all) = (record.hours.first().and_then(charge), record.hours.iter().map(charge));
    if all.clone().all(|charge| charge == first) { vec![first] } else { all.collect() }
}
