//! Who held each device of a GPU, and when, by labels and by the scheduler's bookings.

use std::borrow::Cow;

use gputhrift_model::signal::{Readings, Signal, SignalMask};
use gputhrift_model::telemetry::state_rule::{Appearance, SampleJudge};
use gputhrift_model::telemetry::{MigInstance, OwnerId, Sample, Series};
use gputhrift_model::time::{Interval, IntervalSet, Millis, SECOND};

use super::segments::{self, ReportedSignals, Segment, ValidityRule};
use crate::join::{Booking, CardPlan, LABEL_LAG};
use crate::rows::Attribution;

/// Reports this close together belong to one scrape.
const SAME_SCRAPE: Millis = SECOND;

/// A series, with the time that its samples cover.
pub struct Track<'a> {
    pub series: &'a Series,
    pub reporting: IntervalSet,
    pub signals: ReportedSignals,
    rule: ValidityRule,
    times: Vec<Millis>,
    ends: Vec<Millis>,
    segments: Vec<Segment>,
}

/// One holder's time on one device.
pub struct Hold<'a> {
    pub owner: Option<OwnerId>,
    pub run: Option<usize>,
    pub attribution: Attribution,
    pub instance: Option<&'a MigInstance>,
    pub times: IntervalSet,
    own: Option<&'a Track<'a>>,
    /// The device's series without an owner, which on a shared GPU is its total.
    total: Option<&'a Track<'a>>,
}

/// The holds that labels show, and beside them what the GPU did while an unplaced run may have held it.
pub struct FoundHolds<'a> {
    pub holds: Vec<Hold<'a>>,
    pub beside: Vec<Hold<'a>>,
}

impl<'a> Track<'a> {
    pub fn new(series: &'a Series, rule: ValidityRule) -> Self {
        let times: Vec<Millis> = series.samples.iter().map(|sample| sample.at).collect();
        let signals = ReportedSignals::of(&series.samples);
        let (segments, ends) = rule.segments(&series.samples, &times, signals);
        let mut reporting = IntervalSet::default();
        for (&at, &end) in times.iter().zip(&ends) {
            reporting.push(Interval::new(at, end));
        }
        Self { series, reporting, signals, rule, times, ends, segments }
    }

    /// Stands for a device that did nothing during `times`, and reports no signal of its own.
    pub fn still(series: &'a Series, rule: ValidityRule, times: &IntervalSet) -> Self {
        let mut readings = Readings::NONE;
        readings.set(Signal::Engine, 0);
        Self { segments: times.iter().map(|time| Segment { time, readings }).collect(), ..Self::new(series, rule) }
    }

    /// When the device looked still, and when it showed any other activity.
    pub fn still_and_stirring(&self, gauge: &SampleJudge) -> [IntervalSet; 2] {
        let [mut still, mut stirring] = [IntervalSet::default(), IntervalSet::default()];
        for Segment { time, readings } in &self.segments {
            match gauge.activity(readings) {
                ..0 => {}
                activity if gauge.look(readings, activity) == Appearance::Still => still.push(*time),
                _ => stirring.push(*time),
            }
        }
        [still, stirring]
    }

    /// When its activity is known.
    pub fn measured(&self, gauge: &SampleJudge) -> IntervalSet {
        let is_measured = |segment: &&Segment| gauge.activity(&segment.readings) >= 0;
        if self.signals.never_change() && self.segments.first().as_ref().is_some_and(is_measured) {
            return self.reporting.clone();
        }
        let mut times = IntervalSet::default();
        for segment in self.segments.iter().filter(is_measured) {
            times.push(segment.time);
        }
        times
    }

    /// From first sample to the end of the last, cut wherever the device went on without this series.
    /// `rivals` are the sorted times of such evidence; the series' own times may be among them.
    fn tenures(&self, rivals: &[Millis], longest_gap: Millis) -> Vec<Interval> {
        let mut tenures = Vec::new();
        let Some(&(mut start)) = self.times.first() else { return tenures };
        let mut cursor = rivals.partition_point(|&rival| rival <= start);
        for (position, &at) in self.times.iter().enumerate() {
            while rivals.get(cursor).is_some_and(|&rival| rival <= at + SAME_SCRAPE) {
                cursor += 1;
            }
            let rival = rivals.get(cursor).copied().unwrap_or(Millis::MAX);
            let next = self.times.get(position + 1).copied();
            // A sharer scraped at other moments reports between these samples without ending anything.
            let is_on_schedule =
                |gap: Millis| gap <= longest_gap && 2 * gap <= 3 * self.rule.usual_interval(&self.times, position);
            if next.is_none_or(|next| rival < next - SAME_SCRAPE && !is_on_schedule(next - at)) {
                tenures.push(Interval::new(start, self.ends[position].min(rival)));
                start = next.unwrap_or(at);
            }
        }
        tenures
    }

