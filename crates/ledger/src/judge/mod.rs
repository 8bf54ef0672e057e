//! Turns one GPU's samples into ledger rows: who held the GPU, in which state, and at what power.

mod frozen;
mod holds;
mod meter;
mod recorder;
mod segments;
mod states;
mod watch;

use std::collections::BTreeMap;

use gputhrift_model::catalog::{Catalog, GpuModel, mig_share};
use gputhrift_model::roster::Roster;
use gputhrift_model::settings::Thresholds;
use gputhrift_model::telemetry::state_rule::{PowerRating, SampleJudge};
use gputhrift_model::telemetry::{Card, MigInstance, Series};
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;

use self::holds::{Hold, Track};
use self::recorder::Recorder;
use self::segments::ValidityRule;
use crate::calendar::Calendar;
use crate::join::CardPlan;
use crate::packer::Packer;
use crate::rows::{CardRecord, Holding, Listing};
use crate::shares::{self, Claimant, Timeline};
use crate::watch::Watch;
pub use segments::cadence;

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub thresholds: &'a Thresholds,
    pub catalog: &'a Catalog,
    pub calendar: &'a Calendar,
    /// Only time inside is recorded. Samples outside still inform the verdicts near its edges.
    pub bounds: Interval,
    /// Whether any input names an owner. If none does, an inactive GPU is not known to be unallocated.
    pub names_owners: bool,
    /// The sampling interval to assume for a GPU that has only one sample.
    pub fleet_cadence: Option<Millis>,
    pub roster: &'a Roster,
    /// Cuts spans at every slot and at the bounds, as a [`crate::LedgerChunk`] needs them.
    pub cuts_spans: bool,
    /// Also records a [`Watch`] of each device.
    pub watches: bool,
    /// Takes each record that is made.
    pub packer: Option<&'a Packer>,
}

