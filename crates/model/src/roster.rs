//! What schedulers say: which nodes have which GPUs, and which runs held how many of them.
//!
//! The store keeps these by the names of their fields and variants, so add to them and rename none.

pub mod control;
mod demand;
mod eviction;
mod history;
mod node;
mod outcome;
mod timeline;
mod wait_reason;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::demand::{CpuRun, Demand, PendingRun, merge_demand};
pub use self::eviction::{Eviction, MoveBlocker, move_blocker};
pub use self::history::{NodeHistory, NodeState};
pub use self::node::{CapacityType, ListedCard, Node, Outage, POWER_SAVING_PARTITION, PoolKind, Resources};
pub use self::outcome::{Exit, Outcome, Restarts};
pub use self::wait_reason::WaitReason;
use crate::keep::Keep;
use crate::owners::{self, OwnerRef, Stop};
use crate::plan::Class;
use crate::telemetry::{LabelKey, Labels, Owner, key};
use crate::time::{Interval, Millis};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    /// Readers add every state of a node that they saw. [`Self::settle`] leaves only the latest one here.
    pub nodes: Vec<Node>,
    /// The readers' records of the nodes, once the roster is settled.
    #[serde(skip)]
    pub sightings: Vec<Node>,
    #[serde(skip)]
    pub outages: Vec<Outage>,
    /// What those records say about each moment.
    pub history: NodeHistory,
    pub runs: Vec<Run>,
    pub cpu_runs: Vec<CpuRun>,
    pub pending: Vec<PendingRun>,
    pub reservations: Vec<Reservation>,
    /// The latest time that the records are known to cover.
    pub as_of: Option<Millis>,
    /// The highest use of each vLLM server's KV cache, by `namespace/pod`.
    pub kv_cache_peaks: std::collections::BTreeMap<String, f64>,
}

/// One run of a job, pod or virtual machine. A requeued job has several.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub cluster: String,
    pub owner: Owner,
    /// `None` for as long as the window: a table of virtual machines has no times.
    pub start: Option<Millis>,
    /// `None` while it runs.
    pub end: Option<Millis>,
    pub claims: Vec<Claim>,
    pub labels: Labels,
    pub record: SchedulerRecord,
    /// It comes from a listing of what exists now, which says nothing of runs that ended before.
    pub is_snapshot: bool,
    /// A listing of what exists now shows it running. Accounting alone may keep a run open that ended long ago.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_listed: bool,
}

/// What only a scheduler knows about a run. Text that it does not give is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerRecord {
    /// Slurm's raw job id, or a pod's UID.
    pub id: String,
    pub name: String,
    /// What it rolls up to, such as `ml/Deployment/web` or a job array.
    pub controller: String,
    /// A pod's, nearest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<OwnerRef>,
    pub submitted: Option<Millis>,
    /// When it could first have started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eligible: Option<Millis>,
    /// The scheduler's last reason for its wait, such as `QOSMaxGRESPerUser`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wait_reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Millis>,
    /// What it holds on all of its nodes together.
    #[serde(skip_serializing_if = "Resources::is_unknown")]
    pub resources: Resources,
    pub state: String,
    #[serde(skip_serializing_if = "Exit::is_empty")]
    pub exit: Exit,
    pub partition: String,
    pub qos: String,
    pub priority_class: String,
    pub reservation: String,
    /// The total time suspended. Slurm does not say when the suspensions were.
    pub suspended: Millis,
    #[serde(skip_serializing_if = "Condition::is_usual")]
    pub condition: Condition,
    #[serde(skip_serializing_if = "Eviction::is_empty")]
    pub eviction: Eviction,
    /// What the numbers in its claims mean, where the site has said so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_order: Option<GpuOrder>,
}

/// The order in which Slurm numbers the GPUs of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum GpuOrder {
    /// The order of NVML's indices, as `nvidia-smi` shows them.
    Nvml,
    /// The order of the device files `/dev/nvidiaN`.
    DeviceFiles,
}

impl SchedulerRecord {
    /// What a pod's owners say that it is.
    pub fn class(&self) -> Option<Class> {
        match self.controller.split('/').nth(1) {
            // Days that an earlier version stored have only the topmost owner.
            Some(kind) if self.owners.is_empty() => owners::class_of(&[OwnerRef::unchecked("", kind, "")]),
            _ => owners::class_of(&self.owners),
        }
    }

    /// Whether somebody put the Slurm job back into the queue, which the job may have done itself.
    pub fn was_requeued(&self) -> bool {
        outcome::REQUEUED.contains(&self.state.as_str())
    }

    /// Whether the pod may be a worker of a model server that spans several pods, of which one takes the requests.
    pub fn serves_in_a_group(&self) -> bool {
        self.owners.iter().any(|owner| ["LeaderWorkerSet", "RayCluster"].contains(&owner.kind.as_str()))
    }

