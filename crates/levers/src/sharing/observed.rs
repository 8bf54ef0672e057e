//! What each workload needed, as far as its telemetry shows.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Amount, View};
use gputhrift_ledger::{Allocation, CardRecord, HoldingId, State};
use gputhrift_model::catalog::{GpuModel, Vendor};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::plan::Workload;
use gputhrift_model::plan::{Class, GpuType};
use gputhrift_model::telemetry::{self, UNATTRIBUTED};
use gputhrift_model::time::Interval;
use gputhrift_model::units::Share;
use gputhrift_model::warning::Warning;
use gputhrift_sharing::gpu_type::{self, GpuTypeError};
use gputhrift_sharing::history::peak;
use gputhrift_sharing::history::{Activity, GRAIN, ReplicaRun, WorkloadHistory};
use rayon::prelude::*;

use super::readings::UsageReadings;
use crate::workload::{controller, for_each_by_gpu};
use crate::{LeverConfig, WorkloadRule, workload_settings};

/// vLLM takes 90% of a device, TensorFlow nearly all, and JAX 75%.
const PREALLOCATED: [std::ops::Range<f64>; 2] = [0.73..0.78, 0.85..2.0];
/// Memory is flat when its mean is this close to its peak.
const FLAT: f64 = 0.95;

pub const PREALLOCATION_FLAGS: &str = "vLLM's --gpu-memory-utilization, TF_FORCE_GPU_ALLOW_GROWTH=true for \
    TensorFlow, or XLA_PYTHON_CLIENT_PREALLOCATE=false for JAX";

/// The highest use of each server's KV cache, by `namespace/pod`.
pub type KvCachePeaks = BTreeMap<String, f64>;

/// The runs of one job, or of one controller's pods, on one model.
#[derive(Clone)]
pub struct Observed {
    /// Its compute is a part of its own model.
    pub workload: Workload,
    pub cluster: String,
    /// An index into [`Observations::cards`].
    pub card: usize,
    /// Each with the cards that it held. Their `workload` is not set.
    pub runs: Vec<(ReplicaRun, f64)>,
    /// Indices into the ledger's.
    pub allocations: Vec<usize>,
    pub kind: SavingKind,
    pub held: Amount,
    /// The dormant and stuck part, which is the idle lever's.
    pub reclaimable: Amount,
    pub held_whole_cards: bool,
    /// Memory and activity are both known.
    pub is_measured: bool,
    pub has_class: bool,
    /// Its memory may be a server's default, and not its need.
    pub seems_preallocated: bool,
    pub uses_kv_cache: bool,
}

#[derive(Default)]
pub struct Observations {
    pub cards: Vec<(GpuType, GpuModel)>,
    pub workloads: Vec<Observed>,
    /// How many more there were, which were not wanted.
    pub passed_over: usize,
    /// Models of which too little is known to plan for them, with the reason.
    pub left_out: BTreeMap<String, String>,
    /// Those of them that are not NVIDIA's.
    pub of_other_vendors: BTreeSet<String>,
    pub warnings: Vec<Warning>,
}

pub struct Observer<'a> {
    pub view: &'a View<'a>,
    pub settings: &'a LeverConfig,
    pub kv_cache_peaks: &'a KvCachePeaks,
    /// For cards whose model is unknown.
    pub assumed_model: Option<&'a GpuModel>,
    /// Leaves out work on several GPUs, which cannot share.
    pub only_single: bool,
}

/// What makes allocations runs of one workload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a> {
    name: &'a str,
    cluster: Option<&'a str>,
    tenant: &'a str,
    card: usize,
    gpus: u32,
    kind: SavingKind,
}

impl<'a> Observer<'a> {
    pub fn observe(&self) -> Observations {
        self.observe_some(|_, _| true)
    }

    pub fn observe_some(&self, is_wanted: impl Fn(&Observed, &GpuType) -> bool + Sync) -> Observations {
        let mut found = Observations::default();
        let mut keys = self.keys(&mut found);
        keys.par_sort_unstable();
        let namesakes = keys.chunk_by(|a, b| a.0.name == b.0.name);
        let groups = namesakes.flat_map(|all| all.chunk_by(|a, b| a.0 == b.0).zip(1_u32..));
        let mut groups: Vec<_> = groups.map(|(runs, seen)| (runs, seen, None)).collect();
        let allocations = &self.view.ledger.allocations;
        for_each_by_gpu(
            &mut groups,
            |(runs, ..)| allocations[runs[0].1].holdings[0],
            |(runs, seen, wanted)| {
                let key = runs[0].0;
                let mut observed = self.workload(key, runs.iter().map(|run| run.1).collect(), &found.cards);
                if *seen > 1 {
                    observed.workload.name += &format!(" ({seen})");
                }
                // Nothing says that unknown owners trust each other.
                if observed.workload.tenant == UNATTRIBUTED {
                    observed.workload.tenant = format!("({})", observed.workload.name);
                }
                *wanted = is_wanted(&observed, &found.cards[key.card].0).then(|| Box::new(observed));
            },
        );
        found.workloads = groups.iter_mut().filter_map(|(.., wanted)| Some(*wanted.take()?)).collect();
        found.passed_over = groups.len() - found.workloads.len();
        found
    }

