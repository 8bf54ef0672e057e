//! Advice, plans and `doctor` fit the site's GPUs and exporters.

use gputhrift_pipeline::plan::{PlanRequest, plan};
use gputhrift_pipeline::{doctor, fixes};
use gputhrift_report::{Diagnosis, Format};
use gputhrift_scenario::slurm::{amd_gpu, gpu, node, sacct, series};
use gputhrift_scenario::*;
use gputhrift_sources::Silent;

const ACTIVITY: &str = "gfx_activity";
const TRAFFIC: &str = "umc_activity";
const WATTS: &str = "package_power";

#[track_caller]
fn assert_lacks(text: &str, words: &[&str]) {
    for word in words {
        assert!(!text.contains(word), "{:?} has `{word}`", text.lines().find(|line| line.contains(word)));
    }
}

fn examine(files: &[&str], settings: &str) -> Diagnosis {
    let files: Vec<_> = files.iter().map(|text| ("input", text.as_bytes())).collect();
    doctor::examine(&inputs(&files), first_hours(1, settings), &Silent).unwrap()
}

fn json(diagnosis: &Diagnosis) -> String {
    diagnosis.render(Format::Json)
}

/// A dormant, a hung, a partly used and a small workload, and a server that draws much power.
fn wasteful_amd_fleet() -> Scenario {
    let pod = |index, name: &str, metrics: &[(&str, &str)]| amd_gpu(index, &format!("namespace=t pod={name}"), metrics);
    let quiet = [(ACTIVITY, "0*2880"), (TRAFFIC, "0*2880"), (WATTS, "140*2880")];
    let busy = [(ACTIVITY, "90*2880"), (TRAFFIC, "40*2880"), (WATTS, "740*2880")];
    let gpus = [
        pod(0, "notebook", &quiet),
        pod(1, "hung", &[(ACTIVITY, "100*2880"), (TRAFFIC, "0*2880"), (WATTS, "190*2880")]),
        pod(2, "half", &quiet),
        pod(3, "half", &busy),
        pod(4, "small", &[(ACTIVITY, "5*2880"), (TRAFFIC, "3*2880"), ("used_vram", "4000*2880")]),
        pod(5, "web", &busy),
    ];
    Scenario(gpus.concat())
}

#[test]
fn no_finding_or_fix_for_amd_gpus_needs_nvidias_tools() {
    let settings = "price = [{ owned = { purchase_price = 876, lifetime_years = 5, pue = 2, tariff_per_kwh = 0.9 } }]\n\
        workload = [{ name = 'web', class = 'serving' }]\n\
        gpu = [{ model = 'MI300X', names = ['AMD Instinct MI300X'], power_limit_w = 750, min_power_limit_w = 300 }]";
    let audit = wasteful_amd_fleet().audit(request(settings));
    let report = by_tenant(&audit);
    let findings = format!("{:?}", report.findings);
    assert_says(&findings, &["Release the idle GPUs of t/notebook", "RCCL", "amd.com/gpu: 1", "Cap its GPUs at"]);
    let files: Vec<String> = fixes::files(&audit, &report).into_iter().map(|(_, text)| text).collect();
    let warnings = serde_json::to_string(&report.warnings).unwrap();
    for text in [findings, warnings, files.concat()] {
        assert_lacks(&text, &["MIG", "MPS", "nvidia", "NCCL", "dcgm", "DCGM"]);
    }
    assert_says(&serde_json::to_string(&report.levers).unwrap(), &["partitions cannot be planned for MI300X"]);
}

#[test]
fn an_idle_finding_without_a_second_signal_says_to_check_first() {
    let fix = |metrics: &[(&str, &str)]| {
        Scenario(amd_gpu(0, "namespace=t pod=p", metrics)).report().findings[0].text().fix.clone()
    };
    assert_says(&fix(&[(ACTIVITY, "0*240")]), &["no second signal", "amd-smi"]);
    assert_says(&fix(&[(ACTIVITY, "0*240"), (TRAFFIC, "30*240")]), &["no second signal"]);
    assert_says(&fix(&[(ACTIVITY, "0*240"), (WATTS, "140*240")]), &["and stop it"]);
}

