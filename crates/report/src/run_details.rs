//! What the scheduler says about one run, and what the run cost.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Tally, View};
use gputhrift_ledger::HoldingId;
use gputhrift_model::roster::Outcome;
use gputhrift_model::time::{Interval, Millis, SECOND};
use gputhrift_model::words::duration;
use schemars::JsonSchema;
use serde::Serialize;

use crate::history::useful_share;
use crate::totals::{rfc3339, totals};

/// One run of a job or pod. A value is null when no source gives it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RunDetails {
    pub subject: String,
    /// The name of a Slurm job.
    pub name: Option<String>,
    pub cluster: Option<String>,
    pub tenant: String,
    pub user: Option<String>,
    pub partition: Option<String>,
    pub outcome: Outcome,
    /// As a shell gives it. It is null for zero.
    pub exit_code: Option<u32>,
    /// When the scheduler started it, or else when it was first seen. It may be before the window.
    pub started: String,
    /// From its start to its end, or to the end of the data.
    pub run_seconds: f64,
    pub time_limit_seconds: Option<f64>,
    /// From when it became eligible, or else from its submission, to its start.
    pub wait_seconds: Option<f64>,
    /// The scheduler's reason for the wait, unless the run only waited for its turn.
    pub wait_reason: Option<String>,
    pub devices: usize,
    pub nodes: Vec<String>,
    /// The GPU-hours that it held inside the window.
    pub gpu_hours: f64,
    /// The useful part of its measured GPU-hours, from 0 to 1.
    pub useful_share: Option<f64>,
    pub cost: Option<f64>,
    /// Whether the cost uses an indicative list price.
    pub indicative: bool,
    #[serde(skip)]
    pub time: Interval,
}

fn known(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn seconds(length: Millis) -> f64 {
    length as f64 / SECOND as f64
}

fn in_words(seconds: f64) -> String {
    duration((seconds * SECOND as f64) as Millis)
}

impl RunDetails {
    /// The runs that these holdings belong to, newest first.
    pub fn of(view: &View, holdings: impl Iterator<Item = HoldingId>) -> Vec<Self> {
        let mut by_run: BTreeMap<usize, Vec<HoldingId>> = BTreeMap::new();
        for id in holdings {
            by_run.entry(view.ledger.holding(id).allocation).or_default().push(id);
        }
        let mut runs: Vec<Self> = by_run.into_iter().map(|(run, own)| Self::new(view, run, &own)).collect();
        runs.sort_by(|a, b| (b.time.start, &b.subject, &b.cluster).cmp(&(a.time.start, &a.subject, &a.cluster)));
        runs
    }

    fn new(view: &View, run: usize, holdings: &[HoldingId]) -> Self {
        let run = &view.ledger.allocations[run];
        let record = run.scheduler.as_deref();
        let mut tally = Tally::default();
        for &id in holdings {
            view.add_holding(id, &mut tally);
        }
        let totals = totals(&tally);
        let nodes: BTreeSet<String> = holdings.iter().map(|id| view.ledger.cards[id.card].card.node_name()).collect();
        // How far beyond the window a ledger follows a run depends on its source.
        let window = view.ledger.window.unwrap_or_default();
        let time = Interval::new(run.started.unwrap_or(run.held.start.max(window.start)), run.held.end.min(window.end));
        Self {
            subject: run.subject.clone(),
            name: record
                .and_then(|record| known(&record.name))
                .filter(|_| run.owner.kind.properties().is_labeled_by_id),
            cluster: known(&run.cluster),
            tenant: run.tenant.clone(),
            user: known(&run.owner.user),
            partition: record.and_then(|record| known(&record.partition)),
            outcome: run.outcome,
            exit_code: record.and_then(|record| record.exit.code),
            started: rfc3339(time.start, view.zone),
            run_seconds: seconds(time.length()),
            time_limit_seconds: record.and_then(|record| record.time_limit).map(seconds),
            wait_seconds: run.wait().map(|wait| seconds(wait.length())),
            wait_reason: run.wait_reason().and(record).and_then(|record| known(&record.wait_reason)),
            devices: holdings.len(),
            nodes: nodes.into_iter().collect(),
            gpu_hours: totals.gpu_hours.allocated,
            useful_share: useful_share(&totals),
            cost: totals.cost,
            indicative: totals.indicative_gpu_hours > 0.0,
            time,
        }
    }

    /// Such as `failed, with exit code 1`.
    pub fn outcome_in_words(&self) -> String {
        let outcome = match self.outcome {
            Outcome::OutOfMemory => "out of memory",
            Outcome::Timeout => "reached its time limit",
            Outcome::NodeFailure => "node failure",
            other => other.name(),
        };
        match self.failure_code() {
            Some(code) => format!("{outcome}, with exit code {code}"),
            None => outcome.to_owned(),
        }
    }

    pub fn failure_code(&self) -> Option<u32> {
        self.exit_code.filter(|_| self.outcome == Outcome::Failed)
    }

    pub fn wait_length(&self) -> Option<String> {
        self.wait_seconds.map(in_words)
    }

    pub fn wait_in_words(&self) -> String {
        let wait = self.wait_length().unwrap_or("not recorded".to_owned());
        self.wait_reason.as_ref().map_or(wait.clone(), |reason| format!("{wait} ({reason})"))
    }

    /// Such as `2 h, with a limit of 4 h`.
    pub fn length_in_words(&self) -> String {
        let limit = self.time_limit_seconds.map(|limit| format!(", with a limit of {}", in_words(limit)));
        format!("{}{}", in_words(self.run_seconds), limit.unwrap_or_default())
    }
}
