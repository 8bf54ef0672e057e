//! The settings file. Unknown keys and senseless values are refused with their line.

mod billing;
mod levers;
mod limits;
mod notifiers;
mod reclaim;
mod reference;
mod schedulers;
mod server;
mod sharing;
mod sources;
mod store;
mod thresholds;
pub mod values;
mod workloads;

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

pub use billing::{BillingSettings, ChargeBasis, ChargeRule, ReservationRule, Spread, TenantRule};
pub use levers::{
    AutoscalingSettings, CheckpointSettings, CoolingOption, CoolingSettings, OverheadSettings,
    PowerCapSettings, QuantizationSettings, RightsizingSettings, SiteSettings, SpotSettings, TieringSettings,
};
pub use limits::Limits;
pub use notifiers::{MailSecurity, NotifierKind, NotifierSettings};
pub use reclaim::{Action, Policy, PolicyRule, ReclaimSettings, Safety};
pub use reference::{Key, Section, sections};
pub use schedulers::{ClusterSettings, KubernetesSettings, SlurmSettings};
pub use server::{DigestSettings, Proxy, Reclaiming, ServerSettings, Token};
pub use sharing::SharingSettings;
pub use sources::{DateOrder, DecimalMark, LabelSettings, PrometheusSettings, Reduce, Scale, TableSettings};
pub use store::StoreSettings;
pub use thresholds::{IdleSettings, Thresholds};
pub use workloads::{Role, WorkloadRule};

