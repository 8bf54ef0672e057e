//! Turns each workload's waste into a proposal.

use gputhrift_billing::{Amount, View};
use gputhrift_model::finding::Estimate;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::IntervalSet;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, duration};
use rayon::prelude::*;

use super::stop_command::StopCommands;
use super::waste::{self, Waste, WasteKind};
use super::{advice, evidence};
use crate::workload::display_name;
use crate::{
    ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, SavingSource, Usage, WorkChange,
    lineage, workload_settings,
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
    let wastes = waste::find(context.view, context.config, context.horizon);
    let proposals = wastes.into_par_iter().map(|waste| proposal(context, &waste, &commands)).collect();
    Analysis { proposals, needs, ..Analysis::with_enough_data() }
}

fn proposal(context: &LeverContext, waste: &Waste, commands: &StopCommands) -> Proposal {
    let (view, config) = (context.view, context.config);
    let allocation = waste.latest;
    let name = display_name(allocation);
    let (pattern, title) = match waste.pattern {
        WasteKind::Dormant => (&DORMANT, Some(format!("Release the idle GPUs of {name}"))),
        WasteKind::PartlyUsed => (&PARTLY_USED, Some(format!("Request fewer GPUs for {name}"))),
        WasteKind::Stuck => {
            let hung: IntervalSet = waste.runs.iter().map(|run| run.time).collect();
            let library = waste.terms(view).collectives;
            (&STUCK, Some(format!("Set an {library} timeout for {name}, which hung for {}", duration(hung.length()))))
        }
        WasteKind::Suspect => (&SUSPECT, None),
    };
    let most = if waste.pattern == WasteKind::Suspect { Amount::default() } else { waste.seen };
    let monthly = |figure: &dyn Fn(&Amount) -> Option<f64>| {
        let observed =
            Estimate { low: figure(&waste.never_resumed), expected: figure(&waste.after_waiting), high: figure(&most) };
        observed.map(|value| context.monthly(value))
    };
    let is_priced = waste.seen.cost().is_some();
    let advice = advice::for_waste(waste, view, config, commands);
    Proposal {
        tenant: allocation.tenant.clone().into(),
        title,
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
        change: WorkChange::Release(waste.cuts.clone()),
        money: monthly(&|amount| amount.cost().filter(|_| is_priced)),
        hours: monthly(&|amount| Some(amount.hours())),
        evidence: evidence::evidence(waste, view),
        formula: evidence::formula(waste, context.month),
        assumptions: evidence::assumptions(waste, config),
        risk: advice.risk.to_owned(),
        fix: advice.fix,
        command: advice.command,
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
