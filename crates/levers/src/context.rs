//! Everything that a lever can look at.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use gputhrift_billing::{Amount, Basis, Owned, View};
use gputhrift_ledger::{Allocation, Ledger};
use gputhrift_model::once::kept_in;
use gputhrift_model::roster::Node;
use gputhrift_model::site::{Facility, SiteData};
use gputhrift_model::time::{self, HOUR, Interval, Millis};
use gputhrift_model::words::grouped;
use gputhrift_replay::fleet::Fleet;

use crate::failures::JobHistory;
use crate::workload::gather;
use crate::{Analysis, LeverConfig, MonthScale, Workload, WorkloadRun, workload_settings};

pub struct LeverContext<'a> {
    pub view: &'a View<'a>,
    pub config: &'a LeverConfig,
    pub site: &'a SiteData,
    /// The highest use of each server's KV cache, by `namespace/pod`.
    pub kv_cache_peaks: &'a BTreeMap<String, f64>,
    pub horizon: Horizon,
    pub workloads: Vec<Workload<'a>>,
    pub window: Interval,
    pub month: MonthScale,
    /// One for each UTC hour of the window.
    pub hours: Vec<Hour>,
    /// The local months of the window, such as `2026-04`.
    pub months: Vec<String>,
    /// The cluster and the name of each node that is a public cloud's.
    cloud_nodes: BTreeSet<(&'a str, &'a str)>,
    fleet: Arc<OnceLock<Fleet>>,
    job_history: OnceLock<JobHistory>,
}

/// The ledger's nodes, and what the unchanged work needs of them.
pub fn replay_fleet(view: &View, config: &LeverConfig) -> Fleet {
    Fleet::new(view, |allocation| workload_settings(config, allocation).class)
}

#[derive(Clone, Copy)]
pub struct Hour {
    /// The local hour, counted from Monday 00:00.
    pub of_week: usize,
    /// An index into [`LeverContext::months`].
    pub month: usize,
    facility: Option<Facility>,
}

/// Where the data that was read ends, which may be after the window.
#[derive(Clone, Copy, Debug)]
pub struct Horizon {
    pub at: Millis,
    /// The metrics server has later samples that were not fetched.
    pub more_follows: bool,
}

impl Horizon {
    /// Files reach further past a window than a server's reply does, and both must give the same figures.
    pub(crate) fn within(self, ledger: &Ledger) -> Self {
        Self { at: self.at.min(ledger.window.unwrap_or_default().end), ..self }
    }

    pub(crate) fn is_reached_by(self, time: Interval, config: &LeverConfig) -> bool {
        time.end + config.thresholds.sample_gap >= self.at
    }
}

/// One time that a finding's waste was seen. Only waste that goes on or was repeated is scaled up to a month.
pub struct Occurrence {
    /// An index into the ledger's allocations.
    pub allocation: usize,
    pub time: Interval,
    /// Its part of the finding's saving, in any unit.
    pub weight: f64,
    /// The waste lasts until the end of the window.
    pub is_ongoing: bool,
}

impl<'a> LeverContext<'a> {
    pub fn new(
        view: &'a View<'a>,
        config: &'a LeverConfig,
        site: &'a SiteData,
        horizon: Horizon,
        kv_cache_peaks: &'a BTreeMap<String, f64>,
    ) -> Self {
        let window = view.ledger.window.unwrap_or_default();
        let mut months: Vec<String> = Vec::new();
        let mut hours = Vec::new();
        for start in (time::floor(window.start, HOUR)..window.end).step_by(HOUR as usize) {
            let local = time::zoned(start.max(window.start), view.zone);
            let month = local.strftime("%Y-%m").to_string();
            let facility = site.facility.get(&month).copied();
            if months.last() != Some(&month) {
                months.push(month);
            }
            let of_week = local.weekday().to_monday_zero_offset() as usize * 24 + local.hour() as usize;
            hours.push(Hour { of_week, month: months.len() - 1, facility });
        }
        let workloads = gather(view, config);
        let month = MonthScale::new(view.ledger);
        Self {
            view,
            config,
            site,
            kv_cache_peaks,
            horizon,
            workloads,
            window,
            month,
            hours,
            months,
            cloud_nodes: BTreeSet::new(),
            fleet: Arc::default(),
            job_history: OnceLock::new(),
        }
    }

