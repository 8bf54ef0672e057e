//! Settings that say how to reach and read the input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gputhrift_model::settings::values;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to reach Prometheus or a compatible server. Secrets are kept in separate files, so that the settings can be
/// shared and committed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PrometheusSettings {
    /// The URL of the server, without `/api/v1`.
    pub url: Option<String>,
    /// Label matchers added to every query, such as `cluster="east"`.
    pub selector: Option<String>,
    /// The [managed service](managed-prometheus.md) whose cloud credentials to use. It is needed only if the URL does
    /// not have the service's usual host name.
    pub service: Option<ManagedService>,
    /// The AWS region of Amazon's service. By default it is taken from the URL, or else from `AWS_REGION`.
    pub region: Option<String>,
    /// A file that contains the bearer token. You can also set `GPUTHRIFT_PROMETHEUS_TOKEN`.
    pub bearer_token_file: Option<PathBuf>,
    /// The user name for basic authentication.
    pub username: Option<String>,
    /// A file that contains the password for basic authentication. You can also set `GPUTHRIFT_PROMETHEUS_PASSWORD`.
    pub password_file: Option<PathBuf>,
    /// A PEM file with the CA certificates to trust instead of those of the system.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with the client certificate for mutual TLS.
    pub client_cert_file: Option<PathBuf>,
    /// A PEM file with the client certificate's key, if the certificate's file does not contain the key.
    pub client_key_file: Option<PathBuf>,
    /// HTTP headers to send with every request, such as `X-Scope-OrgID`.
    pub headers: BTreeMap<String, String>,
    /// The number of queries that run at the same time.
    #[serde(deserialize_with = "values::concurrency")]
    pub concurrency: usize,
    /// Seconds to wait for the reply to one query.
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
    /// Accept replies that the server marks as incomplete, with a warning instead of an error.
    pub allow_partial: bool,
    /// Also read past pods and nodes from kube-state-metrics, if the server has those series.
    pub kube_state_metrics: bool,
    /// When to fetch [five-minute summaries](scale.md#the-reduced-path) instead of most raw samples. Only
    /// `always` does so.
    pub reduce: Reduce,
    /// Ask the server to compress replies with gzip, which slows the server down. By default this is on only for HTTPS.
    pub compress: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reduce {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ManagedService {
    Amazon,
    Google,
    Azure,
}

impl Default for PrometheusSettings {
    fn default() -> Self {
        Self {
            url: None,
            selector: None,
            service: None,
            region: None,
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

/// How to read input files and tables. A setting that is left out is detected from each file.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TableSettings {
    /// Maps gputhrift's column names to the titles in your table, such as `gpu_util = "Load"`.
    pub columns: BTreeMap<String, String>,
    /// The encoding of input files, such as `windows-1252` or `gbk`. By default it is detected for each file. A
    /// byte-order mark takes precedence.
    pub encoding: Option<String>,
    /// How to read an ambiguous date, such as `04/05/2026`.
    pub date_order: Option<DateOrder>,
    /// The decimal separator, for ambiguous numbers such as `40,960`.
    pub decimal: Option<DecimalMark>,
    /// Whether `gpu_util` is a percentage (0 to 100) or a fraction (0 to 1).
    pub util_scale: Option<Scale>,
    /// Whether `tensor_active` and `dram_active` are percentages (0 to 100) or fractions (0 to 1).
    pub ratio_scale: Option<Scale>,
    /// Skip rows that cannot be read, with a warning instead of an error.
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
    /// Values run from 0 to 100.
    Percent,
    /// Values run from 0 to 1.
    Fraction,
}
