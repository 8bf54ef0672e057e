//! Who the tenants are, and what they are charged.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values;
use crate::telemetry::Labels;

/// One `[[tenant]]` table. The first whose conditions all hold applies.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantRule {
    /// The tenant that it gives.
    pub name: Option<String>,
    /// Takes the name from this label of the workload.
    pub name_from_label: Option<String>,
    /// The cost centre that it gives. Also spelled `cost_center`.
    #[serde(alias = "cost_center")]
    pub cost_centre: Option<String>,
    /// A condition: a Slurm account, a namespace, or a table's tenant. Also spelled `namespace`.
    #[serde(alias = "namespace")]
    pub account: Option<String>,
    /// A condition.
    pub user: Option<String>,
    /// A condition.
    pub cluster: Option<String>,
    /// Conditions on the workload's labels.
    pub labels: Labels,
}

/// One `[[charge]]` table of the rate card. The one with the most conditions that all hold applies.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChargeRule {
    /// A condition.
    pub tenant: Option<String>,
    /// A condition.
    pub model: Option<String>,
    /// A condition.
    pub qos: Option<String>,
    /// A condition.
    pub partition: Option<String>,
    /// A condition.
    pub priority_class: Option<String>,
    /// For one GPU-hour.
    #[serde(deserialize_with = "values::price")]
    pub rate: f64,
    /// Which hours are charged.
    #[serde(default)]
    pub per: ChargeBasis,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChargeBasis {
    #[default]
    AllocatedHour,
    UsefulHour,
}

/// GPUs that a tenant pays for, used or not.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReservationRule {
    /// Who pays.
    pub tenant: String,
    /// For one reserved GPU-hour.
    #[serde(deserialize_with = "values::price")]
    pub rate: f64,
    /// How many.
    #[serde(default, deserialize_with = "values::gpus")]
    pub gpus: Option<f64>,
    /// Of which model.
    pub model: Option<String>,
    /// The first day.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// The first day left out.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub to: Option<Date>,
    /// A Slurm reservation, whose nodes and times stand for `gpus`, `from` and `to`.
    pub slurm: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BillingSettings {
    /// Who bears the cost of unallocated hours.
    pub unallocated: Spread,
    /// The operator's name in a FOCUS export.
    pub provider: String,
}

impl Default for BillingSettings {
    fn default() -> Self {
        Self { unallocated: Spread::OwnLine, provider: "GPU fleet".to_owned() }
    }
}

/// Who bears the cost of unallocated hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    OwnLine,
    ByCost,
    ByHours,
    Evenly,
}

pub(super) fn check(tenants: &[TenantRule], reservations: &[ReservationRule]) -> Result<(), String> {
    let is_idle = |rule: &TenantRule| {
        rule.name.is_none() && rule.name_from_label.is_none() && rule.cost_centre.is_none()
    };
    if let Some(position) =
        tenants.iter().position(|rule| is_idle(rule) || rule.name.is_some() && rule.name_from_label.is_some())
    {
        return Err(format!(
            "[[tenant]] number {} needs `name`, `name_from_label` or `cost_centre`, and not both of \
             the first two",
            position + 1
        ));
    }
    let is_backwards = |rule: &ReservationRule| rule.from.zip(rule.to).is_some_and(|(from, to)| from >= to);
    if let Some(position) =
        reservations.iter().position(|rule| rule.gpus.is_some() == rule.slurm.is_some() || is_backwards(rule))
    {
        return Err(format!(
            "[[reservation]] number {} needs either `gpus` or `slurm`, and `from` before `to`",
            position + 1
        ));
    }
    Ok(())
}
