//! Tallies by who held the time, on what, and when.

use std::collections::BTreeMap;
use std::str::FromStr;

use gputhrift_model::roster::SchedulerRecord;
use gputhrift_model::time::Millis;
use gputhrift_model::units::GpuTime;

use super::{Tally, View};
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
        let day_of = |slot: Millis| by.contains(&Dimension::Day).then(|| self.calendar.day_of(slot));
        let mut groups: BTreeMap<Vec<String>, Tally> = BTreeMap::new();
        for (card, record) in self.cards() {
            for (_, holding) in self.holdings_on(card) {
                let allocation = Some(&self.ledger.allocations[holding.allocation]);
                for rows in holding.hours.chunk_by(|a, b| day_of(a.slot) == day_of(b.slot)) {
                    let tally = groups.entry(self.key(by, record, allocation, rows[0].slot)).or_default();
                    rows.iter().for_each(|row| tally.add_row(row, self.hour_at(card, row.slot).1));
                }
            }
            if self.filter.keeps_whole(record) {
                let free: Vec<_> =
                    self.charged_hours(card).filter(|(hour, _)| hour.unallocated > GpuTime::ZERO).collect();
                for hours in free.chunk_by(|a, b| day_of(a.0.slot) == day_of(b.0.slot)) {
                    let tally = groups.entry(self.key(by, record, None, hours[0].0.slot)).or_default();
                    hours.iter().for_each(|&(hour, charge)| tally.unallocated.add(hour.unallocated, charge));
                }
            }
        }
        groups
    }

    pub fn total(&self) -> Tally {
        self.tallies(&[]).into_values().next().unwrap_or_default()
    }

    /// What a card did beside the ledger, as time alone.
    pub fn beside(&self, record: &CardRecord) -> Tally {
        let mut tally = Tally::default();
        record.beside.iter().flat_map(|holding| &holding.hours).for_each(|row| tally.add_row(row, None));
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
