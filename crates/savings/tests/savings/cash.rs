//! Which savings are cash, and which stay capacity. Every node has four GPUs at 1 an hour, and the data has ten hours.

use gputhrift_ledger::{Dimension, Filter};
use gputhrift_levers::{Finding, Lever};
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_report::Report;
use gputhrift_savings::tracking::FindingId;
use gputhrift_scenario::kubernetes::list;
use gputhrift_scenario::*;
use serde_json::{Value, json};

const BUSY: &str = "95*600";
const IDLE: &str = "0*600";
/// The idle lever waits for 90 minutes, and the autoscaler for 10 more.
const RECLAIMED_HOURS: f64 = 8.5;
const REMOVED_HOURS: f64 = RECLAIMED_HOURS - 1.0 / 6.0;

/// Each GPU of a node is given as its `tenant/pod`, or as an empty name if it is free, and its activity.
fn fleet(nodes: &[[(&str, &str); 4]]) -> Scenario {
    let mut scenario = Scenario::default();
    for (node, gpus) in nodes.iter().enumerate() {
        for (gpu, (name, script)) in (0..).zip(gpus) {
            let owner = name.split_once('/').map(|(tenant, pod)| format!("namespace={tenant} pod={pod}"));
            let labels = format!("Hostname=n{node} UUID=GPU-{node}-{gpu} {}", owner.unwrap_or_default());
            scenario = scenario.gpu(gpu, &labels, &[(UTIL, script)]);
        }
    }
    scenario
}

const FREE: (&str, &str) = ("", IDLE);
const TRAIN: (&str, &str) = ("a/train", BUSY);
const NOTEBOOK: (&str, &str) = ("b/notebook", IDLE);
const FULL: [(&str, &str); 4] = [("a/full", BUSY); 4];

/// The low, expected and high figures in the window, rounded to cents.
fn in_window(estimate: Estimate) -> [f64; 3] {
    [estimate.low, estimate.expected, estimate.high].map(|money| (money.unwrap_or(0.0) / 73.0 * 100.0).round() / 100.0)
}

#[track_caller]
fn assert_expected(estimate: Estimate, in_the_window: f64) {
    assert_near(estimate.expected.unwrap_or(0.0), in_the_window * 73.0);
}

#[track_caller]
fn about<'a>(report: &'a Report, subject: &str) -> &'a Finding {
    report.findings.iter().find(|finding| finding.subject == subject).unwrap()
}

#[test]
fn an_idle_gpu_on_a_node_that_stays_is_capacity() {
    let scenario = fleet(&[[TRAIN, TRAIN, TRAIN, NOTEBOOK]]);
    let report = scenario.report();
    assert_eq!((in_window(report.savings.cash), in_window(report.savings.capacity)), ([0.0; 3], [8.5, 8.5, 10.0]));
    let finding = about(&report, "b/notebook");
    assert_eq!(finding.kind, SavingKind::Capacity);
    assert_says(&finding.text().formula, &["capacity and not cash"]);

    let singly = by_tenant(&scenario.audit(billed_singly("")));
    assert_eq!((in_window(singly.savings.cash), in_window(singly.savings.capacity)), ([8.5, 8.5, 10.0], [0.0; 3]));
    assert_eq!(FindingId::of(&about(&singly, "b/notebook").key), FindingId::of(&finding.key));
}

#[test]
fn the_cash_goes_to_the_finding_that_empties_a_node() {
    let report = fleet(&[[TRAIN, TRAIN, TRAIN, ("c/beside", IDLE)], [NOTEBOOK, FREE, FREE, FREE]]).report();
    let (last, beside) = (about(&report, "b/notebook"), about(&report, "c/beside"));
    assert_eq!((last.kind, beside.kind), (SavingKind::Cash, SavingKind::Capacity));
    assert_expected(last.monthly_saving, 4.0 * REMOVED_HOURS);
    assert_expected(beside.monthly_saving, RECLAIMED_HOURS);
    assert_expected(report.savings.cash, 4.0 * REMOVED_HOURS);
}

