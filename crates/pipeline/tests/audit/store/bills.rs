//! The store keeps a bill, and a later one replaces it.

use gputhrift_model::time::HOUR;
use gputhrift_model::warning::Code;
use gputhrift_scenario::bills::{Focus, cluster};
use gputhrift_testbed::on_both_databases;
use tempfile::TempDir;

use super::*;

on_both_databases!(
    a_stored_bill_gives_the_report_of_the_files,
    a_restated_bill_replaces_the_earlier_one,
    a_bill_is_copied_exported_and_pruned_with_its_days,
    a_bill_in_another_currency_is_not_used,
);

fn nodes() -> String {
    cluster(&[("a", "i-1", -60), ("b", "i-2", 90)])
}

/// Two days. The rows of `i-2` do not say that it has GPUs.
fn bill(rate: f64) -> Focus {
    let bill = Focus::default().on_demand("i-1", 0..48, 48.0, 48.0 * rate).on_demand("i-ghost", 30..31, 1.0, 7.0);
    bill.row("i-2", 0..24, ",Dynamic,,,23,230").row("i-2", 24..48, ",Dynamic,,,24,120")
}

fn two_days(settings: &str) -> Request {
    during(START, START + 2 * DAY, settings)
}

fn with_bill(databases: &Databases) -> Kept {
    let kept = Kept::new(databases);
    kept.sync(&file(&nodes()), &two_days("")).unwrap();
    assert_eq!(kept.add(&file(&bill(40.0).csv())).changed_bill_days, Some(2));
    kept
}

fn billed(kept: &Kept) -> Option<f64> {
    Some(kept.report(two_days("")).reconciliation?.billed)
}

fn a_stored_bill_gives_the_report_of_the_files(databases: &Databases) {
    let kept = with_bill(databases);
    let files = inputs(&[("nodes", nodes().as_bytes()), ("bill", bill(40.0).csv().as_bytes())]);
    let second_day = || during(START + DAY, START + 2 * DAY, "");
    for request in [two_days(""), second_day(), during(START + 5 * HOUR, START + 31 * HOUR, "")] {
        let [ours, theirs] = [&kept.inputs(), &files].map(|inputs| {
            let report = by_tenant(&Audit::run(inputs, request.clone(), &Silent).unwrap());
            assert!(report.reconciliation.is_some());
            serde_json::json!([report.fleet, report.tenants, report.reconciliation])
        });
        assert_eq!(difference(&ours, &theirs), None);
    }
    let previous = kept.report(second_day()).history.unwrap().previous.unwrap();
    assert_near(previous.fleet.cost, 24.0 * 40.0 + 230.0);
}

fn a_restated_bill_replaces_the_earlier_one(databases: &Databases) {
    let kept = with_bill(databases);
    assert_eq!(kept.add(&file(&bill(40.0).csv())).changed_bill_days, Some(0));
    assert_near(billed(&kept), 48.0 * 40.0 + 357.0);
    kept.add(&file(&bill(30.0).csv()));
    assert_near(billed(&kept), 48.0 * 30.0 + 357.0);

    let synced = kept.add(&file(&Focus::default().on_demand("i-1", 24..48, 24.0, 100.0).csv()));
    assert_says(&synced.warnings[0].message, &["also had i-2, i-ghost"]);
    assert_says(&synced.render(Format::Text { width: 100 }), &["Read a bill; 1 day of the bill changed"]);
    assert_near(billed(&kept), 24.0 * 30.0 + 230.0 + 100.0);
}

fn a_bill_is_copied_exported_and_pruned_with_its_days(databases: &Databases) {
    let kept = with_bill(databases);
    let folder = TempDir::new().unwrap();
    let backup = folder.path().join("backup.db");
    stored::backup(&mut kept.open(), &backup).unwrap();
    assert_near(billed(&Kept(backup.display().to_string())), 48.0 * 40.0 + 357.0);

    let exported = stored::export(stored::ExportLayout::Both, &mut kept.open(), &request(""), folder.path()).unwrap();
    assert_eq!(exported.files.last(), Some(&("bill.parquet".to_owned(), 5)));

    stored::prune(&mut kept.open(), Interval::new(0, START + DAY), true).unwrap();
    let left = kept.open().bill(Interval::new(0, START + 9 * DAY)).unwrap().bill;
    assert_eq!(left.covered().hull(), Some(Interval::new(START + DAY, START + 2 * DAY)));
}

fn a_bill_in_another_currency_is_not_used(databases: &Databases) {
    let report = with_bill(databases).report(two_days("currency = 'EUR'"));
    assert!(report.reconciliation.is_none() && report.fleet.totals.cost.is_none());
    assert!(codes(&report).contains(&Code::Bill));
}

#[test]
fn a_damaged_bill_is_named_and_can_be_synced_again() {
    let databases = Databases::sqlite();
    let kept = with_bill(&databases);
    databases
        .execute(&kept.0, &format!("UPDATE gputhrift_notes SET notes = x'00' WHERE source = 'bill' AND day = {START}"));
    assert_eq!(kept.status().damaged.unwrap().records, ["the bill of 2026-04-01"]);
    let report = kept.report(two_days(""));
    assert!(report.warnings.iter().any(|warning| warning.message.contains("stored bill of 2026-04-01")));
    kept.add(&file(&bill(40.0).csv()));
    assert_near(billed(&kept), 48.0 * 40.0 + 357.0);
}
