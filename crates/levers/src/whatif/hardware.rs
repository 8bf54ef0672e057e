//! The calculators for cheaper cards and cheaper storage.

use clap::Args;
use gputhrift_model::catalog::GpuModel;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::settings::Settings;
use gputhrift_model::words::percent;

use super::{Answer, between, model, monthly_saving};
use crate::rightsizing::{Profile, memory_gib};
use crate::tiering::net_saving;

#[derive(Args)]
pub struct Rightsizing {
    /// Today's card
    #[arg(long, value_name = "MODEL", requires = "to", required_unless_present = "rate")]
    gpu: Option<String>,
    /// The other card
    #[arg(long, value_name = "MODEL", requires = "gpu")]
    to: Option<String>,
    /// Measured throughput on today's card
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9), requires = "to_rate")]
    rate: Option<f64>,
    /// Measured throughput on the other card, or on one slice
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9), requires = "rate")]
    to_rate: Option<f64>,
    /// So many slices of today's card, in place of another card
    #[arg(long, value_name = "N", value_parser = between(1.0, 64.0), requires = "rate", conflicts_with_all = ["to", "to_price"])]
    slices: Option<f64>,
    /// The part of the time that it is busy
    #[arg(long, value_name = "N", value_parser = between(0.01, 1.0), default_value_t = 1.0)]
    activity: f64,
    /// Its tensor activity
    #[arg(long, value_name = "RATIO", value_parser = between(0.0, 1.0), default_value_t = 0.0)]
    tensor: f64,
    /// Its DRAM activity
    #[arg(long, value_name = "RATIO", value_parser = between(0.0, 1.0), default_value_t = 0.0)]
    dram: f64,
    /// What it needs, in GiB
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    memory: Option<f64>,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For an hour of today's card [default: the indicative one]
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9))]
    gpu_price: Option<f64>,
    /// For an hour of the other card [default: the indicative one]
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    to_price: Option<f64>,
}

impl Rightsizing {
    pub fn answer(&self, settings: &Settings) -> Result<Answer, String> {
        let card = |name: &Option<String>| name.as_deref().map(|name| model(settings, name)).transpose();
        let (from, to, mut assumptions) = (card(&self.gpu)?, card(&self.to)?, Vec::new());
        if let Some((to, gib)) =
            to.as_ref().zip(self.memory).filter(|(to, gib)| memory_gib(to).is_some_and(|room| *gib > room))
        {
            return Err(format!("{gib} GiB do not fit on {}", to.model));
        }
        let profile = Profile { activity: self.activity, tensor: self.tensor, dram: self.dram };
        let stretch = match self.rate.zip(self.to_rate) {
            Some((rate, to_rate)) => rate / to_rate,
            None => {
                let slowdowns =
                    from.as_ref().zip(to.as_ref()).and_then(|(from, to)| profile.slowdowns(from, to));
                let [worst, expected, _] = slowdowns
                    .ok_or("the catalog lacks the speed of one of these cards; give --rate and --to-rate")?;
                let is_profiled = self.tensor + self.dram > 0.0;
                let basis = if is_profiled {
                    "whichever binds it"
                } else {
                    "whichever is worse; --tensor and --dram tell which binds it"
                };
                assumptions.push(format!(
                    "Rule of thumb: speed follows the data sheets' FP16 rate or bandwidth, {basis}."
                ));
                profile.stretch(if is_profiled { expected } else { worst })
            }
        };
        let listed = |card: &Option<GpuModel>| {
            card.as_ref()?.indicative_usd.filter(|_| settings.currency == "USD" && settings.indicative_prices)
        };
        let (price, to_price) = (self.gpu_price.or(listed(&from)), self.to_price.or(listed(&to)));
        if price != self.gpu_price || to_price != self.to_price {
            assumptions.push("A rate is an indicative list price, not yours.".to_owned());
        }
        let by_price = to_price.zip(price).map(|(to_price, price)| to_price / price);
        let cost =
            stretch * self.slices.map(f64::recip).or(by_price).ok_or("give --gpu-price and --to-price")?;
        if self.gpus > 1.0 && to.is_some_and(|to| to.nvlink_gb_s == Some(0.0)) {
            assumptions.push("The other card has no NVLink, which work on several GPUs may need.".to_owned());
        }
        Ok(Answer {
            summary: format!(
                "A unit of work takes {stretch:.2} times as long there, and costs {} as much.",
                percent(cost)
            ),
            figures: vec![
                Unit::Factor.figure("slowdown", "Time for a unit of work", stretch),
                Unit::Factor.figure("relative_cost", "Cost of a unit of work", cost),
                monthly_saving(price.map(|price| price * self.gpus * HOURS_PER_MONTH * (1.0 - cost))),
            ],
            assumptions,
        })
    }
}

#[derive(Args)]
pub struct Tiering {
    /// All that is stored
    #[arg(long, value_name = "N", value_parser = between(1.0, 1e15))]
    gib: f64,
    /// The part of it that is cold
    #[arg(long, value_name = "RATIO", value_parser = between(0.0, 1.0))]
    cold_share: f64,
    /// For a GiB and a month
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9))]
    hot_price: f64,
    /// The same, on the cold tier
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    cold_price: f64,
    /// For a GiB that is read back
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9), default_value_t = 0.0)]
    retrieval_price: f64,
    /// The part of the cold data that is read back each month
    #[arg(long, value_name = "RATIO", value_parser = between(0.0, 1.0), default_value_t = 0.05)]
    monthly_recall: f64,
}

impl Tiering {
    pub fn answer(&self) -> Answer {
        let bill = self.gib * self.hot_price;
        let saved = self.gib
            * self.cold_share
            * net_saving(self.hot_price, self.cold_price, self.retrieval_price, self.monthly_recall);
        Answer {
            summary: format!(
                "Storage costs {} {}.",
                percent(saved.abs() / bill),
                if saved < 0.0 { "more" } else { "less" }
            ),
            figures: vec![
                Unit::Money.figure("monthly_cost", "Today, a month", bill),
                Unit::Ratio.figure("saved_share", "Net saving", saved / bill),
                monthly_saving(Some(saved)),
            ],
            assumptions: vec![format!(
                "{} of the cold data is read back each month, and moving it out is free.",
                percent(self.monthly_recall)
            )],
        }
    }
}
