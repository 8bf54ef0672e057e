//! The settings that decide what tenants are charged.

use gputhrift_model::settings::values;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The settings that decide what tenants pay.
#[derive(Clone, Debug, Default)]
pub struct BillingConfig {
    pub billing: BillingSettings,
    pub charge: Vec<ChargeRule>,
    pub reservation: Vec<ReservationRule>,
}

impl BillingConfig {
    pub fn has_rate_card(&self) -> bool {
        !self.charge.is_empty() || !self.reservation.is_empty()
    }
}

/// One `[[charge]]` table of the rate card. If several rules match a workload, the rule with the most conditions
/// applies, and among those the one with the latest `from`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChargeRule {
    /// Applies the rate only to this tenant. `*` and `?` are wildcards.
    pub tenant: Option<String>,
    /// Applies the rate only to this GPU model, such as `H100`.
    pub model: Option<String>,
    /// Applies the rate only to Slurm jobs with this QOS. `*` and `?` are wildcards.
    pub qos: Option<String>,
    /// Applies the rate only to Slurm jobs in this partition. `*` and `?` are wildcards.
    pub partition: Option<String>,
    /// Applies the rate only to Kubernetes pods with this priority class. `*` and `?` are wildcards.
    pub priority_class: Option<String>,
    /// Applies the rate only to servers whose [token counters](tokens.md) name this model, such as `*-FP8`. `*` and `?`
    /// are wildcards.
    pub served_model: Option<String>,
    /// Amount that the tenant pays for one unit of `per`, in the currency set by `currency`.
    #[serde(deserialize_with = "values::price")]
    pub rate: f64,
    /// What the rate applies to: every allocated GPU-hour, only useful GPU-hours, a million prompt and generated
    /// tokens, or a million generated tokens. A rate for tokens matches only [workloads that report them](tokens.md),
    /// and that counts as one of its conditions.
    #[serde(default)]
    pub per: ChargeBasis,
    /// First day of the rate, in the time zone set by `timezone`. If it is not set, the rate has no start.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// Day on which the rate ends (exclusive). If it is not set, the rate has no end.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub to: Option<Date>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChargeBasis {
    #[default]
    AllocatedHour,
    UsefulHour,
    MillionTokens,
    MillionOutputTokens,
}

impl ChargeBasis {
    pub fn is_tokens(self) -> bool {
        matches!(self, Self::MillionTokens | Self::MillionOutputTokens)
    }
}

/// One `[[reservation]]` table: GPUs that a tenant pays for, whether or not the tenant uses them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReservationRule {
    /// Name of the tenant that pays for the reservation.
    pub tenant: String,
    /// Amount that the tenant pays for one reserved GPU-hour, in the currency set by `currency`.
    #[serde(deserialize_with = "values::price")]
    pub rate: f64,
    /// Number of reserved GPUs. Set either `gpus` or `slurm`.
    #[serde(default, deserialize_with = "values::gpus")]
    pub gpus: Option<f64>,
    /// GPU model that the reservation covers, such as `H100`. If it is not set, all models are covered.
    pub model: Option<String>,
    /// First day of the reservation, in the time zone set by `timezone`.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// Day on which the reservation ends (exclusive).
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub to: Option<Date>,
    /// Name of a Slurm reservation. Its nodes and times are used instead of `gpus`, `from` and `to`.
    pub slurm: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BillingSettings {
    /// How the cost of unallocated GPU-hours is billed: on a separate line, or divided among the tenants by their cost,
    /// by their GPU-hours, or evenly.
    pub unallocated: Spread,
    /// Which tenants share the cost of an unallocated GPU: all of them, or only those that used the GPU's pool.
    pub spread_within: SpreadScope,
    /// Name of the operator, which a FOCUS export shows as the provider and the invoice issuer.
    pub provider: String,
    /// Whether the GPU instances in [a bill](bills.md) that never joined the cluster are part of the fleet's cost. Set
    /// it to false if the bill also has the GPUs of other teams.
    pub count_other_instances: bool,
}

impl Default for BillingSettings {
    fn default() -> Self {
        Self {
            unallocated: Spread::OwnLine,
            spread_within: SpreadScope::Fleet,
            provider: "GPU fleet".to_owned(),
            count_other_instances: true,
        }
    }
}

/// How the cost of unallocated GPU-hours is billed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    OwnLine,
    ByCost,
    ByHours,
    Evenly,
}

/// The tenants among which the cost of an unallocated GPU is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SpreadScope {
    Fleet,
    Pool,
}

impl BillingSettings {
    pub fn check(&self) -> Result<(), &'static str> {
        if self.spread_within == SpreadScope::Pool && self.unallocated == Spread::OwnLine {
            return Err(
                "`spread_within` in [billing] needs `unallocated` to be \"by-cost\", \"by-hours\" or \"evenly\"",
            );
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("[[reservation]] number {0} needs either `gpus` or `slurm`, and its `from` must be before its `to`")]
pub struct InvalidReservation(usize);

pub fn check_reservations(rules: &[ReservationRule]) -> Result<(), InvalidReservation> {
    for (position, rule) in rules.iter().enumerate() {
        let is_backwards = rule.from.zip(rule.to).is_some_and(|(from, to)| from >= to);
        if rule.gpus.is_some() == rule.slurm.is_some() || is_backwards {
            return Err(InvalidReservation(position + 1));
        }
    }
    Ok(())
}
