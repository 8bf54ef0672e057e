//! The ledger by workload, with what the site says of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use gputhrift_ledger::{Allocation, Amount, CardRecord, Holding, HoldingId, Ledger, State, Tally, View};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::plan::Class;
use gputhrift_model::prices::glob_matches;
use gputhrift_model::settings::{Role, Settings, WorkloadRule};
use gputhrift_model::signal::Signal;
use gputhrift_model::site::{Precision, Site};
use gputhrift_model::telemetry;
use gputhrift_model::time::Interval;
use gputhrift_model::units::Share;
use gputhrift_sharing::history::peak;
use rayon::prelude::*;

/// With less of its time measured, a workload's signals are not taken to describe it.
const MEASURED_ENOUGH: f64 = 0.8;

/// The runs of one job, controller or service, on one model and under one kind of price.
pub struct Work<'a> {
    pub name: String,
    /// The first.
    pub allocation: &'a Allocation,
    pub card: &'a CardRecord,
    pub kind: SavingKind,
    pub traits: Arc<WorkloadRule>,
    pub runs: Vec<Run<'a>>,
    /// Of its first holding; and of all, if it has several.
    tallies: (&'a Tally, Option<Box<Tally>>),
    /// The idle lever has a finding about its dormant and stuck hours.
    pub is_reclaimed: bool,
    pub has_whole_cards: bool,
    /// Value × time and the time, by signal, in the hours when it did anything.
    sums: [(f64, f64); Signal::Power as usize],
    peak_gib: Option<f64>,
}

pub struct Run<'a> {
    /// An index into the ledger's allocations.
    pub number: usize,
    pub allocation: &'a Allocation,
    pub holdings: Vec<(HoldingId, &'a Holding)>,
    /// Inside the window.
    pub time: Interval,
    pub gpus: u32,
    pub nodes: u32,
}

pub fn controller(allocation: &Allocation) -> Option<&str> {
    allocation.scheduler.as_ref().map(|record| record.controller.as_str()).filter(|name| !name.is_empty())
}

/// From the rules that match it, then its labels, then its kind of controller.
pub fn traits(settings: &Settings, allocation: &Allocation) -> WorkloadRule {
    let job = allocation.scheduler.as_ref().map_or("", |record| &record.name);
    let names = [
        controller(allocation).unwrap_or(&allocation.subject),
        &allocation.subject,
        &allocation.owner.workload,
        job,
    ];
    let rules = settings.workload.iter().filter(|rule| rule.covers(&allocation.tenant, &names));
    let stated = rules.fold(WorkloadRule::default(), WorkloadRule::or);
    let by_role = stated.role.map(|role| match role {
        Role::LargeTraining | Role::FineTuning => Class::Training,
        Role::LatencyInference => Class::Serving,
        Role::ThroughputInference => Class::Batch,
    });
    let by_kind = match controller(allocation).and_then(|name| name.split('/').nth(1)) {
        Some("Deployment" | "InferenceService") => Some(Class::Serving),
        Some("Notebook") => Some(Class::Interactive),
        _ => None,
    };
    let label = |key: &str| allocation.labels.get(key).map(String::as_str);
    WorkloadRule {
        class: stated
            .class
            .or(by_role)
            .or(label(&settings.sharing.class_label).and_then(Class::named))
            .or(by_kind),
        precision: stated.precision.or(label("precision").or(label("dtype")).and_then(Precision::named)),
        ..stated
    }
}

pub fn name(allocation: &Allocation, traits: &WorkloadRule) -> String {
    let service = traits.service.as_ref().map(|service| format!("{}/{service}", allocation.tenant));
    service.unwrap_or_else(|| controller(allocation).unwrap_or(&allocation.subject).to_owned())
}

/// What a workload's runs in other months are known by. A Slurm job's id never returns, but its user and name do.
pub fn lineage(allocation: &Allocation, traits: &WorkloadRule) -> String {
    let job = allocation
        .scheduler
        .as_ref()
        .map(|record| &record.name)
        .filter(|name| !name.is_empty() && traits.service.is_none());
    let name = job.map_or_else(|| name(allocation, traits), |job| format!("{} {job}", allocation.owner.user));
    format!("{} {name}", allocation.tenant)
}

