//! The cooling lever: what owned cards' energy costs at the facility's PUE, and what would lower that.

use std::collections::BTreeMap;

use gputhrift_ledger::CardRecord;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::prices::Basis;
use gputhrift_model::settings::CoolingOption;
use gputhrift_model::time;
use gputhrift_model::words::{count, quantity};
use rayon::prelude::*;

use crate::combine::Source;
use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;

/// A PUE moves by about this much with the weather.
const DRIFT: f64 = 0.05;
/// A node is worth switching off for this many hours.
const LONG_REST: usize = 4;

/// The cards' own kWh; those × the tariff; × the PUE; and × both.
#[derive(Clone, Copy, Default)]
struct Energy {
    kwh: f64,
    at_tariff: f64,
    with_cooling: f64,
    cost: f64,
}

impl Energy {
    fn of(kwh: f64, (pue, tariff): (f64, f64)) -> Self {
        Self { kwh, at_tariff: kwh * tariff, with_cooling: kwh * pue, cost: kwh * pue * tariff }
    }

    fn plus(self, more: Self) -> Self {
        Self {
            kwh: self.kwh + more.kwh,
            at_tariff: self.at_tariff + more.at_tariff,
            with_cooling: self.with_cooling + more.with_cooling,
            cost: self.cost + more.cost,
        }
    }
}

/// Power saves nothing on rented cards, but a list price does not say that they are rented.
pub fn without_owned_cards(scene: &Scene) -> Outcome {
    let mut charges = scene
        .view
        .cards()
        .map(|(card, _)| scene.view.charged_hours(card).next().and_then(|(_, charge)| charge));
    if charges.all(|charge| charge.is_some_and(|charge| charge.basis != Basis::Indicative)) {
        return Outcome { has_looked: true, ..Outcome::default() };
    }
    Outcome::lacking("an `owned` [[price]], with its PUE and tariff, for any cards whose power you pay for")
}

/// By month, and then that of the hours in which the whole node stood free for long.
fn of_node(scene: &Scene, cards: &[(usize, &CardRecord)]) -> (Vec<Energy>, Energy) {
    let (mut months, mut hours) =
        (vec![Energy::default(); scene.months.len()], vec![(Energy::default(), true); scene.hours.len()]);
    let nic_kw = scene.settings.cooling.nic_watts_per_gpu.unwrap_or(0.0) / 1e3;
    for &(card, record) in cards {
        for (hour, charge) in scene.view.charged_hours(card) {
            let Some((owned, kwh)) = scene.view.owned(charge).zip(hour.kwh()) else { continue };
            let position = scene.position(hour.slot);
            let (terms, month) = (scene.power_terms(&owned, position), scene.hours[position].month);
            months[month] = months[month].plus(Energy::of(kwh, terms));
            let (energy, is_free) = &mut hours[position];
            *is_free &= hour.unallocated == record.size.over(hour.present.into());
            *energy = energy.plus(Energy::of(kwh + nic_kw * time::hours(hour.present.into()), terms));
        }
    }
    // The first hour of a rest is the wait before it is switched off.
    let rests = hours.chunk_by(|a, b| a.1 == b.1).filter(|run| run[0].1 && run.len() >= LONG_REST);
    (months, rests.flat_map(|run| &run[1..]).fold(Energy::default(), |sum, (energy, _)| sum.plus(*energy)))
}

