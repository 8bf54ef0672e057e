//! The state of one subject, from its warning until the warning is withdrawn or the subject is stopped. The store keeps
//! these types by the names of their fields.

use gputhrift_model::keep::Keep;
use gputhrift_model::roster::control::Action;
use gputhrift_model::roster::control::RunRef;
use gputhrift_model::roster::control::StopStep;
use gputhrift_model::time::{DAY, HOUR, Interval, Millis};
use gputhrift_model::words::{duration, moment};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::ReclaimConfig;
use crate::log::{AuditEntry, Event};
use crate::notice::{Notice, NoticeKind, OutgoingNotice};
use crate::rule::Rule;
use crate::settings::Policy;
use crate::subject::Member;
use crate::verdict::{Idle, Reason, Verdict};

/// A stopped workload can still be listed for this long without getting a new case.
const LINGERING: Millis = HOUR;
/// A case is dropped when no source has listed its workload for this long.
pub(crate) const FORGOTTEN: Millis = 7 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Only lists the idle workloads. Nothing is sent or stopped.
    DryRun,
    /// Sends notices to the owners of idle workloads. Nothing is stopped.
    Notify,
    /// Sends warnings, and stops the workloads that are still idle at the deadline.
    Enforce,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    /// The sources through which it was last seen. Only they can tell that it has gone.
    pub(crate) source: String,
    pub(crate) seen: Millis,
    /// The owner's acknowledgments, and when they first took effect. `keep_hours` counts from that time.
    kept: Option<(Vec<Keep>, Millis)>,
    /// When it last had a notice for being stuck or serving.
    noticed: Option<Millis>,
    pub(crate) stopped: Option<Millis>,
    pub(crate) warning: Option<OpenWarning>,
    pub(crate) watched: Option<WatchedStop>,
}

/// A stop that is confirmed, while the work may still come back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WatchedStop {
    pub at: Millis,
    pub notice: Notice,
    pub steps: Vec<StopStep>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OpenWarning {
    /// Only one with a deadline can lead to a cancellation.
    pub letter: OutgoingNotice,
    /// When a notifier that counts accepted the warning.
    pub delivered: Option<Millis>,
    /// The last moment at which it was seen to be idle.
    confirmed: Millis,
    /// When the signal was attempted, and whether it is known to have been sent.
    pub signalled: Option<(Millis, bool)>,
    /// The steps of a stop that has begun. Each may or may not have been taken.
    pub steps: Vec<StopStep>,
    pub stop_begun: Option<Millis>,
    /// The scheduler is known to have accepted every step.
    pub is_stop_accepted: bool,
    /// Why it could not be stopped, and when to try again.
    pub hindered: Option<(String, Millis)>,
    /// The operator has had a notice that the scheduler failed.
    pub is_failure_told: bool,
}

/// What a change of a case leaves to be logged and sent.
#[derive(Default)]
pub(crate) struct Effects {
    pub entries: Vec<AuditEntry>,
    pub letters: Vec<OutgoingNotice>,
}

impl Case {
    /// When a warning with a deadline was delivered.
    pub fn warned(&self) -> Option<Millis> {
        self.warning.as_ref().and_then(|warning| warning.delivered)
    }

    /// When exactly these requests first took effect, if they have.
    pub(crate) fn kept_since(&self, requests: &[Keep]) -> Option<Millis> {
        self.kept.as_ref().filter(|(known, _)| known == requests).map(|&(_, since)| since)
    }

    /// The earliest moment for the cancellation, if a delivered warning allows one.
    pub fn deadline(&self, idle: &Idle, policy: &Policy) -> Option<Millis> {
        let warning = self.warning.as_ref()?;
        Some(warning.letter.notice.deadline?.max(warning.delivered? + policy.notice).max(idle.since + policy.cancel))
    }

    pub(crate) fn is_due(&self, verdict: &Verdict, policy: &Policy, now: Millis) -> bool {
        let (Verdict::Candidate(idle @ Idle { is_proven: true, held_back: None, .. }), Some(warning)) =
            (verdict, &self.warning)
        else {
            return false;
        };
        // The checkpoint has one wait to be written in, and then the job must be still for another.
        let waits = [
            warning.signalled.filter(|&(_, is_sent)| is_sent).map(|(at, _)| at + 2 * policy.signal_wait),
            warning.hindered.as_ref().map(|&(_, until)| until),
        ];
        // Where telemetry is late, this waits until it shows that the owner did not resume before the deadline.
        let now = now.min(idle.until);
        self.deadline(idle, policy)
            .is_some_and(|deadline| waits.into_iter().flatten().chain([deadline]).all(|at| at <= now))
    }

