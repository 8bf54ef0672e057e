//! `gputhrift whatif idle`.

use gputhrift_model::site::SiteData;
use gputhrift_model::time;
use gputhrift_model::words::quantity;

use crate::LeverConfig;
use crate::whatif::{
    Answer, Calculate, CalculatorError, GPU_PRICE, GPUS, HOURS_A_DAY, MINUTES, NODE_GPUS, TIMES_A_DAY, freed, inputs,
    refuse_if,
};

inputs! {
    pub struct Inputs {
        /// Hours a day in which each GPU is idle
        idle_hours: f64 = HOURS_A_DAY.labeled("Idle hours per day"),
        /// The number of separate idle periods in a day
        stretches: f64 = TIMES_A_DAY.or("1").labeled("Idle periods per day"),
        /// Minutes to wait before an idle GPU is reclaimed [default: from the settings]
        wait_minutes: Option<f64> = MINUTES,
        /// The number of GPUs
        gpus: f64 = GPUS,
        /// The GPUs of one rented node, to divide the value into cash and capacity (1 if GPUs are billed singly)
        gpus_per_node: Option<u32> = NODE_GPUS,
        /// The price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, config: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        refuse_if(
            self.idle_hours == 24.0 && self.stretches > 1.0,
            "--stretches cannot be more than 1 for a GPU that is idle all day",
        )?;
        let wait = self.wait_minutes.map_or(time::hours(config.levers.idle.wait), |minutes| minutes / 60.0);
        let won = (self.idle_hours - self.stretches * wait).max(0.0);
        let answer = Answer {
            summary: format!(
                "Reclaiming frees {} of each GPU's {} idle hours a day.",
                quantity(won),
                quantity(self.idle_hours)
            ),
            figures: freed(self.gpus * won / 24.0, self.gpu_price).into(),
            assumptions: vec![format!(
                "The idle periods are equally long, and each is ended after {} min.",
                quantity(wait * 60.0)
            )],
        };
        Ok(answer.with_cash(self.gpus, self.gpus_per_node))
    }
}
