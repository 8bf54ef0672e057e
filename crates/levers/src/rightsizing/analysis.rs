//! Tries each workload on the other GPU models of its cluster.

use gputhrift_model::calibration::Prediction;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::patterns::model_matches;
use gputhrift_model::plan::Class;
use gputhrift_model::signal::Signal;
use gputhrift_model::site::Precision;
use gputhrift_model::time;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{percent, quantity};
use gputhrift_sharing::history::peak;

use super::fix::ModelMove;
use super::profile::{PREDICTED_SPEED, WorkProfile, memory_gib};
use super::supply::{ModelSupply, supplies};
use crate::fix::Schedulers;
use crate::{ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy, Role, Workload};

const OVERSIZED: Pattern = Pattern {
    name: "oversized-card",
    label: "oversized GPU",
    action: Some(ActionTemplate {
        title: "Move {} to a cheaper GPU model",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Medium,
    }),
};

fn role(workload: &Workload) -> Role {
    workload.settings.role.unwrap_or(match workload.settings.class {
        Some(Class::Serving | Class::Interactive) => Role::LatencyInference,
        Some(Class::Batch) => Role::ThroughputInference,
        _ if workload.nodes() > 1 || workload.gpus() >= 8 => Role::LargeTraining,
        _ => Role::FineTuning,
    })
}

struct Move<'a> {
    to: (&'a str, &'a str),
    rate: f64,
    slowdown: f64,
    /// How many times more hours it holds: at worst, expected, and at best.
    stretch: [f64; 3],
    is_measured: bool,
}

fn trial<'a>(
    context: &LeverContext,
    workload: &Workload,
    profile: WorkProfile,
    to: (&'a str, &'a str),
    supply: &ModelSupply,
) -> Option<Move<'a>> {
    let from = workload.card.model.as_deref()?;
    let model = supply.card.model.as_deref()?;
    let limits = &context.config.levers.rightsizing;
    let memory = workload.memory_gib()? * (1.0 + context.config.sharing.headroom);
    let needs_nvlink = workload.gpus() > 1 && from.has_nvlink();
    let fits = memory <= memory_gib(model)?
        && (!needs_nvlink || model.has_nvlink())
        && (workload.settings.precision != Some(Precision::Fp8) || model.fp8);
    let measured = workload
        .settings
        .slowdown
        .iter()
        .find(|(name, _)| model_matches(name, &supply.card.card, Some(model)))
        .map(|(_, &factor)| factor);
    // Data sheets do not say whether a program runs on another maker's GPU at all.
    if measured.is_none() && workload.card.vendor() != supply.card.vendor() {
        return None;
    }
    let slowdown = measured.map(Prediction::exactly).or(profile.slowdown(from, model))?;
    let slowdowns = [slowdown.high, slowdown.expected, slowdown.low];
    let waits_for_others = role(workload) == Role::LatencyInference && !workload.is(Class::Interactive);
    let stretch = slowdowns.map(|slowdown| {
        if waits_for_others {
            (profile.activity * slowdown / limits.busiest_server.max(profile.activity)).max(1.0).ceil()
        } else if measured.is_some() {
            slowdown
        } else {
            profile.stretch(slowdown)
        }
    });
    let (felt, most) = match role(workload) {
        Role::LargeTraining => (stretch[1], limits.large_training),
        Role::FineTuning => (stretch[1], limits.fine_tuning),
        Role::LatencyInference => (slowdowns[1], limits.latency_inference),
        Role::ThroughputInference => (stretch[1], limits.throughput_inference),
    };
    // Renting more would turn paid-for capacity into new spending.
    let has_room = supply.is_rented && workload.kind == SavingKind::Cash
        || supply.moved + workload.used().hours() * stretch[1] <= supply.usable_hours;
    let rate = supply.rate_for(context, workload)?;
    (fits && felt <= most && has_room && rate < workload.rate()?).then_some(Move {
        to,
        rate,
        slowdown: felt,
        stretch,
        is_measured: measured.is_some(),
    })
}

