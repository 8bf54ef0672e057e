//! What one lever finds, before it is combined with the other levers.

use std::collections::BTreeSet;

use gputhrift_ledger::Allocation;
use gputhrift_model::cause::Cause;
use gputhrift_model::figure::Figure;
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::time::HOUR;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, quantity, some_of};
use gputhrift_replay::fleet::Cut;

use crate::workload_settings;
use crate::{
    Finding, FindingKey, FindingText, Label, Lever, LeverContext, Occurrence, Pattern, Remedy, Status, Wording,
    Workload,
};

/// A change that saves less than this part of a workload's cost is not worth its owner's time.
pub const MIN_SAVED_SHARE: f64 = 0.01;

/// The result of one lever.
#[derive(Default)]
pub struct Analysis {
    pub proposals: Vec<Proposal>,
    /// What the proposals become. A claim takes less room, so a lever with one for each job makes them itself.
    pub claims: Vec<SavingClaim>,
    /// Missing data. Each entry completes the sentence "The lever needs …".
    pub needs: Vec<String>,
    pub figures: Vec<Figure>,
    /// The lever had the data to check something, or there was nothing to check.
    pub had_enough_data: bool,
    /// The monthly cost of what the lever priced besides GPUs, such as storage.
    pub monthly_bill: f64,
}

impl Analysis {
    pub fn with_enough_data() -> Self {
        Self { had_enough_data: true, ..Self::default() }
    }

    pub fn needing(need: impl Into<String>) -> Self {
        Self { needs: vec![need.into()], ..Self::default() }
    }

    /// Records that these workloads lack some data, unless there are none.
    pub fn need_for(&mut self, what: &str, workloads: &[&str]) {
        let mut names = workloads.to_vec();
        names.sort();
        names.dedup();
        if !names.is_empty() {
            self.needs.push(format!("{what}, for {} ({})", count(names.len(), "workload"), some_of(&names)));
        }
    }

    pub fn status(&self) -> Status {
        if !self.proposals.is_empty() || !self.claims.is_empty() {
            Status::Findings
        } else if self.had_enough_data {
            Status::Clear
        } else {
            Status::NeedsData
        }
    }
}

/// The part of the bill that a saving comes out of.
#[derive(Clone, Copy, PartialEq)]
pub enum SavingSource {
    /// Dormant and stuck hours. No other source includes them.
    Waste,
    /// The other hours of the workloads.
    Hours,
    /// The workloads' energy bill, which falls by this part.
    Energy { saved_share: f64 },
    /// The workloads' energy bill, in return for a fixed cost a month.
    Cooling { monthly_cost: f64 },
    /// Storage, logs, or GPUs that nobody holds.
    Elsewhere,
    /// Nodes or commitments that the unchanged work does not need.
    Nodes,
}

/// What a fix does to the recorded work. The replay decides from this how much of the saving is cash.
pub enum WorkChange {
    /// The saving does not depend on which nodes run, and has the proposal's own kind.
    None,
    /// These times are no longer held, in the low, the expected and the high estimate.
    Release([Vec<Cut>; 3]),
    /// Every run of the workloads ends earlier.
    ShorterRuns,
    /// Fewer runs of the workloads exist at once.
    FewerReplicas,
    /// As `FewerReplicas`, but the runs go on, on the GPUs of the others.
    SharedGpus,
    /// The work leaves its nodes, and pays a lower price elsewhere or at another time.
    Relocate,
    /// The money is the `cash` of these nodes of [`LeverContext::fleet`], or a part of it.
    RemoveNodes(Vec<usize>),
}

/// What was observed in the window, unscaled.
#[derive(Default)]
pub struct Usage {
    /// Set if there is exactly one user.
    pub user: Option<String>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub is_indicative: bool,
    pub is_ongoing: bool,
}

impl Usage {
    pub fn scale(&mut self, part: f64) {
        self.gpu_hours *= part;
        self.cost = self.cost.map(|cost| cost * part);
    }

    /// Such as `40 GPU-hours, which cost 80.00 USD`.
    pub fn describe(&self, context: &LeverContext) -> String {
        let cost = self.cost.map(|cost| format!(", which cost {}", context.money(cost)));
        format!("{} GPU-hours{}", quantity(self.gpu_hours), cost.unwrap_or_default())
    }

