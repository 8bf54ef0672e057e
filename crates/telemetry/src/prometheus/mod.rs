//! Samples from anything that speaks the Prometheus HTTP API.
//!
//! Raw samples come from instant queries on range selectors. `query_range` would resample them, and repeat a
//! series for five minutes after its end.

mod extent;
mod fetch;
mod history;
mod index;
mod nodes;
mod query;
mod reduce;
mod selector;
mod strategy;

use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use gputhrift_io::http::{Api, Client, Secrets};
use gputhrift_io::settings::PrometheusSettings;
use gputhrift_io::{Origin, Progress, Silent, SourceError, locked};
use gputhrift_model::serving::ServingHistory;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{HOUR, Interval, Millis, SECOND};
use gputhrift_model::warning::Code;
use gputhrift_model::words;

use self::fetch::{Fetch, Method};
use self::query::Querier;
use self::strategy::FetchStrategy;
use crate::collector::SampleCollector;
use crate::exporters::Exporters;
use crate::serving::{self, ServingSeries};
pub use nodes::{NodeSelection, nodes};
pub use reduce::recording_rules;
pub use selector::Selector;
pub use strategy::AllocationEdges;

const API: Api = Api {
    name: "Prometheus",
    root: "/api/v1/",
    setting: "prometheus",
    not_found: "the URL should be the part before /api/v1, which for Mimir ends in /prometheus",
};

/// The times to fetch. Without a start, the server is searched for its oldest samples.
#[derive(Clone, Copy, Debug)]
pub struct FetchWindow {
    pub from: Option<Millis>,
    pub to: Millis,
    /// Fetched on either side, so that verdicts at the window's edges are as they would be in a longer one.
    pub margin: Millis,
    pub now: Millis,
    /// A server without samples is then a warning and no error, as when a scheduler gives the hours.
    pub may_be_empty: bool,
    /// The time of each single sample is not needed, and the schedulers have been read.
    pub may_reduce: bool,
}

/// A time at most a day before the server's oldest GPU sample.
pub fn oldest(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    now: Millis,
) -> Result<Option<Millis>, SourceError> {
    let client = Client::new(API, url, settings, secrets)?;
    Ok(extent::find(&Querier::new(&client, settings)?, Exporters::built_in(), now)?.map(|times| times.start))
}

/// How far the server's clock is ahead of `clock`, leaving out what the time of asking could explain.
pub fn clock_lead(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    clock: &dyn Fn() -> Millis,
) -> Result<Option<Millis>, SourceError> {
    let asked = clock();
    let theirs = time(url, settings, secrets)?;
    Ok(theirs.map(|theirs| theirs - theirs.clamp(asked, clock().max(asked))))
}

/// The current time on the server's clock.
pub fn time(url: &str, settings: &PrometheusSettings, secrets: &Secrets) -> Result<Option<Millis>, SourceError> {
    let client = Client::new(API, url, settings, secrets)?;
    match client.get::<serde_json::Value>("query", &[("query", "vector(time())".to_owned())], |_| Ok(())) {
        Ok(reply) => {
            Ok(reply["data"]["result"][0]["value"][0].as_f64().map(|seconds| (seconds * SECOND as f64) as Millis))
        }
        // A managed service may refuse a query that names no metric, but it dates the refusal.
        Err(refusal) => {
            let date = client.service.as_ref().and_then(|_| client.date()?.duration_since(UNIX_EPOCH).ok());
            date.map(|date| Some(date.as_millis() as Millis)).ok_or_else(|| client.failure(refusal))
        }
    }
}

/// Adds the inference servers' series of this time.
pub fn read_serving(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    times: Interval,
) -> Result<ServingHistory, SourceError> {
    let client = Client::new(API, url, settings, secrets)?;
    let querier = &Querier::new(&client, settings)?;
    let into = Mutex::new(ServingSeries::default());
    let take = |series| Ok(locked(&into).add_all(series));
    let groups = &[querier.select(serving::metric_names(), times)];
    Fetch { querier, groups, shard_label: "pod", method: Method::Raw }.run(times, &take, &Silent)?;
    Ok(std::mem::take(&mut *locked(&into)).finish())
}

pub fn read(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    wanted: FetchWindow,
    collector: &SampleCollector,
    allocation_edges: AllocationEdges,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let client = Client::new(API, url, settings, secrets)?;
    let exporters = collector.options.exporters;
    let querier = &Querier::new(&client, settings)?;
    let end = (wanted.to + wanted.margin).min(wanted.now);
    let times = match wanted.from {
        Some(from) => Some(Interval::new(from - wanted.margin, end)),
        None => extent::find(querier, exporters, end)?,
    };
    // Pods come first, since the reduced path needs their times.
    let history =
        times.filter(|_| settings.kube_state_metrics).map(|times| history::read(querier, times, collector, progress));
    let history = history.transpose()?.unwrap_or(0);
    if let Some(times) = times.filter(|_| collector.options.wants_kv_cache) {
        history::read_kv_cache(querier, times, collector)?;
    }
    let fetch = |times| {
        let selector = &querier.select(exporters.metric_names(), times);
        FetchStrategy { querier, selector, may_reduce: wanted.may_reduce, collector, allocation_edges }
            .fetch(times, progress)
    };
    let fetched = times.map(fetch).transpose()?;
    if history > 0 {
        collector.add_origin(Origin {
            name: client.name.clone(),
            format: "kube-state-metrics",
            samples: history,
            notes: Vec::new(),
        });
    }
    let zone = &collector.options.tables.zone;
    let Some((fetched, earliest)) = fetched.and_then(|fetched| fetched.earliest.map(|earliest| (fetched, earliest)))
    else {
        let when = match wanted.from {
            Some(from) => format!("from {} to {}", words::moment(from, zone), words::moment(wanted.to, zone)),
            None => "in the last three years".to_owned(),
        };
        let cause = format!(
            "the server has no samples from a GPU exporter {when}. {}Check the window, the tenant header and the \
             selector, and that {} is scraped",
            extent::retention(&client),
            exporters.usual_metrics(&[Signal::Utilization, Signal::Engine])
        );
        if wanted.may_be_empty || history > 0 {
            collector.warn(Code::Retention, format!("{}: {cause}.", client.name));
            return Ok(());
        }
        return Err(SourceError::input(&client.name, cause));
    };
    if let Some(from) = wanted.from.filter(|&from| earliest - from > HOUR / 4) {
        let message = format!(
            "The window starts {} before the oldest GPU sample on {}, which is from {}. {}Nothing was measured \
             in that time.",
            words::duration(earliest - from),
            client.name,
            words::moment(earliest, zone),
            extent::retention(&client)
        );
        collector.warn(Code::Retention, message);
    }
    if let Some(reason) = &fetched.stats.partial {
        collector.warn(
            Code::Partial,
            format!(
                "{} sent incomplete replies ({reason}). GPUs or hours may be missing from every figure.",
                client.name
            ),
        );
    }
    if fetched.is_reduced() {
        let message = format!(
            "{} was read as five-minute summaries, with raw samples wherever a summary left a GPU's state \
             unclear. Hours may differ slightly from those of the raw samples. To read only raw samples, use \
             `--reduce never`.",
            client.name
        );
        collector.warn(Code::Reduced, message);
    }
    let notes = vec![fetched.note()];
    collector.add_origin(Origin { name: client.name, format: "Prometheus API", samples: fetched.samples, notes });
    Ok(())
}
