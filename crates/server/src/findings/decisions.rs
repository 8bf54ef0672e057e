//! The decisions in the store, and a copy in memory for the pages that must not wait for the store.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use gputhrift_levers::Finding;
use gputhrift_pipeline::{Error, tracking};
use gputhrift_savings::tracking::{FindingId, TrackedFinding};
use gputhrift_store::Store;

use crate::context::RequestContext;
use crate::lock::locked;
use crate::reply::HttpError;

#[derive(Default)]
pub struct Decisions {
    by_id: BTreeMap<FindingId, TrackedFinding>,
    by_subject: BTreeMap<String, Vec<FindingId>>,
}

impl Decisions {
    fn new(all: Vec<TrackedFinding>) -> Self {
        let mut decisions = Self::default();
        for one in all {
            decisions.by_subject.entry(one.subject.clone()).or_default().push(one.id.clone());
            decisions.by_id.insert(one.id.clone(), one);
        }
        decisions
    }

    pub fn all(&self) -> impl Iterator<Item = &TrackedFinding> {
        self.by_id.values()
    }

    pub fn about(&self, id: &FindingId, finding: &Finding) -> Option<&TrackedFinding> {
        self.by_id.get(id).or_else(|| {
            let mut namesakes = self.by_subject.get(&finding.subject)?.iter().map(|id| &self.by_id[id]);
            namesakes.find(|one| one.is_same_finding(&TrackedFinding::new(finding)))
        })
    }
}

#[derive(Default)]
pub struct DecisionCache {
    /// With the number of the read that it came from.
    latest: Mutex<(u64, Arc<Decisions>)>,
    reads: AtomicU64,
}

impl DecisionCache {
    pub fn latest(&self) -> Arc<Decisions> {
        locked(&self.latest).1.clone()
    }

    /// A slow read does not replace what a read that began later has found.
    pub fn reload(&self, store: &mut Store) -> Result<Arc<Decisions>, Error> {
        let number = self.reads.fetch_add(1, Ordering::SeqCst) + 1;
        let decisions = Arc::new(Decisions::new(tracking::all(store)?));
        let mut latest = locked(&self.latest);
        if number > latest.0 {
            *latest = (number, decisions.clone());
        }
        Ok(decisions)
    }
}

pub fn read(context: &RequestContext) -> Result<Arc<Decisions>, HttpError> {
    // The store may be slow to answer, and nobody else should wait for that.
    context.client.end_turn();
    let decisions = context.snapshot()?.decisions.clone();
    Ok(decisions.reload(&mut context.config.store()?)?)
}
