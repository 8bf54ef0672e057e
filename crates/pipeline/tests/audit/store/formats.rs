//! Stores of every released format open, and data from a newer program is never misread or lost.

use std::path::{Path, PathBuf};

use gputhrift_levers::Lever;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::{CapacityType, NodeState};
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{END_OF_TIME, HOUR};
use gputhrift_testbed::on_both_databases;
use tempfile::TempDir;

use super::*;

on_both_databases!(
    every_released_format_opens_whole,
    a_released_store_keeps_its_nodes_and_its_bill,
    a_released_store_keeps_its_tokens_outcomes_and_signals,
    a_reader_leaves_an_older_format_alone_and_a_writer_migrates_it,
    an_interrupted_migration_changes_nothing,
    a_newer_format_is_refused,
);

fn fixture(format: usize) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stores/format-{format}"))
}

/// Restores a fixture, whose rows are copied unchanged, and then gives the store the tables of that format.
pub fn in_format(databases: &Databases, format: usize) -> Kept {
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("store.db");
    std::fs::copy(fixture(format).join("store.db"), &copy).unwrap();
    let kept = Kept::new(databases);
    stored::restore(&copy, &kept.location()).unwrap();
    if format < 4 {
        drop_format_4(databases, &kept);
    }
    if format == 1 {
        databases.execute(&kept.0, "DROP TABLE gputhrift_reclaim; DROP TABLE gputhrift_desk; DROP TABLE gputhrift_log");
    }
    databases.execute(&kept.0, &format!("UPDATE gputhrift_format SET version = {format}"));
    kept
}

pub fn drop_format_4(databases: &Databases, kept: &Kept) {
    let tables = ["hourly_by_group", "daily_by_group", "nodes", "parts", "summaries", "readings"];
    let tables = tables.map(|name| format!("DROP TABLE gputhrift_{name};")).concat();
    databases.execute(&kept.0, &format!("DROP VIEW gputhrift_hourly; DROP VIEW gputhrift_daily; {tables}"));
    databases.execute(&kept.0, "UPDATE gputhrift_format SET version = 3");
}

/// Migrates the tables and the days, as a sync does.
fn migrate(kept: &Kept) -> usize {
    let mut store = Store::open_or_create(&kept.location()).unwrap();
    store.split_whole_days(Interval::new(0, END_OF_TIME), &Catalog::with(&[])).unwrap();
    store.format
}

/// The highest stored value of a signal, in its encoding.
fn peak(kept: &Kept, id: &str) -> i32 {
    let signal = Signal::from_id(id).unwrap();
    let audit = kept.audit(request(""));
    let rows = audit.ledger.cards.iter().flat_map(|record| &record.holdings).flat_map(|holding| &holding.hours);
    rows.map(|row| row.signals[signal].max).max().unwrap()
}

/// Each fixture has a store in one format, with the output that was printed from it at the time. Never rewrite one.
fn every_released_format_opens_whole(databases: &Databases) {
    for format in 1..=gputhrift_store::FORMAT {
        let read = |name: &str| std::fs::read_to_string(fixture(format).join(name)).unwrap();
        let kept = in_format(databases, format);
        migrate(&kept);
        let peaks = ["utilization", "engine_active", "tensor_active", "dram_active", "memory_used", "power"];
        assert_eq!(peaks.map(|id| peak(&kept, id)), [1_000_000, 550_000, 270_000, 220_000, 69_632, 500_000]);

        let mut report = kept.report(flat_price(""));
        report.findings.retain(|finding| finding.lever == Lever::Idle);
        let mut then = figures(&read("report.json"));
        // Findings are ranked by their monthly savings, which are not stored.
        report.findings.sort_by(|a, b| a.subject.cmp(&b.subject));
        then["findings"].as_array_mut().unwrap().sort_by_key(|one| one["subject"].as_str().map(str::to_owned));
        // The fleet's figure has been corrected since: it bears only the measured part of the unallocated cost.
        let hours = |name: &str| then["fleet"]["gpu_hours"][name].as_f64().unwrap();
        let corrected = hours("capacity") * (1.0 - hours("unmeasured") / hours("allocated")) / hours("useful");
        assert_near(report.fleet.totals.cost_per_useful_gpu_hour, corrected);
        then["fleet"].as_object_mut().unwrap().remove("cost_per_useful_gpu_hour");
        assert_keeps(&figures(&report.render(Format::Json, 0)), &then, "report");
        let statement = stored::statement(&mut kept.open(), "2026-04", 0, Format::Markdown).unwrap();
        assert_eq!(statement, (read("statement.md"), true));
        let mut store = kept.open();
        let (source, _) = store.cursors().unwrap().into_iter().find(|(_, cursor)| cursor.settled.is_some()).unwrap();
        assert_eq!(store.notes_since(&source, 0).unwrap().runs.len(), 1);
        if format >= 2 {
            let log = gputhrift_pipeline::reclaim::log(&request(""), &kept.location()).unwrap().render(Format::Json);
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
            assert!(tracked[0].baseline.as_ref().is_some_and(|done| !done.before.is_empty()));
            assert_keeps(&serde_json::to_value(tracked).unwrap(), &rows.into(), "findings");
        }
    }
}

