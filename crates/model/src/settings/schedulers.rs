//! Settings that say how to reach schedulers, and which sources make up each cluster.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{PrometheusSettings, values};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmSettings {
    /// Whether to ask it when the command line names no source.
    pub enabled: bool,
    /// Where `sacct` and `scontrol` are, if not on the path.
    pub bin_dir: Option<PathBuf>,
    /// Its `slurm.conf`, if not the usual one.
    pub conf: Option<PathBuf>,
    /// slurmrestd, in place of the commands.
    pub url: Option<String>,
    /// For slurmrestd.
    pub user: Option<String>,
    /// For slurmrestd; or `SLURM_JWT`.
    pub token_file: Option<PathBuf>,
    /// A private CA for slurmrestd.
    pub ca_file: Option<PathBuf>,
    /// Such as `v0.0.41`. By default, the newest that answers.
    pub api_version: Option<String>,
    /// For when no node listing gives it, or the shards are not spread evenly.
    pub shards_per_gpu: Option<std::num::NonZeroU32>,
    /// For one command or request.
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
}

impl Default for SlurmSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            bin_dir: None,
            conf: None,
            url: None,
            user: None,
            token_file: None,
            ca_file: None,
            api_version: None,
            shards_per_gpu: None,
            timeout_seconds: 120.0,
        }
    }
}

impl SlurmSettings {
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.bin_dir, &mut self.conf, &mut self.token_file, &mut self.ca_file].into_iter().flatten()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSettings {
    /// Whether to ask it when the command line names no source.
    pub enabled: bool,
    /// By default, as `kubectl` finds it.
    pub kubeconfig: Option<PathBuf>,
    /// By default, the current one.
    pub context: Option<String>,
    /// The objects in one reply.
    pub page_size: std::num::NonZeroU32,
    /// For one request.
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
}

impl Default for KubernetesSettings {
    fn default() -> Self {
        const PAGE_SIZE: std::num::NonZeroU32 = std::num::NonZeroU32::new(500).expect("it is not zero");
        Self { enabled: false, kubeconfig: None, context: None, page_size: PAGE_SIZE, timeout_seconds: 60.0 }
    }
}

/// One of several clusters in a report. All that is read through it gets its name.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSettings {
    /// All that is read through it gets this name.
    pub name: String,
    /// Files and folders to read.
    pub files: Vec<PathBuf>,
    /// Takes the keys of `[prometheus]`.
    pub prometheus: PrometheusSettings,
    /// Takes the keys of `[slurm]`.
    pub slurm: SlurmSettings,
    /// Takes the keys of `[kubernetes]`.
    pub kubernetes: KubernetesSettings,
}

impl ClusterSettings {
    /// Each of its sources as a cluster of its own, with a name for messages.
    pub fn sources(&self) -> Vec<(String, Self)> {
        let mut none = Self { files: Vec::new(), ..self.clone() };
        (none.prometheus.url, none.slurm.enabled, none.kubernetes.enabled) = (None, false, false);
        let each = [
            ("Files", Self { files: self.files.clone(), ..none.clone() }),
            ("Prometheus", Self { prometheus: self.prometheus.clone(), ..none.clone() }),
            ("Slurm", Self { slurm: self.slurm.clone(), ..none.clone() }),
            ("Kubernetes", Self { kubernetes: self.kubernetes.clone(), ..none }),
        ];
        let named = |kind: &str| {
            if self.name.is_empty() { kind.to_owned() } else { format!("{kind} of {}", self.name) }
        };
        each.into_iter()
            .filter(|(_, source)| source.has_a_source())
            .map(|(kind, source)| (named(kind), source))
            .collect()
    }

    pub fn has_a_source(&self) -> bool {
        !self.files.is_empty()
            || self.prometheus.url.is_some()
            || self.slurm.enabled
            || self.kubernetes.enabled
    }
}
