//! Formats, backup, retention and export.

use std::path::Path;

use gputhrift_model::finding::Lever;
use gputhrift_testbed::on_both_databases;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use tempfile::TempDir;

use super::*;

on_both_databases!(
    every_released_format_opens_whole,
    a_newer_format_is_refused,
    a_backup_is_restored_whole,
    damage_is_told_and_never_copied,
    old_days_go_and_the_rest_stay,
    the_export_has_the_reports_hours,
);

/// Each folder has a store that its format wrote, with what was printed from it then. None is ever rewritten.
fn every_released_format_opens_whole(databases: &Databases) {
    for format in 1..=gputhrift_store::FORMAT {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stores/format-{format}"));
        let read = |name: &str| std::fs::read_to_string(fixture.join(name)).unwrap();
        let folder = TempDir::new().unwrap();
        let copy = folder.path().join("store.db");
        std::fs::copy(fixture.join("store.db"), &copy).unwrap();
        let kept = Kept::new(databases);
        stored::restore(&copy, &kept.location()).unwrap();

        let mut report = kept.report(flat_price(""));
        report.findings.retain(|finding| finding.lever == Lever::Idle);
        assert_keeps(&figures(&report.render(Format::Json, 0)), &figures(&read("report.json")), "report");
        let statement = stored::statement(&mut kept.open(), "2026-04", 0, Format::Markdown).unwrap();
        assert_eq!(statement, (read("statement.md"), true));
        let mut store = kept.open();
        let (source, _) =
            store.cursors().unwrap().into_iter().find(|(_, cursor)| cursor.settled.is_some()).unwrap();
        assert_eq!(store.notes_since(&source, 0).unwrap().runs.len(), 1);
        if format >= 2 {
            let log = gputhrift_pipeline::reclaim::log(&request(""), &kept.location())
                .unwrap()
                .render(Format::Json);
            assert_keeps(
                &serde_json::from_str(&log).unwrap(),
                &serde_json::from_str(&read("log.json")).unwrap(),
                "log",
            );
            let (records, rows): (Vec<gputhrift_reclaim::Record>, Vec<Value>) =
                (store.reclaim_state().unwrap(), store.reclaim_state().unwrap());
            assert!(rows.len() > 3);
            assert_keeps(&serde_json::to_value(records).unwrap(), &rows.into(), "state");
            let tracked = gputhrift_pipeline::tracking::all(&mut store).unwrap();
            let rows: Vec<Value> = store.records("finding ").unwrap();
            assert!(tracked[0].done.as_ref().is_some_and(|done| !done.before.is_empty()));
            assert_keeps(&serde_json::to_value(tracked).unwrap(), &rows.into(), "findings");
        }
    }
}

#[test]
fn a_reader_leaves_an_older_format_alone_and_a_writer_migrates_it() {
    let (folder, fixture) = (TempDir::new().unwrap(), include_bytes!("../../stores/format-1/store.db"));
    let kept = Kept(folder.path().join("store.db").display().to_string());
    std::fs::write(&kept.0, fixture).unwrap();
    let before = kept.audit(request(""));
    assert!(gputhrift_pipeline::reclaim::log(&request(""), &kept.location()).unwrap().entries.is_empty());
    assert!(kept.status().format == 1 && std::fs::read(&kept.0).unwrap() == fixture);

    Store::open_or_create(&kept.location()).unwrap();
    assert_eq!(kept.status().format, gputhrift_store::FORMAT);
    assert_same(&kept.audit(request("")), &before);
}

/// A later version may add fields.
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, then)| assert_keeps(&now[name], then, &format!("{place}.{name}")))
        }
        Value::Array(items) => {
            (0..).zip(items).for_each(|(position, then)| assert_keeps(&now[position], then, place))
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn a_newer_format_is_refused(databases: &Databases) {
    let fleet = fleet(2);
    let kept = Kept::of(databases, &part(&fleet, 0, DAY));
    let mut already_open = kept.open();
    databases.execute(&kept.0, "UPDATE gputhrift_format SET version = version + 1");
    for message in [
        refusal(kept.sync(&table(&fleet), &request(""))),
        refusal(Audit::run(&kept.inputs(), request(""), &Silent)),
        refusal(stored::prune(&mut already_open, Interval::new(0, START + DAY), true)),
    ] {
        assert_says(&message, &["a newer gputhrift", "upgrade"]);
    }
    databases.execute(&kept.0, "UPDATE gputhrift_format SET version = version - 1");
    kept.assert_equals(&part(&fleet, 0, DAY), request(""));
}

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

fn damage_is_told_and_never_copied(databases: &Databases) {
    let (kept, folder) = (Kept::of(databases, &table(&fleet(2))), TempDir::new().unwrap());
    databases.execute(
        &kept.0,
        &format!("UPDATE gputhrift_days SET hours = substr(hours, 1, 99) WHERE day = {START}"),
    );
    let report = Audit::run(&kept.inputs(), request(""), &Silent).map(drop);
    for result in [report, stored::backup(&mut kept.open(), &folder.path().join("backup.db"))] {
        assert_says(&result.unwrap_err().to_string(), &["damaged"]);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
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
    stored::export(&mut kept.open(), &request(""), folder.path()).unwrap();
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
        .flat_map(|(_, holding)| &holding.spans)
        .map(|span| span.interval.length())
        .sum();
    assert_near(sum("spans.parquet", "end") - sum("spans.parquet", "start"), spanned as f64);
}
