//! Slurm's gres.conf, its lines of slurm.conf, and what jobs ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use gputhrift_model::plan::Mode;

use crate::Files;
use crate::names::{chip, identifier, is_plain};
use crate::pools::{Pool, Request, Site};

pub const DETECTED: &str = "slurm/gres.conf";
pub const EXPLICIT: &str = "slurm/gres.explicit.conf";
pub const SETTINGS: &str = "slurm/slurm.conf.lines";
pub const REQUESTS: &str = "slurm/requests.txt";

/// Finer than the usual 100, so that rounding down takes nothing that matters from a client.
const MPS_UNITS: u32 = 1_000;
const ISOLATED_PARTITION: &str = "gpu";

pub fn files(site: &Site) -> Files {
    let mut detected =
        "# For a Slurm built with NVML. Set up the cards before slurmd starts.\nAutoDetect=nvml\n".to_owned();
    let mut explicit = "# For a Slurm without NVML. It takes /dev/nvidiaN to be GPU N.
# The driver chooses the ids of MIG instances, and the files below assume 1, 2, 3 and so on for each card.
# Correct them from `nvidia-smi mig -lgi` and /proc/driver/nvidia-caps/mig-minors, or use gres.conf instead.\n"
        .to_owned();
    for pool in &site.pools {
        let nodes = node_list(pool);
        for (index, setup) in pool.setups.iter().enumerate() {
            if setup.instances.is_empty() {
                _ = writeln!(
                    explicit,
                    "NodeName={nodes} Name=gpu Type={} File=/dev/nvidia{index}",
                    chip(&pool.card.model)
                );
            }
            for (id, (profile, _)) in (1..).zip(&setup.instances) {
                // The driver numbers its capabilities by card, GPU instance and compute instance.
                let minor = 3 + 135 * index + 9 * id;
                let files = format!(
                    "/dev/nvidia{index},/dev/nvidia-caps/nvidia-cap{minor},/dev/nvidia-caps/nvidia-cap{}",
                    minor + 1
                );
                _ = writeln!(explicit, "NodeName={nodes} Name=gpu Type={profile} MultipleFiles={files}");
            }
        }
        for (index, setup) in pool.setups.iter().enumerate() {
            let Some((name, count)) =
                setup.sharing.map(|sharing| shared_gres(sharing.mode, sharing.replicas))
            else {
                continue;
            };
            let line = format!("NodeName={nodes} Name={name} Count={count} File=/dev/nvidia{index}\n");
            detected += &line;
            explicit += &line;
        }
    }
    vec![(DETECTED, detected), (EXPLICIT, explicit), (SETTINGS, settings(site)), (REQUESTS, requests(site))]
}

fn shared_gres(mode: Mode, replicas: u32) -> (&'static str, u32) {
    if mode == Mode::Mps { ("mps", MPS_UNITS) } else { ("shard", replicas) }
}

/// Without a fleet, each card stands for a node of its own.
fn node_list(pool: &Pool) -> String {
    if pool.nodes.is_empty() {
        format!("{}-node[1-{}]", pool.name, pool.gpus.len())
    } else {
        pool.nodes.join(",")
    }
}

fn gres(pool: &Pool) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    let mut add = |name: String, count: u32| *counts.entry(name).or_default() += count;
    for setup in &pool.setups {
        if setup.instances.is_empty() {
            add(format!("gpu:{}", chip(&pool.card.model)), 1);
        }
        setup.instances.iter().for_each(|(profile, _)| add(format!("gpu:{profile}"), 1));
        let shared = setup.sharing.map(|sharing| shared_gres(sharing.mode, sharing.replicas));
        shared.into_iter().for_each(|(name, count)| add(name.to_owned(), count));
    }
    counts
}

fn account(tenant: &str) -> String {
    if is_plain(tenant) { tenant.to_owned() } else { identifier(tenant) }
}

/// Shards and MPS isolate little, so they are asked for in a partition that only their tenant may use.
fn partition(request: &Request) -> (String, Option<String>) {
    let tenant = Some(&request.workload.tenant).filter(|_| request.mode.is_shared());
    (
        tenant.map_or(ISOLATED_PARTITION.to_owned(), |tenant| format!("{}-shared", identifier(tenant))),
        tenant.map(|tenant| account(tenant)),
    )
}

