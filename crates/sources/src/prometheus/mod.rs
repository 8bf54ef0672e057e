//! Samples from anything that speaks the Prometheus HTTP API.
//!
//! Raw samples come from instant queries on range selectors. `query_range` would resample them, and repeat a
//! series for five minutes after its end.

mod extent;
mod fetch;
mod history;
mod query;
mod reduce;
mod route;
mod selector;

use gputhrift_model::settings::PrometheusSettings;
use gputhrift_model::time::{HOUR, Interval, Millis, SECOND};
use gputhrift_model::warning::Code;
use gputhrift_model::words;

pub use reduce::recording_rules;
pub use selector::Selector;

use self::query::Querier;
use self::route::Route;
use crate::collector::{Collector, Origin};
use crate::dcgm::metric_names;
use crate::error::SourceError;
use crate::http::{Api, Client, Secrets};
use crate::progress::Progress;
use crate::site::{SERVING_METRICS, ServingSeries};

const API: Api = Api {
    name: "Prometheus",
    root: "/api/v1/",
    setting: "prometheus",
    not_found: "the URL should be the part before /api/v1, which for Mimir ends in /prometheus",
};

/// The times to fetch. Without a start, the server is searched for its oldest samples.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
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

fn gpu_series(client: &Client, settings: &PrometheusSettings) -> Result<Selector, SourceError> {
    Selector::new(&metric_names().collect::<Vec<_>>().join("|"), "", settings.selector.as_deref())
        .map_err(|cause| SourceError::input(&client.name, cause))
}

/// A time at most a day before the server's oldest GPU sample.
pub fn oldest(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    now: Millis,
) -> Result<Option<Millis>, SourceError> {
    let client = Client::new(API, url, settings, secrets)?;
    Ok(extent::find(&client, &gpu_series(&client, settings)?, now)?.map(|times| times.start))
}

/// How far the server's clock is ahead of `clock`, leaving out what the time of asking could explain.
pub fn clock_lead(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    clock: &dyn Fn() -> Millis,
) -> Result<Option<Millis>, SourceError> {
    let (client, asked) = (Client::new(API, url, settings, secrets)?, clock());
    let reply: serde_json::Value = client
        .get("query", &[("query", "vector(time())".to_owned())], |_| Ok(()))
        .map_err(|refusal| client.failure(refusal))?;
    let theirs =
        reply["data"]["result"][0]["value"][0].as_f64().map(|seconds| (seconds * SECOND as f64) as Millis);
    Ok(theirs.map(|theirs| theirs - theirs.clamp(asked, clock().max(asked))))
}

/// Adds vLLM's and Triton's series of this time.
pub fn read_serving(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    times: Interval,
    into: &mut ServingSeries,
) -> Result<(), SourceError> {
    const HOURS_AT_ONCE: Millis = 6;
    let client = Client::new(API, url, settings, secrets)?;
    let selector = Selector::new(&SERVING_METRICS.join("|"), "", settings.selector.as_deref())
        .map_err(|cause| SourceError::input(&client.name, cause))?;
    let query = format!("{selector}[{HOURS_AT_ONCE}h]");
    let querier = Querier { client: &client, allow_partial: settings.allow_partial };
    for start in (times.start..times.end).step_by((HOURS_AT_ONCE * HOUR) as usize) {
        let reply = querier.instant(&query, start + HOURS_AT_ONCE * HOUR);
        into.add_reply(reply.map_err(|refusal| client.failure(refusal))?);
    }
    Ok(())
}

pub fn read(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    wanted: Wanted,
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let client = Client::new(API, url, settings, secrets)?;
    let selector = gpu_series(&client, settings)?;
    let end = (wanted.to + wanted.margin).min(wanted.now);
    let times = match wanted.from {
        Some(from) => Some(Interval::new(from - wanted.margin, end)),
        None => extent::find(&client, &selector, end)?,
    };
    let querier = &Querier { client: &client, allow_partial: settings.allow_partial };
    // Pods come first, since the reduced path needs their times.
    let history = times
        .filter(|_| settings.kube_state_metrics)
        .map(|times| history::read(querier, settings, times, collector, progress));
    let history = history.transpose()?.unwrap_or(0);
    if let Some(times) = times.filter(|_| collector.options.wants_kv_cache) {
        history::read_kv_cache(querier, settings, times, collector)?;
    }
    let route = Route { querier, selector: &selector, settings, may_reduce: wanted.may_reduce, collector };
    let fetched = times.map(|times| route.fetch(times, progress)).transpose()?;
    if history > 0 {
        collector.add_origin(Origin {
            name: client.name.clone(),
            format: "kube-state-metrics",
            samples: history,
            notes: Vec::new(),
        });
    }
    let zone = &collector.options.zone;
    let Some((fetched, earliest)) =
        fetched.and_then(|fetched| fetched.earliest.map(|earliest| (fetched, earliest)))
    else {
        let when = match wanted.from {
            Some(from) => format!("from {} to {}", words::moment(from, zone), words::moment(wanted.to, zone)),
            None => "in the last three years".to_owned(),
        };
        let cause = format!(
            "the server has no dcgm-exporter samples {when}. {}Check the window, the tenant header and the selector, \
             and that DCGM_FI_DEV_GPU_UTIL is scraped",
            extent::retention(&client)
        );
        if wanted.may_be_empty || history > 0 {
            collector.warn(Code::Retention, format!("{}: {cause}.", client.name));
            return Ok(());
        }
        return Err(SourceError::input(&client.name, cause));
    };
    if let Some(from) = wanted.from.filter(|&from| earliest - from > HOUR / 4) {
        let message = format!(
            "The window starts {} before the oldest GPU sample on {}, of {}. {}Nothing was measured \
             in that time.",
            words::duration(earliest - from),
            client.name,
            words::moment(earliest, zone),
            extent::retention(&client)
        );
        collector.warn(Code::Retention, message);
    }
    if let Some(reason) = &fetched.tally.partial {
        collector.warn(
            Code::Partial,
            format!(
                "{} sent incomplete replies ({reason}). Cards or hours may be missing from every figure.",
                client.name
            ),
        );
    }
    if fetched.is_reduced() {
        let message = format!(
            "{} was read as five-minute summaries, and raw wherever those left a state in doubt. Hours may differ \
             slightly from the raw samples', which --reduce never reads.",
            client.name
        );
        collector.warn(Code::Reduced, message);
    }
    let notes = vec![fetched.note()];
    collector.add_origin(Origin {
        name: client.name,
        format: "Prometheus API",
        samples: fetched.samples,
        notes,
    });
    Ok(())
}
