//! Settings that say how to reach and read the input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::values;

/// Secrets are named by file, so that the settings can be shared and committed.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PrometheusSettings {
    pub url: Option<String>,
    /// Label matchers added to every query, such as `cluster="east"`.
    pub selector: Option<String>,
    pub bearer_token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub client_cert_file: Option<PathBuf>,
    pub client_key_file: Option<PathBuf>,
    pub headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "values::concurrency")]
    pub concurrency: usize,
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
    pub allow_partial: bool,
    /// Whether to read past pods and nodes from it too.
    pub kube_state_metrics: bool,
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
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableSettings {
    /// gputhrift's name for a column, and the table's.
    pub columns: BTreeMap<String, String>,
    pub date_order: Option<DateOrder>,
    pub decimal: Option<DecimalMark>,
    pub util_scale: Option<Scale>,
    pub ratio_scale: Option<Scale>,
    pub skip_bad_rows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scale {
    /// 0 to 100.
    Percent,
    /// 0 to 1.
    Fraction,
}

/// Which series labels name the owner, where they are not dcgm-exporter's own.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LabelSettings {
    pub tenant: Option<String>,
    pub user: Option<String>,
    pub workload: Option<String>,
    pub node: Option<String>,
    /// Globs for exporter pods whose names do not give them away.
    pub exporter_pods: Vec<String>,
}