impl Judge<'_> {
    /// When all devices of a GPU were dormant.
    pub fn dormant_times(&self, card: &Card, series: &[Series]) -> IntervalSet {
        let rule = self.validity(cadence(series));
        let series = holds::with_totals(&frozen::without(series, &frozen::repeats(series)));
        let (mut still, mut stirring) = (IntervalSet::default(), IntervalSet::default());
        for total in series.iter().filter(|series| series.owner.is_none()) {
            let gauge = self.gauge(self.catalog.find(&card.model).model(), total.instance.as_ref());
            let [own_still, own_stirring] = Track::new(total, rule).still_and_stirring(&gauge);
            still = still.union(&own_still);
            stirring = stirring.union(&own_stirring);
        }
        let still = stirring.gaps_in(still.hull().unwrap_or_default()).intersection(&still);
        still.iter().filter(|time| time.length() >= self.thresholds.dormant_after).collect()
    }

    fn validity(&self, cadence: Option<Millis>) -> ValidityRule {
        ValidityRule {
            longest_gap: self.thresholds.sample_gap,
            lone_sample: cadence.or(self.fleet_cadence).unwrap_or(0),
        }
    }

    fn gauge(&self, model: Option<&GpuModel>, instance: Option<&MigInstance>) -> SampleJudge<'_> {
        SampleJudge::new(self.thresholds, instance.is_some(), PowerRating::of(model, self.catalog))
    }

    /// `guests` has the series of the plan's guest GPUs, in their order.
    pub fn card(&self, card: &Card, series: &[Series], plan: &CardPlan, guests: &[Vec<Series>]) -> CardRecord {
        let model = self.catalog.find(&card.model).model();
        let cadence = cadence(series);
        let repeats = frozen::repeats(series);
        let mut record = if repeats.is_empty() {
            self.record(card, series, cadence, plan, guests)
        } else {
            self.record(card, &frozen::without(series, &repeats), cadence, plan, guests)
        };
        record.frozen = repeats.within(self.bounds).collect();
        // Reclaim has its own, stricter test for a frozen exporter.
        if self.watches {
            let watches =
                Watch::of_card(series, self.validity(cadence), &|instance| self.gauge(model, instance), model);
            record.watches = watches.into_iter().map(Into::into).collect();
        }
        if let Some(packer) = self.packer {
            packer.pack(&mut record);
        }
        record
    }

    fn record(
        &self,
        card: &Card,
        series: &[Series],
        cadence: Option<Millis>,
        plan: &CardPlan,
        guests: &[Vec<Series>],
    ) -> CardRecord {
        let model = self.catalog.find(&card.model).model();
        let size = self.catalog.vgpu(&card.model).map_or(Share::WHOLE, |(_, part, whole)| Share::of(part, whole));
        let limit_w = model.and_then(|model| model.power_limit_w);
        let rule = self.validity(cadence);
        let gauge = |instance: Option<&MigInstance>| self.gauge(model, instance);

        let is_scheduled = !plan.bookings.is_empty() || !plan.superseded.is_empty();
        let with_totals = is_scheduled.then(|| holds::with_totals(series));
        let tracks: Vec<Track> =
            with_totals.as_deref().unwrap_or(series).iter().map(|series| Track::new(series, rule)).collect();
        let guests: Vec<Series> =
            guests.iter().map(|series| Series { samples: holds::merged(series), ..Series::default() }).collect();
        let guests: Vec<Track> = guests.iter().map(|series| Track::new(series, rule)).collect();
        let found = holds::find(&tracks, plan, self.names_owners, self.thresholds.sample_gap, &gauge);

        let device_share =
            |hold: &Hold| hold.instance.and_then(|instance| mig_share(model, &instance.profile)).unwrap_or(size);
        // All of a GPU's room is a vGPU's size, so a booking is a part of that.
        let part =
            |share: Share| if size == Share::WHOLE { share } else { size.part(share.0.into(), Share::WHOLE.0.into()) };
        let booked = plan
            .bookings
            .iter()
            .map(|booking| booking.shares.iter().map(|&(time, share)| (time, part(share))).collect());
        let labelled = divided(&found.holds, &device_share, plan);
        let no_series = Series::default();
        let stills = plan.dormant.iter().map(|(&number, times)| (number, Track::still(&no_series, rule, times)));
        let stills: BTreeMap<usize, Track> = stills.collect();
        let guest_tracks: BTreeMap<&usize, &Track> = plan.guests.keys().zip(&guests).collect();
        let scheduled = plan.bookings.iter().enumerate().map(|(number, booking)| {
            Hold::booked(booking, &tracks, guest_tracks.get(&number).copied().or(stills.get(&number)))
        });
        let record = |(hold, shares): (Hold, Timeline)| {
            if let Some(known) = self.known_holding(&hold, &shares) {
                return Some(known.clone());
            }
            let gauge = gauge(hold.instance);
            self.holding(hold, shares, &gauge)
        };
        let mut holdings = Vec::with_capacity(found.holds.len() + plan.bookings.len());
        holdings.extend(found.holds.into_iter().zip(labelled).chain(scheduled.zip(booked)).filter_map(record));
        let beside = divided(&found.beside, &device_share, &CardPlan::default());

        let reporting: IntervalSet = tracks.iter().flat_map(|track| track.reporting.iter()).collect();
        let present = presence(&tracks, &reporting, plan, &holdings).within(self.bounds).collect();
        let mut meter = meter::PowerMeter::new(self.calendar, &present, &reporting);
        let signals = tracks.iter().fold(0, |mask, track| mask | track.signals.ever);
        meter.read_power(series, signals, rule, limit_w);
        let measured = tracks.iter().chain(&guests).flat_map(|track| {
            let times = track.measured(&gauge(track.series.instance.as_ref()));
            times.within(self.bounds).collect::<Vec<_>>()
        });
        let mut instances: Vec<MigInstance> = series.iter().filter_map(|series| series.instance.clone()).collect();
        instances.dedup();
        CardRecord {
            card: card.clone(),
            model: model.cloned().map(Into::into),
            listing: plan.listing,
            size,
            instances,
            has_owner: !plan.bookings.is_empty() || series.iter().any(|series| series.owner.is_some()),
            cadence,
            measured: measured.collect(),
            present,
            hours: meter.finish(&holdings, plan.listing == Listing::Implied, size),
            holdings,
            beside: found.beside.into_iter().zip(beside).filter_map(record).collect(),
            ..CardRecord::default()
        }
    }

    /// Without telemetry, the GPUs of a run mostly have equal holdings, so one is made for all of them.
    fn known_holding(&self, hold: &Hold, shares: &Timeline) -> Option<&Holding> {
        let known = self.packer?.unmeasured(hold.run?).filter(|_| hold.has_no_readings())?;
        let &[(time, share)] = &shares[..] else { return None };
        let is_same = (known.owner, known.attribution, known.held) == (hold.owner, hold.attribution, time)
            && known.instance.as_deref() == hold.instance
            && known.shares[..] == [(time.intersect(self.bounds)?, share)]
            && !known.hours.totals().has_activity;
        is_same.then_some(known)
    }

    fn holding(&self, mut hold: Hold, shares: Timeline, gauge: &SampleJudge) -> Option<Holding> {
        // A label gets no share while the scheduler has given the whole GPU to others.
        hold.times = shares.iter().map(|&(time, _)| time).collect();
        hold.times.within(self.bounds).next()?;
        let mut recorder = Recorder::new(&hold, shares, self.calendar, self.bounds, self.cuts_spans)?;
        let mut suspended = hold.run.map_or(0, |run| self.roster.runs[run].record.suspended);
        for part in hold.times.iter() {
            let tiles = hold.tiles(part);
            let mut verdicts = states::judge(&tiles, gauge);
            if suspended > 0 {
                suspended = states::spare_suspension(&mut verdicts, &tiles, suspended);
            }
            recorder.add(&tiles, &verdicts, gauge);
        }
        Some(Holding::new(hold.owner, hold.run, recorder.finish()))
    }
}

