//! The act: check again, save the intent, stop, and read the state back.

use std::collections::BTreeMap;

use gputhrift_model::time::Millis;
use gputhrift_model::warning::{Code, Warning};

use super::{Assessed, Round};
use crate::case;
use crate::log::{Entry, Event};
use crate::notice::NoticeKind;
use crate::verdict::{Reason, Verdict};
use crate::world::{Hindrance, Step};

impl<E> Round<'_, E> {
    fn warning(&mut self, key: &str) -> &mut case::Warning {
        self.state.cases.get_mut(key).and_then(|case| case.warning.as_mut()).expect("only the warned are due")
    }

    fn is_due(&self, key: &str, one: &Assessed, now: Millis) -> bool {
        let now = now + self.clock_lead.min(0);
        self.outcome.halt.is_none()
            && self.state.cases.get(key).is_some_and(|case| case.is_due(&one.verdict, &one.policy, now))
    }

    /// The dearest first.
    pub(super) fn stop_the_due(
        &mut self,
        assessed: &mut BTreeMap<String, Assessed>,
        now: Millis,
    ) -> Result<(), E> {
        let mut due: Vec<_> = assessed.iter_mut().filter(|(key, one)| self.is_due(key, one, now)).collect();
        let size = |one: &Assessed| one.subject.hourly().unwrap_or(one.subject.gpus());
        due.sort_by(|(_, a), (_, b)| size(b).total_cmp(&size(a)));
        let mut allowed = self.settings.reclaim.safety.max_cancels;
        for (key, one) in due {
            if allowed == 0 {
                self.outcome.over_the_cap += 1;
            } else if self.outcome.halt.is_none() && self.stop(key, one)? {
                allowed -= 1;
            }
        }
        Ok(())
    }

    /// Returns whether anything was done to the workload.
    fn stop(&mut self, key: &str, one: &mut Assessed) -> Result<bool, E> {
        // Asking the scheduler is cheap, and a look at the fleet is not.
        if self.prepare(key, one)?.is_none() {
            return Ok(false);
        }
        let sight = self.look()?;
        let again = sight.subjects.into_iter().find(|subject| subject.key() == key && subject.is_in_scope());
        let is_held = again.map(|subject| *one = self.assess(key, subject, sight.now)).is_some();
        self.save()?;
        if !is_held || !self.is_due(key, one, sight.now) {
            return Ok(false);
        }
        let Some(steps) = self.prepare(key, one)? else { return Ok(false) };
        let is_signalled = matches!(self.warning(key).signalled, Some((_, true)));
        if let Some(signal) = one.policy.signal.filter(|_| steps[0].who.is_slurm() && !is_signalled) {
            return self.signal(key, one, signal).map(|()| true);
        }
        let now = self.world.now();
        self.effects
            .entries
            .extend(steps.iter().map(|step| entry(step, now, Event::Cancelling, &step.description)));
        self.warning(key).steps = steps.clone();
        self.save()?;
        let hindrance = steps.iter().find_map(|step| self.world.take(step).err());
        if self.read_back(key, "")? {
            one.verdict = Verdict::Spared(Reason::Ending, "it has been stopped".to_owned());
        } else {
            let hindrance =
                hindrance.unwrap_or(Hindrance::Failed("the scheduler has not confirmed the stop".to_owned()));
            self.hinder(key, hindrance, one.policy.notice)?;
        }
        Ok(true)
    }

    /// A step for every member, or none.
    fn prepare(&mut self, key: &str, one: &Assessed) -> Result<Option<Vec<Step>>, E> {
        let members: Vec<_> = one.subject.members.iter().map(|member| &member.who).collect();
        self.world
            .prepare(&members, one.policy.action)
            .map(Some)
            .or_else(|hindrance| self.hinder(key, hindrance, 0).map(|()| None))
    }

    /// After a crash in between, a second signal does less harm than a cancel without any.
    fn signal(&mut self, key: &str, one: &Assessed, signal: &str) -> Result<(), E> {
        let (now, members) = (self.world.now(), self.warning(key).letter.notice.members.clone());
        self.warning(key).signalled = Some((now, false));
        self.effects.entries.extend(Entry::each(&members, now, Event::Signalling, signal));
        self.save()?;
        if let Some(hindrance) =
            one.subject.members.iter().find_map(|member| self.world.signal(&member.who, signal).err())
        {
            return self.hinder(key, hindrance, one.policy.notice);
        }
        self.warning(key).signalled = Some((now, true));
        self.effects.entries.extend(Entry::each(&members, self.world.now(), Event::Signalled, signal));
        self.save()
    }

    fn hinder(&mut self, key: &str, hindrance: Hindrance, pause: Millis) -> Result<(), E> {
        self.outcome.has_failures |= matches!(hindrance, Hindrance::Failed(_));
        let (Hindrance::Refused(cause) | Hindrance::Failed(cause), now) = (hindrance, self.world.now());
        let warning = self.warning(key);
        let is_new =
            warning.hindered.replace((cause.clone(), now + pause)).is_none_or(|(before, _)| before != cause);
        let members = warning.letter.notice.members.clone();
        if is_new {
            self.effects.entries.extend(Entry::each(&members, now, Event::NotStopped, &cause));
        }
        self.outcome
            .warnings
            .push(Warning::new(Code::NotStopped, format!("{} was not stopped: {cause}", members[0].subject)));
        self.save()
    }

    /// Returns whether any step has had its effect. While the scheduler cannot say, the steps stay open.
    fn read_back(&mut self, key: &str, preface: &str) -> Result<bool, E> {
        let steps = self.warning(key).steps.clone();
        let Ok(done) = steps.iter().map(|step| self.world.is_done(step)).collect::<Result<Vec<_>, _>>()
        else {
            self.outcome.has_failures = true;
            return Ok(false);
        };
        let done: Vec<Step> =
            steps.into_iter().zip(done).filter_map(|(step, is_done)| is_done.then_some(step)).collect();
        let (now, warning) = (self.world.now(), self.warning(key));
        warning.steps.clear();
        let Some(first) = done.first() else { return self.save().map(|()| false) };
        let mut letter = warning.letter.follow_up(NoticeKind::Cancelled, &first.description, now);
        (letter.only_to, letter.notice.undo) = (None, done.iter().map(|step| step.undo.clone()).collect());
        letter.notice.undo.dedup();
        self.effects.letters.push(letter);
        let entries = done
            .iter()
            .map(|step| entry(step, now, Event::Cancelled, &format!("{preface}{}", step.description)));
        self.effects.entries.extend(entries);
        let case = self.state.cases.entry(key.to_owned()).or_default();
        (case.warning, case.stopped) = (None, Some(now));
        self.save().map(|()| true)
    }

    /// A run that died while it stopped something may or may not have done so.
    pub(super) fn finish_interrupted(&mut self) -> Result<(), E> {
        let open = self.state.cases.iter().filter(|(_, case)| {
            case.source == self.source
                && case.warning.as_ref().is_some_and(|warning| !warning.steps.is_empty())
        });
        for key in open.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.read_back(&key, "confirmed by a later run: ")?;
        }
        Ok(())
    }
}

fn entry(step: &Step, at: Millis, event: Event, detail: &str) -> Entry {
    Entry { at, event, who: Some(step.who.clone()), detail: detail.to_owned(), undo: Some(step.undo.clone()) }
}
