//! Cuts records down to a window.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::time::{Interval, IntervalSet};
use gputhrift_model::units::Share;

use super::bridge;
use crate::calendar::Calendar;
use crate::rows::{CardRecord, Holding, HoldingData};

/// Turns joined records into the records of a ledger for one window.
pub struct WindowTrimmer<'a> {
    /// Only these slots are counted. The time around them still shows how spans and allocations began and ended.
    pub slots: Interval,
    /// Covers the time of all the chunks.
    pub calendar: Calendar,
    pub catalog: &'a Catalog,
}

impl WindowTrimmer<'_> {
    /// Records without any time in the slots are left out.
    pub fn records(&self, records: Vec<CardRecord>, roster: &Roster) -> Vec<CardRecord> {
        let kept = IntervalSet::from_iter([self.slots]);
        let runs = bridge::NodeRuns::new(&records);
        let mut models = BTreeMap::new();
        let finish = |record: CardRecord| {
            let mut record = bridge::across_silences(record, &roster.history, &runs, &self.calendar);
            let first = record.present.hull()?.start;
            for holding in record.holdings.iter_mut().chain(&mut record.beside) {
                holding.join_spans();
                let start = holding.run.and_then(|run| roster.runs[run].start).filter(|_| holding.held.start == first);
                if let Some(start) = start.filter(|&start| start < first) {
                    holding.held.start = start;
                }
            }
            let name = &record.card.model;
            record.model = models
                .entry(name.clone())
                .or_insert_with(|| self.catalog.find(name).model().cloned().map(Arc::new))
                .clone();
            record.keep(&kept).then_some(record)
        };
        records.into_iter().filter_map(finish).collect()
    }
}

impl CardRecord {
    /// Drops all but these times, which must be whole slots, and the spans that touch them. False if nothing is left.
    pub fn keep(&mut self, times: &IntervalSet) -> bool {
        self.present = self.present.intersection(times);
        self.measured = self.measured.intersection(times);
        self.hours.keep(times);
        let keep = |holding: &mut Holding| {
            if !holding.shares.iter().any(|&(time, _)| times.overlaps(time)) {
                return false;
            }
            if holding.shares.iter().all(|&(time, _)| times.within(time).next() == Some(time)) {
                return true;
            }
            let holding: &mut HoldingData = holding;
            let inside = |&(time, share): &(Interval, Share)| times.within(time).map(move |time| (time, share));
            holding.shares = holding.shares.iter().flat_map(inside).collect();
            holding.hours.keep(times);
            holding.contradicted = holding.contradicted.intersection(times);
            holding.spans.edit(|lists| {
                for spans in lists.each_mut() {
                    spans.retain(|span| times.overlaps(span.interval));
                }
            });
            true
        };
        self.holdings.retain_mut(keep);
        self.beside.retain_mut(keep);
        self.holdings.shrink_to_fit();
        !self.present.is_empty()
    }
}
