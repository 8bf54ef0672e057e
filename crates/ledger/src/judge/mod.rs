//! From one card's samples to its rows: how long samples stand, who held what, in which state, at what power.

mod holds;
mod meter;
mod recorder;
mod standing;
mod states;
mod watch;

use gputhrift_model::catalog::{Catalog, mig_share};
use gputhrift_model::roster::Roster;
use gputhrift_model::settings::Thresholds;
use gputhrift_model::telemetry::{Card, MigInstance, Series};
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;

pub use standing::cadence;
pub use watch::Watch;

use self::holds::{Hold, Track};
use self::recorder::Recorder;
use self::standing::StandingRule;
use self::states::Gauge;
use crate::calendar::Calendar;
use crate::join::CardPlan;
use crate::rows::{CardRecord, Holding, Listing};
use crate::shares::{self, Claimant, Timeline};

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub thresholds: &'a Thresholds,
    pub catalog: &'a Catalog,
    pub calendar: &'a Calendar,
    /// Only time inside is recorded. Samples outside still inform the verdicts near its edges.
    pub bounds: Interval,
    /// Whether any input names an owner. If none does, a still card is not known to be free.
    pub names_owners: bool,
    /// For cards with a single sample.
    pub fleet_cadence: Option<Millis>,
    pub roster: &'a Roster,
    /// Cuts spans at every slot and at the bounds, as an [`crate::Excerpt`] needs them.
    pub cuts_spans: bool,
    /// Also records a [`Watch`] of each device.
    pub watches: bool,
}

