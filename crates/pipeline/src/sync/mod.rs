//! Brings the store up to date: from servers day by day, or from files at once.

mod accounting;
mod bills;
mod clock;
mod files;
mod live;
mod notes;
mod run;
mod shard;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{END_OF_TIME, Interval, IntervalSet};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, moment};
use gputhrift_report::store::Synced;
use gputhrift_sources::{Progress, Telemetry};
use gputhrift_store::{FORMAT, Location, Store};

use self::run::SyncRun;
use crate::{Error, Inputs, Request};

/// Without a window in the request, servers are read from where the last run settled.
pub fn sync(inputs: &Inputs, request: &Request, location: &Location, progress: &dyn Progress) -> Result<Synced, Error> {
    inputs.refuse_nothing()?;
    let source = shard::source(inputs, request)?;
    let mut request = request.clone();
    let wrong_clock = clock::check(inputs, &mut request);
    let request = &request;
    // Files are read first, so that a wrong one leaves no empty store behind.
    let files =
        (!inputs.is_live()).then(|| inputs.read(request.read_options(), &mut request.clone(), progress)).transpose()?;
    let bill = files.as_ref().map(|(telemetry, _)| bills::read(telemetry, location, request, progress)).transpose()?;
    let mut store = Store::open_or_create(location)?;
    let catalog = Catalog::with(&request.settings.gpu);
    let migrated = migrate_days(&mut store, &catalog)?;
    let cursor = store.cursor_of(&source, request.now)?;
    let mut run = SyncRun {
        store,
        inputs,
        request,
        progress,
        catalog,
        source,
        cursor,
        read: None,
        changed_days: 0,
        noted_runs: 0,
        bills: Vec::new(),
        billed_days: None,
        passed_over: IntervalSet::default(),
        warnings: Vec::new(),
        notices: wrong_clock.into_iter().chain(migrated).collect(),
    };
    let done = match files.zip(bill) {
        Some(((telemetry, _), bill)) if has_only_extras(&telemetry) => {
            run.store_serving(telemetry.serving).and_then(|()| run.store_bill(bill))
        }
        Some(((telemetry, _), bill)) => run.import(telemetry).and_then(|()| run.store_bill(bill)),
        None => run.catch_up().and_then(|()| run.store_changed_bill()),
    };
    match (done, run.read) {
        (Err(error), Some(read)) if error.is_failure() => {
            let end = moment(read.end, &request.settings.timezone);
            Err(Error::Failure(format!(
                "{error}. Everything up to {end} is stored, and the next run continues from there"
            )))
        }
        (done, _) => done.and_then(|()| run.finish()),
    }
}

fn migrate_days(store: &mut Store, catalog: &Catalog) -> Result<Option<Warning>, Error> {
    let days = store.split_whole_days(Interval::new(0, END_OF_TIME), catalog)?;
    let message = format!("This sync migrated {} to the store's format {FORMAT}.", count(days, "day"));
    Ok((days > 0).then(|| Warning::new(Code::Stored, message)))
}

/// Whether the files are only bills and the metrics of model servers, which are stored beside the ledger.
fn has_only_extras(telemetry: &Telemetry) -> bool {
    let has_extras = !telemetry.bills.is_empty() || !telemetry.serving.0.is_empty();
    has_extras && telemetry.roster.is_empty() && telemetry.census().cards.is_empty()
}
