//! What packing gains beyond the empty nodes, and what stands in its way.

use std::collections::BTreeSet;

use gputhrift_model::roster::PoolKind;
use gputhrift_model::time::HOUR;
use gputhrift_model::words::{count, duration, quantity, some_of};
use gputhrift_replay::fleet::Case;

use super::fix::NodeChange;
use super::hosting::Hosting;
use super::keepers::{Holders, Keeper};
use super::pool::{Member, NodePool};
use super::removal::{NODES_NAMED, claim, node_hours, of_pools, removal_assumptions, scaling};
use crate::{Level, Pattern, Proposal, Remedy};

const SCATTERED: Pattern = Pattern {
    name: "scattered",
    label: "scattered work",
    action: of_pools("Pack the work of {} onto fewer nodes", Level::Medium, Level::Medium),
};

const HELD: Pattern = Pattern {
    name: "held-nodes",
    label: "nearly empty nodes are held",
    action: of_pools("Remove what keeps the nearly empty nodes of {} alive", Level::Medium, Level::Medium),
};

/// Perfect packing always gains a little. It is a finding on its own only above this part of the pool's time.
const MIN_HIGH_SHARE: f64 = 0.1;

/// The part that needs something to be unblocked is a finding of its own.
pub fn proposals<'a>(
    pool: &NodePool<'a>,
    members: &[Member<'a>],
    holders: &Holders<'a>,
    has_stranded_gpus: bool,
) -> Vec<Proposal> {
    let gained = |case, beyond| node_hours(members.iter(), case, Some(beyond));
    if !pool.is_worth_reporting(gained(Case::High, Case::Low)) {
        return Vec::new();
    }
    let mut keepers: Vec<(bool, Keeper)> =
        members.iter().filter_map(|&one| Some((one.is_kept, holders.keeper(pool, one)?))).collect();
    keepers.sort_by(|(_, a), (_, b)| b.free_gpu_time.total_cmp(&a.free_gpu_time));
    let is_held = !keepers.is_empty() && pool.is_worth_reporting(gained(Case::High, Case::Expected));
    let kept: Vec<String> = keepers.into_iter().filter(|(is_kept, _)| *is_kept).map(|(_, one)| one.sentence).collect();
    let mut reasons: Vec<String> = kept.iter().take(NODES_NAMED).cloned().collect();
    if kept.len() > NODES_NAMED {
        reasons.push(format!("{} stayed for such reasons too.", count(kept.len() - NODES_NAMED, "more node")));
    }

    let mut proposals = Vec::new();
    let highest = if is_held { Case::Expected } else { Case::High };
    let is_large = gained(highest, Case::Low) >= MIN_HIGH_SHARE * pool.node_hours();
    if is_large || has_stranded_gpus || pool.is_worth_reporting(gained(Case::Expected, Case::Low)) {
        let span = ([Case::Low, Case::Expected, highest], Some(Case::Low));
        let reasons = if is_held { &[][..] } else { &reasons };
        proposals
            .extend(claim(pool, &SCATTERED, members, span).map(|one| scattered(pool, members, holders, one, reasons)));
    }
    if is_held {
        let span = ([Case::Expected, Case::Expected, Case::High], Some(Case::Expected));
        proposals.extend(claim(pool, &HELD, members, span).map(|one| held(pool, one, reasons)));
    }
    if let Some(last) = proposals.last_mut().filter(|_| has_stranded_gpus) {
        last.fix += " For the high estimate, also lower the requests that strand this pool's GPUs.";
    }
    proposals
}

