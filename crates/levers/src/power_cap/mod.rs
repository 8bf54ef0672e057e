//! The power-cap lever: energy saved above a cap, less what the lost speed costs. Only owned cards pay for power.

mod curve;

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::State;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::prices::{Owned, model_matches};
use gputhrift_model::remedy::Remedy;
use gputhrift_model::words::{percent, quantity, some_of};

pub use self::curve::{Curve, USUAL_LOSS};
use crate::combine::Source;
use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;
use crate::work::Work;

const STEP_W: f64 = 5.0;
/// Of the work's energy bill.
const WORTHWHILE: f64 = 0.02;

/// By steps of draw: the GPU-hours, and those × the price of a card's kWh.
#[derive(Default)]
struct Draws(BTreeMap<u32, (f64, f64)>);

#[derive(Clone, Copy, Default)]
struct Effect {
    energy_bill: f64,
    energy_saved: f64,
    extra_hours: f64,
    /// The GPU-hours in which it drew more than the cap.
    capped_hours: f64,
}

impl Draws {
    /// An hour's histogram gives the shape, and its energy the mean.
    fn add(&mut self, scene: &Scene, work: &Work, owned: &Owned, keeps: impl Fn(usize) -> bool) {
        let mut steps = [(0.0, 0.0); 512];
        for (id, holding) in work.holdings() {
            for row in holding
                .hours
                .iter()
                .filter(|row| row.states[State::Dormant as usize] + row.states[State::Stuck as usize] == 0)
            {
                let (hour, position) = (scene.view.hour_at(id.card, row.slot).0, scene.position(row.slot));
                let Some((mean, limit_mw)) =
                    hour.mean_watts().zip(hour.power_limit_mw).filter(|_| keeps(position))
                else {
                    continue;
                };
                let all: f64 = hour.power_histogram.iter().map(|&time| f64::from(time)).sum();
                let tenths = || {
                    (0..).zip(hour.power_histogram).filter(|&(_, time)| time > 0).map(|(tenth, time)| {
                        ((f64::from(tenth) + 0.5) * f64::from(limit_mw) / 1e4, f64::from(time) / all)
                    })
                };
                let (offset, (pue, tariff), held) = (
                    mean - tenths().map(|(watts, part)| watts * part).sum::<f64>(),
                    scene.power_terms(owned, position),
                    row.held().hours(),
                );
                for (watts, part) in tenths() {
                    let step = &mut steps[(((watts + offset) / STEP_W + 0.5) as usize).min(511)];
                    *step = (step.0 + held * part, step.1 + held * part * pue * tariff);
                }
            }
        }
        for (step, (hours, priced)) in (0..).zip(steps).filter(|(_, (hours, _))| *hours > 0.0) {
            let sum = self.0.entry(step).or_default();
            *sum = (sum.0 + hours, sum.1 + priced);
        }
    }

    fn highest_w(&self) -> f64 {
        self.0.keys().last().map_or(0.0, |&step| f64::from(step) * STEP_W)
    }

    /// Of the same work, which takes longer. `doubt` scales the speed that is lost.
    fn under(&self, cap_w: f64, curve: &Curve, doubt: f64) -> Option<Effect> {
        let mut effect = Effect::default();
        for (&step, &(hours, priced)) in &self.0 {
            let draw_w = f64::from(step) * STEP_W;
            let (speed, capped_w) = curve.under(cap_w, draw_w)?;
            let stretch = (1.0 - (1.0 - speed) * doubt).max(0.01).recip();
            effect.energy_bill += draw_w / 1e3 * priced;
            effect.energy_saved += (draw_w - capped_w * stretch) / 1e3 * priced;
            effect.extra_hours += hours * (stretch - 1.0);
            effect.capped_hours += if draw_w > cap_w { hours } else { 0.0 };
        }
        Some(effect)
    }
}

