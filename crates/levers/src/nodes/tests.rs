use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::time::{self, MINUTE};
use serde_json::{Value, json};

use super::NodeChange;
use crate::fix::Selection;
use crate::testing::*;
use crate::{Finding, Lever, Remedy, Status};

/// One node of eight GPUs, at 1 an hour for each.
const NODE_MONTH: f64 = 8.0 * 730.0;
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

fn at(minute: i64) -> String {
    time::timestamp(START + minute * MINUTE).to_string()
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split(' ').fold(&mut object, |inner, key| &mut inner[key]) = value;
    object
}

fn node(name: &str) -> Value {
    let metadata = json!({ "name": name, "labels": { "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3" } });
    let capacity = json!({ "cpu": 96, "memory": "800Gi", "nvidia.com/gpu": 8 });
    json!({ "kind": "Node", "metadata": metadata, "status": { "capacity": capacity } })
}

/// A pod that runs for the whole day. `owner` is its controller's kind, or else empty.
fn pod(name: &str, node: &str, gpus: u32, owner: &str) -> Value {
    let mut limits = json!({ "cpu": 4 * gpus.max(1) });
    if gpus > 0 {
        limits["nvidia.com/gpu"] = gpus.into();
    }
    let owners =
        if owner.is_empty() { json!([]) } else { json!([{ "kind": owner, "name": name, "controller": true }]) };
    let ended = json!([{ "state": { "terminated": { "finishedAt": at(1_440) } } }]);
    json!({
        "kind": "Pod",
        "metadata": { "name": name, "namespace": "t", "labels": { "app": name }, "ownerReferences": owners },
        "spec": { "nodeName": node, "containers": [{ "resources": { "limits": limits } }] },
        "status": { "phase": "Succeeded", "startTime": at(0), "containerStatuses": ended },
    })
}

fn cluster(objects: impl IntoIterator<Item = Value>) -> Fleet {
    Fleet::default().file(&json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) }).to_string())
}

/// One full node, and the empty node `n2`.
fn one_empty(change: impl Fn(Value) -> Value, more: &[Value]) -> Fleet {
    cluster([node("n1"), pod("train", "n1", 8, "Job"), change(node("n2"))].into_iter().chain(more.to_vec()))
}

/// Four nodes with two GPUs of work each.
fn scattered(label: (&str, &str), owner: &str) -> Vec<Value> {
    let labeled = |name: &str| with(node(name), &format!("metadata labels {}", label.0), label.1.into());
    ["n1", "n2", "n3", "n4"]
        .into_iter()
        .flat_map(|name| [labeled(name), pod(&format!("on-{name}"), name, 2, owner)])
        .collect()
}

#[track_caller]
fn assert_nodes(saving: Estimate, wanted: [f64; 3]) {
    let nodes = [saving.low, saving.expected, saving.high].map(|money| money.unwrap() / NODE_MONTH);
    assert!(nodes.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() <= 0.02 * wanted), "{nodes:?}");
}

#[track_caller]
fn assert_says(finding: &Finding, phrase: &str) {
    assert!(finding.text().evidence.iter().any(|line| line.contains(phrase)), "{:?}", finding.text().evidence);
}

/// The names of the files, without their folder, and all of their text.
fn files(result: &LeverResult, settings: &str) -> (Vec<&'static str>, String) {
    let config = config(settings).0;
    let files = Selection::new(&result.findings, &config).files(&config);
    let names = files.iter().map(|file| file.path.trim_start_matches("nodes/")).collect();
    (names, files.into_iter().map(|file| file.text).collect())
}

#[test]
fn an_empty_node_is_cash_and_a_daemon_does_not_keep_it() {
    let result = one_empty(|node| node, &[pod("exporter", "n2", 0, "DaemonSet")]).analyze(Lever::Nodes, "");
    assert_eq!((result.only().pattern, result.only().kind), ("empty-nodes", SavingKind::Cash));
    assert_nodes(result.only().monthly_saving, [1.0; 3]);
    assert_says(result.only(), "1 node (n2)");
}

#[test]
fn free_gpus_on_a_node_that_must_stay_are_no_finding() {
    let fleet = cluster([node("n1"), node("n2"), pod("a", "n1", 5, "ReplicaSet"), pod("b", "n2", 5, "ReplicaSet")]);
    assert_eq!(fleet.analyze(Lever::Nodes, "").status, Status::Clear);
}

