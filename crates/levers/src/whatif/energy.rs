//! The calculators for power.

use clap::Args;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::settings::Settings;
use gputhrift_model::words::{grouped, percent, quantity};

use super::{Answer, between, model, monthly_saving};
use crate::power_cap::Curve;

const ONLY_OWNED: &str = "Only the GPUs' own draw is counted. Power saves nothing on rented cards.";

#[derive(Args)]
pub struct Cooling {
    /// What each GPU draws
    #[arg(long, value_name = "N", value_parser = between(1.0, 2_500.0))]
    watts: f64,
    /// The facility's power over its computers'
    #[arg(long, value_name = "N", value_parser = between(1.0, 5.0))]
    pue: f64,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For a kWh
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    tariff: Option<f64>,
    /// With liquid cooling, or at another site
    #[arg(long, value_name = "N", value_parser = between(1.0, 5.0))]
    new_pue: Option<f64>,
    /// At another site
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9), requires = "tariff")]
    new_tariff: Option<f64>,
    /// Of the change
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9), requires = "tariff")]
    capital_cost: Option<f64>,
}

impl Cooling {
    pub fn answer(&self) -> Answer {
        let kilowatts = self.gpus * self.watts / 1e3;
        let cost =
            |pue: f64, tariff: Option<f64>| tariff.map(|tariff| kilowatts * pue * HOURS_PER_MONTH * tariff);
        let (overhead, today) = (kilowatts * (self.pue - 1.0), cost(self.pue, self.tariff));
        let mut figures = vec![
            Unit::Watts.figure("facility_watts_per_gpu", "At the meter, for each GPU", self.watts * self.pue),
            Unit::Kilowatts.figure("overhead_kw", "Cooling and losses", overhead),
            Unit::Money.figure("monthly_cost", "Energy a month", today),
        ];
        if self.new_pue.or(self.new_tariff).is_some() {
            let saved = today
                .zip(cost(self.new_pue.unwrap_or(self.pue), self.new_tariff.or(self.tariff)))
                .map(|(today, after)| today - after);
            figures.push(monthly_saving(saved));
            let payback = |capital: f64| saved.filter(|&saved| saved > 0.0).map(|saved| capital / saved);
            figures.extend(
                self.capital_cost
                    .map(|capital| Unit::Months.figure("payback_months", "Pays back in", payback(capital))),
            );
        }
        Answer {
            summary: format!(
                "Each GPU takes {} W at the meter, and cooling and losses take {} kW in all.",
                grouped(self.watts * self.pue, 0),
                quantity(overhead)
            ),
            figures,
            assumptions: vec![ONLY_OWNED.to_owned()],
        }
    }
}

#[derive(Args)]
pub struct PowerCap {
    /// What each GPU draws without a cap, in watts
    #[arg(long, value_name = "N", value_parser = between(1.0, 2_500.0))]
    draw: f64,
    /// The cap, in watts
    #[arg(long, value_name = "N", value_parser = between(1.0, 2_500.0), required_unless_present = "capped_draw")]
    cap: Option<f64>,
    /// What it drew in a capped trial
    #[arg(long, value_name = "N", value_parser = between(1.0, 2_500.0))]
    capped_draw: Option<f64>,
    /// As measured in that trial [default: by a rule of thumb]
    #[arg(long, value_name = "N", value_parser = between(0.0, 0.99))]
    throughput_loss: Option<f64>,
    /// How long the work takes without a cap
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    run_days: Option<f64>,
    /// To check the cap against the card's range
    #[arg(long, value_name = "MODEL")]
    gpu: Option<String>,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// The facility's power over its computers'
    #[arg(long, value_name = "N", value_parser = between(1.0, 5.0), default_value_t = 1.0)]
    pue: f64,
    /// For a kWh
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    tariff: Option<f64>,
    /// For a GPU-hour, without its energy; it prices the lost speed
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    gpu_price: Option<f64>,
}

