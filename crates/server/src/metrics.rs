//! The ledger's figures and the server's health, for Prometheus. No label names a user, a workload or a node.

use gputhrift_billing::budgets::{Budget, BudgetUnit};
use gputhrift_capacity::Waits;
use gputhrift_ledger::Filter;
use gputhrift_model::cause::Cause;
use gputhrift_model::time::Millis;
use gputhrift_pipeline::exposition::{CONTENT_TYPE, MetricsPage};
use gputhrift_report::document::Totals;
use gputhrift_report::reclaim::ReclaimReport;
use gputhrift_report::rounding::hour_parts;
use gputhrift_report::{Health, Report};

use crate::context::RequestContext;
use crate::lock::locked;
use crate::reclaiming;
use crate::reply::{HttpResult, Reply};
use crate::reports::ReportQuery;
use crate::snapshot::DEFAULT_PERIOD;
use crate::state::{ServerState, TaskHealth};
use crate::status::{ServerStatus, current_status};

const STATES: [&str; 6] = ["working", "sparse", "dormant", "stuck", "unmeasured", "unallocated"];
/// This many of the most expensive tenants get their own series. The others are summed into one.
const NAMED_TENANTS: usize = 50;

/// A gauge's name, its help text, and how to get its value.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const FLEET_GAUGES: [Gauge<Report>; 5] = [
    ("gputhrift_gpus", "Number of GPUs seen in the window, which is the last 30 days of data.", |report| {
        Some(report.fleet.gpus as f64)
    }),
    ("gputhrift_peak_gpus", "Largest number of GPUs in the fleet at one time in the window.", |report| {
        Some(report.fleet.peak_gpus as f64)
    }),
    ("gputhrift_coverage_ratio", "Fraction of allocated GPU time that has telemetry.", |report| report.fleet.coverage),
    ("gputhrift_window_seconds", "Length of the window that the figures cover.", |report| {
        report.window.as_ref().map(|window| seconds(window.hours))
    }),
    ("gputhrift_useful_gpu_seconds", "Useful GPU time in the window: time multiplied by activity.", |report| {
        report.fleet.totals.gpu_hours.useful.map(seconds)
    }),
];

const MONEY_GAUGES: [Gauge<Report>; 3] = [
    ("gputhrift_cost", "Cost in the window of the GPUs that have a price.", |report| report.fleet.totals.cost),
    ("gputhrift_useful_hour_cost", "Cost per useful GPU-hour in the window.", |report| {
        report.fleet.totals.cost_per_useful_gpu_hour
    }),
    ("gputhrift_monthly_bill", "Cost for a month of 730 hours, before any savings.", |report| report.savings.bill),
];

const TENANT_GAUGES: [Gauge<Totals>; 4] = [
    (
        "gputhrift_tenant_cost",
        "Cost in the window, for the 50 most expensive tenants. The series without a tenant sums all others.",
        |totals| totals.cost,
    ),
    ("gputhrift_tenant_allocated_gpu_seconds", "GPU time allocated to the tenant in the window.", |totals| {
        Some(seconds(totals.gpu_hours.allocated))
    }),
    ("gputhrift_tenant_idle_gpu_seconds", "The tenant's idle GPU time in the window.", |totals| {
        Some(seconds(totals.gpu_hours.idle))
    }),
    ("gputhrift_tenant_useful_gpu_seconds", "The tenant's useful GPU time in the window.", |totals| {
        totals.gpu_hours.useful.map(seconds)
    }),
];

const WAIT_GAUGES: [Gauge<Waits>; 4] = [
    ("gputhrift_mean_wait_seconds", "Mean wait of the runs that started in the pool in the window.", |waits| {
        waits.mean_wait_seconds
    }),
    ("gputhrift_p95_wait_seconds", "95th percentile of those waits.", |waits| waits.p95_wait_seconds),
    ("gputhrift_pending_gpu_seconds", "GPUs asked for, multiplied by the time waited in the window.", |waits| {
        Some(seconds(waits.pending_gpu_hours))
    }),
    ("gputhrift_wait_beside_free_ratio", "Fraction of the waiting time in which enough GPUs were free.", |waits| {
        waits.wait_beside_free_share
    }),
];