pub fn assess(scene: &Scene) -> Outcome {
    let mut nodes: BTreeMap<String, Vec<(usize, &CardRecord)>> = BTreeMap::new();
    let is_owned = |&(card, _): &(usize, &CardRecord)| {
        scene.view.charged_hours(card).any(|(_, charge)| scene.view.owned(charge).is_some())
    };
    if !scene.view.prices.rules.iter().any(|rule| rule.owned.is_some())
        || !scene.view.cards().any(|card| is_owned(&card))
    {
        return without_owned_cards(scene);
    }
    if !scene.has_whole_cards() {
        return Outcome::lacking("a report on whole cards, without a filter by owner");
    }
    scene
        .view
        .cards()
        .filter(is_owned)
        .for_each(|(card, record)| nodes.entry(record.card.node_name()).or_default().push((card, record)));
    let parts: Vec<_> = nodes.par_iter().map(|(_, cards)| of_node(scene, cards)).collect();
    let month =
        |month: usize| parts.iter().fold(Energy::default(), |sum, (months, _)| sum.plus(months[month]));
    let months: Vec<Energy> = (0..scene.months.len()).map(month).collect();
    let (all, resting) = (
        months.iter().copied().fold(Energy::default(), Energy::plus),
        parts.iter().fold(Energy::default(), |sum, part| sum.plus(part.1)),
    );
    if all.kwh == 0.0 {
        return Outcome::lacking("the cards' power (DCGM_FI_DEV_POWER_USAGE, or a power_w column)");
    }
    let mut outcome = Outcome { has_looked: true, ..Outcome::default() };
    figures(scene, &months, all, &mut outcome);
    let works: Vec<usize> =
        scene.each().filter(|(_, work)| scene.terms_of(work).is_some()).map(|(number, _)| number).collect();
    let on_works = |proposal: Proposal| Proposal {
        source: if works.is_empty() { Source::Elsewhere } else { proposal.source },
        works: works.clone(),
        ..proposal
    };
    let mut drift = Estimate::new(0.0, 0.0, 0.0);
    outcome.proposals.extend(idle_power(
        scene,
        resting,
        parts.iter().filter(|part| part.1.kwh > 0.0).count(),
    ));
    // What is switched off needs no cooling.
    let running = 1.0 - (resting.cost / all.cost).min(1.0);
    let a_year_before =
        time::zoned(scene.window.start - 365 * time::DAY, scene.view.zone).strftime("%Y-%m").to_string();
    let earlier = scene
        .site
        .facility
        .range(a_year_before..scene.months[0].clone())
        .map(|(month, facility)| (month, facility.pue));
    let pue = all.with_cooling / all.kwh;
    if let Some((month, best)) =
        earlier.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, best)| pue - best > DRIFT)
    {
        let saving = |part: f64| scene.monthly(all.cost * running * part / pue);
        drift = Estimate::new(0.0, saving(pue - best - DRIFT), saving(pue - best));
        outcome.proposals.push(on_works(Proposal { money: drift, source: Source::Cooling(0.0),
            evidence: vec![format!("The PUE is {pue:.2}, and was {best:.2} in {month}.")],
            formula: format!("{} kWh × ({pue:.2} − {best:.2} − {DRIFT}) × the tariff {}. High: all of the rise.", quantity(all.kwh * running), scene.scaling()),
            assumptions: vec![format!("Rule of thumb: {DRIFT} of the rise is weather. All of it may be, so the low figure is nothing.")],
            risk: "Warmer air leaves less time when a chiller fails.".to_owned(),
            fix: format!("Ask the facility what changed since {month}: set points, containment, filters or free cooling."),
            ..Proposal::about("pue-drift", "the facility") }));
    }
    let cases = scene
        .settings
        .cooling
        .option
        .iter()
        .map(|option| case(scene, option, all, running, drift, &mut outcome));
    let best = cases
        .collect::<Vec<_>>()
        .into_iter()
        .flatten()
        .reduce(|a, b| if b.money.expected > a.money.expected { b } else { a });
    outcome.proposals.extend(best.map(on_works));
    outcome
}

