//! What the planner assumes.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SharingSettings {
    /// Added to memory, compute and rate.
    #[serde(deserialize_with = "values::headroom")]
    pub headroom: f64,
    /// The percentile of a workload's activity, while active, that is taken as its compute.
    #[serde(deserialize_with = "values::fraction")]
    pub percentile: f64,
    /// The waiting that a pool may cause, as a part of its workloads' running time.
    #[serde(deserialize_with = "values::fraction")]
    pub max_wait: f64,
    /// How many times longer a pool may make any workload's work take.
    #[serde(deserialize_with = "values::slowdown")]
    pub max_slowdown: f64,
    /// The part of a time-sliced card that is lost while several workloads take turns.
    #[serde(deserialize_with = "values::overhead")]
    pub switch_overhead: f64,
    /// The label, or column, that gives a workload's class.
    pub class_label: String,
}

impl Default for SharingSettings {
    fn default() -> Self {
        Self {
            headroom: 0.1,
            percentile: 0.95,
            max_wait: 0.01,
            max_slowdown: 1.5,
            switch_overhead: 0.1,
            class_label: "class".to_owned(),
        }
    }
}
