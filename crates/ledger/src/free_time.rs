//! Finds why each GPU was not allocated, by following each node through its changes.

use std::collections::{BTreeMap, HashMap};

use gputhrift_model::cause::Cause;
use gputhrift_model::roster::{Node, NodeState, Reservation, Resources};
use gputhrift_model::telemetry::clusters_agree;
use gputhrift_model::time::{HOUR, Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;
use rayon::prelude::*;

use crate::pools::Pool;
use crate::requests::NodeRequests;
use crate::rows::{CardRecord, Ledger, Listing};

/// A node may report for this long before its scheduler lists it, or afterward. In a longer time it was more likely an
/// earlier node of the same name, of which the scheduler says nothing.
const LONGEST_BOOT: Millis = HOUR;

/// A part of one GPU that nobody held, for one reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FreeSpan {
    pub time: Interval,
    pub share: Share,
    pub cause: Cause,
    /// What a stranded GPU's node has too little of.
    pub lacks: Option<Shortage>,
    /// False if an earlier cause may apply, because the node's state or its runs' requests are unknown.
    pub is_checked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    Cpus,
    Memory,
}

impl CardRecord {
    /// The cause of all of its time, if the record stands for something that is paid for and is no GPU of the fleet.
    pub fn sole_cause(&self) -> Option<Cause> {
        match self.listing {
            Listing::Commitment => Some(Cause::UnusedCommitment),
            Listing::Billed => Some(Cause::NotOffered),
            Listing::Telemetry | Listing::Scheduler | Listing::Implied => None,
        }
    }
}

impl Ledger {
    /// Each GPU's unallocated time, in order of its start. A record with a [sole cause](CardRecord::sole_cause) has
    /// none.
    pub fn free_time(&self) -> Vec<Vec<FreeSpan>> {
        let nodes = self.cards_by_node();
        let requests = NodeRequests::new(self);
        let medians = requests.medians();
        let mut reservations: HashMap<&str, Vec<&Reservation>> = HashMap::new();
        for reservation in &self.reservations {
            for node in &reservation.nodes {
                reservations.entry(node).or_default().push(reservation);
            }
        }
        let of_node = |cards: &Vec<usize>| {
            let card = &self.cards[cards[0]].card;
            let reserved = reservations.get(card.node.as_str()).into_iter().flatten();
            let reserved = reserved.filter(|one| clusters_agree(&one.cluster, &card.cluster)).map(|one| one.time);
            NodeSweep::new(self, cards, &medians, reserved.collect()).run(&requests.on(cards))
        };
        let spans: Vec<_> = nodes.par_iter().map(of_node).collect();
        let mut by_card = vec![Vec::new(); self.cards.len()];
        for (card, spans) in nodes.into_iter().flatten().zip(spans.into_iter().flatten()) {
            by_card[card] = spans;
        }
        by_card
    }
}

/// Millicpus and MiB of memory, in the order of [`SHORTAGES`].
type Amounts = [Option<i128>; 2];

const SHORTAGES: [Shortage; 2] = [Shortage::Cpus, Shortage::Memory];

fn amounts(resources: Resources) -> Amounts {
    [resources.millicpus, resources.memory_mib].map(|amount| amount.map(i128::from))
}

/// One GPU of the node, at the moment that the sweep has reached.
struct Gpu<'a> {
    record: &'a CardRecord,
    /// The median request for a whole GPU of its pool.
    usual: Amounts,
    is_present: bool,
    held: i64,
    spans: Vec<FreeSpan>,
}

impl Gpu<'_> {
    fn exists(&self) -> bool {
        self.is_present && self.record.listing != Listing::Implied
    }

    fn free(&self) -> Share {
        let rest = i64::from(self.record.size.0) - self.held;
        Share(if self.exists() { rest.max(0) as u32 } else { 0 })
    }

    fn add(&mut self, span: FreeSpan) {
        if span.share == Share(0) {
            return;
        }
        // A shared GPU can have a stranded span and a free one at the same time.
        let goes_on =
            |last: &&mut FreeSpan| last.time.end == span.time.start && FreeSpan { time: span.time, ..**last } == span;
        match self.spans.iter_mut().rev().take(2).find(goes_on) {
            Some(last) => last.time.end = span.time.end,
            None => self.spans.push(span),
        }
    }
}

