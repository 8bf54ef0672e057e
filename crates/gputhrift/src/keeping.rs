//! `sync` and `store`, and which store a command means.

use std::path::Path;

use gputhrift_model::time::Interval;
use gputhrift_model::words::count;
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::period::{self, Period};
use gputhrift_pipeline::stored::{self, DEFAULT_STORE};
use gputhrift_pipeline::{Error, Inputs, Request};
use gputhrift_store::{Location, Store};

use crate::args::{Sources, StoreOptions, SyncOptions, Task};
use crate::now;
use crate::output::{Output, note};
use crate::progress::Bar;
use crate::repeat::repeat;

fn locate(named: Option<&str>, settings: &Settings) -> Result<Option<Location>, Error> {
    let password = ["GPUTHRIFT_STORE_PASSWORD", "PGPASSWORD"].into_iter().find_map(|name| std::env::var(name).ok());
    stored::locate(named, settings, password)
}

pub fn locate_or_default(named: Option<&str>, settings: &Settings, output: &Output) -> Result<Location, Error> {
    let location = locate(named, settings)?.unwrap_or(Location::Sqlite(DEFAULT_STORE.into()));
    protect_inputs(&location, output).map(|()| location)
}

fn protect_inputs(location: &Location, output: &Output) -> Result<(), Error> {
    if let Location::Sqlite(path) = location { output.protect_inputs(std::slice::from_ref(path)) } else { Ok(()) }
}

/// With no source named, the settings' store is read; or the default one, if the settings have no source either.
pub fn inputs(
    files: Vec<std::path::PathBuf>,
    sources: Sources,
    settings: &mut Settings,
    output: &Output,
) -> Result<Inputs, Error> {
    let (named, names_a_source) = (sources.store.clone(), sources.names_any(&files));
    let mut inputs = sources.inputs(files, settings);
    if names_a_source && named.is_some() {
        return Err(Error::BadInput(
            "--store is read in place of other sources; `gputhrift sync` adds those to it".to_owned(),
        ));
    }
    if !names_a_source {
        let default = Some(Path::new(DEFAULT_STORE)).filter(|path| inputs.clusters.is_empty() && path.exists());
        inputs.store = locate(named.as_deref(), settings)?.or(default.map(|path| Location::Sqlite(path.to_owned())));
    }
    if let Some(location) = &inputs.store {
        protect_inputs(location, output)?;
    }
    // Reclaim keeps its state in a store that may never be synced.
    if named.is_none() && inputs.has_a_source() && inputs.store.take_if(|store| has_no_days(store)).is_some() {
        note("The store has no hours until `gputhrift sync` fills it, so the sources are read.");
    }
    Ok(inputs)
}

/// One that cannot be read is left to fail where it is used.
fn has_no_days(location: &Location) -> bool {
    Store::open(location).and_then(|mut store| store.days()).is_ok_and(|days| days.is_empty())
}

pub fn sync(options: SyncOptions, mut settings: Settings, output: &Output) -> Result<(), Error> {
    let SyncOptions { files, every, from, to, shard, timezone, sources } = options;
    output.protect_inputs(&files)?;
    settings.timezone = timezone.unwrap_or(settings.timezone);
    let location = locate_or_default(sources.store.as_deref(), &settings, output)?;
    let inputs = sources.inputs(files, &mut settings);
    if shard.is_some() && !inputs.is_live() {
        return Err(Error::BadInput(
            "--shard needs a Prometheus server, because files are always imported whole".into(),
        ));
    }
    settings.store.shard = shard.or(settings.store.shard);
    let period = Period::between(from.as_deref(), to.as_deref(), &settings.timezone)?;
    let once = || {
        let request = Request { period, ..Request::new(settings.clone(), now()) };
        let synced = gputhrift_pipeline::sync::sync(&inputs, &request, &location, &Bar::default())?;
        output.show_with_warnings(&synced.warnings, |format| synced.render(format))?;
        // The notices are about the whole store, so one shard sends them.
        if settings.store.shard.is_some_and(|shard| !shard.is_first()) {
            return Ok(());
        }
        let of_budgets = gputhrift_pipeline::budgets::send_notices_from_store(&request, &location)?;
        let of_jobs = gputhrift_pipeline::explain::notices::send_from_store(&request, &location)?;
        of_budgets.result().and(of_jobs.result()).map(drop)
    };
    repeat(every, &settings.timezone, once)
}

pub fn store(options: StoreOptions, mut settings: Settings, output: &Output) -> Result<(), Error> {
    let location = locate_or_default(options.store.as_deref(), &settings, output)?;
    let zone = settings.timezone.clone();
    let mut store = match &options.task {
        Task::Restore { file } => {
            let (store, warnings) = stored::restore(file, &location)?;
            output.warn(&warnings);
            store
        }
        _ => Store::open(&location)?,
    };
    match options.task {
        Task::Status | Task::Restore { .. } => {
            let status = stored::status(&mut store, &zone)?;
            return output.show(&[], |format| status.render(format));
        }
        Task::Close { month, incomplete, gpu_price, timezone } => {
            settings.timezone = timezone.unwrap_or(zone);
            let report =
                stored::close(&mut store, &month, Request { gpu_price, ..Request::new(settings, now()) }, incomplete)?;
            output.warn(&report.warnings);
            output.write(&stored::statement(&mut store, &month, 0, output.usual_format())?.0)?;
            note(&format!("Closed {month}. `gputhrift store statement {month}` prints this again."));
        }
        Task::Statement { month, earlier } => {
            let (document, stands) = stored::statement(&mut store, &month, earlier, output.usual_format())?;
            output.write(&document)?;
            if !stands {
                note(&format!("warning: {month} was reopened after this statement, so it no longer stands."));
            }
        }
        Task::Reopen { month, incomplete } => {
            stored::reopen(&mut store, &month, now(), incomplete)?;
            note(&format!("Reopened {month}."));
        }
        Task::Backup { file } => {
            output.warn(&stored::backup(&mut store, &file)?);
            note(&format!("Wrote {}.", file.display()));
        }
        Task::Prune { from, before, yes } => {
            let instant = |flag: &str, text: &str| {
                period::instant(text, &zone).map_err(|cause| Error::BadInput(format!("{flag} `{text}` {cause}")))
            };
            let time =
                Interval::new(from.map_or(Ok(0), |from| instant("--from", &from))?, instant("--before", &before)?);
            let days = count(stored::prune(&mut store, time, yes)?, "day");
            note(&if yes { format!("Removed {days}.") } else { format!("This would remove {days}; --yes does it.") });
        }
        Task::Export { folder, only, keep_other_days, scope } => {
            let layout = match only {
                Some(only) => only.layout(),
                None if keep_other_days => stored::ExportLayout::SomePartitions,
                None => stored::ExportLayout::Both,
            };
            let written = stored::export(layout, &mut store, &scope.request(settings, now())?, &folder)?;
            output.warn(&written.warnings);
            for (name, rows) in &written.files {
                note(&format!("Wrote {} to {}.", count(*rows, "row"), folder.join(name).display()))
            }
        }
    }
    Ok(())
}
