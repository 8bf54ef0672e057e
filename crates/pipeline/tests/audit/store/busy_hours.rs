//! The store keeps what the failures, efficiency and autoscaling levers need, and the tokens.

use gputhrift_fleetsim::troubles::TroubledFleet;
use gputhrift_levers::Lever;
use gputhrift_scenario::site::found;
use gputhrift_testbed::{on_both_databases, samples};

use super::*;
use crate::tokens::{cents, two_services};

on_both_databases!(
    failed_runs_and_slow_gpus_are_found_in_the_store,
    the_store_gives_the_same_cost_of_tokens,
    the_store_gives_the_same_autoscaling,
);

pub fn from_sources(inputs: &Inputs, request: Request) -> Report {
    by_tenant(&Audit::run(inputs, request, AuditOptions::new(&Silent).with_site_data()).unwrap())
}

fn failed_runs_and_slow_gpus_are_found_in_the_store(databases: &Databases) {
    let fleet = TroubledFleet::new(1, START, 1);
    let sources =
        inputs(&[&fleet.sacct, &fleet.state_metrics, &fleet.telemetry].map(|text| ("input", text.as_bytes())));
    let kept = Kept::of(databases, &sources);
    let (got, wanted) = (kept.report(flat_price("")), from_sources(&sources, flat_price("")));
    let summary = |report: &Report| {
        let findings = [Lever::Failures, Lever::Efficiency].into_iter().flat_map(|lever| found(report, lever));
        findings.map(|one| (one.subject.clone(), one.text().evidence.clone(), one.monthly_saving)).collect::<Vec<_>>()
    };
    assert_eq!(summary(&got), summary(&wanted));
    assert_eq!(summary(&got).len(), fleet.cases.iter().filter(|case| case.trouble.is_some()).count());
    assert_eq!(crate::outcomes::outcomes(&got), crate::outcomes::outcomes(&wanted));
    assert_eq!(got.fleet.totals.gpu_hours.effective, wanted.fleet.totals.gpu_hours.effective);
}

fn the_store_gives_the_same_cost_of_tokens(databases: &Databases) {
    let sources = file(&two_services().0);
    let kept = Kept::of(databases, &sources);
    // Tokens that are synced twice count once.
    kept.add(&sources);
    let got = kept.report(first_hours(2, ""));
    assert_eq!(cents(&got), cents(&from_sources(&sources, first_hours(2, ""))));
    assert_eq!(got.tokens.models[0].prompt_tokens, 1_800_000);
}

fn the_store_gives_the_same_autoscaling(databases: &Databases) {
    let pod = |fleet: Scenario, gpu| fleet.gpu(gpu, &format!("namespace=t pod=web-{gpu}"), &[(UTIL, "70*2880")]);
    let sources = file(&((0..4).fold(Scenario::default(), pod).0 + &samples::vllm_series()));
    let request = || flat_price("workload = [{ name = 'web-*', service = 'web', class = 'serving' }]");
    let saving = |report: Report| found(&report, Lever::Autoscaling)[0].monthly_saving;
    let wanted = saving(from_sources(&sources, request()));
    assert!(wanted.expected > Some(0.0));
    assert_eq!(saving(Kept::of(databases, &sources).report(request())), wanted);
}
