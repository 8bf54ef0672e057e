//! The operator's side: how much spot is safe to sell, what it earns, and whether promises were kept.

use std::collections::BTreeMap;

use gputhrift_ledger::Item;
use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::settings::ChargeBasis;
use gputhrift_model::time::MINUTE;
use gputhrift_model::words::quantity;
use gputhrift_sharing::history::peak;

use crate::checkpoint::{Interruptions, is_a_spot_class, is_spot, rhythm};
use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;

pub fn safe_to_sell(capacity: f64, reserved_peak: f64, headroom: f64) -> f64 {
    (capacity - reserved_peak * (1.0 + headroom) + 1e-9).floor().max(0.0)
}

pub fn assess(scene: &Scene, interruptions: &Interruptions) -> Outcome {
    let (settings, mut outcome) = (&scene.settings.spot, Outcome::default());
    if !scene.has_whole_cards() {
        return outcome;
    }
    let on_spot = |work: &&crate::work::Work| is_spot(scene.settings, work.allocation);
    if settings.discount.is_some() || scene.works.iter().any(|work| on_spot(&work)) {
        headroom(scene, &mut outcome);
    }
    outcome.figures.extend(revenue(scene));
    // A notice is of use only if a checkpoint can be written in it.
    let longest_write =
        scene.works.iter().filter(on_spot).filter_map(rhythm).map(|rhythm| rhythm.write).reduce(f64::max);
    outcome.figures.extend(longest_write.map(|write| {
        Unit::Seconds.figure(
            "notice_seconds",
            "Notice to promise",
            (write * 1.5).ceil() * (MINUTE / 1_000) as f64,
        )
    }));
    let events = interruptions.of_spot;
    if events.hours > 0.0 {
        let daily = events.count / events.hours * 24.0;
        outcome.has_looked = true;
        outcome.figures.push(Unit::Count.figure("preemptions_per_day", "Preemptions of a job a day", daily));
        outcome.proposals.extend(settings.sla_preemptions_per_day.filter(|&promised| daily > promised).map(
            |promised| Proposal {
                evidence: vec![format!(
                    "A spot job was preempted {} times a day, where {promised} are promised.",
                    quantity(daily)
                )],
                risk: "Selling less spot earns less.".to_owned(),
                fix: "Sell no more than is safe at the reserved peak, or promise less.".to_owned(),
                ..Proposal::about("sla-missed", "spot")
            },
        ));
    }
    outcome
}

fn headroom(scene: &Scene, outcome: &mut Outcome) {
    for (model, works) in scene.grouped(|work| Some(work.model())) {
        let shares = |of_spot: bool| {
            let runs = works
                .iter()
                .flat_map(|&work| &scene.works[work].runs)
                .filter(move |run| is_spot(scene.settings, run.allocation) == of_spot);
            runs.flat_map(|run| &run.holdings)
                .flat_map(|(_, holding)| &holding.shares)
                .map(|&(time, share)| (time, share.cards()))
        };
        let (reserved, at) = peak(shares(false));
        let reserved = (reserved * 1e3).round() / 1e3;
        let cards = scene.view.cards().filter(|(_, record)| {
            record.model_name() == model && (reserved == 0.0 || record.present.contains(at))
        });
        let capacity: f64 = cards.map(|(_, record)| record.size.cards()).sum();
        let (sold, safe) =
            (peak(shares(true)).0, safe_to_sell(capacity, reserved, scene.settings.spot.headroom));
        let figures = [
            Unit::Count.figure("gpus", "GPUs", capacity),
            Unit::Count.figure("reserved_peak", "Reserved peak", reserved),
            Unit::Count.figure("spot_peak", "Spot peak", sold),
            Unit::Count.figure("safe_to_sell", "Safe to sell", safe),
        ];
        outcome.figures.extend(figures.map(|figure| figure.of(model)));
        outcome.proposals.extend((sold > safe + 0.5 && reserved + sold > capacity).then(|| Proposal {
            evidence: vec![format!(
                "Spot took up to {sold:.0} GPUs, and reserved work up to {reserved:.0}, of {capacity:.0}."
            )],
            risk: "Spot above the headroom is preempted whenever reserved work peaks.".to_owned(),
            fix: format!("Promise spot on {safe:.0} of them at most, and sell the rest without any promise."),
            ..Proposal::about("oversold", model)
        }));
    }
}

fn revenue(scene: &Scene) -> Vec<Figure> {
    let settings = scene.settings;
    if !settings.has_rate_card() {
        return Vec::new();
    }
    let is_spot_rule = |rule: usize| {
        let rule = &settings.charge[rule];
        let mut names = [&rule.qos, &rule.partition, &rule.priority_class].into_iter().flatten();
        names.any(|name| is_a_spot_class(settings, name))
    };
    let (mut earned, mut reserved, mut covered) = (BTreeMap::<bool, f64>::new(), 0.0, 0.0);
    for (key, line) in scene.view.statement(settings) {
        let charge = key.item.terms(settings).map_or(line.cost, |(rate, per)| {
            rate * if per == ChargeBasis::AllocatedHour { line.gpu_hours } else { line.useful_hours }
        });
        *earned.entry(matches!(key.item, Item::Usage(Some(rule)) if is_spot_rule(rule))).or_default() +=
            charge;
        match key.item {
            Item::Reservation(_) => reserved += line.gpu_hours,
            Item::Covered(_) => covered += line.gpu_hours,
            Item::Usage(_) | Item::Unallocated => {}
        }
    }
    let of = |is_spot| earned.get(&is_spot).copied().unwrap_or(0.0);
    let figures = [
        Unit::Money.figure("reserved_revenue", "Reserved revenue", of(false)),
        Unit::Money.figure("spot_revenue", "Spot revenue", of(true)),
    ];
    figures
        .into_iter()
        .chain(
            (reserved > 0.0)
                .then(|| Unit::Ratio.figure("reserved_use", "Reservations used", covered / reserved)),
        )
        .collect()
}