    /// Whether it still holds its GPUs at the end of the ledger's telemetry.
    pub fn is_running(&self, allocation: &Allocation) -> bool {
        let end = self.view.ledger.measured.hull().unwrap_or_default().end;
        !allocation.has_ended && allocation.held.end + self.settings.thresholds.sample_gap >= end
    }

    fn kept(&self, allocation: &'a Allocation) -> impl Iterator<Item = HoldingId> {
        allocation.holdings.iter().copied().filter(|&id| self.view.keeps(id))
    }

    fn shares(&self, allocation: &'a Allocation) -> impl Iterator<Item = (Interval, Share)> {
        self.kept(allocation).flat_map(|id| self.view.ledger.holding(id).shares.iter().copied())
    }

    /// Each with its allocation's number. The cards that they are on are added to `found`.
    fn keys(&self, found: &mut Observations) -> Vec<(Key<'a>, usize)> {
        let ledger = self.view.ledger;
        let mut models: BTreeMap<(&str, &str), Option<usize>> = BTreeMap::new();
        let mut card_type = |record: &'a CardRecord| {
            if record.vendor() != Vendor::Nvidia {
                found.leave_out(record.model_name(), record.vendor());
                return None;
            }
            *models.entry((record.model_name(), &record.card.model)).or_insert_with(|| {
                found.add_card(record.model.as_deref().or(self.assumed_model), record.model_name(), &record.card.model)
            })
        };
        let mut types = vec![None; ledger.cards.len()];
        let key = |(number, allocation): (usize, &'a Allocation)| {
            self.shares(allocation).next()?;
            let gpu = self.kept(allocation).next()?.card;
            let card = (*types[gpu].get_or_insert_with(|| card_type(&ledger.cards[gpu])))?;
            let gpus = peak(self.shares(allocation).map(|(time, _)| (time, 1.0))).0.round().max(1.0) as u32;
            let is_rented = self.kept(allocation).all(|id| self.view.kind_of(id) == SavingKind::Cash);
            let key = Key {
                name: controller(allocation).unwrap_or(&allocation.subject),
                cluster: telemetry::key(&allocation.cluster),
                tenant: &allocation.tenant,
                card,
                gpus,
                kind: if is_rented { SavingKind::Cash } else { SavingKind::Capacity },
            };
            (gpus == 1 || !self.only_single).then_some((key, number))
        };
        ledger.allocations.iter().enumerate().filter_map(key).collect()
    }

    fn workload(&self, key: Key, allocations: Vec<usize>, cards: &[(GpuType, GpuModel)]) -> Observed {
        let (ledger, Key { card, gpus, kind, .. }) = (self.view.ledger, key);
        let workload = Workload {
            gpus,
            model: Some(cards[card].0.model.clone()),
            ..Workload::new(key.name, key.tenant, Class::Training, 0.0, 0.0)
        };
        let mut observed = Observed::new(workload, key.cluster.unwrap_or_default(), card, kind);
        let mut readings = UsageReadings::default();
        for allocation in allocations.iter().map(|&number| &ledger.allocations[number]) {
            let time = self.shares(allocation).map(|(time, _)| time).reduce(Interval::hull).unwrap_or_default();
            let mut activity = vec![0.0_f32; (time.end.div_euclid(GRAIN) - time.start.div_euclid(GRAIN) + 1) as usize];
            for id in self.kept(allocation) {
                let holding = ledger.holding(id);
                readings.add(holding, &cards[card], time.start, &mut activity);
                observed.held_whole_cards &=
                    holding.instance.is_none() && holding.shares.iter().all(|part| part.1 == Share::WHOLE);
                let wasted = holding.spans.times_in(&State::WASTED);
                observed.reclaimable += wasted.map(|time| self.view.worth(id, time, kind)).sum();
                observed.held += match kind {
                    SavingKind::Cash => self.view.allocated(id),
                    SavingKind::Capacity => self.view.worth(id, time, kind),
                };
            }
            let kv_cache = self.kv_cache_peaks.get(&allocation.subject).copied();
            readings.kv_cache_peak = readings.kv_cache_peak.into_iter().chain(kv_cache).reduce(f64::max);
            let held = self.shares(allocation).map(|(time, share)| (time, share.cards()));
            let is_running = self.is_running(allocation);
            let run = ReplicaRun { workload: 0, time, is_running, activity: Activity::new(&activity) };
            observed.runs.push((run, peak(held).0));
        }
        self.settle(&mut observed, readings, &ledger.allocations[allocations[0]], cards);
        Observed { allocations, ..observed }
    }

    fn settle(
        &self,
        observed: &mut Observed,
        readings: UsageReadings,
        allocation: &Allocation,
        cards: &[(GpuType, GpuModel)],
    ) {
        let (sharing, card) = (&self.settings.sharing, &cards[observed.card].0);
        let WorkloadRule { class, memory_gib, compute, weights_gib, .. } = workload_settings(self.settings, allocation);
        let by_cache = readings.peak_gib.zip(weights_gib).zip(readings.kv_cache_peak);
        let by_cache = by_cache.map(|((held, weights), used)| weights.min(held) + (held - weights).max(0.0) * used);
        let known = memory_gib.or(by_cache);
        let memory = known.or(readings.peak_gib);
        let is_flat = readings.peak_gib.is_some_and(|peak| readings.memory.0 >= FLAT * peak * readings.memory.1);
        let part_held = readings.peak_gib.unwrap_or(0.0) / readings.device_gib;
        let (device_gib, activity) = (readings.device_gib, readings.while_active(sharing.percentile));
        let compute = compute.or(activity.map(|(level, _)| level));

        observed.has_class = class.is_some();
        observed.is_measured = memory.is_some() && compute.is_some();
        observed.uses_kv_cache = by_cache.is_some() && by_cache == known;
        observed.seems_preallocated =
            known.is_none() && is_flat && PREALLOCATED.iter().any(|range| range.contains(&part_held));
        let workload = &mut observed.workload;
        workload.class = class.unwrap_or(Class::Training);
        workload.memory_gib = memory.unwrap_or(device_gib).min(card.memory_gib);
        workload.compute = compute.unwrap_or(device_gib / card.memory_gib).min(1.0);
        workload.duty = activity.map_or(1.0, |(_, duty)| duty);
    }
}

