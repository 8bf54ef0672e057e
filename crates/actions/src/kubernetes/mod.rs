//! Stopping a pod through its owner or by eviction, and writing to it.

mod api;
mod bystanders;
mod owners;

use gputhrift_model::keep::{Keep, REASON_ANNOTATION, UNTIL_ANNOTATION};
use gputhrift_model::settings::KubernetesSettings;
use gputhrift_model::time::Millis;
use gputhrift_model::words::utc_second;
use gputhrift_reclaim::{Hindrance, Means, Notice, NoticeKind, Step, Who};
use gputhrift_sources::excerpt;
use serde_json::{Value, json};

use self::api::{Api, Failure, segment};
use self::owners::{Owner, Switch, setting, value_at};
use crate::wording::Message;

pub struct Kubernetes<'a>(Api<'a>);

fn path_of(who: &Who) -> Result<String, Hindrance> {
    Ok(format!(
        "/api/v1/namespaces/{}/pods/{}",
        segment(&who.owner.namespace)?,
        segment(&who.owner.workload)?
    ))
}

fn is_alive(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && ["Succeeded", "Failed"].iter().all(|phase| pod["status"]["phase"] != *phase)
}

fn refuse<T>(cause: impl Into<String>) -> Result<T, Hindrance> {
    Err(Hindrance::Refused(cause.into()))
}

impl<'a> Kubernetes<'a> {
    pub fn new(settings: &'a KubernetesSettings) -> Self {
        Self(Api::new(settings))
    }

    /// `None` once this pod is over or on its way out, even if another has its name.
    fn same_pod(&self, who: &Who) -> Result<Option<Value>, Hindrance> {
        Ok(self
            .0
            .get(&path_of(who)?)?
            .filter(|pod| pod["metadata"]["uid"] == who.id.as_str() && is_alive(pod)))
    }

    pub fn prepare(&self, members: &[&Who], now: Millis) -> Result<Vec<Step>, Hindrance> {
        let steps = members.iter().map(|who| self.step_for(who, now)).collect::<Result<Vec<_>, _>>()?;
        bystanders::check(&steps, &self.0)?;
        Ok(steps)
    }

    fn step_for(&self, who: &Who, now: Millis) -> Result<Step, Hindrance> {
        let Some(pod) = self.same_pod(who)? else { return refuse("this pod is gone") };
        let annotation = |key: &str| pod["metadata"]["annotations"][key].as_str().unwrap_or_default();
        let keep = Some(annotation(UNTIL_ANNOTATION)).filter(|until| !until.is_empty());
        if keep.map(|until| Keep::new(until, annotation(REASON_ANNOTATION))) != who.condition.keep {
            return refuse("it has just been acknowledged");
        }
        // Scaling an owner down passes by disruption budgets, so they are asked first.
        self.evict(who, true)?;
        let mut chain = owners::above(&pod, &self.0)?;
        if chain.iter().any(Owner::is_queued) {
            return refuse(
                "Kueue manages it, and would start it again; set its Workload's spec.active to false",
            );
        }
        // A CronJob's later runs are not this one.
        chain.pop_if(|owner| owner.kind == "CronJob");
        // Whatever stands above an owner would undo a change to it, so only the top one will do.
        let patch = chain.last().and_then(|owner| Some((owner, owner.switch(now)?)));
        let patch = patch.map(|(owner, switch)| self.patch_step(who, owner, switch)).transpose()?.flatten();
        Ok(patch.unwrap_or_else(|| Step {
            who: who.clone(),
            means: Means::Evict,
            description: format!("evict pod {}/{}", who.owner.namespace, who.owner.workload),
            undo: match chain.last() {
                Some(owner) => format!("Its {} may make a new pod by itself.", owner.kind),
                None => "Create the pod again from its manifest.".to_owned(),
            },
        }))
    }

