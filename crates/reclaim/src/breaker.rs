//! When the data, and not the workloads, is likely to be at fault.

use std::collections::BTreeSet;

use gputhrift_model::settings::{Policy, Settings};
use gputhrift_model::time::{Interval, MINUTE, Millis};
use gputhrift_model::words::{duration, moment};
use serde::{Deserialize, Serialize};

use crate::subject::Subject;
use crate::world::Sight;

/// What stops within this time stops together.
pub const AT_ONCE: Millis = 10 * MINUTE;
const CLOCK_TOLERANCE: Millis = 2 * MINUTE;
/// A halt ends by itself when no more than this part of those that caused it are still idle.
const RECOVERED: f64 = 0.1;

/// The store keeps it by the names of its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Breaker {
    pub last_round: Option<Millis>,
    pub halt: Option<Halt>,
    /// The keys of the subjects that fell still together.
    fallen: BTreeSet<String>,
    fell_at: Millis,
    /// What fell still before this has been looked into.
    cleared: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub since: Millis,
    pub reason: String,
    /// Much of the fleet fell still, which is not its owners' doing.
    pub is_fleet_wide: bool,
}

impl Breaker {
    /// The operator has looked, and reclaim may go on.
    pub(crate) fn reset(&mut self, now: Millis) {
        *self = Self { cleared: now, ..Self::default() };
    }

    pub(crate) fn check(&mut self, sight: &Sight, settings: &Settings) {
        let (now, zone) = (sight.now, &settings.timezone);
        let silence = sight.measured_until.map(|until| now - until);
        let doubt = match (self.last_round, silence) {
            _ if sight.clock_lead.abs() > CLOCK_TOLERANCE => Some(format!(
                "this machine's clock and the metrics server's are {} apart",
                duration(sight.clock_lead.abs())
            )),
            (Some(last), _) if last > now + CLOCK_TOLERANCE => Some(format!(
                "the clock has gone back, since the last run was at {}; if this one is right, run `gputhrift reclaim --resume`",
                moment(last, zone)
            )),
            (_, None) => Some("there is no recent telemetry".to_owned()),
            (_, Some(silence)) if silence > settings.reclaim.safety.stale => {
                Some(format!("the telemetry is {} old", duration(silence)))
            }
            _ => None,
        };
        if doubt.is_none() {
            self.last_round = Some(now);
            self.follow_the_fleet(sight, settings);
        }
        let fall = (!self.fallen.is_empty()).then(|| {
            format!(
                "{} workloads fell still together at about {}, as in an outage or a fault of the telemetry. Reclaim goes on \
                 when they work again, or after `gputhrift reclaim --resume`",
                self.fallen.len(),
                moment(self.fell_at, zone)
            )
        });
        let (since, is_fleet_wide) = (self.halt.as_ref().map_or(now, |halt| halt.since), fall.is_some());
        self.halt = fall.or(doubt).map(|reason| Halt { since, reason, is_fleet_wide });
    }

    fn follow_the_fleet(&mut self, sight: &Sight, settings: &Settings) {
        let (safety, warn) = (&settings.reclaim.safety, settings.reclaim.over(Policy::default()).warn);
        let worked_until: Vec<(Option<Millis>, &Subject)> =
            sight.subjects.iter().map(|subject| (last_work(subject, sight.now), subject)).collect();
        if !self.fallen.is_empty() {
            let still = worked_until.iter().filter(|(until, subject)| {
                until.is_none_or(|until| until <= self.fell_at + AT_ONCE)
                    && self.fallen.contains(&subject.key())
            });
            if still.count() as f64 > RECOVERED * self.fallen.len() as f64 {
                return;
            }
            (self.fallen, self.cleared) = (BTreeSet::new(), self.fell_at + AT_ONCE);
        }
        let mut ends: Vec<(Millis, &Subject)> = worked_until
            .into_iter()
            .filter_map(|(until, subject)| {
                Some((until.filter(|&until| until > self.cleared && was_at_work(subject, until))?, subject))
            })
            .collect();
        ends.sort_by_key(|&(until, _)| until);
        let long_still = ends.partition_point(|&(until, _)| until + warn.min(AT_ONCE) <= sight.now);
        for (first, &(from, _)) in ends[..long_still].iter().enumerate() {
            let together =
                &ends[first..ends[..long_still].partition_point(|&(until, _)| until <= from + AT_ONCE)];
            let at_work = || {
                ends[first..]
                    .iter()
                    .filter(|(_, subject)| subject.members.iter().any(|member| member.held.start <= from))
                    .count()
            };
            // An array's tasks do the same at the same time.
            let apart: BTreeSet<_> = together.iter().map(|(_, subject)| subject.family()).collect();
            if apart.len() >= safety.breaker_workloads.get()
                && together.len() as f64 >= safety.breaker_share * at_work() as f64
            {
                (self.fallen, self.fell_at) =
                    (together.iter().map(|(_, subject)| subject.key()).collect(), from);
                return;
            }
        }
    }
}

/// A job that hangs with the rest has stopped working too.
fn last_work(subject: &Subject, now: Millis) -> Option<Millis> {
    let devices = subject.members.iter().flat_map(|member| &member.devices);
    devices
        .filter_map(|device| device.watch.active.backwards(Interval::new(device.held.start, now)).next())
        .map(|time| time.end)
        .max()
}

/// Sparse work pauses all the time, and often together with other such work.
fn was_at_work(subject: &Subject, until: Millis) -> bool {
    subject.members.iter().flat_map(|member| &member.devices).any(|device| {
        let before = Interval::new(device.held.start.max(until - 3 * AT_ONCE), until);
        4 * device.watch.active.within(before).map(Interval::length).sum::<Millis>() >= before.length().max(1)
    })
}
