//! Jobs on a real Slurm with accounting, the shipped prolog, and a real Prometheus beside them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Command;

use gputhrift_ledger::{Attribution, Dimension};
use gputhrift_model::settings::{ClusterSettings, SlurmSettings};
use gputhrift_model::time::{MINUTE, Millis, SECOND};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::{Audit, Error, Inputs, Request, doctor};
use gputhrift_sources::{Secrets, Silent};
use gputhrift_testbed::Databases;

use super::{Metrics, Server, now, output, wait_until};
use crate::scenario::*;
use crate::store::Kept;

struct Slurm {
    server: Server,
    started: Millis,
    /// What dcgm-exporter would have served from the prolog's files, by series.
    series: BTreeMap<String, BTreeMap<Millis, u32>>,
}

impl Slurm {
    fn run(&self, program: &str, arguments: &[&str]) -> String {
        output(
            Command::new(program)
                .args(arguments)
                .env("SLURM_CONF", self.server.path("slurm.conf"))
                .env("SLURM_TIME_FORMAT", "%s")
                .current_dir(self.server.folder.path()),
        )
    }

    /// The job runs until the file `done` appears.
    fn submit(&mut self, options: &str) -> String {
        let arguments: Vec<&str> = options
            .split(' ')
            .chain(["--parsable", "--wrap", "until [ -e done ]; do sleep 0.2; done"])
            .collect();
        let id = self.run("sbatch", &arguments);
        self.scrape();
        id
    }

    /// Job 1 keeps its cards at 80%, and all else is still.
    fn scrape(&mut self) {
        for (node, gpu) in ["gpu1", "gpu2"].into_iter().flat_map(|node| (0..4).map(move |gpu| (node, gpu))) {
            let jobs =
                std::fs::read_to_string(self.server.path(&format!("map-{node}/{gpu}"))).unwrap_or_default();
            for job in jobs.lines().chain(jobs.is_empty().then_some("")) {
                let labels = format!(
                    "gpu=\"{gpu}\",UUID=\"GPU-{node}-{gpu}\",Hostname=\"{node}.example.com\",modelName=\"NVIDIA H100 80GB HBM3\",hpc_job=\"{job}\""
                );
                self.series
                    .entry(labels)
                    .or_default()
                    .insert(now() / SECOND, if job == "1" { 80 } else { 0 });
            }
        }
    }

    fn scrape_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        wait_until(what, || {
            self.scrape();
            holds(self)
        });
    }

    fn prometheus(&self) -> Server {
        let mut text = String::new();
        for (labels, samples) in &self.series {
            samples.iter().for_each(|(second, value)| {
                writeln!(text, "DCGM_FI_{UTIL}{{{labels}}} {value} {second}").unwrap()
            });
        }
        Server::start("prometheus", &(text + "# EOF\n"), &[])
    }

    fn cluster(&self) -> ClusterSettings {
        ClusterSettings {
            slurm: SlurmSettings {
                enabled: true,
                conf: Some(self.server.path("slurm.conf")),
                ..SlurmSettings::default()
            },
            ..ClusterSettings::default()
        }
    }

    fn audit(&self, inputs: &Inputs) -> Result<Audit, Error> {
        Audit::run(inputs, self.request(), &Silent)
    }

    fn request(&self) -> Request {
        Request { now: now(), ..during(self.started - MINUTE, now() + MINUTE, "") }
    }
}

fn only(cluster: ClusterSettings) -> Inputs {
    Inputs { clusters: vec![cluster], ..Inputs::default() }
}

fn gpu_seconds(audit: &Audit) -> BTreeMap<String, f64> {
    let tallies = audit
        .view()
        .tallies(&[Dimension::Workload])
        .into_iter()
        .filter(|(_, tally)| !tally.allocated().is_empty());
    tallies
        .map(|(key, tally)| (key.concat(), (tally.allocated().hours() * 360_000.0).round() / 100.0))
        .collect()
}