/// The pattern of the site's curve for it.
fn measurement<'a>(scene: &Scene<'a>, work: &Work) -> Option<(&'a str, &'a str)> {
    let on_its_model =
        |model: &str| model.is_empty() || model_matches(model, &work.card.card, work.card.model.as_deref());
    let own = scene
        .site
        .power_curves
        .iter()
        .find(|point| work.answers_to(&point.workload) && on_its_model(&point.model))?;
    Some((&own.workload, &own.model))
}

pub(crate) fn assess(scene: &Scene) -> Outcome {
    let owned = |work: &&Work| scene.terms_of(work).is_some() && work.has_whole_cards;
    if !scene.works.iter().any(|work| owned(&work)) {
        return crate::cooling::without_owned_cards(scene);
    }
    // Ranks wait for the slowest of them, and a cap slows each card differently.
    let is_safe = |work: &Work| work.gpus() == 1 && (work.is(Class::Serving) || work.is(Class::Batch));
    let unknown = scene.works.iter().filter(owned).filter(|work| {
        work.has_worked()
            && !is_safe(work)
            && !work.is(Class::Interactive)
            && measurement(scene, work).is_none()
    });
    let mut outcome = Outcome::default();
    outcome.need_for(
        "a measured power curve, since training is never capped on a guess",
        &unknown.map(|work| work.name.as_str()).collect::<Vec<_>>(),
    );
    let key = |work| {
        let curve = measurement(scene, work);
        (owned(&work) && (curve.is_some() || is_safe(work))).then(|| (work.cluster(), work.model(), curve))
    };
    for ((.., measured), works) in scene.grouped(key) {
        let points: Vec<_> = scene
            .site
            .power_curves
            .iter()
            .filter(|point| Some((point.workload.as_str(), point.model.as_str())) == measured)
            .collect();
        let Some(curve) = measured.map_or(Some(Curve::Usual), |_| Curve::measured(&points)) else {
            outcome.has_looked = true;
            continue;
        };
        let dear_hours = dear_hours(scene);
        let is_dear = |position: usize| {
            dear_hours
                .is_some_and(|(from, to)| (from..to).contains(&((scene.hours[position].of_week % 24) as u8)))
        };
        let draws = |keeps: &dyn Fn(usize) -> bool| {
            let mut draws = Draws::default();
            works
                .iter()
                .map(|&work| &scene.works[work])
                .filter_map(|work| Some((work, scene.terms_of(work)?)))
                .for_each(|(work, terms)| draws.add(scene, work, &terms, keeps));
            draws
        };
        let always = draws(&|_| true);
        if always.0.is_empty() {
            outcome.need_for("power readings and a power limit", &[&scene.works[works[0]].name]);
            continue;
        }
        outcome.has_looked = true;
        let tries = [
            proposal(scene, &works, &always, &curve, None),
            dear_hours.and_then(|_| proposal(scene, &works, &draws(&is_dear), &curve, dear_hours)),
        ];
        outcome.proposals.extend(
            tries
                .into_iter()
                .flatten()
                .reduce(|a, b| if b.money.expected > a.money.expected { b } else { a }),
        );
    }
    outcome
}

/// From the first hour of the day at which power costs more than its mean, to the last.
fn dear_hours(scene: &Scene) -> Option<(u8, u8)> {
    let week = scene.site.tariff.as_ref()?;
    let mean = |hour: usize| week.iter().skip(hour).step_by(24).sum::<f64>() / 7.0;
    let dear: Vec<u8> =
        (0..24).filter(|&hour| mean(hour.into()) > week.iter().sum::<f64>() / 168.0 + 1e-9).collect();
    Some((*dear.first()?, dear.last()? + 1)).filter(|&(from, to)| to - from < 24)
}

