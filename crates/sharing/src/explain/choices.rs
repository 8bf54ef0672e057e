//! For each workload: why it runs as it does, what that shields it from, and what would change it.

use std::collections::{BTreeMap, HashMap};

use gputhrift_model::plan::{
    Brief, CardType, Class, Mode, Plan, PlannedGpu, Platform, Profile, Seat, WHOLE, Workload,
};
use gputhrift_model::words::{count, percent, quantity};
use schemars::JsonSchema;
use serde::Serialize;

use crate::geometry::Geometry;
use crate::need::{Need, TOLERANCE, footprint, sm_share};

/// A need that exceeds a smaller profile by no more than this part of itself nearly fits.
const NEAR: f64 = 0.1;

/// How some of one workload's replicas run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Choice {
    pub name: String,
    pub model: String,
    pub mode: Mode,
    pub profile: Option<String>,
    /// GPUs, instances or shared places.
    pub places: usize,
    pub why: String,
    pub isolates: Isolation,
    pub reversed_by: String,
}

/// What a neighbour on the same card cannot affect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Isolation {
    pub memory: bool,
    pub faults: bool,
    pub performance: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NearMiss {
    pub workloads: Vec<String>,
    pub message: String,
}

impl Isolation {
    /// MPS limits memory as it is configured here. Time-sliced processes have address spaces of their own.
    pub fn of(mode: Mode) -> Self {
        Self { memory: mode != Mode::TimeSlicing, faults: mode != Mode::Mps, performance: !mode.is_shared() }
    }
}

/// One workload on one card.
struct Case<'a> {
    brief: &'a Brief,
    workload: &'a Workload,
    card: &'a CardType,
    geometry: &'a Geometry,
    need: Need,
}

pub fn describe(brief: &Brief, plan: &Plan) -> (Vec<Choice>, Vec<NearMiss>) {
    let order: HashMap<&str, usize> =
        brief.workloads.iter().enumerate().map(|(at, one)| (one.name.as_str(), at)).collect();
    let geometries: Vec<Geometry> = brief.card_types.iter().map(Geometry::of).collect();
    let mut placed: BTreeMap<_, (&PlannedGpu, &Seat, usize)> = BTreeMap::new();
    for gpu in &plan.layout {
        let card = brief.card_types.iter().position(|card| card.model == gpu.model);
        for (seat, key) in
            gpu.workloads.iter().filter_map(|seat| Some((seat, (*order.get(seat.name.as_str())?, card?))))
        {
            let known = placed.entry((key, gpu.mode, &seat.profile)).or_insert((gpu, seat, 0));
            // Its fullest card has the least to spare.
            *known = (
                if gpu.workloads.len() > known.0.workloads.len() { gpu } else { known.0 },
                known.1,
                known.2 + 1,
            );
        }
    }
    let mut misses: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut choices = Vec::new();
    for (((workload, card), mode, _), (gpu, seat, places)) in placed {
        let (workload, geometry, card) =
            (&brief.workloads[workload], &geometries[card], &brief.card_types[card]);
        let case = Case { brief, workload, card, geometry, need: Need::of(workload, card, brief.headroom) };
        let profile = seat.profile.as_deref().and_then(|name| card.profile(name));
        let (why, reversed_by) = match profile {
            _ if workload.target.is_some() => case.measured(seat),
            _ if mode.is_shared() => case.shared(gpu, &order),
            Some(profile) => case.instance(profile),
            None => case.whole(),
        };
        if let Some(message) = case.near_miss().filter(|_| !mode.is_shared() && workload.target.is_none()) {
            let names = misses.entry(message).or_default();
            names.extend((names.last() != Some(&workload.name)).then(|| workload.name.clone()));
        }
        let (name, model, profile) = (seat.name.clone(), gpu.model.clone(), seat.profile.clone());
        choices.push(Choice {
            name,
            model,
            mode,
            profile,
            places,
            why,
            isolates: Isolation::of(mode),
            reversed_by,
        });
    }
    let mut misses: Vec<NearMiss> =
        misses.into_iter().map(|(message, workloads)| NearMiss { workloads, message }).collect();
    misses.sort_by_key(|miss| std::cmp::Reverse(miss.workloads.len()));
    (choices, misses)
}

