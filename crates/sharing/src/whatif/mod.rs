//! The same workloads on the same cards under each way of sharing, side by side.

mod simulation;
mod verdict;

use gputhrift_model::plan::{CardType, Class, Mode, Profile, Workload};
use gputhrift_model::words::quantity;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use self::simulation::{Client, Discipline, Trace, simulate};
use crate::geometry::Geometry;
use crate::need::{TOLERANCE, sm_share};

/// Simulated over all distinct cards, and at least for each.
const PIECES: (usize, usize) = (400_000, 2_000);
pub const MOST_ON_A_CARD: usize = 128;

pub struct Question {
    /// Each card, with one workload for each replica on it.
    pub cards: Vec<(CardType, Vec<Workload>)>,
    pub are_machines: bool,
    pub switch_overhead: f64,
    /// How long one request or step takes on a card of its own.
    pub work_ms: f64,
    pub seed: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Answer {
    pub replicas: usize,
    pub gpus: usize,
    pub models: Vec<String>,
    pub seed: u64,
    /// The part of the time in which two or more want a card, if none is slowed.
    pub two_or_more_active: f64,
    /// The chance that an active one then meets another.
    pub active_meets_another: f64,
    pub modes: Vec<Outcome>,
    /// What the figures mean for this case.
    pub diagnosis: Vec<String>,
    /// The time-sliced vGPU profiles of the first model.
    pub vgpu_profiles: Vec<VgpuProfile>,
    pub assumptions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct VgpuProfile {
    pub name: String,
    pub framebuffer_gb: u32,
    pub vms_per_card: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Way {
    /// A card for each, which for machines is pass-through.
    Whole,
    Mig,
    Mps,
    TimeSlicing,
    VgpuBestEffort,
    VgpuEqualShare,
    VgpuFixedShare,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Outcome {
    pub mode: Way,
    pub gpus: usize,
    /// Of MIG or vGPU, on the fullest card.
    pub profile: Option<String>,
    /// Null if they do not fit.
    pub speed: Option<Speed>,
    /// Why it should not be used, if the planner would not.
    pub objection: Option<String>,
    pub memory_risk: String,
    pub crash: String,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Speed {
    /// Work done, against a card for each.
    pub throughput: f64,
    /// The mean time of a piece of work, against a card for each.
    pub slowdown: f64,
    /// The slowdown that would remain if switching were free.
    pub slowdown_from_division: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// The part of a workload's active time in which another competes for its SMs. Slowed work is active longer.
    pub contention: f64,
}

impl Way {
    pub fn mode(self) -> Mode {
        match self {
            Self::Whole => Mode::Whole,
            Self::Mig => Mode::Mig,
            Self::Mps => Mode::Mps,
            Self::TimeSlicing => Mode::TimeSlicing,
            _ => Mode::Vgpu,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Whole => "Whole GPUs",
            Self::Mig => "MIG",
            Self::Mps => "MPS",
            Self::TimeSlicing => "Time-slicing",
            Self::VgpuBestEffort => "vGPU, best effort",
            Self::VgpuEqualShare => "vGPU, equal share",
            Self::VgpuFixedShare => "vGPU, fixed share",
        }
    }
}

/// Cards whose workloads are alike in size are simulated once.
struct Load<'a> {
    card: &'a CardType,
    members: &'a [Workload],
    copies: usize,
}

/// Deals replicas to cards, the largest first and each to the card with least memory taken.
pub fn deal(card: &CardType, workloads: &[Workload], cards: usize) -> Vec<(CardType, Vec<Workload>)> {
    let mut replicas: Vec<&Workload> = workloads
        .iter()
        .flat_map(|one| std::iter::repeat_n(one, (one.replicas * one.gpus) as usize))
        .collect();
    replicas.sort_by(|a, b| b.memory_gib.total_cmp(&a.memory_gib));
    let mut dealt = vec![(0.0, Vec::new()); cards.min(replicas.len())];
    for replica in replicas {
        let emptiest =
            dealt.iter_mut().min_by(|a, b| f64::total_cmp(&a.0, &b.0).then(a.1.len().cmp(&b.1.len())));
        if let Some((memory, members)) = emptiest {
            *memory += replica.memory_gib;
            members.push(replica.clone());
        }
    }
    dealt.into_iter().map(|(_, members)| (card.clone(), members)).collect()
}

/// Every card must have a workload.
pub fn answer(question: &Question) -> Answer {
    let mut loads: Vec<Load> = Vec::new();
    for (card, members) in &question.cards {
        let sizes = |members: &[Workload]| {
            members.iter().map(|one| (one.memory_gib, one.compute, one.duty)).collect::<Vec<_>>()
        };
        match loads
            .iter_mut()
            .find(|load| load.card.model == card.model && sizes(load.members) == sizes(members))
        {
            Some(load) => load.copies += 1,
            None => loads.push(Load { card, members, copies: 1 }),
        }
    }
    loads.sort_by_key(|load| std::cmp::Reverse(load.members.len()));
    let replicas = question.cards.iter().map(|(_, members)| members.len()).sum();
    let has_vgpu = loads.iter().all(|load| !load.card.vgpu_sizes.is_empty());
    let vgpu =
        [Way::VgpuBestEffort, Way::VgpuEqualShare, Way::VgpuFixedShare].into_iter().filter(|_| has_vgpu);
    let in_one_system = [Way::Mps, Way::TimeSlicing].into_iter().filter(|_| !question.are_machines);
    let ways: Vec<Way> = [Way::Whole, Way::Mig].into_iter().chain(in_one_system).chain(vgpu).collect();
    // The chances of meeting are shown to a tenth of a percent, which takes more pieces where few share a card.
    let pieces = PIECES.0 * (32 / loads[0].members.len()).clamp(1, 8);
    let alone = run(&loads, &vec![Discipline::Reserved(1.0); loads.len()], pieces, question.seed);
    let mut models: Vec<String> = loads.iter().map(|load| load.card.model.clone()).collect();
    models.sort();
    models.dedup();
    let first = loads[0].card;
    let mut answer = Answer {
        replicas,
        gpus: question.cards.len(),
        models,
        seed: question.seed,
        two_or_more_active: alone.crowded,
        active_meets_another: alone.meets_another,
        modes: ways.into_par_iter().map(|way| outcome(way, &loads, alone.rate, question)).collect(),
        diagnosis: Vec::new(),
        vgpu_profiles: (first.vgpu_sizes.iter())
            .map(|&size| VgpuProfile {
                name: first.vgpu_name(size),
                framebuffer_gb: size.gb,
                vms_per_card: size.max_vms,
            })
            .collect(),
        assumptions: verdict::assumptions(question),
    };
    answer.diagnosis = verdict::diagnosis(&answer, question);
    answer
}

fn outcome(way: Way, loads: &[Load], rate_alone: f64, question: &Question) -> Outcome {
    let arranged = |overhead: f64| {
        loads.iter().map(|load| arrange(way, load, overhead)).collect::<Result<Vec<_>, String>>()
    };
    let trace = |overhead: f64| {
        let disciplines: Vec<Discipline> =
            arranged(overhead).ok()?.into_iter().map(|(discipline, _)| discipline).collect();
        Some(run(loads, &disciplines, PIECES.0, question.seed))
    };
    let mean = |trace: &Trace| trace.latencies.iter().sum::<f64>() / trace.latencies.len() as f64;
    let speed = trace(question.switch_overhead).map(|mut timed| {
        timed.latencies.sort_by(f64::total_cmp);
        let at = |part: f64| {
            timed.latencies[((timed.latencies.len() - 1) as f64 * part) as usize] * question.work_ms
        };
        let switches = way.mode() > Mode::Mps;
        let competes = matches!(way, Way::Mps | Way::TimeSlicing | Way::VgpuBestEffort);
        Speed {
            throughput: (timed.rate / rate_alone).min(1.0),
            slowdown: mean(&timed),
            slowdown_from_division: switches
                .then(|| trace(0.0))
                .flatten()
                .map_or(mean(&timed), |free| mean(&free)),
            p50_ms: at(0.5),
            p99_ms: at(0.99),
            contention: if competes { timed.meets_another } else { 0.0 },
        }
    });
    let arranged = arranged(0.0);
    let members = || question.cards.iter().map(|(_, members)| &members[..]);
    Outcome {
        mode: way,
        gpus: if way == Way::Whole { members().map(<[_]>::len).sum() } else { question.cards.len() },
        profile: arranged.as_ref().ok().and_then(|all| all[0].1.clone()),
        speed,
        objection: members()
            .filter(|members| members.len() > 1)
            .find_map(|members| objection(way.mode(), members)),
        memory_risk: arranged.err().unwrap_or_else(|| verdict::memory_risk(way.mode()).to_owned()),
        crash: verdict::crash(way.mode(), loads[0].members.len()),
    }
}

/// Each card counts by its copies, and each piece of work by how often it happens.
fn run(loads: &[Load], disciplines: &[Discipline], pieces: usize, seed: u64) -> Trace {
    let weight = |load: &Load| load.copies as f64 * load.members.iter().map(|one| one.duty).sum::<f64>();
    let all_weight: f64 = loads.iter().map(weight).sum();
    let cards: f64 = loads.iter().map(|load| load.copies as f64).sum();
    let mut all = Trace::default();
    for (load, &discipline) in loads.iter().zip(disciplines) {
        let clients: Vec<Client> =
            load.members.iter().map(|one| Client { compute: one.compute, duty: one.duty }).collect();
        let part = weight(load) / all_weight;
        let pieces = ((pieces as f64 * part) as usize).max(PIECES.1).next_multiple_of(clients.len());
        let trace = simulate(&clients, discipline, pieces, seed);
        all.latencies.extend(trace.latencies);
        all.rate += trace.rate * load.copies as f64;
        all.crowded += trace.crowded * load.copies as f64 / cards;
        all.meets_another += trace.meets_another * part;
    }
    all
}

/// How the card is shared and with which profile, or else why they do not fit.
fn arrange(way: Way, load: &Load, overhead: f64) -> Result<(Discipline, Option<String>), String> {
    let (card, count) = (load.card, load.members.len());
    let memories = || load.members.iter().map(|one| one.memory_gib);
    let (largest, total) = (memories().fold(0.0, f64::max), memories().sum::<f64>());
    let has = |needed: f64, what: &str| {
        let fault = || {
            format!(
                "Out of memory: {what} {} GiB, and the card has {}.",
                quantity(needed),
                quantity(card.memory_gib)
            )
        };
        (needed <= card.memory_gib + TOLERANCE).then_some(()).ok_or_else(fault)
    };
    match way {
        Way::Whole if load.members.iter().all(|one| one.model.is_some()) => {
            Ok((Discipline::Reserved(1.0), None))
        }
        Way::Whole => has(largest, "one needs").map(|()| (Discipline::Reserved(1.0), None)),
        Way::Mig => equal_instances(card, count, largest)
            .map(|one| (Discipline::Reserved(sm_share(one, card)), Some(one.name.clone()))),
        Way::Mps if count > card.mps_clients as usize => {
            Err(format!("MPS allows {} clients.", card.mps_clients))
        }
        Way::Mps => has(total, "together they need").map(|()| (Discipline::SideBySide, None)),
        Way::TimeSlicing => has(total, "together they need").map(|()| (Discipline::Turns { overhead }, None)),
        _ => {
            let mut sizes = card.vgpu_sizes.iter().filter(|size| f64::from(size.gb) + TOLERANCE >= largest);
            let size = match sizes.rfind(|size| size.max_vms as usize >= count) {
                _ if count == 1 => return Ok((Discipline::Reserved(1.0), None)),
                Some(&size) => size,
                None => {
                    return Err(format!(
                        "No vGPU profile gives {count} machines {} GB each.",
                        quantity(largest)
                    ));
                }
            };
            let discipline = match way {
                Way::VgpuBestEffort => Discipline::Turns { overhead },
                Way::VgpuEqualShare => Discipline::Allotted { turns: count, overhead },
                _ => Discipline::Allotted { turns: size.max_vms as usize, overhead },
            };
            Ok((discipline, Some(card.vgpu_name(size))))
        }
    }
}

/// The profile with most SMs of which the card holds so many.
fn equal_instances(card: &CardType, count: usize, memory_gib: f64) -> Result<&Profile, String> {
    let geometry = Geometry::of(card);
    let roomy = || {
        card.profiles.iter().enumerate().filter(|(_, profile)| profile.memory_gib + TOLERANCE >= memory_gib)
    };
    let enough = roomy().filter(|&(index, _)| usize::from(geometry.most(index)) >= count);
    enough.map(|(_, profile)| profile).max_by_key(|profile| profile.sms).ok_or_else(|| {
        match roomy().map(|(index, _)| geometry.most(index)).max() {
            _ if card.profiles.is_empty() => format!("{} has no MIG.", card.model),
            most => format!(
                "A card holds {} instances of {} GiB, not {count}.",
                most.unwrap_or(0),
                quantity(memory_gib)
            ),
        }
    })
}

fn objection(mode: Mode, members: &[Workload]) -> Option<String> {
    let has = |class: Class| members.iter().any(|one| one.class == class);
    let differ =
        |key: fn(&Workload) -> &String| members.windows(2).any(|pair| key(&pair[0]) != key(&pair[1]));
    let words = match mode {
        Mode::Whole => return None,
        _ if members.iter().any(|one| one.gpus > 1) => "Work on several GPUs needs whole ones.",
        Mode::Mig => return None,
        _ if differ(|one| &one.tenant) => "Tenants share a card only by MIG.",
        _ if has(Class::Training) => "Training needs a whole GPU or a MIG instance.",
        Mode::Mps if has(Class::Interactive) => "One crash ends all, and interactive work crashes often.",
        Mode::Mps if has(Class::Serving) && differ(|one| &one.name) => {
            "Serving shares by MPS only with its own replicas."
        }
        Mode::TimeSlicing | Mode::Vgpu if has(Class::Serving) => {
            "Taking turns cannot keep a latency objective."
        }
        _ => return None,
    };
    Some(words.to_owned())
}
