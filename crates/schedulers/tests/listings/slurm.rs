//! Saved Slurm output, alone and joined to telemetry.

use std::os::unix::fs::PermissionsExt;

use gputhrift_ledger::{Attribution, Dimension};
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::warning::Code;
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::{Audit, Inputs};
use gputhrift_report::{Format, Report};
use gputhrift_scenario::slurm::{node, sacct};
use gputhrift_scenario::*;
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_sources::{Collector, Input, ReadOptions, Silent, read_inputs};

fn report(telemetry: &Scenario, files: &[&str]) -> Report {
    by_tenant(&telemetry.beside(files, flat_price("")))
}

/// What the readers make of these files, before a ledger is built.
pub fn roster(files: &[&str]) -> Roster {
    let collector = Collector::new(ReadOptions::default());
    let inputs: Vec<Input> = files.iter().map(|text| Input::bytes("listing", text.as_bytes())).collect();
    read_inputs(&inputs, &collector, &Silent).unwrap();
    collector.roster.finish().unwrap()
}

fn alone(files: &[&str]) -> Report {
    report(&Scenario::default(), files)
}

#[test]
fn accounting_alone_gives_cost_and_a_node_listing_gives_capacity() {
    let jobs = sacct(&[
        "1 a 0 60 n[1-2] gres/gpu=3,gres/gpu:h100=3",
        "1.batch a 0 60 n1 gres/gpu=2",
        "2 b 30 120 n1 gres/gpu=1",
        "3 c 0 500 n9 mem=1G",
    ]);
    let without = alone(&[&jobs]);
    assert_eq!((held(&without), without.fleet.coverage), ((vec![("a", 180), ("b", 90)], 0), Some(0.0)));
    assert!(codes(&without).contains(&Code::NoInventory));
    let with =
        alone(&[&jobs, &(node("n1", "gpu:h100:2") + &node("n2", "gpu:h100:2(S:0)").replace("IDLE", "IDLE+DRAIN"))]);
    assert_eq!((held(&with), with.fleet.gpus, with.unavailable[0].gpus), ((vec![("a", 180), ("b", 90)], 210), 4, 2));
    assert!(!codes(&with).contains(&Code::NoInventory));
}

#[test]
fn slices_shards_and_mps_cost_their_part_of_a_gpu() {
    let jobs = sacct(&[
        "1 slice 0 70 m gres/gpu=1",
        "2 shard 0 80 s gres/shard=2",
        "3 mps 0 100 p gres/mps=25",
        "4 small 0 80 t gres/gpu:a30_1g.6gb=1",
    ]);
    let nodes = node("m", "gpu:3g.40gb:2") + &node("s", "gpu:2,shard:16") + &node("p", "gpu:1,mps:100");
    assert_eq!(held(&alone(&[&jobs, &nodes])).0, [("mps", 25), ("shard", 20), ("slice", 30), ("small", 20)]);

    let unsized_shards = sacct(&["1 a 0 60 s gres/shard=1", "2 b 30 60 s gres/shard=1"]);
    assert_eq!(held(&alone(&[&unsized_shards])).0, [("a", 45), ("b", 15)]);
    let stated = Scenario::default().beside(&[&unsized_shards], flat_price("slurm.shards_per_gpu = 6"));
    assert_eq!(held(&by_tenant(&stated)).0, [("a", 10), ("b", 5)]);
}

#[test]
fn overlapping_exports_resized_jobs_and_reused_ids_count_each_hour_once() {
    let early = sacct(&["1 a 0 60 n1 gres/gpu=1", "2 b 0 30 n[1-2] gres/gpu=2"])
        .replace("COMPLETED|2026-04-01T00:00:00|2026-04-01T01:00:00", "RUNNING|2026-04-01T00:00:00|Unknown");
    let late = sacct(&[
        "1 a 0 60 n1 gres/gpu=1",
        "2 b 0 30 n[1-2] gres/gpu=2",
        "2 b 30 90 n1 gres/gpu=1",
        "1 c 100 120 n1 gres/gpu=1",
    ]);
    for files in [[&early, &late], [&late, &early]] {
        assert_eq!(held(&alone(&files.map(String::as_str))).0, [("a", 60), ("b", 120), ("c", 20)]);
    }
}

