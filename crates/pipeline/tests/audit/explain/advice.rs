//! The one thing to change.

use gputhrift_levers::run_advice::{RunAdvice, Verdict};
use gputhrift_testbed::samples::MEMORY;

use super::*;

const BUSY: &str = "90*240";
const STILL: &str = "0*240";

fn advice(state: &str, nodes: &[&[&str]]) -> RunAdvice {
    audit(&Jobs::default().with(&format!("1 ada t train {state} 0 240"), nodes)).explain("1").unwrap().advice
}

#[test]
fn the_flag_asks_for_the_gpus_that_worked_on_each_node() {
    let cases: [(&[&[&str]], &str); 4] = [
        (&[&[BUSY, STILL, STILL, STILL]], "--gres=gpu:1"),
        (&[&[BUSY, BUSY, STILL], &[BUSY, BUSY, STILL]], "--gres=gpu:2"),
        (&[&[BUSY, BUSY], &[STILL, STILL]], "--nodes=1 --gres=gpu:2"),
        (&[&[BUSY, BUSY], &[BUSY, STILL]], "--gpus=3"),
    ];
    for (nodes, flag) in cases {
        assert_eq!(advice("COMPLETED", nodes).flag.as_deref(), Some(flag));
    }
    let pod = Scenario::default().held(0, "a", &[(UTIL, BUSY)]).held(1, "a", &[(UTIL, STILL), (MEMORY, "30720*240")]);
    let advice = pod.audit(flat_price("")).explain("a/job").unwrap().advice;
    assert_eq!(advice.flag.as_deref(), Some("nvidia.com/gpu: 1"));
    assert_says(&advice.evidence, &["1 of the run's 2 GPUs", "30 GiB"]);
}

#[test]
fn a_gpu_that_worked_once_or_was_not_measured_is_never_called_unused() {
    for other in ["0*100 90*2 0*138", "0*100 -*140", "5*240"] {
        let advice = advice("COMPLETED", &[&[BUSY, other]]);
        assert_eq!(advice.flag, None, "{other}: {advice:?}");
    }
}

#[test]
fn a_job_that_outlasts_its_work_gets_a_shorter_limit() {
    let ended = advice("TIMEOUT", &[&["90*60 0*180"]]);
    assert_eq!(ended.flag.as_deref(), Some("--time=01:30:00"));
    assert_says(&ended.evidence, &["ended after 1 h", "3 h more"]);
    // The first may only be pausing, and the second may have needed that time on its CPUs.
    assert_eq!(["RUNNING", "COMPLETED"].map(|state| advice(state, &[&["90*60 0*180"]]).flag), [None, None]);
}

#[test]
fn without_evidence_for_a_value_there_is_no_flag() {
    let cases = [
        ("COMPLETED", BUSY, Verdict::Nothing, "nothing to change"),
        ("FAILED", BUSY, Verdict::Nothing, "its own log"),
        ("TIMEOUT", BUSY, Verdict::Change, "Raise the time limit"),
        ("OUT_OF_MEMORY", BUSY, Verdict::Change, "64 GiB"),
        ("COMPLETED", STILL, Verdict::Change, "without a GPU"),
        ("COMPLETED", "8*240", Verdict::Change, "light work"),
        ("COMPLETED", "90*60 0*120 90*60", Verdict::Change, "Split the run"),
        ("COMPLETED", "90*60 -*179 90", Verdict::Unknown, "no telemetry"),
    ];
    for (state, script, verdict, phrase) in cases {
        let advice = advice(state, &[&[script]]);
        assert_eq!((advice.verdict, &advice.flag), (verdict, &None), "{state} {script}: {advice:?}");
        assert_says(&format!("{} {}", advice.summary, advice.evidence), &[phrase]);
    }
    let short = Jobs::default().with("1 ada t train COMPLETED 0 10", &[&["90*10", "0*10"]]);
    assert_eq!(audit(&short).explain("1").unwrap().advice.verdict, Verdict::Unknown);
    let hung = [(UTIL, "90*60 100*60"), (DRAM, "0.4*60 0*60"), (POWER, "500*60 150*60")];
    let hung = Scenario::default().held(0, "a", &hung).audit(flat_price("")).explain("a/job").unwrap();
    assert_says(&hung.advice.summary, &["timeout on the NCCL"]);
}
