//! What each workload needed, as far as its telemetry shows.

use std::collections::BTreeMap;

use gputhrift_ledger::{Allocation, Amount, Holding, HoldingId, State, View};
use gputhrift_model::catalog::{GpuModel, mig_share};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::plan::{CardType, Class, Workload};
use gputhrift_model::settings::{Settings, WorkloadRule};
use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::units::Share;
use gputhrift_model::warning::Warning;
use gputhrift_sharing::cards::card_type;
use gputhrift_sharing::history::{GRAIN, History, Run, peak};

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
    pub runs: Vec<(Run, f64)>,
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
    pub cards: Vec<(CardType, GpuModel)>,
    pub workloads: Vec<Observed>,
    /// Models of which too little is known to plan for them, with the reason.
    pub left_out: BTreeMap<String, String>,
    pub warnings: Vec<Warning>,
}

#[derive(Default)]
struct Readings {
    /// Each level of activity, as a part of the card, with its time.
    levels: Vec<(f64, f64)>,
    still: f64,
    peak_gib: Option<f64>,
    /// GiB × time, and the time.
    memory: (f64, f64),
    device_gib: f64,
    kv_cache_peak: Option<f64>,
}

pub struct Observer<'a> {
    pub view: &'a View<'a>,
    pub settings: &'a Settings,
    pub kv_cache_peaks: &'a KvCachePeaks,
    /// For cards whose model is unknown.
    pub assumed_model: Option<&'a GpuModel>,
    /// Leaves out work on several GPUs, which cannot share.
    pub only_single: bool,
}

