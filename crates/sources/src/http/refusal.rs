//! What a server's failures mean, and which of them are worth another try.

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, LOCATION, RETRY_AFTER};
use std::error::Error;
use std::time::Duration;

/// Why a query gave no answer.
#[derive(Debug)]
pub enum Refusal {
    /// A shorter time may work.
    TooManySamples(String),
    /// Fewer cards may work.
    TooManySeries(String),
    /// A smaller query may work, or the server may hang.
    TooSlow(String),
    /// The same query may work later; with the pause that the server asks for.
    Passing(String, Option<Duration>),
    NotFound(StatusCode),
    Final(String),
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

pub fn transport_refusal(error: &(dyn Error + 'static)) -> Refusal {
    let cause = root_cause(error);
    let is_connecting = error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_connect);
    match cause.to_lowercase() {
        text if text.contains("peer certificate") => Refusal::Final(format!(
            "the server's certificate is not trusted ({cause}); --ca-file names the CA that signed it"
        )),
        text if text.contains("certificate") || text.contains("unknownca") => Refusal::Final(format!(
            "the server wants a client certificate that it trusts ({cause}); see --client-cert and \
             --client-key"
        )),
        _ if is_connecting => Refusal::Passing(format!("cannot connect: {cause}"), None),
        text if text.contains("timed out") => {
            Refusal::TooSlow("the server did not answer in time".to_owned())
        }
        _ => Refusal::Passing(format!("the connection failed: {cause}"), None),
    }
}

pub fn status_refusal(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Refusal {
    let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let reason =
        [&json["error"], &json["errors"][0]["error"]].into_iter().find_map(serde_json::Value::as_str);
    let said = reason.map_or_else(|| String::from_utf8_lossy(body).trim().to_owned(), str::to_owned);
    // VictoriaMetrics repeats the query before its reason, so the end of a long message is what matters.
    let tail: String = said.chars().rev().take(300).collect::<Vec<_>>().into_iter().rev().collect();
    let cause = format!("the server answered {status}{}{tail}", if tail.is_empty() { "" } else { ": " });
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let said = said.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    match status.as_u16() {
        300..=399 => Refusal::Final(format!(
            "the server redirects to {}; give the API's own address",
            header(LOCATION).and_then(|to| to.split('?').next()).unwrap_or("another address")
        )),
        401 | 403 => {
            Refusal::Final(format!("{cause}; check the token, the user and password, and the tenant header"))
        }
        404 => Refusal::NotFound(status),
        429 => Refusal::Passing(
            cause,
            header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs),
        ),
        _ if mentions(&["concurren", "too many requests"]) => Refusal::Passing(cause, None),
        _ if mentions(&[
            "maxuniquetimeseries",
            "number of series",
            "series limit",
            "max-series",
            "too many series",
        ]) =>
        {
            Refusal::TooManySeries(cause)
        }
        _ if mentions(&["timed out", "timeout", "deadline exceeded"]) => Refusal::TooSlow(cause),
        504 => Refusal::TooSlow(cause),
        413 => Refusal::TooManySamples(cause),
        _ if mentions(&[
            "too many",
            "limit",
            "exceed",
            "maxsamples",
            "not enough memory",
            "larger than max",
        ]) =>
        {
            Refusal::TooManySamples(cause)
        }
        408 | 500.. => Refusal::Passing(cause, None),
        _ => Refusal::Final(cause),
    }
}
