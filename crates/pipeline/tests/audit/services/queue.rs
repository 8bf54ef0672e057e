//! One set of jobs on a real Slurm with one node and with two. Each record must predict the other's waits.

use std::time::Duration;

use gputhrift_capacity::Study;
use gputhrift_model::roster::WaitReason;
use gputhrift_pipeline::Audit;
use gputhrift_scenario::*;

use super::slurm::Slurm;
use super::wait_until;
use crate::capacity::{adding, removing, study};

const JOBS: usize = 28;

/// Waits for the jobs, and reads their accounting as it would be saved.
fn record(slurm: &Slurm, ids: &[String], nodes: &str) -> Audit {
    let fields = "JobID,User,Account,Partition,State,Submit,Eligible,Start,End,Timelimit,NodeList,AllocTRES,Reason";
    let accounting = || slurm.run("sacct", &["-X", "-P", "-j", &ids.join(","), "-o", fields]);
    for done in 1..=ids.len() {
        wait_until("another job has ended", || accounting().matches("COMPLETED").count() >= done);
    }
    Scenario::default().beside(&[&accounting(), &slurm.run("scontrol", &["show", "node", nodes])], flat_price(""))
}

fn submit(slurm: &Slurm, options: &str, seconds: u32) -> String {
    let script = format!("sleep {seconds}");
    slurm.run("sbatch", &options.split(' ').chain(["--parsable", "--wrap", &script]).collect::<Vec<_>>())
}

fn run_on(slurm: &Slurm, nodes: &str) -> Audit {
    slurm.run("scontrol", &["update", "PartitionName=gpu", &format!("Nodes={nodes}")]);
    let mut random = fastrand::Rng::with_seed(7);
    let job = |_| {
        std::thread::sleep(Duration::from_millis(random.u64(0..400)));
        // Slurm plans backfill by the minute, so it passes jobs only if the time limits differ by more.
        let (gpus, limit) = ([1, 1, 1, 2, 2, 4][random.usize(..6)], 5 * random.u32(1..100));
        submit(slurm, &format!("--gres=gpu:{gpus} --time={limit}"), random.u32(5..16))
    };
    record(slurm, &(0..JOBS).map(job).collect::<Vec<_>>(), nodes)
}

#[test]
#[ignore = "needs real servers"]
fn each_fleet_size_predicts_the_other_on_a_real_slurm() {
    let slurm = Slurm::with_settings("");
    let small = study(&run_on(&slurm, "gpu1"), adding("h100=4"));
    let large = study(&run_on(&slurm, "gpu[1-2]"), removing("h100=4"));
    let mean = |study: &Study| study.recorded.mean_wait_seconds.unwrap();
    let errors = [(&small, &large), (&large, &small)].map(|(from, to)| {
        let predicted = from.scenario.waits.mean_wait_seconds;
        println!("{} to {} GPUs: predicted {predicted:.1?}, measured {:.1} s", from.gpus, to.gpus, mean(to));
        assert_eq!(from.recorded.runs, JOBS);
        predicted.expected.unwrap() / mean(to) - 1.0
    });
    assert!(mean(&small) > 2.0 * mean(&large) && errors.iter().all(|error| error.abs() < 0.25), "{errors:?}");
}

#[test]
#[ignore = "needs real servers"]
fn a_real_limit_is_the_reason_for_waiting_beside_free_gpus() {
    let slurm = Slurm::with_settings("AccountingStorageEnforce=limits\n");
    slurm.run("sacctmgr", &["--immediate", "modify", "qos", "normal", "set", "GrpTRES=gres/gpu=1"]);
    wait_until("the controller has the limit", || slurm.run("scontrol", &["show", "assoc_mgr"]).contains("gres/gpu=1"));
    record(&slurm, &[(); 2].map(|()| submit(&slurm, "--gres=gpu:1", 8)), "gpu[1-2]");
    let audit = slurm.audit_until_now();
    let demand = by_tenant(&audit).demand;
    assert_eq!((demand.waits.wait_beside_free_share, demand.reasons[0].reason), (Some(1.0), WaitReason::Quota));
    let study = study(&audit, adding("h100=8"));
    assert_eq!(study.scenario.waits.mean_wait_seconds.expected, study.recorded.mean_wait_seconds);
    assert_says(&study.assumptions.concat(), &["1 for the tenant"]);
}
