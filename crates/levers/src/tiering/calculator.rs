//! `gputhrift whatif tiering`.

use gputhrift_model::figure::Unit;
use gputhrift_model::site::SiteData;
use gputhrift_model::words::percent;

use super::analysis::net_saving;
use crate::LeverConfig;
use crate::whatif::{
    Answer, Calculate, CalculatorError, FieldRule, POSITIVE_PRICE, PRICE, RATIO, inputs, monthly_saving, refuse_if,
};

inputs! {
    pub struct Inputs {
        /// The size of all stored data, in GiB
        gib: f64 = FieldRule::number(1.0, 1e15).labeled("Size (GiB)"),
        /// The fraction of the data that is cold
        cold_share: f64 = RATIO,
        /// The price of one GiB for a month on today's storage
        hot_price: f64 = POSITIVE_PRICE,
        /// The price of one GiB for a month on the cold tier
        cold_price: f64 = PRICE,
        /// The price of reading one GiB back from the cold tier
        retrieval_price: f64 = PRICE.or("0"),
        /// The fraction of the cold data that is read back each month
        monthly_recall: f64 = RATIO.or("0.05"),
    }
}

impl Calculate for Inputs {
    fn answer(&self, _: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        refuse_if(
            self.cold_price >= self.hot_price,
            "--cold-price is not cheaper than --hot-price, so moving the data saves nothing",
        )?;
        let bill = self.gib * self.hot_price;
        let per_gib = net_saving(self.hot_price, self.cold_price, self.retrieval_price, self.monthly_recall);
        let saved = self.gib * self.cold_share * per_gib;
        refuse_if(
            -saved > 10.0 * bill,
            "reading the data back would cost over 10 times today's bill. Check --retrieval-price and --monthly-recall",
        )?;
        let direction = if saved < 0.0 { "more" } else { "less" };
        Ok(Answer {
            summary: format!("Storage costs {} {direction}.", percent(saved.abs() / bill)),
            figures: vec![
                Unit::Money.figure("monthly_cost", "Cost a month today", bill),
                Unit::Ratio.figure("saved_share", "Net saving", saved / bill),
                monthly_saving(Some(saved)),
            ],
            assumptions: vec![format!(
                "{} of the cold data is read back each month, and moving data to the cold tier is free.",
                percent(self.monthly_recall)
            )],
        })
    }
}
