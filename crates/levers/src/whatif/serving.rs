//! The calculators for model servers.

use std::path::PathBuf;

use clap::Args;
use gputhrift_model::figure::Unit;
use gputhrift_model::prices::glob_matches;
use gputhrift_model::settings::Settings;
use gputhrift_model::site::{Demand, Load, Precision};
use gputhrift_model::time::{DAY, Millis};
use gputhrift_model::words::{count, duration, quantity, some_of};

use super::{Answer, between, freed, model};
use crate::autoscaling::{
    Kind, MOST_REPLICAS, Service, about_tokens, always_on, figures_of, merged, poisson, search,
};
use crate::quantization::{opened_profile, replicas_after, supported, usual_speedup};

const MOST_REQUESTS: f64 = 2e6;
const LONGEST: Millis = 400 * DAY;

#[derive(Args)]
pub struct Autoscaling {
    /// A table of requests, or vLLM's or Triton's series
    #[arg(required_unless_present = "rate")]
    pub requests: Option<PathBuf>,
    /// Only this one's [default: all, as one service]
    #[arg(long, value_name = "NAME", requires = "requests")]
    workload: Option<String>,
    /// For a table that has tokens and no times
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9))]
    pub seconds_per_token: Option<f64>,
    /// The same, for each token of the prompt
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    pub seconds_per_context_token: Option<f64>,
    /// In place of a file: requests a second, at random
    #[arg(long, value_name = "N", value_parser = between(1e-4, 1e3), conflicts_with = "requests", requires = "service_seconds")]
    rate: Option<f64>,
    /// How long each takes on average
    #[arg(long, value_name = "N", value_parser = between(1e-3, 3_600.0), requires = "rate")]
    service_seconds: Option<f64>,
    /// The rate at noon, over its mean
    #[arg(long, value_name = "N", value_parser = between(1.0, 2.0), default_value_t = 1.0)]
    peak_factor: f64,
    /// Today's [default: the fewest that meet the target, always on]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    replicas: Option<u32>,
    /// The requests that a replica serves at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000), default_value_t = 1)]
    concurrency: u32,
    /// Until a new replica serves [default: the settings']
    #[arg(long, value_name = "N", value_parser = between(0.0, 86_400.0))]
    cold_start_seconds: Option<f64>,
    /// For 95% of requests [default: the settings']
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    max_wait_seconds: Option<f64>,
    /// Also try scaling to zero
    #[arg(long)]
    no_sla: bool,
    /// For each replica
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    gpu_price: Option<f64>,
}

impl Autoscaling {
    fn load(&self, demands: &[Demand]) -> Result<Load, String> {
        if let Some((rate, seconds)) = self.rate.zip(self.service_seconds) {
            if rate * seconds > f64::from(MOST_REPLICAS * self.concurrency) {
                return Err(format!(
                    "this load needs over {}, which are too many to replay; divide --rate and --replicas alike",
                    gputhrift_model::words::count(MOST_REPLICAS as usize, "replica")
                ));
            }
            let days = (MOST_REQUESTS / rate / 86_400.0).floor().min(7.0);
            let length =
                if days >= 1.0 { days as Millis * DAY } else { (MOST_REQUESTS / rate * 1e3) as Millis };
            if length < DAY && self.peak_factor > 1.0 {
                return Err(
                    "a day at this rate is too many requests to replay; divide --rate and --replicas alike"
                        .to_owned(),
                );
            }
            return Ok(Load::Requests(poisson(rate, self.peak_factor, seconds, length, 1)));
        }
        let own: Vec<&Demand> = demands
            .iter()
            .filter(|demand| self.workload.as_ref().is_none_or(|pattern| glob_matches(pattern, &demand.name)))
            .collect();
        match (&self.workload, demands) {
            (_, []) => Err("this file has no requests".to_owned()),
            (Some(name), _) if own.is_empty() => Err(format!(
                "no requests are for `{name}`; there are {}",
                some_of(demands.iter().map(|demand| &demand.name))
            )),
            _ => Ok(merged(&own)),
        }
    }

