//! The calculators for time that is held and lost.

use clap::Args;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::settings::Settings;
use gputhrift_model::time::{self, MINUTE, Millis};
use gputhrift_model::words::{duration, percent, quantity};

use super::{Answer, between, freed, monthly_saving};
use crate::checkpoint::Checkpointing;
use crate::spot;

#[derive(Args)]
pub struct Idle {
    /// How long each GPU stands idle in a day
    #[arg(long, value_name = "N", value_parser = between(0.0, 24.0))]
    idle_hours: f64,
    /// In how many stretches a day
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9), default_value_t = 1.0)]
    stretches: f64,
    /// Before a GPU is taken back [default: the settings']
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    wait_minutes: Option<f64>,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    gpu_price: Option<f64>,
}

impl Idle {
    pub fn answer(&self, settings: &Settings) -> Answer {
        let wait = self.wait_minutes.map_or(time::hours(settings.idle.wait), |minutes| minutes / 60.0);
        let won = (self.idle_hours - self.stretches * wait).max(0.0);
        Answer {
            summary: format!(
                "Each GPU gives back {} of its {} idle hours a day.",
                quantity(won),
                quantity(self.idle_hours)
            ),
            figures: freed(self.gpus * won / 24.0, self.gpu_price).into(),
            assumptions: vec![format!(
                "Its stretches are equally long, and each is ended after {} min.",
                quantity(wait * 60.0)
            )],
        }
    }
}

#[derive(Args)]
pub struct Overhead {
    /// From getting the GPUs to the first work
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 0.0)]
    boot_minutes: f64,
    /// How many starts a day
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    starts_per_day: f64,
    /// The part of the running time spent waiting for data
    #[arg(long, value_name = "RATIO", value_parser = between(0.0, 1.0), default_value_t = 0.0)]
    data_wait: f64,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    gpu_price: Option<f64>,
}

impl Overhead {
    pub fn answer(&self) -> Answer {
        let booting = (self.boot_minutes * self.starts_per_day / 1_440.0).min(1.0);
        let (useful, each) = ((1.0 - booting) * (1.0 - self.data_wait), self.boot_minutes * self.gpus);
        let lost = self.gpus * (1.0 - useful) * HOURS_PER_MONTH;
        Answer {
            summary: format!(
                "Each start costs {} GPU-minutes, and {} of the time is useful.",
                quantity(each),
                percent(useful)
            ),
            figures: vec![
                Unit::GpuMinutes.figure("gpu_minutes_per_start", "Each start", each),
                Unit::Ratio.figure("useful_share", "Useful", useful),
                Unit::GpuHours.figure("monthly_gpu_hours", "Lost a month", lost),
                Unit::Money.figure("monthly_cost", "Which costs", self.gpu_price.map(|price| price * lost)),
            ],
            assumptions: vec!["The GPUs are held all day.".to_owned()],
        }
    }
}

#[derive(Args)]
pub struct Checkpoint {
    /// How long a checkpoint stops the job
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9))]
    write_minutes: f64,
    /// Preemptions, or all interruptions if no MTBF is given
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 0.0)]
    interruptions_per_day: f64,
    /// How many nodes it runs on
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    nodes: f64,
    /// Between one node's failures
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9))]
    node_mtbf_hours: Option<f64>,
    /// Today's time between checkpoints
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9))]
    interval_minutes: Option<f64>,
    /// From an interruption to working again [default: the settings']
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    restart_minutes: Option<f64>,
    /// Of one checkpoint
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    size_gib: Option<f64>,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    gpu_price: Option<f64>,
}

