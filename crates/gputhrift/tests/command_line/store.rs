//! `sync` and `store` as processes: killed, looping, and finding their store.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use gputhrift_fleetsim::formats::{self, Clock};
use gputhrift_fleetsim::{Fleet, Spec};
use gputhrift_model::time::{self, DAY, Interval, MINUTE, Millis};
use gputhrift_testbed::{Databases, Server};

use crate::{Folder, USAGE};

const KILLS: usize = 50;

/// Many days of few GPUs, so that much of a sync's time goes to its transactions.
fn telemetry(end: Millis, days: i64) -> String {
    let mut fleet =
        Fleet::new(Spec { seed: 3, times: Interval::new(end - days * DAY, end), step: 5 * MINUTE, nodes_per_pool: 1 });
    fleet.devices = fleet.devices.into_iter().step_by(25).collect();
    formats::exposition(&fleet, Clock::Seconds)
}

/// Kills syncs until each store is complete, and compares it, row for row, with one that was never interrupted.
fn kill_at_random(folder: &Folder, databases: &Databases, source: &str) {
    let ledger = |store: &str| {
        assert_eq!(folder.run(&format!("store export rows --store {store}")).code, 0);
        ["hours", "cards", "spans"]
            .map(|name| std::fs::read(folder.0.path().join(format!("rows/{name}.parquet"))).unwrap())
    };
    let clean = databases.fresh();
    let clock = Instant::now();
    assert_eq!(folder.run(&format!("sync {source} --store {clean}")).code, 0);
    let whole = clock.elapsed();
    let wanted = ledger(&clean);

    let mut dice = fastrand::Rng::with_seed(5);
    let mut kills = 0;
    let mut half_filled = 0;
    let days = |store: &str| {
        let status = folder.run(&format!("store status --format json --store {store}"));
        assert!(status.code == 0 || status.stderr.contains("`gputhrift sync` to create one"), "{}", status.stderr);
        serde_json::from_str::<serde_json::Value>(&status.stdout).map_or(0, |status| status["days"].as_u64().unwrap())
    };
    let all_days = days(&clean);
    while kills < KILLS || half_filled < 5 {
        let store = databases.fresh();
        let arguments = format!("sync {source} --store {store}");
        for _ in 0..5 {
            let mut sync = folder.command(&arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(whole.mul_f64(dice.f64() * 0.8));
            sync.kill().unwrap();
            let code = sync.wait().unwrap().code();
            assert!(matches!(code, None | Some(0)));
            kills += usize::from(code.is_none());
            half_filled += usize::from((1..all_days).contains(&days(&store)));
        }
        assert_eq!(folder.run(&arguments).code, 0);
        assert!(ledger(&store) == wanted, "after {kills} kills");
    }
}

#[test]
fn an_import_can_be_killed_at_any_moment() {
    let folder = Folder::with(&[("dcgm.om", &telemetry(Spec::demo().times.end, 12))]);
    kill_at_random(&folder, &Databases::sqlite(), "dcgm.om");
}

mod services {
    use super::*;

    #[test]
    #[ignore = "needs real servers"]
    fn a_backfill_can_be_killed_at_any_moment() {
        let end = time::floor(jiff::Timestamp::now().as_millisecond(), DAY) - DAY;
        let prometheus = Server::start("prometheus", &telemetry(end, 8), &[]);
        for databases in [Databases::sqlite(), Databases::postgres()] {
            kill_at_random(&Folder::with(&[]), &databases, &format!("--prometheus {}", prometheus.address()));
        }
    }

    #[test]
    #[ignore = "needs real servers"]
    fn a_loop_outlives_its_database() {
        let end = time::floor(jiff::Timestamp::now().as_millisecond(), DAY);
        let (prometheus, databases) = (Server::start("prometheus", &telemetry(end, 1), &[]), Databases::postgres());
        let Databases::Postgres(database) = &databases else { unreachable!() };
        let folder = Folder::with(&[]);
        let (reader, writer) = std::io::pipe().unwrap();
        let arguments = format!("sync --every 1s --prometheus {} --store {}", prometheus.address(), databases.fresh());
        let mut sync = folder.command(&arguments).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let mut lines = BufReader::new(reader).lines().take(60);
        let mut says = |phrase: &str| lines.any(|line| line.unwrap().contains(phrase));
        let mut steps = vec![says(" changed")];
        database.crash();
        steps.push(says("cannot connect"));
        database.resume();
        steps.push(says("nothing changed"));
        sync.kill().and_then(|()| sync.wait()).unwrap();
        assert_eq!(steps, [true; 3]);
    }
}

#[test]
fn the_default_store_needs_no_set_up_and_other_files_are_spared() {
    let folder = Folder::with(&[("usage.csv", USAGE)]);
    assert!(folder.run("store status").stderr.contains("`gputhrift sync` to create one"));
    assert!(folder.run("sync usage.csv").stdout.contains("1 day changed"));
    assert_eq!(folder.json("report")["fleet"], folder.json("report usage.csv")["fleet"]);
    for (arguments, phrase) in [
        ("sync usage.csv --store usage.csv", "not a store"),
        ("report -o gputhrift.db", "gputhrift.db"),
        ("report usage.csv --store gputhrift.db", "in place of other sources"),
        ("sync --store mysql://127.0.0.1/gpu usage.csv", "postgresql://"),
    ] {
        let outcome = folder.run(arguments);
        assert!(outcome.code == 2 && outcome.stderr.contains(phrase), "{arguments}: {}", outcome.stderr);
    }
    assert!(folder.run("store prune --before 2027-01-01").stderr.contains("would remove 1 day"));
    assert_eq!((folder.read("usage.csv").as_str(), &folder.json("store status")["days"]), (USAGE, &1.into()));
}

#[test]
fn a_store_that_only_reclaim_has_used_does_not_hide_the_sources() {
    let settings = "store.path = 'state.db'\n[[cluster]]\nname = 'east'\nfiles = ['usage.csv']";
    let folder = Folder::with(&[("usage.csv", USAGE), ("gputhrift.toml", settings)]);
    let location = gputhrift_store::Location::Sqlite(folder.0.path().join("state.db"));
    gputhrift_store::Store::open_or_create(&location).unwrap();
    let source = || folder.json("report")["sources"][0].clone();
    assert_eq!(source()["name"], "usage.csv");
    assert!(folder.run("report").stderr.contains("so the sources are read"));
    assert!(folder.run("report --store state.db").stderr.contains("is empty"));

    assert_eq!(folder.run("sync").code, 0);
    assert_eq!([&source()["format"], &source()["notes"][0]], ["store", "synced as raw samples"]);
}

#[test]
fn an_import_leaves_another_clusters_nodes_of_the_same_name_alone() {
    let jobs = |id: u32, hour: u32| {
        let row = format!("{id}|a|COMPLETED|2026-04-01T0{hour}:00:00|2026-04-01T1{hour}:00:00|n1|gres/gpu=2");
        format!("JobID|Account|State|Start|End|NodeList|AllocTRES\n{row}\n")
    };
    let settings = |name: &str| format!("[[cluster]]\nname = '{name}'\nfiles = ['{name}.txt', 'nodes.txt']");
    let folder = Folder::with(&[
        ("nodes.txt", "NODELIST|GRES|STATE\nn1|gpu:h100:2|idle\n"),
        ("west.txt", &jobs(1, 4)),
        ("east.txt", &jobs(2, 2)),
        ("west.toml", &settings("west")),
        ("east.toml", &settings("east")),
    ]);
    let day = "--store kept.db --from 2026-04-01 --to 2026-04-02";
    for name in ["west", "east"] {
        assert_eq!(folder.run(&format!("sync --config {name}.toml {day}")).code, 0);
    }
    let report = folder.run(&format!("report {day} --by cluster --format csv")).stdout;
    for name in ["west", "east"] {
        assert!(report.contains(&format!("\n{name},48.0000,28.0000,20.0000,")), "{report}");
    }
}

#[test]
fn an_export_whose_filter_matches_nothing_keeps_the_earlier_one() {
    let folder = Folder::with(&[("usage.csv", USAGE)]);
    assert_eq!(folder.run("sync usage.csv").code, 0);
    assert_eq!(folder.run("store export lake").code, 0);
    let hours = || std::fs::read(folder.0.path().join("lake/hours.parquet")).unwrap();
    let before = hours();
    let done = folder.run("store export lake --tenant typo");
    assert!(done.code == 2 && done.stderr.contains("the filter matches nothing"), "{}", done.stderr);
    assert_eq!(hours(), before);
}

#[test]
fn a_node_of_the_same_name_in_another_cluster_is_not_taken_for_listed() {
    let jobs = "JobID|Account|State|Start|End|NodeList|AllocTRES\n\
        1|a|COMPLETED|2026-04-01T01:00:00|2026-04-01T05:00:00|n1|gres/gpu=2\n";
    let settings = "[[cluster]]\nname = 'east'\nfiles = ['east.txt', 'nodes.txt']\n\
        [[cluster]]\nname = 'west'\nfiles = ['west.txt']";
    let nodes = "NODELIST|GRES|STATE\nn1|gpu:h100:2|idle\n";
    let folder = Folder::with(&[("nodes.txt", nodes), ("east.txt", jobs), ("west.txt", jobs), ("both.toml", settings)]);
    let warnings = folder.json("report --config both.toml")["warnings"].to_string();
    assert!(warnings.contains("all the GPUs of west/n1,") && !warnings.contains("held more GPUs"), "{warnings}");
}
