//! Autoscalers: quick to go up and slow to go down, on the requests that run or wait.

use gputhrift_model::finding::Finding;
use gputhrift_model::remedy::{Remedy, ScalePolicy, ScaleTarget};
use gputhrift_model::settings::Settings;
use serde_json::{Value, json};

use super::yaml;
use crate::names::{identifier, is_a_label};

pub const IN_FLIGHT: &str = "gputhrift_requests_in_flight";

/// With their namespaces and names as Kubernetes allows them.
fn policies(findings: &[Finding], of_keda: bool) -> impl Iterator<Item = ([String; 2], &ScalePolicy)> {
    findings.iter().filter_map(move |finding| match &finding.remedy {
        Remedy::Autoscale { target: ScaleTarget { namespace, name }, policy }
            if of_keda == (policy.least == 0 || policy.peak.is_some()) =>
        {
            Some((
                [namespace, name].map(|name| if is_a_label(name) { name.clone() } else { identifier(name) }),
                policy,
            ))
        }
        _ => None,
    })
}

fn behaviour(policy: &ScalePolicy) -> Value {
    let all = json!({ "type": "Percent", "value": 100, "periodSeconds": 15 });
    json!({
        "scaleUp": { "stabilizationWindowSeconds": 0, "selectPolicy": "Max", "policies": [all, { "type": "Pods", "value": 4, "periodSeconds": 15 }] },
        "scaleDown": { "stabilizationWindowSeconds": policy.down_window_seconds, "policies": [all] },
    })
}

pub fn autoscalers(findings: &[Finding], _: &Settings) -> Option<String> {
    let autoscaler = |([namespace, name], policy): ([String; 2], &ScalePolicy)| {
        let target =
            json!({ "type": "AverageValue", "averageValue": format!("{}m", (policy.target * 1e3).round()) });
        json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": { "name": name, "namespace": namespace },
            "spec": {
                "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": name },
                "minReplicas": policy.least,
                "maxReplicas": policy.most,
                "metrics": [{ "type": "Pods", "pods": { "metric": { "name": IN_FLIGHT }, "target": target } }],
                "behavior": behaviour(policy),
            },
        })
    };
    yaml(
        "Remove `replicas` from each Deployment's own manifest, or applying it will undo these.",
        policies(findings, false).map(autoscaler),
    )
}

pub fn scaled_objects(findings: &[Finding], settings: &Settings) -> Option<String> {
    let object = |([namespace, name], policy): ([String; 2], &ScalePolicy)| {
        let query = |query: String, threshold: String| json!({ "type": "prometheus", "metadata": { "serverAddress": settings.autoscaling.prometheus_url, "query": query, "threshold": threshold } });
        let load = query(
            format!("sum({IN_FLIGHT}{{namespace=\"{namespace}\", pod=~\"{name}-[a-z0-9]+-[a-z0-9]+\"}})"),
            format!("{:.3}", policy.target),
        );
        // Its threshold is out of reach, so that it only wakes the service.
        let arrivals = format!(
            "sum(rate(nginx_ingress_controller_requests{{exported_namespace=\"{namespace}\", exported_service=\"{name}\"}}[1m]))"
        );
        let wake = (policy.least == 0).then(|| query(arrivals, "1000000".to_owned()));
        let ahead = policy.peak.map(|(from, to, replicas)| {
            let zone = settings.timezone.iana_name().unwrap_or("UTC");
            json!({ "type": "cron", "metadata": { "timezone": zone, "start": format!("0 {from} * * *"), "end": format!("0 {to} * * *"), "desiredReplicas": replicas.to_string() } })
        });
        json!({
            "apiVersion": "keda.sh/v1alpha1",
            "kind": "ScaledObject",
            "metadata": { "name": name, "namespace": namespace },
            "spec": {
                "scaleTargetRef": { "name": name },
                "minReplicaCount": policy.least,
                "maxReplicaCount": policy.most,
                "pollingInterval": 15,
                "cooldownPeriod": policy.down_window_seconds,
                "advanced": { "horizontalPodAutoscalerConfig": { "behavior": behaviour(policy) } },
                "triggers": Vec::from_iter([Some(load), wake, ahead].into_iter().flatten()),
            },
        })
    };
    let note = "At zero, only a gateway sees requests, and it must hold them until a replica is ready.\nThe query that wakes a service is ingress-nginx's; change it for another gateway.";
    yaml(note, policies(findings, true).map(object))
}
