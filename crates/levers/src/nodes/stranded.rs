//! Free GPUs that nobody can use, because other work has taken their node's CPUs or memory.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Amount, Causes};
use gputhrift_ledger::Shortage;
use gputhrift_model::cause::Cause;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::plan::Platform;
use gputhrift_model::roster::{Demand, Node, Resources};
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;
use gputhrift_model::words::{count, quantity, some_of};
use gputhrift_replay::fleet::{Case, FleetNode};

use super::fix::{NodeChange, SmallerRequest};
use super::hosting::Hosting;
use super::keepers::{Holders, cpu_run_name, owner_name};
use super::pool::{NodePool, about_free_hours, is_worth_reporting, valued};
use crate::proposal::MIN_SAVED_SHARE;
use crate::{ActionOwner, ActionTemplate, Level, Pattern, Proposal, Remedy};

const STRANDED: Pattern = Pattern {
    name: "stranded",
    label: "GPUs are stranded",
    action: Some(ActionTemplate {
        title: "Lower the CPU or memory requests that strand the GPUs of {}",
        noun: "node pool",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Medium,
    }),
};

const WORKLOADS_NAMED: usize = 5;

#[derive(Default)]
struct Stranding {
    /// Of the nodes that the filter keeps, like the next four fields.
    gpu_hours: f64,
    like: Amount,
    nodes: BTreeSet<String>,
    shortages: BTreeSet<Shortage>,
    /// By name, with the time in which it stranded GPUs.
    causes: BTreeMap<String, (Millis, Option<SmallerRequest>)>,
    /// Of all nodes.
    node_hours: f64,
    times: Vec<Interval>,
}

pub fn proposal<'a>(pool: &NodePool<'a>, holders: &Holders<'a>, causes: &Causes) -> Option<Proposal> {
    let context = pool.context;
    let found = find(pool, holders, causes);
    let is_large = found.node_hours >= MIN_SAVED_SHARE * pool.node_hours();
    if found.gpu_hours <= 0.0 || !is_large || !is_worth_reporting(context, found.node_hours) {
        return None;
    }
    let lacking = found.shortages.iter().map(|&one| if one == Shortage::Cpus { "CPU" } else { "memory" });
    let mut evidence = vec![format!(
        "{} GPU-hours were free on {} ({}) that had too little {} left for the pool's usual request.",
        quantity(found.gpu_hours),
        count(found.nodes.len(), "node"),
        some_of(&found.nodes),
        Vec::from_iter(lacking).join(" or ")
    )];
    let mut largest: Vec<_> = found.causes.iter().collect();
    largest.sort_by_key(|(_, (time, _))| -time);
    for (name, (_, request)) in largest.iter().take(WORKLOADS_NAMED) {
        evidence.push(match request {
            Some(SmallerRequest { now, most, .. }) => {
                format!("{name} requests {} on a node where its GPUs' share is {}.", describe(*now), describe(*most))
            }
            None => format!("There, {name} took CPUs or memory too."),
        });
    }
    let requests: Vec<SmallerRequest> = largest.into_iter().filter_map(|(_, (_, request))| request.clone()).collect();
    let (advice, remedy) = match pool.hosting() {
        Hosting::Slurm => (
            " On Slurm, set DefCpuPerGPU or DefMemPerGPU for the jobs that request nothing, and limit partitions \
             without GPUs with MaxCPUsPerNode.",
            slurm_defaults(pool, &found.shortages)
                .map_or(Remedy::Advice, |one| pool.remedy(NodeChange::GpuDefaults(one))),
        ),
        Hosting::Unknown => ("", Remedy::Advice),
        _ => (
            " On Kubernetes, a taint on the GPU nodes keeps other pods away.",
            if requests.is_empty() { Remedy::Advice } else { pool.remedy(NodeChange::SmallerRequests(requests)) },
        ),
    };
    let monthly = |amount: f64| Estimate::new(0.0, amount, amount).map(|one| context.monthly(one));
    Some(Proposal {
        kind: SavingKind::Capacity,
        money: valued(found.gpu_hours, found.like).map(monthly).unwrap_or_default(),
        hours: monthly(found.gpu_hours),
        evidence,
        formula: format!("{} GPU-hours × their cost {}.", quantity(found.gpu_hours), context.scaling()),
        assumptions: vec![
            "The use of CPUs and memory is not measured, and the work may need all that it requests, so the low \
             estimate is zero. Any rented nodes that smaller requests would free are in the high estimate of the \
             pool's other findings."
                .to_owned(),
        ],
        risk: "Work with too few CPUs feeds its GPUs slowly, and work with too little memory is killed.".to_owned(),
        fix: format!(
            "Request no more than the GPUs' share of a node, or use nodes with more CPUs and memory for each GPU. Keep \
             work without GPUs off these nodes.{advice}"
        ),
        remedy,
        ..about_free_hours(context, &STRANDED, &pool.subject, (found.gpu_hours, found.like), &found.times)
    })
}

fn describe(resources: Resources) -> String {
    let cpus = resources.millicpus.map(|millicpus| format!("{} CPUs", millicpus as f64 / 1e3));
    let memory = resources.memory_mib.map(|mib| format!("{} GiB of memory", quantity(mib as f64 / 1_024.0)));
    Vec::from_iter(cpus.into_iter().chain(memory)).join(" and ")
}

