//! The operator's side: how much spot is safe to sell, what it earns, and whether promises were kept.

use gputhrift_billing::Item;
use gputhrift_ledger::Ledger;
use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::levels::Levels;
use gputhrift_model::roster::WaitReason;
use gputhrift_model::time::{Interval, IntervalSet};
use gputhrift_model::words::{percent, quantity};
use gputhrift_sharing::history::peak;

use crate::checkpoint::{Interruptions, is_a_spot_class, is_spot, rhythm};
use crate::{ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Workload, WorkloadRun};

const OVERSOLD: Pattern = Pattern {
    name: "oversold",
    label: "spot oversold",
    action: Some(ActionTemplate {
        title: "Sell less spot capacity on {}",
        noun: "GPU model",
        owner: ActionOwner::Platform,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

const SLA_MISSED: Pattern = Pattern {
    name: "sla-missed",
    label: "spot SLA missed",
    action: Some(ActionTemplate {
        title: "Preempt {} jobs less often, or promise less",
        noun: "spot class",
        owner: ActionOwner::Platform,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

pub fn safe_to_sell(capacity: f64, reserved_peak: f64, headroom: f64) -> f64 {
    (capacity - reserved_peak * (1.0 + headroom) + 1e-9).floor().max(0.0)
}

pub fn analyze(context: &LeverContext, interruptions: &Interruptions) -> Analysis {
    let settings = &context.config.levers.spot;
    let mut analysis = Analysis::default();
    if !context.has_whole_gpus() {
        return analysis;
    }
    let on_spot = |workload: &&Workload| is_spot(context.config, workload.allocation);
    if settings.discount.is_some() || context.workloads.iter().any(|workload| on_spot(&workload)) {
        headroom(context, &mut analysis);
    }
    analysis.figures.extend(revenue(context));
    // A notice is of use only if a checkpoint can be written in it.
    let longest_write =
        context.workloads.iter().filter(on_spot).filter_map(rhythm).map(|rhythm| rhythm.write).reduce(f64::max);
    if let Some(minutes) = longest_write {
        let seconds = (minutes * 1.5).ceil() * 60.0;
        analysis.figures.push(Unit::Seconds.figure("notice_seconds", "Preemption notice to promise", seconds));
    }
    let events = interruptions.of_spot;
    if events.hours > 0.0 {
        let daily = events.count / events.hours * 24.0;
        analysis.had_enough_data = true;
        analysis.figures.push(Unit::Count.figure("preemptions_per_day", "Preemptions of a job a day", daily));
        if let Some(promised) = settings.sla_preemptions_per_day.filter(|&promised| daily > promised) {
            analysis.proposals.push(Proposal {
                evidence: vec![format!(
                    "A spot job was preempted {} times a day, and at most {promised} are \
                    promised.",
                    quantity(daily)
                )],
                risk: "Selling less spot capacity earns less.".to_owned(),
                fix: "Sell no more spot capacity than is free at the peak of other work, or allow more \
                    preemptions in the SLA."
                    .to_owned(),
                ..Proposal::about(&SLA_MISSED, "spot")
            });
        }
    }
    analysis
}

/// The GPUs of a model that other work neither held nor waited for, with its headroom. A node that is down has none.
fn spare_gpus(context: &LeverContext, model: &str, runs: &[&WorkloadRun]) -> Levels {
    let ledger = context.view.ledger;
    let mut parts = Vec::new();
    for (_, record) in context.view.cards().filter(|(_, record)| record.model_name() == model) {
        let states = ledger.nodes.of(&record.card.cluster, &record.card.node);
        let down: IntervalSet = states.filter(|state| !state.node.unavailable.is_empty()).map(|one| one.time).collect();
        let up = record.present.intersection(&down.gaps_in(context.window));
        parts.extend(up.iter().map(|time| (time, record.size.cards())));
    }
    let weight = -1.0 - context.config.levers.spot.headroom;
    for run in runs {
        parts.extend(shares(ledger, run).map(|(time, gpus)| (time, weight * gpus)));
        // Work that a limit held back would not have taken the GPUs.
        let is_limited = run.allocation.wait_reason().is_some_and(WaitReason::is_a_limit);
        let gpus = || {
            run.holdings
                .iter()
                .filter_map(|&id| ledger.holding(id).shares.first())
                .map(|one| one.1.cards())
                .sum::<f64>()
        };
        parts.extend(run.allocation.wait().filter(|_| !is_limited).map(|time| (time, weight * gpus())));
    }
    Levels::of_sum_during(&parts, &ledger.time_with_data())
}

fn shares(ledger: &Ledger, run: &WorkloadRun) -> impl Iterator<Item = (Interval, f64)> {
    run.holdings.iter().flat_map(|&id| &ledger.holding(id).shares).map(|&(time, share)| (time, share.cards()))
}

fn headroom(context: &LeverContext, analysis: &mut Analysis) {
    let availability = context.config.levers.spot.availability;
    for (model, workloads) in context.grouped(|workload| Some(workload.model())) {
        let runs = context.select(&workloads).flat_map(|workload| &workload.runs);
        let (spot, others): (Vec<_>, Vec<_>) = runs.partition(|run| is_spot(context.config, run.allocation));
        let (reserved, at) = peak(others.iter().flat_map(|run| shares(context.view.ledger, run)));
        let reserved = (reserved * 1e3).round() / 1e3;
        let cards = context
            .view
            .cards()
            .filter(|(_, record)| record.model_name() == model && (reserved == 0.0 || record.present.contains(at)));
        let capacity: f64 = cards.map(|(_, record)| record.size.cards()).sum();
        let sold = peak(spot.iter().flat_map(|run| shares(context.view.ledger, run))).0;
        let spare = spare_gpus(context, model, &others);
        let safe = spare.reached_for(availability).unwrap_or(spare.lowest()).floor().max(0.0);
        let figures = [
            Unit::Count.figure("gpus", "GPUs", capacity),
            Unit::Count.figure("reserved_peak", "Non-spot peak", reserved),
            Unit::Count.figure("spot_peak", "Spot peak", sold),
            Unit::Count.figure("safe_to_sell", "Safe to sell", safe),
            Unit::Count.figure("mean_spare", "Spare on average", spare.sum_above(0.0) / spare.hours()),
        ];
        analysis.figures.extend(figures.map(|figure| figure.of(model)));
        if sold > safe + 0.5 && reserved + sold > capacity {
            analysis.proposals.push(Proposal {
                evidence: vec![format!(
                    "Of {capacity:.0} GPUs, spot work took up to {sold:.0}, and other work took up to {reserved:.0}. \
                     For {} of the time, at least {safe:.0} were neither held nor waited for by other work.",
                    percent(availability)
                )],
                risk: "Spot work above the safe number is preempted whenever other work peaks.".to_owned(),
                fix: format!(
                    "Promise spot capacity on at most {safe:.0} of these GPUs, and sell the rest without a guarantee."
                ),
                ..Proposal::about(&OVERSOLD, model)
            });
        }
    }
}

fn revenue(context: &LeverContext) -> Vec<Figure> {
    let settings = context.config;
    if !settings.billing.has_rate_card() {
        return Vec::new();
    }
    let is_spot_rule = |rule: usize| {
        let rule = &settings.billing.charge[rule];
        let mut names = [&rule.qos, &rule.partition, &rule.priority_class].into_iter().flatten();
        names.any(|name| is_a_spot_class(settings, name))
    };
    let mut reserved_revenue = 0.0;
    let mut on_demand_revenue = 0.0;
    let mut spot_revenue = 0.0;
    let mut reserved_hours = 0.0;
    let mut covered_hours = 0.0;
    for line in context.view.statement_lines(&settings.billing) {
        let charge = line.charge().unwrap_or_default().amount();
        match line.key.item {
            Item::Reservation(_) => {
                reserved_revenue += charge;
                reserved_hours += line.usage.time.hours();
            }
            Item::Covered(_) => covered_hours += line.usage.time.hours(),
            Item::Usage(Some(rule)) if is_spot_rule(rule) => spot_revenue += charge,
            Item::Usage(_) => on_demand_revenue += charge,
            // A share of the unallocated cost is passed on to tenants. Nothing was sold for it.
            Item::Unallocated => {}
        }
    }
    let mut figures = vec![
        Unit::Money.figure("reserved_revenue", "Reservation revenue in this period", reserved_revenue),
        Unit::Money.figure("on_demand_revenue", "On-demand revenue in this period", on_demand_revenue),
        Unit::Money.figure("spot_revenue", "Spot revenue in this period", spot_revenue),
    ];
    if reserved_hours > 0.0 {
        figures.push(Unit::Ratio.figure("reserved_use", "Reservations used", covered_hours / reserved_hours));
    }
    figures
}
