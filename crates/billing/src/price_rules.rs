//! The `[[price]]` tables of the settings: which GPUs each one prices, and on what terms.

use std::num::NonZeroU16;

use gputhrift_ledger::{CardRecord, Ledger};
use gputhrift_model::catalog::{GpuModel, name_words};
use gputhrift_model::finding::HOURS_PER_YEAR;
use gputhrift_model::patterns::{glob_matches, model_matches};
use gputhrift_model::roster::{CapacityType, Node};
use gputhrift_model::settings::values;
use gputhrift_model::spelling::value_matches;
use gputhrift_model::telemetry::{Card, Labels};
use gputhrift_model::units::Rate;
use jiff::civil::Date;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::prices::Terms;

/// One `[[price]]` table. It sets what a GPU costs the operator, for the GPUs that match all of its conditions.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PriceRule {
    /// Applies the price only to this GPU model. Whole words are compared, so `A10` does not match an A100.
    pub model: Option<String>,
    /// Applies the price only to nodes with this name. `*` and `?` are wildcards.
    pub node: Option<String>,
    /// Applies the price only to GPUs that have all of these node labels, Prometheus labels or table columns.
    #[serde(default)]
    pub labels: Labels,
    /// Applies the price only to nodes of this instance type, such as `p5.48xlarge`. `*` and `?` are wildcards.
    pub instance_type: Option<String>,
    /// Applies the price only to nodes whose labels say that they are `on-demand`, `spot` or `reserved`. A node without
    /// such a label is on demand.
    #[schemars(with = "Option<String>")]
    pub capacity_type: Option<CapacityType>,
    /// First day on which the price applies, in the time zone set by `timezone`.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// Price of one rented GPU-hour, in the currency set by `currency`.
    #[serde(default, deserialize_with = "values::optional_price")]
    pub rate: Option<f64>,
    /// Price of one hour of a whole rented node, which is spread over the node's GPUs. Use it instead of `rate`.
    #[serde(default, deserialize_with = "values::optional_price")]
    pub node_rate: Option<f64>,
    /// Number of GPUs by which `node_rate` is divided. Set it only if the input does not show all GPUs of each node.
    #[schemars(with = "Option<u16>")]
    pub node_gpus: Option<NonZeroU16>,
    /// Set to true if you pay the rate whether or not the GPU is used. Freeing such a GPU saves capacity, not cash.
    #[serde(default)]
    pub committed: bool,
    /// Set to true if these GPUs are spot capacity and no node label says so. A commitment never covers them.
    #[serde(default)]
    pub spot: bool,
    /// Set to true if your provider bills each GPU on its own, so that you can give back one GPU and keep its node.
    #[serde(default)]
    pub billed_singly: bool,
    /// Purchase and electricity costs of GPUs that you own. Use it instead of `rate`.
    pub owned: Option<Owned>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Owned {
    /// Purchase price of one GPU, including its share of the server's price.
    #[serde(deserialize_with = "values::price")]
    pub purchase_price: f64,
    /// Number of years over which the purchase price is depreciated.
    #[serde(deserialize_with = "values::lifetime_years")]
    pub lifetime_years: f64,
    /// Power usage effectiveness (PUE): the facility's total power divided by the power of its IT equipment.
    #[serde(deserialize_with = "values::pue")]
    pub pue: f64,
    /// Price of one kWh of electricity, in the currency set by `currency`.
    #[serde(deserialize_with = "values::price")]
    pub tariff_per_kwh: f64,
    /// Power draw in watts to assume for hours without a power reading. If it is not set, an allocated GPU is assumed
    /// to draw its power limit.
    #[serde(default, deserialize_with = "values::optional_watts")]
    pub power_w: Option<f64>,
    /// Power draw in watts to assume for an unallocated GPU without a power reading. If neither this nor `power_w` is
    /// set, the electricity of those hours is unknown, and is left out with a warning.
    #[serde(default, deserialize_with = "values::optional_watts")]
    pub idle_power_w: Option<f64>,
}

impl Owned {
    pub fn rate_at(&self, watts: f64) -> Rate {
        let capital = self.purchase_price / (self.lifetime_years * HOURS_PER_YEAR);
        Rate::per_hour(capital + watts / 1e3 * self.pue * self.tariff_per_kwh)
    }

    /// The draw of an unallocated GPU without a power reading.
    pub fn idle_watts(&self) -> Option<f64> {
        self.idle_power_w.or(self.power_w)
    }
}

impl PriceRule {
    /// Whether the rule's conditions hold for the GPU at any time.
    pub fn ever_covers(&self, record: &CardRecord, ledger: &Ledger) -> bool {
        let mut states = ledger.nodes.of(&record.card.cluster, &record.card.node).peekable();
        let covers_node = match states.peek() {
            Some(_) => states.any(|state| self.covers_node(Some(&state.node))),
            None => self.covers_node(None),
        };
        covers_node && self.covers(&record.card, record.model.as_deref())
    }

