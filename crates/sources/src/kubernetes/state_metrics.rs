//! Rebuilds past nodes and pods from kube-state-metrics, so that they are read as listed ones are.

use std::collections::BTreeMap;

use gputhrift_model::telemetry::Labels;
use gputhrift_model::time::{self, Interval, MINUTE, Millis};
use serde_json::json;

use super::object::{Container, Moment, Object, Reference};
use crate::table::dates::from_epoch;

/// Their samples say when a pod or node was there.
pub const TIMED: &str = "kube_pod_container_resource_requests|kube_pod_init_container_resource_requests|\
    kube_node_status_capacity";
/// Of these, the last value is enough.
pub const OF_PODS: [&str; 5] =
    ["kube_pod_start_time", "kube_pod_completion_time", "kube_pod_owner", "kube_pod_info", "kube_pod_labels"];
pub const OF_OTHERS: [&str; 3] = ["kube_node_labels", "kube_replicaset_owner", "kube_job_owner"];

/// vLLM's, under its name and its former one. They come with a pod's labels, as the others do.
pub const KV_CACHE: [&str; 2] = ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"];

const NODE_LABELS: [&str; 4] =
    ["nvidia.com/gpu.product", "nvidia.com/gpu.count", "nvidia.com/gpu.replicas", "nvidia.com/gpu.memory"];
/// A series that stops longer than this before the others do has ended.
const STALE: Millis = 5 * MINUTE;

pub fn is_read(name: &str) -> bool {
    TIMED.split('|').chain(OF_PODS).chain(OF_OTHERS).chain(KV_CACHE).any(|known| known == name)
}

/// The first and last sample of a series, with the last value and the step before it.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    first: Millis,
    last: Millis,
    step: Millis,
    value: f64,
    peak: f64,
}

impl Seen {
    pub fn at(at: Millis, value: f64) -> Self {
        Self { first: at, last: at, step: 0, value, peak: value }
    }

    pub fn merge(&mut self, other: Self) {
        let (earlier, later) = if other.last < self.last { (other, *self) } else { (*self, other) };
        let steps = [earlier.step, later.step, later.first - earlier.last]
            .into_iter()
            .filter(|&step| step > 0 && step <= STALE);
        // The usual step is the longest, since a second scraper only shortens them.
        *self = Self {
            first: earlier.first.min(later.first),
            step: steps.max().unwrap_or(0),
            peak: earlier.peak.max(later.peak),
            ..later
        };
    }
}

#[derive(Default)]
pub struct StateMetrics(BTreeMap<(String, Labels), Seen>);

impl StateMetrics {
    pub fn add(&mut self, name: &str, labels: Labels, seen: Seen) {
        if labels.get("resource").is_none_or(|resource| resource.starts_with("nvidia_com_")) {
            self.0.entry((name.to_owned(), labels)).and_modify(|known| known.merge(seen)).or_insert(seen);
        }
    }

    /// By `namespace/pod`.
    pub fn take_kv_cache_peaks(&mut self) -> BTreeMap<String, f64> {
        let mut peaks = BTreeMap::new();
        for ((_, labels), seen) in self.0.extract_if(.., |(name, _), _| KV_CACHE.contains(&name.as_str())) {
            if let Some((namespace, pod)) =
                labels.get("namespace").zip(labels.get("pod")).filter(|_| (0.0..=1.0).contains(&seen.peak))
            {
                let peak = peaks.entry(format!("{namespace}/{pod}")).or_insert(seen.peak);
                *peak = seen.peak.max(*peak);
            }
        }
        peaks
    }

