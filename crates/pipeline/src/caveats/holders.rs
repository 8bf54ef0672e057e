//! GPUs and holders that nothing lists, or that cannot be matched.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::View;
use gputhrift_ledger::{Attribution, CardRecord, Listing, State};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, some_of};

use super::Caveats;

impl<'a> Caveats<'a> {
    pub(super) fn ownership(&mut self) {
        let implied = self.cards_where(|record| record.card.implied_by.is_some()).len();
        if implied > 0 {
            self.add(
                Code::NoInventory,
                format!(
                    "Without a gpu column, each workload counts as one GPU while it runs ({} here). Free GPUs \
                 cannot be seen, so for this table the capacity equals the allocated hours.",
                    count(implied, "GPU")
                ),
            );
        }
        if !self.total.allocated().is_empty() && !self.view.ledger.cards.iter().any(|record| record.has_owner) {
            let message = "The input does not say who held the GPUs, so all hours are (unattributed) and free GPUs \
                count as idle. Add --slurm or --kubernetes, add owner labels to the exporter's series, or add \
                tenant and \
                workload columns.";
            self.add(Code::NoOwners, message.to_owned());
        }
    }

    pub(super) fn tenant_case(&mut self) {
        let tenants: BTreeSet<&str> = self.view.ledger.allocations.iter().map(|run| run.tenant.as_str()).collect();
        let mut spellings: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for tenant in tenants.into_iter().filter(|tenant| self.view.filter.keeps_tenant(tenant)) {
            spellings.entry(tenant.to_lowercase()).or_default().push(tenant);
        }
        spellings.retain(|_, names| names.len() > 1);
        if !spellings.is_empty() {
            let message = format!(
                "Some tenants differ only in upper and lower case, and are billed separately: {}. If they are \
                 the same, give them one name with [[tenant]] rules.",
                some_of(spellings.values().map(|names| format!("`{}`", names.join("` and `"))))
            );
            self.add(Code::TenantCase, message);
        }
    }

    pub(super) fn scheduling(&mut self) {
        const LISTING: &str = "Add the output of `scontrol show node` or `kubectl get nodes -o json`.";
        let nodes = |records: Vec<&'a CardRecord>| -> BTreeSet<String> {
            records.into_iter().map(|record| record.card.node_name()).collect()
        };
        let listed = nodes(self.cards_where(|record| record.listing == Listing::Scheduler));
        let implied =
            nodes(self.cards_where(|record| record.listing == Listing::Implied && record.card.implied_by.is_none()));
        if implied.difference(&listed).next().is_some() {
            self.add(
                Code::NoInventory,
                format!(
                    "No input lists all the GPUs of {}, so the capacity of those nodes equals the allocated hours. \
                 {LISTING}",
                    some_of(implied.difference(&listed))
                ),
            );
        }
        if implied.intersection(&listed).next().is_some() {
            let nodes = some_of(implied.intersection(&listed));
            let message = format!(
                "On {nodes}, jobs or pods held more GPUs than the scheduler lists. The extra GPUs are billed, \
                 and added to capacity."
            );
            self.add(Code::Ambiguous, message);
        }
        let is_inferred = |record: &CardRecord| {
            let silent_edges =
                [record.hours.first(), record.hours.last()].into_iter().flatten().any(|hour| hour.reporting == 0);
            record.listing == Listing::Telemetry
                && silent_edges
                && record.holdings.iter().any(|holding| holding.run.is_some())
        };
        let inferred = nodes(self.cards_where(is_inferred));
        if !inferred.is_empty() {
            self.add(
                Code::NoInventory,
                format!(
                    "Outside the time that has telemetry, the GPUs of {} are counted from their node's first \
                     job to its \
                 last. {LISTING}",
                    some_of(inferred)
                ),
            );
        }
        self.found.extend(unplaced_jobs(self.view));
    }
}

/// Warns about jobs whose node is known but whose GPUs are not.
pub fn unplaced_jobs(view: &View) -> Option<Warning> {
    let mut unplaced = view.holdings().filter(|(_, holding)| holding.attribution == Attribution::Unplaced);
    let is_unmeasured = unplaced.any(|(_, holding)| holding.hours.totals().sums.states[State::Unmeasured as usize] > 0);
    let records = view.cards().map(|(_, record)| record);
    let in_doubt = records.filter(|record| view.beside(record).allocated().hours() > 0.05);
    let nodes: BTreeSet<String> = in_doubt.map(|record| record.card.node_name()).collect();
    if !is_unmeasured || nodes.is_empty() {
        return None;
    }
    let message = format!(
        "On {}, the input does not show which GPU each job held, so those jobs are billed, and unmeasured \
         unless all of the GPUs are dormant. Job \
         labels on the series would show it. Run `gputhrift doctor` for the steps.",
        some_of(nodes)
    );
    Some(Warning::new(Code::Ambiguous, message))
}
