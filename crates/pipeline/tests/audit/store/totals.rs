//! SQL over the documented views gives the report's GPU-hours.

use gputhrift_model::time::HOUR;
use gputhrift_testbed::on_both_databases;

use super::live::steady_fleet;
use super::*;

on_both_databases!(
    the_views_follow_every_change_of_the_ledger,
    jobs_have_their_partition_and_any_name_is_text,
    the_documented_queries_run,
);

const FIGURES: [&str; 9] =
    ["capacity", "unallocated", "allocated", "working", "idle", "dormant", "stuck", "unmeasured", "useful"];

fn column(dimension: Dimension) -> &'static str {
    match dimension {
        Dimension::Day => "substr(CAST(start_time AS TEXT), 1, 10)",
        other => other.name(),
    }
}

#[track_caller]
pub fn assert_sql_gives_the_report(databases: &Databases, kept: &Kept) {
    let by = [Dimension::Day, Dimension::Model, Dimension::Tenant];
    let report: Value = serde_json::from_str(&kept.audit(request("")).report(&by).render(Format::Json, 0)).unwrap();
    let wanted = report["breakdown"]["rows"].as_array().unwrap();
    let (keys, sums) = (by.map(column).join(", "), FIGURES.map(|name| format!("sum({name}_gpu_hours)")).join(", "));
    let in_utc = if matches!(databases, Databases::Postgres(_)) { "SET timezone = 'UTC';" } else { "" };
    for view in ["gputhrift_hourly", "gputhrift_daily"] {
        let rows = databases.select(&kept.0, &format!("{in_utc} SELECT {keys}, {sums} FROM {view} GROUP BY 1, 2, 3"));
        assert!(rows.len() == wanted.len() && !rows.is_empty(), "{view}: {} rows, not {}", rows.len(), wanted.len());
        for row in rows {
            let is_it = |other: &&Value| by.iter().zip(&row).all(|(by, name)| other["key"][by.name()] == **name);
            let hours = &wanted.iter().find(is_it).unwrap_or_else(|| panic!("{view}: {row:?}"))["gpu_hours"];
            for (name, got) in FIGURES.iter().zip(&row[by.len()..]) {
                let difference = got.parse::<f64>().unwrap() - hours[name].as_f64().unwrap_or(0.0);
                assert!(difference.abs() < 1e-4, "{view}: {name} of {row:?} is not that of {hours}");
            }
        }
    }
}

fn the_views_follow_every_change_of_the_ledger(databases: &Databases) {
    let fleet = steady_fleet(3);
    let kept = Kept::of(databases, &part(&fleet, 0, 30 * HOUR + 20 * MINUTE));
    assert_sql_gives_the_report(databases, &kept);
    kept.add(&part(&fleet, 22 * HOUR, 3 * DAY));
    assert_sql_gives_the_report(databases, &kept);
    stored::prune(&mut kept.open(), Interval::new(0, START + DAY + HOUR), true).unwrap();
    assert_sql_gives_the_report(databases, &kept);

    let (folder, restored) = (tempfile::TempDir::new().unwrap(), Kept::new(databases));
    stored::backup(&mut kept.open(), &folder.path().join("backup.db")).unwrap();
    stored::restore(&folder.path().join("backup.db"), &restored.location()).unwrap();
    assert_sql_gives_the_report(databases, &restored);
}

fn jobs_have_their_partition_and_any_name_is_text(databases: &Databases) {
    let jobs = "JobID|Cluster|User|Account|Partition|QOS|State|Start|End|NodeList|AllocTRES
1|east|ann|o'$1;--|gpu|high|COMPLETED|2026-04-01T00:30:00|2026-04-01T02:00:00|n1|gres/gpu:h100=2,gres/gpu=2\n";
    let kept = Kept::of(databases, &file(jobs));
    let daily = "SELECT cluster, tenant, user_name, partition_name, qos, unmeasured_gpu_hours FROM gputhrift_daily";
    assert_eq!(databases.select(&kept.0, daily), [["east", "o'$1;--", "ann", "gpu", "high", "3"]]);
    let hourly = format!("SELECT start_ms - {START}, allocated_gpu_hours FROM gputhrift_hourly ORDER BY 1");
    assert_eq!(databases.select(&kept.0, &hourly), [["0", "1"], ["3600000", "2"]]);
}

fn the_documented_queries_run(databases: &Databases) {
    let kept = Kept::of(databases, &table(&fleet(1)));
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sql.md")).unwrap();
    let queries: Vec<&str> = manual.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    let selects: Vec<&str> = queries.into_iter().filter(|query| !query.starts_with("CREATE ROLE")).collect();
    assert!(selects.len() >= 3);
    for query in selects {
        let query = query.replace("${__from}", &START.to_string()).replace("${__to}", &(START + DAY).to_string());
        assert!(!databases.select(&kept.0, &query).is_empty(), "{query}");
    }
}