#[test]
fn a_plan_for_amd_gpus_is_refused_even_if_their_model_is_unknown() {
    for labels in ["", "card_series="] {
        let text = amd_gpu(0, &format!("namespace=t pod=p {labels}"), &[(ACTIVITY, "5*60"), ("used_vram", "900*60")]);
        let planned = plan(&inputs(&[("input", text.as_bytes())]), &request(""), &PlanRequest::default(), &Silent);
        assert_says(&refusal(planned), &["made by AMD", "only be planned for NVIDIA"]);
    }
}

#[test]
fn doctor_names_the_settings_of_the_exporter_that_the_site_has() {
    let amd = json(&examine(&[&amd_gpu(0, "card_series=", &[(ACTIVITY, "50*60")])], ""));
    assert_says(&amd, &["GPU_UMC_ACTIVITY", "CARD_SERIES", "exporter-prolog.sh", "Reclaim spares"]);
    assert_lacks(&amd, &["dcgm", "DCGM", "nvidia"]);

    let listed = json(&examine(&[&node("n1", "gpu:mi300x:8"), &sacct(&["1 a 0 60 n1 gres/gpu=1"])], ""));
    assert_says(&listed, &["Run device-metrics-exporter for all AMD GPUs"]);
    assert_lacks(&listed, &["dcgm", "gputhrift collect"]);

    let labels = "uuid=GPU-1 minor_number=0 name=NVIDIA~H200 instance=n1:9445";
    let jobstats = json(&examine(&[&series("nvidia_gpu_", labels, &[("duty_cycle", "50*60")])], ""));
    assert_says(&jobstats, &["nvidia_gpu_dram_bw_util_percent", "gpustats_helper.sh"]);
    assert_lacks(&jobstats, &["DCGM_FI", "--slurm-hooks"]);

    let mixed = gpu(0, "hpc_job=1", &[(UTIL, "50*60")]) + &amd_gpu(1, "", &[(ACTIVITY, "50*60"), (WATTS, "300*60")]);
    let power = examine(&[&mixed], "").checks.into_iter().find(|check| check.name.starts_with("Power")).unwrap();
    assert_says(power.fix.as_deref().unwrap(), &["DCGM_FI_DEV_POWER_USAGE"]);
    assert_lacks(&power.fix.unwrap(), &["device-metrics-exporter"]);
}

#[test]
fn doctor_reports_names_that_were_worked_around() {
    let unusual = |text: String| {
        let known = ["GPU identity", "Host names", "Node names", "Slurm inside Kubernetes", "Metric names"];
        let names = examine(&[&text], "").checks.into_iter().map(|check| check.name);
        names.filter(|name| known.contains(&name.as_str())).collect::<Vec<_>>().join(", ")
    };
    let labeled = |labels: &str| gpu(0, labels, &[(UTIL, "50*60")]) + &gpu(1, "", &[(UTIL, "50*60")]);
    let cases = [
        ("hpc_job=1 pod=dcgm-exporter-x7k2p", ""),
        ("UUID=00000000-0000-0000-0000-000000000000", "GPU identity"),
        ("Hostname=localhost instance=n2:9400", "Host names"),
        ("Hostname=localhost", "Node names"),
        ("hpc_job=1 namespace=slurm pod=worker-0", "Slurm inside Kubernetes"),
    ];
    for (labels, found) in cases {
        assert_eq!(unusual(labeled(labels)), found, "{labels}");
    }
    assert_eq!(unusual(labeled("").to_lowercase()), "Metric names");
}

#[test]
fn doctor_says_that_one_scrape_is_no_history_and_what_it_lacks() {
    let scrape = inputs(&[("scrape", b"DCGM_FI_DEV_GPU_UTIL{gpu=\"0\",UUID=\"GPU-1\",Hostname=\"n1\"} 50\n")]);
    let text = doctor::examine(&scrape, request(""), &Silent).unwrap().render(Format::Text { width: 400 });
    assert_says(&text, &["gputhrift needs history", "DCGM_FI_DEV_POWER_USAGE"]);
    assert_lacks(&text, &["No samples came from"]);
}

