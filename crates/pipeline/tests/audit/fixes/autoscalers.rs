//! Which object an autoscaler is written for, and its limits.

use gputhrift_levers::autoscaling::{Autoscale, ScalePolicy, ScaleTarget};
use gputhrift_testbed::samples::every_minute;

use super::*;

const HPA: &str = "autoscaling/hpa.yaml";
const WEB: [&str; 4] = ["web-0", "web-1", "web-2", "web-3"];
const REPLICA_SET: &str = "apps/v1 ReplicaSet web-5d9";
const DEPLOYMENT: &str = "apps/v1 Deployment web";
const STATEFUL_SET: &str = "apps/v1 StatefulSet web";

/// For a workload in the namespace `default`, with at most four replicas.
pub fn autoscaler(kind: &str, name: &str, least: u32, peak: Option<(u8, u8, u32)>) -> Remedy {
    let target = ScaleTarget {
        cluster: String::new(),
        namespace: "default".to_owned(),
        api_version: "apps/v1".to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    };
    let policy = ScalePolicy { least, most: 4, target: 1.0, down_window_seconds: 300, peak };
    Remedy::Autoscaling(Box::new(Autoscale { target: Some(target), policy }))
}

/// The pods, and their owners from the nearest to the topmost.
fn family(pods: &[&str], owners: &[&str]) -> Vec<Value> {
    let mut objects: Vec<Value> = pods.iter().map(|name| pod("t", name, owners[0])).collect();
    objects.extend(owners.windows(2).map(|pair| owned_by(object("t", pair[0]), pair[1])));
    objects.push(object("t", owners[owners.len() - 1]));
    objects
}

/// Twelve hours with one short request a minute, which one replica could serve.
fn quiet_service(pods: &[&str], objects: &[Value], request: gputhrift_pipeline::Request) -> Audit {
    let mut telemetry = Scenario::default();
    for (gpu, name) in (0..).zip(pods) {
        telemetry = telemetry.gpu(gpu, &format!("namespace=t pod={name}"), &[(UTIL, "70*720")]);
    }
    let listing = list(objects);
    let inputs = if objects.is_empty() { vec![telemetry.0.as_str()] } else { vec![telemetry.0.as_str(), &listing] };
    with_site(&inputs, &[&every_minute(0..720)], request).unwrap()
}

fn serving() -> gputhrift_pipeline::Request {
    flat_price("workload = [{ service = 'web', class = 'serving', concurrency = 8 }]")
}

fn spec(audit: &Audit) -> Value {
    documents(&files(audit)[HPA])[0]["spec"].take()
}

fn fix_without_a_file(audit: &Audit) -> String {
    let files = files(audit);
    assert!(files.keys().all(|name| !name.starts_with("autoscaling/")), "{:?}", files.keys());
    assert_says(&files["FIXES.md"], &["Left out", "safely be given an autoscaler"]);
    found(&by_tenant(audit), Lever::Autoscaling)[0].text().fix.clone()
}

#[test]
fn a_quiet_service_keeps_two_replicas_and_its_size_and_is_priced_so() {
    let audit = quiet_service(&WEB, &family(&WEB, &[REPLICA_SET, DEPLOYMENT]), serving());
    let spec = spec(&audit);
    assert_eq!([&spec["minReplicas"], &spec["maxReplicas"]], [2, 4]);
    let saving = found(&by_tenant(&audit), Lever::Autoscaling)[0].monthly_saving.expected.unwrap();
    assert!((1_450.0..=1_460.0).contains(&saving), "{saving}");

    let files = files(&audit);
    let metric = &spec["metrics"][0]["pods"]["metric"]["name"];
    let adapter = documents(&files["autoscaling/prometheus-adapter-values.yaml"]).remove(0);
    let recording = documents(&files["autoscaling/recording.rules.yml"]).remove(0);
    assert_eq!(
        [&adapter["rules"]["custom"][0]["name"]["as"], &recording["groups"][0]["rules"][0]["record"]],
        [metric; 2]
    );
}

