//! The `[spot]` table of the settings file.

use gputhrift_model::settings::values;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::SettingsTable;

/// What the spot lever assumes. The defaults are rules of thumb.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SpotSettings {
    /// The discount for spot capacity, as a fraction of the price that the work pays today.
    #[serde(deserialize_with = "values::optional_fraction")]
    pub discount: Option<f64>,
    /// How often one spot job is preempted in a day. It is used until accounting shows three preemptions.
    #[serde(deserialize_with = "values::optional_amount")]
    pub preemptions_per_day: Option<f64>,
    /// The most preemptions a day that you have promised the users of your spot capacity.
    #[serde(deserialize_with = "values::optional_amount")]
    pub sla_preemptions_per_day: Option<f64>,
    /// The fraction of the time in which spot capacity must be free of other work to count as safe to sell.
    #[serde(deserialize_with = "values::fraction")]
    pub availability: f64,
    /// Capacity that is kept free above the non-spot work, as a fraction of that work.
    #[serde(deserialize_with = "values::headroom")]
    pub headroom: f64,
    /// A run that takes at most this many minutes can use spot capacity without checkpoints.
    #[serde(deserialize_with = "values::amount")]
    pub short_run_minutes: f64,
    /// Patterns for the names of the QOS, partitions and priority classes that count as spot capacity.
    pub classes: Vec<String>,
}

impl Default for SpotSettings {
    fn default() -> Self {
        Self {
            discount: None,
            preemptions_per_day: None,
            sla_preemptions_per_day: None,
            availability: 0.9,
            headroom: 0.1,
            short_run_minutes: 60.0,
            classes: ["*spot*", "*preempt*", "*scaveng*"].map(str::to_owned).into(),
        }
    }
}

impl SettingsTable for SpotSettings {}