    /// `None` if this version of the owner has no such field.
    fn patch_step(
        &self,
        who: &Who,
        owner: &Owner,
        Switch { field, off, verb }: Switch,
    ) -> Result<Option<Step>, Hindrance> {
        let [name, uid] =
            ["name", "uid"].map(|key| owner.object["metadata"][key].as_str().unwrap_or_default());
        let (namespace, before) = (&who.owner.namespace, value_at(&owner.object, &field));
        if *before == off || field[field.len() - 1] == "kubeflow-resource-stopped" && !before.is_null() {
            return refuse(format!(
                "{} {namespace}/{name} is stopped already, and its pod remains",
                owner.kind
            ));
        }
        let tried = self.0.patch(&format!("{}?dryRun=All", owner.path), &setting(&field, &off))?;
        let resource = [owner.kind.to_lowercase(), owner.group.clone()].join(".");
        Ok((*value_at(&tried, &field) == off).then(|| Step {
            who: who.clone(),
            description: format!("{verb} {} {namespace}/{name}", owner.kind),
            undo: format!(
                "kubectl patch -n {namespace} {} {name} --type merge -p '{}'",
                resource.trim_end_matches('.'),
                setting(&field, before)
            ),
            means: Means::Patch { path: owner.path.clone(), uid: uid.to_owned(), field, value: off },
        }))
    }

    fn evict(&self, who: &Who, is_a_trial: bool) -> Result<(), Hindrance> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": who.owner.workload, "namespace": who.owner.namespace },
            "deleteOptions": { "preconditions": { "uid": who.id } },
        });
        let path = format!("{}/eviction{}", path_of(who)?, if is_a_trial { "?dryRun=All" } else { "" });
        match self.0.post(&path, &eviction) {
            Err(Failure { status: 429, cause }) => {
                refuse(format!("a disruption budget protects it ({cause})"))
            }
            Err(Failure { status: 404 | 409, .. }) => refuse("this pod is gone"),
            answer => answer.map(drop).map_err(Into::into),
        }
    }

    pub fn take(&self, step: &Step) -> Result<(), Hindrance> {
        let Means::Patch { path, uid, field, value } = &step.means else {
            return self.evict(&step.who, false);
        };
        let mut patch = setting(field, value);
        // A UID cannot change, so the patch fails on a newer object of the same name.
        patch["metadata"]["uid"] = uid.as_str().into();
        self.0.patch(path, &patch).map(drop).map_err(Into::into)
    }

    pub fn is_done(&self, step: &Step) -> Result<bool, Hindrance> {
        if let Means::Patch { path, uid, field, value } = &step.means
            && self.0.get(path)?.is_some_and(|owner| {
                owner["metadata"]["uid"] == uid.as_str() && value_at(&owner, field) == value
            })
        {
            return Ok(true);
        }
        Ok(self.same_pod(&step.who)?.is_none())
    }

    pub fn tell(&self, who: &Who, notice: &Notice, message: &Message, now: Millis) -> Result<(), Hindrance> {
        let (namespace, pod, at) = (segment(&who.owner.namespace)?, &who.owner.workload, utc_second(now));
        let (level, reason) = match notice.kind {
            NoticeKind::Cancelled => ("Warning", "GpuReclaimed"),
            NoticeKind::Withdrawn => ("Normal", "GpuWarningWithdrawn"),
            _ => ("Warning", "GpuIdle"),
        };
        let event = json!({
            "metadata": { "name": format!("gputhrift.{}.{}", notice.id(), who.id) },
            "involvedObject": { "apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod, "uid": who.id },
            "type": level,
            "reason": reason,
            "message": excerpt(&format!("{}\n{}", message.title, message.body), 1_000),
            "source": { "component": "gputhrift" },
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        match self.0.post(&format!("/api/v1/namespaces/{namespace}/events"), &event) {
            // Its name is the notice's, so an earlier attempt got through.
            Ok(_) | Err(Failure { status: 409, .. }) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    pub fn keep(&self, who: &Who, keep: Option<&Keep>) -> Result<(), Hindrance> {
        let reason = keep.map(|keep| &keep.reason).filter(|reason| !reason.is_empty());
        let annotations = json!({ UNTIL_ANNOTATION: keep.map(Keep::until_text), REASON_ANNOTATION: reason });
        let mut patch = json!({ "metadata": { "annotations": annotations } });
        if !who.id.is_empty() {
            patch["metadata"]["uid"] = who.id.as_str().into();
        }
        match self.0.patch(&path_of(who)?, &patch) {
            Err(Failure { status: 404, .. }) => {
                refuse(format!("there is no pod {}/{}", who.owner.namespace, who.owner.workload))
            }
            answer => answer.map(drop).map_err(Into::into),
        }
    }
}
