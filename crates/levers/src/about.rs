//! What each lever is, in Markdown, for the reference.

use gputhrift_model::finding::Lever;
use gputhrift_model::words::duration;

use crate::{CHECKS, SHORTEST, needs_habits};

pub struct About {
    pub lever: Lever,
    pub finds: &'static str,
    pub needs: String,
}

/// In the order in which they are applied.
pub fn all() -> impl Iterator<Item = About> {
    [Lever::Idle, Lever::Sharing].into_iter().chain(CHECKS.map(|(lever, _)| lever)).map(|lever| {
        let (finds, needs) = finds_and_needs(lever);
        let history = needs_habits(lever).then(|| format!(". At least {} of history", duration(SHORTEST)));
        About { lever, finds, needs: format!("{needs}{}", history.unwrap_or_default()) }
    })
}

fn finds_and_needs(lever: Lever) -> (&'static str, &'static str) {
    match lever {
        Lever::Idle => ("[Dormant and stuck GPUs](idle.md)", "Activity"),
        Lever::Sharing => ("[Whole cards held by work that needs a part of one](sharing.md)", "Memory use"),
        Lever::Overhead => (
            "A median start-up over twice `ready_minutes`; training far below `fed_activity`; nodes that \
             fall silent again and again; logs",
            "Activity. For logs, their volume and price",
        ),
        Lever::Checkpoint => (
            "An interval far from √(2C/λ), with Daly's correction once C is over 2% of 1/λ; writes that \
             together swamp the file system",
            "Regular dips or stated times. Three node failures or preemptions in accounting, or an MTBF",
        ),
        Lever::Autoscaling => (
            "The cheapest of always-on, a minimum, pre-scaling and scale-to-zero that keeps to \
             `max_wait_seconds` and flaps at most 12 times a day",
            "Requests, or vLLM's or Triton's series",
        ),
        Lever::Quantization => (
            "FP32 and FP16 serving on cards with FP8 or INT8, in whole replicas, unless measured quality \
             falls by over 5%",
            "The precision",
        ),
        Lever::Rightsizing => (
            "Work that another model of its cluster would do for 15% less, by memory, NVLink, and whether \
             compute or bandwidth binds it",
            "Tensor and DRAM activity, memory use",
        ),
        Lever::Spot => (
            "Batch work and arrays that are short or checkpointed, net of lost work; and, with a low figure \
             of nothing, jobs named `sweep`, `hpo` or `eval`. Also what is safe to sell, revenue, and \
             missed promises",
            "The discount, and preemptions",
        ),
        Lever::OffPeak => (
            "Runs that could start later, in cheaper hours in which their model had cards free",
            "Prices by the hour",
        ),
        Lever::PowerCap => (
            "Energy above a cap, less the capital cost of the lost speed. Training and work on several GPUs \
             only with a measured curve. No cap is written for a node that other work used",
            "Owned cards",
        ),
        Lever::Cooling => (
            "A PUE above that of one of the twelve months before; free nodes that draw power; an option \
             that pays back",
            "Owned cards",
        ),
        Lever::Tiering => (
            "Datasets in which nothing was read or written for `cold_after_days`",
            "A listing or a scan, and prices",
        ),
    }
}
