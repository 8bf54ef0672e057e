//! A fleet with several groups of nodes is stored in parts, and reads as if it were not.

use std::fmt::Write;

use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{END_OF_TIME, HOUR};
use gputhrift_model::warning::Code;
use gputhrift_store::Groups;
use gputhrift_testbed::on_both_databases;
use tempfile::TempDir;

use super::totals::assert_sql_gives_the_report;
use super::*;

on_both_databases!(
    several_groups_read_as_one_fleet,
    a_node_stays_in_its_group,
    a_gpu_whose_node_is_renamed_is_counted_once,
    a_damaged_part_is_named_and_replaced,
    a_migration_that_fails_halfway_is_readable_and_resumes,
);

/// One GPU on each of these nodes, for these hours. Each workload holds GPUs in every group, for two hours.
fn wide(prefix: &str, nodes: impl Iterator<Item = i64>, hours: std::ops::Range<i64>) -> Inputs {
    let mut text = String::new();
    for node in nodes {
        for at in (hours.start * HOUR..hours.end * HOUR).step_by(5 * MINUTE as usize) {
            let job = node % 7 + at / (2 * HOUR) * 7;
            let owner = format!("namespace=\"t{}\",pod=\"job{job}\"", job % 3);
            let gpu = format!("Hostname=\"{prefix}{node:03}\",gpu=\"0\",UUID=\"GPU-{node}\"");
            writeln!(text, "DCGM_FI_DEV_GPU_UTIL{{{gpu},{owner}}} {} {}", job % 5 * 20, START + at).unwrap();
        }
    }
    file(&text)
}

fn groups(kept: &Kept, day: i64) -> Vec<Groups> {
    kept.open().groups(Interval::new(START + day * DAY, START + (day + 1) * DAY)).unwrap()
}

fn several_groups_read_as_one_fleet(databases: &Databases) {
    let kept = Kept::of(databases, &wide("n", 0..130, 18..26));
    kept.add(&wide("n", 0..130, 20..30));
    assert_eq!(groups(&kept, 1), [0, 1, 2, 3].map(Groups::One));
    kept.assert_equals(&wide("n", 0..130, 18..30), request(""));
    assert_eq!(kept.add(&wide("n", 0..130, 18..30)).changed_days, 0);
    assert_sql_gives_the_report(databases, &kept);
}

fn a_node_stays_in_its_group(databases: &Databases) {
    let kept = Kept::of(databases, &wide("n", 10..80, 0..1));
    // The new nodes sort before the others, and the first day is gone.
    stored::prune(&mut kept.open(), Interval::new(0, START + DAY), true).unwrap();
    kept.add(&wide("n", 0..10, 24..25));
    kept.add(&wide("N", 10..11, 48..49));
    assert_eq!([groups(&kept, 1), groups(&kept, 2)], [[0, 2].map(Groups::One), [0, 1].map(Groups::One)]);
    // The same name in another cluster is another node.
    let groups_of = |cluster: &str| kept.open().groups_of(cluster, &["n010.example.com"]).unwrap()[0];
    assert_eq!(["east", "west", "", "east"].map(groups_of), [1, 2, 1, 1]);
}

fn a_gpu_whose_node_is_renamed_is_counted_once(databases: &Databases) {
    let kept = Kept::of(databases, &wide("old", 0..64, 0..2));
    kept.add(&wide("new", 0..64, 0..2));
    kept.assert_equals(&wide("new", 0..64, 0..2), request(""));
    assert_sql_gives_the_report(databases, &kept);
}

fn a_damaged_part_is_named_and_replaced(databases: &Databases) {
    let fleet = wide("n", 0..70, 23..25);
    let (kept, folder) = (Kept::of(databases, &fleet), TempDir::new().unwrap());
    databases
        .execute(&kept.0, &format!("UPDATE gputhrift_parts SET hours = names WHERE day = {START} AND group_id = 2"));
    assert_eq!(kept.status().damaged.unwrap().days, ["2026-04-01"]);
    let report = kept.report(request(""));
    assert!(report.warnings.iter().any(|one| one.code == Code::Gap && one.message.contains("is damaged")));
    assert_near(report.fleet.totals.gpu_hours.capacity, 64.0 + 70.0);

    // The copy has none of the day, since the intact parts alone would look complete.
    let backup = Kept(folder.path().join("backup.db").display().to_string());
    assert_eq!(stored::backup(&mut kept.open(), backup.0.as_ref()).unwrap().len(), 1);
    assert_eq!(backup.status().days, 1);
    assert_sql_gives_the_report(&Databases::sqlite(), &backup);

    kept.add(&wide("n", 0..64, 23..25));
    assert_eq!(kept.status().damaged.unwrap().days, ["2026-04-01"]);
    assert_says(&kept.add(&fleet).warnings[0].message, &["2026-04-01", "replaced"]);
    kept.assert_equals(&fleet, request(""));
}

fn a_migration_that_fails_halfway_is_readable_and_resumes(databases: &Databases) {
    // A fleet of one group has the same columns as a day of format 3.
    let sources = table(&fleet(3));
    let kept = Kept::of(databases, &sources);
    databases.execute(
        &kept.0,
        "INSERT INTO gputhrift_days SELECT day, summary, names, times, hours, signals, pieces
            FROM gputhrift_parts JOIN gputhrift_summaries USING (day, group_id) WHERE group_id = 1",
    );
    formats::drop_format_4(databases, &kept);
    kept.assert_equals(&sources, request(""));

    // With this index, the second day fails after its transaction has removed the old row.
    let mut store = Store::open_or_create(&kept.location()).unwrap();
    databases.execute(&kept.0, "CREATE UNIQUE INDEX obstacle ON gputhrift_parts (group_id)");
    assert!(store.split_whole_days(Interval::new(0, END_OF_TIME), &Catalog::with(&[])).is_err());
    assert_eq!([groups(&kept, 1), groups(&kept, 2)], [vec![Groups::All], vec![Groups::One(0), Groups::One(1)]]);
    kept.assert_equals(&sources, request(""));
    assert_eq!(kept.status().unmigrated_days, 2);
    let folder = TempDir::new().unwrap();
    let backup = Kept(folder.path().join("backup.db").display().to_string());
    assert_eq!(stored::backup(&mut kept.open(), backup.0.as_ref()).unwrap(), []);
    backup.assert_equals(&sources, request(""));

    databases.execute(&kept.0, "DROP INDEX obstacle");
    let synced = kept.add(&sources);
    assert_says(&synced.warnings[0].message, &["migrated 2 days"]);
    assert_eq!(synced.changed_days, 0);
    assert_eq!(databases.select(&kept.0, "SELECT count(*) FROM gputhrift_days"), [["0"]]);
    kept.assert_equals(&sources, request(""));
}