pub fn analyze(context: &LeverContext) -> Analysis {
    let mut supplies = supplies(context);
    if supplies.is_empty() {
        return Analysis::needing("GPU models that are in the catalog and have a price");
    }
    let mut analysis = Analysis { had_enough_data: supplies.len() == 1, ..Analysis::default() };
    let mut unknown = Vec::new();
    let mut workloads: Vec<_> = context
        .each()
        .filter(|(_, workload)| supplies.len() > 1 && workload.has_whole_gpus && workload.used().hours() >= 4.0)
        .collect();
    workloads.sort_by_key(|(_, workload)| std::cmp::Reverse(workload.used().money));
    for (number, workload) in workloads {
        let signals = [
            workload.activity(),
            workload.mean(Signal::Tensor),
            workload.mean(Signal::Dram),
            workload.memory_gib(),
            workload.rate(),
        ];
        let [Some(activity), Some(tensor), Some(dram), Some(_), Some(rate)] = signals else {
            unknown.push(&*workload.name);
            continue;
        };
        analysis.had_enough_data = true;
        // Work without tensor cores may be FP64, whose speed the catalog does not give.
        if tensor < 0.05 * activity && workload.settings.slowdown.is_empty() || activity == 0.0 {
            continue;
        }
        let profile = WorkProfile { activity, tensor, dram };
        let home = (workload.allocation.cluster.as_str(), workload.model());
        let others = supplies.iter().filter(|&(&key, _)| key.0 == home.0 && key != home);
        let cost = |one: &Move| one.rate * one.stretch[1];
        let best = others
            .filter_map(|(&key, supply)| trial(context, workload, profile, key, supply))
            .min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let Some(best) = best.filter(|best| cost(best) <= (1.0 - context.config.levers.rightsizing.min_gain) * rate)
        else {
            continue;
        };
        analysis.proposals.push(proposal(context, number, profile, &best, &supplies[&best.to]));
        for (key, hours) in [(home, -1.0), (best.to, best.stretch[1])] {
            supplies.entry(key).and_modify(|supply| supply.moved += hours * workload.used().hours());
        }
    }
    analysis.need_for("tensor and DRAM activity, memory use and a price", &unknown);
    for ((cluster, model), supply) in
        supplies.iter().filter(|(_, supply)| supply.moved != 0.0 && context.has_whole_gpus())
    {
        let name = if cluster.is_empty() { (*model).to_owned() } else { format!("{cluster}/{model}") };
        let in_use = |more: f64| {
            ((supply.all.hours() - supply.free_hours + more) / time::hours(context.month.length) * 10.0).round() / 10.0
        };
        let figures = [
            Unit::Count.figure("gpus", "GPUs", peak(supply.present.iter().map(|&time| (time, 1.0))).0),
            Unit::Count.figure("gpus_held_today", "Held today", in_use(0.0)),
            Unit::Count.figure("gpus_held_after", "Held after the moves", in_use(supply.moved)),
        ];
        analysis.figures.extend(figures.map(|figure| figure.of(&name)));
    }
    analysis
}

fn proposal(
    context: &LeverContext,
    number: usize,
    profile: WorkProfile,
    best: &Move,
    supply: &ModelSupply,
) -> Proposal {
    let (workload, model) = (&context.workloads[number], best.to.1);
    let rate = workload.rate().unwrap_or_default();
    let [low, expected, high] = best.stretch.map(|stretch| 1.0 - stretch * best.rate / rate);
    let partitions: Vec<String> = supply.partitions.iter().cloned().collect();
    let mut assumptions = vec![if best.is_measured {
        "The slowdown is your own measurement.".to_owned()
    } else {
        format!("{PREDICTED_SPEED} Give your own measurement with `slowdown` in [[workload]].")
    }];
    if !supply.is_rented {
        let usable = percent(context.config.levers.rightsizing.usable_free_share);
        assumptions.push(format!("{usable} of the free hours of the other GPUs can take new work."));
    }
    if supply.all.indicative > GpuTime::ZERO {
        assumptions.push("The other GPU's rate is an indicative list price.".to_owned());
    }
    let fix = match partitions.first() {
        Some(partition) => format!("Run the workload on {model}, in the partition {partition}."),
        None => format!("Run the workload on {model}."),
    };
    let placement = ModelMove {
        model: supply.card.card.model.clone(),
        vendor: supply.card.vendor(),
        nodes: supply.nodes.iter().cloned().collect(),
        partitions,
        schedulers: Schedulers::of(context, &[number]),
    };
    Proposal {
        title: Some(format!("Move {} from {} to {model}", workload.display_name(), workload.model())),
        evidence: vec![
            format!(
                "On {} the workload needs {} GiB, and is limited by {}: tensor activity is {}, and DRAM \
                 activity is {}.",
                workload.model(),
                quantity(workload.memory_gib().unwrap_or_default()),
                if profile.is_compute_bound() { "compute" } else { "memory bandwidth" },
                percent(profile.tensor),
                percent(profile.dram)
            ),
            format!(
                "On {model} the same work would take {:.2} times as long, and cost {} as much.",
                best.slowdown,
                percent(1.0 - expected)
            ),
        ],
        formula: format!(
            "{} GPU-hours × ({rate:.2} − {:.2} × {:.2}) {}.",
            quantity(workload.used().hours()),
            best.rate,
            best.stretch[1],
            context.scaling()
        ),
        assumptions,
        risk: "The workload runs slower there, and may wait longer for a GPU. Try one run first.".to_owned(),
        fix,
        remedy: Remedy::Rightsizing(Box::new(placement)),
        ..Proposal::cheapening(context, &OVERSIZED, &[number], Estimate::new(low, expected, high))
    }
}