#[test]
fn names_may_hold_delimiters_and_line_breaks_and_bad_rows_are_counted() {
    let tail = "u|t|COMPLETED|2026-04-01T00:00:00|2026-04-01T01:00:00|n1|gres/gpu=1";
    let in_the_middle = format!(
        "JobID|JobName|User|Account|State|Start|End|NodeList|AllocTRES|Comment\n\
         1|a|b|c|{tail}|x|y\n2|two\n\nlines|{tail}|\n"
    );
    let at_the_end =
        format!("JobID|User|Account|State|Start|End|NodeList|AllocTRES|JobName\n1|{tail}|a|b\n2|{tail}|two\nlines\n");
    for text in [&in_the_middle, &at_the_end] {
        let report = alone(&[text]);
        assert!(held(&report).0 == [("t", 120)] && !codes(&report).contains(&Code::BadRow), "{text}");
    }
    let spoiled = format!(
        "{at_the_end}3|u|t|COMPLETED|2026-04\n4|{tail}|d\n5|{}|e\n6|{}|f\n",
        tail.replace("n1", "n[1-"),
        tail.replace("T01", "T99")
    );
    let report = alone(&[&spoiled]);
    assert_eq!(held(&report).0, [("t", 180)]);
    assert_says(
        &report.warnings.iter().find(|warning| warning.code == Code::BadRow).unwrap().message,
        &["3 lines", "line 5"],
    );
    assert_says(&refusal(run(&[("f", b"JobID|State|ExitCode\n1|FAILED|1:0\n")], request(""))), &["sacct -a -X -D -P"]);
}

#[test]
fn every_form_of_listing_gives_the_same_job() {
    let (start, tres) = ("2026-04-01T00:00:00", "cpu=1,gres/gpu=2");
    let forms = [
        format!(
            "JobID  Account    State               Start      End NodeList        AllocTRES\n----- -------- \
            -------- ------------------- -------- -------- ----------------\n7_1          t  RUNNING {start}  \
            Unknown       n1 {tres}\n"
        ),
        format!("JobID,Account,State,Start,End,NodeList,AllocTRES\r\n7_1,t,RUNNING,{start},Unknown,n1,\"{tres}\"\r\n"),
        format!(
            "JOBID ACCOUNT ST START_TIME END_TIME NODELIST(REASON) TRES_PER_NODE\n7_1 t R {start} \
            2026-04-01T00:10:00 n1 gres/gpu:2\n8 t PD N/A N/A (Priority) gres/gpu:1\n"
        ),
        format!(
            "JobId=9 ArrayJobId=7 ArrayTaskId=1 JobName=x Account=evil\nJobId=1\n   UserId=u(1) Account=t \
            JobState=RUNNING\n   StartTime={start} EndTime=2026-04-01T00:10:00 NodeList=n1 AllocTRES={tres}\n"
        ),
        r#"{"jobs":[{"job_id":9,"account":"t","nodes":"n1","state":{"current":"RUNNING"},
            "array":{"job_id":7,"task_id":1},
            "time":{"start":1775001600,"end":0},
            "tres":{"allocated":[{"type":"gres","name":"gpu","count":2}]}}]}"#
            .to_owned(),
        r#"{"meta":{},"jobs":[{"job_id":9,"account":"t","nodes":"n1","job_state":["RUNNING"],
            "array_job_id":{"set":true,"number":7},"array_task_id":{"set":true,"number":1},
            "start_time":{"set":true,"number":1775001600},
            "end_time":{"set":true,"number":1775002200},
            "gres_detail":["gpu:2(IDX:0-1)"]}]}"#
            .to_owned(),
    ];
    let nodes = [
        "NODELIST|GRES|STATE\nn1|gpu:4|mix\n",
        r#"{"sinfo":[{"nodes":{"nodes":["n1"]},"gres":{"total":"gpu:4"},"node":{"state":["MIXED"]}}]}"#,
    ];
    for (form, nodes) in forms.iter().zip(nodes.iter().cycle()) {
        let audit = Scenario::default().beside(&[form, nodes], first_hours(1, ""));
        assert_eq!(
            (held(&by_tenant(&audit)), audit.ledger.allocations[0].subject.as_str()),
            ((vec![("t", 120)], 120), "7_1"),
            "{form}"
        );
    }
}

