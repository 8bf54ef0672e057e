//! Pods on a real control plane, and a real Prometheus beside it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use gputhrift_io::table::TableOptions;
use gputhrift_ledger::Dimension;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::gpu_resources::GpuResources;
use gputhrift_model::roster::Roster;
use gputhrift_model::time::{self, HOUR, MINUTE, Millis};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::{Audit, Inputs, Request};
use gputhrift_scenario::kubernetes::state_metrics;
use gputhrift_scenario::*;
use gputhrift_schedulers::settings::{ClusterSettings, KubernetesSettings};
use gputhrift_schedulers::{ListingOptions, LiveQuery, RosterCollector, read_live};
use gputhrift_sources::Silent;
use gputhrift_testbed::Databases;
use serde_json::{Value, json};

use super::{Metrics, Server, now, output, script, wait_until};
use crate::store::{Kept, assert_same};

pub fn kubectl(server: &Server, arguments: &[&str]) -> String {
    output(
        script()
            .args(["run", "kubectl"])
            .args(arguments)
            .env("KUBECONFIG", server.path("kubeconfig"))
            .env("KUBECACHEDIR", server.path("cache")),
    )
}

pub fn create(server: &Server, items: &[Value]) {
    std::fs::write(
        server.path("objects.json"),
        json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string(),
    )
    .unwrap();
    kubectl(server, &["create", "-f", server.path("objects.json").to_str().unwrap()]);
}

fn objects() -> Vec<Value> {
    let node = |name: &str, labels: Value, resource: &str, count: &str| {
        let status = json!({
            "capacity": { "cpu": "64", "memory": "64Gi", "pods": "99", resource: count },
            "conditions": [{ "type": "Ready", "status": "True" }],
        });
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels }, "status": status })
    };
    let spec = |resource: &str, count: &str| {
        json!({
            "containers": [{ "name": "c", "image": "x", "resources": { "limits": { resource: count } } }],
        })
    };
    let pod = |name: &str, spec: Value| {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name },
            "spec": spec,
        })
    };
    let template = json!({ "metadata": { "labels": { "app": "web" } }, "spec": spec("nvidia.com/mig-1g.10gb", "1") });
    let mut nightly = spec("nvidia.com/gpu.shared", "1");
    nightly["restartPolicy"] = "Never".into();
    let device = json!({
        "name": "gpu-0",
        "attributes": {
            "type": { "string": "gpu" },
            "uuid": { "string": "GPU-dra" },
            "productName": { "string": "NVIDIA L4" },
        },
    });
    let dra = "resource.k8s.io/v1";
    vec![
        node("n1", json!({ "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3" }), "nvidia.com/gpu", "4"),
        node("sliced", json!({ "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB" }), "nvidia.com/mig-1g.10gb", "7"),
        node(
            "shared",
            json!({ "nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": "4" }),
            "nvidia.com/gpu.shared",
            "4",
        ),
        node("dra", json!({}), "example.com/other", "0"),
        pod("train", spec("nvidia.com/gpu", "2")),
        pod("too-big", spec("nvidia.com/gpu", "8")),
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": { "name": "web" },
            "spec": { "replicas": 3, "selector": { "matchLabels": { "app": "web" } }, "template": template },
        }),
        json!({
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": { "name": "nightly" },
            "spec": { "schedule": "0 0 1 1 *", "jobTemplate": { "spec": { "template": { "spec": nightly } } } },
        }),
        json!({ "apiVersion": dra, "kind": "DeviceClass", "metadata": { "name": "gpu.nvidia.com" }, "spec": {} }),
        json!({
            "apiVersion": dra,
            "kind": "ResourceSlice",
            "metadata": { "name": "dra" },
            "spec": {
                "driver": "gpu.nvidia.com",
                "nodeName": "dra",
                "pool": { "name": "dra", "generation": 1, "resourceSliceCount": 1 },
                "devices": [device],
            },
        }),
        json!({
            "apiVersion": dra,
            "kind": "ResourceClaim",
            "metadata": { "name": "one" },
            "spec": {
                "devices": { "requests": [{ "name": "gpu", "exactly": { "deviceClassName": "gpu.nvidia.com" } }] },
            },
        }),
        pod(
            "claimer",
            json!({
                "containers": [{ "name": "c", "image": "x" }],
                "resourceClaims": [{ "name": "gpu", "resourceClaimName": "one" }],
            }),
        ),
    ]
}

