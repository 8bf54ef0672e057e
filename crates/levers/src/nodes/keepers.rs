//! What runs on a node, what keeps the node alive, and what an autoscaler's evictions would harm.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::Allocation;
use gputhrift_model::roster::{CpuRun, Demand, MoveBlocker, PoolKind, Reservation, move_blocker};
use gputhrift_model::telemetry::clusters_agree;
use gputhrift_model::time::{HOUR, Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;
use gputhrift_model::words::{duration, quantity};
use gputhrift_replay::fleet::{Case, FleetNode, Work};

use super::fix::{Exposed, Packing};
use super::hosting::Hosting;
use super::pool::{Member, NodePool};
use crate::vendor::VendorTerms;
use crate::workload::{controller, display_name};
use crate::{LeverContext, workload_settings};

/// A node that is fuller than this on average would not go even if its work could move.
const NEARLY_EMPTY: f64 = 0.5;
/// A job that only loses work by moving is named if its node is no fuller than this, and it stays for long.
const SMALL: f64 = 0.25;
const LONG: Millis = 4 * HOUR;

/// One run on one node.
pub struct Holder {
    pub name: String,
    pub blocker: Option<MoveBlocker>,
    pub time: Interval,
}

/// The name and the namespace of each workload on Kubernetes, and what prevents it from moving.
type Blockers<'a> = BTreeSet<(String, &'a str, Option<MoveBlocker>)>;

pub struct Holders<'a> {
    context: &'a LeverContext<'a>,
    cpu_runs: BTreeMap<&'a str, Vec<&'a CpuRun>>,
    /// For each of the fleet's pools.
    blockers: OnceCell<Vec<Blockers<'a>>>,
}

/// A node that stays, with the reason as a sentence.
pub struct Keeper {
    pub free_gpu_time: f64,
    pub sentence: String,
}

/// The name under which its owner would change it.
pub fn owner_name(allocation: &Allocation) -> String {
    let is_a_pod = allocation.owner.kind.properties().has_owner_objects;
    controller(allocation).filter(|_| is_a_pod).map_or_else(|| display_name(allocation), str::to_owned)
}

pub fn cpu_run_name(run: &CpuRun) -> String {
    format!("the {} {}, which holds no GPU,", run.owner.kind.properties().noun, run.owner.subject().unwrap_or_default())
}

fn overlap(set: &IntervalSet, time: Interval) -> Millis {
    set.within(time).map(Interval::length).sum()
}

impl<'a> Holders<'a> {
    pub fn new(context: &'a LeverContext<'a>) -> Self {
        let mut cpu_runs: BTreeMap<&str, Vec<&CpuRun>> = BTreeMap::new();
        for run in &context.view.ledger.cpu_runs {
            for node in &run.nodes {
                cpu_runs.entry(node).or_default().push(run);
            }
        }
        Self { context, cpu_runs, blockers: OnceCell::new() }
    }

