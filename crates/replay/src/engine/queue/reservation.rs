//! The nodes that backfill keeps for the first job in the queue.

use gputhrift_model::time::Millis;

use super::board::{Board, Place};
use super::{Cluster, Request};
use crate::engine::Size;

pub struct Reservation {
    /// When enough nodes will have room, if every running job uses all of its time limit.
    pub start: Millis,
    /// How many of those nodes it can do without.
    pub spare: usize,
    /// Counts the plans, so that `marks` need not be cleared.
    plan: u64,
    marks: Vec<Mark>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    plan: u64,
    free: Size,
    has_room: bool,
}

impl Reservation {
    pub fn new(nodes: usize) -> Self {
        Self { start: 0, spare: 0, plan: 0, marks: vec![Mark::default(); nodes] }
    }

    pub fn includes(&self, node: u32) -> bool {
        let mark = &self.marks[node as usize];
        mark.plan == self.plan && mark.has_room
    }

    /// Returns false if the nodes that are open now will never have room. `running` is in order of the expected ends.
    pub fn plan<'a>(
        &mut self,
        (cluster, board): (&Cluster, &Board),
        request: Request,
        is_allowed: impl Fn(u32) -> bool,
        running: impl Iterator<Item = (Millis, Size, &'a [Place])>,
    ) -> bool {
        self.plan += 1;
        let (plan, wanted) = (self.plan, request.nodes as usize);
        let pools = &cluster.reaches[request.reach as usize];
        let mut found = 0;
        for node in board.with_room(request).filter(|&node| is_allowed(node)) {
            self.marks[node as usize] = Mark { plan, has_room: true, ..Mark::default() };
            found += 1;
        }
        for (end, size, places) in running {
            if found >= wanted && end > self.start {
                break;
            }
            self.start = end;
            for &(node, _) in places {
                let mark = &mut self.marks[node as usize];
                if mark.plan != plan {
                    *mark = Mark { plan, free: board.free_on(node), has_room: false };
                }
                let free = &mut mark.free;
                free.gpus += size.gpus;
                free.millicpus += size.millicpus;
                free.memory_mib += size.memory_mib;
                let fits = free.gpus >= request.size.gpus
                    && free.millicpus >= request.size.millicpus
                    && free.memory_mib >= request.size.memory_mib;
                let is_usable = || pools.contains(&cluster.nodes[node as usize].pool) && board.is_open(node);
                if fits && !mark.has_room && is_usable() && is_allowed(node) {
                    mark.has_room = true;
                    found += 1;
                }
            }
        }
        self.spare = found.saturating_sub(wanted);
        found >= wanted
    }
}
