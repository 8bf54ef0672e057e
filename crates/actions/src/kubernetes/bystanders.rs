//! Stopping an owner takes all its pods at once, also those that were never judged.

use std::collections::btree_map::{BTreeMap, Entry};

use gputhrift_model::keep::UNTIL_ANNOTATION;
use gputhrift_reclaim::{Hindrance, Means, Step};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::api::{Api, segment};
use super::{is_alive, owners, refuse};

pub fn check(steps: &[Step], api: &Api) -> Result<(), Hindrance> {
    let stopped = |uid: &Value| {
        steps.iter().any(|step| matches!(&step.means, Means::Patch { uid: own, .. } if uid == own))
    };
    if steps.iter().all(|step| step.means == Means::Evict) {
        return Ok(());
    }
    let namespace = segment(&steps[0].who.owner.namespace)?;
    let (mut doomed, mut stopped_kinds) = (Vec::new(), BTreeMap::new());
    for pod in list(api, &format!("/api/v1/namespaces/{namespace}/pods"))? {
        if !is_alive(&pod) || pod["spec"]["nodeName"].is_null() {
            continue;
        }
        let kind = match stopped_kinds.entry(pod["metadata"]["ownerReferences"].to_string()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                // A DaemonSet's pod is none of theirs, nor is one of a kind that reclaim has no rights on.
                let chain = match owners::above(&pod, api) {
                    Err(Hindrance::Refused(_)) => Vec::new(),
                    chain => chain?,
                };
                new.insert(
                    chain
                        .into_iter()
                        .find(|owner| stopped(&owner.object["metadata"]["uid"]))
                        .map(|owner| owner.kind),
                )
            }
        };
        let Some(kind) = kind else { continue };
        let is_judged = steps.iter().any(|step| pod["metadata"]["uid"] == step.who.id.as_str());
        // A job's launcher or head has nothing to do without its workers.
        let is_auxiliary = kind.contains("Job")
            && !has_devices(&pod)
            && pod["metadata"]["annotations"][UNTIL_ANNOTATION].is_null();
        if !is_judged && !is_auxiliary {
            return refuse(format!(
                "stopping its {kind} would also stop the pod {}, which was not judged with it",
                name(&pod)
            ));
        }
        doomed.push(pod);
    }
    let budgets = list(api, &format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"))?;
    match budgets.iter().find(|budget| is_exceeded(budget, &doomed)) {
        Some(budget) => {
            refuse(format!("the disruption budget {} does not let all its pods go", name(budget)))
        }
        None => Ok(()),
    }
}

fn list(api: &Api, path: &str) -> Result<Vec<Value>, Hindrance> {
    let items = api.get(path)?.and_then(|mut list| serde_json::from_value(list["items"].take()).ok());
    items.ok_or_else(|| Hindrance::Failed(format!("Kubernetes: {path} is not a list")))
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// A pod can also be given GPUs by its environment or, under KAI, by an annotation.
fn has_devices(pod: &Value) -> bool {
    let asks = |container: &Value| {
        let mut resources = container["resources"]["limits"].as_object().into_iter().flatten();
        let mut variables = container["env"].as_array().into_iter().flatten();
        resources.any(|(resource, _)| resource.contains('/'))
            || variables
                .any(|variable| variable["name"] == "NVIDIA_VISIBLE_DEVICES" && variable["value"] != "void")
    };
    pod["spec"]["containers"].as_array().into_iter().flatten().any(asks)
        || !pod["spec"]["resourceClaims"].is_null()
        || pod["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten()
            .any(|(key, _)| key.starts_with("gpu-"))
}

/// A trial eviction asks only about one pod.
fn is_exceeded(budget: &Value, doomed: &[Value]) -> bool {
    let selector = serde_json::from_value::<LabelSelector>(budget["spec"]["selector"].clone());
    let Some(selector) = selector.ok().and_then(|selector| Selector::try_from(selector).ok()) else {
        return false;
    };
    let counts = |pod: &&Value| {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        selector.matches(&serde_json::from_value(pod["metadata"]["labels"].clone()).unwrap_or_default())
            && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    };
    doomed.iter().filter(counts).count() as u64 > budget["status"]["disruptionsAllowed"].as_u64().unwrap_or(0)
}
