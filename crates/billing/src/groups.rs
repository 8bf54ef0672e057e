//! Groups the ledger's time and cost by tenant, GPU model, day or any other dimension.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gputhrift_ledger::{Allocation, CardRecord, Dimension, Listing, UNALLOCATED};
use gputhrift_model::once::kept_in;
use gputhrift_model::roster::SchedulerRecord;
use gputhrift_model::time::Millis;
use jiff::civil::Date;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::tally::Tally;
use crate::view::View;

const UNKNOWN: &str = "(unknown)";

/// One part of a group's key. It is converted to text last, when only a few keys are left.
#[derive(PartialEq, Eq, Hash)]
enum KeyPart<'a> {
    Name(Cow<'a, str>),
    Day(Option<Date>),
}

type Groups<'a> = HashMap<SmallVec<[KeyPart<'a>; 2]>, Box<Tally>>;

impl KeyPart<'_> {
    fn into_text(self) -> String {
        match self {
            Self::Name(name) => name.into_owned(),
            Self::Day(day) => day.map(|day| day.to_string()).unwrap_or_default(),
        }
    }
}

impl<'a> View<'a> {
    /// Puts every hour that the filter keeps, including unallocated hours, into exactly one group. Keys are in the
    /// order of `by`.
    pub fn tallies(&self, by: &[Dimension]) -> BTreeMap<Vec<String>, Tally> {
        let cards: Vec<_> = self.capacity().collect();
        let add_card = |mut groups, &(card, _): &(usize, _)| {
            self.add_card(card, by, &mut groups);
            groups
        };
        let parts: Vec<Groups> = cards.par_iter().with_min_len(64).fold(Groups::default, add_card).collect();
        let mut all: BTreeMap<Vec<String>, Tally> = BTreeMap::new();
        for (key, tally) in parts.into_iter().flatten() {
            all.entry(key.into_iter().map(KeyPart::into_text).collect()).or_default().merge(&tally);
        }
        all
    }

    fn add_card(&self, card: usize, by: &[Dimension], groups: &mut Groups<'a>) {
        let record = &self.ledger.cards[card];
        let by_day = by.contains(&Dimension::Day);
        let key = |allocation, slot| by.iter().map(|&one| self.key_part(one, record, allocation, slot)).collect();
        for (id, holding) in self.holdings_on(card) {
            let Some((first, last)) = holding.hours.slots() else { continue };
            let allocation = Some(&self.ledger.allocations[holding.allocation]);
            if !by_day || last < self.calendar.next_day(first) {
                self.add_holding(id, groups.entry(key(allocation, first)).or_default());
                continue;
            }
            self.each_day(
                holding.hours.times(),
                |row| row.slot,
                |start, rows| {
                    groups.entry(key(allocation, start)).or_default().merge(&self.sum(card, rows));
                },
            );
        }
        if !self.filter.keeps_whole(record) || self.free[card].is_empty() {
            return;
        }
        if !by_day {
            return groups.entry(key(None, 0)).or_default().unallocated += self.free[card];
        }
        self.each_day(
            record.hours.iter(),
            |hour| hour.slot,
            |start, hours| {
                let free = self.sum_free(card, hours);
                if !free.is_empty() {
                    groups.entry(key(None, start)).or_default().unallocated += free;
                }
            },
        );
    }

    /// Passes the rows of each local day to `add`, with the slot of the first.
    fn each_day<T>(
        &self,
        rows: impl Iterator<Item = T>,
        slot: impl Fn(&T) -> Millis,
        mut add: impl FnMut(Millis, &mut dyn Iterator<Item = T>),
    ) {
        let mut rows = rows.peekable();
        while let Some(start) = rows.peek().map(&slot) {
            let next_day = self.calendar.next_day(start);
            add(start, &mut std::iter::from_fn(|| rows.next_if(|row| slot(row) < next_day)));
        }
    }

    pub fn total(&self) -> Tally {
        let sum = || {
            if !self.keeps_all {
                return self.tallies(&[]).into_values().next().unwrap_or_default();
            }
            let mut all = self.held_by_anyone().clone();
            all.unallocated = self.free.iter().copied().sum();
            all
        };
        kept_in(&self.total, sum).clone()
    }

    pub fn by_day(&self) -> &BTreeMap<Vec<String>, Tally> {
        kept_in(&self.by_day, || self.tallies(&[Dimension::Day]))
    }

    /// Sums a GPU's activity that is in no total (see [`CardRecord::beside`]), without prices.
    pub fn beside(&self, record: &CardRecord) -> Tally {
        let mut tally = Tally::default();
        for row in record.beside.iter().flat_map(|holding| holding.hours.times()) {
            tally.add_time(row.share, row.sums, None);
        }
        tally
    }

    fn key_part(
        &self,
        dimension: Dimension,
        record: &'a CardRecord,
        allocation: Option<&'a Allocation>,
        slot: Millis,
    ) -> KeyPart<'a> {
        let or = |text: &'a str, other: &'a str| if text.is_empty() { other } else { text };
        let scheduled = |field: fn(&SchedulerRecord) -> &str| {
            allocation.and_then(|allocation| allocation.scheduler.as_deref()).map_or("", field)
        };
        KeyPart::Name(Cow::Borrowed(match (dimension, allocation) {
            (Dimension::Node, _) if record.listing == Listing::Commitment => "(unused commitment)",
            (Dimension::Node, _) => return KeyPart::Name(record.card.node_name().into()),
            (Dimension::Day, _) => return KeyPart::Day(self.calendar.day_of(slot)),
            (Dimension::Cluster, _) => or(&record.card.cluster, UNKNOWN),
            (Dimension::Model, _) => record.model_name(),
            (_, None) => UNALLOCATED,
            (Dimension::Tenant, Some(allocation)) => &allocation.tenant,
            (Dimension::CostCentre, Some(allocation)) => or(&allocation.cost_centre, UNKNOWN),
            (Dimension::Owner, Some(allocation)) => or(scheduled(|record| &record.controller), &allocation.subject),
            (Dimension::Partition, _) => or(scheduled(|record| &record.partition), UNKNOWN),
            (Dimension::Qos, _) => {
                or(scheduled(|record| &record.qos), or(scheduled(|record| &record.priority_class), UNKNOWN))
            }
            (Dimension::Reservation, _) => or(scheduled(|record| &record.reservation), "(none)"),
            (Dimension::Outcome, Some(allocation)) => allocation.outcome.name(),
            (Dimension::User, Some(allocation)) => or(&allocation.owner.user, UNKNOWN),
            (Dimension::Workload, Some(allocation)) => &allocation.subject,
        }))
    }
}
