//! Finds roughly when the server has GPU samples, from its index and without reading any.

use gputhrift_model::time::{DAY, Interval, Millis};
use serde::Deserialize;

use super::query::{STRIDE, search};
use super::selector::Selector;
use crate::error::SourceError;
use crate::http::Client;

const STRIDES: i64 = 37;

#[derive(Deserialize)]
struct Answer<T> {
    data: Option<T>,
}

/// Some servers ignore the selector here, hence the `prefix` of the names it would match.
pub fn has_samples(
    client: &Client,
    selector: &Selector,
    times: Interval,
    prefix: &str,
) -> Result<bool, SourceError> {
    let answer =
        client.get::<Answer<Vec<String>>>("label/__name__/values", &search(selector, times), |_| Ok(()));
    let names = answer.map_err(|refusal| client.failure(refusal))?.data.unwrap_or_default();
    Ok(names.iter().any(|name| name.starts_with(prefix)))
}

/// An interval that holds all samples of the three years before `end`, and at most a day more on each side.
pub fn find(client: &Client, selector: &Selector, end: Millis) -> Result<Option<Interval>, SourceError> {
    let has_samples = |times| has_samples(client, selector, times, "DCGM_");
    let mut filled = Vec::new();
    for stride in
        (0..STRIDES).map(|back| Interval::new((end - (back + 1) * STRIDE).max(0), end - back * STRIDE))
    {
        if stride.length() > 0 && has_samples(stride)? {
            filled.push(stride);
        }
    }
    let Some((&(mut newest), &(mut oldest))) = filled.first().zip(filled.last()) else { return Ok(None) };
    let halves = |times: Interval| {
        let middle = times.start + times.length() / 2;
        (Interval::new(times.start, middle), Interval::new(middle, times.end))
    };
    while oldest.length() > DAY {
        let (first, second) = halves(oldest);
        oldest = if has_samples(first)? { first } else { second };
    }
    while newest.length() > DAY {
        let (first, second) = halves(newest);
        newest = if has_samples(second)? { second } else { first };
    }
    Ok(Some(oldest.hull(newest)))
}

/// A sentence on how long the server keeps samples. Only Prometheus itself will say.
pub fn retention(client: &Client) -> String {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Runtime {
        storage_retention: String,
    }
    match client.get_once::<Answer<Runtime>>("status/runtimeinfo", &[]).ok().and_then(|answer| answer.data) {
        Some(runtime) => format!("Its retention is {}. ", runtime.storage_retention),
        None => "Its retention may not reach that far. ".to_owned(),
    }
}
