//! A saving with its evidence, in the form that every lever shares.

use std::collections::BTreeSet;
use std::fmt;

use gputhrift_model::cause::Cause;
use gputhrift_model::figure::Figure;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::time::Millis;
use gputhrift_model::words::count;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{FindingText, Lever, Remedy, Wording, Yardstick};

/// One way to save money, with its evidence, formula, assumptions, risk and fix.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    pub lever: Lever,
    /// What the lever saw, such as `dormant` or `always-on`.
    pub pattern: &'static str,
    /// What the finding is about: `namespace/pod`, a Slurm job id, `tenant/workload`, or the GPU when no workload is
    /// named. A finding about many workloads names their controller, tenant or GPU model.
    pub subject: String,
    pub tenant: String,
    pub user: Option<String>,
    /// The name of the Slurm job or of the pods' controller, if all of the finding's runs have the same one.
    pub job_name: Option<String>,
    /// The money saved in a month of 730 hours, after the earlier levers have been applied. It is `monthly_cash` or
    /// `monthly_capacity`, as `kind` says.
    pub monthly_saving: Estimate,
    /// The money saved in a month of 730 hours if no other lever is applied.
    pub monthly_saving_alone: Estimate,
    /// The money that would no longer be paid in a month. It is null if the fix cannot save cash, or has no price.
    pub monthly_cash: Estimate,
    /// The cost of the GPU time that is freed in a month but is still paid for. It is null if there is none.
    pub monthly_capacity: Estimate,
    /// The GPU-hours freed in a month of 730 hours.
    pub monthly_gpu_hours: Estimate,
    /// The GPU-hours in the window that showed the pattern. They are not scaled to a month.
    pub observed_gpu_hours: f64,
    /// The cost of `observed_gpu_hours`, or null if they have no price.
    pub observed_cost: Option<f64>,
    /// It is `cash` if the fix is expected to save any cash. Such a finding may also free capacity.
    pub kind: SavingKind,
    /// Whether the amounts use an indicative list price.
    pub indicative: bool,
    /// Whether the pattern lasts until the end of the data.
    pub ongoing: bool,
    /// Whether the waste has ended and was not repeated by the same user, job name or controller. If so, the monthly
    /// figures count it once, and are not scaled up.
    pub one_off: bool,
    /// Whether the finding also covers work or GPUs that the report's filter leaves out. Its amounts include them.
    pub beyond_filter: bool,
    #[serde(flatten)]
    #[schemars(with = "FindingText")]
    pub wording: Wording,
    #[serde(skip)]
    pub key: FindingKey,
    /// The kind in the key, which depends only on the GPUs' price.
    #[serde(skip)]
    pub price_kind: SavingKind,
    /// Its cash would lower the rent for GPUs, and not the cost of electricity or storage.
    #[serde(skip)]
    pub saves_rent: bool,
    /// The causes of the unallocated time that its fix removes. It is empty for a fix that does something else.
    #[serde(skip)]
    pub removes: &'static [Cause],
    /// The cash if no other lever is applied.
    #[serde(skip)]
    pub cash_alone: Estimate,
    /// The capacity if no other lever is applied.
    #[serde(skip)]
    pub capacity_alone: Estimate,
    /// The pattern in a few words, for people.
    #[serde(skip)]
    pub label: &'static str,
    /// `None` for a finding that only reports a suspicion.
    #[serde(skip)]
    pub action: Option<&'static ActionTemplate>,
    #[serde(skip)]
    pub remedy: Remedy,
    /// The lineages of the workloads whose cost the fix would lower.
    #[serde(skip)]
    pub covers: Vec<String>,
    /// Whether it is about a notebook or another interactive session.
    #[serde(skip)]
    pub is_interactive: bool,
    /// When the pattern was last seen, if runs show it and it ended inside the window.
    #[serde(skip)]
    pub last_seen: Option<Millis>,
}

impl Finding {
    pub fn text(&self) -> FindingText {
        self.wording.write()
    }

    pub fn saving_as(&self, kind: SavingKind) -> Estimate {
        match kind {
            SavingKind::Cash => self.monthly_cash,
            SavingKind::Capacity => self.monthly_capacity,
        }
    }

    /// The larger of the expected cash and capacity, which decides the order of findings.
    pub fn worth(&self) -> Option<f64> {
        self.monthly_cash.expected.into_iter().chain(self.monthly_capacity.expected).reduce(f64::max)
    }