    /// How a pod is stopped, or why it must not be.
    pub fn way_to_stop(&self) -> Result<Stop, String> {
        if self.owners.is_empty() && !self.controller.is_empty() && self.condition.obstacle.is_none() {
            return Err("the pod's owners were not recorded".to_owned());
        }
        let stop = owners::way_to_stop(&self.owners)?;
        self.condition.obstacle.clone().map_or(Ok(stop), Err)
    }
}

/// The state of a run when it was listed, as far as it affects stopping the run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub keep: Option<Keep>,
    pub is_suspended: bool,
    /// After its latest suspension.
    pub resumed: Option<Millis>,
    /// The run is already ending.
    pub is_ending: bool,
    /// Why a pod must not be stopped, whatever its owners are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl Condition {
    fn is_usual(&self) -> bool {
        *self == Self::default()
    }

    /// Keeps every reason not to stop the run, from either record.
    fn absorb(&mut self, other: Self) {
        self.keep = self.keep.take().max(other.keep);
        self.is_suspended |= other.is_suspended;
        self.resumed = self.resumed.max(other.resumed);
        self.is_ending |= other.is_ending;
        self.obstacle = self.obstacle.take().max(other.obstacle);
    }
}

/// Some devices of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    /// Accounting gives only a total for all of a job's nodes.
    pub nodes: Vec<String>,
    pub count: u32,
    /// As the scheduler names it; may be empty.
    pub model: String,
    /// Empty for whole GPUs.
    pub mig_profile: String,
    pub part: Part,
    /// The scheduler calls it a GPU, as it would a MIG instance or a replica, and nothing says that it is a whole GPU.
    pub is_generic: bool,
    /// Which devices, where the scheduler says.
    pub devices: Vec<DeviceHint>,
}