#[test]
fn a_node_without_a_price_is_not_called_free_or_paid_for() {
    let result = one_empty(|node| node, &[]).analyze(Lever::Nodes, "price = [{ model = 'L4', rate = 1 }]");
    assert_eq!(result.only().pattern, "empty-nodes");
    assert_within(result.only().monthly_gpu_hours.expected, NODE_MONTH, 0.02);
}

#[test]
fn what_keeps_an_empty_node_alive_is_named_and_counts_only_in_the_high_estimate() {
    let annotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    let protected = one_empty(|node| with(node, "metadata annotations", json!({ annotation: "true" })), &[]);
    let with_bare_pod = one_empty(|node| node, &[pod("shell", "n2", 0, "")]);
    for (fleet, reason) in [(protected, annotation), (with_bare_pod, "t/shell, which holds no GPU, has no controller")]
    {
        let result = fleet.analyze(Lever::Nodes, "");
        assert_eq!(result.only().pattern, "held-nodes");
        assert_nodes(result.only().monthly_saving, [0.0, 0.0, 1.0]);
        assert_says(result.only(), reason);
    }
}

#[test]
fn one_small_pod_lets_its_node_go_only_if_it_can_move() {
    let analyze = |small: Value, more: &[Value]| {
        let objects = [node("n1"), node("n2"), pod("train", "n1", 6, "Job"), small];
        cluster(objects.into_iter().chain(more.to_vec())).analyze(Lever::Nodes, "")
    };
    let replica = || pod("web", "n2", 1, "ReplicaSet");
    let free = analyze(replica(), &[]);
    assert_nodes(free.only().monthly_saving, [0.0, 1.0, 1.0]);
    assert_says(free.only(), "n2 had 1.00 of its 8 GPUs held, and its work fits on other nodes: t/web");

    let budget = json!({
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "strict", "namespace": "t" },
        "spec": { "selector": { "matchLabels": { "app": "web" } }, "maxUnavailable": 0 },
    });
    for (result, reason) in [
        (analyze(with(replica(), "metadata annotations", json!({ SAFE_TO_EVICT: "false" })), &[]), SAFE_TO_EVICT),
        (analyze(replica(), &[budget]), "t/web is under the disruption budget strict"),
        (analyze(pod("web", "n2", 1, ""), &[]), "t/web has no controller"),
        (analyze(pod("web", "n2", 1, "Job"), &[]), "t/web would lose its progress"),
    ] {
        assert_nodes(result.only().monthly_saving, [0.0, 0.0, 1.0]);
        assert_says(result.only(), reason);
    }
}

#[test]
fn empty_and_scattered_nodes_are_each_counted_once() {
    let result = cluster(scattered(("a", "b"), "ReplicaSet").into_iter().chain([node("n5")])).analyze(Lever::Nodes, "");
    assert_eq!(result.patterns(), ["empty-nodes", "scattered"]);
    assert_nodes(result.findings[0].monthly_saving, [1.0; 3]);
    assert_nodes(result.findings[1].monthly_saving, [0.0, 3.0, 3.0]);
    assert_within(result.findings[1].monthly_gpu_hours.expected, 3.0 * NODE_MONTH, 0.02);
}

#[test]
fn a_site_gets_only_the_files_that_it_can_apply() {
    let second = "second-scheduler-config.yaml";
    let autoscaler = "cluster-autoscaler-values.yaml";
    for (label, wanted, phrase) in [
        ("example.org/pool", &["scheduler-config.yaml", "descheduler-policy.yaml", autoscaler][..], "MostAllocated"),
        ("karpenter.sh/nodepool", &[second, "karpenter.sh"], "'gpus WhenEmptyOrUnderutilized'"),
        ("eks.amazonaws.com/nodegroup", &[second, autoscaler, "node-pools.md"], "--nodegroup-name gpus"),
        ("cloud.google.com/gke-nodepool", &["node-pools.md"], "optimize-utilization"),
        ("kubernetes.azure.com/agentpool", &[second, "node-pools.md"], "--min-count 0 --max-count 4"),
    ] {
        let (names, text) = files(&cluster(scattered((label, "gpus"), "ReplicaSet")).analyze(Lever::Nodes, ""), "");
        assert_eq!(names, wanted);
        assert!(text.contains(phrase), "{text}");
    }
    let hostile = cluster(scattered(("eks.amazonaws.com/nodegroup", "x; reboot"), "ReplicaSet"));
    assert!(files(&hostile.analyze(Lever::Nodes, ""), "").0.is_empty());
}

