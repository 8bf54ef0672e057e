//! Finds savings in a ledger, one folder per lever. Internal to gputhrift.

mod idle;
mod monthly;
pub mod sharing;

use gputhrift_ledger::View;
use gputhrift_model::finding::{Finding, LeverStatus};
use gputhrift_model::settings::Settings;
use gputhrift_model::time::Millis;

pub use monthly::Monthly;

pub struct Assessment {
    /// Largest expected saving first.
    pub findings: Vec<Finding>,
    pub levers: Vec<LeverStatus>,
}

/// Where the data that was read stops, which may be after the window.
#[derive(Clone, Copy, Debug)]
pub struct Horizon {
    pub at: Millis,
    /// A server has later samples that were not fetched.
    pub more_follows: bool,
}

pub fn assess(
    view: &View,
    settings: &Settings,
    horizon: Horizon,
    kv_cache_peaks: &sharing::KvCachePeaks,
) -> Assessment {
    let (findings, levers): (Vec<_>, Vec<_>) =
        [idle::assess(view, settings, horizon), sharing::assess(view, settings, kv_cache_peaks)]
            .into_iter()
            .unzip();
    let mut findings = findings.concat();
    let size = |finding: &Finding| {
        let (money, hours) = (finding.monthly_saving, finding.monthly_gpu_hours);
        [money.expected, money.high, hours.expected, hours.high, Some(finding.observed_gpu_hours)]
            .map(|figure| figure.unwrap_or(0.0))
    };
    findings.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
    Assessment { findings, levers }
}
