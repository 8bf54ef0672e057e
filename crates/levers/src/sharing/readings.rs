//! Sums up the activity and memory of one workload's holdings.

use gputhrift_ledger::Holding;
use gputhrift_model::catalog::{GpuModel, mig_share};
use gputhrift_model::plan::GpuType;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::units::Share;
use gputhrift_sharing::history::GRAIN;

#[derive(Default)]
pub struct UsageReadings {
    /// Each level of activity, as a part of the card, with its time.
    levels: Vec<(f64, f64)>,
    still: f64,
    pub peak_gib: Option<f64>,
    /// GiB × time, and the time.
    pub memory: (f64, f64),
    pub device_gib: f64,
    pub kv_cache_peak: Option<f64>,
}

impl UsageReadings {
    /// An instance's activity is of itself, and a shared card's figures are divided by the holders' shares.
    pub fn add(&mut self, holding: &Holding, (card, model): &(GpuType, GpuModel), start: Millis, activity: &mut [f32]) {
        let profile = holding.instance.as_ref().and_then(|instance| card.profile(&instance.profile));
        let of_device = holding
            .instance
            .as_ref()
            .and_then(|one| mig_share(Some(model), &one.profile))
            .unwrap_or(Share::WHOLE)
            .cards();
        let sms = profile.map_or(of_device, |profile| f64::from(profile.sms) / f64::from(card.sms));
        let device_gib = profile.map_or(card.memory_gib * of_device, |profile| profile.memory_gib);
        let largest_share = holding.shares.iter().map(|(_, share)| share.cards()).fold(0.0, f64::max);
        self.device_gib = self.device_gib.max(device_gib * (largest_share / of_device).min(1.0));
        for row in holding.hours.with_readings() {
            let own = (row.share.cards() / of_device).min(1.0);
            let signal = |signal: Signal| Some(row.signals[signal]).filter(|summary| summary.time > 0);
            let sources = [Signal::Utilization, Signal::Engine, Signal::Encoder, Signal::Decoder];
            let highest =
                sources.into_iter().filter_map(signal).map(|summary| f64::from(summary.max) / 1e6).fold(0.0, f64::max);
            // Only the tenth is recorded, so its upper edge is taken, unless the hour never got that high.
            for (tenth, &time) in (1..).zip(&row.activity_histogram).filter(|(_, time)| **time > 0) {
                let level = (f64::from(tenth) / 10.0).min(highest) * sms * own;
                match self.levels.iter_mut().rev().take(16).find(|known| known.0 == level) {
                    Some(known) => known.1 += f64::from(time),
                    None => self.levels.push((level, time.into())),
                }
            }
            if let Some(memory) = signal(Signal::MemoryUsed) {
                self.peak_gib = Some(self.peak_gib.unwrap_or(0.0).max(f64::from(memory.max) / 1024.0 * own));
                self.memory =
                    (self.memory.0 + memory.sum as f64 / 1024.0 * own, self.memory.1 + f64::from(memory.time));
            }
            let first = (row.slot.div_euclid(HOUR) * HOUR).div_euclid(GRAIN) - start.div_euclid(GRAIN);
            for (grain, part) in (first..).zip(row.five_minutes).filter(|(_, part)| part.time > 0) {
                let Some(mean) = usize::try_from(grain).ok().and_then(|grain| activity.get_mut(grain)) else {
                    continue;
                };
                *mean = mean.max((f64::from(part.sum) / 1e4 / f64::from(part.time) * sms * own) as f32);
            }
        }
        let held = holding.shares.iter().map(|&(time, _)| time).reduce(Interval::hull).unwrap_or_default();
        self.still += holding
            .spans
            .stills()
            .filter_map(|span| span.interval.intersect(held))
            .map(Interval::length)
            .sum::<Millis>() as f64;
    }

    /// That percentile of its activity outside stillness, and the part of the time that this is.
    pub fn while_active(mut self, percentile: f64) -> Option<(f64, f64)> {
        let measured: f64 = self.levels.iter().map(|(_, time)| time).sum();
        let active = (measured - self.still).max(0.0);
        self.levels.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut above = 0.0;
        let reached = self.levels.iter().find(|(_, time)| {
            above += time;
            above > active * (1.0 - percentile) || above >= measured
        });
        reached.map(|&(level, _)| (level, active / measured))
    }
}