    /// No cancel is announced yet, or the announced one has met an obstacle.
    pub(crate) fn needs_precheck(&self) -> bool {
        let is_announced =
            |warning: &OpenWarning| warning.letter.notice.deadline.is_some() && warning.hindered.is_none();
        !self.warning.as_ref().is_some_and(is_announced) && !self.is_being_stopped()
    }

    pub(crate) fn is_being_stopped(&self) -> bool {
        self.warning.as_ref().is_some_and(|warning| !warning.steps.is_empty())
    }

    /// Its subject may have gone, and a later round still has to ask the scheduler about it.
    pub(crate) fn is_followed_up(&self, now: Millis) -> bool {
        self.is_being_stopped() || self.watched.as_ref().is_some_and(|stopped| now < stopped.at + DAY)
    }

    /// The standing warning remembers a start of the idle time that is older than the data which was read.
    pub fn idle_since(&self, idle: &Idle) -> (Millis, bool) {
        match self.warning.as_ref().map(|warning| &warning.letter.notice) {
            Some(notice) if idle.may_be_earlier && notice.since <= idle.since => (notice.since, !notice.is_since_exact),
            _ => (idle.since, idle.may_be_earlier),
        }
    }

    pub(crate) fn is_empty(&self, settings: &ReclaimConfig, now: Millis) -> bool {
        let is_recent = |at: Option<Millis>, length: Millis| at.is_some_and(|at| now < at + length);
        self.warning.is_none()
            && self.kept.is_none()
            && !self.is_followed_up(now)
            && !is_recent(self.noticed, settings.reclaim.safety.repeat)
            && !is_recent(self.stopped, LINGERING)
    }

    /// The rule's verdict, and then what the owner and this case have to add.
    pub(crate) fn judge(
        &mut self,
        members: &[&Member],
        settings: &ReclaimConfig,
        policy: Policy,
        now: Millis,
        effects: &mut Effects,
    ) -> Verdict {
        if self.stopped.is_some_and(|at| now < at + LINGERING) {
            return Verdict::Spared(Reason::Ending, "the workload has been stopped".to_owned());
        }
        let signalled = self.warning.as_ref().and_then(|warning| warning.signalled);
        let excused = signalled.map(|(at, _)| Interval::new(at, at + policy.signal_wait)).unwrap_or_default();
        let lag = members[0].lag(now, settings.reclaim.safety.stale);
        let verdict = Rule { settings, policy, now: now - lag, lag, excused }.judge(members);
        let answers: Vec<Keep> = members.iter().filter_map(|member| member.who.condition.keep.clone()).collect();
        let is_new = self.kept.take_if(|(known, _)| *known != answers).is_some() || self.kept.is_none();
        let is_in_question = verdict.idle().is_some() || self.warning.is_some();
        let cap = self.kept.as_ref().map_or(now, |&(_, first)| first) + policy.keep;
        let longest = answers.iter().map(|keep| (keep.until.unwrap_or(cap).min(cap), &keep.reason)).max();
        let Some((until, reason)) = longest.filter(|&(until, _)| is_in_question && now < until) else {
            return verdict;
        };
        let because = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        let facts =
            format!("the owner asked to keep the workload until {}{because}", moment(until, &settings.timezone));
        if is_new {
            effects.entries.extend(AuditEntry::each(&runs_of(members), now, Event::Acknowledged, &facts));
            self.kept = Some((answers, now));
        }
        Verdict::Spared(Reason::Acknowledged, facts)
    }

    /// Withdraws a warning that no longer holds.
    pub(crate) fn review(&mut self, verdict: &Verdict, now: Millis, effects: &mut Effects) {
        let Some(warning) = &mut self.warning else { return };
        let reason = match verdict {
            Verdict::Works | Verdict::Spared(Reason::RecentWork | Reason::PartlyUsed, _) => {
                "the workload is using its GPUs again"
            }
            Verdict::Spared(reason, _) if reason.is_a_doubt() => return,
            Verdict::Spared(Reason::Ending, _) => {
                return self.close(Event::Ended, "the workload is ending on its own", now, effects);
            }
            Verdict::Spared(_, facts) => facts,
            Verdict::Noticed(_, idle) | Verdict::Candidate(idle) if idle.since > warning.confirmed => {
                "the workload has used its GPUs in the meantime, or could not be measured"
            }
            Verdict::Noticed(_, idle) | Verdict::Candidate(idle) => {
                warning.confirmed = warning.confirmed.max(idle.until);
                return;
            }
        };
        self.close(Event::Withdrawn, reason, now, effects);
    }

