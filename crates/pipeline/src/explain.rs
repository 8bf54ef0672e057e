//! Finds the workload that a user means by a name.

use std::collections::BTreeSet;

use gputhrift_billing::View;
use gputhrift_ledger::{Allocation, Filter};
use gputhrift_levers::{Finding, Lever, LeverConfig, lineage, workload_settings};
use gputhrift_model::roster::Outcome;
use gputhrift_model::words::{closest, some_of};
use gputhrift_report::Explanation;

use crate::{Audit, Error};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ExplainError {
    #[error("several workloads are called `{name}`: {}", some_of(.subjects))]
    Ambiguous { name: String, subjects: Vec<String> },
    #[error("no workload `{name}` held a GPU in this window; did you mean `{closest}`?")]
    Misspelled { name: String, closest: String },
    #[error("no workload `{name}` held a GPU in this window; `gputhrift report --by workload` lists those that did")]
    NotFound { name: String },
}

impl Audit {
    /// `name` is a subject, or a workload's name where only one subject has it.
    pub fn explain(&self, name: &str) -> Result<Explanation, Error> {
        Ok(self.explain_in(&self.view(), name)?)
    }

    pub fn explain_in(&self, whole: &View, name: &str) -> Result<Explanation, ExplainError> {
        let subject = find_subject(whole, name)?;
        let filter = Filter { subject: Some(subject.to_owned()), ..whole.filter.clone() };
        let view = self.view_through(&filter);
        let mut context = self.context(&view);
        let jobs = interrupted_jobs(&view, &self.request.settings.lever_config());
        if !jobs.is_empty() {
            // These levers judge a run by its job's other runs, which the filter hides.
            let is_about_the_job = |finding: &Finding| matches!(finding.lever, Lever::Failures | Lever::Checkpoint);
            let covers_it = |finding: &Finding| finding.covers.iter().any(|job| jobs.contains(job));
            let of_all = self.context(whole).assessment.findings.into_iter();
            let findings = &mut context.assessment.findings;
            findings.retain(|finding| !is_about_the_job(finding));
            findings.extend(of_all.filter(|finding| is_about_the_job(finding) && covers_it(finding)));
        }
        let explanation = Explanation::new(&view, &self.request.settings.thresholds, context);
        explanation.ok_or_else(|| not_found(whole, name))
    }
}

/// `name` is a subject, a workload's name if only one subject has it, or the name of a job or a controller.
fn find_subject<'a>(view: &'a View, name: &'a str) -> Result<&'a str, ExplainError> {
    let mut matches = BTreeSet::new();
    for (_, holding) in view.holdings() {
        let allocation = &view.ledger.allocations[holding.allocation];
        if allocation.subject == name {
            return Ok(name);
        }
        if allocation.owner.workload == name {
            matches.insert(allocation.subject.as_str());
        }
    }
    if matches.len() > 1 {
        let subjects = matches.into_iter().map(str::to_owned).collect();
        return Err(ExplainError::Ambiguous { name: name.to_owned(), subjects });
    }
    Ok(matches.pop_first().or_else(|| last_run_of(view, name)).unwrap_or(name))
}

/// A run that failed is preferred, because the findings that are named after a job are about those.
fn last_run_of<'a>(view: &'a View, name: &str) -> Option<&'a str> {
    let is_named = |run: &&Allocation| {
        run.scheduler
            .as_ref()
            .filter(|_| !name.is_empty())
            .is_some_and(|record| record.controller == name || format!("{}/{}", run.tenant, record.name) == name)
    };
    let runs = view.holdings().map(|(_, holding)| &view.ledger.allocations[holding.allocation]).filter(is_named);
    Some(&runs.max_by_key(|run| (run.outcome.is_failure(), run.held.start))?.subject)
}

/// The jobs of the view's runs that had a run cut short anywhere in the ledger.
fn interrupted_jobs(view: &View, config: &LeverConfig) -> BTreeSet<String> {
    let job = |run: &Allocation| lineage(run, &workload_settings(config, run));
    let own: BTreeSet<String> =
        view.holdings().map(|(_, holding)| job(&view.ledger.allocations[holding.allocation])).collect();
    let is_cut_short = |run: &&Allocation| run.outcome.is_failure() || run.outcome == Outcome::Preempted;
    view.ledger.allocations.iter().filter(is_cut_short).map(job).filter(|job| own.contains(job)).collect()
}

fn not_found(view: &View, name: &str) -> ExplainError {
    let subjects: BTreeSet<&str> =
        view.holdings().map(|(_, holding)| view.ledger.allocations[holding.allocation].subject.as_str()).collect();
    match closest(name, subjects) {
        Some(closest) => ExplainError::Misspelled { name: name.to_owned(), closest: closest.to_owned() },
        None => ExplainError::NotFound { name: name.to_owned() },
    }
}
