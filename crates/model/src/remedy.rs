//! A finding's fix, as the values that its configuration is written from.

use crate::site::Precision;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Remedy {
    /// The finding's words are all of it.
    #[default]
    Advice,
    /// To the nodes of this model, and their partitions.
    Move {
        model: String,
        nodes: Vec<String>,
        partitions: Vec<String>,
    },
    CheckpointEvery {
        minutes: u32,
    },
    WriteQuota {
        gib_per_second: f64,
    },
    Spot,
    Autoscale {
        target: ScaleTarget,
        policy: ScalePolicy,
    },
    Quantize {
        from: Precision,
        to: Precision,
        speedup: f64,
        is_measured: bool,
    },
    PrePull {
        nodes: Vec<String>,
    },
    /// With the hours of the day that it is for; all of them if there are none.
    PowerCap {
        watts: u32,
        default_watts: u32,
        nodes: Vec<String>,
        hours: Option<(u8, u8)>,
    },
    Tier {
        paths: Vec<String>,
    },
    /// The hour of the local day.
    Defer {
        begin: u8,
        hours: u32,
        gpus: u32,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScaleTarget {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScalePolicy {
    pub least: u32,
    pub most: u32,
    /// The requests, running or waiting, that each replica should have.
    pub target: f64,
    pub down_window_seconds: u32,
    /// From this local hour to that one, at least so many.
    pub peak: Option<(u8, u8, u32)>,
}