#[test]
fn a_job_is_placed_by_device_file_by_label_or_as_the_only_way() {
    let running = "JobId=1 JobName=x\n   UserId=u(1) Account=file JobState=RUNNING \
        StartTime=2026-04-01T00:00:00 NodeList=n1 TRES=gres/gpu=1\n     Nodes=n1 GRES=gpu:1(IDX:2)\n";
    let jobs = sacct(&["2 label 0 60 n1 gres/gpu=1", "3 last 0 60 n1 gres/gpu=1"]);
    let telemetry = Scenario::default()
        .gpu(0, "device=nvidia2 Hostname=N1.example.com hpc_job=999", &[(UTIL, "30*60")])
        .gpu(1, "device=nvidia0 Hostname=N1.example.com hpc_job=2", &[(UTIL, "-*1 60*59")])
        .gpu(2, "device=nvidia1 Hostname=N1.example.com", &[(UTIL, "90*60")]);
    let audit = telemetry.beside(&[running, &jobs], flat_price("slurm.gpu_order = 'device-files'"));
    let report = by_tenant(&audit);
    assert_eq!(held(&report), (vec![("file", 60), ("label", 60), ("last", 60)], 0));
    for (name, useful) in [("file", 0.3), ("label", 0.59), ("last", 0.9)] {
        assert_near(tenant(&report, name).gpu_hours.useful, useful);
    }
    let ways: Vec<Attribution> = audit.ledger.allocations.iter().map(|allocation| allocation.attribution).collect();
    assert_eq!(ways, [Attribution::Scheduler, Attribution::JobLabel, Attribution::OnlyPlace]);
}

#[test]
fn a_job_that_cannot_be_placed_is_billed_and_its_nodes_gpus_are_shown_beside() {
    let telemetry = Scenario::default().gpu(0, "", &[(UTIL, "90*120")]).gpu(1, "", &[(UTIL, "0*120")]);
    let unplaced = report(&telemetry, &[&sacct(&["1 a 0 60 n1 gres/gpu=1"])]);
    assert_eq!(held(&unplaced), (vec![(UNATTRIBUTED, 60), ("a", 60)], 120));
    assert_eq!((minutes(tenant(&unplaced, "a")), unplaced.findings.len()), ([0, 0, 0, 0, 60], 0));
    assert_eq!((unplaced.unplaced[0].gpu_hours.working, unplaced.unplaced[0].gpu_hours.dormant), (1.0, 1.0));

    // The node has more GPUs than report, so these two may be anyone's.
    let filling = sacct(&["1 a 0 120 n1 gres/gpu=2"]);
    for other in [node("n1", "gpu:4"), sacct(&["2 b 0 120 n1 gres/gpu=2"])] {
        assert_eq!(minutes(tenant(&report(&telemetry, &[&filling, &other]), "a")), [0, 0, 0, 0, 240], "{other}");
    }
}

#[test]
fn a_requeued_job_is_found_on_each_gpu_that_it_had() {
    let telemetry = Scenario::default()
        .gpu(0, "hpc_job=1", &[(UTIL, "90*60 -*60 90*60")])
        .gpu(0, "", &[(UTIL, "-*60 0*60")])
        .gpu(1, "", &[(UTIL, "0*60 -*60 0*60")])
        .gpu(1, "hpc_job=1", &[(UTIL, "-*60 90*60")]);
    let jobs = sacct(&["1 a 0 60 n1 gres/gpu=1", "1 a 60 120 n1 gres/gpu=1", "1 a 120 180 n1 gres/gpu=1"]);
    assert_eq!(minutes(&report(&telemetry, &[&jobs]).fleet.totals), [180, 0, 0, 0, 0]);
}

