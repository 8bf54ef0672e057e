//! The period before a report's, and the trend through both.

use std::collections::BTreeMap;

use gputhrift_ledger::{Dimension, Tally, View};
use gputhrift_model::time::{DAY, Interval, IntervalSet};
use gputhrift_model::words::percent;
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;

use crate::build::{totals, window};
use crate::chargeback::known_sum;
use crate::document::{Report, Totals, Window};
use crate::figures::{Figures, UNKNOWN, starred};
use crate::page::{Block, Page, Table, capitalised};
use crate::report_page::period;

/// With less of a period than this, its sums are not compared.
const WHOLE_ENOUGH: f64 = 0.98;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct History {
    /// The calendar months before so many whole ones, or else as long a time just before; null if the store has none
    /// of it. It has today's prices and rules.
    pub previous: Option<Previous>,
    /// The part of the report's own window that the store has.
    pub stored: f64,
    /// `day`, `week` or `month`.
    pub step: &'static str,
    /// Through the period before and this one.
    pub trend: Vec<Point>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Previous {
    pub window: Window,
    /// The part of it that the store has.
    pub stored: f64,
    pub fleet: Totals,
    pub energy_kwh: Option<f64>,
    /// By name.
    pub tenants: BTreeMap<String, Totals>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Point {
    /// Its first day with any hours.
    pub from: String,
    /// How many have any.
    pub days: usize,
    #[serde(flatten)]
    pub totals: Totals,
}

/// All that is kept of the ledger of the period before.
pub struct Before {
    pub previous: Previous,
    days: BTreeMap<Vec<String>, Tally>,
}

/// Of some of the cards.
#[derive(Default)]
pub struct Sums {
    tenants: BTreeMap<Vec<String>, Tally>,
    days: BTreeMap<Vec<String>, Tally>,
    measured: IntervalSet,
    energy_kwh: Option<f64>,
}

impl Sums {
    pub fn of(view: &View) -> Self {
        let [tenants, days] = [Dimension::Tenant, Dimension::Day].map(|by| view.tallies(&[by]));
        Self { tenants, days, measured: view.ledger.measured.clone(), energy_kwh: view.energy_kwh() }
    }
}

impl Before {
    pub fn new(parts: Vec<Sums>, time: Interval, zone: &TimeZone, stored: f64) -> Self {
        let mut all = Sums::default();
        for part in parts {
            for (own, more) in [(&mut all.tenants, part.tenants), (&mut all.days, part.days)] {
                more.into_iter().for_each(|(key, tally)| own.entry(key).or_default().merge(&tally));
            }
            all.measured = all.measured.union(&part.measured);
            all.energy_kwh = known_sum([all.energy_kwh, part.energy_kwh].into_iter());
        }
        let mut fleet = Tally::default();
        all.tenants.values().for_each(|tally| fleet.merge(tally));
        let holders = all.tenants.iter().filter(|(_, tally)| !tally.allocated().is_empty());
        let previous = Previous {
            window: window(time, &all.measured, zone),
            stored,
            fleet: totals(&fleet),
            energy_kwh: all.energy_kwh,
            tenants: holders.map(|(key, tally)| (key.concat(), totals(tally))).collect(),
        };
        Self { previous, days: all.days }
    }
}

impl History {
    pub fn new(view: &View, before: Option<&Before>) -> Self {
        let (step, first_of): (_, fn(Date) -> Date) =
            match view.ledger.window.unwrap_or_default().length() / DAY {
                ..=7 => ("day", |date| date),
                8..=62 => ("week", |date| {
                    date.saturating_sub(i64::from(date.weekday().to_monday_zero_offset()).days())
                }),
                _ => ("month", Date::first_of_month),
            };
        let own = view.tallies(&[Dimension::Day]);
        let mut points: BTreeMap<Date, (Vec<Date>, Tally)> = BTreeMap::new();
        for (key, tally) in before.iter().flat_map(|before| &before.days).chain(&own) {
            let Ok(date) = key[0].parse::<Date>() else { continue };
            let (days, sum) = points.entry(first_of(date)).or_default();
            days.extend((!days.contains(&date)).then_some(date));
            sum.merge(tally);
        }
        let trend = points.into_values().map(|(days, tally)| Point {
            from: days[0].to_string(),
            days: days.len(),
            totals: totals(&tally),
        });
        let present: IntervalSet =
            view.ledger.cards.iter().flat_map(|record| record.present.iter()).collect();
        let stored = present.length() as f64 / view.ledger.window.unwrap_or_default().length().max(1) as f64;
        Self { previous: before.map(|before| before.previous.clone()), stored, step, trend: trend.collect() }
    }

    pub(crate) fn lay_out(&self, page: &mut Page, report: &Report, figures: &Figures, top: usize) {
        if let Some(previous) = &self.previous {
            previous.lay_out(page, report, figures, top);
        }
        if self.trend.len() < 2 {
            return;
        }
        let mut table = Table::new(
            &[&capitalised(self.step), "Days", "GPU-hours", "Useful", "Cost", "Per useful hour"],
            1..6,
        );
        let dearest =
            self.trend.iter().filter_map(|point| point.totals.cost_per_useful_gpu_hour).fold(0.0, f64::max);
        for Point { from, days, totals } in &self.trend {
            let star = |figure| starred(figure, totals.indicative_gpu_hours > 0.0);
            table.bars.push(0.0..totals.cost_per_useful_gpu_hour.map_or(0.0, |rate| rate / dearest));
            table.rows.push(vec![
                from.clone(),
                days.to_string(),
                figures.hours(totals.gpu_hours.capacity),
                useful_share(totals).map_or(UNKNOWN.to_owned(), percent),
                star(figures.cost(totals.cost)),
                star(figures.per_useful_hour(totals)),
            ]);
        }
        page.heading("Trend");
        page.add(Block::Table(table));
    }
}

pub fn useful_share(totals: &Totals) -> Option<f64> {
    let hours = &totals.gpu_hours;
    Some(hours.useful? / (hours.capacity - hours.unmeasured)).filter(|share| share.is_finite())
}

fn change(before: Option<f64>, now: Option<f64>) -> String {
    match before
        .zip(now)
        .filter(|&(before, _)| before > 0.0)
        .map(|(before, now)| (now / before - 1.0) * 100.0)
    {
        Some(change) if change.abs() < 0.05 => "0.0%".to_owned(),
        change => change.map(|change| format!("{change:+.1}%")).unwrap_or_default(),
    }
}

impl Previous {
    fn lay_out(&self, page: &mut Page, report: &Report, figures: &Figures, top: usize) {
        let (before, now) = (&self.fleet, &report.fleet.totals);
        let hours = report
            .window
            .as_ref()
            .zip(report.history.as_ref())
            .map_or(0.0, |(window, history)| window.hours * history.stored);
        // Months differ by up to three days.
        let are_alike = self.stored >= WHOLE_ENOUGH && hours >= 0.9 * self.window.hours;
        let is_indicative = before.indicative_gpu_hours + now.indicative_gpu_hours > 0.0;
        let money = |amount| starred(figures.cost(amount), is_indicative);
        let rate = |rate: Option<f64>| {
            rate.map_or(UNKNOWN.to_owned(), |rate| starred(figures.rate(rate), is_indicative))
        };
        let time = |hours: Option<f64>| hours.map_or(UNKNOWN.to_owned(), |hours| figures.hours(hours));
        let row = |name: &str,
                   [before, now]: [Option<f64>; 2],
                   show: &dyn Fn(Option<f64>) -> String,
                   compares: bool| {
            vec![
                name.to_owned(),
                show(before),
                show(now),
                if compares { change(before, now) } else { String::new() },
            ]
        };
        let both = |figure: fn(&Totals) -> Option<f64>| [before, now].map(figure);
        let mut table = Table::new(&["", "Before", "Now", "Change"], 1..4);
        table.rows = vec![
            row("Per useful hour", both(|totals| totals.cost_per_useful_gpu_hour), &rate, true),
            row("Cost", both(|totals| totals.cost), &money, are_alike),
            row("GPU-hours", both(|totals| Some(totals.gpu_hours.capacity)), &time, are_alike),
            row("Useful", both(|totals| totals.gpu_hours.useful), &time, are_alike),
            row(
                "Dormant or stuck",
                both(|totals| {
                    totals.gpu_hours.useful.map(|_| totals.gpu_hours.dormant + totals.gpu_hours.stuck)
                }),
                &time,
                are_alike,
            ),
            row("Unallocated", both(|totals| Some(totals.gpu_hours.unallocated)), &time, are_alike),
        ];
        table
            .rows
            .extend(self.energy_kwh.map(|_| {
                row("The cards' kWh", [self.energy_kwh, report.fleet.energy_kwh], &time, are_alike)
            }));
        let mut costs: BTreeMap<&str, [Option<f64>; 2]> =
            self.tenants.iter().map(|(name, totals)| (name.as_str(), [totals.cost, Some(0.0)])).collect();
        report
            .tenants
            .iter()
            .for_each(|tenant| costs.entry(&tenant.name).or_insert([Some(0.0); 2])[1] = tenant.totals.cost);
        let moved = |costs: &[Option<f64>; 2]| {
            costs[0].zip(costs[1]).map_or(0.0, |(before, now)| (now - before).abs())
        };
        let mut costs: Vec<_> =
            costs.into_iter().filter(|(_, costs)| are_alike && moved(costs) >= 0.005).collect();
        costs.sort_by(|a, b| moved(&b.1).total_cmp(&moved(&a.1)));
        table.rows.extend(
            costs
                .into_iter()
                .take(top.min(3))
                .map(|(name, costs)| row(&format!("Cost of {name}"), costs, &money, true)),
        );
        page.heading("Against the period before");
        let limit = match are_alike {
            true => String::new(),
            false if self.stored < WHOLE_ENOUGH => {
                format!(" The store has {} of it, so its sums are not compared.", percent(self.stored))
            }
            false => " This period is shorter so far, so sums are not compared.".to_owned(),
        };
        page.paragraph(format!("That was {}.{limit}", period(&self.window)));
        page.add(Block::Table(table));
    }
}