const BUDGET_GAUGES: [Gauge<Budget>; 3] = [
    ("gputhrift_budget_limit", "The budget's limit for this month or for its term.", |budget| Some(budget.limit)),
    ("gputhrift_budget_spent", "What has been spent of the budget so far.", |budget| budget.spent),
    ("gputhrift_budget_forecast", "The expected spend at the end of the month or term.", |budget| budget.forecast),
];

const RECLAIM_GAUGES: [Gauge<ReclaimReport>; 2] = [
    ("gputhrift_reclaim_candidates", "Number of candidate workloads in the latest reclaim run.", |report| {
        Some(report.candidates.len() as f64)
    }),
    ("gputhrift_reclaim_candidate_gpus", "Number of GPUs that the reclaim candidates hold.", |report| {
        Some(report.candidates.iter().map(|candidate| candidate.gpus).sum())
    }),
];

const TASK_GAUGES: [Gauge<TaskHealth>; 3] = [
    ("gputhrift_task_up", "1 if the task's latest run succeeded and the next is not overdue, otherwise 0.", |health| {
        Some(f64::from(health.error.is_none()))
    }),
    ("gputhrift_task_success_timestamp_seconds", "Unix time of the task's latest successful run.", |health| {
        health.succeeded.map(unix_time)
    }),
    ("gputhrift_task_duration_seconds", "Duration of the task's latest run.", |health| Some(health.seconds)),
];

fn seconds(hours: f64) -> f64 {
    hours * 3_600.0
}

fn unix_time(at: Millis) -> f64 {
    at as f64 / 1e3
}

pub fn page(context: &RequestContext) -> HttpResult {
    let mut page = MetricsPage::default();
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    page.gauge("gputhrift_build_info", "Always 1. The label has the version of gputhrift.").add(&version, 1.0);
    if let Ok(snapshot) = context.snapshot() {
        page.gauge("gputhrift_data_timestamp_seconds", "Unix time at which the stored GPU telemetry ends.")
            .add(&[], snapshot.measured_until.map(unix_time));
        let cached = context.cached_report(&ReportQuery::new(DEFAULT_PERIOD, Filter::default()))?;
        add_fleet(&mut page, &cached.report);
        add_causes(&mut page, &cached.report);
        add_commitments(&mut page, &cached.report);
        add_tenants(&mut page, &cached.report);
        add_waits(&mut page, &cached.report);
        add_budgets(&mut page, &cached.report);
    }
    let reclaimed = locked(&context.state.reclaimed).clone();
    if let Some(latest) = reclaimed {
        for (name, help, value) in RECLAIM_GAUGES {
            page.gauge(name, help).add(&[], value(&latest.report));
        }
        page.gauge("gputhrift_reclaim_halted", "1 while the circuit breaker has halted reclaim, otherwise 0.")
            .add(&[], f64::from(reclaiming::halt(context).is_some()));
    }
    add_health(&mut page, &current_status(context));
    add_tasks(&mut page, context.state);
    add_requests(&mut page, context.state);
    Ok(Reply::new(CONTENT_TYPE, page.render()))
}

fn add_fleet(page: &mut MetricsPage, report: &Report) {
    for (name, help, value) in FLEET_GAUGES {
        page.gauge(name, help).add(&[], value(report));
    }
    for (name, help, value) in MONEY_GAUGES {
        page.gauge(name, help).add(&[("currency", &report.currency)], value(report));
    }
    let by_state = page.gauge("gputhrift_gpu_seconds", "GPU time in the window, by state.");
    for (name, hours) in STATES.into_iter().zip(hour_parts(&report.fleet.totals)) {
        by_state.add(&[("state", name)], seconds(hours));
    }
    let savings = page.gauge(
        "gputhrift_expected_monthly_saving",
        "Expected saving in a month of 730 hours, after earlier levers are applied. Do not add cash and \
         capacity together.",
    );
    for saving in &report.savings.by_lever {
        savings.add(&[("lever", saving.lever.name()), ("kind", "cash")], saving.cash.expected);
        savings.add(&[("lever", saving.lever.name()), ("kind", "capacity")], saving.capacity.expected);
    }
}

