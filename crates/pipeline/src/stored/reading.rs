//! A window of the store as a ledger, with what the store cannot give.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Calendar, CardRecord, Ledger, Listing, Trim, View};
use gputhrift_levers::Horizon;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::prices::PriceBook;
use gputhrift_model::roster::Roster;
use gputhrift_model::time::{self, DAY, HOUR, Interval, IntervalSet, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, duration, moment, some_of};
use gputhrift_report::Source;
use gputhrift_report::history::{Before, Sums};
use gputhrift_store::{Day, Detail, Packed, Store};
use jiff::tz::TimeZone;

use super::upkeep::gaps;
use crate::judging::refuse_the_future;
use crate::period::Period;
use crate::{Error, Request};

/// How far beside the window it is followed how a span began, and whether work resumed.
const REACH: Millis = 7 * DAY;
/// For the period before, it matters only whether a card that was silent at its edge came back.
const REACH_OF_SUMS: Millis = 2 * DAY;
const WARNINGS_OF_A_KIND: usize = 3;

pub struct Found {
    pub ledger: Ledger,
    pub inventory: Roster,
    pub horizon: Horizon,
    pub source: Source,
    pub warnings: Vec<Warning>,
}

/// What was asked for, in the terms of what is stored.
struct Window {
    days: Vec<Day>,
    present: IntervalSet,
    /// An open end is the data's.
    asked: Interval,
    /// The whole slots that hold it.
    slots: Interval,
}

impl Window {
    fn new(days: Vec<Day>, store: &Store, request: &Request) -> Result<Self, Error> {
        let present: IntervalSet = days.iter().flat_map(|day| day.present.iter()).collect();
        let all = present
            .hull()
            .ok_or_else(|| Error::BadInput(format!("{} is empty; `gputhrift sync` fills it", store.name)))?;
        let (from, to) = request.period.ends(all.end.min(request.now));
        refuse_the_future(from, request)?;
        let asked = Interval::new(from.unwrap_or(all.start), to.unwrap_or(all.end).min(request.now));
        let edges = |at: Millis| {
            let hour = time::floor(at, HOUR);
            days.iter().flat_map(|day| day.odd_slots.iter().copied()).chain([hour, hour + HOUR])
        };
        let slots = Interval::new(
            edges(asked.start).filter(|&edge| edge <= asked.start).max().unwrap_or(asked.start),
            edges(asked.end).filter(|&edge| edge >= asked.end).min().unwrap_or(asked.end),
        );
        Ok(Self { days, present, asked, slots })
    }

    /// What was asked, widened where a stored hour reaches over its edge.
    fn given(&self) -> Interval {
        let (asked, slots) = (self.asked, self.slots);
        Interval::new(
            self.present
                .within(Interval::new(slots.start, asked.start))
                .next()
                .map_or(asked.start, |time| time.start),
            self.present
                .within(Interval::new(asked.end, slots.end))
                .last()
                .map_or(asked.end, |time| time.end),
        )
    }

    /// Its days in this detail, and the holders of those beside it. Also returns where those end.
    fn select<'a>(
        &self,
        store: &mut Store,
        detail: Detail,
        catalog: &'a Catalog,
        zone: &TimeZone,
    ) -> Result<(Packed, Trim<'a>, Millis), Error> {
        let (slots, beside) = (self.slots, if detail == Detail::All { REACH } else { REACH_OF_SUMS });
        let reach = Interval::new(slots.start - beside, slots.end + beside);
        let wanted = |day: Interval| match day {
            time if time.intersect(slots).is_some() => Some(detail),
            time => time.intersect(reach).map(|_| Detail::Holders),
        };
        let present =
            self.days.iter().filter(|day| wanted(day.time()).is_some()).filter_map(|day| day.present.hull());
        let present = present.reduce(Interval::hull).unwrap_or_default();
        Ok((
            store.select(wanted)?,
            Trim { slots, calendar: Calendar::new(present, zone), catalog },
            present.end,
        ))
    }

    /// By which path its telemetry came, if it has any.
    fn path_note(&self) -> Option<String> {
        let measured = || self.own_days().filter(|day| !day.measured.is_empty());
        let is_reduced = |day: &&Day| day.warnings.iter().any(|warning| warning.code == Code::Reduced);
        measured().next().map(|_| match measured().filter(is_reduced).count() {
            0 => "synced as raw samples".to_owned(),
            reduced => {
                format!("synced by the reduced path on {reduced} of {}", count(measured().count(), "day"))
            }
        })
    }

    fn own_days(&self) -> impl DoubleEndedIterator<Item = &Day> {
        self.days.iter().filter(|day| day.read.overlaps(self.slots))
    }
}

