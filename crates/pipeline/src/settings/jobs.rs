//! Settings for the people who run jobs: where `explain` asks, and when they get a notice.

use std::path::PathBuf;

use gputhrift_model::settings::values;
use gputhrift_model::signal::FULL;
use gputhrift_model::time::{HOUR, Millis};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExplainSettings {
    /// URL of the gputhrift server, without a path. `gputhrift explain` asks it when the command line names no source.
    #[serde(deserialize_with = "super::server::origin")]
    pub server: Option<String>,
    /// PEM file with the CA certificates to trust for that server, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The account under which the server runs. If this is set, a user without a token is identified with MUNGE, by a
    /// credential that only this account can decode.
    pub munge_user: Option<String>,
    /// The socket of `munged` on this machine, if it is not in the usual place.
    pub munge_socket: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobNoticeSettings {
    /// Send one notice to the owner of a running workload that leaves some of its GPUs unused.
    pub enabled: bool,
    /// Minutes from the workload's first work until the notice may be sent.
    #[serde(rename = "after_minutes", deserialize_with = "values::positive_minutes")]
    pub after: Millis,
    /// The smallest fraction of the workload's GPUs that must be unused, from 0 to 1.
    #[serde(deserialize_with = "values::ratio")]
    pub unused_share: i32,
}

impl Default for JobNoticeSettings {
    fn default() -> Self {
        Self { enabled: false, after: HOUR, unused_share: FULL / 2 }
    }
}
