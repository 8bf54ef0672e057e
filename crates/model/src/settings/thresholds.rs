//! The limits that verdicts rest on. The file gives ratios and minutes; they are kept as parts per million
//! and milliseconds.

use serde::{Deserialize, Serialize};

use super::values::{minutes, ratio, watts};
use crate::time::{MINUTE, Millis};

const PERCENT: i32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    #[serde(deserialize_with = "ratio")]
    pub idle_activity: i32,
    #[serde(deserialize_with = "ratio")]
    pub idle_tensor: i32,
    #[serde(deserialize_with = "ratio")]
    pub idle_measured: i32,
    #[serde(rename = "idle_minutes", deserialize_with = "minutes")]
    pub idle_window: Millis,
    #[serde(deserialize_with = "ratio")]
    pub still_activity: i32,
    #[serde(rename = "still_minutes", deserialize_with = "minutes")]
    pub still_after: Millis,
    #[serde(rename = "dormant_minutes", deserialize_with = "minutes")]
    pub dormant_after: Millis,
    #[serde(deserialize_with = "ratio")]
    pub stuck_activity: i32,
    #[serde(deserialize_with = "ratio")]
    pub stuck_memory_traffic: i32,
    #[serde(deserialize_with = "ratio")]
    pub stuck_tensor: i32,
    #[serde(deserialize_with = "ratio")]
    pub stuck_codec: i32,
    #[serde(rename = "stuck_minutes", deserialize_with = "minutes")]
    pub stuck_after: Millis,
    #[serde(deserialize_with = "ratio")]
    pub working_power: i32,
    #[serde(deserialize_with = "watts")]
    pub working_power_floor_w: f64,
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
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdleSettings {
    #[serde(rename = "grace_minutes", deserialize_with = "minutes")]
    pub grace: Millis,
    #[serde(rename = "wait_minutes", deserialize_with = "minutes")]
    pub wait: Millis,
}

impl Default for IdleSettings {
    fn default() -> Self {
        Self { grace: 60 * MINUTE, wait: 30 * MINUTE }
    }
}
