//! Joins the GPUs' records into one ledger, and their holdings into allocations.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::roster::{CpuRun, Demand, NodeHistory, NodeState, Roster};
use gputhrift_model::telemetry::{self, Card, Labels, Owner, OwnerId};
use gputhrift_model::time::Interval;
use rayon::prelude::*;

use crate::rows::{Allocation, CardRecord, Holding, HoldingData, HoldingId, Ledger};

impl Ledger {
    /// `window` is the report's. GPUs that have no time in it are left out, unless none has any: an
    /// undated scrape is still an inventory.
    pub fn assemble(
        mut cards: Vec<CardRecord>,
        owners: &[(Owner, Labels)],
        roster: &Roster,
        window: Option<Interval>,
    ) -> Self {
        if cards.iter().any(|record| !record.hours.is_empty()) {
            cards.retain(|record| !record.hours.is_empty());
        }
        for record in &mut cards {
            label_by_node(record, &roster.history);
        }
        // One order, whether the records were judged at once or joined from a store.
        cards.sort_by(|a, b| a.card.cmp(&b.card));
        cards.par_iter_mut().for_each(|record| record.holdings.sort_by(Holding::order));
        let measured = cards.iter().flat_map(|record| record.measured.iter()).collect();
        let mut ledger = Self {
            window,
            measured,
            nodes: states_of(&cards, roster, window.unwrap_or_default()),
            cpu_runs: cpu_runs_of(&cards, roster, window.unwrap_or_default()),
            cards,
            allocations: Vec::new(),
            pending: Vec::new(),
            reservations: roster.reservations.clone(),
            unavailable: roster.nodes.iter().filter(|node| !node.unavailable.is_empty()).cloned().collect(),
        };
        let ids = ledger.holdings_by_owner();
        // A run on a thousand GPUs is one allocation, so room for each holding would mostly stay empty.
        let runs = ids.chunk_by(|&a, &b| ledger.run_key(a) == ledger.run_key(b)).count();
        ledger.allocations.reserve_exact(runs);
        for id in ids {
            ledger.allocate(id, owners, roster);
        }
        ledger.allocations.shrink_to_fit();
        ledger.qualify_duplicate_subjects();
        ledger.add_pending(roster);
        ledger
    }

    /// A subject that several clusters have is written with its cluster.
    fn qualify_duplicate_subjects(&mut self) {
        if self.allocations.is_sorted_by(|a, b| telemetry::key(&a.cluster) == telemetry::key(&b.cluster)) {
            return;
        }
        let mut clusters: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for allocation in &self.allocations {
            clusters.entry(allocation.subject.clone()).or_default().insert(allocation.cluster.clone());
        }
        for allocation in self.allocations.iter_mut().filter(|allocation| clusters[&allocation.subject].len() > 1) {
            allocation.subject = format!("{}:{}", allocation.cluster, allocation.subject);
        }
    }

    fn holdings_by_owner(&self) -> Vec<HoldingId> {
        let per_card = self.cards.iter().enumerate();
        let mut ids: Vec<HoldingId> = per_card
            .flat_map(|(card, record)| (0..record.holdings.len()).map(move |holding| HoldingId { card, holding }))
            .collect();
        ids.par_sort_by_cached_key(|&id| (self.run_key(id), self.holding(id).held.start, id));
        ids
    }

    fn run_key(&self, id: HoldingId) -> (Option<usize>, Option<OwnerId>, Option<&str>) {
        match self.holding(id) {
            Holding { run: Some(run), .. } => (Some(*run), None, None),
            holding => (None, holding.owner, telemetry::key(&self.cards[id.card].card.cluster)),
        }
    }