/// What begins at one end of an interval, and ends at the other.
#[derive(Clone, Copy)]
enum Change<'a> {
    Present(usize),
    Held(usize, Share),
    Requested(&'a Resources),
    /// The node's state, a reservation or a boot, which are looked up by time.
    Other,
}

struct NodeSweep<'a> {
    gpus: Vec<Gpu<'a>>,
    states: Vec<&'a NodeState>,
    reserved: IntervalSet,
    /// When the node was starting or stopping.
    booting: IntervalSet,
    requested: [i128; 2],
}

impl<'a> NodeSweep<'a> {
    fn new(
        ledger: &'a Ledger,
        cards: &[usize],
        medians: &BTreeMap<Pool<'a>, Resources>,
        reserved: IntervalSet,
    ) -> Self {
        let gpu = |&card: &usize| {
            let record = &ledger.cards[card];
            let usual = amounts(medians.get(&ledger.pool_of(record)).copied().unwrap_or_default());
            Gpu { record, usual, is_present: false, held: 0, spans: Vec::new() }
        };
        let gpus: Vec<Gpu> = cards.iter().map(gpu).collect();
        let card = &ledger.cards[cards[0]].card;
        let mut states: Vec<&NodeState> = ledger.nodes.of(&card.cluster, &card.node).collect();
        states.sort_by_key(|state| state.time);
        Self { booting: booting(&gpus, &states), gpus, states, reserved, requested: [0; 2] }
    }

    fn run(mut self, requests: &[(Interval, Resources)]) -> Vec<Vec<FreeSpan>> {
        let mut events: Vec<(Millis, bool, Change)> = Vec::new();
        let mut during =
            |time: Interval, change| events.extend([(time.start, true, change), (time.end, false, change)]);
        for (number, gpu) in self.gpus.iter().enumerate() {
            for time in gpu.record.present.iter() {
                during(time, Change::Present(number));
            }
            for &(time, share) in gpu.record.holdings.iter().flat_map(|holding| &holding.shares) {
                during(time, Change::Held(number, share));
            }
        }
        for (time, resources) in requests {
            during(*time, Change::Requested(resources));
        }
        for time in self.states.iter().map(|state| state.time).chain(self.reserved.iter()).chain(self.booting.iter()) {
            during(time, Change::Other);
        }
        events.sort_unstable_by_key(|&(at, begins, _)| (at, begins));

        for (position, &(at, begins, change)) in events.iter().enumerate() {
            self.apply(change, begins);
            if let Some(&(next, ..)) = events.get(position + 1).filter(|next| next.0 > at) {
                self.classify(Interval::new(at, next));
            }
        }
        self.gpus.into_iter().map(|gpu| gpu.spans).collect()
    }

    fn apply(&mut self, change: Change, begins: bool) {
        let sign: i64 = if begins { 1 } else { -1 };
        match change {
            Change::Present(gpu) => self.gpus[gpu].is_present = begins,
            Change::Held(gpu, share) => self.gpus[gpu].held += sign * i64::from(share.0),
            Change::Requested(&resources) => {
                for (sum, amount) in self.requested.iter_mut().zip(amounts(resources)) {
                    *sum += i128::from(sign) * amount.unwrap_or(0);
                }
            }
            Change::Other => {}
        }
    }

