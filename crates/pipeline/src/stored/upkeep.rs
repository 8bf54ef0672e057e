//! Finding the store, saying what it holds, copying it, and removing old days.

use std::path::Path;

use gputhrift_model::settings::Settings;
use gputhrift_model::time::{self, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::rfc3339;
use gputhrift_report::statement::Statement;
use gputhrift_report::store::{Closing, Gap, StoreStatus};
use gputhrift_sources::read_text;
use gputhrift_store::{Day, Location, Store};
use jiff::tz::TimeZone;

use crate::Error;

pub const DEFAULT_STORE: &str = "gputhrift.db";
/// A restart of an exporter or a server is no gap.
const SHORTEST_GAP: Millis = 15 * MINUTE;

/// The one that is named, or else the settings'. `password` is for a server whose settings have none.
pub fn locate(
    named: Option<&str>,
    settings: &Settings,
    password: Option<String>,
) -> Result<Option<Location>, Error> {
    let own = &settings.store;
    let mut location = match named.or(own.url.as_deref()) {
        Some(text) => Some(Location::parse(text).map_err(Error::BadInput)?),
        None => own.path.clone().map(Location::Sqlite),
    };
    if let Some(Location::Postgres { url, password: used }) = &mut location {
        // The settings' password is for the settings' server.
        let file = own.password_file.as_deref().filter(|_| own.url.as_ref().is_none_or(|own| own == url));
        *used = file
            .map(read_text)
            .transpose()?
            .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
            .or(password);
    }
    Ok(location)
}

/// When no card's activity is known, from the first time that any is to the last that was read.
pub fn gaps(days: &[Day]) -> IntervalSet {
    let measured: IntervalSet = days.iter().flat_map(|day| day.measured.iter()).collect();
    let read = days.last().and_then(|day| day.read.hull());
    let all = measured.hull().zip(read).map(|(measured, read)| Interval::new(measured.start, read.end));
    measured.gaps_in(all.unwrap_or_default()).iter().filter(|gap| gap.length() >= SHORTEST_GAP).collect()
}

pub fn status(store: &mut Store, zone: &TimeZone) -> Result<StoreStatus, Error> {
    let (days, at) = (store.days()?, |at: Millis| rfc3339(at, zone));
    let all = days.iter().filter_map(|day| day.present.hull()).reduce(Interval::hull);
    let gap = |gap: Interval| Gap { from: at(gap.start), to: at(gap.end), hours: time::hours(gap.length()) };
    let closed = store.closed_months::<Statement>()?.into_iter().map(|month| Closing {
        closed: at(month.closed),
        charges: month.statement.charges(),
        currency: month.statement.currency,
        month: month.month,
    });
    Ok(StoreStatus {
        schema_version: SCHEMA_VERSION,
        store: store.name.clone(),
        format: store.format,
        from: all.map(|all| at(all.start)),
        to: all.map(|all| at(all.end)),
        settled: store.settled()?.map(at),
        days: days.iter().filter(|day| !day.present.is_empty()).count(),
        bytes: days.iter().map(|day| day.bytes).sum(),
        gaps: gaps(&days).iter().map(gap).collect(),
        closed_months: closed.collect(),
    })
}

/// The file appears only once it is whole, and replaces none.
pub fn backup(store: &mut Store, file: &Path) -> Result<(), Error> {
    let failed = |error| crate::files::cannot_write(file, &error);
    if file.symlink_metadata().is_ok() {
        return Err(Error::BadInput(format!("{} exists; give the backup a new name", file.display())));
    }
    let folder = std::path::absolute(file).map_err(failed)?.with_file_name("");
    if !folder.is_dir() {
        return Err(Error::BadInput(format!("cannot write {}: its folder does not exist", file.display())));
    }
    let draft = tempfile::Builder::new().prefix(".gputhrift-").tempfile_in(folder).map_err(failed)?;
    let mut copy = Store::open_or_create(&Location::Sqlite(draft.path().to_owned()))?;
    copy.name = file.display().to_string();
    store.copy_into(&mut copy)?;
    drop(copy);
    draft.persist_noclobber(file).map(drop).map_err(|failure| failed(failure.error))
}

pub fn restore(file: &Path, into: &Location) -> Result<Store, Error> {
    if let Location::Sqlite(path) = into
        && path.canonicalize().is_ok_and(|path| file.canonicalize().is_ok_and(|file| file == path))
    {
        return Err(Error::BadInput(
            "a backup cannot be restored into itself; name a new store with --store".to_owned(),
        ));
    }
    let mut backup = Store::open(&Location::Sqlite(file.to_owned()))?;
    let mut store = Store::open_or_create(into)?;
    backup.copy_into(&mut store)?;
    Ok(store)
}

/// Returns how many whole UTC days lie in this time. They are removed only if that is `confirmed`.
pub fn prune(store: &mut Store, time: Interval, confirmed: bool) -> Result<usize, Error> {
    Ok(if confirmed {
        store.remove(time)?
    } else {
        store.days()?.iter().filter(|day| day.time().intersect(time) == Some(day.time())).count()
    })
}
