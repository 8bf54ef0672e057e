//! The ten levers after `idle` and `sharing`, alone and together.

pub mod each;
pub mod pages;
mod simulated;

use gputhrift_model::finding::{Finding, Lever, LeverStatus};
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_report::Report;
use gputhrift_sources::{Input, Silent};

use crate::scenario::*;

/// A card costs 1 an hour in capital, and a kWh 0.2 at a PUE of 1.5.
pub const OWNED: &str =
    "price = [{ owned = { purchase_price = 8760, lifetime_years = 1, pue = 1.5, tariff_per_kwh = 0.2 } }]\n";

pub fn with_site(files: &[&str], tables: &[&str], request: Request) -> Result<Audit, Error> {
    let site = tables.iter().map(|text| Input::bytes("table", text.as_bytes())).collect();
    let files: Vec<_> = files.iter().map(|text| ("input", text.as_bytes())).collect();
    Audit::with_site(&Inputs { site, ..inputs(&files) }, request, &Silent)
}

fn report(telemetry: &Scenario, tables: &[&str], request: Request) -> Report {
    by_tenant(&with_site(&[&telemetry.0], tables, request).unwrap())
}

pub fn found(report: &Report, lever: Lever) -> Vec<&Finding> {
    report.findings.iter().filter(|finding| finding.lever == lever).collect()
}

#[track_caller]
fn only(report: &Report, lever: Lever) -> &Finding {
    match found(report, lever)[..] {
        [finding] => finding,
        ref others => panic!("{others:?} {:?}", state(report, lever)),
    }
}

fn state(report: &Report, lever: Lever) -> &LeverStatus {
    report.levers.iter().find(|status| status.name == lever).unwrap()
}

fn figure(report: &Report, lever: Lever, name: &str) -> Option<f64> {
    state(report, lever).figures.iter().rfind(|figure| figure.name == name)?.value
}
