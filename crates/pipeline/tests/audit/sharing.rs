//! Plans from telemetry, and the sharing lever.

use std::sync::Arc;

use gputhrift_levers::{Finding, Lever, Status};
use gputhrift_model::plan::Mode;
use gputhrift_model::time::MINUTE;
use gputhrift_pipeline::plan::PlanRequest;
use gputhrift_report::Report;
use gputhrift_scenario::*;

use crate::planning::{classic, on, page, plan_for};

const MEMORY: &str = "DEV_FB_USED";

/// Each of its own tenant, on its own H100.
fn models(count: u32, activity: &str, memory_mib: &str) -> Scenario {
    (0..count).fold(Scenario::default(), |scenario, index| {
        scenario.held(index, &format!("t{index}"), &[(UTIL, activity), (MEMORY, memory_mib)])
    })
}

fn finding(report: &Report) -> Option<&Finding> {
    report.findings.iter().map(Arc::as_ref).find(|finding| finding.lever == Lever::Sharing)
}

/// Four servers that hold 90% of their cards, and use a tenth of their KV caches at most.
pub fn vllm_servers() -> String {
    let caches = (0..4).flat_map(|index| {
        [(10, 0.02), (20, 0.1), (30, 0.05)].map(|(minute, used)| {
            let at = START + minute * MINUTE;
            format!("vllm:kv_cache_usage_perc{{namespace=\"t{index}\",pod=\"job\"}} {used} {at}\n")
        })
    });
    models(4, "15*60", "73400*60").0 + &caches.collect::<String>()
}

pub const WEIGHTS: &str = "[[workload]]\nweights_gib = 10";

#[test]
fn thirty_two_small_models_plan_eight_cards_and_the_report_shows_that_saving() {
    let scenario = models(32, "15*120", "12288*120");
    let plans = [PlanRequest::default(), classic()].map(|asked| plan_for(&scenario.0, "", &asked).unwrap());
    assert_eq!(plans.each_ref().map(|report| (report.plan.gpus, report.plan.optimal)), [(8, true), (11, true)]);
    assert_says(
        &page(&plans[0]),
        &["for the hours held 32", "none would have waited", "can overstate the compute need"],
    );
    let report = scenario.report();
    assert_near(finding(&report).unwrap().monthly_saving.expected, 24.0 * 730.0);
    // All GPUs are on one node, which must stay.
    assert_eq!(report.savings.cash.expected, Some(0.0));
    let savings = plans[0].savings.unwrap();
    assert_near(savings.monthly_cash, 0.0);
    assert_near(savings.monthly_capacity, plans[0].monthly_cost.unwrap() * 3.0);
    assert_near(by_tenant(&scenario.audit(billed_singly(""))).savings.cash.expected, 24.0 * 730.0);
}

#[test]
fn a_plan_and_a_report_expect_the_same_cash_from_the_nodes_that_sharing_empties() {
    let scenario = (0..16).fold(Scenario::default(), |scenario, index| {
        let labels = format!("Hostname=n{} namespace=t{index} pod=job", index / 8);
        scenario.gpu(index, &labels, &[(UTIL, "15*120"), (MEMORY, "12288*120")])
    });
    let report = by_tenant(&scenario.audit(request("")));
    let plan = plan_for(&scenario.0, "", &PlanRequest::default()).unwrap();
    let (savings, one_gpu) = (plan.savings.unwrap(), plan.monthly_cost.unwrap() / 4.0);
    assert_near(savings.monthly_cash, 8.0 * one_gpu);
    assert_near(savings.monthly_capacity, 4.0 * one_gpu);
    assert_near(report.savings.cash_share_of_bill.expected, 0.5);
    assert_near(report.savings.capacity_share_of_bill.expected, 0.25);
    assert_says(&page(&plan), &["a month in cash"]);
}

#[test]
fn hours_that_the_idle_lever_claims_are_not_saved_again() {
    let report = by_tenant(&models(8, "15*120 0*120", "12288*240").audit(billed_singly("")));
    assert_near(finding(&report).unwrap().monthly_saving.expected, (4.0 - 2.0) * 730.0);
    assert_near(report.savings.cash.high, (8.0 - 2.0) * 730.0);
}

#[test]
fn busy_or_large_work_is_clear_and_unknown_memory_is_asked_for() {
    let status =
        |scenario: Scenario| scenario.report().levers.into_iter().find(|lever| lever.name == Lever::Sharing).unwrap();
    assert_eq!(status(models(8, "90*60", "12288*60")).status, Status::Clear);
    assert_eq!(status(models(8, "15*60", "12288*59 50000")).status, Status::Clear);
    let blind = status(models(8, "15*60", "-"));
    assert_eq!(blind.status, Status::NeedsData);
    assert_says(&blind.needs[0], &["the memory use of 8 workloads"]);
}

