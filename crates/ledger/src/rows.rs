//! The ledger's rows. They hold time, never money, so prices can change without judging again.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use gputhrift_model::catalog::{GpuModel, Vendor, compute_partitions};
use gputhrift_model::roster::{CpuRun, Node, NodeHistory, Outcome, Reservation, Restarts, SchedulerRecord};
use gputhrift_model::serving::ModelTokens;
use gputhrift_model::telemetry::{Card, MigInstance, Owner, OwnerId, key};
use gputhrift_model::time::{DAY, Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::hourly::{CardHour, HourRow, Rows};
use crate::shares::Timeline;
use crate::spans::Spans;
use crate::tags::Tags;
use crate::waits::Pending;
use crate::watch::Watch;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// `None` when the samples cover no time.
    pub window: Option<Interval>,
    /// When the activity of at least one device was known.
    pub measured: IntervalSet,
    /// The GPUs are sorted. Capacity that is only paid for follows them.
    pub cards: Vec<CardRecord>,
    pub allocations: Vec<Allocation>,
    pub reservations: Vec<Reservation>,
    /// Nodes that take no new work, with the reason.
    pub unavailable: Vec<Node>,
    /// The states of the GPUs' nodes during the window, where a scheduler lists them.
    pub nodes: NodeHistory,
    /// The runs without GPUs on the GPUs' nodes, cut to the window.
    pub cpu_runs: Vec<CpuRun>,
    /// The work that waited for GPUs during the window, and did not start in it.
    pub pending: Vec<Pending>,
}

/// One run of a job or pod on its devices. It also has the fields of its [`Tags`].
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub(crate) tags: Arc<Tags>,
    pub owner: Owner,
    /// The owner's subject, or else the name of the device held.
    pub subject: String,
    /// The least certain attribution among its holdings.
    pub attribution: Attribution,
    /// As far as the samples show, which may be beyond the window.
    pub held: Interval,
    /// From the first activity to the end of the last.
    pub worked: Option<Interval>,
    pub holdings: SmallVec<[HoldingId; 1]>,
    pub scheduler: Option<Box<SchedulerRecord>>,
    /// When the scheduler says that it started, which may be before the window.
    pub started: Option<Millis>,
    /// Whether the scheduler reports that the run has ended.
    pub has_ended: bool,
    /// How it had ended by the end of the window.
    pub outcome: Outcome,
    /// What its model server counted inside the window, for each model that it served.
    pub tokens: Vec<ModelTokens>,
    /// The scheduler shows it only in a listing of one moment.
    pub is_snapshot: bool,
}

/// How a holder is known to have held a device, from most to least certain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attribution {
    /// The scheduler names the device.
    Scheduler,
    /// The scheduler knows the run, and a telemetry label its device.
    JobLabel,
    /// The scheduler knows the run, and no other device was left for it.
    OnlyPlace,
    /// Only the telemetry names the owner.
    Labels,
    /// The scheduler knows the run, and its device is unknown. The GPU is used only to price the run.
    Unplaced,
    /// Nothing names an owner.
    #[default]
    Unattributed,
}

/// The source that shows that a GPU exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    /// From its samples alone.
    #[default]
    Telemetry,
    /// From the scheduler's list of nodes.
    Scheduler,
    /// Only as far as something holds it, so none of it is ever unallocated.
    Implied,
    /// An imported bill has this time, and nothing else shows it. It is never stored.
    Billed,
    /// The part of a commitment that no GPU used. One record can stand for many GPUs. It is never stored.
    Commitment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HoldingId {
    pub card: usize,
    pub holding: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CardRecord {
    pub card: Card,
    pub model: Option<Arc<GpuModel>>,
    pub listing: Listing,
    /// Less than the whole for a vGPU seen from its guest.
    pub size: Share,
    pub instances: Vec<MigInstance>,
    /// Whether any series of the GPU names an owner.
    pub has_owner: bool,
    /// The usual time between its samples.
    pub cadence: Option<Millis>,
    /// When the activity of at least one of its devices was known.
    pub measured: IntervalSet,
    /// When its exporter repeated old readings. This is not stored.
    pub frozen: IntervalSet,
    /// Its time in the fleet.
    pub present: IntervalSet,
    pub hours: Rows<CardHour>,
    pub holdings: Vec<Holding>,
    /// What its devices did while a run that could not be placed may have held them. It is in no total.
    pub beside: Vec<Holding>,
    /// One for each device, if they were requested.
    pub watches: Vec<Arc<Watch>>,
}

/// One allocation's hold on one device. Equal holdings can share their data, which is copied when one is changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holding {
    /// An index into [`Ledger::allocations`].
    pub allocation: usize,
    pub owner: Option<OwnerId>,
    /// An index into the runs of the roster that was joined.
    pub run: Option<usize>,
    data: Arc<HoldingData>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HoldingData {
    pub attribution: Attribution,
    pub instance: Option<Box<MigInstance>>,
    pub held: Interval,
    pub worked: Option<Interval>,
    /// The share held at each time inside the window.
    pub shares: Timeline,
    pub hours: Rows<HourRow>,
    pub spans: Spans,
    /// When in the window the device's signals disagreed.
    pub contradicted: IntervalSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Working,
    /// Idle, but not dormant.
    Sparse,
    /// Idle and dormant.
    Dormant,
    Stuck,
    Unmeasured,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Working, Self::Sparse, Self::Dormant, Self::Stuck, Self::Unmeasured];

    /// The states whose time reclaiming can win.
    pub const WASTED: [Self; 2] = [Self::Dormant, Self::Stuck];

    /// Whether activity in this state counts as useful.
    pub fn can_be_useful(self) -> bool {
        !matches!(self, Self::Stuck | Self::Unmeasured)
    }
}

