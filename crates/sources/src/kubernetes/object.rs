//! The few fields that are read of any Kubernetes object, of any kind and version.

use std::collections::BTreeMap;

use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Quantities and labels, which YAML may give as numbers.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Values(pub Option<BTreeMap<String, Value>>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub kind: String,
    pub metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
    #[serde(deserialize_with = "or_null")]
    pub items: Vec<Object>,
    /// For an object made from metrics: from their first sample to their last, which is open while they go on.
    #[serde(skip)]
    pub observed: Option<(Interval, bool)>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub creation_timestamp: Moment,
    pub deletion_timestamp: Moment,
    pub labels: Values,
    pub annotations: Values,
    #[serde(deserialize_with = "or_null")]
    pub owner_references: Vec<Reference>,
    #[serde(rename = "continue")]
    pub next_page: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub priority_class_name: String,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resource_claims: Vec<Value>,
    pub unschedulable: bool,
    pub driver: String,
    pub pool: Value,
    /// A slice's list, or a claim's requests.
    pub devices: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[serde(deserialize_with = "or_null")]
    pub command: Vec<Value>,
    #[serde(deserialize_with = "or_null")]
    pub args: Vec<Value>,
    pub restart_policy: String,
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub limits: Values,
    pub requests: Values,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub start_time: Moment,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<Value>,
    pub init_container_statuses: Vec<Value>,
    pub capacity: Values,
    pub allocatable: Values,
    pub allocation: Value,
    pub reserved_for: Vec<Reference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Value,
    pub last_transition_time: Moment,
    pub last_heartbeat_time: Moment,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Moment(pub Option<Millis>);

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Some(text) = Option::<String>::deserialize(input)? else { return Ok(Self(None)) };
        moment(&text)
            .map(|at| Self(Some(at)))
            .ok_or_else(|| serde::de::Error::custom(format!("`{text}` is not a time")))
    }
}

pub fn moment(text: &str) -> Option<Millis> {
    Some(text.parse::<jiff::Timestamp>().ok()?.as_millisecond()).filter(|at| (0..END_OF_TIME).contains(at))
}

fn or_null<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// Another kind may use a field's name for something else. A pod's or node's own fields never fail.
fn or_default<'de, D: Deserializer<'de>, T: serde::de::DeserializeOwned + Default>(
    input: D,
) -> Result<T, D::Error> {
    let value = Value::deserialize(input)?;
    let is_core = ["containers", "capacity", "qosClass"].iter().any(|key| !value[key].is_null());
    serde_json::from_value(value)
        .or_else(|error| if is_core { Err(serde::de::Error::custom(error)) } else { Ok(T::default()) })
}

impl Values {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().map(|(key, _)| key.as_str())
    }

    /// Empty when it is absent.
    pub fn text(&self, key: &str) -> String {
        match self.0.as_ref().and_then(|values| values.get(key)) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        }
    }

    /// The API writes 3000 as `3k`.
    pub fn number(&self, key: &str) -> Option<f64> {
        let text = self.text(key);
        let (digits, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = [("", 1.0), ("k", 1e3), ("Ki", 1_024.0), ("m", 1e-3)]
            .into_iter()
            .find(|(known, _)| *known == suffix)?
            .1;
        digits.parse::<f64>().ok().map(|number| number * scale).filter(|number| (0.0..1e7).contains(number))
    }

    pub fn count(&self, key: &str) -> u32 {
        self.number(key).unwrap_or(0.0) as u32
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.get_or_insert_default().insert(key.to_owned(), value.into());
    }
}

impl Metadata {
    pub fn controller(&self) -> Option<&Reference> {
        self.owner_references.iter().find(|owner| owner.controller).or(self.owner_references.first())
    }
}

impl Object {
    /// The last moment that the object shows to have come.
    pub fn latest_time(&self) -> Option<Millis> {
        let conditions = self
            .status
            .conditions
            .iter()
            .flat_map(|condition| [condition.last_transition_time, condition.last_heartbeat_time]);
        let times = conditions
            .chain([self.metadata.creation_timestamp, self.status.start_time])
            .filter_map(|moment| moment.0);
        times.chain(self.finished()).chain(self.observed.map(|(time, _)| time.end)).max()
    }

    /// When the last of a pod's containers to end did.
    pub fn finished(&self) -> Option<Millis> {
        let containers = self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        containers
            .filter_map(|status| moment(status["state"]["terminated"]["finishedAt"].as_str()?))
            .filter(|&at| at > 0)
            .max()
    }
}
