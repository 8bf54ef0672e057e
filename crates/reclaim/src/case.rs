//! One subject's way from a warning to its withdrawal or a cancel. The store keeps these by the names of their fields.

use gputhrift_model::keep::Keep;
use gputhrift_model::settings::{Action, Policy, Settings};
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::words::{duration, moment};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::log::{Entry, Event};
use crate::notice::{Letter, Notice, NoticeKind};
use crate::rule::Rule;
use crate::subject::{Member, Who};
use crate::verdict::{Idle, Reason, Verdict};
use crate::world::Step;

/// What was stopped may be listed for this long before it is taken up anew.
const LINGERING: Millis = HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    DryRun,
    Notify,
    Enforce,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    /// The sources through which it was last seen. Only they can tell that it has gone.
    pub(crate) source: String,
    pub(crate) seen: Millis,
    /// The owner's answers, and when they first spared it, from which the site's cap counts.
    kept: Option<(Vec<Keep>, Millis)>,
    /// When it last had a notice for being stuck or serving.
    noticed: Option<Millis>,
    pub(crate) stopped: Option<Millis>,
    pub(crate) warning: Option<Warning>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Warning {
    /// Only one with a deadline can lead to a cancel.
    pub letter: Letter,
    /// Through a channel that counts.
    pub delivered: Option<Millis>,
    /// The last moment at which it was seen to be idle.
    confirmed: Millis,
    /// When, and whether that is known to have been sent.
    pub signalled: Option<(Millis, bool)>,
    /// These may have been taken.
    pub steps: Vec<Step>,
    /// Why it could not be stopped, and when to try again.
    pub hindered: Option<(String, Millis)>,
}

/// What a change of a case leaves to be logged and sent.
#[derive(Default)]
pub(crate) struct Effects {
    pub entries: Vec<Entry>,
    pub letters: Vec<Letter>,
}

impl Case {
    /// When a warning with a deadline was delivered.
    pub fn warned(&self) -> Option<Millis> {
        self.warning.as_ref().and_then(|warning| warning.delivered)
    }

    /// The earliest moment for the cancel, if a delivered warning allows one.
    pub fn deadline(&self, idle: &Idle, policy: &Policy) -> Option<Millis> {
        let warning = self.warning.as_ref()?;
        Some(
            warning
                .letter
                .notice
                .deadline?
                .max(warning.delivered? + policy.notice)
                .max(idle.since + policy.cancel),
        )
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
        self.deadline(idle, policy)
            .is_some_and(|deadline| waits.into_iter().flatten().chain([deadline]).all(|at| at <= now))
    }

    pub(crate) fn is_empty(&self, settings: &Settings, now: Millis) -> bool {
        let is_recent = |at: Option<Millis>, length: Millis| at.is_some_and(|at| now < at + length);
        self.warning.is_none()
            && self.kept.is_none()
            && !is_recent(self.noticed, settings.reclaim.safety.repeat)
            && !is_recent(self.stopped, LINGERING)
    }

    /// The rule's verdict, and then what the owner and this case have to add.
    pub(crate) fn judge(
        &mut self,
        members: &[&Member],
        settings: &Settings,
        policy: Policy,
        now: Millis,
        effects: &mut Effects,
    ) -> Verdict {
        if self.stopped.is_some_and(|at| now < at + LINGERING) {
            return Verdict::Spared(Reason::Ending, "it has been stopped".to_owned());
        }
        let signalled = self.warning.as_ref().and_then(|warning| warning.signalled);
        let excused = signalled.map(|(at, _)| Interval::new(at, at + policy.signal_wait)).unwrap_or_default();
        let verdict = Rule { settings, policy, now, excused }.judge(members);
        let answers: Vec<Keep> =
            members.iter().filter_map(|member| member.who.condition.keep.clone()).collect();
        let is_new = self.kept.take_if(|(known, _)| *known != answers).is_some() || self.kept.is_none();
        let is_in_question = verdict.idle().is_some() || self.warning.is_some();
        let cap = self.kept.as_ref().map_or(now, |&(_, first)| first) + policy.keep;
        let longest = answers.iter().map(|keep| (keep.until.unwrap_or(cap).min(cap), &keep.reason)).max();
        let Some((until, reason)) = longest.filter(|&(until, _)| is_in_question && now < until) else {
            return verdict;
        };
        let because = if reason.is_empty() { String::new() } else { format!(": {reason}") };
        let facts = format!("its owner keeps it until {}{because}", moment(until, &settings.timezone));
        if is_new {
            effects.entries.extend(Entry::each(&whos(members), now, Event::Acknowledged, &facts));
            self.kept = Some((answers, now));
        }
        Verdict::Spared(Reason::Acknowledged, facts)
    }

