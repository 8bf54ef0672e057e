//! Reports that include the site's tables.

use std::sync::Arc;

use gputhrift_fleetsim::{Fleet, Spec};
use gputhrift_levers::{Finding, Lever};
use gputhrift_model::time::{DAY, Interval, MINUTE};
use gputhrift_pipeline::{Audit, AuditOptions, Error, Inputs, Request};
use gputhrift_report::Report;
use gputhrift_sources::{Input, Silent};

use crate::audit::*;

/// A card costs 1 an hour in capital, and a kWh 0.2 at a PUE of 1.5.
pub const OWNED: &str =
    "price = [{ owned = { purchase_price = 8760, lifetime_years = 1, pue = 1.5, tariff_per_kwh = 0.2 } }]\n";

pub fn with_site(files: &[&str], tables: &[&str], request: Request) -> Result<Audit, Error> {
    let site = tables.iter().map(|text| Input::bytes("table", text.as_bytes())).collect();
    let files: Vec<_> = files.iter().map(|text| ("input", text.as_bytes())).collect();
    Audit::run(&Inputs { site, ..inputs(&files) }, request, AuditOptions::new(&Silent).with_site_data())
}

pub fn found(report: &Report, lever: Lever) -> Vec<&Finding> {
    report.findings.iter().map(Arc::as_ref).filter(|finding| finding.lever == lever).collect()
}

pub const HOSTILE: &str = "<script>a</script>$(touch x)`id`'&\u{1b}[2J";

pub const DAYS: i64 = 10;

/// A simulated fleet that gives every lever a finding.
pub fn spec() -> Spec {
    Spec { seed: 4, times: Interval::new(START, START + DAYS * DAY), step: 2 * MINUTE, nodes_per_pool: 3 }
}

/// A tenant whose name is [`HOSTILE`], with a finding of each kind that has a file.
pub fn hostile() -> Audit {
    let fleet = Fleet::new(spec());
    let mut table = String::new();
    std::io::Read::read_to_string(
        &mut gputhrift_fleetsim::formats::CsvStream::new(fleet.clone().into(), b','),
        &mut table,
    )
    .unwrap();
    let table = ["search", "assistant", "vision"]
        .iter()
        .fold(table, |table, name| table.replace(&format!(",{name},"), &format!(",{HOSTILE},")));
    let tables = gputhrift_fleetsim::site::tables(1, fleet.spec.times, false);
    let mut settings = gputhrift_pipeline::demo::Demo::settings();
    settings.fixes.min_monthly_saving = 0.0;
    let request = Request::new(settings, fleet.spec.times.end);
    with_site(&[&table], &tables.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>(), request).unwrap()
}
