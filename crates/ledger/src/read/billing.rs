//! What each tenant pays, month by month: usage by the rate card, reservations, and a part of what stood free.

use std::collections::BTreeMap;

use gputhrift_model::prices::{glob_matches, model_matches};
use gputhrift_model::settings::{ChargeBasis, ChargeRule, ReservationRule, Settings, Spread};
use gputhrift_model::time::{self, Interval, IntervalSet, Millis};
use gputhrift_model::units::GpuTime;

use super::{Amount, UNALLOCATED, View};
use crate::rows::{Allocation, CardRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// With the position of its rule in the rate card; without one, it is charged at cost.
    Usage(Option<usize>),
    /// Usage that a reservation has paid for.
    Covered(usize),
    Reservation(usize),
    Unallocated,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey {
    /// The calendar month in the report's time zone.
    pub month: Interval,
    pub tenant: String,
    pub cost_centre: String,
    pub item: Item,
    pub cluster: String,
    pub model: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    pub gpu_hours: f64,
    pub useful_hours: f64,
    /// Of the priced hours.
    pub cost: f64,
    pub priced_hours: f64,
    pub is_indicative: bool,
}

impl Line {
    fn add(&mut self, other: &Self, part: f64) {
        self.gpu_hours += other.gpu_hours * part;
        self.useful_hours += other.useful_hours * part;
        self.cost += other.cost * part;
        self.priced_hours += other.priced_hours * part;
        self.is_indicative |= other.is_indicative;
    }

    fn of(amount: Amount, useful_hours: f64) -> Self {
        let priced_hours = (amount.time - amount.unpriced).hours();
        Self {
            gpu_hours: amount.hours(),
            useful_hours,
            cost: amount.money.amount(),
            priced_hours,
            is_indicative: amount.indicative > GpuTime::ZERO,
        }
    }
}

/// A reservation's cards and times, and what is left of it in each slot.
struct Reserved<'a> {
    number: usize,
    rule: &'a ReservationRule,
    left: BTreeMap<Millis, f64>,
}

