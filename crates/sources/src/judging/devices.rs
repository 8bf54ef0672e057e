//! Estimates the memory that GPUs and their holders take however short the window is, because one line of a
//! scheduler's records can name a million of them.

use gputhrift_model::roster::{Claim, Part, Roster};
use gputhrift_model::time::{Interval, Millis};

use super::error::JudgingError;
use super::limits::memory_bytes;

/// Both are lower bounds, so that nothing is refused that would fit.
const BYTES_PER_GPU: u64 = 2_500;
const BYTES_PER_HOLDING: u64 = 150;

pub fn refuse_beyond_memory(roster: &Roster, bounds: Interval) -> Result<(), JudgingError> {
    let mut holdings = 0;
    let mut changes: Vec<(Millis, i64)> = Vec::new();
    for run in &roster.runs {
        let Some(time) = run.time(bounds).intersect(bounds) else { continue };
        let whole = run.claims.iter().filter(|claim| claim.part == Part::All && claim.mig_profile.is_empty());
        let gpus: i64 = whole.map(|claim| i64::from(claim.count)).sum();
        changes.extend([(time.start, gpus), (time.end, -gpus)]);
        holdings += run.claims.iter().map(devices).sum::<u64>();
    }
    changes.sort_unstable();
    let (mut held, mut most_held) = (0, 0);
    for (_, change) in changes {
        held += change;
        most_held = most_held.max(held);
    }
    let listed: usize = roster.nodes.iter().map(|node| node.cards.len()).sum();
    let gpus = (listed as u64).max(most_held as u64);
    let needed = gpus * BYTES_PER_GPU + holdings * BYTES_PER_HOLDING;
    match memory_bytes() {
        Some(available) if available < needed => {
            Err(JudgingError::TooManyDevices { gpus: gpus as usize, holdings: holdings as usize, needed, available })
        }
        _ => Ok(()),
    }
}

/// Several parts may lie on one device.
pub fn devices(claim: &Claim) -> u64 {
    if claim.part == Part::All || claim.devices.is_empty() { claim.count.into() } else { claim.devices.len() as u64 }
}
