//! The waits in the report.

use gputhrift_capacity::{Demand, NamedWaits};
use gputhrift_ledger::{AccessScope, Filter};
use gputhrift_model::roster::WaitReason;
use gputhrift_pipeline::{Inputs, sync};
use gputhrift_scenario::kubernetes::{list, node, pod, with};
use gputhrift_sources::Silent;
use gputhrift_store::Location;
use gputhrift_testbed::Databases;
use serde_json::json;

use super::*;

fn reasons(demand: &Demand) -> Vec<(WaitReason, f64)> {
    demand.reasons.iter().map(|one| (one.reason, one.share)).collect()
}

fn means(rows: &[NamedWaits]) -> Vec<(&str, Option<f64>)> {
    rows.iter().map(|row| (row.name.as_str(), row.waits.mean_wait_seconds.map(|seconds| seconds / 60.0))).collect()
}

#[test]
fn waits_are_summed_by_size_tenant_and_day() {
    let jobs = ["a 0 0 1500 n1 4", "a 0 0 1500 n2 4", "b 1380 1500 1560 n1 8", "c 1400 1480 1500 n1 1 gpu QOSGrpGRES"];
    let audit = audit(&jobs, &["n1", "n2"], "");
    let demand = by_tenant(&audit).demand;
    assert_eq!(
        means(&demand.by_size),
        [("1 GPU", Some(80.0)), ("2 to 4 GPUs", Some(0.0)), ("5 to 8 GPUs", Some(120.0))]
    );
    assert_eq!(means(&demand.by_tenant), [("b", Some(120.0)), ("c", Some(80.0)), ("a", Some(0.0))]);
    assert_near(demand.waits.median_wait_seconds, 2_400.0);
    assert_near(demand.waits.p95_wait_seconds, 6_840.0);
    assert_eq!(demand.by_day.len(), 2);
    demand.by_day.iter().for_each(|day| assert_near(day.pending_gpu_hours, 8.0 + 40.0 / 60.0));
    // For its last 20 minutes, only 7 GPUs were free beside the large job.
    assert_eq!(reasons(&demand), [(WaitReason::Fragmentation, 0.5), (WaitReason::Quota, 0.4)]);

    let own = Filter::default().confined(AccessScope { tenants: vec!["c".to_owned()], user: None });
    let demand = audit.report_of(&audit.view_through(&own), &[]).demand;
    assert_eq!((means(&demand.by_tenant), reasons(&demand)), (vec![("c", Some(80.0))], vec![(WaitReason::Quota, 1.0)]));
}

#[test]
fn without_a_list_of_nodes_it_is_unknown_what_was_free() {
    let demand = by_tenant(&Scenario::default().beside(&[&samples::queue(FOUR_IN_A_ROW)], flat_price(""))).demand;
    assert_eq!((demand.waits.mean_wait_seconds, demand.waits.wait_beside_free_share), (Some(5_400.0), None));
}

#[test]
fn pods_wait_from_their_creation_and_one_may_fit_no_node() {
    let gpus = |number: u32| json!({ "nvidia.com/gpu": number });
    let nodes = ["n1", "n2"].map(|name| with(node(json!({}), gpus(4)), "metadata name", json!(name)));
    let created = |pod| with(pod, "metadata creationTimestamp", json!("2026-04-01T00:00:00Z"));
    let late = with(created(pod("late", gpus(1))), "status startTime", json!("2026-04-01T00:30:00Z"));
    let large =
        with(with(created(pod("large", gpus(6))), "spec nodeName", json!("")), "status", json!({ "phase": "Pending" }));
    let listing = list(&[&nodes[..], &[late, large]].concat());
    let demand = by_tenant(&Scenario::default().beside(&[&listing], first_hours(2, ""))).demand;
    assert_eq!(means(&demand.by_tenant), [("large", None), ("late", Some(30.0))]);
    assert_eq!((demand.waits.not_started, demand.waits.pending_gpu_hours), (1, 12.5));
    assert_eq!(reasons(&demand), [(WaitReason::FitsNoNode, 0.8), (WaitReason::NotRecorded, 0.2)]);
    assert!(matches!(&demand.fits_no_node[..], [name] if name.starts_with("large/")));
}

#[test]
fn a_store_keeps_the_waits_and_their_reasons() {
    let array =
        "9_[1-4]|b|b|PENDING|2026-04-01T12:00:00|Unknown|Unknown|60|None assigned|gres/gpu:h100=2|gpu|QOSGrpGRES\n";
    let jobs = samples::queue(["a 0 0 2880 n1 4", "c 60 1500 1560 n1 1 gpu QOSMaxGRESPerUser"]) + array;
    let files = inputs(&[("sacct.txt", jobs.as_bytes()), ("nodes.txt", nodes(["n1"]).as_bytes())]);
    let databases = Databases::sqlite();
    let location = Location::parse(&databases.fresh()).unwrap();
    sync::sync(&files, &flat_price(""), &location, &Silent).unwrap();
    let [direct, stored] = [files, Inputs { store: Some(location), ..Inputs::default() }]
        .map(|inputs| by_tenant(&Audit::run(&inputs, flat_price(""), &Silent).unwrap()).demand);
    assert_eq!(reasons(&direct), [(WaitReason::Quota, 6.0 / 7.0), (WaitReason::UserLimit, 1.0 / 7.0)]);
    assert_eq!(json!(direct), json!(stored));
}
