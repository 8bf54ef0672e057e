//! Each known mistake, beside the nearest configuration that is sound.

use gputhrift_model::catalog::Catalog;
use serde_json::{Value, json};

fn rules(files: &[&str]) -> Vec<&'static str> {
    let files: Vec<_> = files.iter().map(|&text| ("file".to_owned(), text.to_owned())).collect();
    gputhrift_lint::lint(&files, &Catalog::with(&[]), "class")
        .unwrap()
        .mistakes
        .iter()
        .map(|mistake| mistake.rule)
        .collect()
}

/// `name` is `namespace/name`.
fn deployment(name: &str, class: &str, (resource, count): (&str, u32), more: Value) -> String {
    let (namespace, name) = name.split_once('/').unwrap();
    let mut pod = json!({ "priorityClassName": "low", "containers": [{ "resources": { "limits": { format!("nvidia.com/{resource}"): count } } }] });
    pod.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({ "kind": "Deployment", "metadata": { "name": name, "namespace": namespace, "labels": { "class": class } }, "spec": { "template": { "spec": pod } } }).to_string()
}

fn plugin(way: &str) -> String {
    format!(
        "kind: ConfigMap\ndata:\n  any: |\n    version: v1\n    sharing:\n      {way}:\n        resources: [{{name: nvidia.com/gpu, replicas: 4}}]\n"
    )
}

#[track_caller]
fn assert_only(rule: &str, mistaken: &[&str], sound: &[&str]) {
    let mut found = rules(mistaken);
    found.dedup();
    assert_eq!((found, rules(sound)), (vec![rule], vec![]));
}

#[test]
fn sharing_under_kubernetes() {
    let one = |name, class| deployment(name, class, ("gpu", 1), Value::Null);
    let (sliced, mps) = (plugin("timeSlicing"), plugin("mps"));
    let in_pool = |name, pool: &str| {
        deployment(name, "batch", ("gpu.shared", 1), json!({ "nodeSelector": { "pool": pool } }))
    };
    assert_only(
        "sharing-across-tenants",
        &[&sliced, &one("a/x", "batch"), &one("b/y", "batch")],
        &[&in_pool("a/x", "a"), &in_pool("b/y", "b")],
    );
    assert_only("time-slicing-under-slo", &[&sliced, &one("a/x", "serving")], &[&one("a/x", "serving")]);
    assert_only(
        "mps-between-services",
        &[&mps, &one("a/x", "serving"), &one("a/y", "serving")],
        &[&mps, &one("a/x", "serving")],
    );
    assert_only(
        "unguarded-time-slicing",
        &[&sliced, &deployment("a/x", "batch", ("gpu", 1), json!({ "priorityClassName": null }))],
        &[&sliced, &one("a/x", "batch")],
    );
    let node = |taint: &str| {
        json!({ "kind": "Node", "metadata": { "labels": { "nvidia.com/gpu.sharing-strategy": "time-slicing" } }, "spec": { "taints": [{ "key": taint }] } }).to_string()
    };
    assert_only("unguarded-time-slicing", &[&node("nvidia.com/gpu")], &[&node("shared")]);
}

#[test]
fn mig_and_vgpu() {
    let on_mig = |name, count| deployment(name, "serving", ("mig-1g.10gb", count), Value::Null);
    assert_only("multi-gpu-on-mig", &[&on_mig("a/x", 2)], &[&on_mig("a/x", 1)]);
    let policy = |namespace: &str| {
        json!({ "kind": "NetworkPolicy", "metadata": { "namespace": namespace } }).to_string()
    };
    assert_only(
        "mig-without-isolation",
        &[&on_mig("a/x", 1), &on_mig("b/y", 1)],
        &[&on_mig("a/x", 1), &on_mig("b/y", 1), &policy("a"), &policy("b")],
    );
    let layout = |devices: &str| {
        format!(
            "version: v1\nmig-configs:\n  a:\n  - {{devices: all, mig-enabled: true, mig-devices: {{{devices}}}}}\n"
        )
    };
    for impossible in ["4g.40gb: 2", "3g.40gb: 2, 1g.10gb: 1", "1g.20gb: 4, 1g.10gb: 1"] {
        assert_only("impossible-mig-layout", &[&layout(impossible)], &[&layout("4g.40gb: 1, 3g.40gb: 1")]);
    }
    let machines = |count: u32| {
        format!(
            "version: v1\nvgpu-configs:\n  a:\n  - {{devices: all, vgpu-devices: {{L40S-8C: {count}}}}}\n"
        )
    };
    assert_only("overcommitted-vgpu", &[&machines(7)], &[&machines(6)]);
}

#[test]
fn autoscalers() {
    let scaler = |metric: &str, window: u32| {
        let spec = json!({ "scaleTargetRef": { "name": "x" }, "maxReplicas": 9, "metrics": [{ "type": metric }], "behavior": { "scaleDown": { "stabilizationWindowSeconds": window } } });
        json!({ "kind": "HorizontalPodAutoscaler", "metadata": { "namespace": "a" }, "spec": spec })
            .to_string()
    };
    let on = |resource| deployment("a/x", "serving", (resource, 1), Value::Null);
    assert_only(
        "autoscaling-on-cpu",
        &[&scaler("Resource", 300), &on("gpu")],
        &[&scaler("Resource", 300), &on("other")],
    );
    assert_only("flapping-scale-down", &[&scaler("Pods", 30)], &[&scaler("Pods", 600)]);
}

#[test]
fn slurm_and_scripts() {
    let conf = |accounts: &str| {
        format!("NodeName=g[1-2] Gres=gpu:4,shard:16\nPartitionName=p Nodes=g2 {accounts}\n")
    };
    assert_only("sharing-across-tenants", &[&conf("AllowAccounts=a,b")], &[&conf("AllowAccounts=a")]);
    assert_only(
        "multi-gpu-on-mig",
        &["#!/bin/sh\n#SBATCH --gres=gpu:1g.10gb:2\n"],
        &["#!/bin/sh\n#SBATCH --gres=gpu:h100:2\n"],
    );
    assert_only(
        "power-cap-on-training",
        &["#!/bin/sh\nnvidia-smi -pl 500\ntorchrun a.py\n"],
        &["#!/bin/sh\n# nvidia-smi -pl 500\ntorchrun a.py\n"],
    );
    let capper = json!({ "kind": "DaemonSet", "spec": { "template": { "spec": { "containers": [{ "command": ["nvidia-smi", "-pl", "500"] }] } } } }).to_string();
    let work = |class| deployment("a/x", class, ("gpu", 8), Value::Null);
    assert_only("power-cap-on-training", &[&capper, &work("training")], &[&capper, &work("batch")]);
}
