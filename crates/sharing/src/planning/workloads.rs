//! The workloads to plan for: from flags, a table, telemetry, or a list of virtual machines.

use std::collections::{BTreeMap, HashSet};

use gputhrift_model::plan::{Measurement, PlanInput, Workload};
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::Labels;
use gputhrift_model::words::some_of;

use super::catalog::GpuCatalog;
use super::cluster_state::ClusterState;
use super::error::PlanError;
use super::machines::VirtualMachine;
use super::observed::ObservedFleet;
use crate::history::WorkloadHistory;

pub enum WorkloadSource {
    Listed { workloads: Vec<Workload>, throughput: Vec<Measurement> },
    Observed { found: ObservedFleet, inventory: Roster, state: ClusterState },
    Machines { machines: Vec<VirtualMachine>, inventory: Roster },
}

impl WorkloadSource {
    /// Workloads from a table or from flags. `measured` is the name and the rows of the throughput table.
    pub fn listed(
        workloads: Vec<Workload>,
        measured: Option<(String, Vec<Measurement>)>,
        catalog: &mut GpuCatalog,
    ) -> Result<Self, PlanError> {
        let mut names = HashSet::new();
        if let Some(duplicate) = workloads.iter().find(|workload| !names.insert(&workload.name)) {
            return Err(PlanError::DuplicateWorkload { name: duplicate.name.clone() });
        }
        let Some((file, mut throughput)) = measured else {
            return Ok(Self::Listed { workloads, throughput: Vec::new() });
        };
        throughput.retain(|row| names.contains(&row.workload));
        if throughput.is_empty() {
            return Err(PlanError::NoThroughput { file });
        }
        catalog.profiles.get_or_insert_with(|| throughput.iter().map(|row| row.profile.clone()).collect());
        Ok(Self::Listed { workloads, throughput })
    }

    pub fn has_history(&self) -> bool {
        matches!(self, Self::Observed { .. })
    }

    pub fn cluster_state(&self) -> Option<&ClusterState> {
        match self {
            Self::Observed { state, .. } => Some(state),
            _ => None,
        }
    }

    /// Whether the workloads keep their current GPU models unless --gpu names another.
    pub fn stay_on_their_models(&self) -> bool {
        !matches!(self, Self::Listed { .. })
    }

    pub fn inventory(&self) -> Option<&Roster> {
        match self {
            Self::Listed { .. } => None,
            Self::Observed { inventory, .. } | Self::Machines { inventory, .. } => Some(inventory),
        }
    }

    /// The GPU models on which the workloads run today.
    pub fn models(&self) -> Vec<String> {
        match self {
            Self::Listed { workloads, .. } => {
                workloads.iter().map(|one| one.model.clone()).collect::<Option<_>>().unwrap_or_default()
            }
            Self::Observed { found, .. } => found.models.clone(),
            Self::Machines { machines, .. } => {
                machines.iter().filter_map(|machine| machine.workload.model.clone()).collect()
            }
        }
    }

    /// The names of the workloads that might fit on half a GPU if they did not preallocate memory.
    pub fn preallocating(&self) -> Vec<String> {
        let Self::Observed { found, .. } = self else { return Vec::new() };
        let suspects = found
            .workloads
            .iter()
            .filter(|one| one.seems_preallocated && one.workload.gpus == 1 && one.workload.compute <= 0.5);
        suspects.map(|one| one.workload.name.clone()).collect()
    }

    /// The most GPUs that the workloads held at the same time, and the cost of an average hour.
    pub fn today(&self, catalog: &GpuCatalog) -> Option<(usize, Option<f64>)> {
        match self {
            Self::Listed { .. } => None,
            Self::Observed { found, .. } => Some((found.peak_gpus, found.hourly_cost)),
            Self::Machines { machines, .. } => {
                let cards =
                    machines.iter().flat_map(|one| one.cards.iter().map(|card| (card, one.workload.model.as_deref())));
                let cards: BTreeMap<_, _> = cards.collect();
                let price = |model: &Option<&str>| Some(catalog.price((*model)?, "", &Labels::new())?.amount);
                Some((cards.len(), cards.values().map(price).sum()))
            }
        }
    }

    /// The workloads with their needs on the plan's GPU types. Only workloads from telemetry have runs.
    /// With `halved`, preallocated memory is limited to half a GPU.
    pub(super) fn history(
        &self,
        catalog: &mut GpuCatalog,
        input: &PlanInput,
        halved: bool,
    ) -> Result<WorkloadHistory, PlanError> {
        let mut history = match self {
            Self::Listed { workloads, .. } => WorkloadHistory { workloads: workloads.clone(), runs: Vec::new() },
            Self::Observed { found, .. } => {
                let largest = input.card_types.iter().map(|card| card.memory_gib).reduce(f64::max);
                let history = (found.history)(input.headroom, halved, largest.filter(|_| catalog.reference.is_some()));
                let mut reduced = Vec::new();
                for (planned, observed) in history.workloads.iter().zip(&found.workloads) {
                    if !halved && planned.memory_gib < observed.workload.memory_gib {
                        reduced.push(&planned.name);
                    }
                }
                if !reduced.is_empty() {
                    catalog.assume(format!(
                        "These workloads use nearly all of a GPU's memory, so the full headroom does not fit. \
                         Their need is stated as the GPU's memory minus the headroom: {}.",
                        some_of(reduced)
                    ));
                }
                history
            }
            Self::Machines { machines, .. } => {
                // A framebuffer is already a limit, and needs no headroom.
                let exact = |one: &VirtualMachine| Workload {
                    memory_gib: one.workload.memory_gib / (1.0 + input.headroom),
                    ..one.workload.clone()
                };
                WorkloadHistory { workloads: machines.iter().map(exact).collect(), runs: Vec::new() }
            }
        };
        let target = catalog.reference.clone().filter(|_| self.stay_on_their_models());
        resolve_models(&mut history, target, catalog)?;
        Ok(history)
    }
}

/// Gives each workload's model its catalog name. With a `target`, it instead converts the compute to that model.
fn resolve_models(
    history: &mut WorkloadHistory,
    target: Option<String>,
    catalog: &mut GpuCatalog,
) -> Result<(), PlanError> {
    let mut known: BTreeMap<String, (String, f64)> = BTreeMap::new();
    let mut speeds = Vec::new();
    for workload in &mut history.workloads {
        let Some(name) = workload.model.take() else { continue };
        if !known.contains_key(&name) {
            let model = catalog.model(&name)?;
            let card = catalog.gpu_type(&name)?;
            let speed = target.as_ref().map_or(Some(1.0), |target| catalog.equivalent_gpus(&model, target));
            let unknown = || PlanError::UnknownWorkloadSpeed { model: name.clone() };
            known.insert(name.clone(), (card.model, speed.ok_or_else(unknown)?));
        }
        let (model, speed) = &known[&name];
        workload.model = target.is_none().then(|| model.clone());
        workload.compute = (workload.compute * speed).min(1.0);
        speeds.push(*speed as f32);
    }
    for run in history.runs.iter_mut().filter(|run| speeds[run.workload] != 1.0) {
        run.activity = run.activity.scaled(speeds[run.workload]);
    }
    for (name, (_, speed)) in known.iter().filter(|(_, (_, speed))| *speed != 1.0) {
        let target = target.as_deref().unwrap_or_default();
        catalog.assume(format!(
            "Based on their data sheets, one {name} is assumed to do the work of {speed:.2} {target}. A \
                 workload that needs more than one {target} will run more slowly."
        ));
    }
    Ok(())
}
