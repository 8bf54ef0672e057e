//! What the tokens of model servers cost.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use gputhrift_ledger::{Allocation, HoldingId};
use gputhrift_model::serving::TokenCounts;
use gputhrift_model::time::{Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::units::{Fraction, GpuTime, Money};

use crate::tally::Amount;
use crate::view::View;

/// A server counts nothing while it loads its model or shuts down. Up to this much of that time is a part of its cost.
const LONGEST_START: Millis = 30 * MINUTE;

/// Some tokens, and the GPU time in which they were counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenUse {
    pub tokens: TokenCounts,
    pub amount: Amount,
    /// The part of the cost that was spent on prompts.
    input_cost: Money,
    /// Some of the tokens came without the times that divide the cost.
    lacks_timings: bool,
}

/// One model in one service.
#[derive(Clone, Debug)]
pub struct TokenCost {
    pub tenant: String,
    pub service: String,
    pub model: String,
    pub usage: TokenUse,
}

fn fraction(part: f64, whole: f64) -> Fraction {
    const STEPS: f64 = 1e12;
    Fraction::new((part / whole * STEPS).round() as i128, STEPS as i128)
}

impl TokenUse {
    fn new(tokens: TokenCounts, amount: Amount) -> Self {
        let TokenCounts { prefill_seconds, decode_seconds, .. } = tokens;
        let has_timings = prefill_seconds > 0.0 && decode_seconds > 0.0;
        let input_cost = amount.money.part(fraction(prefill_seconds, prefill_seconds + decode_seconds));
        Self { tokens, amount, input_cost, lacks_timings: !has_timings }
    }

    /// Unpriced hours would make the tokens look cheap, so the result is then `None`.
    fn per_million(&self, cost: Money, tokens: f64) -> Option<f64> {
        (self.amount.unpriced == GpuTime::ZERO && tokens > 0.0).then(|| cost.amount() / tokens * 1e6)
    }

    pub fn cost_per_million(&self) -> Option<f64> {
        self.per_million(self.amount.money, self.tokens.total())
    }

    pub fn cost_per_million_input(&self) -> Option<f64> {
        self.per_million(self.input_cost, self.tokens.prompt).filter(|_| !self.lacks_timings)
    }

    pub fn cost_per_million_output(&self) -> Option<f64> {
        self.per_million(self.amount.money - self.input_cost, self.tokens.generated).filter(|_| !self.lacks_timings)
    }
}

impl AddAssign for TokenUse {
    fn add_assign(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.amount += other.amount;
        self.input_cost += other.input_cost;
        self.lacks_timings |= other.lacks_timings;
    }
}

#[derive(Default)]
struct Service<'a> {
    models: BTreeMap<&'a str, (TokenCounts, Amount)>,
    /// The time of the runs that counted no token.
    shared: Amount,
}

/// The cluster and the controller of a server that spans several pods.
type Group<'a> = (&'a str, &'a str);

fn group(allocation: &Allocation) -> Option<Group<'_>> {
    let record = allocation.scheduler.as_ref().filter(|record| record.serves_in_a_group())?;
    Some((&allocation.cluster, &record.controller))
}

/// The tokens of a run in this time.
pub(crate) fn tokens_in(allocation: &Allocation, time: Interval) -> TokenCounts {
    let mut sum = TokenCounts::default();
    for span in allocation.tokens.iter().flat_map(|model| &model.spans).filter_map(|span| span.within(time)) {
        sum += span.counts;
    }
    sum
}

/// When the tokens of each run are known.
pub(crate) struct Metering<'a> {
    window: Interval,
    groups: BTreeMap<Group<'a>, IntervalSet>,
}

impl<'a> Metering<'a> {
    pub fn new(view: &View<'a>) -> Self {
        let mut metering = Self { window: view.ledger.window.unwrap_or_default(), groups: BTreeMap::new() };
        for allocation in view.ledger.allocations.iter().filter(|allocation| !allocation.tokens.is_empty()) {
            if let Some(group) = group(allocation) {
                let own = metering.times(allocation);
                let all = metering.groups.entry(group).or_default();
                *all = all.union(&own);
            }
        }
        metering
    }