    /// Notes which nodes are rented. A provider id alone does not say so, because private clusters have them too.
    pub fn with_nodes(self, nodes: &'a [Node]) -> Self {
        const CLOUDS: [&str; 8] = ["aws", "gce", "azure", "oci", "ibm", "digitalocean", "linode", "nebius"];
        let is_in_cloud = |node: &&Node| {
            let provider = node.provider_id.split_once("://").map_or("", |(provider, _)| provider);
            node.capacity_type.is_some() || CLOUDS.contains(&provider)
        };
        let names = nodes.iter().filter(is_in_cloud).map(|node| (node.cluster.as_str(), node.name.as_str()));
        Self { cloud_nodes: names.collect(), ..self }
    }

    /// Keeps the replay in this cell, which every view of the same ledger and prices may share.
    pub fn with_fleet(self, fleet: Arc<OnceLock<Fleet>>) -> Self {
        Self { fleet, ..self }
    }

    /// The replay of the whole ledger, whatever the filter keeps.
    pub fn fleet(&self) -> &Fleet {
        kept_in(&self.fleet, || replay_fleet(self.view, self.config))
    }

    /// The attempts of each job, and the nodes on which they keep failing.
    pub(crate) fn job_history(&self) -> &JobHistory {
        self.job_history.get_or_init(|| JobHistory::new(self))
    }

    /// Each workload with its index, except those that mostly fail.
    pub fn each(&self) -> impl Iterator<Item = (usize, &Workload<'a>)> {
        self.workloads.iter().enumerate().filter(|(_, workload)| !workload.is_failing)
    }