impl Observer<'_> {
    pub fn observe(&self) -> Observations {
        let ledger = self.view.ledger;
        let mut found = Observations::default();
        let mut cards: BTreeMap<(&str, &str), Option<usize>> = BTreeMap::new();
        let mut gathered: BTreeMap<_, Box<(Observed, Readings, &Allocation)>> = BTreeMap::new();
        for (number, allocation) in ledger.allocations.iter().enumerate() {
            let ids: Vec<HoldingId> =
                allocation.holdings.iter().copied().filter(|&id| self.view.keeps(id)).collect();
            let times = |&id: &HoldingId| ledger.holding(id).shares.iter().copied();
            let Some(time) = ids.iter().flat_map(times).map(|(time, _)| time).reduce(Interval::hull) else {
                continue;
            };
            let record = &ledger.cards[ids[0].card];
            let card = *cards.entry((record.model_name(), &record.card.model)).or_insert_with(|| {
                found.add_card(
                    record.model.as_deref().or(self.assumed_model),
                    record.model_name(),
                    &record.card.model,
                )
            });
            let Some(card) = card else { continue };
            let gpus =
                peak(ids.iter().flat_map(times).map(|(time, _)| (time, 1.0))).0.round().max(1.0) as u32;
            if self.only_single && gpus > 1 {
                continue;
            }
            let is_rented = ids.iter().all(|&id| self.view.kind_of(id) == SavingKind::Cash);
            let worth = |&id: &HoldingId| {
                if is_rented {
                    self.view.tally_of(id).allocated()
                } else {
                    self.view.worth(id, time, SavingKind::Capacity)
                }
            };
            let kind = if is_rented { SavingKind::Cash } else { SavingKind::Capacity };
            let controller = allocation
                .scheduler
                .as_ref()
                .map(|record| &record.controller)
                .filter(|name| !name.is_empty());
            let name = controller.unwrap_or(&allocation.subject);
            let key = (name, &allocation.cluster, &allocation.tenant, card, gpus, kind);
            let (observed, readings, _) = &mut **gathered.entry(key).or_insert_with(|| {
                let workload = Workload {
                    gpus,
                    model: Some(found.cards[card].0.model.clone()),
                    ..Workload::new(name, &allocation.tenant, Class::Training, 0.0, 0.0)
                };
                Box::new((
                    Observed::new(workload, &allocation.cluster, card, kind),
                    Readings::default(),
                    allocation,
                ))
            });
            let mut activity =
                vec![0.0_f32; (time.end.div_euclid(GRAIN) - time.start.div_euclid(GRAIN) + 1) as usize];
            for &id in &ids {
                let holding = ledger.holding(id);
                readings.add(holding, &found.cards[card], time.start, &mut activity);
                observed.held_whole_cards &=
                    holding.instance.is_none() && holding.shares.iter().all(|part| part.1 == Share::WHOLE);
                let wasted =
                    holding.spans.iter().filter(|span| matches!(span.state, State::Dormant | State::Stuck));
                observed.reclaimable += wasted.map(|span| self.view.worth(id, span.interval, kind)).sum();
            }
            let kv_cache = self.kv_cache_peaks.get(&allocation.subject).copied();
            readings.kv_cache_peak = readings.kv_cache_peak.into_iter().chain(kv_cache).reduce(f64::max);
            observed.allocations.push(number);
            observed.held += ids.iter().map(worth).sum();
            let held = ids.iter().flat_map(times).map(|(time, share)| (time, share.cards()));
            observed.runs.push((Run { workload: 0, time, activity: activity.into() }, peak(held).0));
        }
        let mut namesakes: BTreeMap<String, usize> = BTreeMap::new();
        found.workloads.reserve_exact(gathered.len());
        for (mut observed, readings, allocation) in gathered.into_values().map(|boxed| *boxed) {
            self.settle(&mut observed, readings, allocation, &found.cards);
            let seen =
                namesakes.entry(observed.workload.name.clone()).and_modify(|seen| *seen += 1).or_insert(1);
            if *seen > 1 {
                observed.workload.name += &format!(" ({seen})");
            }
            // Nothing says that unknown owners trust each other.
            if observed.workload.tenant == UNATTRIBUTED {
                observed.workload.tenant = format!("({})", observed.workload.name);
            }
            found.workloads.push(observed);
        }
        found
    }

    fn settle(
        &self,
        observed: &mut Observed,
        readings: Readings,
        allocation: &Allocation,
        cards: &[(CardType, GpuModel)],
    ) {
        let (sharing, card) = (&self.settings.sharing, &cards[observed.card].0);
        let WorkloadRule { class, memory_gib, compute, weights_gib, .. } =
            crate::traits(self.settings, allocation);
        let by_cache = readings.peak_gib.zip(weights_gib).zip(readings.kv_cache_peak);
        let by_cache =
            by_cache.map(|((held, weights), used)| weights.min(held) + (held - weights).max(0.0) * used);
        let known = memory_gib.or(by_cache);
        let memory = known.or(readings.peak_gib);
        let is_flat =
            readings.peak_gib.is_some_and(|peak| readings.memory.0 >= FLAT * peak * readings.memory.1);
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
            allocations: Vec::with_capacity(1),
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
    fn add_card(&mut self, model: Option<&GpuModel>, name: &str, reported: &str) -> Option<usize> {
        let known = model.ok_or_else(|| "it is not in the catalog; add a [[gpu]] entry".to_owned());
        let card = known
            .and_then(|model| Ok((card_type(model, reported, None, &mut self.warnings)?, model.clone())));
        let card = card.map_err(|cause| self.left_out.insert(name.to_owned(), cause)).ok()?;
        let known = self.cards.iter().position(|(known, _)| known.model == card.0.model);
        self.cards.extend(known.is_none().then_some(card));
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
    ) -> History {
        let mut history = History::default();
        for observed in of {
            let (card, seen) = (&self.cards[observed.card].0, observed.workload.memory_gib);
            let most = match target_gib.unwrap_or(card.memory_gib) {
                _ if halved && observed.seems_preallocated => half_of(card),
                room if seen <= room => room,
                _ => f64::INFINITY,
            };
            let memory_gib = seen.min(most / (1.0 + headroom));
            let workload = history.workloads.len();
            history.runs.extend(observed.runs.iter().map(|(run, _)| Run { workload, ..run.clone() }));
            history.workloads.push(Workload { memory_gib, ..observed.workload.clone() });
        }
        history
    }
}

pub fn half_of(card: &CardType) -> f64 {
    let halves = card.profiles.iter().filter(|profile| 2 * profile.memory_slices == card.memory_slices);
    halves.map(|profile| profile.memory_gib).reduce(f64::min).unwrap_or(card.memory_gib / 2.0)
}

