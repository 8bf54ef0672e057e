//! What schedulers say: which nodes have which GPUs, and which runs held how many of them.
//!
//! The store keeps these by the names of their fields and variants, so add to them and rename none.

use serde::{Deserialize, Serialize};

use crate::keep::Keep;
use crate::plan::Platform;
use crate::telemetry::{LabelKey, Labels, Owner, WorkloadKind};
use crate::time::{Interval, Millis};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    pub nodes: Vec<Node>,
    pub runs: Vec<Run>,
    pub reservations: Vec<Reservation>,
    /// The latest time that the records are known to be good for.
    pub as_of: Option<Millis>,
    /// The highest use of each vLLM server's KV cache, by `namespace/pod`.
    pub kv_cache_peaks: std::collections::BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub cluster: String,
    pub name: String,
    /// What lists it.
    pub platform: Option<Platform>,
    /// Physical cards, in the order of their indices.
    pub cards: Vec<ListedCard>,
    /// Into how many replicas each device is divided; 0 when it is not.
    pub replicas: u32,
    /// Its replicas are clients of MPS, and not time slices.
    pub has_mps: bool,
    /// How many MIG instances of each profile it has, on all of its cards together.
    pub instances: Vec<(String, u32)>,
    /// How many cards those are taken to be on.
    pub mig_cards: u32,
    pub since: Option<Millis>,
    pub until: Option<Millis>,
    /// Why it takes no new work, such as `drained`; empty when it does.
    pub unavailable: String,
    pub labels: Labels,
}

/// Text that the scheduler does not give is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedCard {
    pub model: String,
    pub uuid: String,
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
    pub submitted: Option<Millis>,
    pub state: String,
    pub partition: String,
    pub qos: String,
    pub priority_class: String,
    pub reservation: String,
    /// In all; Slurm does not say when.
    pub suspended: Millis,
    #[serde(skip_serializing_if = "Condition::is_usual")]
    pub condition: Condition,
}

/// How a run stood when it was listed, as far as that bears on stopping it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub keep: Option<Keep>,
    pub is_suspended: bool,
    /// After its latest suspension.
    pub resumed: Option<Millis>,
    /// It is on its way out already.
    pub is_ending: bool,
}

impl Condition {
    fn is_usual(&self) -> bool {
        *self == Self::default()
    }

    /// Whatever speaks for sparing the run stands.
    fn absorb(&mut self, other: Self) {
        self.keep = self.keep.take().max(other.keep);
        self.is_suspended |= other.is_suspended;
        self.resumed = self.resumed.max(other.resumed);
        self.is_ending |= other.is_ending;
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
    /// Empty for whole cards.
    pub mig_profile: String,
    pub part: Part,
    /// The scheduler calls it a GPU, as it would a MIG instance or a replica, and nothing says that it is a card.
    pub is_generic: bool,
    /// Which devices, where the scheduler says.
    pub devices: Vec<DeviceHint>,
}

/// How much of each device is claimed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    #[default]
    All,
    /// So many of so many.
    Fraction(u32, u32),
    /// One of an unknown number of replicas, so an equal part among those present.
    Replica,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DeviceHint {
    /// The number of a device file, or else the card's index.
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

impl Node {
    /// Of one kind.
    pub const MOST_CARDS: u32 = 1_024;
}

impl Run {
    /// The name that telemetry labels give it.
    pub fn label_key(&self) -> LabelKey<'_> {
        match self.owner.kind {
            WorkloadKind::SlurmJob if !self.record.id.is_empty() => (self.owner.kind, "", &self.record.id),
            _ => self.owner.label_key(),
        }
    }

    /// An open start or end is the bounds'.
    pub fn time(&self, bounds: Interval) -> Interval {
        Interval::new(self.start.unwrap_or(bounds.start), self.end.unwrap_or(bounds.end))
    }

    /// Adds what another record of the same run knows.
    fn absorb(&mut self, other: Self) {
        let detail =
            |run: &Self| (run.claims.iter().any(|claim| !claim.devices.is_empty()), !run.claims.is_empty());
        if detail(&other) > detail(self) {
            self.claims = other.claims;
        }
        if other.end > self.end {
            (self.end, self.record.state) = (other.end, other.record.state.clone());
        }
        self.is_snapshot &= other.is_snapshot;
        self.labels.extend(other.labels);
        let (own, theirs) = (&mut self.record, other.record);
        own.submitted = own.submitted.or(theirs.submitted);
        own.suspended = own.suspended.max(theirs.suspended);
        own.condition.absorb(theirs.condition);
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
        ];
        texts.into_iter().filter(|(own, _)| own.is_empty()).for_each(|(own, theirs)| *own = theirs);
    }
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.runs.is_empty()
    }

    pub fn note_time(&mut self, at: Millis) {
        self.as_of = self.as_of.max(Some(at));
    }

    pub fn extend(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.runs.extend(other.runs);
        self.reservations.extend(other.reservations);
        self.kv_cache_peaks.extend(other.kv_cache_peaks);
        self.as_of = self.as_of.max(other.as_of);
    }

    /// Makes one record of those that describe the same node or run, whatever order they came in.
    pub fn settle(&mut self) {
        self.name_clusters();
        self.nodes.sort();
        self.nodes.dedup_by(|other, kept| {
            let same = (&other.cluster, &other.name) == (&kept.cluster, &kept.name);
            let detail = |node: &Node| {
                (node.cards.len(), node.cards.iter().any(|card| !card.uuid.is_empty()), node.labels.len())
            };
            if same && detail(other) > detail(kept) {
                std::mem::swap(other, kept);
            }
            same
        });
        self.reservations.sort();
        self.reservations.dedup();

        fn identity(run: &Run) -> (&str, LabelKey<'_>) {
            (&run.cluster, run.owner.label_key())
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
    }

    /// Some listings name their cluster and others do not. A node that only one cluster has tells which it is.
    fn name_clusters(&mut self) {
        let mut named = std::collections::BTreeMap::<String, Option<String>>::new();
        let of_runs = self.runs.iter().flat_map(|run| {
            run.claims.iter().flat_map(|claim| &claim.nodes).map(|node| (node, &run.cluster))
        });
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
        self.nodes.iter_mut().for_each(|node| name(&mut node.cluster, Some(&node.name)));
        self.runs
            .iter_mut()
            .for_each(|run| name(&mut run.cluster, run.claims.first().and_then(|claim| claim.nodes.first())));
        self.reservations
            .iter_mut()
            .for_each(|reservation| name(&mut reservation.cluster, reservation.nodes.first()));
    }
}
