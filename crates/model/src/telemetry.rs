//! The ledger's input: a list of all GPUs and owners, then each GPU's samples in time order.
//!
//! The store keeps GPUs and owners by the names of their fields, so fields may be added but never renamed.

pub mod state_rule;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::catalog::Vendor;
use crate::signal::Readings;
use crate::time::{Interval, Millis};
use crate::workload_kind::NameScope;
pub use crate::workload_kind::WorkloadKind;

/// The tenant that holds whatever no named tenant does.
pub const UNATTRIBUTED: &str = "(unattributed)";

/// A node's name without its domain, so that a scheduler's name and an exporter's name can be compared.
pub fn short_node_name(name: &str) -> String {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    name.split('.').next().filter(|_| !is_address).unwrap_or(name).to_lowercase()
}

/// Whether a source names the cluster depends on what ran, so a missing name agrees with any.
#[inline]
pub fn clusters_agree(a: &str, b: &str) -> bool {
    a.is_empty() || b.is_empty() || a == b
}

/// Wraps a name for use in a key, keeping its sort order. An empty string points at no memory, and with AVX-512 that
/// makes `memcmp` slow.
#[inline]
pub fn key(name: &str) -> Option<&str> {
    (!name.is_empty()).then_some(name)
}

/// One physical GPU. Text that the input does not give is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub cluster: String,
    pub node: String,
    pub index: String,
    pub uuid: String,
    /// The N of its /dev/nvidiaN, which need not be its index.
    pub device_file: Option<u32>,
    /// The model as the input spells it.
    pub model: String,
    /// Set when the exporter shows that the GPU is not NVIDIA's, which its model may not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_by: Option<Vendor>,
    /// The model as the scheduler names it. It tells GPUs without a UUID apart when a node's name is used again.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub listed_model: String,
    /// Set when a table has no `gpu` column: the workload that this GPU stands for.
    pub implied_by: Option<String>,
    /// Every value seen for the labels that prices and filters ask about; empty where a series had none.
    pub labels: BTreeMap<String, BTreeSet<String>>,
}

impl Card {
    /// The node's name, after its cluster's name if the cluster has one.
    pub fn node_name(&self) -> String {
        let node = if self.node.is_empty() { "(unknown)" } else { &self.node };
        if self.cluster.is_empty() { node.to_owned() } else { format!("{}/{node}", self.cluster) }
    }

    /// A short name for messages, such as `n1/gpu0`.
    pub fn name(&self) -> String {
        let device = match (&self.implied_by, self.index.as_str()) {
            (Some(workload), _) => format!("the GPU of {workload}"),
            (None, "") => self.uuid.clone(),
            (None, index) if index.bytes().all(|byte| byte.is_ascii_digit()) => format!("gpu{index}"),
            (None, index) => index.to_owned(),
        };
        [self.cluster.as_str(), &self.node, &device]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("/")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct MigInstance {
    pub id: String,
    pub profile: String,
}

/// Who holds a device. Text that the input does not give is empty.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub tenant: String,
    pub workload: String,
    pub user: String,
    pub kind: WorkloadKind,
    /// A pod's namespace, which stays known when another label gives the tenant.
    pub namespace: String,
    /// A pod's UID, where labels give it: it tells two runs of one name apart.
    pub uid: String,
}

/// A workload's kind, its namespace if it is a pod, and its name.
pub type LabelKey<'a> = (WorkloadKind, &'a str, &'a str);

impl Owner {
    pub fn is_nobody(&self) -> bool {
        self.tenant.is_empty() && self.workload.is_empty() && self.user.is_empty()
    }

    /// A key that is equal for a scheduler's record and a label of the same workload.
    pub fn label_key(&self) -> LabelKey<'_> {
        (self.kind, if self.kind.is_namespaced() { &self.namespace } else { "" }, &self.workload)
    }

    /// Most of an owner's names are empty. See [`key`].
    #[inline]
    fn sort_key(&self) -> impl Ord + Hash {
        (key(&self.tenant), key(&self.workload), key(&self.user), self.kind, key(&self.namespace), key(&self.uid))
    }

    pub fn tenant_name(&self) -> &str {
        if self.tenant.is_empty() { UNATTRIBUTED } else { &self.tenant }
    }

    /// `namespace/pod`, a Slurm job id, or `tenant/workload`. `None` when the workload has no name.
    pub fn subject(&self) -> Option<String> {
        let scope = match self.kind.properties().name_scope {
            NameScope::Namespace => self.namespace.as_str(),
            NameScope::Cluster => "",
            NameScope::Tenant => self.tenant.as_str(),
        };
        match (scope, self.workload.as_str()) {
            (_, "") => None,
            ("", workload) => Some(workload.to_owned()),
            (scope, workload) => Some([scope, "/", workload].concat()),
        }
    }
}

impl PartialEq for Owner {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.sort_key() == other.sort_key()
    }
}

impl Hash for Owner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sort_key().hash(state);
    }
}

impl Ord for Owner {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for Owner {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub type Labels = BTreeMap<String, String>;

/// An index into [`Census::owners`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OwnerId(pub u32);

/// All GPUs, owners and series in the input. They are sorted, so that ids do not depend on the order of reading.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub cards: Vec<Card>,
    pub owners: Vec<(Owner, Labels)>,
    /// By GPU, sorted by device and owner.
    pub series: Vec<Vec<SeriesSummary>>,
    /// From the first sample to just after the last; `None` when nothing carries a time.
    pub sampled: Option<Interval>,
}

#[derive(Clone, Debug, Default)]
pub struct SeriesSummary {
    pub instance: Option<MigInstance>,
    pub owner: Option<OwnerId>,
    /// From its first sample to just after its last.
    pub sampled: Option<Interval>,
}

impl SeriesSummary {
    pub fn overlaps(&self, time: Interval) -> bool {
        self.sampled.is_some_and(|sampled| sampled.intersect(time).is_some())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub at: Millis,
    /// May be empty: the device reported, but nothing that can be used.
    pub readings: Readings,
}

/// The samples of one device under one owner, in time order, one per instant, with all signals merged.
/// It has none when the device appears only in an undated scrape.
#[derive(Clone, Debug, Default)]
pub struct Series {
    pub instance: Option<MigInstance>,
    pub owner: Option<OwnerId>,
    pub samples: Vec<Sample>,
}
