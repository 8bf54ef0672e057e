//! Turns the ledger's runs into work on nodes, as recorded or after some of their time has been cut.

use foldhash::{HashMap, HashSet};
use gputhrift_ledger::{Allocation, Attribution, HoldingId, Ledger};
use gputhrift_model::roster::{Demand, Resources};
use gputhrift_model::telemetry::clusters_agree;
use gputhrift_model::time::{Interval, IntervalSet, MINUTE, Millis};
use smallvec::SmallVec;

use super::{CutsByCard, Fleet, FleetNode};
use crate::{Mobility, Size, Task};

/// Sources report one event at slightly different times.
pub const SAME_MOMENT: Millis = 5 * MINUTE;

/// What one run holds on one node, without a break.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// An index into the ledger's allocations. It is `None` for a run without GPUs, a reservation, or assumed work.
    pub allocation: Option<usize>,
    pub time: Interval,
    pub size: Size,
    pub mobility: Mobility,
    /// Its run holds GPUs on other nodes too.
    pub is_part: bool,
}

impl Work {
    pub(super) fn on(&self, node: usize) -> Task {
        let group = self.allocation.filter(|_| self.is_part);
        Task { size: self.size, time: self.time, node: Some(node), mobility: self.mobility, group }
    }
}

impl Fleet {
    /// The recorded work. It is made when it is needed, because a large fleet's would take much memory.
    pub fn work_on(&self, ledger: &Ledger, node: &FleetNode) -> Vec<Work> {
        let mut all = Vec::with_capacity(node.other_work.len() + node.holdings.len());
        all.extend(&node.other_work);
        for run in runs(self, ledger, node) {
            run.add_as_recorded(&mut all);
        }
        all.extend(&node.assumed_work);
        all
    }
}

/// Adds the work that is not among the ledger's allocations.
pub fn add_unrecorded(fleet: &mut Fleet, ledger: &Ledger) {
    add_work_without_gpus(fleet, ledger);
    if ledger.allocations.iter().any(|allocation| allocation.is_snapshot) {
        fill_unknown_past(fleet, ledger);
    }
}

/// A listing lacks the work that has ended, so it does not show that a node was empty before its present work began.
/// Where nothing else describes that time, it is taken to have been like the present.
fn fill_unknown_past(fleet: &mut Fleet, ledger: &Ledger) {
    let recorded =
        ledger.allocations.iter().filter(|allocation| allocation.scheduler.is_some() && !allocation.is_snapshot);
    let has_history: HashSet<_> = recorded.map(|allocation| (&allocation.cluster, allocation.owner.kind)).collect();
    for number in 0..fleet.nodes.len() {
        let node = &fleet.nodes[number];
        let measured = node.cards.iter().filter_map(|&card| ledger.cards[card].measured.hull());
        let known_from = measured.map(|time| time.start).min().unwrap_or(node.lifetime.end);
        let earlier = |work: &Work| {
            let allocation = &ledger.allocations[work.allocation?];
            let time = Interval::new(node.lifetime.start, work.time.start.min(known_from));
            let is_unknown =
                allocation.is_snapshot && !has_history.contains(&(&allocation.cluster, allocation.owner.kind));
            (is_unknown && !allocation.has_ended && time.length() > 0).then(|| Work {
                allocation: None,
                time,
                mobility: if work.mobility == Mobility::Movable { Mobility::Movable } else { Mobility::Fixed },
                ..*work
            })
        };
        fleet.nodes[number].assumed_work = fleet.work_on(ledger, node).iter().filter_map(earlier).collect();
    }
}

/// The node's work, without the time that is cut.
pub fn after(fleet: &Fleet, ledger: &Ledger, node: &FleetNode, cuts: &CutsByCard) -> Vec<Work> {
    let mut all = [&node.other_work[..], &node.assumed_work].concat();
    all.reserve(node.holdings.len());
    for run in runs(fleet, ledger, node) {
        if run.holdings.iter().any(|&id| !cuts.of(id).is_empty()) {
            run.add_after(cuts, &mut all);
        } else {
            run.add_as_recorded(&mut all);
        }
    }
    all
}