impl View<'_> {
    pub fn statement(&self, settings: &Settings) -> BTreeMap<LineKey, Line> {
        let months = self.months();
        let month_of = |slot: Millis| {
            months.get(months.partition_point(|month| month.end <= slot)).copied().unwrap_or_default()
        };
        let mut lines: BTreeMap<LineKey, Line> = BTreeMap::new();
        let mut reserved = self.reserved(settings);
        for Reserved { number, rule, left } in &reserved {
            let own = self.ledger.allocations.iter().find(|allocation| allocation.tenant == rule.tenant);
            let (cost_centre, model) = (
                own.map(|own| own.cost_centre.clone()).unwrap_or_default(),
                rule.model.clone().unwrap_or_default(),
            );
            let key = LineKey {
                month: Interval::default(),
                tenant: rule.tenant.clone(),
                cost_centre,
                item: Item::Reservation(*number),
                cluster: String::new(),
                model,
            };
            left.iter().for_each(|(&slot, hours)| {
                lines.entry(LineKey { month: month_of(slot), ..key.clone() }).or_default().gpu_hours += hours
            });
        }
        for (card, record) in self.cards() {
            let mut add = |tenant: &str, cost_centre: &str, sums: BTreeMap<(Interval, Item), Line>| {
                for ((month, item), line) in sums {
                    let key = LineKey {
                        month,
                        tenant: tenant.to_owned(),
                        cost_centre: cost_centre.to_owned(),
                        item,
                        cluster: record.card.cluster.clone(),
                        model: record.model_name().to_owned(),
                    };
                    lines.entry(key).or_default().add(&line, 1.0);
                }
            };
            for (id, holding) in self.holdings_on(card) {
                let allocation = &self.ledger.allocations[holding.allocation];
                let usage = Item::Usage(rate_for(&settings.charge, allocation, record));
                let mut own: Vec<&mut Reserved> =
                    reserved.iter_mut().filter(|reserved| reserved.covers(allocation, record)).collect();
                let mut sums: BTreeMap<(Interval, Item), Line> = BTreeMap::new();
                let mut rows = &holding.hours[..];
                let [first, last] = [rows.first(), rows.last()].map(|row| row.map(|row| month_of(row.slot)));
                if let Some(month) = first.filter(|_| first == last && own.is_empty()) {
                    let tally = self.tally_of(id);
                    sums.insert(
                        (month, usage),
                        Line::of(tally.allocated(), tally.useful_hours().unwrap_or(0.0)),
                    );
                    rows = &[];
                }
                for row in rows {
                    let mut amount = Amount::default();
                    amount.add(row.held(), self.hour_at(card, row.slot).1);
                    let (whole, month) = (
                        Line::of(amount, row.share.over(row.useful as i64).per_million().hours()),
                        month_of(row.slot),
                    );
                    let mut uncovered = whole.gpu_hours;
                    for (number, left) in own
                        .iter_mut()
                        .filter_map(|reserved| Some((reserved.number, reserved.left.get_mut(&row.slot)?)))
                    {
                        let covered = left.min(uncovered);
                        (*left, uncovered) = (*left - covered, uncovered - covered);
                        sums.entry((month, Item::Covered(number)))
                            .or_default()
                            .add(&whole, covered / whole.gpu_hours);
                    }
                    sums.entry((month, usage)).or_default().add(&whole, uncovered / whole.gpu_hours);
                }
                add(&allocation.tenant, &allocation.cost_centre, sums);
            }
            let mut free: BTreeMap<Interval, Amount> = BTreeMap::new();
            let hours = self
                .charged_hours(card)
                .filter(|(hour, _)| hour.unallocated > GpuTime::ZERO && self.filter.keeps_whole(record));
            match months[..] {
                [month] => {
                    free.extend(self.filter.keeps_whole(record).then(|| (month, self.unallocated_on(card))))
                }
                _ => hours.for_each(|(hour, charge)| {
                    free.entry(month_of(hour.slot)).or_default().add(hour.unallocated, charge)
                }),
            }
            add(
                UNALLOCATED,
                "",
                free.into_iter()
                    .map(|(month, amount)| ((month, Item::Unallocated), Line::of(amount, 0.0)))
                    .collect(),
            );
        }
        lines.retain(|_, line| line.gpu_hours > 1e-9);
        spread(lines, settings.billing.unallocated)
    }

    fn months(&self) -> Vec<Interval> {
        let window = self.ledger.window.unwrap_or_default();
        let firsts = std::iter::successors(
            Some(time::zoned(window.start, self.zone).date().first_of_month()),
            |first| first.last_of_month().tomorrow().ok(),
        );
        let month = |first: jiff::civil::Date| {
            Some(Interval::new(
                time::midnight(first, self.zone)?,
                time::midnight(first.last_of_month().tomorrow().ok()?, self.zone)?,
            ))
        };
        firsts.map_while(month).take_while(|month| month.start < window.end).collect()
    }

    /// A reservation belongs to a tenant and to no card, so only a filter by tenant keeps it.
    fn reserved<'s>(&self, settings: &'s Settings) -> Vec<Reserved<'s>> {
        let window = self.ledger.window.unwrap_or_default();
        let is_kept = |rule: &ReservationRule| {
            let tenants = &self.filter.tenants;
            self.filter.conditions().len() == tenants.len()
                && (tenants.is_empty() || tenants.iter().any(|pattern| glob_matches(pattern, &rule.tenant)))
        };
        let reserve = |(number, rule): (usize, &'s ReservationRule)| {
            let edge = |date: Option<jiff::civil::Date>, open: Millis| {
                date.and_then(|date| time::midnight(date, self.zone)).unwrap_or(open)
            };
            let stated = IntervalSet::from_iter(
                window.intersect(Interval::new(edge(rule.from, window.start), edge(rule.to, window.end))),
            );
            let in_slurm = self
                .ledger
                .reservations
                .iter()
                .filter(|reservation| Some(&reservation.name) == rule.slurm.as_ref())
                .map(|reservation| {
                    let cards = self.ledger.cards.iter().filter(|record| {
                        record.card.cluster == reservation.cluster
                            && reservation.nodes.contains(&record.card.node)
                    });
                    (reservation.time, cards.count() as f64)
                });
            let mut left = BTreeMap::new();
            for (time, gpus) in rule.gpus.map(|gpus| (window, gpus)).into_iter().chain(in_slurm) {
                let slots = stated.within(time).flat_map(|time| self.calendar.cut(time));
                slots.for_each(|(slot, part)| {
                    *left.entry(slot).or_default() += gpus * time::hours(part.length())
                });
            }
            Reserved { number, rule, left }
        };
        settings.reservation.iter().enumerate().filter(|(_, rule)| is_kept(rule)).map(reserve).collect()
    }
}