/// A GPU's time in the fleet. Silences count as part of it, unless a scheduler says when its node existed.
fn presence(tracks: &[Track], reporting: &IntervalSet, plan: &CardPlan, holdings: &[Holding]) -> IntervalSet {
    // A series that appears only between jobs has hours between its samples, and must not outlast the GPU's latest.
    let latest = tracks.iter().max_by_key(|track| {
        (track.series.samples.last().map(|sample| sample.at), track.reporting.hull().map(|time| time.end))
    });
    let end = latest.and_then(|track| track.reporting.hull()).map_or(Millis::MAX, |time| time.end);
    let held = holdings.iter().flat_map(|holding| &holding.shares).map(|&(time, _)| time);
    let known =
        reporting.within(Interval::new(Millis::MIN, end)).chain(plan.present.iter().flat_map(IntervalSet::iter));
    if plan.listing == Listing::Scheduler {
        return known.chain(held).collect();
    }
    known.chain(holdings.iter().map(|holding| holding.held)).reduce(Interval::hull).into_iter().collect()
}

fn divided(holds: &[Hold], device_share: &impl Fn(&Hold) -> Share, plan: &CardPlan) -> Vec<Timeline> {
    if holds.is_empty() {
        return Vec::new();
    }
    let taken = shares::sum(plan.bookings.iter().map(|booking| &booking.shares));
    let devices = holds.chunk_by(|a, b| a.instance == b.instance).enumerate();
    let claimants =
        devices.flat_map(|(device, holds)| holds.iter().map(move |hold| (device, hold))).map(|(device, hold)| {
            let share = device_share(hold);
            let replicas = plan.replicas_at(hold.times.hull().unwrap_or_default().start);
            // Work without an owner is no replica, and may use all of the device.
            let most = if hold.owner.is_some() { share.part(1, replicas.max(1).into()) } else { share };
            Claimant { times: &hold.times, device, share, most }
        });
    shares::divide(&claimants.collect::<Vec<_>>(), &taken)
}
