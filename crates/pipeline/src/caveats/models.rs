//! GPUs that the catalog does not know for sure.

use std::collections::BTreeSet;

use gputhrift_ledger::CardRecord;
use gputhrift_model::catalog::{Catalog, Match, Vendor, compute_partitions, mig_slices};
use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::MigInstance;
use gputhrift_model::warning::Code;
use gputhrift_model::words::some_of;
use gputhrift_sources::exporters::Exporters;

use super::Caveats;

impl Caveats<'_> {
    pub(super) fn models(&mut self, catalog: &Catalog) {
        let reported: BTreeSet<&str> = self.view.cards().map(|(_, record)| record.card.model.as_str()).collect();
        for name in reported {
            if let Match::Likely(model) = catalog.find(name) {
                self.add(
                    Code::Ambiguous,
                    format!(
                        "`{name}` matches several GPU models and was taken as {}. To choose another model, add \
                         a [[gpu]] entry with this name to the settings.",
                        model.model
                    ),
                );
            }
        }
        let lacks_limit = |record: &CardRecord| record.hours.totals().lacks_power_limit;
        let lacking = self.cards_where(lacks_limit);
        let names: BTreeSet<&str> = lacking.iter().map(|record| record.model_name()).collect();
        if !names.is_empty() {
            // Only NVIDIA's exporter reports the limit.
            let fix = if lacking.iter().all(|record| record.vendor() == Vendor::Nvidia) {
                let metric = Exporters::built_in().usual_metrics(&[Signal::PowerLimit]);
                format!("Name the model, add it as [[gpu]] in the settings, or export {metric}.")
            } else {
                "Name the model, or add it as [[gpu]] in the settings.".to_owned()
            };
            self.add(
                Code::UnknownModel,
                format!(
                    "The power limit of {} is unknown, so power can rarely show that those GPUs are working instead \
                     of stuck or dormant. {fix}",
                    some_of(names)
                ),
            );
        }
        let is_mig = |instance: &MigInstance| compute_partitions(None, &instance.profile).is_none();
        let lacks_slices = |record: &CardRecord| {
            record.instances.iter().any(is_mig)
                && record.model.as_deref().is_none_or(|model| model.mig_compute_slices.is_none())
        };
        let names: BTreeSet<&str> = self.cards_where(lacks_slices).into_iter().map(CardRecord::model_name).collect();
        if !names.is_empty() {
            self.add(
                Code::UnknownModel,
                format!(
                    "{} was assumed to have seven MIG slices. To correct that, add a [[gpu]] entry with \
                     mig_compute_slices to the settings.",
                    some_of(names)
                ),
            );
        }
        let nameless = self.cards_where(|record| {
            record.instances.iter().any(|instance| is_mig(instance) && mig_slices(&instance.profile).is_none())
        });
        if !nameless.is_empty() {
            self.add(
                Code::UnknownModel,
                format!(
                    "MIG instances on {} have no profile, so their shares of the GPU are guesses.",
                    some_of(nameless.iter().map(|record| record.card.name()))
                ),
            );
        }
    }
}
