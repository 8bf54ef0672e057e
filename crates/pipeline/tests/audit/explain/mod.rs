//! One job, as its owner sees it.

mod advice;
mod names;
mod notices;

use gputhrift_model::time::{HOUR, MINUTE};
use gputhrift_pipeline::{Audit, Inputs, Request};
use gputhrift_report::Format;
use gputhrift_scenario::*;
use gputhrift_testbed::jobs::Jobs;

fn inputs_of(jobs: &Jobs) -> Inputs {
    inputs(&jobs.files().map(|(name, text)| (name, text.as_bytes())))
}

fn audit(jobs: &Jobs) -> Audit {
    let request = Request { now: START + 10 * HOUR, ..flat_price("") };
    Audit::run(&inputs_of(jobs), request, &gputhrift_sources::Silent).unwrap()
}

#[test]
fn it_gives_the_name_the_outcome_the_wait_the_cost_and_each_gpus_readings() {
    let jobs = Jobs::default().with("5 ada vision train FAILED 0 120", &[&["90*60 30*60", "0*120"]]);
    let explanation = audit(&jobs).explain("5").unwrap();
    let [run] = &explanation.run_details[..] else { panic!("{:?}", explanation.run_details) };
    assert_eq!((run.name.as_deref(), run.wait_seconds, run.cost), (Some("train"), Some(1_800.0), Some(4.0)));

    let [busy, unused] = [0, 1].map(|gpu| &explanation.devices[gpu].measured);
    let activity: Vec<_> = busy.readings.iter().map(|reading| reading.activity.unwrap()).collect();
    assert_eq!(activity, [[0.9; 12], [0.3; 12]].concat());
    assert_eq!(busy.readings[12].at, START + 60 * MINUTE);
    assert_eq!([busy.activity, busy.sm_activity, unused.activity], [Some(0.6), Some(0.6), Some(0.0)]);
    assert_eq!([busy.memory_peak_mib, busy.memory_total_mib], [Some(40_960.0), Some(81_920.0)]);
    assert_says(
        &explanation.render(Format::Text { width: 200 }),
        &["train (job 5)", "Failed, with exit code 1", "30 min", "40.0 of 80.0 GiB", "--gres=gpu:1"],
    );
}

#[test]
fn a_gap_and_a_missing_signal_are_unknown_and_not_zero() {
    let audit = Scenario::default().held(0, "a", &[(UTIL, "90*30 -*30 90*30")]).audit(flat_price(""));
    let explanation = audit.explain("a/job").unwrap();
    let device = &explanation.devices[0].measured;
    let activity: Vec<_> = device.readings.iter().map(|reading| reading.activity).collect();
    assert_eq!(activity, [[Some(0.9); 6], [None; 6], [Some(0.9); 6]].concat());
    assert_eq!([device.sm_activity, device.memory_peak_mib, explanation.run_details[0].wait_seconds], [None; 3]);
}
