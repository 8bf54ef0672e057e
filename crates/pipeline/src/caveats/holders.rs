//! Cards and holders that nothing lists, or that cannot be matched.

use gputhrift_ledger::{Attribution, CardRecord, Listing};
use gputhrift_model::warning::Code;
use gputhrift_model::words::{count, some_of};
use std::collections::BTreeSet;

use super::Caveats;

impl<'a> Caveats<'a> {
    pub(super) fn ownership(&mut self) {
        let implied = self.cards_where(|record| record.card.implied_by.is_some()).len();
        if implied > 0 {
            self.add(Code::NoInventory, format!(
                "Without a gpu column, each workload counts as one card while it lasts ({} here). Free cards cannot be \
                 seen, so for these capacity equals the allocated hours.",
                count(implied, "card")
            ));
        }
        if !self.total.allocated().is_empty() && !self.view.ledger.cards.iter().any(|record| record.has_owner)
        {
            let message = "Nothing names who held the GPUs, so all hours are (unattributed) and free cards \
                count as idle. Add --slurm or --kubernetes, label dcgm-exporter's series, or add tenant and \
                workload columns.";
            self.add(Code::NoOwners, message.to_owned());
        }
    }

    pub(super) fn scheduling(&mut self) {
        const LISTING: &str = "Add `scontrol show node` or `kubectl get nodes -o json`.";
        let nodes = |records: Vec<&'a CardRecord>| -> BTreeSet<&'a str> {
            records.into_iter().map(|record| record.card.node.as_str()).collect()
        };
        let listed = nodes(self.cards_where(|record| record.listing == Listing::Scheduler));
        let implied =
            nodes(self.cards_where(|record| {
                record.listing == Listing::Implied && record.card.implied_by.is_none()
            }));
        if implied.difference(&listed).next().is_some() {
            self.add(
                Code::NoInventory,
                format!(
                    "Nothing lists all the cards of {}, so there capacity equals the allocated hours. \
                 {LISTING}",
                    some_of(implied.difference(&listed))
                ),
            );
        }
        if implied.intersection(&listed).next().is_some() {
            let nodes = some_of(implied.intersection(&listed));
            let message = format!(
                "On {nodes}, runs held more GPUs than are listed. The excess is billed, and added to capacity."
            );
            self.add(Code::Ambiguous, message);
        }
        let is_inferred = |record: &CardRecord| {
            let silent_edges = [record.hours.first(), record.hours.last()]
                .into_iter()
                .flatten()
                .any(|hour| hour.reporting == 0);
            record.listing == Listing::Telemetry
                && silent_edges
                && record.holdings.iter().any(|holding| holding.run.is_some())
        };
        let inferred = nodes(self.cards_where(is_inferred));
        if !inferred.is_empty() {
            self.add(
                Code::NoInventory,
                format!(
                    "Beyond their telemetry, the cards of {} are counted from their node's first job to its \
                 last. {LISTING}",
                    some_of(inferred)
                ),
            );
        }
        let unplaced =
            self.view.holdings().filter(|(_, holding)| holding.attribution == Attribution::Unplaced);
        let hours: f64 = unplaced.flat_map(|(_, holding)| &holding.hours).map(|row| row.held().hours()).sum();
        let doubted = nodes(self.cards_where(|record| self.view.beside(record).allocated().hours() > 0.05));
        if hours > 0.0 && !doubted.is_empty() {
            self.add(
                Code::Ambiguous,
                format!(
                    "On {}, it cannot be told which card each job held, so those jobs are billed and \
             unmeasured. Labels on the series would tell; `gputhrift doctor` has the steps.",
                    some_of(doubted)
                ),
            );
        }
    }
}
