//! Whether anything but the activity says that a GPU does no work.

use crate::rows::{CardRecord, Holding};
use crate::spans::Span;

impl CardRecord {
    /// Whether this GPU's activity cannot be trusted alone, and the span has no other signal that would show work.
    pub fn lacks_second_signal(&self, holding: &Holding, span: &Span) -> bool {
        if !self.vendor().needs_second_signal() {
            return false;
        }
        let means = span.means();
        // Without the GPU's limit, no draw can be called low.
        let has_limit = self.hours.totals().has_power_limit;
        let has_power = holding.instance.is_none() && means.power_w.is_some() && has_limit;
        !has_power && means.memory_traffic.is_none()
    }
}
