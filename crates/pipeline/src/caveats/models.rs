//! Cards that the catalog does not know for sure.

use gputhrift_ledger::CardRecord;
use gputhrift_model::catalog::{Catalog, Match, mig_slices};
use gputhrift_model::warning::Code;
use gputhrift_model::words::some_of;
use std::collections::BTreeSet;

use super::Caveats;

impl Caveats<'_> {
    pub(super) fn models(&mut self, catalog: &Catalog) {
        let reported: BTreeSet<&str> =
            self.view.cards().map(|(_, record)| record.card.model.as_str()).collect();
        for name in reported {
            if let Match::Likely(model) = catalog.find(name) {
                self.add(
                    Code::Ambiguous,
                    format!(
                        "`{name}` fits several models and was taken as {}. A [[gpu]] entry in the settings \
                     can claim the name.",
                        model.model
                    ),
                );
            }
        }
        let lacks_limit = |record: &CardRecord| {
            record.hours.iter().any(|hour| hour.metered > 0 && hour.power_limit_mw.is_none())
        };
        let names: BTreeSet<&str> =
            self.cards_where(lacks_limit).into_iter().map(CardRecord::model_name).collect();
        if !names.is_empty() {
            self.add(Code::UnknownModel, format!(
                "The power limit of {} is unknown, so power rarely rules out a hang or dormancy there. Name the model, \
                 add it as [[gpu]] in the settings, or export DCGM_FI_DEV_POWER_MGMT_LIMIT.",
                some_of(names)
            ));
        }
        let lacks_slices = |record: &CardRecord| {
            !record.instances.is_empty()
                && record.model.as_deref().is_none_or(|model| model.mig_compute_slices.is_none())
        };
        let names: BTreeSet<&str> =
            self.cards_where(lacks_slices).into_iter().map(CardRecord::model_name).collect();
        if !names.is_empty() {
            self.add(
                Code::UnknownModel,
                format!(
                    "{} was taken to have seven MIG slices. A [[gpu]] entry with mig_compute_slices corrects \
                 that.",
                    some_of(names)
                ),
            );
        }
        let nameless = self.cards_where(|record| {
            record.instances.iter().any(|instance| mig_slices(&instance.profile).is_none())
        });
        if !nameless.is_empty() {
            self.add(
                Code::UnknownModel,
                format!(
                    "MIG instances on {} have no profile, so their shares of the card are guesses.",
                    some_of(nameless.iter().map(|record| record.card.name()))
                ),
            );
        }
    }
}
