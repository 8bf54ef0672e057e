//! Looks for free nodes that draw power, a PUE that has risen, and an option that pays back.

use std::collections::BTreeMap;

use gputhrift_ledger::CardRecord;
use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::finding::Estimate;
use gputhrift_model::time::{self, DAY};
use gputhrift_model::words::quantity;
use rayon::prelude::*;

use super::energy::{Energy, LONG_REST_HOURS, NodeEnergy};
use super::settings::CoolingOption;
use crate::fix::Schedulers;
use crate::{
    ActionOwner, ActionTemplate, Analysis, Label, Level, LeverContext, Pattern, Proposal, SavingSource, Usage,
};

const IDLE_POWER: Pattern = Pattern {
    name: "idle-power",
    label: "free nodes stay on",
    action: Some(ActionTemplate {
        title: "Switch off {} when no job uses them",
        noun: "node group",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Medium,
    }),
};

const PUE_DRIFT: Pattern = Pattern {
    name: "pue-drift",
    label: "PUE has risen",
    action: Some(ActionTemplate {
        title: "Find out why the PUE of {} rose",
        noun: "facility",
        owner: ActionOwner::Facilities,
        effort: Level::Medium,
        risk: Level::Low,
    }),
};

const PAYS_BACK: Pattern = Pattern {
    name: "pays-back",
    label: "pays back",
    action: Some(ActionTemplate {
        title: "Prepare a business case for {}",
        noun: "cooling option",
        owner: ActionOwner::Facilities,
        effort: Level::High,
        risk: Level::Medium,
    }),
};

pub fn analyze(context: &LeverContext) -> Analysis {
    let view = context.view;
    let mut owned_nodes: BTreeMap<String, Vec<(usize, &CardRecord)>> = BTreeMap::new();
    if view.prices.rules.iter().any(|rule| rule.owned.is_some()) {
        for (card, record) in view.cards() {
            if view.charges_of(card).any(|charge| view.owned(charge).is_some()) {
                owned_nodes.entry(record.card.node_name()).or_default().push((card, record));
            }
        }
    }
    if owned_nodes.is_empty() {
        return context.without_owned_gpus();
    }
    if !context.has_whole_gpus() {
        return Analysis::needing("a report on whole GPUs, without a filter by owner");
    }
    let nodes: Vec<NodeEnergy> = owned_nodes.par_iter().map(|(_, cards)| NodeEnergy::of(context, cards)).collect();
    let months: Vec<Energy> =
        (0..context.months.len()).map(|month| nodes.iter().map(|node| node.months[month]).sum()).collect();
    let all: Energy = months.iter().copied().sum();
    if all.kwh == 0.0 {
        return Analysis::needing("the GPUs' power (from the exporter, or a power_w column)");
    }
    let mut analysis = Analysis::with_enough_data();
    add_monthly_figures(context, &months, all, &mut analysis);

    let resting: Energy = nodes.iter().map(|node| node.resting).sum();
    let resting_nodes = nodes.iter().filter(|node| node.resting.kwh > 0.0).count();
    analysis.proposals.extend(idle_power(context, resting, resting_nodes));

    // Nodes that are switched off need no cooling.
    let facility = Facility { context, all, running_share: 1.0 - (resting.cost / all.cost).min(1.0) };
    let drift = facility.pue_drift();
    let saved_by_drift = drift.as_ref().map_or(Estimate::ZERO, |drift| drift.money);
    let mut cases = Vec::new();
    for option in &context.config.levers.cooling.option {
        analysis.figures.extend(facility.option_figures(option));
        cases.extend(facility.business_case(option, saved_by_drift));
    }
    analysis.proposals.extend(drift.into_iter().chain(Proposal::largest(cases)));
    analysis
}

fn add_monthly_figures(context: &LeverContext, months: &[Energy], all: Energy, analysis: &mut Analysis) {
    if let Some((month, facility)) = context.site.facility.range(..context.months[0].clone()).next_back() {
        analysis.figures.push(Unit::Factor.figure("pue", "PUE", facility.pue).of(month));
    }
    for (month, energy) in context.months.iter().zip(months).filter(|(_, energy)| energy.kwh > 0.0) {
        let figures = [
            Unit::Factor.figure("pue", "PUE", energy.pue()),
            Unit::KilowattHours.figure("card_kwh", "Energy of owned GPUs", energy.kwh),
            Unit::Money.figure("energy_cost", "Energy cost", energy.cost),
            Unit::Money.figure("cooling_cost", "Of that, cooling", energy.cost - energy.at_tariff),
        ];
        analysis.figures.extend(figures.map(|figure| figure.of(month)));
    }
    let share = context.view.total().capacity().cost().map(|bill| all.cost / bill);
    analysis.figures.push(Unit::Ratio.figure("energy_share", "Energy's share of the bill", share));
    if let Some(month) = context.months.iter().find(|&month| !context.site.facility.contains_key(month)) {
        analysis
            .needs
            .push(format!("a facility table with the PUE of {month} and earlier months, to see whether it rose"));
    }
}

