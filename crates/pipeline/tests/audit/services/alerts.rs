//! The ledger, the reduced path and the alerts agree on one list of cases. promtool evaluates the alerts.

use std::collections::BTreeMap;

use gputhrift_ledger::State;
use gputhrift_model::time::{DAY, MINUTE};
use gputhrift_pipeline::{Audit, fixes};
use gputhrift_scenario::renamed;
use gputhrift_scenario::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Metrics, Server, services};

const HELD: &str = "pod=gpumon-x7k2p exported_pod=job";
const MIG: &str = "pod=job GPU_I_ID=3";

/// A GPU's labels and series, and the alert that should fire for it.
type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a str);

const CASES: [Case; 26] = [
    (HELD, &[(UTIL, "0*60"), (POWER, "70*60")], "GpuIdle"),
    (HELD, &[(UTIL, "0*60"), ("DEV_ENC_UTIL", "0*60")], "GpuIdle"),
    ("hpc_job=job", &[(UTIL, "0*60")], "GpuIdle"),
    (MIG, &[(ENGINE, "0*60"), (POWER, "600*60")], "GpuIdle"),
    (HELD, &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "130*60")], "GpuStuck"),
    (HELD, &[(UTIL, "100*60"), ("DEV_MEM_COPY_UTIL", "0*60"), (SM, "0.05*60")], "GpuStuck"),
    (HELD, &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "150*60"), ("DEV_POWER_MGMT_LIMIT", "300*60")], "GpuStuck"),
    (HELD, &[(UTIL, "100*60"), ("DEV_MEM_COPY_UTIL", "0*60")], ""),
    (HELD, &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "130*60"), (SM, "0.9*60")], ""),
    (HELD, &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "130*60"), ("PROF_PIPE_FP64_ACTIVE", "0.5*60")], ""),
    ("pod=nvidia-dcgm-exporter-x", &[(UTIL, "0*60")], ""),
    ("pod=gpumon-b9c4d", &[(UTIL, "0*60")], ""),
    (MIG, &[(ENGINE, "0.8*60"), (UTIL, "0*60")], ""),
    (MIG, &[(ENGINE, "0*60"), ("DEV_ENC_UTIL", "60*60")], ""),
    (HELD, &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "130*60"), (TENSOR, "0.01*60")], ""),
    (HELD, &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "130*60"), ("DEV_DEC_UTIL", "2*60")], ""),
    (HELD, &[(UTIL, "0*30 60 0*29")], ""),
    (HELD, &[(UTIL, "60*60")], ""),
    (HELD, &[(UTIL, "1*60"), ("DEV_ENC_UTIL", "60*60")], ""),
    (HELD, &[(UTIL, "0*60"), ("DEV_DEC_UTIL", "60*60")], ""),
    (HELD, &[(UTIL, "0*60"), (TENSOR, "0.3*60")], ""),
    (HELD, &[(UTIL, "0*60"), (POWER, "600*60")], ""),
    (HELD, &[(UTIL, "100*60")], ""),
    (HELD, &[(UTIL, "100*60"), ("DEV_MEM_COPY_UTIL", "40*60"), (POWER, "130*60")], ""),
    (HELD, &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "245*60"), ("DEV_POWER_MGMT_LIMIT", "250*60")], ""),
    (HELD, &[(UTIL, "2147483632*60"), (DRAM, "0*60")], ""),
];

fn fleet() -> String {
    let mut fleet = Scenario::default();
    for (gpu, (labels, series, _)) in (0..).zip(CASES) {
        fleet = fleet.gpu(gpu, labels, series);
    }
    fleet.0
}

fn firing(labels: &str) -> Value {
    json!({ "labels": labels, "value": 1 })
}

fn usual_alerts() -> Vec<Value> {
    let alerts = CASES.iter().enumerate().filter(|(_, case)| !case.2.is_empty());
    alerts.map(|(gpu, case)| firing(&format!("{{alertname=\"{}\",gpu=\"{gpu}\"}}", case.2))).collect()
}