    fn node_at(&self, at: Millis) -> Option<&'a Node> {
        let started = &self.states[..self.states.partition_point(|state| state.time.start <= at)];
        started.last().copied().filter(|state| state.time.contains(at)).map(|state| &state.node)
    }

    /// The cause that all free GPUs of the node have, if its state gives one.
    fn cause_of_node(&self, node: Option<&Node>, at: Millis) -> Option<Cause> {
        if node.is_some_and(|node| node.offers_none) || self.booting.contains(at) {
            return Some(Cause::NotOffered);
        }
        if node.is_some_and(|node| !node.unavailable.is_empty()) {
            return Some(Cause::Down);
        }
        self.reserved.contains(at).then_some(Cause::Reserved)
    }

    /// How many more GPUs the node has than its scheduler lists. A count of units or partitions does not tell.
    fn unlisted_gpus(&self, node: Option<&Node>) -> usize {
        let counted = node.filter(|node| !node.counts_units && node.instances.is_empty());
        counted.map_or(0, |node| self.gpus.iter().filter(|gpu| gpu.exists()).count().saturating_sub(node.cards.len()))
    }

    /// Nothing changes during `time`.
    fn classify(&mut self, time: Interval) {
        let node = self.node_at(time.start);
        let cause_of_node = self.cause_of_node(node, time.start);
        let mut unlisted = self.unlisted_gpus(node);
        let mut unhealthy = node.map_or(0, |node| node.unhealthy_cards);
        let has_name = !self.gpus[0].record.card.node.is_empty();
        let is_empty = has_name && self.gpus.iter().all(|gpu| gpu.held == 0);
        let size = amounts(node.map(|node| node.resources).unwrap_or_default());
        let mut room = Room([0, 1].map(|kind| size[kind].map(|size| (size - self.requested[kind]).max(0))));

        // Schedulers list the first GPUs of a node, so the unlisted ones are the last.
        for gpu in self.gpus.iter_mut().rev().filter(|gpu| gpu.free() > Share(0)) {
            let free = gpu.free();
            let span = |share, cause| FreeSpan { time, share, cause, lacks: None, is_checked: true };
            if unlisted > 0 && gpu.held == 0 {
                unlisted -= 1;
                gpu.add(span(free, Cause::NotOffered));
                continue;
            }
            if unhealthy > 0 && gpu.held == 0 && cause_of_node != Some(Cause::NotOffered) {
                unhealthy -= 1;
                gpu.add(span(free, Cause::Down));
                continue;
            }
            if let Some(cause) = cause_of_node {
                gpu.add(span(free, cause));
                continue;
            }
            let (fitting, lacks) = room.fit(free, gpu.usual);
            // Only a GPU that is already shared can be used in part.
            let usable = if fitting < free && gpu.held == 0 { Share(0) } else { fitting };
            // An empty node can go, however many usual runs it could take. It is stranded only if it can take none.
            if !is_empty {
                room.take(usable, gpu.usual);
            }
            gpu.add(FreeSpan { lacks, ..span(Share(free.0 - usable.0), Cause::Stranded) });
            let is_checked = if is_empty { node.is_some() } else { room.can_judge(gpu.usual) };
            gpu.add(FreeSpan { is_checked, ..span(usable, if is_empty { Cause::EmptyNode } else { Cause::Free }) });
        }
    }
}

/// What is left of a node's CPUs and memory.
struct Room(Amounts);

impl Room {
    /// How much of `free` runs with the `usual` request could use, and what is lacking for the rest.
    fn fit(&self, free: Share, usual: Amounts) -> (Share, Option<Shortage>) {
        let mut fitting = (free, None);
        for ((left, usual), shortage) in self.0.into_iter().zip(usual).zip(SHORTAGES) {
            let Some((left, usual)) = left.zip(usual) else { continue };
            let left = left * i128::from(Share::WHOLE.0);
            if left < usual * i128::from(fitting.0.0) {
                fitting = (Share((left / usual) as u32), Some(shortage));
            }
        }
        fitting
    }

    fn take(&mut self, share: Share, usual: Amounts) {
        for (left, usual) in self.0.iter_mut().zip(usual) {
            if let Some((left, usual)) = left.as_mut().zip(usual) {
                *left -= usual * i128::from(share.0) / i128::from(Share::WHOLE.0);
            }
        }
    }

    fn can_judge(&self, usual: Amounts) -> bool {
        self.0.into_iter().zip(usual).any(|(left, usual)| left.is_some() && usual.is_some())
    }
}

/// The short times in which a listed node's GPUs reported, while the scheduler did not have the node and nothing ran.
fn booting(gpus: &[Gpu], states: &[&NodeState]) -> IntervalSet {
    if states.is_empty() {
        return IntervalSet::default();
    }
    let listed: IntervalSet = states.iter().map(|state| state.time).collect();
    let present: IntervalSet = gpus.iter().flat_map(|gpu| gpu.record.present.iter()).collect();
    let unlisted = present.intersection(&listed.gaps_in(present.hull().unwrap_or_default()));
    if unlisted.is_empty() {
        return unlisted;
    }
    let shares = gpus.iter().flat_map(|gpu| &gpu.record.holdings).flat_map(|holding| &holding.shares);
    let held: IntervalSet = shares.map(|&(time, _)| time).collect();
    unlisted.iter().filter(|&time| time.length() <= LONGEST_BOOT && !held.overlaps(time)).collect()
}