fn figures(scene: &Scene, months: &[Energy], all: Energy, outcome: &mut Outcome) {
    let before = scene.site.facility.range(..scene.months[0].clone()).next_back();
    outcome
        .figures
        .extend(before.map(|(month, facility)| Unit::Factor.figure("pue", "PUE", facility.pue).of(month)));
    for (month, energy) in scene.months.iter().zip(months).filter(|(_, energy)| energy.kwh > 0.0) {
        let figures = [
            Unit::Factor.figure("pue", "PUE", energy.with_cooling / energy.kwh),
            Unit::KilowattHours.figure("card_kwh", "Owned cards drew", energy.kwh),
            Unit::Money.figure("energy_cost", "Energy cost", energy.cost),
            Unit::Money.figure("cooling_cost", "Of that, cooling", energy.cost - energy.at_tariff),
        ];
        outcome.figures.extend(figures.map(|figure| figure.of(month)));
    }
    outcome.figures.push(Unit::Ratio.figure(
        "energy_share",
        "Energy's part of the bill",
        scene.view.total().capacity().cost().map(|bill| all.cost / bill),
    ));
    let unlisted: Vec<&String> =
        scene.months.iter().filter(|month| !scene.site.facility.contains_key(*month)).collect();
    outcome.needs.extend(unlisted.first().map(|month| {
        format!("a facility table with the PUE of {month} and the months before, to see it drift")
    }));
}

fn idle_power(scene: &Scene, resting: Energy, nodes: usize) -> Option<Proposal> {
    let saving = Some(scene.monthly(resting.cost)).filter(|&saving| saving >= 1.0)?;
    Some(Proposal {
        kind: SavingKind::Cash,
        money: Estimate::new(0.0, saving, saving),
        evidence: vec![format!(
            "They drew {} kWh while all their cards stood free for {LONG_REST} hours or more.",
            quantity(resting.kwh)
        )],
        formula: format!("{} kWh × the PUE × the tariff {}.", quantity(resting.kwh), scene.scaling()),
        assumptions: vec![match scene.settings.cooling.nic_watts_per_gpu {
            Some(watts) => {
                format!("Network cards add {watts} W for each GPU. The rest of the server is not counted.")
            }
            None => "Only the GPUs are counted; `nic_watts_per_gpu` under [cooling] adds network cards."
                .to_owned(),
        }],
        risk: "The next job waits for a boot, and some nodes fail to come back.".to_owned(),
        fix:
            "Switch nodes off after an hour without work: Slurm's SuspendTime=3600, or a cluster autoscaler."
                .to_owned(),
        ..Proposal::about("idle-power", &count(nodes, "node"))
    })
}

/// Its figures are given whether it pays or not.
fn case(
    scene: &Scene,
    option: &CoolingOption,
    all: Energy,
    running: f64,
    drift: Estimate,
    outcome: &mut Outcome,
) -> Option<Proposal> {
    let after = option.pue * option.tariff_per_kwh.map_or(all.at_tariff, |tariff| all.kwh * tariff);
    let (saved, spread) =
        (scene.monthly((all.cost - after) * running), option.capital_cost / option.lifetime_years / 12.0);
    let payback = (saved > 0.0).then(|| option.capital_cost / saved);
    let figures = [
        Unit::Money.figure("energy_saved", "Saves a month", saved),
        Unit::Months.figure("payback_months", "Pays back in", payback),
    ];
    outcome.figures.extend(figures.map(|figure| figure.of(&option.name)));
    // What mending the drift wins is not won again.
    let net = |part: f64, mended: Option<f64>| part * saved - mended.unwrap_or(0.0) - spread;
    (saved > spread).then(|| Proposal {
        money: Estimate::new(net(0.8, drift.expected), net(1.0, drift.expected), net(1.2, drift.high)),
        alone: Some(Estimate::new(net(0.8, None), net(1.0, None), net(1.2, None))),
        source: Source::Cooling(spread),
        evidence: vec![format!(
            "At a PUE of {}, energy would cost {} a month less. Its {} pay back in {} months.",
            option.pue, scene.money(saved), scene.money(option.capital_cost), quantity(payback.unwrap_or_default())
        )],
        formula: format!("{} of energy, less any drift that is mended first, − {} of capital a month, over {} years.", scene.money(saved), scene.money(spread), option.lifetime_years),
        assumptions: vec!["Its PUE and cost are as the settings state, and only the GPUs' energy is counted. Low and high take a fifth less and more energy.".to_owned()],
        risk: "It is capital spent now, against a load and a tariff that may change.".to_owned(),
        fix: format!("Put the case for {} to finance.", option.name),
        ..Proposal::about("pays-back", &option.name)
    })
}
