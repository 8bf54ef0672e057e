//! The order in which to apply the files, and the way back.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use gputhrift_model::plan::{Mode, OffPeak, Plan, Platform};
use gputhrift_model::words::{count, printable};
use gputhrift_sharing::explain::{Step, migration};

use crate::kubernetes::{plugin_sharing, turns_in_instances};
use crate::names::identifier;
use crate::pools::{Pool, Setup, Site};

pub const TITLE: &str = "# Applying the GPU sharing plan";

const KUBERNETES: &str = "
## Kubernetes, once

```sh
kubectl apply -f kubernetes/mig-parted-config.yaml -f kubernetes/device-plugin-config.yaml -f kubernetes/priority-classes.yaml
helm upgrade gpu-operator nvidia/gpu-operator -n gpu-operator --reuse-values -f kubernetes/gpu-operator-values.yaml
```

These values replace the operator's MIG and plugin configuration on every node. Copy into the two ConfigMaps any entry
that other nodes' labels still name. The operator does not notice later edits of a ConfigMap: restart the plugin then.

`kubernetes/workloads.yaml` has each workload's request, node selector and toleration. Each names its tenant as its
namespace, which must exist. Start those with several GPUs first. With the DRA driver, use `kubernetes/dra.yaml` in place of the plugin's configuration and resources.
";

const SLURM: &str = "
## Slurm

Slurm never divides a card itself. Set up each node's cards, give it its lines of `slurm/gres.conf` and
`slurm/slurm.conf.lines`, and restart `slurmctld` and its `slurmd`; `slurmd -G` shows what it finds. Run the set-up
again at each boot. `slurm/requests.txt` has each workload's options.

Shards enforce nothing. MPS needs a prolog that starts its daemon, and serves one user at a time.
";

const MACHINES: &str = "
## Virtual machines

`vgpu/machines.txt` has each machine's device. Whole cards are passed through. Under the GPU Operator a host is either
for pass-through or for vGPU, so on a host with both, give those machines the card's largest vGPU profile instead.
";

pub fn runbook(site: &Site, plan: &Plan, off_peak: &[OffPeak]) -> String {
    let mut text = format!(
        "{TITLE}\n\n{} in {}. Nothing has been applied: review each file, and try one node first.\n\n\
         | Pool | Model | GPUs used | Its cards |\n|---|---|--:|---|\n",
        count(plan.gpus, "GPU"),
        count(site.pools.len(), "pool")
    );
    for pool in &site.pools {
        let used: usize = pool.gpus.iter().map(Vec::len).sum();
        _ = writeln!(
            text,
            "| {} | {} | {used} | {} |",
            pool.name,
            quoted(&pool.card.model),
            cards(site, pool)
        );
    }
    for (platform, part) in
        [(Platform::Kubernetes, KUBERNETES), (Platform::Slurm, SLURM), (Platform::Vm, MACHINES)]
    {
        text += if site.is_for(platform) { part } else { "" };
    }
    if site.has_fleet() {
        text += &steps(site, plan);
    } else {
        text += "\n## The cards\n\nThis plan has no nodes: each card stands alone. Plan with `--fleet` or `--gpus-per-node` for steps \
                 that name yours,\nand for sharing that binds a whole node. Meanwhile, for a node that is to join a pool:\n\n```sh\n";
        let platforms =
            [Platform::Kubernetes, Platform::Slurm, Platform::Vm].into_iter().filter(|&one| site.is_for(one));
        text += &platforms
            .map(|platform| {
                commands(platform, "NODE", "POOL", true).replace("smi.sh POOL", "smi.sh POOL GPU")
            })
            .collect::<Vec<_>>()
            .join("\n# or\n");
        text += "\n```\n";
    }
    if !off_peak.is_empty() {
        text += "\n## Work without a place of its own\n\nIt ran when others did not, and asks for what they leave free.\n\n| Workload | Tenant | Asks for |\n|---|---|---|\n";
        off_peak.iter().for_each(|one| {
            _ = writeln!(
                text,
                "| {} | {} | {} |",
                quoted(&one.name),
                quoted(&one.tenant),
                quoted(&one.request())
            )
        });
    }
    let notes = notes(site, plan);
    if !notes.is_empty() {
        text += "\n## Notes\n\n";
        notes.iter().for_each(|note| _ = writeln!(text, "- {note}"));
    }
    text
}

/// As code that cannot end its span or its table cell.
fn quoted(name: &str) -> String {
    format!("`{}`", printable(name).replace(['`', '|'], "'"))
}

fn cards(site: &Site, pool: &Pool) -> String {
    let described = |setup: &Setup| {
        let profiles = setup.profiles().into_iter().map(|(profile, count)| format!("{count} × {profile}"));
        let shared = setup.sharing.map(|sharing| format!("{} by {}", sharing.mode.title(), sharing.replicas));
        Some(profiles.chain(shared).collect::<Vec<_>>().join(" + "))
            .filter(|text| !text.is_empty())
            .unwrap_or("whole".to_owned())
    };
    let groups = pool.alike(described).into_iter().map(|(what, cards)| {
        let indices: Vec<String> = cards.iter().map(usize::to_string).collect();
        if site.has_fleet() { format!("{}: {what}", indices.join(",")) } else { what }
    });
    groups.collect::<Vec<_>>().join("; ")
}