fn gib(amount: f64) -> String {
    format!("{} GiB", (amount * 100.0).round() / 100.0)
}

fn part(ratio: f64) -> String {
    format!("{}%", (ratio * 1e3).round() / 10.0)
}

impl Case<'_> {
    /// Those that leave room for another, smallest first.
    fn profiles(&self) -> impl DoubleEndedIterator<Item = &Profile> {
        let may_use = self.workload.gpus == 1 && self.brief.modes.contains(&Mode::Mig);
        self.card.profiles.iter().filter(move |profile| may_use && footprint(profile, self.card) < 1.0)
    }

    fn smallest(&self) -> Option<&Profile> {
        self.profiles().find(|profile| self.need.fits(profile, self.card))
    }

    fn to_a_card(&self, profile: Option<&Profile>) -> u8 {
        let index = self.card.profiles.iter().position(|listed| Some(listed) == profile);
        index.map_or(1, |index| self.geometry.most(index))
    }

    fn asks(&self) -> String {
        let headroom = if self.brief.headroom > 0.0 { ", with headroom" } else { "" };
        format!("{} and {} of the card{headroom}", gib(self.need.memory_gib), part(self.need.compute))
    }

    /// The largest memory and compute, as the workloads table states them, that fit.
    fn limits(&self, profile: &Profile) -> (String, String) {
        let speed = if self.workload.model.is_some() { 1.0 } else { self.card.speed };
        let stated =
            |size: f64, step: f64| (size / (1.0 + self.brief.headroom) / step + TOLERANCE).floor() * step;
        (gib(stated(profile.memory_gib, 0.01)), part(stated(sm_share(profile, self.card) * speed, 0.001)))
    }

    fn not_shared(&self) -> &'static str {
        match self.workload.class {
            Class::Training => "Training, or work without a class, is never put under MPS or time-slicing.",
            Class::Serving if self.workload.replicas == 1 => {
                "Serving shares by MPS only with its own replicas, and it has one."
            }
            _ if !self.brief.modes.iter().any(|mode| mode.is_shared()) => {
                "Other kinds of sharing were ruled out."
            }
            Class::Serving => "MPS among its replicas was not found to save anything.",
            _ => "Sharing with its own tenant's work was not found to save anything.",
        }
    }

    fn whole(&self) -> (String, String) {
        if self.workload.gpus > 1 {
            let why =
                format!("Each replica needs {} GPUs, and only whole ones work together.", self.workload.gpus);
            return (why, "Fitting on one GPU.".to_owned());
        }
        match (self.smallest(), self.profiles().next_back()) {
            (Some(fitting), _) => (
                format!(
                    "It fits {}, but that saves nothing here, and a whole card isolates most.",
                    fitting.name
                ),
                "Another workload that needs a place beside it.".to_owned(),
            ),
            (None, Some(largest)) => {
                let (memory, compute) = self.limits(largest);
                let why = format!(
                    "It needs {}: more than {} has. {}",
                    self.asks(),
                    largest.name,
                    self.not_shared()
                );
                (why, format!("Needing at most {memory} and {compute}."))
            }
            (None, None) if self.card.compute_slices > 0 => (
                format!(
                    "--profiles or --modes leave no MIG instance that is smaller than the card. {}",
                    self.not_shared()
                ),
                "Allowing smaller instances.".to_owned(),
            ),
            (None, None) => (
                format!("This card has no MIG. {}", self.not_shared()),
                match self.workload.class {
                    Class::Training => "A card with MIG.",
                    Class::Serving => "A card with MIG, or replicas of its own that fit beside it.",
                    _ => "A card with MIG, or work of its own tenant that it may share with.",
                }
                .to_owned(),
            ),
        }
    }

    fn instance(&self, profile: &Profile) -> (String, String) {
        let size = match self.smallest().filter(|smallest| *smallest != profile) {
            Some(smallest) => format!("It fits {}, but this instance was there for it.", smallest.name),
            None => format!("It is the smallest instance with {}.", self.asks()),
        };
        let (memory, compute) = self.limits(profile);
        (format!("{size} {}", self.not_shared()), format!("Needing more than {memory} or {compute}."))
    }

    fn shared(&self, gpu: &PlannedGpu, order: &HashMap<&str, usize>) -> (String, String) {
        let members = gpu.workloads.iter().filter_map(|seat| order.get(seat.name.as_str()));
        let needs =
            members.map(|&index| Need::of(&self.brief.workloads[index], self.card, self.brief.headroom));
        let (memory, load) = needs.fold((0.0, 0.0), |all, need| (all.0 + need.memory_gib, all.1 + need.load));
        let alone = match self.smallest() {
            Some(profile) => format!("as {}, a card holds {}", profile.name, self.to_a_card(Some(profile))),
            None => "otherwise it needs a whole card".to_owned(),
        };
        let (who, ruled_out_by) = match (gpu.mode, self.workload.class) {
            (Mode::Mps, Class::Serving) => {
                ("of its replicas run side by side", "Needing to survive another replica's crash")
            }
            (Mode::Mps, _) => ("batch replicas of its tenant run side by side", "A latency objective"),
            _ => ("replicas of its tenant take turns", "A latency objective"),
        };
        let binds = self.brief.platform == Platform::Kubernetes
            || (self.brief.platform, gpu.mode) == (Platform::Slurm, Mode::TimeSlicing);
        let node = if binds && gpu.node.is_some() {
            " That takes a whole node, however few of its cards would do."
        } else {
            ""
        };
        let why = format!(
            "{} {who}, in {} and {} of the card; {alone}.{node}",
            gpu.workloads.len(),
            gib(memory),
            percent(load)
        );
        let (memory, load) = ((self.card.memory_gib - memory).max(0.0), (1.0 - load).max(0.0));
        let more_memory = if gpu.mode == Mode::Vgpu {
            "outgrowing its framebuffer".to_owned()
        } else {
            format!("over {} more memory", gib(memory))
        };
        (why, format!("{ruled_out_by}, {more_memory}, or over {} more load on its card.", percent(load)))
    }

    fn measured(&self, seat: &Seat) -> (String, String) {
        let profile = seat.profile.as_deref().unwrap_or(WHOLE);
        let row = self.brief.throughput.iter().find(|row| {
            (row.workload.as_str(), row.profile.as_str(), Some(row.batch), Some(row.processes))
                == (&seat.name, profile, seat.batch, seat.processes)
        });
        let (Some(row), Some(target)) = (row, self.workload.target) else { return Default::default() };
        let why = format!(
            "At batch {} in {}, it was measured to serve {} of the {} wanted, in {} ms.",
            row.batch,
            if row.processes == 1 { "1 process".to_owned() } else { format!("{} processes", row.processes) },
            quantity(row.rate),
            quantity(target.rate * (1.0 + self.brief.headroom)),
            quantity(row.latency_ms)
        );
        (why, format!("A latency objective under {} ms, or another rate.", quantity(row.latency_ms)))
    }

    fn near_miss(&self) -> Option<String> {
        let now = self.smallest();
        let size = now.map_or(1.0, |profile| footprint(profile, self.card));
        let stated = |amount: f64| amount / (1.0 + self.brief.headroom);
        self.profiles().filter(|profile| footprint(profile, self.card) < size).find_map(|smaller| {
            let memory = self.need.memory_gib - smaller.memory_gib;
            let compute = self.need.compute - sm_share(smaller, self.card);
            let less = match (memory > TOLERANCE, compute > TOLERANCE) {
                (true, false) if memory <= NEAR * self.need.memory_gib => {
                    format!("{} less", gib((stated(memory) * 10.0 - TOLERANCE).ceil() / 10.0))
                }
                (false, true) if compute <= NEAR * self.need.compute => {
                    let own = compute * self.workload.compute / self.need.compute;
                    format!("{} of a card less compute", part((own * 1e3 - TOLERANCE).ceil() / 1e3))
                }
                _ => return None,
            };
            let (then, now_each) = (self.to_a_card(Some(smaller)), self.to_a_card(now));
            let gain = if then > now_each {
                format!(": {then} to a card instead of {now_each}")
            } else {
                format!(
                    ", which leaves {} for others",
                    count((self.card.compute_slices - smaller.compute_slices) as usize, "compute slice")
                )
            };
            Some(format!("{less} would fit {} on {}{gain}.", smaller.name, self.card.model))
        })
    }
}
