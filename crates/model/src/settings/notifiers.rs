//! Where notices go.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NotifierKind {
    Slack,
    Mail,
    Webhook,
    Alertmanager,
    KubernetesEvent,
    Scontrol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MailSecurity {
    #[default]
    Starttls,
    /// From the first byte, as on port 465.
    Implicit,
    None,
}

/// One `[[notifier]]` table. Secrets are named by file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NotifierSettings {
    /// How it is sent.
    pub kind: NotifierKind,
    /// Needed where two are of one kind.
    name: Option<String>,
    /// It takes only these tenants' notices, and none about the fleet.
    pub tenant: Option<String>,
    /// Whether a warning through it allows a cancel. By default, all but Events and `scontrol` do.
    counts: Option<bool>,
    /// A webhook gets every digest, and a chat those about the whole fleet.
    #[serde(default)]
    pub digests: bool,
    /// For one notice.
    #[serde(default = "usual_timeout", deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
    /// A private CA.
    pub ca_file: Option<PathBuf>,
    /// For mail, or basic authentication.
    pub username: Option<String>,
    /// With `username`.
    pub password_file: Option<PathBuf>,

    /// Of a chat, a webhook or Alertmanager.
    pub url: Option<String>,
    /// In place of a `url` that is secret.
    pub url_file: Option<PathBuf>,
    /// Sent with every request.
    pub bearer_token_file: Option<PathBuf>,
    /// Sent with every request.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,

    /// The mail server.
    pub server: Option<String>,
    /// By default 587, 465 or 25, according to `tls`.
    pub port: Option<u16>,
    /// How mail is encrypted.
    #[serde(default)]
    pub tls: MailSecurity,
    /// The sender of mail.
    pub from: Option<String>,
    /// A user without an entry in `addresses` is written to there.
    pub domain: Option<String>,
    /// Mail addresses by user, or else by tenant.
    #[serde(default)]
    pub addresses: BTreeMap<String, String>,
    /// The mail address for notices about the fleet.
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
