//! What is left of each run after the levers have taken their time from it.

use foldhash::HashMap;
use gputhrift_ledger::{HoldingId, Ledger};
use gputhrift_model::time::{self, Interval, IntervalSet, Millis};
use gputhrift_replay::GPU;
use gputhrift_replay::fleet::Cut;
use gputhrift_replay::queue::Request;

use crate::history::History;

#[derive(Default)]
pub struct Freed {
    /// The new length and request of each run that changes.
    runs: HashMap<u32, (Millis, Request)>,
    /// By pool.
    pub gpu_hours: Vec<f64>,
}

impl Freed {
    pub fn new(history: &History, ledger: &Ledger, cuts: &[Cut]) -> Self {
        let mut by_holding: HashMap<HoldingId, Vec<Interval>> = HashMap::default();
        for cut in cuts {
            by_holding.entry(cut.holding).or_default().push(cut.time);
        }
        let mut freed = Self { runs: HashMap::default(), gpu_hours: vec![0.0; history.pools.len()] };
        for (number, run) in (0..).zip(&history.runs) {
            let holdings = &ledger.allocations[run.allocation].holdings;
            if run.is_in_reservation || !holdings.iter().any(|id| by_holding.contains_key(id)) {
                continue;
            }
            let mut left = Vec::new();
            for id in holdings {
                let cut: IntervalSet = by_holding.remove(id).unwrap_or_default().into_iter().collect();
                for &(time, share) in &ledger.holding(*id).shares {
                    left.extend(cut.gaps_in(time).iter().map(|time| (time, f64::from(share.0))));
                }
            }
            let length = left.iter().map(|&(time, _)| time).collect::<IntervalSet>().length();
            let held: f64 = left.iter().map(|&(time, share)| share * time.length() as f64).sum();
            let mut request = run.request;
            if length > 0 {
                let mean = ((held / length as f64) as u64 / u64::from(request.nodes)).max(1);
                // A job that had whole GPUs still needs whole ones.
                let gpus = if request.size.gpus % GPU == 0 { mean.next_multiple_of(GPU) } else { mean };
                request.size.gpus = gpus.min(request.size.gpus);
            }
            let hours = |request: Request, length| request.gpus() as f64 / GPU as f64 * time::hours(length);
            freed.gpu_hours[run.pool] += hours(run.request, run.time.length()) - hours(request, length);
            freed.runs.insert(number, (length, request));
        }
        freed
    }

    pub fn of(&self, run: u32) -> Option<(Millis, Request)> {
        self.runs.get(&run).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }
}