    /// By cluster.
    pub fn into_objects(self) -> BTreeMap<String, Vec<Object>> {
        let is_timed = |name: &str| TIMED.split('|').any(|timed| timed == name);
        let data_end = self
            .0
            .iter()
            .filter(|((name, _), _)| is_timed(name))
            .map(|(_, seen)| seen.last)
            .max()
            .unwrap_or(0);
        let mut objects: BTreeMap<[&str; 5], Object> = BTreeMap::new();
        let mut requests: BTreeMap<([&str; 5], bool, &str), Container> = BTreeMap::new();
        for ((name, labels), seen) in &self.0 {
            let label = |key: &str| {
                labels.get(&format!("exported_{key}")).or(labels.get(key)).map_or("", String::as_str)
            };
            let (kind, own_name) = match name.split('_').nth(1) {
                Some("pod") => ("Pod", label("pod")),
                Some("node") => ("Node", label("node")),
                Some("job") => ("Job", label("job_name")),
                _ => ("ReplicaSet", label("replicaset")),
            };
            let key = [
                label("cluster"),
                kind,
                if kind == "Node" { "" } else { label("namespace") },
                own_name,
                if kind == "Pod" { label("uid") } else { "" },
            ];
            let object = objects.entry(key).or_insert_with(|| blank(key));
            if is_timed(name) && (kind == "Node" || !label("node").is_empty()) {
                let time = Interval::new(seen.first, seen.last + seen.step);
                let (known, goes_on) = object.observed.unwrap_or((time, false));
                object.observed = Some((known.hull(time), goes_on || seen.last + STALE >= data_end));
            }
            match name.as_str() {
                "kube_node_status_capacity" => {
                    let resource = resource_name(label("resource"));
                    let most = seen.value.max(object.status.capacity.number(&resource).unwrap_or(0.0));
                    object.status.capacity.set(&resource, most);
                }
                _ if is_timed(name) => {
                    let container =
                        requests.entry((key, name.contains("_init_"), label("container"))).or_default();
                    container.resources.requests.set(&resource_name(label("resource")), seen.value);
                    if !label("node").is_empty() {
                        label("node").clone_into(&mut object.spec.node_name);
                    }
                }
                _ => describe(object, name, labels, &label, seen.value),
            }
        }
        for ((key, is_init, _), container) in requests {
            let spec = &mut objects.entry(key).or_default().spec;
            if is_init { &mut spec.init_containers } else { &mut spec.containers }.push(container);
        }
        let mut clusters: BTreeMap<String, Vec<Object>> = BTreeMap::new();
        let is_known =
            |object: &Object| object.observed.is_some() || !["Pod", "Node"].contains(&object.kind.as_str());
        objects
            .into_iter()
            .filter(|(_, object)| is_known(object))
            .for_each(|(key, object)| clusters.entry(key[0].to_owned()).or_default().push(object));
        clusters
    }
}

fn blank([_, kind, namespace, name, uid]: [&str; 5]) -> Object {
    let mut object = Object { kind: kind.to_owned(), ..Object::default() };
    (object.metadata.namespace, object.metadata.name, object.metadata.uid) =
        (namespace.to_owned(), name.to_owned(), uid.to_owned());
    object
}

fn describe<'a>(
    object: &mut Object,
    name: &str,
    labels: &Labels,
    label: &dyn Fn(&str) -> &'a str,
    value: f64,
) {
    match name {
        "kube_pod_start_time" => object.status.start_time = Moment(from_epoch(value)),
        "kube_pod_completion_time" => {
            let finished = from_epoch(value).map(|at| time::timestamp(at).to_string());
            object.status.container_statuses =
                vec![json!({ "state": { "terminated": { "finishedAt": finished } } })];
            "Succeeded".clone_into(&mut object.status.phase);
        }
        "kube_pod_info" => label("priority_class").clone_into(&mut object.spec.priority_class_name),
        "kube_node_labels" | "kube_pod_labels" => {
            for (key, value) in
                labels.iter().filter_map(|(key, value)| Some((key.strip_prefix("label_")?, value)))
            {
                let original = NODE_LABELS.iter().find(|known| known.replace(['.', '/'], "_") == key);
                object.metadata.labels.set(original.unwrap_or(&key), value.as_str());
            }
        }
        _ if ["", "<none>"].contains(&label("owner_kind")) => {}
        _ => {
            object.metadata.owner_references = vec![Reference {
                kind: label("owner_kind").to_owned(),
                name: label("owner_name").to_owned(),
                ..Reference::default()
            }]
        }
    }
}

/// `nvidia_com_mig_1g_10gb` was `nvidia.com/mig-1g.10gb`.
fn resource_name(sanitised: &str) -> String {
    let name = sanitised.trim_start_matches("nvidia_com_");
    format!(
        "nvidia.com/{}",
        name.replacen("mig_", "mig-", 1).replace("_percentage", "-percentage").replace('_', ".")
    )
}