    /// Only an owner who was given a deadline is told that the warning is withdrawn.
    pub(crate) fn close(&mut self, event: Event, reason: &str, now: Millis, effects: &mut Effects) {
        let Some(OpenWarning { letter, signalled, .. }) = self.warning.take() else { return };
        let (event, kind, reason) = match event {
            Event::Withdrawn if letter.notice.deadline.is_some() => (event, NoticeKind::Withdrawn, reason),
            Event::Ended if signalled.is_some() => {
                (Event::Cancelled, NoticeKind::Cancelled, "the job ended after it received the checkpoint signal")
            }
            _ => (event, NoticeKind::Closed, reason),
        };
        effects.entries.extend(AuditEntry::each(&letter.notice.members, now, event, reason));
        let mut news = letter.follow_up(kind, reason, now);
        // Nothing requeued it, whatever the warning announced.
        if kind == NoticeKind::Cancelled {
            news.notice.action = Some(Action::Cancel);
            news.notice.undo = vec![
                "The job ended when it received the checkpoint signal. If it did not requeue itself, submit it again."
                    .to_owned(),
            ];
        }
        effects.letters.push(news);
    }

    /// Raises a warning where the verdict calls for one. A notice without a deadline never leads to a cancellation.
    pub(crate) fn raise(&mut self, members: &[&Member], verdict: &Verdict, terms: WarningTerms, effects: &mut Effects) {
        let WarningTerms { policy, mode, now, repeat } = terms;
        let Some(idle) = verdict.idle() else { return };
        let is_candidate = matches!(verdict, Verdict::Candidate(_));
        let could_cancel = is_candidate && idle.held_back.is_none();
        let cancels = could_cancel && mode != Mode::Notify;
        let action =
            cancels.then(|| if members[0].who.stopping().can_requeue { policy.action } else { Action::Cancel });
        match self.warning.as_ref().map(|warning| warning.letter.notice.action) {
            Some(announced) if announced == action => return,
            // Another copy enforces for this tenant.
            Some(Some(_)) if could_cancel && !cancels => return,
            Some(None) => self.close(Event::Withdrawn, "a warning with a deadline replaces it", now, effects),
            Some(Some(_)) => self.close(Event::Withdrawn, "the announced action no longer applies", now, effects),
            None => {}
        }
        if !is_candidate {
            if self.noticed.is_some_and(|at| now < at + repeat) {
                return;
            }
            self.noticed = Some(now);
        }
        let notice = Notice {
            kind: if cancels { NoticeKind::Warning } else { NoticeKind::Notice },
            raised: now,
            members: runs_of(members),
            since: idle.since,
            is_since_exact: !idle.may_be_earlier,
            is_stuck: idle.is_stuck,
            gpus: members.iter().map(|member| member.gpus()).sum(),
            hourly: members.iter().map(|member| member.hourly()).sum(),
            has_indicative_price: members.iter().any(|member| member.has_indicative_price()),
            evidence: members.iter().flat_map(|member| member.evidence()).collect(),
            deadline: cancels.then(|| (idle.since + policy.cancel).max(now + policy.notice)),
            action,
            keep: policy.keep,
            reason: match verdict {
                Verdict::Noticed(Reason::NoSafeStop, idle) => idle.held_back.clone().unwrap_or_default(),
                _ => String::new(),
            },
            ..Notice::default()
        };
        let state = if idle.is_stuck { "stuck" } else { "idle" };
        let sequel = if cancels { "a warning with a deadline" } else { "a notice without a deadline" };
        let detail = format!(
            "{state} for {}, so the owner gets {sequel}. {}",
            duration(idle.until - idle.since),
            notice.evidence.join("; ")
        );
        effects.entries.extend(AuditEntry::each(&notice.members, now, Event::Warning, &detail));
        self.warning = Some(OpenWarning {
            letter: OutgoingNotice::new(notice, now),
            confirmed: idle.until,
            ..OpenWarning::default()
        });
    }
}

#[derive(Clone, Copy)]
pub(crate) struct WarningTerms {
    pub policy: Policy,
    pub mode: Mode,
    pub now: Millis,
    pub repeat: Millis,
}

fn runs_of(members: &[&Member]) -> Vec<RunRef> {
    members.iter().map(|member| member.who.clone()).collect()
}
