//! The nodes lever's fixes, on a real kube-scheduler, API server and slurmctld.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use gputhrift_levers::Remedy;
use gputhrift_levers::nodes::{Exposed, Hosting, NodeChange, NodeFix, Packing};
use gputhrift_model::roster::{PoolKind, Resources};
use gputhrift_model::time::{HOUR, Interval};
use gputhrift_pipeline::{Audit, Inputs};
use gputhrift_replay::{Mobility, Node, Policy, Size, Task, Timing, replay};
use gputhrift_scenario::{assert_says, during};
use gputhrift_schedulers::settings::{ClusterSettings, KubernetesSettings};
use gputhrift_sources::Silent;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::kubernetes::{create, kubectl};
use super::{Server, now, output, script, wait_until};
use crate::fixes::{ends_with, folder_for};

const NODES: usize = 10;
const CPUS: u64 = 96;

fn fixes(hosting: Hosting, changes: impl IntoIterator<Item = (&'static str, NodeChange)>) -> TempDir {
    let fix = |(pool, change): (&str, _)| {
        Remedy::Nodes(Box::new(NodeFix { cluster: String::new(), pool: pool.to_owned(), hosting, change }))
    };
    folder_for(changes.into_iter().map(fix).collect(), "")
}

fn scale(packs: bool) -> NodeChange {
    let packing = packs.then(|| Packing { resources: ["nvidia.com/gpu".to_owned()].into(), ..Packing::default() });
    NodeChange::Scale { most_nodes: NODES, exposed: Exposed::default(), packing }
}

fn read(folder: &TempDir, name: &str) -> String {
    std::fs::read_to_string(folder.path().join("nodes").join(name)).unwrap()
}

pub fn karpenter_script() -> String {
    read(&fixes(Hosting::Managed(PoolKind::Karpenter), [("gpus", scale(true))]), "karpenter.sh")
}

fn node(name: &str, labels: Value) -> Value {
    let capacity = json!({ "cpu": CPUS.to_string(), "memory": "800Gi", "pods": "99", "nvidia.com/gpu": "8" });
    let status = json!({ "capacity": capacity, "conditions": [{ "type": "Ready", "status": "True" }] });
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels }, "status": status })
}

fn add_nodes(server: &Server) {
    let named = |name: String| node(&name, json!({ "kubernetes.io/hostname": name }));
    create(server, &Vec::from_iter((0..NODES).map(|number| named(format!("n{number}")))));
}

/// Creates a Deployment, and waits until all of its pods have nodes. Each has `(replicas, gpus, cpus)`.
fn deploy(server: &Server, name: &str, (replicas, gpus, cpus): (usize, u32, u64), scheduler: &str) -> BTreeSet<String> {
    let mut limits = json!({ "cpu": cpus.to_string(), "memory": "8Gi" });
    if gpus > 0 {
        limits["nvidia.com/gpu"] = gpus.to_string().into();
    }
    let container = json!({ "name": "c", "image": "x", "resources": { "limits": limits } });
    let labels = json!({ "app": name });
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "schedulerName": scheduler, "containers": [container] } });
    let spec = json!({ "replicas": replicas, "selector": { "matchLabels": labels }, "template": template });
    create(
        server,
        &[json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec })],
    );
    let selector = format!("app={name}");
    let nodes = || kubectl(server, &["get", "pods", "-l", &selector, "-o", "jsonpath={.items[*].spec.nodeName}"]);
    wait_until("every pod has a node", || nodes().split_whitespace().count() == replicas);
    nodes().split_whitespace().map(str::to_owned).collect()
}

/// The first service fills the CPUs of its nodes, so the pods need more nodes than their 31 GPUs do.
const SERVICES: [(usize, u32, u64); 4] = [(2, 2, 96), (3, 4, 16), (4, 2, 8), (7, 1, 4)];

fn nodes_used(server: &Server, scheduler: &str) -> usize {
    let deployed = |(number, size)| deploy(server, &format!("{scheduler}-{number}"), size, scheduler);
    SERVICES.into_iter().enumerate().flat_map(deployed).collect::<BTreeSet<_>>().len()
}

