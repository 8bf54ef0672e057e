//! When idle workloads are warned and stopped.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::civil::{Time, Weekday};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::values;
use crate::signal::FULL;
use crate::time::{DAY, MINUTE, Millis};

/// What follows a warning, gentlest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Not even a warning.
    Ignore,
    Notify,
    /// A Slurm job goes back into the queue, and waits there until it is released.
    Hold,
    Requeue,
    Cancel,
}

/// Such as `USR1`.
type SignalName = &'static str;

/// The site and each of its rules take the same keys, and serde cannot both flatten them and refuse unknown ones.
macro_rules! with_terms {
    ($(#[$meta:meta])* $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($own)*
            /// The start-up in which nothing is warned.
            #[serde(rename = "grace_minutes", deserialize_with = "values::optional_minutes")]
            grace: Option<Millis>,
            /// The stillness before a warning.
            #[serde(rename = "warn_minutes", deserialize_with = "values::some_minutes")]
            warn: Option<Millis>,
            /// The stillness before a cancel.
            #[serde(rename = "cancel_minutes", deserialize_with = "values::some_minutes")]
            cancel: Option<Millis>,
            /// The least time from a delivered warning to the cancel.
            #[serde(rename = "notice_minutes", deserialize_with = "values::some_minutes")]
            notice: Option<Millis>,
            /// The longest that one answer of the owner's keeps it.
            #[serde(rename = "keep_hours", deserialize_with = "values::some_hours")]
            keep: Option<Millis>,
            /// What follows a warning. For pods, `cancel`, `requeue` and `hold` are one.
            action: Option<Action>,
            /// Whether stuck workloads are stopped too.
            cancel_stuck: Option<bool>,
            /// Whether serving is stopped too.
            cancel_serving: Option<bool>,
            /// What a Slurm job gets first, such as `USR1`, to write a checkpoint.
            #[serde(deserialize_with = "signal")]
            signal: Option<SignalName>,
            /// The time that it has for that.
            #[serde(rename = "signal_minutes", deserialize_with = "values::some_minutes")]
            signal_wait: Option<Millis>,
        }

        impl $name {
            /// `policy`, with the values that are given here in place of its own.
            pub fn over(&self, policy: Policy) -> Policy {
                Policy {
                    grace: self.grace.unwrap_or(policy.grace),
                    warn: self.warn.unwrap_or(policy.warn),
                    cancel: self.cancel.unwrap_or(policy.cancel),
                    notice: self.notice.unwrap_or(policy.notice),
                    keep: self.keep.unwrap_or(policy.keep),
                    action: self.action.unwrap_or(policy.action),
                    cancel_stuck: self.cancel_stuck.unwrap_or(policy.cancel_stuck),
                    cancel_serving: self.cancel_serving.unwrap_or(policy.cancel_serving),
                    signal: self.signal.map_or(policy.signal, |name| (name != "none").then_some(name)),
                    signal_wait: self.signal_wait.unwrap_or(policy.signal_wait),
                }
            }
        }
    };
}

with_terms!(ReclaimSettings {
    /// It also takes the keys of `[reclaim]`, from `grace_minutes` on. Of the rules that match, the first to give a value decides it.
    pub policy: Vec<PolicyRule>,
    /// What keeps a fault from cancelling work.
    pub safety: Safety,
    /// A folder whose files replace the built-in texts of notices.
    pub templates: Option<PathBuf>,
    /// Whom owners should ask, for the last line of a notice.
    pub contact: Option<String>,
});

with_terms!(
    /// One `[[reclaim.policy]]` table. Of those that match, the first to give a value decides it.
    PolicyRule {
        /// A condition, with `*` and `?` as wildcards.
        pub cluster: Option<String>,
        /// A condition.
        pub tenant: Option<String>,
        /// A condition.
        pub user: Option<String>,
        /// A condition.
        pub partition: Option<String>,
        /// A condition.
        pub qos: Option<String>,
        /// A condition.
        pub namespace: Option<String>,
        /// Conditions on the workload's labels.
        pub labels: BTreeMap<String, String>,
        /// Such as `08:00-18:00`, in `timezone`. It may pass midnight.
        #[serde(deserialize_with = "hours")]
        #[schemars(with = "Option<String>")]
        pub hours: Option<(Time, Time)>,
        /// Such as `mon`.
        #[serde(deserialize_with = "days")]
        #[schemars(with = "Option<Vec<String>>")]
        pub days: Option<Vec<Weekday>>,
    }
);

