//! Replies of the Prometheus HTTP API, live or saved, and the lines of VictoriaMetrics' export.

use std::fmt;
use std::io::BufReader;

use gputhrift_model::telemetry::Labels;
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use gputhrift_model::warning::Code;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::labels::{NO_CARD, identify};
use super::metrics::Metric;
use crate::collector::{Collector, Origin, locked};
use crate::error::{Fault, SourceError};
use crate::files::Input;
use crate::kubernetes::state_metrics::{self, Seen};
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

/// What one reply added.
#[derive(Clone, Copy, Default)]
pub struct Taken {
    pub samples: u64,
    pub earliest: Option<Millis>,
    /// Series that a query stripped of their name.
    unnamed: u64,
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

    /// Gives the series the name that a function took from them.
    pub fn named(mut self, name: &str) -> Self {
        let all = self.data.iter_mut().flat_map(|data| data.result.iter_mut().flatten());
        all.for_each(|series| _ = series.metric.insert("__name__".to_owned(), name.to_owned()));
        self
    }

    pub fn into_series(self) -> impl Iterator<Item = (Labels, Vec<(Millis, f64)>)> {
        let point = |(seconds, value): (f64, Number)| ((seconds * 1e3).round() as Millis, value.0);
        let all = self.data.and_then(|data| data.result).into_iter().flatten();
        all.map(move |series| {
            (series.metric, series.values.into_iter().chain(series.value).map(point).collect())
        })
    }

    /// Pushes the DCGM and kube-state-metrics samples that lie `within`.
    pub fn push(self, place: &str, within: Interval, collector: &Collector) -> Result<Taken, SourceError> {
        let exported = self.metric.map(|metric| {
            let points = self.timestamps.iter().zip(self.values);
            let values = points.map(|(at, value)| (at / 1e3, value.unwrap_or(Number(f64::NAN)))).collect();
            ReplySeries { metric, value: None, values }
        });
        let mut sink = collector.sink();
        let mut taken = Taken::default();
        for series in self.data.and_then(|data| data.result).into_iter().flatten().chain(exported) {
            let name = series.metric.get("__name__");
            taken.unnamed += u64::from(name.is_none());

            let points = series
                .values
                .iter()
                .chain(&series.value)
                .map(|&(seconds, value)| ((seconds * 1e3).round() as Millis, value.0));
            let mut points = points.filter(|&(at, _)| within.contains(at)).peekable();
            let Some(&(first, value)) = points.peek() else { continue };
            if let Some(name) = name.filter(|name| state_metrics::is_read(name)) {
                let mut seen = Seen::at(first, value);
                for (at, value) in points {
                    seen.merge(Seen::at(at, value));
                    taken.samples += 1;
                }
                let mut labels = series.metric.clone();
                labels.remove("__name__");
                locked(&collector.kubernetes).state_metrics.add(name, labels, seen);
                continue;
            }
            let Some(metric) = name.and_then(|name| Metric::named(name.as_bytes())) else { continue };
            let target = match identify(&series.metric, &collector.options) {
                Some(identity) => sink.series(identity),
                None if metric == Metric::Other => continue,
                None => {
                    return Err(SourceError::input(
                        place,
                        format!("{}: {NO_CARD}", name.map_or("", String::as_str)),
                    ));
                }
            };
            taken.earliest = Some(taken.earliest.map_or(first, |earliest| earliest.min(first)));
            for (at, value) in points {
                metric.push(&mut sink, target, at, value)?;
                taken.samples += 1;
            }
        }
        Ok(taken)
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
        let taken = reply.push(place, Interval::new(0, END_OF_TIME), collector)?;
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
