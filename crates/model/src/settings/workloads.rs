//! What a site knows about its workloads that telemetry does not show.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values;
use crate::plan::Class;
use crate::prices::glob_matches;
use crate::site::Precision;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    LargeTraining,
    FineTuning,
    LatencyInference,
    ThroughputInference,
}

/// One `[[workload]]` table. Of those that match, the first to give a value decides it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkloadRule {
    /// A condition: a pod, job, job name or controller, with `*` and `?` as wildcards.
    pub name: Option<String>,
    /// A condition.
    pub tenant: Option<String>,
    /// Those that match are replicas, or runs, of one workload with this name.
    pub service: Option<String>,
    /// It decides how the workload may share.
    pub class: Option<Class>,
    /// It picks the allowed slowdown in `[rightsizing]`.
    pub role: Option<Role>,
    /// Its real need, where memory is preallocated.
    #[serde(deserialize_with = "values::gibibytes")]
    pub memory_gib: Option<f64>,
    /// The part of a card that it needs while active.
    #[serde(deserialize_with = "values::optional_fraction")]
    pub compute: Option<f64>,
    /// What a server needs apart from its KV cache.
    #[serde(deserialize_with = "values::gibibytes")]
    pub weights_gib: Option<f64>,
    /// Such as `fp16`.
    #[schemars(with = "Option<String>")]
    pub precision: Option<Precision>,
    /// Serving has one unless this is false, which allows scaling to zero.
    pub sla: Option<bool>,
    /// The requests that one replica serves at once. By default the most that was seen, or 1.
    pub concurrency: Option<NonZeroU16>,
    /// In place of that in `[autoscaling]`.
    #[serde(deserialize_with = "values::optional_amount")]
    pub cold_start_seconds: Option<f64>,
    /// The time from one checkpoint to the next.
    #[serde(deserialize_with = "values::optional_positive")]
    pub checkpoint_minutes: Option<f64>,
    /// The time that one takes.
    #[serde(deserialize_with = "values::optional_positive")]
    pub checkpoint_write_minutes: Option<f64>,
    /// The size of one.
    #[serde(deserialize_with = "values::optional_amount")]
    pub checkpoint_gib: Option<f64>,
    /// Whether it can run on spot.
    pub preemptible: Option<bool>,
    /// True keeps it off spot, and from being deferred.
    pub deadline: Option<bool>,
    /// How much later its runs may start. For batch work, 12 by default.
    pub defer_hours: Option<u16>,
    /// The logs that it writes.
    #[serde(deserialize_with = "values::optional_amount")]
    pub log_gib_per_day: Option<f64>,
    /// By model, how many times longer it was measured to take there. It outranks the data sheets.
    pub slowdown: BTreeMap<String, f64>,
}

impl WorkloadRule {
    /// A workload has several names: its own, its subject and its controller's.
    pub fn covers(&self, tenant: &str, names: &[&str]) -> bool {
        self.tenant.as_ref().is_none_or(|pattern| glob_matches(pattern, tenant))
            && self.name.as_ref().is_none_or(|pattern| names.iter().any(|name| glob_matches(pattern, name)))
    }

    /// With what a later rule adds.
    pub fn or(self, later: &Self) -> Self {
        Self {
            service: self.service.or_else(|| later.service.clone()),
            class: self.class.or(later.class),
            role: self.role.or(later.role),
            memory_gib: self.memory_gib.or(later.memory_gib),
            compute: self.compute.or(later.compute),
            weights_gib: self.weights_gib.or(later.weights_gib),
            precision: self.precision.or(later.precision),
            sla: self.sla.or(later.sla),
            concurrency: self.concurrency.or(later.concurrency),
            cold_start_seconds: self.cold_start_seconds.or(later.cold_start_seconds),
            checkpoint_minutes: self.checkpoint_minutes.or(later.checkpoint_minutes),
            checkpoint_write_minutes: self.checkpoint_write_minutes.or(later.checkpoint_write_minutes),
            checkpoint_gib: self.checkpoint_gib.or(later.checkpoint_gib),
            preemptible: self.preemptible.or(later.preemptible),
            deadline: self.deadline.or(later.deadline),
            defer_hours: self.defer_hours.or(later.defer_hours),
            log_gib_per_day: self.log_gib_per_day.or(later.log_gib_per_day),
            slowdown: later.slowdown.clone().into_iter().chain(self.slowdown).collect(),
            ..self
        }
    }
}
