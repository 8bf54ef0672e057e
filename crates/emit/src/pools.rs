//! A plan as pools: nodes that get one configuration, and the workloads that ask for them.

use std::collections::{BTreeMap, HashMap};

use gputhrift_model::plan::{
    Brief, CardType, Class, FleetNode, Mode, Plan, PlannedGpu, Platform, Seat, Sharing, Workload,
};
use gputhrift_model::words::printable;
use gputhrift_sharing::Need;

use crate::names::{chip, is_plain};

/// How one card is set up.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setup {
    /// Each MIG profile, with its start where the plan gives one.
    pub instances: Vec<(String, Option<u32>)>,
    pub sharing: Option<Sharing>,
    pub vgpu: Option<String>,
}

pub struct Pool<'a> {
    pub name: String,
    pub card: &'a CardType,
    /// By index. Without a fleet there is one, which stands for every card of the pool.
    pub setups: Vec<Setup>,
    /// Empty without a fleet.
    pub nodes: Vec<&'a str>,
    /// Its cards, node by node.
    pub gpus: Vec<Vec<&'a PlannedGpu>>,
    pub requests: Vec<Request<'a>>,
}

/// Replicas of one workload that ask a pool for the same thing.
pub struct Request<'a> {
    pub workload: &'a Workload,
    pub seat: &'a Seat,
    pub mode: Mode,
    /// For each pod or task.
    pub gpus: u32,
    pub count: u32,
}

pub struct Site<'a> {
    pub brief: &'a Brief,
    pub pools: Vec<Pool<'a>>,
    /// How the nodes that change are set up today.
    pub before: Vec<Pool<'a>>,
}

impl<'a> Site<'a> {
    pub fn new(brief: &'a Brief, plan: &'a Plan) -> Result<Self, String> {
        let workloads = brief.workloads_by_name();
        let mut on_nodes: HashMap<&str, Vec<&PlannedGpu>> = HashMap::new();
        plan.layout
            .iter()
            .for_each(|gpu| on_nodes.entry(gpu.node.as_deref().unwrap_or_default()).or_default().push(gpu));
        let listed =
            brief.nodes.iter().filter_map(|node| Some((Some(node), on_nodes.remove(node.name.as_str())?)));
        let alone = plan.layout.iter().filter(|gpu| gpu.node.is_none()).map(|gpu| (None, vec![gpu]));
        let (mut site, mut known) = (Self { brief, pools: Vec::new(), before: Vec::new() }, BTreeMap::new());
        for (position, (node, gpus)) in listed.chain(alone).enumerate() {
            let card =
                brief.card_type(&gpus[0].model).ok_or("the plan names a model that it does not describe")?;
            refuse_unsafe_names(node, card)?;
            let today: Vec<Setup> = node.map_or(vec![Setup::default()], Setup::today);
            let mut setups: Vec<Setup> =
                today.iter().map(|setup| Setup { sharing: None, ..setup.clone() }).collect();
            gpus.iter().for_each(|gpu| {
                setups[if node.is_some() { gpu.gpu.unwrap_or(0) as usize } else { 0 }] = Setup::planned(gpu)
            });
            // A scheduler mixes the replicas of one pool, which is safe on shared cards only if they are all alike.
            let sharers = gpus.iter().filter(|gpu| gpu.mode.is_shared()).flat_map(|gpu| &gpu.workloads);
            let first = sharers.clone().next().map(|seat| &seat.name);
            let apart = sharers.clone().any(|seat| Some(&seat.name) != first).then_some(position);
            if node.is_some() && !setups.iter().map(Setup::shape).eq(today.iter().map(Setup::shape)) {
                let index =
                    *known.entry((true, &card.model, today.clone(), None, None)).or_insert(site.before.len());
                join(&mut site.before, index, "before", card, today)
                    .nodes
                    .extend(node.map(|node| node.name.as_str()));
            }
            let index =
                *known.entry((false, &card.model, setups.clone(), first, apart)).or_insert(site.pools.len());
            let mode = gpus.iter().map(|gpu| gpu.mode).max().unwrap_or(Mode::Whole);
            let pool = join(&mut site.pools, index, mode.name(), card, setups);
            pool.nodes.extend(node.map(|node| node.name.as_str()));
            pool.gpus.push(gpus);
        }
        site.pools.iter_mut().for_each(|pool| pool.requests = requests(pool, &workloads));
        Ok(site)
    }

    pub fn has_fleet(&self) -> bool {
        !self.brief.nodes.is_empty()
    }

    pub fn configurations(&self) -> impl Iterator<Item = &Pool<'a>> {
        self.pools.iter().chain(&self.before)
    }

    pub fn need(&self, workload: &Workload, card: &CardType) -> Need {
        Need::of(workload, card, self.brief.headroom)
    }

    /// What an MPS client is held to: its need, and as much more as the card has room for. In MiB and percent.
    pub fn mps_limits(&self, pool: &Pool, request: &Request) -> (u64, u32) {
        let need = self.need(request.workload, pool.card);
        let shared = pool.requests.iter().filter(|other| other.mode == Mode::Mps);
        let cards = pool.gpus.iter().flatten().filter(|gpu| gpu.mode == Mode::Mps).count() as f64;
        let replicas = pool.sharing().map_or(1.0, |sharing| f64::from(sharing.replicas));
        let (memory, part) = if shared.clone().count() == 1 {
            (pool.card.memory_gib / replicas, 1.0 / replicas)
        } else {
            let taken: f64 = shared
                .map(|other| self.need(other.workload, pool.card).memory_gib * f64::from(other.count))
                .sum();
            (need.memory_gib + (pool.card.memory_gib - taken / cards).max(0.0) / replicas, 0.0)
        };
        (
            (memory * 1024.0) as u64,
            ((need.compute * 100.0 - 1e-9).ceil().max(part * 100.0) as u32).clamp(1, 100),
        )
    }

    pub fn is_for(&self, platform: Platform) -> bool {
        [platform, Platform::Bare].contains(&self.brief.platform) && platform != Platform::Vm
            || self.brief.platform == platform
    }
}

