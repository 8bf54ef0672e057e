//! Reads a window of the store as a ledger.

use std::collections::BTreeSet;

use gputhrift_billing::View;
use gputhrift_ledger::{CardRecord, Ledger};
use gputhrift_levers::Horizon;
use gputhrift_model::bill::Bill;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::time::{self, DAY, HOUR, Interval, IntervalSet, Millis};
use gputhrift_model::warning::Warning;
use gputhrift_model::words::moment;
use gputhrift_report::Source;
use gputhrift_report::history::{Before, Sums};
use gputhrift_store::{DaySummary, SelectedDays, Store, StoredWindow, WindowDays, WindowDetail, extent, months_before};

use super::caveats;
use super::damage::{day_warning, describe_day};
use crate::judging::{refuse_long_window, refuse_the_future};
use crate::period::Period;
use crate::{Error, Request, bills};

pub struct Found {
    pub ledger: Ledger,
    pub inventory: Roster,
    pub horizon: Horizon,
    pub source: Source,
    pub warnings: Vec<Warning>,
}

fn requested_window(days: Vec<DaySummary>, store: &Store, request: &Request) -> Result<StoredWindow, Error> {
    let Some(all) = extent(&days) else {
        return Err(Error::BadInput(format!("{} is empty; run `gputhrift sync` to fill the store", store.name)));
    };
    let (from, to) = request.period.ends(all.end.min(request.now));
    refuse_the_future(from, request)?;
    refuse_long_window(from.or(Some(all.start)), to.unwrap_or(all.end), request)?;
    let asked = Interval::new(from.unwrap_or(all.start), to.unwrap_or(all.end).min(request.now));
    Ok(StoredWindow::new(days, asked))
}

pub fn read(store: &mut Store, request: &Request, catalog: &Catalog) -> Result<Found, Error> {
    let (found, damaged) = read_intact_days(store, request, catalog)?;
    found.ok_or_else(|| Error::Failure(format!("{}: {}", store.name, describe_day(damaged[0]))))
}

/// Also returns the window's damaged days. The ledger is `None` if all of its days are damaged.
pub fn read_intact_days(
    store: &mut Store,
    request: &Request,
    catalog: &Catalog,
) -> Result<(Option<Found>, Vec<Millis>), Error> {
    let window = requested_window(store.days()?, store, request)?;
    let zone = &request.settings.timezone;
    let all = window.present.hull().unwrap_or_default();
    // First, so that a shard that catches up during the reading cannot leave hours out without a warning.
    let shard_gaps = store.shard_gaps(&window.days, window.given())?;
    let packer = gputhrift_sources::packer();
    let WindowDays { mut selection, trim, reported, followed, damaged } =
        window.select(store, WindowDetail::All, &packer, catalog, zone)?;
    let packer = packer.for_runs_of(&selection.roster);
    let batches = selection.take_cards(|selection, cards| {
        let mut records = trim.records(reported.complete(cards, catalog), &selection.roster);
        for record in &mut records {
            packer.pack(record);
        }
        records
    })?;
    let cards: Vec<CardRecord> = batches.into_iter().flatten().collect();
    // The days around a damaged one would bridge it, and a report on that day alone would be nothing but a guess.
    let lost: IntervalSet = damaged.iter().map(|&day| Interval::new(day, day + DAY)).collect();
    if !damaged.is_empty() && window.present.intersection(&lost.gaps_in(window.slots)).is_empty() {
        return Ok((None, damaged));
    }
    let present = cards.iter().filter_map(|record| record.present.hull()).reduce(Interval::hull);
    let mut ledger = Ledger::assemble(cards, &selection.owners, &selection.roster, present);
    let mut inventory = std::mem::take(&mut selection.roster);
    let Some(present) = ledger.window.filter(|_| window.asked.length() > 0) else {
        let [from, to] = [all.start, all.end].map(|at| moment(at, zone));
        return Err(Error::BadInput(format!(
            "{} runs from {from} to {to}, and has no data in the requested window",
            store.name
        )));
    };
    let (from, to) = request.period.ends(0);
    let given = window.given();
    ledger.window =
        Some(Interval::new(from.map_or(present.start, |_| given.start), to.map_or(present.end, |_| given.end)));

    let at_the_end = ledger.cards.iter().filter(|record| record.present.contains(present.end - 1));
    let nodes: BTreeSet<&String> = at_the_end.map(|record| &record.card.node).collect();
    inventory.nodes.retain(|node| nodes.contains(&node.name));
    inventory.runs.retain(|run| run.start.is_none());
    let measured = window.days.iter().filter_map(|day| day.measured.hull()).next_back().map_or(0, |time| time.end);
    let rows = ledger.cards.iter().flat_map(|record| &record.holdings).map(|holding| holding.hours.len() as u64).sum();
    let settled = store.settled()?;
    let found = Found {
        horizon: Horizon { at: measured.min(followed), more_follows: followed < all.end },
        source: Source {
            name: store.name.clone(),
            format: "store",
            samples: rows,
            notes: caveats::path_note(&window).into_iter().collect(),
        },
        warnings: [
            damaged.iter().copied().map(day_warning).collect(),
            caveats::of_window(&window, request, settled.is_some()),
            caveats::missing_shards(&shard_gaps, zone),
            caveats::silent_clusters(&ledger, zone),
            caveats::lacking_labels(&ledger, request),
        ]
        .concat(),
        ledger,
        inventory,
    };
    Ok((Some(found), damaged))
}

