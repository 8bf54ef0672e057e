//! How often runs are cut short, from accounting where it shows enough, and else from the settings.

use std::collections::BTreeMap;

use gputhrift_ledger::Allocation;
use gputhrift_model::patterns::glob_matches;
use gputhrift_model::roster::Outcome;
use gputhrift_model::time;
use gputhrift_model::words::{count, quantity};

use crate::failures::Job;
use crate::{LeverConfig, LeverContext};

/// Fewer events give no rate.
const FEWEST: f64 = 3.0;
/// A job's own rate can only shorten its interval, so fewer events are enough.
const FEWEST_OF_A_JOB: usize = 2;

#[derive(Clone, Copy, Default)]
pub struct Events {
    pub count: f64,
    pub hours: f64,
}

#[derive(Clone)]
pub struct InterruptionRate {
    pub per_hour: f64,
    /// How many times higher or lower it may be.
    pub doubt: f64,
    pub source: String,
}

pub struct Interruptions<'a> {
    /// Over node-hours.
    pub failures: Events,
    /// Over the hours of runs in spot classes.
    pub of_spot: Events,
    /// By QOS.
    preemptions: BTreeMap<&'a str, Events>,
    settings: &'a LeverConfig,
}

pub fn is_spot(settings: &LeverConfig, allocation: &Allocation) -> bool {
    let names = allocation.scheduler.iter().flat_map(|run| [&run.qos, &run.partition, &run.priority_class]);
    names.filter(|name| !name.is_empty()).any(|name| is_a_spot_class(settings, name))
}

pub fn is_a_spot_class(settings: &LeverConfig, name: &str) -> bool {
    settings.levers.spot.classes.iter().any(|pattern| glob_matches(pattern, &name.to_lowercase()))
}

impl Events {
    fn add(&mut self, has_happened: bool, hours: f64) {
        self.count += f64::from(has_happened);
        self.hours += hours;
    }

    fn rate(self, event: &str, unit: &str) -> Option<InterruptionRate> {
        (self.count >= FEWEST).then(|| self.rough_rate(event, unit))
    }

    fn rough_rate(self, event: &str, unit: &str) -> InterruptionRate {
        InterruptionRate {
            per_hour: self.count / self.hours,
            doubt: (2.0 / self.count.sqrt()).exp(),
            source: format!("{} in {} {unit}", count(self.count as usize, event), quantity(self.hours)),
        }
    }
}

impl InterruptionRate {
    /// From a job's own runs, which may fail far more often than the fleet's do.
    pub fn of_job(job: &Job) -> Option<Self> {
        let (events, hours) = job.interruptions();
        (events >= FEWEST_OF_A_JOB)
            .then(|| Events { count: events as f64, hours }.rough_rate("interruption", "hours of its own runs"))
    }
}

impl<'a> Interruptions<'a> {
    /// Of the whole ledger, whatever the filter.
    pub fn new(context: &LeverContext<'a>) -> Self {
        let (ledger, settings) = (context.view.ledger, context.config);
        let mut all =
            Self { failures: Events::default(), of_spot: Events::default(), preemptions: BTreeMap::new(), settings };
        for allocation in &ledger.allocations {
            let Some((run, time)) = allocation.scheduler.as_ref().zip(allocation.held.intersect(context.window)) else {
                continue;
            };
            let nodes = ledger.nodes_of(allocation.holdings.iter().copied()).count();
            let hours = time::hours(time.length());
            // Many jobs requeue themselves after a checkpoint, which loses nothing.
            let was_preempted = allocation.outcome == Outcome::Preempted && !run.was_requeued();
            all.failures.add(allocation.outcome == Outcome::NodeFailure, hours * nodes as f64);
            all.preemptions.entry(&run.qos).or_default().add(was_preempted, hours);
            if is_spot(settings, allocation) {
                all.of_spot.add(was_preempted, hours);
            }
        }
        all
    }

    pub fn of_a_node(&self) -> Option<InterruptionRate> {
        let stated = |hours: f64| InterruptionRate {
            per_hour: hours.recip(),
            doubt: 2.0,
            source: format!("a node's stated MTBF of {} h", quantity(hours)),
        };
        let stated = self.settings.levers.checkpoint.node_mtbf_hours.map(stated);
        self.failures.rate("node failure", "node-hours").or(stated)
    }

    pub fn on_spot(&self) -> Option<InterruptionRate> {
        let stated = |daily: f64| InterruptionRate {
            per_hour: daily / 24.0,
            doubt: 2.0,
            source: format!("the stated {daily} preemptions a day"),
        };
        let stated = self.settings.levers.spot.preemptions_per_day.map(stated);
        self.of_spot.rate("preemption", "hours of spot runs").or(stated)
    }

    /// λ = nodes / MTBF + preemptions.
    pub fn of(&self, allocation: &Allocation, nodes: u32) -> Option<InterruptionRate> {
        let by_qos = allocation
            .scheduler
            .as_ref()
            .and_then(|run| self.preemptions.get(run.qos.as_str())?.rate("preemption", "hours of its QOS"));
        let preemptions = by_qos.or(self.on_spot().filter(|_| is_spot(self.settings, allocation)));
        let failures =
            self.of_a_node().map(|rate| InterruptionRate { per_hour: rate.per_hour * f64::from(nodes), ..rate });
        failures.into_iter().chain(preemptions).reduce(|a, b| InterruptionRate {
            per_hour: a.per_hour + b.per_hour,
            doubt: a.doubt.max(b.doubt),
            source: format!("{} and {}", a.source, b.source),
        })
    }
}
