//! Says what a plan does, why, and what it leaves unused.

mod choices;
mod migration;
mod shapes;

use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::plan::{Brief, Mode, Plan};
use schemars::JsonSchema;
use serde::Serialize;

pub use choices::{Choice, Isolation, NearMiss};
pub use migration::{Migration, Step, migration};
pub use shapes::{Shape, Usage};

use crate::solver::{Options, solve};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Explanation {
    /// The same workloads by simpler means.
    pub comparisons: Vec<Comparison>,
    pub usage: Usage,
    /// The distinct layouts, commonest first.
    pub shapes: Vec<Shape>,
    pub choices: Vec<Choice>,
    pub near_misses: Vec<NearMiss>,
    /// Null without a fleet.
    pub migration: Option<Migration>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Comparison {
    pub against: Baseline,
    pub gpus: usize,
    /// For 730 hours.
    pub monthly_cost: Option<f64>,
    /// How many replicas it cannot place; for rates, how many workloads it cannot serve in full.
    pub unplaced: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Baseline {
    /// From telemetry: the most cards held at once, and the cost of the hours held.
    Today,
    /// With the cards that these workloads do not use.
    WholeFleet,
    WholeGpus,
    OneProfilePerCard,
}

/// As [`Comparison::unplaced`] counts.
pub fn shortfall(brief: &Brief, plan: &Plan) -> usize {
    let workloads = brief.workloads_by_name();
    let seats = plan
        .layout
        .iter()
        .flat_map(|gpu| &gpu.workloads)
        .filter_map(|seat| workloads.get(seat.name.as_str()));
    let placed: f64 = seats.map(|workload| 1.0 / f64::from(workload.gpus)).sum();
    let wanted: usize = brief.workloads.iter().map(|workload| workload.replicas as usize).sum();
    if brief.throughput.is_empty() {
        wanted.saturating_sub(placed.round() as usize)
    } else {
        plan.unplaced.len()
    }
}

impl Explanation {
    /// The plan must have passed the checker.
    pub fn new(brief: &Brief, plan: &Plan, today: Option<Comparison>, options: Options) -> Self {
        let baseline = |against: Baseline| {
            let mut simpler = brief.clone();
            simpler
                .modes
                .retain(|&mode| mode == Mode::Whole || mode == Mode::Mig && against != Baseline::WholeGpus);
            // A rate on a whole card is known only from the profile that fills it.
            if against == Baseline::WholeGpus && !brief.throughput.is_empty() {
                simpler.modes.push(Mode::Mig);
                for card in &mut simpler.card_types {
                    card.profiles.retain(|profile| profile.compute_slices == card.compute_slices);
                }
            }
            let solved =
                solve(&simpler, Options { is_estimate: true, one_profile_per_card: true, ..options });
            let monthly_cost = solved.cost.map(|cost| cost * HOURS_PER_MONTH);
            Comparison {
                against,
                gpus: solved.plan.gpus,
                monthly_cost,
                unplaced: shortfall(&simpler, &solved.plan),
            }
        };
        let has_mig =
            brief.modes.contains(&Mode::Mig) && brief.card_types.iter().any(|card| !card.profiles.is_empty());
        let (whole, uniform) = rayon::join(
            || baseline(Baseline::WholeGpus),
            || has_mig.then(|| baseline(Baseline::OneProfilePerCard)),
        );
        let (shapes, usage) = shapes::describe(brief, plan);
        let (choices, near_misses) = choices::describe(brief, plan);
        Self {
            comparisons: today.into_iter().chain([whole]).chain(uniform).collect(),
            usage,
            shapes,
            choices,
            near_misses,
            migration: (!brief.nodes.is_empty()).then(|| migration(brief, plan)),
        }
    }
}
