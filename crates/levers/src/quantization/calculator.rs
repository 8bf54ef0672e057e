//! `gputhrift whatif quantization`.

use gputhrift_model::calibration::Prediction;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::{Precision, SiteData};
use gputhrift_model::words::count;

use super::analysis::{opened_profile, replicas_after, supported};
use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, FieldKind, FieldRule, GPU_MODEL, GPU_PRICE, GPUS, NODE_GPUS,
    check_memory, find_model, freed, inputs, refuse_if, saving_range,
};

inputs! {
    pub struct Inputs {
        /// The number of replicas today
        replicas: u32 = FieldRule::whole_number(1, 1_000_000),
        /// The precision today
        from: Precision = FieldRule::new(FieldKind::Precision, "FROM").or("fp16").labeled("Precision today"),
        /// The precision to change to
        to: Precision = FieldRule::new(FieldKind::Precision, "TO").or("fp8").labeled("New precision"),
        /// The measured throughput in the new precision, as a multiple of today's [default: the usual one]
        speedup: Option<f64> = FieldRule::number(0.1, 20.0),
        /// The GPU model, to check that it supports the precision and to find a smaller MIG profile
        gpu: Option<String> = GPU_MODEL,
        /// The GPU memory that a replica needs today, in GiB
        memory: Option<f64> = AMOUNT.requires(&["weights", "gpu"]).labeled("Memory (GiB)"),
        /// The part of that memory which holds the model's weights, in GiB
        weights: Option<f64> = AMOUNT.requires(&["memory"]).labeled("Weights (GiB)"),
        /// The number of GPUs of each replica
        gpus: f64 = GPUS.labeled("GPUs per replica"),
        /// The GPUs of one rented node, to divide the value into cash and capacity (1 if GPUs are billed singly)
        gpus_per_node: Option<u32> = NODE_GPUS,
        /// The price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, config: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let model = find_model(config, self.gpu.as_deref())?;
        let [from, to] = [self.from, self.to].map(Precision::name);
        if self.weights > self.memory {
            return Err(CalculatorError::no_answer("--weights is a part of --memory, and cannot be more"));
        }
        refuse_if(self.to == self.from, format!("the model is already in {from}; choose another --to"))?;
        refuse_if(
            self.to.bits() > self.from.bits(),
            format!("{to} has more bits than {from}, so this is not quantization and saves nothing. Check --to"),
        )?;
        if let Some((model, gib)) = model.as_ref().zip(self.memory) {
            check_memory(gib, model, self.gpus)?;
        }
        let has_eight_bits = matches!(self.to, Precision::Fp8 | Precision::Int8);
        let is_usual = self.from <= Precision::Fp16 && has_eight_bits;
        if let Some(model) = model.as_ref().filter(|model| has_eight_bits && !supported(model).contains(&self.to)) {
            return Err(CalculatorError::NoAnswer(format!("{} has no fast {to}; choose another --to", model.model)));
        }
        let predicted = is_usual.then(|| config.levers.quantization.speedup(self.to));
        let Some(Prediction { low, expected: speedup, high }) = self.speedup.map(Prediction::exactly).or(predicted)
        else {
            let reason = format!("there is no usual speedup from {from} to {to}; measure it, and give --speedup");
            return Err(CalculatorError::NoAnswer(reason));
        };
        if speedup < 1.0 {
            let needed = (f64::from(self.replicas) / speedup).ceil();
            let reason = format!("with this --speedup, {to} is slower, saves nothing and would need {needed} replicas");
            return Err(CalculatorError::NoAnswer(reason));
        }
        let after = replicas_after(self.replicas, speedup);

        let mut summary = format!("In {to}, {} do the work of {}.", count(after as usize, "replica"), self.replicas);
        if let (Some(model), Some(memory), Some(weights)) = (&model, self.memory, self.weights)
            && let Some(profile) = opened_profile(model, memory, weights, self.from, self.to)
        {
            summary += &format!(" A replica then fits a {profile} MIG instance.");
        }
        let mut figures = vec![
            Unit::Factor.figure("speedup", "Speedup", speedup),
            Unit::Count.figure("replicas_after", "Replicas needed", f64::from(after)),
        ];
        figures.extend(freed(f64::from(self.replicas - after) * self.gpus, self.gpu_price));
        let saving = |speedup: f64| {
            let gpus = f64::from(self.replicas - replicas_after(self.replicas, speedup)) * self.gpus;
            self.gpu_price.map(|price| price * gpus * HOURS_PER_MONTH)
        };
        figures.extend(saving_range(saving(low), saving(high)));
        figures.push(Unit::Factor.figure("speedup_low", "Lowest likely speedup", low));
        figures.push(Unit::Factor.figure("speedup_high", "Highest likely speedup", high));
        let mut assumptions = vec!["The model's answers change a little, so test their quality.".to_owned()];
        if self.speedup.is_none() {
            assumptions.push(format!(
                "{to} is assumed to be {speedup} times as fast. Most public measurements lie between {low:.2} and \
                 {high:.2}, but some models gain nothing."
            ));
        }
        let answer = Answer { summary, figures, assumptions };
        Ok(answer.with_cash(f64::from(self.replicas - after) * self.gpus, self.gpus_per_node))
    }
}
