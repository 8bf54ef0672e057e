//! A plan's places, handed to runs as a scheduler would: the planned one if it is free, or else the smallest.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use gputhrift_model::plan::{Class, GpuType, Mode, Plan, PlanInput, Workload};

use super::WorkloadHistory;
use super::rooms::{Room, Rooms};
use crate::need::{Need, sm_share};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// An index into the shared GPUs.
    Shared(usize),
    /// An index into the kinds of whole GPUs and instances.
    Alone(usize),
}

#[derive(Clone)]
pub struct Alone<'a> {
    pub card: &'a GpuType,
    pub profile: Option<&'a str>,
    /// Of the GPU's SMs.
    pub share: f64,
    pub free: u32,
}

#[derive(Clone)]
pub struct Shared<'a> {
    pub card: &'a GpuType,
    pub mode: Mode,
    room: Room,
    places: u32,
    /// Its group, and its position there. `None` if only the workloads that are planned on it may use it.
    group: Option<(usize, usize)>,
}

impl Shared<'_> {
    fn free_room(&self) -> Room {
        if self.places > 0 { self.room } else { Room::NONE }
    }
}

/// Shared GPUs that the same workloads may join. Listing them for each workload would take quadratic memory.
#[derive(Clone)]
struct Group<'a> {
    card: &'a GpuType,
    /// For one replica.
    most_memory_gib: f64,
    /// Indices into the shared GPUs, in order.
    gpus: Vec<usize>,
    rooms: Rooms,
}

impl<'a> Group<'a> {
    /// Adds a GPU to the group among the `known` ones that has its like, or to a new one. Returns its group and its
    /// position there.
    fn add(
        all: &mut Vec<Self>,
        known: &mut Vec<usize>,
        card: &'a GpuType,
        most_memory_gib: f64,
        gpu: usize,
    ) -> (usize, usize) {
        let is_alike =
            |&group: &usize| all[group].card.model == card.model && all[group].most_memory_gib == most_memory_gib;
        let group = known.iter().copied().find(is_alike).unwrap_or_else(|| {
            known.push(all.len());
            all.push(Self { card, most_memory_gib, gpus: Vec::new(), rooms: Rooms::default() });
            all.len() - 1
        });
        all[group].gpus.push(gpu);
        (group, all[group].gpus.len() - 1)
    }
}

/// Which workloads of its tenant may join a shared GPU.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Audience<'a> {
    ReplicasOf(&'a str),
    Batch,
    BatchAndInteractive,
}

impl<'a> Audience<'a> {
    fn of_gpu(mode: Mode, planned: &'a Workload) -> Option<Self> {
        match (mode, planned.class) {
            (Mode::Mps, Class::Serving) => Some(Self::ReplicasOf(&planned.name)),
            (Mode::Mps, Class::Batch) => Some(Self::Batch),
            (Mode::Mps, _) => None,
            _ => Some(Self::BatchAndInteractive),
        }
    }

    fn with(workload: &'a Workload) -> Vec<Self> {
        match workload.class {
            _ if workload.gpus != 1 => Vec::new(),
            Class::Serving => vec![Self::ReplicasOf(&workload.name)],
            Class::Batch => vec![Self::Batch, Self::BatchAndInteractive],
            Class::Interactive => vec![Self::BatchAndInteractive],
            _ => Vec::new(),
        }
    }
}

/// The places of one workload, in the order in which it tries them.
#[derive(Clone, Default)]
struct Choices {
    planned: Vec<Place>,
    /// It takes the first GPU with room in any of these.
    groups: Vec<usize>,
    /// Smallest first.
    kinds: Vec<usize>,
}

#[derive(Clone)]
pub struct Pool<'a> {
    pub alone: Vec<Alone<'a>>,
    pub shared: Vec<Shared<'a>>,
    groups: Vec<Group<'a>>,
    /// By workload.
    choices: Rc<[Choices]>,
    pub is_planned: Vec<bool>,
    workloads: &'a [Workload],
    headroom: f64,
}

