use gputhrift_model::finding::SavingKind;

use crate::testing::*;
use crate::{Lever, Status};

const XID: &str = "DEV_XID_ERRORS";
const ECC: &str = "DEV_ECC_DBE_VOL_TOTAL";

fn busy(signals: &[(&str, &str)]) -> LeverResult {
    job(&[&[(UTIL, "100*600")], signals].concat()).analyze(Lever::Efficiency, "")
}

#[test]
fn thin_work_has_a_saving_only_if_it_fits_a_slice() {
    let with_memory = |mib: &str| busy(&[(SM, "0.1*600"), (DRAM, "0.05*600"), (MEMORY, &format!("{mib}*600"))]);
    let small = with_memory("6000");
    assert_eq!((small.only().pattern, small.only().kind), ("thin-kernels", SavingKind::Capacity));
    assert!(small.only().text().fix.contains("1g.10gb") && small.saving() > Some(0.7 * 730.0), "{small:?}");

    let large = with_memory("70000");
    assert_eq!(large.saving(), Some(0.0));
    assert_near(large.only().observed_cost, 9.0);
}

#[test]
fn work_that_uses_the_memory_bandwidth_is_not_thin() {
    assert_eq!(busy(&[(SM, "0.2*600"), (DRAM, "0.7*600")]).status, Status::Clear);
    assert_eq!(busy(&[]).status, Status::NeedsData);
}

#[test]
fn the_share_of_peak_flops_follows_the_clock() {
    let result = busy(&[(SM, "0.8*600"), (TENSOR, "0.6*600"), (CLOCK, "1485*600")]);
    assert_near(result.figure("peak_flops_share"), 0.6 * 1_485.0 / 1_980.0);
}

#[test]
fn only_a_new_hardware_error_is_a_fault() {
    for (signal, is_a_fault) in [
        ((XID, "0*300 79*300"), true),
        ((XID, "-*330 48*270"), true),
        ((ECC, "2*300 3*300"), true),
        ((XID, "79*600"), false),
        ((XID, "0*300 13*300"), false),
        ((ECC, "2*600"), false),
    ] {
        let wanted = if is_a_fault { &["faulty-gpu"][..] } else { &[] };
        assert_eq!(busy(&[signal]).patterns(), wanted, "{signal:?}");
    }
}

#[test]
fn a_fault_is_found_when_it_stops_the_work() {
    let result = job(&[(UTIL, "0*600"), (XID, "0*60 79*540")]).analyze(Lever::Efficiency, "");
    assert_eq!((result.status, result.patterns()), (Status::Findings, vec!["faulty-gpu"]));
}

#[test]
fn one_hot_gpu_slows_the_pods_of_its_whole_job() {
    let pod = |fleet: Fleet, rank: u32| {
        let (clock, celsius) = if rank == 2 { ("990*600", "90*600") } else { ("1980*600", "60*600") };
        let signals = [(UTIL, "100*600"), (CLOCK, clock), ("DEV_GPU_TEMP", celsius)];
        fleet.gpu(rank, &format!("namespace=t pod=train-{rank} Hostname=n{rank}"), &signals)
    };
    let settings = "workload = [{ name = 'train-*', service = 'train', class = 'training' }]";
    let result = (0..4).fold(Fleet::default(), pod).analyze(Lever::Efficiency, settings);
    assert_eq!((result.only().pattern, result.only().subject.as_str()), ("throttled-gpu", "n2"));
    // Half of the clock is lost on four GPUs, and half of the time depends on it.
    assert_near(result.saving(), 4.0 * 730.0 * 0.25);
}

#[test]
fn pods_that_may_be_ranks_are_not_sent_to_mig() {
    let pod = |fleet: Fleet, rank: u32| {
        let signals = [(UTIL, "100*600"), (SM, "0.1*600"), (DRAM, "0.05*600"), (MEMORY, "6000*600")];
        fleet.gpu(rank, &format!("namespace=t pod=job-{rank}"), &signals)
    };
    let with = |class: &str| {
        let settings = format!("[[workload]]\nname = 'job-*'\nservice = 'job'\n{class}");
        (0..4).fold(Fleet::default(), pod).analyze(Lever::Efficiency, &settings)
    };
    let unknown = with("");
    assert!(unknown.saving() == Some(0.0) && unknown.needs.concat().contains("`class`"), "{unknown:?}");
    assert!(with("class = 'batch'").saving() > Some(0.0));
}
