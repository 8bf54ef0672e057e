//! What is set up on nodes: images, and power caps.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::finding::Finding;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::Settings;
use serde_json::json;

use super::{lines, yaml};
use crate::names::{identifier, is_plain};

pub fn pre_pull(findings: &[Finding], _: &Settings) -> Option<String> {
    let mut tenants: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
    for finding in findings {
        if let Remedy::PrePull { nodes } = &finding.remedy {
            tenants.entry(&finding.tenant).or_default().extend(nodes.iter().filter(|node| is_plain(node)));
        }
    }
    let set = |(tenant, nodes): (&str, BTreeSet<&String>)| {
        let labels = json!({ "app": "gputhrift-pre-pull" });
        let place = match nodes.is_empty() {
            true => json!({ "key": "nvidia.com/gpu.present", "operator": "Exists" }),
            false => json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": nodes }),
        };
        let pod = json!({
            "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [{ "matchExpressions": [place] }] } } },
            "tolerations": [{ "key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule" }],
            "containers": [{
                "name": "hold", "image": "your-image", "command": ["sleep", "infinity"],
                "env": [{ "name": "NVIDIA_VISIBLE_DEVICES", "value": "void" }], "resources": { "requests": { "cpu": "1m", "memory": "8Mi" } },
            }],
        });
        json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": { "name": "gputhrift-pre-pull", "namespace": identifier(tenant) },
            "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
        })
    };
    yaml(
        "Add a container for each image. One that runs keeps its image from being cleared away.",
        tenants.into_iter().map(set),
    )
}

/// The watts, the card's own limit, and the hours.
type Cap = (u32, u32, Option<(u8, u8)>);

/// Where two findings share a node, the higher cap is safe for both.
fn caps(findings: &[Finding]) -> BTreeMap<&String, Cap> {
    let mut caps = BTreeMap::new();
    for finding in findings.iter().filter(|finding| finding.monthly_saving.expected > Some(0.0)) {
        let Remedy::PowerCap { watts, default_watts, nodes, hours } = &finding.remedy else { continue };
        for node in nodes.iter().filter(|node| is_plain(node)) {
            let cap: &mut Cap = caps.entry(node).or_default();
            *cap = (*watts, *default_watts, *hours).max(*cap);
        }
    }
    caps
}

pub fn cap_unit(findings: &[Finding], _: &Settings) -> Option<String> {
    let unit = "[Unit]\nDescription=Cap the GPUs at %i W\nAfter=nvidia-persistenced.service\n\n\
        [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/bin/nvidia-smi -pm 1\nExecStart=/usr/bin/nvidia-smi -pl %i\n\n\
        [Install]\nWantedBy=multi-user.target\n";
    (!caps(findings).is_empty()).then(|| unit.to_owned())
}

pub fn cap_script(findings: &[Finding], _: &Settings) -> Option<String> {
    let head = r#"#!/bin/sh
# Usage: sh cap-node.sh [NODE]
# A cap holds for all that runs on the node. Nothing else ran on these; keep it so with a partition or a taint.
set -eu
always() {
  cp "$(dirname "$0")/gpu-power-cap@.service" /etc/systemd/system/
  systemctl enable --now "gpu-power-cap@$1"
  echo "To undo: systemctl disable gpu-power-cap@$1 && nvidia-smi -pl $2"
}
# The hours are those of the node's own clock.
daily() {
  printf '0 %s * * * root nvidia-smi -pl %s\n' "$3" "$1" "$4" "$2" >/etc/cron.d/gpu-power-cap
  echo "To undo: rm /etc/cron.d/gpu-power-cap && nvidia-smi -pl $2"
}
case ${1:-$(hostname)} in
"#;
    let case = |(node, (watts, default_watts, hours)): (&String, Cap)| match hours {
        Some((from, to)) => format!("  {node}) daily {watts} {default_watts} {from} {} ;;", to % 24),
        None => format!("  {node}) always {watts} {default_watts} ;;"),
    };
    Some(
        lines(head, caps(findings).into_iter().map(case))?
            + "  *) echo 'no cap is advised for this node' >&2; exit 2 ;;\nesac\n",
    )
}
