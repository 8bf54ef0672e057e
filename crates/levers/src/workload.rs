//! The ledger grouped by workload, with the settings that apply to each.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use gputhrift_billing::{Amount, Charge, Tally, View};
use gputhrift_ledger::{Allocation, CardRecord, Holding, HoldingId, Ledger, State};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::patterns::glob_matches;
use gputhrift_model::plan::Class;
use gputhrift_model::signal::{Signal, SignalMask};
use gputhrift_model::site::{Precision, SiteData};
use gputhrift_model::telemetry;
use gputhrift_model::time::{HOUR, Interval};
use gputhrift_model::units::Share;
use gputhrift_sharing::history::peak;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::{LeverConfig, Role, WorkloadRule};

/// If less of a workload's time is measured, its signals may not be typical, and are not used.
const MEASURED_ENOUGH: f64 = 0.8;

/// The runs of one job, controller or service, on one GPU model and under one kind of price.
pub struct Workload<'a> {
    pub name: Cow<'a, str>,
    /// The allocation of the first run.
    pub allocation: &'a Allocation,
    pub card: &'a CardRecord,
    pub kind: SavingKind,
    pub settings: Arc<WorkloadRule>,
    pub runs: Box<[WorkloadRun<'a>]>,
    view: &'a View<'a>,
    /// The sum of its holdings, if there are several.
    tally: Option<Box<Tally>>,
    /// Another proposal already claims its dormant and stuck hours.
    pub is_reclaimed: bool,
    /// It mostly fails, so advice on how to run it more cheaply would mislead.
    pub is_failing: bool,
    pub has_whole_gpus: bool,
    /// The signals that have a mean. Hours with dormant or stuck time, or with restarts, are left out.
    reported: SignalMask,
    /// The encoded mean of each of those signals, in their order.
    means: Box<[f64]>,
    is_measured_enough: bool,
    peak_mib: Option<i32>,
}

pub struct WorkloadRun<'a> {
    /// An index into the ledger's allocations.
    pub number: usize,
    pub allocation: &'a Allocation,
    pub holdings: Cow<'a, [HoldingId]>,
    /// The part of the run that is inside the window.
    pub time: Interval,
    pub gpus: u32,
    pub nodes: u32,
}

pub fn controller(allocation: &Allocation) -> Option<&str> {
    allocation.scheduler.as_ref().map(|record| record.controller.as_str()).filter(|name| !name.is_empty())
}

/// Each value comes from the matching `[[workload]]` rules, or else from labels, or else from the controller's kind.
pub fn workload_settings(config: &LeverConfig, allocation: &Allocation) -> WorkloadRule {
    let job = allocation.scheduler.as_ref().map_or("", |record| &record.name);
    let names =
        [controller(allocation).unwrap_or(&allocation.subject), &allocation.subject, &allocation.owner.workload, job];
    let rules = config.workload.iter().filter(|rule| rule.covers(&allocation.tenant, &names));
    let stated = rules.fold(WorkloadRule::default(), WorkloadRule::or);
    let by_role = stated.role.map(|role| match role {
        Role::LargeTraining | Role::FineTuning => Class::Training,
        Role::LatencyInference => Class::Serving,
        Role::ThroughputInference => Class::Batch,
    });
    let by_kind = allocation.scheduler.as_ref().and_then(|record| record.class());
    let label = |key: &str| allocation.labels.get(key).map(String::as_str);
    WorkloadRule {
        class: stated.class.or(by_role).or(label(&config.sharing.class_label).and_then(Class::named)).or(by_kind),
        precision: stated.precision.or(label("precision").or(label("dtype")).and_then(Precision::named)),
        ..stated
    }
}

pub fn workload_name<'a>(allocation: &'a Allocation, settings: &WorkloadRule) -> Cow<'a, str> {
    let service = settings.service.as_ref().map(|service| format!("{}/{service}", allocation.tenant).into());
    service.unwrap_or_else(|| controller(allocation).unwrap_or(&allocation.subject).into())
}

