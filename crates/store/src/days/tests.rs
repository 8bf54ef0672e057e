use std::path::Path;

use gputhrift_ledger::{CardHour, CardRecord, Holding, HoldingData, HourRow, LedgerChunk};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{HOUR, IntervalSet};
use gputhrift_model::units::Share;
use tempfile::TempDir;

use super::*;
use crate::{DayUpdate, Location, Shard, SyncCursor, SyncSource, UpdateOutcome, codec};

const FIRST_HOUR: Interval = Interval::new(0, HOUR);

/// One GPU that is held for an hour, and reports only its power.
fn add(store: &mut Store) -> Result<UpdateOutcome, StoreError> {
    let mut row = HourRow { share: Share::WHOLE, states: [HOUR as u32, 0, 0, 0, 0], ..HourRow::default() };
    row.signals.add(Signal::Power, gputhrift_ledger::Summary { sum: 0, time: HOUR as u32, max: 300_000 });
    let holding =
        HoldingData { shares: [(FIRST_HOUR, Share::WHOLE)].into(), hours: vec![row].into(), ..HoldingData::default() };
    let record = CardRecord {
        present: IntervalSet::from_iter([FIRST_HOUR]),
        hours: vec![CardHour { present: HOUR as u32, ..CardHour::default() }].into(),
        holdings: vec![Holding::new(None, None, holding)],
        ..CardRecord::default()
    };
    let update = DayUpdate {
        source: &source(),
        cursor: SyncCursor::default(),
        catalog: &Catalog::with(&[]),
        asked: None,
        time: FIRST_HOUR,
        seen: FIRST_HOUR,
        sampled: FIRST_HOUR,
        margin: 0,
        has_roster: false,
        corrections: &[],
        thresholds: serde_json::Value::Null,
        warnings: &[],
    };
    store.add(LedgerChunk { cards: vec![record], ..LedgerChunk::default() }, &update)
}

fn source() -> SyncSource {
    SyncSource { name: String::new(), clusters: [String::new()].into(), shard: Shard::WHOLE }
}

fn create(folder: &Path, name: &str) -> Store {
    Store::open_or_create(&Location::Sqlite(folder.join(name))).unwrap()
}

fn header(store: &mut Store) -> serde_json::Value {
    let statement = "SELECT names FROM gputhrift_parts WHERE group_id = 1";
    store.read(|database| codec::unpacked(&database.query(statement, &[])?[0][0])).unwrap()
}

/// A store with one day, whose JSON part is edited to look as if another version wrote it.
fn written_by_another_version(edit: impl FnOnce(&mut serde_json::Value)) -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let mut store = create(folder.path(), "store.db");
    add(&mut store).unwrap();
    let mut names = header(&mut store);
    edit(&mut names);
    let statement = "UPDATE gputhrift_parts SET names = $1 WHERE group_id = 1";
    store.write(|database| database.query(statement, &[codec::packed(&names)])).unwrap();
    (folder, store)
}

fn rename_power(names: &mut serde_json::Value, id: &str) {
    for listed in names["signals"].as_array_mut().unwrap() {
        if listed == "power" {
            *listed = id.into();
        }
    }
}

fn first_row(store: &mut Store) -> Result<HourRow, StoreError> {
    let mut days = store.select(|_| Some(DayDetail::All))?.unpack()?;
    Ok(days.take_cards(|_, cards| cards)?[0][0].holdings[0].hours.to_vec()[0].clone())
}

#[test]
fn an_unknown_signal_is_skipped_by_readers_and_never_dropped_by_writers() {
    let (folder, mut store) = written_by_another_version(|names| rename_power(names, "from_the_future"));
    let row = first_row(&mut store).unwrap();
    assert_eq!((row.states[0], row.signals), (HOUR as u32, Default::default()));

    let error = add(&mut store).err().unwrap();
    assert!(error.is_refusal && error.to_string().contains("(from_the_future)"), "{error}");
    assert!(store.rewind(&source(), 0, 0, &Catalog::with(&[])).is_err_and(|error| error.is_refusal));

    let mut backup = create(folder.path(), "backup.db");
    assert!(store.copy_into(&mut backup).unwrap().days.is_empty());
    assert!(header(&mut backup)["signals"].as_array().unwrap().contains(&"from_the_future".into()));
}

#[test]
fn a_day_of_a_later_version_is_refused_and_not_treated_as_damage() {
    let (folder, mut store) = written_by_another_version(|names| *names = serde_json::json!({ "version": 99 }));
    let errors = [
        first_row(&mut store).err(),
        add(&mut store).err(),
        store.damage().err(),
        store.copy_into(&mut create(folder.path(), "backup.db")).err(),
    ];
    for error in errors.map(Option::unwrap) {
        assert!(error.is_refusal && error.to_string().contains("1970-01-01 (UTC) in encoding 99"), "{error}");
    }
}

#[test]
fn a_sync_rewrites_an_older_day_without_reporting_a_change() {
    let (_folder, mut store) = written_by_another_version(|names| names["version"] = 1.into());
    assert!(!add(&mut store).unwrap().has_changed);
    assert_eq!(header(&mut store)["version"], 2);
    assert_eq!(first_row(&mut store).unwrap().signals[Signal::Power].max, 300_000);
}
