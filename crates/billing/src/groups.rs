//! Groups the ledger's time and cost by tenant, GPU model, day or any other dimension.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gputhrift_ledger::{Allocation, CardRecord, Dimension, Listing, UNALLOCATED};
use gputhrift_model::roster::SchedulerRecord;
use gputhrift_model::time::Millis;
use jiff::civil::Date;
use rayon::prelude::*;

use crate::tally::{Amount, Tally};
use crate::view::{View, kept_in};

const UNKNOWN: &str = "(unknown)";

/// One part of a group's key. It is converted to text last, when only a few keys are left.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum KeyPart<'a> {
    Name(Cow<'a, str>),
    Day(Option<Date>),
}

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
        let by_day = by.contains(&Dimension::Day);
        let add_card = |mut groups: BTreeMap<Vec<KeyPart<'a>>, Tally>, &(card, record): &(usize, &'a CardRecord)| {
            let mut key = Vec::new();
            let mut add = |allocation, slot, tally: &Tally| {
                key.clear();
                key.extend(by.iter().map(|&dimension| self.key_part(dimension, record, allocation, slot)));
                match groups.get_mut(&key) {
                    Some(sum) => sum.merge(tally),
                    None => _ = groups.insert(key.clone(), tally.clone()),
                }
            };
            for (id, holding) in self.holdings_on(card).filter(|(_, holding)| !holding.hours.is_empty()) {
                let allocation = Some(&self.ledger.allocations[holding.allocation]);
                let (first, last) = holding.hours.slots().unwrap_or_default();
                if !by_day || last < self.calendar.next_day(first) {
                    add(allocation, first, &self.tally_of(id));
                    continue;
                }
                let mut rows = holding.hours.times().peekable();
                while let Some(start) = rows.peek().map(|row| row.slot) {
                    let next_day = self.calendar.next_day(start);
                    let day = std::iter::from_fn(|| rows.next_if(|row| row.slot < next_day));
                    add(allocation, start, &self.sum(card, day));
                }
            }
            if self.filter.keeps_whole(record) && !self.free[card].is_empty() {
                let mut add = |slot, free: Amount| {
                    if !free.is_empty() {
                        add(None, slot, &Tally::of_free(free));
                    }
                };
                if by_day {
                    let mut hours = record.hours.iter().peekable();
                    while let Some(start) = hours.peek().map(|hour| hour.slot) {
                        let next_day = self.calendar.next_day(start);
                        let day = std::iter::from_fn(|| hours.next_if(|hour| hour.slot < next_day));
                        add(start, self.sum_free(card, day));
                    }
                } else {
                    add(0, self.free[card]);
                }
            }
            groups
        };
        let groups =
            cards.par_iter().with_min_len(64).fold(BTreeMap::new, add_card).reduce(BTreeMap::new, |mut all, more| {
                for (key, tally) in more {
                    all.entry(key).or_default().merge(&tally);
                }
                all
            });
        groups.into_iter().map(|(key, tally)| (key.into_iter().map(KeyPart::into_text).collect(), tally)).collect()
    }

    pub fn total(&self) -> Tally {
        kept_in(&self.total, || self.tallies(&[]).into_values().next().unwrap_or_default()).clone()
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
