//! One workload, for the person who ran it. This module finds the workload that a name means.

mod link;
mod locate;
pub mod notices;
pub mod remote;

use std::collections::BTreeSet;

use gputhrift_billing::View;
use gputhrift_ledger::{Allocation, Filter};
use gputhrift_model::words::{closest, some_of};
use gputhrift_report::{Explanation, RunDetails};

pub use self::link::LinkedRun;
pub use self::locate::{NameIndex, locate};
use crate::{Audit, Error};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ExplainError {
    #[error("several workloads are called `{name}`: {}", some_of(.subjects))]
    Ambiguous { name: String, subjects: Vec<String> },
    #[error("no workload `{name}` held a GPU in this window; did you mean `{closest}`?")]
    Misspelled { name: String, closest: String },
    #[error("no workload `{name}` held a GPU in this window; `gputhrift report --by workload` lists those that did")]
    NotFound { name: String },
    #[error("`{name}` was waiting for GPUs in this window, and did not start in it")]
    Waiting { name: String },
}

impl Audit {
    /// `name` is any name that a report prints for a workload.
    pub fn explain(&self, name: &str) -> Result<Explanation, Error> {
        Ok(self.explain_in(&self.view(), name)?)
    }

    /// Refuses the bare name of pods in several namespaces, because those pods have nothing else in common.
    pub fn explain_in(&self, whole: &View, name: &str) -> Result<Explanation, ExplainError> {
        let subjects = subjects(runs(whole).filter(|run| run.owner.workload == name));
        if subjects.len() > 1 && !subjects.contains(name) {
            let subjects = subjects.into_iter().map(str::to_owned).collect();
            return Err(ExplainError::Ambiguous { name: name.to_owned(), subjects });
        }
        self.explain_one_of(whole, name)
    }

    /// If the name stands for several workloads, this explains one of them and lists them all.
    pub fn explain_one_of(&self, whole: &View, name: &str) -> Result<Explanation, ExplainError> {
        let name = if runs(whole).any(|run| run.subject == name) { name } else { name.trim() };
        let is_a_subject = runs(whole).any(|run| run.subject == name);
        let is_meant = |run: &Allocation| if is_a_subject { run.subject == name } else { run.names().includes(name) };
        // A run that failed is preferred, because the findings that are named after a job are about those.
        let preference = |run: &&Allocation| (run.owner.workload == name, run.outcome.is_failure(), run.held.start);
        let chosen = runs(whole).filter(|run| is_meant(run)).max_by_key(preference);
        let subject = &chosen.ok_or_else(|| not_found(whole, name))?.subject;

        let filter = Filter { subject: Some(subject.clone()), ..whole.filter.clone() };
        let view = self.view_through(&filter);
        let explanation = Explanation::new(&view, &self.request.settings.thresholds, self.context(&view));
        let mut explanation = explanation.ok_or_else(|| not_found(whole, name))?;
        if runs(whole).any(|run| is_meant(run) && run.subject != *subject) {
            let meant = whole.holdings().filter(|(_, holding)| is_meant(&self.ledger.allocations[holding.allocation]));
            explanation.namesakes = RunDetails::of(whole, meant.map(|(id, _)| id));
        }
        Ok(explanation)
    }
}

/// The runs that the view keeps, and that held a GPU inside its window.
fn runs<'a>(view: &'a View) -> impl Iterator<Item = &'a Allocation> {
    let window = view.ledger.window.unwrap_or_default();
    let all = view.ledger.allocations.iter().filter(move |run| run.held.intersect(window).is_some());
    all.filter(|run| run.holdings.iter().any(|&id| view.keeps(id)))
}

fn subjects<'a>(runs: impl Iterator<Item = &'a Allocation>) -> BTreeSet<&'a str> {
    runs.map(|run| run.subject.as_str()).collect()
}

fn not_found(view: &View, name: &str) -> ExplainError {
    let is_waiting = view.ledger.pending.iter().any(|pending| {
        let owner = &pending.run.owner;
        owner.subject().as_deref() == Some(name) && view.filter.keeps_user(&pending.tenant, &owner.user)
    });
    // A job ID that is close to another says nothing about what was meant.
    let is_an_id = name.starts_with(|first: char| first.is_ascii_digit());
    match closest(name, subjects(runs(view))) {
        _ if is_waiting => ExplainError::Waiting { name: name.to_owned() },
        Some(closest) if !is_an_id => ExplainError::Misspelled { name: name.to_owned(), closest: closest.to_owned() },
        _ => ExplainError::NotFound { name: name.to_owned() },
    }
}
