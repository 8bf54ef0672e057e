//! What the levers assume. Each default that is a number is a rule of thumb.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteSettings {
    /// Tables, each known by its columns, and folders to scan for cold data.
    pub tables: Vec<PathBuf>,
}

/// How many times longer work may take on another card.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RightsizingSettings {
    /// For work on several nodes, or 8 GPUs.
    #[serde(deserialize_with = "values::slowdown")]
    pub large_training: f64,
    /// For other training.
    #[serde(deserialize_with = "values::slowdown")]
    pub fine_tuning: f64,
    /// For serving that someone waits on.
    #[serde(deserialize_with = "values::slowdown")]
    pub latency_inference: f64,
    /// For other inference.
    #[serde(deserialize_with = "values::slowdown")]
    pub throughput_inference: f64,
}

impl Default for RightsizingSettings {
    fn default() -> Self {
        Self { large_training: 1.1, fine_tuning: 2.0, latency_inference: 1.5, throughput_inference: 3.0 }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointSettings {
    /// The mean time between a node's failures, until accounting shows three.
    #[serde(deserialize_with = "values::optional_positive")]
    pub node_mtbf_hours: Option<f64>,
    /// The time that a restart takes.
    #[serde(deserialize_with = "values::amount")]
    pub restart_minutes: f64,
    /// What all checkpoints together can write.
    #[serde(deserialize_with = "values::optional_positive")]
    pub filesystem_gib_per_second: Option<f64>,
}

impl Default for CheckpointSettings {
    fn default() -> Self {
        Self { node_mtbf_hours: None, restart_minutes: 10.0, filesystem_gib_per_second: None }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SpotSettings {
    /// Off the price that the work pays today.
    #[serde(deserialize_with = "values::optional_fraction")]
    pub discount: Option<f64>,
    /// Of one job, until accounting shows three.
    #[serde(deserialize_with = "values::optional_amount")]
    pub preemptions_per_day: Option<f64>,
    /// The most that was promised.
    #[serde(deserialize_with = "values::optional_amount")]
    pub sla_preemptions_per_day: Option<f64>,
    /// Kept free above the peak of reserved work.
    #[serde(deserialize_with = "values::headroom")]
    pub headroom: f64,
    /// A run this short needs no checkpoint.
    #[serde(deserialize_with = "values::amount")]
    pub short_run_minutes: f64,
    /// The QOS, partitions and priority classes that are spot.
    pub classes: Vec<String>,
}

impl Default for SpotSettings {
    fn default() -> Self {
        Self {
            discount: None,
            preemptions_per_day: None,
            sla_preemptions_per_day: None,
            headroom: 0.1,
            short_run_minutes: 60.0,
            classes: ["*spot*", "*preempt*", "*scaveng*"].map(str::to_owned).into(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AutoscalingSettings {
    /// Until a new replica serves.
    #[serde(deserialize_with = "values::seconds")]
    pub cold_start_seconds: f64,
    /// For 95% of requests.
    #[serde(deserialize_with = "values::seconds")]
    pub max_wait_seconds: f64,
    /// The acceptable waiting requests for each replica. Over 3 replicas with a p95 under 30% of this are over-replicated.
    #[serde(deserialize_with = "values::positive")]
    pub queue_depth: f64,
    /// For one that is generated.
    #[serde(deserialize_with = "values::optional_positive")]
    pub seconds_per_token: Option<f64>,
    /// For one of the context.
    #[serde(deserialize_with = "values::amount")]
    pub seconds_per_context_token: f64,
    /// As KEDA reaches it.
    pub prometheus_url: String,
}

impl Default for AutoscalingSettings {
    fn default() -> Self {
        Self {
            cold_start_seconds: 120.0,
            max_wait_seconds: 2.0,
            queue_depth: 5.0,
            seconds_per_token: None,
            seconds_per_context_token: 0.0,
            prometheus_url: "http://prometheus-operated.monitoring:9090".to_owned(),
        }
    }
}

/// Over FP16. The defaults are the lowest that NVIDIA publishes for TensorRT-LLM on an H100.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QuantizationSettings {
    /// In FP8.
    #[serde(deserialize_with = "values::slowdown")]
    pub fp8_speedup: f64,
    /// In INT8.
    #[serde(deserialize_with = "values::slowdown")]
    pub int8_speedup: f64,
}

impl Default for QuantizationSettings {
    fn default() -> Self {
        Self { fp8_speedup: 1.4, int8_speedup: 1.3 }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CoolingSettings {
    /// What the network cards draw.
    #[serde(deserialize_with = "values::optional_watts")]
    pub nic_watts_per_gpu: Option<f64>,
    /// Liquid cooling, or another site.
    pub option: Vec<CoolingOption>,
}

/// Liquid cooling, or another site.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CoolingOption {
    /// For the report.
    pub name: String,
    /// That it would have.
    #[serde(deserialize_with = "values::pue")]
    pub pue: f64,
    /// If that differs too.
    #[serde(default, deserialize_with = "values::optional_price")]
    pub tariff_per_kwh: Option<f64>,
    /// Of the whole change.
    #[serde(deserialize_with = "values::price")]
    pub capital_cost: f64,
    /// The time over which that is written off.
    #[serde(deserialize_with = "values::lifetime_years")]
    pub lifetime_years: f64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OverheadSettings {
    /// A start that takes this long is fast enough.
    #[serde(deserialize_with = "values::amount")]
    pub ready_minutes: f64,
    /// Of training that never waits for data.
    #[serde(deserialize_with = "values::fraction")]
    pub fed_activity: f64,
    /// The part of the waiting that a better loader wins back.
    #[serde(deserialize_with = "values::fraction")]
    pub stall_recovery: f64,
    /// Of taking logs in and keeping them.
    #[serde(deserialize_with = "values::optional_price")]
    pub log_price_per_gib: Option<f64>,
    /// Logs above this can go.
    #[serde(deserialize_with = "values::amount")]
    pub log_gib_per_gpu_day: f64,
}

impl Default for OverheadSettings {
    fn default() -> Self {
        Self {
            ready_minutes: 5.0,
            fed_activity: 0.85,
            stall_recovery: 0.5,
            log_price_per_gib: None,
            log_gib_per_gpu_day: 1.0,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PowerCapSettings {
    /// How many times longer capped work may take.
    #[serde(deserialize_with = "values::slowdown")]
    pub max_slowdown: f64,
}

impl Default for PowerCapSettings {
    fn default() -> Self {
        Self { max_slowdown: 1.1 }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TieringSettings {
    /// Of the storage that the data is on.
    #[serde(deserialize_with = "values::optional_price")]
    pub hot_price_per_gib_month: Option<f64>,
    /// Of the storage that it could go to.
    #[serde(deserialize_with = "values::optional_price")]
    pub cold_price_per_gib_month: Option<f64>,
    /// Of reading it back.
    #[serde(deserialize_with = "values::price")]
    pub retrieval_price_per_gib: f64,
    /// The part of cold data that is read again each month.
    #[serde(deserialize_with = "values::fraction")]
    pub monthly_recall: f64,
    /// Data is cold after so long without a read or a write.
    #[serde(deserialize_with = "values::positive")]
    pub cold_after_days: f64,
    /// A dataset is a folder so many levels from the root. It is moved whole or not at all.
    pub dataset_depth: usize,
    /// The owners whose paths may be listed.
    pub opted_in: Vec<String>,
}

impl Default for TieringSettings {
    fn default() -> Self {
        Self {
            hot_price_per_gib_month: None,
            cold_price_per_gib_month: None,
            retrieval_price_per_gib: 0.0,
            monthly_recall: 0.05,
            cold_after_days: 90.0,
            dataset_depth: 3,
            opted_in: Vec::new(),
        }
    }
}
