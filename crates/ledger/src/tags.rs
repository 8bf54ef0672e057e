//! What many allocations have in common, kept once for all of them.

use std::sync::Arc;

use foldhash::HashSet;
use gputhrift_model::telemetry::{Labels, key};

#[derive(Clone, Debug, Default, Eq)]
pub struct Tags {
    pub cluster: String,
    /// The owner's tenant, unless a rule assigns another.
    pub tenant: String,
    pub cost_centre: String,
    /// The service that a `[[workload]]` rule says it belongs to. It is empty if there is none.
    pub service: String,
    pub labels: Labels,
}

impl Tags {
    fn key(&self) -> impl Eq + std::hash::Hash {
        ([&self.cluster, &self.tenant, &self.cost_centre, &self.service].map(|name| key(name)), &self.labels)
    }
}

impl PartialEq for Tags {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl std::hash::Hash for Tags {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

#[derive(Default)]
pub(crate) struct TagInterner(HashSet<Arc<Tags>>);

impl TagInterner {
    pub fn intern(&mut self, tags: Tags) -> Arc<Tags> {
        if let Some(known) = self.0.get(&tags) {
            return known.clone();
        }
        let new = Arc::new(tags);
        self.0.insert(new.clone());
        new
    }
}
