//! A damaged day is named, blocks nothing else, and can be synced again.

use gputhrift_model::time::HOUR;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_testbed::on_both_databases;
use tempfile::TempDir;

use super::*;

on_both_databases!(the_rest_is_saved_and_the_day_is_synced_again, a_damaged_statement_or_note_is_named);

const PAGE: usize = 16_384;
const DATE: &str = "2026-04-03";
const DAMAGED: Millis = START + 2 * DAY;

fn names_the_day(warnings: &[Warning]) -> bool {
    warnings
        .iter()
        .any(|warning| warning.code == Code::Gap && warning.message.contains(&format!("{DATE} (UTC) is damaged")))
}

fn one_day(number: i64) -> Request {
    during(START + number * DAY, START + (number + 1) * DAY, "")
}

fn the_rest_is_saved_and_the_day_is_synced_again(databases: &Databases) {
    let fleet = fleet(5);
    for change in [
        "names = substr(names, 1, 99)",
        "signals = substr(signals, 1, length(signals) - 1)",
        "times = substr(times, 9)",
        "summary = 'x'",
    ] {
        println!("{change}");
        let (kept, folder) = (Kept::of(databases, &table(&fleet)), TempDir::new().unwrap());
        let useful = |kept: &Kept, day| kept.report(one_day(day)).fleet.totals.gpu_hours.useful;
        let others = |kept: &Kept| [0, 1, 3, 4].map(|day| useful(kept, day));
        let wanted = others(&kept);
        assert_eq!(kept.status().damaged.unwrap().days, [""; 0]);
        let table_name = if change.starts_with("summary") { "gputhrift_summaries" } else { "gputhrift_parts" };
        databases.execute(&kept.0, &format!("UPDATE {table_name} SET {change} WHERE day = {DAMAGED}"));

        assert_eq!(kept.status().damaged.unwrap().days, [DATE]);
        assert_says(&kept.status().render(Format::Text { width: 100 }), &["Damaged", DATE]);
        assert_eq!(others(&kept), wanted);
        assert!(names_the_day(&kept.report(request("")).warnings));
        assert!(!names_the_day(&kept.report(one_day(1)).warnings));
        let alone = Audit::run(&kept.inputs(), one_day(2), &Silent).err().unwrap();
        assert_says(&alone.to_string(), &[DATE, "sync --from 2026-04-03T00:00:00Z --to 2026-04-04T00:00:00Z"]);

        let exported =
            stored::export(stored::ExportLayout::Both, &mut kept.open(), &request(""), folder.path()).unwrap();
        assert!(names_the_day(&exported.warnings) && exported.files[0].1 > 0);
        let backup = folder.path().join("backup.db");
        assert!(names_the_day(&stored::backup(&mut kept.open(), &backup).unwrap()));
        let restored = Kept::new(databases);
        assert_eq!(stored::restore(&backup, &restored.location()).unwrap().1, []);
        assert_eq!((others(&restored), restored.status().gaps[0].hours), (wanted, 24.0));

        let synced = kept.add(&part(&fleet, 2 * DAY - 8 * HOUR, 3 * DAY + 8 * HOUR));
        assert_says(&synced.warnings[0].message, &[DATE, "replaced"]);
        assert_eq!(kept.status().damaged.unwrap().days, [""; 0]);
        kept.assert_equals(&table(&fleet), request(""));
    }
}

fn a_damaged_statement_or_note_is_named(databases: &Databases) {
    let jobs = file(&gputhrift_scenario::slurm::sacct(&["1 vision 0 240 n1 gres/gpu=1"]));
    let (kept, folder) = (Kept::of(databases, &jobs), TempDir::new().unwrap());
    stored::close(&mut kept.open(), "2026-04", request(""), true).unwrap();
    databases.execute(
        &kept.0,
        "UPDATE gputhrift_notes SET notes = substr(notes, 1, 9); UPDATE gputhrift_months SET documents = \
         substr(documents, 1, 9)",
    );
    databases.execute(&kept.0, "UPDATE gputhrift_cursors SET state = 'x'");
    let records = kept.status().damaged.unwrap().records.concat();
    assert_says(&records, &["saved on 2026-04-01", "the statement", "how far a source was read"]);
    assert_eq!(stored::backup(&mut kept.open(), &folder.path().join("backup.db")).unwrap().len(), 3);
    let statement = stored::statement(&mut kept.open(), "2026-04", 0, Format::Json);
    assert_says(&statement.unwrap_err().to_string(), &["2026-04", "damaged"]);
    kept.add(&jobs);
    assert_eq!(kept.status().damaged.unwrap().records.len(), 1);
}

/// As a bad disk block does: the database itself cannot give the row.
#[test]
fn a_lost_page_of_the_file_costs_one_day() {
    let databases = Databases::sqlite();
    let kept = Kept::of(&databases, &table(&fleet(5)));
    let filler = format!(
        "UPDATE gputhrift_parts SET pieces = CAST(printf('%.*c', {}, 'x') AS BLOB) WHERE day = {DAMAGED}",
        5 * PAGE
    );
    databases.execute(&kept.0, &filler);
    lose_pages_of_filler(&kept.0);
    assert_eq!(kept.status().damaged.unwrap().days, [DATE]);
    let backup = Kept(format!("{}.backup", kept.0));
    assert!(names_the_day(&stored::backup(&mut kept.open(), backup.0.as_ref()).unwrap()));
    assert_eq!(backup.status().days, 4);
    let refused = kept.sync(&table(&fleet(5)), &request("")).unwrap_err();
    assert_says(&refused.to_string(), &[DATE, "store backup"]);
    backup.add(&table(&fleet(5)));
    backup.assert_equals(&table(&fleet(5)), request(""));
}

#[test]
fn a_lost_page_that_holds_a_summary_is_named_too() {
    let databases = Databases::sqlite();
    let kept = Kept::of(&databases, &table(&fleet(5)));
    let filler =
        format!("UPDATE gputhrift_summaries SET summary = printf('%.*c', {}, 'x') WHERE day = {DAMAGED}", 5 * PAGE);
    databases.execute(&kept.0, &filler);
    lose_pages_of_filler(&kept.0);
    assert_eq!(kept.status().damaged.unwrap().days, [DATE]);
    assert!(names_the_day(&kept.report(request("")).warnings));
}

fn lose_pages_of_filler(file: &str) {
    let mut bytes = std::fs::read(file).unwrap();
    for page in bytes.chunks_mut(PAGE).filter(|page| page[4..].iter().all(|&byte| byte == b'x')) {
        page.fill(0xff);
    }
    std::fs::write(file, bytes).unwrap();
}

mod live {
    mod services {
        use crate::store::live::{at, both, prometheus, scraped, steady_fleet};

        use super::super::*;

        #[test]
        #[ignore = "needs real servers"]
        fn the_current_day_heals_by_itself_and_an_older_one_when_asked() {
            let fleet = steady_fleet(4);
            let (_server, inputs) = prometheus(&fleet);
            for databases in both() {
                let kept = Kept::new(&databases);
                kept.sync(&inputs, &at(2 * DAY + 12 * HOUR)).unwrap();
                databases.execute(
                    &kept.0,
                    &format!("UPDATE gputhrift_parts SET hours = names WHERE day <> {}", START + DAY),
                );
                kept.sync(&inputs, &at(4 * DAY)).unwrap();
                assert_eq!(kept.status().damaged.unwrap().days, ["2026-04-01"]);
                kept.sync(&inputs, &Request { now: START + 4 * DAY, ..one_day(0) }).unwrap();
                kept.assert_equals(&scraped(&fleet), at(4 * DAY));
            }
        }
    }
}
