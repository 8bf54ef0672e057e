//! Settings that say how to reach and read the input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;

/// Secrets are named by file, so that the settings can be shared and committed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PrometheusSettings {
    /// The part before `/api/v1`.
    pub url: Option<String>,
    /// Label matchers added to every query, such as `cluster="east"`.
    pub selector: Option<String>,
    /// Or `GPUTHRIFT_PROMETHEUS_TOKEN`.
    pub bearer_token_file: Option<PathBuf>,
    /// For basic authentication.
    pub username: Option<String>,
    /// Or `GPUTHRIFT_PROMETHEUS_PASSWORD`.
    pub password_file: Option<PathBuf>,
    /// A private CA, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, as PEM.
    pub client_cert_file: Option<PathBuf>,
    /// Its key.
    pub client_key_file: Option<PathBuf>,
    /// Sent with every request, such as `X-Scope-OrgID`.
    pub headers: BTreeMap<String, String>,
    /// The queries at once.
    #[serde(deserialize_with = "values::concurrency")]
    pub concurrency: usize,
    /// For one query.
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
    /// Whether an incomplete reply is a warning and not an error.
    pub allow_partial: bool,
    /// Whether to read past pods and nodes too, if it has them.
    pub kube_state_metrics: bool,
    /// Whether [the server sums the samples up](scale.md#the-reduced-path).
    pub reduce: Reduce,
    /// Whether to ask for gzip, which is slow on the server. By default, only over HTTPS.
    pub compress: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reduce {
    Auto,
    Always,
    Never,
}

impl Default for PrometheusSettings {
    fn default() -> Self {
        Self {
            url: None,
            selector: None,
            bearer_token_file: None,
            username: None,
            password_file: None,
            ca_file: None,
            client_cert_file: None,
            client_key_file: None,
            headers: BTreeMap::new(),
            concurrency: 4,
            // Just past Prometheus's own two minutes, so that its message arrives first.
            timeout_seconds: 130.0,
            allow_partial: false,
            kube_state_metrics: true,
            reduce: Reduce::Auto,
            compress: None,
        }
    }
}

impl PrometheusSettings {
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { bearer_token_file, password_file, ca_file, client_cert_file, client_key_file, .. } = self;
        [bearer_token_file, password_file, ca_file, client_cert_file, client_key_file].into_iter().flatten()
    }
}

/// What a table cannot always say for itself. `None` leaves it to the table.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TableSettings {
    /// By gputhrift's name for a column, the table's.
    pub columns: BTreeMap<String, String>,
    /// For dates such as `04/05/2026`.
    pub date_order: Option<DateOrder>,
    /// For numbers such as `40,960`.
    pub decimal: Option<DecimalMark>,
    /// Whether `gpu_util` runs to 100 or to 1.
    pub util_scale: Option<Scale>,
    /// The same for `tensor_active` and `dram_active`.
    pub ratio_scale: Option<Scale>,
    /// Whether a row that cannot be read is a warning and not an error.
    pub skip_bad_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scale {
    /// 0 to 100.
    Percent,
    /// 0 to 1.
    Fraction,
}

/// Which series labels name the owner, where they are not dcgm-exporter's own.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LabelSettings {
    /// In place of `namespace`.
    pub tenant: Option<String>,
    /// Without it, pods have no user.
    pub user: Option<String>,
    /// In place of `pod` and `hpc_job`.
    pub workload: Option<String>,
    /// In place of `Hostname`.
    pub node: Option<String>,
    /// Patterns for exporter pods whose names do not give them away. They are never owners.
    pub exporter_pods: Vec<String>,
}
