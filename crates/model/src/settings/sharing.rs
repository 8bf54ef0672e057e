//! What the planner assumes, and what a site knows about its workloads that telemetry does not show.

use serde::Deserialize;

use super::values;
use crate::plan::Class;
use crate::prices::glob_matches;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SharingSettings {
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

/// One `[[workload]]` table. Of those that match, the first to give a value decides it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadRule {
    pub name: Option<String>,
    pub tenant: Option<String>,
    pub class: Option<Class>,
    #[serde(deserialize_with = "values::gibibytes")]
    pub memory_gib: Option<f64>,
    #[serde(deserialize_with = "values::optional_fraction")]
    pub compute: Option<f64>,
    /// What a server needs apart from its KV cache.
    #[serde(deserialize_with = "values::gibibytes")]
    pub weights_gib: Option<f64>,
}

impl WorkloadRule {
    /// A workload has several names: its own, its subject and its controller's.
    pub fn covers(&self, tenant: &str, names: &[&str]) -> bool {
        self.tenant.as_ref().is_none_or(|pattern| glob_matches(pattern, tenant))
            && self.name.as_ref().is_none_or(|pattern| names.iter().any(|name| glob_matches(pattern, name)))
    }
}
