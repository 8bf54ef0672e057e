//! Writes telemetry in a few words, and runs it through the pipeline.

use std::fmt::Write;

use gputhrift_fleetsim::{Fleet, Spec};
use gputhrift_ledger::Dimension;
use gputhrift_model::settings::{ClusterSettings, PrometheusSettings, Settings};
use gputhrift_model::time::{DAY, Interval, MINUTE, Millis};
use gputhrift_model::units::Rate;
use gputhrift_model::warning::Code;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_report::Report;
use gputhrift_report::document::Totals;
use gputhrift_sources::{Input, Secrets, Silent};

/// 2026-04-01T00:00:00Z.
pub const START: Millis = 1_775_001_600_000;

pub const UTIL: &str = "DEV_GPU_UTIL";
pub const ENGINE: &str = "PROF_GR_ENGINE_ACTIVE";
pub const TENSOR: &str = "PROF_PIPE_TENSOR_ACTIVE";
pub const DRAM: &str = "PROF_DRAM_ACTIVE";
pub const POWER: &str = "DEV_POWER_USAGE";

/// OpenMetrics for H100s on node `n1`, with a sample a minute from [`START`].
#[derive(Default)]
pub struct Scenario(pub String);

impl Scenario {
    /// `labels` is like `namespace=a pod=p`. A script such as `90*60 -*5 0/9*2` is sixty samples of 90, five
    /// missing ones, then 0 9 0 9.
    pub fn gpu(mut self, index: u32, labels: &str, metrics: &[(&str, &str)]) -> Self {
        let usual = format!("gpu={index} UUID=GPU-{index} Hostname=n1 modelName=NVIDIA-H100-80GB-HBM3");
        let pairs = usual.split(' ').chain(labels.split(' ')).filter_map(|pair| pair.split_once('='));
        let labels: std::collections::BTreeMap<_, _> = pairs.collect();
        let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}=\"{value}\"")).collect();
        for (metric, script) in metrics {
            let values = script.split(' ').flat_map(|part| {
                let (cycle, times) = part.split_once('*').unwrap_or((part, "1"));
                cycle.split('/').collect::<Vec<_>>().repeat(times.parse().unwrap())
            });
            for (minute, value) in (0..).zip(values).filter(|&(_, value)| value != "-") {
                writeln!(
                    self.0,
                    "DCGM_FI_{metric}{{{}}} {value} {}",
                    labels.join(","),
                    START + minute * MINUTE
                )
                .unwrap();
            }
        }
        self
    }

    /// A GPU held by the pod `job` of a tenant.
    pub fn held(self, index: u32, tenant: &str, metrics: &[(&str, &str)]) -> Self {
        self.gpu(index, &format!("namespace={tenant} pod=job"), metrics)
    }

    /// With other files beside the telemetry, of which there may be none.
    pub fn beside(&self, files: &[&str], request: Request) -> Audit {
        let texts = files.iter().copied().chain([self.0.as_str()]).filter(|text| !text.is_empty());
        run(&texts.map(|text| ("input", text.as_bytes())).collect::<Vec<_>>(), request).unwrap()
    }

    pub fn audit(&self, request: Request) -> Audit {
        run(&[("dcgm.om", self.0.as_bytes())], request).unwrap()
    }

    /// At 1 per GPU-hour.
    pub fn report(&self) -> Report {
        by_tenant(&self.audit(flat_price("")))
    }
}

pub fn request(settings: &str) -> Request {
    Request::new(Settings::parse(settings).unwrap(), START + 1_000 * DAY)
}

pub fn during(from: Millis, to: Millis, settings: &str) -> Request {
    Request { period: Period::Between { from: Some(from), to: Some(to) }, ..request(settings) }
}

/// The first hours from [`START`], at 1 per GPU-hour.
pub fn first_hours(hours: i64, settings: &str) -> Request {
    Request {
        period: Period::Between { from: Some(START), to: Some(START + hours * 60 * MINUTE) },
        ..flat_price(settings)
    }
}

pub fn flat_price(settings: &str) -> Request {
    Request { gpu_price: Some(Rate::per_hour(1.0)), ..request(settings) }
}

pub fn inputs(files: &[(&str, &[u8])]) -> Inputs {
    Inputs {
        streams: files.iter().map(|&(name, bytes)| Input::bytes(name, bytes)).collect(),
        ..Inputs::default()
    }
}

/// Reads a server as the request's settings say.
pub fn from_server(url: String, secrets: Secrets, request: Request) -> Result<Audit, Error> {
    let prometheus = PrometheusSettings { url: Some(url), ..request.settings.prometheus.clone() };
    let inputs = Inputs {
        clusters: vec![ClusterSettings { prometheus, ..ClusterSettings::default() }],
        secrets,
        ..Inputs::default()
    };
    Audit::run(&inputs, request, &Silent)
}

pub fn run(files: &[(&str, &[u8])], request: Request) -> Result<Audit, Error> {
    Audit::run(&inputs(files), request, &Silent)
}

/// The message with which bad input is refused.
#[track_caller]
pub fn refusal<T>(result: Result<T, Error>) -> String {
    match result {
        Err(Error::BadInput(message)) => message,
        Err(other) => panic!("not a refusal: {other}"),
        Ok(_) => panic!("it was accepted"),
    }
}

pub fn by_tenant(audit: &Audit) -> Report {
    audit.report(&[Dimension::Tenant])
}

#[track_caller]
pub fn tenant<'a>(report: &'a Report, name: &str) -> &'a Totals {
    &report.tenants.iter().find(|tenant| tenant.name == name).expect("the tenant held a GPU").totals
}

/// Working, idle, dormant, stuck and unmeasured GPU-minutes.
pub fn minutes(totals: &Totals) -> [i64; 5] {
    let hours = &totals.gpu_hours;
    [hours.working, hours.idle, hours.dormant, hours.stuck, hours.unmeasured]
        .map(|hours| (hours * 60.0).round() as i64)
}

pub fn codes(report: &Report) -> Vec<Code> {
    report.warnings.iter().map(|warning| warning.code).collect()
}

#[track_caller]
pub fn assert_near(got: impl Into<Option<f64>>, wanted: f64) {
    let got = got.into();
    assert!(
        got.is_some_and(|got| (got - wanted).abs() <= 1e-6 * wanted.abs().max(1.0)),
        "{got:?} is not {wanted}"
    );
}

#[track_caller]
pub fn assert_says(message: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(message.contains(phrase), "`{phrase}` is not in: {message}");
    }
}

/// One node of each kind.
pub fn small_fleet(seed: u64, length: Millis, step: Millis) -> Fleet {
    Fleet::new(Spec { seed, times: Interval::new(START, START + length), step, nodes_per_pool: 1 })
}

/// Each tenant's GPU-minutes by name, and then the unallocated ones.
pub fn held(report: &Report) -> (Vec<(&str, i64)>, i64) {
    let in_minutes = |hours: f64| (hours * 60.0).round() as i64;
    let mut tenants: Vec<_> = report
        .tenants
        .iter()
        .map(|tenant| (tenant.name.as_str(), in_minutes(tenant.totals.gpu_hours.allocated)))
        .collect();
    tenants.sort_unstable();
    (tenants, in_minutes(report.fleet.totals.gpu_hours.unallocated))
}
