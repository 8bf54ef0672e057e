//! What the fleet costs in a year, with GPUs added or removed.

use gputhrift_billing::View;
use gputhrift_levers::MonthScale;
use gputhrift_model::finding::HOURS_PER_YEAR;
use gputhrift_model::units::GpuTime;

use crate::history::{History, Pool};
use crate::plan::Plan;

pub struct Costs {
    unchanged: Option<f64>,
    /// By pool, the price of one more GPU for an hour. No commitment covers it.
    rates: Vec<Option<f64>>,
    /// By pool, the price of one more GPU, if the pool is owned.
    purchase_prices: Vec<Option<f64>>,
}

impl Costs {
    pub fn new(history: &History, view: &View) -> Self {
        let charges = |pool: &Pool| view.hourly_charges(pool.card);
        let rate = |pool: &Pool| {
            let rates: Vec<f64> = charges(pool).map(|charge| charge.own_rate.unwrap_or(charge.rate).amount()).collect();
            (!rates.is_empty()).then(|| rates.iter().sum::<f64>() / rates.len() as f64)
        };
        let purchase_price = |pool: &Pool| Some(view.owned(charges(pool).last())?.purchase_price);
        let total = view.total().capacity();
        let cost = total.cost().filter(|_| total.unpriced == GpuTime::ZERO);
        Self {
            unchanged: cost.map(|cost| 12.0 * MonthScale::new(view.ledger).scale(cost)),
            rates: history.pools.iter().map(rate).collect(),
            purchase_prices: history.pools.iter().map(purchase_price).collect(),
        }
    }

    pub fn yearly(&self, plan: &Plan) -> Option<f64> {
        let change = |&(pool, gpus): &(usize, i64)| Some(gpus as f64 * self.rates[pool]? * HOURS_PER_YEAR);
        Some((self.unchanged? + plan.gpus.iter().map(change).sum::<Option<f64>>()?).max(0.0))
    }

    pub fn purchase(&self, plan: &Plan) -> Option<f64> {
        let added = plan.gpus.iter().filter(|&&(_, gpus)| gpus > 0);
        added.filter_map(|&(pool, gpus)| Some(gpus as f64 * self.purchase_prices[pool]?)).reduce(|a, b| a + b)
    }
}