#[test]
fn suspended_time_is_billed_and_never_dormant() {
    let telemetry = Scenario::default().gpu(0, "", &[(UTIL, "90*60 0*180")]);
    let report = report(&telemetry, &[&sacct(&["1 a 0 240 n1 gres/gpu=1 normal 02:00:00"])]);
    assert_eq!((minutes(&report.fleet.totals), report.findings[0].ongoing), ([60, 180, 60, 0, 0], false));
}

#[test]
fn only_a_job_that_still_runs_is_offered_for_cancelling() {
    let telemetry = Scenario::default().gpu(0, "hpc_job=7_1", &[(UTIL, "0*180")]);
    let ended = sacct(&["7_1 a 0 180 n1 gres/gpu=1"]);
    let running = ended.replace("COMPLETED", "RUNNING").replace("2026-04-01T03:00:00", "Unknown");
    assert_eq!(
        [&ended, &running].map(|jobs| report(&telemetry, &[jobs]).findings[0].text().command.clone()),
        [None, Some("scancel 7_1".to_owned())]
    );
}

#[test]
fn a_month_of_accounting_with_two_weeks_of_telemetry_gives_the_full_cost() {
    let day = 24 * 60;
    let jobs: Vec<String> =
        (0..30).map(|number| format!("{number} a {} {} n1 gres/gpu=2", number * day, number * day + day / 2)).collect();
    let script = format!("-*{} {}", 16 * day, ["50*720 0*720"; 14].join(" "));
    let telemetry = Scenario::default().gpu(0, "", &[(UTIL, &script)]).gpu(1, "", &[(UTIL, &script)]);
    let audit = telemetry
        .beside(&[&sacct(&jobs.iter().map(String::as_str).collect::<Vec<_>>()), &node("n1", "gpu:2")], flat_price(""));
    let report = audit.report(&[Dimension::Tenant]);
    assert_eq!(
        (report.fleet.totals.cost, tenant(&report, "a").cost, report.fleet.occupancy),
        (Some(1_440.0), Some(720.0), Some(0.5))
    );
    assert_near(report.fleet.coverage, 14.0 / 30.0);
    assert_near(tenant(&report, "a").cost_per_useful_gpu_hour, 2.0);
    assert_near(report.fleet.totals.cost_per_useful_gpu_hour, 14.0 * 48.0 / (14.0 * 12.0));
    let page = report.render(Format::Text { width: 300 }, 10);
    assert_says(page.split("Where the hours went").next().unwrap(), &["50% were allocated", "telemetry covers 47%"]);
}

