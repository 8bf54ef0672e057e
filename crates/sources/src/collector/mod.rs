//! Sorts samples by card. They arrive in any order, wait as compact records in memory or a temporary file,
//! and are put in time order one card at a time.

mod records;
mod registry;
mod sink;
mod sorter;
mod spill;
mod telemetry;

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::Roster;
use gputhrift_model::settings::{LabelSettings, Settings, TableSettings, Thresholds};
use gputhrift_model::telemetry::short_node_name;
use gputhrift_model::time::Millis;
use gputhrift_model::warning::{Code, Warning};
use jiff::tz::TimeZone;

pub(crate) use registry::{Identity, SeriesRef};
pub(crate) use sink::Sink;
pub use telemetry::Telemetry;

use self::registry::Registry;
use self::sink::Buffers;
use self::spill::Spill;
use crate::error::SourceError;
use crate::telemetry_table::Scales;
use crate::{kubernetes, slurm};

#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// For times without an offset.
    pub zone: TimeZone,
    pub catalog: Catalog,
    pub shards_per_gpu: Option<u32>,
    pub table: TableSettings,
    pub labels: LabelSettings,
    /// They decide which samples a summary can stand in for.
    pub thresholds: Thresholds,
    pub most_series: u32,
    /// The labels, or extra columns, to keep on each card.
    pub card_labels: BTreeSet<String>,

    /// Whether a server is asked about vLLM's cache, which says nothing without a model's weights.
    pub wants_kv_cache: bool,
    /// How much each reading thread holds of a small fleet before it spills to disk.
    pub buffer_bytes: usize,
    /// How much text a thread takes at a time.
    pub block_bytes: usize,
}

impl ReadOptions {
    pub fn new(settings: &Settings) -> Self {
        Self {
            zone: settings.timezone.clone(),
            catalog: Catalog::with(&settings.gpu),
            shards_per_gpu: settings.slurm.shards_per_gpu.map(u32::from),
            table: settings.table.clone(),
            labels: settings.labels.clone(),
            thresholds: settings.thresholds,
            most_series: settings.limits.series,
            card_labels: settings
                .price_labels()
                .into_iter()
                .chain([settings.sharing.class_label.clone(), "precision".to_owned()])
                .chain(settings.store.labels.iter().cloned())
                .collect(),
            wants_kv_cache: settings.workload.iter().any(|rule| rule.weights_gib.is_some()),
            buffer_bytes: 8 << 20,
            block_bytes: 256 << 10,
        }
    }
}

/// A file or server that was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub name: String,
    pub format: &'static str,
    /// Rows of a table; otherwise single values.
    pub samples: u64,
    /// Choices that the reader made, such as taking one column for another.
    pub notes: Vec<String>,
}

pub struct Collector {
    pub(crate) options: ReadOptions,
    pub(crate) scales: Mutex<Scales>,
    /// What the schedulers of the current cluster have said so far.
    pub(crate) slurm: Mutex<slurm::Listings>,
    pub(crate) kubernetes: Mutex<kubernetes::Objects>,
    roster: Mutex<Roster>,
    cluster: Option<String>,
    registry: Mutex<Registry>,
    spill: Spill,
    /// Those that no [`Sink`] is using.
    buffers: Mutex<Vec<Buffers>>,
    origins: Mutex<Vec<Origin>>,
    warnings: Mutex<Vec<Warning>>,
}

impl Collector {
    pub fn new(options: ReadOptions) -> Self {
        Self {
            options,
            scales: Mutex::default(),
            slurm: Mutex::default(),
            kubernetes: Mutex::default(),
            roster: Mutex::default(),
            cluster: None,
            registry: Mutex::default(),
            spill: Spill::default(),
            buffers: Mutex::default(),
            origins: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    /// Everything read from now on belongs to this cluster, whatever it says itself.
    pub fn enter_cluster(&mut self, name: &str, shards_per_gpu: Option<u32>) {
        self.close_cluster();
        self.cluster = Some(name.to_owned());
        self.options.shards_per_gpu = shards_per_gpu.or(self.options.shards_per_gpu);
    }

    /// A pod's share depends on its node and a job's on its shards, so listings are read as a whole.
    fn close_cluster(&self) {
        self.add_roster(std::mem::take(&mut *locked(&self.slurm)).into_roster(self));
        self.add_roster(std::mem::take(&mut *locked(&self.kubernetes)).into_roster(self));
    }

    pub(crate) fn name_cluster(&self, cluster: &mut String) {
        if let Some(name) = &self.cluster {
            cluster.clone_from(name);
        }
    }

    pub(crate) fn add_roster(&self, mut roster: Roster) {
        let nodes = roster.nodes.iter_mut().map(|node| &mut node.cluster);
        let reservations = roster.reservations.iter_mut().map(|reservation| &mut reservation.cluster);
        nodes
            .chain(reservations)
            .chain(roster.runs.iter_mut().map(|run| &mut run.cluster))
            .for_each(|cluster| self.name_cluster(cluster));
        locked(&self.roster).extend(roster);
    }

    /// When the runs listed so far start and end, by the short name of their node.
    pub(crate) fn allocation_edges(&self) -> foldhash::HashMap<String, Vec<Millis>> {
        self.close_cluster();
        let mut edges = foldhash::HashMap::<_, Vec<Millis>>::default();
        for run in &locked(&self.roster).runs {
            for node in run.claims.iter().flat_map(|claim| &claim.nodes) {
                edges.entry(short_node_name(node)).or_default().extend(run.start.into_iter().chain(run.end));
            }
        }
        edges
    }

    pub fn earliest_sample(&self) -> Option<Millis> {
        locked(&self.buffers)
            .iter_mut()
            .flat_map(|buffers| buffers.sampled().iter().flatten())
            .map(|sampled| sampled.start)
            .min()
    }

    pub(crate) fn sink(&self) -> Sink<'_> {
        Sink::new(self, locked(&self.buffers).pop().unwrap_or_default())
    }

    pub(crate) fn add_origin(&self, origin: Origin) {
        locked(&self.origins).push(origin);
    }

    pub(crate) fn warn(&self, code: Code, message: impl Into<String>) {
        locked(&self.warnings).push(Warning::new(code, message));
    }

    pub fn finish(self) -> Result<Telemetry, SourceError> {
        self.close_cluster();
        let mut roster = std::mem::take(&mut *locked(&self.roster));
        roster.settle();
        let mut warnings = std::mem::take(&mut *locked(&self.warnings));
        warnings.extend(locked(&self.scales).check()?);
        let registry = std::mem::take(&mut *locked(&self.registry));
        let mut buffers = std::mem::take(&mut *locked(&self.buffers));
        if self.spill.is_used() {
            buffers.iter_mut().try_for_each(|buffers| buffers.spill(&self.spill, 0))?;
        }
        let origins = std::mem::take(&mut *locked(&self.origins));
        let mut telemetry =
            Telemetry::new(registry.settle(), buffers, self.spill, &self.options, origins, warnings);
        telemetry.roster = roster;
        Ok(telemetry)
    }
}

/// A thread that panicked takes the whole read down when it is joined, so its lock need not.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
