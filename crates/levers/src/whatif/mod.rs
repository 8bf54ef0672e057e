//! Each lever's calculator, which works from flags alone. Their doc comments are the help text.

mod energy;
mod hardware;
mod serving;
mod time;

use clap::Subcommand;
use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::finding::{HOURS_PER_MONTH, Lever};
use gputhrift_model::settings::Settings;
use gputhrift_model::site::Demand;

pub use self::serving::Autoscaling;

#[derive(Subcommand)]
pub enum Question {
    /// What taking idle GPUs back after a wait would free
    Idle(time::Idle),
    /// What start-ups and waiting for data cost
    Overhead(time::Overhead),
    /// How often to checkpoint
    Checkpoint(time::Checkpoint),
    /// Replay requests against always-on, a minimum, pre-scaling and scale-to-zero
    Autoscaling(Autoscaling),
    /// The replicas that a narrower precision saves
    Quantization(serving::Quantization),
    /// The cost of a unit of work on another card, or on slices of this one
    Rightsizing(hardware::Rightsizing),
    /// What spot saves after lost work, and how much of it is safe to sell
    Spot(time::Spot),
    /// What moving work to cheaper hours saves
    OffPeak(energy::OffPeak),
    /// What a power cap saves, or what a capped trial showed
    PowerCap(energy::PowerCap),
    /// What power and cooling cost, and when a better PUE pays back
    Cooling(energy::Cooling),
    /// What a cold tier saves
    Tiering(hardware::Tiering),
}

pub struct Answer {
    pub summary: String,
    pub figures: Vec<Figure>,
    pub assumptions: Vec<String>,
}

impl Question {
    /// `demands` are those of the file that it names, if any. An error is about the flags.
    pub fn answer(&self, settings: &Settings, demands: &[Demand]) -> Result<(Lever, Answer), String> {
        Ok(match self {
            Self::Idle(flags) => (Lever::Idle, flags.answer(settings)),
            Self::Overhead(flags) => (Lever::Overhead, flags.answer()),
            Self::Checkpoint(flags) => (Lever::Checkpoint, flags.answer(settings)?),
            Self::Autoscaling(flags) => (Lever::Autoscaling, flags.answer(settings, demands)?),
            Self::Quantization(flags) => (Lever::Quantization, flags.answer(settings)?),
            Self::Rightsizing(flags) => (Lever::Rightsizing, flags.answer(settings)?),
            Self::Spot(flags) => (Lever::Spot, flags.answer(settings)),
            Self::OffPeak(flags) => (Lever::OffPeak, flags.answer()),
            Self::PowerCap(flags) => (Lever::PowerCap, flags.answer(settings)?),
            Self::Cooling(flags) => (Lever::Cooling, flags.answer()),
            Self::Tiering(flags) => (Lever::Tiering, flags.answer()),
        })
    }
}

/// A number, or where it is a part, also a percentage.
pub fn between(least: f64, most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let percentage = text.strip_suffix('%').filter(|_| most <= 1.0);
        let number = percentage.map_or(text.parse().ok(), |number| Some(number.parse::<f64>().ok()? / 100.0));
        let example = if most <= 1.0 { ", such as 0.15 or 15%" } else { "" };
        number
            .filter(|number| (least..=most).contains(number))
            .ok_or(format!("it must be a number from {least} to {most}{example}"))
    }
}

fn monthly_saving(money: Option<f64>) -> Figure {
    Unit::Money.figure("monthly_saving", "Saves a month", money)
}

/// Of so many GPUs that are freed for good.
fn freed(gpus: f64, price: Option<f64>) -> [Figure; 2] {
    let hours = gpus * HOURS_PER_MONTH;
    [
        Unit::GpuHours.figure("monthly_gpu_hours", "Frees a month", hours),
        monthly_saving(price.map(|price| price * hours)),
    ]
}

fn model(settings: &Settings, name: &str) -> Result<gputhrift_model::catalog::GpuModel, String> {
    let catalog = gputhrift_model::catalog::Catalog::with(&settings.gpu);
    catalog.find(name).model().cloned().ok_or(format!("`{name}` is not in the catalog; add a [[gpu]] entry"))
}
