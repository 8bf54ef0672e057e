//! Divides a card among those who hold it at the same time.

use gputhrift_model::time::{Interval, Millis};
use gputhrift_model::units::Share;

use super::holds::Hold;

/// For each hold, its share over time. A device's holders get equal parts, and the card's never exceed 1.
pub fn divide(holds: &[Hold], device_share: &impl Fn(&Hold) -> Share) -> Vec<Vec<(Interval, Share)>> {
    let mut changes: Vec<(Millis, bool, usize)> = Vec::new();
    for (position, hold) in holds.iter().enumerate() {
        changes.extend(
            hold.times.iter().flat_map(|part| [(part.start, true, position), (part.end, false, position)]),
        );
    }
    changes.sort_unstable();
    let device_shares: Vec<Share> = holds.iter().map(device_share).collect();

    let mut shares: Vec<Vec<(Interval, Share)>> = vec![Vec::new(); holds.len()];
    let mut present: Vec<usize> = Vec::new();
    for (position, &(at, starts, hold)) in changes.iter().enumerate() {
        let place = present.partition_point(|&other| other < hold);
        if starts {
            present.insert(place, hold);
        } else {
            present.remove(place);
        }
        let Some(&(until, ..)) = changes.get(position + 1).filter(|next| next.0 > at) else { continue };

        let devices = || present.chunk_by(|&a, &b| holds[a].instance() == holds[b].instance());
        let whole = u64::from(Share::WHOLE.0);
        let claimed: u64 = devices().map(|holders| u64::from(device_shares[holders[0]].0)).sum();
        for holders in devices() {
            let device = u64::from(device_shares[holders[0]].0) * whole / claimed.max(whole);
            let count = holders.len() as u64;
            for (rank, &holder) in (0..).zip(holders) {
                let share = Share((device / count + u64::from(rank < device % count)) as u32);
                match shares[holder].last_mut() {
                    Some((time, last)) if time.end == at && *last == share => time.end = until,
                    _ => shares[holder].push((Interval::new(at, until), share)),
                }
            }
        }
    }
    shares
}
