//! What `reclaim` found and did, what it would have done, and its audit log.

mod backtest;
mod log;
mod page;

use gputhrift_model::settings::{Action, Settings};
use gputhrift_model::time::{MINUTE, Millis};
use gputhrift_model::warning::Warning;
use gputhrift_model::words::duration;
use gputhrift_reclaim::{Assessed, Idle, Member, Mode, Outcome, Reason, Verdict, Who};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::backtest::BacktestReport;
pub use self::log::{LogEntry, ReclaimLog};
pub use self::page::gpus;
use crate::csv_tables::{number, table, text};
use crate::document::SCHEMA_VERSION;
use crate::{Format, json, rfc3339, schema};

/// What `gputhrift reclaim --format json` prints. Times are RFC 3339.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ReclaimReport {
    pub schema_version: u32,
    pub mode: Mode,
    /// Over files, the end of the data.
    pub now: String,
    pub currency: String,
    /// Why nothing is warned or cancelled; null unless the breaker is open.
    pub halted: Option<String>,
    /// How many hold GPUs. The pods of one controller count as one.
    pub workloads: usize,
    /// The dearest first. One that this run stopped is among the `steps`, and spared as `ending`.
    pub candidates: Vec<Candidate>,
    pub spared: Vec<Spared>,
    /// What this run added to the audit log.
    pub steps: Vec<LogEntry>,
    /// How many were due, and wait for the next run.
    pub over_the_cap: usize,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Workload {
    /// `namespace/pod`, or a job id as `scancel` takes it.
    pub subject: String,
    pub cluster: Option<String>,
    pub tenant: String,
    pub user: Option<String>,
    /// A job's.
    pub name: Option<String>,
    /// Slurm's raw job id, or a pod's UID.
    pub id: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Candidate {
    #[serde(flatten)]
    pub workload: Workload,
    /// The controller with whose other pods, or parts, it is warned and stopped.
    pub together_with: Option<String>,
    pub gpus: f64,
    pub cost_per_hour: Option<f64>,
    pub indicative_price: bool,
    pub stuck: bool,
    /// Or earlier: only as much is read as the policies need.
    pub idle_since: String,
    pub idle_minutes: f64,
    pub evidence: Vec<String>,
    /// What `--enforce` does after the warning.
    pub action: Action,
    /// Why that is only `notify`, or why the cancel must wait.
    pub held_back: Option<String>,
    /// When a warning was delivered.
    pub warned: Option<String>,
    /// The earliest cancel that this warning allows.
    pub deadline: Option<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Spared {
    #[serde(flatten)]
    pub workload: Workload,
    pub reason: Reason,
    pub detail: String,
    pub gpus: f64,
}

fn known(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl From<&Who> for Workload {
    fn from(who: &Who) -> Self {
        Self {
            subject: who.subject.clone(),
            cluster: known(&who.cluster),
            tenant: who.tenant.clone(),
            user: known(&who.owner.user),
            name: known(&who.name),
            id: known(&who.id),
        }
    }
}

impl Candidate {
    fn new(member: &Member, one: &Assessed, idle: &Idle, now: Millis, settings: &Settings) -> Self {
        let at = |at: Millis| rfc3339(at, &settings.timezone);
        let deadline = one.case.deadline(idle, &one.policy).filter(|_| idle.held_back.is_none());
        let waits = (!idle.is_proven && deadline.is_some_and(|deadline| deadline <= now))
            .then_some("some of its samples are missing or repeats, the cancel waits");
        Self {
            workload: (&member.who).into(),
            together_with: known(&member.who.controller).filter(|_| one.subject.members.len() > 1),
            gpus: member.gpus(),
            cost_per_hour: member.hourly(),
            indicative_price: member.has_indicative_price(),
            stuck: idle.is_stuck,
            idle_since: at(idle.since),
            idle_minutes: (now - idle.since) as f64 / MINUTE as f64,
            evidence: member.evidence(),
            action: match idle.held_back {
                Some(_) => Action::Notify,
                None if member.who.is_slurm() => one.policy.action,
                None => Action::Cancel,
            },
            held_back: idle.held_back.or(waits).map(str::to_owned),
            warned: one.case.warned().map(at),
            deadline: deadline.map(at),
        }
    }
}

impl ReclaimReport {
    pub fn new(outcome: Outcome, mode: Mode, settings: &Settings) -> Self {
        let (now, mut candidates, mut spared) = (outcome.now, Vec::new(), Vec::new());
        for (one, member) in outcome
            .assessed
            .iter()
            .flat_map(|one| one.subject.members.iter().map(move |member| (one, member)))
        {
            let mut spare = |reason, detail| {
                spared.push(Spared { workload: (&member.who).into(), reason, detail, gpus: member.gpus() })
            };
            match &one.verdict {
                Verdict::Works => {}
                Verdict::Candidate(idle) => candidates.push(Candidate::new(member, one, idle, now, settings)),
                Verdict::Spared(reason, detail) => spare(*reason, detail.clone()),
                Verdict::Noticed(reason, idle) => {
                    let (state, key) = if *reason == Reason::Stuck {
                        ("stuck", "cancel_stuck")
                    } else {
                        ("still", "cancel_serving")
                    };
                    spare(
                        *reason,
                        format!(
                            "{state} for {}; its owner gets a notice, and `{key}` would stop it",
                            duration(now - idle.since)
                        ),
                    )
                }
            }
        }
        let size = |one: &Candidate| [one.cost_per_hour.unwrap_or(0.0), one.gpus, one.idle_minutes];
        candidates.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));
        spared.sort_by_key(|one| one.reason);
        Self {
            schema_version: SCHEMA_VERSION,
            mode,
            now: rfc3339(now, &settings.timezone),
            currency: settings.currency.clone(),
            halted: outcome.halt.map(|halt| halt.reason),
            workloads: outcome.held,
            candidates,
            spared,
            steps: outcome.entries.iter().map(|entry| LogEntry::new(entry, &settings.timezone)).collect(),
            over_the_cap: outcome.over_the_cap,
            warnings: outcome.warnings,
        }
    }

    /// CSV has a row for each candidate, and then for each that is spared.
    pub fn render(&self, format: Format) -> String {
        let row = |workload: &Workload, gpus: f64, rest: [String; 5]| {
            let names =
                [&workload.subject, &workload.tenant, workload.user.as_deref().unwrap_or_default()].map(text);
            [&names[..], &[number(Some(gpus), 4)], &rest].concat()
        };
        let candidates = self.candidates.iter().map(|one| {
            let (held_back, deadline) =
                (one.held_back.clone().unwrap_or_default(), one.deadline.clone().unwrap_or_default());
            row(
                &one.workload,
                one.gpus,
                [
                    "candidate".to_owned(),
                    held_back,
                    number(one.cost_per_hour, 4),
                    one.idle_since.clone(),
                    deadline,
                ],
            )
        });
        let spared = self.spared.iter().map(|one| {
            row(
                &one.workload,
                one.gpus,
                [name_of(one.reason), text(&one.detail), String::new(), String::new(), String::new()],
            )
        });
        match format {
            Format::Json => json(self),
            Format::Csv(_) => table(
                [
                    "subject",
                    "tenant",
                    "user",
                    "gpus",
                    "verdict",
                    "detail",
                    "cost_per_hour",
                    "idle_since",
                    "deadline",
                ],
                candidates.chain(spared),
            ),
            _ => self.page().render(format),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }
}

/// As JSON spells it.
pub fn name_of(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}