    pub fn of(context: &LeverContext, workloads: &[usize]) -> Self {
        let runs = || context.select(workloads).flat_map(|workload| &workload.runs);
        let users: BTreeSet<&String> = runs().map(|run| &run.allocation.owner.user).collect();
        let used = context.used(workloads);
        Self {
            user: users.first().filter(|user| users.len() == 1 && !user.is_empty()).map(|&user| user.clone()),
            gpu_hours: used.hours(),
            cost: used.cost().filter(|_| !used.is_empty()),
            is_indicative: used.indicative > GpuTime::ZERO,
            is_ongoing: runs().any(|run| !run.allocation.has_ended && context.is_at_the_end(run.time.end, HOUR / 4)),
        }
    }
}

/// Start from [`Proposal::about`], [`Proposal::freeing`] or [`Proposal::cheapening`], and add the text.
pub struct Proposal {
    pub pattern: &'static Pattern,
    pub subject: Label,
    pub tenant: Label,
    /// A title with the details of this finding, if the pattern's own title is too general.
    pub title: Option<String>,
    /// Indices into [`LeverContext::workloads`].
    pub workloads: Vec<usize>,
    /// Those of `workloads` that mostly fail. The levers that run later leave them alone.
    pub failing: Vec<usize>,
    /// The lineages whose cost the fix lowers, besides those of `workloads`.
    pub lineages: Vec<String>,
    /// The runs that the saving comes from, if it is not proportional to the cost of all runs of the workloads.
    pub occurrences: Option<Vec<Occurrence>>,
    /// The part of the saving, from 0 to 1, that has ended and was not repeated, if no runs show that.
    pub one_off_part: Option<f64>,
    pub usage: Usage,
    /// The kind of the GPUs' price. It is a part of the finding's identity, whatever the replay finds.
    pub kind: SavingKind,
    pub source: SavingSource,
    pub change: WorkChange,
    /// See [`Finding::removes`].
    pub removes: &'static [Cause],
    /// The money saved in a month.
    pub money: Estimate,
    /// The GPU-hours freed in a month.
    pub hours: Estimate,
    /// The money saved if dormant and stuck hours are not reclaimed first, where that differs.
    pub alone: Option<Estimate>,
    /// The money comes from monthly prices, and was not scaled from the window.
    pub is_priced_by_month: bool,
    pub evidence: Vec<String>,
    pub formula: String,
    pub assumptions: Vec<String>,
    pub risk: String,
    pub fix: String,
    pub command: Option<String>,
    /// Takes the place of the title and of the texts above.
    pub wording: Option<Wording>,
    pub remedy: Remedy,
}

/// A finding that is ready to be combined with those of other levers.
pub struct SavingClaim {
    pub finding: Box<Finding>,
    /// Indices into [`LeverContext::workloads`].
    pub workloads: Vec<usize>,
    /// Empty if the saving does not depend on any run.
    pub occurrences: Vec<Occurrence>,
    pub one_off_part: Option<f64>,
    pub source: SavingSource,
    pub change: WorkChange,
    pub is_priced_by_month: bool,
}

impl Proposal {
    /// A proposal that claims no saving yet.
    pub fn about(pattern: &'static Pattern, subject: impl Into<Label>) -> Self {
        Self {
            pattern,
            subject: subject.into(),
            tenant: "".into(),
            title: None,
            workloads: Vec::new(),
            failing: Vec::new(),
            lineages: Vec::new(),
            occurrences: None,
            one_off_part: None,
            usage: Usage::default(),
            kind: SavingKind::Cash,
            source: SavingSource::Elsewhere,
            change: WorkChange::None,
            removes: &[],
            money: Estimate::ZERO,
            hours: Estimate::ZERO,
            alone: None,
            is_priced_by_month: false,
            evidence: Vec::new(),
            formula: "No saving is claimed.".to_owned(),
            assumptions: Vec::new(),
            risk: String::new(),
            fix: String::new(),
            command: None,
            wording: None,
            remedy: Remedy::Advice,
        }
    }

    /// A proposal that frees this part of the hours that the workloads use.
    pub fn freeing(context: &LeverContext, pattern: &'static Pattern, workloads: &[usize], part: Estimate) -> Self {
        let first = &context.workloads[workloads[0]];
        let subject = if context.select(workloads).all(|workload| workload.name == first.name) {
            Label::from(&*first.name)
        } else {
            Label::Count { number: workloads.len(), noun: "workload", gpu_model: Some(first.model().to_owned()) }
        };
        let is_rented = context.select(workloads).all(|workload| workload.kind == SavingKind::Cash);
        let used = context.used(workloads);
        let monthly = |whole: f64| part.map(|part| context.monthly(part * whole));
        Self {
            tenant: Label::of_tenants(&context.select(workloads).map(Workload::tenant).collect()),
            workloads: workloads.to_vec(),
            usage: Usage::of(context, workloads),
            kind: if is_rented { SavingKind::Cash } else { SavingKind::Capacity },
            source: SavingSource::Hours,
            change: WorkChange::ShorterRuns,
            money: used.cost().map(monthly).unwrap_or_default(),
            hours: monthly(used.hours()),
            ..Self::about(pattern, subject)
        }
    }