#[test]
fn no_autoscaler_is_told_to_evict_while_a_job_lacks_that_autoscalers_annotation() {
    let written = |label: &str, annotations: Value| {
        let job = with(pod("train", "n1", 1, "Job"), "metadata annotations", annotations);
        files(&cluster(scattered((label, "gpus"), "ReplicaSet").into_iter().chain([job])).analyze(Lever::Nodes, ""), "")
            .1
    };
    let of_karpenter = || json!({ "karpenter.sh/do-not-disrupt": "true" });
    let of_autoscaler = || json!({ SAFE_TO_EVICT: "false" });
    let of_both = json!({ SAFE_TO_EVICT: "false", "karpenter.sh/do-not-disrupt": "true" });
    let evicts =
        |annotations| written("karpenter.sh/nodepool", annotations).contains("'gpus WhenEmptyOrUnderutilized'");
    assert_eq!([json!({}), of_autoscaler(), of_karpenter(), of_both].map(evicts), [false, false, true, true]);
    let evicts = |annotations| !written("eks.amazonaws.com/nodegroup", annotations).contains("0.001");
    assert_eq!([json!({}), of_autoscaler(), of_karpenter()].map(evicts), [false, true, false]);
}

#[test]
fn stranded_gpus_are_capacity_and_the_request_leaves_room_for_the_daemons() {
    let greedy = |name: &str| {
        let limits = json!([{ "resources": { "limits": { "cpu": 88, "nvidia.com/gpu": 4 } } }]);
        [
            node(name),
            with(pod(name, name, 4, "ReplicaSet"), "spec containers", limits),
            pod(&format!("d{name}"), name, 0, "DaemonSet"),
        ]
    };
    let result = cluster([greedy("n1"), greedy("n2")].concat()).analyze(Lever::Nodes, "");
    let [packing, stranded] = &result.findings[..] else { panic!("{result:?}") };
    assert_eq!((stranded.pattern, stranded.kind), ("stranded", SavingKind::Capacity));
    assert_nodes(stranded.monthly_saving, [0.0, 1.0, 1.0]);
    // With smaller requests, one node would be enough.
    assert_nodes(packing.monthly_saving, [0.0, 0.0, 1.0]);
    assert_says(stranded, "t/ReplicaSet/n1 requests 88 CPUs on a node where its GPUs' share is 46 CPUs");
    let (names, text) = files(&result, "");
    assert!(names == ["requests.yaml"] && text.contains("cpu: 46000m") && !text.contains("memory:"), "{text}");
}

#[test]
fn a_node_that_offers_no_gpu_is_not_just_empty() {
    let broken = |node| with(node, "status allocatable", json!({ "cpu": 96, "nvidia.com/gpu": 0 }));
    for (price, kind) in [("", SavingKind::Cash), (OWNED, SavingKind::Capacity)] {
        let result = one_empty(broken, &[]).analyze(Lever::Nodes, price);
        assert_eq!((result.only().pattern, result.only().kind), ("not-offered", kind));
    }
}

/// Two nodes. A job takes one GPU of `n1` and all of its memory.
fn on_slurm() -> Fleet {
    let node =
        |name| format!("NodeName={name} Arch=x86_64\n CPUTot=64\n Gres=gpu:h100:8\n RealMemory=8000\n State=IDLE\n\n");
    let job = samples::sacct(&["1 a 0 1440 n1 mem=8000M,gres/gpu=1"]);
    Fleet::default().file(&job).file(&(node("n1") + &node("n2")))
}

#[test]
fn owned_nodes_give_capacity_and_never_rent() {
    let result = on_slurm().analyze(Lever::Nodes, OWNED);
    assert_eq!(result.patterns(), ["spare-nodes", "stranded"]);
    assert!(result.findings.iter().all(|finding| finding.kind == SavingKind::Capacity));
    let (names, text) = files(&result, "");
    assert!(names == ["slurm-gpu-defaults.conf"] && text.ends_with("\nDefMemPerGPU=1000\n"), "{text}");
    let in_turns =
        samples::sacct(&["1 a 0 720 n1 gres/gpu=8", "2 a 0 720 n2 gres/gpu=8", "3 a 720 1440 n1 gres/gpu=8"]);
    let nodes = samples::node("n1", "gpu:h100:8") + &samples::node("n2", "gpu:h100:8");
    assert_eq!(Fleet::default().file(&in_turns).file(&nodes).analyze(Lever::Nodes, OWNED).status, Status::Clear);
}

