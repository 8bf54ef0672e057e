//! The settings file. Unknown keys and senseless values are refused with their line.

mod jobs;
mod parts;
mod reference;
mod server;

use std::collections::BTreeSet;
use std::path::PathBuf;

use gputhrift_billing::budgets::{BudgetRule, check_budgets};
use gputhrift_billing::{BillingSettings, ChargeRule, CommitmentRule, PriceRule, ReservationRule};
use gputhrift_billing::{check_commitments, check_prices, check_reservations};
use gputhrift_capacity::{QueueLimit, check_queue_limits};
use gputhrift_io::settings::{PrometheusSettings, TableSettings};
use gputhrift_ledger::{TenantRule, check_tenant_rules};
use gputhrift_levers::{FixesSettings, Lever, LeverSettings, WorkloadRule};
use gputhrift_model::catalog::GpuModel;
use gputhrift_model::gpu_resources::GpuResourceRule;
use gputhrift_model::settings::{Thresholds, values};
use gputhrift_model::words;
use gputhrift_notify::settings::{NotifierSettings, check_notifiers};
use gputhrift_reclaim::settings::ReclaimSettings;
use gputhrift_schedulers::settings::{ClusterSettings, KubernetesSettings, SlurmSettings};
use gputhrift_sharing::SharingSettings;
use gputhrift_store::StoreSettings;
use gputhrift_telemetry::limits::Limits;
use gputhrift_telemetry::settings::LabelSettings;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

