//! The export's two layouts, and exporting again into one folder.

use std::path::{Path, PathBuf};

use gputhrift_model::time::HOUR;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::stored::ExportLayout::{self, Both, Flat, Partitioned, SomePartitions};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use tempfile::TempDir;

use super::*;

struct Site {
    kept: Kept,
    folder: TempDir,
}

impl Site {
    fn new(inputs: &Inputs) -> Self {
        let folder = TempDir::new().unwrap();
        let kept = Kept(folder.path().join("store.db").display().to_string());
        kept.add(inputs);
        Self { kept, folder }
    }

    fn out(&self) -> PathBuf {
        self.folder.path().join("out")
    }

    fn export(&self, layout: ExportLayout, [from, to]: [Millis; 2]) -> Result<stored::Exported, Error> {
        let period = Period::Between { from: Some(START + from), to: Some(START + to) };
        stored::export(layout, &mut self.kept.open(), &Request { period, ..request("") }, &self.out())
    }

    fn names(&self, under: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.out().join(under)).unwrap();
        let names: BTreeSet<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.into_iter().collect()
    }

    fn sum(&self, under: &str, name: &str) -> f64 {
        let number = |cell| if let Field::Double(number) = cell { number } else { 0.0 };
        column(&self.out().join(under), name).into_iter().map(number).sum()
    }
}

/// From a file, or from all files under a folder.
fn column(path: &Path, name: &str) -> Vec<Field> {
    if path.is_dir() {
        return std::fs::read_dir(path).unwrap().flat_map(|entry| column(&entry.unwrap().path(), name)).collect();
    }
    let reader = SerializedFileReader::try_from(path).unwrap();
    let cells = reader.get_row_iter(None).unwrap().flat_map(|row| row.unwrap().into_columns());
    cells.filter(|(own, _)| own == name).map(|(_, cell)| cell).collect()
}

/// One GPU that is held and unused for three days.
fn dormant() -> Inputs {
    let rows = (0..3 * DAY).step_by(5 * MINUTE as usize).map(|at| format!("{},n1,0,t,shell,0\n", (START + at) / 1_000));
    file(&format!("timestamp,node,gpu,tenant,workload,gpu_util\n{}", rows.collect::<String>()))
}

#[test]
fn both_layouts_have_the_reports_hours() {
    let site = Site::new(&table(&fleet(4)));
    let window = [5 * HOUR, 3 * DAY + 7 * HOUR];
    site.export(Both, window).unwrap();
    let period = Period::Between { from: Some(START + window[0]), to: Some(START + window[1]) };
    let hours = site.kept.report(Request { period, ..request("") }).fleet.totals.gpu_hours;
    for ending in ["", ".parquet"] {
        assert_near(site.sum(&format!("hours{ending}"), "working_gpu_hours"), hours.working);
        assert_near(site.sum(&format!("hours{ending}"), "unmeasured_gpu_hours"), hours.unmeasured);
        assert_near(site.sum(&format!("cards{ending}"), "unallocated_gpu_hours"), hours.unallocated);
    }
    assert_eq!(site.names("hours"), ["day=2026-04-01", "day=2026-04-02", "day=2026-04-03", "day=2026-04-04"]);
}

#[test]
fn a_span_is_cut_at_midnight_only_in_the_partitions() {
    let site = Site::new(&dormant());
    site.export(Both, [0, 3 * DAY]).unwrap();
    let times = |under: &str, name| column(&site.out().join(under), name);
    assert_eq!(times("spans.parquet", "start"), [Field::TimestampMillis(START)]);
    assert_eq!(times("spans.parquet", "end"), [Field::TimestampMillis(START + 3 * DAY)]);
    assert_eq!(times("spans/day=2026-04-02", "start"), [Field::TimestampMillis(START + DAY)]);
    assert_eq!(site.names("spans/day=2026-04-02"), ["cluster=__HIVE_DEFAULT_PARTITION__"]);
}

#[test]
fn exporting_again_leaves_nothing_stale() {
    let site = Site::new(&dormant());
    let dormant_hours = |under| site.sum(under, "dormant_gpu_hours");
    site.export(Both, [0, 3 * DAY]).unwrap();
    std::fs::create_dir_all(site.out().join(".gputhrift-export/new/hours/day=2020-01-01")).unwrap();
    site.export(Both, [DAY, DAY + 6 * HOUR]).unwrap();
    assert_eq!([dormant_hours("hours"), dormant_hours("hours.parquet")], [6.0; 2]);
    assert_eq!(site.names("hours"), ["day=2026-04-02"]);

    // The day that had only six hours is replaced whole, and then kept.
    site.export(SomePartitions, [DAY + 20 * HOUR, DAY + 21 * HOUR]).unwrap();
    site.export(SomePartitions, [2 * DAY, 9 * DAY]).unwrap();
    assert_eq!(dormant_hours("hours"), 48.0);
    assert_eq!(site.names(""), ["cards", "hours", "spans"]);

    assert!(site.export(Partitioned, [8 * DAY, 9 * DAY]).is_err());
    assert_eq!(dormant_hours("hours"), 48.0);
    site.export(Flat, [0, DAY]).unwrap();
    assert_eq!(site.names(""), ["cards.parquet", "hours.parquet", "nodes.parquet", "spans.parquet"]);
}

#[test]
fn other_files_are_never_removed() {
    let site = Site::new(&dormant());
    site.export(Both, [0, DAY]).unwrap();
    let others = ["bill.parquet", "hours/day=2026-04-01/notes.txt"].map(|name| site.out().join(name));
    for path in &others {
        std::fs::write(path, "mine").unwrap();
    }
    let refusal = site.export(Both, [0, DAY]).err().unwrap();
    assert_says(&refusal.to_string(), &["notes.txt is not part of an export"]);
    site.export(Flat, [0, DAY]).unwrap();
    assert!(others.iter().all(|path| path.exists()));

    let lock = std::fs::File::open(site.out()).unwrap();
    lock.lock().unwrap();
    assert_says(&site.export(Flat, [0, DAY]).err().unwrap().to_string(), &["another export"]);
}