    /// Withdraws a warning that no longer holds.
    pub(crate) fn review(&mut self, verdict: &Verdict, now: Millis, effects: &mut Effects) {
        let Some(warning) = &mut self.warning else { return };
        let reason = match verdict {
            Verdict::Works | Verdict::Spared(Reason::RecentWork | Reason::PartlyUsed, _) => "it works again",
            Verdict::Spared(reason, _) if reason.is_a_doubt() => return,
            Verdict::Spared(Reason::Ending, _) => {
                return self.close(Event::Ended, "it is ending by itself", now, effects);
            }
            Verdict::Spared(_, facts) => facts,
            Verdict::Noticed(_, idle) | Verdict::Candidate(idle) if idle.since > warning.confirmed => {
                "it has worked since, or was not measured"
            }
            Verdict::Noticed(..) | Verdict::Candidate(_) => {
                return warning.confirmed = warning.confirmed.max(now);
            }
        };
        self.close(Event::Withdrawn, reason, now, effects);
    }

    /// Only those who were given a deadline hear that it is off.
    pub(crate) fn close(&mut self, event: Event, reason: &str, now: Millis, effects: &mut Effects) {
        let Some(Warning { letter, signalled, .. }) = self.warning.take() else { return };
        let (event, kind, reason) = match event {
            Event::Withdrawn if letter.notice.deadline.is_some() => (event, NoticeKind::Withdrawn, reason),
            Event::Ended if signalled.is_some() => {
                (Event::Cancelled, NoticeKind::Cancelled, "it ended after its signal")
            }
            _ => (event, NoticeKind::Closed, reason),
        };
        effects.entries.extend(Entry::each(&letter.notice.members, now, event, reason));
        let mut news = letter.follow_up(kind, reason, now);
        // Nothing requeued it, whatever the warning announced.
        if kind == NoticeKind::Cancelled {
            news.notice.action = Some(Action::Cancel);
            news.notice.undo =
                vec!["It ended on its signal. Unless it has requeued itself, submit it again.".to_owned()];
        }
        effects.letters.push(news);
    }

    /// Raises a warning where the verdict calls for one. A notice without a deadline never grows into a cancel.
    pub(crate) fn raise(
        &mut self,
        members: &[&Member],
        verdict: &Verdict,
        terms: Terms,
        effects: &mut Effects,
    ) {
        let (Terms { policy, mode, now, repeat }, Some(idle)) = (terms, verdict.idle()) else { return };
        let is_candidate = matches!(verdict, Verdict::Candidate(_));
        let could_cancel = is_candidate && idle.held_back.is_none();
        let cancels = could_cancel && mode != Mode::Notify;
        let action = cancels.then(|| if members[0].who.is_slurm() { policy.action } else { Action::Cancel });
        match self.warning.as_ref().map(|warning| warning.letter.notice.action) {
            Some(announced) if announced == action => return,
            // Another copy enforces for this tenant.
            Some(Some(_)) if could_cancel && !cancels => return,
            Some(None) => self.close(Event::Withdrawn, "a warning with a deadline follows", now, effects),
            Some(Some(_)) => self.close(Event::Withdrawn, "the deadline no longer holds", now, effects),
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
            members: whos(members),
            since: idle.since,
            is_stuck: idle.is_stuck,
            gpus: members.iter().map(|member| member.gpus()).sum(),
            hourly: members.iter().map(|member| member.hourly()).sum(),
            has_indicative_price: members.iter().any(|member| member.has_indicative_price()),
            evidence: members.iter().flat_map(|member| member.evidence()).collect(),
            deadline: cancels.then(|| (idle.since + policy.cancel).max(now + policy.notice)),
            action,
            keep: policy.keep,
            ..Notice::default()
        };
        let (state, sequel) =
            (if idle.is_stuck { "stuck" } else { "still" }, if cancels { "with" } else { "without" });
        let detail = format!(
            "{state} for {}; {sequel} a deadline. {}",
            duration(now - idle.since),
            notice.evidence.join("; ")
        );
        effects.entries.extend(Entry::each(&notice.members, now, Event::Warning, &detail));
        self.warning =
            Some(Warning { letter: Letter::new(notice, now), confirmed: now, ..Warning::default() });
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub policy: Policy,
    pub mode: Mode,
    pub now: Millis,
    pub repeat: Millis,
}

fn whos(members: &[&Member]) -> Vec<Who> {
    members.iter().map(|member| member.who.clone()).collect()
}
