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

#[cfg(test)]
mod tests {
    use gputhrift_model::time::HOUR;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_ends_when_a_stricter_policy_begins() {
        let rules = json!({ "policy": [{ "hours": "09:00-17:00", "keep_hours": 1 }] });
        let settings = ReclaimConfig { reclaim: serde_json::from_value(rules).unwrap(), ..ReclaimConfig::default() };
        let member = Member {
            who: RunRef::default(),
            held: Default::default(),
            labels: Default::default(),
            is_serving: false,
            can_be_stopped: true,
            obstacle: None,
            measured_until: 0,
            is_in_scope: true,
            suspended: 0,
            devices: Vec::new(),
            labeled_elsewhere: Vec::new(),
        };
        let keepable = Keepable { runs: Vec::new(), kept_until: None, limit: 0, members: vec![member] };
        let end = |hour: f64| {
            let now = (hour * HOUR as f64) as Millis;
            keepable.end(Some(now + 4 * HOUR), now, now, &settings) as f64 / HOUR as f64
        };
        assert_eq!([2.0, 7.0, 8.5, 12.0, 16.5].map(end), [6.0, 9.0, 9.5, 13.0, 20.5]);
        // A request without a readable time lasts as long as the policy allows.
        assert_eq!(keepable.end(None, 18 * HOUR, 18 * HOUR, &settings), 33 * HOUR);
    }
}
