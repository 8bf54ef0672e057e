//! The limits that verdicts rest on. The file gives ratios and minutes; they are kept as parts per million
//! and milliseconds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{minutes, ratio, watts};
use crate::time::{MINUTE, Millis};

const PERCENT: i32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// An idle window has a mean activity under this.
    #[serde(deserialize_with = "ratio")]
    pub idle_activity: i32,
    /// It also has a mean tensor activity under this.
    #[serde(deserialize_with = "ratio")]
    pub idle_tensor: i32,
    /// At least this part of it is measured.
    #[serde(deserialize_with = "ratio")]
    pub idle_measured: i32,
    /// The length of that window.
    #[serde(rename = "idle_minutes", deserialize_with = "minutes")]
    pub idle_window: Millis,
    /// A still device has an activity under this.
    #[serde(deserialize_with = "ratio")]
    pub still_activity: i32,
    /// The shortest stillness or contradiction that is recorded.
    #[serde(rename = "still_minutes", deserialize_with = "minutes")]
    pub still_after: Millis,
    /// The stillness that counts as dormant.
    #[serde(rename = "dormant_minutes", deserialize_with = "minutes")]
    pub dormant_after: Millis,
    /// A stuck device has an activity of at least this.
    #[serde(deserialize_with = "ratio")]
    pub stuck_activity: i32,
    /// It has memory traffic under this.
    #[serde(deserialize_with = "ratio")]
    pub stuck_memory_traffic: i32,
    /// It has tensor activity under this.
    #[serde(deserialize_with = "ratio")]
    pub stuck_tensor: i32,
    /// It has encoder and decoder use under this.
    #[serde(deserialize_with = "ratio")]
    pub stuck_codec: i32,
    /// It is so for this long.
    #[serde(rename = "stuck_minutes", deserialize_with = "minutes")]
    pub stuck_after: Millis,
    /// The part of a card's limit that shows work.
    #[serde(deserialize_with = "ratio")]
    pub working_power: i32,
    /// The least power that shows work.
    #[serde(deserialize_with = "watts")]
    pub working_power_floor_w: f64,
    /// The longest gap that a sample always bridges.
    #[serde(rename = "sample_gap_minutes", deserialize_with = "minutes")]
    pub sample_gap: Millis,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            idle_activity: 20 * PERCENT,
            idle_tensor: 5 * PERCENT,
            idle_measured: 80 * PERCENT,
            idle_window: 30 * MINUTE,
            still_activity: 2 * PERCENT,
            still_after: 5 * MINUTE,
            dormant_after: 30 * MINUTE,
            stuck_activity: 90 * PERCENT,
            stuck_memory_traffic: 2 * PERCENT,
            stuck_tensor: PERCENT,
            stuck_codec: 2 * PERCENT,
            stuck_after: 30 * MINUTE,
            working_power: 40 * PERCENT,
            working_power_floor_w: 45.0,
            sample_gap: 5 * MINUTE,
        }
    }
}

impl Thresholds {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.still_activity > self.idle_activity {
            return Err("thresholds.still_activity must not exceed thresholds.idle_activity".to_owned());
        }
        if self.idle_window.min(self.dormant_after).min(self.stuck_after) < MINUTE {
            return Err(
                "thresholds.idle_minutes, dormant_minutes and stuck_minutes must be at least 1".to_owned()
            );
        }
        Ok(())
    }
}

/// The reclaiming policy that the idle lever's expected saving assumes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IdleSettings {
    /// The start-up in which nothing is reclaimed.
    #[serde(rename = "grace_minutes", deserialize_with = "minutes")]
    pub grace: Millis,
    /// The stillness before a cancel.
    #[serde(rename = "wait_minutes", deserialize_with = "minutes")]
    pub wait: Millis,
}

impl Default for IdleSettings {
    fn default() -> Self {
        Self { grace: 60 * MINUTE, wait: 30 * MINUTE }
    }
}
