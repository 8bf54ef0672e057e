//! `gputhrift whatif overhead`.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::{percent, quantity};

use crate::LeverConfig;
use crate::whatif::{AMOUNT, Answer, Calculate, CalculatorError, GPU_PRICE, GPUS, MINUTES, RATIO, inputs, refuse_if};

inputs! {
    pub struct Inputs {
        /// Minutes from getting the GPUs to the first work
        boot_minutes: f64 = MINUTES.or("0"),
        /// The number of starts a day
        starts_per_day: f64 = AMOUNT.or("1"),
        /// The fraction of the running time that is spent waiting for data
        data_wait: f64 = RATIO.or("0"),
        /// The number of GPUs
        gpus: f64 = GPUS,
        /// The price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, _: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let booting = self.boot_minutes * self.starts_per_day / 1_440.0;
        refuse_if(booting >= 1.0, "--boot-minutes times --starts-per-day takes the whole day or more")?;
        let useful = (1.0 - booting) * (1.0 - self.data_wait);
        let per_start = self.boot_minutes * self.gpus;
        let lost = self.gpus * (1.0 - useful) * HOURS_PER_MONTH;
        Ok(Answer {
            summary: format!(
                "Each start costs {} GPU-minutes, and {} of the time is useful.",
                quantity(per_start),
                percent(useful)
            ),
            figures: vec![
                Unit::GpuMinutes.figure("gpu_minutes_per_start", "Lost at each start", per_start),
                Unit::Ratio.figure("useful_share", "Useful share of the time", useful),
                Unit::GpuHours.figure("monthly_gpu_hours", "Lost a month", lost),
                Unit::Money.figure("monthly_cost", "Cost of the lost hours", self.gpu_price.map(|price| price * lost)),
            ],
            assumptions: vec!["The GPUs are held all day.".to_owned()],
        })
    }
}