#[test]
fn a_node_is_not_saved_both_by_packing_and_by_reclaiming() {
    // The high case moves the notebook, and the expected case stops it.
    let report = fleet(&[[TRAIN, TRAIN, TRAIN, FREE], [NOTEBOOK, FREE, FREE, FREE]]).report();
    assert_expected(report.savings.cash, 4.0 * REMOVED_HOURS);
    assert!(in_window(report.savings.cash)[2] <= 40.0, "{:?}", report.savings);
}

#[test]
fn a_filter_changes_neither_the_cash_nor_the_kind() {
    let audit = fleet(&[FULL, [NOTEBOOK, ("c/other", IDLE), FREE, FREE]]).audit(flat_price(""));
    let filter = Filter { tenants: vec!["b".to_owned()], ..Filter::default() };
    let filtered = audit.report_of(&audit.view_through(&filter), &[Dimension::Tenant]);
    assert_expected(filtered.savings.cash, 2.0 * REMOVED_HOURS);

    let whole = fleet(&[FULL, [NOTEBOOK, ("c/other", IDLE), FREE, FREE]]).report();
    let explained = audit.explain("b/notebook").unwrap();
    for finding in [about(&filtered, "b/notebook"), &explained.findings[0]] {
        assert_eq!(finding, about(&whole, "b/notebook"));
    }
}

#[test]
fn a_commitment_is_paid_whether_or_not_the_node_goes() {
    let saved = |committed: u32| {
        let settings = format!(
            "price = [{{ rate = 1 }}]
            commitment = [{{ model = 'H100', gpus = {committed}, rate = 0.5, from = 2026-01-01, to = 2027-01-01 }}]"
        );
        let report = by_tenant(&fleet(&[FULL, [NOTEBOOK, FREE, FREE, FREE]]).audit(request(&settings)));
        report.findings.iter().filter(|one| one.lever == Lever::Idle).map(|one| one.monthly_cash).reduce(Estimate::plus)
    };
    assert_expected(saved(8).unwrap(), 0.0);
    // Two GPUs are on demand in each of the last eight hours. The node's 20 minutes before those are all beyond the
    // commitment, which is counted by the hour.
    assert_expected(saved(6).unwrap(), 2.0 * 8.0 + 4.0 / 3.0);
    assert_expected(saved(4).unwrap(), 4.0 * REMOVED_HOURS);
}

#[test]
fn waste_that_happened_once_saves_its_node_once() {
    let once = ("b/notebook", "0*300");
    let scenario = fleet(&[FULL, [once, ("", "0*300"), ("", "0*300"), ("", "0*300")]]);
    let report = scenario.report();
    let finding = about(&report, "b/notebook");
    assert!(finding.one_off);
    assert_near(finding.monthly_cash.expected, 4.0 * (REMOVED_HOURS - 5.0));
}

/// Replicas of a Deployment with one GPU each, on the nodes n0 and n1, which have 16 CPUs.
fn replicas(cpus: u32) -> String {
    let mut items: Vec<Value> = Vec::new();
    for (node, name) in [("n0", "web-0"), ("n1", "web-1")] {
        let offered = json!({ "cpu": "16", "nvidia.com/gpu": "4" });
        let metadata = json!({ "name": node, "creationTimestamp": "2026-03-01T00:00:00Z" });
        items.push(
            json!({ "kind": "Node", "metadata": metadata, "status": { "capacity": offered, "allocatable": offered } }),
        );
        let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true });
        let requests = json!({ "cpu": cpus.to_string(), "nvidia.com/gpu": "1" });
        items.push(json!({
            "kind": "Pod",
            "metadata": { "name": name, "namespace": "a", "ownerReferences": [owner] },
            "spec": { "nodeName": node, "containers": [{ "resources": { "requests": requests, "limits": requests } }] },
            "status": { "phase": "Running", "startTime": "2026-04-01T00:00:00Z" },
        }));
    }
    list(&items)
}