/// Runs the rules that `audit` emits over these samples.
#[track_caller]
fn assert_fire(audit: &Audit, samples: &str, wanted: &[Value]) {
    assert_fire_by("gpu", audit, samples, wanted);
}

#[track_caller]
fn assert_fire_by(label: &str, audit: &Audit, samples: &str, wanted: &[Value]) {
    let folder = TempDir::new().unwrap();
    fixes::emit(folder.path(), audit, &by_tenant(audit)).unwrap();
    let mut series: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in samples.lines() {
        let words: Vec<&str> = line.split(' ').collect();
        series.entry(words[0]).or_default().push(words[1]);
    }
    let input: Vec<Value> =
        series.iter().map(|(name, values)| json!({ "series": name, "values": values.join(" ") })).collect();
    let query = format!("count by (alertname, {label}) (ALERTS{{alertstate=\"firing\"}})");
    let check = json!({ "expr": query, "eval_time": "45m", "exp_samples": wanted });
    let test = json!({ "interval": "1m", "input_series": input, "promql_expr_test": [check] });
    let path = folder.path().join("tests.yml");
    let tests = json!({ "rule_files": ["prometheus/gputhrift.rules.yml"], "tests": [test] });
    std::fs::write(&path, tests.to_string()).unwrap();
    assert_says(&services(&["run", "promtool", "test", "rules", path.to_str().unwrap()]), &["SUCCESS"]);
}

/// Checks that a GPU is dormant or stuck for its whole hour exactly where an alert should fire.
#[track_caller]
fn assert_ledger_agrees(audit: &Audit) {
    assert_eq!(audit.ledger.cards.len(), CASES.len());
    for record in &audit.ledger.cards {
        let spans: Vec<_> = record.holdings.iter().flat_map(|holding| holding.spans.states()).collect();
        let is_always = |state| !spans.is_empty() && spans.iter().all(|span| span.state == state);
        let found = match (is_always(State::Dormant), is_always(State::Stuck)) {
            (true, _) => "GpuIdle",
            (_, true) => "GpuStuck",
            _ => "",
        };
        let case = CASES[record.card.index.parse::<usize>().unwrap()];
        assert_eq!(found, case.2, "{case:?}");
    }
}

#[test]
fn the_ledger_finds_dormant_and_stuck_gpus_where_the_alerts_should_fire() {
    assert_ledger_agrees(&Scenario(fleet()).audit(request("")));
}

#[test]
fn each_threshold_reaches_the_alert_that_it_belongs_to() {
    let settings = "[thresholds]\nstill_activity = 0.031\nidle_tensor = 0.062\ndormant_minutes = 11\n\
        stuck_activity = 0.83\nstuck_memory_traffic = 0.014\nstuck_tensor = 0.025\nstuck_codec = 0.036\n\
        stuck_minutes = 12\nworking_power = 0.5\nworking_power_floor_w = 57";
    let audit = Scenario(fleet()).audit(request(settings));
    let files = fixes::files(&audit, &by_tenant(&audit));
    let (_, text) = files.iter().find(|(name, _)| *name == "prometheus/gputhrift.rules.yml").unwrap();
    let file: Value = serde_saphyr::from_str(text).unwrap();
    let alert = |name: &str| {
        let rules = file["groups"][0]["rules"].as_array().unwrap();
        let rule = rules.iter().find(|rule| rule["alert"] == name).unwrap();
        format!("{}\nfor {}", rule["expr"].as_str().unwrap(), rule["for"].as_str().unwrap())
    };
    assert_says(&alert("GpuIdle"), &["< 0.031\n", ">= 0.031\n", ">= 0.062\n", "for 660s"]);
    assert_says(&alert("GpuStuck"), &[">= 0.83\n", "< 0.014\n", ">= 0.025\n", ">= 0.036\n", "for 720s"]);
    for name in ["GpuIdle", "GpuStuck"] {
        assert_says(&alert(name), &[">= 57 ", "* 0.5", ">= 350"]);
    }
}