pub use jobs::{ExplainSettings, JobNoticeSettings};
pub use reference::{Key, Section, sections};
pub use server::{DigestSettings, Proxy, Reclaiming, ServerSettings, Token};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The time zone of days, of months, and of timestamps that have no offset, such as `Europe/Berlin`.
    #[serde(deserialize_with = "values::zone")]
    #[schemars(with = "String", extend("default" = "UTC"))]
    pub timezone: TimeZone,
    /// The currency code of all prices, such as `EUR`. gputhrift never converts between currencies.
    #[serde(deserialize_with = "values::currency")]
    pub currency: String,
    /// Whether a GPU that no `[[price]]` rule covers gets an indicative list price.
    pub indicative_prices: bool,
    /// [What a GPU-hour costs](prices.md). A rule applies to the GPUs that meet all of its conditions.
    pub price: Vec<PriceRule>,
    /// [GPUs that you pay for during a term](prices.md#commitments), whether they run or not.
    pub commitment: Vec<CommitmentRule>,
    /// Adds a model to [the catalog](prices.md#the-gpu-catalog), or replaces the model of that name.
    pub gpu: Vec<GpuModel>,
    /// Says what [a Kubernetes resource](schedulers.md#other-resource-names) is. The first rule that matches applies.
    pub gpu_resource: Vec<GpuResourceRule>,
    /// How to reach [the Prometheus-compatible server](inputs.md). It is read when the command line names no source.
    pub prometheus: PrometheusSettings,
    /// How to read [Slurm](slurm.md).
    pub slurm: SlurmSettings,
    /// How to read [Kubernetes](schedulers.md#kubernetes).
    pub kubernetes: KubernetesSettings,
    /// The sources of one of [several clusters](schedulers.md#several-clusters).
    pub cluster: Vec<ClusterSettings>,
    /// [Where the ledger is kept](store.md).
    pub store: StoreSettings,
    /// [Who the tenants are](chargeback.md). The first rule whose conditions all hold applies.
    pub tenant: Vec<TenantRule>,
    /// [The rate card](chargeback.md). The rule with the most conditions that all hold applies.
    pub charge: Vec<ChargeRule>,
    /// [GPUs that a tenant pays for](chargeback.md), used or not.
    pub reservation: Vec<ReservationRule>,
    /// [A limit on what a tenant or a cost center spends](budgets.md), with a forecast and notices.
    pub budget: Vec<BudgetRule>,
    /// [A limit of the scheduler](capacity.md#limits), for the replay of the queue.
    pub queue_limit: Vec<QueueLimit>,
    /// How [chargeback and showback](chargeback.md) treat the cost of unallocated GPUs.
    pub billing: BillingSettings,
    /// How to read [a telemetry table](inputs.md#the-telemetry-table) whose format is ambiguous.
    pub table: TableSettings,
    /// The names of the series labels, if they differ from the exporter's defaults.
    pub labels: LabelSettings,
    /// [Limits](limits.md) that stop a wrong input from filling the memory.
    pub limits: Limits,
    /// The thresholds that [classify hours](ledger.md) as working, idle, dormant or stuck.
    pub thresholds: Thresholds,
    /// [When idle workloads are warned and stopped](reclaim.md).
    pub reclaim: ReclaimSettings,
    /// [Where notices go](notices.md).
    pub notifier: Vec<NotifierSettings>,
    /// The address, schedule and access control of [the server](server.md).
    pub server: ServerSettings,
    /// [Regular summaries](server.md#digests) from the server.
    pub digests: DigestSettings,
    /// Where [`gputhrift explain`](jobs.md#on-a-login-node) gets its answer.
    pub explain: ExplainSettings,
    /// [A notice to the owner of a job](jobs.md#notices-about-unused-gpus) that leaves GPUs unused.
    pub job_notices: JobNoticeSettings,
    /// What [the planner](sharing.md) assumes.
    pub sharing: SharingSettings,
    /// [What telemetry does not show](levers.md#what-is-known-of-a-workload). If several rules match, each value
    /// comes from the first rule that sets it.
    pub workload: Vec<WorkloadRule>,
    /// [Your own data for the levers](levers.md#site-tables), such as tariffs and requests.
    pub site: SiteSettings,
    /// [Which fixes are written as files](fixes.md).
    pub fixes: FixesSettings,
    // `parse` reads these tables separately, because serde loses the lines of errors in flattened fields.
    #[serde(skip)]
    #[schemars(!skip, flatten)]
    pub levers: LeverSettings,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteSettings {
    /// Files with site tables, which are recognized by their columns, and folders to scan for cold data.
    pub tables: Vec<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timezone: TimeZone::UTC,
            currency: "USD".to_owned(),
            indicative_prices: true,
            price: Vec::new(),
            commitment: Vec::new(),
            gpu: Vec::new(),
            gpu_resource: Vec::new(),
            prometheus: PrometheusSettings::default(),
            slurm: SlurmSettings::default(),
            kubernetes: KubernetesSettings::default(),
            cluster: Vec::new(),
            store: StoreSettings::default(),
            tenant: Vec::new(),
            charge: Vec::new(),
            reservation: Vec::new(),
            budget: Vec::new(),
            queue_limit: Vec::new(),
            billing: BillingSettings::default(),
            table: TableSettings::default(),
            labels: LabelSettings::default(),
            limits: Limits::default(),
            thresholds: Thresholds::default(),
            reclaim: ReclaimSettings::default(),
            notifier: Vec::new(),
            server: ServerSettings::default(),
            digests: DigestSettings::default(),
            explain: ExplainSettings::default(),
            job_notices: JobNoticeSettings::default(),
            sharing: SharingSettings::default(),
            workload: Vec::new(),
            site: SiteSettings::default(),
            fixes: FixesSettings::default(),
            levers: LeverSettings::default(),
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
        let refusal = |error: toml::de::Error, other_keys: &[&str]| SettingsError {
            line: error.span().map(|span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1),
            cause: with_suggestion(error.message().trim(), other_keys),
        };
        let document = DeTable::parse(text).map_err(|error| refusal(error, &[]))?;
        let span = document.span();
        let lever_tables: Vec<&str> = Lever::ALL.iter().filter_map(|lever| lever.settings_table()).collect();
        let (of_levers, others): (DeTable, DeTable) =
            document.into_inner().into_iter().partition(|(key, _)| lever_tables.contains(&key.get_ref().as_ref()));
        let top_keys: Vec<_> = others.keys().map(|key| Some(key.span())).collect();
        let mut settings =
            Self::deserialize(Deserializer::from(Spanned::new(span.clone(), others))).map_err(|error| {
                let is_at_the_top = top_keys.contains(&error.span());
                refusal(error, if is_at_the_top { &lever_tables } else { &[] })
            })?;
        settings.levers = LeverSettings::deserialize(Deserializer::from(Spanned::new(span, of_levers)))
            .map_err(|error| refusal(error, &[]))?;
        settings.check().map_err(|cause| SettingsError { line: None, cause })?;
        Ok(settings)
    }

    /// The labels whose values prices depend on.
    pub fn price_labels(&self) -> BTreeSet<String> {
        self.price.iter().flat_map(|rule| rule.labels.keys().cloned()).collect()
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
            .chain(&mut self.explain.ca_file)
            .chain(&mut self.explain.munge_socket)
            .chain(&mut self.server.munge.socket)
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
        check_prices(&self.price)?;
        check_commitments(&self.commitment)?;
        check_budgets(&self.budget)?;
        check_queue_limits(&self.queue_limit)?;
        self.billing.check()?;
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
            return Err(format!("each [[cluster]] needs a name of its own, and `{}` is not one", cluster.name));
        }
        if self.store.path.is_some() && self.store.url.is_some() {
            return Err("[store] needs either `path` or `url`, and not both".to_owned());
        }
        if !self.workload.iter().flat_map(|rule| rule.slowdown.values()).all(|factor| (0.01..=1_000.0).contains(factor))
        {
            return Err("a `slowdown` in [[workload]] must be from 0.01 to 1000".to_owned());
        }
        self.gpu_resource.iter().try_for_each(GpuResourceRule::check)?;
        check_tenant_rules(&self.tenant).map_err(|error| error.to_string())?;
        check_reservations(&self.reservation).map_err(|error| error.to_string())?;
        gputhrift_billing::check_charges(&self.charge)?;
        check_notifiers(&self.notifier)?;
        self.reclaim.check()?;
        self.server.check()?;
        if self.job_notices.enabled && self.notifier.is_empty() {
            return Err("[job_notices] needs a [[notifier]] to send them".to_owned());
        }
        if self.digests.hour > 23 {
            return Err("digests.hour must be from 0 to 23".to_owned());
        }
        self.thresholds.check()
    }
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a question about the likeliest one.
fn with_suggestion(message: &str, other_keys: &[&str]) -> String {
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
    let known = [known, other_keys].concat();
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
            ("[spto]\ndiscount = 0.5", Some(1), "did you mean `spot`?"),
            ("[spot]\n\ndiscont = 0.5", Some(3), "did you mean `discount`?"),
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
            ("[[budget]]\ntenant = 'a'\nmonthly = -1", Some(3), "must be"),
            ("[[budget]]\nmonthly = 1", None, "either a `tenant` or a `cost_centre`"),
            ("[[budget]]\ntenant = 'a'\ntotal = 1", None, "needs `from` and `to`"),
            ("[[budget]]\ntenant = 'a'\nmonthly = 1\nthresholds = [80]", None, "for 80% and 100%"),
            ("budget = [{ tenant = 'a', monthly = 1 }, { tenant = 'a', monthly = 2 }]", None, "give it a `name`"),
            ("[[queue_limit]]\ngpus = 8", None, "either `tenant` or `user`"),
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
        let settings = Settings::parse("price = [{rate=1, from=2026-04-01}, {rate=2, from='2026-05-01'}]").unwrap();
        let months: Vec<_> = settings.price.iter().map(|rule| rule.from.unwrap().month()).collect();
        assert_eq!(months, [4, 5]);
    }
}
