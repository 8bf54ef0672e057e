//! What each job asked for, and in which pools it could have run.

use gputhrift_ledger::Ledger;
use gputhrift_model::catalog::mig_share;
use gputhrift_model::patterns::model_matches;
use gputhrift_model::roster::{Demand, Resources, WaitReason};
use gputhrift_model::telemetry::{WorkloadKind, clusters_agree};
use gputhrift_model::time::Interval;
use gputhrift_model::units::Share;
use gputhrift_replay::Size;
use gputhrift_replay::queue::{Beside, Request};

use super::nodes::Fleet;
use super::{Run, Unstarted, Waited};

pub struct Requests<'a> {
    ledger: &'a Ledger,
    fleet: &'a Fleet,
    pub reaches: Vec<Vec<usize>>,
}

fn per_node(gpus: u64, resources: Resources, nodes: u64) -> Size {
    let part = |amount: Option<u64>| amount.unwrap_or(0) / nodes;
    Size { gpus, millicpus: part(resources.millicpus), memory_mib: part(resources.memory_mib) }
}

impl<'a> Requests<'a> {
    pub fn new(ledger: &'a Ledger, fleet: &'a Fleet) -> Self {
        Self { ledger, fleet, reaches: Vec::new() }
    }

    fn reach(&mut self, pools: Vec<usize>) -> u32 {
        let known = self.reaches.iter().position(|known| *known == pools).unwrap_or(self.reaches.len());
        if known == self.reaches.len() {
            self.reaches.push(pools);
        }
        known as u32
    }

    fn is_in(&self, pool: usize, partitions: &str) -> bool {
        self.fleet.pools[pool].partitions.iter().any(|own| partitions.split(',').any(|name| name == own))
    }

    /// Also returns each node that the run was on, with the GPUs that it held there on average.
    pub fn run(&mut self, number: usize) -> Option<(Run, Vec<(u32, u32)>)> {
        let (ledger, fleet) = (self.ledger, self.fleet);
        let allocation = &ledger.allocations[number];
        let shares = allocation.holdings.iter().flat_map(|&id| &ledger.holding(id).shares);
        let time = shares.map(|&(time, _)| time).reduce(Interval::hull).filter(|time| time.length() > 0)?;
        let mut places = Vec::with_capacity(1);
        for &id in &allocation.holdings {
            let shares = ledger.holding(id).shares.iter();
            let held: i64 = shares.map(|(time, share)| i64::from(share.0) * time.length()).sum();
            places.push((fleet.node_of_card[id.card], (held / time.length()) as u32));
        }
        places.sort_unstable();
        places.dedup_by(|later, kept| {
            if later.0 == kept.0 {
                kept.1 += later.1;
            }
            later.0 == kept.0
        });
        places.shrink_to_fit();

        let nodes = || places.iter().map(|&(node, _)| &fleet.nodes[node as usize]);
        let width = places.len() as u64;
        let gpus = places.iter().map(|&(_, gpus)| u64::from(gpus)).sum::<u64>() / width;
        let asked = per_node(gpus.max(1), allocation.resources(), width);
        // It did fit on its nodes, although its parts need not have been equal.
        let size = nodes().fold(asked, |size, node| Size {
            gpus: size.gpus.min(node.size.gpus),
            millicpus: size.millicpus.min(node.size.millicpus),
            memory_mib: size.memory_mib.min(node.size.memory_mib),
        });
        // Its run time is known only for the GPU model that it got, so it stays on that model.
        let pool = nodes().next()?.pool;
        let record = allocation.scheduler.as_deref();
        let may_use = |&other: &usize| {
            let shares_a_partition = record.is_some_and(|record| self.is_in(other, &record.partition));
            let is_alike = fleet.pools[other].group == fleet.pools[pool].group;
            is_alike && (shares_a_partition || nodes().any(|node| node.pool == other))
        };
        let reach = self.reach((0..fleet.pools.len()).filter(may_use).collect());
        let wait = allocation.wait().filter(|wait| ledger.window.is_some_and(|window| window.contains(wait.end)));
        let run = Run {
            allocation: number,
            pool,
            request: Request { size, nodes: width as u32, reach },
            time,
            waited: wait.map(|time| Waited { time, reason: allocation.wait_reason(), beside: Beside::default() }),
            time_limit: record.and_then(|record| record.time_limit),
            is_in_reservation: record.is_some_and(|record| !record.reservation.is_empty()),
            limits: [None; 3],
        };
        Some((run, places))
    }

    /// `None` if its cluster has no GPUs in the ledger.
    pub fn unstarted(&mut self, number: usize) -> Option<Unstarted> {
        let (ledger, fleet) = (self.ledger, self.fleet);
        let run = &ledger.pending[number].run;
        let record = |pool: usize| &ledger.cards[fleet.pools[pool].card];
        let mut pools: Vec<usize> = (0..fleet.pools.len()).collect();
        pools.retain(|&pool| clusters_agree(&record(pool).card.cluster, &run.cluster));
        // A name that fits no pool may be the site's own word, so it rules none out.
        let mut narrow = |keeps: &dyn Fn(usize) -> bool| {
            if pools.iter().any(|&pool| keeps(pool)) {
                pools.retain(|&pool| keeps(pool));
            }
        };
        narrow(&|pool| self.is_in(pool, &run.partition));
        narrow(&|pool| model_matches(&run.model, &record(pool).card, record(pool).model.as_deref()));
        let pool = *pools.first()?;

        let device = mig_share(record(pool).model.as_deref(), &run.mig_profile).unwrap_or(Share::WHOLE);
        // Days that an earlier version stored lack the number of an array's tasks.
        let tasks = run.tasks.unwrap_or(if run.owner.workload.contains('[') { run.gpus } else { 1 }).max(1);
        let gpus = u64::from(device.0) * u64::from((run.gpus / tasks).max(1));
        let largest = pools.iter().map(|&pool| fleet.pools[pool].node_size.gpus).max()?;
        let nodes = if run.owner.kind == WorkloadKind::Pod { 1 } else { gpus.div_ceil(largest.max(1)) };
        let size = per_node(gpus / nodes, run.resources, nodes * u64::from(tasks));
        Some(Unstarted {
            pending: number,
            pool,
            request: Request { size, nodes: nodes as u32, reach: self.reach(pools) },
            tasks,
            waited: Waited { time: run.time(), reason: WaitReason::of(&run.reason), beside: Beside::default() },
        })
    }
}
