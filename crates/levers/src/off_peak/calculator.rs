//! `gputhrift whatif off-peak`.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::quantity;

use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, GPUS, HOURS_A_DAY, NODE_GPUS, PRICE, PUE, WATTS, inputs,
    monthly_saving, refuse_if,
};

inputs! {
    pub struct Inputs {
        /// Hours a day for which the work runs
        hours_per_day: f64 = HOURS_A_DAY,
        /// The peak price of a kWh, or of a GPU-hour if --watts is not given
        peak_price: f64 = PRICE,
        /// The off-peak price, in the same unit
        off_peak_price: f64 = PRICE.labeled("Off-peak price"),
        /// Hours a day that have the off-peak price
        off_peak_hours: f64 = HOURS_A_DAY.or("8").labeled("Off-peak hours"),
        /// The number of GPUs that are free in those hours [default: enough]
        free_gpus: Option<f64> = AMOUNT,
        /// The power draw of each GPU, in watts
        watts: Option<f64> = WATTS,
        /// The number of GPUs
        gpus: f64 = GPUS,
        /// The GPUs of one rented node, to divide the value into cash and capacity (1 if GPUs are billed singly)
        gpus_per_node: Option<u32> = NODE_GPUS.conflicts_with(&["watts"]),
        /// The facility's power usage effectiveness: its total power divided by that of its computers
        pue: f64 = PUE.or("1"),
    }
}

impl Calculate for Inputs {
    fn answer(&self, _: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        refuse_if(
            self.off_peak_price >= self.peak_price,
            "--off-peak-price is not lower than --peak-price, so moving the work saves nothing",
        )?;
        refuse_if(self.pue > 1.0 && self.watts.is_none(), "--pue applies only to energy, so it needs --watts")?;
        let daily = self.gpus * self.hours_per_day;
        let already_off_peak = (self.hours_per_day - (24.0 - self.off_peak_hours)).max(0.0);
        let gpus = self.free_gpus.unwrap_or(self.gpus).min(self.gpus);
        let moved = gpus * (self.hours_per_day.min(self.off_peak_hours) - already_off_peak);
        let monthly_hours = moved * HOURS_PER_MONTH / 24.0;
        let units_per_hour = self.watts.map_or(1.0, |watts| watts / 1e3 * self.pue);
        let answer = Answer {
            summary: format!(
                "{} of the {} GPU-hours a day can move into the off-peak hours.",
                quantity(moved),
                quantity(daily)
            ),
            figures: vec![
                Unit::GpuHours.figure("monthly_gpu_hours", "Moved a month", monthly_hours),
                monthly_saving(Some(monthly_hours * units_per_hour * (self.peak_price - self.off_peak_price))),
            ],
            assumptions: vec![
                "Today the work runs in the peak hours as far as it fits into them, and all of it can wait.".to_owned(),
            ],
        };
        // Cheaper energy is cash whichever nodes run.
        Ok(if self.watts.is_some() { answer } else { answer.with_cash(gpus, self.gpus_per_node) })
    }
}
