//! The GPU Operator and its device plugin: their configuration, the nodes' labels, and what pods ask for.

use std::collections::BTreeMap;

use gputhrift_model::plan::{Class, Mode, Sharing};
use serde_json::{Value, json};

use crate::names::identifier;
use crate::pools::{Pool, Request, Site};
use crate::{Files, dra, mig_parted, yaml};

pub const MIG_CONFIG: &str = "kubernetes/mig-parted-config.yaml";
pub const PLUGIN_CONFIG: &str = "kubernetes/device-plugin-config.yaml";
pub const VALUES: &str = "kubernetes/gpu-operator-values.yaml";
pub const PRIORITIES: &str = "kubernetes/priority-classes.yaml";
pub const WORKLOADS: &str = "kubernetes/workloads.yaml";
pub const LABELS: &str = "kubernetes/label-node.sh";

pub const POOL_LABEL: &str = "gputhrift/pool";
const SHARED_TAINT: &str = "gputhrift/shared";
const UNSHARED: &str = "unshared";

pub fn files(site: &Site) -> Files {
    let config_map = |name: &str, data: Value| json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "namespace": "gpu-operator" }, "data": data });
    let tolerated = |key: &str| json!({ "key": key, "operator": "Exists", "effect": "NoSchedule" });
    let values = json!({
        "mig": { "strategy": "mixed" },
        "migManager": { "config": { "name": "gputhrift-mig", "default": "all-disabled" } },
        "devicePlugin": { "config": { "name": "gputhrift-sharing", "default": UNSHARED } },
        "daemonsets": { "tolerations": [tolerated("nvidia.com/gpu"), tolerated(SHARED_TAINT)] },
    });
    let templates = site.pools.iter().flat_map(|pool| {
        pool.requests
            .iter()
            .enumerate()
            .map(move |(position, request)| pod_template(site, pool, request, position))
    });
    vec![
        (
            MIG_CONFIG,
            yaml::file("", [config_map("gputhrift-mig", json!({ "config.yaml": mig_parted::config(site) }))]),
        ),
        (PLUGIN_CONFIG, yaml::file("", [config_map("gputhrift-sharing", json!(plugin_configs(site)))])),
        (
            VALUES,
            yaml::file(
                "Helm values. Add any tolerations that your own values have: a list replaces a list.",
                [values],
            ),
        ),
        (
            PRIORITIES,
            yaml::file("They order the queue, and preempt nothing.", Class::ALL.map(priority_class)),
        ),
        (
            WORKLOADS,
            yaml::file(
                "A PodTemplate runs nothing. Copy its spec into the workload, with the stated replicas.",
                templates,
            ),
        ),
        (LABELS, label_script(site)),
        (dra::FILE, dra::claims(site)),
    ]
}

/// The plugin's MPS gives every client the same part, so unlike batch replicas take turns there instead.
pub fn plugin_sharing(pool: &Pool) -> Option<Sharing> {
    let sharing = pool.sharing().filter(|sharing| sharing.replicas > 1)?;
    Some(if sharing.mode == Mode::Mps && pool.requests.len() > 1 {
        Sharing { mode: Mode::TimeSlicing, ..sharing }
    } else {
        sharing
    })
}

fn config_key(pool: &Pool) -> String {
    plugin_sharing(pool)
        .map_or(UNSHARED.to_owned(), |sharing| format!("{}-{}", sharing.mode.name(), sharing.replicas))
}

fn mig_resource(profile: &str) -> String {
    format!("nvidia.com/mig-{}", profile.replace('+', "."))
}

/// Where a pool's instances are all one tenant's batch and interactive work, how many could take turns in each.
pub fn turns_in_instances(site: &Site, pool: &Pool) -> BTreeMap<String, u32> {
    let is_allowed = pool.requests.iter().all(|request| {
        request.workload.tenant == pool.requests[0].workload.tenant
            && matches!(request.workload.class, Class::Batch | Class::Interactive)
            && request.workload.target.is_none()
    });
    let mut turns: BTreeMap<String, u32> = BTreeMap::new();
    for request in pool.requests.iter().filter(|_| is_allowed) {
        let Some(profile) = request.seat.profile.as_deref().and_then(|name| pool.card.profile(name)) else {
            continue;
        };
        let (need, share) =
            (site.need(request.workload, pool.card), f64::from(profile.sms) / f64::from(pool.card.sms));
        let fitting = ((profile.memory_gib / need.memory_gib).min(share / need.load) as u32).min(16);
        turns
            .entry(mig_resource(&profile.name))
            .and_modify(|least| *least = fitting.min(*least))
            .or_insert(fitting);
    }
    turns.retain(|_, replicas| *replicas > 1);
    turns
}

