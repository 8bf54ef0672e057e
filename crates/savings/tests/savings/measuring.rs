//! What passes for a measured saving, and what does not.

use gputhrift_levers::{Finding, Lever};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::time::{DAY, HOUR, Millis};
use gputhrift_pipeline::{Audit, Request};
use gputhrift_savings::measuring::{Baseline, Comparison, PaymentHistory};
use gputhrift_scenario::bills::{Focus, cluster};
use gputhrift_scenario::*;

const FIXED: Millis = START + 2 * DAY;
const PRICE: &str = "[[price]]\nrate = 1\n";
const IDLE: &str = "t,job,0";
const BUSY: &str = "u,other,90";
const FREE: &str = ",,0";
/// The GPU is not in the fleet.
const GONE: &str = "";

/// Each GPU has its node, and what it reports for two days before the fix and two days after it.
fn table(gpus: &[(&str, &str, &str)]) -> String {
    let mut table = "timestamp,node,gpu,model,tenant,workload,gpu_util\n".to_owned();
    for at in (START..FIXED + 2 * DAY).step_by(HOUR as usize / 4) {
        for (gpu, &(node, before, after)) in gpus.iter().enumerate() {
            let reading = if at < FIXED { before } else { after };
            if reading != GONE {
                table += &format!("{},{node},{gpu},H100,{reading}\n", at / 1_000);
            }
        }
    }
    table
}

fn read(files: &[&str], request: Request) -> Audit {
    Scenario::default().beside(files, request)
}

/// The baseline of the lever's first finding. A lever that finds nothing is given the idle lever's.
fn baseline(lever: Lever, files: &[&str], settings: &str) -> Baseline {
    let before = read(files, during(START, FIXED, settings));
    let findings = before.report(&[]).findings;
    let of = |lever: Lever| findings.iter().find(|finding| finding.lever == lever);
    let finding = Finding { lever, ..Finding::clone(of(lever).or(of(Lever::Idle)).unwrap()) };
    Baseline::new(&finding, &before.view(), &before.settings().lever_config(), FIXED)
}

fn compare(baseline: &Baseline, after: &Audit) -> Comparison {
    let view = after.view();
    baseline.compare(&view, &PaymentHistory::new(&view), &after.settings().lever_config(), SavingKind::Cash)
}

fn compared(lever: Lever, files: &[&str], settings: &str) -> Comparison {
    compare(&baseline(lever, files, settings), &read(files, during(START, FIXED + 2 * DAY, settings)))
}

/// The measured cash and capacity, in GPUs at 1 an hour.
fn in_gpus(comparison: &Comparison) -> [Option<f64>; 2] {
    [comparison.measured_cash, comparison.measured_capacity].map(|money| Some((money? / 73.0).round() / 10.0))
}

#[test]
fn only_a_change_of_the_same_work_frees_capacity() {
    let cases = [
        (Lever::Idle, [IDLE, FREE], Some(1.0)),
        (Lever::Idle, ["t,job,90", "t,job,90"], Some(2.0)),
        (Lever::Idle, ["t,job,N/A", "t,job,N/A"], Some(0.0)),
        (Lever::Autoscaling, ["t,job,50", FREE], Some(1.0)),
        (Lever::Autoscaling, ["t,job,50", "t,job,50"], Some(0.0)),
        (Lever::Autoscaling, [FREE, FREE], None),
        (Lever::Cooling, ["t,job,50", FREE], None),
    ];
    for (lever, after, capacity) in cases {
        let table = table(&[("n1", IDLE, after[0]), ("n1", IDLE, after[1]), ("n1", BUSY, BUSY)]);
        let comparison = compared(lever, &[&table], PRICE);
        // The node stays, so none of it is cash.
        assert_eq!(in_gpus(&comparison), [capacity.map(|_| 0.0), capacity], "{lever:?} {after:?}: {}", comparison.note);
    }
}