impl Observed {
    fn new(workload: Workload, cluster: &str, card: usize, kind: SavingKind) -> Self {
        Self {
            workload,
            cluster: cluster.to_owned(),
            card,
            runs: Vec::with_capacity(1),
            allocations: Vec::new(),
            kind,
            held: Amount::default(),
            reclaimable: Amount::default(),
            held_whole_cards: true,
            is_measured: false,
            has_class: false,
            seems_preallocated: false,
            uses_kv_cache: false,
        }
    }
}

impl Observations {
    fn leave_out(&mut self, model: &str, vendor: Vendor) {
        if !self.of_other_vendors.contains(model) {
            let cause = GpuTypeError::OtherVendor { model: model.to_owned(), vendor };
            self.left_out.insert(model.to_owned(), cause.to_string());
            self.of_other_vendors.insert(model.to_owned());
        }
    }

    fn add_card(&mut self, model: Option<&GpuModel>, name: &str, reported: &str) -> Option<usize> {
        let known = model.ok_or_else(|| "it is not in the catalog; add a [[gpu]] entry".to_owned());
        let card = known.and_then(|model| {
            Ok((
                gpu_type::from_catalog(model, reported, None, &mut self.warnings).map_err(|error| error.to_string())?,
                model.clone(),
            ))
        });
        let card = card.map_err(|cause| self.left_out.insert(name.to_owned(), cause)).ok()?;
        let known = self.cards.iter().position(|(known, _)| known.model == card.0.model);
        if known.is_none() {
            self.cards.push(card);
        }
        known.or(Some(self.cards.len() - 1))
    }

    /// What fits a card without headroom still fits it with all that the card has. That card is its own, or else
    /// one of `target_gib`. With `halved`, memory that seems preallocated is taken to fit in half of its own.
    pub fn history<'a>(
        &self,
        of: impl IntoIterator<Item = &'a Observed>,
        headroom: f64,
        halved: bool,
        target_gib: Option<f64>,
    ) -> WorkloadHistory {
        let mut history = WorkloadHistory::default();
        for observed in of {
            let (card, seen) = (&self.cards[observed.card].0, observed.workload.memory_gib);
            let most = match target_gib.unwrap_or(card.memory_gib) {
                _ if halved && observed.seems_preallocated => half_of(card),
                room if seen <= room => room,
                _ => f64::INFINITY,
            };
            let memory_gib = seen.min(most / (1.0 + headroom));
            let workload = history.workloads.len();
            history.runs.extend(observed.runs.iter().map(|(run, _)| ReplicaRun { workload, ..run.clone() }));
            history.workloads.push(Workload { memory_gib, ..observed.workload.clone() });
        }
        history
    }
}

pub fn half_of(card: &GpuType) -> f64 {
    let halves = card.profiles.iter().filter(|profile| 2 * profile.memory_slices == card.memory_slices);
    halves.map(|profile| profile.memory_gib).reduce(f64::min).unwrap_or(card.memory_gib / 2.0)
}

/// The most cards that they held at once.
pub fn cards_held<'a>(of: impl IntoIterator<Item = &'a Observed>) -> usize {
    let runs = of.into_iter().flat_map(|observed| &observed.runs);
    (peak(runs.map(|(run, cards)| (run.time, *cards))).0 - 1e-6).ceil() as usize
}
