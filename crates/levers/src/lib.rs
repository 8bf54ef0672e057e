//! Finds savings in a ledger, one file or folder per lever. Internal to gputhrift.

pub mod about;
pub mod autoscaling;
pub mod checkpoint;
mod combine;
mod cooling;
mod idle;
mod monthly;
mod off_peak;
mod overhead;
pub mod power_cap;
mod proposal;
mod quantization;
mod rightsizing;
mod scene;
pub mod sharing;
mod spot;
mod tiering;
pub mod whatif;
mod work;

use gputhrift_ledger::View;
use gputhrift_model::finding::{Finding, Lever, LeverStatus, Status};
use gputhrift_model::settings::Settings;
use gputhrift_model::site::Site;
use gputhrift_model::time::{HOUR, Millis};
use gputhrift_model::words::duration;
use rayon::prelude::*;

pub use monthly::Monthly;
pub use work::{lineage, strangers, traits};

use self::proposal::Outcome;
use self::scene::Scene;

/// Habits cannot be told from less.
const SHORTEST: Millis = 6 * HOUR;

fn needs_habits(lever: Lever) -> bool {
    !matches!(lever, Lever::Idle | Lever::Sharing | Lever::Tiering)
}

type Check = fn(&Scene) -> Outcome;

/// Those after `idle` and `sharing`.
const CHECKS: [(Lever, Check); 10] = [
    (Lever::Overhead, overhead::assess),
    (Lever::Checkpoint, checkpoint::assess),
    (Lever::Autoscaling, autoscaling::assess),
    (Lever::Quantization, quantization::assess),
    (Lever::Rightsizing, rightsizing::assess),
    (Lever::Spot, spot::assess),
    (Lever::OffPeak, off_peak::assess),
    (Lever::PowerCap, power_cap::assess),
    (Lever::Cooling, cooling::assess),
    (Lever::Tiering, tiering::assess),
];

pub struct Assessment {
    /// Largest expected saving first.
    pub findings: Vec<Finding>,
    /// In the order in which they are applied.
    pub levers: Vec<LeverStatus>,
    /// For 730 hours: the GPUs, and any storage and logs that have a price.
    pub monthly_bill: Option<f64>,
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
    site: &Site,
    horizon: Horizon,
    kv_cache_peaks: &sharing::KvCachePeaks,
) -> Assessment {
    let later = || {
        let ((mut findings, status), works) =
            rayon::join(|| idle::assess(view, settings, horizon), || work::gather(view, settings));
        findings.iter_mut().for_each(|finding| finding.monthly_saving_alone = finding.monthly_saving);
        let scene = Scene::new(view, settings, site, works, &findings);
        let outcome = |&(lever, check): &(Lever, Check)| match lever {
            _ if scene.length >= SHORTEST || !needs_habits(lever) => (lever, check(&scene)),
            _ => (lever, Outcome::lacking(format!("at least {} of history", duration(SHORTEST)))),
        };
        let outcomes: Vec<(Lever, Outcome)> = CHECKS.par_iter().map(outcome).collect();
        (findings, status, scene, outcomes)
    };
    let ((shared, of_sharing), (mut findings, of_idle, scene, outcomes)) =
        rayon::join(|| sharing::assess(view, settings, kv_cache_peaks), later);

    let mut levers = vec![of_idle, of_sharing];
    let mut claims: Vec<_> =
        shared.into_iter().map(|(finding, allocations)| scene.claim_on(finding, &allocations)).collect();
    let mut other_bills = 0.0;
    for (name, Outcome { proposals, needs, figures, has_looked, monthly_bill }) in outcomes {
        let status = match (proposals.is_empty(), has_looked) {
            (false, _) => Status::Findings,
            (true, true) => Status::Clear,
            (true, false) => Status::NeedsData,
        };
        levers.push(LeverStatus { name, status, needs, figures });
        claims.extend(proposals.into_iter().map(|proposal| proposal.into_claim(name, &scene)));
        other_bills += monthly_bill;
    }
    findings.extend(combine::in_order(claims, &scene));
    let size = |finding: &Finding| {
        let (money, hours) = (finding.monthly_saving, finding.monthly_gpu_hours);
        [money.expected, money.high, hours.expected, hours.high, Some(finding.observed_gpu_hours)]
            .map(|figure| figure.unwrap_or(0.0))
    };
    findings.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
    let monthly_bill = Some(scene.monthly_bill() + other_bills).filter(|&bill| bill > 0.0);
    Assessment { findings, levers, monthly_bill }
}
