//! What a policy would have done in the past, by the same rule and steps. Every warning arrives, and nobody answers.

use gputhrift_ledger::{Amount, View};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::settings::{Policy, Settings};
use gputhrift_model::time::{self, Interval, IntervalSet, Millis};
use rayon::prelude::*;

use crate::case::{Case, Effects, Mode, Terms};
use crate::log::Event;
use crate::policy::policy_for;
use crate::subject::{Member, Subject};
use crate::verdict::Verdict;

/// The stillness before the warning, and before the cancel. The notice is the time between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub warn: Millis,
    pub cancel: Millis,
}

#[derive(Default)]
pub struct Replay {
    /// With a deadline.
    pub warnings: usize,
    pub withdrawn: usize,
    /// Without a deadline.
    pub notices: usize,
    pub cancels: Vec<Cancel>,
}

pub struct Cancel {
    pub subject: String,
    pub tenant: String,
    pub at: Millis,
    /// When it worked again.
    pub resumed: Option<Millis>,
    /// It was still idle where the data ends, so it may have worked again later.
    pub is_open: bool,
    /// Until then, or until it ended.
    pub cash: Amount,
    pub capacity: Amount,
}

pub struct Backtest<'a> {
    pub view: &'a View<'a>,
    pub settings: &'a Settings,
    pub subjects: &'a [Subject],
    /// The time between two runs.
    pub every: Millis,
}

impl Backtest<'_> {
    /// Without a timing, the site's own policies. With one, all else in them still holds.
    pub fn replay(&self, timing: Option<Timing>) -> Replay {
        let in_scope = self.subjects.par_iter().filter(|subject| subject.is_in_scope());
        in_scope.map(|subject| self.follow(subject, timing)).reduce(Replay::default, |mut all, one| {
            (all.warnings, all.withdrawn, all.notices) =
                (all.warnings + one.warnings, all.withdrawn + one.withdrawn, all.notices + one.notices);
            all.cancels.extend(one.cancels);
            all
        })
    }

    /// A workload that was cancelled and then worked again is taken to have been started anew.
    fn follow(&self, subject: &Subject, timing: Option<Timing>) -> Replay {
        let (window, mut replay) = (self.view.ledger.window.unwrap_or_default(), Replay::default());
        let mut members = subject.members.clone();
        members
            .iter_mut()
            .for_each(|member| (member.can_be_stopped, member.who.condition) = (true, Default::default()));
        let work = work_of(&members);
        let held: IntervalSet = members.iter().map(|member| member.held).collect();
        let shortest = timing
            .map(|timing| timing.warn)
            .or(self.settings.reclaim.all_policies().map(|policy| policy.warn).min())
            .unwrap_or(0);
        let mut case = Case::default();
        for pause in held.within(window).flat_map(|time| work.gaps_in(time).iter().collect::<Vec<_>>()) {
            let mut effects = Effects::default();
            let first = time::floor(pause.start + shortest + self.every - 1, self.every);
            for now in (first..=pause.end).step_by(self.every as usize) {
                let live: Vec<&Member> =
                    members.iter().filter(|member| member.held.contains(now - 1)).collect();
                if !self.is_due(&mut case, &live, timing, now, (&mut replay, &mut effects)) {
                    continue;
                }
                let cancel = self.cancel(&live, now, window);
                let is_hit = |member: &&mut Member| member.held.contains(now - 1);
                members
                    .iter_mut()
                    .filter(is_hit)
                    .for_each(|member| member.held.start = cancel.resumed.unwrap_or(member.held.end));
                replay.cancels.push(cancel);
                case = Case::default();
            }
            let event = if work.contains(pause.end) { Event::Withdrawn } else { Event::Ended };
            case.close(event, "", pause.end, &mut effects);
            replay.withdrawn += effects
                .letters
                .iter()
                .filter(|letter| letter.notice.kind == crate::NoticeKind::Withdrawn)
                .count();
        }
        replay
    }

    fn is_due(
        &self,
        case: &mut Case,
        live: &[&Member],
        timing: Option<Timing>,
        now: Millis,
        (replay, effects): (&mut Replay, &mut Effects),
    ) -> bool {
        if live.is_empty() {
            return false;
        }
        let own = Policy { signal: None, ..policy_for(live.iter().copied(), self.settings, now) };
        let policy = timing.map_or(own, |Timing { warn, cancel }| Policy {
            warn,
            cancel,
            notice: cancel - warn,
            ..own
        });
        let verdict: Verdict = case.judge(live, self.settings, policy, now, effects);
        case.review(&verdict, now, effects);
        case.raise(
            live,
            &verdict,
            Terms { policy, mode: Mode::Enforce, now, repeat: self.settings.reclaim.safety.repeat },
            effects,
        );
        if let Some(warning) = case.warning.as_mut().filter(|warning| warning.delivered.is_none()) {
            warning.delivered = Some(now);
            *(if warning.letter.notice.deadline.is_some() {
                &mut replay.warnings
            } else {
                &mut replay.notices
            }) += 1;
        }
        case.is_due(&verdict, &policy, now)
    }

    fn cancel(&self, live: &[&Member], now: Millis, window: Interval) -> Cancel {
        let devices = || live.iter().flat_map(|member| &member.devices);
        let next_work = devices()
            .filter_map(|device| device.watch.active.within(Interval::new(now, device.held.end)).next());
        let resumed = next_work.map(|time| time.start).min();
        let freed = Interval::new(now, resumed.unwrap_or(window.end));
        let [cash, capacity] = [SavingKind::Cash, SavingKind::Capacity]
            .map(|kind| devices().map(|device| self.view.worth(device.id, freed, kind)).sum());
        let lasts =
            live.iter().any(|member| member.held.end + self.settings.thresholds.sample_gap >= window.end);
        let who = &live[0].who;
        Cancel {
            subject: if live.len() > 1 { &who.controller } else { &who.subject }.clone(),
            tenant: who.tenant.clone(),
            at: now,
            resumed,
            is_open: resumed.is_none() && lasts,
            cash,
            capacity,
        }
    }
}

fn work_of(members: &[Member]) -> IntervalSet {
    members
        .iter()
        .flat_map(|member| &member.devices)
        .flat_map(|device| device.watch.active.within(device.held))
        .collect()
}
