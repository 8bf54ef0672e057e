//! What the idle lever claims, and what it leaves alone.

use gputhrift_levers::{Finding, Lever, Status};
use gputhrift_report::Report;
use gputhrift_scenario::*;

/// The pattern, then the low, expected and high figures as GPU-minutes of the data.
fn claims(report: &Report) -> Vec<(&'static str, [i64; 3])> {
    let claim = |finding: &Finding| {
        let saving = finding.monthly_gpu_hours;
        (
            finding.pattern,
            [saving.low, saving.expected, saving.high]
                .map(|hours| (unscaled(report, finding, hours.unwrap()) * 60.0).round() as i64),
        )
    };
    report.findings.iter().filter(|finding| finding.lever == Lever::Idle).map(AsRef::as_ref).map(claim).collect()
}

fn one_gpu(script: &str) -> Report {
    Scenario::default().held(0, "t", &[(UTIL, script)]).report()
}

#[test]
fn the_three_figures_follow_grace_wait_and_resumption() {
    assert_eq!(claims(&one_gpu("0*600")), [("dormant", [510, 510, 600])]);
    assert_eq!(claims(&one_gpu("90*120 0*100 90*60")), [("dormant", [0, 70, 100])]);
    assert_eq!(claims(&one_gpu("90*120 0*100 90*60 0*50")), [("dormant", [20, 90, 150])]);
}

#[test]
fn a_slow_start_and_sparse_work_are_no_findings() {
    for script in ["0*55 90*120", "0*9 30 0*9 30 0*9 30 0*9 30 0*9"] {
        let report = one_gpu(script);
        assert_eq!((claims(&report), report.levers[Lever::Idle as usize].status), (vec![], Status::Clear), "{script}");
    }
    assert_eq!(one_gpu("0*10").levers[Lever::Idle as usize].status, Status::NeedsData);
}

#[test]
fn only_a_workload_that_is_still_dormant_is_to_be_stopped() {
    assert_says(&one_gpu("90*60 0*120").findings[0].text().fix, &["and stop it", "add --kubernetes"]);
    assert!(!one_gpu("90*60 0*120 90*5").findings[0].text().fix.contains("and stop it"));
    let ended = Scenario::default().held(0, "t", &[(UTIL, "0*120")]).held(1, "other", &[(UTIL, "90*240")]).report();
    assert_eq!((ended.findings[0].ongoing, &ended.findings[0].text().command), (false, &None));
}

#[test]
fn a_job_with_one_working_gpu_is_partly_used_and_never_stopped() {
    let report = Scenario::default()
        .held(0, "t", &[(UTIL, "90*240")])
        .held(1, "t", &[(UTIL, "0*240")])
        .held(2, "t", &[(UTIL, "0*240")])
        .report();
    assert_eq!(claims(&report), [("partly-used", [300, 300, 480])]);
    assert_says(&report.findings[0].text().fix, &["nvidia.com/gpu: 1", "instead of 3"]);
    assert!(!report.findings[0].text().fix.contains("stop it"));
}

#[test]
fn a_job_that_works_on_any_gpu_at_the_end_gets_no_command() {
    let idle = Scenario::default().gpu(0, "hpc_job=7", &[(UTIL, "90*60 0*180")]).report();
    assert_eq!(idle.findings[0].text().command.as_deref(), Some("scancel 7"));
    let report = Scenario::default()
        .gpu(0, "hpc_job=7", &[(UTIL, "90*60 0*170 90*10")])
        .gpu(1, "hpc_job=7", &[(UTIL, "90*60 0*180")])
        .report();
    assert_eq!(report.findings.iter().map(|finding| finding.text().command.clone()).collect::<Vec<_>>(), [None]);
    let hung_beside_work = Scenario::default()
        .gpu(0, "hpc_job=7", &[(UTIL, "90*240")])
        .gpu(1, "hpc_job=7", &[(UTIL, "100*240"), (DRAM, "0*240"), (POWER, "150*240")])
        .report();
    assert_eq!((hung_beside_work.findings[0].pattern, &hung_beside_work.findings[0].text().command), ("stuck", &None));
    let unseen_sibling =
        Scenario::default().gpu(0, "hpc_job=7", &[(POWER, "600*240")]).gpu(1, "hpc_job=7", &[(UTIL, "0*240")]).report();
    assert_eq!(unseen_sibling.findings[0].text().command, None);
}

#[test]
fn no_hour_is_saved_twice() {
    let report = Scenario::default().held(0, "t", &[(UTIL, "90*120 0*120")]).held(1, "t", &[(UTIL, "0*240")]).report();
    assert_eq!(claims(&report), [("dormant", [180, 180, 240]), ("partly-used", [30, 30, 120])]);
    assert_eq!(minutes(&report.fleet.totals)[2], 360);
}

#[test]
fn a_hang_saves_money_and_a_suspect_does_not() {
    let report = Scenario::default()
        .held(0, "hung", &[(UTIL, "100*240"), (DRAM, "0.5*120 0*120"), (POWER, "150*240")])
        .held(1, "maybe", &[(UTIL, "100*240"), (TENSOR, "0*240")])
        .held(2, "powered", &[(UTIL, "100*240"), (TENSOR, "0*240"), (POWER, "600*240")])
        .report();
    assert_eq!(claims(&report), [("stuck", [90, 90, 120]), ("suspect", [0, 0, 0])]);
    assert_says(&report.levers[Lever::Idle as usize].needs[0], &["memory traffic on 2 GPUs"]);
}

#[test]
fn no_idle_time_is_assumed_where_telemetry_was_down() {
    let report = one_gpu("0*120 -*600 0*120");
    assert_near(report.findings[0].monthly_gpu_hours.high, 730.0 * 240.0 / 840.0);
}

#[test]
fn a_hang_with_a_dead_rank_is_one_finding() {
    let report = Scenario::default()
        .held(0, "t", &[(UTIL, "100*240"), (DRAM, "0*240"), (POWER, "150*240")])
        .held(1, "t", &[(UTIL, "0*240")])
        .report();
    assert_eq!(claims(&report), [("stuck", [300, 300, 480])]);
}

#[test]
fn namesakes_are_not_taken_for_each_other() {
    let restarted = Scenario::default().gpu(0, "pod=p pod_uid=1", &[(UTIL, "0*20")]).gpu(
        0,
        "pod=p pod_uid=2",
        &[(UTIL, "-*20 0*20")],
    );
    assert_eq!(claims(&restarted.report()), []);
    let two_clusters = Scenario::default().gpu(0, "cluster=e hpc_job=7", &[(UTIL, "0*200")]).gpu(
        1,
        "cluster=w hpc_job=7",
        &[(UTIL, "90*200")],
    );
    let [finding] = &two_clusters.report().findings[..] else { panic!("one is dormant") };
    assert_eq!((finding.subject.as_str(), &finding.text().command), ("e:7", &None));
}
