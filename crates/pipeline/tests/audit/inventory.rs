//! A node that costs money is in the report, or a warning and `doctor` say why not.

use gputhrift_model::warning::Code;
use gputhrift_pipeline::doctor;
use gputhrift_report::Format;
use gputhrift_scenario::kubernetes::{list, node, state_metrics, with};
use gputhrift_scenario::*;
use gputhrift_sources::Silent;
use serde_json::{Value, json};

fn advice_for(node: Value) -> String {
    let listing = list(&[node]);
    let inputs = inputs(&[("cluster.json", listing.as_bytes())]);
    doctor::examine(&inputs, first_hours(1, ""), &Silent).unwrap().render(Format::Json)
}

#[test]
fn the_default_window_spans_the_scraped_nodes_and_not_only_their_pods() {
    let all = state_metrics();
    let only_nodes: String = all.split_inclusive('\n').filter(|line| line.starts_with("kube_node_")).collect();
    for text in [all, only_nodes] {
        let report = by_tenant(&run(&[("series.txt", text.as_bytes())], request("")).unwrap());
        assert_near(report.fleet.totals.gpu_hours.capacity, 6.0);
    }
}

#[test]
fn a_node_whose_gpus_nobody_counts_gets_a_warning() {
    let warns = |capacity| {
        let listing = list(&[node(json!({ "cloud.google.com/gke-accelerator": "nvidia-l4" }), capacity)]);
        let audit = run(&[("cluster.json", listing.as_bytes())], first_hours(1, "")).unwrap();
        codes(&by_tenant(&audit)).contains(&Code::Uncounted)
    };
    assert!(warns(json!({ "cpu": 8 })));
    assert!(!warns(json!({ "cpu": 8, "nvidia.com/gpu": 1 })));
}

#[test]
fn doctor_names_nodes_that_offer_no_gpu_or_do_not_count_them() {
    let counted = node(json!({ "nvidia.com/gpu.count": "2" }), json!({ "nvidia.com/gpu": 2 }));
    let healthy = advice_for(counted.clone());
    assert!(!healthy.contains("Offered GPUs") && !healthy.contains("Number of GPUs"), "{healthy}");
    let closed = with(counted, "status allocatable", json!({ "nvidia.com/gpu": 0 }));
    assert_says(&advice_for(closed), &["The GPUs of n1 cost money", "device plugin"]);
    assert_says(&advice_for(node(json!({}), json!({ "nvidia.com/gpu": 8 }))), &["No label counts the GPUs of n1"]);
}

#[test]
fn the_resource_names_the_vendor_of_gpus_without_labels_or_telemetry() {
    for (resource, wanted) in [("habana.ai/gaudi", "Intel GPUs"), ("amd.com/gpu", "AMD GPUs")] {
        let advice = advice_for(node(json!({}), json!({ resource: 8 })));
        assert!(advice.contains(wanted) && !advice.contains("dcgm-exporter"), "{advice}");
    }
}

#[test]
fn an_old_job_without_an_end_or_a_limit_gets_a_warning() {
    let jobs = "JobID|Account|State|Start|End|NodeList|AllocTRES\n\
                1|a|RUNNING|2026-04-01T00:00:00|Unknown|n1|gres/gpu=1\n";
    let warns = |days: i64| {
        let report = by_tenant(&run(&[("sacct.txt", jobs.as_bytes())], first_hours(days * 24, "")).unwrap());
        report.warnings.iter().any(|warning| warning.message.contains("runawayjobs"))
    };
    assert_eq!([2, 20].map(warns), [false, true]);
}

#[test]
fn a_powered_down_node_in_a_listing_that_cannot_show_cloud_nodes_gets_a_warning() {
    let warns = |state: &str| {
        let nodes = format!("NODELIST|GRES|STATE\nn1|gpu:h100:4|{state}\n");
        let report = by_tenant(&run(&[("sinfo.txt", nodes.as_bytes())], first_hours(1, "")).unwrap());
        report.warnings.iter().any(|warning| warning.message.contains("scontrol show nodes"))
    };
    assert_eq!(["idle", "idle~"].map(warns), [false, true]);
}

#[test]
fn a_listing_without_a_window_shows_its_gpus() {
    let listing = list(&[node(json!({}), json!({ "nvidia.com/gpu": 8 }))]);
    assert_eq!(by_tenant(&run(&[("cluster.json", listing.as_bytes())], request("")).unwrap()).fleet.gpus, 8);
}

#[test]
fn a_jobs_node_that_is_not_listed_gets_the_gpus_that_the_listed_one_has_no_room_for() {
    let jobs = "JobID|Account|State|Start|End|NodeList|AllocTRES\n\
        1|a|COMPLETED|2026-04-01T00:00:00|2026-04-01T10:00:00|n1,n2|gres/gpu=4,node=2\n";
    let nodes = "NODELIST|GRES|STATE\nn1|gpu:h100:2|idle\n";
    let audit = run(&[("jobs.txt", jobs.as_bytes()), ("sinfo.txt", nodes.as_bytes())], request("")).unwrap();
    let by_node = audit.view().tallies(&[gputhrift_ledger::Dimension::Node]);
    assert_eq!(Vec::from_iter(by_node.values().map(|tally| tally.allocated().hours())), [20.0, 20.0]);
}
