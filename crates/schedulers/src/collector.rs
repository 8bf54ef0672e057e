//! Gathers what the schedulers say into one roster.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use gputhrift_io::table::TableOptions;
use gputhrift_io::{Origin, ReadLog, SourceError, locked};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::gpu_resources::GpuResources;
use gputhrift_model::roster::{GpuOrder, Roster};
use gputhrift_model::telemetry::{WorkloadKind, short_node_name};
use gputhrift_model::time::Millis;
use gputhrift_model::warning::Code;

use crate::settings::SlurmSettings;

#[derive(Clone, Debug)]
pub struct ListingOptions {
    pub tables: TableOptions,
    pub catalog: Catalog,
    pub gpu_resources: GpuResources,
    pub shards_per_gpu: Option<u32>,
    pub gpu_order: Option<GpuOrder>,
    /// The node labels to keep on each GPU.
    pub card_labels: BTreeSet<String>,
}

/// A few lines of a listing can name this many GPUs, and each takes memory.
pub(crate) const MOST_GPUS: u64 = 2_000_000;

/// One scheduler's records of one cluster, which are converted only when all of them have been read.
pub(crate) trait PendingRecords: Any + Send {
    fn into_roster(self: Box<Self>, collector: &RosterCollector) -> Result<Roster, SourceError>;
}

pub struct RosterCollector {
    pub(crate) options: ListingOptions,
    /// What the schedulers of the current cluster have said so far.
    pending: Mutex<BTreeMap<WorkloadKind, Box<dyn PendingRecords>>>,
    roster: Mutex<Roster>,
    /// Why some records could not be converted.
    refusal: Mutex<Option<SourceError>>,
    cluster: Option<String>,
    /// For clusters that state none.
    usual_gpu_order: Option<GpuOrder>,
    log: Arc<ReadLog>,
}

impl RosterCollector {
    pub fn new(options: ListingOptions, log: Arc<ReadLog>) -> Self {
        Self {
            usual_gpu_order: options.gpu_order,
            options,
            pending: Mutex::default(),
            roster: Mutex::default(),
            refusal: Mutex::default(),
            cluster: None,
            log,
        }
    }

    /// Everything read from now on belongs to this cluster, whatever it says itself.
    pub fn enter_cluster(&mut self, name: &str, slurm: &SlurmSettings) {
        self.close_cluster();
        self.cluster = Some(name.to_owned());
        self.options.shards_per_gpu = slurm.shards_per_gpu.map(u32::from).or(self.options.shards_per_gpu);
        self.options.gpu_order = slurm.gpu_order.or(self.usual_gpu_order);
    }

    /// A pod's share depends on its node and a job's on its shards, so listings are read as a whole.
    fn close_cluster(&self) {
        let mut pending = std::mem::take(&mut *locked(&self.pending));
        for records in WorkloadKind::SCHEDULED.iter().filter_map(|kind| pending.remove(kind)) {
            match records.into_roster(self) {
                Ok(roster) => self.add_roster(roster),
                Err(refusal) => *locked(&self.refusal) = Some(refusal),
            }
        }
    }

    /// Lends the pending records of the scheduler that runs `kind`.
    pub(crate) fn with_pending<T: PendingRecords + Default, R>(
        &self,
        kind: WorkloadKind,
        change: impl FnOnce(&mut T) -> R,
    ) -> R {
        let mut pending = locked(&self.pending);
        let records: &mut dyn Any = pending.entry(kind).or_insert_with(|| Box::<T>::default()).as_mut();
        change(records.downcast_mut().expect("each scheduler uses one type for its records"))
    }

    fn name_cluster(&self, cluster: &mut String) {
        if let Some(name) = &self.cluster {
            cluster.clone_from(name);
        }
    }

    pub(crate) fn add_roster(&self, mut roster: Roster) {
        for cluster in roster.clusters_mut() {
            self.name_cluster(cluster);
        }
        // A listing has all labels, so one that it lacks is known to be absent.
        for node in roster.nodes.iter_mut().filter(|node| node.seen.is_none()) {
            for key in &self.options.card_labels {
                node.labels.entry(key.clone()).or_default();
            }
        }
        locked(&self.roster).extend(roster);
    }

    /// When the runs listed so far start and end, by the short name of their node.
    pub fn allocation_edges(&self) -> foldhash::HashMap<String, Vec<Millis>> {
        self.close_cluster();
        let mut edges = foldhash::HashMap::<_, Vec<Millis>>::default();
        for run in &locked(&self.roster).runs {
            for node in run.claims.iter().flat_map(|claim| &claim.nodes) {
                edges.entry(short_node_name(node)).or_default().extend(run.start.into_iter().chain(run.end));
            }
        }
        edges
    }

    pub(crate) fn add_origin(&self, origin: Origin) {
        self.log.add_origin(origin);
    }

    pub(crate) fn warn(&self, code: Code, message: impl Into<String>) {
        self.log.warn(code, message);
    }

    pub fn finish(self) -> Result<Roster, SourceError> {
        self.close_cluster();
        locked(&self.refusal).take().map_or(Ok(()), Err)?;
        let mut roster = std::mem::take(&mut *locked(&self.roster));
        roster.settle();
        Ok(roster)
    }
}
