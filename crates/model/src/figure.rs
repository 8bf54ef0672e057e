//! A named number with its unit, for what a lever or a calculator found.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Count,
    /// From 0 to 1.
    Ratio,
    /// So many times.
    Factor,
    Money,
    Seconds,
    Minutes,
    Days,
    Months,
    GpuMinutes,
    GpuHours,
    Watts,
    Kilowatts,
    KilowattHours,
    Gibibytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Figure {
    /// For programs; it never changes.
    pub name: &'static str,
    /// The model, month, workload or policy that it is about; empty if it is about all.
    pub of: String,
    /// For people.
    pub title: &'static str,
    /// Null when it is unknown.
    pub value: Option<f64>,
    pub unit: Unit,
}

impl Unit {
    pub fn figure(self, name: &'static str, title: &'static str, value: impl Into<Option<f64>>) -> Figure {
        Figure {
            name,
            of: String::new(),
            title,
            value: value.into().filter(|value| value.is_finite()).map(|value| value + 0.0),
            unit: self,
        }
    }
}

impl Figure {
    pub fn of(self, subject: &str) -> Self {
        Self { of: subject.to_owned(), ..self }
    }
}