    pub fn cpu_runs_on(&self, node: &'a FleetNode) -> impl Iterator<Item = &'a CpuRun> {
        let named = self.cpu_runs.get(node.name.as_str()).into_iter().flatten().copied();
        named.filter(|run| clusters_agree(&run.cluster, &node.cluster) && run.time().intersect(node.lifetime).is_some())
    }

    pub fn work_on(&self, node: &FleetNode) -> Vec<Work> {
        self.context.fleet().work_on(self.context.view.ledger, node)
    }

    fn blocker(&self, allocation: &Allocation) -> Option<MoveBlocker> {
        move_blocker(allocation.scheduler.as_deref(), workload_settings(self.context.config, allocation).class)
    }

    /// Everything that ran on the node during `time`, except what runs on every node.
    pub fn during(&self, node: &'a FleetNode, time: &IntervalSet) -> Vec<Holder> {
        let mut holders = Vec::new();
        for work in self.work_on(node).iter().filter(|work| time.overlaps(work.time)) {
            let Some(number) = work.allocation else { continue };
            let allocation = &self.context.view.ledger.allocations[number];
            holders.push(Holder { name: display_name(allocation), blocker: self.blocker(allocation), time: work.time });
        }
        for run in self.cpu_runs_on(node).filter(|run| !run.goes_with_its_node() && time.overlaps(run.time())) {
            holders.push(Holder { name: cpu_run_name(run), blocker: run.move_blocker(), time: run.time() });
        }
        holders
    }

    /// The mean number of the node's GPUs that were held during `time`.
    pub fn mean_held(&self, node: &FleetNode, time: &IntervalSet) -> f64 {
        let held =
            self.work_on(node).iter().map(|work| work.size.gpus as f64 * overlap(time, work.time) as f64).sum::<f64>();
        held / f64::from(Share::WHOLE.0) / time.length().max(1) as f64
    }

    /// Why a nearly empty node is still needed in the expected case.
    pub fn keeper(&self, pool: &NodePool<'a>, member: Member<'a>) -> Option<Keeper> {
        let node = member.node;
        let stay = member.released(Case::Expected).gaps_in(node.lifetime);
        let held = self.mean_held(node, &stay);
        if stay.length() < HOUR || held > NEARLY_EMPTY * member.gpus() {
            return None;
        }
        let mut reasons: Vec<String> = Vec::new();
        if let Some(state) = pool.states(node).find(|state| !state.node.removal_blocker.is_empty()) {
            reasons.push(format!("it has the annotation {}", state.node.removal_blocker));
        }
        let holds_it = |one: &&Reservation| {
            let is_own = clusters_agree(&one.cluster, &node.cluster) && one.nodes.contains(&node.name);
            is_own && overlap(&stay, one.time) >= HOUR
        };
        if let Some(reservation) = self.context.view.ledger.reservations.iter().find(holds_it) {
            reasons.push(format!("it is in the reservation {}", reservation.name));
        }
        let mut holders = self.during(node, &stay);
        holders.sort_by_key(|holder| -overlap(&stay, holder.time));
        let mut named = BTreeSet::new();
        for Holder { name, blocker, time } in holders {
            let length = overlap(&stay, time);
            let counts = match blocker {
                Some(MoveBlocker::LosesWork | MoveBlocker::Unknown) => {
                    held <= SMALL * member.gpus() && length >= LONG.max(stay.length() / 2)
                }
                _ => length >= HOUR,
            };
            // One example of each reason is enough.
            if let Some(blocker) =
                blocker.filter(|blocker| counts && reasons.len() < 3 && named.insert(blocker.clone()))
            {
                reasons.push(format!("{name} {blocker}"));
            }
        }
        reasons.first()?;
        Some(Keeper {
            free_gpu_time: (member.gpus() - held) * stay.length() as f64,
            sentence: format!(
                "{} stayed for {} with {} of its {} GPUs held, because {}.",
                node.name,
                duration(stay.length()),
                quantity(held),
                member.gpus(),
                reasons.join(", and ")
            ),
        })
    }

    fn blockers(&self) -> &[Blockers<'a>] {
        self.blockers.get_or_init(|| {
            let (ledger, fleet) = (self.context.view.ledger, self.context.fleet());
            let mut pools = vec![BTreeSet::new(); fleet.pools.len()];
            let is_a_pod = |allocation: &Allocation| allocation.owner.kind.properties().has_owner_objects;
            let has_pods = ledger.allocations.iter().any(is_a_pod);
            for node in &fleet.nodes {
                let work = if has_pods { self.work_on(node) } else { Vec::new() };
                let allocations = work.iter().filter_map(|work| Some(&ledger.allocations[work.allocation?]));
                for allocation in allocations.filter(|allocation| is_a_pod(allocation)) {
                    let namespace = allocation.owner.namespace.as_str();
                    pools[node.pool].insert((owner_name(allocation), namespace, self.blocker(allocation)));
                }
                for run in self.cpu_runs_on(node).filter(|run| !run.goes_with_its_node()) {
                    if let Some(blocker) = run.move_blocker().filter(|_| run.owner.kind.properties().has_owner_objects)
                    {
                        let name = run.owner.subject().unwrap_or_default().to_string();
                        pools[node.pool].insert((name, run.owner.namespace.as_str(), Some(blocker)));
                    }
                }
            }
            pools
        })
    }

    pub fn exposed(&self, pool: &NodePool) -> Exposed {
        let hosting = pool.hosting();
        let (protection, _) = hosting.protection().split_once('=').unwrap_or_default();
        let is_exposed = |blocker: &MoveBlocker| match blocker {
            MoveBlocker::LosesWork | MoveBlocker::Unknown => true,
            // Each autoscaler reads only its own annotation.
            MoveBlocker::Annotation(annotations) => !annotations.contains(protection),
            MoveBlocker::NoController => hosting == Hosting::Managed(PoolKind::Karpenter),
            MoveBlocker::DisruptionBudget(_)
            | MoveBlocker::PlacementRule(_)
            | MoveBlocker::LocalStorage(_)
            | MoveBlocker::SystemPod => false,
        };
        let mut exposed = Exposed::default();
        let pools = self.context.fleet().pools.iter().zip(self.blockers());
        for (other, workloads) in pools.filter(|(other, _)| other.cluster == pool.key.cluster) {
            for (name, ..) in workloads.iter().filter(|(.., blocker)| blocker.as_ref().is_some_and(is_exposed)) {
                exposed.in_cluster.insert(name.clone());
                // One node pool can have several GPU models.
                if other.name == pool.key.name {
                    exposed.in_pool.insert(name.clone());
                }
            }
        }
        exposed
    }

    pub fn packing(&self, pool: &NodePool<'a>) -> Packing {
        let mut packing = Packing::default();
        for node in pool.nodes.iter().map(|one| one.node) {
            let whole = VendorTerms::of(self.context.view.ledger.cards[node.cards[0]].vendor()).resource;
            packing.resources.insert(whole.to_owned());
            let instances = pool.states(node).flat_map(|state| &state.node.instances);
            let profiles = instances.map(|(profile, _)| profile).filter(|_| whole.starts_with("nvidia.com/"));
            packing.resources.extend(profiles.map(|profile| format!("nvidia.com/mig-{}", profile.replace('+', "."))));
        }
        packing.has_replicas =
            pool.parts.iter().flat_map(|&part| &self.blockers()[part]).any(|(.., blocker)| blocker.is_none());
        // The descheduler looks at every node of the cluster.
        let pools = self.context.fleet().pools.iter().zip(self.blockers());
        for (_, namespace, blocker) in pools.filter(|(one, _)| one.cluster == pool.key.cluster).flat_map(|(_, all)| all)
        {
            if matches!(blocker, Some(MoveBlocker::Annotation(_))) {
                packing.protected_namespaces.insert((*namespace).to_owned());
            }
        }
        packing
    }
}
