//! Replies of the Prometheus HTTP API, live or saved, and the lines of VictoriaMetrics' export.

use std::fmt;
use std::io::BufReader;

use gputhrift_model::telemetry::Labels;
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use gputhrift_model::warning::Code;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::series::{TimeSeries, push_series};
use crate::collector::{Collector, Origin};
use crate::error::{Fault, SourceError};
use crate::files::Input;

use crate::progress::Progress;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reply {
    pub status: String,
    pub error: String,
    warnings: Vec<String>,
    is_partial: bool,
    data: Option<Data>,
    // An exported line is a series of its own, with its values and times apart.
    metric: Option<Labels>,
    values: Vec<Option<Number>>,
    timestamps: Vec<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    result: Option<Vec<ReplySeries>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplySeries {
    metric: Labels,
    /// Seconds and a value.
    value: Option<(f64, Number)>,
    values: Vec<(f64, Number)>,
}

/// The API writes values as strings, so that it can say `NaN`.
#[derive(Clone, Copy)]
struct Number(f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct AnyNumber;

        impl Visitor<'_> for AnyNumber {
            type Value = f64;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a number")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
                fast_float2::parse(text).map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }

            fn visit_f64<E>(self, value: f64) -> Result<f64, E> {
                Ok(value)
            }

            fn visit_i64<E>(self, value: i64) -> Result<f64, E> {
                Ok(value as f64)
            }

            fn visit_u64<E>(self, value: u64) -> Result<f64, E> {
                Ok(value as f64)
            }
        }

        input.deserialize_any(AnyNumber).map(Self)
    }
}

impl Reply {
    pub fn has_result(&self) -> bool {
        self.data.as_ref().is_some_and(|data| data.result.is_some())
    }

    /// Why the reply may lack some of the data.
    pub fn incompleteness(&self) -> Option<String> {
        let flagged = self.is_partial.then(|| "some storage nodes did not answer".to_owned());
        self.warnings.first().cloned().or(flagged)
    }

    pub fn into_series(self) -> impl Iterator<Item = TimeSeries> {
        let exported = self.metric.map(|metric| {
            let points = self.timestamps.iter().zip(self.values);
            let values = points.map(|(at, value)| (at / 1e3, value.unwrap_or(Number(f64::NAN)))).collect();
            ReplySeries { metric, value: None, values }
        });
        let point = |(seconds, value): (f64, Number)| ((seconds * 1e3 + 0.5) as Millis, value.0);
        self.data.and_then(|data| data.result).into_iter().flatten().chain(exported).map(move |mut series| {
            series.values.extend(series.value);
            let points = series.values.into_iter().map(point).collect();
            TimeSeries { name: series.metric.remove("__name__"), labels: series.metric, points }
        })
    }
}

/// A file of one reply, or of several one after another.
pub fn read(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let place = input.name.as_str();
    let (mut samples, mut unnamed) = (0, 0);
    for reply in
        serde_json::Deserializer::from_reader(BufReader::new(input.text(progress)?)).into_iter::<Reply>()
    {
        let reply = reply.map_err(|error| {
            // Well-formed JSON of another shape is some other program's file.
            let is_foreign =
                error.is_data() && samples == 0 && !error.to_string().contains("expected a number");
            let fault = if is_foreign { Fault::Unrecognised } else { Fault::BadInput };
            SourceError { fault, ..SourceError::in_json(place, "Prometheus API reply", &error) }
        })?;
        if reply.status == "error" {
            return Err(SourceError::input(place, format!("the saved reply is an error: {}", reply.error)));
        }
        if let Some(reason) = reply.incompleteness() {
            collector.warn(
                Code::Partial,
                format!("The server marked the reply in {place} as incomplete: {reason}."),
            );
        }
        let taken = push_series(reply.into_series(), place, Interval::new(0, END_OF_TIME), collector)?;
        samples += taken.samples;
        unnamed += taken.unnamed;
    }
    let nameless = "have no metric name; save a query of the plain metric, with no function around it";
    match (samples, unnamed) {
        (0, 0) => {
            return Err(SourceError::new(
                Fault::Unrecognised,
                place,
                "this JSON is no Prometheus API reply with DCGM_FI_… series",
            ));
        }
        (0, _) => return Err(SourceError::input(place, format!("its series {nameless}"))),
        (_, 0) => {}
        _ => collector.warn(Code::BadRow, format!("Left out {unnamed} series of {place} that {nameless}.")),
    }
    collector.add_origin(Origin {
        name: input.name.clone(),
        format: "saved API reply",
        samples,
        notes: Vec::new(),
    });
    Ok(())
}
