//! The options of all readers, and each reader's part of them.

use std::collections::BTreeSet;

use gputhrift_io::settings::TableSettings;
use gputhrift_io::table::TableOptions;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::gpu_resources::GpuResources;
use gputhrift_model::roster::GpuOrder;
use gputhrift_model::settings::Thresholds;
use gputhrift_schedulers::ListingOptions;
use gputhrift_telemetry::SampleOptions;
use gputhrift_telemetry::exporters::Exporters;
use gputhrift_telemetry::prometheus::NodeSelection;
use gputhrift_telemetry::settings::LabelSettings;
use jiff::tz::TimeZone;

#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// For times without an offset.
    pub zone: TimeZone,
    pub catalog: Catalog,
    pub gpu_resources: GpuResources,
    pub shards_per_gpu: Option<u32>,
    pub gpu_order: Option<GpuOrder>,
    pub table: TableSettings,
    pub labels: LabelSettings,
    /// They decide which samples a summary can stand in for.
    pub thresholds: Thresholds,
    pub most_series: u32,
    /// The labels, or extra columns, to keep on each GPU.
    pub card_labels: BTreeSet<String>,

    /// Whether a server is asked about vLLM's cache, which is useful only if the size of a model's weights is known.
    pub wants_kv_cache: bool,
    /// If set, a server is asked only for the GPUs of these nodes.
    pub only_nodes: Option<NodeSelection>,
    /// How much each reading thread holds of a small fleet before it spills to disk.
    pub buffer_bytes: usize,
    /// How much text a thread takes at a time.
    pub block_bytes: usize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        let samples = SampleOptions::default();
        Self {
            zone: samples.tables.zone,
            catalog: samples.catalog,
            gpu_resources: GpuResources::default(),
            shards_per_gpu: None,
            gpu_order: None,
            table: samples.tables.table,
            labels: samples.labels,
            thresholds: samples.thresholds,
            most_series: samples.most_series,
            card_labels: samples.card_labels,
            wants_kv_cache: samples.wants_kv_cache,
            only_nodes: None,
            buffer_bytes: samples.buffer_bytes,
            block_bytes: samples.tables.block_bytes,
        }
    }
}

impl ReadOptions {
    pub fn tables(&self) -> TableOptions {
        TableOptions { zone: self.zone.clone(), table: self.table.clone(), block_bytes: self.block_bytes }
    }

    pub(crate) fn samples(&self) -> SampleOptions {
        SampleOptions {
            tables: self.tables(),
            catalog: self.catalog.clone(),
            exporters: Exporters::built_in(),
            labels: self.labels.clone(),
            thresholds: self.thresholds,
            most_series: self.most_series,
            card_labels: self.card_labels.clone(),
            wants_kv_cache: self.wants_kv_cache,
            only_nodes: self.only_nodes.clone(),
            buffer_bytes: self.buffer_bytes,
        }
    }

    pub(crate) fn listings(&self) -> ListingOptions {
        ListingOptions {
            tables: self.tables(),
            catalog: self.catalog.clone(),
            gpu_resources: self.gpu_resources.clone(),
            shards_per_gpu: self.shards_per_gpu,
            gpu_order: self.gpu_order,
            card_labels: self.card_labels.clone(),
        }
    }
}