#[test]
#[ignore = "needs real servers"]
fn the_alerts_fire_on_idle_and_stuck_holders_and_on_nothing_else() {
    let (old, new) = (fleet(), renamed(&fleet()));
    let legacy = old.replace("UUID=", "uuid=").replace("pod=", "pod_name=");
    let dcgm_4_6 = old.replace("GPU_UTIL{", "GPU_UTIL_RATIO{");
    let own_labels = new.replace("hpc_job=", "task=").replace("UUID=", "serial=");
    let sites = [(&old, ""), (&new, ""), (&legacy, ""), (&dcgm_4_6, ""), (&own_labels, "labels.workload = 'task'")];
    for (samples, settings) in sites {
        assert_fire(&Scenario(samples.clone()).audit(request(settings)), samples, &usual_alerts());
    }

    // A table, like a store, does not show the names.
    let table =
        b"timestamp,gpu,model,gpu_util\n1775001600,0,NVIDIA-H100-80GB-HBM3,50\n1775001900,0,NVIDIA-H100-80GB-HBM3,50\n";
    let unknown = run(&[("table.csv", table)], request("labels.exporter_pods = ['gpumon-*']")).unwrap();
    for samples in [&old, &new, &dcgm_4_6] {
        assert_fire(&unknown, samples, &usual_alerts());
    }

    let before_the_upgrade = Scenario(old).audit(request(""));
    assert_fire(&before_the_upgrade, &new, &[firing("{alertname=\"GpuActivityMissing\"}")]);
}

#[test]
#[ignore = "needs real servers"]
fn the_newer_names_are_read_from_a_server_raw_and_reduced() {
    let samples = renamed(&fleet());
    let in_seconds = Scenario(samples.clone()).in_seconds(0);
    let server = Server::start("prometheus", &(in_seconds + "# EOF\n"), &[]);
    let window = |settings: &str| during(START, START + 60 * MINUTE, settings);
    let wanted = minutes(&by_tenant(&Scenario(fleet()).audit(window(""))).fleet.totals);
    for choice in ["never", "always"] {
        let request = window(&format!("prometheus.reduce = '{choice}'"));
        let audit = server.audit("http", None, gputhrift_pipeline::Request { now: START + DAY, ..request }).unwrap();
        assert_eq!(minutes(&by_tenant(&audit).fleet.totals), wanted, "{choice}");
        assert_ledger_agrees(&audit);
        assert_fire(&audit, &samples, &usual_alerts());
    }
}

fn alerts_on(label: &str, alerts: &[(&str, &str)]) -> Vec<Value> {
    alerts.iter().map(|(name, value)| firing(&format!("{{alertname=\"{name}\",{label}=\"{value}\"}}"))).collect()
}

#[test]
#[ignore = "needs real servers"]
fn an_amd_gpu_is_called_idle_only_if_a_second_signal_agrees() {
    let still = ("gfx_activity", "0*60");
    let (low_power, no_traffic) = (("package_power", "140*60"), ("umc_activity", "0*60"));
    let gpus = [
        slurm::amd_gpu(0, "pod=job", &[still, low_power]),
        slurm::amd_gpu(1, "job_id=7", &[still, no_traffic]),
        slurm::amd_gpu(2, "pod=job", &[("gfx_activity", "100*60"), no_traffic, low_power]),
        slurm::amd_gpu(3, "pod=job", &[still]),
        slurm::amd_gpu(4, "pod=job", &[still, ("package_power", "0*60")]),
        slurm::amd_gpu(5, "pod=job", &[still, no_traffic, ("package_power", "600*60")]),
        slurm::amd_gpu(6, "pod=job", &[still, ("umc_activity", "30*60"), low_power]),
        slurm::amd_gpu(7, "pod=default-metrics-exporter-x7k2p", &[still, low_power]),
        slurm::amd_gpu(8, "pod=job gpu_compute_partition_type=cpx", &[still, no_traffic, low_power]),
    ]
    .concat();
    let mut wanted = alerts_on("gpu_id", &[("GpuIdle", "0"), ("GpuIdle", "1"), ("GpuStuck", "2")]);
    let table =
        b"timestamp,gpu,model,gpu_util\n1775001600,0,AMD-Instinct-MI300X,50\n1775001900,0,AMD-Instinct-MI300X,50\n";
    for samples in [&gpus, &gpus.replace("amd_gpu_", "gpu_")] {
        assert_fire_by("gpu_id", &Scenario(samples.clone()).audit(request("")), samples, &wanted);
        assert_fire_by("gpu_id", &run(&[("table.csv", table)], request("")).unwrap(), samples, &wanted);
    }

    // An NVIDIA GPU beside them needs no second signal.
    let mixed = gpus + &slurm::gpu(0, "Hostname=n2 pod=job", &[(UTIL, "0*60")]);
    wanted.push(firing("{alertname=\"GpuIdle\"}"));
    assert_fire_by("gpu_id", &Scenario(mixed.clone()).audit(request("")), &mixed, &wanted);
}