impl Ledger {
    /// A fleet may have no GPUs for a night or a long weekend. A longer gap is more likely to be missing data.
    pub const LONGEST_PAUSE: Millis = 4 * DAY;

    /// The window without its long gaps. A list of nodes covers any time, so only work and telemetry show that the
    /// data does.
    pub fn time_with_data(&self) -> IntervalSet {
        let window = self.window.unwrap_or_default();
        let seen: IntervalSet = self.allocations.iter().map(|one| one.held).chain(self.measured.iter()).collect();
        let is_missing = |gap: &Interval| gap.length() > Self::LONGEST_PAUSE || *gap == window;
        seen.gaps_in(window).iter().filter(is_missing).collect::<IntervalSet>().gaps_in(window)
    }

    /// See [`CardRecord::is_gpu`].
    pub fn gpus(&self) -> impl Iterator<Item = &CardRecord> {
        self.cards.iter().filter(|record| record.is_gpu())
    }

    #[inline]
    pub fn holding(&self, id: HoldingId) -> &Holding {
        &self.cards[id.card].holdings[id.holding]
    }

    /// One GPU of each node that these holdings are on, in the order of the nodes.
    pub fn nodes_of(&self, holdings: impl IntoIterator<Item = HoldingId>) -> impl Iterator<Item = &Card> {
        let mut cards: SmallVec<[usize; 8]> = holdings.into_iter().map(|id| id.card).collect();
        cards.sort_unstable();
        cards.dedup_by_key(|&mut card| key(&self.cards[card].card.node));
        cards.into_iter().map(|card| &self.cards[card].card)
    }

    /// Such as `n1/gpu0`, or `n1/gpu0 MIG 7 (1g.10gb)`.
    pub fn device_name(&self, id: HoldingId) -> String {
        let card = &self.cards[id.card].card;
        if self.holding(id).attribution == Attribution::Unplaced {
            return format!("an unknown GPU of {}", card.node);
        }
        let card = card.name();
        match self.holding(id).instance.as_deref() {
            Some(MigInstance { id, profile }) => {
                let kind = if compute_partitions(None, profile).is_some() { "partition" } else { "MIG" };
                if id.is_empty() {
                    format!("{card} {kind} {profile}")
                } else {
                    format!("{card} {kind} {id} ({profile})")
                }
            }
            None => card,
        }
    }
}

impl Deref for Allocation {
    type Target = Tags;

    #[inline]
    fn deref(&self) -> &Tags {
        &self.tags
    }
}

impl Allocation {
    pub fn restarts(&self) -> &[Restarts] {
        self.scheduler.as_ref().map_or(&[], |record| &record.exit.restarts)
    }
}

impl CardRecord {
    /// False for capacity that is only paid for. Such a record has nothing but unallocated hours.
    pub fn is_gpu(&self) -> bool {
        !matches!(self.listing, Listing::Billed | Listing::Commitment)
    }

    /// A GPU of which nothing is known is taken for NVIDIA's.
    pub fn vendor(&self) -> Vendor {
        let by_model = || self.model.as_deref().map(GpuModel::vendor).or_else(|| Vendor::in_name(&self.card.model));
        self.card.made_by.or_else(by_model).unwrap_or_default()
    }

    /// The model name from the catalog, or else the name from the input.
    pub fn model_name(&self) -> &str {
        match (&self.model, self.card.model.as_str()) {
            (Some(model), _) => &model.model,
            (None, "") => "(unknown model)",
            (None, reported) => reported,
        }
    }
}

impl Holding {
    pub fn new(owner: Option<OwnerId>, run: Option<usize>, data: HoldingData) -> Self {
        Self { allocation: 0, owner, run, data: Arc::new(data) }
    }

    /// Whether the two are known to be equal without a look at their data.
    pub(crate) fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.data, &other.data)
    }
}

impl Deref for Holding {
    type Target = HoldingData;

    #[inline]
    fn deref(&self) -> &HoldingData {
        &self.data
    }
}

impl DerefMut for Holding {
    fn deref_mut(&mut self) -> &mut HoldingData {
        Arc::make_mut(&mut self.data)
    }
}
