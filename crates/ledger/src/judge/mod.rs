//! From one card's samples to its rows: how long samples stand, who held what, in which state, at what power.

mod holds;
mod meter;
mod recorder;
mod shares;
mod standing;
mod states;

use gputhrift_model::catalog::{Catalog, mig_share};
use gputhrift_model::settings::Thresholds;
use gputhrift_model::telemetry::{Card, MigInstance, Series};
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;

pub use standing::cadence;

use self::holds::{Hold, Track};
use self::recorder::Recorder;
use self::standing::{Segment, StandingRule};
use self::states::Gauge;
use crate::calendar::Calendar;
use crate::rows::{CardRecord, Holding};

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
}

impl Judge<'_> {
    /// Returns the card's record, and its time in the fleet within the bounds.
    pub fn card(&self, card: &Card, series: &[Series]) -> (CardRecord, Option<Interval>) {
        let model = self.catalog.find(&card.model).model();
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

        let tracks: Vec<Track> = series.iter().map(|series| Track::new(series, rule)).collect();
        let holds = holds::find(&tracks, self.names_owners, self.thresholds.sample_gap, &gauge);
        let device_share = |hold: &Hold| {
            hold.instance().and_then(|instance| mig_share(model, &instance.profile)).unwrap_or(Share::WHOLE)
        };
        let shares = shares::divide(&holds, &device_share);
        let holdings: Vec<Holding> = holds
            .iter()
            .zip(shares)
            .filter_map(|(hold, shares)| self.holding(hold, shares, &gauge(hold.instance())))
            .collect();

        let reporting: IntervalSet = tracks.iter().flat_map(|track| track.reporting.iter()).collect();
        let present = reporting.hull().and_then(|hull| hull.intersect(self.bounds));
        let mut meter = meter::Meter::new(self.calendar, present, &reporting);
        meter.read_power(series, rule, limit_w);
        let measured = tracks.iter().flat_map(|track| {
            let times =
                track.times_when(|readings| gauge(track.series.instance.as_ref()).activity(readings) >= 0);
            times.within(self.bounds).collect::<Vec<_>>()
        });
        let mut instances: Vec<MigInstance> =
            series.iter().filter_map(|series| series.instance.clone()).collect();
        instances.dedup();
        let record = CardRecord {
            card: card.clone(),
            model: model.cloned(),
            instances,
            has_owner: series.iter().any(|series| series.owner.is_some()),
            cadence: own_cadence,
            measured: measured.collect(),
            hours: meter.finish(&holdings, card.implied_by.is_some()),
            holdings,
        };
        (record, present)
    }

    fn holding(&self, hold: &Hold, shares: Vec<(Interval, Share)>, gauge: &Gauge) -> Option<Holding> {
        hold.times.within(self.bounds).next()?;
        let mut recorder = Recorder::new(hold, shares, self.calendar, self.bounds)?;
        for part in hold.times.iter() {
            let tiles: Vec<Segment> = hold.tiles(part);
            recorder.add(&tiles, &states::judge(&tiles, gauge), gauge);
        }
        Some(recorder.finish())
    }
}
