//! Replays a policy over past data, with the same rule and steps as a real run. It assumes that every warning is
//! delivered and that none is acknowledged.

use gputhrift_billing::{Amount, View};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::time::{self, Interval, IntervalSet, Millis};
use gputhrift_replay::fleet::{self, Change, Cut, Cutter, Fleet};
use rayon::prelude::*;

use crate::case::{Case, Effects, Mode, WarningTerms};
use crate::config::ReclaimConfig;
use crate::log::Event;
use crate::notice::NoticeKind;
use crate::policy::policy_for;
use crate::settings::Policy;
use crate::subject::{Member, Subject};
use crate::verdict::Verdict;

/// The idle time before the warning, and before the cancellation. The notice period is the difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub warn: Millis,
    pub cancel: Millis,
}

#[derive(Default)]
pub struct BacktestResult {
    /// Warnings, which have a deadline.
    pub warnings: usize,
    pub withdrawn: usize,
    /// Notices, which have no deadline.
    pub notices: usize,
    pub cancels: Vec<Cancel>,
    /// What all cancellations together save.
    pub saved: Saved,
    /// What is saved by cancelling only the workloads that never worked again.
    pub saved_for_good: Saved,
}

#[derive(Clone, Copy, Default)]
pub struct Saved {
    pub freed: Amount,
    /// The rent of the nodes that are no longer needed, beyond any commitment.
    pub cash: f64,
    /// The cost of the freed time that is still paid for.
    pub capacity: f64,
}

pub struct Cancel {
    pub subject: String,
    pub tenant: String,
    pub at: Millis,
    /// When it worked again.
    pub resumed: Option<Millis>,
    /// It was still idle where the data ends, so it may have worked again later.
    pub is_open: bool,
    /// What is freed until the workload worked again or ended.
    pub freed: Amount,
    cuts: Vec<Cut>,
}

pub struct Backtest<'a> {
    pub view: &'a View<'a>,
    pub fleet: &'a Fleet,
    pub settings: &'a ReclaimConfig,
    pub subjects: &'a [Subject],
    /// The time between two runs.
    pub every: Millis,
}

impl Backtest<'_> {
    /// Replays the site's own policies. A timing replaces only their warning and cancellation times.
    pub fn replay(&self, timing: Option<Timing>) -> BacktestResult {
        let in_scope = self.subjects.par_iter().filter(|subject| subject.is_in_scope());
        let results = in_scope.map(|subject| self.follow(subject, timing));
        let mut result = results.reduce(BacktestResult::default, |mut all, one| {
            all.warnings += one.warnings;
            all.withdrawn += one.withdrawn;
            all.notices += one.notices;
            all.cancels.extend(one.cancels);
            all
        });
        result.saved = self.saved_by(result.cancels.iter());
        result.saved_for_good = self.saved_by(result.cancels.iter().filter(|cancel| cancel.resumed.is_none()));
        result
    }

    /// The expected case of a replay on the nodes, as in a report.
    fn saved_by<'c>(&self, cancels: impl Iterator<Item = &'c Cancel>) -> Saved {
        let mut freed = Amount::default();
        let mut cutter = Cutter::new(self.view.ledger);
        let mut change = Change::default();
        for cancel in cancels {
            freed += cancel.freed;
            change.cuts.extend(cutter.exactly(&cancel.cuts));
        }
        let gain = self.fleet.gain_of(self.view, change, fleet::Case::Expected);
        Saved { freed, cash: gain.cash, capacity: (gain.freed - gain.unpaid).max(0.0) }
    }

    /// A workload that was cancelled and then worked again is assumed to have been restarted.
    fn follow(&self, subject: &Subject, timing: Option<Timing>) -> BacktestResult {
        let window = self.view.ledger.window.unwrap_or_default();
        let mut replay = BacktestResult::default();
        let mut members = subject.members.clone();
        for member in &mut members {
            member.can_be_stopped = true;
            member.who.condition = Default::default();
        }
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
                let live: Vec<&Member> = members.iter().filter(|member| member.held.contains(now - 1)).collect();
                if !self.is_due(&mut case, &live, timing, now, (&mut replay, &mut effects)) {
                    continue;
                }
                let cancel = self.cancel(&live, now, window);
                for member in members.iter_mut().filter(|member| member.held.contains(now - 1)) {
                    member.held.start = cancel.resumed.unwrap_or(member.held.end);
                }
                replay.cancels.push(cancel);
                case = Case::default();
            }
            let event = if work.contains(pause.end) { Event::Withdrawn } else { Event::Ended };
            case.close(event, "", pause.end, &mut effects);
            replay.withdrawn +=
                effects.letters.iter().filter(|letter| letter.notice.kind == NoticeKind::Withdrawn).count();
        }
        replay
    }

    fn is_due(
        &self,
        case: &mut Case,
        live: &[&Member],
        timing: Option<Timing>,
        now: Millis,
        (replay, effects): (&mut BacktestResult, &mut Effects),
    ) -> bool {
        if live.is_empty() {
            return false;
        }
        let own = Policy { signal: None, ..policy_for(live.iter().copied(), self.settings, now) };
        let policy =
            timing.map_or(own, |Timing { warn, cancel }| Policy { warn, cancel, notice: cancel - warn, ..own });
        let verdict: Verdict = case.judge(live, self.settings, policy, now, effects);
        case.review(&verdict, now, effects);
        case.raise(
            live,
            &verdict,
            WarningTerms { policy, mode: Mode::Enforce, now, repeat: self.settings.reclaim.safety.repeat },
            effects,
        );
        if let Some(warning) = case.warning.as_mut().filter(|warning| warning.delivered.is_none()) {
            warning.delivered = Some(now);
            if warning.letter.notice.deadline.is_some() {
                replay.warnings += 1;
            } else {
                replay.notices += 1;
            }
        }
        case.is_due(&verdict, &policy, now)
    }

    fn cancel(&self, live: &[&Member], now: Millis, window: Interval) -> Cancel {
        let devices = || live.iter().flat_map(|member| &member.devices);
        let next_work =
            devices().filter_map(|device| device.watch.active.within(Interval::new(now, device.held.end)).next());
        let resumed = next_work.map(|time| time.start).min();
        let freed = Interval::new(now, resumed.unwrap_or(window.end));
        let cuts: Vec<Cut> = devices().map(|device| Cut { holding: device.id, time: freed }).collect();
        let worth = |cut: &Cut| {
            [SavingKind::Cash, SavingKind::Capacity].map(|kind| self.view.worth(cut.holding, cut.time, kind))
        };
        let lasts = live.iter().any(|member| member.held.end + self.settings.thresholds.sample_gap >= window.end);
        let who = &live[0].who;
        Cancel {
            subject: if live.len() > 1 { &who.controller } else { &who.subject }.clone(),
            tenant: who.tenant.clone(),
            at: now,
            resumed,
            is_open: resumed.is_none() && lasts,
            freed: cuts.iter().flat_map(worth).sum(),
            cuts,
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
