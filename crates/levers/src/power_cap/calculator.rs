//! `gputhrift whatif power-cap`.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::percent;

use super::curve::Curve;
use crate::LeverConfig;
use crate::whatif::{
    Answer, Calculate, CalculatorError, FieldRule, GPU_MODEL, GPUS, ONLY_OWNED_POWER, PRICE, PUE, WATTS, find_model,
    inputs, monthly_saving, refuse_if,
};

/// A GPU's readings can pass its limit by this factor.
const OVERSHOOT: f64 = 1.1;

inputs! {
    pub struct Inputs {
        /// The power draw of each GPU without a cap, in watts
        draw: f64 = WATTS.labeled("Power draw (W)"),
        /// The power cap, in watts
        cap: Option<f64> = WATTS.required_unless("capped-draw").labeled("Power cap (W)"),
        /// The power draw that was measured in a capped trial, in watts
        capped_draw: Option<f64> = WATTS.labeled("Draw under the cap (W)"),
        /// The fraction of throughput that was lost in that trial [default: a rule of thumb]
        throughput_loss: Option<f64> = FieldRule::number(0.0, 0.9),
        /// Days that the work takes without a cap
        run_days: Option<f64> = FieldRule::number(0.0, 3_650.0),
        /// The GPU model, to check that it allows this cap
        gpu: Option<String> = GPU_MODEL,
        /// The number of GPUs
        gpus: f64 = GPUS,
        /// The facility's power usage effectiveness: its total power divided by that of its computers
        pue: f64 = PUE.or("1"),
        /// The price of one kWh
        tariff: Option<f64> = PRICE.labeled("Price per kWh"),
        /// The price of one GPU-hour without its energy, which is used to price the lost speed
        gpu_price: Option<f64> = PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, config: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let cap = self.cap.or(self.capped_draw).unwrap_or(self.draw);
        let after = self.capped_draw.unwrap_or(cap.min(self.draw));
        refuse_if(after > self.draw, "--capped-draw is more than --draw, but a cap cannot raise the draw")?;
        refuse_if(after > cap * OVERSHOOT, "--capped-draw is well above --cap, so the cap did not hold in that trial")?;
        refuse_if(
            cap >= self.draw && after >= self.draw && self.throughput_loss > Some(0.0),
            "--throughput-loss must be 0, because a cap that the GPU never reaches cannot slow it",
        )?;
        let model = find_model(config, self.gpu.as_deref())?;
        if let Some(limit) = model.as_ref().and_then(|model| model.power_limit_w) {
            let reason = format!("this GPU cannot draw much more than {limit} W. Check --draw");
            refuse_if(self.draw > limit * OVERSHOOT, reason)?;
        }
        if let Some(model) = model
            && let Some((lowest, highest)) = model.min_power_limit_w.zip(model.power_limit_w)
            && !(lowest..=highest).contains(&cap)
        {
            return Err(CalculatorError::NoAnswer(format!(
                "this GPU's limit can be set from {lowest} to {highest} W. Check --cap"
            )));
        }
        let usual_speed = Curve::Usual.under(cap, self.draw).map(|(speed, _)| speed);
        let Some(speed) = self.throughput_loss.map(|loss| 1.0 - loss).or(usual_speed) else {
            return Err(CalculatorError::no_answer(
                "no curve reaches a cap this low; measure it, and give --throughput-loss",
            ));
        };
        let power_saved = 1.0 - after / self.draw;
        let energy_saved = 1.0 - after / speed / self.draw;
        let extra_time = speed.recip() - 1.0;
        let hours = self.gpus * HOURS_PER_MONTH;
        let energy = self.tariff.map(|tariff| hours * self.draw / 1e3 * energy_saved * self.pue * tariff);
        let lost = self.gpu_price.map(|price| hours * extra_time * price);
        let mut figures = vec![
            Unit::Ratio.figure("power_saved", "Power saved", power_saved),
            Unit::Ratio.figure("throughput_loss", "Throughput lost", 1.0 - speed),
            Unit::Ratio.figure("energy_saved", "Energy saved on the same work", energy_saved),
            Unit::Money.figure("monthly_energy_saving", "Energy cost saved on a month's work", energy),
            Unit::Money.figure("monthly_slowdown_cost", "Cost of the lost speed", lost),
            monthly_saving(energy.zip(lost).map(|(energy, lost)| energy - lost)),
        ];
        if let Some(days) = self.run_days {
            figures.push(Unit::Days.figure("extra_days", "Extra time for the run", days * extra_time));
        }
        let mut assumptions = vec![ONLY_OWNED_POWER.to_owned()];
        if self.throughput_loss.is_none() && speed < 1.0 {
            assumptions.push(
                "Rule of thumb: speed follows published curves of V100 and A40 GPUs. Do not cap \
                training on this estimate. Measure it, and give --throughput-loss."
                    .to_owned(),
            );
        }
        let summary = if after >= self.draw {
            "The GPU does not draw more than the cap, so the cap saves nothing.".to_owned()
        } else if energy_saved < 0.0 {
            format!("The GPU works {} slower, so the same work takes more energy than before.", percent(1.0 - speed))
        } else {
            format!("The GPU draws {} less, and works {} slower.", percent(power_saved), percent(1.0 - speed))
        };
        Ok(Answer { summary, figures, assumptions })
    }
}