/// Reads the period before the request's window: as many calendar months if the window is whole months, and otherwise
/// an equally long time. Returns `None` if the store has none of that period, or if one of its days is damaged.
pub fn before<'a>(
    store: &mut Store,
    request: &Request,
    catalog: &'a Catalog,
) -> Result<Option<PreviousPeriod<'a>>, Error> {
    let window = requested_window(store.days()?, store, request)?;
    let zone = &request.settings.timezone;
    let given = window.given();
    let end = request.period.ends(given.end).1.map_or(given.end, |to| to.max(given.end));
    let start =
        months_before(Interval::new(given.start, end), zone).unwrap_or(time::floor(given.start - given.length(), HOUR));
    let time = Interval::new(start, given.start);
    if !window.present.overlaps(time) {
        return Ok(None);
    }
    let request = Request { period: Period::Between { from: Some(time.start), to: Some(time.end) }, ..request.clone() };
    let window = requested_window(window.days, store, &request)?;
    let (bill, _) = bills::stored(store, window.given(), &request)?;
    // A filtered holder's energy goes by the hour.
    let goes_by_day = request.settings.price_book(request.gpu_price).changes_only_at_midnight()
        && bill.is_empty()
        && request.filter.conditions().is_empty();
    let detail = if goes_by_day { WindowDetail::DailySums } else { WindowDetail::Hours };
    let selected = window.select(store, detail, &gputhrift_sources::packer(), catalog, zone)?;
    // A comparison with a period that lacks a day or a shard would show a change that did not happen.
    if !selected.damaged.is_empty() || !store.shard_gaps(&window.days, time)?.is_empty() {
        return Ok(None);
    }
    let stored = window.present.within(time).map(Interval::length).sum::<Millis>() as f64 / time.length() as f64;
    Ok(Some(PreviousPeriod { selected, time: window.given(), stored, bill }))
}

/// The period before, read and not yet summed.
pub struct PreviousPeriod<'a> {
    selected: WindowDays<'a>,
    time: Interval,
    stored: f64,
    bill: Bill,
}

impl PreviousPeriod<'_> {
    /// A few GPUs at a time, so that no whole ledger is made, unless a GPU's price depends on other GPUs.
    pub fn sum(self, request: &Request) -> Result<Before, Error> {
        let prices = request.settings.price_book(request.gpu_price);
        let zone = &request.settings.timezone;
        let WindowDays { mut selection, trim, reported, .. } = self.selected;
        let trimmed =
            |selection: &SelectedDays, cards| trim.records(reported.complete(cards, trim.catalog), &selection.roster);
        let sums = |selection: &SelectedDays, cards| {
            let mut ledger = Ledger::assemble(cards, &selection.owners, &selection.roster, Some(self.time));
            request.settings.assign_owners(&mut ledger);
            let prices = bills::price(&mut ledger, &self.bill, request, trim.catalog);
            Sums::of(&View::new(&ledger, &prices, &request.filter, zone))
        };
        let parts = if prices.needs_whole_fleet() || !self.bill.is_empty() {
            let cards = selection.take_cards(trimmed)?.into_iter().flatten().collect();
            vec![sums(&selection, cards)]
        } else {
            selection.take_cards(|selection, cards| sums(selection, trimmed(selection, cards)))?
        };
        Ok(Before::new(parts, self.time, zone, self.stored))
    }
}