pub fn read(store: &mut Store, request: &Request, catalog: &Catalog) -> Result<Found, Error> {
    let (window, zone) = (Window::new(store.days()?, store, request)?, &request.settings.timezone);
    let all = window.present.hull().unwrap_or_default();
    let (packed, trim, followed) = window.select(store, Detail::All, catalog, zone)?;
    let mut selection = packed.unpack()?;
    let batches = selection.take_cards(|selection, cards| trim.records(cards, &selection.roster.runs))?;
    let cards: Vec<CardRecord> = batches.into_iter().flatten().collect();
    let present = cards.iter().filter_map(|record| record.present.hull()).reduce(Interval::hull);
    let mut ledger = Ledger::assemble(cards, &selection.owners, &selection.roster, present);
    let mut inventory = std::mem::take(&mut selection.roster);
    let Some(present) = ledger.window.filter(|_| window.asked.length() > 0) else {
        let [from, to] = [all.start, all.end].map(|at| moment(at, zone));
        return Err(Error::BadInput(format!(
            "{} runs from {from} to {to}, and has nothing in the window asked for",
            store.name
        )));
    };
    let (from, to) = request.period.ends(0);
    let given = window.given();
    ledger.window = Some(Interval::new(
        from.map_or(present.start, |_| given.start),
        to.map_or(present.end, |_| given.end),
    ));

    let at_the_end = ledger.cards.iter().filter(|record| record.present.contains(present.end - 1));
    let nodes: BTreeSet<&String> = at_the_end.map(|record| &record.card.node).collect();
    inventory.nodes.retain(|node| nodes.contains(&node.name));
    inventory.runs.retain(|run| run.start.is_none());
    let measured =
        window.days.iter().filter_map(|day| day.measured.hull()).next_back().map_or(0, |time| time.end);
    let rows = ledger
        .cards
        .iter()
        .flat_map(|record| &record.holdings)
        .map(|holding| holding.hours.len() as u64)
        .sum();
    let settled = store.settled()?;
    Ok(Found {
        horizon: Horizon { at: measured.min(followed), more_follows: followed < all.end },
        source: Source {
            name: store.name.clone(),
            format: "store",
            samples: rows,
            notes: window.path_note().into_iter().collect(),
        },
        warnings: [
            caveats(&window, request, settled.is_some()),
            silent_clusters(&ledger, zone),
            lacking_labels(&ledger, request),
        ]
        .concat(),
        ledger,
        inventory,
    })
}

/// The calendar months before so many whole ones, or else as long a time just before. `None` if the store has none of it.
pub fn before<'a>(
    store: &mut Store,
    request: &Request,
    catalog: &'a Catalog,
) -> Result<Option<Earlier<'a>>, Error> {
    let (window, zone) = (Window::new(store.days()?, store, request)?, &request.settings.timezone);
    let given = window.given();
    let end = request.period.ends(given.end).1.map_or(given.end, |to| to.max(given.end));
    let start = months_before(Interval::new(given.start, end), zone)
        .unwrap_or(time::floor(given.start - given.length(), HOUR));
    let time = Interval::new(start, given.start);
    if !window.present.overlaps(time) {
        return Ok(None);
    }
    let request =
        Request { period: Period::Between { from: Some(time.start), to: Some(time.end) }, ..request.clone() };
    let window = Window::new(window.days, store, &request)?;
    let (packed, trim, _) = window.select(store, Detail::Hours, catalog, zone)?;
    let stored =
        window.present.within(time).map(Interval::length).sum::<Millis>() as f64 / time.length() as f64;
    Ok(Some(Earlier { packed, trim, time: window.given(), stored }))
}

/// The period before, read and not yet summed.
pub struct Earlier<'a> {
    packed: Packed,
    trim: Trim<'a>,
    time: Interval,
    stored: f64,
}

impl Earlier<'_> {
    /// A few cards at a time, so that no whole ledger is made.
    pub fn sum(self, request: &Request) -> Result<Before, Error> {
        let (prices, zone) =
            (PriceBook::new(&request.settings, request.gpu_price), &request.settings.timezone);
        let mut selection = self.packed.unpack()?;
        selection.leave_out_spans();
        // An owned card's price, and a filtered holder's energy, go by the hour.
        if prices.rules.iter().all(|rule| rule.owned.is_none()) && request.filter.conditions().is_empty() {
            let Trim { slots, calendar, .. } = &self.trim;
            let midnights = std::iter::successors(Some(slots.start), |&at| {
                Some(calendar.next_day(at)).filter(|&next| next < slots.end)
            });
            selection.sum_between(&midnights.chain([slots.end]).collect::<Vec<_>>());
        }
        let parts = selection.take_cards(|selection, cards| {
            let cards = self.trim.records(cards, &selection.roster.runs);
            let mut ledger = Ledger::assemble(cards, &selection.owners, &selection.roster, Some(self.time));
            ledger.assign_tenants(&request.settings.tenant);
            Sums::of(&View::new(&ledger, &prices, &request.filter, zone))
        })?;
        Ok(Before::new(parts, self.time, zone, self.stored))
    }
}

