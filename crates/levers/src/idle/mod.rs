//! The idle lever: GPUs that are held and do nothing.
//!
//! Only dormant and stuck hours count. Other idle hours serve sparse work, which cancelling would kill.
//! Even most dormant runs go back to work, so all of them are only the high figure.

mod advice;
mod evidence;
mod waste;

use gputhrift_ledger::{Amount, View};
use gputhrift_model::finding::{Estimate, Finding, Lever, LeverStatus, Status};
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::Settings;
use gputhrift_model::signal::Signal;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words;

use self::waste::{Pattern, Waste};
use crate::Horizon;
use crate::monthly::Monthly;

pub fn assess(view: &View, settings: &Settings, horizon: Horizon) -> (Vec<Finding>, LeverStatus) {
    let mut needs = needs(view);
    let shortest = settings.thresholds.dormant_after;
    let monthly = Monthly::of(view.ledger).filter(|monthly| monthly.measured >= shortest);
    let Some(monthly) = monthly else {
        needs.insert(
            0,
            format!("at least {} of GPU utilisation or engine activity", words::duration(shortest)),
        );
        return (
            Vec::new(),
            LeverStatus { name: Lever::Idle, status: Status::NeedsData, needs, figures: Vec::new() },
        );
    };
    let findings: Vec<Finding> = waste::find(view, settings, horizon)
        .iter()
        .map(|waste| finding(waste, view, settings, monthly))
        .collect();
    let status = if findings.is_empty() { Status::Clear } else { Status::Findings };
    (findings, LeverStatus { name: Lever::Idle, status, needs, figures: Vec::new() })
}

fn finding(waste: &Waste, view: &View, settings: &Settings, monthly: Monthly) -> Finding {
    let owner = &waste.latest.owner;
    let is_priced = waste.seen.cost().is_some();
    let estimate = |figure: &dyn Fn(&Amount) -> Option<f64>| {
        let high = if waste.pattern == Pattern::Suspect { &Amount::default() } else { &waste.seen };
        Estimate {
            low: figure(&waste.never_resumed),
            expected: figure(&waste.after_waiting),
            high: figure(high),
        }
        .map(|seen| monthly.scale(seen))
    };
    let advice = advice::for_waste(waste, view, settings);
    Finding {
        lever: Lever::Idle,
        pattern: waste.pattern.name(),
        subject: waste.latest.subject.clone(),
        tenant: waste.latest.tenant.clone(),
        user: Some(owner.user.clone()).filter(|user| !user.is_empty()),
        monthly_saving: estimate(&|amount| amount.cost().filter(|_| is_priced)),
        monthly_saving_alone: Estimate::default(),
        remedy: Remedy::Advice,
        covers: vec![crate::lineage(waste.latest, &crate::traits(settings, waste.latest))],
        monthly_gpu_hours: estimate(&|amount| Some(amount.hours())),
        observed_gpu_hours: waste.seen.hours(),
        observed_cost: waste.seen.cost(),
        kind: waste.kind,
        indicative: waste.seen.indicative > GpuTime::ZERO,
        ongoing: waste.ongoing_since.is_some(),
        evidence: evidence::evidence(waste, view),
        formula: evidence::formula(waste, monthly),
        assumptions: evidence::assumptions(waste, settings, monthly),
        risk: advice.risk.to_owned(),
        fix: advice.fix,
        command: advice.command,
    }
}

fn needs(view: &View) -> Vec<String> {
    let mut needs = Vec::new();
    if !view.ledger.cards.iter().any(|record| record.has_owner) {
        needs.push(
            "pod or hpc_job labels, or a workload column, to tell a held GPU from a free one".to_owned(),
        );
    }
    let blind = view
        .holdings()
        .filter(|(_, holding)| holding.hours.iter().any(|row| row.activity_histogram != [0; 10]))
        .filter(|(_, holding)| {
            let reported =
                |signal: Signal| holding.hours.iter().any(|row| row.signals[signal as usize].time > 0);
            !reported(Signal::Dram) && (holding.instance.is_some() || !reported(Signal::MemoryCopy))
        });
    let mut cards: Vec<usize> = blind.map(|(id, _)| id.card).collect();
    cards.dedup();
    if !cards.is_empty() {
        needs.push(format!(
            "memory traffic on {} (DCGM_FI_PROF_DRAM_ACTIVE, DCGM_FI_DEV_MEM_COPY_UTIL or a \
             dram_active column), to tell a hung job from a busy one",
            words::count(cards.len(), "GPU")
        ));
    }
    needs
}
