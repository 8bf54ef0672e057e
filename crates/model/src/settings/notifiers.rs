//! Where notices go.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Deserialize;

use super::values;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NotifierKind {
    Slack,
    Mail,
    Webhook,
    Alertmanager,
    KubernetesEvent,
    Scontrol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MailSecurity {
    #[default]
    Starttls,
    /// From the first byte, as on port 465.
    Implicit,
    None,
}

/// One `[[notifier]]` table. Secrets are named by file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NotifierSettings {
    pub kind: NotifierKind,
    name: Option<String>,
    /// It takes only these tenants' notices, and none about the fleet.
    pub tenant: Option<String>,
    counts: Option<bool>,
    /// A webhook gets every digest, and a chat those about the whole fleet.
    #[serde(default)]
    pub digests: bool,
    #[serde(default = "usual_timeout", deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
    pub ca_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,

    pub url: Option<String>,
    pub url_file: Option<PathBuf>,
    pub bearer_token_file: Option<PathBuf>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,

    pub server: Option<String>,
    pub port: Option<u16>,
    #[serde(default)]
    pub tls: MailSecurity,
    pub from: Option<String>,
    /// A user without an entry in `addresses` is written to there.
    pub domain: Option<String>,
    /// By user, or else by tenant.
    #[serde(default)]
    pub addresses: BTreeMap<String, String>,
    /// For notices about the fleet.
    pub operator: Option<String>,
}

fn usual_timeout() -> f64 {
    15.0
}

impl NotifierSettings {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(match self.kind {
            NotifierKind::Slack => "slack",
            NotifierKind::Mail => "mail",
            NotifierKind::Webhook => "webhook",
            NotifierKind::Alertmanager => "alertmanager",
            NotifierKind::KubernetesEvent => "kubernetes-event",
            NotifierKind::Scontrol => "scontrol",
        })
    }

    /// Whether a warning through it allows a cancel. Nobody need see an Event, or a line in a job's output.
    pub fn counts(&self) -> bool {
        self.counts.unwrap_or(!matches!(self.kind, NotifierKind::KubernetesEvent | NotifierKind::Scontrol))
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.ca_file, &mut self.password_file, &mut self.url_file, &mut self.bearer_token_file]
            .into_iter()
            .flatten()
    }

    fn lack(&self) -> Option<&'static str> {
        match self.kind {
            NotifierKind::Slack | NotifierKind::Webhook | NotifierKind::Alertmanager => {
                (self.url.is_some() == self.url_file.is_some()).then_some("either `url` or `url_file`")
            }
            NotifierKind::Mail if self.server.is_none() || self.from.is_none() => Some("`server` and `from`"),
            NotifierKind::Mail
                if self.domain.is_none() && self.addresses.is_empty() && self.operator.is_none() =>
            {
                Some("`domain` or `addresses`, to know whom to write to")
            }
            NotifierKind::Mail if self.username.is_some() && self.tls == MailSecurity::None => {
                Some("TLS, or its password would be sent in the clear")
            }
            _ => None,
        }
        .or((self.username.is_some() != self.password_file.is_some())
            .then_some("`username` and `password_file` together"))
    }
}

pub(super) fn check(notifiers: &[NotifierSettings]) -> Result<(), String> {
    let mut names = BTreeSet::new();
    for notifier in notifiers {
        let lack = notifier.lack().or((!names.insert(notifier.name())).then_some("a `name` of its own"));
        lack.map_or(Ok(()), |lack| Err(format!("the [[notifier]] `{}` needs {lack}", notifier.name())))?;
    }
    Ok(())
}
