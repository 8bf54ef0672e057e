//! The long-running process: where it listens, who may see what, and when digests go out.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ipnet::IpNet;
use jiff::civil::Weekday;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;
use crate::time::{MINUTE, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reclaiming {
    Off,
    DryRun,
    Notify,
    Enforce,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// Any but loopback needs a token or a proxy.
    pub listen: SocketAddr,
    /// As browsers reach it, without a path. Notices link to it.
    #[serde(deserialize_with = "origin")]
    pub url: Option<String>,
    /// Between syncs, and between runs of reclaim.
    #[serde(rename = "every_minutes", deserialize_with = "values::positive_minutes")]
    pub every: Millis,
    /// How far reclaim goes.
    pub reclaim: Reclaiming,
    /// For one plan. Only one plan or simulation runs at a time.
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub solver_seconds: f64,
    /// The longest window that a page may ask for.
    pub longest_days: std::num::NonZeroU16,
    /// As `gputhrift token` prints it.
    pub token: Vec<Token>,
    /// A proxy that signs users in, and names them in headers.
    pub proxy: Option<Proxy>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8420).into(),
            url: None,
            every: 5 * MINUTE,
            reclaim: Reclaiming::DryRun,
            solver_seconds: 5.0,
            longest_days: const { std::num::NonZeroU16::new(93).expect("it is not zero") },
            token: Vec::new(),
            proxy: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// Whose it is.
    pub name: String,
    /// Of the token.
    pub sha256: String,
    /// Whether it sees everything.
    #[serde(default)]
    pub operator: bool,
    /// Or else, those that it sees.
    #[serde(default)]
    pub tenants: Vec<String>,
}

/// A proxy that signs users in, and names them in headers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Proxy {
    /// The proxy's own, such as `127.0.0.1/32`. Only their headers are believed.
    #[schemars(with = "Vec<String>")]
    pub addresses: Vec<IpNet>,
    /// The proxy must replace it.
    #[serde(default = "user_header")]
    pub user_header: String,
    /// The proxy must replace it.
    #[serde(default = "groups_header")]
    pub groups_header: String,
    /// They see everything.
    #[serde(default)]
    pub operator_groups: Vec<String>,
    /// They see everything.
    #[serde(default)]
    pub operator_users: Vec<String>,
    /// The tenants that each group sees.
    #[serde(default)]
    pub tenants: BTreeMap<String, Vec<String>>,
    /// A group whose name starts so sees the tenant that the rest of it names.
    pub tenant_prefix: Option<String>,
}

fn user_header() -> String {
    "X-Forwarded-User".to_owned()
}

fn groups_header() -> String {
    "X-Forwarded-Groups".to_owned()
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DigestSettings {
    /// To each user: their own day.
    pub daily: bool,
    /// To each tenant, and the fleet's to the operator.
    pub weekly: bool,
    /// To the head of platform.
    pub monthly: bool,
    /// Of the day, in `timezone`.
    pub hour: u8,
    /// The weekly one covers the seven days before it.
    #[serde(deserialize_with = "super::reclaim::day")]
    #[schemars(with = "String", extend("default" = "monday"))]
    pub weekday: Weekday,
    /// The head of platform's address.
    pub head: Option<String>,
}

impl Default for DigestSettings {
    fn default() -> Self {
        Self { daily: false, weekly: false, monthly: false, hour: 8, weekday: Weekday::Monday, head: None }
    }
}

impl DigestSettings {
    pub fn are_on(&self) -> bool {
        self.daily || self.weekly || self.monthly
    }
}

impl ServerSettings {
    pub fn authenticates(&self) -> bool {
        !self.token.is_empty() || self.proxy.is_some()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        for Token { name, sha256, operator, tenants } in &self.token {
            let lack = match () {
                () if !names.insert(name) => "a name of its own",
                () if sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                    "the `sha256` that `gputhrift token` prints, and not the token"
                }
                () if *operator != tenants.is_empty() => "either `operator = true` or `tenants`",
                () => continue,
            };
            return Err(format!("the [[server.token]] `{name}` needs {lack}"));
        }
        match &self.proxy {
            Some(proxy) if proxy.addresses.is_empty() || proxy.addresses.iter().any(|network| network.prefix_len() == 0) => {
                Err("server.proxy.addresses must be the proxy's own, such as 127.0.0.1/32; whoever is there can claim to be anyone".to_owned())
            }
            _ => Ok(()),
        }
    }
}

fn origin<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(input)?.trim_end_matches('/').to_lowercase();
    let host = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or_default();
    let is_plain = !host.is_empty()
        && host.chars().all(|character| character.is_ascii_alphanumeric() || "-.:[]".contains(character));
    is_plain.then_some(Some(text)).ok_or_else(|| {
        serde::de::Error::custom("the URL should look like https://gpus.example.org, without a path")
    })
}
