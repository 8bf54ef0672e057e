//! The recorded queue, and the same jobs on a changed fleet.

mod demand;
mod public_data;
mod sites;

use gputhrift_capacity::document::{LeversWorth, ScenarioName, Verdict};
use gputhrift_capacity::{Question, Statistic, Status, Study};
use gputhrift_levers::Lever;
use gputhrift_model::time::MINUTE;
use gputhrift_pipeline::Audit;
use gputhrift_report::Format;
use gputhrift_scenario::*;
use gputhrift_testbed::samples;

/// Each node has 8 H100s, and is given as `name partition`.
fn nodes<S: AsRef<str>>(nodes: impl IntoIterator<Item = S>) -> String {
    let node = |text: S| {
        let (name, partition) = text.as_ref().split_once(' ').unwrap_or((text.as_ref(), "gpu"));
        format!("NodeName={name}\n   Gres=gpu:h100:8\n   State=IDLE\n   Partitions={partition}\n\n")
    };
    nodes.into_iter().map(node).collect()
}

fn audit(jobs: &[&str], listed: &[&str], settings: &str) -> Audit {
    Scenario::default().beside(&[&samples::queue(jobs), &nodes(listed)], flat_price(settings))
}

pub fn study(audit: &Audit, question: Question) -> Study {
    audit.capacity(&audit.view(), &question).unwrap().study
}

pub fn adding(gpus: &str) -> Question {
    Question { add: vec![gpus.parse().unwrap()], ..Question::default() }
}

pub fn removing(gpus: &str) -> Question {
    Question { remove: vec![gpus.parse().unwrap()], ..Question::default() }
}

fn minutes_waited(audit: &Audit, question: Question) -> f64 {
    study(audit, question).scenario.waits.mean_wait_seconds.expected.unwrap() / 60.0
}

/// They wait 0, 1, 2 and 3 hours.
const FOUR_IN_A_ROW: [&str; 4] = ["a 0 0 60 n1 8", "b 0 60 120 n1 8", "c 0 120 180 n1 8", "d 0 180 240 n1 8"];

#[test]
fn the_usual_choices_have_their_costs_and_waits() {
    let owned = "[[price]]\nowned = { purchase_price = 8760, lifetime_years = 1, pue = 1, tariff_per_kwh = 0 }";
    let audit = Scenario::default().beside(&[&samples::queue(FOUR_IN_A_ROW), &nodes(["n1"])], request(owned));
    let study = study(&audit, Question::default());
    let [nothing, _, buy, _] = &study.choices[..] else { panic!("{:?}", study.choices) };
    assert_eq!((buy.name, buy.gpus, buy.purchase_price), (ScenarioName::Buy, 16.0, Some(70_080.0)));
    assert_near(nothing.yearly_cost, 70_080.0);
    assert_near(buy.yearly_cost, 140_160.0);
    let curve = study.pools[0].curve.iter().map(|point| (point.gpus, point.mean_wait_seconds.expected.unwrap() / 60.0));
    assert_eq!(curve.collect::<Vec<_>>(), [(8.0, 90.0), (16.0, 30.0), (24.0, 15.0), (32.0, 0.0), (48.0, 0.0)]);
    assert_eq!(study.fit.unwrap().verdict, Verdict::Good);
    assert!(study.commitments.is_empty());
}

#[test]
fn growth_and_a_target_size_the_fleet() {
    let audit = audit(&FOUR_IN_A_ROW, &["n1"], "");
    assert_eq!(minutes_waited(&audit, Question { growth: 1.0, ..Question::default() }), 210.0);
    assert_eq!(minutes_waited(&audit, Question { growth: -0.5, ..Question::default() }), 30.0);
    let smallest = |statistic, minutes: i64, growth| {
        let question = Question { target: Some((statistic, minutes * MINUTE)), growth, ..Question::default() };
        study(&audit, question).target.unwrap().smallest_gpus.expected
    };
    assert_eq!([90, 30, 29].map(|minutes| smallest(Statistic::Mean, minutes, 0.0)), [8.0, 16.0, 24.0].map(Some));
    assert_eq!([smallest(Statistic::P95, 30, 0.0), smallest(Statistic::Mean, 30, 1.0)], [Some(32.0); 2]);
}

#[test]
fn a_fleet_that_is_too_large_can_shrink_until_a_job_fits_nowhere() {
    let audit = audit(&["a 0 0 60 n1,n2 16", "b 0 0 60 n3 8"], &["n1", "n2", "n3", "n4"], "");
    assert_eq!(["h100=8", "gpu=16"].map(|gpus| minutes_waited(&audit, removing(gpus))), [0.0, 30.0]);
    let target = Question { target: Some((Statistic::Mean, 600 * MINUTE)), ..Question::default() };
    // With 16 GPUs the waits would be short enough, but the work would not be done in the window.
    assert_eq!(study(&audit, target).target.unwrap().smallest_gpus.expected, Some(24.0));
    let refused = |question| refusal(audit.capacity(&audit.view(), &question));
    assert_says(&refused(removing("17")), &["1 job would fit nowhere", "`1` needs 16"]);
    assert_says(&refused(removing("h100=40")), &["only 32"]);
    assert_says(&refused(adding("B200=8")), &["`B200`", "gpu (H100"]);
}