impl Judge<'_> {
    /// `guests` has the series of the guest cards that the plan's bookings name, in their order.
    pub fn card(
        &self,
        card: &Card,
        series: &[Series],
        plan: &CardPlan,
        guests: &[Vec<Series>],
    ) -> CardRecord {
        let model = self.catalog.find(&card.model).model();
        let size =
            self.catalog.vgpu(&card.model).map_or(Share::WHOLE, |(_, part, whole)| Share::of(part, whole));
        let limit_w = model.and_then(|model| model.power_limit_w);
        let own_cadence = cadence(series);
        let rule = StandingRule {
            longest_gap: self.thresholds.sample_gap,
            lone_sample: own_cadence.or(self.fleet_cadence).unwrap_or(0),
        };
        // With no limit known, only a draw that is high for any card counts as working power.
        let judged_limit_w = limit_w.unwrap_or_else(|| self.catalog.highest_power_limit_w());
        let gauge =
            |instance: Option<&MigInstance>| Gauge::new(self.thresholds, instance.is_some(), judged_limit_w);

        let is_scheduled = !plan.bookings.is_empty() || !plan.superseded.is_empty();
        let with_totals = is_scheduled.then(|| holds::with_totals(series));
        let tracks: Vec<Track> =
            with_totals.as_deref().unwrap_or(series).iter().map(|series| Track::new(series, rule)).collect();
        let guests: Vec<Series> = guests
            .iter()
            .map(|series| Series { samples: holds::merged(series), ..Series::default() })
            .collect();
        let guests: Vec<Track> = guests.iter().map(|series| Track::new(series, rule)).collect();
        let found = holds::find(&tracks, plan, self.names_owners, self.thresholds.sample_gap, &gauge);

        let device_share = |hold: &Hold| {
            hold.instance.and_then(|instance| mig_share(model, &instance.profile)).unwrap_or(size)
        };
        // All of a card's room is a vGPU's size, so a booking is a part of that.
        let booked: Vec<Timeline> = plan
            .bookings
            .iter()
            .map(|booking| {
                booking
                    .shares
                    .iter()
                    .map(|&(time, share)| (time, size.part(share.0.into(), Share::WHOLE.0.into())))
                    .collect()
            })
            .collect();
        let taken = shares::sum(plan.bookings.iter().map(|booking| &booking.shares));
        let labelled = divided(&found.holds, &device_share, plan.replicas, &taken);
        let mut guest_tracks = guests.iter();
        let scheduled = plan
            .bookings
            .iter()
            .map(|booking| Hold::booked(booking, &tracks, booking.guest.and_then(|_| guest_tracks.next())));
        let record = |(hold, shares): (Hold, Timeline)| {
            let gauge = gauge(hold.instance);
            self.holding(hold, shares, &gauge)
        };
        let holdings: Vec<Holding> =
            found.holds.into_iter().zip(labelled).chain(scheduled.zip(booked)).filter_map(record).collect();
        let beside = divided(&found.beside, &device_share, 0, &[]);

        let reporting: IntervalSet = tracks.iter().flat_map(|track| track.reporting.iter()).collect();
        // A series that appears only between jobs has hours between its samples, and must not outlast the card's latest.
        let latest = tracks.iter().max_by_key(|track| {
            (track.series.samples.last().map(|sample| sample.at), track.reporting.hull().map(|time| time.end))
        });
        let reported = reporting
            .hull()
            .zip(latest.and_then(|track| track.reporting.hull()))
            .map(|(all, latest)| Interval::new(all.start, latest.end));
        let known = reported
            .or(reporting.hull())
            .into_iter()
            .chain(plan.present)
            .chain(holdings.iter().map(|holding| holding.held));
        let present = known.reduce(Interval::hull).and_then(|hull| hull.intersect(self.bounds));
        let mut meter = meter::Meter::new(self.calendar, present, &reporting);
        let signals = tracks.iter().fold(0, |mask, track| mask | track.signals.ever);
        meter.read_power(series, signals, rule, limit_w);
        let measured = tracks.iter().chain(&guests).flat_map(|track| {
            let times = track.measured(&gauge(track.series.instance.as_ref()));
            times.within(self.bounds).collect::<Vec<_>>()
        });
        let mut instances: Vec<MigInstance> =
            series.iter().filter_map(|series| series.instance.clone()).collect();
        instances.dedup();
        let watches = if self.watches { Watch::of_card(series, rule, &gauge, model) } else { Vec::new() };
        CardRecord {
            watches: watches.into_iter().map(Into::into).collect(),
            card: card.clone(),
            model: model.cloned().map(Into::into),
            listing: plan.listing,
            size,
            instances,
            has_owner: !plan.bookings.is_empty() || series.iter().any(|series| series.owner.is_some()),
            cadence: own_cadence,
            measured: measured.collect(),
            present: present.into_iter().collect(),
            hours: meter.finish(&holdings, plan.listing == Listing::Implied, size),
            holdings,
            beside: found.beside.into_iter().zip(beside).filter_map(record).collect(),
        }
    }

    fn holding(&self, mut hold: Hold, shares: Timeline, gauge: &Gauge) -> Option<Holding> {
        // A label gets no share while the scheduler has given the whole card to others.
        hold.times = shares.iter().map(|&(time, _)| time).collect();
        hold.times.within(self.bounds).next()?;
        let mut recorder = Recorder::new(&hold, shares, self)?;
        let mut suspended = hold.run.map_or(0, |run| self.roster.runs[run].record.suspended);
        for part in hold.times.iter() {
            let tiles = hold.tiles(part);
            let mut verdicts = states::judge(&tiles, gauge);
            if suspended > 0 {
                suspended = states::spare_suspension(&mut verdicts, &tiles, suspended);
            }
            recorder.add(&tiles, &verdicts, gauge);
        }
        Some(recorder.finish())
    }
}

fn divided(
    holds: &[Hold],
    device_share: &impl Fn(&Hold) -> Share,
    replicas: u32,
    taken: &[(Interval, Share)],
) -> Vec<Timeline> {
    let devices = holds.chunk_by(|a, b| a.instance == b.instance).enumerate();
    let claimants = devices.flat_map(|(device, holds)| holds.iter().map(move |hold| (device, hold))).map(
        |(device, hold)| {
            let share = device_share(hold);
            // Work without an owner is no replica, and may use all of the device.
            let most = if hold.owner.is_some() { share.part(1, replicas.max(1).into()) } else { share };
            Claimant { times: &hold.times, device, share, most }
        },
    );
    shares::divide(&claimants.collect::<Vec<_>>(), taken)
}
