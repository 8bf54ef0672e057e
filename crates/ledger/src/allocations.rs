//! Joins the GPUs' records into one ledger, and their holdings into allocations.

use std::collections::BTreeSet;

use gputhrift_model::roster::{CpuRun, Demand, NodeHistory, NodeState, Roster};
use gputhrift_model::telemetry::{self, Card, Labels, Owner, OwnerId};
use gputhrift_model::time::{Interval, Millis};
use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

use crate::rows::{Allocation, CardRecord, Holding, HoldingId, Ledger};
use crate::tags::{TagInterner, Tags};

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
        ledger.allocations = ledger.allocations(owners, roster);
        for (number, allocation) in ledger.allocations.iter().enumerate() {
            for id in &allocation.holdings {
                ledger.cards[id.card].holdings[id.holding].allocation = number;
            }
        }
        ledger.qualify_duplicate_subjects();
        ledger.add_pending(roster);
        ledger
    }

    /// A subject that several clusters have is written with its cluster.
    fn qualify_duplicate_subjects(&mut self) {
        if self.allocations.is_sorted_by(|a, b| telemetry::key(&a.cluster) == telemetry::key(&b.cluster)) {
            return;
        }
        let mut all = Vec::from_iter(&mut self.allocations);
        all.par_sort_by(|a, b| a.subject.cmp(&b.subject));
        for namesakes in all.chunk_by_mut(|a, b| a.subject == b.subject) {
            if namesakes.iter().any(|other| other.cluster != namesakes[0].cluster) {
                for allocation in namesakes {
                    allocation.subject = format!("{}:{}", allocation.cluster, allocation.subject);
                }
            }
        }
    }

    /// Work without an owner comes first, then that of each label, and then each of the scheduler's runs.
    fn allocations(&self, owners: &[(Owner, Labels)], roster: &Roster) -> Vec<Allocation> {
        let holder = |holding: &Holding| match (holding.run, holding.owner) {
            (Some(run), _) => 1 + owners.len() + run,
            (None, Some(OwnerId(owner))) => 1 + owner as usize,
            (None, None) => 0,
        };
        let mut ids = Vec::with_capacity(self.cards.iter().map(|record| record.holdings.len()).sum());
        for (card, record) in self.cards.iter().enumerate() {
            let holders = record.holdings.iter().map(holder).enumerate();
            ids.extend(holders.map(|(holding, holder)| (holder, HoldingId { card, holding })));
        }
        ids.par_sort_unstable();
        let by_holder = ids.par_chunk_by_mut(|a, b| a.0 == b.0);
        let runs: Vec<_> = by_holder.flat_map_iter(|own| self.runs_of(own, owners)).collect();
        let allocation = |interner: &mut TagInterner, run: &[(usize, HoldingId)]| {
            self.allocation(run.iter().map(|&(_, id)| id).collect(), owners, roster, interner)
        };
        runs.into_par_iter().with_min_len(4_096).map_init(TagInterner::default, allocation).collect()
    }

    /// Divides the holdings of one holder. Without a scheduler to say, the devices that one named workload holds at
    /// overlapping times are one run.
    fn runs_of<'a>(
        &self,
        own: &'a mut [(usize, HoldingId)],
        owners: &[(Owner, Labels)],
    ) -> SmallVec<[&'a [(usize, HoldingId)]; 1]> {
        if own.len() == 1 {
            return smallvec![&*own];
        }
        let first = self.holding(own[0].1);
        if first.run.is_some() {
            own.sort_by_key(|&(_, id)| self.holding(id).held.start);
            return smallvec![&*own];
        }
        let cluster = |id: HoldingId| telemetry::key(&self.cards[id.card].card.cluster);
        own.sort_by_cached_key(|&(_, id)| (cluster(id), self.holding(id).held.start));
        let is_named = first.owner.is_some_and(|OwnerId(owner)| !owners[owner as usize].0.workload.is_empty());
        let mut end = Millis::MIN;
        let runs = own.chunk_by(|&(_, before), &(_, id)| {
            end = end.max(self.holding(before).held.end);
            let continues = is_named && cluster(before) == cluster(id) && self.holding(id).held.start < end;
            if !continues {
                end = Millis::MIN;
            }
            continues
        });
        runs.collect()
    }

    fn allocation(
        &self,
        holdings: SmallVec<[HoldingId; 1]>,
        owners: &[(Owner, Labels)],
        roster: &Roster,
        interner: &mut TagInterner,
    ) -> Allocation {
        let (first, all) = (self.holding(holdings[0]), || holdings.iter().map(|&id| self.holding(id)));
        let run = first.run.map(|run| &roster.runs[run]);
        let (labelled, mut labels) = first.owner.map(|id| owners[id.0 as usize].clone()).unwrap_or_default();
        labels.extend(run.iter().flat_map(|run| run.labels.clone()));
        // A listing need not give the tenant or the user, which labels may.
        let or_labelled = |own: &String, theirs: &String| if own.is_empty() { theirs } else { own }.clone();
        let owner = run.map(|run| Owner {
            tenant: or_labelled(&run.owner.tenant, &labelled.tenant),
            user: or_labelled(&run.owner.user, &labelled.user),
            ..run.owner.clone()
        });
        let owner = owner.unwrap_or(labelled);
        let cluster = self.cards[holdings[0].card].card.cluster.clone();
        Allocation {
            tags: interner.intern(Tags { cluster, tenant: owner.tenant_name().to_owned(), labels, ..Tags::default() }),
            subject: owner.subject().unwrap_or_else(|| self.device_name(holdings[0])),
            attribution: all().map(|holding| holding.attribution).fold(first.attribution, Ord::max),
            owner,
            held: all().map(|holding| holding.held).fold(first.held, Interval::hull),
            worked: all().filter_map(|holding| holding.worked).reduce(Interval::hull),
            holdings,
            scheduler: run.map(|run| Box::new(run.record.clone())),
            started: run.and_then(|run| run.start),
            has_ended: run.is_some_and(|run| run.end.is_some()),
            outcome: run.map(|run| run.outcome_at(self.window.unwrap_or_default().end)).unwrap_or_default(),
            tokens: Vec::new(),
            is_snapshot: run.is_some_and(|run| run.is_snapshot),
        }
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
