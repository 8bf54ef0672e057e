//! `gputhrift whatif cooling`.

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::{grouped, quantity};

use crate::LeverConfig;
use crate::whatif::{
    Answer, Calculate, CalculatorError, GPUS, ONLY_OWNED_POWER, PRICE, PUE, WATTS, inputs, monthly_saving, refuse_if,
};

const LONGEST_PAYBACK_MONTHS: f64 = 1_200.0;

inputs! {
    pub struct Inputs {
        /// The power draw of each GPU, in watts
        watts: f64 = WATTS,
        /// The facility's power usage effectiveness: its total power divided by that of its computers
        pue: f64 = PUE,
        /// The number of GPUs
        gpus: f64 = GPUS,
        /// The price of one kWh
        tariff: Option<f64> = PRICE.labeled("Price per kWh"),
        /// The PUE after a change, such as liquid cooling or another site
        new_pue: Option<f64> = PUE,
        /// The price of one kWh after the change
        new_tariff: Option<f64> = PRICE.requires(&["tariff"]).labeled("New price per kWh"),
        /// The one-time cost of the change
        capital_cost: Option<f64> = PRICE.requires(&["tariff"]),
    }
}

impl Calculate for Inputs {
    fn answer(&self, _: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        refuse_if(
            self.capital_cost.is_some() && self.new_pue.or(self.new_tariff).is_none(),
            "--capital-cost needs a change that it pays for; give --new-pue or --new-tariff",
        )?;
        refuse_if(
            self.tariff.zip(self.new_tariff).is_some_and(|(today, after)| after > 20.0 * today),
            "--new-tariff is over 20 times --tariff. Check that both have the same unit",
        )?;
        let mut assumptions = vec![ONLY_OWNED_POWER.to_owned()];
        let kilowatts = self.gpus * self.watts / 1e3;
        let monthly_cost =
            |pue: f64, tariff: Option<f64>| tariff.map(|tariff| kilowatts * pue * HOURS_PER_MONTH * tariff);
        let overhead = kilowatts * (self.pue - 1.0);
        let today = monthly_cost(self.pue, self.tariff);
        let mut figures = vec![
            Unit::Watts.figure("facility_watts_per_gpu", "Power at the meter, for each GPU", self.watts * self.pue),
            Unit::Kilowatts.figure("overhead_kw", "Cooling and losses", overhead),
            Unit::Money.figure("monthly_cost", "Energy cost a month", today),
        ];
        if self.new_pue.or(self.new_tariff).is_some() {
            let after = monthly_cost(self.new_pue.unwrap_or(self.pue), self.new_tariff.or(self.tariff));
            let saved = today.zip(after).map(|(today, after)| today - after);
            figures.push(monthly_saving(saved));
            if let Some(capital) = self.capital_cost {
                let months = saved.filter(|&saved| saved > 0.0).map(|saved| capital / saved);
                let months = months.filter(|&months| months <= LONGEST_PAYBACK_MONTHS);
                if months.is_none() {
                    assumptions.push("The change does not pay for itself within 100 years.".to_owned());
                }
                figures.push(Unit::Months.figure("payback_months", "Payback time", months));
            }
        }
        Ok(Answer {
            summary: format!(
                "Each GPU takes {} W at the meter, and cooling and losses take {} kW in total.",
                grouped(self.watts * self.pue, 0),
                quantity(overhead)
            ),
            figures,
            assumptions,
        })
    }
}
