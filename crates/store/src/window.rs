//! Maps the window that a user asks for onto the stored days and hours.

use gputhrift_ledger::{Calendar, Packer, WindowTrimmer};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{self, DAY, HOUR, Interval, IntervalSet, Millis};
use jiff::tz::TimeZone;

use crate::codec::DayDetail;
use crate::error::StoreError;
use crate::reported_gpus::ReportedGpus;
use crate::selection::SelectedDays;
use crate::stepwise::Decoding;
use crate::store::Store;
use crate::summary::DaySummary;

/// How far outside the window the days are read, to see how a span began and whether work resumed.
const REACH: Millis = 7 * DAY;
/// For the period before, it matters only whether a GPU that was silent at its edge came back.
const REACH_OF_SUMS: Millis = 2 * DAY;

/// A requested window, together with the summaries of all stored days.
pub struct StoredWindow {
    pub days: Vec<DaySummary>,
    pub present: IntervalSet,
    /// The requested time. An open end is replaced by the end of the data.
    pub asked: Interval,
    /// The whole slots that contain `asked`.
    pub slots: Interval,
}

/// How much is read of a window's days.
#[derive(Clone, Copy, PartialEq)]
pub enum WindowDetail {
    All,
    /// Enough for hours and costs.
    Hours,
    /// One row for each local day. It is enough for costs if prices change only at midnight.
    DailySums,
}

/// A window's days, read and not yet joined.
pub struct WindowDays<'a> {
    pub selection: SelectedDays,
    pub trim: WindowTrimmer<'a>,
    pub reported: ReportedGpus,
    /// Where the days beside the window end.
    pub followed: Millis,
    /// The window's own days that cannot be read.
    pub damaged: Vec<Millis>,
}

impl StoredWindow {
    pub fn new(days: Vec<DaySummary>, asked: Interval) -> Self {
        let present: IntervalSet = days.iter().flat_map(|day| day.present.iter()).collect();
        let edges = |at: Millis| {
            let hour = time::floor(at, HOUR);
            days.iter().flat_map(|day| day.odd_slots.iter().copied()).chain([hour, hour + HOUR])
        };
        let slots = Interval::new(
            edges(asked.start).filter(|&edge| edge <= asked.start).max().unwrap_or(asked.start),
            edges(asked.end).filter(|&edge| edge >= asked.end).min().unwrap_or(asked.end),
        );
        Self { days, present, asked, slots }
    }

    /// The requested time, widened where a stored hour crosses its edge.
    pub fn given(&self) -> Interval {
        let (asked, slots) = (self.asked, self.slots);
        Interval::new(
            self.present.within(Interval::new(slots.start, asked.start)).next().map_or(asked.start, |time| time.start),
            self.present.within(Interval::new(asked.end, slots.end)).last().map_or(asked.end, |time| time.end),
        )
    }

    /// Reads the window's days in this detail, and only the holders of the days around them.
    pub fn select<'a>(
        &self,
        store: &mut Store,
        detail: WindowDetail,
        packer: &Packer,
        catalog: &'a Catalog,
        zone: &TimeZone,
    ) -> Result<WindowDays<'a>, StoreError> {
        let slots = self.slots;
        let is_whole = detail == WindowDetail::All;
        let (inside, beside) = if is_whole { (DayDetail::All, REACH) } else { (DayDetail::Hours, REACH_OF_SUMS) };
        let reach = Interval::new(slots.start - beside, slots.end + beside);
        let without_summary: Vec<Millis> = self.days.iter().filter(|day| day.is_damaged).map(|day| day.start).collect();
        let wanted = |day: Interval| match day {
            time if without_summary.contains(&time.start) => None,
            time if time.intersect(slots).is_some() => Some(inside),
            time => time.intersect(reach).map(|_| DayDetail::Holders),
        };
        let present = self.days.iter().filter(|day| wanted(day.time()).is_some()).filter_map(|day| day.present.hull());
        let present = present.reduce(Interval::hull).unwrap_or_default();
        let calendar = Calendar::new(present, zone);
        let next_day = |&at: &Millis| Some(calendar.next_day(at)).filter(|&next| next < slots.end);
        let midnights = std::iter::successors(Some(slots.start), next_day).chain([slots.end]);
        let cuts = (detail == WindowDetail::DailySums).then(|| midnights.collect());
        let days: Vec<_> = self.days.iter().filter_map(|day| Some((day.time(), wanted(day.time())?))).collect();
        let selection = store.select_stepwise(&days, &Decoding { with_spans: is_whole, cuts, packer })?;
        let mut damaged = [&selection.damaged[..], &without_summary].concat();
        damaged.retain(|&day| Interval::new(day, day + DAY).intersect(slots).is_some());
        Ok(WindowDays {
            reported: ReportedGpus::find(store, &self.days, &selection, reach)?,
            selection,
            trim: WindowTrimmer { slots, calendar, catalog },
            followed: present.end,
            damaged,
        })
    }

    pub fn own_days(&self) -> impl DoubleEndedIterator<Item = &DaySummary> {
        self.days.iter().filter(|day| day.read.overlaps(self.slots))
    }
}

/// If `time` is a number of whole calendar months, returns the start of the same number of months before it.
pub fn months_before(time: Interval, zone: &TimeZone) -> Option<Millis> {
    let first = |at: Millis| {
        Some(time::zoned(at, zone).date()).filter(|&date| date.day() == 1 && time::midnight(date, zone) == Some(at))
    };
    let (from, to) = (first(time.start)?, first(time.end)?);
    let months = from.until((jiff::Unit::Month, to)).ok()?;
    time::midnight(from.checked_sub(months).ok()?, zone)
}