/// The name of a run for a title, such as `llama-sft (job 880785)`.
pub fn display_name(allocation: &Allocation) -> String {
    let subject = &allocation.subject;
    let job_name = allocation.scheduler.as_ref().map_or("", |record| &record.name);
    let kind = allocation.owner.kind.properties();
    if !kind.is_labeled_by_id {
        subject.clone()
    } else if job_name.is_empty() {
        format!("{} {subject}", kind.noun)
    } else {
        format!("{job_name} ({} {subject})", kind.noun)
    }
}

/// Identifies a workload from month to month. A Slurm job id is never used again, but its user and name are.
pub fn lineage(allocation: &Allocation, settings: &WorkloadRule) -> String {
    let job = allocation
        .scheduler
        .as_ref()
        .map(|record| &record.name)
        .filter(|name| !name.is_empty() && settings.service.is_none());
    let name = job
        .map_or_else(|| workload_name(allocation, settings), |job| format!("{} {job}", allocation.owner.user).into());
    [&allocation.tenant, " ", &name].concat()
}

/// A table may give a workload's whole name, or only the last part.
pub fn matches_name(name: &str, allocation: &Allocation, pattern: &str) -> bool {
    let job = allocation.scheduler.as_ref().map_or("", |record| &record.name);
    let short = name.rsplit('/').next().unwrap_or_default();
    [name, short, &format!("{}/{short}", allocation.tenant), job].into_iter().any(|name| glob_matches(pattern, name))
}

/// The names in the site's measurement tables that match no workload.
pub fn unmatched_names<'a>(site: &'a SiteData, ledger: &Ledger, config: &LeverConfig) -> BTreeSet<&'a String> {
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
        let name = workload_name(allocation, &workload_settings(config, allocation));
        names.retain(|pattern| !matches_name(&name, allocation, pattern));
    }
    names
}

/// A run's holdings on one GPU model and under one kind of price.
struct Part<'a> {
    name: Cow<'a, str>,
    card: &'a CardRecord,
    kind: SavingKind,
    run: WorkloadRun<'a>,
}

impl Part<'_> {
    /// The parts of one workload have the same key.
    fn key(&self) -> impl Ord {
        let allocation = self.run.allocation;
        (telemetry::key(&allocation.cluster), &allocation.tenant, &self.name, self.card.model_name(), self.kind)
    }
}

fn parts_of<'a>(view: &'a View<'a>, config: &LeverConfig, number: usize) -> SmallVec<[Part<'a>; 1]> {
    let ledger = view.ledger;
    let allocation = &ledger.allocations[number];
    let key = |id: HoldingId| (ledger.cards[id.card].model_name(), view.kind_of(id));
    let part = |holdings: Cow<'a, [HoldingId]>| {
        let times = || holdings.iter().flat_map(|&id| &ledger.holding(id).shares).map(|&(time, _)| time);
        let time = times().reduce(Interval::hull)?;
        let (gpus, nodes) = if holdings.len() == 1 {
            (1, 1)
        } else {
            (
                peak(times().map(|time| (time, 1.0))).0.round() as u32,
                ledger.nodes_of(holdings.iter().copied()).count() as u32,
            )
        };
        let name = workload_name(allocation, &workload_settings(config, allocation));
        let (card, kind) = (&ledger.cards[holdings[0].card], view.kind_of(holdings[0]));
        Some(Part { name, card, kind, run: WorkloadRun { number, allocation, holdings, time, gpus, nodes } })
    };
    let all = &allocation.holdings[..];
    if all.iter().all(|&id| view.keeps(id)) && all.is_sorted_by(|&a, &b| key(a) == key(b)) {
        return part(all.into()).into_iter().collect();
    }
    let mut kept: Vec<HoldingId> = all.iter().copied().filter(|&id| view.keeps(id)).collect();
    kept.sort_by_cached_key(|&id| key(id));
    kept.chunk_by(|&a, &b| key(a) == key(b)).filter_map(|own| part(own.to_vec().into())).collect()
}