#[test]
fn two_replicas_under_an_sla_are_left_alone() {
    let audit = quiet_service(&WEB[..2], &family(&WEB[..2], &[REPLICA_SET, DEPLOYMENT]), serving());
    assert!(found(&by_tenant(&audit), Lever::Autoscaling).is_empty());
}

#[test]
fn a_filter_does_not_lower_the_maximum() {
    let mut objects = family(&WEB, &[REPLICA_SET, DEPLOYMENT]);
    objects.push(with(pod("t", "web-4", REPLICA_SET), "spec nodeName", "n2".into()));
    let mut request = serving();
    request.filter.nodes = vec!["n1".to_owned()];
    assert_eq!(spec(&quiet_service(&WEB, &objects, request))["maxReplicas"], 5);
}

#[test]
fn the_topmost_owner_is_scaled() {
    let chains: [&[&str]; 3] =
        [&[REPLICA_SET, DEPLOYMENT], &[STATEFUL_SET], &[REPLICA_SET, "argoproj.io/v1alpha1 Rollout web"]];
    for owners in chains {
        let top = object("t", owners[owners.len() - 1]);
        assert_eq!(
            spec(&quiet_service(&WEB, &family(&WEB, owners), serving()))["scaleTargetRef"],
            json!({ "apiVersion": top["apiVersion"], "kind": top["kind"], "name": "web" })
        );
    }
}

#[test]
fn a_leader_worker_set_is_scaled_in_groups() {
    let workers = WEB.map(|leader| format!("{leader}-1"));
    let mut objects = family(&WEB, &[STATEFUL_SET, "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet web"]);
    for (leader, worker) in WEB.iter().zip(&workers) {
        let set = format!("apps/v1 StatefulSet {leader}");
        objects.extend([pod("t", worker, &set), owned_by(object("t", &set), &format!("v1 Pod {leader}"))]);
    }
    let pods: Vec<&str> = WEB.into_iter().chain(workers.iter().map(String::as_str)).collect();
    let audit = quiet_service(&pods, &objects, serving());
    let spec = spec(&audit);
    assert_eq!(spec["scaleTargetRef"]["kind"], "LeaderWorkerSet");
    assert_eq!([&spec["minReplicas"], &spec["maxReplicas"]], [2, 4]);
    let saving = found(&by_tenant(&audit), Lever::Autoscaling)[0].monthly_saving.expected.unwrap();
    assert!((2_900.0..=2_920.0).contains(&saving), "{saving}");
}

#[test]
fn a_server_under_an_operator_gets_that_operators_setting_and_no_file() {
    let cases = [
        ("serving.kserve.io/v1beta1 InferenceService web", "spec.predictor"),
        ("serving.knative.dev/v1 Revision web", "autoscaling.knative.dev/min-scale"),
        ("apps.nvidia.com/v1alpha1 NIMService web", "spec.scale.hpa"),
        ("ray.io/v1 RayService web", "autoscaling_config"),
        ("example.com/v1 Rollout web", "Set this in its Rollout web"),
    ];
    for (operator, setting) in cases {
        let objects = family(&WEB, &[REPLICA_SET, "apps/v1 Deployment web-predictor", operator]);
        assert_says(&fix_without_a_file(&quiet_service(&WEB, &objects, serving())), &["2 to 4 replicas", setting]);
    }
}

#[test]
fn no_autoscaler_is_written_for_a_guess_or_where_it_would_delete_volumes() {
    fix_without_a_file(&quiet_service(&WEB, &[], serving()));

    let two = [family(&WEB[..2], &[STATEFUL_SET]), family(&WEB[2..], &[REPLICA_SET, DEPLOYMENT])].concat();
    assert_says(&fix_without_a_file(&quiet_service(&WEB, &two, serving())), &["several objects"]);

    let mut deleting = family(&WEB, &[STATEFUL_SET]);
    deleting[4]["spec"] = json!({ "persistentVolumeClaimRetentionPolicy": { "whenScaled": "Delete" } });
    assert_says(&fix_without_a_file(&quiet_service(&WEB, &deleting, serving())), &["delete volume claims"]);
}
