//! Whether a subject is idle at one moment, and if it nearly is, what spares it.

use gputhrift_ledger::Watch;
use gputhrift_model::settings::{Action, Policy, Settings};
use gputhrift_model::signal::FULL;
use gputhrift_model::time::{DAY, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::words::{duration, grouped, percent};

use crate::subject::{Device, Member, Tie};
use crate::verdict::{Idle, Reason, Verdict};

/// However long the policy, this much before now must be well measured.
const RECENT: Millis = 15 * MINUTE;
/// A short burst could hide in a few missing samples, so this much before a cancel may have none missing.
const UNBROKEN: Millis = 30 * MINUTE;
/// In the time before a cancel. Work in bursts could hide between fewer.
const FEWEST_SAMPLES: Millis = 5;

type Sign = fn(&Watch) -> &IntervalSet;

pub struct Rule<'a> {
    pub settings: &'a Settings,
    pub policy: Policy,
    pub now: Millis,
    /// What a job does in this time is the checkpoint that it was asked for.
    pub excused: Interval,
}

impl Rule<'_> {
    /// The members are those that are held now.
    pub fn judge(&self, members: &[&Member]) -> Verdict {
        let window = self.last(self.policy.warn);
        // A label's device may have fallen silent while it worked, so only a scheduler can say that one was given back.
        let held = members.iter().flat_map(|member| {
            member
                .devices
                .iter()
                .filter(|device| member.who.start.is_none() || device.held.end > window.start)
        });
        let devices: Vec<&Device> = held.collect();
        let is_stuck = devices.iter().any(|device| self.shows(&device.watch.spinning, window));
        let window = if is_stuck {
            self.last(self.policy.warn.max(self.settings.thresholds.stuck_after))
        } else {
            window
        };
        if let Some(verdict) = self.at_work(&devices, window, is_stuck) {
            return verdict;
        }
        if let Some((reason, facts)) =
            self.standing(members, window).or_else(|| self.doubt(members, &devices, window))
        {
            return Verdict::Spared(reason, facts);
        }
        let before_cancel = self.last(self.policy.cancel);
        let is_proven = |device: &&Device| {
            self.is_measured(device, before_cancel)
                && !device.watch.unseen.overlaps(self.last(self.policy.cancel.min(UNBROKEN)))
        };
        let idle = Idle {
            since: self.since(members, &devices, is_stuck),
            is_stuck,
            is_proven: devices.iter().all(is_proven),
            held_back: self.held_back(members, &devices),
        };
        match self.policy {
            Policy { action: Action::Ignore, .. } => {
                Verdict::Spared(Reason::Exempt, "the site's policy ignores it".to_owned())
            }
            Policy { cancel_stuck: false, .. } if is_stuck => Verdict::Noticed(Reason::Stuck, idle),
            Policy { cancel_serving: false, .. } if members.iter().any(|member| member.is_serving) => {
                Verdict::Noticed(Reason::Serving, idle)
            }
            _ => Verdict::Candidate(idle),
        }
    }

    fn last(&self, length: Millis) -> Interval {
        Interval::new(self.now - length, self.now)
    }

    fn shows(&self, times: &IntervalSet, window: Interval) -> bool {
        times.within(window).any(|time| !self.is_excused(time))
    }

    fn is_excused(&self, time: Interval) -> bool {
        self.excused.intersect(time) == Some(time)
    }

    fn part(times: &IntervalSet, window: Interval) -> f64 {
        times.within(window).map(Interval::length).sum::<Millis>() as f64 / window.length() as f64
    }

    fn is_measured(&self, device: &Device, window: Interval) -> bool {
        let measured: Millis = device.watch.measured.within(window).map(Interval::length).sum();
        measured * i64::from(FULL) >= window.length() * i64::from(self.settings.reclaim.safety.measured)
    }

    fn at_work(&self, devices: &[&Device], window: Interval, is_stuck: bool) -> Option<Verdict> {
        let (busy, quiet): (Vec<&Device>, Vec<&Device>) =
            devices.iter().partition(|device| self.shows(&device.watch.active, window));
        let (name, limits) = (&busy.first()?.name, &self.settings.thresholds);
        let rests = |device: &&Device| {
            !device.watch.active.contains(self.now - 1)
                && Self::part(&device.watch.active, window) * f64::from(FULL)
                    < f64::from(limits.idle_activity)
        };
        let unused = quiet
            .iter()
            .filter(|device| self.is_measured(device, window) && !device.watch.spinning.overlaps(window))
            .count();
        Some(if busy.iter().all(|device| Self::part(&device.own_stills, window) > 0.9) {
            Verdict::Spared(Reason::BusySharer, format!("others work on {name}, which it shares"))
        } else if !is_stuck && busy.iter().all(rests) {
            let last = busy
                .iter()
                .filter_map(|device| device.watch.active.within(window).last())
                .map(|time| time.end)
                .max()?;
            Verdict::Spared(Reason::RecentWork, format!("it worked {} ago", duration(self.now - last)))
        } else if unused > 0 {
            Verdict::Spared(
                Reason::PartlyUsed,
                format!("{unused} of {} GPUs did nothing, but {name} works", devices.len()),
            )
        } else {
            Verdict::Works
        })
    }

    /// What the scheduler says.
    fn standing(&self, members: &[&Member], window: Interval) -> Option<(Reason, String)> {
        members.iter().find_map(|member| {
            let (condition, age) = (&member.who.condition, self.now - member.held.start);
            Some(if condition.is_ending {
                (Reason::Ending, "it is ending already".to_owned())
            } else if condition.is_suspended {
                (Reason::Suspended, "it is suspended".to_owned())
            } else if age < self.policy.grace.max(window.length()) {
                (
                    Reason::StartUp,
                    format!(
                        "it started {} ago, and has {}",
                        duration(age),
                        duration(self.policy.grace.max(window.length()))
                    ),
                )
            } else if self.free_since(member) > window.start {
                (Reason::Suspended, "some of its stillness may have been a suspension".to_owned())
            } else {
                return None;
            })
        })
    }

    /// Since when it could have worked. A suspension at an unknown time is taken to have followed its last work.
    fn free_since(&self, member: &Member) -> Millis {
        let so_far = Interval::new(member.held.start, self.now);
        let last_work = || {
            member
                .devices
                .iter()
                .filter_map(|device| device.watch.active.backwards(so_far).next())
                .map(|time| time.end)
                .max()
        };
        match (member.who.condition.resumed, member.suspended) {
            (Some(resumed), _) if resumed <= self.now => resumed,
            (_, 0) => member.held.start,
            (_, suspended) => last_work().unwrap_or(member.held.start) + suspended,
        }
    }

    /// What the telemetry says, beyond the activity.
    fn doubt(&self, members: &[&Member], devices: &[&Device], window: Interval) -> Option<(Reason, String)> {
        let showing = |sign: Sign| devices.iter().find(|device| self.shows(sign(&device.watch), window));
        let recent = self.last(window.length().min(RECENT));
        let mut elsewhere = members.iter().flat_map(|member| &member.labelled_elsewhere);
        if devices.is_empty() || devices.iter().any(|device| matches!(device.tie, Tie::Unknown)) {
            Some((Reason::Ambiguous, "it is not known which GPUs it has".to_owned()))
        } else if let Some((card, _)) =
            elsewhere.find(|(_, time)| time.end > window.start && time.start < self.now)
        {
            Some((Reason::Ambiguous, format!("its label is on {card}, which the scheduler did not give it")))
        } else if let Some(device) = showing(|watch| &watch.powered) {
            Some((Reason::Power, format!("{} draws working power", device.name)))
        } else if let Some(device) = showing(|watch| &watch.stirring) {
            Some((
                Reason::OtherSignal,
                format!("{} uses its tensor cores, its memory or a codec", device.name),
            ))
        } else if let Some((device, (_, mib))) =
            devices.iter().find_map(|device| Some((device, self.last_growth(&device.watch, window)?)))
        {
            Some((
                Reason::Loading,
                format!(
                    "the memory in use on {} grew by {} MiB or more",
                    device.name,
                    grouped(mib.into(), 0)
                ),
            ))
        } else if let Some((device, time)) = [window, recent]
            .into_iter()
            .find_map(|time| Some((devices.iter().find(|device| !self.is_measured(device, time))?, time)))
        {
            let part = percent(Self::part(&device.watch.measured, time));
            Some((
                Reason::Unmeasured,
                format!("{} was measured for {part} of the last {}", device.name, duration(time.length())),
            ))
        } else if let Some(device) = showing(|watch| &watch.frozen) {
            Some((
                Reason::Frozen,
                format!("the readings of {} no longer change; check its exporter", device.name),
            ))
        } else {
            let shared = devices.iter().find(|device| matches!(device.tie, Tie::SharedByLabel))?;
            Some((Reason::TimeSliced, format!("{} is shared, and only a label puts it there", shared.name)))
        }
    }

    /// The latest moment in the window from which memory still grew by the limit, and by how much.
    fn last_growth(&self, watch: &Watch, window: Interval) -> Option<(Millis, i32)> {
        let limit = (i64::from(watch.memory_size_mib)
            * i64::from(self.settings.reclaim.safety.memory_growth)
            / i64::from(FULL))
        .max(1);
        let changes = &watch.memory[..watch.memory.partition_point(|&(at, _)| at < window.end)];
        let mut highest = 0;
        for pair in changes.windows(2).rev().take_while(|pair| pair[1].0 > window.start) {
            highest = pair[1].1.max(highest);
            if i64::from(highest - pair[0].1) >= limit && !self.excused.contains(pair[1].0) {
                return Some((pair[1].0, highest - pair[0].1));
            }
        }
        None
    }

    /// The last sign of life, or the end of the last long silence.
    fn since(&self, members: &[&Member], devices: &[&Device], is_stuck: bool) -> Millis {
        let Settings { thresholds, reclaim, .. } = self.settings;
        let longest = self.policy.cancel.max(self.policy.warn);
        let long_silence =
            thresholds.sample_gap.max(longest * i64::from(FULL - reclaim.safety.measured) / i64::from(FULL));
        let mut since = members.iter().map(|member| self.free_since(member)).max().unwrap_or(self.now);
        for Device { watch, .. } in devices {
            let signs = [&watch.active, &watch.stirring, &watch.powered, &watch.frozen];
            for times in signs.into_iter().chain((!is_stuck).then_some(&watch.spinning)) {
                let mut before = times.backwards(Interval::new(since, self.now));
                since = before.find(|&time| !self.is_excused(time)).map_or(since, |time| time.end);
            }
            let near = Interval::new(since.max(self.now - longest - DAY), self.now);
            since = self.last_growth(watch, near).map_or(since, |(at, _)| at);
            let silences = watch.measured.gaps_in(Interval::new(since, self.now));
            since = silences
                .iter()
                .filter(|time| time.length() > long_silence)
                .last()
                .map_or(since, |time| time.end);
        }
        since
    }

    fn held_back(&self, members: &[&Member], devices: &[&Device]) -> Option<&'static str> {
        let (safety, window) = (&self.settings.reclaim.safety, self.last(self.policy.cancel));
        let may_be_its_work = |other: &Watch| {
            other.active.overlaps(window)
                && other.labels.iter().all(|(_, time)| time.intersect(window).is_none())
        };
        let may_be_elsewhere = |device: &&Device| matches!(&device.tie, Tie::Unlabelled(others) if others.iter().any(|other| may_be_its_work(other)));
        if self.policy.action == Action::Notify {
            Some("the site's policy only notifies")
        } else if members.iter().any(|member| !member.can_be_stopped) {
            Some("only labels name it; a cancel needs --slurm or --kubernetes")
        } else if devices.iter().any(|device| device.cadence * FEWEST_SAMPLES > window.length()) {
            Some("its samples are too far apart; scrape more often, or lengthen cancel_minutes")
        } else if !safety.trust_gpu_numbers && devices.iter().any(may_be_elsewhere) {
            Some(
                "no label confirms Slurm's number for its GPU, and others on the node work; install the prolog of \
                 `gputhrift init --slurm-hooks`, or set reclaim.safety.trust_gpu_numbers",
            )
        } else if safety.two_signals
            && devices.iter().any(|device| Self::part(&device.watch.witnessed, window) < 0.5)
        {
            Some("neither power nor memory traffic is reported, and reclaim.safety.two_signals is set")
        } else {
            None
        }
    }
}