    pub fn answer(&self, settings: &Settings, demands: &[Demand]) -> Result<Answer, String> {
        let (load, usual) = (self.load(demands)?, &settings.autoscaling);
        let (cold_start, max_wait) = (
            self.cold_start_seconds.unwrap_or(usual.cold_start_seconds),
            self.max_wait_seconds.unwrap_or(usual.max_wait_seconds),
        );
        let time = Some(Service::extent(&load))
            .filter(|time| time.length() <= LONGEST)
            .ok_or("the requests span over 400 days; is a time wrong?")?;
        let service = Service {
            load: &load,
            time,
            slots: self.concurrency,
            cold_start: (cold_start * 1e3) as Millis,
            strain: 1.0,
            zone: &settings.timezone,
        };
        let found = search(&service, self.replicas.unwrap_or(1), max_wait, self.no_sla);
        let steady = found.iter().find(|one| one.kind == Kind::AlwaysOn).map_or(1, |one| one.policy.least);
        let (today, best) = (self.replicas.unwrap_or(steady), &found[0]);

        let mut figures: Vec<_> = self
            .replicas
            .iter()
            .flat_map(|&today| figures_of("today", &service.replay(&always_on(today))))
            .collect();
        figures.extend(found.iter().flat_map(|one| figures_of(one.kind.name(), &one.replay)));
        figures.extend(freed(
            (f64::from(today) - best.replay.mean_replicas).max(0.0) * self.gpus,
            self.gpu_price,
        ));
        let mut assumptions = vec![format!(
            "Replayed over {}. A replica serves {} at once and is ready after {cold_start} s, and 95% of requests may wait {max_wait} s.",
            duration(time.length()),
            count(self.concurrency as usize, "request")
        )];
        assumptions.extend(about_tokens(demands, usual));
        assumptions.extend(found.iter().map(|one| {
            format!(
                "{}: {}{}.",
                one.kind.name(),
                one.describe(),
                if one.meets_target { "" } else { "; it misses the target, or flaps" }
            )
        }));
        let summary = match best.meets_target {
            true if today < steady => {
                format!("Today's {today} are too few to meet the target. Run {}.", best.describe())
            }
            true => format!(
                "Run {}: {} on average, against {today} always on.",
                best.describe(),
                quantity(best.replay.mean_replicas)
            ),
            false => "No policy meets the target.".to_owned(),
        };
        Ok(Answer { summary, figures, assumptions })
    }
}

fn precision(word: &str) -> Result<Precision, String> {
    word.to_owned().try_into()
}

#[derive(Args)]
pub struct Quantization {
    /// Today's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    replicas: u32,
    /// Today's precision
    #[arg(long, default_value = "fp16", value_parser = precision)]
    from: Precision,
    /// The narrower one
    #[arg(long, default_value = "fp8", value_parser = precision)]
    to: Precision,
    /// As measured [default: by a rule of thumb]
    #[arg(long, value_name = "N", value_parser = between(0.1, 100.0))]
    speedup: Option<f64>,
    /// The card, to check what it supports and which MIG profile opens
    #[arg(long, value_name = "MODEL")]
    gpu: Option<String>,
    /// What a replica needs today, in GiB
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), requires_all = ["weights", "gpu"])]
    memory: Option<f64>,
    /// The GiB of that which are weights
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), requires = "memory")]
    weights: Option<f64>,
    /// For each replica
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    gpu_price: Option<f64>,
}

impl Quantization {
    pub fn answer(&self, settings: &Settings) -> Result<Answer, String> {
        let (card, to) = (self.gpu.as_deref().map(|name| model(settings, name)).transpose()?, self.to.name());
        if self.weights > self.memory {
            return Err("--weights is a part of --memory, and cannot be more".to_owned());
        }
        let is_usual = self.from <= Precision::Fp16 && matches!(self.to, Precision::Fp8 | Precision::Int8);
        if let Some(card) = card.as_ref().filter(|card| is_usual && !supported(card).contains(&self.to)) {
            return Err(format!("{} has no fast {to}", card.model));
        }
        let usual = is_usual.then(|| usual_speedup(&settings.quantization, self.to));
        let speedup = self.speedup.or(usual).ok_or(format!(
            "there is no rule of thumb from {} to {to}; measure it, and give --speedup",
            self.from.name()
        ))?;
        let after = replicas_after(self.replicas, speedup);
        let profile = card
            .as_ref()
            .zip(self.memory.zip(self.weights))
            .and_then(|(card, (memory, weights))| opened_profile(card, memory, weights, self.from, self.to));
        let opens = profile
            .map(|profile| format!(" Its memory then fits a {profile} MIG instance."))
            .unwrap_or_default();
        let figures = [
            Unit::Factor.figure("speedup", "Throughput", speedup),
            Unit::Count.figure("replicas_after", "Replicas", f64::from(after)),
        ];
        Ok(Answer {
            summary: format!(
                "In {to}, {} do the work of {}.{opens}",
                count(after as usize, "replica"),
                self.replicas
            ),
            figures: figures
                .into_iter()
                .chain(freed(f64::from(self.replicas - after) * self.gpus, self.gpu_price))
                .collect(),
            assumptions: [
                Some("Its answers change a little; test them.".to_owned()),
                self.speedup.is_none().then(|| format!("Rule of thumb: {to} is {speedup} times as fast.")),
            ]
            .into_iter()
            .flatten()
            .collect(),
        })
    }
}
