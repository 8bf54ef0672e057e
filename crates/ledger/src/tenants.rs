//! Gives allocations their tenants and cost centres by the site's rules.

use gputhrift_model::prices::glob_matches;
use gputhrift_model::settings::TenantRule;

use crate::rows::{Allocation, Ledger};

impl Ledger {
    /// Each allocation takes its name from the first rule that gives it one, and likewise its cost centre.
    /// Returns how many allocations each rule fitted.
    pub fn assign_tenants(&mut self, rules: &[TenantRule]) -> Vec<usize> {
        let mut fitted = vec![0; rules.len()];
        for allocation in &mut self.allocations {
            let (mut tenant, mut cost_centre) = (None, None);
            for (rule, count) in rules.iter().zip(&mut fitted).filter(|(rule, _)| fits(rule, allocation)) {
                *count += 1;
                let from_label = rule.name_from_label.as_ref().and_then(|key| allocation.labels.get(key));
                tenant = tenant.or_else(|| rule.name.as_ref().or(from_label).cloned());
                cost_centre = cost_centre.or_else(|| rule.cost_centre.clone());
            }
            allocation.tenant = tenant.unwrap_or_else(|| allocation.owner.tenant_name().to_owned());
            allocation.cost_centre = cost_centre.unwrap_or_default();
        }
        fitted
    }
}

fn fits(rule: &TenantRule, allocation: &Allocation) -> bool {
    let conditions = [
        (&rule.account, &allocation.owner.tenant),
        (&rule.user, &allocation.owner.user),
        (&rule.cluster, &allocation.cluster),
    ];
    let has_label = |key: &String, pattern: &str| {
        allocation.labels.get(key).is_some_and(|value| glob_matches(pattern, value))
    };
    conditions.into_iter().all(|(pattern, value)| {
        pattern.as_ref().is_none_or(|pattern| !value.is_empty() && glob_matches(pattern, value))
    }) && rule.labels.iter().all(|(key, pattern)| has_label(key, pattern))
        && rule.name_from_label.iter().all(|key| has_label(key, "?*"))
}
