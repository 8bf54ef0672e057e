//! One run of reclaim. Whatever it is about to do is saved first, so that the next run can finish it.

mod sending;
mod stopping;

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::settings::{Policy, Settings};
use gputhrift_model::time::{DAY, Millis};
use gputhrift_model::warning::Warning;

use crate::breaker::{AT_ONCE, Halt};
use crate::case::{Case, Effects, Mode, Terms};
use crate::log::{Entry, Event};
use crate::notice::{Letter, Notice, NoticeKind};
use crate::policy::policy_for;
use crate::state::State;
use crate::subject::{Member, Subject};
use crate::verdict::{Reason, Verdict};
use crate::world::{Sight, World};

/// What no source has shown for this long is dropped, whichever source it was.
const FORGOTTEN: Millis = 7 * DAY;

pub struct Round<'a, E> {
    world: &'a mut dyn World<Error = E>,
    settings: &'a Settings,
    mode: Mode,
    /// Names the sources that are looked at, since several may share a store.
    source: &'a str,
    state: State,
    effects: Effects,
    /// The channels that are not tried again in this round, with the cause.
    down: BTreeMap<String, String>,
    clock_lead: Millis,
    outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    pub now: Millis,
    pub halt: Option<Halt>,
    /// How many subjects are held, and in scope.
    pub held: usize,
    /// Those near the rule.
    pub assessed: Vec<Assessed>,
    pub entries: Vec<Entry>,
    /// How many were due, and wait for the next run because of the cap.
    pub over_the_cap: usize,
    pub warnings: Vec<Warning>,
    /// A notifier or a scheduler failed.
    pub has_failures: bool,
}

pub struct Assessed {
    pub subject: Subject,
    pub policy: Policy,
    pub verdict: Verdict,
    /// As the round left it.
    pub case: Case,
}

impl<'a, E> Round<'a, E> {
    pub fn new(
        world: &'a mut dyn World<Error = E>,
        settings: &'a Settings,
        mode: Mode,
        source: &'a str,
        state: State,
    ) -> Self {
        Self {
            world,
            settings,
            mode,
            source,
            state,
            effects: Effects::default(),
            down: BTreeMap::new(),
            clock_lead: 0,
            outcome: Outcome::default(),
        }
    }

    /// The operator has looked into every halt.
    pub fn resume(mut self) -> Result<Vec<Entry>, E> {
        let now = self.world.now();
        for breaker in self.state.breakers.values_mut().filter(|breaker| breaker.halt.is_some()) {
            breaker.reset(now);
            self.effects.entries.extend(Entry::each(&[], now, Event::Resumed, "by the operator"));
        }
        self.save().map(|()| self.outcome.entries)
    }

    pub fn run(mut self) -> Result<Outcome, E> {
        if self.mode != Mode::DryRun {
            self.finish_interrupted()?;
        }
        let sight = self.look()?;
        let keys: Vec<String> = sight.subjects.iter().map(Subject::key).collect();
        if self.outcome.halt.is_none() {
            self.close_the_gone(&keys.iter().collect(), sight.now);
        }
        let mut assessed = BTreeMap::new();
        for (key, subject) in
            keys.into_iter().zip(sight.subjects).filter(|(_, subject)| subject.is_in_scope())
        {
            self.outcome.held += 1;
            let one = self.assess(&key, subject, sight.now);
            assessed.extend((one.verdict != Verdict::Works).then_some((key, one)));
        }
        if self.mode != Mode::DryRun {
            self.save()?;
            self.send_warnings(&assessed)?;
            if self.mode == Mode::Enforce {
                self.stop_the_due(&mut assessed, sight.now)?;
            }
            self.send_the_outbox()?;
        }
        let assessed = assessed
            .into_iter()
            .map(|(key, one)| Assessed { case: self.state.cases.remove(&key).unwrap_or_default(), ..one });
        Ok(Outcome { now: sight.now, assessed: assessed.collect(), ..self.outcome })
    }

    fn save(&mut self) -> Result<(), E> {
        let Effects { entries, letters } = std::mem::take(&mut self.effects);
        letters.into_iter().for_each(|letter| self.state.post(self.source, letter));
        self.world.save(&self.state, &entries)?;
        self.outcome.entries.extend(entries);
        Ok(())
    }

    /// Looks back to the last round, so that nothing which happened in between is missed.
    fn look(&mut self) -> Result<Sight, E> {
        let breaker = self.state.breakers.entry(self.source.to_owned()).or_default();
        let since = breaker.last_round.map(|last| (last - 2 * AT_ONCE).max(self.world.now() - DAY));
        let (sight, before) = (self.world.look(since)?, breaker.halt.clone());
        breaker.check(&sight, self.settings);
        match (before, &breaker.halt) {
            (before, Some(halt))
                if before.as_ref().is_none_or(|before| before.is_fleet_wide != halt.is_fleet_wide) =>
            {
                let notice = Notice {
                    kind: NoticeKind::Halted,
                    raised: sight.now,
                    reason: halt.reason.clone(),
                    ..Notice::default()
                };
                self.effects.entries.extend(Entry::each(&[], sight.now, Event::Halted, &halt.reason));
                self.effects.letters.push(Letter::new(notice, sight.now));
            }
            (Some(_), None) => self.effects.entries.extend(Entry::each(
                &[],
                sight.now,
                Event::Resumed,
                "its cause has passed",
            )),
            _ => {}
        }
        (self.outcome.halt, self.clock_lead) = (breaker.halt.clone(), sight.clock_lead);
        Ok(sight)
    }

    fn close_the_gone(&mut self, held: &BTreeSet<&String>, now: Millis) {
        self.state.cases.retain(|key, case| {
            let is_ours = case.source == self.source || case.seen + FORGOTTEN < now;
            let is_interrupted = case.warning.as_ref().is_some_and(|warning| !warning.steps.is_empty());
            let has_gone = is_ours && !is_interrupted && !held.contains(key);
            if has_gone {
                case.close(Event::Ended, "it is no longer listed as it was", now, &mut self.effects);
            }
            !has_gone
        });
    }

    fn assess(&mut self, key: &str, subject: Subject, now: Millis) -> Assessed {
        let members: Vec<&Member> = subject.members.iter().collect();
        let policy = policy_for(&subject.members, self.settings, now);
        let mut case = self.state.cases.remove(key).unwrap_or_default();
        (case.source, case.seen) = (self.source.to_owned(), now);
        let mut verdict = case.judge(&members, self.settings, policy, now, &mut self.effects);
        match &self.outcome.halt {
            _ if case.warning.as_ref().is_some_and(|warning| !warning.steps.is_empty()) => {
                verdict = Verdict::Spared(
                    Reason::Ending,
                    "it may have been stopped, and its scheduler has not said".to_owned(),
                );
            }
            Some(Halt { is_fleet_wide: true, .. }) => {
                case.close(Event::Withdrawn, "reclaim has halted for the whole fleet", now, &mut self.effects)
            }
            // Data that is in doubt neither raises a warning nor settles one.
            Some(_) => {}
            None => {
                case.review(&verdict, now, &mut self.effects);
                if self.mode != Mode::DryRun {
                    let terms =
                        Terms { policy, mode: self.mode, now, repeat: self.settings.reclaim.safety.repeat };
                    case.raise(&members, &verdict, terms, &mut self.effects);
                }
            }
        }
        if !case.is_empty(self.settings, now) {
            self.state.cases.insert(key.to_owned(), case);
        }
        Assessed { subject, policy, verdict, case: Case::default() }
    }
}
