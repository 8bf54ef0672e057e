//! Calculates what each tenant pays in each month: usage, reservations, and a share of the unallocated cost.

use std::collections::BTreeMap;

use gputhrift_ledger::{Allocation, CardRecord, HoldingId, UNALLOCATED};
use gputhrift_model::telemetry::key;
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::units::{Fraction, GpuTime};
use jiff::civil::Date;
use smallvec::SmallVec;

use crate::line_filter::LineFilter;
use crate::line_parts::{LineParts, PartKey, Pricing};
use crate::lines::{Item, LineKey, LineUsage, StatementLine};
use crate::rate_card::RateCard;
use crate::reservations::ReservationBalance;
use crate::settings::{BillingConfig, ChargeBasis, Spread};
use crate::spread::Spreader;
use crate::tally::Amount;
use crate::tokens::{Metering, tokens_in};
use crate::view::View;

type Lines = BTreeMap<LineKey, LineParts>;
/// A month, an item and a pricing.
type UsageKey = (Interval, Item, Pricing);
/// The usage of one payer on one GPU.
type UsageByMonth = BTreeMap<UsageKey, LineUsage>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Whole,
    /// Only the hours that the filter keeps. A reservation belongs to a whole tenant, so it has no line.
    Filtered,
}

/// The local months or days that overlap the report's window. A statement has separate lines for each.
pub(crate) struct Periods(Vec<Interval>);

impl Periods {
    pub fn months(view: &View) -> Self {
        let window = view.ledger.window.unwrap_or_default();
        let next = |first: &Date| first.last_of_month().tomorrow().ok();
        let month = |first: Date| {
            Some(Interval::new(time::midnight(first, view.zone)?, time::midnight(next(&first)?, view.zone)?))
        };
        let firsts = std::iter::successors(Some(time::zoned(window.start, view.zone).date().first_of_month()), next);
        Self(firsts.map_while(month).take_while(|month| month.start < window.end).collect())
    }

    pub fn days(view: &View) -> Self {
        Self(time::days_in(view.ledger.window.unwrap_or_default(), view.zone).collect())
    }

    fn containing(&self, slot: Millis) -> Interval {
        self.0.get(self.0.partition_point(|month| month.end <= slot)).copied().unwrap_or_default()
    }
}

