//! A report's fixes, against promtool, a real API server and KEDA's own schema; and vLLM's series from a real
//! Prometheus.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use gputhrift_levers::{Finding, Lever};
use gputhrift_model::time::DAY;
use gputhrift_pipeline::{Audit, AuditOptions, fixes};
use gputhrift_scenario::site::hostile;
use gputhrift_scenario::site::{found, with_site};
use gputhrift_scenario::*;
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_sources::Silent;
use gputhrift_testbed::samples::vllm_series;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::kubernetes::{create, kubectl, moved};
use super::{Metrics, Server, output, services, wait_until};
use crate::fixes::autoscalers::autoscaler;
use crate::fixes::{ANY_SAVING, batch_site, files, folder_of};

/// In the plain form that Kubernetes asks of a custom resource.
fn structural(schema: &Value, definitions: &Value) -> Value {
    if let Some(name) = schema["$ref"].as_str() {
        return structural(&definitions[name.trim_start_matches("#/$defs/")], definitions);
    }
    if let Some(choices) = schema["anyOf"].as_array() {
        return structural(&choices[0], definitions);
    }
    let field = |(key, value): (&String, &Value)| match key.as_str() {
        "type" | "required" | "enum" | "minimum" => Some((key.clone(), value.clone())),
        "items" | "additionalProperties" if value.is_object() => Some((key.clone(), structural(value, definitions))),
        "properties" => Some((
            key.clone(),
            value.as_object()?.iter().map(|(name, inner)| (name.clone(), structural(inner, definitions))).collect(),
        )),
        _ => None,
    };
    schema.as_object().unwrap().iter().filter_map(field).collect()
}

fn scaled_objects() -> Value {
    let schema: Value = serde_json::from_str(&services(&["keda-schema"])).unwrap();
    let spec = structural(&schema["properties"]["spec"], &schema["$defs"]);
    let root = json!({ "type": "object", "properties": { "spec": spec } });
    let version = json!({ "name": "v1alpha1", "served": true, "storage": true, "schema": { "openAPIV3Schema": root } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "scaledobjects.keda.sh" },
        "spec": {
            "group": "keda.sh",
            "scope": "Namespaced",
            "names": { "kind": "ScaledObject", "plural": "scaledobjects" },
            "versions": [version],
        },
    })
}

/// Only its kind, without the operator.
pub fn install_keda(server: &Server) {
    create(server, &[scaled_objects()]);
    wait_until("KEDA's kind is served", || {
        kubectl(server, &["api-resources", "--api-group=keda.sh"]).contains("ScaledObject")
    });
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
#[ignore = "needs real servers"]
fn an_api_server_takes_every_manifest() {
    let (audit, folder) = (hostile(), TempDir::new().unwrap());
    let mut report = by_tenant(&audit);
    let scaled = found(&report, Lever::Autoscaling)[0].clone();
    for (name, least, peak) in [("plain", 2, None), ("zero", 0, None), ("ahead", 1, Some((7, 19, 4)))] {
        report
            .findings
            .push(Arc::new(Finding { remedy: autoscaler("Deployment", name, least, peak), ..scaled.clone() }));
    }
    fixes::emit(folder.path(), &audit, &report).unwrap();
    let server = Server::launch("kubernetes", 3, |_| Vec::new());
    install_keda(&server);
    let mut namespaces = std::collections::BTreeSet::from(["default".to_owned()]);
    for name in ["autoscaling/hpa.yaml", "autoscaling/keda.yaml", "overhead/pre-pull.yaml"] {
        let path = folder.path().join(name);
        let objects: Vec<Value> = serde_saphyr::from_str_multiple(&std::fs::read_to_string(&path).unwrap()).unwrap();
        for namespace in objects
            .iter()
            .filter_map(|object| object["metadata"]["namespace"].as_str())
            .filter(|&name| namespaces.insert(name.to_owned()))
        {
            kubectl(&server, &["create", "namespace", namespace]);
        }
        assert_eq!(
            kubectl(&server, &["create", "--dry-run=server", "--validate=strict", "-f", text(&path)]).lines().count(),
            objects.len()
        );
    }
    let mut all = files(&batch_site(true, ANY_SAVING));
    all.extend(files(&batch_site(false, ANY_SAVING)));
    all.extend(fixes::files(&audit, &report));
    all.insert("nodes/karpenter.sh", super::nodes::karpenter_script());
    let scripts = gputhrift_levers::fix_paths().into_iter().filter(|name| name.ends_with(".sh"));
    output(Command::new("shellcheck").args(scripts).current_dir(folder_of(all).path()));
    assert_eq!(
        gputhrift_pipeline::lint::lint(&[folder.path().to_owned()], audit.settings()).unwrap().linted.mistakes,
        []
    );
}

#[test]
#[ignore = "needs real servers"]
fn a_servers_vllm_series_give_what_their_file_does() {
    let cards = (0..4).fold(Scenario::default(), |all, gpu| {
        all.gpu(gpu, &format!("namespace=t pod=web-{gpu}"), &[(UTIL, "70*2880")])
    });
    let request = || during(START, START + 2 * DAY, "workload = [{ service = 'web', class = 'serving' }]");
    let server = Server::start("prometheus", &moved(&(cards.0.clone() + &vllm_series()), START), &[]);
    let audits = [
        Audit::run(&server.beside(&ClusterSettings::default()), request(), AuditOptions::new(&Silent).with_site_data()),
        with_site(&[&cards.0], &[&vllm_series()], request()),
    ];
    let [live, saved] = audits.map(|audit| found(&by_tenant(&audit.unwrap()), Lever::Autoscaling)[0].monthly_saving);
    assert_eq!(live, saved);
}
