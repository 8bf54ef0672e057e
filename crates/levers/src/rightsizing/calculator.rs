//! `gputhrift whatif rightsizing`.

use gputhrift_model::calibration::Prediction;
use gputhrift_model::catalog::GpuModel;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::percent;

use super::profile::{PREDICTED_SPEED, WorkProfile};
use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, FieldRule, GPU_MODEL, GPUS, NODE_GPUS, POSITIVE, POSITIVE_PRICE, RATIO,
    check_memory, find_model, inputs, monthly_saving, refuse_if, saving_range,
};

inputs! {
    pub struct Inputs {
        /// The GPU model today
        gpu: Option<String> = GPU_MODEL.required_unless("rate").labeled("GPU model today"),
        /// The GPU model to move to
        to: Option<String> = GPU_MODEL.requires(&["gpu"]).labeled("Other GPU model"),
        /// The measured throughput on today's GPU, in any unit
        rate: Option<f64> = POSITIVE.requires(&["to-rate"]).labeled("Throughput today"),
        /// The measured throughput on the other GPU, or on one slice
        to_rate: Option<f64> = POSITIVE.requires(&["rate"]).labeled("Other throughput"),
        /// Divide today's GPU into this many slices, instead of moving to another model
        slices: Option<f64> = FieldRule::number(1.0, 64.0).requires(&["rate"]).conflicts_with(&["to", "to-price"]),
        /// The fraction of the time that the GPU is busy
        activity: f64 = FieldRule::number(0.01, 1.0).or("1"),
        /// The workload's tensor activity, from 0 to 1
        tensor: f64 = RATIO.or("0").labeled("Tensor activity"),
        /// The workload's DRAM activity, from 0 to 1
        dram: f64 = RATIO.or("0").labeled("DRAM activity"),
        /// The GPU memory that the workload needs, in GiB
        memory: Option<f64> = AMOUNT.labeled("Memory (GiB)"),
        /// The number of GPUs
        gpus: f64 = GPUS,
        /// The GPUs of one rented node, to divide the value into cash and capacity (1 if GPUs are billed singly)
        gpus_per_node: Option<u32> = NODE_GPUS,
        /// The price of one hour of today's GPU [default: the price in the settings, or else a list price]
        gpu_price: Option<f64> = POSITIVE_PRICE.or_price_of("gpu").labeled("GPU price today"),
        /// The price of one hour of the other GPU [default: the price in the settings, or else a list price]
        to_price: Option<f64> = POSITIVE_PRICE.or_price_of("to").labeled("Other GPU price"),
    }
}

impl Inputs {
    fn check(&self, from: Option<&GpuModel>, to: Option<&GpuModel>) -> Result<(), CalculatorError> {
        if let Some(gib) = self.memory {
            from.map_or(Ok(()), |model| check_memory(gib, model, 1.0))?;
            to.map_or(Ok(()), |model| check_memory(gib, model, 1.0))?;
        }
        let is_same_model = from.zip(to).is_some_and(|(from, to)| from.model == to.model);
        refuse_if(
            is_same_model && self.rate.is_none() && self.gpu_price == self.to_price,
            "the work already runs on this model; choose another --to",
        )?;
        refuse_if(self.tensor > self.activity, "--tensor cannot be more than --activity")?;
        refuse_if(self.dram > self.activity, "--dram cannot be more than --activity")?;
        refuse_if(self.slices.is_some_and(|slices| slices.fract() != 0.0), "--slices must be a whole number")?;
        let Some((rate, to_rate)) = self.rate.zip(self.to_rate) else { return Ok(()) };
        refuse_if(
            !is_believable(rate / to_rate),
            "--to-rate and --rate differ by a factor of over 100. Check that both have the same unit",
        )?;
        refuse_if(self.slices.is_some() && to_rate > rate, "--to-rate makes one slice faster than the whole GPU")
    }
}

fn is_believable(factor: f64) -> bool {
    (0.01..=100.0).contains(&factor)
}

impl Calculate for Inputs {
    fn answer(&self, config: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let from = find_model(config, self.gpu.as_deref())?;
        let to = find_model(config, self.to.as_deref())?;
        self.check(from.as_ref(), to.as_ref())?;
        if to.is_none() && self.rate.is_none() {
            return Err(CalculatorError::no_answer("give --to, or the measured --rate and --to-rate"));
        }
        let mut assumptions = Vec::new();
        let slowdown = if let Some((rate, to_rate)) = self.rate.zip(self.to_rate) {
            Prediction::exactly(rate / to_rate)
        } else {
            let profile = WorkProfile { activity: self.activity, tensor: self.tensor, dram: self.dram };
            let predicted = from.as_ref().zip(to.as_ref()).and_then(|(from, to)| profile.slowdown(from, to));
            let unknown = "the catalog lacks the speed of one of these GPUs; give --rate and --to-rate";
            assumptions.push(PREDICTED_SPEED.to_owned());
            predicted.ok_or(CalculatorError::no_answer(unknown))?.map(|slowdown| profile.stretch(slowdown))
        };
        let list_price = |model: &Option<GpuModel>| {
            model.as_ref()?.indicative_usd.filter(|_| config.currency == "USD" && config.indicative_prices)
        };
        let price = self.gpu_price.or(list_price(&from));
        let to_price = self.to_price.or(list_price(&to));
        if price != self.gpu_price || to_price != self.to_price {
            assumptions.push("At least one rate is an indicative list price, not your own price.".to_owned());
        }
        let relative_price = self.slices.map(f64::recip).or(to_price.zip(price).map(|(to, from)| to / from));
        let relative_price = relative_price.ok_or(CalculatorError::no_answer("give --gpu-price and --to-price"))?;
        let cost = slowdown.map(|slowdown| slowdown * relative_price);
        refuse_if(
            !is_believable(cost.expected),
            "the cost of the same work would change by a factor of over 100. Check --to-price and --gpu-price",
        )?;
        if self.gpus > 1.0 && to.is_some_and(|to| !to.has_nvlink()) {
            assumptions.push("The other GPU has no NVLink, which work on several GPUs may need.".to_owned());
        }
        let saving = |cost: f64| price.map(|price| price * self.gpus * HOURS_PER_MONTH * (1.0 - cost));
        let Prediction { low, expected, high } = slowdown;
        let range = if low < high { format!(" ({low:.2} to {high:.2})") } else { String::new() };
        let mut figures = vec![
            Unit::Factor.figure("slowdown", "Time for a unit of work", expected),
            Unit::Factor.figure("relative_cost", "Cost of a unit of work", cost.expected),
            monthly_saving(saving(cost.expected)),
        ];
        figures.extend(saving_range(saving(cost.high), saving(cost.low)));
        figures.push(Unit::Factor.figure("slowdown_low", "Shortest likely time", low));
        figures.push(Unit::Factor.figure("slowdown_high", "Longest likely time", high));
        let share = if cost.expected > 2.0 { format!("{:.1} times", cost.expected) } else { percent(cost.expected) };
        let summary =
            format!("A unit of work takes {expected:.2} times as long there{range}, and costs {share} as much.");
        let answer = Answer { summary, figures, assumptions };
        Ok(answer.with_cash(self.gpus, self.gpus_per_node))
    }
}
