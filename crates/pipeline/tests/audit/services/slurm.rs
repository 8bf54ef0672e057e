//! Jobs on a real Slurm with accounting, the shipped prolog, and a real Prometheus beside them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gputhrift_ledger::{Attribution, Dimension};
use gputhrift_model::roster::{Resources, Roster};
use gputhrift_model::time::{Interval, MINUTE, Millis, SECOND};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::{Audit, Error, Inputs, Request, doctor};
use gputhrift_scenario::*;
use gputhrift_schedulers::settings::{ClusterSettings, SlurmSettings};
use gputhrift_schedulers::{LiveQuery, read_live};
use gputhrift_sources::slurm::running_job;
use gputhrift_sources::{Collector, Input, ReadOptions, Secrets, Silent, read_inputs};
use gputhrift_testbed::Databases;

use super::{Metrics, Server, now, output, wait_until};
use crate::store::Kept;

pub struct Slurm {
    server: Server,
    started: Millis,
    /// What dcgm-exporter would have served from the prolog's files, by series.
    series: BTreeMap<String, BTreeMap<Millis, u32>>,
}

impl Slurm {
    fn start() -> Self {
        Self::with_settings("")
    }

    /// `more` is added to slurm.conf.
    pub fn with_settings(more: &str) -> Self {
        let server = Server::launch("slurm", 6, |server| {
            std::fs::write(server.path("more.conf"), more).unwrap();
            Vec::new()
        });
        Self { server, started: now(), series: BTreeMap::new() }
    }

    /// Asks its commands, as `--slurm` does.
    pub fn audit_until_now(&self) -> Audit {
        let request = Request { now: now(), ..during(self.started, now(), "") };
        Audit::run(&only(self.cluster()), request, &Silent).unwrap()
    }

    fn rest(&self, token: &str) -> Inputs {
        let mut cluster = self.cluster();
        cluster.slurm.url = Some(format!("127.0.0.1:{}", self.server.ports[3]));
        cluster.slurm.user = Some("root".to_owned());
        Inputs { secrets: Secrets { slurm_token: Some(token.to_owned()), ..Secrets::default() }, ..only(cluster) }
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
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
        let arguments: Vec<&str> =
            options.split(' ').chain(["--parsable", "--wrap", "until [ -e done ]; do sleep 0.2; done"]).collect();
        let id = self.run("sbatch", &arguments);
        self.scrape();
        id
    }