fn scattered<'a>(
    pool: &NodePool<'a>,
    members: &[Member<'a>],
    holders: &Holders<'a>,
    proposal: Proposal,
    reasons: &[String],
) -> Proposal {
    let kept = || members.iter().filter(|one| one.is_kept);
    let [expected, high] = [Case::Expected, Case::High].map(|case| node_hours(kept(), case, Some(Case::Low)));
    let (all, expected, high) = (quantity(pool.node_hours()), quantity(expected), quantity(high));
    let mut evidence = vec![format!("Beyond the empty nodes, packing would save {expected} of {all} node-hours.")];
    if high != expected {
        evidence[0] +=
            &format!(" If all work could move and requested only its GPUs' share of a node, it would save {high}.");
    }
    let mut drained: Vec<_> = kept().map(|one| (one, one.released_beyond(Case::Expected, Some(Case::Low)))).collect();
    drained.sort_by_key(|(_, time)| -time.length());
    for (one, time) in drained.iter().take(3).filter(|(_, time)| time.length() >= HOUR) {
        let work: BTreeSet<String> = holders.during(one.node, time).into_iter().map(|holder| holder.name).collect();
        evidence.push(format!(
            "For {}, {} had {} of its {} GPUs held, and its work fits on other nodes: {}.",
            duration(time.length()),
            one.node.name,
            quantity(holders.mean_held(one.node, time)),
            one.gpus(),
            some_of(work.iter().map(|name| name.trim_end_matches(',')))
        ));
    }
    evidence.extend_from_slice(reasons);

    let hosting = pool.hosting();
    let mut fix = match hosting {
        Hosting::Managed(PoolKind::Karpenter) => {
            "Set the NodePool's `consolidationPolicy` to WhenEmptyOrUnderutilized."
        }
        Hosting::Managed(PoolKind::Gke) => {
            "Give the cluster the autoscaling profile `optimize-utilization`, and let the node pool shrink."
        }
        Hosting::Managed(PoolKind::Aks) => {
            "Place GPU pods with a second scheduler that packs them, and let the node pool shrink."
        }
        Hosting::Managed(PoolKind::Eks) | Hosting::OtherKubernetes => {
            "Raise the cluster autoscaler's `scale-down-gpu-utilization-threshold`, and place GPU pods with a second \
             scheduler that packs them."
        }
        Hosting::OwnKubernetes => {
            "Let kube-scheduler score GPUs with MostAllocated, and let the cluster autoscaler or the descheduler empty \
             the least used nodes."
        }
        Hosting::Slurm => {
            "Give the nodes different values of Weight, so that Slurm fills them in order, and remove LLN if it is \
             set. Then turn on power saving."
        }
        Hosting::Unknown => "Put new work on the fullest node that fits it, and give back the nodes that become empty.",
    }
    .to_owned();
    let remedy = scaling(pool, holders, true);
    if let Remedy::Nodes(nodes) = &remedy
        && let NodeChange::Scale { exposed, .. } = &nodes.change
        && hosting.is_kubernetes()
        && !exposed.in_pool.is_empty()
    {
        fix += &format!(
            " First give the pods of {} the annotation {}, because they would lose work if they were evicted. \
             Until then, the emitted settings remove only empty nodes.",
            some_of(&exposed.in_pool),
            hosting.protection()
        );
    }
    let mut assumptions = removal_assumptions(pool, &proposal);
    let rest = if hosting == Hosting::Slurm {
        "Running jobs are not moved, and each keeps its number of nodes. Constraints and the network's topology are \
         not known"
    } else {
        "Only replicas under a controller are moved. Only a listing shows selectors, affinities and taints, and the \
         zones of volumes are not known"
    };
    assumptions.push(format!(
        "New work goes to the fullest node that has its GPUs, CPUs and memory. {rest}, so the low estimate is zero."
    ));
    Proposal {
        evidence,
        assumptions,
        risk: if hosting == Hosting::Slurm {
            "One node's failure affects more jobs."
        } else {
            "A service with one replica is down while it moves, so the emitted descheduler policy leaves it alone. One \
             node's failure affects more work."
        }
        .to_owned(),
        fix,
        remedy,
        ..proposal
    }
}

fn held(pool: &NodePool, proposal: Proposal, mut reasons: Vec<String>) -> Proposal {
    if reasons.is_empty() {
        reasons.push("Work that cannot move keeps other nodes of this pool alive.".to_owned());
    }
    let fix = if pool.hosting().is_kubernetes() {
        "Ask each owner whether the protection is still needed. Remove the annotation, let the disruption budget allow \
         one eviction, relax the placement rule, put the pod under a controller, or restart it on a fuller node."
    } else {
        "Ask each owner to give up an unused reservation, or to restart the work on a fuller node. Send small and long \
         jobs to a few nodes of their own."
    };
    Proposal {
        evidence: reasons,
        assumptions: vec![
            "No autoscaler can remove these nodes as they are, so only the high estimate counts them. It assumes that \
             all work can move, and requests no more than its GPUs' share of a node."
                .to_owned(),
        ],
        risk: "The protection may be there for a reason. Work that is moved loses what it has not saved.".to_owned(),
        fix: fix.to_owned(),
        ..proposal
    }
}