#[test]
#[ignore = "needs real servers, and root"]
fn the_ledger_matches_the_jobs_that_ran() {
    let mut slurm =
        Slurm { server: Server::launch("slurm", 6, |_| Vec::new()), started: now(), series: BTreeMap::new() };
    assert_eq!(slurm.submit("-A vision --gres=gpu:h100:2 -w gpu1 -J train|er\n9|9|x"), "1");
    let across = slurm.submit("-A speech --gres=gpu:1 -N2");
    let shard = slurm.submit("-A speech --gres=shard:1 -w gpu2");
    let requeued = slurm.submit("-A vision --gres=gpu:1 -w gpu1");
    let array = slurm.submit("-A speech --gres=gpu:1 -w gpu2 --array=0-1");
    slurm.submit("-A speech -w gpu1");
    let running = |count: usize| {
        move |slurm: &Slurm| slurm.run("squeue", &["-h", "-t", "running"]).lines().count() == count
    };
    slurm.scrape_until("all run", running(7));
    let since = now();
    slurm.scrape_until("time passes", |_| now() > since + 3 * SECOND);

    // While they run, the controller says which cards they have.
    let live = slurm.audit(&only(slurm.cluster())).unwrap();
    assert_eq!((live.ledger.cards.len(), live.ledger.allocations.len()), (8, 6));
    assert!(
        live.ledger.allocations.iter().all(|allocation| allocation.attribution == Attribution::Scheduler),
        "{:?}",
        live.ledger.allocations
    );

    // Before the first job, accounting is rightly empty.
    let earlier = Request { now: now(), ..during(slurm.started - 60 * MINUTE, slurm.started - MINUTE, "") };
    let earlier = by_tenant(&Audit::run(&only(slurm.cluster()), earlier, &Silent).unwrap());
    assert!(earlier.fleet.gpus == 8 && !codes(&earlier).contains(&Code::Snapshot), "{:?}", earlier.warnings);

    let databases = Databases::sqlite();
    let kept = Kept::new(&databases);
    assert_eq!(kept.sync(&only(slurm.cluster()), &slurm.request()).unwrap().noted_runs, 6);

    slurm.run("scontrol", &["requeue", &requeued]);
    slurm.scrape_until("it waits", |slurm| {
        slurm.run("squeue", &["-h", "-j", &requeued, "-o", "%T"]) == "PENDING"
    });
    // A run that starts in the second in which the last one's credential was revoked is refused.
    let since = now();
    slurm.scrape_until("time passes", |_| now() > since + 2 * SECOND);
    slurm.run("scontrol", &["update", &format!("job={requeued}"), "StartTime=now"]);
    slurm.scrape_until("it runs again", running(7));
    let since = now();
    slurm.scrape_until("time passes", |_| now() > since + 3 * SECOND);
    std::fs::write(slurm.server.path("done"), "").unwrap();
    let rows = |slurm: &Slurm| {
        slurm.run("sacct", &["-X", "-D", "-n", "-P", "-S", "now-1hour", "-o", "JobID,Start,End"])
    };
    slurm.scrape_until("all are accounted for", |slurm| {
        running(0)(slurm) && rows(slurm).lines().count() == 8 && !rows(slurm).contains("Unknown")
    });

    let gpus = BTreeMap::from([
        ("1".to_owned(), 2.0),
        (across, 2.0),
        (shard, 0.25),
        (requeued, 1.0),
        (format!("{array}_0"), 1.0),
        (format!("{array}_1"), 1.0),
    ]);
    let mut wanted: BTreeMap<String, f64> = BTreeMap::new();
    for row in rows(&slurm).lines() {
        let [id, start, end] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let seconds = end.parse::<f64>().unwrap() - start.parse::<f64>().unwrap();
        gpus.get(id).into_iter().for_each(|gpus| *wanted.entry(id.to_owned()).or_default() += gpus * seconds);
    }
    let prometheus = slurm.prometheus();
    let audit = slurm.audit(&prometheus.beside(&slurm.cluster())).unwrap();
    let report = by_tenant(&audit);
    assert_eq!((gpu_seconds(&audit), report.fleet.gpus), (wanted.clone(), 8));
    let trainer = audit.explain("1").unwrap().totals.gpu_hours;
    // Its first seconds may pass before the prolog has labelled it.
    assert!((0.3..=0.8 + 1e-9).contains(&(trainer.useful.unwrap() / trainer.allocated)), "{trainer:?}");
    assert!(tenant(&report, "speech").gpu_hours.useful == Some(0.0));

    // Accounting has no cards, so only the notes know those of the runs that they saw.
    kept.sync(&only(slurm.cluster()), &slurm.request()).unwrap();
    let known = |audit: &Audit| {
        audit
            .ledger
            .allocations
            .iter()
            .filter(|allocation| allocation.attribution == Attribution::Scheduler)
            .count()
    };
    let (stored, forgotten) = (kept.audit(slurm.request()), slurm.audit(&only(slurm.cluster())).unwrap());
    assert_eq!((gpu_seconds(&stored), known(&stored), known(&forgotten)), (wanted.clone(), 6, 0));

    let token = slurm.run("scontrol", &["token"]);
    let rest = SlurmSettings {
        url: Some(format!("127.0.0.1:{}", slurm.server.ports[3])),
        user: Some("root".to_owned()),
        ..slurm.cluster().slurm
    };
    let with_token = |token: &str| Inputs {
        secrets: Secrets { slurm_token: Some(token.to_owned()), ..Secrets::default() },
        ..only(ClusterSettings { slurm: rest.clone(), ..slurm.cluster() })
    };
    assert_eq!(gpu_seconds(&slurm.audit(&with_token(&token)).unwrap()), wanted);
    assert!(matches!(slurm.audit(&with_token("forged")), Err(Error::Failure(_))));

    let diagnosis = doctor::examine(&prometheus.beside(&slurm.cluster()), slurm.request(), &Silent).unwrap();
    let accounting =
        diagnosis.checks.iter().find(|check| check.name == "GPUs in Slurm's accounting").unwrap();
    assert_eq!((diagnosis.attributed, &accounting.fix), (Some(1.0), &None));
}
