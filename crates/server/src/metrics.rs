//! The ledger's figures and the process's health, for Prometheus. No label names a user, a workload or a node.

use std::fmt::Write;

use gputhrift_ledger::Filter;
use gputhrift_report::Report;
use gputhrift_report::document::Totals;
use gputhrift_report::rounding::hour_parts;

use crate::call::Call;
use crate::reply::{Answer, Reply};
use crate::site::locked;
use crate::snapshot::{Question, USUAL_PERIOD};

const STATES: [&str; 6] = ["working", "sparse", "dormant", "stuck", "unmeasured", "unallocated"];
/// The dearest. The rest are summed as one.
const TENANTS: usize = 50;

#[derive(Default)]
struct Exposition(String);

type Series<'a> = (Vec<(&'a str, &'a str)>, Option<f64>);

impl Exposition {
    /// What is unknown has no sample.
    fn add<'a>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = Series<'a>>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP gputhrift_{name} {help}\n# TYPE gputhrift_{name} {kind}");
        for (labels, value) in series.into_iter().filter_map(|(labels, value)| Some((labels, value?))) {
            let escaped = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let labels: Vec<String> =
                labels.iter().map(|(key, value)| format!("{key}=\"{}\"", escaped(value))).collect();
            _ = writeln!(
                self.0,
                "gputhrift_{name}{} {value}",
                if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) }
            );
        }
    }

    fn one(&mut self, name: &str, help: &str, value: Option<f64>) {
        self.add(name, help, [(Vec::new(), value)]);
    }

    fn ledger(&mut self, report: &Report) {
        let (fleet, money) =
            (&report.fleet.totals, |value| [(vec![("currency", report.currency.as_str())], value)]);
        self.one(
            "gpus",
            "The GPUs in the window, which is the last 30 days of the data.",
            Some(report.fleet.gpus as f64),
        );
        self.one(
            "window_seconds",
            "The window's length.",
            report.window.as_ref().map(|window| window.hours * 3_600.0),
        );
        let by_state = STATES
            .into_iter()
            .zip(hour_parts(fleet))
            .map(|(state, hours)| (vec![("state", state)], Some(hours * 3_600.0)));
        self.add("gpu_seconds", "GPU time in the window, by state.", by_state);
        self.one(
            "useful_gpu_seconds",
            "Useful GPU time in the window.",
            fleet.gpu_hours.useful.map(|hours| hours * 3_600.0),
        );
        self.add("cost", "What the priced GPUs cost in the window.", money(fleet.cost));
        self.add("useful_hour_cost", "The cost per useful GPU-hour.", money(fleet.cost_per_useful_gpu_hour));
        let savings = report.savings.by_lever.iter().flat_map(|saving| {
            [("cash", saving.cash), ("capacity", saving.capacity)].map(|(kind, estimate)| {
                (vec![("lever", saving.lever.name()), ("kind", kind)], estimate.expected)
            })
        });
        self.add("expected_monthly_saving", "For 730 hours, of what the levers before leave.", savings);

        let (dearest, rest) = report.tenants.split_at(TENANTS.min(report.tenants.len()));
        let each = |figure: fn(&Totals) -> Option<f64>| {
            let others = rest.iter().filter_map(|tenant| figure(&tenant.totals)).reduce(|a, b| a + b);
            let named = dearest
                .iter()
                .map(move |tenant| (vec![("tenant", tenant.name.as_str())], figure(&tenant.totals)));
            // Prometheus takes an empty label for none, which no tenant can be called.
            named.chain([(vec![("tenant", "")], others)])
        };
        self.add(
            "tenant_cost",
            "In the window. Without a tenant: all but the 50 dearest.",
            each(|totals| totals.cost),
        );
        self.add(
            "tenant_allocated_gpu_seconds",
            "In the window.",
            each(|totals| Some(totals.gpu_hours.allocated * 3_600.0)),
        );
        self.add(
            "tenant_idle_gpu_seconds",
            "In the window.",
            each(|totals| Some(totals.gpu_hours.idle * 3_600.0)),
        );
        self.add(
            "tenant_useful_gpu_seconds",
            "In the window.",
            each(|totals| totals.gpu_hours.useful.map(|hours| hours * 3_600.0)),
        );
    }
}

pub fn page(call: &Call) -> Answer {
    let (mut out, site, seconds) = (Exposition::default(), call.site, |at: i64| at as f64 / 1e3);
    out.add("build_info", "The version.", [(vec![("version", env!("CARGO_PKG_VERSION"))], Some(1.0))]);
    if let Ok(snapshot) = call.snapshot() {
        out.one(
            "data_timestamp_seconds",
            "Until when any GPU's activity is known.",
            snapshot.measured_until.map(seconds),
        );
        out.ledger(&call.reading(&Question::new(USUAL_PERIOD, Filter::default()))?.report);
    }
    if let Some(latest) = locked(&site.reclaimed).clone() {
        out.one(
            "reclaim_candidates",
            "In reclaim's latest run.",
            Some(latest.report.candidates.len() as f64),
        );
        out.one(
            "reclaim_candidate_gpus",
            "What they hold.",
            Some(latest.report.candidates.iter().fold(0.0, |sum, one| sum + one.gpus)),
        );
        out.one(
            "reclaim_halted",
            "1 while the breaker is open.",
            Some(f64::from(latest.report.halted.is_some())),
        );
    }
    let tasks = locked(&site.tasks).clone();
    let by_task = |figure: &dyn Fn(&crate::site::Health) -> Option<f64>| {
        tasks.iter().map(|(task, health)| (vec![("task", task.name())], figure(health))).collect::<Vec<_>>()
    };
    out.add(
        "task_up",
        "1 if its latest run succeeded.",
        by_task(&|health| Some(f64::from(health.error.is_none()))),
    );
    out.add(
        "task_success_timestamp_seconds",
        "Of its latest success.",
        by_task(&|health| health.succeeded.map(seconds)),
    );
    out.add("task_duration_seconds", "Of its latest run.", by_task(&|health| Some(health.seconds)));
    out.add("task_failures_total", "Runs that failed.", by_task(&|health| Some(health.failures as f64)));
    let requests: Vec<_> = locked(&site.requests)
        .iter()
        .map(|(&(route, status), &sums)| (route, status.to_string(), sums))
        .collect();
    let by_route = |figure: fn((u64, f64)) -> f64| {
        requests.iter().map(move |(route, status, sums)| {
            (vec![("route", *route), ("status", status.as_str())], Some(figure(*sums)))
        })
    };
    out.add("http_requests_total", "Requests that were answered.", by_route(|sums| sums.0 as f64));
    out.add("http_request_seconds_total", "The time that they took.", by_route(|sums| sums.1));
    Ok(Reply::new("text/plain; version=0.0.4; charset=utf-8", out.0))
}