fn jobstats_fleet() -> String {
    let gpu = |minor: u32, labels: &str, metrics: &[(&str, &str)]| {
        slurm::series(
            "nvidia_gpu_",
            &format!("uuid=GPU-{minor} minor_number={minor} instance=n1:9445 {labels}"),
            metrics,
        )
    };
    let still = ("duty_cycle", "0*60");
    let gpus = [
        gpu(0, "jobid=7", &[still]),
        gpu(1, "", &[still, ("jobId", "8*60")]),
        gpu(2, "", &[still, ("jobId", "0*60")]),
        gpu(3, "", &[("duty_cycle", "70*60"), ("jobId", "9*33 20*27")]),
    ];
    gpus.concat()
}

#[test]
#[ignore = "needs real servers"]
fn the_alerts_follow_jobstats_and_names_that_were_worked_around() {
    let samples = jobstats_fleet();
    let wanted = alerts_on("uuid", &[("GpuIdle", "GPU-0"), ("GpuIdle", "GPU-1")]);
    assert_fire_by("uuid", &Scenario(samples.clone()).audit(request("")), &samples, &wanted);

    let on = |node: &str, script| {
        slurm::gpu(0, &format!("UUID=0 Hostname=localhost instance={node} pod=job"), &[(UTIL, script)])
    };
    let samples = on("a", "0*60") + &on("b", "90*60");
    let wanted = alerts_on("instance", &[("GpuIdle", "a")]);
    assert_fire_by("instance", &Scenario(samples.clone()).audit(request("")), &samples, &wanted);

    let samples = fleet().to_lowercase();
    assert_fire(&Scenario(samples.clone()).audit(request("")), &samples, &usual_alerts());
}

#[test]
#[ignore = "needs real servers"]
fn several_exporters_are_read_from_one_server_raw_and_reduced() {
    let mut samples = jobstats_fleet();
    for (engine, script) in ["100*60", "20*60"].into_iter().enumerate() {
        let labels = format!("hostname=a1 namespace=t pod=p gpu_compute_partition_type=dpx xcc_index={engine}");
        samples += &slurm::amd_gpu(0, &labels, &[("gfx_busy_instantaneous", script)]);
    }
    let in_seconds = Scenario(samples.clone()).in_seconds(0);
    let server = Server::start("prometheus", &(in_seconds + "# EOF\n"), &[]);
    for choice in ["never", "always"] {
        let request = during(START, START + 60 * MINUTE, &format!("prometheus.reduce = '{choice}'"));
        let audit = server.audit("http", None, gputhrift_pipeline::Request { now: START + DAY, ..request }).unwrap();
        let mut subjects: Vec<&str> = audit.ledger.allocations.iter().map(|one| one.subject.as_str()).collect();
        subjects.sort_unstable();
        assert_eq!(subjects, ["20", "7", "8", "9", "t/p"], "{choice}");
        assert_near(by_tenant(&audit).fleet.totals.gpu_hours.useful, 0.7 + 0.6 / 2.0);
    }
}
