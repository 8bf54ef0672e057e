//! How large an input may be, where a site can have a reason to want more.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The most pairs of a device and a holder in one reading of the sources.
    pub series: u32,
    /// The most hours of cards in one reading of the sources. `sync` reads a server a day at a time.
    pub gpu_hours: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { series: 5_000_000, gpu_hours: 100_000_000 }
    }
}
