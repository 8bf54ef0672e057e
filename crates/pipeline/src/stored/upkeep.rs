//! Locates a store, reports its status, copies it, and removes old days.

use std::path::Path;
use std::time::Duration;

use gputhrift_model::time::{self, END_OF_TIME, Interval, Millis, utc_date};
use gputhrift_model::warning::Warning;
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::rfc3339;
use gputhrift_report::statement::Statement;
use gputhrift_report::store::{Closing, Damaged, Gap, ShardGap, StoreStatus};
use gputhrift_sources::read_secret;
use gputhrift_store::{Location, Store, extent, telemetry_gaps};
use jiff::tz::TimeZone;

use super::damage::left_out_of_a_copy;
use crate::Error;
use crate::Settings;

pub const DEFAULT_STORE: &str = "gputhrift.db";

/// Returns the named store, or else the store in the settings. `password` is used if the settings have no password.
pub fn locate(named: Option<&str>, settings: &Settings, password: Option<String>) -> Result<Option<Location>, Error> {
    let own = &settings.store;
    let mut location = match named.or(own.url.as_deref()) {
        Some(text) => Some(Location::parse(text)?),
        None => own.path.clone().map(Location::Sqlite),
    };
    if let Some(Location::Postgres { url, password: used, timeout }) = &mut location {
        *timeout = Duration::from_secs_f64(own.timeout_seconds);
        // The settings' password is for the settings' server.
        let file = own.password_file.as_deref().filter(|_| own.url.as_ref().is_none_or(|own| own == url));
        *used = file.map(read_secret).transpose()?.or(password);
    }
    Ok(location)
}

/// As [`overview`], after reading the whole store to check it.
pub fn status(store: &mut Store, zone: &TimeZone) -> Result<StoreStatus, Error> {
    let damage = store.damage()?;
    let damaged = Damaged { days: damage.days.into_iter().map(utc_date).collect(), records: damage.records };
    Ok(StoreStatus { damaged: Some(damaged), ..overview(store, zone)? })
}

/// From the days' summaries alone.
pub fn overview(store: &mut Store, zone: &TimeZone) -> Result<StoreStatus, Error> {
    let days = store.days()?;
    let at = |at: Millis| rfc3339(at, zone);
    let all = extent(&days);
    let gap = |gap: Interval| Gap { from: at(gap.start), to: at(gap.end), hours: time::hours(gap.length()) };
    let closed = store.closed_months::<Statement>()?.into_iter().map(|month| Closing {
        closed: at(month.closed),
        charges: month.statement.charges(),
        currency: month.statement.currency,
        month: month.month,
    });
    let mut shard_gaps = Vec::new();
    for found in store.shard_gaps(&days, Interval::new(0, END_OF_TIME))? {
        let (cluster, shard) = (found.cluster, found.shard.to_string());
        let of_shard = |time| ShardGap { cluster: cluster.clone(), shard: shard.clone(), gap: gap(time) };
        shard_gaps.extend(found.time.iter().map(of_shard));
    }
    Ok(StoreStatus {
        schema_version: SCHEMA_VERSION,
        store: store.name.clone(),
        format: store.format,
        from: all.map(|all| at(all.start)),
        to: all.map(|all| at(all.end)),
        settled: store.settled()?.map(at),
        days: days.iter().filter(|day| !day.present.is_empty()).count(),
        unmigrated_days: store.count_whole_days()?,
        bytes: days.iter().map(|day| day.bytes).sum(),
        gaps: telemetry_gaps(&days).iter().map(gap).collect(),
        shard_gaps,
        closed_months: closed.collect(),
        damaged: None,
    })
}

/// The file appears only when it is complete, and never replaces another file. The warnings name what was damaged and
/// left out.
pub fn backup(store: &mut Store, file: &Path) -> Result<Vec<Warning>, Error> {
    let failed = |error| crate::files::cannot_write(file, &error);
    if file.symlink_metadata().is_ok() {
        return Err(Error::BadInput(format!("{} already exists; choose a new name for the backup", file.display())));
    }
    let folder = std::path::absolute(file).map_err(failed)?.with_file_name("");
    if !folder.is_dir() {
        return Err(Error::BadInput(format!("cannot write {}: its folder does not exist", file.display())));
    }
    let draft = tempfile::Builder::new().prefix(".gputhrift-").tempfile_in(folder).map_err(failed)?;
    let mut copy = Store::open_or_create(&Location::Sqlite(draft.path().to_owned()))?;
    copy.name = file.display().to_string();
    let damage = store.copy_into(&mut copy)?;
    drop(copy);
    draft.persist_noclobber(file).map_err(|failure| failed(failure.error))?;
    Ok(left_out_of_a_copy(&damage))
}

pub fn restore(file: &Path, into: &Location) -> Result<(Store, Vec<Warning>), Error> {
    if let Location::Sqlite(path) = into
        && path.canonicalize().is_ok_and(|path| file.canonicalize().is_ok_and(|file| file == path))
    {
        return Err(Error::BadInput(
            "a backup cannot be restored into itself; name a new store with --store".to_owned(),
        ));
    }
    let mut backup = Store::open(&Location::Sqlite(file.to_owned()))?;
    let mut store = Store::open_or_create(into)?;
    let damage = backup.copy_into(&mut store)?;
    Ok((store, left_out_of_a_copy(&damage)))
}

/// Returns how many whole UTC days lie in this time. They are removed only if that is `confirmed`.
pub fn prune(store: &mut Store, time: Interval, confirmed: bool) -> Result<usize, Error> {
    Ok(if confirmed {
        store.remove(time)?
    } else {
        store.days()?.iter().filter(|day| day.time().intersect(time) == Some(day.time())).count()
    })
}
