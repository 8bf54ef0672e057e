//! More or less demand, as copies of recorded jobs or as a sample of them.

use foldhash::HashMap;
use gputhrift_model::time::{DAY, Interval, Millis};

use super::Origin;
use crate::history::History;

/// When each job arrives, in order. Jobs are chosen evenly among those of a similar size, so that the GPU-hours change
/// by the same part as the number of jobs.
pub fn arrivals(history: &History, runs: &[u32], growth: f64) -> Vec<(Millis, Origin)> {
    let mut credits: HashMap<(usize, u32), f64> = HashMap::default();
    let mut arrivals = Vec::with_capacity(runs.len());
    for &number in runs {
        let run = &history.runs[number as usize];
        let arrival = run.arrival(history.window);
        let mut count = 1;
        if growth != 0.0 && (run.waited.is_some() || arrival > history.window.start) {
            let size = (u128::from(run.request.gpus()) * run.time.length() as u128).max(1).ilog2();
            let credit = credits.entry((run.pool, size)).or_insert(0.5);
            *credit += 1.0 + growth;
            count = *credit as i64;
            *credit = credit.fract();
        }
        for copy in 0..count {
            arrivals.push((shifted(arrival, copy, history.window), Origin { run: number, is_copy: copy > 0 }));
        }
    }
    arrivals.sort_by_key(|&(arrival, _)| arrival);
    arrivals
}

/// New users do not submit at the same moment as the old ones, but they keep the same weeks and days.
fn shifted(arrival: Millis, steps: i64, window: Interval) -> Millis {
    let Some(step) = [7 * DAY, DAY].into_iter().find(|&step| window.length() >= 2 * step) else { return arrival };
    let first = (arrival - window.start) % step;
    let places = (window.length() - first + step - 1) / step;
    window.start + first + ((arrival - window.start) / step + steps) % places * step
}