fn commands(platform: Platform, node: &str, pool: &str, has_mig: bool) -> String {
    match platform {
        Platform::Kubernetes => {
            // The label still says `success` for a moment after the last change.
            let wait = format!(
                "sleep 30\nkubectl wait node/{node} --for='jsonpath={{.metadata.labels.nvidia\\.com/mig\\.config\\.state}}=success' --timeout=15m\n"
            );
            format!(
                "kubectl drain {node} --ignore-daemonsets\nsh kubernetes/label-node.sh {pool} {node}\n{}kubectl uncordon {node}",
                if has_mig { &wait } else { "" }
            )
        }
        Platform::Slurm => format!(
            "scontrol update NodeName={node} State=DRAIN Reason='GPU layout'\n# When its jobs have ended, on {node}:\n\
             sh nvidia-smi.sh {pool}\n# Change its gres.conf and slurm.conf, restart slurmctld and slurmd, then:\n\
             scontrol update NodeName={node} State=RESUME"
        ),
        Platform::Vm => format!(
            "# Stop or move its machines, then on {node}:\nnvidia-vgpu-dm apply -f vgpu/vgpu-device-manager.yaml -c {pool}"
        ),
        Platform::Bare => format!("# Stop its work, then on {node}:\nsh nvidia-smi.sh {pool}"),
    }
}

fn steps(site: &Site, plan: &Plan) -> String {
    fn by_node<'a>(pools: &'a [Pool<'a>]) -> HashMap<&'a str, &'a Pool<'a>> {
        pools.iter().flat_map(|pool| pool.nodes.iter().map(move |&node| (node, pool))).collect()
    }
    let (migration, platform) = (migration(site.brief, plan), site.brief.platform);
    let (after, before) = (by_node(&site.pools), by_node(&site.before));
    let block = |step: &Step, pools: &HashMap<&str, &Pool>| {
        let pool = pools.get(step.node.as_str());
        pool.map(|pool| commands(platform, &step.node, &pool.name, pool.card.compute_slices > 0))
            .unwrap_or_default()
    };
    let mut text = String::new();
    if platform == Platform::Kubernetes && !migration.unchanged_nodes.is_empty() {
        text += "\n## Nodes that keep their layout\n\nThey need only their labels.\n\n```sh\n";
        for node in &migration.unchanged_nodes {
            after
                .get(node.as_str())
                .iter()
                .for_each(|pool| _ = writeln!(text, "sh kubernetes/label-node.sh {} {node}", pool.name));
        }
        text += "```\n";
    }
    for (number, step) in (1..).zip(&migration.steps) {
        _ = write!(
            text,
            "\n## Step {number}: {}\n\nFrom {} to {}. Meanwhile {} out of service, and {} with {} in it.\n\n```sh\n{}\n```\n",
            step.node,
            step.from,
            step.to,
            count(step.gpus_out_of_service, "GPU"),
            step.gpus_in_service,
            count(step.places_in_service, "place"),
            block(step, &after)
        );
    }
    if !migration.steps.is_empty() && platform == Platform::Vm {
        text += "\n## The way back\n\nSave each host's `nvidia-smi vgpu -q` before its step, and restore those profiles, last host first.\n";
    } else if !migration.steps.is_empty() {
        let back: Vec<String> = migration.steps.iter().rev().map(|step| block(step, &before)).collect();
        text += "\n## The way back\n\nRestore the workloads' requests and the scheduler's settings from your copies, then, for the steps taken:\n\n";
        _ = writeln!(text, "```sh\n{}\n```", back.join("\n\n"));
    }
    text
}

fn notes(site: &Site, plan: &Plan) -> Vec<String> {
    let mut notes: Vec<String> =
        plan.unplaced.iter().map(|one| format!("{} is not placed in full.", quoted(&one.name))).collect();
    let requests = || site.pools.iter().flat_map(|pool| &pool.requests);
    for pool in site.pools.iter().filter(|_| site.is_for(Platform::Kubernetes)) {
        if plugin_sharing(pool).is_some_and(|sharing| Some(sharing) != pool.sharing()) {
            notes.push(format!(
                "{}: the plugin's MPS gives equal parts, so its unlike replicas are time-sliced there.",
                pool.name
            ));
        }
        if !turns_in_instances(site, pool).is_empty() {
            notes.push(format!(
                "{0}: its instances are all one tenant's, and have room for more. The label \
                 `nvidia.com/device-plugin.config={0}-sliced` time-slices them, under their names with `.shared`.",
                pool.name
            ));
        }
    }
    if requests().any(|request| request.mode == Mode::TimeSlicing) {
        notes.push(
            "Time-slicing limits no memory: each workload must keep to the need that it was planned with."
                .to_owned(),
        );
    }
    if requests().any(|request| request.seat.processes > Some(1)) {
        notes.push("Where an instance has several processes, run them as they were measured, which is usually under MPS.".to_owned());
    }
    if requests().any(|request| {
        request.seat.profile.as_deref().is_some_and(|name| is_wider_than_its_slice(site, name))
    }) {
        notes.push("mig-parted from before April 2026 may give a double-memory 1g instance too few SMs; check `nvidia-smi`.".to_owned());
    }
    let names: BTreeSet<&str> =
        requests().flat_map(|request| [request.workload.name.as_str(), &request.workload.tenant]).collect();
    let renamed = names.into_iter().filter(|&name| identifier(name) != name);
    notes.extend(renamed.map(|name| {
        format!("{} becomes `{}` where its own spelling cannot be used.", quoted(name), identifier(name))
    }));
    notes
}

fn is_wider_than_its_slice(site: &Site, profile: &str) -> bool {
    site.brief.card_types.iter().any(|card| {
        let smallest = card.profiles.iter().map(|profile| profile.sms).min();
        card.profile(profile).is_some_and(|own| own.compute_slices == 1 && Some(own.sms) > smallest)
    })
}
