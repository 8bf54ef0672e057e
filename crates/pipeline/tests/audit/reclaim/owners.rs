//! What a pod's owners mean for reclaim, and for the command that a report gives.

use gputhrift_model::owners::{KINDS, StopRule};
use serde_json::{Value, json};

use super::rule::{BUSY, STILL, dry_run, verdicts};
use super::*;

/// An API version, a kind and a `spec`. A null `spec` stands for an object that the listing lacks.
type Owner = (&'static str, &'static str, Value);

fn plain(version: &'static str, kind: &'static str) -> Owner {
    (version, kind, json!({}))
}

fn apps(kind: &'static str) -> Owner {
    plain("apps/v1", kind)
}

fn job() -> Owner {
    plain("batch/v1", "Job")
}

fn retention(when: &str, what: &str) -> Value {
    json!({ "persistentVolumeClaimRetentionPolicy": { when: what } })
}

fn pod(name: &str, labels: Value) -> Value {
    let limits = json!({ "limits": { "nvidia.com/gpu": "1" } });
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "namespace": "t", "uid": format!("uid-{name}"), "labels": labels },
        "spec": { "nodeName": "n1", "containers": [{ "resources": limits }], "volumes": volumes },
        "status": { "phase": "Running", "startTime": "2026-04-01T00:00:00Z" },
    })
}

fn own(child: &mut Value, version: &str, kind: &str, name: &str) {
    let reference = json!({ "apiVersion": version, "kind": kind, "name": name, "controller": true });
    child["metadata"]["ownerReferences"] = json!([reference]);
}

/// The pod, and then its owners `o0`, `o1` and so on.
fn chain(pod: Value, owners: &[Owner]) -> Vec<Value> {
    let mut objects = vec![pod];
    for (number, (version, kind, spec)) in owners.iter().enumerate() {
        let name = format!("o{number}");
        own(objects.last_mut().unwrap(), version, kind, &name);
        if !spec.is_null() {
            let metadata = json!({ "name": name, "namespace": "t" });
            objects.push(json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec }));
        }
    }
    objects
}

fn listing(objects: &[Value]) -> String {
    json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string()
}

/// Reclaim's verdict on the idle pod `t/a` with its reasons, and the report's command or else its advice.
fn outcome(objects: &[Value], settings: &str) -> (String, String) {
    let scenario = Scenario::default().gpu(0, "namespace=t pod=a", STILL);
    let report = dry_run(&scenario, &listing(objects), settings);
    let why = report.spared.first().map_or("", |one| &one.detail);
    let finding = by_tenant(&scenario.beside(&[&listing(objects)], flat_price(""))).findings.remove(0);
    (format!("{} {why}", verdicts(&report)), finding.text().command.as_ref().unwrap_or(&finding.text().fix).clone())
}

fn under(owners: &[Owner], settings: &str) -> (String, String) {
    outcome(&chain(pod("a", json!({})), owners), settings)
}

