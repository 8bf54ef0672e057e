//! Several syncs, each with a shard of one cluster, as processes.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gputhrift_model::time::{self, DAY, HOUR, MINUTE, Millis, SECOND};
use gputhrift_testbed::{Databases, Server, samples, wait_until};
use serde_json::Value;

use crate::{Folder, USAGE};

/// Four groups of nodes, each node with two GPUs.
const NODES: usize = 200;
const WAVE: Millis = 2 * HOUR;
const WAVES: i64 = 5;

/// A Slurm cluster with its telemetry in a real Prometheus. Its ten hours cross a midnight in an earlier month.
struct Cluster {
    folder: Folder,
    prometheus: Server,
    start: Millis,
}

/// A job's id, and its GPUs' utilization.
type Holder = Option<(usize, usize)>;

fn moment(at: Millis) -> String {
    time::timestamp(at).strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

/// Jobs on up to three nodes from anywhere in the cluster. On every eighth node, they leave some GPUs free. Returns
/// the holder of each GPU.
fn schedule(start: Millis, dice: &mut fastrand::Rng, accounting: &mut String) -> Vec<Holder> {
    let mut holders = vec![None; 2 * NODES];
    for is_partial in [false, true] {
        let mut free: Vec<usize> = (0..NODES).filter(|node| (node % 8 == 0) == is_partial).collect();
        dice.shuffle(&mut free);
        while free.len() > 4 {
            let nodes = free.split_off(free.len() - dice.usize(1..=3));
            let mut gpus = Vec::new();
            for node in &nodes {
                gpus.extend((2 * node..).take(if is_partial { dice.usize(1..=2) } else { 2 }));
            }
            let id = accounting.lines().count();
            let names: Vec<String> = nodes.iter().map(|node| format!("n{node:03}")).collect();
            let (from, to) = (moment(start), moment(start + WAVE));
            let (nodes, count) = (names.join(","), gpus.len());
            writeln!(accounting, "{id}|u{}|t{}|COMPLETED|{from}|{to}|{nodes}|gres/gpu={count}", id % 7, id % 5)
                .unwrap();
            let utilization = dice.usize(0..4) * 30;
            for gpu in gpus {
                holders[gpu] = Some((id, utilization));
            }
        }
    }
    holders
}

impl Cluster {
    fn new() -> Self {
        let start = time::floor(jiff::Timestamp::now().as_millisecond(), DAY) - 40 * DAY - 6 * HOUR;
        let mut dice = fastrand::Rng::with_seed(11);
        let mut accounting = "JobID|User|Account|State|Start|End|NodeList|AllocTRES\n".to_owned();
        let waves: Vec<_> = (0..WAVES).map(|wave| schedule(start + wave * WAVE, &mut dice, &mut accounting)).collect();
        let mut series = String::new();
        for since in (0..WAVES * WAVE).step_by(5 * MINUTE as usize) {
            for (gpu, holder) in waves[(since / WAVE) as usize].iter().enumerate() {
                // A third of the jobs have no label.
                let job = holder.filter(|(id, _)| id % 3 > 0).map(|(id, _)| format!(",hpc_job=\"{id}\""));
                let place = format!("Hostname=\"n{:03}\",gpu=\"{}\",UUID=\"GPU-{gpu}\"", gpu / 2, gpu % 2);
                let (labels, value) = (place + &job.unwrap_or_default(), holder.map_or(0, |(_, value)| value));
                writeln!(series, "DCGM_FI_DEV_GPU_UTIL{{{labels}}} {value} {}", (start + since) / SECOND).unwrap();
            }
        }
        let listing: String = (0..NODES).map(|node| samples::node(&format!("n{node:03}"), "gpu:h100:2")).collect();
        Self {
            folder: Folder::with(&[("jobs.txt", &accounting), ("nodes.txt", &listing)]),
            prometheus: Server::start("prometheus", &(series + "# EOF\n"), &[]),
            start,
        }
    }

    /// The arguments of a sync that ends after so many hours.
    fn sync(&self, store: &str, shard: &str, hours: i64) -> String {
        let (server, to) = (self.prometheus.address(), moment(self.start + hours * HOUR));
        format!("sync jobs.txt nodes.txt --prometheus {server} --store {store} --shard {shard} --to {to}Z")
    }

    fn spawn(&self, arguments: &str) -> Child {
        self.folder.command(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    #[track_caller]
    fn run(&self, arguments: &str) {
        let outcome = self.folder.run(arguments);
        assert_eq!(outcome.code, 0, "{}", outcome.stderr);
    }

    fn report(&self, store: &str) -> Value {
        let to = moment(self.start + WAVES * WAVE);
        self.folder.json(&format!("report --store {store} --to {to}Z --gpu-price 2 --by day,node,workload"))
    }

    fn shard_warnings(&self, store: &str) -> Vec<String> {
        let report = self.report(store);
        let gaps = report["warnings"].as_array().unwrap().iter().filter(|warning| warning["code"] == "gap");
        let messages = gaps.map(|warning| warning["message"].as_str().unwrap().to_owned());
        messages.filter(|message| message.contains("shard")).collect()
    }

    /// Every exported row, the figures of the report, and the hourly view.
    fn ledger(&self, databases: &Databases, store: &str) -> impl PartialEq + use<> {
        self.run(&format!("store export rows --store {store}"));
        let file = |name| std::fs::read(self.folder.0.path().join(format!("rows/{name}.parquet"))).unwrap();
        let report = self.report(store);
        assert_eq!(report["fleet"]["gpu_hours"]["capacity"], 4_000.0);
        (
            ["hours", "cards", "spans", "nodes"].map(file),
            ["fleet", "breakdown", "findings"]
                .map(|key| Some(report[key].clone()).filter(|part| !part.is_null()).unwrap()),
            databases.select(store, "SELECT * FROM gputhrift_hourly ORDER BY start_ms, model, tenant"),
        )
    }
}

/// Passes connections on to a server. Returns its own address, and all that the clients send.
fn recording_proxy(server: String) -> (String, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, sent) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Vec<u8>>>::default());
    let record = sent.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut server, record) = (TcpStream::connect(&server).unwrap(), record.clone());
            let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
            std::thread::spawn(move || {
                let mut buffer = [0; 65_536];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    record.lock().unwrap().extend(&buffer[..length]);
                    server.write_all(&buffer[..length]).unwrap();
                }
                server.shutdown(Shutdown::Both)
            });
        }
    });
    (address, sent)
}