#[test]
fn a_scheduler_that_hangs_or_fails_ends_in_a_clear_error() {
    let folder = tempfile::tempdir().unwrap();
    let failure = |script: Option<&str>| {
        if let Some(script) = script {
            std::fs::write(folder.path().join("scontrol"), format!("#!/bin/sh\n{script}\n")).unwrap();
            std::fs::set_permissions(folder.path().join("scontrol"), std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        let settings = Settings::parse(&format!(
            "slurm = {{ enabled = true, timeout_seconds = 1, bin_dir = {:?} }}",
            folder.path()
        ))
        .unwrap();
        let inputs = Inputs {
            clusters: vec![ClusterSettings { slurm: settings.slurm, ..ClusterSettings::default() }],
            ..Inputs::default()
        };
        loop {
            match Audit::run(&inputs, first_hours(1, ""), &Silent) {
                // Another test's child can still hold the script open for writing.
                Err(error) if error.is_failure() && error.to_string().contains("busy") => {}
                Err(error) if error.is_failure() => return error.to_string(),
                other => panic!("no failure: {:?}", other.err()),
            }
        }
    };
    assert_says(&failure(None), &["cannot run scontrol", "slurm.bin_dir"]);
    assert_says(&failure(Some("exec sleep 60")), &["no answer in 1 s"]);
    assert_says(
        &failure(Some("echo 'Unable to contact slurm controller' >&2; exit 1")),
        &["scontrol", "Unable to contact"],
    );
}

#[test]
fn a_jobs_last_sample_is_nobody_elses_work() {
    let telemetry = Scenario::default().gpu(0, "", &[(UTIL, "90*61 0*59")]);
    assert_eq!(held(&report(&telemetry, &[&sacct(&["1 a 0 60 n1 gres/gpu=1"])])), (vec![("a", 60)], 60));
}

#[test]
fn an_untyped_gpu_is_the_instance_that_its_label_shows_and_a_profile_can_name_its_gpu() {
    let telemetry = Scenario::default()
        .gpu(0, "GPU_I_ID=1 GPU_I_PROFILE=3g.40gb hpc_job=1", &[(ENGINE, "0.9*70")])
        .gpu(0, "GPU_I_ID=7 GPU_I_PROFILE=1g.10gb", &[(ENGINE, "0*70")]);
    let report = report(&telemetry, &[&sacct(&["1 a 0 70 n1 gres/gpu=1", "2 b 0 70 n1 gres/gpu=1"])]);
    assert_eq!((held(&report), report.fleet.coverage), ((vec![("a", 30), ("b", 10)], 30), Some(1.0)));
    assert_eq!(
        held(&alone(&[&sacct(&["1 a 0 60 n1 gres/gpu:1g.6gb=4"]), &node("n1", "gpu:1g.6gb:4")])),
        (vec![("a", 60)], 0)
    );
    assert_eq!(held(&alone(&[&sacct(&["1 a 0 60 n1 gres/gpu:2g.12gb=1"])])).0, [("a", 30)]);
}

#[test]
fn no_job_is_judged_by_work_that_may_be_anothers() {
    let both = Scenario::default()
        .gpu(0, "hpc_job=1", &[(UTIL, "90*120")])
        .gpu(0, "hpc_job=2", &[(UTIL, "-*30 90*60")])
        .gpu(1, "", &[(UTIL, "0*120")]);
    let judged = |first: &str| {
        let report = report(&both, &[&sacct(&[first, "2 b 30 90 n1 gres/gpu=1"])]);
        ["a", "b"].map(|name| minutes(tenant(&report, name)))
    };
    assert_eq!(judged("1 a 0 120 n1 gres/gpu=1"), [[0, 0, 0, 0, 120], [0, 0, 0, 0, 60]]);
    assert_eq!(judged("1 a 0 120 n1 gres/gpu=1 normal 01:00:00"), [[60, 0, 0, 0, 60], [60, 0, 0, 0, 0]]);

    let suspended =
        sacct(&["1 a 0 120 n1 gres/gpu=1"]).replace("COMPLETED", "SUSPENDED").replace("2026-04-01T02:00:00", "Unknown");
    let report = report(&Scenario::default().gpu(0, "", &[(UTIL, "90*30 0*90")]), &[&suspended]);
    assert_eq!((minutes(&report.fleet.totals), report.findings.len()), ([30, 90, 0, 0, 0], 0));
}

#[test]
fn a_log_without_a_node_joins_a_cluster_of_one() {
    let report =
        report(&Scenario::default().gpu(0, "Hostname=", &[(UTIL, "50*60")]), &[&sacct(&["1 a 0 60 n7 gres/gpu=1"])]);
    assert_eq!((report.fleet.gpus, minutes(tenant(&report, "a"))), (1, [60, 0, 0, 0, 0]));
}

#[test]
fn staggered_jobs_on_an_unlisted_node_each_keep_one_gpu() {
    let lines: Vec<String> = (0..40).map(|job| format!("{} a {job} {} n1 gres/gpu=1", job + 1, job + 30)).collect();
    let jobs = sacct(&Vec::from_iter(lines.iter().map(String::as_str)));
    let audit = Scenario::default().beside(&[&jobs], flat_price(""));
    let report = by_tenant(&audit);
    assert_eq!((held(&report).0, report.fleet.gpus), (vec![("a", 40 * 30)], 30));
    assert_eq!(audit.view().holdings().count(), 40);
}
