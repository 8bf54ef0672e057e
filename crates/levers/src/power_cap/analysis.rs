//! Finds the best cap for each group of workloads.

use std::collections::BTreeSet;

use gputhrift_model::catalog::Vendor;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::patterns::model_matches;
use gputhrift_model::plan::Class;
use gputhrift_model::words::{percent, quantity, some_of};

use super::curve::Curve;
use super::draws::{CapEffect, Draws, STEP_W};
use super::fix::PowerCap;
use crate::{
    ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy, SavingSource, WorkChange,
    Workload,
};

const ABOVE_THE_KNEE: Pattern = Pattern {
    name: "above-the-knee",
    label: "uncapped power",
    action: Some(ActionTemplate {
        title: "Cap the GPU power of {}",
        noun: "workload group",
        owner: ActionOwner::Platform,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

/// The workload pattern and the model of the site's measured curve for this workload.
fn measurement<'a>(context: &LeverContext<'a>, workload: &Workload) -> Option<(&'a str, &'a str)> {
    let on_its_model =
        |model: &str| model.is_empty() || model_matches(model, &workload.card.card, workload.card.model.as_deref());
    let own = context
        .site
        .power_curves
        .iter()
        .find(|point| workload.matches_name(&point.workload) && on_its_model(&point.model))?;
    Some((&own.workload, &own.model))
}

pub fn analyze(context: &LeverContext) -> Analysis {
    let owned = |workload: &&Workload| context.ownership_of(workload).is_some() && workload.has_whole_gpus;
    if !context.workloads.iter().any(|workload| owned(&workload)) {
        return context.without_owned_gpus();
    }
    // Ranks wait for the slowest of them, and a cap slows each GPU differently.
    let is_safe =
        |workload: &Workload| workload.gpus() == 1 && (workload.is(Class::Serving) || workload.is(Class::Batch));
    let unknown = context.workloads.iter().filter(owned).filter(|workload| {
        workload.has_worked()
            && !is_safe(workload)
            && !workload.is(Class::Interactive)
            && measurement(context, workload).is_none()
    });
    let mut analysis = Analysis::default();
    analysis.need_for(
        "a measured power curve, since training is never capped on a guess",
        &unknown.map(|workload| &*workload.name).collect::<Vec<_>>(),
    );
    let key = |workload| {
        let curve = measurement(context, workload);
        (owned(&workload) && (curve.is_some() || is_safe(workload)))
            .then(|| (workload.cluster(), workload.model(), curve))
    };
    for ((.., measured), workloads) in context.grouped(key) {
        let points: Vec<_> = context
            .site
            .power_curves
            .iter()
            .filter(|point| Some((point.workload.as_str(), point.model.as_str())) == measured)
            .collect();
        let Some(curve) = measured.map_or(Some(Curve::Usual), |_| Curve::measured(&points)) else {
            analysis.had_enough_data = true;
            continue;
        };
        let peak_hours = peak_hours(context);
        let is_peak = |position: usize| {
            peak_hours.is_some_and(|(from, to)| (from..to).contains(&((context.hours[position].of_week % 24) as u8)))
        };
        let always = Draws::of(context, &workloads, &|_| true);
        if always.is_empty() {
            analysis.need_for("power readings and a power limit", &[&context.workloads[workloads[0]].name]);
            continue;
        }
        analysis.had_enough_data = true;
        let tries = [
            proposal(context, &workloads, &always, &curve, None),
            peak_hours.and_then(|_| {
                proposal(context, &workloads, &Draws::of(context, &workloads, &is_peak), &curve, peak_hours)
            }),
        ];
        analysis.proposals.extend(Proposal::largest(tries.into_iter().flatten()));
    }
    analysis
}

/// From the first hour of the day at which power costs more than its mean, to the last.
fn peak_hours(context: &LeverContext) -> Option<(u8, u8)> {
    let week = context.site.tariff.as_ref()?;
    let mean = |hour: usize| week.iter().skip(hour).step_by(24).sum::<f64>() / 7.0;
    let expensive: Vec<u8> =
        (0..24).filter(|&hour| mean(hour.into()) > week.iter().sum::<f64>() / 168.0 + 1e-9).collect();
    Some((*expensive.first()?, expensive.last()? + 1)).filter(|&(from, to)| to - from < 24)
}

/// The nodes that only these workloads ran on, and those that other work also ran on.
fn nodes(context: &LeverContext, workloads: &[usize]) -> (BTreeSet<String>, BTreeSet<String>) {
    let all = || context.select(workloads);
    let own: BTreeSet<usize> = all().flat_map(|workload| &workload.runs).map(|run| run.number).collect();
    let cards = context.view.ledger.cards.iter();
    let of_others: BTreeSet<&String> = cards
        .filter(|record| record.holdings.iter().any(|holding| !own.contains(&holding.allocation)))
        .map(|record| &record.card.node)
        .collect();
    all().flat_map(|workload| workload.node_names(context.view)).partition(|node| !of_others.contains(node))
}

fn proposal(
    context: &LeverContext,
    workloads: &[usize],
    draws: &Draws,
    curve: &Curve,
    hours: Option<(u8, u8)>,
) -> Option<Proposal> {
    let first = &context.workloads[workloads[0]];
    let model = first.card.model.as_deref()?;
    let capital = context.ownership_of(first)?.rate_at(0.0).amount();
    let (lowest, limit) = (model.min_power_limit_w?, model.power_limit_w?);
    let net = |effect: CapEffect| effect.energy_saved - effect.extra_hours * capital;
    let caps = ((lowest / STEP_W).ceil() as u32..(limit.min(draws.highest_w()) / STEP_W) as u32)
        .map(|step| f64::from(step) * STEP_W);
    let bearable = |(_, effect): &(f64, CapEffect)| {
        effect.extra_hours <= (context.config.levers.power_cap.max_slowdown - 1.0) * effect.capped_hours
    };
    let (cap, effect) = caps
        .filter_map(|cap| Some((cap, draws.under(cap, curve, 1.0)?)))
        .filter(bearable)
        .max_by(|a, b| net(a.1).total_cmp(&net(b.1)))?;
    if effect.energy_bill <= 0.0 || net(effect) <= context.config.levers.power_cap.min_gain * effect.energy_bill {
        return None;
    }
    let is_measured = matches!(curve, Curve::Measured(..));
    let doubt = if is_measured { 1.5 } else { 2.0 };
    let [low, high] = [doubt, 1.0 / doubt].map(|doubt| draws.under(cap, curve, doubt).map_or(0.0, net));
    let (nodes, shared) = nodes(context, workloads);
    let first_step = (!shared.is_empty())
        .then(|| format!("First give this work nodes of its own, because other work ran on {}. ", some_of(&shared)));
    let when = hours.map(|(from, to)| format!(" from {from:02}:00 to {to:02}:00")).unwrap_or_default();
    // The command and the script use nvidia-smi.
    let is_nvidia = first.card.vendor() == Vendor::Nvidia;
    let remedy = PowerCap {
        cluster: first.allocation.cluster.clone(),
        watts: cap as u32,
        default_watts: limit as u32,
        nodes: nodes.into_iter().collect(),
        hours,
    };
    Some(Proposal {
        kind: SavingKind::Cash,
        change: WorkChange::None,
        source: SavingSource::Energy { saved_share: effect.energy_saved / effect.energy_bill },
        money: Estimate::new(if shared.is_empty() { low } else { 0.0 }, net(effect), high)
            .map(|money| context.monthly(money)),
        evidence: vec![format!(
            "This work drew more than {cap} W for {} GPU-hours{when}. With a cap at that level, it uses {} less \
             energy, and those hours take {} longer.",
            quantity(effect.capped_hours),
            percent(effect.energy_saved / effect.energy_bill),
            percent(effect.extra_hours / effect.capped_hours)
        )],
        formula: format!(
            "({} of energy at the PUE and tariff − {} more GPU-hours × {capital:.2} of capital) {}.",
            context.money(effect.energy_saved),
            quantity(effect.extra_hours),
            context.scaling()
        ),
        assumptions: vec![format!(
            "{} The low and high estimates make the loss of speed {doubt} times larger and smaller.",
            if is_measured {
                "The speed under a cap is your own measurement."
            } else {
                "Rule of thumb: speed under a cap follows published curves of older GPUs."
            }
        )],
        risk: "A cap slows whatever runs on the GPU, so keep other work off these nodes.".to_owned(),
        fix: format!("{}Cap its GPUs at {cap} W{when}.", first_step.unwrap_or_default()),
        command: (is_nvidia && hours.is_none() && shared.is_empty()).then(|| format!("nvidia-smi -pl {cap}")),
        remedy: if is_nvidia { Remedy::PowerCap(Box::new(remedy)) } else { Remedy::Advice },
        ..Proposal::freeing(context, &ABOVE_THE_KNEE, workloads, Estimate::ZERO)
    })
}
