//! Runs one lever on telemetry that a test writes in a few words.

use gputhrift_billing::{
    BillingConfig, ChargeRule, CommitmentRule, PriceBook, PriceRule, View, add_unused_commitments,
};
use gputhrift_ledger::{Calendar, Filter, Judge, Ledger, join};
use gputhrift_model::catalog::{Catalog, GpuModel};
use gputhrift_model::figure::Figure;
use gputhrift_model::time::{Interval, MINUTE};
use gputhrift_model::units::Rate;
use gputhrift_sources::site::SiteReader;
use gputhrift_sources::{Collector, Input, ReadOptions, Silent, read_inputs};
pub use gputhrift_testbed::samples::{self, CLOCK, DRAM, MEMORY, POWER, SM, START, TENSOR, UTIL};
use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::whatif::Calculation;
use crate::{Finding, Horizon, Lever, LeverConfig, LeverContext, LeverSettings, Status, WorkloadRule, analyze_all};

/// A GPU costs 1 an hour in capital, and a kWh costs 0.2 at a PUE of 1.5.
pub const OWNED: &str =
    "price = [{ owned = { purchase_price = 8760, lifetime_years = 1, pue = 1.5, tariff_per_kwh = 0.2 } }]\n";
/// Makes the pods of [`replicas`] one service.
pub const SERVING: &str = "[[workload]]\nname = 'web-*'\nservice = 'web'\nclass = 'serving'\n";

#[derive(Clone, Default)]
pub struct Fleet {
    telemetry: String,
    files: Vec<String>,
    tables: Vec<String>,
}

/// The part of the settings file that tests use. Without `price`, every GPU is rented at 1 an hour.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    price: Vec<PriceRule>,
    commitment: Vec<CommitmentRule>,
    charge: Vec<ChargeRule>,
    gpu: Vec<GpuModel>,
    workload: Vec<WorkloadRule>,
    #[serde(flatten)]
    levers: LeverSettings,
}

/// What one lever found on its own. Every saving is scaled to a month, even if it happened only once.
#[derive(Debug)]
pub struct LeverResult {
    pub findings: Vec<Finding>,
    pub status: Status,
    pub needs: Vec<String>,
    figures: Vec<Figure>,
}

pub fn config(settings: &str) -> (LeverConfig, Vec<PriceRule>, Vec<CommitmentRule>) {
    let Settings { price, commitment, charge, gpu, workload, levers } = toml::from_str(settings).unwrap();
    let config = LeverConfig {
        billing: BillingConfig { billing: Default::default(), charge, reservation: Vec::new() },
        timezone: TimeZone::UTC,
        currency: "USD".to_owned(),
        indicative_prices: true,
        gpu,
        thresholds: Default::default(),
        sharing: Default::default(),
        workload,
        fixes: Default::default(),
        levers,
    };
    (config, price, commitment)
}

/// One figure of a calculator's answer.
pub fn calculate(lever: Lever, flags: &[(&str, &str)], figure: &str) -> Option<f64> {
    let calculation = Calculation::from_text(lever, flags.iter().copied()).unwrap();
    let answer = calculation.inputs.answer(&config("").0, &Default::default()).unwrap();
    answer.figures.iter().find(|one| one.name == figure)?.value
}

/// Pods of tenant `t` that are each busy for two days.
pub fn replicas(count: u32, labels: &str) -> Fleet {
    let pod = |fleet: Fleet, gpu| fleet.gpu(gpu, &format!("namespace=t pod=web-{gpu} {labels}"), &[(UTIL, "70*2880")]);
    (0..count).fold(Fleet::default(), pod)
}

/// One GPU that the pod `t/job` holds.
pub fn job(metrics: &[(&str, &str)]) -> Fleet {
    Fleet::default().gpu(0, "namespace=t pod=job", metrics)
}

impl Fleet {
    /// See [`samples::gpu`].
    pub fn gpu(mut self, index: u32, labels: &str, metrics: &[(&str, &str)]) -> Self {
        self.telemetry += &samples::gpu(index, labels, metrics);
        self
    }

    /// Adds saved output of a scheduler.
    pub fn file(mut self, text: &str) -> Self {
        self.files.push(text.to_owned());
        self
    }

