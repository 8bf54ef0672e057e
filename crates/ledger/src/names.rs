//! The names that select a run or a GPU. Whatever a report prints for one of them is among these.

use gputhrift_model::patterns::{glob_matches, model_matches};
use gputhrift_model::roster::SchedulerRecord;
use gputhrift_model::telemetry::Owner;

use crate::rows::{Allocation, CardRecord, Listing};
use crate::tags::Tags;

/// What a report prints in place of a name that the input does not give.
const UNKNOWN: &str = "(unknown)";

pub(crate) fn name_matches(pattern: &str, name: &str) -> bool {
    glob_matches(pattern, name) || name.is_empty() && pattern == UNKNOWN
}

/// Everything that a run is called.
#[derive(Clone, Copy)]
pub struct RunNames<'a> {
    pub owner: &'a Owner,
    pub tenant: &'a str,
    pub subject: &'a str,
    pub record: Option<&'a SchedulerRecord>,
    pub service: &'a str,
}

impl RunNames<'_> {
    /// `*` and `?` are wildcards.
    pub fn matches(&self, pattern: &str) -> bool {
        if !pattern.contains(['*', '?']) {
            return self.includes(pattern);
        }
        let matches = |name: &str| !name.is_empty() && glob_matches(pattern, name);
        let (job, controller) = self.job_and_controller();
        // Only a pattern with a slash sees what stands before one, or else `*ment*` would select every Deployment.
        let is_qualified = pattern.contains('/');
        matches(self.subject)
            || matches(&self.owner.workload)
            || matches(if is_qualified { controller } else { last_part(controller) })
            || [job, self.service]
                .into_iter()
                .filter(|name| !name.is_empty())
                .any(|name| matches(name) || is_qualified && matches(&format!("{}/{name}", self.tenant)))
    }

    /// Whether this is exactly one of its names.
    pub fn includes(&self, name: &str) -> bool {
        let (job, controller) = self.job_and_controller();
        let id = self.record.map_or("", |record| &record.id);
        let in_tenant = name.strip_prefix(self.tenant).and_then(|rest| rest.strip_prefix('/')).unwrap_or_default();
        let own = [self.subject, &self.owner.workload, id, job, controller, last_part(controller), self.service];
        !name.is_empty() && own.contains(&name)
            || !in_tenant.is_empty() && [job, self.service].contains(&in_tenant)
            || self.is_title(name)
    }

    /// A Slurm job is printed as `job 7`, `train (job 7)` or `7 (train)`, and people also write `train (7)`. The ID may
    /// be that of its array.
    fn is_title(&self, name: &str) -> bool {
        let kind = self.owner.kind.properties();
        let (job, controller) = self.job_and_controller();
        let is_the_id = |text: &str| {
            let id = text.strip_prefix(kind.noun).and_then(|rest| rest.strip_prefix(' ')).unwrap_or(text);
            !id.is_empty() && [self.subject, controller].contains(&id)
        };
        // A job's name may itself contain parentheses, so the text is cut at the name and not at them.
        let pair = name.strip_suffix(')').filter(|_| !job.is_empty());
        let after_the_name = pair.and_then(|pair| pair.strip_prefix(job)?.strip_prefix(" ("));
        let before_the_name = pair.and_then(|pair| pair.strip_suffix(job)?.strip_suffix(" ("));
        kind.is_labeled_by_id && [Some(name), after_the_name, before_the_name].into_iter().flatten().any(is_the_id)
    }

    fn job_and_controller(&self) -> (&str, &str) {
        self.record.map_or(("", ""), |record| (&record.name, &record.controller))
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

impl Allocation {
    pub fn names(&self) -> RunNames<'_> {
        let (Self { owner, subject, .. }, Tags { tenant, service, .. }) = (self, &**self);
        RunNames { owner, tenant, subject, record: self.scheduler.as_deref(), service }
    }
}

impl CardRecord {
    /// A node is `n1` or `cluster/n1`. The name of one GPU, such as `n1/gpu0`, selects only that GPU.
    pub(crate) fn node_matches(&self, pattern: &str) -> bool {
        if self.listing == Listing::Commitment && pattern == "(unused commitment)" {
            return true;
        }
        name_matches(pattern, &self.card.node)
            || pattern.contains('/') && (glob_matches(pattern, &self.card.node_name()) || pattern == self.card.name())
    }

    pub(crate) fn model_matches(&self, pattern: &str) -> bool {
        pattern == self.model_name() || model_matches(pattern, &self.card, self.model.as_deref())
    }
}
