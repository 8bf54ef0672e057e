//! Gives allocations their tenants and cost centers by the site's rules.

use gputhrift_model::patterns::glob_matches;
use gputhrift_model::spelling::{label, value_matches};
use gputhrift_model::telemetry::{Labels, Owner};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::rows::{Allocation, Ledger};
use crate::tags::{TagInterner, Tags};

/// One `[[tenant]]` table. The first rule whose conditions all match applies.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantRule {
    /// The tenant that matching workloads are assigned to.
    pub name: Option<String>,
    /// Takes the tenant's name from this label of the workload, in place of `name`.
    pub name_from_label: Option<String>,
    /// The cost center that matching workloads are assigned to. The key can also be spelled `cost_center`.
    #[serde(alias = "cost_center")]
    pub cost_centre: Option<String>,
    /// Matches workloads by their Slurm account, their Kubernetes namespace, or the `tenant` column of a table. The
    /// key can also be spelled `namespace`. `*` and `?` are wildcards.
    #[serde(alias = "namespace")]
    pub account: Option<String>,
    /// Matches the workloads of this user. `*` and `?` are wildcards.
    pub user: Option<String>,
    /// Matches the workloads in this cluster. `*` and `?` are wildcards.
    pub cluster: Option<String>,
    /// Matches workloads that have all of these labels. `*` and `?` are wildcards in the values.
    pub labels: Labels,
}

#[derive(Debug, thiserror::Error)]
#[error("[[tenant]] number {0} needs `name`, `name_from_label` or `cost_centre`, and not both of the first two")]
pub struct InvalidTenantRule(usize);

pub fn check_tenant_rules(rules: &[TenantRule]) -> Result<(), InvalidTenantRule> {
    for (position, rule) in rules.iter().enumerate() {
        let is_valid = match (&rule.name, &rule.name_from_label) {
            (Some(_), Some(_)) => false,
            (None, None) => rule.cost_centre.is_some(),
            _ => true,
        };
        if !is_valid {
            return Err(InvalidTenantRule(position + 1));
        }
    }
    Ok(())
}

impl Ledger {
    /// Each allocation takes its name from the first rule that gives it one, and likewise its cost center.
    /// Returns how many allocations each rule fitted.
    pub fn assign_tenants(&mut self, rules: &[TenantRule]) -> Vec<usize> {
        let mut fitted = vec![0; rules.len()];
        if rules.is_empty() {
            return fitted;
        }
        let mut assign = |cluster: &String, owner: &Owner, labels: &Labels, count: usize| {
            let (mut tenant, mut cost_centre) = (None, None);
            for (rule, fitted) in rules.iter().zip(&mut fitted).filter(|(rule, _)| fits(rule, cluster, owner, labels)) {
                *fitted += count;
                let from_label = rule.name_from_label.as_ref().and_then(|key| label(labels, key));
                tenant = tenant.or_else(|| rule.name.as_ref().or(from_label).cloned());
                cost_centre = cost_centre.or_else(|| rule.cost_centre.clone());
            }
            (tenant.unwrap_or_else(|| owner.tenant_name().to_owned()), cost_centre.unwrap_or_default())
        };
        let mut interner = TagInterner::default();
        for one in &mut self.allocations {
            let (tenant, cost_centre) = assign(&one.cluster, &one.owner, &one.labels, 1);
            one.tags = interner.intern(Tags { tenant, cost_centre, ..Tags::clone(one) });
        }
        for pending in &mut self.pending {
            pending.tenant = assign(&pending.run.cluster, &pending.run.owner, &Labels::new(), 0).0;
        }
        fitted
    }

    pub fn assign_services(&mut self, service_of: impl Fn(&Allocation) -> String) {
        let mut interner = TagInterner::default();
        for one in &mut self.allocations {
            one.tags = interner.intern(Tags { service: service_of(one), ..Tags::clone(one) });
        }
    }
}

fn fits(rule: &TenantRule, cluster: &String, owner: &Owner, labels: &Labels) -> bool {
    let conditions = [(&rule.account, &owner.tenant), (&rule.user, &owner.user), (&rule.cluster, cluster)];
    let has_label = |key: &String, pattern: &str| label(labels, key).is_some_and(|value| value_matches(pattern, value));
    conditions.into_iter().all(|(pattern, value)| {
        pattern.as_ref().is_none_or(|pattern| !value.is_empty() && glob_matches(pattern, value))
    }) && rule.labels.iter().all(|(key, pattern)| has_label(key, pattern))
        && rule.name_from_label.iter().all(|key| has_label(key, "?*"))
}
