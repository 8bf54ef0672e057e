//! The rightsizing lever: work that a cheaper card of the same fleet would carry for less, slowdown included.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Amount, CardRecord};
use gputhrift_model::catalog::GpuModel;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::prices::model_matches;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::Role;
use gputhrift_model::signal::Signal;
use gputhrift_model::site::Precision;
use gputhrift_model::time;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{percent, quantity};

use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;
use crate::work::Work;

/// Speeds from data sheets are too rough for a smaller gain to be believed.
const WORTHWHILE: f64 = 0.15;
/// A server that is busier than this on average has no room for its peaks.
const BUSIEST_SERVER: f64 = 0.7;

/// Free hours come in scraps, so only this part of them can take new work.
const USABLE: f64 = 0.5;

/// Parts of the time, from 0 to 1.
#[derive(Clone, Copy)]
pub struct Profile {
    pub activity: f64,
    pub tensor: f64,
    pub dram: f64,
}

impl Profile {
    pub fn is_compute_bound(self) -> bool {
        self.tensor >= self.dram
    }

    /// How many times longer its kernels take: at worst, by what binds it, and at best.
    pub fn slowdowns(self, from: &GpuModel, to: &GpuModel) -> Option<[f64; 3]> {
        let (compute, bandwidth) =
            (from.fp16_tflops? / to.fp16_tflops?, from.bandwidth_gb_s? / to.bandwidth_gb_s?);
        let worst = compute.max(bandwidth);
        // Neither the tensor cores nor the memory can be busy for more than all of the time.
        let best = ((self.tensor * compute).max(self.dram * bandwidth) / self.activity)
            .max(compute.min(bandwidth).min(1.0))
            .min(worst);
        Some([worst, if self.is_compute_bound() { compute } else { bandwidth }.max(best), best])
    }

    /// The time in which the card rests does not stretch.
    pub fn stretch(self, slowdown: f64) -> f64 {
        1.0 + self.activity * (slowdown - 1.0)
    }
}

pub fn memory_gib(model: &GpuModel) -> Option<f64> {
    model.usable_gib.or(model.memory_gb.map(|gb| gb * 1e9 / f64::from(1 << 30)))
}

/// The cards of one model in one cluster.
struct Stock<'a> {
    card: &'a CardRecord,
    all: Amount,
    free_hours: f64,
    usable_hours: f64,
    is_rented: bool,
    nodes: BTreeSet<String>,
    partitions: BTreeSet<String>,
    cards: usize,
    /// The GPU-hours that would come, less those that would go.
    moved: f64,
}

fn stocks<'a>(scene: &Scene<'a>) -> BTreeMap<(&'a str, &'a str), Stock<'a>> {
    let (view, mut stocks) = (scene.view, BTreeMap::new());
    for (card, record) in view
        .ledger
        .cards
        .iter()
        .enumerate()
        .filter(|(_, record)| record.model.is_some() && record.instances.is_empty())
    {
        let stock =
            stocks.entry((record.card.cluster.as_str(), record.model_name())).or_insert_with(|| Stock {
                card: record,
                all: Amount::default(),
                free_hours: 0.0,
                usable_hours: 0.0,
                is_rented: false,
                nodes: BTreeSet::new(),
                partitions: BTreeSet::new(),
                cards: 0,
                moved: 0.0,
            });
        let held = (0..record.holdings.len())
            .map(|holding| view.tally_of(gputhrift_ledger::HoldingId { card, holding }).allocated());
        stock.all += held.chain([view.unallocated_on(card)]).sum();
        stock.free_hours += view.unallocated_on(card).hours();
        stock.is_rented |= view
            .charged_hours(card)
            .last()
            .and_then(|(_, charge)| charge)
            .is_some_and(|charge| charge.kind == SavingKind::Cash);
        stock.nodes.extend(Some(record.card.node.clone()).filter(|node| !node.is_empty()));
        let runs = record
            .holdings
            .iter()
            .filter_map(|holding| view.ledger.allocations[holding.allocation].scheduler.as_ref());
        stock
            .partitions
            .extend(runs.map(|run| run.partition.clone()).filter(|partition| !partition.is_empty()));
        stock.cards += 1;
    }
    let usable = USABLE * scene.part_of_the_free();
    stocks.values_mut().for_each(|stock| stock.usable_hours = usable * stock.free_hours);
    stocks.retain(|_, stock| stock.all.unpriced == GpuTime::ZERO && !stock.all.is_empty());
    stocks
}