#[test]
fn waiting_that_the_replay_cannot_explain_is_not_cured_by_buying() {
    let audit = audit(&["a 0 0 60 n1 8", "b 0 600 660 n1 8"], &["n1"], "");
    let question = Question { target: Some((Statistic::Mean, MINUTE)), ..adding("h100=80") };
    let answer = audit.capacity(&audit.view(), &question).unwrap();
    assert_eq!(answer.study.scenario.waits.mean_wait_seconds.expected, Some(270.0 * 60.0));
    let text = answer.render(Format::Markdown);
    assert_says(&text, &["too badly to trust", "No number of GPUs", "During 90% of the waiting", "will not cure it"]);
}

#[test]
fn a_limit_keeps_new_gpus_from_helping() {
    let jobs = |reason: &str| [0, 60, 120].map(|start| format!("a 0 {start} {} n1 8 gpu {reason}", start + 60));
    let waited = |reason, settings| {
        minutes_waited(&audit(&jobs(reason).each_ref().map(String::as_str), &["n1"], settings), adding("h100=16"))
    };
    assert_eq!([waited("None", ""), waited("QOSMaxGRESPerUser", ""), waited("AssocGrpGRES", "")], [0.0, 60.0, 60.0]);
    assert_eq!(waited("QOSMaxGRESPerUser", "queue_limit = [{ user = '*', gpus = 16 }]"), 20.0);
    assert_eq!(waited("None", "queue_limit = [{ tenant = 'a', model = 'A100', gpus = 8 }]"), 0.0);
}

#[test]
fn partitions_keep_their_work_until_they_are_merged() {
    let audit =
        audit(&["a 0 0 60 n1 8 busy", "a 0 60 120 n1 8 busy", "b 0 0 10 n2 1 calm"], &["n1 busy", "n2 calm"], "");
    assert_eq!(["h100=8", "calm=8"].map(|gpus| minutes_waited(&audit, adding(gpus))), [0.0, 20.0]);
    let merged = study(&audit, Question { merge: vec!["all".to_owned()], ..Question::default() });
    assert_near(merged.recorded.wait_beside_other_pools_share, 50.0 / 60.0);
    assert_eq!(merged.recorded.wait_beside_free_share, Some(0.0));
    assert!(
        merged.pools[0].name.starts_with("busy") && merged.pools[0].scenario.mean_wait_seconds.expected < Some(600.0)
    );
}

#[test]
fn an_outage_and_a_reservation_explain_a_wait() {
    let jobs = samples::queue(["a 0 0 60 n1 8", "b 0 60 120 n1 8", "c 0 120 180 n1 8"]);
    let times = "2026-04-01T00:00:00|2026-04-01T03:00:00";
    let listings = [
        format!("NodeName|TimeStart|TimeEnd|State\nn2|{times}|DOWN\n"),
        format!("Name|NodeName|TimeStart|TimeEnd\nr|n2|{times}\n"),
    ];
    for (listing, beside_free) in listings.iter().zip([0.0, 1.0]) {
        let audit = Scenario::default().beside(&[&jobs, &nodes(["n1", "n2"]), listing], flat_price(""));
        let study = study(&audit, adding("h100=8"));
        assert_eq!(study.recorded.wait_beside_free_share, Some(beside_free), "{listing}");
        assert_eq!(study.pools[0].mean_down_gpus, 8.0 * (1.0 - beside_free));
        assert_eq!(study.fit.unwrap().replayed_mean_wait_seconds, 3_600.0);
        assert_eq!(study.scenario.waits.mean_wait_seconds.expected, Some(1_200.0));
    }
}

#[test]
fn the_levers_are_worth_a_number_of_gpus() {
    let idle = (0..8).fold(Scenario::default(), |all, gpu| all.gpu(gpu, "hpc_job=1", &[(UTIL, "0*600")]));
    let jobs = samples::queue(["a 0 0 600 n1 8", "b 300 600 660 n1 8"]);
    let audit = idle.beside(&[&jobs, &nodes(["n1"])], flat_price(""));
    let applied = study(&audit, Question { apply: vec![Lever::Idle, Lever::Cooling], ..Question::default() });
    assert_eq!((&applied.scenario.levers[..], applied.scenario.freed_gpu_hours), (&[Lever::Idle][..], 68.0));
    assert_eq!(applied.pools[0].levers_worth_gpus, Some(LeversWorth { at_least: 8.0, at_most: Some(8.0) }));
    assert_eq!(applied.scenario.yearly_cost, applied.choices[0].yearly_cost);
    assert_eq!(minutes_waited(&audit, Question { apply: vec![Lever::Cooling], ..Question::default() }), 150.0);
    let report = by_tenant(&audit);
    assert_near(report.savings.recoverable_gpus[0].gpus.expected, report.savings.gpu_hours.expected.unwrap() / 730.0);
}