impl View<'_> {
    /// Returns the lines that the filter keeps, in the order of their keys. Reservations and shares of the unallocated
    /// cost are always calculated for the whole fleet, so that no filter changes what an hour is charged.
    pub fn statement_lines(&self, config: &BillingConfig) -> Vec<StatementLine> {
        let filter = LineFilter::new(self);
        if !filter.chooses_whole_lines() {
            return self.lines_by(&Periods::months(self), config, Extent::Filtered);
        }
        let mut lines = self.whole_statement(config);
        lines.retain(|StatementLine { key, .. }| {
            filter.keeps(&key.tenant, &key.cluster, &key.model, matches!(key.item, Item::Reservation(_)))
        });
        lines
    }

    /// Returns all tenants' lines, whatever the filter keeps.
    pub fn whole_statement(&self, config: &BillingConfig) -> Vec<StatementLine> {
        self.lines_by(&Periods::months(self), config, Extent::Whole)
    }

    /// The `month` of each line's key is one of the periods.
    pub(crate) fn lines_by(&self, months: &Periods, config: &BillingConfig, extent: Extent) -> Vec<StatementLine> {
        let is_whole = extent == Extent::Whole;
        let mut balances = ReservationBalance::all(self, &config.reservation);
        let mut lines = if is_whole { self.reservation_lines(&balances, months) } else { Lines::new() };
        let mut spreader = Spreader::new(self.ledger, &config.billing);
        let mut rate_times: BTreeMap<LineKey, Interval> = BTreeMap::new();
        let metering = Metering::new(self);
        let rate_card = RateCard::new(&config.charge, self.zone);
        // Work outside the filter matters only if it uses up a reservation, or shares the unallocated cost.
        let needs_all = is_whole || !balances.is_empty() || config.billing.unallocated != Spread::OwnLine;
        let cards: Vec<_> =
            if needs_all { self.ledger.cards.iter().enumerate().collect() } else { self.capacity().collect() };
        for (card, record) in cards {
            let steady = self.steady_pricing(card);
            let on_node = self.part_key(record);
            // A line's key is costly to make, so each GPU's usage is summed first.
            let mut on_card: BTreeMap<_, LineUsage> = BTreeMap::new();
            for (position, holding) in record.holdings.iter().enumerate() {
                let id = HoldingId { card, holding: position };
                let allocation = &self.ledger.allocations[holding.allocation];
                let payer = (allocation.tenant.as_str(), allocation.cost_centre.as_str());
                for (time, rule) in rate_card.schedule(allocation, record, &metering) {
                    let covering = balances.iter_mut().filter(|balance| balance.covers(allocation, record)).collect();
                    // How the operator pays has no part in a charge from the rate card.
                    let pricing = if rule.is_none() { steady.clone() } else { Some(Pricing::Standard) };
                    let usages = self.usage_of(id, time, Item::Usage(rule), pricing, covering, months);
                    for ((month, item, pricing), mut usage) in usages {
                        spreader.add_usage(record, payer, month, usage);
                        if !is_whole && !self.keeps(id) {
                            continue;
                        }
                        let part = month.intersect(time).unwrap_or(month);
                        if let Item::Usage(Some(rule)) = item {
                            usage.tokens = self.charged_tokens(allocation, config.charge[rule].per, part, usage.time);
                        }
                        if item == Item::Usage(rule) && rate_card.has_dates() {
                            let key = line_key(month, payer, item, record);
                            rate_times.entry(key).and_modify(|all| *all = all.hull(part)).or_insert(part);
                        }
                        *on_card.entry((month, payer.0, key(payer.1), item, pricing)).or_default() += usage;
                    }
                }
            }
            for ((month, tenant, cost_centre, item, pricing), usage) in on_card {
                let payer = (tenant, cost_centre.unwrap_or_default());
                let parts = lines.entry(line_key(month, payer, item, record)).or_default();
                *parts.entry(PartKey { pricing, ..on_node.clone() }).or_default() += usage;
            }
            if is_whole || self.filter.keeps_whole(record) {
                for ((month, item, pricing), usage) in self.unallocated_usage(card, steady, months) {
                    let key = line_key(month, (UNALLOCATED, ""), item, record);
                    spreader.add_unallocated(record, key, PartKey { pricing, ..on_node.clone() }, usage);
                }
            }
        }
        spreader.finish(&mut lines);
        let window = self.ledger.window.unwrap_or_default();
        let lines = lines.into_iter().map(|(key, parts)| {
            let period = rate_times.get(&key).unwrap_or(&key.month).intersect(window).unwrap_or_default();
            StatementLine::new(key, period, parts, config)
        });
        // This also drops the few units that rounding can leave beside a fractional reservation.
        lines.filter(|line| line.usage.time.hours() > 1e-9).collect()
    }

    /// The tokens that belong to `time`, which is a part of the run's GPU time in this period.
    fn charged_tokens(&self, allocation: &Allocation, per: ChargeBasis, period: Interval, time: GpuTime) -> i64 {
        let tokens = match per {
            ChargeBasis::AllocatedHour | ChargeBasis::UsefulHour => return 0,
            ChargeBasis::MillionTokens => tokens_in(allocation, period).total(),
            ChargeBasis::MillionOutputTokens => tokens_in(allocation, period).generated,
        };
        let all: Amount = allocation.holdings.iter().map(|&id| self.amount_during(id, period)).sum();
        (tokens * time.hours() / all.hours()).round() as i64
    }

    fn reservation_lines(&self, balances: &[ReservationBalance], months: &Periods) -> Lines {
        let mut lines = Lines::new();
        for ReservationBalance { number, rule, unused } in balances {
            let allocation = self.ledger.allocations.iter().find(|allocation| allocation.tenant == rule.tenant);
            for (&slot, &time) in unused {
                let key = LineKey {
                    month: months.containing(slot),
                    tenant: rule.tenant.clone(),
                    cost_centre: allocation.map(|allocation| allocation.cost_centre.clone()).unwrap_or_default(),
                    item: Item::Reservation(*number),
                    cluster: String::new(),
                    model: rule.model.clone().unwrap_or_default(),
                };
                lines.entry(key).or_default().entry(PartKey::default()).or_default().time += time;
            }
        }
        lines
    }

    /// In each hour of `time`, the reservations cover what they can, and the rest is charged as `item`. Without a
    /// `pricing`, that is found for each hour.
    fn usage_of(
        &self,
        id: HoldingId,
        time: Interval,
        item: Item,
        pricing: Option<Pricing>,
        mut covering: Vec<&mut ReservationBalance>,
        months: &Periods,
    ) -> SmallVec<[(UsageKey, LineUsage); 1]> {
        let rows = &self.ledger.holding(id).hours;
        let Some((first, last)) = rows.slots() else { return SmallVec::new() };
        let first_month = months.containing(first);
        if let Some(pricing) = pricing.clone()
            && covering.is_empty()
            && time.contains(first)
            && time.contains(last)
            && first_month == months.containing(last)
        {
            let tally = self.tally_of(id);
            return [((first_month, item, pricing), LineUsage::new(tally.allocated(), tally.useful_time()))].into();
        }
        let mut usage = UsageByMonth::new();
        for row in rows.times_during(time) {
            let month = months.containing(row.slot);
            let mut amount = Amount::default();
            amount.add(row.held(), self.charge_at(id.card, row.slot));
            let mut uncovered = LineUsage::new(amount, row.share.over(row.sums.useful).per_million());
            for balance in &mut covering {
                let covered = balance.consume(row.slot, uncovered.time);
                if covered > GpuTime::ZERO {
                    let part = uncovered.split_off(Fraction::new(covered.0, uncovered.time.0));
                    *usage.entry((month, Item::Covered(balance.number), Pricing::Standard)).or_default() += part;
                }
            }
            let mut add = |pricing, part| *usage.entry((month, item, pricing)).or_default() += part;
            match &pricing {
                Some(pricing) => add(pricing.clone(), uncovered),
                None => self.split_by_pricing(id.card, row.slot, uncovered, add),
            }
        }
        usage.into_iter().collect()
    }

    fn unallocated_usage(&self, card: usize, pricing: Option<Pricing>, months: &Periods) -> UsageByMonth {
        let mut usage = UsageByMonth::new();
        if let (Some(pricing), &[month]) = (pricing, &months.0[..]) {
            usage.insert((month, Item::Unallocated, pricing), LineUsage::new(self.unallocated_on(card), GpuTime::ZERO));
            return usage;
        }
        for (hour, charge) in self.charged_hours(card).filter(|(hour, _)| hour.unallocated > GpuTime::ZERO) {
            let mut amount = Amount::default();
            amount.add(hour.unallocated, charge);
            let month = months.containing(hour.slot);
            let add = |pricing, part| *usage.entry((month, Item::Unallocated, pricing)).or_default() += part;
            self.split_by_pricing(card, hour.slot, LineUsage::new(amount, GpuTime::ZERO), add);
        }
        usage
    }
}

fn line_key(month: Interval, (tenant, cost_centre): (&str, &str), item: Item, record: &CardRecord) -> LineKey {
    LineKey {
        month,
        tenant: tenant.to_owned(),
        cost_centre: cost_centre.to_owned(),
        item,
        cluster: record.card.cluster.clone(),
        model: record.model_name().to_owned(),
    }
}
