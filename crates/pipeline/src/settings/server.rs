//! Settings of `gputhrift serve`: its address, who may see what, and when digests are sent.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;

use gputhrift_model::settings::values;
use gputhrift_model::time::{MINUTE, Millis};
use ipnet::IpNet;
use jiff::civil::Weekday;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// Address and port to listen on. Any address other than loopback requires a token or a proxy.
    pub listen: SocketAddr,
    /// Public URL of the server, without a path. Notices and digests link to this URL.
    #[serde(deserialize_with = "origin")]
    pub url: Option<String>,
    /// Minutes between syncs, and between reclaim runs.
    #[serde(rename = "every_minutes", deserialize_with = "values::positive_minutes")]
    pub every: Millis,
    /// What reclaim may do: nothing (`off`), only list candidates (`dry-run`), warn owners (`notify`), or warn owners
    /// and then stop their workloads (`enforce`).
    pub reclaim: Reclaiming,
    /// Seconds that the planner may spend on one plan. Only one plan or simulation runs at a time.
    #[serde(deserialize_with = "values::timeout_seconds")]
    pub solver_seconds: f64,
    /// Longest period, in days, that a page or an API request may ask for.
    pub longest_days: std::num::NonZeroU16,
    /// Access tokens for the dashboard and the API. `gputhrift token` prints these entries.
    pub token: Vec<Token>,
    /// Single sign-on (SSO) through a reverse proxy that authenticates users and passes their identity in headers.
    pub proxy: Option<Proxy>,
    /// Identifies the users of [`gputhrift explain`](jobs.md#on-a-login-node) with MUNGE.
    pub munge: MungeSettings,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MungeSettings {
    /// Let each user of the cluster see their own workloads with a MUNGE credential. The server's machine must run
    /// `munged` with the cluster's key, and know the cluster's users.
    pub enabled: bool,
    /// The socket of `munged`, if it is not in the usual place.
    pub socket: Option<PathBuf>,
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
            munge: MungeSettings::default(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// Name of the token's owner, shown in the log and in the history of findings.
    pub name: String,
    /// SHA-256 hash of the token, in hexadecimal. The token itself is never stored.
    pub sha256: String,
    /// Give access to all tenants and to administrative pages.
    #[serde(default)]
    pub operator: bool,
    /// Tenants whose data the token may see. Set exactly one of `tenants`, `user` and `operator`.
    #[serde(default)]
    pub tenants: Vec<String>,
    /// The token sees only the workloads of this user, under any tenant.
    pub user: Option<String>,
}

/// Single sign-on (SSO) through a reverse proxy that authenticates users and passes their identity in headers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Proxy {
    /// Networks that the proxy connects from, such as `127.0.0.1/32`. Identity headers from other addresses are
    /// ignored.
    #[schemars(with = "Vec<String>")]
    pub addresses: Vec<IpNet>,
    /// Header that contains the user name. The proxy must overwrite any value that the client sends.
    #[serde(default = "user_header")]
    pub user_header: String,
    /// Header that lists the user's groups, separated by commas. The proxy must overwrite any value that the client
    /// sends.
    #[serde(default = "groups_header")]
    pub groups_header: String,
    /// Groups whose members have access to all tenants and to administrative pages.
    #[serde(default)]
    pub operator_groups: Vec<String>,
    /// Users who have access to all tenants and to administrative pages.
    #[serde(default)]
    pub operator_users: Vec<String>,
    /// For each group, the tenants whose data its members may see.
    #[serde(default)]
    pub tenants: BTreeMap<String, Vec<String>>,
    /// Prefix that maps groups to tenants. With `gpu-`, members of the group `gpu-vision` see the tenant `vision`.
    pub tenant_prefix: Option<String>,
    /// Let every user who signs in see their own workloads, also without a tenant's group. The name in `user_header`
    /// must be the user's name in the scheduler.
    #[serde(default)]
    pub own_workloads: bool,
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
    /// Send each user a digest of their own GPU usage on the previous day.
    pub daily: bool,
    /// Send each tenant a weekly digest of its usage, and send the operator one for the whole fleet.
    pub weekly: bool,
    /// Send a monthly digest for the whole fleet to the address in `head`.
    pub monthly: bool,
    /// Hour of the day (0 to 23, in `timezone`) at which digests are sent.
    pub hour: u8,
    /// Day on which the weekly digest is sent. The digest covers the seven days before that day.
    #[serde(deserialize_with = "gputhrift_reclaim::settings::day")]
    #[schemars(with = "String", extend("default" = "monday"))]
    pub weekday: Weekday,
    /// Email address that receives the monthly digest, usually the head of platform.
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
        !self.token.is_empty() || self.proxy.is_some() || self.munge.enabled
    }

    pub fn check(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        for Token { name, sha256, operator, tenants, user } in &self.token {
            let missing = if !names.insert(name) {
                "a unique name"
            } else if sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                "the `sha256` that `gputhrift token` prints, and not the token"
            } else if [*operator, !tenants.is_empty(), user.is_some()].iter().filter(|&&is_set| is_set).count() != 1 {
                "either `operator = true` or `tenants` or `user`"
            } else if user.as_deref() == Some("") {
                "a name in `user`"
            } else {
                continue;
            };
            return Err(format!("the [[server.token]] `{name}` needs {missing}"));
        }
        if let Some(Proxy { addresses, .. }) = &self.proxy
            && (addresses.is_empty() || addresses.iter().any(|network| network.prefix_len() == 0))
        {
            let message = "server.proxy.addresses must list only the proxy's addresses, such as 127.0.0.1/32, \
                because a client at a listed address can claim to be any user";
            return Err(message.to_owned());
        }
        Ok(())
    }
}

pub(super) fn origin<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(input)?.trim_end_matches('/').to_lowercase();
    let host = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or_default();
    let is_plain = !host.is_empty()
        && host.chars().all(|character| character.is_ascii_alphanumeric() || "-.:[]".contains(character));
    if !is_plain {
        return Err(serde::de::Error::custom("the URL should look like https://gpus.example.org, without a path"));
    }
    Ok(Some(text))
}
