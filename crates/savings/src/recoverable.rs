//! The waste that the levers would free, as a number of GPUs of each model.

use std::collections::BTreeMap;

use gputhrift_billing::View;
use gputhrift_ledger::HoldingId;
use gputhrift_levers::{Finding, SavingClaim, WorkChange};
use gputhrift_model::finding::{Estimate, HOURS_PER_MONTH};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RecoverableGpus {
    pub model: String,
    /// The GPU-hours that the findings would free from running work in a month, over 730 hours.
    pub gpus: Estimate,
}

/// Whether the fix leaves GPUs to other work. Moving work to a lower price, and removing nodes, do not.
pub fn frees_time(claim: &SavingClaim) -> bool {
    !matches!(claim.change, WorkChange::None | WorkChange::Relocate | WorkChange::RemoveNodes(_))
}

#[derive(Default)]
pub struct Recoverable<'a>(BTreeMap<&'a str, Estimate>);

impl<'a> Recoverable<'a> {
    /// A finding's hours are divided among the models as the time of its holdings is.
    pub fn add(&mut self, view: &View<'a>, finding: &Finding, holdings: &[HoldingId]) {
        let model = |id: HoldingId| view.ledger.cards[id.card].model_name();
        let has_one_model = holdings.is_sorted_by(|&a, &b| model(a) == model(b));
        let holdings = if has_one_model { &holdings[..holdings.len().min(1)] } else { holdings };
        let hours = |id: HoldingId| if has_one_model { 1.0 } else { view.allocated(id).hours() };
        let all: f64 = holdings.iter().map(|&id| hours(id)).sum();
        for &id in holdings.iter().filter(|_| all > 0.0) {
            let sum = self.0.entry(model(id)).or_default();
            *sum = sum.plus(finding.monthly_gpu_hours.map(|freed| freed * hours(id) / all / HOURS_PER_MONTH));
        }
    }

    pub fn by_model(self) -> Vec<RecoverableGpus> {
        let known = self.0.into_iter().filter(|(_, gpus)| gpus.high > Some(0.0));
        known.map(|(model, gpus)| RecoverableGpus { model: model.to_owned(), gpus }).collect()
    }
}
