//! What a lever finds, before the levers ahead of it have had their turn.

use std::collections::BTreeSet;

use gputhrift_ledger::Amount;
use gputhrift_model::figure::Figure;
use gputhrift_model::finding::{Estimate, Finding, Lever, SavingKind};
use gputhrift_model::remedy::Remedy;
use gputhrift_model::time::HOUR;
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, some_of};

use crate::combine::{Claim, Source};
use crate::scene::Scene;

/// A change that wins less than this part of a workload's cost is not worth its owner's time.
pub const WORTHWHILE: f64 = 0.01;

#[derive(Default)]
pub struct Outcome {
    pub proposals: Vec<Proposal>,
    pub needs: Vec<String>,
    pub figures: Vec<Figure>,
    /// It had the data to judge something, or there was nothing to judge.
    pub has_looked: bool,
    /// What it has priced beside the GPUs.
    pub monthly_bill: f64,
}

impl Outcome {
    pub fn lacking(need: impl Into<String>) -> Self {
        Self { needs: vec![need.into()], ..Self::default() }
    }

    pub fn need_for(&mut self, what: &str, workloads: &[&str]) {
        let names: BTreeSet<&&str> = workloads.iter().collect();
        self.needs.extend(
            (!names.is_empty())
                .then(|| format!("{what}, for {} ({})", count(names.len(), "workload"), some_of(&names))),
        );
    }
}

pub struct Proposal {
    pub pattern: &'static str,
    pub subject: String,
    pub tenant: String,
    /// Indices into the scene's.
    pub works: Vec<usize>,
    pub kind: SavingKind,
    pub source: Source,
    /// For a month, of what the idle lever leaves.
    pub money: Estimate,
    pub hours: Estimate,
    /// If the idle lever were not applied either, where that differs.
    pub alone: Option<Estimate>,
    pub evidence: Vec<String>,
    pub formula: String,
    pub assumptions: Vec<String>,
    pub risk: String,
    pub fix: String,
    pub command: Option<String>,
    pub remedy: Remedy,
}

impl Proposal {
    /// One that saves nothing yet.
    pub fn about(pattern: &'static str, subject: &str) -> Self {
        Self {
            pattern,
            subject: subject.to_owned(),
            tenant: String::new(),
            works: Vec::new(),
            kind: SavingKind::Cash,
            source: Source::Elsewhere,
            money: Estimate::new(0.0, 0.0, 0.0),
            hours: Estimate::new(0.0, 0.0, 0.0),
            alone: None,
            evidence: Vec::new(),
            formula: "No saving is claimed.".to_owned(),
            assumptions: Vec::new(),
            risk: String::new(),
            fix: String::new(),
            command: None,
            remedy: Remedy::Advice,
        }
    }

    /// It frees this part of the hours that the works use.
    pub fn freeing(scene: &Scene, pattern: &'static str, works: &[usize], part: Estimate) -> Self {
        let (first, used) = (&scene.works[works[0]], scene.used(works));
        let all = || works.iter().map(|&work| &scene.works[work]);
        let tenants: BTreeSet<&str> = all().map(|work| work.tenant()).collect();
        let subject = if all().all(|work| work.name == first.name) {
            first.name.clone()
        } else {
            format!("{} on {}", count(works.len(), "workload"), first.model())
        };
        Self {
            tenant: if tenants.len() == 1 {
                first.tenant().to_owned()
            } else {
                count(tenants.len(), "tenant")
            },
            works: works.to_vec(),
            kind: if all().all(|work| work.kind == SavingKind::Cash) {
                SavingKind::Cash
            } else {
                SavingKind::Capacity
            },
            source: Source::Hours,
            money: used
                .cost()
                .map_or(Estimate::default(), |cost| part.map(|part| scene.monthly(part * cost))),
            hours: part.map(|part| scene.monthly(part * used.hours())),
            ..Self::about(pattern, &subject)
        }
    }

    /// It lowers the price of their hours by this part, which alone would also hold for the wasted ones.
    pub fn cheapening(scene: &Scene, pattern: &'static str, works: &[usize], part: Estimate) -> Self {
        let held: Amount = works.iter().map(|&work| scene.works[work].tally().allocated()).sum();
        Self {
            hours: Estimate::new(0.0, 0.0, 0.0),
            alone: held.cost().map(|cost| part.map(|part| scene.monthly(part * cost))),
            ..Self::freeing(scene, pattern, works, part)
        }
    }

    pub fn into_claim(mut self, lever: Lever, scene: &Scene) -> Claim {
        let works = || self.works.iter().map(|&work| &scene.works[work]);
        let runs = || works().flat_map(|work| &work.runs);
        let users: BTreeSet<&String> = runs().map(|run| &run.allocation.owner.user).collect();
        let used = scene.used(&self.works);
        let indicative = used.indicative > GpuTime::ZERO;
        self.assumptions
            .extend(indicative.then(|| "The rate is an indicative list price, not yours.".to_owned()));
        let finding = Finding {
            lever,
            pattern: self.pattern,
            subject: self.subject,
            tenant: self.tenant,
            user: users.first().filter(|user| users.len() == 1 && !user.is_empty()).map(|&user| user.clone()),
            monthly_saving: self.money,
            monthly_saving_alone: self.alone.unwrap_or(self.money),
            monthly_gpu_hours: self.hours,
            observed_gpu_hours: used.hours(),
            observed_cost: used.cost().filter(|_| !used.is_empty()),
            kind: self.kind,
            indicative,
            ongoing: runs()
                .any(|run| !run.allocation.has_ended && run.time.end + HOUR / 4 >= scene.window.end),
            evidence: self.evidence,
            formula: self.formula,
            assumptions: self.assumptions,
            risk: self.risk,
            fix: self.fix,
            command: self.command,
            remedy: self.remedy,
            covers: Vec::new(),
        };
        Claim { finding, works: self.works, source: self.source }
    }
}