fn plugin_configs(site: &Site) -> BTreeMap<String, String> {
    let config = |strategy: &str, sharing: Option<(&str, Value)>| {
        let mut config = json!({ "version": "v1", "flags": { "migStrategy": strategy } });
        if let Some((kind, resources)) = sharing {
            config["sharing"][kind] = json!({ "renameByDefault": true, "resources": resources });
            if kind != "mps" {
                config["sharing"][kind]["failRequestsGreaterThanOne"] = true.into();
            }
        }
        yaml::text(&config)
    };
    let mut configs = BTreeMap::from([(UNSHARED.to_owned(), config("mixed", None))]);
    for pool in site.configurations() {
        if let Some(Sharing { mode, replicas }) = plugin_sharing(pool) {
            let kind = if mode == Mode::Mps { "mps" } else { "timeSlicing" };
            let resources = json!([{ "name": "nvidia.com/gpu", "replicas": replicas }]);
            configs.insert(config_key(pool), config("none", Some((kind, resources))));
        }
        let turns = turns_in_instances(site, pool);
        if !turns.is_empty() {
            let resources =
                turns.iter().map(|(name, replicas)| json!({ "name": name, "replicas": replicas }));
            configs.insert(
                format!("{}-sliced", pool.name),
                config("mixed", Some(("timeSlicing", resources.collect()))),
            );
        }
    }
    configs
}

fn priority_class(class: Class) -> Value {
    let value = match class {
        Class::Serving => 4_000,
        Class::Interactive => 3_000,
        Class::Training => 2_000,
        Class::Batch => 1_000,
    };
    json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": { "name": format!("gputhrift-{}", class.name()) },
        "value": value,
        "preemptionPolicy": "Never",
    })
}

pub fn metadata(name: &str, request: &Request) -> Value {
    let annotations =
        json!({ "gputhrift/workload": request.workload.name, "gputhrift/tenant": request.workload.tenant });
    json!({ "name": name, "namespace": identifier(&request.workload.tenant), "annotations": annotations })
}

fn pod_template(site: &Site, pool: &Pool, request: &Request, position: usize) -> Value {
    let sharing = plugin_sharing(pool);
    let resource = match &request.seat.profile {
        Some(profile) => mig_resource(profile),
        None if sharing.is_some() => "nvidia.com/gpu.shared".to_owned(),
        None => "nvidia.com/gpu".to_owned(),
    };
    let mut spec = json!({
        "priorityClassName": format!("gputhrift-{}", request.workload.class.name()),
        "nodeSelector": { POOL_LABEL: pool.name },
        "containers": [{ "name": "main", "image": "your-image", "resources": { "limits": { resource: request.gpus.to_string() } } }],
    });
    let mut metadata = metadata(&request.name(pool, position), request);
    let mut note = |key: &str, value: u64| {
        metadata["annotations"][format!("gputhrift/{key}")] = value.to_string().into()
    };
    note("replicas", request.count.into());
    request.seat.batch.into_iter().for_each(|batch| note("batch", batch.into()));
    request.seat.processes.into_iter().for_each(|processes| note("processes", processes.into()));
    if let Some(sharing) = sharing {
        // The plugin enforces this under MPS. Under time-slicing, only the workload itself can keep to it.
        let limit = match sharing.mode {
            Mode::Mps => site.mps_limits(pool, request).0,
            _ => (site.need(request.workload, pool.card).memory_gib * 1024.0).ceil() as u64,
        };
        note("memory-limit-mib", limit);
        spec["tolerations"] =
            json!([{ "key": SHARED_TAINT, "operator": "Equal", "value": pool.name, "effect": "NoSchedule" }]);
    }
    json!({ "apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": { "spec": spec } })
}

fn label_script(site: &Site) -> String {
    let case = |pool: &Pool, is_planned: bool| {
        let is_shared = is_planned && plugin_sharing(pool).is_some();
        let mig = if pool.card.compute_slices > 0 { &pool.name } else { "" };
        let own = if is_planned { &pool.name } else { "" };
        format!(
            "  {}) pool='{own}' mig='{mig}' sharing={} is_shared={is_shared} ;;\n",
            pool.name,
            config_key(pool)
        )
    };
    let planned = site.pools.iter().map(|pool| case(pool, true));
    let cases: String = planned.chain(site.before.iter().map(|pool| case(pool, false))).collect();
    format!(
        r#"#!/bin/sh
# Usage: sh label-node.sh POOL NODE
# Puts a node into a pool. A new MIG layout stops its GPU pods, so drain it first.
set -eu
node=${{2:?give a pool and a node}}
case $1 in
{cases}  *) echo "no such pool: $1" >&2; exit 2 ;;
esac

if [ -n "$pool" ]; then pool="{POOL_LABEL}=$pool"; else pool={POOL_LABEL}-; fi
kubectl label node "$node" --overwrite "$pool" "nvidia.com/device-plugin.config=$sharing"
[ -z "$mig" ] || kubectl label node "$node" --overwrite "nvidia.com/mig.config=$mig"
if $is_shared; then
  kubectl taint node "$node" --overwrite "{SHARED_TAINT}=$1:NoSchedule"
elif kubectl get node "$node" -o 'jsonpath={{.spec.taints[*].key}}' | grep -q {SHARED_TAINT}; then
  kubectl taint node "$node" {SHARED_TAINT}-
fi
"#
    )
}
