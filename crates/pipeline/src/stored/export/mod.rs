//! The ledger as Parquet files, for other tools. Only the table of the imported bill holds money.

mod columns;
mod flat;
mod folder;
mod joining;
mod partitions;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gputhrift_billing::View;
use gputhrift_ledger::Ledger;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{self, DAY, Interval, Millis};
use gputhrift_model::warning::Warning;
use gputhrift_store::{Store, extent};

use self::folder::ExportFolder;
use self::tables::{BILL, CARDS, HOURS, NODES, SPANS};
use super::caveats::missing_shards;
use super::damage::day_warning;
use super::reading::read_intact_days;
use crate::period::Period;
use crate::{Error, Request};

/// The rows of this many GPUs are in memory at once.
const GPUS_AT_ONCE: usize = 1_024;
const BILL_AT_ONCE: Millis = 7 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportLayout {
    Both,
    /// One file for each table.
    Flat,
    /// One folder for each table, partitioned by day and cluster.
    Partitioned,
    /// Like `Partitioned`, but it replaces only the whole days that the window touches.
    SomePartitions,
}

pub struct Exported {
    /// The name and the number of rows of each folder and file.
    pub files: Vec<(String, usize)>,
    /// One for each damaged day, and for the shards that are behind.
    pub warnings: Vec<Warning>,
}

pub fn export(layout: ExportLayout, store: &mut Store, request: &Request, path: &Path) -> Result<Exported, Error> {
    let is_filtered = !request.filter.conditions().is_empty();
    let summaries = store.days()?;
    let all = extent(&summaries).unwrap_or_default();
    let (from, to) = request.period.ends(all.end);
    let mut wanted = Interval::new(from.unwrap_or(all.start), to.unwrap_or(all.end).min(request.now));
    if layout == ExportLayout::SomePartitions {
        if is_filtered {
            let cause = "a filter cannot be combined with --keep-other-days, because whole days are replaced";
            return Err(Error::BadInput(cause.to_owned()));
        }
        // A day that the store no longer has must stay in the folder.
        wanted = wanted.intersect(all).map(whole_days).unwrap_or_default();
    }
    let no_data = |store: &Store| Error::BadInput(format!("{} has no data in the requested window", store.name));
    let stored = wanted.intersect(all).ok_or_else(|| no_data(store))?;
    let shard_gaps = store.shard_gaps(&summaries, stored)?;
    let mut folder = ExportFolder::open(path, layout)?;
    let (days, damaged) = write_ledger(store, request, pieces(stored, DAY).map(whole_days), wanted, &mut folder)?;
    let mut warnings: Vec<Warning> = damaged.into_iter().map(day_warning).collect();
    if days.is_empty() {
        let damage = warnings.first().map(|damage| Error::Failure(format!("{}: {}", store.name, damage.message)));
        return Err(damage.unwrap_or_else(|| no_data(store)));
    }
    warnings.extend(missing_shards(&shard_gaps, &request.settings.timezone));
    // A bill is about instances, and no filter by owner or node can be applied to all of its rows.
    if !is_filtered {
        write_bill(store, wanted, &days, layout, &mut folder)?;
    }
    Ok(Exported { files: folder.commit(&days)?, warnings })
}

fn whole_days(time: Interval) -> Interval {
    Interval::new(time::floor(time.start, DAY), time::floor(time.end - 1, DAY) + DAY)
}

/// They are cut at midnight in UTC.
fn pieces(time: Interval, length: Millis) -> impl Iterator<Item = Interval> {
    let starts = (time::floor(time.start, DAY)..time.end).step_by(length as usize);
    starts.filter_map(move |start| Interval::new(start, start + length).intersect(time))
}

/// Returns the starts of the days that were written, and of the damaged ones.
fn write_ledger(
    store: &mut Store,
    request: &Request,
    days: impl Iterator<Item = Interval>,
    wanted: Interval,
    folder: &mut ExportFolder,
) -> Result<(Vec<Millis>, BTreeSet<Millis>), Error> {
    let catalog = Catalog::with(&request.settings.gpu);
    let prices = request.settings.price_book(None);
    let (mut written, mut all_damaged) = (Vec::new(), BTreeSet::new());
    let mut request = request.clone();
    let mut keeps_any = false;
    for day in days {
        let Some(piece) = day.intersect(wanted) else { continue };
        request.period = Period::Between { from: Some(piece.start), to: Some(piece.end) };
        let (found, damaged) = match read_intact_days(store, &request, &catalog) {
            Err(error) if error.is_bad_input() => continue,
            read => read?,
        };
        all_damaged.extend(damaged);
        let Some(mut ledger) = found.map(|found| found.ledger) else { continue };
        request.settings.assign_owners(&mut ledger);
        let view = View::new(&ledger, &prices, &request.filter, &request.settings.timezone);
        keeps_any |= view.cards().next().is_some();
        for (cluster, cards) in by_cluster(&ledger) {
            let mut add = |name, table| folder.add(name, day, Some(cluster), table);
            for some in cards.chunks(GPUS_AT_ONCE) {
                add(HOURS, tables::hours(&view, some))?;
                add(CARDS, tables::cards(&view, some))?;
                add(SPANS, tables::spans(&view, some))?;
            }
            add(NODES, tables::nodes(&view, &cards))?;
        }
        folder.end_day()?;
        written.push(day.start);
    }
    // A mistyped filter would otherwise replace an earlier export with empty tables.
    if !keeps_any && !written.is_empty() {
        return Err(Error::BadInput(
            "the filter matches nothing in the requested window, so nothing was exported".into(),
        ));
    }
    Ok((written, all_damaged))
}

fn by_cluster(ledger: &Ledger) -> BTreeMap<&str, Vec<usize>> {
    let mut clusters: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (card, record) in ledger.cards.iter().enumerate() {
        clusters.entry(&record.card.cluster).or_default().push(card);
    }
    clusters
}

fn write_bill(
    store: &mut Store,
    wanted: Interval,
    days: &[Millis],
    layout: ExportLayout,
    folder: &mut ExportFolder,
) -> Result<(), Error> {
    for piece in pieces(wanted, BILL_AT_ONCE) {
        let bill = store.bill(piece)?.bill;
        if bill.items.is_empty() {
            continue;
        }
        for part in pieces(piece, DAY) {
            let day = whole_days(part);
            if layout != ExportLayout::SomePartitions || days.contains(&day.start) {
                folder.add(BILL, day, None, tables::bill(&bill, part))?;
            }
        }
    }
    Ok(())
}