/// A pool has a series for every cause, so that a cause that ends goes to zero instead of disappearing.
fn add_causes(page: &mut MetricsPage, report: &Report) {
    let pools = report.fleet.unallocated.unallocated_by_pool.iter();
    let series = pools.flat_map(|pool| Cause::ALL.map(|cause| (pool, cause)));
    let time =
        page.gauge("gputhrift_unallocated_gpu_seconds", "Unallocated GPU time in the window, by pool and cause.");
    for (pool, cause) in series.clone() {
        time.add(&[("pool", &pool.name), ("cause", cause.name())], seconds(pool.gpu_hours.get(cause)));
    }
    let cost = page.gauge("gputhrift_unallocated_cost", "Cost of the unallocated GPU time, by pool and cause.");
    for (pool, cause) in series {
        cost.add(
            &[("pool", &pool.name), ("cause", cause.name()), ("currency", &report.currency)],
            pool.cost.get(cause),
        );
    }
}

fn add_commitments(page: &mut MetricsPage, report: &Report) {
    let times = page.gauge("gputhrift_commitment_gpu_seconds", "Committed GPU time in the window, used and unused.");
    for commitment in &report.commitments {
        for (state, hours) in [("used", commitment.gpu_hours.used), ("unused", commitment.gpu_hours.unused)] {
            times.add(&[("commitment", &commitment.id), ("state", state)], seconds(hours));
        }
    }
    let costs = page.gauge("gputhrift_commitment_unused_cost", "Cost in the window of a commitment's unused part.");
    for commitment in &report.commitments {
        costs.add(&[("commitment", &commitment.id), ("currency", &report.currency)], commitment.unused_cost);
    }
}

fn add_tenants(page: &mut MetricsPage, report: &Report) {
    let (named, others) = report.tenants.split_at(NAMED_TENANTS.min(report.tenants.len()));
    for (name, help, value) in TENANT_GAUGES {
        let family = page.gauge(name, help);
        for tenant in named {
            family.add(&[("tenant", &tenant.name)], value(&tenant.totals));
        }
        // Prometheus treats an empty label as absent, so this cannot collide with a tenant's name.
        family.add(&[("tenant", "")], others.iter().filter_map(|tenant| value(&tenant.totals)).reduce(|a, b| a + b));
    }
}

fn add_waits(page: &mut MetricsPage, report: &Report) {
    for (name, help, value) in WAIT_GAUGES {
        let family = page.gauge(name, help);
        for pool in &report.demand.by_pool {
            family.add(&[("pool", &pool.name)], value(&pool.waits));
        }
    }
}

fn add_budgets(page: &mut MetricsPage, report: &Report) {
    for (name, help, value) in BUDGET_GAUGES {
        let family = page.gauge(name, help);
        for budget in &report.budgets {
            let unit = if budget.unit == BudgetUnit::Money { &report.currency } else { "gpu-hours" };
            family.add(&[("budget", &budget.name), ("unit", unit)], value(budget));
        }
    }
}

fn add_tasks(page: &mut MetricsPage, state: &ServerState) {
    let tasks = state.health();
    for (name, help, value) in TASK_GAUGES {
        let family = page.gauge(name, help);
        for (task, health) in &tasks {
            family.add(&[("task", task.name())], value(health));
        }
    }
    let failures = page.counter("gputhrift_task_failures", "Number of the task's runs that failed.");
    for (task, health) in &tasks {
        failures.add(&[("task", task.name())], health.failures as f64);
    }
}

fn add_health(page: &mut MetricsPage, status: &ServerStatus) {
    let halted =
        page.gauge("gputhrift_task_halted", "1 while a circuit breaker keeps the task from acting, otherwise 0.");
    for task in &status.tasks {
        halted.add(&[("task", task.name)], f64::from(task.is_halted));
    }
    let checks = page.gauge("gputhrift_health_checks", "Number of the Health page's checks, by their result.");
    for (name, result) in [("ok", Health::Ok), ("lacking", Health::Lacking), ("failed", Health::Failed)] {
        checks.add(&[("status", name)], status.checks.iter().filter(|check| check.status == result).count() as f64);
    }
}

fn add_requests(page: &mut MetricsPage, state: &ServerState) {
    let requests = locked(&state.requests).clone();
    let counts = page.counter("gputhrift_http_requests", "Number of HTTP requests answered.");
    for ((route, status), totals) in &requests {
        counts.add(&[("route", route), ("status", &status.to_string())], totals.count as f64);
    }
    let times = page.counter("gputhrift_http_request_seconds", "Time spent answering HTTP requests.");
    for ((route, status), totals) in &requests {
        times.add(&[("route", route), ("status", &status.to_string())], totals.seconds);
    }
}