fn settings(site: &Site) -> String {
    let all: BTreeMap<String, u32> = site.pools.iter().flat_map(gres).collect();
    let kinds = ["gpu", "mps", "shard"].into_iter().filter(|&kind| kind == "gpu" || all.contains_key(kind));
    let mut text = format!(
        "# Merge these into slurm.conf: keep each node's CPUs and memory, and whatever else these keys list today.
SelectType=select/cons_tres
GresTypes={}
AccountingStorageTRES=gres/gpu,{}\n",
        kinds.collect::<Vec<_>>().join(","),
        all.keys().map(|name| format!("gres/{name}")).collect::<Vec<_>>().join(",")
    );
    let mut partitions: BTreeMap<(String, Option<String>), Vec<String>> = BTreeMap::new();
    let mut has_open_mps = false;
    for pool in &site.pools {
        let counts: Vec<String> = gres(pool).iter().map(|(name, count)| format!("{name}:{count}")).collect();
        _ = writeln!(text, "NodeName={} Gres={} Features={}", node_list(pool), counts.join(","), pool.name);
        let is_open = pool.setups.iter().any(|setup| setup.sharing.is_none());
        has_open_mps |= is_open && pool.sharing().is_some();
        let open = is_open.then(|| (ISOLATED_PARTITION.to_owned(), None));
        for partition in pool.requests.iter().map(partition).chain(open).collect::<BTreeSet<_>>() {
            partitions.entry(partition).or_default().push(node_list(pool));
        }
    }
    if has_open_mps {
        text += "# First: sacctmgr add qos no-mps set MaxTRESPerJob=gres/mps=0, with AccountingStorageEnforce=limits.\n";
    }
    for ((name, account), nodes) in partitions {
        let limit = account.map_or(if has_open_mps { " QOS=no-mps" } else { "" }.to_owned(), |account| {
            format!(" AllowAccounts={account}")
        });
        _ = writeln!(text, "PartitionName={name} Nodes={}{limit}", nodes.join(","));
    }
    text
}

fn requests(site: &Site) -> String {
    let mut text =
        "# The options for each workload's sbatch, and how many such jobs the plan has room for.\n"
            .to_owned();
    for pool in &site.pools {
        for request in &pool.requests {
            let (name, account) = (identifier(&request.workload.name), account(&request.workload.tenant));
            let options = format!(
                "--job-name={name} --account={account} --partition={} --constraint={}",
                partition(request).0,
                pool.name
            );
            let setting = request
                .seat
                .batch
                .zip(request.seat.processes)
                .map(|(batch, processes)| format!(", batch {batch}, processes {processes}"));
            _ = writeln!(
                text,
                "{options} {} # x{}{}",
                asks(site, pool, request),
                request.count,
                setting.unwrap_or_default()
            );
        }
    }
    text
}

fn asks(site: &Site, pool: &Pool, request: &Request) -> String {
    match (request.mode, &request.seat.profile) {
        (Mode::Mps, _) => {
            let sharers = pool.requests.iter().filter(|other| other.mode == Mode::Mps).count();
            let equal = pool.sharing().filter(|_| sharers == 1).map(|sharing| MPS_UNITS / sharing.replicas);
            let units = equal
                .unwrap_or((site.need(request.workload, pool.card).load * f64::from(MPS_UNITS)) as u32)
                .max(1);
            format!(
                "--gres=mps:{units} --export=ALL,CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0={}M",
                site.mps_limits(pool, request).0
            )
        }
        (Mode::TimeSlicing, _) => "--gres=shard:1".to_owned(),
        (_, Some(profile)) => format!("--gres=gpu:{profile}:1"),
        (_, None) if pool.nodes.is_empty() => {
            format!("--nodes={} --gres=gpu:{}:1", request.gpus, chip(&pool.card.model))
        }
        (_, None) => format!("--gres=gpu:{}:{}", chip(&pool.card.model), request.gpus),
    }
}
