//! Tallies by who held the time, on what, and when.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use gputhrift_model::roster::SchedulerRecord;
use gputhrift_model::time::Millis;
use rayon::prelude::*;

use super::{Amount, Tally, View};
use crate::rows::{Allocation, CardRecord};

/// Stands for the owner of time that nobody held.
pub const UNALLOCATED: &str = "(unallocated)";
const UNKNOWN: &str = "(unknown)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Tenant,
    User,
    Workload,
    Node,
    Model,
    Day,
    Cluster,
    CostCentre,
    /// What a pod or an array task rolls up to.
    Owner,
    Partition,
    /// Or a pod's priority class.
    Qos,
    Reservation,
}

impl Dimension {
    pub const ALL: [Self; 12] = [
        Self::Tenant,
        Self::User,
        Self::Workload,
        Self::Node,
        Self::Model,
        Self::Day,
        Self::Cluster,
        Self::CostCentre,
        Self::Owner,
        Self::Partition,
        Self::Qos,
        Self::Reservation,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::User => "user",
            Self::Workload => "workload",
            Self::Node => "node",
            Self::Model => "model",
            Self::Day => "day",
            Self::Cluster => "cluster",
            Self::CostCentre => "cost-centre",
            Self::Owner => "owner",
            Self::Partition => "partition",
            Self::Qos => "qos",
            Self::Reservation => "reservation",
        }
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|by| by.name() == name).ok_or_else(|| format!("`{name}` is no breakdown"))
    }
}

impl View<'_> {
    /// Every kept hour, unallocated ones too, in exactly one group. Keys are in the order of `by`.
    pub fn tallies(&self, by: &[Dimension]) -> BTreeMap<Vec<String>, Tally> {
        let cards: Vec<_> = self.cards().collect();
        let by_day = by.contains(&Dimension::Day);
        let add_card = |mut groups: BTreeMap<Vec<String>, Tally>, &(card, record): &(usize, &CardRecord)| {
            let mut add = |allocation, slot, tally: &Tally| {
                groups.entry(self.key(by, record, allocation, slot)).or_default().merge(tally)
            };
            for (id, holding) in self.holdings_on(card).filter(|(_, holding)| !holding.hours.is_empty()) {
                let (allocation, rows) = (Some(&self.ledger.allocations[holding.allocation]), &holding.hours);
                if by_day {
                    self.days(rows, |row| row.slot)
                        .for_each(|day| add(allocation, rows[day.start].slot, &self.sum(card, &rows[day])));
                } else {
                    add(allocation, 0, self.tally_of(id));
                }
            }
            if self.filter.keeps_whole(record) && !self.free[card].is_empty() {
                let mut add =
                    |slot, free: Amount| (!free.is_empty()).then(|| add(None, slot, &Tally::of_free(free)));
                if by_day {
                    self.days(&record.hours, |hour| hour.slot)
                        .for_each(|day| _ = add(record.hours[day.start].slot, self.sum_free(card, day)));
                } else {
                    add(0, self.free[card]);
                }
            }
            groups
        };
        cards.par_iter().with_min_len(64).fold(BTreeMap::new, add_card).reduce(
            BTreeMap::new,
            |mut all, more| {
                more.into_iter().for_each(|(key, tally)| all.entry(key).or_default().merge(&tally));
                all
            },
        )
    }

    /// The positions of each local day's rows.
    fn days<T>(&self, rows: &[T], slot: impl Fn(&T) -> Millis) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, next_day) = (end, self.calendar.next_day(slot(rows.get(end)?)));
            end += rows[start..].iter().take_while(|row| slot(row) < next_day).count();
            Some(start..end)
        })
    }

    pub fn total(&self) -> Tally {
        self.tallies(&[]).into_values().next().unwrap_or_default()
    }

    /// What a card did beside the ledger, as time alone.
    pub fn beside(&self, record: &CardRecord) -> Tally {
        let mut tally = Tally::default();
        for row in record.beside.iter().flat_map(|holding| &holding.hours) {
            tally.add_time(row.share, row.states.map(Millis::from), row.useful as i64, None);
        }
        tally
    }

    fn key(
        &self,
        by: &[Dimension],
        record: &CardRecord,
        allocation: Option<&Allocation>,
        slot: Millis,
    ) -> Vec<String> {
        let or_unknown = |text: &str| if text.is_empty() { UNKNOWN } else { text }.to_owned();
        let scheduled = |field: fn(&SchedulerRecord) -> &str| {
            allocation.and_then(|allocation| allocation.scheduler.as_ref()).map_or("", field)
        };
        let part = |dimension: &Dimension| match (dimension, allocation) {
            (Dimension::Node, _) => record.card.node_name(),
            (Dimension::Cluster, _) => or_unknown(&record.card.cluster),
            (Dimension::Model, _) => record.model_name().to_owned(),
            (Dimension::Day, _) => self.calendar.day_of(slot).map(|day| day.to_string()).unwrap_or_default(),
            (_, None) => UNALLOCATED.to_owned(),
            (Dimension::Tenant, Some(allocation)) => allocation.tenant.clone(),
            (Dimension::CostCentre, Some(allocation)) => or_unknown(&allocation.cost_centre),
            (Dimension::Owner, Some(allocation)) => Some(scheduled(|record| &record.controller))
                .filter(|name| !name.is_empty())
                .unwrap_or(&allocation.subject)
                .to_owned(),
            (Dimension::Partition, _) => or_unknown(scheduled(|record| &record.partition)),
            (Dimension::Qos, _) => or_unknown(scheduled(|record| {
                if record.qos.is_empty() { &record.priority_class } else { &record.qos }
            })),
            (Dimension::Reservation, _) => Some(scheduled(|record| &record.reservation))
                .filter(|name| !name.is_empty())
                .unwrap_or("(none)")
                .to_owned(),
            (Dimension::User, Some(allocation)) => or_unknown(&allocation.owner.user),
            (Dimension::Workload, Some(allocation)) => allocation.subject.clone(),
        };
        by.iter().map(part).collect()
    }
}
