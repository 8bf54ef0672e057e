//! Chooses which of the fleet's findings a filter shows.

use std::sync::Arc;

use foldhash::HashMap;
use gputhrift_billing::View;
use gputhrift_ledger::Filter;
use gputhrift_levers::{Finding, LeverContext, SavingClaim};
use smallvec::SmallVec;

use crate::cash::Holdings;

const BEYOND_THE_FILTER: &str =
    "This finding also covers work or GPUs outside the filter. Its amounts are for all of it.";

/// What a finding is about.
pub struct Extent {
    /// It is empty for a finding about nodes, storage or the site.
    pub allocations: SmallVec<[usize; 2]>,
    /// The holdings whose time the fix leaves to other work.
    pub freed: Holdings,
}

pub fn allocations(claim: &SavingClaim, context: &LeverContext) -> SmallVec<[usize; 2]> {
    let mut all: SmallVec<[usize; 2]> = claim.occurrences.iter().map(|one| one.allocation).collect();
    all.extend(context.select(&claim.workloads).flat_map(|workload| &workload.runs).map(|run| run.number));
    all.sort_unstable();
    all.dedup();
    all
}

pub struct Selector<'a> {
    view: &'a View<'a>,
    /// The filter's conditions on tenants and users.
    owners: Filter,
    /// By key, the GPU-hours of the findings that the levers make from the view alone.
    seen_in_view: HashMap<&'a str, f64>,
}

impl<'a> Selector<'a> {
    pub fn new(view: &'a View<'a>, claims_of_view: &'a [SavingClaim]) -> Self {
        let Filter { tenants, users, confines, .. } = view.filter.clone();
        let findings = claims_of_view.iter().map(|claim| &claim.finding);
        Self {
            view,
            owners: Filter { tenants, users, confines, ..Filter::default() },
            seen_in_view: findings.map(|finding| (finding.key.as_str(), finding.observed_gpu_hours)).collect(),
        }
    }

    /// A tenant or a user must own all of a finding, so that no saving is counted for two of them. Any other condition
    /// only has to match a part of it.
    pub fn select(&self, finding: &Arc<Finding>, extent: &Extent) -> Option<Arc<Finding>> {
        let is_all_kept =
            if extent.allocations.is_empty() { self.keeps_other(finding)? } else { self.keeps_work(extent)? };
        let mut finding = finding.clone();
        if !is_all_kept {
            let own = Arc::make_mut(&mut finding);
            own.beyond_filter = true;
            own.wording.assume(BEYOND_THE_FILTER);
        }
        Some(finding)
    }

    /// `None` if the finding is not shown, and otherwise whether the filter keeps all of it.
    fn keeps_work(&self, extent: &Extent) -> Option<bool> {
        let ledger = self.view.ledger;
        let (mut any, mut all) = (false, true);
        for allocation in extent.allocations.iter().map(|&index| &ledger.allocations[index]) {
            for &id in &allocation.holdings {
                if !self.owners.keeps_holding(&ledger.cards[id.card], allocation) {
                    return None;
                }
                let is_kept = self.view.keeps(id);
                any |= is_kept;
                all &= is_kept;
            }
        }
        any.then_some(all)
    }

    /// Only its lever knows which GPUs or data such a finding is about.
    fn keeps_other(&self, finding: &Finding) -> Option<bool> {
        let is_owned = self.owners.users.is_empty() && self.owners.keeps_tenant(&finding.tenant);
        let hours = self.seen_in_view.get(finding.key.as_str()).filter(|_| is_owned)?;
        Some(*hours >= finding.observed_gpu_hours * 0.999)
    }
}
