//! The changes that `capacity` replays.

use clap::Args;
use gputhrift_capacity::{Question, Resize, Statistic};
use gputhrift_levers::Lever;
use gputhrift_model::time::Millis;
use gputhrift_pipeline::period;

#[derive(Args)]
#[command(next_help_heading = "Scenario (with no change, the usual choices are compared)")]
pub struct CapacityOptions {
    /// Add GPUs of a model, or to a partition or node pool, such as H100=16. They go where work waited most
    #[arg(long, value_name = "MODEL=GPUS", value_parser = Resize::parse_list)]
    add: Vec<Vec<Resize>>,

    /// Remove GPUs of a model, or from a partition or node pool. They go from where work waited least
    #[arg(long, value_name = "MODEL=GPUS", value_parser = Resize::parse_list)]
    remove: Vec<Vec<Resize>>,

    /// Apply the findings of these levers, such as idle,sharing, or all
    #[arg(long, value_name = "LEVER,...", value_parser = Question::parse_levers)]
    apply: Vec<Vec<Lever>>,

    /// Change the demand by this much, such as 30% or -10%
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true, value_parser = Question::parse_growth)]
    growth: Option<f64>,

    /// Let these partitions or node pools take each other's work where they have the same GPU model, or all
    #[arg(long, value_name = "POOL,...", value_delimiter = ',')]
    merge: Vec<String>,

    /// Find the smallest fleet in which each pool has at most this mean wait, such as 30m
    #[arg(long, value_name = "LENGTH", value_parser = period::length)]
    target_wait: Option<Millis>,

    /// Apply --target-wait to the 95th percentile of the waits, and not to their mean
    #[arg(long, requires = "target_wait")]
    p95: bool,

    /// How much less a committed GPU costs than one on demand, such as 35%. The cheapest commitment is found only
    /// when no change is given [default: from [[commitment]]]
    #[arg(long, value_name = "PERCENT", value_parser = Question::parse_discount)]
    #[arg(conflicts_with_all = ["add", "remove", "apply", "merge"])]
    commitment_discount: Option<f64>,
}

impl CapacityOptions {
    pub fn question(self, wants_curve: bool) -> Question {
        let statistic = if self.p95 { Statistic::P95 } else { Statistic::Mean };
        Question {
            add: self.add.concat(),
            remove: self.remove.concat(),
            apply: self.apply.concat(),
            growth: self.growth.unwrap_or(0.0),
            merge: self.merge,
            target: self.target_wait.map(|wait| (statistic, wait)),
            commitment_discount: self.commitment_discount,
            wants_curve,
        }
    }
}
