//! Calculates what each tenant pays in each month: usage, reservations, and a share of the unallocated cost.

use std::collections::BTreeMap;

use gputhrift_ledger::{Allocation, CardRecord, HoldingId, UNALLOCATED};
use gputhrift_model::patterns::{glob_matches, model_matches};
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::units::{Fraction, GpuTime};
use jiff::civil::Date;

use crate::line_parts::{LineParts, PartKey, Pricing};
use crate::lines::{Item, LineKey, LineUsage, StatementLine};
use crate::reservations::ReservationBalance;
use crate::settings::{BillingConfig, ChargeBasis, ChargeRule};
use crate::spread::Spreader;
use crate::tally::Amount;
use crate::tokens::{Metering, tokens_in};
use crate::view::View;

type Lines = BTreeMap<LineKey, LineParts>;
/// The usage of one payer on one GPU, by month, item and pricing.
type UsageByMonth = BTreeMap<(Interval, Item, Pricing), LineUsage>;

/// The local months or days that overlap the report's window. A statement has separate lines for each.
pub(crate) struct Periods(Vec<Interval>);

impl Periods {
    pub fn months(view: &View) -> Self {
        Self::of(view, Date::first_of_month, |first| first.last_of_month().tomorrow().ok())
    }

    pub fn days(view: &View) -> Self {
        Self::of(view, |day| day, |day| day.tomorrow().ok())
    }

    fn of(view: &View, first_day: fn(Date) -> Date, next: fn(&Date) -> Option<Date>) -> Self {
        let window = view.ledger.window.unwrap_or_default();
        let period = |first: Date| {
            Some(Interval::new(time::midnight(first, view.zone)?, time::midnight(next(&first)?, view.zone)?))
        };
        let firsts = std::iter::successors(Some(first_day(time::zoned(window.start, view.zone).date())), next);
        Self(firsts.map_while(period).take_while(|period| period.start < window.end).collect())
    }

    fn containing(&self, slot: Millis) -> Interval {
        self.0.get(self.0.partition_point(|month| month.end <= slot)).copied().unwrap_or_default()
    }
}

impl View<'_> {
    /// Returns all tenants' lines, in the order of their keys.
    pub fn statement_lines(&self, config: &BillingConfig) -> Vec<StatementLine> {
        self.lines_by(&Periods::months(self), config)
    }

    /// The `month` of each line's key is one of the periods.
    pub(crate) fn lines_by(&self, months: &Periods, config: &BillingConfig) -> Vec<StatementLine> {
        let mut balances = ReservationBalance::all(self, &config.reservation);
        let mut lines = self.reservation_lines(&balances, months);
        let mut spreader = Spreader::new(self.ledger, &config.billing);
        let metering = Metering::new(self);
        for (card, record) in self.capacity() {
            let steady = self.steady_pricing(card);
            let on_node = self.part_key(record);
            for (id, holding) in self.holdings_on(card) {
                let allocation = &self.ledger.allocations[holding.allocation];
                let payer = (allocation.tenant.as_str(), allocation.cost_centre.as_str());
                let item = Item::Usage(matching_rule(&config.charge, allocation, record, &metering));
                let covering = balances.iter_mut().filter(|balance| balance.covers(allocation, record)).collect();
                // How the operator pays has no part in a charge from the rate card.
                let pricing = if item == Item::Usage(None) { steady.clone() } else { Some(Pricing::Standard) };
                for ((month, item, pricing), mut usage) in self.usage_of(id, item, pricing, covering, months) {
                    if let Item::Usage(Some(rule)) = item {
                        usage.tokens = self.charged_tokens(allocation, config.charge[rule].per, month, usage.time);
                    }
                    spreader.add_usage(record, payer, month, usage);
                    let parts = lines.entry(line_key(month, payer, item, record)).or_default();
                    *parts.entry(PartKey { pricing, ..on_node.clone() }).or_default() += usage;
                }
            }
            if self.filter.keeps_whole(record) {
                for ((month, item, pricing), usage) in self.unallocated_usage(card, steady, months) {
                    let key = line_key(month, (UNALLOCATED, ""), item, record);
                    spreader.add_unallocated(record, key, PartKey { pricing, ..on_node.clone() }, usage);
                }
            }
        }
        spreader.finish(&mut lines);
        let lines = lines.into_iter().map(|(key, parts)| StatementLine::new(key, parts, config));
        // This also drops the few units that rounding can leave beside a fractional reservation.
        lines.filter(|line| line.usage.time.hours() > 1e-9).collect()
    }

    /// The tokens that belong to `time`, which is a part of the run's GPU time in this month.
    fn charged_tokens(&self, allocation: &Allocation, per: ChargeBasis, month: Interval, time: GpuTime) -> i64 {
        let tokens = match per {
            ChargeBasis::AllocatedHour | ChargeBasis::UsefulHour => return 0,
            ChargeBasis::MillionTokens => tokens_in(allocation, month).total(),
            ChargeBasis::MillionOutputTokens => tokens_in(allocation, month).generated,
        };
        let all: Amount = allocation.holdings.iter().map(|&id| self.amount_during(id, month)).sum();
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

    /// In each hour, the reservations cover what they can, and the rest is charged as `item`. Without a `pricing`, that
    /// is found for each hour.
    fn usage_of(
        &self,
        id: HoldingId,
        item: Item,
        pricing: Option<Pricing>,
        mut covering: Vec<&mut ReservationBalance>,
        months: &Periods,
    ) -> UsageByMonth {
        let rows = &self.ledger.holding(id).hours;
        let mut usage = UsageByMonth::new();
        let Some((first, last)) = rows.first().zip(rows.last()) else { return usage };
        let first_month = months.containing(first.slot);
        if let Some(pricing) = pricing.clone()
            && covering.is_empty()
            && first_month == months.containing(last.slot)
        {
            let tally = self.tally_of(id);
            usage.insert((first_month, item, pricing), LineUsage::new(tally.allocated(), tally.useful_time()));
            return usage;
        }
        for row in rows {
            let month = months.containing(row.slot);
            let mut amount = Amount::default();
            amount.add(row.held(), self.hour_at(id.card, row.slot).1);
            let mut uncovered = LineUsage::new(amount, row.share.over(row.useful as i64).per_million());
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
        usage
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

/// Returns the position of the matching rule with the most conditions. The first rule wins a tie.
fn matching_rule(
    rules: &[ChargeRule],
    allocation: &Allocation,
    record: &CardRecord,
    metering: &Metering,
) -> Option<usize> {
    let run = allocation.scheduler.as_deref();
    let mut best: Option<(usize, usize)> = None;
    for (position, rule) in rules.iter().enumerate() {
        let matches = |pattern: &Option<String>, value: &str| Some(glob_matches(pattern.as_ref()?, value));
        let conditions = [
            matches(&rule.tenant, &allocation.tenant),
            matches(&rule.qos, run.map_or("", |run| &run.qos)),
            matches(&rule.partition, run.map_or("", |run| &run.partition)),
            matches(&rule.priority_class, run.map_or("", |run| &run.priority_class)),
            rule.model.as_ref().map(|model| model_matches(model, &record.card, record.model.as_deref())),
            rule.served_model.as_ref().map(|name| allocation.tokens.iter().any(|one| glob_matches(name, &one.model))),
            rule.per.is_tokens().then(|| metering.covers(allocation)),
        ];
        let count = conditions.iter().flatten().count();
        if !conditions.contains(&Some(false)) && best.is_none_or(|(_, most)| count > most) {
            best = Some((position, count));
        }
    }
    best.map(|(position, _)| position)
}
