//! What a GPU costs in one hour, and how that is paid.

use gputhrift_model::finding::SavingKind;
use gputhrift_model::units::{GpuTime, Rate, Share};

use crate::prices::Basis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payment {
    OnDemand,
    Spot,
    /// Wholly covered by a commitment, which could cover another GPU of the model instead.
    Committed,
    /// This very GPU is paid for, whether it runs or not.
    Reserved,
    Owned,
}

impl Payment {
    /// Whether a commitment could cover the hour, or does.
    pub fn is_coverable(self) -> bool {
        matches!(self, Self::OnDemand | Self::Committed)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OnDemand => "on demand",
            Self::Spot => "spot",
            Self::Committed => "committed",
            Self::Reserved => "reserved",
            Self::Owned => "owned",
        }
    }
}

/// What a GPU costs in one slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charge {
    /// If a commitment covers a part of the hour, this is the mean of its rate and the GPU's own.
    pub rate: Rate,
    /// What the GPU would cost without any commitment, if that is known.
    pub own_rate: Option<Rate>,
    /// The part of the hour that commitments cover.
    pub covered: Share,
    pub basis: Basis,
    pub payment: Payment,
    pub kind: SavingKind,
    /// The GPU can be given back without the rest of its node.
    pub billed_singly: bool,
    /// Owned hardware in a slot without a power reading.
    pub power_is_assumed: bool,
}

impl Charge {
    pub fn new(rate: Rate, basis: Basis, payment: Payment) -> Self {
        let is_committed = payment == Payment::Committed;
        let is_rented = matches!(payment, Payment::OnDemand | Payment::Spot);
        Self {
            rate,
            own_rate: (!is_committed).then_some(rate),
            covered: if is_committed { Share::WHOLE } else { Share(0) },
            basis,
            payment,
            kind: if is_rented { SavingKind::Cash } else { SavingKind::Capacity },
            billed_singly: false,
            power_is_assumed: false,
        }
    }

    /// The part of `time` that no commitment covers.
    #[inline]
    pub fn uncovered(&self, time: GpuTime) -> GpuTime {
        if self.covered == Share(0) { time } else { time - time.part(self.covered.fraction()) }
    }

    /// The part of `time` that `rate` leaves out: a commitment covers some of the hour, and the rest has no price.
    #[inline]
    pub fn unpriced(&self, time: GpuTime) -> GpuTime {
        if matches!(self.basis, Basis::Commitment(_)) { self.uncovered(time) } else { GpuTime::ZERO }
    }
}
