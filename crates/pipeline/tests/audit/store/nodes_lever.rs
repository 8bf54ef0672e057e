//! The nodes lever finds the same in a store as in files, and under any filter.

use gputhrift_ledger::Filter;
use gputhrift_levers::Lever;
use gputhrift_scenario::bills::{Focus, cluster};
use gputhrift_scenario::kubernetes::{list, node, pod, with};
use gputhrift_scenario::site::found;
use gputhrift_testbed::on_both_databases;
use serde_json::json;

use super::*;

on_both_databases!(what_keeps_a_node_alive_is_stored);

/// `n1` is full. A pod without GPUs keeps `n2`, an annotation keeps `n3`, and `n4` and `n5` are empty.
fn five_nodes() -> String {
    let named = |name: &str| {
        let node = node(json!({ "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3" }), json!({ "nvidia.com/gpu": 8 }));
        with(node, "metadata name", name.into())
    };
    let protected = |object| with(object, "metadata annotations", json!({ "karpenter.sh/do-not-disrupt": "true" }));
    let shell = protected(with(pod("b", json!({ "cpu": 1 })), "spec nodeName", "n2".into()));
    let train = pod("a", json!({ "nvidia.com/gpu": 8 }));
    list(&[named("n1"), named("n2"), protected(named("n3")), named("n4"), named("n5"), train, shell])
}

fn what_keeps_a_node_alive_is_stored(databases: &Databases) {
    let listing = five_nodes();
    let files = || inputs(&[("cluster.json", listing.as_bytes())]);
    let kept = Kept::new(databases);
    kept.sync(&files(), &first_hours(24, "")).unwrap();
    let stored = kept.report(first_hours(24, ""));
    let from_files = by_tenant(&run(&[("cluster.json", listing.as_bytes())], first_hours(24, "")).unwrap());
    assert_eq!(found(&stored, Lever::Nodes), found(&from_files, Lever::Nodes));
    let held = found(&stored, Lever::Nodes).into_iter().find(|finding| finding.pattern == "held-nodes").unwrap();
    assert_says(&held.text().evidence.join(" "), &["b/job, which holds no GPU, has the annotation", "n3 stayed"]);
}

#[test]
fn a_filter_shows_the_finding_about_its_node_at_its_full_worth_and_a_tenant_sees_none() {
    let listing = five_nodes();
    let cash = |filter: Filter| -> Vec<f64> {
        let audit = run(&[("cluster.json", listing.as_bytes())], Request { filter, ..first_hours(24, "") }).unwrap();
        let report = by_tenant(&audit);
        found(&report, Lever::Nodes)
            .iter()
            .map(|finding| (finding.monthly_cash.expected.unwrap() / 730.0).round())
            .collect()
    };
    assert_eq!(cash(Filter::default()), [16.0, 0.0]);
    assert_eq!(cash(Filter { nodes: vec!["n4".to_owned()], ..Filter::default() }), [16.0]);
    assert!(cash(Filter { tenants: vec!["a".to_owned()], ..Filter::default() }).is_empty());
}

#[test]
fn an_instance_that_never_joined_is_cash_and_a_boot_is_not() {
    let listing = cluster(&[("n1", "i-1", 20)]);
    let analyze = |bill: Focus| {
        let bill = bill.csv();
        let files = [("cluster.json", listing.as_bytes()), ("bill.csv", bill.as_bytes())];
        by_tenant(&run(&files, during(START, START + DAY, "")).unwrap())
    };
    let joined = Focus::default().on_demand("i-1", 0..24, 24.0, 960.0);
    assert!(found(&analyze(joined.clone()), Lever::Nodes).is_empty());
    let report = analyze(joined.on_demand("i-2", 0..24, 24.0, 480.0));
    let [finding] = found(&report, Lever::Nodes)[..] else { panic!("{:?}", report.findings) };
    assert_eq!((finding.pattern, finding.monthly_cash.low), ("billed-outside", Some(0.0)));
    assert_near(finding.monthly_cash.expected, 20.0 * 730.0);
}