/// The cash that the unchanged work allows, for each case.
fn by_packing(audit: &gputhrift_pipeline::Audit) -> [f64; 3] {
    let fleet = gputhrift_levers::replay_fleet(&audit.view(), &audit.settings().lever_config());
    [0, 1, 2].map(|case| fleet.nodes.iter().map(|node| node.cash.unwrap()[case]).sum::<f64>().round())
}

#[test]
fn only_replicas_of_a_known_controller_are_expected_to_move() {
    let scenario = fleet(&[[("a/web-0", BUSY), FREE, FREE, FREE], [("a/web-1", BUSY), FREE, FREE, FREE]]);
    let cash = |files: &[&str]| by_packing(&scenario.beside(files, first_hours(10, "")));
    assert_eq!(cash(&[]), [0.0, 0.0, 40.0]);
    assert_eq!(cash(&[&replicas(8)]), [0.0, 40.0, 40.0]);
    // Only the high case assumes smaller requests.
    assert_eq!(cash(&[&replicas(9)]), [0.0, 0.0, 40.0]);
}

#[test]
fn work_is_not_moved_to_another_gpu_model() {
    let scenario = fleet(&[[TRAIN, FREE, FREE, FREE]]).gpu(
        0,
        "Hostname=n9 UUID=GPU-9 modelName=L40S namespace=a pod=other",
        &[(UTIL, BUSY)],
    );
    assert_eq!(by_packing(&scenario.audit(flat_price(""))), [0.0; 3]);
}

/// Nodes of one GPU that each run one job for an hour, and are there for some minutes before and after it.
fn autoscaled(boot: usize, delay: usize) -> Scenario {
    let mut scenario = fleet(&[FULL]);
    for node in 1..=4 {
        let labels = format!("Hostname=a{node} UUID=GPU-a{node} modelName=L40S");
        let start = node * 100;
        let job = format!("-*{start} 95*60");
        let around = format!("-*{} 0*{boot} -*60 0*{delay}", start - boot);
        scenario = scenario.gpu(0, &format!("{labels} namespace=a pod=job-{node}"), &[(UTIL, &job)]);
        scenario = scenario.gpu(0, &labels, &[(UTIL, &around)]);
    }
    scenario
}

#[test]
fn an_autoscalers_usual_boot_time_and_delay_are_no_saving() {
    for (boot, delay) in [(2, 1), (8, 10), (25, 30)] {
        assert_eq!(by_packing(&autoscaled(boot, delay).audit(flat_price("")))[..2], [0.0; 2], "{boot} {delay}");
    }
    // Each of the four nodes stays for 60 minutes longer than the usual delay.
    assert_eq!(by_packing(&autoscaled(5, 70).audit(flat_price("")))[0], 4.0);
}

#[test]
fn spot_saves_cash_only_if_the_work_leaves_a_node_empty() {
    let settings = "spot = { discount = 0.5, preemptions_per_day = 0.1 }
        workload = [{ name = 'sweep', class = 'batch', checkpoint_minutes = 10 }]";
    let spot = |neighbor| {
        let report = by_tenant(&fleet(&[[("b/sweep", BUSY), neighbor, FREE, FREE]]).audit(flat_price(settings)));
        let finding = report.findings.into_iter().find(|finding| finding.lever == Lever::Spot).unwrap();
        in_window(finding.monthly_cash)[1].round()
    };
    assert_eq!([spot(FREE), spot(TRAIN)], [5.0, 0.0]);
}

#[test]
fn only_the_work_beyond_a_commitment_is_moved_to_spot() {
    let spot = |committed: u32| {
        let settings = format!(
            "price = [{{ rate = 4 }}]
            commitment = [{{ model = 'H100', gpus = {committed}, rate = 2, from = 2026-01-01, to = 2027-01-01 }}]
            spot = {{ discount = 0.5, preemptions_per_day = 0.001 }}
            workload = [{{ class = 'batch', checkpoint_minutes = 10 }}]"
        );
        let nodes = ["b/one", "b/two", "b/three", "b/four"].map(|name| [(name, BUSY); 4]);
        let report = by_tenant(&fleet(&nodes).audit(request(&settings)));
        let finding = report.findings.into_iter().find(|finding| finding.lever == Lever::Spot).unwrap();
        (in_window(finding.monthly_cash)[1].round(), finding.text().fix.clone())
    };
    // A node of four GPUs that is on demand for ten hours costs 160, and half of that on spot.
    for (committed, cash, advice) in [
        (8, 160.0, "only about 50%"),
        (12, 80.0, "only about 25%"),
        (14, 0.0, "only if other work needs"),
        (16, 0.0, "only if other work needs"),
    ] {
        let (found, fix) = spot(committed);
        assert_eq!(found, cash, "{committed}");
        assert_says(&fix, &[advice]);
    }
}