#[test]
fn a_wrong_shard_is_refused_before_a_store_is_made() {
    let folder = Folder::with(&[("usage.csv", USAGE), ("wrong.toml", "store.shard = '0/2'")]);
    for (arguments, phrase) in [
        ("sync usage.csv --shard 5/4", "the second of four"),
        ("sync usage.csv --config wrong.toml", "the second of four"),
        ("sync usage.csv --shard 1/2", "files are always imported whole"),
    ] {
        let outcome = folder.run(arguments);
        assert!(outcome.code == 2 && outcome.stderr.contains(phrase), "{arguments}: {}", outcome.stderr);
    }
    assert!(!folder.0.path().join("gputhrift.db").exists());
}

mod services {
    use super::*;

    const SHARDS: [&str; 4] = ["1/4", "2/4", "3/4", "4/4"];

    #[test]
    #[ignore = "needs real servers"]
    fn four_shards_that_are_killed_at_random_give_one_clean_pass() {
        let (cluster, databases) = (Cluster::new(), Databases::postgres());
        let clean = databases.fresh();
        cluster.run(&cluster.sync(&clean, "1/1", 10));
        let wanted = cluster.ledger(&databases, &clean);

        let start_all = |store: &str| SHARDS.map(|shard| cluster.spawn(&cluster.sync(store, shard, 10)));
        let finish = |store: &str| {
            for mut sync in start_all(store) {
                assert!(sync.wait().unwrap().success());
            }
        };
        let (undisturbed, clock) = (databases.fresh(), Instant::now());
        finish(&undisturbed);
        let whole = clock.elapsed();
        assert!(cluster.ledger(&databases, &undisturbed) == wanted, "without kills");

        let mut dice = fastrand::Rng::with_seed(21);
        let (mut kills, mut half_filled) = (0, 0);
        while kills < 24 || half_filled < 2 {
            let store = databases.fresh();
            for _ in 0..3 {
                std::thread::scope(|scope| {
                    let killers = start_all(&store).map(|mut sync| {
                        let lifetime = whole.mul_f64(dice.f64());
                        scope.spawn(move || {
                            std::thread::sleep(lifetime);
                            sync.kill().and_then(|()| sync.wait()).unwrap().code()
                        })
                    });
                    for code in killers.map(|killer| killer.join().unwrap()) {
                        assert!(matches!(code, None | Some(0)));
                        kills += usize::from(code.is_none());
                    }
                });
                let status = cluster.folder.run(&format!("store status --store {store}"));
                half_filled += usize::from(status.stdout.contains("Shards that are behind"));
            }
            finish(&store);
            assert!(cluster.ledger(&databases, &store) == wanted, "after {kills} kills");
            assert_eq!(cluster.shard_warnings(&store), [""; 0]);
        }
    }