#[test]
fn power_saving_is_written_only_with_the_sites_own_programs() {
    let programs = "nodes = { suspend_program = '/etc/slurm/off', resume_program = '/etc/slurm/on' }";
    let result = on_slurm().analyze(Lever::Nodes, programs);
    let Remedy::Nodes(fix) = &result.findings[0].remedy else { panic!("{result:?}") };
    let NodeChange::PowerSaving { idle_seconds, .. } = fix.change else { panic!("{result:?}") };
    assert_eq!(idle_seconds, 600);
    assert!(files(&result, programs).1.contains("\nSuspendProgram=/etc/slurm/off\n"));
    assert!(!files(&on_slurm().analyze(Lever::Nodes, ""), "").0.contains(&"slurm-power-saving.conf"));
    assert!(toml::from_str::<super::NodesSettings>("suspend_program = \"/bin/off\\nSlurmUser=x\"").is_err());
}

fn committed(gpus: u32) -> String {
    format!("price = [{{ rate = 1 }}]\ncommitment = [{{ model = 'H100', gpus = {gpus}, rate = 0.5, to = 2027-01-01 }}]")
}

#[test]
fn a_commitment_is_sized_by_the_nodes_that_are_needed_and_never_claims_cash() {
    let unused = one_empty(|node| node, &[]).analyze(Lever::Nodes, &committed(24));
    assert_eq!(unused.patterns(), ["spare-nodes", "commitment-too-large"]);
    assert!(unused.findings.iter().all(|finding| finding.kind == SavingKind::Capacity));
    assert_nodes(unused.findings[1].monthly_saving, [0.0, 0.5, 0.5]);
    assert!(
        unused.findings[1].text().fix.ends_with("ends on 2027-01-01, renew only 8 GPUs."),
        "{}",
        unused.findings[1].text().fix
    );

    // The node beyond the commitment should go, and not be committed to.
    assert_eq!(one_empty(|node| node, &[]).analyze(Lever::Nodes, &committed(8)).patterns(), ["empty-nodes"]);
    let busy = one_empty(|node| node, &[pod("more", "n2", 8, "Job")]);
    let small = busy.analyze(Lever::Nodes, &committed(8));
    assert_eq!((small.only().pattern, small.saving()), ("commitment-too-small", Some(0.0)));
    assert_nodes(small.only().monthly_saving_alone, [0.0, 0.5, 0.5]);
    assert_eq!(busy.analyze(Lever::Nodes, &committed(16)).status, Status::Clear);
}

#[test]
fn a_short_peak_is_not_worth_a_commitment() {
    let patterns = |minutes: i64| {
        let ended = json!([{ "state": { "terminated": { "finishedAt": at(minutes) } } }]);
        let peak = with(pod("peak", "n2", 8, "Job"), "status containerStatuses", ended);
        one_empty(|node| node, &[peak]).analyze(Lever::Nodes, &committed(8)).patterns().join(" ")
    };
    assert_eq!([patterns(600), patterns(960)], ["empty-nodes", "empty-nodes commitment-too-small"]);
}

#[test]
fn the_calculator_counts_whole_nodes_beyond_the_commitment() {
    let saving = |more: &[(&str, &str)]| {
        let flags = [&[("nodes", "4"), ("used-gpus", "9"), ("gpu-price", "1")], more].concat();
        calculate(Lever::Nodes, &flags, "monthly_saving").map(|money| money / NODE_MONTH)
    };
    assert_eq!(saving(&[]), Some(2.0));
    assert_eq!(saving(&[("committed-gpus", "24")]), Some(1.0));
    assert_eq!(saving(&[("cpus-per-node", "96"), ("cpus-per-gpu", "24")]), Some(1.0));
}