fn refuse_unsafe_names(node: Option<&FleetNode>, card: &CardType) -> Result<(), String> {
    let profiles = node.into_iter().flat_map(|node| node.cards.iter().flatten());
    let mut names = node.map(|node| &node.name).into_iter().chain(&card.vgpu_board).chain(profiles);
    let is_safe = |name: &&String| {
        is_plain(&if name.contains("gb+") { name.replace("gb+", "gb.") } else { (*name).clone() })
    };
    names.find(|name| !is_safe(name)).map_or(Ok(()), |name| {
        Err(format!(
            "`{}` cannot be written into a configuration; a node's name has letters, digits, -, . and _",
            printable(name)
        ))
    })
}

fn join<'a, 'p>(
    pools: &'p mut Vec<Pool<'a>>,
    index: usize,
    kind: &str,
    card: &'a CardType,
    setups: Vec<Setup>,
) -> &'p mut Pool<'a> {
    if index == pools.len() {
        let name = format!("{}-{}-{}", chip(&card.model), kind.replace("time-slicing", "sliced"), index + 1);
        pools.push(Pool { name, card, setups, nodes: Vec::new(), gpus: Vec::new(), requests: Vec::new() });
    }
    &mut pools[index]
}

/// A replica that is larger than a node becomes one pod on each of its nodes.
fn requests<'a>(pool: &Pool<'a>, workloads: &HashMap<&str, &'a Workload>) -> Vec<Request<'a>> {
    let mut found: BTreeMap<_, Request> = BTreeMap::new();
    for node in &pool.gpus {
        let seats = || node.iter().flat_map(|gpu| gpu.workloads.iter().map(|seat| (gpu.mode, seat)));
        for (mode, seat) in seats() {
            let Some(&workload) = workloads.get(seat.name.as_str()) else { continue };
            let is_spread = !pool.nodes.is_empty() && workload.gpus as usize > pool.setups.len();
            let gpus = if is_spread {
                seats().filter(|(_, other)| other.name == seat.name).count() as u32
            } else {
                workload.gpus
            };
            let key = (&seat.name, mode, &seat.profile, seat.batch, seat.processes, gpus);
            found.entry(key).or_insert(Request { workload, seat, mode, gpus, count: 0 }).count += 1;
        }
    }
    found.into_values().map(|request| Request { count: request.count / request.gpus, ..request }).collect()
}

impl Setup {
    fn today(node: &FleetNode) -> Vec<Self> {
        let setup = |profiles: &Vec<String>| {
            // Without starts, the driver places them well if the largest come first.
            let instances = profiles.iter().rev().map(|profile| (profile.clone(), None)).collect();
            Self { instances, sharing: node.sharing, vgpu: None }
        };
        node.cards.iter().map(setup).collect()
    }

    fn planned(gpu: &PlannedGpu) -> Self {
        Self {
            instances: gpu
                .instances()
                .into_iter()
                .map(|instance| (instance.profile, Some(instance.start)))
                .collect(),
            sharing: gpu.sharing(),
            vgpu: gpu
                .workloads
                .first()
                .and_then(|seat| seat.profile.clone())
                .filter(|_| gpu.mode == Mode::Vgpu),
        }
    }

    pub fn profiles(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.instances.iter().for_each(|(profile, _)| *counts.entry(profile.as_str()).or_default() += 1);
        counts
    }

    fn shape(&self) -> (BTreeMap<&str, usize>, Option<Sharing>) {
        (self.profiles(), self.sharing)
    }
}

impl<'a> Pool<'a> {
    pub fn sharing(&self) -> Option<Sharing> {
        self.setups.iter().find_map(|setup| setup.sharing)
    }

    pub fn has_interactive_work(&self) -> bool {
        self.requests.iter().any(|request| request.workload.class == Class::Interactive)
    }

    /// Each distinct setup, with the cards that have it.
    pub fn alike<K: Ord>(&'a self, key: impl Fn(&'a Setup) -> K) -> Vec<(K, Vec<usize>)> {
        let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
        self.setups
            .iter()
            .enumerate()
            .for_each(|(index, setup)| groups.entry(key(setup)).or_default().push(index));
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, cards)| cards[0]);
        groups
    }

    /// The `devices` of NVIDIA's managers.
    pub fn devices(&self, cards: &[usize]) -> serde_json::Value {
        if cards.len() == self.setups.len() { "all".into() } else { cards.into() }
    }
}

impl Request<'_> {
    /// Unique among a site's requests.
    pub fn name(&self, pool: &Pool, position: usize) -> String {
        let number = pool.name.rsplit('-').next().unwrap_or_default();
        format!("{}-{number}-{}", crate::names::identifier(&self.workload.name), position + 1)
    }
}