    /// When the device was busy. A gap between two busy samples counts, since nothing shows it was free, unless
    /// the first of them was `booked` by a run, whose end does show that.
    fn busy(&self, gauge: &SampleJudge, booked: &IntervalSet) -> IntervalSet {
        let mut busy = IntervalSet::default();
        let mut busy_until = None;
        for segment in &self.segments {
            match gauge.activity(&segment.readings) {
                ..0 => {}
                activity if activity < gauge.thresholds.still_activity => busy_until = None,
                _ => {
                    busy.push(Interval::new(busy_until.unwrap_or(segment.time.start), segment.time.end));
                    busy_until = Some(segment.time.end).filter(|_| !booked.contains(segment.time.start));
                }
            }
        }
        busy
    }
}

impl<'a> Hold<'a> {
    fn labelled(track: &'a Track, total: Option<&'a Track>, times: IntervalSet) -> Self {
        let Series { owner, instance, .. } = track.series;
        let attribution = if owner.is_some() { Attribution::Labels } else { Attribution::Unattributed };
        Self { owner: *owner, run: None, attribution, instance: instance.as_ref(), times, own: Some(track), total }
    }

    /// The tracks are sorted by device and owner. An unplaced run has no samples, unless `guest` stands in for them.
    pub fn booked(booking: &'a Booking, tracks: &'a [Track], guest: Option<&'a Track>) -> Self {
        let is_placed = booking.attribution != Attribution::Unplaced;
        let track = |owner| {
            let wanted = (booking.instance.as_deref(), owner);
            let position =
                tracks.binary_search_by_key(&wanted, |track| (track.series.instance.as_ref(), track.series.owner));
            position.ok().filter(|_| is_placed).map(|position| &tracks[position])
        };
        Self {
            owner: booking.label,
            run: Some(booking.run),
            attribution: booking.attribution,
            instance: booking.instance.as_deref(),
            times: booking.shares.iter().map(|&(time, _)| time).collect(),
            own: guest.or_else(|| booking.label.and_then(|label| track(Some(label)))),
            total: track(None),
        }
    }

    /// The readings that this holder is judged by, covering `part` without gaps.
    pub fn tiles(&self, part: Interval) -> Cow<'a, [Segment]> {
        segments::tiles(segments_of(self.own), segments_of(self.total), part)
    }

    pub fn has_no_readings(&self) -> bool {
        self.own.is_none() && self.total.is_none()
    }

    /// The mask of the signals in any of its tiles.
    pub fn signals(&self) -> SignalMask {
        self.own.iter().chain(&self.total).fold(0, |mask, track| mask | track.signals.ever)
    }
}

fn segments_of<'a>(track: Option<&'a Track>) -> &'a [Segment] {
    track.map_or(&[], |track| &track.segments)
}