    /// Without a scheduler to say, the devices that one named workload holds at overlapping times are one run.
    fn allocate(&mut self, id: HoldingId, owners: &[(Owner, Labels)], roster: &Roster) {
        let Holding { owner, run, .. } = *self.holding(id);
        let HoldingData { held, worked, attribution, .. } = **self.holding(id);
        let continues = self.allocations.last().is_some_and(|last| {
            let overlaps = !last.owner.workload.is_empty() && held.start < last.held.end;
            self.run_key(last.holdings[0]) == self.run_key(id) && (run.is_some() || overlaps)
        });
        if !continues {
            let run = run.map(|run| &roster.runs[run]);
            let (labelled, mut labels) = owner.map(|id| owners[id.0 as usize].clone()).unwrap_or_default();
            labels.extend(run.iter().flat_map(|run| run.labels.clone()));
            // A listing need not give the tenant or the user, which labels may.
            let or_labelled = |own: &String, theirs: &String| if own.is_empty() { theirs } else { own }.clone();
            let owner = run.map(|run| Owner {
                tenant: or_labelled(&run.owner.tenant, &labelled.tenant),
                user: or_labelled(&run.owner.user, &labelled.user),
                ..run.owner.clone()
            });
            let owner = owner.unwrap_or(labelled);
            self.allocations.push(Allocation {
                cluster: self.cards[id.card].card.cluster.clone(),
                subject: owner.subject().unwrap_or_else(|| self.device_name(id)),
                tenant: owner.tenant_name().to_owned(),
                cost_centre: String::new(),
                service: String::new(),
                attribution,
                owner,
                labels,
                held,
                worked,
                holdings: Vec::with_capacity(1),
                scheduler: run.map(|run| Box::new(run.record.clone())),
                started: run.and_then(|run| run.start),
                has_ended: run.is_some_and(|run| run.end.is_some()),
                outcome: run.map(|run| run.outcome_at(self.window.unwrap_or_default().end)).unwrap_or_default(),
                tokens: Vec::new(),
                is_snapshot: run.is_some_and(|run| run.is_snapshot),
            });
        }
        let position = self.allocations.len() - 1;
        let allocation = &mut self.allocations[position];
        allocation.held = allocation.held.hull(held);
        allocation.worked = allocation.worked.into_iter().chain(worked).reduce(Interval::hull);
        allocation.attribution = allocation.attribution.max(attribution);
        allocation.holdings.push(id);
        self.cards[id.card].holdings[id.holding].allocation = position;
    }
}

/// `cards` are sorted.
fn states_of(cards: &[CardRecord], roster: &Roster, window: Interval) -> NodeHistory {
    let nodes = cards.chunk_by(|a, b| (&a.card.cluster, &a.card.node) == (&b.card.cluster, &b.card.node));
    let states = nodes.flat_map(|cards| roster.history.of(&cards[0].card.cluster, &cards[0].card.node));
    let cut = |state: &NodeState| Some(NodeState { time: state.time.intersect(window)?, node: state.node.clone() });
    NodeHistory::new(states.filter_map(cut).collect())
}

fn cpu_runs_of(cards: &[CardRecord], roster: &Roster, window: Interval) -> Vec<CpuRun> {
    let nodes: BTreeSet<&String> = cards.iter().map(|record| &record.card.node).collect();
    let cut = |run: &CpuRun| {
        let time = run.time().intersect(window)?;
        Some(CpuRun { start: time.start, end: Some(time.end), ..run.clone() })
    };
    roster.cpu_runs.iter().filter(|run| run.nodes.iter().any(|node| nodes.contains(node))).filter_map(cut).collect()
}

/// Gives a GPU only the values that its node's labels had during its time. A record may have gathered others.
fn label_by_node(record: &mut CardRecord, history: &NodeHistory) {
    let Card { cluster, node, labels, .. } = &mut record.card;
    let own: Vec<&NodeState> = history.of(cluster, node).filter(|state| record.present.overlaps(state.time)).collect();
    let value = |state: &NodeState, key: &String| state.node.labels.get(key).cloned().unwrap_or_default();
    for (key, values) in labels.iter_mut().filter(|_| !own.is_empty()) {
        if history.of(cluster, node).any(|state| !value(state, key).is_empty()) {
            *values = own.iter().map(|state| value(state, key)).collect();
        }
    }
}