#[test]
fn a_higher_price_is_a_loss_only_for_a_fix_that_changes_prices() {
    let table = table(&[("n1", IDLE, "t,job,50"), ("n1", BUSY, BUSY)]);
    let settings = format!("{PRICE}[[price]]\nrate = 2\nfrom = 2026-04-03");
    assert!(compared(Lever::Spot, &[&table], &settings).measured < Some(-700.0));
    assert_eq!(in_gpus(&compared(Lever::Autoscaling, &[&table], &settings))[0], Some(0.0));
}

/// An idle job is alone on a node of two GPUs, which goes with the fix.
fn node_that_goes() -> String {
    table(&[("n1", BUSY, BUSY), ("n2", IDLE, GONE), ("n2", FREE, GONE)])
}

#[test]
fn a_node_that_goes_is_cash_unless_it_is_still_paid_for() {
    let cases = [
        (PRICE, [2.0, 0.0]),
        ("[[price]]\nrate = 1\ncommitted = true", [0.0, 1.0]),
        (
            "[[price]]\nrate = 4\n[[commitment]]\nmodel = 'H100'\ngpus = 3\nrate = 1\nfrom = 2026-01-01\nto = \
             2027-01-01",
            [0.0, 1.0],
        ),
        ("[[price]]\nowned = { purchase_price = 8760, lifetime_years = 1, pue = 1, tariff_per_kwh = 0 }", [0.0, 1.0]),
    ];
    for (settings, expected) in cases {
        assert_eq!(in_gpus(&compared(Lever::Idle, &[&node_that_goes()], settings)), expected.map(Some), "{settings}");
    }
}

#[test]
fn a_price_that_is_corrected_in_the_settings_is_no_saving() {
    let table = table(&[("n1", IDLE, FREE), ("n1", BUSY, BUSY)]);
    let baseline = baseline(Lever::Idle, &[&table], "[[price]]\nrate = 5");
    assert_eq!(in_gpus(&compare(&baseline, &read(&[&table], request(PRICE))))[0], Some(0.0));
}

#[test]
fn a_fix_that_did_nothing_gets_none_of_another_fall() {
    let table = table(&[("n1", IDLE, IDLE), ("n1", BUSY, BUSY), ("n2", FREE, GONE)]);
    let comparison = compared(Lever::Idle, &[&table], PRICE);
    assert_eq!(in_gpus(&comparison), [Some(0.0), Some(0.0)]);
    assert_near(comparison.paid.unwrap().fall, 730.0);
}

#[test]
fn less_work_is_shown_beside_the_fall_and_is_no_saving() {
    let table = table(&[("n1", IDLE, FREE), ("n1", BUSY, BUSY), ("n2", "v,ends,90", GONE)]);
    let comparison = compared(Lever::Idle, &[&table], PRICE);
    assert_eq!(in_gpus(&comparison), [Some(0.0), Some(1.0)]);
    assert_says(&comparison.note, &["less work explains all of that"]);
    let paid = comparison.paid.unwrap();
    assert_near(paid.fall, 730.0);
    assert_near(paid.explained_by_work, 730.0);
}

#[test]
fn a_job_that_ended_by_itself_is_no_saving() {
    let table = table(&[("n1", BUSY, BUSY), ("n2", ",,0", GONE)]);
    let ended = |state: &str| {
        let accounting = slurm::sacct(&["7 t 0 2880 n2 gres/gpu=1"]).replace("COMPLETED", state);
        compared(Lever::Idle, &[&table, &accounting], PRICE)
    };
    assert_eq!(in_gpus(&ended("CANCELLED by 0"))[0], Some(1.0));
    for state in ["COMPLETED", "TIMEOUT"] {
        let comparison = ended(state);
        assert_eq!(in_gpus(&comparison), [None, None], "{state}");
        assert_says(&comparison.note, &["ended by itself"]);
    }
}

