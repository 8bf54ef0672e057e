//! What was paid for the fleet's GPUs before and after a fix.
//!
//! The unit is the GPU model and not the pool, because work and commitments move between the pools of a model. A cost
//! that only moves to another pool must not look like a saving.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Basis, Charge, Payment, View};
use gputhrift_levers::MonthScale;
use gputhrift_model::cause::Cause;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::time::{self, HOUR, Interval, IntervalSet, Millis};
use gputhrift_model::units::{GpuTime, Money, Rate};
use serde::{Deserialize, Serialize};

use super::MIN_DATA;

/// Stands for the model of a commitment or a billed node that matches no GPU. It is part of every comparison.
const OTHER_MODELS: &str = "";

/// One GPU model's figures for a month of 730 hours. The store keeps the names of the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelPayments {
    /// Rent, commitments and electricity.
    pub paid: f64,
    /// The part of `paid` that comes from an imported bill.
    pub billed: f64,
    pub unpriced_gpu_hours: f64,
    pub allocated_gpu_hours: f64,
    pub unallocated_gpu_hours: f64,
    /// The cost of the stranded hours.
    pub stranded: f64,
    /// The unallocated GPU-hours by cause. A sum of several models has neither this nor the next field.
    pub by_cause: BTreeMap<Cause, f64>,
    /// The highest price of a GPU-hour, without any commitment.
    pub highest_rate: f64,
}

/// The fleet's figures over some time. The store keeps the names of the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Payments {
    /// Only the hours that a bill covers were used. That bill may lack some of the GPUs.
    pub from_bill: bool,
    /// How much data the figures are scaled from.
    pub length: Millis,
    pub by_model: BTreeMap<String, ModelPayments>,
}

impl Payments {
    /// An empty set stands for all models.
    fn each<'a>(&'a self, models: &'a BTreeSet<String>) -> impl Iterator<Item = (&'a String, &'a ModelPayments)> {
        self.by_model.iter().filter(|(model, _)| models.is_empty() || *model == OTHER_MODELS || models.contains(*model))
    }

    pub fn of(&self, models: &BTreeSet<String>) -> ModelPayments {
        let mut sum = ModelPayments::default();
        for (_, own) in self.each(models) {
            sum.paid += own.paid;
            sum.billed += own.billed;
            sum.unpriced_gpu_hours += own.unpriced_gpu_hours;
            sum.allocated_gpu_hours += own.allocated_gpu_hours;
            sum.unallocated_gpu_hours += own.unallocated_gpu_hours;
            sum.stranded += own.stranded;
        }
        sum
    }

    /// The most that can have been saved because `later` has fewer unallocated hours with these causes.
    pub fn removed(&self, later: &Self, models: &BTreeSet<String>, causes: &[Cause]) -> f64 {
        let hours = |own: &ModelPayments| causes.iter().filter_map(|cause| own.by_cause.get(cause)).sum::<f64>();
        let fall = |(model, own): (&String, &ModelPayments)| {
            (hours(own) - later.by_model.get(model).map_or(0.0, hours)) * own.highest_rate
        };
        self.each(models).map(fall).sum::<f64>().max(0.0)
    }
}

#[derive(Clone, Copy, Default)]
struct Sums {
    paid: Money,
    billed: Money,
    unpriced: GpuTime,
    allocated: GpuTime,
    unallocated: GpuTime,
    stranded: Money,
    /// In the order of [`Cause::ALL`].
    by_cause: [GpuTime; Cause::ALL.len()],
    highest_rate: Rate,
}

/// The whole fleet's figures for each UTC hour, whatever the view's filter. It serves any number of comparisons.
pub struct PaymentHistory {
    first_hour: Millis,
    by_model: BTreeMap<String, Vec<Sums>>,
    /// The time that the data covers, and the part of it that an imported bill covers.
    covered: IntervalSet,
    billed: IntervalSet,
}

