//! Narrows a report to some owners or GPUs. Within one kind of condition any value may match, and all kinds must match.

use gputhrift_model::patterns::glob_matches;
use gputhrift_model::spelling::{label, value_matches};

use crate::names::{RunNames, name_matches};
use crate::rows::{Allocation, CardRecord};
use crate::waits::Pending;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub tenants: Vec<String>,
    pub users: Vec<String>,
    pub workloads: Vec<String>,
    pub nodes: Vec<String>,
    pub models: Vec<String>,
    pub clusters: Vec<String>,
    pub labels: Vec<(String, String)>,
    /// One subject, spelled exactly.
    pub subject: Option<String>,
    /// The limit of what the reader is allowed to see.
    pub confines: Option<AccessScope>,
}

/// The tenants and the user that a reader may see. These are exact names and not patterns, because a tenant may be
/// named `*`.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessScope {
    /// With a `user`, an empty list stands for every tenant under which that user ran something.
    pub tenants: Vec<String>,
    pub user: Option<String>,
}

impl AccessScope {
    /// One user's own workloads, under any tenant. It includes nothing that belongs to a tenant as a whole.
    pub fn of_user(user: &str) -> Self {
        Self { tenants: Vec::new(), user: Some(user.to_owned()) }
    }

    /// Whether the reader may see something of this tenant and user. `user` is empty if it has no single user.
    pub fn allows(&self, tenant: &str, user: &str) -> bool {
        let is_listed = self.tenants.iter().any(|own| own == tenant);
        match &self.user {
            Some(own) => !user.is_empty() && own == user && (is_listed || self.tenants.is_empty()),
            None => is_listed,
        }
    }
}

impl Filter {
    pub fn confined(mut self, confines: AccessScope) -> Self {
        if self.tenants.is_empty() {
            self.tenants.clone_from(&confines.tenants);
        }
        if self.users.is_empty() {
            self.users.extend(confines.user.clone());
        }
        Self { confines: Some(confines), ..self }
    }

    /// Each condition as `kind=value`.
    pub fn conditions(&self) -> Vec<String> {
        let kinds = [
            ("tenant", &self.tenants),
            ("user", &self.users),
            ("workload", &self.workloads),
            ("node", &self.nodes),
            ("model", &self.models),
            ("cluster", &self.clusters),
        ];
        let named =
            kinds.into_iter().flat_map(|(kind, values)| values.iter().map(move |value| format!("{kind}={value}")));
        named.chain(self.labels.iter().map(|(key, value)| format!("{key}={value}"))).collect()
    }

    /// Whether the GPU is kept with its unallocated time and energy, and not just for some of its holders.
    pub fn keeps_whole(&self, record: &CardRecord) -> bool {
        let always_labelled = |key: &str| {
            record.card.labels.get(key).is_some_and(|values| values.iter().all(|value| self.allows_label(key, value)))
        };
        [&self.tenants, &self.users, &self.workloads].iter().all(|values| values.is_empty())
            && self.subject.is_none()
            && self.confines.is_none()
            && self.keeps_hardware(record)
            && self.labels.iter().all(|(key, _)| always_labelled(key))
    }

    pub fn keeps_holding(&self, record: &CardRecord, allocation: &Allocation) -> bool {
        // A label that differs among a GPU's series belongs to the workload, not the GPU.
        let labelled = |key: &str| match record.card.labels.get(key) {
            Some(values) if values.len() == 1 => values.iter().all(|value| self.allows_label(key, value)),
            _ => label(&allocation.labels, key).is_some_and(|value| self.allows_label(key, value)),
        };
        self.keeps_run(allocation.names())
            && self.keeps_hardware(record)
            && self.labels.iter().all(|(key, _)| labelled(key))
    }

    /// Work that waits has no node and no labels yet. `record` is a GPU that it could get.
    pub fn keeps_pending(&self, record: &CardRecord, pending: &Pending) -> bool {
        let owner = &pending.run.owner;
        let subject = owner.subject().unwrap_or_default();
        self.nodes.is_empty()
            && self.labels.is_empty()
            && self.keeps_run(RunNames { owner, tenant: &pending.tenant, subject: &subject, record: None, service: "" })
            && self.keeps_hardware(record)
    }

    fn keeps_run(&self, run: RunNames) -> bool {
        self.subject.as_ref().is_none_or(|wanted| wanted == run.subject)
            && self.keeps_user(run.tenant, &run.owner.user)
            && any_or_none(&self.workloads, |pattern| run.matches(pattern))
    }

    /// Whether something of this tenant and user is kept. `user` is empty if it has no single user.
    pub fn keeps_user(&self, tenant: &str, user: &str) -> bool {
        any_or_none(&self.tenants, |pattern| glob_matches(pattern, tenant))
            && any_or_none(&self.users, |pattern| name_matches(pattern, user))
            && self.confines.as_ref().is_none_or(|confines| confines.allows(tenant, user))
    }

    /// Whether something of the tenant as a whole is kept, such as its statement. See [`AccessScope::of_user`].
    pub fn keeps_tenant(&self, tenant: &str) -> bool {
        any_or_none(&self.tenants, |pattern| glob_matches(pattern, tenant))
            && self.confines.as_ref().is_none_or(|confines| confines.tenants.iter().any(|own| own == tenant))
    }

    pub fn keeps_hardware(&self, record: &CardRecord) -> bool {
        any_or_none(&self.clusters, |pattern| name_matches(pattern, &record.card.cluster))
            && any_or_none(&self.nodes, |pattern| record.node_matches(pattern))
            && any_or_none(&self.models, |pattern| record.model_matches(pattern))
    }

    fn allows_label(&self, key: &str, value: &str) -> bool {
        self.labels.iter().any(|(wanted, pattern)| wanted == key && value_matches(pattern, value))
    }
}

fn any_or_none(patterns: &[String], matches: impl Fn(&str) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern))
}
