//! Decides which GPU time a change takes from the recorded work. No time is taken twice.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use foldhash::HashMap;
use gputhrift_ledger::{HoldingId, Ledger};
use gputhrift_model::time::{self, Interval, IntervalSet, Millis};

use super::without;

/// A time in which a holding would no longer be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub holding: HoldingId,
    pub time: Interval,
}

/// Each method returns cuts from what the earlier calls have left. A run is given as its holdings.
pub struct Cutter<'a> {
    ledger: &'a Ledger,
    left: HashMap<HoldingId, IntervalSet>,
}

impl<'a> Cutter<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        Self { ledger, left: HashMap::default() }
    }

    fn left(&mut self, id: HoldingId) -> &mut IntervalSet {
        self.left.entry(id).or_insert_with(|| self.ledger.holding(id).shares.iter().map(|&(time, _)| time).collect())
    }

    fn gpu_hours(&mut self, holdings: &[HoldingId]) -> f64 {
        let mut hours = 0.0;
        for &id in holdings {
            let shares = &self.ledger.holding(id).shares;
            let left = self.left(id);
            for &(time, share) in shares {
                hours += share.cards() * time::hours(left.within(time).map(Interval::length).sum());
            }
        }
        hours
    }

    /// Takes exactly these times.
    pub fn exactly(&mut self, wanted: &[Cut]) -> Vec<Cut> {
        let mut cuts = Vec::with_capacity(wanted.len());
        for of_holding in wanted.chunk_by(|a, b| a.holding == b.holding) {
            let holding = of_holding[0].holding;
            let wanted: IntervalSet = of_holding.iter().map(|cut| cut.time).collect();
            let left = self.left(holding);
            cuts.extend(left.intersection(&wanted).iter().map(|time| Cut { holding, time }));
            *left = without(left, &wanted);
        }
        cuts
    }

    /// Takes the same part, from 0 to 1, from the end of each holding.
    pub fn ends(&mut self, holdings: &[HoldingId], part: f64) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for &holding in holdings {
            let left = self.left(holding);
            let mut wanted = (left.length() as f64 * part.clamp(0.0, 1.0)).round() as Millis;
            let mut taken = Vec::new();
            for time in left.backwards(left.hull().unwrap_or_default()) {
                let length = time.length().min(wanted);
                if length > 0 {
                    taken.push(Interval::new(time.end - length, time.end));
                }
                wanted -= length;
            }
            cuts.extend(taken.iter().map(|&time| Cut { holding, time }));
            *left = without(left, &taken.into_iter().collect());
        }
        cuts
    }

    /// Takes this many GPU-hours by ending every run earlier.
    pub fn shorter_runs(&mut self, runs: &[&[HoldingId]], gpu_hours: f64) -> Vec<Cut> {
        let holdings = runs.concat();
        let all = self.gpu_hours(&holdings);
        if gpu_hours > 0.0 && all > 0.0 { self.ends(&holdings, gpu_hours / all) } else { Vec::new() }
    }

    /// Takes this many GPU-hours by running fewer replicas at once. The last replica that goes may go for only a part
    /// of its time.
    pub fn fewer_replicas(&mut self, runs: &[&[HoldingId]], mut gpu_hours: f64) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for replica in self.replicas(runs).into_iter().rev() {
            let all = self.gpu_hours(&replica);
            if gpu_hours > 1e-9 && all > 0.0 {
                cuts.extend(self.ends(&replica, gpu_hours / all));
            }
            gpu_hours -= all;
        }
        cuts
    }

    /// Joins runs that follow each other, so that replica n exists whenever at least n runs do. Runs that start
    /// together are numbered node by node.
    fn replicas(&self, runs: &[&[HoldingId]]) -> Vec<Vec<HoldingId>> {
        let mut in_order = Vec::new();
        for &run in runs {
            let times = run.iter().flat_map(|&id| &self.ledger.holding(id).shares).map(|&(time, _)| time);
            in_order.extend(times.reduce(Interval::hull).map(|time| (time.start, run, time.end)));
        }
        in_order.sort_unstable();
        let mut replicas: Vec<Vec<HoldingId>> = Vec::new();
        let mut busy: BinaryHeap<Reverse<(Millis, usize)>> = BinaryHeap::new();
        let mut free = BTreeSet::new();
        for (start, run, end) in in_order {
            while let Some(&Reverse((_, replica))) = busy.peek().filter(|Reverse((until, _))| *until <= start) {
                busy.pop();
                free.insert(replica);
            }
            let replica = free.pop_first().unwrap_or(replicas.len());
            if replica == replicas.len() {
                replicas.push(Vec::new());
            }
            replicas[replica].extend(run);
            busy.push(Reverse((end, replica)));
        }
        replicas
    }
}