fn add_work_without_gpus(fleet: &mut Fleet, ledger: &Ledger) {
    let mut by_name: HashMap<String, Vec<usize>> = HashMap::default();
    for (number, node) in fleet.nodes.iter().enumerate().filter(|(_, node)| !node.is_billed_singly) {
        by_name.entry(node.name.clone()).or_default().push(number);
    }
    let lifetimes = |nodes: &[FleetNode], cluster: &str, names: &[String], time: Interval| -> Vec<(usize, Interval)> {
        let named = names.iter().filter_map(|name| by_name.get(name)).flatten();
        let own = named.filter(|&&node| clusters_agree(&nodes[node].cluster, cluster));
        own.filter_map(|&node| Some((node, nodes[node].lifetime.intersect(time)?))).collect()
    };
    for run in &ledger.cpu_runs {
        for (number, time) in lifetimes(&fleet.nodes, &run.cluster, &run.nodes, run.time()) {
            let node = &mut fleet.nodes[number];
            let size = requests(run.resources, 1.0 / run.nodes.len() as f64, node.size);
            if run.goes_with_its_node() {
                let mean = |amount: u64| (amount as f64 * time.length() as f64 / node.lifetime.length() as f64) as u64;
                node.size.millicpus = node.size.millicpus.saturating_sub(mean(size.millicpus));
                node.size.memory_mib = node.size.memory_mib.saturating_sub(mean(size.memory_mib));
                continue;
            }
            let is_new = time.start > fleet.extent.start + SAME_MOMENT && !run.eviction.is_pinned();
            let mobility = mobility(run.move_blocker().is_none(), is_new);
            node.other_work.push(Work { allocation: None, time, size, mobility, is_part: false });
        }
    }
    for reservation in &ledger.reservations {
        for (number, time) in lifetimes(&fleet.nodes, &reservation.cluster, &reservation.nodes, reservation.time) {
            let node = &mut fleet.nodes[number];
            node.closed = node.closed.iter().chain([time]).collect();
            let (size, mobility) = (Size::default(), Mobility::Fixed);
            node.other_work.push(Work { allocation: None, time, size, mobility, is_part: false });
        }
    }
}

fn mobility(is_movable: bool, is_new: bool) -> Mobility {
    match (is_movable, is_new) {
        (true, _) => Mobility::Movable,
        (false, true) => Mobility::AtStart,
        (false, false) => Mobility::Fixed,
    }
}

/// A part of a run's CPUs and memory. A resource whose amount on the node is unknown limits nothing.
fn requests(resources: Resources, part: f64, node: Size) -> Size {
    let of = |requested: Option<u64>, offered: u64| ((requested.unwrap_or(0) as f64 * part) as u64).min(offered);
    Size {
        gpus: 0,
        millicpus: of(resources.millicpus, node.millicpus),
        memory_mib: of(resources.memory_mib, node.memory_mib),
    }
}

/// One allocation on one node.
struct Run<'a> {
    fleet: &'a Fleet,
    ledger: &'a Ledger,
    node: &'a FleetNode,
    number: usize,
    holdings: &'a [HoldingId],
}

fn runs<'a>(fleet: &'a Fleet, ledger: &'a Ledger, node: &'a FleetNode) -> impl Iterator<Item = Run<'a>> {
    let allocation = move |id: HoldingId| ledger.holding(id).allocation;
    let groups = node.holdings.chunk_by(move |&a, &b| allocation(a) == allocation(b));
    groups.map(move |holdings| Run { fleet, ledger, node, number: allocation(holdings[0]), holdings })
}