impl<'a> Pool<'a> {
    pub fn new(history: &'a WorkloadHistory, input: &'a PlanInput, plan: &Plan) -> Self {
        let index: HashMap<&str, usize> =
            history.workloads.iter().enumerate().map(|(at, one)| (one.name.as_str(), at)).collect();
        let mut choices = vec![Choices::default(); history.workloads.len()];
        let (mut alone, mut shared) = (Vec::<Alone>::new(), Vec::new());
        let mut kinds = BTreeMap::new();
        let mut groups: Vec<Group> = Vec::new();
        let mut groups_for: HashMap<(&str, Audience), Vec<usize>> = HashMap::new();
        for gpu in &plan.layout {
            let Some(card) = input.card_type(&gpu.model) else { continue };
            let members: Vec<usize> =
                gpu.workloads.iter().filter_map(|assignment| index.get(assignment.name.as_str()).copied()).collect();
            if let Some((sharing, &first)) = gpu.sharing().zip(members.first()) {
                let size = card.vgpu_sizes.iter().find(|&&size| gpu.workloads[0].profile == Some(card.vgpu_name(size)));
                let first = &history.workloads[first];
                let most_memory_gib = size.map_or(f64::INFINITY, |size| size.gb.into());
                let group = Audience::of_gpu(gpu.mode, first).map(|audience| {
                    let known = groups_for.entry((&first.tenant, audience)).or_default();
                    Group::add(&mut groups, known, card, most_memory_gib, shared.len())
                });
                for &member in members.iter() {
                    choices[member].planned.push(Place::Shared(shared.len()));
                }
                let room = Room { memory_gib: if size.is_some() { f64::INFINITY } else { card.memory_gib }, load: 1.0 };
                shared.push(Shared { card, mode: gpu.mode, room, places: sharing.replicas, group });
                continue;
            }
            let used = gpu
                .workloads
                .iter()
                .map(|assignment| (assignment.profile.as_deref(), index.get(assignment.name.as_str()).copied()));
            for (profile, member) in used.chain(gpu.spare.iter().map(|spare| (Some(spare.profile.as_str()), None))) {
                let profile = profile.and_then(|name| card.profile(name));
                let kind = kinds.entry((&card.model, profile.map(|profile| &profile.name))).or_insert_with(|| {
                    alone.push(Alone {
                        card,
                        profile: profile.map(|profile| profile.name.as_str()),
                        share: profile.map_or(1.0, |profile| sm_share(profile, card)),
                        free: 0,
                    });
                    (alone.len() - 1, profile)
                });
                alone[kind.0].free += 1;
                if let Some(member) = member {
                    choices[member].planned.push(Place::Alone(kind.0));
                }
            }
        }
        let mut kinds: Vec<_> = kinds.into_values().collect();
        kinds
            .sort_by_key(|&(_, profile)| profile.map_or((u32::MAX, 0), |profile| (profile.memory_slices, profile.sms)));
        for group in &mut groups {
            group.rooms = Rooms::new(group.gpus.len());
            for (position, &gpu) in group.gpus.iter().enumerate() {
                group.rooms.set(position, shared[gpu].free_room());
            }
        }
        let is_planned = choices.iter().map(|choices| !choices.planned.is_empty()).collect();
        for (workload, choices) in history.workloads.iter().zip(&mut choices) {
            choices.planned.sort();
            choices.planned.dedup();
            let need = |card: &GpuType| Need::on(workload, card, input.headroom);
            let open = Audience::with(workload).into_iter();
            let open = open.filter_map(|audience| groups_for.get(&(workload.tenant.as_str(), audience))).flatten();
            let fits = |group: &Group| need(group.card).is_some_and(|need| need.memory_gib <= group.most_memory_gib);
            choices.groups = open.copied().filter(|&group| fits(&groups[group])).collect();
            let fitting = kinds.iter().filter(|&&(kind, profile)| {
                need(alone[kind].card).is_some_and(|need| {
                    profile.is_none_or(|profile| workload.gpus == 1 && need.fits(profile, alone[kind].card))
                })
            });
            choices.kinds = fitting.map(|&(kind, _)| kind).filter(|&kind| alone[kind].free >= workload.gpus).collect();
        }
        let workloads = &history.workloads;
        Self { alone, shared, groups, choices: choices.into(), is_planned, workloads, headroom: input.headroom }
    }

    /// Whether it could run once the pool is empty.
    pub fn suits(&self, workload: usize) -> bool {
        let Choices { planned, groups, kinds } = &self.choices[workload];
        !(planned.is_empty() && groups.is_empty() && kinds.is_empty())
    }

    pub fn take(&mut self, workload: usize) -> Option<Place> {
        let (one, choices) = (&self.workloads[workload], &self.choices[workload]);
        let is_free = |place: &Place| match *place {
            Place::Alone(kind) => self.alone[kind].free >= one.gpus,
            Place::Shared(gpu) => {
                self.shared[gpu].free_room().holds(Need::of(one, self.shared[gpu].card, self.headroom))
            }
        };
        let first_in = |&group: &usize| {
            let group = &self.groups[group];
            Some(Place::Shared(group.gpus[group.rooms.first_for(Need::of(one, group.card, self.headroom))?]))
        };
        let planned = choices.planned.iter().copied().find(is_free);
        let place = planned
            .or_else(|| choices.groups.iter().filter_map(first_in).min())
            .or_else(|| choices.kinds.iter().copied().map(Place::Alone).find(is_free))?;
        self.occupy(workload, place);
        Some(place)
    }

    /// For a job on several GPUs that found no place: takes the whole GPUs that are free, and says how many.
    pub fn take_free_gpus(&mut self, workload: usize) -> u32 {
        let (one, headroom) = (&self.workloads[workload], self.headroom);
        let suits = |kind: &&mut Alone| kind.profile.is_none() && Need::on(one, kind.card, headroom).is_some();
        let most_free = self.alone.iter_mut().filter(suits).max_by_key(|kind| kind.free);
        most_free.map_or(0, |kind| std::mem::take(&mut kind.free))
    }

    pub fn occupy(&mut self, workload: usize, place: Place) {
        self.change(workload, place, -1);
    }

    pub fn give_back(&mut self, workload: usize, place: Place) {
        self.change(workload, place, 1);
    }

    fn change(&mut self, workload: usize, place: Place, sign: i32) {
        let workload = &self.workloads[workload];
        match place {
            Place::Alone(kind) => {
                self.alone[kind].free = self.alone[kind].free.saturating_add_signed(sign * workload.gpus as i32)
            }
            Place::Shared(card) => {
                let card = &mut self.shared[card];
                let need = Need::of(workload, card.card, self.headroom);
                card.places = card.places.saturating_add_signed(sign);
                card.room.memory_gib += f64::from(sign) * need.memory_gib;
                card.room.load += f64::from(sign) * need.load;
                if let Some((group, position)) = card.group {
                    self.groups[group].rooms.set(position, card.free_room());
                }
            }
        }
    }
}
