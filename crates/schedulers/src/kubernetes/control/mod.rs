//! Stopping a pod through its owner or by eviction, and writing to it.

mod api;
mod owners;
mod pods;
mod progress;
mod side_effects;

use gputhrift_io::excerpt;
use gputhrift_model::keep::{Keep, REASON_ANNOTATION, UNTIL_ANNOTATION};
use gputhrift_model::owners::{OwnerRef, Stop, Switch, class_of, merge_patch, way_to_stop};
use gputhrift_model::plan::Class;
use gputhrift_model::roster::control::Action;
use gputhrift_model::roster::control::{ActionError, RunRef, StopMethod, StopProgress, StopStep};
use gputhrift_model::time::Millis;
use gputhrift_model::words::utc_second;
use serde_json::{Value, json};

use self::api::{ApiClient, ApiError, segment};
use self::owners::{OwnerObject, value_at};
use self::pods::is_alive;
use crate::scheduler::{Control, MessageKind, WorkloadMessage, refuse};
use crate::settings::KubernetesSettings;

const JUPYTERHUB_COMPONENT: &str = "singleuser-server";

pub struct KubernetesControl<'a>(ApiClient<'a>);

fn path_of(who: &RunRef) -> Result<String, ActionError> {
    Ok(format!("/api/v1/namespaces/{}/pods/{}", segment(&who.owner.namespace)?, segment(&who.owner.workload)?))
}

fn keep_of(pod: &Value) -> Option<Keep> {
    let annotation = |key: &str| pod["metadata"]["annotations"][key].as_str().unwrap_or_default();
    let until = Some(annotation(UNTIL_ANNOTATION)).filter(|until| !until.is_empty());
    until.map(|until| Keep::new(until, annotation(REASON_ANNOTATION)))
}

impl<'a> KubernetesControl<'a> {
    pub fn new(settings: &'a KubernetesSettings) -> Self {
        Self(ApiClient::new(settings))
    }

    /// `None` once this pod has ended or is terminating, even if another has its name.
    fn same_pod(&self, who: &RunRef) -> Result<Option<Value>, ActionError> {
        Ok(self.0.get(&path_of(who)?)?.filter(|pod| pod["metadata"]["uid"] == who.id.as_str() && is_alive(pod)))
    }

    fn step_for(&self, who: &RunRef, now: Millis) -> Result<StopStep, ActionError> {
        let Some(pod) = self.same_pod(who)? else { return refuse("the pod no longer exists") };
        if keep_of(&pod) != who.condition.keep {
            return refuse("the pod has just been acknowledged");
        }
        // Scaling an owner down bypasses disruption budgets, so a dry-run eviction checks them first.
        self.evict(who, true)?;
        let chain = owners::above(&pod, &self.0)?;
        let references: Vec<OwnerRef> = chain.iter().map(|owner| owner.reference.clone()).collect();
        let stop = way_to_stop(&references).map_err(ActionError::Refused)?;
        if let Some(obstacle) = owners::marks(&pod).obstacle(!chain.is_empty()) {
            return refuse(obstacle);
        }
        // People often restart their notebooks at once, and that must not count as a failed stop.
        let is_watched = class_of(&references) != Some(Class::Interactive)
            && pod["metadata"]["labels"]["component"] != JUPYTERHUB_COMPONENT;
        Ok(match stop {
            Stop::Patch { owner, switch } => {
                StopStep { is_watched, ..self.patch_step(who, &chain[owner], switch, now)? }
            }
            Stop::Evict => StopStep {
                who: who.clone(),
                method: StopMethod::Evict,
                description: format!("evict pod {}/{}", who.owner.namespace, who.owner.workload),
                undo: "Create the pod again from its manifest.".to_owned(),
                is_watched,
            },
        })
    }

    fn patch_step(
        &self,
        who: &RunRef,
        owner: &OwnerObject,
        switch: &Switch,
        now: Millis,
    ) -> Result<StopStep, ActionError> {
        let OwnerObject { path, reference, object } = owner;
        let namespace = &who.owner.namespace;
        let title = format!("{} {namespace}/{}", reference.kind, reference.name);
        let before = value_at(object, switch.field);
        if switch.is_off(before) {
            return refuse(format!("{title} is already stopped, but its pod still exists"));
        }
        let off = switch.off(now);
        let tried = self.0.patch(&format!("{path}?dryRun=All"), &merge_patch(switch.field, &off))?;
        if *value_at(&tried, switch.field) != off {
            return refuse(format!("this version of {title} has no field {}", switch.field.join(".")));
        }
        let undo = if switch.is_reversible() {
            switch.command(namespace, reference, before).unwrap_or_default()
        } else {
            "The CronJob starts its next run on schedule. To start one now, use `kubectl create job --from`.".to_owned()
        };
        Ok(StopStep {
            who: who.clone(),
            description: format!("{} {title}", switch.verb),
            undo,
            method: StopMethod::Patch {
                path: path.clone(),
                uid: object["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
                field: switch.field.iter().map(|&key| key.to_owned()).collect(),
                value: off,
                reverse: Some(Box::new(merge_patch(switch.field, before))),
            },
            is_watched: true,
        })
    }

    fn evict(&self, who: &RunRef, is_dry_run: bool) -> Result<(), ActionError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": who.owner.workload, "namespace": who.owner.namespace },
            "deleteOptions": { "preconditions": { "uid": who.id } },
        });
        let path = format!("{}/eviction{}", path_of(who)?, if is_dry_run { "?dryRun=All" } else { "" });
        match self.0.post(&path, &eviction) {
            Err(ApiError::Status { code: 429, message }) => {
                refuse(format!("a disruption budget protects the pod ({message})"))
            }
            Err(ApiError::Status { code: 404 | 409, .. }) => refuse("the pod no longer exists"),
            answer => answer.map(drop).map_err(Into::into),
        }
    }
}

