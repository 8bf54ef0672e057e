//! Changes the simulated cluster as the report and its files tell an operator to, and in no other way.

use std::collections::BTreeMap;

use gputhrift_fleetsim::cloud::{Autoscaler, Cloud, Cluster, Pool, Scoring, Workload};
use gputhrift_levers::{Finding, Lever};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::time::{MINUTE, Millis};
use gputhrift_report::Report;
use serde_json::{Value, json};

/// The idle lever assumes that a GPU is reclaimed when it has done nothing for this long.
const RECLAIM_AFTER: Millis = 30 * MINUTE;

type Files = BTreeMap<&'static str, String>;

/// The later levers change a job's speed or its GPU model, which the simulator cannot do.
pub fn can_apply(finding: &Finding) -> bool {
    matches!(finding.lever, Lever::Nodes | Lever::Idle)
}

pub fn apply(cloud: &Cloud, before: &Cluster, report: &Report, files: &Files) -> Cloud {
    let mut cloud = cloud.clone();
    for (&path, text) in files {
        match path {
            "nodes/second-scheduler-config.yaml" => cloud.scoring = scoring(&documents(text)[0]["profiles"][0]),
            "nodes/cluster-autoscaler-values.yaml" => {
                set_cluster_autoscaler(&mut cloud, &documents(text)[0]["extraArgs"])
            }
            "nodes/node-pools.md" => follow_pool_steps(&mut cloud, text),
            "nodes/karpenter.sh" => set_karpenter(&mut cloud, text),
            "nodes/requests.yaml" => set_requests(&mut cloud, &documents(text)),
            _ => assert!(!path.starts_with("nodes/"), "the simulator cannot apply {path}"),
        }
    }
    for finding in report.findings.iter().filter(|finding| can_apply(finding)) {
        follow_advice(&mut cloud, before, finding, files);
    }
    cloud
}

/// For the fixes that are not in a file.
fn follow_advice(cloud: &mut Cloud, before: &Cluster, finding: &Finding, files: &Files) {
    match finding.pattern {
        "dormant" => {
            let (_, name) = finding.subject.rsplit_once('/').unwrap();
            let pod = before.pods.iter().find(|pod| pod.name == name).unwrap();
            cloud.workloads[pod.workload].tasks[pod.task].forgotten = RECLAIM_AFTER;
        }
        "billed-outside" => pool_of(cloud, finding).lost_instances = 0,
        "scattered" => allow_evictions(cloud, finding, files),
        // The files have the first one's fix. The second asks owners to give up a protection, and ours refuse.
        "empty-nodes" | "held-nodes" => {}
        _ => assert!(finding.monthly_cash.expected.unwrap_or(0.0) == 0.0, "the simulator cannot apply {finding:?}"),
    }
}

/// The pools of a simulated cluster have different GPU models.
fn pool_of<'a>(cloud: &'a mut Cloud, finding: &Finding) -> &'a mut Pool {
    let catalog = Catalog::with(&[]);
    let is_named = |pool: &&mut Pool| {
        let found = catalog.find(pool.machine.model);
        finding.subject.trim_end_matches(')').ends_with(&found.model().unwrap().model)
    };
    cloud.pools.iter_mut().find(is_named).unwrap_or_else(|| panic!("no pool is {}", finding.subject))
}

/// While some pods would lose work, the files remove only empty nodes. The fix is to annotate those pods first, and
/// then to let the autoscaler evict the others.
fn allow_evictions(cloud: &mut Cloud, finding: &Finding, files: &Files) {
    for workload in &mut cloud.workloads {
        workload.is_annotated |= is_meant(workload, &finding.text().fix);
    }
    let values = files.get("nodes/cluster-autoscaler-values.yaml");
    let raised = values.and_then(|text| text.split_once("then raise it to ")?.1.split_once(".\n"));
    if let Autoscaler::Karpenter { only_when_empty, .. } = &mut pool_of(cloud, finding).autoscaler {
        *only_when_empty &= !finding.text().fix.contains("WhenEmptyOrUnderutilized");
    } else if let Some((threshold, _)) = raised {
        set_cluster_autoscaler(cloud, &json!({ "scale-down-gpu-utilization-threshold": threshold }));
    }
}