/// The expected cash in nodes, with the evidence of all findings.
fn packed_nodes(objects: Vec<Value>) -> (f64, String) {
    let findings = cluster(objects).analyze(Lever::Nodes, "").findings;
    let cash: f64 = findings.iter().filter_map(|finding| finding.monthly_cash.expected).sum();
    let evidence: Vec<String> = findings.iter().flat_map(|finding| finding.text().evidence.clone()).collect();
    ((cash / NODE_MONTH).round(), evidence.join(" "))
}

#[test]
fn a_pod_is_not_moved_against_its_placement_rules() {
    let packed = |of_pod: &dyn Fn(&str) -> Value, taint: &dyn Fn(&str) -> Value| {
        let objects = ["n1", "n2"].into_iter().flat_map(|name| {
            let labeled = with(node(name), "metadata labels kubernetes.io/hostname", name.into());
            let mut replica = pod(&format!("on-{name}"), name, 2, "ReplicaSet");
            replica["spec"].as_object_mut().unwrap().extend(of_pod(name).as_object().unwrap().clone());
            [with(labeled, "spec taints", json!([taint(name)])), replica]
        });
        packed_nodes(objects.collect())
    };
    let usual = |_: &str| json!({ "key": "nvidia.com/gpu", "effect": "NoSchedule" });
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let of_team = |name: &str| json!({ "key": format!("team-{name}"), "effect": "NoSchedule" });
    let in_hosts = |hosts: Value| {
        let term =
            json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": hosts }] });
        json!({ "affinity": { "nodeAffinity": { required: { "nodeSelectorTerms": [term] } } } })
    };
    let spread_by = |key: &str| json!({ "topologySpreadConstraints": [{ "topologyKey": key }] });
    assert_eq!(packed(&|_| spread_by("nvidia.com/gpu.product"), &usual).0, 1.0);
    let held = [
        (packed(&|_| spread_by("kubernetes.io/hostname"), &usual), "its spread constraint"),
        (packed(&|name| json!({ "nodeSelector": { "kubernetes.io/hostname": name } }), &usual), "its node selector"),
        (packed(&|name| in_hosts(json!([name])), &usual), "its node affinity"),
        (packed(&|_| json!({ "affinity": { "podAntiAffinity": { required: [{}] } } }), &usual), "anti-affinity"),
        (packed(&|name| json!({ "tolerations": [of_team(name)] }), &of_team), "the taint team-"),
    ];
    for ((nodes, evidence), rule) in held {
        assert!(nodes == 0.0 && evidence.contains(rule), "{nodes} {evidence}");
    }
    let product = json!({ "nodeSelector": { "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3" } });
    assert_eq!(packed(&|_| product.clone(), &usual).0, 1.0);
    assert_eq!(packed(&|_| in_hosts(json!(["n1", "n2"])), &usual).0, 1.0);
    assert_eq!(packed(&|_| json!({ "tolerations": [{ "operator": "Exists" }] }), &of_team).0, 1.0);
}

#[test]
fn a_partition_moves_only_to_a_free_one_of_its_profile() {
    let packed = |nodes: [(&str, u32, u32); 2]| {
        let mut objects = Vec::new();
        for (name, (profile, offered, used)) in ["n1", "n2"].into_iter().zip(nodes) {
            let resource = format!("nvidia.com/mig-{profile}");
            let labeled = with(node(name), "metadata labels nvidia.com/gpu.count", "8".into());
            objects.push(with(labeled, "status capacity", json!({ "cpu": 96, &resource: offered })));
            let limits = json!([{ "resources": { "limits": { "cpu": 1, &resource: 1 } } }]);
            let replica = |number| pod(&format!("{name}-{number}"), name, 0, "ReplicaSet");
            objects.extend((0..used).map(|number| with(replica(number), "spec containers", limits.clone())));
        }
        packed_nodes(objects).0
    };
    assert_eq!(packed([("1g.20gb", 32, 16); 2]), 1.0);
    assert_eq!(packed([("1g.20gb", 32, 20); 2]), 0.0);
    assert_eq!(packed([("1g.10gb", 56, 4), ("3g.40gb", 16, 2)]), 0.0);
}

#[test]
fn the_time_between_runs_is_no_saving_where_no_input_lists_the_node() {
    let runs = ["u a COMPLETED 0 60 n1", "u b COMPLETED 600 660 n1", "u c COMPLETED 1380 1440 n1"];
    let result = Fleet::default().file(&samples::runs(runs)).analyze(Lever::Nodes, "");
    assert_eq!(result.patterns(), [""; 0]);
}