/// Finds the holds on a GPU whose tracks are sorted by device, in the time that the scheduler leaves to labels.
pub fn find<'a, 'g>(
    tracks: &'a [Track<'a>],
    plan: &CardPlan,
    names_owners: bool,
    longest_gap: Millis,
    gauge: &impl Fn(Option<&MigInstance>) -> SampleJudge<'g>,
) -> FoundHolds<'a> {
    let devices: Vec<&[Track]> = tracks.chunk_by(|a, b| a.series.instance == b.series.instance).collect();
    let reporting: Vec<IntervalSet> =
        devices.iter().map(|device| device.iter().flat_map(|track| track.reporting.iter()).collect()).collect();
    let instances = tracks.iter().filter(|track| track.series.instance.is_some());
    let partitioned: IntervalSet = instances.flat_map(|track| track.reporting.iter()).collect();

    let (mut holds, mut beside) = (Vec::new(), Vec::new());
    for (position, device) in devices.iter().enumerate() {
        let mut rivals = repartitions(&reporting, position);
        if device.len() > 1 {
            let mut by_start: Vec<&Track> = device.iter().collect();
            by_start.sort_by_key(|track| track.times.first());
            for track in by_start {
                rivals.extend(&track.times);
            }
        }
        rivals.sort();
        let instance = device[0].series.instance.as_ref();
        // While a GPU has instances, its own series describes the GPU and is no device.
        let as_device = |part: Interval| match instance {
            Some(_) => IntervalSet::from_iter([part]),
            None => partitioned.gaps_in(part),
        };
        let total = device.iter().find(|track| track.series.owner.is_none());
        let first_hold = holds.len();
        for track in device.iter().filter(|track| track.series.owner.is_some()) {
            let until =
                track.series.owner.and_then(|owner| plan.superseded.get(&owner)).copied().unwrap_or(Millis::MAX);
            let tenures = track
                .tenures(&rivals, longest_gap)
                .into_iter()
                .filter_map(|tenure| tenure.intersect(Interval::new(Millis::MIN, until)));
            holds.extend(tenures.map(|tenure| Hold::labelled(track, total, as_device(tenure))));
        }
        if let Some(track) = total {
            let placed = plan.bookings.iter().filter(|booking| {
                booking.attribution != Attribution::Unplaced && booking.instance.as_deref() == instance
            });
            let booked = placed.flat_map(|booking| booking.shares.iter().map(|&(time, _)| time));
            let booked: IntervalSet = booked.collect();
            let owned: IntervalSet =
                holds[first_hold..].iter().flat_map(|hold| hold.times.iter()).chain(booked.iter()).collect();
            let mut times: IntervalSet = track.tenures(&rivals, longest_gap).into_iter().collect();
            times = narrowed(&narrowed(&times, as_device), |part| owned.gaps_in(part));
            beside.push(Hold::labelled(track, None, narrowed(&times, |part| plan.in_doubt.within(part).collect())));
            times = narrowed(&times, |part| plan.in_doubt.gaps_in(part));
            if names_owners {
                let busy = track.busy(&gauge(instance), &booked);
                // A run's last sample stays valid a little past the run's end. That time is not another holder's work.
                let follows_a_run = |at: Millis| booked.contains(at - 1) || plan.in_doubt.contains(at - 1);
                let is_its_own = |part: &Interval| part.length() > LABEL_LAG || !follows_a_run(part.start);
                times = narrowed(&times, |part| busy.within(part).filter(is_its_own).collect());
            }
            holds.push(Hold::labelled(track, None, times));
        }
    }
    holds.retain(|hold| !hold.times.is_empty());
    FoundHolds { holds, beside }
}

/// Gives each device a series without an owner that holds all its samples. A run that the scheduler places
/// there is judged by it, whatever the labels say.
pub fn with_totals(series: &[Series]) -> Vec<Series> {
    let device = |all: &[Series]| {
        let total = Series { instance: all[0].instance.clone(), owner: None, samples: merged(all) };
        [total].into_iter().chain(all.iter().filter(|series| series.owner.is_some()).cloned()).collect::<Vec<_>>()
    };
    series.chunk_by(|a, b| a.instance == b.instance).flat_map(device).collect()
}

/// Holders mostly follow each other, so in this order their samples leave a sort little to do.
pub fn by_start(series: &[Series]) -> Vec<&[Sample]> {
    let mut all: Vec<&[Sample]> = series.iter().map(|series| series.samples.as_slice()).collect();
    all.sort_by_key(|samples| samples.first().map(|sample| sample.at));
    all
}

pub fn merged(series: &[Series]) -> Vec<Sample> {
    let mut samples: Vec<Sample> = by_start(series).concat();
    samples.sort_by_key(|sample| sample.at);
    samples.dedup_by(|later, kept| {
        let is_same = later.at == kept.at;
        if is_same {
            kept.readings.merge(&later.readings);
        }
        is_same
    });
    samples
}

fn narrowed(times: &IntervalSet, keep: impl Fn(Interval) -> IntervalSet) -> IntervalSet {
    let mut kept = IntervalSet::default();
    for time in times.iter() {
        for part in keep(time).iter() {
            kept.push(part);
        }
    }
    kept
}

/// The times at which another device of the GPU appeared that was not there when this one last reported.
fn repartitions(reporting: &[IntervalSet], device: usize) -> Vec<Millis> {
    let own = &reporting[device];
    let others = reporting.iter().enumerate().filter(|&(other, _)| other != device).map(|(_, times)| times);
    let mut starts = Vec::new();
    for other in others {
        for run in other.iter() {
            let last_seen = own.within(Interval::new(Millis::MIN, run.start)).last();
            let stood_beside = last_seen.is_some_and(|seen| other.contains(seen.end - 1));
            if !own.contains(run.start) && !stood_beside {
                starts.push(run.start);
            }
        }
    }
    starts
}