#[test]
fn the_pool_is_sized_for_what_runs_at_the_same_time() {
    let shifts = (0..12).fold(Scenario::default(), |scenario, index| {
        let during = |value: u32| format!("-*{} {value}*60", index / 4 * 60);
        scenario.held(index, &format!("t{index}"), &[(UTIL, &during(15)), (MEMORY, &during(12_288))])
    });
    let report = plan_for(&shifts.0, "", &PlanRequest::default()).unwrap();
    let replay = report.replay.unwrap();
    assert_eq!((report.plan.gpus, replay.runs, replay.runs_that_wait), (1, 12, 0));
    assert_eq!((replay.off_peak.len(), replay.off_peak[0].request()), (8, "1g.20gb on H100-SXM-80GB".to_owned()));
}

#[test]
fn the_replay_shows_the_wait_that_a_smaller_pool_causes() {
    let scenario = models(4, "15*600", "12288*600");
    let scenario = scenario.held(4, "late", &[(UTIL, "-*590 15*10"), (MEMORY, "-*590 12288*10")]);
    let asked = on("h100");
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("fleet"), "model,gpus\nH100-SXM-80GB,1\n").unwrap();
    let fleet = Some(gputhrift_pipeline::plan::FleetSource::File(folder.path().join("fleet")));
    let replay = plan_for(&scenario.0, "", &PlanRequest { fleet, ..asked }).unwrap().replay.unwrap();
    assert_eq!((replay.runs_that_wait, replay.longest_wait_minutes), (1, 10.0));
}

#[test]
fn notebooks_take_turns_by_their_label_unless_the_replay_shows_them_meeting() {
    let notebooks = (0..4).fold(Scenario::default(), |scenario, index| {
        let labels = format!("namespace=lab pod=book{index} class=interactive");
        scenario.gpu(index, &labels, &[(UTIL, "100*20 0*180"), (MEMORY, "8192*200")])
    });
    let report = plan_for(&notebooks.0, "sharing.max_slowdown = 5", &PlanRequest::default()).unwrap();
    assert_eq!((report.plan.gpus, report.plan.layout[0].mode), (1, Mode::TimeSlicing));
    assert_near(report.replay.unwrap().mean_slowdown, 4.0 / 0.9);
    assert_eq!(plan_for(&notebooks.0, "", &PlanRequest::default()).unwrap().plan.gpus, 4);
}

#[test]
fn bursts_above_the_percentile_are_not_squeezed_into_a_saving() {
    assert!(finding(&models(8, "100*10 5*290", "8000*300").report()).is_none());
}

#[test]
fn a_short_peak_is_not_priced_as_a_month_of_today() {
    let scenario = models(12, "15*30", "12288*30").held(12, "steady", &[(UTIL, "15*600"), (MEMORY, "12288*600")]);
    let report = plan_for(&scenario.0, "price = [{ rate = 1 }]", &PlanRequest::default()).unwrap();
    assert_near(report.explanation.comparisons[0].monthly_cost, 1.6 * 730.0);
    assert_says(&page(&report), &["costs more than the hours held today"]);
}

#[test]
fn work_that_moves_to_a_larger_card_gets_its_full_headroom() {
    let labels = "namespace=t pod=p modelName=NVIDIA-A100-SXM4-40GB";
    let scenario = Scenario::default().gpu(0, labels, &[(UTIL, "15*60"), (MEMORY, "39936*60")]);
    assert_near(plan_for(&scenario.0, "", &on("h100")).unwrap().input.workloads[0].memory_gib, 39.0);
}

#[test]
fn preallocated_memory_is_not_need() {
    let plan = |settings: &str| plan_for(&vllm_servers(), settings, &PlanRequest::default()).unwrap();
    let unknown = plan("");
    assert_eq!((unknown.plan.gpus, unknown.conditional.as_ref().unwrap().gpus), (4, 2));
    assert_says(&page(&unknown), &["looks preallocated", "--gpu-memory-utilization"]);
    assert_eq!(plan("[[workload]]\ntenant = 't*'\nmemory_gib = 12").plan.gpus, 1);
    assert_near(plan(WEIGHTS).input.workloads[0].memory_gib, 10.0 + (73_400.0 / 1024.0 - 10.0) * 0.1);

    let saving = finding(&Scenario(vllm_servers()).report()).unwrap().monthly_saving;
    assert_eq!((saving.expected, saving.high), (Some(0.0), Some(2.0 * 730.0)));
}
