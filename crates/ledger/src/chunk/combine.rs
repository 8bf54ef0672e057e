//! Joins chunks, and splits a chunk into days.

use std::convert::Infallible;

use gputhrift_model::roster::{Demand, Roster};
use gputhrift_model::telemetry::{Labels, Owner};
use gputhrift_model::time::{self, DAY, Interval, IntervalSet, Millis};
use rayon::prelude::*;

use super::data::{CardParts, LedgerChunk};
use super::identity;
use crate::rows::HoldingData;
use crate::spans::Span;

impl LedgerChunk {
    /// No two chunks may cover the same GPU at the same time. If they describe something differently, the later one
    /// wins.
    pub fn join(chunks: Vec<Self>) -> Self {
        let (cards, owners, roster) = Self::gather(chunks);
        let cards = cards.into_par_iter().flat_map(|pieces| pieces.join(|_, _, _| Ok::<_, Infallible>(())));
        Self { cards: cards.collect(), owners, roster }
    }

    /// The first half of joining, which needs only names.
    pub fn gather(mut chunks: Vec<Self>) -> (Vec<CardParts>, Vec<(Owner, Labels)>, Roster) {
        let (owners, roster) = identity::unite_names(&mut chunks);
        (identity::group_cards(chunks.into_iter().map(|chunk| chunk.cards).collect()), owners, roster)
    }

    pub fn present(&self) -> IntervalSet {
        self.cards.iter().flat_map(|record| record.present.iter()).collect()
    }

    /// A chunk for each UTC day of `time`, in order. Each is made only when it is asked for.
    pub fn into_days(self, time: Interval) -> impl Iterator<Item = (Interval, Self)> {
        let mut later = vec![(time, self)];
        std::iter::from_fn(move || {
            let (mut time, mut chunk) = later.pop()?;
            loop {
                let first = time::floor(time.start, DAY);
                let days = (time.end - first + DAY - 1) / DAY;
                let whole_days = Interval::new(first, first + days * DAY);
                let kept = IntervalSet::from_iter([whole_days]);
                chunk.cards.retain_mut(|record| record.keep(&kept));
                if days <= 1 {
                    return Some((time, chunk.into_day(whole_days, time)));
                }
                let middle = first + days / 2 * DAY;
                later.push((Interval::new(middle, time.end), chunk.clone()));
                time.end = middle;
            }
        })
    }

    fn into_day(mut self, whole_day: Interval, time: Interval) -> Self {
        for holding in self.holdings_mut() {
            if holding.spans.states().any(|span| span.interval.length() > DAY) {
                cut_long_spans(holding, whole_day);
            }
        }
        let mut day = Self::join(vec![self]);
        day.roster.reservations.retain(|reservation| reservation.time.intersect(whole_day).is_some());
        day.roster.history = day.roster.history.within(time);
        keep_demand(&mut day.roster.cpu_runs, time);
        keep_demand(&mut day.roster.pending, time);
        day
    }
}

/// Cuts the blank spans that the judge left whole at the slots of one day, which are all that the holding has rows for.
fn cut_long_spans(holding: &mut HoldingData, day: Interval) {
    let mut edges: Vec<Millis> = holding.hours.times().map(|row| row.slot).chain([day.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    holding.spans.edit(|lists| {
        for span in std::mem::take(&mut lists.states) {
            if span.interval.length() <= DAY {
                lists.states.push(span);
                continue;
            }
            let parts = edges.windows(2).filter_map(|slot| span.interval.intersect(Interval::new(slot[0], slot[1])));
            lists.states.extend(parts.map(|interval| Span { interval, ..span.clone() }));
        }
    });
}

/// A run that goes on ends with `time` here, and the next chunk extends it.
fn keep_demand(all: &mut Vec<impl Demand>, time: Interval) {
    all.retain_mut(|run| {
        let inside = run.time().intersect(time);
        run.set_end(inside.map(|inside| inside.end));
        inside.is_some()
    });
}