/// Those that only these works ran on, and those that others did too.
fn nodes(scene: &Scene, works: &[usize]) -> (BTreeSet<String>, BTreeSet<String>) {
    let all = || works.iter().map(|&work| &scene.works[work]);
    let own: BTreeSet<usize> = all().flat_map(|work| &work.runs).map(|run| run.number).collect();
    let cards = scene.view.ledger.cards.iter();
    let of_others: BTreeSet<&String> = cards
        .filter(|record| record.holdings.iter().any(|holding| !own.contains(&holding.allocation)))
        .map(|record| &record.card.node)
        .collect();
    all().flat_map(|work| work.node_names(scene.view)).partition(|node| !of_others.contains(node))
}

fn proposal(
    scene: &Scene,
    works: &[usize],
    draws: &Draws,
    curve: &Curve,
    hours: Option<(u8, u8)>,
) -> Option<Proposal> {
    let first = &scene.works[works[0]];
    let (model, capital) = (first.card.model.as_deref()?, scene.terms_of(first)?.rate_at(0.0).amount());
    let (lowest, limit) = (model.min_power_limit_w?, model.power_limit_w?);
    let net = |effect: Effect| effect.energy_saved - effect.extra_hours * capital;
    let caps = ((lowest / STEP_W).ceil() as u32..(limit.min(draws.highest_w()) / STEP_W) as u32)
        .map(|step| f64::from(step) * STEP_W);
    let bearable = |(_, effect): &(f64, Effect)| {
        effect.extra_hours <= (scene.settings.power_cap.max_slowdown - 1.0) * effect.capped_hours
    };
    let (cap, effect) = caps
        .filter_map(|cap| Some((cap, draws.under(cap, curve, 1.0)?)))
        .filter(bearable)
        .max_by(|a, b| net(a.1).total_cmp(&net(b.1)))?;
    (effect.energy_bill > 0.0 && net(effect) > WORTHWHILE * effect.energy_bill).then_some(())?;
    let is_measured = matches!(curve, Curve::Measured(..));
    let doubt = if is_measured { 1.5 } else { 2.0 };
    let [low, high] = [doubt, 1.0 / doubt].map(|doubt| draws.under(cap, curve, doubt).map_or(0.0, net));
    let (nodes, shared) = nodes(scene, works);
    let first_step = (!shared.is_empty())
        .then(|| format!("Give it nodes of its own first, since other work ran on {}. ", some_of(&shared)));
    let when = hours.map(|(from, to)| format!(" from {from:02}:00 to {to:02}:00")).unwrap_or_default();
    Some(Proposal {
        kind: SavingKind::Cash,
        source: Source::Energy(effect.energy_saved / effect.energy_bill),
        money: Estimate::new(if shared.is_empty() { low } else { 0.0 }, net(effect), high)
            .map(|money| scene.monthly(money)),
        evidence: vec![format!(
            "It drew more than {cap} W for {} GPU-hours{when}. Capped there, the same work takes {} less energy, and those hours {} longer.",
            quantity(effect.capped_hours),
            percent(effect.energy_saved / effect.energy_bill),
            percent(effect.extra_hours / effect.capped_hours)
        )],
        formula: format!(
            "({} of energy at the PUE and tariff − {} more GPU-hours × {capital:.2} of capital) {}.",
            scene.money(effect.energy_saved),
            quantity(effect.extra_hours),
            scene.scaling()
        ),
        assumptions: vec![format!(
            "{} Low and high take the loss of speed {doubt} times larger and smaller.",
            if is_measured {
                "The speed under a cap is the site's own measurement."
            } else {
                "Rule of thumb: speed under a cap follows published curves of older cards."
            }
        )],
        risk: "A cap slows whatever runs on the card, so keep other work off these nodes.".to_owned(),
        fix: format!("{}Cap its cards at {cap} W{when}.", first_step.unwrap_or_default()),
        command: (hours.is_none() && shared.is_empty()).then(|| format!("nvidia-smi -pl {cap}")),
        remedy: Remedy::PowerCap {
            watts: cap as u32,
            default_watts: limit as u32,
            nodes: nodes.into_iter().collect(),
            hours,
        },
        ..Proposal::freeing(scene, "above-the-knee", works, Estimate::new(0.0, 0.0, 0.0))
    })
}