impl Run<'_> {
    fn allocation(&self) -> &Allocation {
        &self.ledger.allocations[self.number]
    }

    /// Each stretch of time with the GPUs that are held in it, in order.
    fn steps(&self, cuts: Option<&CutsByCard>) -> SmallVec<[(Interval, u64); 2]> {
        let mut changes: SmallVec<[(Millis, i64); 8]> = SmallVec::new();
        for &id in self.holdings {
            let removed: IntervalSet = cuts.into_iter().flat_map(|cuts| cuts.of(id)).map(|cut| cut.time).collect();
            for &(time, share) in &self.ledger.holding(id).shares {
                let Some(time) = time.intersect(self.node.lifetime) else { continue };
                let share = i64::from(share.0);
                changes.extend([(time.start, share), (time.end, -share)]);
                for gone in removed.within(time) {
                    changes.extend([(gone.start, -share), (gone.end, share)]);
                }
            }
        }
        changes.sort_unstable();
        let mut steps: SmallVec<[(Interval, u64); 2]> = SmallVec::new();
        let mut held = 0;
        for pair in changes.windows(2) {
            held += pair[0].1;
            let time = Interval::new(pair[0].0, pair[1].0);
            match steps.last_mut() {
                _ if held <= 0 || time.length() == 0 => {}
                Some((last, gpus)) if last.end == time.start && *gpus == held as u64 => last.end = time.end,
                _ => steps.push((time, held as u64)),
            }
        }
        steps
    }

    /// A run cannot change its node when its share changes, so it is replayed at its largest size.
    fn add_as_recorded(&self, all: &mut impl Extend<Work>) {
        if let [id] = *self.holdings
            && let [(time, share)] = self.ledger.holding(id).shares[..]
        {
            let time = time.intersect(self.node.lifetime).filter(|_| share.0 > 0);
            return all.extend(time.map(|time| self.work(time, share.0.into(), time.start)));
        }
        let mut steps = self.steps(None);
        steps.dedup_by(|later, kept| {
            let touches = kept.0.end == later.0.start;
            if touches {
                *kept = (kept.0.hull(later.0), kept.1.max(later.1));
            }
            touches
        });
        all.extend(steps.into_iter().map(|(time, gpus)| self.work(time, gpus, time.start)));
    }

    fn add_after(&self, cuts: &CutsByCard, all: &mut Vec<Work>) {
        let steps = self.steps(Some(cuts));
        let keeps_cpus = self.holdings.iter().flat_map(|&id| cuts.of(id)).any(|cut| cut.keeps_cpus);
        let with_gpus: IntervalSet = steps.iter().map(|&(time, _)| time).collect();
        let mut as_recorded: SmallVec<[Work; 1]> = SmallVec::new();
        self.add_as_recorded(&mut as_recorded);
        for recorded in as_recorded {
            let own = steps.iter().filter(|(time, _)| recorded.time.contains(time.start));
            all.extend(own.map(|&(time, gpus)| self.work(time, gpus, recorded.time.start)));
            if keeps_cpus {
                let rest = with_gpus.gaps_in(recorded.time);
                let rest =
                    rest.iter().map(|time| Work { mobility: Mobility::Movable, ..self.work(time, 0, time.start) });
                all.extend(rest.filter(|work| work.size != Size::default()));
            }
        }
    }

    /// `began` is when the run came to this node.
    fn work(&self, time: Interval, gpus: u64, began: Millis) -> Work {
        let allocation = self.allocation();
        let offered = self.node.size;
        let resources = allocation.resources();
        let size = if resources.is_unknown() {
            // Unknown is not zero: the run is given its GPUs' part of the node.
            let all = Resources { millicpus: Some(offered.millicpus), memory_mib: Some(offered.memory_mib) };
            requests(all, gpus as f64 / offered.gpus.max(1) as f64, offered)
        } else {
            requests(resources, self.part_on_node(), offered)
        };
        let is_new = allocation.attribution != Attribution::Unattributed
            && began > self.fleet.extent.start + SAME_MOMENT
            && began <= allocation.held.start + SAME_MOMENT;
        let is_pinned = allocation.scheduler.as_ref().is_some_and(|record| record.eviction.is_pinned());
        let can_move = !is_pinned && !self.node.has_mixed_profiles;
        Work {
            allocation: Some(self.number),
            time,
            size: Size { gpus, ..size },
            mobility: mobility(can_move && self.fleet.is_movable[self.number], can_move && is_new),
            is_part: self.holdings.len() < allocation.holdings.len(),
        }
    }

    /// The part of the run's devices that are on this node.
    fn part_on_node(&self) -> f64 {
        self.holdings.len() as f64 / self.allocation().holdings.len().max(1) as f64
    }
}
