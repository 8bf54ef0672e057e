//! Sums of findings: by lever, as a checklist of actions, and by the workloads that waste the most.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use gputhrift_levers::{ActionOwner, ActionTemplate, Finding, Level, Lever};
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::count;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

const MOST_OFFENDERS: usize = 10;

/// What one lever saves in a month of 730 hours.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LeverSaving {
    pub lever: Lever,
    /// The number of findings.
    pub findings: usize,
    /// The money that would leave the bill, after the earlier levers have been applied.
    pub cash: Estimate,
    /// The value of the freed capacity, after the earlier levers have been applied.
    pub capacity: Estimate,
    /// The money that would leave the bill if no other lever is applied.
    pub cash_alone: Estimate,
    /// The value of the freed capacity if no other lever is applied.
    pub capacity_alone: Estimate,
    /// Deprecated, because it adds cash to capacity. Use `cash_alone` and `capacity_alone`.
    pub alone: Estimate,
    /// Whether any amount uses an indicative list price.
    pub indicative: bool,
}

/// One line of the checklist, which sums the findings that one owner fixes in the same way.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Action")]
pub struct ChecklistAction {
    pub lever: Lever,
    /// The pattern of the findings, such as `dormant`.
    pub pattern: &'static str,
    /// What to do.
    pub title: String,
    /// Who does it: a tenant, `platform` or `facilities`.
    pub owner: String,
    /// The subjects of the findings.
    pub subjects: Vec<String>,
    /// The money that would leave the bill in a month.
    pub cash: Estimate,
    /// The value of the capacity that is freed in a month.
    pub capacity: Estimate,
    /// Whether any amount uses an indicative list price.
    pub indicative: bool,
    /// Whether all of the waste has ended and was not repeated. If so, the saving comes once and not every month.
    pub one_off: bool,
    /// The usual effort of this kind of change, as a rule of thumb.
    pub effort: Level,
    /// The usual risk of this kind of change, as a rule of thumb.
    pub risk: Level,
}

/// A workload's dormant and stuck time in the window. It is not scaled to a month.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Offender {
    pub subject: String,
    pub tenant: String,
    pub user: Option<String>,
    pub gpu_hours: f64,
    /// The cost of those hours, or null if they have no price.
    pub cost: Option<f64>,
    /// Whether the cost uses an indicative list price.
    pub indicative: bool,
}

pub(crate) fn sum(findings: &[&Finding], figure: fn(&Finding) -> Estimate) -> Estimate {
    findings.iter().map(|finding| figure(finding)).fold(Estimate::default(), Estimate::plus)
}

fn group<'a, K: Ord>(
    findings: impl IntoIterator<Item = &'a Finding>,
    key: impl Fn(&'a Finding) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Finding>> {
    let mut groups: BTreeMap<K, Vec<&Finding>> = BTreeMap::new();
    for finding in findings.into_iter().filter(|finding| !finding.is_a_suspicion()) {
        if let Some(key) = key(finding) {
            groups.entry(key).or_default().push(finding);
        }
    }
    groups
}

pub fn by_lever(findings: &[Arc<Finding>]) -> Vec<LeverSaving> {
    let saving = |(lever, own): (Lever, Vec<&Finding>)| LeverSaving {
        lever,
        findings: own.len(),
        cash: sum(&own, |finding| finding.monthly_cash),
        capacity: sum(&own, |finding| finding.monthly_capacity),
        cash_alone: sum(&own, |finding| finding.cash_alone),
        capacity_alone: sum(&own, |finding| finding.capacity_alone),
        alone: sum(&own, |finding| finding.cash_alone.plus(finding.capacity_alone)),
        indicative: own.iter().any(|finding| finding.indicative),
    };
    group(findings.iter().map(Arc::as_ref), |finding| Some(finding.lever)).into_iter().map(saving).collect()
}

fn owner<'a>(finding: &'a Finding, template: &ActionTemplate) -> &'a str {
    match template.owner {
        ActionOwner::Tenant if !finding.tenant.is_empty() => &finding.tenant,
        ActionOwner::Tenant | ActionOwner::Platform => "platform",
        ActionOwner::Facilities => "facilities",
    }
}

/// The largest expected saving comes first.
pub fn actions<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<ChecklistAction> {
    let groups = group(findings, |finding| {
        finding.action.map(|template| (finding.lever, template.title, owner(finding, template)))
    });
    let mut actions: Vec<ChecklistAction> = groups.into_values().filter_map(|own| action(&own)).collect();
    let worth =
        |action: &ChecklistAction| action.cash.expected.unwrap_or(0.0).max(action.capacity.expected.unwrap_or(0.0));
    actions.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
    actions
}

fn action(findings: &[&Finding]) -> Option<ChecklistAction> {
    let first = findings.first()?;
    let template = first.action?;
    let mut seen = HashSet::default();
    let subjects = findings.iter().map(|finding| &finding.subject);
    let subjects: Vec<String> = subjects.filter(|&subject| seen.insert(subject)).cloned().collect();
    let title = match (first.text().title, &subjects[..]) {
        (Some(title), _) if findings.len() == 1 => title,
        (_, [subject]) => template.title.replacen("{}", subject, 1),
        (_, several) => template.title.replacen("{}", &count(several.len(), template.noun), 1),
    };
    Some(ChecklistAction {
        lever: first.lever,
        pattern: first.pattern,
        title,
        owner: owner(first, template).to_owned(),
        subjects,
        cash: sum(findings, |finding| finding.monthly_cash),
        capacity: sum(findings, |finding| finding.monthly_capacity),
        indicative: findings.iter().any(|finding| finding.indicative),
        one_off: findings.iter().all(|finding| finding.one_off),
        effort: template.effort,
        risk: template.risk,
    })
}

/// The most expensive comes first.
pub fn offenders(findings: &[Arc<Finding>]) -> Vec<Offender> {
    let wasteful = findings.par_iter().filter(|finding| finding.is_about_waste() && !finding.is_a_suspicion());
    let mut wasteful: Vec<_> = wasteful.map(|finding| ((&*finding.subject, &*finding.tenant), &**finding)).collect();
    wasteful.par_sort_by_key(|&(name, _)| name);
    let sums = wasteful.par_chunk_by(|a, b| a.0 == b.0).map(|own| {
        let findings = || own.iter().map(|&(_, finding)| finding);
        let gpu_hours: f64 = findings().map(|finding| finding.observed_gpu_hours).sum();
        (findings().filter_map(|finding| finding.observed_cost).reduce(|a, b| a + b), gpu_hours, own)
    });
    let mut sums: Vec<_> = sums.collect();
    sums.par_sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)).then(b.1.total_cmp(&a.1)));
    let largest = sums.into_iter().take(MOST_OFFENDERS).map(|(cost, gpu_hours, own)| {
        let Finding { subject, tenant, user, .. } = own[0].1.clone();
        Offender { subject, tenant, user, gpu_hours, cost, indicative: own.iter().any(|(_, one)| one.indicative) }
    });
    largest.collect()
}
