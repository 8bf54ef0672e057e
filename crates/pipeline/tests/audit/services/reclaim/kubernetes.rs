use serde_json::json;

use super::super::kubernetes::{create, kubectl};
use super::*;

fn spec() -> Value {
    json!({ "nodeName": "n1", "containers": [{ "name": "c", "image": "x", "resources": { "limits": { "nvidia.com/gpu": "1" } } }] })
}

fn pod(name: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "app": name } }, "spec": spec() })
}

fn objects() -> Vec<Value> {
    let owner = |version: &str, kind: &str, name: &str, mut spec_of_owner: Value, restart: &str| {
        spec_of_owner["template"] = json!({ "metadata": { "labels": { "app": name } }, "spec": spec() });
        spec_of_owner["template"]["spec"]["restartPolicy"] = restart.into();
        json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec_of_owner })
    };
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    let notebooks = json!({ "group": "kubeflow.org", "scope": "Namespaced", "names": { "kind": "Notebook", "plural": "notebooks" }, "versions": [version] });
    let capacity =
        json!({ "capacity": { "cpu": "64", "memory": "64Gi", "pods": "99", "nvidia.com/gpu": "16" } });
    let others = [
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "n1" }, "status": capacity }),
        json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": "notebooks.kubeflow.org" }, "spec": notebooks }),
        json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "guard" }, "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "guarded" } } } }),
        owner(
            "apps/v1",
            "Deployment",
            "web",
            json!({ "replicas": 2, "selector": { "matchLabels": { "app": "web" } } }),
            "Always",
        ),
        owner(
            "apps/v1",
            "Deployment",
            "guarded",
            json!({ "replicas": 2, "selector": { "matchLabels": { "app": "guarded" } } }),
            "Always",
        ),
        owner("batch/v1", "Job", "done", json!({}), "Never"),
        owner(
            "batch/v1",
            "Job",
            "pair",
            json!({ "parallelism": 2, "completions": 2, "completionMode": "Indexed" }),
            "Never",
        ),
    ];
    others.into_iter().chain(["idle", "kept", "wakes", "reused"].map(pod)).collect()
}

/// Those that are not on their way out, without the random part of their names.
fn living(server: &Server) -> Vec<(String, String)> {
    let pods: Value = serde_json::from_str(&kubectl(server, &["get", "pods", "-o", "json"])).unwrap();
    let pods = pods["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pod| &pod["metadata"])
        .filter(|pod| pod["deletionTimestamp"].is_null());
    pods.map(|pod| [&pod["labels"]["app"], &pod["name"]].map(|text| text.as_str().unwrap().to_owned()).into())
        .collect()
}

fn apps(server: &Server) -> String {
    living(server).into_iter().map(|(app, _)| app).collect::<Vec<_>>().join(" ")
}

/// What a kubelet would write.
fn mark_running(server: &Server, pod: &str) {
    let status = json!({ "status": { "phase": "Running", "startTime": jiff::Timestamp::now().strftime("%FT%TZ").to_string(), "conditions": [{ "type": "Ready", "status": "True" }] } });
    kubectl(
        server,
        &["patch", "pod", pod, "--subresource=status", "--type=merge", "-p", &status.to_string()],
    );
}

fn add_notebooks(server: &Server) {
    kubectl(server, &["wait", "--for=condition=Established", "crd/notebooks.kubeflow.org"]);
    let child = |version: &str, kind: &str, owner: &str, name: &str| {
        let (uid, mut pod) =
            (kubectl(server, &["get", kind, owner, "-o", "jsonpath={.metadata.uid}"]), pod(name));
        pod["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": version, "kind": kind, "name": owner, "uid": uid, "controller": true }]);
        pod
    };
    for name in ["lab", "lead"] {
        create(
            server,
            &[json!({ "apiVersion": "kubeflow.org/v1", "kind": "Notebook", "metadata": { "name": name } })],
        );
        create(server, &[child("kubeflow.org/v1", "Notebook", name, name)]);
    }
    // As a LeaderWorkerSet's workers are, it is owned by its leader, and would stop with it.
    create(server, &[child("v1", "Pod", "lead", "worker")]);
}