impl Control for KubernetesControl<'_> {
    fn prepare(&self, members: &[&RunRef], _: Action, now: Millis) -> Result<Vec<StopStep>, ActionError> {
        let steps = members.iter().map(|who| self.step_for(who, now)).collect::<Result<Vec<_>, _>>()?;
        side_effects::check(&steps, &self.0)?;
        Ok(steps)
    }

    fn signal(&self, _: &RunRef, _: &str) -> Result<(), ActionError> {
        refuse("a pod cannot be sent a signal before it is stopped")
    }

    fn stop(&self, step: &StopStep) -> Result<(), ActionError> {
        let StopMethod::Patch { path, uid, field, value, .. } = &step.method else {
            return self.evict(&step.who, false);
        };
        let mut patch = merge_patch(field, value);
        // A UID cannot change, so the patch fails on a newer object of the same name.
        patch["metadata"]["uid"] = uid.as_str().into();
        self.0.patch(path, &patch).map(drop).map_err(Into::into)
    }

    fn progress(&self, steps: &[StopStep]) -> Result<Vec<StopProgress>, ActionError> {
        progress::of(steps, &self.0)
    }

    /// Puts the owner's field back, unless somebody else has changed it since.
    fn undo(&self, step: &StopStep) -> Result<(), ActionError> {
        let StopMethod::Patch { path, uid, field, value, reverse: Some(reverse) } = &step.method else {
            return refuse("the earlier value was not recorded");
        };
        let is_as_left = |owner: &Value| owner["metadata"]["uid"] == uid.as_str() && value_at(owner, field) == value;
        let Some(owner) = self.0.get(path)?.filter(is_as_left) else {
            return refuse("the object has been changed or deleted in the meantime");
        };
        let mut patch = Value::clone(reverse);
        patch["metadata"]["resourceVersion"] = owner["metadata"]["resourceVersion"].clone();
        self.0.patch(path, &patch).map(drop).map_err(Into::into)
    }

    fn post(&self, who: &RunRef, message: &WorkloadMessage, now: Millis) -> Result<(), ActionError> {
        let namespace = segment(&who.owner.namespace)?;
        let pod = &who.owner.workload;
        let at = utc_second(now);
        let (level, reason) = match message.kind {
            MessageKind::Stopped => ("Warning", "GpuReclaimed"),
            MessageKind::Withdrawn => ("Normal", "GpuWarningWithdrawn"),
            MessageKind::Idle => ("Warning", "GpuIdle"),
        };
        let event = json!({
            "metadata": { "name": format!("gputhrift.{}.{}", message.id, who.id) },
            "involvedObject": { "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": who.id },
            "type": level,
            "reason": reason,
            "message": excerpt(&message.text, 1_000),
            "source": { "component": "gputhrift" },
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        match self.0.post(&format!("/api/v1/namespaces/{namespace}/events"), &event) {
            // The Event is named after the notice, so a conflict means that an earlier attempt succeeded.
            Ok(_) | Err(ApiError::Status { code: 409, .. }) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    fn keep_request(&self, who: &RunRef) -> Result<Option<Keep>, ActionError> {
        let pod = if who.id.is_empty() { self.0.get(&path_of(who)?)? } else { self.same_pod(who)? };
        Ok(pod.as_ref().and_then(keep_of))
    }

    fn keep(&self, who: &RunRef, keep: Option<&Keep>) -> Result<(), ActionError> {
        let reason = keep.map(|keep| &keep.reason).filter(|reason| !reason.is_empty());
        let annotations = json!({ UNTIL_ANNOTATION: keep.map(Keep::until_text), REASON_ANNOTATION: reason });
        let mut patch = json!({ "metadata": { "annotations": annotations } });
        if !who.id.is_empty() {
            patch["metadata"]["uid"] = who.id.as_str().into();
        }
        match self.0.patch(&path_of(who)?, &patch) {
            Err(ApiError::Status { code: 404, .. }) => {
                refuse(format!("there is no pod {}/{}", who.owner.namespace, who.owner.workload))
            }
            answer => answer.map(drop).map_err(Into::into),
        }
    }
}
