//! `gputhrift whatif spot`.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::percent;

use super::analysis::{extra_time, saved_share};
use super::selling::safe_to_sell;
use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, FieldRule, GPU_PRICE, GPUS, NODE_GPUS, POSITIVE, inputs,
    monthly_saving, refuse_if,
};

const MOST_EXTRA_TIME: f64 = 9.0;

inputs! {
    pub struct Inputs {
        /// The spot discount, as a fraction of the reserved price
        discount: f64 = FieldRule { placeholder: "RATIO", ..FieldRule::number(0.0, 0.99) },
        /// How often one job is preempted in a day
        preemptions_per_day: f64 = AMOUNT,
        /// Minutes between checkpoints, or the length of a run that has none
        interval_minutes: f64 = POSITIVE,
        /// The number of GPUs in the fleet, to calculate how many are safe to sell
        capacity: Option<f64> = AMOUNT.requires(&["reserved-peak"]).labeled("GPUs in the fleet"),
        /// The most GPUs that non-spot work holds at once
        reserved_peak: Option<f64> = AMOUNT.requires(&["capacity"]),
        /// The number of GPUs that the job uses
        gpus: f64 = GPUS,
        /// The GPUs of one rented node, to divide the value into cash and capacity (1 if GPUs are billed singly)
        gpus_per_node: Option<u32> = NODE_GPUS,
        /// The reserved price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, config: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let restart = config.levers.checkpoint.restart_minutes;
        let headroom = config.levers.spot.headroom;
        let extra = extra_time(self.interval_minutes, restart, self.preemptions_per_day / 24.0);
        refuse_if(
            extra.is_nan() || extra > MOST_EXTRA_TIME,
            "the job would lose over 90% of its time to preemptions, and almost never finish. It needs a shorter \
             --interval-minutes, or fewer --preemptions-per-day",
        )?;
        refuse_if(self.reserved_peak > self.capacity, "--reserved-peak cannot be more than --capacity")?;
        let saved = saved_share(self.discount, extra);
        let mut figures = vec![
            Unit::Ratio.figure("extra_time", "Extra time from lost work", extra),
            Unit::Ratio.figure("saved_share", "Net saving", saved),
            Unit::Ratio.figure("break_even_discount", "Break-even discount", extra / (1.0 + extra)),
            monthly_saving(self.gpu_price.map(|price| price * self.gpus * HOURS_PER_MONTH * saved)),
        ];
        if let Some((capacity, peak)) = self.capacity.zip(self.reserved_peak) {
            figures.push(Unit::Count.figure(
                "safe_to_sell",
                "GPUs safe to sell",
                safe_to_sell(capacity, peak, headroom),
            ));
        }
        let direction = if saved < 0.0 { "more" } else { "less" };
        let answer = Answer {
            summary: format!("After lost work, spot costs {} {direction}.", percent(saved.abs())),
            figures,
            assumptions: vec![format!(
                "A restart takes {restart} min, and {} stays free above the peak of non-spot work.",
                percent(headroom)
            )],
        };
        Ok(answer.with_cash(self.gpus, self.gpus_per_node))
    }
}
