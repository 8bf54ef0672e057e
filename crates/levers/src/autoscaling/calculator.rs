//! `gputhrift whatif autoscaling`.

use std::path::PathBuf;

use gputhrift_model::patterns::glob_matches;
use gputhrift_model::site::{Demand, Load, SiteData, TokenTimes};
use gputhrift_model::time::{DAY, Millis};
use gputhrift_model::words::{count, duration, quantity, some_of};

use super::load::{merged, poisson, token_assumption};
use super::replay::Service;
use super::search::{MOST_REPLICAS, PolicyKind, always_on, search};
use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, FieldKind, FieldRule, GPU_PRICE, GPUS, NODE_GPUS, POSITIVE,
    TableRequest, freed, inputs,
};

const MOST_REQUESTS: f64 = 2e6;
const LONGEST_REPLAY: Millis = 400 * DAY;

inputs! {
    pub struct Inputs {
        /// A table of requests, or saved metrics of vLLM, SGLang, TGI or Triton
        requests: Option<PathBuf> = FieldRule::new(FieldKind::File, "REQUESTS").required_unless("rate"),
        /// Use only the requests of this workload [default: all requests, as one service]
        workload: Option<String> = FieldRule::new(FieldKind::Text, "NAME").requires(&["requests"]).about_a_file(),
        /// Seconds to generate one token, for a table that has token counts but no times
        seconds_per_token: Option<f64> = POSITIVE.about_a_file(),
        /// Seconds to process one token of the prompt, for the same kind of table
        seconds_per_context_token: Option<f64> = AMOUNT.about_a_file(),
        /// Simulate this many requests a second, arriving at random
        rate: Option<f64> =
            FieldRule::number(1e-4, 1e3).conflicts_with(&["requests"])
                .requires(&["service-seconds"])
                .labeled("Requests per second"),
        /// The mean time to serve one request, in seconds
        service_seconds: Option<f64> = FieldRule::number(1e-3, 3_600.0).requires(&["rate"]),
        /// The request rate at noon, as a multiple of the mean rate
        peak_factor: f64 = FieldRule::number(1.0, 2.0).or("1"),
        /// The number of replicas today [default: the smallest fixed number that meets the target]
        replicas: Option<u32> = FieldRule::whole_number(1, 10_000),
        /// The number of requests that one replica serves at once
        concurrency: u32 = FieldRule::whole_number(1, 10_000).or("1"),
        /// Seconds until a new replica can serve [default: from the settings]
        cold_start_seconds: Option<f64> = FieldRule::number(0.0, 86_400.0),
        /// The longest wait for 95% of requests, in seconds [default: from the settings]
        max_wait_seconds: Option<f64> = FieldRule::number(0.0, 86_400.0),
        /// The service has no availability target, so also try one replica and scaling to zero
        no_sla: bool = FieldRule::new(FieldKind::Switch, "").labeled("No availability target"),
        /// The number of GPUs of each replica
        gpus: f64 = GPUS.labeled("GPUs per replica"),
        /// The GPUs of one rented node, to divide the value into cash and capacity (1 if GPUs are billed singly)
        gpus_per_node: Option<u32> = NODE_GPUS,
        /// The price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Inputs {
    fn simulated_load(&self, rate: f64, seconds: f64) -> Result<Load, CalculatorError> {
        let advice = "divide --rate and --replicas by the same number";
        if rate * seconds > f64::from(MOST_REPLICAS * self.concurrency) {
            let most = count(MOST_REPLICAS as usize, "replica");
            return Err(CalculatorError::NoAnswer(format!(
                "this load needs over {most}, which are too many to replay; {advice}"
            )));
        }
        let days = (MOST_REQUESTS / rate / 86_400.0).floor().min(7.0);
        let length = if days >= 1.0 { days as Millis * DAY } else { (MOST_REQUESTS / rate * 1e3) as Millis };
        if length < DAY && self.peak_factor > 1.0 {
            return Err(CalculatorError::NoAnswer(format!(
                "a day at this rate is too many requests to replay; {advice}"
            )));
        }
        Ok(Load::Requests(poisson(rate, self.peak_factor, seconds, length, 1)))
    }

    fn recorded_load(&self, demands: &[Demand]) -> Result<Load, CalculatorError> {
        if demands.is_empty() {
            return Err(CalculatorError::no_answer("this file has no requests"));
        }
        let pattern = self.workload.as_deref().unwrap_or("*");
        let own: Vec<&Demand> = demands.iter().filter(|demand| glob_matches(pattern, &demand.name)).collect();
        if own.is_empty() {
            let names = some_of(demands.iter().map(|demand| &demand.name));
            return Err(CalculatorError::NoAnswer(format!("no requests are for `{pattern}`; the file has {names}")));
        }
        Ok(merged(&own))
    }

    fn token_times(&self, config: &LeverConfig) -> TokenTimes {
        let usual = config.levers.autoscaling.token_times();
        TokenTimes {
            generated: self.seconds_per_token.or(usual.generated),
            context: self.seconds_per_context_token.unwrap_or(usual.context),
        }
    }
}

impl Calculate for Inputs {
    fn table(&self, config: &LeverConfig) -> Option<TableRequest<'_>> {
        Some(TableRequest { path: self.requests.as_deref()?, tokens: self.token_times(config) })
    }

    fn answer(&self, config: &LeverConfig, site: &SiteData) -> Result<Answer, CalculatorError> {
        let load = match self.rate.zip(self.service_seconds) {
            Some((rate, seconds)) => self.simulated_load(rate, seconds)?,
            None => self.recorded_load(&site.demands)?,
        };
        let cold_start = self.cold_start_seconds.unwrap_or(config.levers.autoscaling.cold_start_seconds);
        let max_wait = self.max_wait_seconds.unwrap_or(config.levers.autoscaling.max_wait_seconds);
        let time = Service::extent(&load);
        if time.length() > LONGEST_REPLAY {
            return Err(CalculatorError::no_answer("the requests span over 400 days; check the timestamps"));
        }
        let service = Service {
            load: &load,
            time,
            slots: self.concurrency,
            cold_start: (cold_start * 1e3) as Millis,
            strain: 1.0,
            zone: &config.timezone,
        };
        let candidates = search(&service, self.replicas.unwrap_or(1), max_wait, self.no_sla);
        let steady = candidates.iter().find(|one| one.kind == PolicyKind::AlwaysOn).map_or(1, |one| one.policy.least);
        let today = self.replicas.unwrap_or(steady);
        let best = &candidates[0];

        let mut figures = Vec::new();
        if self.replicas.is_some() {
            figures.extend(service.replay(&always_on(today)).figures("today"));
        }
        figures.extend(candidates.iter().flat_map(|one| one.replay.figures(one.kind.name())));
        let freed_gpus = (f64::from(today) - best.replay.mean_replicas).max(0.0) * self.gpus;
        figures.extend(freed(freed_gpus, self.gpu_price));

        let mut assumptions = vec![format!(
            "The replay covers {}. A replica serves {} at once and is ready after {cold_start} s, and 95% of \
             requests may wait up to {max_wait} s.",
            duration(time.length()),
            count(self.concurrency as usize, "request")
        )];
        assumptions.extend(token_assumption(&site.demands, self.token_times(config)));
        for one in &candidates {
            let verdict = if one.meets_target { "" } else { "; it misses the target, or changes direction too often" };
            assumptions.push(format!("{}: {}{verdict}.", one.kind.name(), one.describe()));
        }
        let summary = if !best.meets_target {
            "No policy meets the target.".to_owned()
        } else if today < steady {
            format!("Today's {today} are too few to meet the target. Run {}.", best.describe())
        } else {
            format!(
                "Run {}. That is {} on average, compared with {today} always on.",
                best.describe(),
                quantity(best.replay.mean_replicas)
            )
        };
        let answer = Answer { summary, figures, assumptions };
        Ok(answer.with_cash(freed_gpus, self.gpus_per_node))
    }
}
