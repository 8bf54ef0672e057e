//! Joins the cards' records into one ledger, and their holdings into allocations.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::telemetry::{Census, OwnerId};
use gputhrift_model::time::Interval;

use crate::rows::{Allocation, Attribution, CardRecord, HoldingId, Ledger};

impl Ledger {
    /// `window` is the report's. Cards that have no time in it are left out, unless none has any: an
    /// undated scrape is still an inventory.
    pub fn assemble(mut cards: Vec<CardRecord>, census: &Census, window: Option<Interval>) -> Self {
        if cards.iter().any(|record| !record.hours.is_empty()) {
            cards.retain(|record| !record.hours.is_empty());
        }
        let measured = cards.iter().flat_map(|record| record.measured.iter()).collect();
        let mut ledger = Self { window, measured, cards, allocations: Vec::new() };
        for id in ledger.holdings_by_owner() {
            ledger.allocate(id, census);
        }
        ledger.tell_namesakes_apart();
        ledger
    }

    /// A subject that several clusters have is written with its cluster.
    fn tell_namesakes_apart(&mut self) {
        let mut clusters: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for allocation in &self.allocations {
            clusters.entry(allocation.subject.clone()).or_default().insert(allocation.cluster.clone());
        }
        for allocation in
            self.allocations.iter_mut().filter(|allocation| clusters[&allocation.subject].len() > 1)
        {
            allocation.subject = format!("{}:{}", allocation.cluster, allocation.subject);
        }
    }

    fn holdings_by_owner(&self) -> Vec<HoldingId> {
        let per_card = self.cards.iter().enumerate();
        let mut ids: Vec<HoldingId> = per_card
            .flat_map(|(card, record)| {
                (0..record.holdings.len()).map(move |holding| HoldingId { card, holding })
            })
            .collect();
        ids.sort_by_key(|&id| (self.run_key(id), self.holding(id).held.start, id));
        ids
    }

    fn run_key(&self, id: HoldingId) -> (Option<OwnerId>, &str) {
        (self.holding(id).owner, &self.cards[id.card].card.cluster)
    }

    /// Devices that one named workload holds at overlapping times are one run.
    fn allocate(&mut self, id: HoldingId, census: &Census) {
        let holding = self.holding(id);
        let (held, worked) = (holding.held, holding.worked);
        let continues = self.allocations.last().is_some_and(|last| {
            self.run_key(last.holdings[0]) == self.run_key(id)
                && !last.owner.workload.is_empty()
                && held.start < last.held.end
        });
        if !continues {
            let (owner, labels) =
                holding.owner.map(|id| census.owners[id.0 as usize].clone()).unwrap_or_default();
            self.allocations.push(Allocation {
                cluster: self.cards[id.card].card.cluster.clone(),
                subject: owner.subject().unwrap_or_else(|| self.device_name(id)),
                attribution: if holding.owner.is_some() {
                    Attribution::Labels
                } else {
                    Attribution::Unattributed
                },
                owner,
                labels,
                held,
                worked,
                holdings: Vec::new(),
                scheduler: None,
            });
        }
        let position = self.allocations.len() - 1;
        let allocation = &mut self.allocations[position];
        allocation.held = allocation.held.hull(held);
        allocation.worked = allocation.worked.into_iter().chain(worked).reduce(Interval::hull);
        allocation.holdings.push(id);
        self.cards[id.card].holdings[id.holding].allocation = position;
    }
}