/// A table may give a workload's whole name, or only the last part.
pub fn answers_to(name: &str, allocation: &Allocation, pattern: &str) -> bool {
    let job = allocation.scheduler.as_ref().map_or("", |record| &record.name);
    let short = name.rsplit('/').next().unwrap_or_default();
    [name, short, &format!("{}/{short}", allocation.tenant), job]
        .into_iter()
        .any(|name| glob_matches(pattern, name))
}

/// The names in the site's measurements that no workload has.
pub fn strangers<'a>(site: &'a Site, ledger: &Ledger, settings: &Settings) -> BTreeSet<&'a String> {
    let mut names: BTreeSet<&String> = site
        .precision
        .iter()
        .map(|row| &row.workload)
        .chain(site.power_curves.iter().map(|row| &row.workload))
        .collect();
    for allocation in &ledger.allocations {
        if names.is_empty() {
            break;
        }
        let name = name(allocation, &traits(settings, allocation));
        names.retain(|pattern| !answers_to(&name, allocation, pattern));
    }
    names
}

pub fn gather<'a>(view: &'a View<'a>, settings: &Settings) -> Vec<Work<'a>> {
    // A work is large, so the map holds only its number.
    let (mut works, mut numbers) = (
        Vec::with_capacity(view.ledger.allocations.len()),
        HashMap::with_capacity(view.ledger.allocations.len()),
    );
    let mut traits = Arc::default();
    for (number, allocation) in view.ledger.allocations.iter().enumerate() {
        let own = self::traits(settings, allocation);
        if own != *traits {
            traits = Arc::new(own);
        }
        let name = name(allocation, &traits);
        let mut parts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &id in allocation.holdings.iter().filter(|&&id| view.keeps(id)) {
            let key = (view.ledger.cards[id.card].model_name(), view.kind_of(id));
            parts.entry(key).or_insert_with(|| Vec::with_capacity(1)).push((id, view.ledger.holding(id)));
        }
        for ((model, kind), holdings) in parts {
            let times = || holdings.iter().flat_map(|(_, holding)| &holding.shares).map(|&(time, _)| time);
            let Some(time) = times().reduce(Interval::hull) else { continue };
            let key = (telemetry::key(&allocation.cluster), &allocation.tenant, name.clone(), model, kind);
            let work = *numbers.entry(key).or_insert(works.len());
            if work == works.len() {
                works.push(Work {
                    name: name.clone(),
                    allocation,
                    card: &view.ledger.cards[holdings[0].0.card],
                    kind,
                    traits: traits.clone(),
                    runs: Vec::with_capacity(1),
                    tallies: (view.tally_of(holdings[0].0), None),
                    is_reclaimed: false,
                    has_whole_cards: true,
                    sums: Default::default(),
                    peak_gib: None,
                });
            }
            let nodes: BTreeSet<&String> =
                holdings.iter().map(|(id, _)| &view.ledger.cards[id.card].card.node).collect();
            let gpus = peak(times().map(|time| (time, 1.0))).0.round() as u32;
            works[work].runs.push(Run {
                number,
                allocation,
                time,
                gpus,
                nodes: nodes.len() as u32,
                holdings,
            });
        }
    }
    works.sort_by_cached_key(|work| {
        (work.cluster(), work.tenant(), work.name.clone(), work.model(), work.kind)
    });
    works.par_iter_mut().for_each(|work| work.sum_up(view));
    works
}

