//! Turns each workload's waste into a proposal.

use std::sync::Arc;

use gputhrift_billing::{Amount, View};
use gputhrift_model::finding::Estimate;
use gputhrift_model::signal::Signal;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, duration};

use super::advice::Advice;
use super::evidence::{Facts, Terms};
use super::stop_command::StopCommands;
use super::waste::{self, Waste, WasteKind};
use crate::{
    ActionOwner, ActionTemplate, Analysis, Level, Lever, LeverContext, Pattern, Proposal, SavingSource, Usage, Wording,
    WorkChange, lineage, workload_settings,
};

const DORMANT: Pattern = Pattern {
    name: "dormant",
    label: "dormant",
    action: Some(ActionTemplate {
        title: "Release the idle GPUs of {}",
        noun: "workload",
        owner: ActionOwner::Platform,
        effort: Level::Low,
        risk: Level::Medium,
    }),
};

const PARTLY_USED: Pattern = Pattern {
    name: "partly-used",
    label: "partly used",
    action: Some(ActionTemplate {
        title: "Request fewer GPUs for {}",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

const STUCK: Pattern = Pattern {
    name: "stuck",
    label: "stuck",
    action: Some(ActionTemplate {
        title: "Set a timeout for collective operations in {}",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Medium,
    }),
};

const SUSPECT: Pattern = Pattern { name: "suspect", label: "possibly stuck", action: None };

pub fn analyze(context: &LeverContext) -> Analysis {
    let mut needs = needs(context.view);
    if !context.has_enough_telemetry() {
        let shortest = duration(context.config.thresholds.dormant_after);
        needs.insert(0, format!("at least {shortest} of GPU utilization or engine activity"));
        return Analysis { needs, ..Analysis::default() };
    }
    let commands = StopCommands::new(context.view);
    let terms = Arc::new(Terms::new(context));
    let claim = |waste: Waste| proposal(context, waste, &commands, &terms).into_claim(Lever::Idle, context);
    let claims = waste::find(context.view, context.config, context.horizon, claim);
    Analysis { claims, needs, ..Analysis::with_enough_data() }
}

fn proposal(context: &LeverContext, waste: Waste, commands: &StopCommands, terms: &Arc<Terms>) -> Proposal {
    let (view, config) = (context.view, context.config);
    let allocation = waste.latest;
    let pattern = match waste.pattern {
        WasteKind::Dormant => &DORMANT,
        WasteKind::PartlyUsed => &PARTLY_USED,
        WasteKind::Stuck => &STUCK,
        WasteKind::Suspect => &SUSPECT,
    };
    let most = if waste.pattern == WasteKind::Suspect { Amount::default() } else { waste.seen };
    let monthly = |figure: &dyn Fn(&Amount) -> Option<f64>| {
        let observed =
            Estimate { low: figure(&waste.never_resumed), expected: figure(&waste.after_waiting), high: figure(&most) };
        observed.map(|value| context.monthly(value))
    };
    let is_priced = waste.seen.cost().is_some();
    let (facts, advice) = (Facts::new(&waste, view, terms.clone()), Advice::new(&waste, view, config, commands));
    let wording = Wording::new(move |text| {
        facts.write(text);
        advice.write(&facts, text);
    });
    Proposal {
        tenant: allocation.tenant.clone().into(),
        lineages: vec![lineage(allocation, &workload_settings(config, allocation))],
        occurrences: Some(waste.occurrences(context)),
        usage: Usage {
            user: Some(allocation.owner.user.clone()).filter(|user| !user.is_empty()),
            gpu_hours: waste.seen.hours(),
            cost: waste.seen.cost(),
            is_indicative: waste.seen.indicative > GpuTime::ZERO,
            is_ongoing: waste.ongoing_since.is_some(),
        },
        kind: waste.kind,
        source: SavingSource::Waste,
        money: monthly(&|amount| amount.cost().filter(|_| is_priced)),
        hours: monthly(&|amount| Some(amount.hours())),
        change: WorkChange::Release(waste.cuts),
        wording: Some(wording),
        ..Proposal::about(pattern, allocation.subject.as_str())
    }
}

fn needs(view: &View) -> Vec<String> {
    let mut needs = Vec::new();
    if !view.ledger.cards.iter().any(|record| record.has_owner) {
        needs.push("pod or job labels, or a workload column, to tell a held GPU from a free one".to_owned());
    }
    let blind = view.holdings().filter(|(_, holding)| holding.hours.totals().has_activity).filter(|(_, holding)| {
        let reported = |signal: Signal| holding.hours.totals().reports(signal);
        !reported(Signal::Dram) && (holding.instance.is_some() || !reported(Signal::MemoryCopy))
    });
    let mut cards: Vec<usize> = blind.map(|(id, _)| id.card).collect();
    cards.dedup();
    if !cards.is_empty() {
        needs.push(format!(
            "memory traffic on {} (from the exporter, or a dram_active column), to tell a hung job from a busy one",
            count(cards.len(), "GPU")
        ));
    }
    needs
}