#[test]
fn a_baseline_of_the_released_version_is_still_measured() {
    let table = node_that_goes();
    let mut stored = serde_json::to_value(baseline(Lever::Idle, &[&table], PRICE)).unwrap();
    let released = ["at", "predicted", "indicative", "yardstick", "workloads", "was_running", "before"];
    stored.as_object_mut().unwrap().retain(|name, _| released.contains(&name.as_str()));
    let baseline: Baseline = serde_json::from_value(stored).unwrap();
    let from = |start| compare(&baseline, &read(&[&table], during(start, FIXED + 2 * DAY, PRICE)));
    assert_eq!(in_gpus(&from(START))[0], Some(2.0));
    let later = from(FIXED - HOUR);
    assert_eq!(later.measured, None);
    assert_says(&later.note, &["Give the date of the fix again"]);
}

#[test]
fn the_nodes_lever_is_measured_by_what_is_paid() {
    for (after, cash) in [(GONE, 2.0), (FREE, 0.0)] {
        let table = table(&[("n1", BUSY, BUSY), ("n2", FREE, after), ("n2", FREE, after)]);
        let comparison = compared(Lever::Nodes, &[&table], PRICE);
        assert_eq!(in_gpus(&comparison), [Some(cash), None], "{}", comparison.note);
        assert_near(comparison.paid.unwrap().explained_by_work, 0.0);
    }
}

#[test]
fn cash_comes_from_the_hours_that_the_bill_covers() {
    let cluster = cluster(&[("n1", "i-0aaa", 0)]);
    // An instance that never joined is stopped with the fix. After the bill's end, the configured price applies.
    let billed_until = |hour: i64| {
        let bill = Focus::default().on_demand("i-0aaa", 0..hour, hour as f64, 40.0 * hour as f64);
        compared(Lever::Nodes, &[&cluster, &bill.on_demand("i-0ccc", 0..48, 48.0, 48.0 * 30.0).csv()], PRICE)
    };
    let comparison = billed_until(72);
    assert_near(comparison.measured, 30.0 * 730.0);
    assert!(comparison.paid.unwrap().from_bill);
    let too_early = billed_until(60);
    assert_eq!(too_early.measured, None);
    assert_says(&too_early.note, &["until the bill covers a day after the fix"]);
}

#[test]
fn removing_empty_nodes_is_measured_only_if_they_go() {
    let small = "t,small,90";
    let cash = |empty_after: &str, small_after: &str, settings: &str| {
        let beside = if small_after == GONE { GONE } else { FREE };
        let gpus = [
            ("n1", BUSY, BUSY),
            ("n2", FREE, empty_after),
            ("n2", FREE, empty_after),
            ("n3", small, small_after),
            ("n3", FREE, beside),
            ("n3", FREE, beside),
        ];
        let table = table(&gpus);
        let before = read(&[&table], during(START, FIXED, settings));
        let findings = before.report(&[]).findings;
        let finding = findings.iter().find(|finding| finding.pattern == "empty-nodes").unwrap();
        let baseline = Baseline::new(finding, &before.view(), &before.settings().lever_config(), FIXED);
        in_gpus(&compare(&baseline, &read(&[&table], during(START, FIXED + 2 * DAY, settings))))[0].unwrap()
    };
    assert_eq!([cash(GONE, small, PRICE), cash(GONE, GONE, PRICE)], [2.0, 2.0]);
    assert_eq!(cash(FREE, GONE, PRICE), 0.0, "another node went when its job ended");
    assert_eq!(cash(FREE, small, &format!("{PRICE}[[price]]\nrate = 0.5\nfrom = 2026-04-03")), 0.0, "a lower price");
}

#[test]
fn an_idle_fix_gets_nothing_from_an_empty_node_that_goes_on_the_same_day() {
    let table = table(&[("n1", IDLE, FREE), ("n1", BUSY, BUSY), ("n2", FREE, GONE), ("n2", FREE, GONE)]);
    assert_eq!(in_gpus(&compared(Lever::Idle, &[&table], PRICE)), [Some(0.0), Some(1.0)]);
}
