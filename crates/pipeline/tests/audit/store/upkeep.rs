//! Backup, retention and export.

use gputhrift_testbed::on_both_databases;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use tempfile::TempDir;

use super::*;

on_both_databases!(a_backup_is_restored_whole, old_days_go_and_the_rest_stay, the_export_has_the_reports_hours,);

fn a_backup_is_restored_whole(databases: &Databases) {
    let (sources, folder) = (table(&fleet(3)), TempDir::new().unwrap());
    let (kept, backup) = (Kept::of(databases, &sources), folder.path().join("backup.db"));
    stored::close(&mut kept.open(), "2026-04", request(""), true).unwrap();
    stored::backup(&mut kept.open(), &backup).unwrap();
    assert_says(&refusal(stored::backup(&mut kept.open(), &backup)), &["exists"]);
    assert_says(&refusal(stored::restore(&backup, &kept.location())), &["not empty"]);

    let restored = Kept::new(databases);
    stored::restore(&backup, &restored.location()).unwrap();
    assert_same(&restored.audit(request("")), &kept.audit(request("")));
    assert_eq!((restored.status().closed_months.len(), restored.add(&sources).changed_days), (1, 0));
}

fn old_days_go_and_the_rest_stay(databases: &Databases) {
    let fleet = fleet(6);
    let kept = Kept::of(databases, &table(&fleet));
    let last_days = || kept.audit(during(START + 3 * DAY, START + 6 * DAY, "")).view().total();
    let wanted = last_days();
    let prune = |confirmed| {
        (
            stored::prune(&mut kept.open(), Interval::new(0, START + DAY + MINUTE), confirmed).unwrap(),
            kept.status().days,
        )
    };
    assert_eq!([prune(false), prune(true)], [(1, 6), (1, 5)]);
    let request = Request { now: START + 6 * DAY + MINUTE, ..request("store.keep_days = 3") };
    let synced = kept.sync(&part(&fleet, 5 * DAY, 6 * DAY), &request).unwrap();
    assert_eq!((synced.removed_days, synced.store.days, last_days()), (2, 3, wanted));
}

fn the_export_has_the_reports_hours(databases: &Databases) {
    // Longer than one row group.
    let (kept, folder) = (Kept::of(databases, &table(&fleet(16))), TempDir::new().unwrap());
    stored::export(stored::ExportLayout::Both, &mut kept.open(), &request(""), folder.path()).unwrap();
    let sum = |file: &str, column: &str| {
        let reader = SerializedFileReader::try_from(folder.path().join(file).as_path()).unwrap();
        let rows = reader.get_row_iter(None).unwrap().flat_map(|row| row.unwrap().into_columns());
        let numbers = rows.filter(|(name, _)| name == column).map(|(_, cell)| match cell {
            Field::Double(number) => number,
            Field::TimestampMillis(at) => (at - START) as f64,
            _ => 0.0,
        });
        numbers.sum::<f64>()
    };
    let audit = kept.audit(request(""));
    let hours = by_tenant(&audit).fleet.totals.gpu_hours;
    assert_near(sum("hours.parquet", "useful_gpu_hours"), hours.useful.unwrap());
    assert_near(sum("hours.parquet", "dormant_gpu_hours"), hours.dormant);
    assert_near(sum("cards.parquet", "unallocated_gpu_hours"), hours.unallocated);
    let spanned: Millis = audit
        .view()
        .holdings()
        .flat_map(|(_, holding)| holding.spans.states())
        .map(|span| span.interval.length())
        .sum();
    assert_near(sum("spans.parquet", "end") - sum("spans.parquet", "start"), spanned as f64);
}