fn role(work: &Work) -> Role {
    work.traits.role.unwrap_or(match work.traits.class {
        Some(Class::Serving | Class::Interactive) => Role::LatencyInference,
        Some(Class::Batch) => Role::ThroughputInference,
        _ if work.nodes() > 1 || work.gpus() >= 8 => Role::LargeTraining,
        _ => Role::FineTuning,
    })
}

struct Move<'a> {
    to: (&'a str, &'a str),
    rate: f64,
    slowdown: f64,
    /// How many times more hours it holds: at worst, expected, and at best.
    stretch: [f64; 3],
    is_measured: bool,
}

fn trial<'a>(
    scene: &Scene,
    work: &Work,
    profile: Profile,
    to: (&'a str, &'a str),
    stock: &Stock,
) -> Option<Move<'a>> {
    let (from, model, limits) =
        (work.card.model.as_deref()?, stock.card.model.as_deref()?, &scene.settings.rightsizing);
    let memory = work.memory_gib()? * (1.0 + scene.settings.sharing.headroom);
    let needs_nvlink = work.gpus() > 1 && from.nvlink_gb_s != Some(0.0);
    let fits = memory <= memory_gib(model)?
        && (!needs_nvlink || model.nvlink_gb_s > Some(0.0))
        && (work.traits.precision != Some(Precision::Fp8) || model.fp8);
    let measured = work
        .traits
        .slowdown
        .iter()
        .find(|(name, _)| model_matches(name, &stock.card.card, Some(model)))
        .map(|(_, &factor)| factor);
    let slowdowns = measured.map(|factor| [factor; 3]).or(profile.slowdowns(from, model))?;
    let waits_for_others = role(work) == Role::LatencyInference && !work.is(Class::Interactive);
    let stretch = slowdowns.map(|slowdown| match () {
        () if waits_for_others => {
            (profile.activity * slowdown / BUSIEST_SERVER.max(profile.activity)).max(1.0).ceil()
        }
        () if measured.is_some() => slowdown,
        () => profile.stretch(slowdown),
    });
    let (felt, most) = match role(work) {
        Role::LargeTraining => (stretch[1], limits.large_training),
        Role::FineTuning => (stretch[1], limits.fine_tuning),
        Role::LatencyInference => (slowdowns[1], limits.latency_inference),
        Role::ThroughputInference => (stretch[1], limits.throughput_inference),
    };
    // Renting more would turn paid-for capacity into new spending.
    let has_room = stock.is_rented && work.kind == SavingKind::Cash
        || stock.moved + work.used().hours() * stretch[1] <= stock.usable_hours;
    let rate = stock.all.money.amount() / stock.all.hours();
    (fits && felt <= most && has_room && rate < work.rate()?).then_some(Move {
        to,
        rate,
        slowdown: felt,
        stretch,
        is_measured: measured.is_some(),
    })
}

