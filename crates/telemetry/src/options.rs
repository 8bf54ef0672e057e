//! The options that all readers of samples share.

use std::collections::BTreeSet;

use gputhrift_io::table::TableOptions;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::settings::Thresholds;

use crate::exporters::Exporters;
use crate::limits::Limits;
use crate::prometheus::NodeSelection;
use crate::settings::LabelSettings;

#[derive(Clone, Debug)]
pub struct SampleOptions {
    pub tables: TableOptions,
    pub catalog: Catalog,
    pub exporters: &'static Exporters,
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
}

impl Default for SampleOptions {
    fn default() -> Self {
        Self {
            tables: TableOptions::default(),
            catalog: Catalog::with(&[]),
            exporters: Exporters::built_in(),
            labels: LabelSettings::default(),
            thresholds: Thresholds::default(),
            most_series: Limits::default().series,
            card_labels: BTreeSet::new(),
            wants_kv_cache: false,
            only_nodes: None,
            buffer_bytes: 8 << 20,
        }
    }
}
