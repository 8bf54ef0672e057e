//! The parts of a page that compare a report with the period before it.

use std::collections::BTreeMap;

use gputhrift_model::words::percent;

use crate::document::Report;
use crate::figures::period;
use crate::figures::{Figures, UNKNOWN, starred};
use crate::history::{History, Point, Previous, useful_share};
use crate::page::{Block, Page, Table, capitalized};
use crate::totals::Totals;

/// Totals are compared only if the store has at least this fraction of the previous period.
pub(crate) const WHOLE_ENOUGH: f64 = 0.98;

impl History {
    pub(crate) fn lay_out(&self, page: &mut Page, report: &Report, figures: &Figures, top: usize) {
        if let Some(previous) = &self.previous {
            previous.lay_out(page, report, figures, top);
        }
        self.lay_out_trend(page, figures);
    }

    pub(crate) fn lay_out_trend(&self, page: &mut Page, figures: &Figures) {
        if self.trend.len() < 2 {
            return;
        }
        let mut table =
            Table::new(&[&capitalized(self.step), "Days", "GPU-hours", "Useful", "Cost", "Per useful hour"], 1..6);
        let highest = self.trend.iter().filter_map(|point| point.totals.cost_per_useful_gpu_hour).fold(0.0, f64::max);
        for Point { from, days, totals } in &self.trend {
            let star = |figure| starred(figure, totals.indicative_gpu_hours > 0.0);
            table.bars.push(0.0..totals.cost_per_useful_gpu_hour.map_or(0.0, |rate| rate / highest));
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

pub(crate) fn change(before: Option<f64>, now: Option<f64>) -> String {
    match before.zip(now).filter(|&(before, _)| before > 0.0).map(|(before, now)| (now / before - 1.0) * 100.0) {
        Some(change) if change.abs() < 0.05 => "0.0%".to_owned(),
        change => change.map(|change| format!("{change:+.1}%")).unwrap_or_default(),
    }
}

impl Previous {
    /// Whether totals can be compared, and not only rates and shares.
    pub(crate) fn is_comparable(&self, report: &Report) -> bool {
        let hours = report
            .window
            .as_ref()
            .zip(report.history.as_ref())
            .map_or(0.0, |(window, history)| window.hours * history.stored);
        // Months differ by up to three days.
        self.stored >= WHOLE_ENOUGH && hours >= 0.9 * self.window.hours
    }

    fn lay_out(&self, page: &mut Page, report: &Report, figures: &Figures, top: usize) {
        let (before, now) = (&self.fleet, &report.fleet.totals);
        let are_alike = self.is_comparable(report);
        let is_indicative = before.indicative_gpu_hours + now.indicative_gpu_hours > 0.0;
        let money = |amount| starred(figures.cost(amount), is_indicative);
        let rate =
            |rate: Option<f64>| rate.map_or(UNKNOWN.to_owned(), |rate| starred(figures.rate(rate), is_indicative));
        let time = |hours: Option<f64>| hours.map_or(UNKNOWN.to_owned(), |hours| figures.hours(hours));
        let row = |name: &str,
                   [before, now]: [Option<f64>; 2],
                   show: &dyn Fn(Option<f64>) -> String,
                   compares: bool| {
            vec![name.to_owned(), show(before), show(now), if compares { change(before, now) } else { String::new() }]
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
                both(|totals| totals.gpu_hours.useful.map(|_| totals.gpu_hours.dormant + totals.gpu_hours.stuck)),
                &time,
                are_alike,
            ),
            row("Unallocated", both(|totals| Some(totals.gpu_hours.unallocated)), &time, are_alike),
        ];
        if self.energy_kwh.is_some() {
            table.rows.push(row("GPU energy (kWh)", [self.energy_kwh, report.fleet.energy_kwh], &time, are_alike));
        }
        let mut costs: BTreeMap<&str, [Option<f64>; 2]> =
            self.tenants.iter().map(|(name, totals)| (name.as_str(), [totals.cost, Some(0.0)])).collect();
        for tenant in &report.tenants {
            costs.entry(&tenant.name).or_insert([Some(0.0); 2])[1] = tenant.totals.cost;
        }
        let moved = |costs: &[Option<f64>; 2]| costs[0].zip(costs[1]).map_or(0.0, |(before, now)| (now - before).abs());
        let mut costs: Vec<_> = costs.into_iter().filter(|(_, costs)| are_alike && moved(costs) >= 0.005).collect();
        costs.sort_by(|a, b| moved(&b.1).total_cmp(&moved(&a.1)));
        table.rows.extend(
            costs
                .into_iter()
                .take(top.min(3))
                .map(|(name, costs)| row(&format!("Cost of {name}"), costs, &money, true)),
        );
        page.heading("Compared with the previous period");
        let limit = if are_alike {
            String::new()
        } else if self.stored < WHOLE_ENOUGH {
            format!(" The store has only {} of that period, so totals are not compared.", percent(self.stored))
        } else {
            " The current period is shorter so far, so totals are not compared.".to_owned()
        };
        page.paragraph(format!("The previous period was {}.{limit}", period(&self.window)));
        page.add(Block::Table(table));
    }
}