    /// The workloads at these indices.
    pub fn select(&self, indices: &[usize]) -> impl Iterator<Item = &Workload<'a>> {
        indices.iter().map(|&index| &self.workloads[index])
    }

    /// The indices of the workloads, grouped by key. Those for which `key` gives `None` are left out.
    pub fn grouped<'s, K: Ord>(&'s self, key: impl Fn(&'s Workload<'a>) -> Option<K>) -> BTreeMap<K, Vec<usize>> {
        let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
        for (index, workload) in self.each() {
            if let Some(key) = key(workload) {
                groups.entry(key).or_default().push(index);
            }
        }
        groups
    }

    /// The time of these workloads that was neither dormant nor stuck.
    pub fn used(&self, workloads: &[usize]) -> Amount {
        self.select(workloads).map(Workload::used).sum()
    }

    pub fn allocated(&self, workloads: &[usize]) -> Amount {
        self.select(workloads).map(|workload| workload.allocated()).sum()
    }

    /// Whether there are workloads, and the class of each is known.
    pub fn knows_every_class(&self) -> bool {
        !self.workloads.is_empty() && self.workloads.iter().all(|workload| workload.settings.class.is_some())
    }

    /// Whether enough activity was measured to call any GPU dormant.
    pub fn has_enough_telemetry(&self) -> bool {
        self.month.measured > 0 && self.month.measured >= self.config.thresholds.dormant_after
    }

    /// Whether the view keeps whole GPUs, including the time in which nobody held them.
    pub fn has_whole_gpus(&self) -> bool {
        self.view.cards().all(|(_, record)| self.view.filter.keeps_whole(record))
    }

    /// A report on some tenants may count on only their share of the free GPUs, so that such reports add up.
    pub fn share_of_free_gpus(&self) -> f64 {
        let all = self.view.held_by_anyone().allocated().hours();
        if self.has_whole_gpus() { 1.0 } else { self.view.total().allocated().hours() / all }
    }

    pub fn monthly(&self, observed: f64) -> f64 {
        self.month.scale(observed)
    }

    /// The end of a formula, which scales it to a month.
    pub fn scaling(&self) -> String {
        self.month.formula()
    }

    pub fn money(&self, amount: f64) -> String {
        format!("{} {}", grouped(amount, if amount.abs() < 100.0 { 2 } else { 0 }), self.view.prices.currency)
    }

    /// An index into [`Self::hours`].
    #[inline]
    pub fn position(&self, at: Millis) -> usize {
        let since_start = (at - time::floor(self.window.start, HOUR)) / HOUR;
        (since_start.max(0) as usize).min(self.hours.len().saturating_sub(1))
    }

    /// The price terms of the workload's GPUs, if the site owns them.
    pub fn ownership_of(&self, workload: &Workload) -> Option<Owned> {
        let (id, holding) = workload.holdings().next()?;
        self.view.owned(self.view.charge_at(id.card, holding.hours.slots()?.0))
    }

    /// The result of an energy lever when no GPU is known to be owned. Saving power saves no money on rented GPUs, but
    /// an indicative price does not say that a GPU is rented.
    pub fn without_owned_gpus(&self) -> Analysis {
        let is_rented = |gpu: usize| {
            let card = &self.view.ledger.cards[gpu].card;
            let first_charge = self.view.charges_of(gpu).flatten().next();
            first_charge.is_some_and(|charge| charge.basis != Basis::Indicative)
                || self.cloud_nodes.contains(&(card.cluster.as_str(), card.node.as_str()))
        };
        if self.view.cards().all(|(gpu, _)| is_rented(gpu)) {
            return Analysis::with_enough_data();
        }
        Analysis::needing("an `owned` [[price]], with its PUE and tariff, for any GPUs whose power you pay for")
    }

    /// The PUE and the tariff in one hour. The site's tables take precedence over the values in the price.
    #[inline]
    pub fn power_terms(&self, owned: &Owned, position: usize) -> (f64, f64) {
        let Hour { of_week, facility, .. } = self.hours[position];
        let hourly_tariff = self.site.tariff.as_ref().map(|week| week[of_week]);
        let tariff = hourly_tariff.or(facility.and_then(|month| month.tariff_per_kwh));
        (facility.map_or(owned.pue, |month| month.pue), tariff.unwrap_or(owned.tariff_per_kwh))
    }

    /// Whether the run still held its GPUs at the end of the window, and no scheduler says that it has ended.
    pub fn is_running(&self, allocation: &Allocation) -> bool {
        let (end, slack) = (allocation.held.end, self.config.thresholds.sample_gap);
        // A scheduler may know of a run after its telemetry has stopped.
        let is_unknown_later = allocation.scheduler.is_none() && end >= self.horizon.within(self.view.ledger).at;
        !allocation.has_ended && (is_unknown_later || self.is_at_the_end(end, slack))
    }

    /// A window that runs up to now ends after its data, and what lasts as long as the data has not ended.
    pub fn is_at_the_end(&self, at: Millis, slack: Millis) -> bool {
        at + slack >= self.window.end || (at - self.horizon.at).abs() <= slack
    }

    /// Whether something that happens again and again, and last did so at this time, may still be going on.
    pub fn is_recent(&self, at: Millis) -> bool {
        self.is_at_the_end(at, HOUR)
    }

    /// Waste that lasts as long as the run does.
    pub fn occurrence(&self, run: &WorkloadRun, weight: f64) -> Occurrence {
        Occurrence {
            allocation: run.number,
            time: run.allocation.held,
            weight,
            is_ongoing: self.is_running(run.allocation),
        }
    }

    /// Every run of the workloads, for a saving that is proportional to the cost of each run.
    pub fn occurrences(&self, workloads: &[usize]) -> Vec<Occurrence> {
        let is_priced = self.used(workloads).money.amount() > 0.0;
        let mut all = Vec::new();
        for workload in self.select(workloads) {
            let used = if is_priced { workload.used().money.amount() } else { workload.used().hours() };
            let length: Millis = workload.runs.iter().map(|run| run.time.length()).sum();
            for run in &workload.runs {
                all.push(self.occurrence(run, used * run.time.length() as f64 / length as f64));
            }
        }
        all
    }
}
