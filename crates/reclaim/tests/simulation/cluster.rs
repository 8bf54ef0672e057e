//! A Slurm cluster, its notifiers and its store, any of which may fail, around a process that may die at any call.

use std::collections::BTreeMap;

use fastrand::Rng;
use gputhrift_billing::{PriceBook, View};
use gputhrift_ledger::{Calendar, Filter, Judge, Ledger, join};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::keep::Keep;
use gputhrift_model::roster::control::Action;
use gputhrift_model::roster::{Claim, Condition, Roster, Run, SchedulerRecord};
use gputhrift_model::telemetry::{Card, Census, Owner, OwnerId, Series, SeriesSummary, WorkloadKind};
use gputhrift_model::time::{HOUR, Interval, MINUTE, Millis, SECOND};
use gputhrift_reclaim::ReclaimConfig;
use gputhrift_reclaim::*;

use crate::jobs::{Habit, Job, START, at};

pub struct Killed;

/// What has really happened to a job, by the true clock.
#[derive(Default)]
pub struct Fate {
    /// Each warning that reached its owner, with the deadline that it gave.
    pub warnings: Vec<(Millis, Millis)>,
    pub keep: Option<Keep>,
    pub cancels: Vec<Millis>,
    pub was_told_of_the_cancel: bool,
}

pub struct Cluster<'a> {
    pub settings: &'a ReclaimConfig,
    pub catalog: &'a Catalog,
    pub jobs: Vec<Job>,
    pub fates: Vec<Fate>,
    pub rng: Rng,
    pub true_time: Millis,
    pub clock_error: Millis,
    pub is_mail_down: bool,
    pub is_dead: bool,
    pub rows: BTreeMap<String, String>,
    pub saved: State,
    pub log: Vec<AuditEntry>,
    /// By channel and notice: how often it arrived, less the times that the process died before it could note that.
    pub arrivals: BTreeMap<(String, String), i32>,
    pub unnoted: Option<(String, String)>,
}

fn number(who: &RunRef) -> usize {
    who.id.parse().unwrap()
}

impl Cluster<'_> {
    /// Every call takes a moment, and may be the one before which the process is killed.
    fn lives(&mut self) -> bool {
        self.true_time += SECOND / 4;
        self.is_dead |= self.rng.u8(0..100) == 0;
        if let Some(arrival) = self.unnoted.take().filter(|_| self.is_dead) {
            *self.arrivals.entry(arrival).or_default() -= 1;
        }
        !self.is_dead
    }

    pub fn minute(&self) -> i64 {
        (self.true_time - START) / MINUTE
    }

    /// `None` unless it runs.
    fn condition(&self, number: usize) -> Option<Condition> {
        let (job, fate, minute) = (&self.jobs[number], &self.fates[number], self.minute());
        let pause = Some(&job.pause).filter(|_| job.habit == Habit::Suspended);
        (job.life.contains(&minute) && fate.cancels.is_empty()).then(|| Condition {
            keep: fate.keep.clone(),
            is_suspended: pause.is_some_and(|pause| pause.contains(&minute)),
            resumed: pause.filter(|pause| pause.end <= minute).map(|pause| at(pause.end)),
            ..Condition::default()
        })
    }

    /// Each job has a node of its own.
    fn read(&self, time: Interval) -> (Census, Roster, Vec<Vec<Series>>) {
        let (mut census, mut roster, mut series) = (Census::default(), Roster::default(), Vec::new());
        for (number, condition) in (0..self.jobs.len()).filter_map(|number| Some((number, self.condition(number)?))) {
            let (job, id, label) = (&self.jobs[number], number.to_string(), Some(OwnerId(census.owners.len() as u32)));
            let owner = Owner { kind: WorkloadKind::SlurmJob, workload: id.clone(), ..Owner::default() };
            census.owners.push((owner.clone(), Default::default()));
            for (gpu, all) in job.samples.iter().enumerate() {
                let samples: Vec<_> = all.iter().copied().filter(|sample| time.contains(sample.at)).collect();
                let Some(sampled) =
                    samples.first().zip(samples.last()).map(|(first, last)| Interval::new(first.at, last.at + 1))
                else {
                    continue;
                };
                census.cards.push(Card {
                    node: id.clone(),
                    index: gpu.to_string(),
                    model: "NVIDIA H100 80GB HBM3".to_owned(),
                    ..Card::default()
                });
                census.series.push(vec![SeriesSummary { instance: None, owner: label, sampled: Some(sampled) }]);
                census.sampled = Some(census.sampled.map_or(sampled, |all| all.hull(sampled)));
                series.push(vec![Series { instance: None, owner: label, samples }]);
            }
            roster.runs.push(Run {
                owner,
                start: Some(at(job.life.start)),
                claims: vec![Claim { nodes: vec![id.clone()], count: job.samples.len() as u32, ..Claim::default() }],
                record: SchedulerRecord { id, condition, ..SchedulerRecord::default() },
                ..Run::default()
            });
        }
        (census, roster, series)
    }
}

