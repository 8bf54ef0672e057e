//! The result of the join for one GPU.

use std::collections::BTreeMap;

use gputhrift_model::telemetry::{MigInstance, OwnerId};
use gputhrift_model::time::{Interval, IntervalSet, MINUTE, Millis};

use crate::rows::{Attribution, Listing};
use crate::shares::Timeline;

/// How far telemetry may run ahead of or behind the scheduler's clock.
pub const LABEL_LAG: Millis = 2 * MINUTE;

/// What the scheduler adds to one GPU's telemetry.
#[derive(Clone, Debug, Default)]
pub struct CardPlan {
    pub listing: Listing,
    /// Its time in the fleet, beyond that of its samples. `None` if no scheduler knows its node.
    pub present: Option<IntervalSet>,
    /// Into how many replicas it is divided, from each of these times on.
    pub replicas: Vec<(Millis, u32)>,
    pub bookings: Vec<Booking>,
    /// By the position of its booking, the GPU through which a virtual machine reports on its own part.
    pub guests: BTreeMap<usize, usize>,
    /// By the position of its booking, when every GPU that an unplaced run might hold was dormant.
    pub dormant: BTreeMap<usize, IntervalSet>,
    /// When a run that could not be placed may have held it.
    pub in_doubt: IntervalSet,
    /// Labels that name a known run, each with the time from which the scheduler's record replaces the label.
    pub superseded: BTreeMap<OwnerId, Millis>,
    /// This is a listed virtual machine's view of its host's GPU, and not a separate GPU.
    pub is_guest: bool,
}

#[derive(Clone, Debug)]
pub struct Booking {
    /// An index into the roster's runs.
    pub run: usize,
    pub instance: Option<Box<MigInstance>>,
    /// The label under which telemetry shows the run on this device.
    pub label: Option<OwnerId>,
    pub attribution: Attribution,
    pub shares: Timeline,
}

impl CardPlan {
    pub fn is_present(&self, time: Interval) -> bool {
        self.present.as_ref().is_some_and(|present| present.overlaps(time))
    }

    pub fn replicas_at(&self, at: Millis) -> u32 {
        let position = self.replicas.partition_point(|&(from, _)| from <= at).saturating_sub(1);
        self.replicas.get(position).map_or(0, |&(_, replicas)| replicas)
    }
}