fn find<'a>(pool: &NodePool<'a>, holders: &Holders<'a>, causes: &Causes) -> Stranding {
    let mut found = Stranding::default();
    for member in &pool.nodes {
        let node = member.node;
        // The hours of a node that goes are already cash.
        let stays = member.released(Case::Expected).gaps_in(node.lifetime);
        let mut gpu_hours = 0.0;
        let mut shortages = BTreeSet::new();
        let mut times = Vec::new();
        for span in node.cards.iter().flat_map(|&card| causes.spans_on(card)) {
            for time in stays.within(span.time).filter(|_| span.cause == Cause::Stranded) {
                gpu_hours += span.share.over(time.length()).hours();
                shortages.extend(span.lacks);
                times.push(time);
            }
        }
        let times = IntervalSet::from_iter(times);
        found.node_hours += gpu_hours / member.gpus();
        found.times.extend(times.iter());
        if member.is_kept && gpu_hours > 0.0 {
            found.gpu_hours += gpu_hours;
            found.like += node.cards.iter().map(|&card| causes.on_card(card)[Cause::Stranded]).sum();
            found.nodes.insert(node.name.clone());
            add_causes(&mut found, pool, holders, node, &times);
            found.shortages.extend(shortages);
        }
    }
    found
}

/// What the node offers for each GPU, after what runs on every node.
fn share_of_one_gpu<'a>(listed: &Node, holders: &Holders<'a>, node: &'a FleetNode, at: Millis) -> Resources {
    let daemons = || holders.cpu_runs_on(node).filter(|run| run.goes_with_its_node() && run.time().contains(at));
    let share = |of: fn(&Resources) -> Option<u64>| {
        let taken: u64 = daemons().filter_map(|run| of(&run.resources)).sum();
        Some(of(&listed.resources)?.saturating_sub(taken) / listed.cards.len().max(1) as u64)
    };
    Resources { millicpus: share(|one| one.millicpus), memory_mib: share(|one| one.memory_mib) }
}

fn add_causes<'a>(
    found: &mut Stranding,
    pool: &NodePool<'a>,
    holders: &Holders<'a>,
    node: &'a FleetNode,
    times: &IntervalSet,
) {
    let Some((state, hull)) = pool.states(node).last().zip(times.hull()) else { return };
    let share = share_of_one_gpu(&state.node, holders, node, hull.end - 1);
    let overlap = |time: Interval| times.within(time).map(Interval::length).sum::<Millis>();
    for work in holders.work_on(node).iter().filter(|work| times.overlaps(work.time)) {
        let Some(number) = work.allocation else { continue };
        let excess = |asked: u64, share: Option<u64>| {
            let most = share?.saturating_mul(work.size.gpus) / u64::from(Share::WHOLE.0);
            (most > 0 && asked > most).then_some((asked, most))
        };
        let cpus = excess(work.size.millicpus, share.millicpus);
        let memory = excess(work.size.memory_mib, share.memory_mib);
        if cpus.is_none() && memory.is_none() {
            continue;
        }
        let pick = |side: fn((u64, u64)) -> u64| Resources { millicpus: cpus.map(side), memory_mib: memory.map(side) };
        let workload = owner_name(&pool.context.view.ledger.allocations[number]);
        let request =
            SmallerRequest { workload: workload.clone(), now: pick(|pair| pair.0), most: pick(|pair| pair.1) };
        found.causes.entry(workload).or_insert((0, Some(request))).0 += overlap(work.time);
    }
    for run in holders.cpu_runs_on(node).filter(|run| !run.goes_with_its_node() && times.overlaps(run.time())) {
        let is_large = |of: fn(&Resources) -> Option<u64>| {
            of(&run.resources).zip(of(&share)).is_some_and(|(all, share)| 2 * all / run.nodes.len() as u64 >= share)
        };
        if is_large(|one| one.millicpus) || is_large(|one| one.memory_mib) {
            found.causes.entry(cpu_run_name(run)).or_default().0 += overlap(run.time());
        }
    }
}

/// The defaults are for the whole cluster, so they must fit its smallest GPU node.
fn slurm_defaults(pool: &NodePool, shortages: &BTreeSet<Shortage>) -> Option<Resources> {
    let nodes = pool.context.view.ledger.nodes.iter().map(|state| &state.node);
    let of_cluster = nodes.filter(|node| node.platform == Some(Platform::Slurm) && node.cluster == pool.key.cluster);
    // A job that asks for a partition of a GPU gets the defaults of a whole one.
    let devices = |node: &Node| {
        let instances: u32 = node.instances.iter().map(|(_, count)| count).sum();
        u64::from((node.cards.len() as u32).saturating_sub(node.mig_cards) + instances).max(1)
    };
    let nodes: Vec<&Node> = of_cluster.collect();
    let smallest = |shortage, of: fn(&Resources) -> Option<u64>| {
        let shares = nodes.iter().map(|node| Some(of(&node.resources)? / devices(node)));
        // An unknown size is the smallest.
        shares.min().flatten().filter(|&share| share > 0 && shortages.contains(&shortage))
    };
    let defaults = Resources {
        millicpus: smallest(Shortage::Cpus, |one| one.millicpus),
        memory_mib: smallest(Shortage::Memory, |one| one.memory_mib),
    };
    (!defaults.is_unknown()).then_some(defaults)
}