impl<'a> Work<'a> {
    fn sum_up(&mut self, view: &View) {
        for &(id, _) in self.runs.iter().flat_map(|run| &run.holdings).skip(1) {
            self.tallies.1.get_or_insert_with(|| self.tallies.0.clone().into()).merge(view.tally_of(id));
        }
        let mut peak_mib = None;
        for &(_, holding) in self.runs.iter().flat_map(|run| &run.holdings) {
            self.has_whole_cards &=
                holding.instance.is_none() && holding.shares.iter().all(|&(_, share)| share == Share::WHOLE);
            for row in &holding.hours {
                let memory = row.signals[Signal::MemoryUsed as usize];
                peak_mib = peak_mib.max((memory.time > 0).then_some(memory.max));
                if row.states[State::Dormant as usize] + row.states[State::Stuck as usize] == 0 {
                    for (sum, summary) in
                        self.sums.iter_mut().zip(&row.signals).take(Signal::MemoryCopy as usize + 1)
                    {
                        *sum = (sum.0 + summary.sum as i64 as f64, sum.1 + f64::from(summary.time));
                    }
                }
            }
        }
        self.peak_gib = peak_mib.map(|mib| f64::from(mib) / 1024.0);
    }

    pub fn tally(&self) -> &Tally {
        self.tallies.1.as_deref().unwrap_or(self.tallies.0)
    }

    /// For keys.
    pub fn cluster(&self) -> Option<&'a str> {
        telemetry::key(&self.allocation.cluster)
    }

    pub fn tenant(&self) -> &'a str {
        &self.allocation.tenant
    }

    pub fn model(&self) -> &'a str {
        self.card.model_name()
    }

    pub fn is(&self, class: Class) -> bool {
        self.traits.class == Some(class)
    }

    /// It runs to an end, and nobody waits on it.
    pub fn is_a_job(&self) -> bool {
        !self.is(Class::Serving) && !self.is(Class::Interactive) && !self.allocation.owner.workload.is_empty()
    }

    pub fn holdings(&self) -> impl Iterator<Item = (HoldingId, &'a Holding)> {
        self.runs.iter().flat_map(|run| run.holdings.iter().copied())
    }

    /// Neither dormant nor stuck.
    pub fn used(&self) -> Amount {
        [State::Working, State::Sparse, State::Unmeasured]
            .map(|state| self.tally().state(state))
            .into_iter()
            .sum()
    }

    pub fn wasted(&self) -> Amount {
        [State::Dormant, State::Stuck].map(|state| self.tally().state(state)).into_iter().sum()
    }

    /// Per GPU-hour; `None` unless every hour has a price.
    pub fn rate(&self) -> Option<f64> {
        let all = self.tally().allocated();
        (all.unpriced.hours() == 0.0).then(|| all.money.amount() / all.hours())
    }

    /// As the site states it, or else its peak.
    pub fn memory_gib(&self) -> Option<f64> {
        self.traits.memory_gib.or(self.peak_gib)
    }

    /// Of one run.
    pub fn gpus(&self) -> u32 {
        self.runs.iter().map(|run| run.gpus).max().unwrap_or(1)
    }

    pub fn nodes(&self) -> u32 {
        self.runs.iter().map(|run| run.nodes).max().unwrap_or(1)
    }

    pub fn node_names(&self, view: &View) -> BTreeSet<String> {
        self.holdings()
            .map(|(id, _)| view.ledger.cards[id.card].card.node.clone())
            .filter(|node| !node.is_empty())
            .collect()
    }

    /// The most that ran at once.
    pub fn replicas(&self) -> u32 {
        peak(self.runs.iter().map(|run| (run.time, 1.0))).0.round() as u32
    }

    /// From 0 to 1, for a signal up to memory-copy use.
    pub fn mean(&self, signal: Signal) -> Option<f64> {
        let (sum, time) = self.sums[signal as usize];
        let unmeasured = self.tally().state(State::Unmeasured).hours() / self.tally().allocated().hours();
        (time > 0.0 && 1.0 - unmeasured >= MEASURED_ENOUGH).then(|| signal.decode(sum / time))
    }

    pub fn activity(&self) -> Option<f64> {
        self.mean(Signal::Engine).into_iter().chain(self.mean(Signal::Utilisation)).reduce(f64::max)
    }

    pub fn answers_to(&self, pattern: &str) -> bool {
        answers_to(&self.name, self.allocation, pattern)
    }

    pub fn has_worked(&self) -> bool {
        !self.used().is_empty()
    }
}
