//! The terms in which savings are stated.

use schemars::JsonSchema;
use serde::Serialize;

/// Hours in the month that monthly figures are scaled to.
pub const HOURS_PER_MONTH: f64 = 730.0;
pub const HOURS_PER_YEAR: f64 = 12.0 * HOURS_PER_MONTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SavingKind {
    /// Money that is no longer spent once the GPUs are given back.
    Cash,
    /// The value of the time that is freed on GPUs that are paid for either way.
    Capacity,
}

impl SavingKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cash => "cash",
            Self::Capacity => "capacity",
        }
    }
}

/// A low, an expected and a high estimate of one quantity. Each is null when it is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Estimate {
    pub low: Option<f64>,
    pub expected: Option<f64>,
    pub high: Option<f64>,
}

impl Estimate {
    pub const ZERO: Self = Self { low: Some(0.0), expected: Some(0.0), high: Some(0.0) };

    /// Never below zero, and in order around the expected figure.
    pub fn new(low: f64, expected: f64, high: f64) -> Self {
        let expected = expected.max(0.0);
        Self { low: Some(low.clamp(0.0, expected)), expected: Some(expected), high: Some(high.max(expected)) }
    }

    /// Adds what is known of both; a figure stays unknown only if it is unknown in both.
    pub fn plus(self, other: Self) -> Self {
        let add = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        Self {
            low: add(self.low, other.low),
            expected: add(self.expected, other.expected),
            high: add(self.high, other.high),
        }
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { low: self.low.map(&change), expected: self.expected.map(&change), high: self.high.map(&change) }
    }
}
