//! What one GPU did in one slot, whoever held it.

use gputhrift_model::time::{HOUR, Millis};
use gputhrift_model::units::{GpuTime, Share};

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
#[derive(Clone, Copy, Default)]
pub struct CardTotals {
    pub present: Millis,
    pub reporting: Millis,
    pub metered: Millis,
    /// The sum over the hours in which it is positive.
    pub unallocated: GpuTime,
    pub kwh: Option<f64>,
    pub has_power_limit: bool,
    /// Some hour has a power reading and no limit to compare it with.
    pub lacks_power_limit: bool,
}

impl CardHour {
    pub fn kwh(&self) -> Option<f64> {
        (self.metered > 0).then(|| self.microjoules as f64 / 3.6e12)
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
        // One record of a commitment can stand for many GPUs.
        let whole = i128::from(Share::WHOLE.0);
        let (time, rest) = if self.unallocated == GpuTime::ZERO {
            (0, 0)
        } else {
            (self.unallocated.0 / whole, self.unallocated.0 % whole)
        };
        out.put_signed(time as i64);
        out.put_signed(rest as i64);
        out.put(self.microjoules);
        out.put(self.power_limit_mw.map_or(0, |limit| u64::from(limit as u32) + 1));
        out.put_array(self.power_histogram, HOUR as u32);
    }

    fn add_to(&self, totals: &mut CardTotals) {
        totals.present += Millis::from(self.present);
        totals.reporting += Millis::from(self.reporting);
        totals.metered += Millis::from(self.metered);
        totals.unallocated += self.unallocated.max(GpuTime::ZERO);
        if let Some(kwh) = self.kwh() {
            *totals.kwh.get_or_insert(0.0) += kwh;
        }
        totals.has_power_limit |= self.power_limit_mw.is_some();
        totals.lacks_power_limit |= self.metered > 0 && self.power_limit_mw.is_none();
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
            unallocated: Share::WHOLE.over(from.take_signed()) + GpuTime(from.take_signed().into()),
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
