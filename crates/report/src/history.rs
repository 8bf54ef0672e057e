//! The period before a report's, and the trend through both.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Tally, View, known_sum};
use gputhrift_ledger::Dimension;
use gputhrift_levers::MonthScale;
use gputhrift_model::roster::Outcome;
use gputhrift_model::time::{DAY, Interval, IntervalSet, Millis};
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;

use crate::totals::{Totals, Window};
use crate::totals::{totals, window};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct History {
    /// The previous period, calculated with the current prices and rules. If the window is a number of whole calendar
    /// months, this is the same number of months before it; otherwise it is an equally long time. Null if the store has
    /// no data for that period.
    pub previous: Option<Previous>,
    /// The fraction of the report's window that the store has data for, from 0 to 1.
    pub stored: f64,
    /// The length of each point of the trend: `day`, `week` or `month`.
    pub step: &'static str,
    /// The totals for each step, through the previous period and the current one.
    pub trend: Vec<Point>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Previous {
    pub window: Window,
    /// The fraction of the previous period that the store has data for, from 0 to 1.
    pub stored: f64,
    pub fleet: Totals,
    pub energy_kwh: Option<f64>,
    /// The number of runs that were preempted. Null unless a scheduler says how at least one run ended.
    pub preempted_runs: Option<usize>,
    /// The totals of each tenant, by tenant name.
    pub tenants: BTreeMap<String, Totals>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Point {
    /// The first day of this step that has GPU-hours.
    pub from: String,
    /// The number of days in this step that have GPU-hours.
    pub days: usize,
    #[serde(flatten)]
    pub totals: Totals,
}

/// All that is kept of the ledger of the period before.
pub struct Before {
    pub previous: Previous,
    days: BTreeMap<Vec<String>, Tally>,
}

/// The sums of one batch of GPUs.
#[derive(Default)]
pub struct Sums {
    tenants: BTreeMap<Vec<String>, Tally>,
    days: BTreeMap<Vec<String>, Tally>,
    measured: IntervalSet,
    energy_kwh: Option<f64>,
    knows_outcomes: bool,
    /// The cluster, the subject and the start of each run, because a run's GPUs may be in several batches.
    preempted: BTreeSet<(String, String, Option<Millis>)>,
}

impl Sums {
    pub fn of(view: &View) -> Self {
        let [tenants, days] = [Dimension::Tenant, Dimension::Day].map(|by| view.tallies(&[by]));
        let mut knows_outcomes = false;
        let mut preempted = BTreeSet::new();
        for (_, holding) in view.holdings().filter(|&(id, _)| !view.allocated(id).is_empty()) {
            let run = &view.ledger.allocations[holding.allocation];
            knows_outcomes |= crate::outcomes::is_an_ending(run.outcome);
            if run.outcome == Outcome::Preempted {
                preempted.insert((run.cluster.clone(), run.subject.clone(), run.started));
            }
        }
        let measured = view.ledger.measured.clone();
        Self { tenants, days, measured, energy_kwh: view.energy_kwh(), knows_outcomes, preempted }
    }
}

impl Before {
    pub fn new(parts: Vec<Sums>, time: Interval, zone: &TimeZone, stored: f64) -> Self {
        let mut all = Sums::default();
        for part in parts {
            for (own, more) in [(&mut all.tenants, part.tenants), (&mut all.days, part.days)] {
                for (key, tally) in more {
                    own.entry(key).or_default().merge(&tally);
                }
            }
            all.knows_outcomes |= part.knows_outcomes;
            all.preempted.extend(part.preempted);
            all.measured = all.measured.union(&part.measured);
            all.energy_kwh = known_sum([all.energy_kwh, part.energy_kwh].into_iter());
        }
        let mut fleet = Tally::default();
        for tally in all.tenants.values() {
            fleet.merge(tally);
        }
        let holders = all.tenants.iter().filter(|(_, tally)| !tally.allocated().is_empty());
        let previous = Previous {
            window: window(time, &all.measured, zone),
            stored,
            fleet: totals(&fleet),
            energy_kwh: all.energy_kwh,
            preempted_runs: all.knows_outcomes.then_some(all.preempted.len()),
            tenants: holders.map(|(key, tally)| (key.concat(), totals(tally))).collect(),
        };
        Self { previous, days: all.days }
    }
}

impl History {
    pub fn new(view: &View, before: Option<&Before>) -> Self {
        let (step, first_of): (_, fn(Date) -> Date) = match view.ledger.window.unwrap_or_default().length() / DAY {
            ..=7 => ("day", |date| date),
            8..=62 => ("week", |date| date.saturating_sub(i64::from(date.weekday().to_monday_zero_offset()).days())),
            _ => ("month", Date::first_of_month),
        };
        let own = view.by_day();
        let mut points: BTreeMap<Date, (Vec<Date>, Tally)> = BTreeMap::new();
        for (key, tally) in before.iter().flat_map(|before| &before.days).chain(own) {
            let Ok(date) = key[0].parse::<Date>() else { continue };
            let (days, sum) = points.entry(first_of(date)).or_default();
            if !days.contains(&date) {
                days.push(date);
            }
            sum.merge(tally);
        }
        let trend = points.into_values().map(|(days, tally)| Point {
            from: days[0].to_string(),
            days: days.len(),
            totals: totals(&tally),
        });
        let present = MonthScale::of_gpus(view.ledger).length;
        let stored = present as f64 / view.ledger.window.unwrap_or_default().length().max(1) as f64;
        Self { previous: before.map(|before| before.previous.clone()), stored, step, trend: trend.collect() }
    }
}

pub fn useful_share(totals: &Totals) -> Option<f64> {
    let hours = &totals.gpu_hours;
    Some(hours.useful? / hours.measured_capacity()).filter(|share| share.is_finite())
}
