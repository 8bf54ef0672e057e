//! How long the owners' requests to keep a subject really last.

use gputhrift_model::keep::Keep;
use gputhrift_model::roster::control::RunRef;
use gputhrift_model::time::{self, MINUTE, Millis};

use crate::config::ReclaimConfig;
use crate::notice::Notice;
use crate::policy::policy_for;
use crate::round::Assessment;
use crate::subject::Member;
use crate::verdict::{Reason, Verdict};

/// A subject that its owner can keep, or has kept.
#[derive(Clone, Debug)]
pub struct Keepable {
    pub runs: Vec<RunRef>,
    /// The end of the request that spared it in the round.
    pub kept_until: Option<Millis>,
    /// The policy's limit when the subject was judged.
    limit: Millis,
    /// Only if the limit can change with the time of day.
    members: Vec<Member>,
}

impl Keepable {
    pub fn of_assessment(one: &Assessment, settings: &ReclaimConfig, now: Millis) -> Option<Self> {
        let is_kept = matches!(one.verdict, Verdict::Spared(Reason::Acknowledged, _));
        if !is_kept && one.verdict.idle().is_none() {
            return None;
        }
        let rules = &settings.reclaim.policy;
        let changes = rules.iter().any(|rule| rule.hours.is_some() || rule.days.is_some());
        let members = one.subject.members.iter();
        let mut keepable = Self {
            runs: members.clone().map(|member| member.who.clone()).collect(),
            kept_until: None,
            limit: one.policy.keep,
            members: members.filter(|_| changes).map(|one| Member { devices: Vec::new(), ..one.clone() }).collect(),
        };
        if is_kept {
            let requests: Vec<Keep> = keepable.runs.iter().filter_map(|who| who.condition.keep.clone()).collect();
            let since = one.case.kept_since(&requests).unwrap_or(now);
            keepable.kept_until = requests.iter().map(|keep| keepable.end(keep.until, since, now, settings)).max();
        }
        Some(keepable)
    }

    pub fn of_notice(notice: &Notice) -> Self {
        Self { runs: notice.members.clone(), kept_until: None, limit: notice.keep, members: Vec::new() }
    }

    /// When a request that took effect at `since` stops sparing the subject: at `until`, or as soon as the policy that
    /// is in force then allows no more.
    pub fn end(&self, until: Option<Millis>, since: Millis, now: Millis, settings: &ReclaimConfig) -> Millis {
        let until = until.unwrap_or(Millis::MAX);
        if self.members.is_empty() {
            return until.min(since + self.limit);
        }
        let mut at = now;
        loop {
            let end = until.min(since + policy_for(&self.members, settings, at).keep).max(at);
            // Policies change on the minute.
            at = time::floor(at, MINUTE) + MINUTE;
            if end < at {
                return end;
            }
        }
    }
}