#[test]
fn a_fix_says_when_its_cash_also_needs_packing() {
    let half = |name| [(name, BUSY), (name, BUSY), NOTEBOOK, NOTEBOOK];
    let mut nodes = [half("a/web-0"), half("a/web-1")];
    (nodes[1][2], nodes[1][3]) = (("b/other", IDLE), ("b/other", IDLE));
    let listing = replicas(4).replace(r#""nvidia.com/gpu":"1""#, r#""nvidia.com/gpu":"2""#);
    let report = by_tenant(&fleet(&nodes).beside(&[&listing], first_hours(10, "")));
    assert_says(&about(&report, "b/notebook").text().fix, &["Then pack the remaining work", "100% of the cash"]);
    assert!(!about(&fleet(&[FULL, [NOTEBOOK, FREE, FREE, FREE]]).report(), "b/notebook").text().fix.contains("pack"));
}

#[test]
fn the_high_estimate_leaves_the_nodes_that_the_gpus_need() {
    let scenario = fleet(&[[("a/web-0", BUSY), FREE, FREE, FREE], [("a/web-1", BUSY), FREE, FREE, FREE]]);
    let report = by_tenant(&scenario.beside(&[&replicas(4)], first_hours(10, "")));
    assert_eq!(in_window(report.savings.cash), [0.0, 40.0, 40.0]);
}

#[test]
fn a_listing_does_not_show_that_a_node_was_empty_before_its_pods_began() {
    let late = replicas(16).replace("2026-04-01T00:00:00Z", "2026-04-01T08:00:00Z");
    assert_eq!(by_packing(&Scenario::default().beside(&[&late], first_hours(10, "")))[..2], [0.0; 2]);
}

#[test]
fn a_job_on_several_nodes_keeps_them() {
    let nodes: String = (1..=4).map(|number| slurm::node(&format!("n{number}"), "gpu:8") + "\n").collect();
    let cash =
        |jobs: &[&str]| by_packing(&Scenario::default().beside(&[&nodes, &slurm::sacct(jobs)], first_hours(10, "")));
    assert_eq!(cash(&["1 a 0 600 n[1-4] gres/gpu=8,node=4"]), [0.0; 3]);
    let separate = [1, 2, 3, 4].map(|number| format!("{number} a 0 600 n{number} gres/gpu=2"));
    assert_eq!(cash(&separate.each_ref().map(String::as_str))[2], 240.0);
}

/// The replay packs the second job onto the first job's node, which nobody held at that time.
#[test]
fn a_finding_gets_no_cash_for_a_time_in_which_its_node_was_already_empty() {
    use gputhrift_testbed::samples::{node, runs};

    let first = (0..6).map(|hour| format!("u first FAILED {} {} n1", hour * 60, hour * 60 + 59));
    let second = (3..20).map(|run| format!("v second FAILED {} {} n2", run * 120, run * 120 + 119));
    let nodes = ["n1", "n2", "n3"].map(|name| node(name, "gpu:h100:8")).concat();
    let report = by_tenant(&Scenario::default().beside(&[&runs(first.chain(second)), &nodes], first_hours(40, "")));
    let findings = site::found(&report, Lever::Failures);
    assert_eq!(findings.len(), 2);
    for finding in findings {
        let cash_per_hour = finding.monthly_cash.expected.unwrap() / finding.monthly_gpu_hours.expected.unwrap();
        assert!((cash_per_hour - 1.0).abs() < 0.1, "{finding:?}");
    }
}