fn nodes_predicted() -> usize {
    let time = Interval::new(0, HOUR);
    let nodes = Vec::from_iter((0..NODES).map(|_| Node::new(Size::new(8.0, CPUS * 1_000, 800 * 1_024), time)));
    let pods = SERVICES
        .into_iter()
        .flat_map(|(replicas, gpus, cpus)| vec![Size::new(gpus.into(), cpus * 1_000, 8 * 1_024); replicas]);
    let tasks =
        Vec::from_iter(pods.map(|size| Task { size, time, node: None, mobility: Mobility::AtStart, group: None }));
    replay(&nodes, &tasks.into_iter().collect(), Policy::Pack, Timing::INSTANT).peak_nodes()
}

#[test]
#[ignore = "needs real servers"]
fn the_configured_scheduler_uses_the_nodes_that_the_replay_predicts_and_still_spreads_other_pods() {
    let config = read(&fixes(Hosting::OwnKubernetes, [("", scale(true))]), "scheduler-config.yaml");
    let server = Server::launch("kubernetes", 3, |server| {
        let here = config.replace("/etc/kubernetes/scheduler.conf", server.path("kubeconfig").to_str().unwrap());
        std::fs::write(server.path("scheduler.yaml"), here).unwrap();
        Vec::new()
    });
    add_nodes(&server);
    assert_eq!((nodes_used(&server, "default-scheduler"), nodes_predicted()), (6, 6));
    assert_eq!(deploy(&server, "web", (4, 0, 1), "default-scheduler").len(), 4);
}

#[test]
#[ignore = "needs real servers"]
fn a_second_scheduler_packs_what_the_default_one_spreads() {
    let config = read(&fixes(Hosting::Managed(PoolKind::Eks), [("gpus", scale(true))]), "second-scheduler-config.yaml");
    let server = Server::launch("kubernetes", 3, |server| {
        // In a pod, it would use its service account.
        let here = format!("{config}clientConnection: {{ kubeconfig: {} }}\n", server.path("kubeconfig").display());
        std::fs::write(server.path("second-scheduler.yaml"), here).unwrap();
        Vec::new()
    });
    add_nodes(&server);
    assert_eq!(nodes_used(&server, "gputhrift-packing"), nodes_predicted());
    kubectl(&server, &["delete", "deployments,replicasets", "--all"]);
    wait_until("the pods are gone", || kubectl(&server, &["delete", "pods", "--all", "--force"]).starts_with("No "));
    assert_eq!(nodes_used(&server, "default-scheduler"), NODES);
}

#[test]
#[ignore = "needs real servers"]
fn a_budget_that_the_real_controller_finds_exhausted_keeps_its_pods() {
    let server = Server::launch("kubernetes", 3, |_| Vec::new());
    add_nodes(&server);
    for name in ["guarded", "free"] {
        deploy(&server, name, (1, 1, 1), "default-scheduler");
    }
    kubectl(&server, &["create", "pdb", "strict", "--selector=app=guarded", "--min-available=1"]);
    let kubernetes = KubernetesSettings {
        enabled: true,
        kubeconfig: Some(server.path("kubeconfig")),
        ..KubernetesSettings::default()
    };
    let cluster = ClusterSettings { kubernetes, ..ClusterSettings::default() };
    let mut request = during(now() - HOUR, now() + HOUR, "");
    request.now = now() + HOUR;
    let audit = Audit::run(&Inputs { clusters: vec![cluster], ..Inputs::default() }, request, &Silent).unwrap();
    let records = audit.ledger.allocations.iter().filter_map(|allocation| allocation.scheduler.as_deref());
    let budgets: BTreeSet<_> =
        records.map(|record| (record.controller.as_str(), record.eviction.budget.as_str())).collect();
    assert_eq!(budgets, [("default/Deployment/free", ""), ("default/Deployment/guarded", "strict")].into());
}

/// Karpenter's own definition is in no package registry. This has the rules of the two fields that are changed.
fn node_pools() -> Value {
    let fields = json!({
        "consolidationPolicy": { "type": "string", "enum": ["WhenEmpty", "WhenEmptyOrUnderutilized"] },
        "consolidateAfter": { "type": "string", "pattern": "^(([0-9]+(s|m|h))+|Never)$" },
    });
    let disruption = json!({ "type": "object", "required": ["consolidateAfter"], "properties": fields });
    let spec = json!({ "type": "object", "properties": { "disruption": disruption } });
    let root = json!({ "type": "object", "properties": { "spec": spec } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "nodepools.karpenter.sh" },
        "spec": {
            "group": "karpenter.sh",
            "scope": "Cluster",
            "names": { "kind": "NodePool", "plural": "nodepools" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": root } }],
        },
    })
}

