//! Makes one record of a GPU's records for different times.

use std::cmp::Ordering;

use gputhrift_model::time::Interval;

use crate::hourly::{CardHour, HourRow, Rows};
use crate::rows::{CardRecord, Holding, HoldingData, Listing};
use crate::shares;

impl Holding {
    /// By holder and device, and then by time.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        (self.holder(), self.held.start).cmp(&(other.holder(), other.held.start))
    }

    pub(super) fn holder(&self) -> impl Ord {
        (self.run, &self.instance, self.attribution, self.owner.filter(|_| self.run.is_none()))
    }
}

pub fn records(pieces: Vec<CardRecord>) -> CardRecord {
    let mut all = CardRecord { listing: Listing::Implied, ..CardRecord::default() };
    all.hours = card_hours(&pieces);
    all.present = pieces.iter().flat_map(|piece| piece.present.iter()).collect();
    all.measured = pieces.iter().flat_map(|piece| piece.measured.iter()).collect();
    for mut piece in pieces {
        // What telemetry says of a GPU is more exact than what a scheduler does.
        if piece.cadence.is_some() || all.cadence.is_none() {
            std::mem::swap(&mut all.card, &mut piece.card);
            all.size = piece.size;
        }
        if all.card.cluster.is_empty() {
            all.card.cluster = piece.card.cluster;
        }
        for (key, values) in piece.card.labels {
            all.card.labels.entry(key).or_default().extend(values);
        }
        if all.listing == Listing::Implied || piece.listing == Listing::Scheduler {
            all.listing = piece.listing;
        }
        all.has_owner |= piece.has_owner;
        all.cadence = piece.cadence.or(all.cadence);
        all.instances.extend(piece.instances);
        all.holdings.extend(piece.holdings);
        all.beside.extend(piece.beside);
    }
    all.instances.sort();
    all.instances.dedup();
    all.holdings = holdings(all.holdings);
    all.beside = holdings(all.beside);
    all
}

fn card_hours(pieces: &[CardRecord]) -> Rows<CardHour> {
    if let [only] = pieces {
        return only.hours.clone();
    }
    if let Some(hours) = Rows::concatenate(pieces.iter().map(|piece| &piece.hours)) {
        return hours;
    }
    let mut hours: Vec<CardHour> = pieces.iter().flat_map(|piece| &piece.hours).collect();
    hours.sort_by_key(|hour| hour.slot);
    hours.dedup_by(|later, hour| {
        let is_same = later.slot == hour.slot;
        if is_same {
            add_card_hour(hour, later);
        }
        is_same
    });
    hours.into()
}

fn holdings(mut pieces: Vec<Holding>) -> Vec<Holding> {
    for piece in &mut pieces {
        let held = piece.shares.iter().map(|&(time, _)| time).reduce(Interval::hull).unwrap_or_default();
        let worked = piece.spans.states().filter_map(|span| span.worked).reduce(Interval::hull);
        // A change would copy the data that several holdings share.
        if (piece.held, piece.worked) != (held, worked) {
            let piece: &mut HoldingData = piece;
            (piece.held, piece.worked) = (held, worked);
        }
    }
    pieces.sort_by(Holding::order);
    // A label that lapses and returns is a new allocation. A run, or work without an owner, is one holding.
    let goes_on = |a: &Holding, b: &Holding| {
        a.holder() == b.holder() && (a.run.is_some() || a.owner.is_none() || a.held.end >= b.held.start)
    };
    let lengths: Vec<usize> = pieces.chunk_by(goes_on).map(<[Holding]>::len).collect();
    let mut pieces = pieces.into_iter();
    let mut joined = Vec::with_capacity(lengths.len());
    for length in lengths {
        let Some(mut first) = pieces.next() else { break };
        let later: Vec<Holding> = pieces.by_ref().take(length - 1).collect();
        first.owner = first.owner.or_else(|| later.iter().find_map(|piece| piece.owner));
        if !later.is_empty() {
            extend(&mut first, &later);
        }
        joined.push(first);
    }
    joined
}

fn extend(all: &mut HoldingData, later: &[Holding]) {
    let lists = [&all.hours].into_iter().chain(later.iter().map(|piece| &piece.hours));
    all.hours = Rows::concatenate(lists.clone()).unwrap_or_else(|| rows(lists.flatten().collect()));
    for piece in later {
        all.held = all.held.hull(piece.held);
        all.worked = all.worked.into_iter().chain(piece.worked).reduce(Interval::hull);
        all.contradicted = all.contradicted.union(&piece.contradicted);
    }
    let mut shares = Vec::from_iter(all.shares.iter().chain(later.iter().flat_map(|piece| &piece.shares)).copied());
    shares.sort();
    all.shares.clear();
    for (time, share) in shares {
        shares::push(&mut all.shares, time, share);
    }
    all.spans.edit(|lists| {
        for piece in later {
            lists.states.extend(piece.spans.states());
            lists.stills.extend(piece.spans.stills());
            lists.suspects.extend(piece.spans.suspects());
        }
        for spans in lists.each_mut() {
            spans.sort_by_key(|span| span.interval.start);
        }
    });
}

fn rows(mut rows: Vec<HourRow>) -> Rows<HourRow> {
    rows.sort_by_key(|row| (row.slot, row.share));
    rows.dedup_by(|later, row| {
        let is_same = (later.slot, later.share) == (row.slot, row.share);
        if is_same {
            add_row(row, later);
        }
        is_same
    });
    rows.into()
}

fn add_each(sums: &mut [u32], more: &[u32]) {
    for (sum, more) in sums.iter_mut().zip(more) {
        *sum += more;
    }
}

fn add_card_hour(hour: &mut CardHour, more: &CardHour) {
    hour.present += more.present;
    hour.reporting += more.reporting;
    hour.unallocated += more.unallocated;
    hour.metered += more.metered;
    hour.microjoules += more.microjoules;
    hour.power_limit_mw = hour.power_limit_mw.or(more.power_limit_mw);
    add_each(&mut hour.power_histogram, &more.power_histogram);
}

fn add_row(row: &mut HourRow, more: &HourRow) {
    add_each(&mut row.states, &more.states);
    add_each(&mut row.activity_histogram, &more.activity_histogram);
    row.useful += more.useful;
    row.signals.merge(&more.signals);
    for (own, more) in row.five_minutes.iter_mut().zip(more.five_minutes) {
        own.sum += more.sum;
        own.time += more.time;
    }
}