pub fn assess(scene: &Scene) -> Outcome {
    let mut stocks = stocks(scene);
    if stocks.is_empty() {
        return Outcome::lacking("GPU models that are in the catalog and have a price");
    }
    let (mut outcome, mut unknown) =
        (Outcome { has_looked: stocks.len() == 1, ..Outcome::default() }, Vec::new());
    let mut works: Vec<_> = scene
        .each()
        .filter(|(_, work)| stocks.len() > 1 && work.has_whole_cards && work.used().hours() >= 4.0)
        .collect();
    works.sort_by_key(|(_, work)| std::cmp::Reverse(work.used().money));
    for (number, work) in works {
        let signals = [
            work.activity(),
            work.mean(Signal::Tensor),
            work.mean(Signal::Dram),
            work.memory_gib(),
            work.rate(),
        ];
        let [Some(activity), Some(tensor), Some(dram), Some(_), Some(rate)] = signals else {
            unknown.push(work.name.as_str());
            continue;
        };
        outcome.has_looked = true;
        // Work without tensor cores may be FP64, whose speed the catalog does not give.
        if tensor < 0.05 * activity && work.traits.slowdown.is_empty() || activity == 0.0 {
            continue;
        }
        let (profile, home) =
            (Profile { activity, tensor, dram }, (work.allocation.cluster.as_str(), work.model()));
        let others = stocks.iter().filter(|&(&key, _)| key.0 == home.0 && key != home);
        let cost = |one: &Move| one.rate * one.stretch[1];
        let best = others
            .filter_map(|(&key, stock)| trial(scene, work, profile, key, stock))
            .min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let Some(best) = best.filter(|best| cost(best) <= (1.0 - WORTHWHILE) * rate) else { continue };
        outcome.proposals.push(proposal(scene, number, profile, &best, &stocks[&best.to]));
        for (key, hours) in [(home, -1.0), (best.to, best.stretch[1])] {
            stocks.entry(key).and_modify(|stock| stock.moved += hours * work.used().hours());
        }
    }
    outcome.need_for("tensor and DRAM activity, memory use and a price", &unknown);
    for ((cluster, model), stock) in
        stocks.iter().filter(|(_, stock)| stock.moved != 0.0 && scene.has_whole_cards())
    {
        let name = if cluster.is_empty() { (*model).to_owned() } else { format!("{cluster}/{model}") };
        let in_use = |more: f64| {
            ((stock.all.hours() - stock.free_hours + more) / time::hours(scene.length) * 10.0).round() / 10.0
        };
        let figures = [
            Unit::Count.figure("gpus", "GPUs", stock.cards as f64),
            Unit::Count.figure("gpus_held_today", "Held today", in_use(0.0)),
            Unit::Count.figure("gpus_held_after", "Held after the moves", in_use(stock.moved)),
        ];
        outcome.figures.extend(figures.map(|figure| figure.of(&name)));
    }
    outcome
}

fn proposal(scene: &Scene, number: usize, profile: Profile, best: &Move, stock: &Stock) -> Proposal {
    let (work, model) = (&scene.works[number], best.to.1);
    let rate = work.rate().unwrap_or_default();
    let [low, expected, high] = best.stretch.map(|stretch| 1.0 - stretch * best.rate / rate);
    let partitions: Vec<String> = stock.partitions.iter().cloned().collect();
    Proposal {
        evidence: vec![
            format!(
                "On {} it needs {} GiB, and is bound by {}: tensor activity {}, DRAM activity {}.",
                work.model(), quantity(work.memory_gib().unwrap_or_default()),
                if profile.is_compute_bound() { "compute" } else { "memory bandwidth" }, percent(profile.tensor), percent(profile.dram)
            ),
            format!("On {model} its work would take {:.2} times as long, and cost {} as much.", best.slowdown, percent(1.0 - expected)),
        ],
        formula: format!("{} GPU-hours × ({rate:.2} − {:.2} × {:.2}) {}.", quantity(work.used().hours()), best.rate, best.stretch[1], scene.scaling()),
        assumptions: [
            Some(if best.is_measured {
                "The slowdown is the site's own measurement."
            } else {
                "Rule of thumb: speed follows the data sheets' FP16 rate or bandwidth, whichever binds. `slowdown` in [[workload]] gives a measurement."
            }),
            (!stock.is_rented).then_some("Half of the other cards' free hours can take it."),
(stock.all.indicative > GpuTime::ZERO).then_some("The other card's rate is an indicative list price."),
        ]
        .into_iter()
        .flatten()
        .map(str::to_owned)
        .collect(),
        risk: "It runs slower there, and may wait longer for a card. Try one run first.".to_owned(),
        fix: match partitions.first() {
            Some(partition) => format!("Run it on {model}, in the partition {partition}."),
            None => format!("Run it on {model}."),
        },
        remedy: Remedy::Move { model: stock.card.card.model.clone(), nodes: stock.nodes.iter().cloned().collect(), partitions },
        ..Proposal::cheapening(scene, "oversized-card", &[number], Estimate::new(low, expected, high))
    }
}
