//! Where work that can be preempted runs: on a cloud's spot nodes, and on Slurm in a QOS of its own.

use std::collections::BTreeSet;

use gputhrift_emit::names::is_plain;
use gputhrift_emit::shell;
use gputhrift_model::roster::PoolKind;
use serde_json::{Value, json};

use crate::fix::{self, Effect, Fix, FixFile, Fixable, Schedulers, UNKNOWN_SCHEDULER};
use crate::nodes::{Hosting, listed_node};
use crate::{LeverConfig, LeverContext};

#[derive(Clone, Debug, PartialEq)]
pub struct Preemptible {
    pub schedulers: Schedulers,
    /// What manages the nodes that the pods run on, as far as that is known.
    pub pool_kinds: BTreeSet<PoolKind>,
    pub workloads: BTreeSet<String>,
}

impl Preemptible {
    pub(super) fn new(context: &LeverContext, workloads: &[usize]) -> Self {
        let ledger = context.view.ledger;
        let holdings = context.select(workloads).flat_map(|workload| workload.holdings());
        let cards: BTreeSet<usize> = holdings.map(|(id, _)| id.card).collect();
        let kind = |card: usize| match Hosting::of_node(listed_node(ledger, &ledger.cards[card])?)? {
            Hosting::Managed(kind) => Some(kind),
            _ => None,
        };
        Self {
            schedulers: Schedulers::of(context, workloads),
            pool_kinds: cards.into_iter().filter_map(kind).collect(),
            workloads: context.select(workloads).map(|workload| workload.name.to_string()).collect(),
        }
    }

    pub(super) fn advice(&self) -> String {
        self.schedulers.advice(
            "Run this work on spot capacity, and restart it when it is preempted.",
            "On Kubernetes, give its pods a node selector and a toleration for spot nodes.",
            "On Slurm, submit it with --requeue to a partition of spot nodes. A preemptible QOS can pass the \
             discount on to its users, but does not lower what you pay.",
        )
    }

    fn accounts(&self) -> impl Iterator<Item = &String> {
        self.schedulers.accounts.iter().filter(|account| is_plain(account))
    }
}

impl Fixable for Preemptible {
    const FILES: &[FixFile<Self>] = &[
        FixFile {
            path: "spot/placement.yaml",
            purpose: "The node selector and the toleration for spot nodes. Copy them into each workload's pods.",
            write: placement,
        },
        FixFile {
            path: "spot/qos.sh",
            purpose: "Creates a preemptible Slurm QOS, and can undo that. The saving also needs spot nodes.",
            write: qos_script,
        },
    ];
    const RETIRED_FILES: &[&str] = &["spot/priority-class.yaml"];

    fn effect(&self) -> Effect<'_> {
        Effect::Adds
    }

    fn obstacle(&self) -> Option<&'static str> {
        if self.schedulers.is_unknown() {
            Some(UNKNOWN_SCHEDULER)
        } else if !self.schedulers.has_slurm() && self.pool_kinds.is_empty() {
            Some("Each cloud labels its spot nodes differently, and the input shows none. Also read the nodes' labels.")
        } else if !self.schedulers.has_kubernetes() && self.accounts().next().is_none() {
            Some("The workload's Slurm account is not known. Also read Slurm's accounting.")
        } else {
            None
        }
    }
}

/// The label of a spot node with its value, and the key of its taint if that is not the label's.
fn spot_marks(kind: PoolKind) -> (&'static str, &'static str, Option<&'static str>) {
    match kind {
        PoolKind::Karpenter => ("karpenter.sh/capacity-type", "spot", None),
        PoolKind::Eks => ("eks.amazonaws.com/capacityType", "SPOT", None),
        PoolKind::Gke => ("cloud.google.com/gke-spot", "true", None),
        PoolKind::Aks => ("kubernetes.azure.com/priority", "spot", Some("kubernetes.azure.com/scalesetpriority")),
    }
}

fn placement(fixes: &[Fix<Preemptible>], _: &LeverConfig) -> Option<String> {
    let mut parts: Vec<Value> = Vec::new();
    for Fix { finding, remedy } in fixes {
        for (label, value, taint) in remedy.pool_kinds.iter().copied().map(spot_marks) {
            let toleration =
                json!({ "key": taint.unwrap_or(label), "operator": "Equal", "value": value, "effect": "NoSchedule" });
            parts.push(json!({
                "workloads": remedy.workloads,
                "advice": finding.text().fix,
                "namespaces": remedy.schedulers.namespaces,
                "nodeSelector": { label: value },
                "tolerations": [toleration],
            }));
        }
    }
    let note = "These are parts to copy into a pod's spec, not objects to apply. Keep the tolerations that it has.\n\
        The pods wait until there is a spot node. First create a spot node pool with the same GPUs, or allow `spot` in \
        Karpenter's NodePool.\n\
        If your spot nodes have another taint, tolerate that too. To undo, remove the node selector.";
    fix::yaml(note, parts)
}

fn qos_script(fixes: &[Fix<Preemptible>], config: &LeverConfig) -> Option<String> {
    let accounts: BTreeSet<String> = fixes.iter().flat_map(|fix| fix.remedy.accounts()).cloned().collect();
    let accounts = shell::table(accounts)?;
    // The script compares it with what sacctmgr prints, which has six decimals.
    let usage_factor = format!("{:.6}", 1.0 - config.levers.spot.discount.unwrap_or(0.0));
    let variables = [("accounts", accounts.as_str()), ("usage_factor", &usage_factor)];
    Some(shell::script(include_str!("qos.sh"), &variables))
}
