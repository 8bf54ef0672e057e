//! vLLM's and Triton's series, as the load on each pod.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use gputhrift_model::site::{Demand, Load, LoadSample};
use gputhrift_model::telemetry::Labels;
use gputhrift_model::time::{self, MINUTE, Millis};

use crate::dcgm::{self, Reply};
use crate::error::SourceError;
use crate::files::Input;
use crate::progress::Silent;

/// Triton has no gauge of running requests; by Little's law that is the growth of their time out of the queue.
pub const SERVING_METRICS: [&str; 5] = [
    "vllm:num_requests_running",
    "vllm:num_requests_waiting",
    "nv_inference_pending_request_count",
    "nv_inference_request_duration_us",
    "nv_inference_queue_duration_us",
];
/// Labels that tell two scrapers of one series apart.
const OF_THE_SCRAPER: [&str; 5] = ["__name__", "prometheus_replica", "replica", "job", "service"];

pub fn is_exposition(head: &[u8]) -> bool {
    head.starts_with(b"vllm:") || head.starts_with(b"nv_inference_")
}

/// By metric and labels.
#[derive(Default)]
pub struct ServingSeries(BTreeMap<(usize, Labels), Vec<(Millis, f64)>>);

impl ServingSeries {
    fn add(&mut self, name: &str, mut labels: Labels, points: impl IntoIterator<Item = (Millis, f64)>) {
        let Some(metric) = SERVING_METRICS.iter().position(|&known| known == name.trim_end_matches("_total"))
        else {
            return;
        };
        labels.retain(|key, _| !OF_THE_SCRAPER.contains(&key.as_str()));
        self.0
            .entry((metric, labels))
            .or_default()
            .extend(points.into_iter().filter(|(_, value)| value.is_finite() && *value >= 0.0));
    }

    pub(crate) fn add_reply(&mut self, reply: Reply) {
        for series in reply.into_series() {
            self.add(&series.name.unwrap_or_default(), series.labels, series.points);
        }
    }

    fn samples(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    fn refuse_nothing_new(&self, before: usize, input: &Input) -> Result<(), SourceError> {
        let cause = "these metrics have no dated samples of vllm:num_requests_running or Triton's nv_inference_… series";
        if self.samples() > before { Ok(()) } else { Err(SourceError::input(&input.name, cause)) }
    }

    pub(super) fn read_reply(&mut self, input: &Input) -> Result<(), SourceError> {
        let before = self.samples();
        for reply in serde_json::Deserializer::from_reader(BufReader::new(input.text(&Silent)?)).into_iter() {
            self.add_reply(
                reply.map_err(|error| SourceError::in_json(&input.name, "Prometheus API reply", &error))?,
            );
        }
        self.refuse_nothing_new(before, input)
    }

    pub(super) fn read_exposition(&mut self, input: &Input) -> Result<(), SourceError> {
        let before = self.samples();
        for (number, line) in (1..).zip(BufReader::new(input.text(&Silent)?).lines()) {
            let line = line.map_err(|error| input.unreadable(error))?;
            if SERVING_METRICS.iter().any(|name| line.starts_with(name)) {
                let (name, labels, point) =
                    dcgm::sample(&line).map_err(|cause| SourceError::at_line(&input.name, number, cause))?;
                self.add(name, labels, point);
            }
        }
        self.refuse_nothing_new(before, input)
    }

    /// Each series counts with its mean over a minute, so that series which are scraped at different moments add up.
    pub(super) fn demands(self) -> Vec<Demand> {
        let mut pods: BTreeMap<String, BTreeMap<Millis, [f64; 2]>> = BTreeMap::new();
        for ((metric, labels), mut points) in self.0 {
            points.sort_by_key(|&(at, _)| at);
            if metric >= 3 {
                let growth = points.windows(2).filter(|pair| pair[1].0 > pair[0].0 && pair[1].1 >= pair[0].1);
                points = growth
                    .map(|pair| (pair[1].0, (pair[1].1 - pair[0].1) / 1e3 / (pair[1].0 - pair[0].0) as f64))
                    .collect();
            }
            let label = |keys: &[&str]| keys.iter().find_map(|&key| labels.get(key)).cloned();
            let name = [label(&["namespace"]), label(&["pod", "model_name", "model", "instance"])]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>();
            let minutes = pods.entry(name.join("/")).or_default();
            let (column, sign) = [(0, 1.0), (1, 1.0), (1, 1.0), (0, 1.0), (0, -1.0)][metric];
            for minute in points.chunk_by(|a, b| a.0 / MINUTE == b.0 / MINUTE) {
                let mean = minute.iter().map(|&(_, value)| value).sum::<f64>() / minute.len() as f64;
                minutes.entry(time::floor(minute[0].0, MINUTE)).or_default()[column] += sign * mean;
            }
        }
        let sample = |(at, [running, waiting]): (Millis, [f64; 2])| LoadSample {
            at,
            running: running.max(0.0) as f32,
            waiting: waiting as f32,
        };
        let demands =
            pods.into_iter().filter(|(_, minutes)| !minutes.is_empty()).map(|(name, minutes)| Demand {
                name,
                load: Load::Series(minutes.into_iter().map(sample).collect()),
                is_from_tokens: false,
            });
        demands.collect()
    }
}
