//! `gputhrift whatif failures`.

use gputhrift_model::figure::Unit;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::{count, quantity};

use crate::LeverConfig;
use crate::whatif::{AMOUNT, Answer, Calculate, CalculatorError, FieldRule, GPU_PRICE, GPUS, MINUTES, inputs};

inputs! {
    pub struct Inputs {
        /// The number of times that a broken job runs before somebody stops it
        runs: u32 = FieldRule::whole_number(1, 1_000_000),
        /// The minutes that each run takes before it fails
        minutes: f64 = MINUTES.labeled("Minutes per run"),
        /// The number of failures after which the job would stop by itself
        stop_after: u32 = FieldRule::whole_number(1, 1_000_000).or("2"),
        /// The number of such broken jobs in a month
        jobs_per_month: f64 = AMOUNT.or("1"),
        /// The number of GPUs of each run
        gpus: f64 = GPUS.labeled("GPUs per run"),
        /// The price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, _: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let avoided = self.runs.saturating_sub(self.stop_after);
        let each = f64::from(avoided) * self.minutes / 60.0 * self.gpus;
        let hours = each * self.jobs_per_month;
        Ok(Answer {
            summary: format!(
                "A limit of {} avoids {} and {} GPU-hours for each broken job.",
                count(self.stop_after as usize, "failure"),
                count(avoided as usize, "run"),
                quantity(each)
            ),
            figures: vec![
                Unit::GpuHours.figure("monthly_gpu_hours", "Freed a month", hours),
                Unit::Money.figure("monthly_saving", "Value a month", self.gpu_price.map(|price| price * hours)),
            ],
            assumptions: vec![
                "The runs that fail save no work.".to_owned(),
                "The value is cash only as far as rented nodes can be given back. Otherwise it is capacity.".to_owned(),
            ],
        })
    }
}