/// A scenario's lines as OpenMetrics, moved to start at `start`.
pub fn moved(text: &str, start: Millis) -> String {
    let line = |line: &str| {
        let (series, at) = line.rsplit_once(' ').unwrap();
        format!("{series} {}\n", (at.parse::<Millis>().unwrap() - START + start) / 1_000)
    };
    text.lines().map(line).collect::<String>() + "# EOF\n"
}

fn live_roster(cluster: &ClusterSettings) -> Roster {
    let options = ListingOptions {
        tables: TableOptions { zone: jiff::tz::TimeZone::UTC, table: Default::default(), block_bytes: 1 },
        catalog: Catalog::with(&[]),
        gpu_resources: GpuResources::default(),
        shards_per_gpu: None,
        gpu_order: None,
        card_labels: Default::default(),
    };
    let collector = RosterCollector::new(options, Default::default());
    read_live(cluster, LiveQuery { now: now(), history: None, secrets: &Default::default() }, &collector).unwrap();
    collector.finish().unwrap()
}

fn gpu_minutes(audit: &Audit) -> BTreeMap<String, i64> {
    let tallies =
        audit.view().tallies(&[Dimension::Owner]).into_iter().filter(|(_, tally)| !tally.allocated().is_empty());
    tallies.map(|(key, tally)| (key.concat(), (tally.allocated().hours() * 60.0).round() as i64)).collect()
}

#[test]
#[ignore = "needs real servers"]
fn the_ledger_matches_the_pods_that_run() {
    let server = Server::launch("kubernetes", 3, |_| Vec::new());
    create(&server, &objects());
    kubectl(&server, &["create", "job", "nightly-1", "--from=cronjob/nightly"]);
    let bound = || kubectl(&server, &["get", "pods", "--field-selector=spec.nodeName!=", "-o", "name"]);
    wait_until("the pods are bound", || bound().lines().count() == 6);
    // A kubelet would write this. An earlier start gives the pods hours to be judged on.
    let end = now() / MINUTE * MINUTE;
    let start = end - 140 * MINUTE;
    let status =
        json!({ "status": { "phase": "Running", "startTime": time::timestamp(start).to_string() } }).to_string();
    for pod in bound().lines() {
        _ = kubectl(&server, &["patch", pod, "--subresource=status", "--type=merge", "-p", &status]);
    }

    let labels = "namespace=ops pod=dcgm-exporter-abcde exported_namespace=default exported_pod=train";
    let telemetry = Scenario::default()
        .gpu(0, labels, &[(UTIL, "90*140")])
        .gpu(3, labels, &[(UTIL, "0*140")])
        .gpu(1, "", &[(UTIL, "0*140")])
        .gpu(2, "", &[(UTIL, "0*140")]);
    let prometheus = Server::start("prometheus", &moved(&telemetry.0, start), &[]);
    let cluster = |context: &str| {
        let (kubeconfig, context, page_size) =
            (Some(server.path("kubeconfig")), Some(context.to_owned()), NonZeroU32::new(2).unwrap());
        ClusterSettings {
            kubernetes: KubernetesSettings {
                enabled: true,
                kubeconfig,
                context,
                page_size,
                ..KubernetesSettings::default()
            },
            ..ClusterSettings::default()
        }
    };
    let audit = |inputs: &Inputs| Audit::run(inputs, Request { now: now(), ..during(start, end, "") }, &Silent);
    let live = audit(&prometheus.beside(&cluster("admin"))).unwrap();
    let wanted = [
        ("default/train", 280),
        ("default/Deployment/web", 60),
        ("default/CronJob/nightly", 35),
        ("default/claimer", 140),
    ];
    assert_eq!(gpu_minutes(&live), wanted.map(|(owner, minutes)| (owner.to_owned(), minutes)).into());
    let report = by_tenant(&live);
    assert_eq!(
        (report.fleet.gpus, report.findings[0].pattern, minutes(&report.fleet.totals)),
        (7, "partly-used", [140, 140, 140, 0, 235])
    );

    for format in ["json", "yaml"] {
        let saved =
            kubectl(&server, &["get", "nodes,pods,replicasets,jobs,resourceslices,resourceclaims", "-A", "-o", format]);
        assert_eq!(
            gpu_minutes(&audit(&inputs(&[("saved", saved.as_bytes())])).unwrap()),
            gpu_minutes(&live),
            "{format}"
        );
    }

    let as_viewer = || audit(&Inputs { clusters: vec![cluster("viewer")], ..Inputs::default() });
    assert_says(&as_viewer().err().unwrap().to_string(), &["forbidden", "ClusterRole"]);
    kubectl(&server, &["create", "clusterrole", "gputhrift", "--verb=list", "--resource=nodes,pods"]);
    kubectl(&server, &["create", "clusterrolebinding", "gputhrift", "--clusterrole=gputhrift", "--user=viewer"]);
    wait_until("the role applies", || as_viewer().is_ok());
    let limited = as_viewer().unwrap();
    assert!(
        codes(&by_tenant(&limited)).contains(&Code::MissingSignal)
            && gpu_minutes(&limited)["default/Deployment/web"] == 60
    );

    // A deleted pod leaves no trace on the server, but the store has noted it.
    let (databases, sources) = (Databases::sqlite(), prometheus.beside(&cluster("admin")));
    let (kept, window) = (Kept::new(&databases), || Request { now: now(), ..during(start, end, "") });
    kept.sync(&sources, &window()).unwrap();
    assert_same(&kept.audit(window()), &live);
    kubectl(&server, &["delete", "pod", "claimer", "--force"]);
    kept.sync(&sources, &window()).unwrap();
    assert!(!gpu_minutes(&audit(&sources).unwrap()).contains_key("default/claimer"));
    assert_eq!(gpu_minutes(&kept.audit(window())), gpu_minutes(&live));
}