#[test]
fn nobody_is_asked_for_the_pue_of_a_cloud() {
    let asks = |provider: &str| {
        let listing = serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": [{
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": "n1", "creationTimestamp": "2026-03-01T00:00:00Z" },
            "spec": { "providerID": provider },
            "status": { "capacity": { "nvidia.com/gpu": "1" }, "allocatable": { "nvidia.com/gpu": "1" } },
        }] });
        let (listing, samples) = (listing.to_string(), gpu(0, "namespace=t pod=p", &[(UTIL, "50*1500")]));
        let inputs = inputs(&[("nodes", listing.as_bytes()), ("samples", samples.as_bytes())]);
        json(&doctor::examine(&inputs, request(""), &Silent).unwrap()).contains("PUE")
    };
    assert_eq!(["aws:///us-east-1a/i-0abc", "k3s://n1"].map(asks), [false, true]);
}

#[test]
fn a_scheduler_that_offers_partitions_as_gpus_bills_their_shares() {
    let partition = |number: u32| {
        let owner = ["job_id=1", "job_id=2", "", ""][number as usize];
        let labels = format!("serial_number=77 gpu_compute_partition_type=qpx gpu_partition_id={number} {owner}");
        amd_gpu(number, &labels, &[("gfx_busy_instantaneous", if number == 0 { "80*60" } else { "0*60" })])
    };
    let jobs = sacct(&["1 busy 0 60 n1 gres/gpu=1", "2 quiet 0 60 n1 gres/gpu=1"]);
    let telemetry = Scenario((0..4).map(partition).collect());
    for listing in [String::new(), node("n1", "gpu:mi300x:4")] {
        let report = by_tenant(&telemetry.beside(&[&jobs, &listing], first_hours(1, "")));
        assert_eq!(held(&report), (vec![("busy", 15), ("quiet", 15)], 30), "{listing}");
        assert_near(tenant(&report, "busy").gpu_hours.useful, 0.2);
    }
}

/// The series of one GPU in CPX mode, from this minute on. `job` holds the first partition.
fn in_cpx(gpu: u32, from: u32, job: &str) -> String {
    let partition = |number: u32| {
        let owner = if number == 0 { job } else { "" };
        let labels = format!("serial_number=7{gpu} gpu_compute_partition_type=cpx gpu_partition_id={number} {owner}");
        let values = format!("-*{from} {}*60", if owner.is_empty() { 0 } else { 80 });
        amd_gpu(gpu * 8 + number, &labels, &[("gfx_busy_instantaneous", &values)])
    };
    (0..8).map(partition).collect()
}

#[test]
fn telemetry_outranks_the_mode_that_slurms_count_implies() {
    let telemetry = Scenario(in_cpx(0, 0, "job_id=1") + &in_cpx(1, 0, ""));
    let files = [sacct(&["1 a 0 60 n1 gres/gpu=1"]), node("n1", "gpu:mi300x:16")];
    let report = by_tenant(&telemetry.beside(&[&files[0], &files[1]], first_hours(1, "")));
    assert_near(report.fleet.totals.gpu_hours.capacity, 2.0);
    assert_near(tenant(&report, "a").gpu_hours.working, 0.125);
}

#[test]
fn a_later_partition_mode_does_not_shrink_an_earlier_job() {
    let whole = amd_gpu(0, "serial_number=70 job_id=1", &[(ACTIVITY, "90*60")]);
    let jobs = sacct(&["1 whole 0 60 n1 gres/gpu=1", "2 part 60 120 n1 gres/gpu=1"]);
    let telemetry = Scenario(whole + &in_cpx(0, 60, "job_id=2"));
    let report = by_tenant(&telemetry.beside(&[&jobs, &node("n1", "gpu:mi300x_cpx:8")], first_hours(2, "")));
    assert_near(tenant(&report, "whole").gpu_hours.working, 1.0);
    assert_near(tenant(&report, "part").gpu_hours.working, 0.125);
}
