//! What a plan is asked to do, and the plan: the vocabulary of the planner, its checker and the emitters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Training,
    /// Has a latency objective.
    Serving,
    /// Has a low priority.
    Batch,
    Interactive,
}

/// Strongest isolation first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Whole,
    Mig,
    Mps,
    TimeSlicing,
    /// Time-sliced, with a fixed framebuffer for each virtual machine.
    Vgpu,
}

/// What hands out the GPUs, which decides how they can be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    /// Every card stands alone.
    Bare,
    /// NVIDIA's device plugin.
    Kubernetes,
    Slurm,
    /// Virtual machines, for which a whole card is pass-through.
    Vm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Objective {
    Cards,
    Money,
}

/// All that a plan depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Brief {
    pub platform: Platform,
    pub objective: Objective,
    /// Memory, compute and rate are multiplied by one more than this.
    pub headroom: f64,
    /// The modes that may be used.
    pub modes: Vec<Mode>,
    pub card_types: Vec<CardType>,
    /// Empty when there are as many cards as the plan wants.
    pub nodes: Vec<FleetNode>,
    pub workloads: Vec<Workload>,
    /// Empty unless the workloads are given as rates.
    pub throughput: Vec<Measurement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    pub name: String,
    pub tenant: String,
    pub class: Class,
    pub replicas: u32,
    /// For each replica.
    pub gpus: u32,
    /// On each GPU.
    pub memory_gib: f64,
    /// The part of a card of speed 1, or else of its own `model`, that it needs while active.
    pub compute: f64,
    /// The part of the time that it is active.
    pub duty: f64,
    /// The only model that it may run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// In place of memory and compute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    pub rate: f64,
    pub latency_ms: f64,
}

/// What one instance of a profile, or a `whole` card, was measured to serve.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Measurement {
    pub workload: String,
    pub profile: String,
    pub batch: u32,
    pub processes: u32,
    pub rate: f64,
    pub latency_ms: f64,
}

/// The profile of a measurement on a card without MIG.
pub const WHOLE: &str = "whole";

/// A GPU model, with the figures that the plan takes for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CardType {
    pub model: String,
    /// Usable.
    pub memory_gib: f64,
    /// Against the card that workloads' `compute` is a part of.
    pub speed: f64,
    /// For an hour, where no node gives one.
    pub price: Option<f64>,
    /// With MIG off. This and the slices are 0 for a card without MIG.
    pub sms: u32,
    pub compute_slices: u32,
    pub memory_slices: u32,
    pub profiles: Vec<Profile>,
    pub mps_clients: u32,
    /// The start of its vGPU profiles' names.
    pub vgpu_board: Option<String>,
    /// Smallest first.
    pub vgpu_sizes: Vec<VgpuSize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    pub name: String,
    pub compute_slices: u32,
    pub memory_slices: u32,
    /// Usable.
    pub memory_gib: f64,
    pub sms: u32,
    pub max_instances: u32,
    pub starts: Vec<u32>,
    /// How many places it takes from its start.
    pub size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VgpuSize {
    pub gb: u32,
    pub max_vms: u32,
}

/// A node with GPUs of one model, as it is today.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetNode {
    pub name: String,
    pub model: String,
    /// Of one GPU for an hour.
    pub price: Option<f64>,
    /// For each GPU, its MIG instances in alphabetical order; none when MIG is off.
    pub cards: Vec<Vec<String>>,
    pub sharing: Option<Sharing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Sharing {
    pub mode: Mode,
    /// Of each card.
    pub replicas: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// The cards that it takes, with the empty ones of a node that is bound to one tenant.
    pub gpus: usize,
    /// No plan that places as much takes fewer cards.
    #[serde(default)]
    pub lower_bound: usize,
    /// No plan is better at the objective, and that was proven.
    #[serde(default)]
    pub optimal: bool,
    pub unplaced: Vec<Unplaced>,
    pub layout: Vec<PlannedGpu>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unplaced {
    pub name: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlannedGpu {
    pub model: String,
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Its index in the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<u32>,
    /// Into how many places a shared card is divided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// One for each replica on this GPU.
    pub workloads: Vec<Seat>,
    /// MIG instances that stay as they are today, with nothing planned on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spare: Vec<Instance>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Seat {
    pub name: String,
    /// Of MIG or vGPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The instance's first memory slice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub start: u32,
    pub profile: String,
}

/// A workload from telemetry that has no place of its own, and what it asks for when it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OffPeak {
    pub name: String,
    pub tenant: String,
    pub model: String,
    pub mode: Mode,
    pub profile: Option<String>,
    pub gpus: u32,
}

impl OffPeak {
    pub fn request(&self) -> String {
        let shared = || format!("its tenant's {}", self.mode.title());
        let place = self.profile.clone().or(self.mode.is_shared().then(shared));
        format!(
            "{} on {}",
            place.unwrap_or_else(|| crate::words::count(self.gpus as usize, "whole GPU")),
            self.model
        )
    }
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Training, Self::Serving, Self::Batch, Self::Interactive];

    pub fn name(self) -> &'static str {
        match self {
            Self::Training => "training",
            Self::Serving => "serving",
            Self::Batch => "batch",
            Self::Interactive => "interactive",
        }
    }

    /// By its name, or another word that can mean nothing else.
    pub fn named(word: &str) -> Option<Self> {
        match word.trim().to_lowercase().as_str() {
            "training" | "train" | "fine-tuning" => Some(Self::Training),
            "serving" | "inference" => Some(Self::Serving),
            "batch" => Some(Self::Batch),
            "interactive" | "notebook" => Some(Self::Interactive),
            _ => None,
        }
    }
}