/// Restores a fixture, and checks that its report still has the figures that it had.
fn with_its_figures(databases: &Databases, name: &str, request: Request) -> Kept {
    let fixture = fixture(1).with_file_name(name);
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("store.db");
    std::fs::copy(fixture.join("store.db"), &copy).unwrap();
    let kept = Kept::new(databases);
    stored::restore(&copy, &kept.location()).unwrap();

    let then = serde_json::from_str(&std::fs::read_to_string(fixture.join("figures.json")).unwrap()).unwrap();
    assert_keeps(&figures(&kept.report(request.clone()).render(Format::Json, 0)), &then, "report");
    migrate(&kept);
    assert_keeps(&figures(&kept.report(request).render(Format::Json, 0)), &then, "migrated report");
    kept
}

fn a_released_store_keeps_its_tokens_outcomes_and_signals(databases: &Databases) {
    let kept = with_its_figures(databases, "format-3-serving", flat_price(""));
    let signals = [Signal::SmActive, Signal::SmClock, Signal::Temperature, Signal::Throttling, Signal::Xid];
    assert_eq!(signals.map(|signal| peak(&kept, signal.id())), [400_000, 1_755, 71, 0x24, 79]);
}

/// This store has the nodes' history, pods without GPUs, and a bill.
fn a_released_store_keeps_its_nodes_and_its_bill(databases: &Databases) {
    let kept = with_its_figures(databases, "format-3-cloud", request(""));
    let ledger = kept.audit(request("")).ledger;
    let nodes = ledger.nodes.iter().map(|NodeState { time, node }| {
        let capacity_type = node.capacity_type.map_or("", CapacityType::name);
        format!("{} {} {capacity_type} {} h", node.provider_id, node.pool, time.length() / HOUR)
    });
    assert_eq!(nodes.collect::<Vec<_>>(), ["aws:///a/i-01 gpu on-demand 4 h", "aws:///a/i-02 gpu spot 3 h"]);
    assert_eq!(ledger.cpu_runs.iter().map(|run| run.resources.millicpus).collect::<Vec<_>>(), [Some(88_000)]);
}

/// A later version may add fields.
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, then)| assert_keeps(&now[name], then, &format!("{place}.{name}")))
        }
        Value::Array(items) => (0..).zip(items).for_each(|(position, then)| assert_keeps(&now[position], then, place)),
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

fn a_reader_leaves_an_older_format_alone_and_a_writer_migrates_it(databases: &Databases) {
    for format in 1..gputhrift_store::FORMAT {
        let kept = in_format(databases, format);
        let before = kept.audit(request(""));
        let log = gputhrift_pipeline::reclaim::log(&request(""), &kept.location()).unwrap();
        assert_eq!(log.entries.is_empty(), format == 1);
        assert_eq!(kept.status().format, format);

        migrate(&kept);
        assert_eq!(kept.status().format, gputhrift_store::FORMAT);
        assert_same(&kept.audit(request("")), &before);
        databases.execute(&kept.0, "INSERT INTO gputhrift_log VALUES (0, 1000, '{}')");
        assert_says(&databases.try_execute(&kept.0, "DELETE FROM gputhrift_log").unwrap_err(), &["append-only"]);
    }
}

#[test]
fn a_released_file_is_read_without_a_change_and_is_migrated_in_place() {
    for format in 1..=gputhrift_store::FORMAT {
        let folder = TempDir::new().unwrap();
        let bytes = std::fs::read(fixture(format).join("store.db")).unwrap();
        let kept = Kept(folder.path().join("store.db").display().to_string());
        std::fs::write(&kept.0, &bytes).unwrap();
        let before = kept.audit(request(""));
        assert!(kept.status().format == format && std::fs::read(&kept.0).unwrap() == bytes);

        assert_eq!(migrate(&kept), gputhrift_store::FORMAT);
        assert_same(&kept.audit(request("")), &before);
    }
}

fn an_interrupted_migration_changes_nothing(databases: &Databases) {
    let kept = in_format(databases, 1);
    let before = kept.audit(request(""));
    // The migration creates this table after two others, so it fails partway through.
    databases.execute(&kept.0, "CREATE TABLE gputhrift_log (obstacle BIGINT)");
    assert_says(&Store::open_or_create(&kept.location()).err().unwrap().to_string(), &["already exists"]);
    assert_eq!(kept.status().format, 1);
    assert!(databases.try_execute(&kept.0, "SELECT * FROM gputhrift_reclaim").is_err());
    assert_same(&kept.audit(request("")), &before);

    databases.execute(&kept.0, "DROP TABLE gputhrift_log");
    assert_eq!(migrate(&kept), gputhrift_store::FORMAT);
    assert_same(&kept.audit(request("")), &before);
}