/// The most cards that they held at once.
pub fn cards_held<'a>(of: impl IntoIterator<Item = &'a Observed>) -> usize {
    let runs = of.into_iter().flat_map(|observed| &observed.runs);
    (peak(runs.map(|(run, cards)| (run.time, *cards))).0 - 1e-6).ceil() as usize
}

impl Readings {
    /// An instance's activity is of itself, and a shared card's figures are divided by the holders' shares.
    fn add(
        &mut self,
        holding: &Holding,
        (card, model): &(CardType, GpuModel),
        start: Millis,
        activity: &mut [f32],
    ) {
        let profile = holding.instance.as_ref().and_then(|instance| card.profile(&instance.profile));
        let of_device = holding
            .instance
            .as_ref()
            .and_then(|one| mig_share(Some(model), &one.profile))
            .unwrap_or(Share::WHOLE)
            .cards();
        let sms = profile.map_or(of_device, |profile| f64::from(profile.sms) / f64::from(card.sms));
        let device_gib = profile.map_or(card.memory_gib * of_device, |profile| profile.memory_gib);
        let largest_share = holding.shares.iter().map(|(_, share)| share.cards()).fold(0.0, f64::max);
        self.device_gib = self.device_gib.max(device_gib * (largest_share / of_device).min(1.0));
        for row in &holding.hours {
            let own = (row.share.cards() / of_device).min(1.0);
            let signal =
                |signal: Signal| Some(row.signals[signal as usize]).filter(|summary| summary.time > 0);
            let sources = [Signal::Utilisation, Signal::Engine, Signal::Encoder, Signal::Decoder];
            let highest = sources
                .into_iter()
                .filter_map(signal)
                .map(|summary| f64::from(summary.max) / 1e6)
                .fold(0.0, f64::max);
            // Only the tenth is recorded, so its upper edge is taken, unless the hour never got that high.
            for (tenth, &time) in (1..).zip(&row.activity_histogram).filter(|(_, time)| **time > 0) {
                let level = (f64::from(tenth) / 10.0).min(highest) * sms * own;
                match self.levels.iter_mut().rev().take(16).find(|known| known.0 == level) {
                    Some(known) => known.1 += f64::from(time),
                    None => self.levels.push((level, time.into())),
                }
            }
            if let Some(memory) = signal(Signal::MemoryUsed) {
                self.peak_gib = Some(self.peak_gib.unwrap_or(0.0).max(f64::from(memory.max) / 1024.0 * own));
                self.memory = (
                    self.memory.0 + memory.sum as f64 / 1024.0 * own,
                    self.memory.1 + f64::from(memory.time),
                );
            }
            let first = (row.slot.div_euclid(HOUR) * HOUR).div_euclid(GRAIN) - start.div_euclid(GRAIN);
            for (grain, part) in (first..).zip(row.five_minutes).filter(|(_, part)| part.time > 0) {
                let Some(mean) = usize::try_from(grain).ok().and_then(|grain| activity.get_mut(grain)) else {
                    continue;
                };
                *mean = mean.max((f64::from(part.sum) / 1e4 / f64::from(part.time) * sms * own) as f32);
            }
        }
        let held = holding.shares.iter().map(|&(time, _)| time).reduce(Interval::hull).unwrap_or_default();
        self.still += holding
            .stills
            .iter()
            .filter_map(|span| span.interval.intersect(held))
            .map(Interval::length)
            .sum::<Millis>() as f64;
    }

    /// That percentile of its activity outside stillness, and the part of the time that this is.
    fn while_active(mut self, percentile: f64) -> Option<(f64, f64)> {
        let measured: f64 = self.levels.iter().map(|(_, time)| time).sum();
        let active = (measured - self.still).max(0.0);
        self.levels.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut above = 0.0;
        let reached = self.levels.iter().find(|(_, time)| {
            above += time;
            above > active * (1.0 - percentile) || above >= measured
        });
        reached.map(|&(level, _)| (level, active / measured))
    }
}