impl Mode {
    pub const ALL: [Self; 5] = [Self::Whole, Self::Mig, Self::Mps, Self::TimeSlicing, Self::Vgpu];

    /// As JSON and the command line spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Whole => "whole",
            Self::Mig => "mig",
            Self::Mps => "mps",
            Self::TimeSlicing => "time-slicing",
            Self::Vgpu => "vgpu",
        }
    }

    /// As a sentence does.
    pub fn title(self) -> &'static str {
        match self {
            Self::Whole => "whole GPU",
            Self::Mig => "MIG",
            Self::Mps => "MPS",
            Self::TimeSlicing => "time-slicing",
            Self::Vgpu => "vGPU",
        }
    }

    pub fn is_shared(self) -> bool {
        self > Self::Mig
    }
}

impl Platform {
    pub const ALL: [Self; 4] = [Self::Bare, Self::Kubernetes, Self::Slurm, Self::Vm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "bare",
            Self::Kubernetes => "kubernetes",
            Self::Slurm => "slurm",
            Self::Vm => "vm",
        }
    }
}

impl Objective {
    pub const ALL: [Self; 2] = [Self::Cards, Self::Money];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cards => "cards",
            Self::Money => "money",
        }
    }
}

impl Brief {
    /// For cards that stand alone, in any mode.
    pub fn new(card_types: Vec<CardType>, workloads: Vec<Workload>, headroom: f64) -> Self {
        Self {
            platform: Platform::Bare,
            objective: Objective::Cards,
            headroom,
            modes: Mode::ALL.to_vec(),
            card_types,
            nodes: Vec::new(),
            workloads,
            throughput: Vec::new(),
        }
    }

    pub fn card_type(&self, model: &str) -> Option<&CardType> {
        self.card_types.iter().find(|card| card.model == model)
    }

    pub fn workloads_by_name(&self) -> std::collections::HashMap<&str, &Workload> {
        self.workloads.iter().map(|workload| (workload.name.as_str(), workload)).collect()
    }
}

impl Workload {
    /// One replica on one GPU, always active.
    pub fn new(name: &str, tenant: &str, class: Class, memory_gib: f64, compute: f64) -> Self {
        Self {
            name: name.to_owned(),
            tenant: tenant.to_owned(),
            class,
            replicas: 1,
            gpus: 1,
            memory_gib,
            compute,
            duty: 1.0,
            model: None,
            target: None,
        }
    }
}

impl CardType {
    pub fn profile(&self, name: &str) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.name == name)
    }

    /// Such as `L40S-8C`.
    pub fn vgpu_name(&self, size: VgpuSize) -> String {
        format!("{}-{}C", self.vgpu_board.as_deref().unwrap_or_default(), size.gb)
    }
}

impl PlannedGpu {
    /// Its MIG instances, used or spare, by their starts.
    pub fn instances(&self) -> Vec<Instance> {
        let used = self
            .workloads
            .iter()
            .filter_map(|seat| Some(Instance { start: seat.start?, profile: seat.profile.clone()? }));
        let mut instances: Vec<Instance> = used.chain(self.spare.iter().cloned()).collect();
        instances.sort();
        instances
    }

    /// Its MIG instances, as [`FleetNode::cards`] lists them.
    pub fn profiles(&self) -> Vec<String> {
        let mut profiles: Vec<String> =
            self.instances().into_iter().map(|instance| instance.profile).collect();
        profiles.sort();
        profiles
    }

    pub fn sharing(&self) -> Option<Sharing> {
        let replicas = self.replicas.unwrap_or(self.workloads.len() as u32);
        self.mode.is_shared().then_some(Sharing { mode: self.mode, replicas })
    }
}