    pub fn covers(&self, allocation: &Allocation) -> bool {
        !allocation.tokens.is_empty() || group(allocation).is_some_and(|group| self.groups.contains_key(&group))
    }

    /// A worker without counters of its own is metered while its group is.
    fn times(&self, allocation: &Allocation) -> IntervalSet {
        let spans = allocation.tokens.iter().flat_map(|model| &model.spans);
        let counted: IntervalSet = spans.map(|span| span.time).collect();
        let Some(Interval { start, end }) = counted.hull() else {
            return group(allocation).and_then(|group| self.groups.get(&group)).cloned().unwrap_or_default();
        };
        // At an edge of the window, the run was already serving.
        let held = allocation.held;
        let before = (held.start > self.window.start).then_some(Interval::new(held.start, start));
        let after = (held.end < self.window.end).then_some(Interval::new(end, held.end));
        let edges = before.into_iter().chain(after).filter(|time| (1..=LONGEST_START).contains(&time.length()));
        counted.iter().chain(edges).collect()
    }
}

impl View<'_> {
    /// The cost of the runs that report tokens, over the time in which they do. A run's cost is divided among its
    /// models by their tokens. `service_of` names the service that a run belongs to.
    pub fn token_costs(&self, service_of: impl Fn(&Allocation) -> String) -> Vec<TokenCost> {
        let metering = Metering::new(self);
        let mut services: BTreeMap<_, Service> = BTreeMap::new();
        for allocation in self.ledger.allocations.iter().filter(|allocation| metering.covers(allocation)) {
            let times = metering.times(allocation);
            let amount = |&id: &HoldingId| times.iter().map(|time| self.amount_during(id, time)).sum::<Amount>();
            let kept: Amount = allocation.holdings.iter().filter(|&&id| self.keeps(id)).map(amount).sum();
            if kept.is_empty() {
                continue;
            }
            let kept_part = kept.hours() / allocation.holdings.iter().map(amount).sum::<Amount>().hours();
            let Service { models, shared } = services.entry((&allocation.tenant, service_of(allocation))).or_default();
            let all = tokens_in(allocation, metering.window).total();
            if all == 0.0 {
                *shared += kept;
            }
            for model in &allocation.tokens {
                let (tokens, amount) = models.entry(&model.model).or_default();
                let mut own = TokenCounts::default();
                model.spans.iter().for_each(|span| own += span.counts);
                *tokens += own.scaled(kept_part);
                *amount += kept.part(fraction(own.total(), all));
            }
        }
        let mut costs = Vec::new();
        for ((tenant, service), Service { models, shared }) in services {
            let all: f64 = models.values().map(|(tokens, _)| tokens.total()).sum();
            for (&model, &(tokens, mut amount)) in &models {
                // A service that nobody used still has a cost.
                let part = if all > 0.0 { fraction(tokens.total(), all) } else { fraction(1.0, models.len() as f64) };
                amount += shared.part(part);
                let usage = TokenUse::new(tokens, amount);
                costs.push(TokenCost {
                    tenant: tenant.clone(),
                    service: service.clone(),
                    model: model.to_owned(),
                    usage,
                });
            }
        }
        costs
    }

    /// The subjects of the runs that report tokens, but not for all of their time.
    pub fn partly_metered(&self) -> BTreeSet<&str> {
        let metering = Metering::new(self);
        let has_gaps = |allocation: &&Allocation| {
            let held = allocation.held.intersect(metering.window).unwrap_or_default();
            let is_kept = allocation.holdings.iter().any(|&id| self.keeps(id));
            is_kept && metering.times(allocation).gaps_in(held).length() > LONGEST_START
        };
        let metered = self.ledger.allocations.iter().filter(|allocation| metering.covers(allocation));
        metered.filter(has_gaps).map(|allocation| allocation.subject.as_str()).collect()
    }
}
