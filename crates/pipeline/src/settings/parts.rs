//! The part of the settings that each crate reads.

use gputhrift_billing::{BillingConfig, PriceBook};
use gputhrift_ledger::Ledger;
use gputhrift_levers::{LeverConfig, workload_settings};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::gpu_resources::GpuResources;
use gputhrift_model::roster::GpuOrder;
use gputhrift_model::units::Rate;
use gputhrift_reclaim::ReclaimConfig;
use gputhrift_sources::ReadOptions;

use super::Settings;

impl Settings {
    pub fn read_options(&self) -> ReadOptions {
        let trusted_order = self.reclaim.safety.trust_gpu_numbers.then_some(GpuOrder::Nvml);
        let mut card_labels = self.price_labels();
        card_labels.extend([self.sharing.class_label.clone(), "precision".to_owned()]);
        card_labels.extend(self.store.labels.iter().cloned());
        ReadOptions {
            zone: self.timezone.clone(),
            catalog: Catalog::with(&self.gpu),
            gpu_resources: GpuResources::with(&self.gpu_resource),
            shards_per_gpu: self.slurm.shards_per_gpu.map(u32::from),
            gpu_order: self.slurm.gpu_order.or(trusted_order),
            table: self.table.clone(),
            labels: self.labels.clone(),
            thresholds: self.thresholds,
            most_series: self.limits.series,
            card_labels,
            wants_kv_cache: self.workload.iter().any(|rule| rule.weights_gib.is_some()),
            ..ReadOptions::default()
        }
    }

    /// Gives each run the tenant and the service that the rules name. Returns how many runs each tenant rule fitted.
    pub fn assign_owners(&self, ledger: &mut Ledger) -> Vec<usize> {
        let fitted = ledger.assign_tenants(&self.tenant);
        if self.workload.iter().any(|rule| rule.service.is_some()) {
            let config = self.lever_config();
            ledger.assign_services(|allocation| workload_settings(&config, allocation).service.unwrap_or_default());
        }
        fitted
    }

    /// A `flat` rate prices every GPU, in place of the rules and the commitments.
    pub fn price_book(&self, flat: Option<Rate>) -> PriceBook {
        PriceBook::new(&self.price, &self.currency, self.indicative_prices, &self.timezone, flat)
            .with_commitments(&self.commitment)
    }

    pub fn billing_config(&self) -> BillingConfig {
        BillingConfig {
            billing: self.billing.clone(),
            charge: self.charge.clone(),
            reservation: self.reservation.clone(),
        }
    }

    pub fn reclaim_config(&self) -> ReclaimConfig {
        ReclaimConfig {
            timezone: self.timezone.clone(),
            currency: self.currency.clone(),
            thresholds: self.thresholds,
            named_clusters: self.cluster.iter().map(|cluster| cluster.name.clone()).collect(),
            reclaim: self.reclaim.clone(),
        }
    }

    pub fn lever_config(&self) -> LeverConfig {
        LeverConfig {
            billing: self.billing_config(),
            timezone: self.timezone.clone(),
            currency: self.currency.clone(),
            indicative_prices: self.indicative_prices,
            gpu: self.gpu.clone(),
            thresholds: self.thresholds,
            sharing: self.sharing.clone(),
            workload: self.workload.clone(),
            fixes: self.fixes.clone(),
            levers: self.levers.clone(),
        }
    }
}