fn months_before(time: Interval, zone: &TimeZone) -> Option<Millis> {
    let first = |at: Millis| {
        Some(time::zoned(at, zone).date())
            .filter(|&date| date.day() == 1 && time::midnight(date, zone) == Some(at))
    };
    let (from, to) = (first(time.start)?, first(time.end)?);
    let months = from.until((jiff::Unit::Month, to)).ok()?;
    time::midnight(from.checked_sub(months).ok()?, zone)
}

fn caveats(window: &Window, request: &Request, is_synced: bool) -> Vec<Warning> {
    let (zone, given) = (&request.settings.timezone, window.given());
    let mut warnings: Vec<Warning> = Vec::new();
    for warning in window.own_days().rev().flat_map(|day| &day.warnings) {
        if !warnings.contains(warning)
            && warnings.iter().filter(|known| known.code == warning.code).count() < WARNINGS_OF_A_KIND
        {
            warnings.push(warning.clone());
        }
    }
    let mut warn = |code: Code, message: String| warnings.push(Warning::new(code, message));
    if given != window.asked && !matches!(request.period, Period::Last(_)) {
        let [from, to] = [given.start, given.end].map(|at| moment(at, zone));
        warn(
            Code::Stored,
            format!("The store keeps whole hours, so the window was widened to run from {from} to {to}."),
        );
    }
    let calendar = Calendar::new(given, zone);
    let is_cut = |slot: Millis| {
        slot % HOUR == 0
            || !window.present.contains(slot)
            || window.own_days().any(|day| day.odd_slots.contains(&slot))
    };
    if !calendar.cut(given).all(|(slot, _)| is_cut(slot)) {
        warn(Code::Stored, "Days in this time zone start inside the stored hours, each of which counts for the day that it starts in. Sync with this zone.".to_owned());
    }
    let thresholds = serde_json::to_value(request.settings.thresholds).unwrap_or_default();
    let differs = |used: &serde_json::Value| {
        used.as_object().into_iter().flatten().any(|(key, value)| thresholds[key] != *value)
    };
    let misjudged = window.own_days().filter(|day| day.thresholds.iter().any(differs)).count();
    if misjudged > 0 {
        warn(
            Code::Stored,
            format!(
                "Other thresholds than these settings' judged {}. `gputhrift sync --from` judges again what the sources still have.",
                count(misjudged, "day")
            ),
        );
    }
    let missing: Vec<Interval> = gaps(&window.days).within(given).collect();
    if !missing.is_empty() {
        let listed =
            missing.iter().map(|gap| format!("{} from {}", duration(gap.length()), moment(gap.start, zone)));
        warn(
            Code::Gap,
            format!(
                "The store has no telemetry for {}. What the cards did then is unknown.",
                some_of(listed)
            ),
        );
    }
    let read_to = window.days.last().and_then(|day| day.read.hull()).map_or(0, |time| time.end);
    let wanted_to = if let Period::Between { to: Some(to), .. } = request.period {
        to.min(request.now)
    } else {
        request.now
    };
    if is_synced && wanted_to > read_to + 2 * HOUR {
        warn(
            Code::Gap,
            format!("The store ends at {}; `gputhrift sync` brings it up to date.", moment(read_to, zone)),
        );
    }
    warnings
}

/// Each cluster may have a sync of its own, and one can stop unnoticed.
fn silent_clusters(ledger: &Ledger, zone: &TimeZone) -> Vec<Warning> {
    let mut ends: BTreeMap<&str, Millis> = BTreeMap::new();
    for record in ledger.cards.iter().filter(|record| record.listing != Listing::Implied) {
        let end = ends.entry(&record.card.cluster).or_default();
        *end = record.present.hull().unwrap_or_default().end.max(*end);
    }
    let latest = ends.values().copied().max().unwrap_or(0);
    let silent = ends.into_iter().filter(|&(cluster, end)| !cluster.is_empty() && end + DAY < latest);
    silent
        .map(|(cluster, end)| {
            Warning::new(
                Code::Gap,
                format!("The store has nothing of the cluster {cluster} after {}.", moment(end, zone)),
            )
        })
        .collect()
}

fn lacking_labels(ledger: &Ledger, request: &Request) -> Vec<Warning> {
    let on_a_card = |key: &String| ledger.cards.iter().any(|record| record.card.labels.contains_key(key));
    let on_a_workload =
        |key: &String| ledger.allocations.iter().any(|allocation| allocation.labels.contains_key(key));
    let filtered = request.filter.labels.iter().map(|(key, _)| key.clone()).filter(|key| !on_a_workload(key));
    let wanted: BTreeSet<String> = request.settings.price_labels().into_iter().chain(filtered).collect();
    let message = |key| {
        format!(
            "The store has not kept the label `{key}`. Name it in [store] labels, and `gputhrift sync --from` reads it again."
        )
    };
    wanted.iter().filter(|key| !on_a_card(key)).map(|key| Warning::new(Code::Stored, message(key))).collect()
}
