//! From workloads or telemetry, and cards or a fleet, to a plan that has passed its check.

mod cards;
pub mod files;
mod fleet;
mod machines;
mod subjects;
pub mod whatif;

use std::path::PathBuf;
use std::time::Duration;

use gputhrift_levers::sharing::PREALLOCATION_FLAGS;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::plan::{Brief, FleetNode, Mode, Objective, Platform};
use gputhrift_model::settings::SharingSettings;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::plan::{Conditional, PlanReport};
use gputhrift_sharing::explain::{Baseline, Comparison, Explanation};
use gputhrift_sharing::history::{self, History, Replay};
use gputhrift_sharing::{Options, Solved, check, solve};
use gputhrift_sources::Progress;

use self::cards::Shop;
pub use self::subjects::Sketch;
use self::subjects::Subjects;
use crate::{Error, Inputs, Request};

/// What to plan, and on what.
#[derive(Clone, Default)]
pub struct PlanRequest {
    pub sketch: Option<Sketch>,
    pub throughput: Option<PathBuf>,
    pub gpu: Option<String>,
    pub fleet: Option<FleetSource>,
    pub gpus_per_node: Option<u32>,
    pub platform: Option<Platform>,
    pub profiles: Option<Vec<String>>,
    /// Each file, with the model that it is of if that is given.
    pub mig_listings: Vec<(Option<String>, PathBuf)>,
    pub modes: Option<Vec<Mode>>,
    pub headroom: Option<f64>,
    pub objective: Option<Objective>,
    pub time_limit: Option<Duration>,
    /// The cards that these workloads have today.
    pub today: Option<usize>,
    /// A server takes no more than this, since the time limit bounds only the search.
    pub most_replicas: Option<usize>,
}

#[derive(Clone)]
pub enum FleetSource {
    /// A fleet table, or a scheduler's saved listing.
    File(PathBuf),
    /// The nodes that the inputs list.
    Scheduler,
}

struct Planned {
    brief: Brief,
    solved: Solved,
    replay: Option<Replay>,
}

pub fn plan(
    inputs: &Inputs,
    request: &Request,
    asked: &PlanRequest,
    progress: &dyn Progress,
) -> Result<PlanReport, Error> {
    let mut shop = Shop::new(request, asked)?;
    let subjects = Subjects::read(inputs, request, asked, &mut shop, progress)?;
    let (mut empty, speeds) = fleet::read(inputs, request, asked, &subjects, &mut shop, progress)?;
    shop.set_speeds(&mut empty, &speeds, &subjects)?;
    let history = subjects.history(&mut shop, &empty, false)?;
    let replicas: usize = history.workloads.iter().map(|one| one.replicas as usize * one.gpus as usize).sum();
    if let Some(most) = asked.most_replicas.filter(|&most| replicas > most) {
        return Err(Error::BadInput(format!(
            "at most {most} replicas are planned here, and these are {replicas}; `gputhrift plan` takes more"
        )));
    }
    let defaults = Options::default();
    let options = Options { time_limit: asked.time_limit.unwrap_or(defaults.time_limit), ..defaults };
    let settle = |history: &History, options: Options| {
        let run = |empty: &Brief, options| match subjects.has_history() {
            true => {
                let sized = history::size(history, empty, &request.settings.sharing, options);
                Planned { brief: sized.brief, solved: sized.solved, replay: Some(sized.replay) }
            }
            false => {
                let brief = Brief { workloads: history.workloads.clone(), ..empty.clone() };
                Planned { solved: solve(&brief, options), brief, replay: None }
            }
        };
        let Some(size) = asked.gpus_per_node else { return run(&empty, options) };
        let unshared = run(
            &Brief { modes: vec![Mode::Whole, Mode::Mig], ..empty.clone() },
            Options { is_estimate: true, ..options },
        );
        let ample = fleet::ample(&empty, size, unshared.solved.plan.gpus.max(history.workloads.len()));
        run(&Brief { nodes: ample, ..empty.clone() }, options)
    };
    let planned = settle(&history, options);
    let today = today(asked, &subjects, &planned.brief, &shop);
    shop.warnings.extend(drawbacks(&planned, today.as_ref(), &request.settings.sharing));
    let Planned { mut brief, mut solved, replay } = planned;
    let mut explanation = Explanation::new(&brief, &solved.plan, today, options);
    if asked.gpus_per_node.is_some() {
        keep_used_nodes(&mut brief, &mut solved);
        explanation.migration = None;
    }
    if let Some(fault) = check(&brief, &solved.plan).first() {
        return Err(Error::Failure(format!(
            "the plan failed its check, which is a fault in gputhrift, so it is not shown: {fault}"
        )));
    }
    let monthly = |cost: Option<f64>| cost.map(|cost| cost * HOURS_PER_MONTH);
    let mut conditional = None;
    if !subjects.preallocating().is_empty() {
        let halved =
            settle(&subjects.history(&mut shop, &empty, true)?, Options { is_estimate: true, ..options })
                .solved;
        conditional = (halved.plan.gpus < solved.plan.gpus
            && halved.plan.unplaced.len() <= solved.plan.unplaced.len())
        .then(|| Conditional {
            workloads: subjects.preallocating(),
            gpus: halved.plan.gpus,
            monthly_cost: monthly(halved.cost),
            flags: PREALLOCATION_FLAGS.to_owned(),
        });
    }
    Ok(PlanReport {
        schema_version: SCHEMA_VERSION,
        currency: request.settings.currency.clone(),
        monthly_cost: monthly(solved.cost),
        monthly_cost_lower_bound: monthly(solved.cost_bound),
        indicative: shop.is_indicative,
        plan: solved.plan,
        explanation,
        replay,
        conditional,
        warnings: shop.into_warnings(),
        brief,
    })
}

