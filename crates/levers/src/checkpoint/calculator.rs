//! `gputhrift whatif checkpoint`.

use gputhrift_model::figure::Unit;
use gputhrift_model::site::SiteData;
use gputhrift_model::time::{MINUTE, Millis};
use gputhrift_model::words::{duration, percent};

use super::interval::Checkpointing;
use crate::LeverConfig;
use crate::whatif::{
    AMOUNT, Answer, Calculate, CalculatorError, FieldRule, GPU_PRICE, GPUS, MINUTES, NODE_GPUS, POSITIVE, freed,
    inputs, refuse_if,
};

inputs! {
    pub struct Inputs {
        /// Minutes for which the job stops to write one checkpoint
        write_minutes: f64 = FieldRule::number(0.001, 1_440.0),
        /// Preemptions a day, or all interruptions a day if no MTBF is given
        interruptions_per_day: f64 = AMOUNT.or("0"),
        /// The number of nodes that the job runs on
        nodes: f64 = AMOUNT.or("1"),
        /// The mean time between the failures of one node (MTBF), in hours
        node_mtbf_hours: Option<f64> = POSITIVE,
        /// Minutes between checkpoints today
        interval_minutes: Option<f64> = POSITIVE,
        /// Minutes from an interruption until the job works again [default: from the settings]
        restart_minutes: Option<f64> = MINUTES,
        /// The size of one checkpoint, in GiB
        size_gib: Option<f64> = AMOUNT.labeled("Size (GiB)"),
        /// The number of GPUs
        gpus: f64 = GPUS,
        /// The GPUs of one rented node, to divide the value into cash and capacity (1 if GPUs are billed singly)
        gpus_per_node: Option<u32> = NODE_GPUS,
        /// The price of one GPU-hour [default: the price in the settings]
        gpu_price: Option<f64> = GPU_PRICE,
    }
}

impl Calculate for Inputs {
    fn answer(&self, config: &LeverConfig, _: &SiteData) -> Result<Answer, CalculatorError> {
        let daily = self.interruptions_per_day + self.node_mtbf_hours.map_or(0.0, |hours| self.nodes * 24.0 / hours);
        if daily == 0.0 {
            return Err(CalculatorError::no_answer("give --interruptions-per-day, or --nodes and --node-mtbf-hours"));
        }
        refuse_if(
            daily < 1.0 / 3_650.0,
            "this job is interrupted less than once in ten years. Check --interruptions-per-day and --node-mtbf-hours",
        )?;
        let job = Checkpointing {
            write: self.write_minutes,
            restart: self.restart_minutes.unwrap_or(config.levers.checkpoint.restart_minutes),
            rate: daily / 1_440.0,
        };
        let best = job.best();
        if job.waste(best) > 0.9 {
            return Err(CalculatorError::no_answer(format!(
                "even at its best interval this job loses {} of its time; it needs faster writes or fewer \
                 interruptions",
                percent(job.waste(best))
            )));
        }
        refuse_if(
            self.interval_minutes.is_some_and(|today| job.waste(today) > 0.99),
            "with this --interval-minutes the job would almost never finish, so there is nothing to compare with",
        )?;
        let mut figures = vec![
            Unit::Count.figure("interruptions_per_day", "Interruptions a day", daily),
            Unit::Minutes.figure("best_interval_minutes", "Best interval", best),
            Unit::Ratio.figure("waste", "Time lost at the best interval", job.waste(best)),
        ];
        if job.needs_correction() {
            let first_order = job.first_order_best();
            figures.push(Unit::Minutes.figure(
                "first_order_minutes",
                "Interval without Daly's correction",
                first_order,
            ));
        }
        if let Some(gib) = self.size_gib {
            figures.push(Unit::Gibibytes.figure("gib_per_second", "Written a second", gib / 60.0 / job.write));
        }
        if let Some(today) = self.interval_minutes {
            figures.push(Unit::Ratio.figure("waste_today", "Time lost today", job.waste(today)));
            figures.extend(freed(self.gpus * job.gain(today, best).max(0.0), self.gpu_price));
        }
        let longest = config.levers.checkpoint.longest_interval_minutes;
        let [by_formula, at_most] = [best, longest].map(|minutes| duration((minutes * MINUTE as f64) as Millis));
        let answer = Answer {
            summary: if best > longest {
                format!(
                    "The formula gives a checkpoint every {by_formula}. A report advises no more than {at_most} \
                     (`longest_interval_minutes`), because a job also fails for reasons that this rate leaves out."
                )
            } else {
                format!("Checkpoint every {by_formula}.")
            },
            figures,
            assumptions: vec![format!(
                "Interruptions come at random, and a restart takes {} min. The lost time is about C/T + λ(T/2 + \
                 R), for write time C, interval T, interruption rate λ and restart time R. It is lowest at T = \
                 √(2C/λ).",
                job.restart
            )],
        };
        Ok(answer.with_cash(self.gpus, self.gpus_per_node))
    }
}