#[test]
fn a_known_owner_is_stopped_by_its_own_field() {
    let cron = |policy: &str| ("batch/v1", "CronJob", json!({ "concurrencyPolicy": policy }));
    let ray_job = ("ray.io/v1", "RayJob", json!({ "shutdownAfterJobFinishes": true }));
    let cases = [
        (vec![], "kubectl delete pod -n t a"),
        (
            vec![("apps/v1", "StatefulSet", retention("whenDeleted", "Delete"))],
            r#"kubectl patch -n t statefulset.apps o0 --type merge -p '{"spec":{"replicas":0}}'"#,
        ),
        (vec![job(), cron("Allow")], r#"job.batch o0 --type merge -p '{"spec":{"suspend":true}}'"#),
        (vec![job(), cron("Forbid")], r#"job.batch o0 --type merge -p '{"spec":{"activeDeadlineSeconds":1}}'"#),
        (vec![plain("ray.io/v1", "RayCluster"), ray_job], "rayjob.ray.io o1"),
        (vec![apps("StatefulSet"), plain("kubeflow.org/v1beta1", "Workspace")], r#"{"paused":true}"#),
        (vec![apps("StatefulSet"), plain("kubeflow.org/v1", "Notebook")], "kubeflow-resource-stopped"),
    ];
    for (owners, expected) in cases {
        let (verdict, command) = under(&owners, "");
        assert_says(&verdict, &["t/a candidate"]);
        assert_says(&command, &["kubectl ", expected]);
    }
}

#[test]
fn an_unknown_or_harmful_effect_gets_a_notice_and_no_command() {
    let group = json!({ "leaderWorkerTemplate": retention("whenDeleted", "Delete") });
    let cases = [
        (vec![("apps/v1", "StatefulSet", retention("whenScaled", "Delete"))], "delete its volume claims"),
        (vec![("apps/v1", "StatefulSet", retention("whenScaled", "Shred"))], "set to Shred"),
        (
            vec![apps("StatefulSet"), ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", group)],
            "delete its volume claims",
        ),
        (vec![plain("ray.io/v1", "RayCluster"), plain("ray.io/v1", "RayJob")], "shutdownAfterJobFinishes"),
        (vec![("batch/v1", "Job", json!({ "managedBy": "example.org/other" }))], "another controller"),
        (vec![plain("batch.volcano.sh/v1alpha1", "Job")], "does not know how to stop"),
        (vec![job(), plain("keda.sh/v1alpha1", "ScaledJob")], "ScaledJob o1"),
        (vec![apps("StatefulSet"), job()], "does not know what the pod's Job o1 does"),
        (vec![("v1", "Pod", Value::Null)], "may depend on the pod"),
        (vec![apps("DaemonSet")], "create the pod again"),
        (vec![apps("ReplicaSet"), plain("argoproj.io/v1alpha1", "Rollout")], "no safe way"),
    ];
    for (owners, why) in cases {
        let (verdict, advice) = under(&owners, "reclaim.cancel_serving = true");
        assert_says(&verdict, &["t/a no-safe-stop", why]);
        assert_says(&advice, &["No command is given", why]);
    }
}

#[test]
fn a_notice_says_why_there_is_no_safe_stop() {
    let scenario = Scenario::default().gpu(0, "namespace=t pod=a", STILL);
    let sent = |owners: &[Owner]| {
        let hook = Receiver::http();
        let databases = gputhrift_testbed::Databases::sqlite();
        let listing = listing(&chain(pod("a", json!({})), owners));
        notify(&scenario, &listing, 120, &webhook(&hook), &databases.fresh()).unwrap();
        hook.take().concat()
    };
    assert_says(&sent(&[apps("DaemonSet")]), &["cannot be stopped automatically, because", "DaemonSet o0"]);
    let without_an_obstacle = sent(&[job()]);
    assert!(without_an_obstacle.contains("t/a") && !without_an_obstacle.contains("cannot be stopped"));
}

#[test]
fn a_command_needs_the_settings_that_could_make_it_harmful() {
    let unlisted = [("apps/v1", "StatefulSet", Value::Null)];
    assert_says(&under(&unlisted, "").1, &["No command is given", "StatefulSet o0 were not read"]);
    let mut without_claims = pod("a", json!({}));
    without_claims["spec"]["volumes"].take();
    assert_says(&outcome(&chain(without_claims, &unlisted), "").1, &["kubectl patch -n t statefulset.apps o0"]);

    let mut objects = chain(pod("a", json!({})), &[apps("ReplicaSet")]);
    own(&mut objects[0], "apps/v1", "ReplicaSet", "x; rm -rf $HOME");
    assert_says(&outcome(&objects, "").1, &["No command is given", "its name"]);
}

#[test]
fn work_is_serving_if_any_owner_says_so() {
    let deployment = || vec![apps("ReplicaSet"), apps("Deployment")];
    let knative = ["Revision", "Configuration", "Service"].map(|kind| plain("serving.knative.dev/v1", kind));
    let chains = [
        [deployment(), vec![plain("serving.kserve.io/v1alpha1", "LLMInferenceService")]].concat(),
        [deployment(), knative.to_vec()].concat(),
        [deployment(), vec![plain("apps.nvidia.com/v1alpha1", "NIMService")]].concat(),
        [deployment(), vec![plain("example.org/v1", "ModelServer")]].concat(),
        vec![plain("ray.io/v1", "RayCluster"), plain("ray.io/v1", "RayService")],
        vec![apps("ReplicaSet"), plain("argoproj.io/v1alpha1", "Rollout")],
        vec![apps("StatefulSet"), plain("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")],
    ];
    for owners in chains {
        assert_says(&under(&owners, "").0, &["t/a serving"]);
    }
}

fn with_a_busy_mate() -> Scenario {
    Scenario::default().gpu(0, "namespace=t pod=a", STILL).gpu(1, "namespace=t pod=b", BUSY)
}

#[test]
fn a_leader_and_its_workers_are_one_subject() {
    let set = plain("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet");
    let mut workers =
        json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": { "name": "a", "namespace": "t" } });
    own(&mut workers, "v1", "Pod", "a");
    let mut worker = pod("b", json!({}));
    own(&mut worker, "apps/v1", "StatefulSet", "a");
    let listed = [chain(pod("a", json!({})), &[apps("StatefulSet"), set]), vec![workers, worker]].concat();

    let only_pods = [("a", "llm"), ("b", "llm-0")].map(|(name, owner)| {
        let mut pod = pod(name, json!({ "leaderworkerset.sigs.k8s.io/name": "llm" }));
        own(&mut pod, "apps/v1", "StatefulSet", owner);
        pod
    });
    for objects in [&listed[..], &only_pods] {
        let report = dry_run(&with_a_busy_mate(), &listing(objects), "reclaim.cancel_serving = true");
        assert_eq!(verdicts(&report), "t/a partly-used, t/b partly-used");
    }
    let report = by_tenant(&with_a_busy_mate().beside(&[&listing(&listed)], flat_price("")));
    assert_eq!(report.findings[0].text().command, None);
    assert_says(&report.findings[0].text().fix, &["would also stop t/b"]);
}

#[test]
fn pods_of_a_queue_or_a_gang_are_never_stopped() {
    let group = json!({ "kueue.x-k8s.io/pod-group-name": "g" });
    let mates = listing(&[pod("a", group.clone()), pod("b", group)]);
    assert_eq!(verdicts(&dry_run(&with_a_busy_mate(), &mates, "")), "t/a partly-used, t/b partly-used");

    let with = |labels: Value, owners: &[Owner]| outcome(&chain(pod("a", labels), owners), "").0;
    assert_says(&with(json!({ "kueue.x-k8s.io/managed": "true" }), &[]), &["no-safe-stop", "Kueue"]);
    assert_says(&with(json!({ "kueue.x-k8s.io/podset": "main" }), &[job()]), &["no-safe-stop", "Kueue"]);
    assert_says(&with(json!({ "scheduling.x-k8s.io/pod-group": "g" }), &[]), &["no-safe-stop", "pod group g"]);
    assert_says(&with(json!({ "scheduling.k8s.io/group-name": "podgroup-uid-a" }), &[]), &["candidate"]);
    let gang = json!({ "scheduling.x-k8s.io/pod-group": "g" });
    assert_says(&with(gang.clone(), &[job()]), &["candidate"]);
    let two_owners = [chain(pod("a", gang.clone()), &[job()]), vec![pod("b", gang)]].concat();
    assert_says(&outcome(&two_owners, "").1, &["No command is given", "pod group g"]);
    let mut queued = chain(pod("a", json!({})), &[job()]);
    queued[1]["metadata"]["labels"] = json!({ "kueue.x-k8s.io/queue-name": "q" });
    assert_says(&outcome(&queued, "").0, &["no-safe-stop", "Kueue"]);
}

#[test]
fn a_pod_that_owns_work_or_data_is_never_deleted() {
    let owning = |kind: &str, name: &str| {
        let mut dependent = json!({ "kind": kind, "metadata": { "name": name, "namespace": "t" } });
        own(&mut dependent, "v1", "Pod", "a");
        let mut pod = pod("a", json!({}));
        pod["spec"]["volumes"][0] = json!({ "name": "scratch", "ephemeral": {} });
        outcome(&[pod, dependent], "")
    };
    for kind in ["Pod", "StatefulSet", "PersistentVolumeClaim"] {
        let (verdict, advice) = owning(kind, "b");
        assert_says(&verdict, &["t/a no-safe-stop"]);
        assert_says(&advice, &["No command is given", &format!("owns the {kind} b")]);
    }
    assert_eq!(owning("PersistentVolumeClaim", "a-scratch").1, "kubectl delete pod -n t a");
    assert_eq!(owning("ConfigMap", "b").1, "kubectl delete pod -n t a");
}

#[test]
fn the_chart_may_read_every_known_owner_and_patch_only_those_that_are_stopped() {
    let helpers = include_str!("../../../../../deploy/helm/gputhrift/templates/_helpers.tpl");
    let lists = |list: &str, group: &str, kind: &str| {
        let block = helpers.split_once(&format!("define \"gputhrift.{list}\"")).unwrap().1;
        let lines = block.split_once("{{- end").unwrap().0.lines();
        let mut of_group =
            lines.filter_map(|line| line.split_once(": [")).filter(|(key, _)| key.trim_matches('"') == group);
        of_group.any(|(_, all)| all.split([',', ' ', ']']).any(|one| one == format!("{}s", kind.to_lowercase())))
    };
    // Pods and DaemonSets have rules of their own.
    for known in KINDS.iter().filter(|known| !["Pod", "DaemonSet"].contains(&known.kind)) {
        let is_patched = matches!(known.way, StopRule::Patch(_));
        let listed = ["stoppedOwners", "passedOwners"].map(|list| lists(list, known.group, known.kind));
        assert_eq!(listed, [is_patched, !is_patched], "{}", known.kind);
    }
}
