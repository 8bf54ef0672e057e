//! Prices the work that tolerates preemption on spot capacity.

use std::collections::BTreeMap;

use gputhrift_billing::{Payment, View};
use gputhrift_ledger::{Holding, HoldingId};
use gputhrift_model::finding::Estimate;
use gputhrift_model::plan::Class;
use gputhrift_model::roster::{CapacityType, Outcome};
use gputhrift_model::time::MINUTE;
use gputhrift_model::words::{count, percent, quantity, some_of};

use super::fix::Preemptible;
use super::selling;
use crate::checkpoint::{Checkpointing, Interruptions, is_spot, rhythm};
use crate::proposal::MIN_SAVED_SHARE;
use crate::{ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy, Workload};

const PREEMPTIBLE: Pattern = Pattern {
    name: "preemptible",
    label: "could use spot",
    action: Some(ActionTemplate {
        title: "Run {} on spot capacity",
        noun: "workload group",
        owner: ActionOwner::Tenant,
        effort: Level::Medium,
        risk: Level::Medium,
    }),
};

const TOLERANT_WORDS: [&str; 4] = ["sweep", "hpo", "eval", "evaluation"];

/// Why a workload is believed to tolerate preemption.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tolerance {
    Known,
    GuessedFromName,
}

fn tolerance(workload: &Workload) -> Option<Tolerance> {
    let job = workload.allocation.scheduler.as_ref();
    let is_an_array =
        workload.allocation.owner.kind.properties().has_job_arrays && job.is_some_and(|job| !job.controller.is_empty());
    let names = [workload.allocation.owner.workload.as_str(), job.map_or("", |job| &job.name)];
    let is_named_so = names
        .iter()
        .flat_map(|name| name.split(|letter: char| !letter.is_ascii_alphabetic()))
        .any(|word| TOLERANT_WORDS.contains(&word));
    let is_known = workload.settings.preemptible.or((workload.is(Class::Batch) || is_an_array).then_some(true));
    (workload.is_a_job() && workload.settings.deadline != Some(true) && is_known.unwrap_or(is_named_so))
        .then_some(if is_known.is_some() { Tolerance::Known } else { Tolerance::GuessedFromName })
}

/// How much more time the same work takes, when it can go on from every `interval` minutes.
pub fn extra_time(interval: f64, restart: f64, preemptions_per_hour: f64) -> f64 {
    let kept = 1.0 - Checkpointing { write: 0.0, restart, rate: preemptions_per_hour / 60.0 }.waste(interval);
    kept.recip() - 1.0
}

/// In minutes: its checkpoint interval, or its longest run if that is short. `None` if a preemption would lose too
/// much.
fn most_lost(context: &LeverContext, workload: &Workload) -> Option<f64> {
    let longest = workload.runs.iter().map(|run| run.allocation.held.length()).max()? as f64 / MINUTE as f64;
    let short = Some(longest).filter(|&longest| longest <= context.config.levers.spot.short_run_minutes);
    short.or(workload.settings.checkpoint_minutes).or_else(|| rhythm(workload).map(|rhythm| rhythm.interval))
}

/// Work that is already on spot capacity gains nothing. On GPUs that are paid for either way, a cheaper class lowers
/// only what the tenant is charged, which is lost revenue.
fn can_gain(context: &LeverContext, workload: &Workload, has_spot_nodes: bool) -> bool {
    let view = context.view;
    let is_on_a_spot_node = |(id, holding): (HoldingId, &Holding)| {
        let card = &view.ledger.cards[id.card].card;
        view.ledger.nodes.of(&card.cluster, &card.node).any(|state| {
            state.node.capacity_type == Some(CapacityType::Spot) && state.time.intersect(holding.held).is_some()
        })
    };
    let is_on_spot = workload.runs.iter().any(|run| is_spot(context.config, run.allocation))
        || has_spot_nodes && workload.holdings().any(is_on_a_spot_node);
    !is_on_spot && workload.charges().all(|charge| matches!(charge.payment, Payment::OnDemand | Payment::Committed))
}

/// Spot work is requeued, so a job that fails by itself would only fail more often.
fn mostly_fails(workload: &Workload) -> bool {
    let failed =
        workload.runs.iter().filter(|run| matches!(run.allocation.outcome, Outcome::Failed | Outcome::OutOfMemory));
    2 * failed.count() > workload.runs.len()
}

/// The discount that the fleet's own spot GPUs of each model get. A model is left out if they have no price of their
/// own.
fn discounts_seen<'a>(view: &View<'a>) -> BTreeMap<&'a str, f64> {
    // The sum and the number of the hourly rates, on spot and on demand.
    let mut rates: BTreeMap<&str, [(f64, f64); 2]> = BTreeMap::new();
    for (card, record) in view.ledger.cards.iter().enumerate().filter(|(_, record)| record.is_gpu()) {
        let [spot, on_demand] = rates.entry(record.model_name()).or_default();
        for charge in view.hourly_charges(card) {
            let (sum, number) = match (charge.payment, charge.own_rate) {
                (Payment::Spot, _) => &mut *spot,
                (Payment::OnDemand | Payment::Committed, Some(_)) => &mut *on_demand,
                _ => continue,
            };
            *sum += charge.own_rate.unwrap_or(charge.rate).amount();
            *number += 1.0;
        }
    }
    let discount = |[spot, on_demand]: [(f64, f64); 2]| 1.0 - (spot.0 / spot.1) / (on_demand.0 / on_demand.1);
    rates.into_iter().map(|(model, rates)| (model, discount(rates))).filter(|&(_, discount)| discount > 1e-6).collect()
}

