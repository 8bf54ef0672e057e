//! The GPU's own rows: its time in the fleet, and its energy, read once however many series repeat it.

use gputhrift_model::signal::{Signal, SignalMask};
use gputhrift_model::telemetry::Series;
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;

use super::holds::by_start;
use super::segments::ValidityRule;
use crate::calendar::Calendar;
use crate::hourly::{CardHour, Rows};
use crate::rows::Holding;

/// A counter that rises faster than this, in microjoules per millisecond, was reset or is broken.
const HIGHEST_DRAW_MW: u64 = 2_500_000;

pub struct PowerMeter {
    hours: Vec<CardHour>,
    /// The GPU's time in the fleet within each of those slots.
    times: Vec<Interval>,
}

impl PowerMeter {
    pub fn new(calendar: &Calendar, present: &IntervalSet, reporting: &IntervalSet) -> Self {
        let slots: Vec<(Millis, Interval)> = present.iter().flat_map(|time| calendar.cut(time)).collect();
        let mut meter = Self { hours: Vec::with_capacity(slots.len()), times: Vec::with_capacity(slots.len()) };
        for parts in slots.chunk_by(|a, b| a.0 == b.0) {
            let mut hour = CardHour { slot: parts[0].0, ..CardHour::default() };
            for &(_, time) in parts {
                hour.present += time.length() as u32;
                hour.reporting += reporting.within(time).map(Interval::length).sum::<Millis>() as u32;
            }
            meter.hours.push(hour);
            meter.times.push(parts[0].1.hull(parts[parts.len() - 1].1));
        }
        meter
    }

    /// `signals` is the mask of the signals that any series reports.
    pub fn read_power(
        &mut self,
        series: &[Series],
        signals: SignalMask,
        rule: ValidityRule,
        catalog_limit_w: Option<f64>,
    ) {
        let with = |signal: Signal| if signals & signal.bit() == 0 { &[] } else { series };
        self.read_limit(with(Signal::PowerLimit), catalog_limit_w.map(|watts| (watts * 1e3) as i32));
        let (times, power) = card_wide(with(Signal::Power), Signal::Power);
        if times.is_empty() {
            return self.read_counter(with(Signal::Energy));
        }
        let draws = times.iter().zip(rule.ends(&times)).zip(power);
        let draws = draws.map(|((&start, end), milliwatts)| (Interval::new(start, end), milliwatts as u64));
        self.add(&draws.collect::<Vec<_>>());
    }

    /// Each slot takes the last limit reported by its end.
    fn read_limit(&mut self, series: &[Series], catalog_mw: Option<i32>) {
        let (times, limits) = card_wide(series, Signal::PowerLimit);
        for (hour, time) in self.hours.iter_mut().zip(&self.times) {
            hour.power_limit_mw = limits[..times.partition_point(|&at| at < time.end)].last().copied().or(catalog_mw);
        }
    }

    fn read_counter(&mut self, series: &[Series]) {
        let (times, joules) = card_wide(series, Signal::Energy);
        let draws = times.windows(2).zip(joules.windows(2)).map(|(times, joules)| {
            let time = Interval::new(times[0], times[1]);
            let risen = (joules[1].wrapping_sub(joules[0]) & i32::MAX) as u64;
            (time, risen * 1_000_000 / time.length() as u64)
        });
        self.add(&draws.filter(|&(_, milliwatts)| milliwatts <= HIGHEST_DRAW_MW).collect::<Vec<_>>());
    }

    /// Adds draws that come in time order.
    fn add(&mut self, mut draws: &[(Interval, u64)]) {
        for (hour, slot) in self.hours.iter_mut().zip(&self.times) {
            draws = &draws[draws.iter().take_while(|(time, _)| time.end <= slot.start).count()..];
            let (mut metered, mut microjoules) = (0, 0);
            for &(time, milliwatts) in draws.iter().take_while(|(time, _)| time.start < slot.end) {
                let length = (time.end.min(slot.end) - time.start.max(slot.start)) as u32;
                metered += length;
                microjoules += milliwatts * u64::from(length);
                if let Some(limit) = hour.power_limit_mw {
                    let tenth = milliwatts as u32 * 10 / limit.max(1) as u32;
                    hour.power_histogram[tenth.min(9) as usize] += length;
                }
            }
            (hour.metered, hour.microjoules) = (metered, microjoules);
        }
    }

    /// An implied GPU exists only as far as it is held, so none of it is unallocated.
    pub fn finish(mut self, holdings: &[Holding], is_implied: bool, size: Share) -> Rows<CardHour> {
        if is_implied {
            return self.hours.into();
        }
        for hour in &mut self.hours {
            hour.unallocated = size.over(hour.present.into());
        }
        for holding in holdings {
            let Some((first, _)) = holding.hours.slots() else { continue };
            let mut position = self.hours.partition_point(|hour| hour.slot < first);
            for row in holding.hours.times() {
                position += self.hours[position..].iter().take_while(|hour| hour.slot < row.slot).count();
                self.hours[position].unallocated = self.hours[position].unallocated - row.held();
            }
        }
        self.hours.into()
    }
}

/// One signal across all of a GPU's series, with one value per instant.
fn card_wide(series: &[Series], signal: Signal) -> (Vec<Millis>, Vec<i32>) {
    let most = series.iter().map(|series| series.samples.len()).sum();
    let (mut times, mut values) = (Vec::with_capacity(most), Vec::with_capacity(most));
    for samples in by_start(series) {
        for sample in samples.iter().filter(|sample| sample.readings.raw(signal) >= 0) {
            times.push(sample.at);
            values.push(sample.readings.raw(signal));
        }
    }
    if times.is_sorted_by(|a, b| a < b) {
        return (times, values);
    }
    let mut points: Vec<(Millis, i32)> = times.into_iter().zip(values).collect();
    points.sort_by_key(|&(at, _)| at);
    points.dedup_by(|later, kept| {
        let same = later.0 == kept.0;
        if same {
            kept.1 = kept.1.max(later.1);
        }
        same
    });
    points.into_iter().unzip()
}
