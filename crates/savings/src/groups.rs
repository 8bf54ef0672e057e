//! Findings by owner and cause, so that ten idle nights of one user are one thing to fix.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gputhrift_levers::{Finding, Lever};
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::{count, some_of};

use crate::summary::sum;

/// The findings of one user, or else of one tenant, that have the same pattern.
pub struct FindingGroup<'a> {
    pub tenant: &'a str,
    pub user: Option<&'a str>,
    pub lever: Lever,
    pub pattern: &'static str,
    /// The pattern in a few words.
    pub label: &'static str,
    /// The ones that are still going on come first. It is never empty.
    pub findings: Vec<&'a Finding>,
}

/// The largest expected saving comes first.
pub fn groups<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<FindingGroup<'a>> {
    let mut by_owner: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in findings {
        let key =
            (finding.tenant.as_str(), finding.user.as_deref(), finding.lever, finding.pattern, finding.is_interactive);
        by_owner.entry(key).or_default().push(finding);
    }
    let mut groups = Vec::new();
    for ((tenant, user, lever, pattern, _), findings) in by_owner {
        for mut findings in by_job_name(findings) {
            findings.sort_by_key(|finding| !finding.is_live());
            groups.push(FindingGroup { tenant, user, lever, pattern, label: findings[0].label, findings });
        }
    }
    groups.sort_by_cached_key(|group| Reverse((group.worth() * 100.0) as i64));
    groups
}

/// A user's notebooks and training runs are idle for different reasons. The names that occur once stay together.
fn by_job_name(findings: Vec<&Finding>) -> Vec<Vec<&Finding>> {
    let mut by_name: BTreeMap<Option<&str>, Vec<&Finding>> = BTreeMap::new();
    for finding in findings {
        by_name.entry(finding.job_name.as_deref()).or_default().push(finding);
    }
    let (mut groups, others): (Vec<_>, Vec<_>) =
        by_name.into_values().partition(|named| named.len() > 1 && named[0].job_name.is_some());
    if !others.is_empty() {
        groups.push(others.concat());
    }
    groups
}

impl FindingGroup<'_> {
    pub fn monthly_cash(&self) -> Estimate {
        sum(&self.findings, |finding| finding.monthly_cash)
    }

    pub fn monthly_capacity(&self) -> Estimate {
        sum(&self.findings, |finding| finding.monthly_capacity)
    }

    fn worth(&self) -> f64 {
        self.monthly_cash().expected.unwrap_or(0.0).max(self.monthly_capacity().expected.unwrap_or(0.0))
    }

    /// In the window, and not scaled to a month.
    pub fn observed_gpu_hours(&self) -> f64 {
        self.findings.iter().map(|finding| finding.observed_gpu_hours).sum()
    }

    pub fn observed_cost(&self) -> Option<f64> {
        self.findings.iter().filter_map(|finding| finding.observed_cost).reduce(|a, b| a + b)
    }

    /// Whether the savings come once, and not every month.
    pub fn is_one_off(&self) -> bool {
        self.findings.iter().all(|finding| finding.one_off)
    }

    pub fn is_indicative(&self) -> bool {
        self.findings.iter().any(|finding| finding.indicative)
    }

    /// The number of findings that are still going on.
    pub fn ongoing(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_live()).count()
    }

    /// Such as `10 runs of jupyter`, or the subject of the only finding.
    pub fn workloads(&self) -> String {
        let names: Option<BTreeSet<&str>> = self.findings.iter().map(|one| one.job_name.as_deref()).collect();
        let first = self.findings[0];
        let noun = if first.is_interactive { "interactive session" } else { "run" };
        // A finding of one user is about one run or service. Any other may already stand for many.
        let is_counted = first.is_about_waste() || self.user.is_some() && self.findings.len() > 3;
        match (&self.findings[..], names) {
            ([one], _) => one.display_name(),
            (all, Some(names)) if is_counted => format!("{} of {}", count(all.len(), noun), some_of(&names)),
            (all, None) if is_counted => format!("{}, such as {}", count(all.len(), noun), first.subject),
            (all, _) => some_of(all.iter().map(|one| &one.subject).collect::<BTreeSet<_>>()),
        }
    }
}
