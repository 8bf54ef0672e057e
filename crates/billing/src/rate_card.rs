//! Finds the rule of the rate card that applies to a workload at each time.

use std::cmp::Reverse;

use gputhrift_ledger::{Allocation, CardRecord};
use gputhrift_model::patterns::{glob_matches, model_matches};
use gputhrift_model::time::{self, END_OF_TIME, Interval};
use jiff::tz::TimeZone;
use smallvec::SmallVec;

use crate::settings::ChargeRule;
use crate::tokens::Metering;

const ALWAYS: Interval = Interval { start: -END_OF_TIME, end: END_OF_TIME };

/// Times that follow each other and cover all of time, each with the position of its rule.
type Schedule = SmallVec<[(Interval, Option<usize>); 1]>;

pub(crate) struct RateCard<'a> {
    rules: &'a [ChargeRule],
    terms: Vec<Interval>,
}

impl<'a> RateCard<'a> {
    pub fn new(rules: &'a [ChargeRule], zone: &TimeZone) -> Self {
        let term = |rule: &ChargeRule| time::between_days(rule.from, rule.to, zone, ALWAYS);
        Self { rules, terms: rules.iter().map(term).collect() }
    }

    pub fn has_dates(&self) -> bool {
        self.terms.iter().any(|&term| term != ALWAYS)
    }

    pub fn schedule(&self, allocation: &Allocation, record: &CardRecord, metering: &Metering) -> Schedule {
        if self.rules.is_empty() {
            return [(ALWAYS, None)].into();
        }
        let matching = |(position, rule)| Some((position, conditions_met(rule, allocation, record, metering)?));
        self.schedule_of(self.rules.iter().enumerate().filter_map(matching).collect())
    }

    /// Each candidate is a rule's position and its number of conditions. The rule with the most conditions wins, then
    /// the one that starts last, then the one that ends first, and then the first in the settings.
    fn schedule_of(&self, mut candidates: Vec<(usize, usize)>) -> Schedule {
        candidates
            .sort_by_key(|&(rule, count)| (Reverse(count), Reverse(self.terms[rule].start), self.terms[rule].end));
        let mut schedule = Schedule::new();
        let mut start = ALWAYS.start;
        while start < ALWAYS.end {
            let edges = candidates.iter().flat_map(|&(rule, _)| [self.terms[rule].start, self.terms[rule].end]);
            let end = edges.filter(|&edge| edge > start).min().unwrap_or(ALWAYS.end);
            let rule = candidates.iter().map(|&(rule, _)| rule).find(|&rule| self.terms[rule].contains(start));
            match schedule.last_mut() {
                Some((time, last)) if *last == rule => time.end = end,
                _ => schedule.push((Interval::new(start, end), rule)),
            }
            start = end;
        }
        schedule
    }
}

/// The number of the rule's conditions, if the workload meets them all.
fn conditions_met(
    rule: &ChargeRule,
    allocation: &Allocation,
    record: &CardRecord,
    metering: &Metering,
) -> Option<usize> {
    let run = allocation.scheduler.as_deref();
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
    (!conditions.contains(&Some(false))).then(|| conditions.iter().flatten().count())
}

/// The positions of the rules that are meant for some of the window. The others are the rate card's past or future.
pub fn rules_in_effect(rules: &[ChargeRule], window: Interval, zone: &TimeZone) -> Vec<usize> {
    let card = RateCard::new(rules, zone);
    let conditions = |position: usize| {
        let ChargeRule { tenant, model, qos, partition, priority_class, served_model, per, .. } = &rules[position];
        ([tenant, model, qos, partition, priority_class, served_model], per.is_tokens())
    };
    let is_in_effect = |&rule: &usize| {
        // A rule that another one hides on the very same days is a mistake, so it counts as in effect.
        let rivals = (0..rules.len()).filter(|&other| {
            other == rule || conditions(other) == conditions(rule) && card.terms[other] != card.terms[rule]
        });
        let schedule = card.schedule_of(rivals.map(|rival| (rival, 0)).collect());
        schedule.iter().any(|&(time, winner)| winner == Some(rule) && time.intersect(window).is_some())
    };
    (0..rules.len()).filter(is_in_effect).collect()
}

pub fn check_charges(rules: &[ChargeRule]) -> Result<(), String> {
    match rules.iter().position(|rule| rule.from.zip(rule.to).is_some_and(|(from, to)| from >= to)) {
        Some(position) => Err(format!("the `from` of [[charge]] number {} must be before its `to`", position + 1)),
        None => Ok(()),
    }
}
