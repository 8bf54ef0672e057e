//! Builds the [`Watch`] of each device, from samples or from stored spans.

use gputhrift_model::catalog::GpuModel;
use gputhrift_model::signal::{Readings, Signal};
use gputhrift_model::telemetry::state_rule::{Appearance, SampleJudge};
use gputhrift_model::telemetry::{MigInstance, Sample, Series};
use gputhrift_model::time::{END_OF_TIME, Interval, IntervalSet, Millis, SECOND};

use super::frozen::{FROZEN_AFTER, steady_runs};
use super::holds::merged;
use super::segments::{ReportedSignals, ValidityRule};
use crate::rows::{CardRecord, State};
use crate::watch::Watch;

/// dcgm-exporter reads the GPUs this often, and serves the same values in between.
const COLLECTED_EVERY: Millis = 30 * SECOND;
/// Where only the free memory is reported, use is counted from this; only its growth matters.
const LARGEST_MEMORY_MIB: i32 = 1 << 20;

impl Watch {
    /// One for the GPU, or one for each of its instances.
    pub(super) fn of_card<'a>(
        series: &[Series],
        rule: ValidityRule,
        gauge: &dyn Fn(Option<&MigInstance>) -> SampleJudge<'a>,
        model: Option<&GpuModel>,
    ) -> Vec<Self> {
        let devices = || series.chunk_by(|a, b| a.instance == b.instance);
        let mut watches: Vec<Self> =
            devices().map(|device| Self::of(device, rule, &gauge(device[0].instance.as_ref()), model)).collect();
        // Power is the GPU's. Where no instance's work explains it, it could be any of theirs.
        let explained: IntervalSet =
            watches.iter().flat_map(|watch| watch.active.iter().chain(watch.spinning.iter())).collect();
        for (watch, device) in watches.iter_mut().zip(devices()).filter(|(watch, _)| watch.instance.is_some()) {
            let powered = Self::of(device, rule, &gauge(None), model).powered;
            let unexplained = powered.iter().flat_map(|time| explained.gaps_in(time).iter().collect::<Vec<_>>());
            // Counters and gauges are not read at the same instant.
            watch.powered = unexplained.filter(|time| time.length() > 2 * COLLECTED_EVERY).collect();
        }
        watches
    }

    /// `series` are all of one device.
    fn of(series: &[Series], rule: ValidityRule, gauge: &SampleJudge, model: Option<&GpuModel>) -> Self {
        let samples = merged(series);
        let labels = series.iter().filter_map(|series| {
            Some((series.owner?, Interval::new(series.samples.first()?.at, series.samples.last()?.at + 1)))
        });
        let mut watch = Self { instance: series[0].instance.clone(), labels: labels.collect(), ..Self::default() };
        let times: Vec<Millis> = samples.iter().map(|sample| sample.at).collect();
        let (segments, _) = rule.segments(&samples, &times, ReportedSignals::of(&samples));
        for segment in &segments {
            watch.add(segment.time, &segment.readings, gauge);
        }
        watch.size_memory(model);
        if watch.memory.is_empty() {
            let free = samples.iter().filter_map(|sample| Some((sample.at, sample.readings.get(Signal::MemoryFree)?)));
            for (at, free) in free {
                watch.note_memory(at, (LARGEST_MEMORY_MIB - free).max(0));
            }
        }
        let seen: Vec<Millis> =
            samples.iter().filter(|sample| gauge.activity(&sample.readings) >= 0).map(|sample| sample.at).collect();
        let overdue = |position: usize| rule.usual_interval(&seen, position) * 5 / 2;
        for (position, &at) in seen.iter().enumerate() {
            match seen.get(position + 1) {
                Some(&next) if next - at > overdue(position) => watch.unseen.push(Interval::new(at, next)),
                Some(_) => {}
                None => watch.unseen.push(Interval::new(at + overdue(position), END_OF_TIME)),
            }
        }
        watch.read_energy(&samples, gauge);
        if samples.last().is_some_and(|last| last.readings.raw(Signal::Energy) > 0) {
            watch.find_freezes(&samples, Signal::Energy, |_| true);
        } else {
            // A sensor that gives milliwatts should never stay constant, not even at a round value. No sensor should
            // read zero.
            let mut powers = samples.iter().filter_map(|sample| sample.readings.get(Signal::Power));
            let is_fine = powers.any(|milliwatts| milliwatts % 100 != 0);
            watch.find_freezes(&samples, Signal::Power, |milliwatts| is_fine || milliwatts == 0);
        }
        watch
    }

    fn add(&mut self, time: Interval, readings: &Readings, gauge: &SampleJudge) {
        let activity = gauge.activity(readings);
        let still = gauge.thresholds.still_activity;
        let others = [Signal::Tensor, Signal::Dram, Signal::Encoder, Signal::Decoder, Signal::SmActive]
            .map(|signal| readings.raw(signal));
        let stirs = others.into_iter().chain([gauge.signal(readings, Signal::MemoryCopy)]).any(|value| value >= still);
        let is_spinning = gauge.look(readings, activity) == Appearance::Spinning;
        let signs = [
            (&mut self.measured, activity >= 0),
            (&mut self.active, activity >= still && !is_spinning),
            (&mut self.spinning, is_spinning),
            (&mut self.stirring, activity < still && stirs),
            (&mut self.powered, activity < still && gauge.at_working_power(readings)),
            (&mut self.witnessed, gauge.memory_traffic(readings).max(gauge.signal(readings, Signal::Power)) >= 0),
        ];
        for (times, applies) in signs {
            if applies {
                times.push(time);
            }
        }
        if let Some(used) = readings.get(Signal::MemoryUsed) {
            self.note_memory(time.start, used);
            if let Some(free) = readings.get(Signal::MemoryFree) {
                self.memory_size_mib = self.memory_size_mib.max(used + free);
            }
        }
    }

    fn note_memory(&mut self, at: Millis, used: i32) {
        if self.memory.last().is_none_or(|&(_, before)| before != used) {
            self.memory.push((at, used));
        }
    }

    /// If the size of the memory is unknown, the peak use replaces it. That errs on the side of seeing growth.
    fn size_memory(&mut self, model: Option<&GpuModel>) {
        let of_profile = |instance: &MigInstance| instance.profile.split_once("gb")?.0.rsplit('.').next()?.parse().ok();
        let listed: Option<f64> = self.instance.as_ref().map_or(model.and_then(|model| model.memory_gb), of_profile);
        if self.memory_size_mib == 0 {
            let peak = || self.memory.iter().map(|&(_, used)| used).max().unwrap_or(0);
            self.memory_size_mib = listed.map_or_else(peak, |gb| (gb * 1024.0) as i32);
        }
    }

    /// The counter also knows what was drawn between two samples.
    fn read_energy(&mut self, samples: &[Sample], gauge: &SampleJudge) {
        let (mut from, mut powered) = (None, IntervalSet::default());
        let mut counted: Vec<&Sample> =
            samples.iter().filter(|sample| sample.readings.raw(Signal::Energy) >= 0).collect();
        counted.dedup_by_key(|sample| sample.readings.raw(Signal::Energy));
        for sample in counted {
            let earlier: &Sample = from.get_or_insert(sample);
            let time = Interval::new(earlier.at, sample.at);
            if time.length() >= 2 * COLLECTED_EVERY {
                let joules = (sample.readings.raw(Signal::Energy) - earlier.readings.raw(Signal::Energy)) & i32::MAX;
                let mut mean = sample.readings;
                let watts = f64::from(joules) * SECOND as f64 / time.length() as f64;
                mean.set(Signal::Power, Signal::Power.encode(watts).unwrap_or(Readings::MISSING));
                if gauge.at_working_power(&mean) && !self.active.overlaps(time) {
                    powered.push(time);
                }
                from = Some(sample);
            }
        }
        self.powered = self.powered.union(&powered);
    }

    fn find_freezes(&mut self, samples: &[Sample], signal: Signal, must_change: impl Fn(i32) -> bool) {
        let mut unseen: Vec<Interval> = self.unseen.iter().collect();
        for (time, value) in steady_runs(samples, signal) {
            if !must_change(value) {
                if time.length() >= FROZEN_AFTER {
                    self.steady_power.push(time);
                }
            } else if time.length() >= FROZEN_AFTER {
                self.frozen.push(time);
            } else if time.length() > 2 * COLLECTED_EVERY + 10 * SECOND {
                unseen.push(time);
            }
        }
        self.unseen = unseen.into_iter().collect();
    }
}

