//! Scales what was seen to a month.

use gputhrift_ledger::Ledger;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::time::{self, Millis};
use gputhrift_model::words;

/// Time when all telemetry was down shows no waste, so it is left out of the divisor.
#[derive(Clone, Copy, Debug)]
pub struct Monthly {
    pub measured: Millis,
}

impl Monthly {
    /// `None` when nothing was measured.
    pub fn of(ledger: &Ledger) -> Option<Self> {
        Some(Self { measured: ledger.measured.length() }).filter(|monthly| monthly.measured > 0)
    }

    pub fn scale(self, seen: f64) -> f64 {
        seen * HOURS_PER_MONTH / time::hours(self.measured)
    }

    pub fn formula(self) -> String {
        format!("× 730 h ÷ {} h measured", words::quantity(time::hours(self.measured)))
    }
}
