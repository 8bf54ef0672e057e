//! A report's fixes, against promtool, a real API server and KEDA's own schema; and vLLM's series from a real Prometheus.

use std::path::Path;
use std::process::Command;

use gputhrift_model::finding::Lever;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::ClusterSettings;
use gputhrift_model::time::DAY;
use gputhrift_pipeline::{Audit, fixes};
use gputhrift_sources::Silent;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::kubernetes::{create, kubectl, moved};
use super::{Metrics, Server, output, services, wait_until};
use crate::levers::each::vllm_series;
use crate::levers::pages::hostile;
use crate::levers::{found, with_site};
use crate::scenario::*;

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
        "items" | "additionalProperties" if value.is_object() => {
            Some((key.clone(), structural(value, definitions)))
        }
        "properties" => Some((
            key.clone(),
            value
                .as_object()?
                .iter()
                .map(|(name, inner)| (name.clone(), structural(inner, definitions)))
                .collect(),
        )),
        _ => None,
    };
    schema.as_object().unwrap().iter().filter_map(field).collect()
}

fn scaled_objects() -> Value {
    let schema: Value = serde_json::from_str(&services(&["keda-schema"])).unwrap();
    let root = json!({ "type": "object", "properties": { "spec": structural(&schema["properties"]["spec"], &schema["$defs"]) } });
    let version =
        json!({ "name": "v1alpha1", "served": true, "storage": true, "schema": { "openAPIV3Schema": root } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "scaledobjects.keda.sh" },
        "spec": { "group": "keda.sh", "scope": "Namespaced", "names": { "kind": "ScaledObject", "plural": "scaledobjects" }, "versions": [version] },
    })
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
#[ignore = "needs real servers"]
fn the_alerts_fire_on_idle_and_stuck_holders_and_on_nothing_else() {
    let (audit, folder) =
        (Scenario::default().held(0, "t", &[(UTIL, "0*60")]).audit(request("")), TempDir::new().unwrap());
    fixes::emit(folder.path(), &audit, &by_tenant(&audit)).unwrap();
    let (relabelled, mig) = ("pod=nvidia-dcgm-exporter-x exported_pod=job", "pod=job GPU_I_ID=3");
    /// Its labels, its series, and the alert that should fire.
    type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a str);
    let cases: [Case; 12] = [
        (relabelled, &[(UTIL, "0+0x60"), (POWER, "70+0x60")], "GpuIdle"),
        ("hpc_job=job", &[(UTIL, "0+0x60")], "GpuIdle"),
        (mig, &[(ENGINE, "0+0x60"), (POWER, "600+0x60")], "GpuIdle"),
        (relabelled, &[(UTIL, "100+0x60"), (DRAM, "0+0x60"), (POWER, "130+0x60")], "GpuStuck"),
        (relabelled, &[(UTIL, "100+0x60"), ("DEV_MEM_COPY_UTIL", "0+0x60")], "GpuStuck"),
        ("pod=nvidia-dcgm-exporter-x", &[(UTIL, "0+0x60")], ""),
        (mig, &[(ENGINE, "0.8+0x60"), (UTIL, "0+0x60")], ""),
        (relabelled, &[(UTIL, "0+0x30 60 0+0x29")], ""),
        (relabelled, &[(UTIL, "0+0x60"), (POWER, "600+0x60")], ""),
        (relabelled, &[(UTIL, "100+0x60")], ""),
        (
            relabelled,
            &[
                (UTIL, "100+0x60"),
                (DRAM, "0+0x60"),
                (POWER, "200+0x60"),
                ("DEV_POWER_MGMT_LIMIT", "300+0x60"),
            ],
            "",
        ),
        (relabelled, &[(UTIL, "2147483632+0x60"), (DRAM, "0+0x60")], ""),
    ];
    let test = |(own, signals, alert): Case| {
        let series = |&(name, values): &(&str, &str)| {
            let line = Scenario::default().gpu(0, own, &[(name, "0")]).0;
            json!({ "series": line.split(' ').next(), "values": values })
        };
        let firing = (!alert.is_empty())
            .then(|| json!({ "labels": format!("{{alertname=\"{alert}\"}}"), "value": 1 }));
        let check = json!({ "expr": "count by (alertname) (ALERTS{alertstate=\"firing\"})", "eval_time": "45m", "exp_samples": Vec::from_iter(firing) });
        json!({ "name": format!("{own} {signals:?}"), "interval": "1m", "input_series": signals.iter().map(series).collect::<Vec<_>>(), "promql_expr_test": [check] })
    };
    let tests = folder.path().join("tests.yml");
    std::fs::write(
        &tests,
        json!({ "rule_files": ["prometheus/gputhrift.rules.yml"], "tests": cases.map(test) }).to_string(),
    )
    .unwrap();
    assert_says(&services(&["run", "promtool", "test", "rules", text(&tests)]), &["SUCCESS"]);
}

#[test]
#[ignore = "needs real servers"]
fn an_api_server_takes_every_manifest() {
    let (audit, folder) = (hostile(), TempDir::new().unwrap());
    let mut report = by_tenant(&audit);
    let scaled = found(&report, Lever::Autoscaling)[0].clone();
    for (name, least, peak) in [("plain", 2, None), ("zero", 0, None), ("ahead", 1, Some((7, 19, 4)))] {
        let mut finding = scaled.clone();
        let Remedy::Autoscale { target, policy } = &mut finding.remedy else { unreachable!() };
        (target.name, policy.least, policy.peak) = (name.to_owned(), least, peak);
        report.findings.push(finding);
    }
    fixes::emit(folder.path(), &audit, &report).unwrap();
    let server = Server::launch("kubernetes", 3, |_| Vec::new());
    create(&server, &[scaled_objects()]);
    wait_until("KEDA's kind is served", || {
        kubectl(&server, &["api-resources", "--api-group=keda.sh"]).contains("ScaledObject")
    });
    let mut namespaces = std::collections::BTreeSet::new();
    for name in [
        "autoscaling/hpa.yaml",
        "autoscaling/keda.yaml",
        "spot/priority-class.yaml",
        "off-peak/cronjobs.yaml",
        "overhead/pre-pull.yaml",
    ] {
        let path = folder.path().join(name);
        let objects: Vec<Value> =
            serde_saphyr::from_str_multiple(&std::fs::read_to_string(&path).unwrap()).unwrap();
        for namespace in objects
            .iter()
            .filter_map(|object| object["metadata"]["namespace"].as_str())
            .filter(|&name| namespaces.insert(name.to_owned()))
        {
            kubectl(&server, &["create", "namespace", namespace]);
        }
        assert_eq!(
            kubectl(&server, &["create", "--dry-run=server", "--validate=strict", "-f", text(&path)])
                .lines()
                .count(),
            objects.len()
        );
    }
    output(
        Command::new("shellcheck")
            .args(["spot/qos.sh", "off-peak/slurm.sh", "power-cap/cap-node.sh"])
            .current_dir(folder.path()),
    );
    assert_eq!(
        gputhrift_pipeline::lint::lint(&[folder.path().to_owned()], audit.settings())
            .unwrap()
            .linted
            .mistakes,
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
        Audit::with_site(&server.beside(&ClusterSettings::default()), request(), &Silent),
        with_site(&[&cards.0], &[&vllm_series()], request()),
    ];
    let [live, saved] =
        audits.map(|audit| found(&by_tenant(&audit.unwrap()), Lever::Autoscaling)[0].monthly_saving);
    assert_eq!(live, saved);
}