impl PowerCap {
    pub fn answer(&self, settings: &Settings) -> Result<Answer, String> {
        let cap = self.cap.or(self.capped_draw).unwrap_or(self.draw);
        let card = self.gpu.as_deref().map(|name| model(settings, name)).transpose()?;
        if let Some((lowest, highest)) = card
            .and_then(|card| card.min_power_limit_w.zip(card.power_limit_w))
            .filter(|&(lowest, highest)| !(lowest..=highest).contains(&cap))
        {
            return Err(format!("this card's limit can be set from {lowest} to {highest} W"));
        }
        let usual = Curve::Usual.under(cap, self.draw).map(|(speed, _)| speed);
        let speed = self
            .throughput_loss
            .map(|loss| 1.0 - loss)
            .or(usual)
            .ok_or("no curve reaches a cap this low; measure it, and give --throughput-loss")?;
        let after = self.capped_draw.unwrap_or(cap.min(self.draw));
        let (of_power, of_energy, longer) =
            (1.0 - after / self.draw, 1.0 - after / speed / self.draw, speed.recip() - 1.0);
        let hours = self.gpus * HOURS_PER_MONTH;
        let (energy, lost) = (
            self.tariff.map(|tariff| hours * self.draw / 1e3 * of_energy * self.pue * tariff),
            self.gpu_price.map(|price| hours * longer * price),
        );
        let figures = [
            Unit::Ratio.figure("power_saved", "Less power", of_power),
            Unit::Ratio.figure("throughput_loss", "Less throughput", 1.0 - speed),
            Unit::Ratio.figure("energy_saved", "Less energy for the same work", of_energy),
            Unit::Money.figure("monthly_energy_saving", "Energy saved on a month's work", energy),
            Unit::Money.figure("monthly_slowdown_cost", "The lost speed costs", lost),
            monthly_saving(energy.zip(lost).map(|(energy, lost)| energy - lost)),
        ];
        let guessed = "Rule of thumb: speed follows published curves of V100 and A40 cards. Do not cap training on it; measure, and give --throughput-loss.";
        Ok(Answer {
            summary: if after >= self.draw {
                "It does not draw more than the cap, so the cap saves nothing.".to_owned()
            } else {
                format!("It draws {} less, and works {} slower.", percent(of_power), percent(1.0 - speed))
            },
            figures: figures
                .into_iter()
                .chain(
                    self.run_days.map(|days| {
                        Unit::Days.figure("extra_days", "The run takes longer by", days * longer)
                    }),
                )
                .collect(),
            assumptions: [ONLY_OWNED]
                .into_iter()
                .chain((self.throughput_loss.is_none() && speed < 1.0).then_some(guessed))
                .map(str::to_owned)
                .collect(),
        })
    }
}

#[derive(Args)]
pub struct OffPeak {
    /// How long the work runs each day
    #[arg(long, value_name = "N", value_parser = between(0.0, 24.0))]
    hours_per_day: f64,
    /// For a kWh, or without --watts for a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    peak_price: f64,
    /// The same, off peak
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    off_peak_price: f64,
    /// How many hours a day are cheap
    #[arg(long, value_name = "N", value_parser = between(0.0, 24.0), default_value_t = 8.0)]
    off_peak_hours: f64,
    /// The GPUs that are free then [default: enough]
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    free_gpus: Option<f64>,
    /// What each GPU draws
    #[arg(long, value_name = "N", value_parser = between(1.0, 2_500.0))]
    watts: Option<f64>,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// The facility's power over its computers'
    #[arg(long, value_name = "N", value_parser = between(1.0, 5.0), default_value_t = 1.0)]
    pue: f64,
}

impl OffPeak {
    pub fn answer(&self) -> Answer {
        let daily = self.gpus * self.hours_per_day;
        let already = (self.hours_per_day - (24.0 - self.off_peak_hours)).max(0.0);
        let moved = self.free_gpus.unwrap_or(self.gpus).min(self.gpus)
            * (self.hours_per_day.min(self.off_peak_hours) - already);
        let (hours, each) =
            (moved * HOURS_PER_MONTH / 24.0, self.watts.map_or(1.0, |watts| watts / 1e3 * self.pue));
        Answer {
            summary: format!(
                "{} of its {} GPU-hours a day can move into the cheap hours.",
                quantity(moved),
                quantity(daily)
            ),
            figures: vec![
                Unit::GpuHours.figure("monthly_gpu_hours", "Moved a month", hours),
                monthly_saving(Some(hours * each * (self.peak_price - self.off_peak_price))),
            ],
            assumptions: vec![
                "Today it runs at the peak price for as long as there is one, and all of it can wait."
                    .to_owned(),
            ],
        }
    }
}
