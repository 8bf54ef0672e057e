//! Shares of a GPU over time, and their division among those who hold it together.

use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;
use smallvec::SmallVec;

/// In time order, without overlaps or empty shares.
pub type Timeline = SmallVec<[(Interval, Share); 1]>;

#[inline]
pub fn push(timeline: &mut Timeline, time: Interval, share: Share) {
    match timeline.last_mut() {
        _ if share.0 == 0 => {}
        Some((last_time, last)) if last_time.end == time.start && *last == share => last_time.end = time.end,
        _ => timeline.push((time, share)),
    }
}

pub fn sum<'a>(timelines: impl IntoIterator<Item = &'a Timeline>) -> Timeline {
    let steps = timelines
        .into_iter()
        .flatten()
        .flat_map(|&(time, share)| [(time.start, i64::from(share.0)), (time.end, -i64::from(share.0))]);
    let mut steps: Vec<(Millis, i64)> = steps.collect();
    steps.sort_unstable();
    let (mut total, mut level) = (Timeline::new(), 0);
    for pair in steps.windows(2) {
        level += pair[0].1;
        if pair[0].0 < pair[1].0 {
            push(&mut total, Interval::new(pair[0].0, pair[1].0), Share(level as u32));
        }
    }
    total
}

/// A holder whose share depends on who else is there. Those of one device must be next to each other.
pub struct Claimant<'a> {
    pub times: &'a IntervalSet,
    pub device: usize,
    /// The device's.
    pub share: Share,
    /// The most that one holder gets, even alone.
    pub most: Share,
}

/// A device's holders get equal parts, and all together no more than what is not `booked` already.
pub fn divide(claimants: &[Claimant], booked: &[(Interval, Share)]) -> Vec<Timeline> {
    let mut changes: Vec<(Millis, bool, Option<usize>)> = Vec::new();
    for (position, claimant) in claimants.iter().enumerate() {
        changes.extend(
            claimant
                .times
                .iter()
                .flat_map(|part| [(part.start, true, Some(position)), (part.end, false, Some(position))]),
        );
    }
    changes.extend(booked.iter().flat_map(|(time, _)| [(time.start, false, None), (time.end, false, None)]));
    changes.sort_unstable();

    let mut shares = vec![Timeline::new(); claimants.len()];
    let mut present: Vec<usize> = Vec::new();
    for (position, &(at, starts, claimant)) in changes.iter().enumerate() {
        match claimant.map(|claimant| (claimant, present.partition_point(|&other| other < claimant))) {
            Some((claimant, place)) if starts => present.insert(place, claimant),
            Some((_, place)) => _ = present.remove(place),
            None => {}
        }
        let Some(&(until, ..)) = changes.get(position + 1).filter(|next| next.0 > at) else { continue };

        let taken =
            booked.get(booked.partition_point(|(time, _)| time.end <= at)).filter(|(time, _)| time.contains(at));
        let room = u64::from(Share::WHOLE.0 - taken.map_or(0, |(_, share)| share.0));
        let devices = || present.chunk_by(|&a, &b| claimants[a].device == claimants[b].device);
        let wanted = |holders: &[usize]| {
            let Claimant { share, most, .. } = claimants[holders[0]];
            u64::from(share.0).min(u64::from(most.0) * holders.len() as u64)
        };
        let claimed: u64 = devices().map(wanted).sum();
        for holders in devices() {
            let (device, count) = (wanted(holders) * room / claimed.max(room).max(1), holders.len() as u64);
            for (rank, &holder) in (0..).zip(holders) {
                push(
                    &mut shares[holder],
                    Interval::new(at, until),
                    Share((device / count + u64::from(rank < device % count)) as u32),
                );
            }
        }
    }
    shares
}
