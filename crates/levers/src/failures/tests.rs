use crate::checkpoint::CheckpointChange;
use crate::testing::*;
use crate::{Lever, Remedy, Status};

fn analyze<S: AsRef<str>>(runs: impl IntoIterator<Item = S>, settings: &str) -> LeverResult {
    Fleet::default().file(&samples::runs(runs)).analyze(Lever::Failures, settings)
}

/// Runs of one job that follow each other at once, each for this many minutes.
fn in_a_row(states: &[&str], minutes: usize) -> Vec<String> {
    let run = |(at, state): (usize, &&str)| format!("u train {state} {} {} n1", at * minutes, (at + 1) * minutes);
    states.iter().enumerate().map(run).collect()
}

#[test]
fn the_first_two_failures_are_not_claimed() {
    let result = analyze(in_a_row(&["FAILED"; 24], 60), "");
    assert_eq!((result.only().pattern, result.only().observed_gpu_hours), ("repeated-failure", 192.0));
    assert_near(result.saving(), 22.0 * 8.0 * 730.0 / 24.0);
    assert_near(result.figure("failed_share"), 1.0);
    assert_eq!(analyze(in_a_row(&["FAILED", "FAILED", "COMPLETED"], 60), "").status, Status::Clear);
}

#[test]
fn a_long_run_that_failed_is_not_all_lost() {
    let runs = || in_a_row(&["FAILED", "FAILED", "FAILED", "COMPLETED"], 600);
    let unknown = analyze(runs(), "");
    assert_eq!((unknown.only().pattern, unknown.saving()), ("lost-work", Some(0.0)));

    // Each run lost half of an interval.
    let seldom = analyze(runs(), "workload = [{ checkpoint_minutes = 240 }]");
    assert_eq!((seldom.only().pattern, seldom.only().observed_gpu_hours), ("lost-work", 3.0 * 2.0 * 8.0));
    assert_eq!(analyze(runs(), "workload = [{ checkpoint_minutes = 20 }]").status, Status::Clear);
}

#[test]
fn running_out_of_memory_is_told_from_other_failures() {
    let result = analyze(in_a_row(&["OUT_OF_MEMORY"; 24], 60), "");
    assert_eq!(result.patterns(), ["out-of-memory"]);
    assert_near(result.saving(), 23.0 * 8.0 * 730.0 / 24.0);
}

/// Ten users run a job of their own on each of six nodes.
fn on_every_node(fails: impl Fn(usize, usize) -> bool) -> LeverResult {
    let runs = (0..10).flat_map(|user| (0..6).map(move |node| (user, node))).map(|(user, node)| {
        let state = if fails(user, node) { "FAILED" } else { "COMPLETED" };
        format!("u{user} job{user} {state} {} {} n{node}", user * 60, user * 60 + 30)
    });
    analyze(runs, "")
}

#[test]
fn a_node_is_named_only_if_unrelated_jobs_fail_there_and_not_elsewhere() {
    let one_node = on_every_node(|user, node| node == 4 && user > 2);
    assert_eq!((one_node.only().pattern, one_node.only().subject.as_str()), ("failing-node", "n4"));
    assert!(one_node.only().text().command.as_ref().is_some_and(|command| command.contains("n4")));
    assert_eq!(on_every_node(|user, _| user < 4).patterns(), ["repeated-failure"; 4]);
    assert_eq!(on_every_node(|user, node| (user + node) % 5 == 0).status, Status::Clear);
}

#[test]
fn the_checkpoint_lever_names_the_node_first_and_caps_its_advice() {
    let runs = [
        "u train NODE_FAIL 0 600 n1,n7",
        "u train NODE_FAIL 660 1500 n2,n7",
        "u train NODE_FAIL 1560 2100 n3,n7",
        "u train COMPLETED 2160 4900 n1,n2",
    ];
    let settings = "workload = [{ checkpoint_minutes = 2000, checkpoint_write_minutes = 30 }]";
    let result = Fleet::default().file(&samples::runs(runs)).analyze(Lever::Checkpoint, settings);
    let finding = result.only();
    assert!(finding.text().fix.starts_with("First have n7 drained"), "{finding:?}");
    let Remedy::Checkpoint(change) = &finding.remedy else { panic!("{finding:?}") };
    assert!(matches!(**change, CheckpointChange::Interval { minutes: 240 }));
    // The finding about the node claims the same loss.
    assert_eq!(finding.monthly_saving.high, Some(0.0));
}

#[test]
fn runs_that_fail_together_are_one_event() {
    let others = (0..6).map(|node| format!("u other{node} COMPLETED 0 2000 n{node}"));
    let one_crash = (0..8).map(|user| format!("u{user} job NODE_FAIL {user} 100 n7"));
    assert_eq!(analyze(others.chain(one_crash), "").status, Status::Clear);

    let tasks = analyze((0..8).map(|node| format!("u array FAILED 0 60 n{node}")), "");
    assert_eq!((tasks.only().pattern, tasks.only().monthly_saving.high), ("repeated-failure", Some(0.0)));
}

#[test]
fn telemetry_alone_does_not_say_how_runs_ended() {
    assert_eq!(job(&[(UTIL, "90*600")]).analyze(Lever::Failures, "").status, Status::NeedsData);
}