/// Does work that reads the hourly rows of each item. It goes from GPU to GPU, because a large ledger's rows lie in
/// that order in a file.
pub(crate) fn for_each_by_gpu<T: Send>(
    items: &mut [T],
    first_holding: impl Fn(&T) -> HoldingId + Sync,
    work: impl Fn(&mut T) + Sync,
) {
    let mut order: Vec<(HoldingId, &mut T)> = items.par_iter_mut().map(|item| (first_holding(item), item)).collect();
    order.par_sort_unstable_by_key(|&(id, _)| id);
    order.into_par_iter().for_each(|(_, item)| work(item));
}

pub fn gather<'a>(view: &'a View<'a>, config: &LeverConfig) -> Vec<Workload<'a>> {
    let numbers = (0..view.ledger.allocations.len()).into_par_iter();
    let mut parts: Vec<Part> = numbers.flat_map_iter(|number| parts_of(view, config, number)).collect();
    parts.par_sort_by(|a, b| a.key().cmp(&b.key()));
    let lengths: Vec<usize> = parts.chunk_by(|a, b| a.key() == b.key()).map(<[Part]>::len).collect();

    let mut workloads = Vec::with_capacity(lengths.len());
    let mut parts = parts.into_iter();
    // Most workloads have the same settings as the one before.
    let mut settings = Arc::default();
    for length in lengths {
        let Some(Part { name, card, kind, run }) = parts.next() else { break };
        let allocation = run.allocation;
        let own = workload_settings(config, allocation);
        if own != *settings {
            settings = Arc::new(own);
        }
        let mut runs = Vec::with_capacity(length);
        runs.push(run);
        runs.extend(parts.by_ref().take(length - 1).map(|part| part.run));
        workloads.push(Workload {
            name,
            allocation,
            card,
            kind,
            settings: settings.clone(),
            runs: runs.into(),
            view,
            tally: None,
            is_reclaimed: false,
            is_failing: false,
            has_whole_gpus: true,
            reported: 0,
            means: Box::default(),
            is_measured_enough: false,
            peak_mib: None,
        });
    }
    for_each_by_gpu(&mut workloads, Workload::first_holding, Workload::sum_up);
    workloads
}

impl<'a> Workload<'a> {
    fn sum_up(&mut self) {
        if self.holdings().nth(1).is_some() {
            let mut tally = Tally::default();
            for (id, _) in self.holdings() {
                self.view.add_holding(id, &mut tally);
            }
            self.tally = Some(tally.into());
        }
        self.is_measured_enough = self.tally().coverage() >= Some(MEASURED_ENOUGH);
        let mut peak_mib = None;
        let mut sums = [(0.0, 0.0); Signal::COUNT];
        for run in &self.runs {
            let restarts = run.allocation.restarts();
            for holding in run.holdings.iter().map(|&id| self.view.ledger.holding(id)) {
                self.has_whole_gpus &=
                    holding.instance.is_none() && holding.shares.iter().all(|&(_, share)| share == Share::WHOLE);
                for row in holding.hours.with_readings() {
                    peak_mib = peak_mib.max(row.signals.peak(Signal::MemoryUsed));
                    let hour = Interval::new(row.slot, row.slot + HOUR);
                    let is_restarting = restarts.iter().any(|restarts| restarts.time.intersect(hour).is_some());
                    if row.states[State::Dormant as usize] + row.states[State::Stuck as usize] > 0 || is_restarting {
                        continue;
                    }
                    for (signal, summary) in row.signals.iter() {
                        let (sum, time) = &mut sums[signal as usize];
                        *sum += summary.sum as i64 as f64;
                        *time += f64::from(summary.time);
                    }
                }
            }
        }
        let reported = Signal::ALL.into_iter().filter(|&signal| sums[signal as usize].1 > 0.0);
        self.reported = reported.fold(0, |mask, signal| mask | signal.bit());
        let mut means = Vec::with_capacity(self.reported.count_ones() as usize);
        means.extend(sums.into_iter().filter(|&(_, time)| time > 0.0).map(|(sum, time)| sum / time));
        self.means = means.into();
        self.peak_mib = peak_mib;
    }

    pub fn first_holding(&self) -> HoldingId {
        self.runs[0].holdings[0]
    }

