//! Finds savings in a ledger, one folder per lever. Internal to gputhrift.

mod idle;
mod monthly;

use gputhrift_ledger::View;
use gputhrift_model::finding::{Finding, LeverStatus};
use gputhrift_model::settings::Settings;

pub use monthly::Monthly;

pub struct Assessment {
    /// Largest expected saving first.
    pub findings: Vec<Finding>,
    pub levers: Vec<LeverStatus>,
}

pub fn assess(view: &View, settings: &Settings) -> Assessment {
    let (mut findings, status) = idle::assess(view, settings);
    let size = |finding: &Finding| {
        let (money, hours) = (finding.monthly_saving, finding.monthly_gpu_hours);
        [money.expected, money.high, hours.expected, hours.high, Some(finding.observed_gpu_hours)]
            .map(|figure| figure.unwrap_or(0.0))
    };
    findings.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
    Assessment { findings, levers: vec![status] }
}
