//! Stores the bills among a sync's files.

use std::time::UNIX_EPOCH;

use gputhrift_model::time::{DAY, Interval};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::some_of;
use gputhrift_sources::bills::{BillsRead, KnownNodes};
use gputhrift_sources::{Input, Progress, Telemetry};
use gputhrift_store::{DayDetail, Location, Store, extent};

use super::run::SyncRun;
use crate::period::Period;
use crate::{Error, Request, bills};

/// A cloud restates a bill for a month or two, so the nodes of older days are not looked up.
const NODES_RECALLED: i64 = 100 * DAY;
/// The record of the files that a sync from live sources read last.
const LAST_READ: &str = "bill files";

/// Reads the bills of an import. It does not create the store, so that a wrong bill leaves none behind.
pub fn read(
    telemetry: &Telemetry,
    location: &Location,
    request: &Request,
    progress: &dyn Progress,
) -> Result<BillsRead, Error> {
    if telemetry.bills.is_empty() {
        return Ok(BillsRead::default());
    }
    let mut nodes = bills::known_nodes(telemetry);
    if let Ok(mut store) = Store::open(location) {
        add_stored_nodes(&mut nodes, &mut store)?;
    }
    bills::read(&telemetry.bills, nodes, request, progress)
}

fn add_stored_nodes(nodes: &mut KnownNodes, store: &mut Store) -> Result<(), Error> {
    let end = extent(&store.days()?).unwrap_or_default().end;
    let recent = Interval::new(end - NODES_RECALLED, end);
    for groups in store.groups(recent)? {
        let mut days =
            store.select_groups(groups, |day| day.intersect(recent).map(|_| DayDetail::Holders))?.unpack()?;
        bills::add_listed_nodes(nodes, &days.roster);
        for record in days.take_cards(|_, cards| cards)?.iter().flatten() {
            nodes.add(&record.card.node, "");
        }
    }
    Ok(())
}

/// Changes whenever one of the files does.
fn fingerprint(files: &[Input]) -> Vec<String> {
    let of_file = |file: &Input| {
        let modified = std::fs::metadata(&file.name).and_then(|metadata| metadata.modified()).ok();
        let modified = modified.and_then(|at| at.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        format!("{} {} {}", file.name, file.size, modified.as_nanos())
    };
    files.iter().map(of_file).collect()
}

impl SyncRun<'_> {
    pub(super) fn store_bill(&mut self, read: BillsRead) -> Result<(), Error> {
        self.notices.extend(read.warnings);
        if read.bill.is_empty() {
            return Ok(());
        }
        let update = self.store.add_bill(read.bill)?;
        self.billed_days = Some(update.changed_days);
        if !update.removed.is_empty() {
            let message = format!(
                "This bill replaced an earlier one that also had {}. If the export has several files, give all of \
                 them to one sync.",
                some_of(update.removed)
            );
            self.notices.push(Warning::new(Code::Bill, message));
        }
        Ok(())
    }

    /// A sync from live sources runs every few minutes, so it reads the bills in the settings only when they change.
    /// A wrong bill is only a warning here, because the rest of the sync succeeded.
    pub(super) fn store_changed_bill(&mut self) -> Result<(), Error> {
        let files = std::mem::take(&mut self.bills);
        let now = fingerprint(&files);
        let name = format!("{LAST_READ} {};", self.source.name);
        if files.is_empty()
            || !self.source.shard.is_first()
            || self.request.period == Period::ALL && self.store.records::<Vec<String>>(&name)?.contains(&now)
        {
            return Ok(());
        }
        let mut nodes = KnownNodes::default();
        add_stored_nodes(&mut nodes, &mut self.store)?;
        match bills::read(&files, nodes, self.request, self.progress) {
            Ok(read) => {
                self.store_bill(read)?;
                Ok(self.store.change_record(&name, |last| *last = Some(now))?)
            }
            Err(error) if error.is_bad_input() => {
                self.notices.push(Warning::new(Code::Bill, format!("The bill was not stored. {error}.")));
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}
