//! Checkpoints, as regular dips in a job's five-minute activity. A dip's area is how long it stood still.

use gputhrift_ledger::Holding;
use gputhrift_model::time::{self, HOUR, Interval, MINUTE, Millis};

use crate::Workload;
use crate::statistics::median;

const STEP: Millis = 5 * MINUTE;
const LONGEST_DIP: usize = 7;
const FEWEST_GAPS: usize = 3;

/// In minutes.
pub struct Rhythm {
    pub interval: f64,
    pub write: f64,
    /// Empty if the site stated the rhythm.
    pub dips: Vec<Interval>,
}

/// With the minutes that each lost. Unmeasured steps are NaN.
fn dips_in(activity: &[f64], start: Millis) -> Vec<(Interval, f64)> {
    let measured = || activity.iter().copied().filter(|mean| !mean.is_nan());
    let (lowest, highest) = measured().fold((f64::MAX, 0.0_f64), |(low, high), mean| (low.min(mean), high.max(mean)));
    // Most jobs are steady or never busy, which shows without a median.
    if lowest >= 0.85 * highest || highest < 0.2 {
        return Vec::new();
    }
    let Some(usual) = median(measured().collect()).filter(|&usual| usual >= 0.2) else { return Vec::new() };
    if lowest >= 0.85 * usual {
        return Vec::new();
    }
    let scatter = median(measured().map(|mean| (mean - usual).abs()).collect()).unwrap_or(0.0);
    let threshold = (0.85 * usual).min(usual - 5.0 * scatter);
    let (mut dips, mut from) = (Vec::new(), 0);
    for run in activity.chunk_by(|a, b| (*a < threshold) == (*b < threshold)) {
        let to = from + run.len();
        if run[0] < threshold && run.len() <= LONGEST_DIP && from > 0 && to < activity.len() {
            let lost = activity[from - 1..=to].iter().map(|mean| 1.0 - mean / usual).sum::<f64>() * 5.0;
            if lost > 0.0 {
                dips.push((Interval::new(start + from as Millis * STEP, start + to as Millis * STEP), lost));
            }
        }
        from = to;
    }
    dips
}

/// What the site states outranks what is seen.
pub fn rhythm(workload: &Workload) -> Option<Rhythm> {
    let (interval, write) = (workload.settings.checkpoint_minutes, workload.settings.checkpoint_write_minutes);
    if let Some((interval, write)) = interval.zip(write) {
        return Some(Rhythm { interval, write, dips: Vec::new() });
    }
    let (mut dips, mut gaps) = (Vec::new(), Vec::new());
    // A job's GPUs stop together, so one of them tells.
    let has_worked = |holding: &&Holding| holding.worked.is_some();
    for holding in workload.runs.iter().filter_map(|run| workload.holdings_of(run).find(has_worked)) {
        let Some((first, last)) = holding.hours.slots() else { continue };
        let start = time::floor(first, HOUR);
        let mut activity = vec![f64::NAN; ((last - start) / HOUR + 1) as usize * 12];
        for row in &holding.hours {
            let steps = activity[((row.slot - start) / HOUR) as usize * 12..].iter_mut().zip(row.five_minutes);
            for (mean, part) in steps.filter(|(_, part)| part.time > 0) {
                *mean = f64::from(part.sum) / 1e4 / f64::from(part.time);
            }
        }
        let own = dips_in(&activity, start);
        gaps.extend(own.windows(2).map(|pair| {
            (pair[1].0.start + pair[1].0.end - pair[0].0.start - pair[0].0.end) as f64 / 2.0 / MINUTE as f64
        }));
        dips.extend(own);
    }
    let period = median(gaps.clone())?;
    let regular = gaps.iter().filter(|&gap| (gap - period).abs() <= (0.2 * period).max(5.0)).count();
    if regular < FEWEST_GAPS || 4 * regular < 3 * gaps.len() {
        return None;
    }
    let write = write.or(median(dips.iter().map(|&(_, lost)| lost).collect()))?;
    Some(Rhythm {
        interval: interval.unwrap_or(period - write),
        write,
        dips: dips.into_iter().map(|(time, _)| time).collect(),
    })
    .filter(|rhythm| rhythm.interval > 0.0)
}