fn idle_power(context: &LeverContext, resting: Energy, nodes: usize) -> Option<Proposal> {
    let saving = Some(context.monthly(resting.cost)).filter(|&saving| saving >= 1.0)?;
    Some(Proposal {
        money: Estimate::new(0.0, saving, saving),
        evidence: vec![format!(
            "These nodes drew {} kWh while all their GPUs were free for {LONG_REST_HOURS} hours or more.",
            quantity(resting.kwh)
        )],
        formula: format!("{} kWh × the PUE × the tariff {}.", quantity(resting.kwh), context.scaling()),
        assumptions: vec![match context.config.levers.cooling.nic_watts_per_gpu {
            Some(watts) => format!("Network cards add {watts} W for each GPU. The rest of the server is not counted."),
            None => "Only the GPUs are counted. Add network cards with `nic_watts_per_gpu` under [cooling].".to_owned(),
        }],
        risk: "The next job waits for a boot, and some nodes fail to come back.".to_owned(),
        fix: Schedulers::of(context, &Vec::from_iter(0..context.workloads.len())).advice(
            "Switch nodes off after an hour without work.",
            "On Kubernetes, a cluster autoscaler can do that.",
            "On Slurm, set SuspendTime=3600, with a SuspendProgram and a ResumeProgram.",
        ),
        ..Proposal::about(&IDLE_POWER, Label::counting(nodes, "node"))
    })
}

struct Facility<'a> {
    context: &'a LeverContext<'a>,
    all: Energy,
    /// The part of the energy that remains once free nodes are switched off.
    running_share: f64,
}

impl Facility<'_> {
    /// A proposal that lowers the energy bill of all the work on owned GPUs.
    fn proposal(&self, pattern: &'static Pattern, subject: &str, monthly_cost: f64) -> Proposal {
        let context = self.context;
        let owned = context.each().filter(|(_, workload)| context.ownership_of(workload).is_some());
        let workloads: Vec<usize> = owned.map(|(index, _)| index).collect();
        Proposal {
            source: if workloads.is_empty() { SavingSource::Elsewhere } else { SavingSource::Cooling { monthly_cost } },
            usage: Usage::of(context, &workloads),
            workloads,
            ..Proposal::about(pattern, subject)
        }
    }

    fn pue_drift(&self) -> Option<Proposal> {
        let Self { context, all, running_share } = *self;
        let a_year_before =
            time::zoned(context.window.start - 365 * DAY, context.view.zone).strftime("%Y-%m").to_string();
        let earlier = context.site.facility.range(a_year_before..context.months[0].clone());
        let (month, best) =
            earlier.map(|(month, facility)| (month, facility.pue)).min_by(|a, b| a.1.total_cmp(&b.1))?;
        let (pue, weather) = (all.pue(), context.config.levers.cooling.weather_pue);
        if pue - best <= weather {
            return None;
        }
        let saving = |rise: f64| context.monthly(all.cost * running_share * rise / pue);
        Some(Proposal {
            title: Some(format!("Find out why PUE rose from {best:.2} to {pue:.2}")),
            money: Estimate::new(0.0, saving(pue - best - weather), saving(pue - best)),
            evidence: vec![format!("The PUE is {pue:.2}, and was {best:.2} in {month}.")],
            formula: format!(
                "{} kWh × ({pue:.2} − {best:.2} − {weather}) × the tariff {}. High: all of the rise.",
                quantity(all.kwh * running_share),
                context.scaling()
            ),
            assumptions: vec![format!(
                "Rule of thumb: the weather explains {weather} of the rise. It may explain all of it, so the \
                 low estimate is zero."
            )],
            risk: "Warmer air leaves less time to react when a chiller fails.".to_owned(),
            fix: format!(
                "Ask the facility team what changed since {month}: set points, containment, filters or free cooling."
            ),
            ..self.proposal(&PUE_DRIFT, "the facility", 0.0)
        })
    }

    fn monthly_energy_saving(&self, option: &CoolingOption) -> f64 {
        let after = option.pue * option.tariff_per_kwh.map_or(self.all.at_tariff, |tariff| self.all.kwh * tariff);
        self.context.monthly((self.all.cost - after) * self.running_share)
    }

    fn option_figures(&self, option: &CoolingOption) -> [Figure; 2] {
        let saved = self.monthly_energy_saving(option);
        [
            Unit::Money.figure("energy_saved", "Saving a month", saved),
            Unit::Months.figure("payback_months", "Payback time", (saved > 0.0).then(|| option.capital_cost / saved)),
        ]
        .map(|figure| figure.of(&option.name))
    }

    fn business_case(&self, option: &CoolingOption, drift: Estimate) -> Option<Proposal> {
        let money = |amount| self.context.money(amount);
        let saved = self.monthly_energy_saving(option);
        let monthly_cost = option.capital_cost / option.lifetime_years / 12.0;
        if saved <= monthly_cost {
            return None;
        }
        // What fixing the rise in PUE saves is not saved again.
        let net = |factor: f64, fixed: Option<f64>| factor * saved - fixed.unwrap_or(0.0) - monthly_cost;
        Some(Proposal {
            money: Estimate::new(net(0.8, drift.expected), net(1.0, drift.expected), net(1.2, drift.high)),
            alone: Some(Estimate::new(net(0.8, None), net(1.0, None), net(1.2, None))),
            evidence: vec![format!(
                "At a PUE of {}, energy would cost {} a month less. The investment of {} pays back in {} months.",
                option.pue,
                money(saved),
                money(option.capital_cost),
                quantity(option.capital_cost / saved)
            )],
            formula: format!(
                "{} of energy, less any rise in PUE that is fixed first, − {} of capital a month, \
                over {} years.",
                money(saved),
                money(monthly_cost),
                option.lifetime_years
            ),
            assumptions: vec![
                "The option's PUE and cost are those in the settings, and only the GPUs' energy \
                is counted. The low and high estimates use 20% less and more energy."
                    .to_owned(),
            ],
            risk: "The capital is spent now, while the load and the tariff may change.".to_owned(),
            fix: format!("Present the business case for {} to finance.", option.name),
            ..self.proposal(&PAYS_BACK, &option.name, monthly_cost)
        })
    }
}