impl Environment for Cluster<'_> {
    type Error = Killed;

    fn now(&self) -> Millis {
        self.true_time + self.clock_error
    }

    fn look(&mut self, since: Option<Millis>) -> Result<FleetSnapshot, Killed> {
        self.lives().then_some(()).ok_or(Killed)?;
        let (now, settings) = (self.now(), self.settings);
        let bounds = Interval::new(since.unwrap_or(now).min(now - 50 * MINUTE), now);
        let (census, roster, series) = self.read(Interval::new(bounds.start, now.min(self.true_time)));
        let judge = Judge {
            thresholds: &settings.thresholds,
            catalog: self.catalog,
            calendar: &Calendar::new(bounds, &settings.timezone),
            bounds,
            names_owners: true,
            fleet_cadence: Some(MINUTE),
            roster: &roster,
            cuts_spans: false,
            watches: true,
            packer: None,
        };
        let joined = join(&census, &roster, self.catalog, bounds).cards;
        let cards = joined
            .iter()
            .enumerate()
            .map(|(number, (card, plan))| judge.card(card, series.get(number).map_or(&[], Vec::as_slice), plan, &[]));
        let ledger = Ledger::assemble(cards.collect(), &census.owners, &roster, Some(bounds));
        let (prices, filter) =
            (PriceBook::new(&[], &settings.currency, true, &settings.timezone, None), Filter::default());
        let view = View::new(&ledger, &prices, &filter, &settings.timezone);
        Ok(FleetSnapshot {
            now,
            subjects: subjects(&view, (&census.owners, &roster.runs), Some(now), &|_| false),
            measured_until: ledger.measured.hull().map(|time| time.end),
            clock_lead: -self.clock_error,
        })
    }

    fn save(&mut self, state: &State, entries: &[AuditEntry]) -> Result<(), Killed> {
        self.lives().then_some(()).ok_or(Killed)?;
        for (name, record) in state.changes_since(&self.saved) {
            match record {
                Some(record) => self.rows.insert(name, serde_json::to_string(&record).unwrap()),
                None => self.rows.remove(&name),
            };
        }
        self.saved.clone_from(state);
        self.log.extend_from_slice(entries);
        Ok(())
    }

    fn channels(&self, _: &Notice) -> Vec<Channel> {
        [("event", false), ("mail", true)].map(|(name, counts)| Channel { name: name.to_owned(), counts }).into()
    }

    fn send(&mut self, channel: &str, notice: &Notice) -> Result<(), DeliveryError> {
        let is_down = channel == "mail" && self.is_mail_down;
        if !self.lives() || is_down || self.rng.u8(0..10) == 0 {
            return Err(DeliveryError { cause: "refused".to_owned(), is_down });
        }
        self.unnoted = Some((channel.to_owned(), notice.id()));
        *self.arrivals.entry((channel.to_owned(), notice.id())).or_default() += 1;
        for number in notice.members.iter().map(number).filter(|_| channel == "mail") {
            let fate = &mut self.fates[number];
            fate.was_told_of_the_cancel |= notice.kind == NoticeKind::Cancelled;
            if notice.kind == NoticeKind::Warning {
                fate.warnings.push((self.true_time, notice.deadline.unwrap()));
                fate.keep = (self.jobs[number].habit == Habit::Kept)
                    .then(|| Keep { until: Some(self.true_time + 4 * HOUR), reason: String::new() });
            }
        }
        Ok(())
    }

    fn prepare(&mut self, members: &[&RunRef], action: Action) -> Result<Vec<StopStep>, ActionError> {
        if !self.lives() || members.iter().any(|who| self.condition(number(who)).as_ref() != Some(&who.condition)) {
            return Err(ActionError::Refused("it has changed".to_owned()));
        }
        let step = |&who: &&RunRef| StopStep {
            who: who.clone(),
            method: StopMethod::Slurm(action),
            description: String::new(),
            undo: String::new(),
            is_watched: false,
        };
        Ok(members.iter().map(step).collect())
    }

    fn signal(&mut self, _: &RunRef, _: &str) -> Result<(), ActionError> {
        Err(ActionError::failed("the policy has no signal"))
    }

    /// Like `scancel`, it may fail, or succeed without doing anything.
    fn take(&mut self, step: &StopStep) -> Result<(), ActionError> {
        match self.rng.u8(0..20) {
            _ if !self.lives() => {}
            0 => return Err(ActionError::failed("no answer")),
            1 => {}
            _ => {
                let last = self.log.last().filter(|entry| entry.who.as_ref() == Some(&step.who));
                assert_eq!(last.map(|entry| entry.event), Some(Event::Cancelling), "an act comes after its entry");
                self.fates[number(&step.who)].cancels.push(self.true_time);
            }
        }
        Ok(())
    }

    fn progress(&mut self, steps: &[StopStep]) -> Result<Vec<StopProgress>, ActionError> {
        if !self.lives() || self.rng.u8(0..20) == 0 {
            return Err(ActionError::failed("no answer"));
        }
        let of_step = |step: &StopStep| match self.condition(number(&step.who)) {
            Some(_) => StopProgress::Untouched,
            None => StopProgress::Released,
        };
        Ok(steps.iter().map(of_step).collect())
    }

    fn undo(&mut self, _: &StopStep) -> Result<(), ActionError> {
        panic!("a Slurm job's cancel is never undone")
    }
}
