//! Where notices go.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use gputhrift_model::roster::control::NotifierKind;
use gputhrift_model::settings::values;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MailSecurity {
    /// Connect without encryption, and then require STARTTLS, as on port 587.
    #[default]
    Starttls,
    /// Use TLS from the start of the connection, as on port 465.
    Implicit,
    /// Send mail without any encryption, as on port 25.
    None,
}

/// One `[[notifier]]` table. Secrets are given as the names of the files that contain them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NotifierSettings {
    /// The channel through which this notifier sends messages.
    pub kind: NotifierKind,
    /// A name for this notifier in logs. It is required if two notifiers are of the same kind.
    name: Option<String>,
    /// Send only notices about tenants that match this pattern, and none about the whole fleet.
    pub tenant: Option<String>,
    /// Whether a warning sent through this notifier counts as delivered, which allows the workload to be stopped. The
    /// default is false for `kubernetes-event` and `scontrol`, and true for the others. By default, an Alertmanager
    /// alert counts only if it is routed to a receiver.
    counts: Option<bool>,
    /// If true, a webhook gets every digest and budget notice, and a chat gets those that are for the operator.
    #[serde(default)]
    pub digests: bool,
    /// Seconds to wait for one message to be sent.
    #[serde(default = "usual_timeout", deserialize_with = "values::timeout_seconds")]
    pub timeout_seconds: f64,
    /// A PEM file with the private certificate authority that signed the server's certificate.
    pub ca_file: Option<PathBuf>,
    /// The user name for the mail server, or for HTTP basic authentication.
    pub username: Option<String>,
    /// A file that contains the password for `username`.
    pub password_file: Option<PathBuf>,

    /// The URL of the chat webhook, the webhook or Alertmanager.
    pub url: Option<String>,
    /// A file that contains the URL. Use it instead of `url` if the URL is secret.
    pub url_file: Option<PathBuf>,
    /// A file that contains a bearer token to send with every HTTP request.
    pub bearer_token_file: Option<PathBuf>,
    /// Extra HTTP headers to send with every request.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,

    /// The host name of the SMTP server, without a port.
    pub server: Option<String>,
    /// The port of the SMTP server. The default is 587, 465 or 25, depending on `tls`.
    pub port: Option<u16>,
    /// How the connection to the SMTP server is encrypted.
    #[serde(default)]
    pub tls: MailSecurity,
    /// The sender address of every mail, such as `GPU platform <gpus@example.org>`.
    pub from: Option<String>,
    /// The mail domain for users who have no entry in `addresses`. Their mail goes to USER@DOMAIN.
    pub domain: Option<String>,
    /// Mail addresses by user name or tenant name. A tenant's address is used if the user has none.
    #[serde(default)]
    pub addresses: BTreeMap<String, String>,
    /// The mail address for messages to the operator: halts, failed stops, tests, fleet digests and budget notices.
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

    /// Whether a warning through this notifier allows a stop. An Event or a line in a job's output is easy to miss.
    pub fn counts(&self) -> bool {
        self.counts.unwrap_or(!matches!(self.kind, NotifierKind::KubernetesEvent | NotifierKind::Scontrol))
    }

    /// Alertmanager also accepts alerts that go nowhere, so it is asked unless the site has said whether it counts.
    pub fn needs_its_routing_checked(&self) -> bool {
        self.kind == NotifierKind::Alertmanager && self.counts.is_none()
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.ca_file, &mut self.password_file, &mut self.url_file, &mut self.bearer_token_file]
            .into_iter()
            .flatten()
    }

    fn missing(&self) -> Option<&'static str> {
        match self.kind {
            NotifierKind::Slack | NotifierKind::Webhook | NotifierKind::Alertmanager => {
                (self.url.is_some() == self.url_file.is_some()).then_some("either `url` or `url_file`")
            }
            NotifierKind::Mail if self.server.is_none() || self.from.is_none() => Some("`server` and `from`"),
            NotifierKind::Mail if self.domain.is_none() && self.addresses.is_empty() && self.operator.is_none() => {
                Some("`domain` or `addresses`, so that it can find the mail addresses of owners")
            }
            NotifierKind::Mail if self.username.is_some() && self.tls == MailSecurity::None => {
                Some("TLS, or its password would be sent unencrypted")
            }
            _ => None,
        }
        .or((self.username.is_some() != self.password_file.is_some())
            .then_some("`username` and `password_file` together"))
    }
}

pub fn check_notifiers(notifiers: &[NotifierSettings]) -> Result<(), String> {
    let mut names = BTreeSet::new();
    for notifier in notifiers {
        let missing = notifier.missing().or((!names.insert(notifier.name())).then_some("a `name` of its own"));
        if let Some(missing) = missing {
            return Err(format!("the [[notifier]] `{}` needs {missing}", notifier.name()));
        }
    }
    Ok(())
}