#[test]
#[ignore = "needs real servers"]
fn only_idle_pods_are_stopped_and_through_their_owners() {
    let server = Server::launch("kubernetes", 3, |_| Vec::new());
    let kubeconfig = server.path("kubeconfig");
    let site = Site::new(&format!(
        "cancel_serving = true\n[kubernetes]\nenabled = true\nkubeconfig = '{}'\n[[notifier]]\nkind = 'kubernetes-event'",
        kubeconfig.display()
    ));
    create(&server, &objects());
    add_notebooks(&server);
    wait_until("all pods exist", || living(&server).len() == 14);
    let pods = living(&server);
    pods.iter().for_each(|(_, name)| mark_running(&server, name));
    let export = |busy: &[&str]| {
        let card = |(gpu, (_, name)): (usize, &(String, String))| {
            (
                "n1",
                gpu,
                format!("namespace=\"default\",pod=\"{name}\""),
                busy.iter().any(|start| name.starts_with(start)),
            )
        };
        site.export(pods.iter().enumerate().map(card));
    };
    export(&["pair-0", "worker"]);
    site.run_until(Mode::Enforce, "all are warned", all_are_warned(11));
    assert_eq!((Site::hooked(&site.hook.take(), "warning").len(), site.mailed_warnings()), (9, 9));
    assert_says(
        &kubectl(&server, &["events", "--for=pod/idle"]),
        &["GpuIdle", "Pod default/idle is idle, and will be stopped"],
    );

    let beside = site.run_at(Mode::Notify, now());
    assert!(beside.steps.is_empty(), "a copy that only notifies leaves the deadlines alone");

    site.refuse_notices(true);
    let as_a_stranger =
        site.ack("default/idle", |settings| settings.kubernetes.context = Some("viewer".to_owned()));
    assert_says(&as_a_stranger.unwrap_err().to_string(), &["forbidden"]);
    assert_says(&refusal(site.ack("default/../x", |_| {})), &["not a name"]);
    site.ack("default/kept", |_| {}).unwrap();
    export(&["pair-0", "worker", "wakes"]);
    kubectl(&server, &["delete", "pod", "reused", "--force", "--grace-period=0"]);
    create(&server, &[pod("reused")]);
    mark_running(&server, "reused");
    site.run_until(Mode::Enforce, "the new pod is overdue", |report| {
        is_overdue(report, "default/reused") && site.log(Event::Cancelled).len() >= 5
    });

    // No controller runs for the notebook, so its pod stays.
    wait_until("the controllers have acted", || {
        apps(&server) == "guarded guarded kept lab lead pair pair reused wakes worker"
    });
    let cancelled = site.log(Event::Cancelled);
    let mut acts: Vec<&str> = cancelled.iter().map(|entry| entry.detail.as_str()).collect();
    acts.sort_unstable();
    let scaled = "scale to zero Deployment default/web";
    assert_eq!(
        acts,
        ["evict pod default/idle", scaled, scaled, "stop Notebook default/lab", "suspend Job default/done"]
    );
    let refusals: Vec<String> = site.log(Event::NotStopped).into_iter().map(|entry| entry.detail).collect();
    assert_says(&refusals.join("\n"), &["the disruption budget guard", "would also stop the pod worker"]);
    let is_stopped =
        || kubectl(&server, &["get", "notebook", "lab", "-o", "json"]).contains("kubeflow-resource-stopped");
    assert!(is_stopped());

    for undo in
        cancelled.iter().filter_map(|entry| entry.undo.as_ref()).filter(|undo| undo.starts_with("kubectl"))
    {
        kubectl(&server, &undo.split(' ').skip(1).map(|word| word.trim_matches('\'')).collect::<Vec<_>>());
    }
    wait_until("they are back", || {
        apps(&server) == "done guarded guarded kept lab lead pair pair reused wakes web web worker"
    });
    assert!(!is_stopped());
}
