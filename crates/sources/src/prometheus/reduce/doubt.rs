//! Finds the intervals in which the order of the samples could change a state.

use gputhrift_model::settings::Thresholds;
use gputhrift_model::signal::{FULL, Signal};

use super::summary::INTERVAL;

/// One signal in one interval, in the ledger's encoding.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: f64,
    pub mean: f64,
    pub high: f64,
}

/// One device in one interval, by [`Signal`].
pub type Moment = [Option<Bounds>; Signal::COUNT];

/// How many of an interval's samples meet a condition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    None,
    Some,
    All,
}

pub struct Device<'a> {
    pub thresholds: &'a Thresholds,
    pub moments: &'a [Moment],
    pub is_instance: bool,
    /// For a card that reports none.
    pub limit_w: f64,
}

/// How many intervals on either side can bear on one. `None` if the rules do not fit the intervals.
pub fn reach(thresholds: &Thresholds) -> Option<usize> {
    let lengths = [thresholds.idle_window, thresholds.dormant_after, thresholds.stuck_after];
    let fit = thresholds.idle_window % INTERVAL == 0 && lengths.iter().all(|&length| length >= 2 * INTERVAL);
    lengths.into_iter().max().filter(|_| fit).map(|longest| 2 * (longest / INTERVAL) as usize + 2)
}

/// What is not reported rules nothing out.
fn below(bounds: Option<Bounds>, limit: impl Into<f64>) -> Extent {
    let limit = limit.into();
    match bounds {
        Some(bounds) if bounds.low >= limit => Extent::None,
        Some(bounds) if bounds.high >= limit => Extent::Some,
        _ => Extent::All,
    }
}

fn higher(all: impl IntoIterator<Item = Option<Bounds>>) -> Option<Bounds> {
    let both = |a: Bounds, b: Bounds| Bounds {
        low: a.low.max(b.low),
        mean: a.mean.max(b.mean),
        high: a.high.max(b.high),
    };
    all.into_iter().flatten().reduce(both)
}