    /// Adds a site table.
    pub fn table(mut self, text: &str) -> Self {
        self.tables.push(text.to_owned());
        self
    }

    pub fn analyze(&self, lever: Lever, settings: &str) -> LeverResult {
        let (config, price, commitments) = config(settings);
        let card_labels = ["precision".to_owned()].into();
        let options = ReadOptions { catalog: Catalog::with(&config.gpu), card_labels, ..ReadOptions::default() };
        let mut reader = SiteReader::new(&options, config.levers.autoscaling.token_times());
        for table in &self.tables {
            reader.read(&Input::bytes("table", table.as_bytes())).unwrap();
        }
        let (site, _) = reader.finish();
        let mut ledger = self.ledger(&options);
        let flat_price = price.is_empty().then(|| Rate::per_hour(1.0));
        let prices =
            PriceBook::new(&price, &config.currency, true, &config.timezone, flat_price).with_commitments(&commitments);
        add_unused_commitments(&mut ledger, &prices, &options.catalog);
        let filter = Filter::default();
        let view = View::new(&ledger, &prices, &filter, &config.timezone);
        let horizon = Horizon { at: ledger.window.unwrap().end, more_follows: false };
        let kv_cache_peaks = Default::default();
        let mut context = LeverContext::new(&view, &config, &site, horizon, &kv_cache_peaks);

        let (_, analysis) = analyze_all(&mut context).into_iter().find(|&(one, _)| one == lever).unwrap();
        let status = analysis.status();
        let findings = analysis.claims.into_iter().map(|claim| *claim.finding);
        LeverResult { findings: findings.collect(), status, needs: analysis.needs, figures: analysis.figures }
    }

    fn ledger(&self, options: &ReadOptions) -> Ledger {
        let texts = self.files.iter().chain([&self.telemetry]).filter(|text| !text.is_empty());
        let inputs: Vec<Input> = texts.map(|text| Input::bytes("input", text.as_bytes())).collect();
        let collector = Collector::new(options.clone());
        read_inputs(&inputs, &collector, &Silent).unwrap();
        let telemetry = collector.finish().unwrap();
        let (census, roster) = (telemetry.census(), &telemetry.roster);
        let last_sample = census.sampled.map(|sampled| sampled.end - 1 + MINUTE);
        let window =
            Interval::new(START, roster.runs.iter().map(|run| run.end).chain([last_sample]).max().flatten().unwrap());
        let judge = Judge {
            thresholds: &options.thresholds,
            catalog: &options.catalog,
            calendar: &Calendar::new(window, &options.zone),
            bounds: window,
            names_owners: true,
            fleet_cadence: Some(MINUTE),
            roster,
            cuts_spans: false,
            watches: false,
            packer: None,
        };
        let joined = join(census, roster, &options.catalog, window);
        let cards = joined.cards.iter().enumerate();
        let records =
            cards.map(|(number, (card, plan))| judge.card(card, &telemetry.series(number).unwrap(), plan, &[]));
        Ledger::assemble(records.collect(), &census.owners, roster, Some(window))
    }
}

impl LeverResult {
    #[track_caller]
    pub fn only(&self) -> &Finding {
        let [finding] = &self.findings[..] else { panic!("there is not exactly one finding: {self:?}") };
        finding
    }

    /// The expected monthly saving of the first finding, if there is one.
    pub fn saving(&self) -> Option<f64> {
        self.findings.first()?.monthly_saving.expected
    }

    pub fn patterns(&self) -> Vec<&str> {
        self.findings.iter().map(|finding| finding.pattern).collect()
    }

    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures.iter().rfind(|figure| figure.name == name)?.value
    }
}

/// `tolerance` is a fraction of `wanted`.
#[track_caller]
pub fn assert_within(got: Option<f64>, wanted: f64, tolerance: f64) {
    assert!(got.is_some_and(|got| (got / wanted - 1.0).abs() <= tolerance), "{got:?} is not about {wanted}");
}

#[track_caller]
pub fn assert_near(got: Option<f64>, wanted: f64) {
    assert_within(got, wanted, 1e-6);
}