impl PaymentHistory {
    pub fn new(view: &View) -> Self {
        let ledger = view.ledger;
        let window = ledger.window.unwrap_or_default();
        let first_hour = time::floor(window.start, HOUR);
        let count = ((window.end - first_hour) / HOUR + 1) as usize;
        let position = |at: Millis| (((at - first_hour).max(0) / HOUR) as usize).min(count - 1);
        let models: BTreeSet<&str> = ledger.gpus().map(|record| record.model_name()).collect();
        let free_time = view.free_time();
        let mut by_model: BTreeMap<String, Vec<Sums>> = BTreeMap::new();
        let mut is_billed = vec![false; count];
        for (card, record) in ledger.cards.iter().enumerate() {
            let model = models.get(record.model_name()).copied().unwrap_or(OTHER_MODELS);
            let hours = by_model.entry(model.to_owned()).or_insert_with(|| vec![Sums::default(); count]);
            let mut add = |slot: Millis, time: GpuTime, charge: Option<Charge>, is_allocated: bool| {
                let sums = &mut hours[position(slot)];
                *if is_allocated { &mut sums.allocated } else { &mut sums.unallocated } += time;
                let Some(charge) = charge else { return sums.unpriced += time };
                sums.paid += payment(view, time, charge);
                sums.highest_rate = sums.highest_rate.max(charge.own_rate.unwrap_or(charge.rate));
                if charge.basis == Basis::Bill {
                    sums.billed += time * charge.rate;
                    is_billed[position(slot)] = true;
                }
            };
            for (hour, charge) in view.charged_hours(card) {
                add(hour.slot, hour.unallocated, charge, false);
            }
            for row in record.holdings.iter().flat_map(|holding| holding.hours.times()) {
                add(row.slot, row.held(), view.charge_at(card, row.slot), true);
            }
            for span in &free_time[card] {
                for hour in (time::floor(span.time.start, HOUR)..span.time.end).step_by(HOUR as usize) {
                    let part = span.time.intersect(Interval::new(hour, hour + HOUR)).unwrap_or_default();
                    let (sums, time) = (&mut hours[position(hour)], span.share.over(part.length()));
                    sums.by_cause[span.cause as usize] += time;
                    if span.cause == Cause::Stranded {
                        sums.stranded +=
                            time * view.charge_at(card, part.start).map(|one| one.rate).unwrap_or_default();
                    }
                }
            }
            if let Some(cause) = record.sole_cause() {
                for hour in &record.hours {
                    hours[position(hour.slot)].by_cause[cause as usize] += hour.unallocated;
                }
            }
        }
        let start = |number: usize| first_hour + number as Millis * HOUR;
        let hour = |number: usize| Interval::new(start(number), start(number + 1));
        let billed: IntervalSet = (0..count).filter(|&number| is_billed[number]).map(hour).collect();
        let shown = ledger.cards.iter().filter(|record| record.sole_cause() != Some(Cause::UnusedCommitment));
        let covered = MonthScale::with_pauses(&shown.flat_map(|record| record.present.iter()).collect());
        Self { first_hour, by_model, billed: MonthScale::with_pauses(&billed).intersection(&covered), covered }
    }

    /// Uses only the hours that a bill covers, if it covers a day. A bill comes late, and the configured prices of the
    /// days after it must not be compared with it. Returns `None` with less than a day of data.
    pub fn during(&self, time: Interval) -> Option<Payments> {
        let whole_hours = Interval::new(time::floor(time.start + HOUR - 1, HOUR), time::floor(time.end, HOUR));
        let within = |times: &IntervalSet| {
            Some(times.within(whole_hours).collect::<IntervalSet>()).filter(|times| times.length() >= MIN_DATA)
        };
        let billed = within(&self.billed);
        let from_bill = billed.is_some();
        let times = billed.or_else(|| within(&self.covered))?;
        let monthly = |observed: f64| observed * HOURS_PER_MONTH / time::hours(times.length());
        let of_model = |hours: &[Sums]| {
            let starts = (self.first_hour..).step_by(HOUR as usize);
            let mut sum = ModelPayments::default();
            for (_, own) in starts.zip(hours).filter(|&(start, _)| times.overlaps(Interval::new(start, start + HOUR))) {
                sum.paid += monthly(own.paid.amount());
                sum.billed += monthly(own.billed.amount());
                sum.unpriced_gpu_hours += monthly(own.unpriced.hours());
                sum.allocated_gpu_hours += monthly(own.allocated.hours());
                sum.unallocated_gpu_hours += monthly(own.unallocated.hours());
                sum.stranded += monthly(own.stranded.amount());
                sum.highest_rate = sum.highest_rate.max(own.highest_rate.amount());
                for (cause, time) in Cause::ALL.into_iter().zip(own.by_cause).filter(|(_, time)| *time > GpuTime::ZERO)
                {
                    *sum.by_cause.entry(cause).or_default() += monthly(time.hours());
                }
            }
            sum
        };
        let by_model = self.by_model.iter().map(|(model, hours)| (model.clone(), of_model(hours))).collect();
        Some(Payments { from_bill, length: times.length(), by_model })
    }
}

/// A purchase or a reservation is still paid for when its GPU leaves the fleet, unless a bill shows otherwise.
fn payment(view: &View, time: GpuTime, charge: Charge) -> Money {
    if charge.payment == Payment::Reserved && charge.basis != Basis::Bill {
        return Money::ZERO;
    }
    let purchase = view.owned(Some(charge)).map(|owned| owned.rate_at(0.0)).unwrap_or_default();
    time * charge.rate - time * purchase
}