impl CardRecord {
    /// For a record from the store, which has only spans and their means, and not when memory grew.
    pub fn watch_by_spans(&mut self, still_activity: i32) {
        let mut devices: Vec<Option<&MigInstance>> =
            self.holdings.iter().map(|holding| holding.instance.as_deref()).collect();
        devices.sort();
        devices.dedup();
        let watch = |instance: Option<&MigInstance>| {
            let holdings = || self.holdings.iter().filter(|holding| holding.instance.as_deref() == instance);
            let during = |is_it: fn(State) -> bool| -> IntervalSet {
                holdings()
                    .flat_map(|holding| holding.spans.states())
                    .filter(|span| is_it(span.state))
                    .map(|span| span.interval)
                    .collect()
            };
            let measured = during(|state| state != State::Unmeasured);
            let spinning = during(|state| state == State::Stuck);
            let mut active = Vec::new();
            for holding in holdings() {
                let stills = holding
                    .spans
                    .stills()
                    .filter(|span| span.sums[1..3].iter().all(|&(sum, time)| sum <= time * i64::from(still_activity)));
                let resting: IntervalSet = stills.map(|span| span.interval).chain(spinning.iter()).collect();
                let spans = holding.spans.states().filter(|span| span.state != State::Unmeasured);
                for span in spans {
                    active.extend(resting.gaps_in(span.interval).iter());
                }
            }
            Watch {
                instance: instance.cloned(),
                witnessed: measured.clone(),
                measured,
                active: active.into_iter().collect(),
                spinning,
                ..Watch::default()
            }
        };
        self.watches = devices.into_iter().map(watch).map(Into::into).collect();
    }
}