    /// A proposal that lowers the price of the workloads' hours by this part. On its own, it would also lower the
    /// price of their dormant and stuck hours.
    pub fn cheapening(context: &LeverContext, pattern: &'static Pattern, workloads: &[usize], part: Estimate) -> Self {
        let cost = context.allocated(workloads).cost();
        Self {
            change: WorkChange::Relocate,
            hours: Estimate::ZERO,
            alone: cost.map(|cost| part.map(|part| context.monthly(part * cost))),
            ..Self::freeing(context, pattern, workloads, part)
        }
    }

    /// A proposal that claims no saving, and gives the cost of this part of the workloads' hours as what is at stake.
    pub fn at_stake(context: &LeverContext, pattern: &'static Pattern, workloads: &[usize], part: f64) -> Self {
        let mut proposal = Self::freeing(context, pattern, workloads, Estimate::ZERO);
        proposal.usage.scale(part);
        Self { change: WorkChange::None, ..proposal }
    }

    /// The proposal with the largest expected saving, or the first of several that are equal.
    pub fn largest(proposals: impl IntoIterator<Item = Self>) -> Option<Self> {
        proposals.into_iter().reduce(|a, b| if b.money.expected > a.money.expected { b } else { a })
    }

    pub fn into_claim(self, lever: Lever, context: &LeverContext) -> SavingClaim {
        let Self { title, evidence, formula, assumptions, risk, fix, command, .. } = self;
        let own = FindingText { evidence, formula, assumptions, risk, fix, command, title };
        let mut wording = self.wording.unwrap_or_else(|| Wording::new(move |text| text.clone_from(&own)));
        if self.usage.is_indicative {
            wording.assume("The rate is an indicative list price, not your own price.");
        }
        let occurrences = self.occurrences.unwrap_or_else(|| match self.source {
            SavingSource::Waste | SavingSource::Hours | SavingSource::Energy { .. } => {
                context.occurrences(&self.workloads)
            }
            // A facility or a file system stays as it is, whichever jobs run.
            SavingSource::Cooling { .. } | SavingSource::Elsewhere | SavingSource::Nodes => Vec::new(),
        });
        let runs = || occurrences.iter().map(|one| &context.view.ledger.allocations[one.allocation]);
        let name =
            runs().next().map(job_name).filter(|&name| !name.is_empty() && runs().all(|run| job_name(run) == name));
        let is_interactive = !occurrences.is_empty()
            && runs().all(|run| workload_settings(context.config, run).class == Some(Class::Interactive));
        let mut finding = Finding {
            lever,
            pattern: self.pattern.name,
            subject: self.subject.to_string(),
            tenant: self.tenant.to_string(),
            user: self.usage.user,
            job_name: name.map(str::to_owned),
            monthly_saving: self.money,
            monthly_saving_alone: self.alone.unwrap_or(self.money),
            monthly_cash: Estimate::default(),
            monthly_capacity: Estimate::default(),
            cash_alone: Estimate::default(),
            capacity_alone: Estimate::default(),
            monthly_gpu_hours: self.hours,
            observed_gpu_hours: self.usage.gpu_hours,
            observed_cost: self.usage.cost,
            kind: self.kind,
            price_kind: self.kind,
            removes: self.removes,
            saves_rent: matches!(self.source, SavingSource::Nodes) || !matches!(self.change, WorkChange::None),
            indicative: self.usage.is_indicative,
            ongoing: self.usage.is_ongoing,
            one_off: false,
            beyond_filter: false,
            wording,
            key: FindingKey::new(lever, self.pattern.name, &self.tenant, &self.subject, self.kind),
            label: self.pattern.label,
            action: self.pattern.action.as_ref(),
            remedy: self.remedy,
            covers: self.lineages,
            is_interactive,
            last_seen: occurrences
                .iter()
                .map(|one| one.time.end)
                .max()
                .filter(|_| !occurrences.iter().any(|one| one.is_ongoing)),
        };
        finding.count_as_own_kind();
        let Self { workloads, one_off_part, source, change, is_priced_by_month, .. } = self;
        SavingClaim {
            finding: finding.into(),
            workloads,
            occurrences,
            one_off_part,
            source,
            change,
            is_priced_by_month,
        }
    }
}

fn job_name(allocation: &Allocation) -> &str {
    let record = allocation.scheduler.as_deref();
    record.map_or("", |record| if record.name.is_empty() { &record.controller } else { &record.name })
}
