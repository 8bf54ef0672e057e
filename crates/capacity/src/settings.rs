//! The `[[queue_limit]]` tables of the settings.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

/// One `[[queue_limit]]` table: the most GPUs of one model that the scheduler lets a tenant or a user hold at once.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueLimit {
    /// Each tenant that matches has this limit. `*` and `?` are wildcards. Set either `tenant` or `user`.
    pub tenant: Option<String>,
    /// Each user that matches has this limit. `*` and `?` are wildcards.
    pub user: Option<String>,
    /// Applies the limit only to this GPU model, such as `H100`.
    pub model: Option<String>,
    /// The number of GPUs.
    #[schemars(with = "u32")]
    pub gpus: NonZeroU32,
}

pub fn check_queue_limits(limits: &[QueueLimit]) -> Result<(), String> {
    match limits.iter().position(|limit| limit.tenant.is_some() == limit.user.is_some()) {
        Some(position) => Err(format!("[[queue_limit]] number {} needs either `tenant` or `user`", position + 1)),
        None => Ok(()),
    }
}