    /// Job 1 keeps its GPUs at 80%, and all else is still.
    fn scrape(&mut self) {
        for (node, gpu) in ["gpu1", "gpu2"].into_iter().flat_map(|node| (0..4).map(move |gpu| (node, gpu))) {
            let jobs = std::fs::read_to_string(self.server.path(&format!("map-{node}/{gpu}"))).unwrap_or_default();
            for job in jobs.lines().chain(jobs.is_empty().then_some("")) {
                let labels = format!(
                    "gpu=\"{gpu}\",UUID=\"GPU-{node}-{gpu}\",Hostname=\"{node}.example.com\",modelName=\"NVIDIA \
                     H100 80GB HBM3\",hpc_job=\"{job}\""
                );
                self.series.entry(labels).or_default().insert(now() / SECOND, if job == "1" { 80 } else { 0 });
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
            for (second, value) in samples.iter() {
                writeln!(text, "DCGM_FI_{UTIL}{{{labels}}} {value} {second}").unwrap();
            }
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

    fn roster(&self, inputs: &Inputs) -> Roster {
        let collector = Collector::new(ReadOptions::default());
        let history = Some(Interval::new(self.started - MINUTE, now()));
        let query = LiveQuery { now: now(), history, secrets: &inputs.secrets };
        read_live(&inputs.clusters[0], query, &collector.roster).unwrap();
        collector.roster.finish().unwrap()
    }

    fn request(&self) -> Request {
        Request { now: now(), ..during(self.started - MINUTE, now() + MINUTE, "") }
    }
}

fn let_time_pass() {
    let since = now();
    wait_until("time passes", || now() > since + 2 * SECOND);
}

fn only(cluster: ClusterSettings) -> Inputs {
    Inputs { clusters: vec![cluster], ..Inputs::default() }
}

fn gpu_seconds(audit: &Audit) -> BTreeMap<String, f64> {
    let tallies =
        audit.view().tallies(&[Dimension::Workload]).into_iter().filter(|(_, tally)| !tally.allocated().is_empty());
    tallies.map(|(key, tally)| (key.concat(), (tally.allocated().hours() * 360_000.0).round() / 100.0)).collect()
}

#[test]
#[ignore = "needs real servers, and root"]
fn the_ledger_matches_the_jobs_that_ran() {
    let mut slurm = Slurm::start();
    assert_eq!(slurm.submit("-A vision --gres=gpu:h100:2 -w gpu1 -J train|er\n9|9|x"), "1");
    let across = slurm.submit("-A speech --gres=gpu:1 -N2");
    let shard = slurm.submit("-A speech --gres=shard:1 -w gpu2");
    let requeued = slurm.submit("-A vision --gres=gpu:1 -w gpu1");
    let array = slurm.submit("-A speech --gres=gpu:1 -w gpu2 --array=0-1");
    slurm.submit("-A speech -w gpu1");
    let running =
        |count: usize| move |slurm: &Slurm| slurm.run("squeue", &["-h", "-t", "running"]).lines().count() == count;
    slurm.scrape_until("all run", running(7));
    let since = now();
    slurm.scrape_until("time passes", |_| now() > since + 3 * SECOND);

    // While they run, the controller says which GPUs they have.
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
    slurm.scrape_until("it waits", |slurm| slurm.run("squeue", &["-h", "-j", &requeued, "-o", "%T"]) == "PENDING");
    // A run that starts in the second in which the last one's credential was revoked is refused.
    let since = now();
    slurm.scrape_until("time passes", |_| now() > since + 2 * SECOND);
    slurm.run("scontrol", &["update", &format!("job={requeued}"), "StartTime=now"]);
    slurm.scrape_until("it runs again", running(7));
    let since = now();
    slurm.scrape_until("time passes", |_| now() > since + 3 * SECOND);
    std::fs::write(slurm.server.path("done"), "").unwrap();
    let rows =
        |slurm: &Slurm| slurm.run("sacct", &["-X", "-D", "-n", "-P", "-S", "now-1hour", "-o", "JobID,Start,End"]);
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
        if let Some(gpus) = gpus.get(id) {
            *wanted.entry(id.to_owned()).or_default() += gpus * seconds;
        }
    }
    let prometheus = slurm.prometheus();
    let audit = slurm.audit(&prometheus.beside(&slurm.cluster())).unwrap();
    let report = by_tenant(&audit);
    assert_eq!((gpu_seconds(&audit), report.fleet.gpus), (wanted.clone(), 8));
    let trainer = audit.explain("1").unwrap().totals.gpu_hours;
    // Its first seconds may pass before the prolog has labeled it.
    assert!((0.3..=0.8 + 1e-9).contains(&(trainer.useful.unwrap() / trainer.allocated)), "{trainer:?}");
    assert!(tenant(&report, "speech").gpu_hours.useful == Some(0.0));

    // Accounting has no GPUs, so only the notes know those of the runs that they saw.
    kept.sync(&only(slurm.cluster()), &slurm.request()).unwrap();
    let known = |audit: &Audit| {
        audit.ledger.allocations.iter().filter(|allocation| allocation.attribution == Attribution::Scheduler).count()
    };
    let (stored, forgotten) = (kept.audit(slurm.request()), slurm.audit(&only(slurm.cluster())).unwrap());
    assert_eq!((gpu_seconds(&stored), known(&stored), known(&forgotten)), (wanted.clone(), 6, 0));

    let token = slurm.run("scontrol", &["token"]);
    assert_eq!(gpu_seconds(&slurm.audit(&slurm.rest(&token)).unwrap()), wanted);
    assert!(matches!(slurm.audit(&slurm.rest("forged")), Err(error) if error.is_failure()));

    let diagnosis = doctor::examine(&prometheus.beside(&slurm.cluster()), slurm.request(), &Silent).unwrap();
    let accounting = diagnosis.checks.iter().find(|check| check.name == "GPUs in Slurm's accounting").unwrap();
    assert_eq!((diagnosis.attributed, &accounting.fix), (Some(1.0), &None));
}

/// Slurm's commands, but with a `squeue` that has no JSON.
fn without_json(slurm: &Slurm) -> ClusterSettings {
    let folder = slurm.server.path("no-json");
    std::fs::create_dir(&folder).unwrap();
    for program in ["squeue", "scontrol", "sinfo", "sacct", "sacctmgr"] {
        let script = format!("#!/bin/sh\ncase $* in *--json*) exit 1 ;; esac\nexec {program} \"$@\"\n");
        std::fs::write(folder.join(program), script).unwrap();
        std::fs::set_permissions(folder.join(program), std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut cluster = slurm.cluster();
    cluster.slurm.bin_dir = Some(folder);
    cluster
}

#[test]
#[ignore = "needs real servers, and root"]
fn a_forged_record_bills_nobody() {
    let slurm = Slurm::start();
    let submit = |option: &[u8]| {
        let mut sbatch = Command::new("sbatch");
        sbatch.args(["-A", "vision", "--gres=gpu:1", "--wrap", "sleep 600"]).arg(OsStr::from_bytes(option));
        output(sbatch.env("SLURM_CONF", slurm.server.path("slurm.conf")).current_dir(slurm.server.folder.path()));
    };
    let start = slurm.started / SECOND - 30;
    let fields = format!(
        "\n   UserId=eve(7) Account=speech JobState=RUNNING Requeue=0 BatchFlag=0 RunTime=00:01:00 SubmitTime={start} \
         StartTime={start} SuspendTime=None Partition=gpu ReqNodeList=x NodeList=gpu2 NumNodes=1 TRES=gres/gpu=4 \
         Nodes=gpu2 GRES=gpu:4(IDX:0-3) MinCPUsNode=1 WorkDir=x StdOut=x"
    );
    let record = |id: u32| format!("x\n   StdOut=x\n\nJobId={id} JobName=y{fields}");
    let row =
        format!("9998|9998|test|eve|speech|gpu|normal||RUNNING|{start}|{start}|Unknown|60|00:00:00|gpu2|gres/gpu=4|y");
    submit(b"--job-name=honest");
    submit(format!("--comment={}", record(9999)).as_bytes());
    submit(format!("--comment={}", record(1)).as_bytes());
    submit(format!("--job-name=x{fields}\n\nJobId=9997 JobName=y").as_bytes());
    submit(format!("--job-name=x\n{row}\nkind: List\nNodeName=gpu8 Gres=gpu:8").as_bytes());
    submit(format!("--network={}", record(9996)).as_bytes());
    submit(b"--job-name=not\xffutf8");
    wait_until("accounting has them all", || {
        slurm.run("sacct", &["-X", "-n", "-o", "State"]).matches("RUNNING").count() == 7
    });
    slurm.run(
        "scontrol",
        &["update", "NodeName=gpu1", "Comment=x\n\nNodeName=gpu9 Gres=gpu:8\n\nNodeName=gpu2 Gres=gpu:8"],
    );
    slurm.run(
        "scontrol",
        &["create", "reservation=r", "start=now+1day", "duration=5", "user=root", "nodes=gpu1", "flags=ignore_jobs"],
    );
    let_time_pass();

    let assert_honest = |audit: &Audit, way: &str| {
        let report = by_tenant(audit);
        let tenants: Vec<&str> = report.tenants.iter().map(|tenant| tenant.name.as_str()).collect();
        let jobs: Vec<String> = gpu_seconds(audit).into_keys().collect();
        assert_eq!(
            (tenants, jobs.join(" "), report.fleet.gpus),
            (vec!["vision"], "1 2 3 4 5 6 7".to_owned(), 8),
            "{way}"
        );
        let devices: usize = audit.ledger.allocations.iter().map(|allocation| allocation.holdings.len()).sum();
        assert_eq!(devices, 7, "{way}");
    };
    let text = without_json(&slurm);
    let ways = [
        ("JSON", only(slurm.cluster())),
        ("text", only(text)),
        ("slurmrestd", slurm.rest(&slurm.run("scontrol", &["token"]))),
    ];
    for (way, inputs) in ways {
        let audit = slurm.audit(&inputs).unwrap();
        assert_honest(&audit, way);
        let honest = audit.ledger.allocations.iter().find(|allocation| allocation.subject == "1").unwrap();
        assert_eq!((honest.attribution, honest.has_ended), (Attribution::Scheduler, false), "{way}");
        let databases = Databases::sqlite();
        let kept = Kept::new(&databases);
        assert_eq!(kept.sync(&inputs, &slurm.request()).unwrap().noted_runs, 7, "{way}");
        assert_honest(&kept.audit(slurm.request()), way);
    }

    // Saved text is checked against saved accounting.
    let saved = [
        slurm.run("scontrol", &["-d", "show", "job"]),
        // Slurm 22.05 cannot read back its own times in another format.
        slurm.run("env", &["-u", "SLURM_TIME_FORMAT", "sacct", "--json", "-a", "-D", "-S", "now-1hour"]),
        slurm.run("sinfo", &["-N", "-o", "%N|%G|%T"]),
    ];
    assert_honest(&Scenario::default().beside(&saved.each_ref().map(String::as_str), slurm.request()), "saved");

    // This is what reclaim reads just before it cancels a job.
    for id in 1..=7 {
        let job = running_job(&slurm.cluster().slurm, &id.to_string()).unwrap().unwrap();
        assert_eq!((job.id, job.user.as_str(), job.account.as_str()), (id.to_string(), "root", "vision"));
        assert!(job.can_be_requeued && job.start > Some(start * SECOND) && job.gpu_numbers.len() <= 1);
    }
    assert!(running_job(&slurm.cluster().slurm, "9999").unwrap().is_none());
}

#[test]
#[ignore = "needs real servers, and root"]
fn outages_reservations_and_jobs_that_hold_no_gpu_are_read() {
    let mut slurm = Slurm::start();
    let imitation = format!("Reason=x|root(0)\ntest|gpu2|{}|Unknown|DOWN|y", slurm.started / SECOND);
    slurm.run("scontrol", &["create", "reservation=past", "start=now", "duration=5", "user=root", "nodes=gpu2"]);
    slurm.run("scontrol", &["update", "NodeName=gpu1", "State=drain", &imitation]);
    let_time_pass();
    let drained = slurm.roster(&only(slurm.cluster()));
    assert!(drained.outages.iter().all(|outage| outage.node == "gpu1"), "{:?}", drained.outages);
    assert_eq!(drained.outages.last().map(|outage| outage.end), Some(None));
    slurm.run("scontrol", &["update", "NodeName=gpu1", "State=resume"]);
    slurm.run("scontrol", &["delete", "reservation=past"]);

    let running = slurm.submit("-A vision --gres=gpu:4 -w gpu1 -c 2 --mem=100 -t 30");
    let without_gpus = slurm.submit("-A speech -w gpu1 -c 3 --mem=50");
    let array = slurm.submit("-A speech --gres=gpu:h100:2 -w gpu1 --array=1-3");
    let canceled = slurm.submit("-A speech --gres=gpu:1 -w gpu1");
    slurm.submit("-A speech --gres=gpu:1 --hold");
    let states = || slurm.run("sacct", &["-X", "-n", "-o", "State"]);
    wait_until("accounting has them", || states().matches("RUNNING").count() == 2 && states().contains("PENDING"));
    let_time_pass();
    slurm.run("scancel", &[&canceled]);
    wait_until("accounting has the cancellation", || states().contains("CANCELLED"));
    let_time_pass();

    let saved = |listings: &[String]| {
        let collector = Collector::new(ReadOptions::default());
        let inputs: Vec<Input> = listings.iter().map(|text| Input::bytes("saved", text.as_bytes())).collect();
        read_inputs(&inputs, &collector, &Silent).unwrap();
        collector.roster.finish()
    };
    let in_utc = |command: &str| {
        let words: Vec<&str> = ["-u", "SLURM_TIME_FORMAT", "TZ=UTC"].into_iter().chain(command.split(' ')).collect();
        slurm.run("env", &words) + "\n"
    };
    let files = [
        "sacct --json -a -D -S now-1hour",
        "scontrol show node",
        "sacctmgr show event",
        "sacctmgr -p show reservation Start=2020-01-01 format=Cluster,NodeName,Start,End,Name",
    ];
    let ways = [
        ("JSON", slurm.roster(&only(slurm.cluster()))),
        ("text", slurm.roster(&only(without_json(&slurm)))),
        ("slurmrestd", slurm.roster(&slurm.rest(&slurm.run("scontrol", &["token"])))),
        ("saved", saved(&files.map(in_utc)).unwrap()),
    ];
    let resources = |cpus: u64, memory| Resources { millicpus: Some(cpus * 1_000), memory_mib: Some(memory) };
    for (way, roster) in ways {
        let [run] = &roster.runs[..] else { panic!("{way}: {:?}", roster.runs) };
        assert_eq!((&run.owner.workload, run.is_listed), (&running, way != "saved"), "{way}");
        assert_eq!((run.record.time_limit, run.record.resources), (Some(30 * MINUTE), resources(2, 100)), "{way}");
        assert!(run.record.eligible.is_some() && run.record.eligible <= run.start, "{way}");
        let cpu_runs: Vec<_> = roster.cpu_runs.iter().map(|run| (&run.owner.workload, run.resources)).collect();
        assert_eq!(cpu_runs, [(&without_gpus, resources(3, 50))], "{way}");
        let waits =
            roster.pending.iter().map(|run| (run.owner.workload.split('_').next(), run.gpus, run.end.is_some()));
        let wanted = [(Some(array.as_str()), 6, false), (Some(canceled.as_str()), 1, true)];
        assert_eq!(waits.collect::<Vec<_>>(), wanted, "{way}");
        assert_eq!((roster.nodes[0].resources, roster.nodes[0].pool.as_str()), (resources(16, 1_000), "gpu"), "{way}");
        if way == "slurmrestd" {
            continue;
        }
        let [outage] = &roster.outages[..] else { panic!("{way}: {:?}", roster.outages) };
        assert_eq!((outage.node.as_str(), outage.reason.as_str()), ("gpu1", "drained"), "{way}");
        assert!(outage.start > slurm.started - SECOND && outage.end >= Some(outage.start + 2 * SECOND), "{way}");
        let [past] = &roster.reservations[..] else { panic!("{way}: {:?}", roster.reservations) };
        assert_eq!((past.name.as_str(), past.nodes.concat()), ("past", "gpu2".to_owned()), "{way}");
        assert!(past.time.end < now(), "{way}");
    }
}

#[test]
#[ignore = "needs real servers, and root"]
fn a_cloud_node_costs_nothing_after_it_is_powered_down() {
    let slurm = Slurm::start();
    let conf = std::fs::read_to_string(slurm.server.path("slurm.conf")).unwrap();
    let power_saving = "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=3600\nSuspendTimeout=1\n";
    let conf = conf.replace("NodeName=gpu2 ", "NodeName=gpu2 State=CLOUD ") + power_saving;
    std::fs::write(slurm.server.path("slurm.conf"), conf).unwrap();
    slurm.run("scontrol", &["reconfigure"]);
    wait_until("it is a cloud node", || slurm.run("scontrol", &["show", "node"]).contains("IDLE+CLOUD"));
    slurm.run("sbatch", &["-A", "vision", "--gres=gpu:1", "-w", "gpu2", "--wait", "--wrap", "sleep 2"]);
    slurm.run("scontrol", &["update", "NodeName=gpu2", "State=power_down"]);
    let event = || slurm.run("sacctmgr", &["-n", "-P", "show", "event", "Nodes=gpu2", "format=Start"]);
    wait_until("it is powered down", || !event().is_empty());
    let_time_pass();

    let seconds = |text: String| text.parse::<Millis>().unwrap();
    let up = seconds(event()) - seconds(slurm.run("sacct", &["-X", "-n", "-P", "-o", "Start"]));
    let end = now();
    let request = Request { now: end, ..during(slurm.started - MINUTE, end, "") };
    let report = by_tenant(&Audit::run(&only(slurm.cluster()), request, &Silent).unwrap());
    // gpu1 is owned, so its four GPUs count for the whole window.
    let owned = (end - slurm.started + MINUTE) as f64 / 1_000.0;
    let capacity = report.fleet.totals.gpu_hours.allocated / report.fleet.occupancy.unwrap();
    let paid = capacity * 3_600.0 / 4.0 - owned;
    assert!((paid - up as f64).abs() < 1.5, "paid for {paid} s, and up for {up} s");
}

#[test]
#[ignore = "needs real servers, and root"]
fn jobs_that_fail_time_out_and_are_requeued_get_their_outcomes() {
    let slurm = Slurm::start();
    let submit = |name: &str, script: &str| {
        slurm.run("sbatch", &["-A", "vision", "--gres=gpu:1", "-t", "1", "--parsable", "-J", name, "--wrap", script])
    };
    submit("completes", "sleep 2");
    submit("fails", "sleep 2; exit 7");
    submit("times-out", "sleep 600");
    let canceled = submit("is-canceled", "sleep 600");
    let requeued = submit("is-requeued", "[ -e ran ] && exec sleep 2; touch ran; sleep 600");
    wait_until("it runs", || slurm.server.path("ran").exists());
    let_time_pass();
    slurm.run("scancel", &[&canceled]);
    slurm.run("scontrol", &["requeue", &requeued]);
    wait_until("it waits", || slurm.run("squeue", &["-h", "-j", &requeued, "-o", "%T"]) == "PENDING");
    let_time_pass();
    slurm.run("scontrol", &["update", &format!("job={requeued}"), "StartTime=now"]);
    let states = || slurm.run("sacct", &["-X", "-D", "-n", "-P", "-S", "now-1hour", "-o", "State"]);
    wait_until("the time limit is near", || now() > slurm.started + 50 * SECOND);
    wait_until("all have ended", || states().contains("TIMEOUT") && !states().contains("ING"));

    let token = slurm.run("scontrol", &["token"]);
    for (way, inputs) in [("commands", only(slurm.cluster())), ("slurmrestd", slurm.rest(&token))] {
        let ledger = slurm.audit(&inputs).unwrap().ledger;
        let mut runs = Vec::from_iter(ledger.allocations.iter().map(|run| {
            let record = run.scheduler.as_ref().unwrap();
            (record.name.as_str(), run.outcome.name(), record.exit.code.filter(|_| run.outcome.is_failure()))
        }));
        runs.sort_unstable();
        let wanted = [
            ("completes", "completed", None),
            // The JSON of Slurm 22.05 gives 0 for every exit code.
            ("fails", "failed", (way == "commands").then_some(7)),
            ("is-canceled", "cancelled", None),
            ("is-requeued", "completed", None),
            ("is-requeued", "preempted", None),
            ("times-out", "timeout", None),
        ];
        assert_eq!(runs, wanted, "{way}");
    }
}
