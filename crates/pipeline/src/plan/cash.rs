//! Asks the replay how much of a plan's gain over today would be cash.

use std::collections::BTreeMap;

use gputhrift_billing::{Amount, View};
use gputhrift_ledger::HoldingId;
use gputhrift_levers::replay_fleet;
use gputhrift_levers::sharing::Observations;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::plan::Plan;
use gputhrift_model::time;
use gputhrift_model::units::GpuTime;
use gputhrift_replay::fleet::{Case, Change, Cutter};
use gputhrift_report::plan::PlanSavings;

use crate::Audit;

/// The planned workloads on one GPU model, as they ran.
#[derive(Default)]
pub struct ModelUse {
    held: Amount,
    /// The runs on one GPU, which are those that can share.
    runs: Vec<Vec<HoldingId>>,
}

pub fn use_by_model(found: &Observations, view: &View) -> BTreeMap<String, ModelUse> {
    let mut models: BTreeMap<String, ModelUse> = BTreeMap::new();
    for one in &found.workloads {
        let model = models.entry(found.cards[one.card].0.model.clone()).or_default();
        model.held += one.held;
        if one.workload.gpus == 1 {
            for &allocation in &one.allocations {
                let holdings = view.ledger.allocations[allocation].holdings.iter().copied();
                model.runs.push(holdings.filter(|&id| view.keeps(id)).collect());
            }
        }
    }
    models
}

/// The telemetry that a plan was made from.
pub struct Recorded {
    pub audit: Audit,
    pub models: BTreeMap<String, ModelUse>,
}

impl Recorded {
    /// It is `None` if the plan leaves work out, if it needs another GPU model, or if a GPU has no price.
    pub fn savings(&self, plan: &Plan) -> Option<PlanSavings> {
        let is_comparable = plan.unplaced.is_empty()
            && plan.layout.iter().all(|gpu| self.models.contains_key(&gpu.model))
            && self.models.values().all(|model| model.held.unpriced == GpuTime::ZERO && !model.held.is_empty());
        if !is_comparable {
            return None;
        }
        let view = self.audit.view();
        let measured = time::hours(view.ledger.measured.length());
        let mut cutter = Cutter::new(view.ledger);
        let mut change = Change { keeps_cpus: true, ..Change::default() };
        let mut added_cost = 0.0;
        for (name, ModelUse { held, runs }) in &self.models {
            let planned = plan.layout.iter().filter(|gpu| gpu.model == *name).count();
            let freed = held.hours() - planned as f64 * measured;
            change.cuts.extend(cutter.fewer_replicas(&Vec::from_iter(runs.iter().map(Vec::as_slice)), freed));
            added_cost += (-freed).max(0.0) * held.money.amount() / held.hours();
        }
        let fleet = replay_fleet(&view, &self.audit.settings().lever_config());
        let gain = fleet.gain_of(&view, change, Case::Expected);
        let monthly = |amount: f64| amount.max(0.0) * HOURS_PER_MONTH / measured;
        Some(PlanSavings {
            monthly_cash: monthly(gain.cash - added_cost),
            monthly_capacity: monthly(gain.freed - gain.unpaid - (added_cost - gain.cash).max(0.0)),
        })
    }
}