/// How much of each device is claimed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    #[default]
    All,
    /// A numerator and a denominator.
    Fraction(u32, u32),
    /// One of an unknown number of replicas, so an equal part among those present.
    Replica,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DeviceHint {
    /// A virtual machine's is the GPU's index. Slurm's is a position in its own list; see [`GpuOrder`].
    Number(u32),
    Uuid(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub cluster: String,
    pub name: String,
    pub time: Interval,
    pub nodes: Vec<String>,
}

impl Run {
    /// The name that telemetry labels give it.
    pub fn label_key(&self) -> LabelKey<'_> {
        if self.owner.kind.properties().is_labeled_by_id && !self.record.id.is_empty() {
            return (self.owner.kind, "", &self.record.id);
        }
        self.owner.label_key()
    }

    /// How the run had ended by this time.
    pub fn outcome_at(&self, at: Millis) -> Outcome {
        match self.end {
            Some(end) if end <= at => self.record.exit.outcome.unwrap_or_else(|| Outcome::of_state(&self.record.state)),
            _ => Outcome::Running,
        }
    }

    /// An unknown start or end is taken from `bounds`.
    pub fn time(&self, bounds: Interval) -> Interval {
        Interval::new(self.start.unwrap_or(bounds.start), self.end.unwrap_or(bounds.end))
    }

    /// Adds what another record of the same run knows.
    fn absorb(&mut self, other: Self) {
        // A current listing reads a pod by its node's current layout, so a record from the time is better.
        let detail = |run: &Self| {
            (run.claims.iter().any(|claim| !claim.devices.is_empty()), !run.claims.is_empty(), !run.is_snapshot)
        };
        if detail(&other) > detail(self) {
            self.claims = other.claims;
        }
        if other.end > self.end {
            self.end = other.end;
            self.record.state.clone_from(&other.record.state);
        }
        self.is_snapshot &= other.is_snapshot;
        self.is_listed |= other.is_listed;
        self.labels.extend(other.labels);
        let own = &mut self.record;
        let theirs = other.record;
        own.submitted = own.submitted.or(theirs.submitted);
        own.eligible = own.eligible.or(theirs.eligible);
        own.time_limit = own.time_limit.max(theirs.time_limit);
        own.resources = own.resources.or(theirs.resources);
        own.suspended = own.suspended.max(theirs.suspended);
        own.gpu_order = own.gpu_order.max(theirs.gpu_order);
        own.exit.absorb(theirs.exit);
        own.condition.absorb(theirs.condition);
        own.eviction.absorb(theirs.eviction);
        let detail = |owners: &[OwnerRef]| {
            let with_versions = owners.iter().filter(|owner| !owner.api_version.is_empty()).count();
            (owners.len(), with_versions, owners.iter().filter(|owner| !owner.is_unchecked).count())
        };
        if detail(&theirs.owners) > detail(&own.owners) {
            own.owners = theirs.owners;
            own.controller.clone_from(&theirs.controller);
        }
        let texts = [
            (&mut self.owner.tenant, other.owner.tenant),
            (&mut self.owner.user, other.owner.user),
            (&mut own.id, theirs.id),
            (&mut own.name, theirs.name),
            (&mut own.controller, theirs.controller),
            (&mut own.partition, theirs.partition),
            (&mut own.qos, theirs.qos),
            (&mut own.priority_class, theirs.priority_class),
            (&mut own.reservation, theirs.reservation),
            (&mut own.wait_reason, theirs.wait_reason),
        ];
        for (own, theirs) in texts {
            if own.is_empty() {
                *own = theirs;
            }
        }
    }
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.runs.is_empty()
    }

    pub fn note_time(&mut self, at: Millis) {
        self.as_of = self.as_of.max(Some(at));
    }

    /// Leaves the roster unsettled.
    pub fn extend(&mut self, mut other: Self) {
        self.nodes = self.take_sightings();
        self.nodes.extend(other.take_sightings());
        self.outages.extend(other.outages);
        // Copying a million runs would double their memory for a moment.
        if self.runs.is_empty() {
            self.runs = other.runs;
        } else {
            self.runs.extend(other.runs);
        }
        self.cpu_runs.extend(other.cpu_runs);
        self.pending.extend(other.pending);
        self.reservations.extend(other.reservations);
        self.kv_cache_peaks.extend(other.kv_cache_peaks);
        self.as_of = self.as_of.max(other.as_of);
    }

    /// Makes one record of those that describe the same node or run, whatever order they came in.
    pub fn settle(&mut self) {
        self.nodes = self.take_sightings();
        self.name_clusters();
        merge_demand(&mut self.cpu_runs);
        merge_demand(&mut self.pending);
        self.reservations.sort();
        self.reservations.dedup();

        fn identity(run: &Run) -> impl Ord {
            let (kind, namespace, workload) = run.owner.label_key();
            (key(&run.cluster), kind, key(namespace), workload)
        }
        self.runs.sort_by(|a, b| (identity(a), a.start, a).cmp(&(identity(b), b.start, b)));
        self.runs.dedup_by(|later, earlier| {
            let same_name = identity(later) == identity(earlier);
            if same_name && later.start == earlier.start {
                earlier.absorb(std::mem::take(later));
                return true;
            }
            // One name runs once at a time, so a later run ends a record that was saved while it still ran.
            if same_name && earlier.end.is_none_or(|end| Some(end) > later.start) {
                later.end = later.end.map(|end| end.max(earlier.end.unwrap_or(end)));
                earlier.end = later.start;
            }
            false
        });
        self.runs.retain(|run| !run.claims.is_empty());
        self.trace_nodes();
    }

    /// Derives the history and the latest states again, after the sightings or the runs have changed.
    pub fn trace_nodes(&mut self) {
        let mut sightings = self.take_sightings();
        sightings.sort();
        sightings.dedup();
        (self.history, self.nodes) = timeline::trace(&sightings, &self.runs, &self.outages);
        self.sightings = sightings;
    }

    fn take_sightings(&mut self) -> Vec<Node> {
        let nodes = std::mem::take(&mut self.nodes);
        if self.sightings.is_empty() { nodes } else { std::mem::take(&mut self.sightings) }
    }

    /// The cluster name of every record that a reader adds.
    pub fn clusters_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let nodes = self.nodes.iter_mut().map(|node| &mut node.cluster);
        nodes
            .chain(self.outages.iter_mut().map(|outage| &mut outage.cluster))
            .chain(self.runs.iter_mut().map(|run| &mut run.cluster))
            .chain(self.cpu_runs.iter_mut().map(|run| &mut run.cluster))
            .chain(self.pending.iter_mut().map(|run| &mut run.cluster))
            .chain(self.reservations.iter_mut().map(|reservation| &mut reservation.cluster))
    }

    /// Some listings name their cluster and others do not. A node that only one cluster has tells which it is.
    fn name_clusters(&mut self) {
        let mut named = foldhash::HashMap::<String, Option<String>>::default();
        let of_runs = self
            .runs
            .iter()
            .flat_map(|run| run.claims.iter().flat_map(|claim| &claim.nodes).map(|node| (node, &run.cluster)));
        for (node, cluster) in of_runs
            .chain(self.nodes.iter().map(|node| (&node.name, &node.cluster)))
            .filter(|(_, cluster)| !cluster.is_empty())
        {
            match named.get_mut(node) {
                Some(known) if known.as_ref() != Some(cluster) => *known = None,
                Some(_) => {}
                None => _ = named.insert(node.clone(), Some(cluster.clone())),
            }
        }
        let name = |cluster: &mut String, node: Option<&String>| {
            if let Some(Some(known)) = node.and_then(|node| named.get(node)).filter(|_| cluster.is_empty()) {
                cluster.clone_from(known);
            }
        };
        for node in &mut self.nodes {
            name(&mut node.cluster, Some(&node.name));
        }
        for run in &mut self.runs {
            name(&mut run.cluster, run.claims.first().and_then(|claim| claim.nodes.first()));
        }
        for outage in &mut self.outages {
            name(&mut outage.cluster, Some(&outage.node));
        }
        for run in &mut self.cpu_runs {
            name(&mut run.cluster, run.nodes.first());
        }
        for reservation in &mut self.reservations {
            name(&mut reservation.cluster, reservation.nodes.first());
        }
    }
}
