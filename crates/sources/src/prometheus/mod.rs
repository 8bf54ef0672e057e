//! Raw samples from anything that speaks the Prometheus HTTP API.
//!
//! Samples come from instant queries on range selectors. `query_range` would resample them, and repeat a
//! series for five minutes after its end.

mod client;
mod extent;
mod fetch;
mod selector;

use gputhrift_model::settings::PrometheusSettings;
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::warning::Code;
use gputhrift_model::words;

pub use client::Secrets;

use self::client::Client;
use self::selector::Selector;
use crate::collector::{Collector, Origin};
use crate::error::SourceError;
use crate::progress::Progress;

/// The times to fetch. Without a start, the server is searched for its oldest samples.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub from: Option<Millis>,
    pub to: Millis,
    /// Fetched on either side, so that verdicts at the window's edges are as they would be in a longer one.
    pub margin: Millis,
    pub now: Millis,
}

pub fn read(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    wanted: Wanted,
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let client = Client::new(url, settings, secrets)?;
    let selector = Selector::new(settings.selector.as_deref())
        .map_err(|cause| SourceError::input(&client.name, cause))?;
    let end = (wanted.to + wanted.margin).min(wanted.now);
    let times = match wanted.from {
        Some(from) => Some(Interval::new(from - wanted.margin, end)),
        None => extent::find(&client, &selector, end)?,
    };
    let fetched = times
        .map(|times| fetch::run(&client, &selector, settings, times, collector, progress))
        .transpose()?;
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
        return Err(SourceError::input(&client.name, cause));
    };
    if let Some(from) = wanted.from.filter(|&from| earliest - from > HOUR / 4) {
        let message = format!(
            "The window starts {} before the oldest GPU sample on {}, of {}. {}That time is in no figure here.",
            words::duration(earliest - from),
            client.name,
            words::moment(earliest, zone),
            extent::retention(&client)
        );
        collector.warn(Code::Retention, message);
    }
    if let Some(reason) = &fetched.partial {
        collector.warn(
            Code::Partial,
            format!(
                "{} sent incomplete replies ({reason}). Cards or hours may be missing from every figure.",
                client.name
            ),
        );
    }
    let notes = vec![format!(
        "fetched in {} {}",
        fetched.queries,
        if fetched.queries == 1 { "query" } else { "queries" }
    )];
    collector.add_origin(Origin {
        name: client.name,
        format: "Prometheus API",
        samples: fetched.samples,
        notes,
    });
    Ok(())
}