/// What holds for one workload at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub grace: Millis,
    /// The stillness before a warning.
    pub warn: Millis,
    /// The stillness before a cancel.
    pub cancel: Millis,
    /// The least time from a delivered warning to the cancel.
    pub notice: Millis,
    /// The longest that one answer of the owner's keeps it.
    pub keep: Millis,
    pub action: Action,
    pub cancel_stuck: bool,
    pub cancel_serving: bool,
    pub signal: Option<SignalName>,
    pub signal_wait: Millis,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            grace: 60 * MINUTE,
            warn: 15 * MINUTE,
            cancel: 30 * MINUTE,
            notice: 15 * MINUTE,
            keep: DAY,
            action: Action::Cancel,
            cancel_stuck: false,
            cancel_serving: false,
            signal: None,
            signal_wait: 5 * MINUTE,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Safety {
    /// In one run, the dearest first. A controller or a signal counts as one.
    pub max_cancels: u32,
    /// The part of a still time that must be measured.
    #[serde(deserialize_with = "values::ratio")]
    pub measured: i32,
    /// Growth by this part of a device's memory is loading.
    #[serde(deserialize_with = "values::ratio")]
    pub memory_growth: i32,
    /// Reclaim halts when the newest telemetry is older.
    #[serde(rename = "stale_minutes", deserialize_with = "values::minutes")]
    pub stale: Millis,
    /// It also halts when this part of the working workloads falls still together.
    #[serde(deserialize_with = "values::fraction")]
    pub breaker_share: f64,
    /// They must be at least so many.
    pub breaker_workloads: std::num::NonZeroUsize,
    /// Between two notices about one stuck or serving workload.
    #[serde(rename = "repeat_hours", deserialize_with = "values::hours")]
    pub repeat: Millis,
    /// A cancel needs power or memory traffic beside the activity.
    pub two_signals: bool,
    /// Slurm's device numbers are the exporter's indices.
    pub trust_gpu_numbers: bool,
}

impl Default for Safety {
    fn default() -> Self {
        Self {
            max_cancels: 10,
            measured: FULL / 10 * 9,
            memory_growth: FULL / 100,
            stale: 5 * MINUTE,
            breaker_share: 0.3,
            breaker_workloads: const { std::num::NonZeroUsize::new(4).expect("it is not zero") },
            repeat: DAY,
            two_signals: false,
            trust_gpu_numbers: false,
        }
    }
}

impl ReclaimSettings {
    /// The site's, then each rule's over it.
    pub fn all_policies(&self) -> impl Iterator<Item = Policy> {
        let usual = self.over(Policy::default());
        [usual].into_iter().chain(self.policy.iter().map(move |rule| rule.over(usual)))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.safety.measured < FULL / 2 {
            return Err(
                "reclaim.safety.measured must be at least 0.5: missing data is not idleness".to_owned()
            );
        }
        Ok(())
    }
}

fn signal<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SignalName>, D::Error> {
    const SIGNALS: [&str; 8] = ["USR1", "USR2", "TERM", "INT", "HUP", "QUIT", "ALRM", "none"];
    let text = String::deserialize(input)?;
    let known = SIGNALS.into_iter().find(|name| name.eq_ignore_ascii_case(text.trim_start_matches("SIG")));
    known.map(Some).ok_or_else(|| D::Error::unknown_variant(&text, &SIGNALS))
}

fn hours<'de, D: Deserializer<'de>>(input: D) -> Result<Option<(Time, Time)>, D::Error> {
    let text = String::deserialize(input)?;
    let time = |text: &str| Time::strptime("%H:%M", text.trim().replace("24:00", "00:00")).ok();
    let times = text.split_once(['-', '–']).and_then(|(from, to)| time(from).zip(time(to)));
    times.filter(|(from, to)| from != to).map(Some).ok_or_else(|| {
        D::Error::custom(format!("`{text}` is not a part of a day; write it like 08:00-18:00 or 22:00-06:00"))
    })
}

fn weekday<E: Error>(text: &str) -> Result<Weekday, E> {
    const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let is_it = |name: &&str| text.len() >= 3 && name.starts_with(&text.to_lowercase());
    let known = DAYS.into_iter().zip(Weekday::Monday.cycle_forward()).find(|(name, _)| is_it(name));
    known.map(|(_, day)| day).ok_or_else(|| E::unknown_variant(text, &DAYS))
}

pub(super) fn day<'de, D: Deserializer<'de>>(input: D) -> Result<Weekday, D::Error> {
    weekday(&String::deserialize(input)?)
}

fn days<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Weekday>>, D::Error> {
    Vec::<String>::deserialize(input)?.iter().map(|text| weekday(text)).collect::<Result<_, _>>().map(Some)
}