    #[test]
    #[ignore = "needs real servers"]
    fn a_shard_that_is_behind_is_named_and_the_count_can_change() {
        let (cluster, databases) = (Cluster::new(), Databases::sqlite());
        let (clean, store) = (databases.fresh(), databases.fresh());
        cluster.run(&cluster.sync(&clean, "1/1", 10));
        for (shard, hours, has_nodes) in [("1/5", 7, true), ("2/5", 3, true), ("4/5", 7, true), ("5/5", 7, false)] {
            let synced = cluster.folder.json(&cluster.sync(&store, shard, hours));
            assert_eq!(synced.to_string().contains("has nothing to read"), !has_nodes, "{synced}");
        }
        let warnings = cluster.shard_warnings(&store);
        assert!(warnings.len() == 2 && warnings[0].contains("shard 2/5") && warnings[1].contains("shard 3/5"));
        let status = cluster.folder.json(&format!("store status --store {store}"));
        let gaps =
            status["shard_gaps"].as_array().unwrap().iter().map(|gap| format!("{} {}", gap["shard"], gap["hours"]));
        assert_eq!(gaps.collect::<Vec<_>>(), ["\"2/5\" 4.0", "\"3/5\" 7.0"]);
        let closing = cluster.folder.run(&format!("store close {} --store {store}", &moment(cluster.start)[..7]));
        assert!(closing.code == 2 && closing.stderr.contains("shard 2/5"), "{}", closing.stderr);
        assert!(cluster.folder.run(&format!("store export rows --store {store}")).stderr.contains("shard 2/5"));

        for shard in ["2/5", "3/5"] {
            cluster.run(&cluster.sync(&store, shard, 7));
        }
        assert_eq!(cluster.shard_warnings(&store), [""; 0]);
        for shard in ["1/2", "2/2"] {
            let synced = cluster.folder.json(&cluster.sync(&store, shard, 10));
            assert_eq!(synced["from"], format!("{}+00:00", moment(cluster.start + 7 * HOUR)));
        }
        assert!(cluster.ledger(&databases, &store) == cluster.ledger(&databases, &clean));
    }

    #[test]
    #[ignore = "needs real servers"]
    fn a_shard_asks_for_its_own_nodes_and_does_not_wait_for_another() {
        let (cluster, databases) = (Cluster::new(), Databases::postgres());
        let store = databases.fresh();
        cluster.run(&cluster.sync(&store, "1/1", 3));
        // The first shard hangs in the middle of its day's transaction.
        let obstacle =
            Databases::hold_locks(&store, "SELECT day FROM gputhrift_summaries WHERE group_id = 1 FOR UPDATE");
        let mut first = cluster.spawn(&cluster.sync(&store, "1/4", 10));
        let waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        wait_until("the first shard hangs", || !databases.select(&store, waiting).is_empty());

        let (proxy, sent) = recording_proxy(cluster.prometheus.address());
        cluster.run(&cluster.sync(&store, "2/4", 10).replace(&cluster.prometheus.address(), &proxy));
        assert!(first.try_wait().unwrap().is_none());
        drop(obstacle);
        assert!(first.wait().unwrap().success());

        let sent = String::from_utf8_lossy(&sent.lock().unwrap()).into_owned();
        let asked = (0..NODES).filter(|node| sent.contains(&format!("n{node:03}")));
        let (own, others): (Vec<usize>, Vec<usize>) = asked.partition(|node| (64..128).contains(node));
        assert!(own.len() == 64 && !others.is_empty() && others.iter().all(|node| node % 8 == 0), "{others:?}");
    }
}