impl Device<'_> {
    /// A device without an owner may be held only while it is busy, so that each pause is the edge of an allocation.
    pub fn mark_starts_and_stops(&self, edges: &mut [bool]) {
        let still = |at: usize| {
            let activity = self.activity(self.moments.get(at)?)?;
            Some(below(Some(activity), self.thresholds.still_activity))
        };
        for (at, is_edge) in edges.iter_mut().enumerate() {
            let beside = [at.checked_sub(1).and_then(still), still(at + 1)];
            *is_edge |= match still(at) {
                Some(Extent::Some) => true,
                Some(Extent::None) => beside.contains(&Some(Extent::All)),
                _ => false,
            };
        }
    }
    /// Adds to `doubtful`. An edge is an interval in which an allocation or the telemetry starts or stops.
    pub fn mark(&self, edges: &[bool], doubtful: &mut [bool]) {
        let limits = self.thresholds;
        let activity: Vec<Option<Bounds>> = self.moments.iter().map(|moment| self.activity(moment)).collect();
        let (still, spinning): (Vec<Extent>, Vec<Extent>) = self
            .moments
            .iter()
            .zip(&activity)
            .map(|(moment, &activity)| self.looks(moment, activity))
            .unzip();
        for (looks, shortest) in [(still, limits.dormant_after), (spinning, limits.stuck_after)] {
            let mut from = 0;
            for run in looks.chunk_by(Extent::eq) {
                let beside = [usize::checked_sub(from, 1), Some(from + run.len())].into_iter().flatten();
                if run[0] == Extent::All && (run.len() as i64 + 2) * INTERVAL > shortest {
                    beside
                        .filter(|&at| looks.get(at) == Some(&Extent::Some))
                        .for_each(|at| doubtful[at] = true);
                }
                from += run.len();
            }
        }

        // An idle stretch begins and ends on a low sample, so it can only do so out of sight where some are low.
        let window = (limits.idle_window / INTERVAL) as usize;
        let mut mark_mixed = |from: usize, to: usize| {
            for at in from..=to.min(edges.len() - 1) {
                doubtful[at] |= below(activity[at], limits.idle_activity) == Extent::Some;
            }
        };
        let mut is_idle = vec![false; edges.len()];
        for (from, part) in activity.windows(window).enumerate() {
            if mean_is_below(part.iter().copied(), window, limits.idle_activity)
                && self.tensor_allows(from..from + window, window)
            {
                is_idle[from..from + window].fill(true);
            }
        }
        for (from, part) in activity.windows(window + 1).enumerate() {
            if is_idle[from..=from + window].contains(&false)
                && could_be_quiet(part, limits.idle_activity)
                && self.tensor_allows(from + 1..from + window, window)
            {
                mark_mixed(from, from + window);
            }
        }
        // No window reaches across an edge, so those above say nothing beside one.
        let edges_at = || (0..edges.len()).filter(|&at| edges[at]);
        edges_at().for_each(|at| mark_mixed(at.saturating_sub(window), at + window));
        edges_at().for_each(|at| doubtful[at] = true);
    }

    fn card_only(&self, moment: &Moment, signal: Signal) -> Option<Bounds> {
        moment[signal as usize].filter(|_| !self.is_instance)
    }

    fn activity(&self, moment: &Moment) -> Option<Bounds> {
        let compute = higher([moment[Signal::Engine as usize], self.card_only(moment, Signal::Utilisation)])?;
        higher([Some(compute), codec(moment)])
    }

    /// How much of it is still, and how much spins.
    fn looks(&self, moment: &Moment, activity: Option<Bounds>) -> (Extent, Extent) {
        let (limits, tensor) = (self.thresholds, moment[Signal::Tensor as usize]);
        let limit_mw = moment[Signal::PowerLimit as usize].map_or(self.limit_w * 1e3, |limit| limit.mean);
        let working_mw = limit_mw * f64::from(limits.working_power) / f64::from(FULL);
        let rests =
            below(self.card_only(moment, Signal::Power), working_mw.max(limits.working_power_floor_w * 1e3));
        let traffic = moment[Signal::Dram as usize].or(self.card_only(moment, Signal::MemoryCopy));
        let busy = match below(activity, limits.stuck_activity) {
            Extent::None => Extent::All,
            Extent::Some => Extent::Some,
            Extent::All => Extent::None,
        };
        let still = activity.map_or(Extent::None, |_| below(activity, limits.still_activity));
        let empty = below(tensor, limits.stuck_tensor).min(below(codec(moment), limits.stuck_codec));
        (
            still.min(rests).min(below(tensor, limits.idle_tensor)),
            busy.min(rests).min(empty).min(below(traffic, limits.stuck_memory_traffic)),
        )
    }

    fn tensor_allows(&self, part: std::ops::Range<usize>, window: usize) -> bool {
        let means = self.moments[part].iter().filter_map(|moment| moment[Signal::Tensor as usize]);
        means.map(|tensor| tensor.mean).sum::<f64>() < window as f64 * f64::from(self.thresholds.idle_tensor)
    }
}

fn codec(moment: &Moment) -> Option<Bounds> {
    higher([moment[Signal::Encoder as usize], moment[Signal::Decoder as usize]])
}

fn mean_is_below(part: impl Iterator<Item = Option<Bounds>>, window: usize, limit: i32) -> bool {
    let sum: Option<f64> = part.map(|bounds| Some(bounds?.mean)).sum();
    sum.is_some_and(|sum| sum < window as f64 * f64::from(limit))
}

/// Whether any order of the samples gives a quiet window that starts in the first interval and ends in the last.
fn could_be_quiet(part: &[Option<Bounds>], limit: i32) -> bool {
    let [Some(first), inner @ .., Some(last)] = part else { return false };
    let room = (part.len() - 1) as f64 * f64::from(limit)
        - inner.iter().flatten().map(|bounds| bounds.mean).sum::<f64>();
    let least =
        |bounds: &Bounds, share: f64| (share * bounds.low).max(bounds.mean - (1.0 - share) * bounds.high);
    room > 0.0
        && (0..=20)
            .map(|step| f64::from(step) / 20.0)
            .any(|share| least(first, share) + least(last, 1.0 - share) < room)
}