    pub fn tally(&self) -> Tally {
        self.tally.as_deref().cloned().unwrap_or_else(|| self.view.tally_of(self.first_holding()))
    }

    pub fn amount_in(&self, states: &[State]) -> Amount {
        let of_all = self.tally.as_ref().map(|tally| tally.amount_in(states));
        of_all.unwrap_or_else(|| self.view.amount_in(self.first_holding(), states))
    }

    pub fn allocated(&self) -> Amount {
        self.amount_in(&State::ALL)
    }

    /// The cluster, in the form that is quick to compare.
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
        self.settings.class == Some(class)
    }

    /// Whether it runs to completion, with no user waiting for its replies.
    pub fn is_a_job(&self) -> bool {
        !self.is(Class::Serving) && !self.is(Class::Interactive) && !self.allocation.owner.workload.is_empty()
    }

    pub fn holdings(&self) -> impl Iterator<Item = (HoldingId, &'a Holding)> {
        self.runs.iter().flat_map(|run| run.holdings.iter()).map(|&id| (id, self.view.ledger.holding(id)))
    }

    pub fn holdings_of(&self, run: &WorkloadRun) -> impl Iterator<Item = &'a Holding> {
        run.holdings.iter().map(|&id| self.view.ledger.holding(id))
    }

    /// The time that was neither dormant nor stuck.
    pub fn used(&self) -> Amount {
        self.amount_in(&[State::Working, State::Sparse, State::Unmeasured])
    }

    pub fn wasted(&self) -> Amount {
        self.amount_in(&State::WASTED)
    }

    /// The mean price of a GPU-hour. It is `None` unless every hour has a price.
    pub fn rate(&self) -> Option<f64> {
        let all = self.allocated();
        (all.unpriced.hours() == 0.0).then(|| all.money.amount() / all.hours())
    }

    /// The charges that its GPUs had while it held them, where they are known.
    pub fn charges(&self) -> impl Iterator<Item = Charge> {
        self.holdings().flat_map(|(id, _)| self.view.charges_while_held(id)).flatten()
    }

    /// The memory that the settings state, or else the measured peak.
    pub fn memory_gib(&self) -> Option<f64> {
        self.settings.memory_gib.or(self.peak_mib.map(|mib| f64::from(mib) / 1024.0))
    }

    /// The most GPUs that one run held.
    pub fn gpus(&self) -> u32 {
        self.runs.iter().map(|run| run.gpus).max().unwrap_or(1)
    }

    pub fn nodes(&self) -> u32 {
        self.runs.iter().map(|run| run.nodes).max().unwrap_or(1)
    }

    pub fn node_names(&self, view: &View) -> BTreeSet<String> {
        let cards = view.ledger.nodes_of(self.holdings().map(|(id, _)| id));
        cards.map(|card| card.node.clone()).filter(|node| !node.is_empty()).collect()
    }

    /// The largest number of runs at the same time.
    pub fn replicas(&self) -> u32 {
        peak(self.runs.iter().map(|run| (run.time, 1.0))).0.round() as u32
    }

    /// The mean of a stored signal, in the signal's unit. It is `None` if too little of the time was measured.
    pub fn mean(&self, signal: Signal) -> Option<f64> {
        let position = (self.reported & (signal.bit() - 1)).count_ones() as usize;
        (self.is_measured_enough && self.reports(signal)).then(|| signal.decode(self.means[position]))
    }

    pub fn reports(&self, signal: Signal) -> bool {
        self.reported & signal.bit() != 0
    }

    pub fn activity(&self) -> Option<f64> {
        self.mean(Signal::Engine).into_iter().chain(self.mean(Signal::Utilization)).reduce(f64::max)
    }

    pub fn matches_name(&self, pattern: &str) -> bool {
        matches_name(&self.name, self.allocation, pattern)
    }

    /// The name for a title. A Slurm job's id says little, so its name is added.
    pub fn display_name(&self) -> String {
        if self.name == self.allocation.subject { display_name(self.allocation) } else { self.name.to_string() }
    }

    pub fn has_worked(&self) -> bool {
        !self.used().is_empty()
    }
}
