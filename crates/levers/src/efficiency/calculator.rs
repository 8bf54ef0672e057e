//! `gputhrift whatif efficiency`.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::percent;

use super::slices::ThinWork;
use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, GPU_MODEL, GPU_PRICE, GPUS, RATIO, check_memory, find_model, inputs,
    refuse_if, saving_range,
};

inputs! {
    pub struct Inputs {
        /// The GPU model
        gpu: String = GPU_MODEL,
        /// The workload's SM activity, from 0 to 1
        sm_activity: f64 = RATIO,
        /// The GPU memory that the workload needs, in GiB
        memory: f64 = AMOUNT.labeled("Memory (GiB)"),
        /// The workload's DRAM activity, from 0 to 1
        dram: f64 = RATIO.or("0").labeled("DRAM activity"),
        /// The number of such workloads, each on one GPU
        gpus: f64 = GPUS,
        /// The price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, config: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let model = find_model(config, Some(&self.gpu))?.unwrap_or_default();
        let work = ThinWork { sm_activity: self.sm_activity, dram_activity: self.dram, memory_gib: self.memory };
        refuse_if(model.mig.is_empty(), format!("{} has no MIG; choose another --gpu", model.model))?;
        check_memory(self.memory, &model, 1.0)?;
        let Some(slice) = work.best_slice(&model, config) else {
            return Ok(Answer {
                summary: format!(
                    "No smaller MIG instance of {} has enough SMs, bandwidth and memory for this work, so nothing is \
                     saved.",
                    model.model
                ),
                figures: vec![Unit::GpuHours.figure("monthly_gpu_hours", "Freed a month", 0.0)],
                assumptions: Vec::new(),
            });
        };
        let hours = slice.saved().map(|part| part * self.gpus * HOURS_PER_MONTH);
        let money = self.gpu_price.map(|price| hours.map(|hours| hours * price)).unwrap_or_default();
        let mut figures = vec![
            Unit::Factor.figure("slowdown", "Time for a unit of work", slice.stretch.expected),
            Unit::GpuHours.figure("monthly_gpu_hours", "Freed a month", hours.expected),
            Unit::Money.figure("monthly_saving", "Capacity a month", money.expected),
        ];
        figures.extend(saving_range(money.low, money.high));
        Ok(Answer {
            summary: format!(
                "The work fits a {} instance, which is {} of the GPU. It takes {:.2} to {:.2} times as long there.",
                slice.name,
                percent(slice.price),
                slice.stretch.low,
                slice.stretch.high
            ),
            figures,
            assumptions: vec![
                "The rest of each GPU is capacity, which saves cash only if it takes work from other nodes.".to_owned(),
            ],
        })
    }
}