use crate::catalog::GpuModel;
use crate::prices::PriceRule;
use crate::words;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// For days, months and times without an offset.
    #[serde(deserialize_with = "values::zone")]
    #[schemars(with = "String", extend("default" = "UTC"))]
    pub timezone: TimeZone,
    /// Of all prices. Nothing is converted.
    #[serde(deserialize_with = "values::currency")]
    pub currency: String,
    /// Whether a card without a price gets a list price.
    pub indicative_prices: bool,
    /// [What a GPU-hour costs](prices.md). A rule applies to the cards that meet all of its conditions.
    pub price: Vec<PriceRule>,
    /// Adds a model to [the catalog](prices.md#the-gpu-catalog), or replaces the one of that name.
    pub gpu: Vec<GpuModel>,
    /// [The metrics server](inputs.md). It is read when the command line names no source.
    pub prometheus: PrometheusSettings,
    /// [Slurm](schedulers.md#slurm).
    pub slurm: SlurmSettings,
    /// [Kubernetes](schedulers.md#kubernetes).
    pub kubernetes: KubernetesSettings,
    /// One of [several clusters](schedulers.md#several-clusters).
    pub cluster: Vec<ClusterSettings>,
    /// [Where the ledger is kept](store.md).
    pub store: StoreSettings,
    /// [Who the tenants are](chargeback.md). The first rule whose conditions all hold applies.
    pub tenant: Vec<TenantRule>,
    /// [The rate card](chargeback.md). The rule with the most conditions that all hold applies.
    pub charge: Vec<ChargeRule>,
    /// [GPUs that a tenant pays for](chargeback.md), used or not.
    pub reservation: Vec<ReservationRule>,
    /// [The chargeback](chargeback.md).
    pub billing: BillingSettings,
    /// What [a table](inputs.md#the-telemetry-table) cannot always say for itself.
    pub table: TableSettings,
    /// The series labels to use in place of dcgm-exporter's own.
    pub labels: LabelSettings,
    /// [Limits](limits.md) that stop a wrong input from filling the memory.
    pub limits: Limits,
    /// [How hours are judged](ledger.md).
    pub thresholds: Thresholds,
    /// The policy that [the idle lever's](idle.md) expected savings assume.
    pub idle: IdleSettings,
    /// [When idle workloads are warned and stopped](reclaim.md).
    pub reclaim: ReclaimSettings,
    /// [Where notices go](notices.md).
    pub notifier: Vec<NotifierSettings>,
    /// [The server](server.md).
    pub server: ServerSettings,
    /// [Regular summaries](server.md#digests) from the server.
    pub digests: DigestSettings,
    /// What [the planner](sharing.md) assumes.
    pub sharing: SharingSettings,
    /// [What telemetry does not show](levers.md#what-is-known-of-a-workload). Of the rules that match, the first to give a value decides it.
    pub workload: Vec<WorkloadRule>,
    /// [The site's own data](levers.md#site-tables).
    pub site: SiteSettings,
    /// How many times longer work may take on another model. The defaults are rules of thumb.
    pub rightsizing: RightsizingSettings,
    /// The checkpoint lever. Its default is a rule of thumb.
    pub checkpoint: CheckpointSettings,
    /// The spot lever. The defaults are rules of thumb.
    pub spot: SpotSettings,
    /// The autoscaling lever. The defaults are rules of thumb.
    pub autoscaling: AutoscalingSettings,
    /// Speed over FP16. The defaults are the lowest that NVIDIA publishes for TensorRT-LLM on an H100.
    pub quantization: QuantizationSettings,
    /// The cooling lever.
    pub cooling: CoolingSettings,
    /// The overhead lever. The defaults are rules of thumb.
    pub overhead: OverheadSettings,
    /// The power-cap lever. Its default is a rule of thumb.
    pub power_cap: PowerCapSettings,
    /// The tiering lever. The defaults are rules of thumb.
    pub tiering: TieringSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timezone: TimeZone::UTC,
            currency: "USD".to_owned(),
            indicative_prices: true,
            price: Vec::new(),
            gpu: Vec::new(),
            prometheus: PrometheusSettings::default(),
            slurm: SlurmSettings::default(),
            kubernetes: KubernetesSettings::default(),
            cluster: Vec::new(),
            store: StoreSettings::default(),
            tenant: Vec::new(),
            charge: Vec::new(),
            reservation: Vec::new(),
            billing: BillingSettings::default(),
            table: TableSettings::default(),
            labels: LabelSettings::default(),
            limits: Limits::default(),
            thresholds: Thresholds::default(),
            idle: IdleSettings::default(),
            reclaim: ReclaimSettings::default(),
            notifier: Vec::new(),
            server: ServerSettings::default(),
            digests: DigestSettings::default(),
            sharing: SharingSettings::default(),
            workload: Vec::new(),
            site: SiteSettings::default(),
            rightsizing: RightsizingSettings::default(),
            checkpoint: CheckpointSettings::default(),
            spot: SpotSettings::default(),
            autoscaling: AutoscalingSettings::default(),
            quantization: QuantizationSettings::default(),
            cooling: CoolingSettings::default(),
            overhead: OverheadSettings::default(),
            power_cap: PowerCapSettings::default(),
            tiering: TieringSettings::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct SettingsError {
    pub line: Option<usize>,
    pub cause: String,
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        let settings: Self = toml::from_str(text).map_err(|error| SettingsError {
            line: error
                .span()
                .map(|span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1),
            cause: with_suggestion(error.message().trim()),
        })?;
        settings.check().map_err(|cause| SettingsError { line: None, cause })?;
        Ok(settings)
    }

    /// The labels whose values prices depend on.
    pub fn price_labels(&self) -> BTreeSet<String> {
        self.price.iter().flat_map(|rule| rule.labels.keys().cloned()).collect()
    }

    pub fn has_rate_card(&self) -> bool {
        !self.charge.is_empty() || !self.reservation.is_empty()
    }

    /// Every path in the settings.
    pub fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        let mut paths: Vec<&mut PathBuf> = self
            .prometheus
            .files_mut()
            .chain(self.slurm.files_mut())
            .chain(&mut self.kubernetes.kubeconfig)
            .chain(&mut self.site.tables)
            .chain(&mut self.store.path)
            .chain(&mut self.store.password_file)
            .chain(&mut self.reclaim.templates)
            .chain(self.notifier.iter_mut().flat_map(NotifierSettings::files_mut))
            .collect();
        for ClusterSettings { files, prometheus, slurm, kubernetes, .. } in &mut self.cluster {
            paths.extend(
                files
                    .iter_mut()
                    .chain(prometheus.files_mut())
                    .chain(slurm.files_mut())
                    .chain(&mut kubernetes.kubeconfig),
            );
        }
        paths
    }

    /// Checks what involves more than one key.
    fn check(&self) -> Result<(), String> {
        for (position, rule) in self.price.iter().enumerate() {
            let number = position + 1;
            if rule.rate.is_some() == rule.owned.is_some() {
                return Err(format!(
                    "[[price]] number {number} needs either `rate` or `owned`, and not both"
                ));
            }
            let same = |other: &PriceRule| {
                (&other.model, &other.node, &other.labels, other.from)
                    == (&rule.model, &rule.node, &rule.labels, rule.from)
            };
            if let Some(earlier) = self.price[..position].iter().position(same) {
                return Err(format!(
                    "[[price]] numbers {} and {number} price the same cards from the same day; give \
                     one a `from` date",
                    earlier + 1
                ));
            }
        }
        for gpu in &self.gpu {
            let sensible = gpu.power_limit_w.is_none_or(|watts| (1.0..=2_500.0).contains(&watts))
                && gpu.indicative_usd.is_none_or(|usd| values::check_price(usd).is_ok())
                && gpu.mig_compute_slices != Some(0);
            if !sensible {
                return Err(format!(
                    "[[gpu]] {}: `power_limit_w` must be 1 to 2500, `indicative_usd` a price, and \
                     `mig_compute_slices` at least 1",
                    gpu.model
                ));
            }
        }
        let mut names = BTreeSet::new();
        if let Some(cluster) =
            self.cluster.iter().find(|cluster| cluster.name.is_empty() || !names.insert(&cluster.name))
        {
            return Err(format!(
                "each [[cluster]] needs a name of its own, and `{}` is not one",
                cluster.name
            ));
        }
        if self.store.path.is_some() && self.store.url.is_some() {
            return Err("[store] needs either `path` or `url`, and not both".to_owned());
        }
        if !self
            .workload
            .iter()
            .flat_map(|rule| rule.slowdown.values())
            .all(|factor| (0.01..=1_000.0).contains(factor))
        {
            return Err("a `slowdown` in [[workload]] must be from 0.01 to 1000".to_owned());
        }
        billing::check(&self.tenant, &self.reservation)?;
        notifiers::check(&self.notifier)?;
        self.reclaim.check()?;
        self.server.check()?;
        if self.digests.hour > 23 {
            return Err("digests.hour must be from 0 to 23".to_owned());
        }
        self.thresholds.check()
    }
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a question about the likeliest one.
fn with_suggestion(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let noun = match message {
        _ if message.starts_with("unknown field") => "key",
        _ if message.starts_with("unknown variant") => "value",
        _ => {
            return message
                .replace("missing field", "missing key")
                .replace("expected f64", "expected a number, without quotes");
        }
    };
    let Some((wrong, known)) = quoted.split_first() else { return message.to_owned() };
    match words::closest(wrong, known.iter().copied()) {
        Some(meant) => format!("unknown {noun} `{wrong}`; did you mean `{meant}`?"),
        None => format!("unknown {noun} `{wrong}`; here it can be {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_gets_its_line_and_cause() {
        let cases = [
            ("\ncurency = 'EUR'", Some(2), "did you mean `currency`?"),
            ("[[price]]\nmodle = 'H100'\nrate = 2", Some(2), "did you mean `model`?"),
            ("[thresholds]\nfruit = 1", Some(2), "here it can be idle_activity"),
            ("[table]\ndate_order = 'dayfirst'", Some(2), "did you mean `day-first`?"),
            ("[[price]]\nrate = -1", Some(2), "a price must be"),
            ("[[price]]\nrate = nan", Some(2), "a price must be"),
            ("[[price]]\nrate = 1\nfrom = '1/4/26'", Some(3), "2026-04-01"),
            ("[[price]]\nmodel = 'H100'", None, "either `rate` or `owned`"),
            ("price = [{ rate = 1 }, { rate = 2 }]", None, "numbers 1 and 2"),
            ("timezone = 'Mars/Olympus'", Some(1), "Europe/Berlin"),
            ("[thresholds]\nidle_activity = 20", Some(2), "from 0 to 1"),
            ("[thresholds]\nidle_activity = 0.01", None, "still_activity"),
            ("[thresholds]\nidle_minutes = 0", None, "idle_minutes"),
            ("[reclaim]\nnotice_minutes = 0", Some(2), "a number of minutes"),
            ("[reclaim]\nsignal = 'KILL'", Some(2), "USR1"),
            ("[[reclaim.policy]]\nhours = '8-18'", Some(2), "08:00-18:00"),
            ("[[reclaim.policy]]\ndays = ['mondy']", Some(2), "did you mean `monday`?"),
            ("[[reclaim.policy]]\ntennant = 'a'", Some(2), "did you mean `tenant`?"),
            ("[[notifier]]\nkind = 'slack'", None, "`url_file`"),
            ("notifier = [{ kind = 'scontrol' }, { kind = 'scontrol' }]", None, "of its own"),
        ];
        for (text, line, words) in cases {
            let error = Settings::parse(text).unwrap_err();
            assert!(error.cause.contains(words) && error.line == line, "{text}: {error:?}");
        }
    }

    #[test]
    fn a_date_may_be_quoted_or_bare() {
        let settings =
            Settings::parse("price = [{rate=1, from=2026-04-01}, {rate=2, from='2026-05-01'}]").unwrap();
        let months: Vec<_> = settings.price.iter().map(|rule| rule.from.unwrap().month()).collect();
        assert_eq!(months, [4, 5]);
    }
}