impl Reserved<'_> {
    fn covers(&self, allocation: &Allocation, record: &CardRecord) -> bool {
        allocation.tenant == self.rule.tenant
            && self
                .rule
                .model
                .as_ref()
                .is_none_or(|model| model_matches(model, &record.card, record.model.as_deref()))
            && self
                .rule
                .slurm
                .as_ref()
                .is_none_or(|name| allocation.scheduler.as_ref().is_some_and(|run| run.reservation == *name))
    }
}

/// The rule with the most conditions that all hold; of equals, the first.
fn rate_for(card: &[ChargeRule], allocation: &Allocation, record: &CardRecord) -> Option<usize> {
    let run = allocation.scheduler.clone().unwrap_or_default();
    let conditions = |rule: &ChargeRule| {
        let named = [
            (&rule.tenant, &allocation.tenant),
            (&rule.qos, &run.qos),
            (&rule.partition, &run.partition),
            (&rule.priority_class, &run.priority_class),
        ];
        let model =
            rule.model.as_ref().map(|model| model_matches(model, &record.card, record.model.as_deref()));
        let held: Vec<bool> = named
            .into_iter()
            .filter_map(|(pattern, value)| Some(glob_matches(pattern.as_ref()?, value)))
            .chain(model)
            .collect();
        held.iter().all(|&holds| holds).then_some(held.len())
    };
    card.iter()
        .enumerate()
        .rev()
        .filter_map(|(position, rule)| Some((position, conditions(rule)?)))
        .max_by_key(|&(_, count)| count)
        .map(|(position, _)| position)
}

/// Shares each month's unallocated hours among that month's tenants. With nobody to bear them, they keep their line.
fn spread(mut lines: BTreeMap<LineKey, Line>, rule: Spread) -> BTreeMap<LineKey, Line> {
    let mut weights: BTreeMap<Interval, BTreeMap<(String, String), f64>> = BTreeMap::new();
    for (key, line) in lines.iter().filter(|(key, _)| matches!(key.item, Item::Usage(_) | Item::Covered(_))) {
        let weight = weights
            .entry(key.month)
            .or_default()
            .entry((key.tenant.clone(), key.cost_centre.clone()))
            .or_default();
        *weight = match rule {
            Spread::OwnLine => 0.0,
            Spread::ByCost => *weight + line.cost,
            Spread::ByHours => *weight + line.gpu_hours,
            Spread::Evenly => 1.0,
        };
    }
    let total = |month: &Interval| weights.get(month).map_or(0.0, |payers| payers.values().sum());
    let free: Vec<(LineKey, Line)> =
        lines.extract_if(.., |key, _| key.item == Item::Unallocated && total(&key.month) > 0.0).collect();
    for (key, line) in free {
        for ((tenant, cost_centre), weight) in weights[&key.month].iter().filter(|&(_, &weight)| weight > 0.0)
        {
            let payer = LineKey { tenant: tenant.clone(), cost_centre: cost_centre.clone(), ..key.clone() };
            lines.entry(payer).or_default().add(&line, weight / total(&key.month));
        }
    }
    lines
}

impl Item {
    /// The rate and what it is paid on; `None` for an item that is passed on at cost. An operator with a rate
    /// card bears the unallocated hours itself.
    pub fn terms(self, settings: &Settings) -> Option<(f64, ChargeBasis)> {
        match self {
            Self::Usage(rule) => rule.map(|rule| (settings.charge[rule].rate, settings.charge[rule].per)),
            Self::Covered(_) => Some((0.0, ChargeBasis::AllocatedHour)),
            Self::Reservation(number) => {
                Some((settings.reservation[number].rate, ChargeBasis::AllocatedHour))
            }
            Self::Unallocated => (settings.has_rate_card()
                && settings.billing.unallocated == Spread::OwnLine)
                .then_some((0.0, ChargeBasis::AllocatedHour)),
        }
    }
}