impl Checkpoint {
    pub fn answer(&self, settings: &Settings) -> Result<Answer, String> {
        let daily =
            self.interruptions_per_day + self.node_mtbf_hours.map_or(0.0, |hours| self.nodes * 24.0 / hours);
        if daily == 0.0 {
            return Err("give --interruptions-per-day, or --nodes and --node-mtbf-hours".to_owned());
        }
        let job = Checkpointing {
            write: self.write_minutes,
            restart: self.restart_minutes.unwrap_or(settings.checkpoint.restart_minutes),
            rate: daily / 1_440.0,
        };
        let best = job.best();
        if job.waste(best) > 0.9 {
            return Err(format!(
                "even at its best interval this job loses {} of its time; it needs faster writes or fewer interruptions",
                percent(job.waste(best))
            ));
        }
        let mut figures = vec![
            Unit::Count.figure("interruptions_per_day", "Interruptions a day", daily),
            Unit::Minutes.figure("best_interval_minutes", "Best interval", best),
            Unit::Ratio.figure("waste", "Waste at that", job.waste(best)),
        ];
        figures.extend(job.needs_correction().then(|| {
            Unit::Minutes.figure("first_order_minutes", "Without Daly's correction", job.first_order_best())
        }));
        figures.extend(
            self.size_gib.map(|gib| {
                Unit::Gibibytes.figure("gib_per_second", "Written a second", gib / 60.0 / job.write)
            }),
        );
        if let Some(today) = self.interval_minutes {
            figures.push(Unit::Ratio.figure("waste_today", "Waste today", job.waste(today)));
            figures.extend(freed(self.gpus * job.gain(today, best).max(0.0), self.gpu_price));
        }
        Ok(Answer {
            summary: format!("Checkpoint every {}.", duration((best * MINUTE as f64) as Millis)),
            figures,
            assumptions: vec![format!(
                "Interruptions come at random, and a restart takes {} min. Waste ≈ C/T + λ(T/2 + R), least at √(2C/λ).",
                job.restart
            )],
        })
    }
}

#[derive(Args)]
pub struct Spot {
    /// Off the reserved price
    #[arg(long, value_name = "RATIO", value_parser = between(0.0, 1.0))]
    discount: f64,
    /// Of one job
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9))]
    preemptions_per_day: f64,
    /// Between its checkpoints, or the length of a run without any
    #[arg(long, value_name = "N", value_parser = between(1e-6, 1e9))]
    interval_minutes: f64,
    /// The GPUs that there are
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), requires = "reserved_peak")]
    capacity: Option<f64>,
    /// The most that reserved work holds at once
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), requires = "capacity")]
    reserved_peak: Option<f64>,
    /// How many GPUs
    #[arg(long, value_name = "N", value_parser = between(0.0, 1e9), default_value_t = 1.0)]
    gpus: f64,
    /// For a GPU-hour
    #[arg(long, value_name = "PRICE", value_parser = between(0.0, 1e9))]
    gpu_price: Option<f64>,
}

impl Spot {
    pub fn answer(&self, settings: &Settings) -> Answer {
        let restart = settings.checkpoint.restart_minutes;
        let extra =
            spot::extra_time(self.interval_minutes, restart, self.preemptions_per_day / 24.0).min(1e6);
        let saved = 1.0 - (1.0 - self.discount) * (1.0 + extra);
        let safe = self
            .capacity
            .zip(self.reserved_peak)
            .map(|(capacity, peak)| spot::safe_to_sell(capacity, peak, settings.spot.headroom));
        let figures = [
            Unit::Ratio.figure("extra_time", "Lost work adds", extra),
            Unit::Ratio.figure("saved_share", "Net saving", saved),
            Unit::Ratio.figure("break_even_discount", "Breaks even at a discount of", extra / (1.0 + extra)),
            monthly_saving(self.gpu_price.map(|price| price * self.gpus * HOURS_PER_MONTH * saved)),
        ];
        Answer {
            summary: format!(
                "After lost work, spot costs {} {}.",
                percent(saved.abs()),
                if saved < 0.0 { "more" } else { "less" }
            ),
            figures: figures
                .into_iter()
                .chain(safe.map(|safe| Unit::Count.figure("safe_to_sell", "GPUs safe to sell", safe)))
                .collect(),
            assumptions: vec![format!(
                "A restart takes {restart} min, and {} stays free above the reserved peak.",
                percent(settings.spot.headroom)
            )],
        }
    }
}