    /// Counts all of `monthly_saving` as the finding's kind.
    pub fn count_as_own_kind(&mut self) {
        let own = (self.monthly_saving, self.monthly_saving_alone);
        match self.kind {
            SavingKind::Cash => (self.monthly_cash, self.cash_alone) = own,
            SavingKind::Capacity => (self.monthly_capacity, self.capacity_alone) = own,
        }
    }

    /// Every amount of money that the finding saves.
    pub fn savings_mut(&mut self) -> [&mut Estimate; 6] {
        [
            &mut self.monthly_saving,
            &mut self.monthly_saving_alone,
            &mut self.monthly_cash,
            &mut self.monthly_capacity,
            &mut self.cash_alone,
            &mut self.capacity_alone,
        ]
    }

    /// The subject, with a Slurm job's name beside its id, such as `llama-sft (job 880785)`.
    pub fn display_name(&self) -> String {
        let is_job_id = self.subject.chars().all(|letter| letter.is_ascii_digit() || "_+".contains(letter));
        match self.job_name.as_ref().filter(|_| is_job_id) {
            Some(name) => format!("{name} (job {})", self.subject),
            None => self.subject.clone(),
        }
    }

    /// Whether there is still something to stop or change. Stored data and prices stay, whichever jobs run.
    pub fn is_live(&self) -> bool {
        self.ongoing || self.last_seen.is_none() && !self.one_off
    }

    /// Whether the data only suggests waste. Such a finding claims no saving and is in no total or checklist.
    pub fn is_a_suspicion(&self) -> bool {
        self.action.is_none()
    }

    /// Whether the finding is about the dormant or stuck hours of one workload.
    pub fn is_about_waste(&self) -> bool {
        self.lever.yardstick() == Some(Yardstick::Waste)
    }
}

/// Identifies a finding from month to month. Stored decisions depend on its text, so that must not change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FindingKey(String);

impl FindingKey {
    pub fn new(lever: Lever, pattern: &str, tenant: &Label, subject: &Label, kind: SavingKind) -> Self {
        Self([lever.name(), pattern, &tenant.without_count(), &subject.without_count(), kind.name()].join("\0"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The subject or the tenant of a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    Name(String),
    /// Such as `84 workloads on H100`. The number changes from month to month, so it is not part of the key.
    Count {
        number: usize,
        noun: &'static str,
        gpu_model: Option<String>,
    },
}

impl Label {
    pub fn counting(number: usize, noun: &'static str) -> Self {
        Self::Count { number, noun, gpu_model: None }
    }

    /// The name of the only tenant, or else the number of tenants.
    pub fn of_tenants(tenants: &BTreeSet<&str>) -> Self {
        match tenants.first() {
            Some(&tenant) if tenants.len() == 1 => tenant.into(),
            _ => Self::counting(tenants.len(), "tenant"),
        }
    }

    fn without_count(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Count { noun, gpu_model: Some(model), .. } => format!("some {noun} on {model}"),
            // The final space is in the keys that released versions stored.
            Self::Count { noun, gpu_model: None, .. } => format!("some {noun} "),
        }
    }
}

impl From<&str> for Label {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

impl From<String> for Label {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => out.write_str(name),
            Self::Count { number, noun, gpu_model: Some(model) } => {
                write!(out, "{} on {model}", count(*number, noun))
            }
            Self::Count { number, noun, gpu_model: None } => out.write_str(&count(*number, noun)),
        }
    }
}

/// A kind of finding. Each lever defines its own as constants.
#[derive(Debug, PartialEq)]
pub struct Pattern {
    /// It appears in JSON and in finding keys, so it must not change.
    pub name: &'static str,
    /// The problem in a few words, for people.
    pub label: &'static str,
    /// `None` for a pattern that only reports a suspicion.
    pub action: Option<ActionTemplate>,
}

/// A line of the checklist. Findings with the same title and owner share one line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ActionTemplate {
    /// An instruction, with `{}` in place of the subject.
    pub title: &'static str,
    /// What a subject is. Several subjects are counted with it, as in `3 workloads`.
    pub noun: &'static str,
    pub owner: ActionOwner,
    pub effort: Level,
    pub risk: Level,
}

/// Who applies a fix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionOwner {
    Tenant,
    Platform,
    Facilities,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Low,
    Medium,
    High,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

/// Whether a lever found something, found nothing to save, or had too little data to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Findings,
    Clear,
    NeedsData,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LeverStatus {
    pub name: Lever,
    pub status: Status,
    /// The missing data that would let the lever check more.
    pub needs: Vec<String>,
    /// What the lever measured, whether or not that led to a finding.
    pub figures: Vec<Figure>,
}