fn documents(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

fn number(text: &str, unit: &str) -> usize {
    text.strip_suffix(unit).and_then(|digits| digits.parse().ok()).unwrap_or_else(|| panic!("{text} is not in {unit}"))
}

fn minutes(text: &str) -> Millis {
    number(text, "m") as Millis * MINUTE
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

fn is_meant(workload: &Workload, text: &str) -> bool {
    text.replace('\\', "").contains(&workload.name)
}

fn scoring(profile: &Value) -> Scoring {
    let default = Scoring::default();
    let plugins = &profile["plugins"]["multiPoint"];
    let weight = |name, default: f64| match named(&plugins["disabled"], name) {
        Value::Null => named(&plugins["enabled"], name)["weight"].as_f64().unwrap_or(default),
        _ => 0.0,
    };
    let strategy = &named(&profile["pluginConfig"], "NodeResourcesFit")["args"]["scoringStrategy"];
    let resource_weight = |name| named(&strategy["resources"], name)["weight"].as_f64().unwrap_or(0.0);
    Scoring {
        packs: strategy["type"] == "MostAllocated",
        resources: ["nvidia.com/gpu", "cpu", "memory"].map(resource_weight),
        fit: weight("NodeResourcesFit", default.fit),
        balance: weight("NodeResourcesBalancedAllocation", default.balance),
        spread: weight("PodTopologySpread", default.spread),
    }
}

/// It is installed if it was not. Its flags apply to every node group, and those that are not given stay as they are.
fn set_cluster_autoscaler(cloud: &mut Cloud, flags: &Value) {
    for pool in &mut cloud.pools {
        if pool.autoscaler == Autoscaler::None {
            pool.autoscaler = Autoscaler::DEFAULT_CLUSTER_AUTOSCALER;
        }
        let Autoscaler::ClusterAutoscaler { gpu_threshold, unneeded_time, delay_after_add } = &mut pool.autoscaler
        else {
            continue;
        };
        for (flag, value) in flags.as_object().unwrap() {
            let value = value.as_str().unwrap();
            match flag.as_str() {
                "scale-down-gpu-utilization-threshold" => *gpu_threshold = value.parse().unwrap(),
                "scale-down-unneeded-time" => *unneeded_time = minutes(value),
                "scale-down-delay-after-add" => *delay_after_add = minutes(value),
                _ => panic!("the simulator does not know --{flag}"),
            }
        }
    }
}

/// The steps list the workloads to annotate first, and then have a command for each pool.
fn follow_pool_steps(cloud: &mut Cloud, steps: &str) {
    for workload in &mut cloud.workloads {
        workload.is_annotated |= steps.lines().any(|line| line.starts_with("- ") && is_meant(workload, line));
    }
    for pool in &mut cloud.pools {
        if let Some((_, rest)) = steps.split_once(&format!("--nodegroup-name {} --scaling-config minSize=", pool.name))
        {
            pool.min_nodes = number(rest.lines().next().unwrap(), "");
        }
    }
}

fn set_karpenter(cloud: &mut Cloud, script: &str) {
    let delay = minutes(script.lines().find_map(|line| line.strip_prefix("delay=")).unwrap());
    let words: Vec<&str> = script.split(|letter: char| !letter.is_alphanumeric()).collect();
    for pool in &mut cloud.pools {
        if let Some(row) = words.windows(2).find(|row| row[0] == pool.name && row[1].starts_with("WhenEmpty")) {
            pool.autoscaler =
                Autoscaler::Karpenter { only_when_empty: row[1] == "WhenEmpty", consolidate_after: delay };
        }
    }
}

fn set_requests(cloud: &mut Cloud, parts: &[Value]) {
    for part in parts {
        let name = part["workload"].as_str().unwrap();
        let request = &mut cloud.workloads.iter_mut().find(|workload| is_meant(workload, name)).unwrap().request;
        let wanted = &part["resources"]["requests"];
        request.cpus = wanted["cpu"].as_str().map_or(request.cpus, |text| number(text, "m") / 1_000);
        request.memory_gib = wanted["memory"].as_str().map_or(request.memory_gib, |text| number(text, "Mi") / 1_024);
    }
}