#[test]
#[ignore = "needs real servers"]
fn other_vendors_gpus_namespaces_and_demand_are_read_from_a_real_server() {
    let server = Server::launch("kubernetes", 3, |_| Vec::new());
    let node = |name: &str, labels: Value, resources: Value| {
        let mut capacity = json!({ "cpu": "64", "memory": "64Gi", "pods": "99" });
        capacity.as_object_mut().unwrap().extend(resources.as_object().unwrap().clone());
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": name, "labels": labels },
            "spec": { "providerID": format!("gce://p/z/{name}") },
            "status": { "capacity": capacity, "conditions": [{ "type": "Ready", "status": "True" }] },
        })
    };
    let pod = |name: &str, limits: Value| {
        let spec = json!({ "containers": [{ "name": "c", "image": "x", "resources": { "limits": limits } }] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })
    };
    let gke = json!({
        "cloud.google.com/gke-accelerator": "nvidia-tesla-a100",
        "cloud.google.com/gke-gpu-partition-size": "1g.5gb",
    });
    let volcano = |slots: &str, mib: &str| json!({ "volcano.sh/vgpu-number": slots, "volcano.sh/vgpu-memory": mib });
    let items = [
        node("gke", gke, json!({ "nvidia.com/gpu": "7", "example.org/gpu": "1" })),
        node("amd", json!({}), json!({ "amd.com/cpx_nps4": "16" })),
        node("volcano", json!({}), volcano("10", "16000")),
        pod("slice", json!({ "nvidia.com/gpu": "1" })),
        pod("partitions", json!({ "amd.com/cpx_nps4": "4" })),
        pod("fraction", volcano("1", "4000")),
        pod("too-big", json!({ "amd.com/cpx_nps4": "17" })),
        pod("no-gpu", json!({ "cpu": "1.5", "memory": "1G" })),
    ];
    create(&server, &items);
    kubectl(&server, &["label", "namespace", "default", "example.org/team=vision"]);
    let bound = || kubectl(&server, &["get", "pods", "--field-selector=spec.nodeName!=", "-o", "name"]);
    let reasons = || kubectl(&server, &["get", "pod", "too-big", "-o", "jsonpath={.status.conditions[*].reason}"]);
    wait_until("the pods are scheduled", || bound().lines().count() == 4 && reasons().contains("Unschedulable"));
    let end = now() / MINUTE * MINUTE;
    let start = end - 140 * MINUTE;
    let status = json!({ "status": { "phase": "Running", "startTime": time::timestamp(start).to_string() } });
    for pod in bound().lines() {
        kubectl(&server, &["patch", pod, "--subresource=status", "--type=merge", "-p", &status.to_string()]);
    }

    let cluster = |context: &str| {
        let kubernetes = KubernetesSettings {
            enabled: true,
            kubeconfig: Some(server.path("kubeconfig")),
            context: Some(context.to_owned()),
            ..KubernetesSettings::default()
        };
        Inputs { clusters: vec![ClusterSettings { kubernetes, ..ClusterSettings::default() }], ..Inputs::default() }
    };
    let request = || Request { now: now(), ..during(start, end, "[[tenant]]\nname_from_label = 'example.org/team'") };
    let live = Audit::run(&cluster("admin"), request(), &Silent).unwrap();
    let wanted = [("default/slice", 20), ("default/partitions", 70), ("default/fraction", 35)];
    assert_eq!(gpu_minutes(&live), wanted.map(|(owner, minutes)| (owner.to_owned(), minutes)).into());
    let report = by_tenant(&live);
    assert!(report.tenants[0].name == "vision" && codes(&report).contains(&Code::UnknownResource));

    let roster = live_roster(&cluster("admin").clusters[0]);
    let amd = roster.nodes.iter().find(|node| node.name == "amd").unwrap();
    assert_eq!(
        (amd.cards.len(), amd.provider_id.as_str(), amd.resources.millicpus),
        (2, "gce://p/z/amd", Some(64_000))
    );
    assert_eq!(roster.cpu_runs.iter().map(|run| run.resources.millicpus).collect::<Vec<_>>(), [Some(1_500)]);
    let waiting: Vec<_> = roster.pending.iter().map(|run| (run.gpus, run.reason.as_str())).collect();
    assert_eq!(waiting, [(17, "Unschedulable")]);

    kubectl(&server, &["create", "clusterrole", "gputhrift", "--verb=list", "--resource=nodes,pods"]);
    kubectl(&server, &["create", "clusterrolebinding", "gputhrift", "--clusterrole=gputhrift", "--user=viewer"]);
    let as_viewer = || Audit::run(&cluster("viewer"), request(), &Silent);
    wait_until("the role applies", || as_viewer().is_ok());
    let limited = by_tenant(&as_viewer().unwrap());
    assert_eq!(held(&limited).0, [("default", 125)]);
    assert!(limited.warnings.iter().any(|warning| warning.message.contains("`list` permission on namespaces")));
}

#[test]
#[ignore = "needs real servers"]
fn past_pods_come_from_kube_state_metrics_on_a_server_as_from_a_file() {
    let text = state_metrics() + &Scenario::default().gpu(0, "", &[(UTIL, "50*180")]).gpu(1, "", &[(UTIL, "0*180")]).0;
    let window = || during(START, START + 3 * HOUR, "");
    let wanted = run(&[("series", text.as_bytes())], window()).unwrap();
    assert_eq!(wanted.ledger.allocations.iter().filter(|allocation| allocation.scheduler.is_some()).count(), 2);
    for program in ["prometheus", "victoria-metrics"] {
        let got = Server::start(program, &moved(&text, START), &[]).audit("http", None, window()).unwrap();
        assert_eq!((gpu_minutes(&got), got.view().total()), (gpu_minutes(&wanted), wanted.view().total()), "{program}");
    }
}
