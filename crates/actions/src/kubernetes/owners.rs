//! Which object to change so that a pod stops and does not return.

use gputhrift_model::time::Millis;
use gputhrift_model::words::utc_second;
use gputhrift_reclaim::Hindrance;
use serde_json::{Value, json};

use super::api::{Api, segment};

const DEEPEST: usize = 8;

pub struct Owner {
    pub path: String,
    pub group: String,
    pub kind: String,
    pub object: Value,
}

/// The field that stops an owner.
pub struct Switch {
    pub field: Vec<String>,
    pub off: Value,
    pub verb: &'static str,
}

/// From the pod's own controller up. An owner that has gone ends the chain.
pub fn above(pod: &Value, api: &Api) -> Result<Vec<Owner>, Hindrance> {
    let namespace = segment(pod["metadata"]["namespace"].as_str().unwrap_or_default())?;
    let mut chain: Vec<Owner> = Vec::new();
    while chain.len() < DEEPEST {
        let references =
            chain.last().map_or(pod, |owner| &owner.object)["metadata"]["ownerReferences"].as_array();
        let Some(reference) =
            references.into_iter().flatten().find(|reference| reference["controller"] == true).cloned()
        else {
            break;
        };
        let [version, kind, name] =
            ["apiVersion", "kind", "name"].map(|key| reference[key].as_str().unwrap_or_default());
        let (group, root) = match version.split_once('/') {
            Some((group, version)) => (group, format!("/apis/{}/{}", segment(group)?, segment(version)?)),
            None => ("", format!("/api/{}", segment(version)?)),
        };
        if ["DaemonSet", "Node"].contains(&kind) {
            return Err(Hindrance::Refused(format!("its {kind} would bring it back at once")));
        }
        let resources = api.get(&root)?.unwrap_or_default();
        let mut of_kind = resources["resources"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|resource| resource["kind"] == kind);
        let Some(plural) =
            of_kind.find_map(|resource| resource["name"].as_str().filter(|name| !name.contains('/')))
        else {
            break;
        };
        let path = format!("{root}/namespaces/{namespace}/{plural}/{}", segment(name)?);
        let found = api.get(&path).map_err(|failure| match failure.status {
            403 => Hindrance::Refused(failure.cause),
            _ => failure.into(),
        })?;
        let Some(object) = found.filter(|object| object["metadata"]["uid"] == reference["uid"]) else {
            break;
        };
        chain.push(Owner { path, group: group.to_owned(), kind: kind.to_owned(), object });
    }
    Ok(chain)
}

impl Owner {
    pub fn switch(&self, now: Millis) -> Option<Switch> {
        let stamp = || json!(utc_second(now));
        let (field, off, verb): (&[&str], _, _) = match (self.group.as_str(), self.kind.as_str()) {
            ("apps", "Deployment" | "StatefulSet" | "ReplicaSet")
            | ("", "ReplicationController")
            | ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => {
                (&["spec", "replicas"], json!(0), "scale to zero")
            }
            ("batch", "Job")
            | ("jobset.x-k8s.io", "JobSet")
            | ("ray.io", "RayJob" | "RayCluster")
            | ("trainer.kubeflow.org", "TrainJob") => (&["spec", "suspend"], json!(true), "suspend"),
            ("kubeflow.org", "Notebook") => {
                (&["metadata", "annotations", "kubeflow-resource-stopped"], stamp(), "stop")
            }
            ("kubeflow.org", kind) if kind.ends_with("Job") => {
                (&["spec", "runPolicy", "suspend"], json!(true), "suspend")
            }
            ("serving.kserve.io", "InferenceService" | "LLMInferenceService") => {
                (&["metadata", "annotations", "serving.kserve.io/stop"], json!("true"), "stop")
            }
            _ => return None,
        };
        Some(Switch { field: field.iter().map(|&key| key.to_owned()).collect(), off, verb })
    }

    pub fn is_queued(&self) -> bool {
        !self.object["metadata"]["labels"]["kueue.x-k8s.io/queue-name"].is_null()
    }
}

pub fn value_at<'a>(object: &'a Value, field: &[String]) -> &'a Value {
    field.iter().fold(object, |inner, key| &inner[key])
}

/// The merge patch that sets one field.
pub fn setting(field: &[String], value: &Value) -> Value {
    field.iter().rev().fold(value.clone(), |inner, key| json!({ key: inner }))
}