#[test]
#[ignore = "needs real servers"]
fn the_karpenter_script_never_exposes_a_pod_that_would_lose_work_and_is_undone() {
    let server = Server::launch("kubernetes", 3, |_| Vec::new());
    create(&server, &[node_pools()]);
    kubectl(&server, &["wait", "--for=condition=established", "crd/nodepools.karpenter.sh"]);
    let pools = [
        ("a", "WhenEmpty", "Never", true),
        ("b", "WhenEmpty", "1h30m", true),
        ("c", "WhenEmptyOrUnderutilized", "Never", false),
        ("d", "WhenEmptyOrUnderutilized", "1m30s", false),
    ];
    for (name, policy, after, _) in pools {
        let spec = json!({ "disruption": { "consolidationPolicy": policy, "consolidateAfter": after } });
        let pool =
            json!({ "apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": { "name": name }, "spec": spec });
        let metadata =
            json!({ "name": name, "annotations": { "karpenter.sh/do-not-disrupt": (name == "a").to_string() } });
        let spec = json!({ "nodeName": name, "containers": [{ "name": "c", "image": "x" }] });
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
        create(&server, &[pool, node(name, json!({ "karpenter.sh/nodepool": name })), pod]);
    }
    let changes = pools.map(|(name, .., packs)| (name, scale(packs)));
    let folder = fixes(Hosting::Managed(PoolKind::Karpenter), changes.into_iter().chain([("gone", scale(true))]));
    let run = |action: &str| {
        let mut command = script();
        command.args(["run", "sh", "nodes/karpenter.sh", action]).current_dir(folder.path());
        ends_with(0, command.env("KUBECONFIG", server.path("kubeconfig")).env("KUBECACHEDIR", server.path("cache")))
    };
    let state =
        |fields: &str| kubectl(&server, &["get", "nodepools", "-o", &format!("jsonpath={{.items[*].{fields}}}")]);
    let before = state("spec");
    assert_says(&run("check"), &["they were evicted: default/b", "Skipped gone", "d already consolidates"]);
    assert_eq!(state("spec"), before);
    for _ in 0..2 {
        run("apply");
        let policies = "WhenEmptyOrUnderutilized WhenEmpty WhenEmpty WhenEmptyOrUnderutilized";
        assert_eq!(state("spec.disruption.consolidationPolicy"), policies);
        assert_eq!(state("spec.disruption.consolidateAfter"), "10m 10m 10m 1m30s");
    }
    for _ in 0..2 {
        run("undo");
        assert_eq!((state("spec"), state("metadata.annotations")), (before.clone(), String::new()));
    }
}

#[test]
#[ignore = "needs real servers, and root"]
fn the_slurm_settings_start_a_controller_that_switches_off_only_the_named_nodes() {
    let server = Server::launch("slurm", 6, |server| {
        let program = |name: &str| {
            let path = server.path(name);
            std::fs::write(&path, format!("#!/bin/sh\necho \"$1\" >>{}.log\n", path.display())).unwrap();
            std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let programs = Some((program("suspend"), program("resume")));
        let power = NodeChange::PowerSaving { nodes: ["gpu2".to_owned()].into(), idle_seconds: 20, programs };
        let defaults = NodeChange::GpuDefaults(Resources { millicpus: Some(4_000), memory_mib: Some(250) });
        let folder = fixes(Hosting::Slurm, [("gpu", power), ("gpu", defaults)]);
        let lines = read(&folder, "slurm-power-saving.conf") + &read(&folder, "slurm-gpu-defaults.conf");
        std::fs::write(server.path("more.conf"), lines).unwrap();
        Vec::new()
    });
    let run = |line: &str| {
        let mut command = Command::new("sh");
        command.args(["-ec", line]).current_dir(server.folder.path());
        output(command.env("SLURM_CONF", server.path("slurm.conf")))
    };
    let log = |name: &str| std::fs::read_to_string(server.path(name)).unwrap_or_default();
    wait_until("a node is switched off", || !log("suspend.log").is_empty());
    assert_eq!(log("suspend.log"), "gpu2\n");

    let job = run("sbatch --parsable -A vision --gres=gpu:2 --wrap 'sleep 600'");
    wait_until("the job runs", || run("squeue -h -o %T") == "RUNNING");
    assert_says(&run(&format!("scontrol show job {job}")), &["cpu=8,mem=500M", "Partition=gpu "]);
    assert!(run("sbatch -A vision -p gputhrift-power-20 --wrap true 2>&1 || true").contains("not available"));
}
