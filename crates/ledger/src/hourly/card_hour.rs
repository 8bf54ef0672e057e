//! What one GPU did in one slot, whoever held it.

use std::ops::AddAssign;

use gputhrift_model::time::{HOUR, Millis};
use gputhrift_model::units::GpuTime;

use super::list::{Decode, Row};
use crate::varint::{Reader, Writer};

/// A GPU in one slot of the [`crate::Calendar`]. Durations are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CardHour {
    pub slot: Millis,
    /// In the fleet.
    pub present: u32,
    /// In the fleet and sending telemetry.
    pub reporting: u32,
    pub unallocated: GpuTime,
    /// The time that `microjoules` covers.
    pub metered: u32,
    pub microjoules: u64,
    /// The reported limit, or else the limit in the catalog.
    pub power_limit_mw: Option<i32>,
    /// Time by tenth of the power limit; empty without a limit.
    pub power_histogram: [u32; 10],
}

/// The sums of a GPU's hours.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CardTotals {
    pub present: Millis,
    pub reporting: Millis,
    pub metered: Millis,
    /// The sum over the hours in which it is positive.
    pub unallocated: GpuTime,
    microjoules: u128,
    pub has_power_limit: bool,
    /// Some hour has a power reading and no limit to compare it with.
    pub lacks_power_limit: bool,
}

const MICROJOULES_PER_KWH: f64 = 3.6e12;

impl CardTotals {
    pub fn kwh(&self) -> Option<f64> {
        (self.metered > 0).then(|| self.microjoules as f64 / MICROJOULES_PER_KWH)
    }
}

impl CardHour {
    pub fn kwh(&self) -> Option<f64> {
        (self.metered > 0).then(|| self.microjoules as f64 / MICROJOULES_PER_KWH)
    }

    pub fn mean_watts(&self) -> Option<f64> {
        (self.metered > 0).then(|| self.microjoules as f64 / f64::from(self.metered) / 1e3)
    }
}

impl Row for CardHour {
    type Totals = CardTotals;

    fn slot(&self) -> Millis {
        self.slot
    }

    fn encode(&self, out: &mut Writer) {
        out.put_array([self.present, self.reporting, self.metered], HOUR as u32);
        // One record of a commitment can stand for many GPUs, so this can take more than 64 bits.
        out.put(self.unallocated.0 as u64);
        out.put_signed((self.unallocated.0 >> 64) as i64);
        out.put(self.microjoules);
        out.put(self.power_limit_mw.map_or(0, |limit| u64::from(limit as u32) + 1));
        out.put_array(self.power_histogram, HOUR as u32);
    }

    #[inline]
    fn totals(&self) -> CardTotals {
        CardTotals {
            present: self.present.into(),
            reporting: self.reporting.into(),
            metered: self.metered.into(),
            unallocated: self.unallocated.max(GpuTime::ZERO),
            microjoules: self.microjoules.into(),
            has_power_limit: self.power_limit_mw.is_some(),
            lacks_power_limit: self.metered > 0 && self.power_limit_mw.is_none(),
        }
    }
}

impl AddAssign for CardTotals {
    #[inline]
    fn add_assign(&mut self, later: Self) {
        self.present += later.present;
        self.reporting += later.reporting;
        self.metered += later.metered;
        self.unallocated += later.unallocated;
        self.microjoules += later.microjoules;
        self.has_power_limit |= later.has_power_limit;
        self.lacks_power_limit |= later.lacks_power_limit;
    }
}

impl Decode for CardHour {
    #[inline]
    fn decode(slot: Millis, from: &mut Reader) -> Self {
        let [present, reporting, metered] = from.take_array(HOUR as u32);
        Self {
            slot,
            present,
            reporting,
            metered,
            unallocated: GpuTime(i128::from(from.take()) | i128::from(from.take_signed()) << 64),
            microjoules: from.take(),
            power_limit_mw: from.take().checked_sub(1).map(|limit| limit as i32),
            power_histogram: from.take_array(HOUR as u32),
        }
    }

    #[inline]
    fn set_slot(&mut self, slot: Millis) {
        self.slot = slot;
    }
}