pub fn analyze(context: &LeverContext) -> Analysis {
    let config = context.config;
    let interruptions = Interruptions::new(context);
    let mut analysis = selling::analyze(context, &interruptions);
    let has_spot_nodes =
        context.view.ledger.nodes.iter().any(|state| state.node.capacity_type == Some(CapacityType::Spot));
    let mut candidates = Vec::new();
    let mut without_checkpoints = Vec::new();
    for (index, workload) in context.each() {
        let Some(tolerance) = tolerance(workload) else { continue };
        if !can_gain(context, workload, has_spot_nodes) || mostly_fails(workload) {
            continue;
        }
        match most_lost(context, workload) {
            Some(lost) => candidates.push((index, workload, tolerance, lost)),
            None => without_checkpoints.push(&*workload.name),
        }
    }
    analysis.need_for("`checkpoint_minutes` in [[workload]] before a long run is put on spot", &without_checkpoints);
    let Some((discount, rate)) = config.levers.spot.discount.zip(interruptions.on_spot()) else {
        analysis.needs.push("`discount` and `preemptions_per_day` under [spot]".to_owned());
        return analysis;
    };
    analysis.had_enough_data = true;
    let seen = if candidates.is_empty() { BTreeMap::new() } else { discounts_seen(context.view) };
    let discount_on = |model: &str| seen.get(model).map_or(discount, |&seen| seen.min(discount));
    let mut groups: BTreeMap<_, Vec<Member>> = BTreeMap::new();
    for (index, workload, tolerance, lost) in candidates {
        let extra_time = [rate.doubt, 1.0, rate.doubt.recip()].map(|factor| {
            extra_time(
                lost,
                config.levers.checkpoint.restart_minutes,
                rate.per_hour * factor * f64::from(workload.nodes()),
            )
        });
        if saved_share(discount_on(workload.model()), extra_time[1]) >= MIN_SAVED_SHARE {
            let key = (workload.tenant(), workload.model(), workload.kind, tolerance);
            groups.entry(key).or_default().push(Member { index, extra_time });
        }
    }
    for ((_, model, _, tolerance), members) in groups {
        let mut proposal = proposal(context, &members, tolerance, discount_on(model), &rate.source);
        if discount_on(model) < discount - 0.005 {
            let note = "That is the discount of the fleet's own spot GPUs, which is less than `discount` under [spot].";
            proposal.assumptions.insert(1, note.to_owned());
        }
        analysis.proposals.push(proposal);
    }
    analysis
}

pub fn saved_share(discount: f64, extra_time: f64) -> f64 {
    1.0 - (1.0 - discount) * (1.0 + extra_time)
}

struct Member {
    index: usize,
    /// For the low, expected and high estimate.
    extra_time: [f64; 3],
}

fn proposal(
    context: &LeverContext,
    members: &[Member],
    tolerance: Tolerance,
    discount: f64,
    rate_source: &str,
) -> Proposal {
    let workloads: Vec<usize> = members.iter().map(|member| member.index).collect();
    let hours = context.used(&workloads).hours().max(f64::MIN_POSITIVE);
    let extra = [0, 1, 2].map(|case| {
        let extra_hours = |member: &Member| context.workloads[member.index].used().hours() * member.extra_time[case];
        members.iter().map(extra_hours).sum::<f64>() / hours
    });
    let [mut low, expected, high] = extra.map(|extra| saved_share(discount, extra));
    let runs: usize = context.select(&workloads).map(|workload| workload.runs.len()).sum();
    let mut assumptions = vec![format!(
        "Spot capacity costs {} less, and is available when needed. The rate of preemptions is based on {rate_source}.",
        percent(discount)
    )];
    if tolerance == Tolerance::GuessedFromName {
        low = 0.0;
        assumptions.push(
            "Only its name suggests that this work can be preempted, so the low estimate is zero. \
            Confirm it with `preemptible` in [[workload]]."
                .to_owned(),
        );
    }
    let remedy = Preemptible::new(context, &workloads);
    Proposal {
        evidence: vec![format!(
            "This work is short or has checkpoints: {}. It used {} GPU-hours at the full price, in {}. On spot \
             capacity, lost work would add {}.",
            some_of(context.select(&workloads).map(|workload| &workload.name)),
            quantity(hours),
            count(runs, "run"),
            percent(extra[1])
        )],
        formula: format!(
            "{} GPU-hours × the rate × (1 − {:.2} × {:.3}) {}.",
            quantity(hours),
            1.0 - discount,
            1.0 + extra[1],
            context.scaling()
        ),
        assumptions,
        risk:
            "Runs finish later, and less predictably. Set `deadline = true` in [[workload]] for any that cannot wait."
                .to_owned(),
        fix: remedy.advice(),
        remedy: Remedy::Spot(Box::new(remedy)),
        ..Proposal::cheapening(context, &PREEMPTIBLE, &workloads, Estimate::new(low, expected, high))
    }
}