#[test]
fn accounting_without_submit_times_still_gives_the_cheapest_commitment() {
    let jobs = samples::runs(["u a COMPLETED 0 6000 n1", "u b COMPLETED 0 3000 n2"]);
    let audit = Scenario::default().beside(&[&jobs, &nodes(["n1", "n2"])], flat_price(""));
    let with = |discount| study(&audit, Question { commitment_discount: Some(discount), ..Question::default() });
    assert_eq!([0.3, 0.6].map(|discount| with(discount).commitments[0].gpus), [8.0, 16.0]);
    assert_near(with(0.6).commitments[0].yearly_cost, 16.0 * 0.4 * 8_760.0);
    let study = study(&audit, adding("h100=8"));
    assert_eq!((study.status, study.recorded.mean_wait_seconds), (Status::NeedsData, None));
    assert_says(&study.needs[0], &["Submit"]);
}

#[test]
fn names_stay_text_in_the_brief() {
    let audit = audit(&["a 0 0 60 n1 8 <b>", "a 0 60 120 n1 8 <b>"], &["n1 <b>"], "");
    let html = audit.capacity(&audit.view(), &Question::default()).unwrap().render(Format::Html);
    assert!(html.contains("&lt;b&gt;") && !html.contains("<b>") && html.contains("<svg"));
}

#[test]
fn what_the_replay_misses_may_also_shrink_with_more_gpus() {
    let audit = audit(&["a 0 0 60 n1 8", "b 0 80 140 n1 8"], &["n1"], "");
    let study = study(&audit, Question { target: Some((Statistic::Mean, 5 * MINUTE)), ..adding("8") });
    let wait = study.scenario.waits.mean_wait_seconds;
    assert_eq!((wait.low, wait.expected), (Some(0.0), Some(600.0)));
    let smallest = study.target.unwrap().smallest_gpus;
    assert_eq!((smallest.low, smallest.expected), (Some(16.0), None));
}

#[test]
fn a_queue_behind_a_large_job_is_not_called_a_matter_of_policy() {
    let small = ["c 2 120 130 n1 8", "c 2 120 130 n2 8"];
    let audit = audit(&[&["a 0 0 110 n1 8", "b 1 110 120 n1,n2 16"], &small[..]].concat(), &["n1", "n2"], "");
    let answer = audit.capacity(&audit.view(), &Question::default()).unwrap();
    assert!(answer.study.recorded.wait_beside_free_share > Some(0.6));
    let text = answer.render(Format::Markdown);
    assert!(text.contains("Nodes kept for a larger job") && !text.contains("will not cure"), "{text}");
}

#[test]
fn a_backlog_that_never_started_is_in_the_answer() {
    let array =
        "9_[1-100]|b|b|PENDING|2026-04-01T00:00:00|Unknown|Unknown|60|None assigned|gres/gpu:h100=1|gpu|Resources\n";
    let jobs = samples::queue(["a 0 0 600 n1 8"]) + array;
    let audit = Scenario::default().beside(&[&jobs, &nodes(["n1"])], flat_price(""));
    let by_size = by_tenant(&audit).demand.by_size;
    assert_eq!(
        (&*by_size[0].name, by_size[0].waits.not_started, by_size[0].waits.pending_gpu_hours),
        ("1 GPU", 100, 1_000.0)
    );
    let text = audit.capacity(&audit.view(), &Question::default()).unwrap().render(Format::Markdown);
    assert_says(&text, &["leaves out 100 jobs", "much too low"]);
}

#[test]
fn days_without_data_are_no_reason_to_commit_to_less() {
    let jobs = samples::queue(["a 0 0 1440 n1 8"]);
    let audit = Scenario::default().beside(&[&jobs, &nodes(["n1"])], first_hours(30 * 24, ""));
    assert!(study(&audit, Question::default()).commitments.iter().map(|one| one.gpus).eq([8.0; 3]));
}

#[test]
fn a_job_that_is_delayed_until_its_node_is_down_waits_only_for_the_other_work() {
    let jobs = samples::queue(["a 0 0 60 n1,n2 16", "b 60 60 240 n1 8"]);
    let down = "NodeName|TimeStart|TimeEnd|State\nn2|2026-04-01T01:00:00|2026-04-01T09:00:00|DOWN\n";
    let audit = Scenario::default().beside(&[&jobs, &nodes(["n1", "n2"]), down], flat_price(""));
    let minutes = minutes_waited(&audit, Question { growth: 1.0, ..Question::default() });
    // The copies wait 7 and 3 hours.
    assert_eq!(minutes, 150.0);
}
