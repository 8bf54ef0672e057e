//! The planner. `candidate` has the outline of the search.

mod bins;
mod candidate;
mod covers;
mod demand;
mod dive;
mod draft;
mod greedy;
mod lp;
mod nodes;
mod preferences;
mod prices;
mod program;
mod supply;
mod throughput;

use std::collections::HashMap;
use std::time::Duration;

use gputhrift_model::plan::{Brief, Objective, Plan, PlannedGpu, Unplaced};
use gputhrift_model::words::count;

use self::candidate::{Candidate, SLACK, rounded_up};
use self::demand::{Demand, PENALTY};
use self::lp::Budget;
use self::supply::Supply;

/// The work that one search may do for each second of the time limit.
const WORK_PER_SECOND: f64 = 2e5;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub time_limit: Duration,
    /// Only the cost matters, and not the preferences among plans of that cost.
    pub is_estimate: bool,
    pub one_profile_per_card: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { time_limit: Duration::from_secs(10), is_estimate: false, one_profile_per_card: false }
    }
}

#[derive(Clone, Debug)]
pub struct Solved {
    pub plan: Plan,
    /// Of the plan's cards for an hour; `None` if one has no price.
    pub cost: Option<f64>,
    /// No plan that places as much costs less.
    pub cost_bound: Option<f64>,
    /// The clock stopped the search, so another run may end elsewhere.
    pub ran_out_of_time: bool,
}

pub fn solve(brief: &Brief, options: Options) -> Solved {
    let work =
        WORK_PER_SECOND * options.time_limit.as_secs_f64() * if options.is_estimate { 0.2 } else { 1.0 };
    let budget = Budget::new(options.time_limit, work);
    let supply = Supply::new(brief, brief.objective, options.one_profile_per_card);
    let (demand, bound_by_rates) = if brief.throughput.is_empty() {
        (Demand::new(&supply), None)
    } else {
        let unlimited =
            Brief { nodes: Vec::new(), card_types: brief.card_types[..1].to_vec(), ..brief.clone() };
        let (demand, bound) = throughput::choose(
            &Supply::new(&unlimited, Objective::Cards, options.one_profile_per_card),
            &budget,
        );
        (demand, Some(bound))
    };
    let (mut best, bound) = Candidate::best(&supply, &demand, &budget);
    if !options.is_estimate {
        best = best.refined(&supply, &demand, &budget);
    }
    let layout = nodes::assign(draft::draft(&best.program, &best.values, &supply, &demand), &supply);
    let (unplaced, gpus_left_out) = unplaced(&layout, brief, &demand);
    let cost = hourly_cost(brief, &layout);
    let prices = brief.nodes.iter().map(|node| (&node.model, node.price));
    let prices = prices.map(|(model, price)| price.or_else(|| brief.card_type(model)?.price));
    let listed: Option<Vec<f64>> = if brief.nodes.is_empty() {
        brief.card_types.iter().map(|card| card.price).collect()
    } else {
        prices.collect()
    };
    let cheapest = listed.and_then(|prices| prices.into_iter().reduce(f64::min));

    let less_penalties = |bound: f64| (bound - PENALTY * gpus_left_out).max(0.0);
    let card_bound = match (bound_by_rates, supply.dearest) {
        (Some(_), _) if gpus_left_out > 0.0 => 0.0,
        (Some(bound), _) => bound,
        (None, None) => less_penalties(bound),
        (None, Some(_)) if options.is_estimate => less_penalties(bound),
        (None, Some(_)) => {
            let by_count = Supply::new(brief, Objective::Cards, options.one_profile_per_card);
            less_penalties(candidate::propose(&by_count, &demand, &budget).2.max(bound))
        }
    };
    let lower_bound = (rounded_up(card_bound).max(0.0) as usize).min(layout.len());
    let cost_bound = match supply.dearest.filter(|_| bound_by_rates.is_none()) {
        Some(dearest) => Some(less_penalties(bound) * dearest),
        None => cheapest.map(|price| price * lower_bound as f64),
    };
    let reaches = |bound: f64, cost: f64| cost <= bound + SLACK * (1.0 + cost);
    let optimal = match supply.dearest {
        Some(_) => cost_bound.zip(cost).is_some_and(|(bound, cost)| reaches(bound, cost)),
        None => lower_bound == layout.len(),
    } && (gpus_left_out == 0.0
        || reaches(
            bound,
            PENALTY * gpus_left_out
                + supply.dearest.zip(cost).map_or(layout.len() as f64, |(dearest, cost)| cost / dearest),
        ));
    Solved {
        plan: Plan { gpus: layout.len(), lower_bound, optimal, unplaced, layout },
        cost,
        cost_bound: cost_bound.zip(cost).map(|(bound, cost)| bound.min(cost)),
        ran_out_of_time: budget.ran_out.get(),
    }
}

/// `None` if a card has no price.
pub fn hourly_cost(brief: &Brief, layout: &[PlannedGpu]) -> Option<f64> {
    let nodes: HashMap<&str, Option<f64>> =
        brief.nodes.iter().map(|node| (node.name.as_str(), node.price)).collect();
    let price = |gpu: &PlannedGpu| {
        gpu.node.as_deref().and_then(|node| *nodes.get(node)?).or_else(|| brief.card_type(&gpu.model)?.price)
    };
    layout.iter().map(price).try_fold(0.0, |sum, price| Some(sum + price?))
}

/// Also returns how many GPUs' worth of replicas were left out for want of room.
fn unplaced(layout: &[PlannedGpu], brief: &Brief, demand: &Demand) -> (Vec<Unplaced>, f64) {
    let mut seats: HashMap<&str, u32> = HashMap::new();
    layout.iter().flat_map(|gpu| &gpu.workloads).for_each(|seat| *seats.entry(&seat.name).or_default() += 1);
    let mut wanted = vec![0; brief.workloads.len()];
    demand
        .items
        .iter()
        .flat_map(|item| &item.workloads)
        .for_each(|&(workload, count)| wanted[workload] += count);
    let (mut reasons, mut left_out) = (demand.misfits.clone(), 0.0);
    for (index, (workload, wanted)) in brief.workloads.iter().zip(wanted).enumerate() {
        let missing = wanted - seats.get(workload.name.as_str()).unwrap_or(&0) / workload.gpus;
        left_out += f64::from(missing) * f64::from(workload.gpus);
        let noun = if workload.target.is_some() { "instance" } else { "replica" };
        let which = if wanted == 1 {
            "it".to_owned()
        } else {
            format!("{missing} of its {}", count(wanted as usize, noun))
        };
        let together =
            if workload.gpus > 1 { format!(", with {} GPUs together", workload.gpus) } else { String::new() };
        reasons.extend(
            (missing > 0).then(|| (index, format!("the fleet has no room left for {which}{together}"))),
        );
    }
    reasons.sort();
    let named = reasons
        .into_iter()
        .map(|(index, reason)| Unplaced { name: brief.workloads[index].name.clone(), reason });
    (named.collect(), left_out)
}