    pub(crate) fn covers(&self, card: &Card, model: Option<&GpuModel>) -> bool {
        let has_label = |(key, pattern): (&String, &String)| {
            card.labels.get(key).is_some_and(|values| values.iter().any(|value| value_matches(pattern, value)))
        };
        self.model.as_ref().is_none_or(|pattern| model_matches(pattern, card, model))
            && self.node.as_ref().is_none_or(|pattern| glob_matches(pattern, &card.node))
            && self.labels.iter().all(has_label)
    }

    pub(crate) fn covers_node(&self, node: Option<&Node>) -> bool {
        let instance_type = node.map_or("", |node| &node.instance_type);
        // Azure's price list and its node labels differ in case.
        let is_of_type = |pattern: &String| {
            !instance_type.is_empty() && glob_matches(&pattern.to_lowercase(), &instance_type.to_lowercase())
        };
        self.instance_type.as_ref().is_none_or(is_of_type)
            && self.capacity_type.is_none_or(|wanted| wanted == capacity_type(node))
    }

    /// Whether a change to a node can change whether the rule applies.
    pub(crate) fn follows_the_node(&self) -> bool {
        !self.labels.is_empty() || self.instance_type.is_some() || self.capacity_type.is_some()
    }

    pub fn needs_node_size(&self) -> bool {
        self.node_rate.is_some() && self.node_gpus.is_none()
    }

    /// Such as `rented, model H100, from 2026-04-15`.
    pub fn describe(&self) -> String {
        let terms = match self {
            Self { owned: Some(_), .. } => "owned",
            Self { committed: true, .. } => "committed",
            Self { spot: true, .. } => "spot",
            _ => "rented",
        };
        let parts = [
            Some(terms.to_owned()),
            self.node_rate.map(|rate| format!("{rate} per node-hour")),
            self.billed_singly.then(|| "GPUs billed singly".to_owned()),
            self.model.as_ref().map(|model| format!("model {model}")),
            self.instance_type.as_ref().map(|name| format!("instance type {name}")),
            self.capacity_type.map(|capacity_type| format!("{} nodes", capacity_type.name())),
            self.node.as_ref().map(|node| format!("node {node}")),
        ];
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let from = self.from.iter().map(|date| format!("from {date}"));
        parts.into_iter().flatten().chain(labels).chain(from).collect::<Vec<_>>().join(", ")
    }

    /// The conditions rank in this order: node, labels, capacity type, instance type, model. Within each, the longer
    /// condition is the more precise.
    pub(crate) fn precision(&self) -> impl Ord + use<> {
        let literal = |pattern: &String| pattern.chars().filter(|c| !matches!(c, '*' | '?')).count();
        (
            self.node.as_ref().map(literal),
            self.labels.len(),
            self.capacity_type.is_some(),
            self.instance_type.as_ref().map(literal),
            self.model.as_ref().map(|pattern| name_words(pattern).len()),
        )
    }

    pub(crate) fn terms(&self) -> Option<Terms> {
        let of_node = |rate: f64| match self.node_gpus {
            Some(gpus) => Terms::Rented(Rate::per_hour(rate / f64::from(gpus.get()))),
            None => Terms::RentedNode(Rate::per_hour(rate)),
        };
        let of_gpu = self.rate.map(|rate| Terms::Rented(Rate::per_hour(rate)));
        self.owned.map(Terms::Owned).or(of_gpu).or(self.node_rate.map(of_node))
    }

    fn conditions(&self) -> impl PartialEq {
        (&self.model, &self.node, &self.labels, &self.instance_type, self.capacity_type, self.from)
    }

    fn contradiction(&self) -> Option<&'static str> {
        let prices = [self.rate.is_some(), self.node_rate.is_some(), self.owned.is_some()];
        let is_spot = self.spot || self.capacity_type == Some(CapacityType::Spot);
        if prices.into_iter().filter(|&is_set| is_set).count() != 1 {
            Some("needs exactly one price: either `rate` or `owned` for a GPU, or `node_rate` for a node")
        } else if self.node_gpus.is_some() && self.node_rate.is_none() {
            Some("has `node_gpus`, which divides a `node_rate`, but it has no `node_rate`")
        } else if self.billed_singly && self.rate.is_none() {
            Some("has `billed_singly`, so it needs the `rate` of one rented GPU")
        } else if is_spot && (self.committed || self.owned.is_some()) {
            Some("is for spot capacity, which cannot be `committed` or `owned`")
        } else {
            None
        }
    }
}

/// Not every provider labels the nodes that are on demand.
pub(crate) fn capacity_type(node: Option<&Node>) -> CapacityType {
    node.and_then(|node| node.capacity_type).unwrap_or(CapacityType::OnDemand)
}

pub fn check_prices(rules: &[PriceRule]) -> Result<(), String> {
    for (position, rule) in rules.iter().enumerate() {
        let number = position + 1;
        if let Some(contradiction) = rule.contradiction() {
            return Err(format!("[[price]] number {number} {contradiction}"));
        }
        if let Some(earlier) = rules[..position].iter().position(|other| other.conditions() == rule.conditions()) {
            return Err(format!(
                "[[price]] numbers {} and {number} price the same GPUs from the same day; give one a `from` date",
                earlier + 1
            ));
        }
    }
    Ok(())
}
