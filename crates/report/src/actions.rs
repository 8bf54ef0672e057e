//! The findings summed: by lever, into a checklist, and by the workload that wastes most.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::finding::{Estimate, Finding, Lever, SavingKind};
use gputhrift_model::words::{count, some_of};
use schemars::JsonSchema;
use serde::Serialize;

const OFFENDERS: usize = 10;

/// Per 730 hours.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LeverSaving {
    pub lever: Lever,
    pub findings: usize,
    /// Of what the levers before it leave.
    pub cash: Estimate,
    pub capacity: Estimate,
    /// Cash and capacity, if no other lever were applied.
    pub alone: Estimate,
    pub indicative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Low,
    Medium,
    High,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Action {
    pub lever: Lever,
    pub title: String,
    /// A tenant, `platform` or `facilities`.
    pub owner: String,
    /// Of the findings that it sums.
    pub subjects: Vec<String>,
    pub cash: Estimate,
    pub capacity: Estimate,
    pub indicative: bool,
    /// A rule of thumb for this kind of change, as is the risk.
    pub effort: Level,
    pub risk: Level,
}

/// In the window, unscaled.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Offender {
    pub subject: String,
    pub tenant: String,
    pub user: Option<String>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub indicative: bool,
}

impl Level {
    pub fn name(self) -> &'static str {
        ["low", "medium", "high"][self as usize]
    }
}

fn sum(findings: &[&Finding], kind: SavingKind) -> Estimate {
    findings
        .iter()
        .filter(|finding| finding.kind == kind)
        .map(|finding| finding.monthly_saving)
        .fold(Estimate::default(), Estimate::plus)
}

fn grouped<'a, K: Ord>(
    findings: &'a [Finding],
    key: impl Fn(&'a Finding) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Finding>> {
    let mut groups: BTreeMap<K, Vec<&Finding>> = BTreeMap::new();
    let keyed = findings
        .iter()
        .filter(|finding| finding.pattern != "suspect")
        .filter_map(|finding| Some((key(finding)?, finding)));
    keyed.for_each(|(key, finding)| groups.entry(key).or_default().push(finding));
    groups
}

pub(crate) fn by_lever(findings: &[Finding]) -> Vec<LeverSaving> {
    let saving = |(lever, own): (Lever, Vec<&Finding>)| LeverSaving {
        lever,
        findings: own.len(),
        cash: sum(&own, SavingKind::Cash),
        capacity: sum(&own, SavingKind::Capacity),
        alone: own
            .iter()
            .map(|finding| finding.monthly_saving_alone)
            .fold(Estimate::default(), Estimate::plus),
        indicative: own.iter().any(|finding| finding.indicative),
    };
    grouped(findings, |finding| Some(finding.lever)).into_iter().map(saving).collect()
}

/// What to do, with `{}` for its subjects; who does it, if not the tenant; and its effort and risk.
fn terms(finding: &Finding) -> (&'static str, Option<&'static str>, Level, Level) {
    use Level::{High, Low, Medium};
    let (platform, facilities) = (Some("platform"), Some("facilities"));
    match (finding.lever, finding.pattern) {
        (Lever::Idle, "partly-used") => ("Ask for fewer GPUs in {}", None, Low, Low),
        (Lever::Idle, "stuck") => ("Time out hangs in {}", None, Low, Medium),
        (Lever::Idle, _) => ("Release idle GPUs of {}", platform, Low, Medium),
        (Lever::Sharing, _) => ("Share the cards of {}", platform, Medium, Medium),
        (Lever::Overhead, "data-stall") => ("Feed data faster to {}", None, High, Low),
        (Lever::Overhead, "log-volume") => ("Log less from {}", None, Low, Low),
        (Lever::Overhead, "reboots") => ("Look into reboots of {}", platform, Medium, Low),
        (Lever::Overhead, _) => ("Speed up the starts of {}", platform, Medium, Low),
        (Lever::Checkpoint, "write-burst") => ("Limit writes to {}", platform, Medium, Low),
        (Lever::Checkpoint, _) => ("Retime the checkpoints of {}", None, Low, Low),
        (Lever::Autoscaling, _) => ("Autoscale {}", None, Medium, Medium),
        (Lever::Quantization, _) => ("Try a narrower precision for {}", None, Medium, Medium),
        (Lever::Rightsizing, _) => ("Use a cheaper card for {}", None, Low, Medium),
        (Lever::Spot, "preemptible") => ("Use spot for {}", None, Medium, Medium),
        (Lever::Spot, _) => ("Promise less on {}", platform, Low, Low),
        (Lever::OffPeak, _) => ("Use cheap hours for {}", None, Low, Low),
        (Lever::PowerCap, _) => ("Cap the power of {}", platform, Low, Low),
        (Lever::Cooling, "idle-power") => ("Switch off {} when free", platform, Medium, Medium),
        (Lever::Cooling, "pue-drift") => ("Bring back the PUE of {}", facilities, Medium, Low),
        (Lever::Cooling, _) => ("Make the case for {}", facilities, High, Medium),
        (Lever::Tiering, _) => ("Archive cold {}", None, Low, Low),
    }
}

pub(crate) fn actions(findings: &[Finding]) -> Vec<Action> {
    let groups = grouped(findings, |finding| {
        let (title, owner, ..) = terms(finding);
        Some((title, owner.unwrap_or(if finding.tenant.is_empty() { "platform" } else { &finding.tenant })))
    });
    let action = |((title, owner), own): ((&str, &str), Vec<&Finding>)| {
        let mut seen = BTreeSet::new();
        let subjects: Vec<String> = own
            .iter()
            .filter(|finding| seen.insert(&finding.subject))
            .map(|finding| finding.subject.clone())
            .collect();
        let named = match own[0].lever {
            _ if subjects.len() == 1 => subjects[0].clone(),
            _ if own[0].pattern == "slow-start" => "jobs".to_owned(),
            Lever::Sharing => some_of(&subjects),
            _ => count(subjects.len(), "workload"),
        };
        let (.., effort, risk) = terms(own[0]);
        Action {
            lever: own[0].lever,
            title: title.replacen("{}", &named, 1),
            owner: owner.to_owned(),
            subjects,
            cash: sum(&own, SavingKind::Cash),
            capacity: sum(&own, SavingKind::Capacity),
            indicative: own.iter().any(|finding| finding.indicative),
            effort,
            risk,
        }
    };
    let mut actions: Vec<Action> = groups.into_iter().map(action).collect();
    let worth = |action: &Action| action.cash.plus(action.capacity).expected.unwrap_or(0.0);
    actions.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
    actions
}

pub(crate) fn offenders(findings: &[Finding]) -> Vec<Offender> {
    let groups = grouped(findings, |finding| {
        (finding.lever == Lever::Idle).then_some((&finding.subject, &finding.tenant))
    });
    let offender = |own: Vec<&Finding>| Offender {
        subject: own[0].subject.clone(),
        tenant: own[0].tenant.clone(),
        user: own[0].user.clone(),
        gpu_hours: own.iter().map(|finding| finding.observed_gpu_hours).sum(),
        cost: own.iter().filter_map(|finding| finding.observed_cost).reduce(|a, b| a + b),
        indicative: own.iter().any(|finding| finding.indicative),
    };
    let mut all: Vec<Offender> = groups.into_values().map(offender).collect();
    all.sort_by(|a, b| {
        b.cost.unwrap_or(0.0).total_cmp(&a.cost.unwrap_or(0.0)).then(b.gpu_hours.total_cmp(&a.gpu_hours))
    });
    all.truncate(OFFENDERS);
    all
}