/// What is stated, or else what the workloads held, or else the fleet.
fn today(asked: &PlanRequest, subjects: &Subjects, brief: &Brief, shop: &Shop) -> Option<Comparison> {
    let price_of = |node: &FleetNode| node.price.or_else(|| brief.card_type(&node.model)?.price);
    let (against, (gpus, hourly)) = match (asked.today, subjects.today(shop)) {
        (Some(gpus), _) => {
            let only = brief.card_types.first().filter(|_| brief.card_types.len() == 1);
            (Baseline::Today, (gpus, only.and_then(|card| Some(card.price? * gpus as f64))))
        }
        (None, Some(held)) => (Baseline::Today, held),
        (None, None) if asked.fleet.is_some() => {
            let hourly = brief.nodes.iter().map(|node| Some(price_of(node)? * node.cards.len() as f64)).sum();
            (Baseline::WholeFleet, (brief.nodes.iter().map(|node| node.cards.len()).sum(), hourly))
        }
        (None, None) => return None,
    };
    Some(Comparison { against, gpus, monthly_cost: hourly.map(|cost| cost * HOURS_PER_MONTH), unplaced: 0 })
}

/// What a reader of the headline must also know.
fn drawbacks(planned: &Planned, today: Option<&Comparison>, settings: &SharingSettings) -> Vec<Warning> {
    let Planned { solved, replay, .. } = planned;
    let costs_more = today
        .and_then(|today| today.monthly_cost)
        .zip(solved.cost)
        .is_some_and(|(today, cost)| cost * HOURS_PER_MONTH > today + 0.5);
    let drawbacks = [
        (
            solved.ran_out_of_time,
            Code::TimeLimit,
            "The time limit stopped the search, so another run may find another plan; raise --time-limit.",
        ),
        (
            costs_more && replay.is_some(),
            Code::Assumed,
            "The pool is sized for the peak and priced for all of the time, so it costs more than the hours held today.",
        ),
        (
            replay.as_ref().is_some_and(|replay| replay.worst_slowdown > settings.max_slowdown),
            Code::Assumed,
            "No pool was found that keeps every slowdown within sharing.max_slowdown; see the replay.",
        ),
    ];
    drawbacks.into_iter().filter(|one| one.0).map(|(_, code, message)| Warning::new(code, message)).collect()
}

/// Of nodes that were made up, only those in use stay, numbered from 1.
fn keep_used_nodes(brief: &mut Brief, solved: &mut Solved) {
    let mut kept: Vec<FleetNode> = Vec::new();
    let mut nodes = std::mem::take(&mut brief.nodes).into_iter();
    for gpus in solved.plan.layout.chunk_by_mut(|a, b| a.node == b.node) {
        let name = format!("node-{}", kept.len() + 1);
        kept.extend(
            nodes
                .find(|node| Some(&node.name) == gpus[0].node.as_ref())
                .map(|node| FleetNode { name: name.clone(), ..node }),
        );
        gpus.iter_mut().for_each(|gpu| gpu.node = Some(name.clone()));
    }
    brief.nodes = kept;
}
