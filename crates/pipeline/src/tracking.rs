//! What became of a finding, and what it was measured to save once it was done.

use std::collections::BTreeSet;

use gputhrift_ledger::{State, View};
use gputhrift_levers::{lineage, traits};
use gputhrift_model::finding::{Finding, HOURS_PER_MONTH, Lever, SavingKind};
use gputhrift_model::settings::Settings;
use gputhrift_model::time::{self, DAY, Interval, Millis};
use gputhrift_store::Store;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::signing::sha256;

/// Less says nothing of a month.
pub const SHORTEST: Millis = DAY;
const LONGEST_TEXT: usize = 500;
const CHANGES_KEPT: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Open,
    Accepted,
    Dismissed,
    Done,
}

/// The store keeps this by the names of its fields, and it outlives its finding.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracked {
    pub id: String,
    pub lever: String,
    pub pattern: String,
    pub subject: String,
    pub tenant: String,
    pub kind: String,
    pub stage: Stage,
    pub assignee: String,
    pub reason: String,
    pub changes: Vec<Change>,
    pub done: Option<Done>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub at: Millis,
    pub by: String,
    pub what: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub at: Millis,
    /// Low, expected and high, for this fix alone, from the time before it.
    pub predicted: [Option<f64>; 3],
    pub indicative: bool,
    covers: BTreeSet<String>,
    /// `None` where the saving is not in the GPUs' cost, as for storage.
    pub before: Option<Spending>,
}

/// For a month of 730 hours.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spending {
    /// Of the workloads concerned; for the idle lever, of their dormant and stuck hours. Null if some had no price.
    pub cost: Option<f64>,
    pub useful_gpu_hours: f64,
    /// How much time it is scaled from.
    pub hours: f64,
}

/// A field that is `None` stays as it is.
#[derive(Default)]
pub struct Decision {
    pub stage: Option<Stage>,
    pub assignee: Option<String>,
    pub reason: Option<String>,
    pub done: Option<Done>,
}

/// The same in every month in which the same thing is found.
pub fn id_of(finding: &Finding) -> String {
    let parts =
        [finding.lever.name(), finding.pattern, &finding.tenant, &finding.subject, finding.kind.name()];
    sha256(&parts.join("\0"))[..16].to_owned()
}

pub fn all(store: &mut Store) -> Result<Vec<Tracked>, Error> {
    Ok(store.records("finding ")?)
}

impl Tracked {
    pub fn new(finding: &Finding) -> Self {
        Self {
            id: id_of(finding),
            lever: finding.lever.name().to_owned(),
            pattern: finding.pattern.to_owned(),
            subject: finding.subject.clone(),
            tenant: finding.tenant.clone(),
            kind: finding.kind.name().to_owned(),
            ..Self::default()
        }
    }

    /// What is stored stands in for this, if there is any.
    pub fn decide(self, decision: Decision, by: &str, now: Millis, store: &mut Store) -> Result<Self, Error> {
        let [assignee, reason] =
            [decision.assignee, decision.reason].map(|text| text.map(|text| text.trim().to_owned()));
        if [&assignee, &reason].into_iter().flatten().any(|text| text.chars().count() > LONGEST_TEXT) {
            return Err(Error::BadInput(format!("a name or a reason may have {LONGEST_TEXT} characters")));
        }
        store.change_record(&format!("finding {}", self.id), |stored: &mut Option<Self>| {
            let before = stored.clone().unwrap_or(self);
            let stage = decision.stage.unwrap_or(before.stage);
            let mut after = Self {
                stage,
                assignee: assignee.unwrap_or(before.assignee.clone()),
                reason: reason.unwrap_or(before.reason.clone()),
                done: decision.done.or(before.done.clone()).filter(|_| stage == Stage::Done),
                ..before.clone()
            };
            if stage == Stage::Dismissed && after.reason.is_empty() {
                return Err(Error::BadInput("a finding is dismissed with a reason".to_owned()));
            }
            let changes = [
                (stage != before.stage)
                    .then(|| format!("marked it {}", gputhrift_report::reclaim::name_of(stage))),
                (after.assignee != before.assignee).then(|| {
                    format!(
                        "assigned it to {}",
                        Some(after.assignee.as_str()).filter(|name| !name.is_empty()).unwrap_or("nobody")
                    )
                }),
                (after.reason != before.reason && !after.reason.is_empty())
                    .then(|| format!("noted: {}", after.reason)),
            ];
            after.changes.extend(changes.into_iter().flatten().map(|what| Change {
                at: now,
                by: by.to_owned(),
                what,
            }));
            after.changes.drain(..after.changes.len().saturating_sub(CHANGES_KEPT));
            Ok(stored.insert(after).clone())
        })?
    }

    /// In the part of the view's window that follows the fix, once that is long enough.
    pub fn spending_since(&self, view: &View, settings: &Settings) -> Option<Spending> {
        let (done, window) = (self.done.as_ref().filter(|done| done.before.is_some())?, view.ledger.window?);
        let time =
            Interval::new(time::floor(done.at + time::HOUR - 1, time::HOUR).max(window.start), window.end);
        spending(view, settings, &done.covers, self.lever == Lever::Idle.name(), time)
    }
}

impl Done {
    /// The view is of the time before the fix, and the finding is one of its own.
    pub fn new(finding: &Finding, view: &View, settings: &Settings, at: Millis) -> Self {
        let (covers, alone): (BTreeSet<String>, _) =
            (finding.covers.iter().cloned().collect(), finding.monthly_saving_alone);
        let window = view.ledger.window.filter(|_| !covers.is_empty());
        Self {
            at,
            predicted: [alone.low, alone.expected, alone.high],
            indicative: finding.indicative,
            before: window
                .and_then(|window| spending(view, settings, &covers, finding.lever == Lever::Idle, window)),
            covers,
        }
    }
}

/// Missing telemetry must not pass for a saving, so this is scaled by the time that was measured.
fn spending(
    view: &View,
    settings: &Settings,
    covers: &BTreeSet<String>,
    only_waste: bool,
    time: Interval,
) -> Option<Spending> {
    let (ledger, measured) = (view.ledger, || view.ledger.measured.within(time));
    let length =
        Some(measured().map(Interval::length).sum::<Millis>()).filter(|&length| length >= SHORTEST)?;
    let (mut amount, mut useful) = (gputhrift_ledger::Amount::default(), 0.0);
    let own = ledger.allocations.iter().filter(|one| {
        covers.iter().any(|name| name.starts_with(&one.tenant))
            && covers.contains(&lineage(one, &traits(settings, one)))
    });
    for &id in own.flat_map(|allocation| &allocation.holdings) {
        let holding = ledger.holding(id);
        let counted = holding
            .spans
            .iter()
            .filter(|span| !only_waste || matches!(span.state, State::Dormant | State::Stuck));
        for part in counted
            .filter_map(|span| span.interval.intersect(time))
            .flat_map(|part| ledger.measured.within(part))
        {
            amount += [SavingKind::Cash, SavingKind::Capacity]
                .map(|kind| view.worth(id, part, kind))
                .into_iter()
                .sum();
        }
        let rows = holding.hours.iter().filter(|row| time.contains(row.slot));
        useful += rows.map(|row| row.share.over(row.useful as i64).per_million().hours()).sum::<f64>();
    }
    let (hours, is_priced) = (time::hours(length), amount.unpriced.hours() == 0.0);
    let monthly = |seen: f64| seen * HOURS_PER_MONTH / hours;
    Some(Spending {
        cost: is_priced.then(|| monthly(amount.money.amount())),
        useful_gpu_hours: monthly(useful),
        hours,
    })
}
