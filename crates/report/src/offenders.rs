//! Who wasted the most, and how.

use std::sync::Arc;

use gputhrift_levers::Finding;
use gputhrift_model::words::count;
use gputhrift_savings::groups;
use schemars::JsonSchema;
use serde::Serialize;

use crate::document::Report;
use crate::figures::{Figures, starred};
use crate::page::{Block, Page, Table, capitalized};

const MOST: usize = 10;

/// The dormant or stuck time that one user had from one cause. It is not scaled to a month.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct OwnerWaste {
    pub tenant: String,
    pub user: Option<String>,
    /// The `pattern` of the findings, such as `dormant` or `stuck`.
    pub pattern: &'static str,
    /// The number of findings.
    pub findings: usize,
    /// The workloads in a few words, such as `10 runs of jupyter`.
    pub workloads: String,
    pub gpu_hours: f64,
    /// The cost of those hours, or null if they have no price.
    pub cost: Option<f64>,
    /// Whether the cost uses an indicative list price.
    pub indicative: bool,
    #[serde(skip)]
    label: &'static str,
}

pub fn by_owner(findings: &[Arc<Finding>]) -> Vec<OwnerWaste> {
    let wasteful = findings.iter().filter(|finding| finding.is_about_waste() && !finding.is_a_suspicion());
    let mut all = Vec::new();
    for group in groups(wasteful.map(Arc::as_ref)) {
        // A list of job numbers tells a reader nothing.
        let has_names = group.findings.len() == 1 || group.findings.iter().all(|one| one.job_name.is_some());
        all.push(OwnerWaste {
            tenant: group.tenant.to_owned(),
            user: group.user.map(str::to_owned),
            pattern: group.pattern,
            findings: group.findings.len(),
            workloads: if has_names { group.workloads() } else { count(group.findings.len(), "workload") },
            gpu_hours: group.observed_gpu_hours(),
            cost: group.observed_cost(),
            indicative: group.is_indicative(),
            label: group.label,
        });
    }
    all.sort_by(|a, b| {
        b.cost.unwrap_or(0.0).total_cmp(&a.cost.unwrap_or(0.0)).then(b.gpu_hours.total_cmp(&a.gpu_hours))
    });
    all.truncate(MOST);
    all
}

impl OwnerWaste {
    fn owner(&self) -> String {
        self.user.as_ref().map_or(self.tenant.clone(), |user| format!("{user} ({})", self.tenant))
    }

    fn cells(&self, owner: String, figures: &Figures) -> Vec<String> {
        vec![owner, capitalized(self.label), self.workloads.clone(), figures.hours(self.gpu_hours)]
    }
}

pub(crate) fn lay_out(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    let mut table = Table::new(&["Owner", "Cause", "Workloads", "Wasted GPU-hours", "Cost in this period"], 3..5);
    for one in report.offenders_by_owner.iter().take(most) {
        table
            .rows
            .push([one.cells(one.owner(), figures), vec![starred(figures.cost(one.cost), one.indicative)]].concat());
    }
    if !table.rows.is_empty() {
        page.heading("Top offenders");
        page.add(Block::Table(table));
    }
}

/// For a tenant, who is not told what the hours cost the operator.
pub(crate) fn lay_out_hours(page: &mut Page, report: &Report, figures: &Figures, most: usize) {
    let mut largest: Vec<&OwnerWaste> = report.offenders_by_owner.iter().take(most).collect();
    largest.sort_by(|a, b| b.gpu_hours.total_cmp(&a.gpu_hours));
    let row = |one: &OwnerWaste| one.cells(one.user.clone().unwrap_or_else(|| one.tenant.clone()), figures);
    let rows: Vec<_> = largest.into_iter().map(row).collect();
    if !rows.is_empty() {
        page.heading("Hours that did no work");
        page.add(Block::Table(Table { rows, ..Table::new(&["Owner", "Cause", "Workloads", "GPU-hours"], 3..4) }));
    }
}
