//! Describes the inputs of a calculator, and checks their values.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gputhrift_model::site::Precision;

use crate::whatif::{CalculatorError, between, whole_between};

/// Declares a struct of inputs. Each field has a doc comment, which is its help text, and a [`FieldRule`]. A field is
/// required unless it is an `Option` or a `bool`, or its rule has a default.
macro_rules! inputs {
    ($visibility:vis struct $name:ident {
        $($(#[doc = $help:literal])+ $field:ident: $type:ty = $rule:expr,)*
    }) => {
        $visibility struct $name {
            $($field: $type,)*
        }

        impl $crate::whatif::InputFields for $name {
            fn fields() -> Vec<$crate::whatif::Field> {
                vec![$($crate::whatif::Field::new::<$type>(stringify!($field), concat!($($help),+), $rule),)*]
            }

            fn from_arguments(
                arguments: &$crate::whatif::Arguments,
            ) -> Result<Self, $crate::whatif::CalculatorError> {
                Ok(Self { $($field: $crate::whatif::FromArgument::take(arguments, stringify!($field))?,)* })
            }
        }
    };
}
pub(crate) use inputs;

/// `inputs!` implements this.
pub trait InputFields: Sized {
    fn fields() -> Vec<Field>;
    fn from_arguments(arguments: &Arguments) -> Result<Self, CalculatorError>;
}

#[derive(Clone, Debug)]
pub struct Field {
    /// The name of the flag and of the request parameter, such as `gpu-price`.
    pub name: String,
    pub help: &'static str,
    pub is_required: bool,
    pub rule: FieldRule,
}

#[derive(Clone, Copy, Debug)]
pub enum FieldKind {
    /// If the maximum is at most 1, a percentage is also accepted.
    Number {
        min: f64,
        max: f64,
    },
    WholeNumber {
        min: u32,
        max: u32,
    },
    Text,
    GpuModel,
    Precision,
    /// A flag without a value.
    Switch,
    /// A positional argument, which only the command line has.
    File,
}

/// The values that a field accepts, and how it depends on other fields.
#[derive(Clone, Copy, Debug)]
pub struct FieldRule {
    pub kind: FieldKind,
    /// The word that stands for the value in `--help`.
    pub placeholder: &'static str,
    /// What the web form calls the field, if its name does not say enough.
    pub label: Option<&'static str>,
    /// The web form accepts a currency sign.
    pub is_money: bool,
    pub default: Option<&'static str>,
    pub requires: &'static [&'static str],
    pub conflicts_with: &'static [&'static str],
    pub required_unless: Option<&'static str>,
    /// The field is about a file, so the web form leaves it out.
    pub is_about_a_file: bool,
    /// Without a value, the field takes the site's price for the GPU model in the field of this name.
    pub price_of: Option<&'static str>,
}

pub(super) const MOST_GPUS: f64 = 1e6;

pub const AMOUNT: FieldRule = FieldRule::number(0.0, 1e9);
pub const POSITIVE: FieldRule = FieldRule::number(1e-6, 1e9);
pub const PRICE: FieldRule = FieldRule { placeholder: "PRICE", is_money: true, ..AMOUNT };
pub const POSITIVE_PRICE: FieldRule = FieldRule { is_money: true, ..POSITIVE };
pub const GPU_PRICE: FieldRule = PRICE.or_price_of("gpu");
pub const RATIO: FieldRule = FieldRule { placeholder: "RATIO", ..FieldRule::number(0.0, 1.0) };
pub const WATTS: FieldRule = FieldRule::number(1.0, 2_500.0);
pub const PUE: FieldRule = FieldRule::number(1.0, 5.0);
pub const HOURS_A_DAY: FieldRule = FieldRule::number(0.0, 24.0);
pub const GPUS: FieldRule = FieldRule::number(0.01, MOST_GPUS).or("1");
/// Up to 30 days.
pub const MINUTES: FieldRule = FieldRule::number(0.0, 43_200.0);
/// From once in 100 days to once a minute.
pub const TIMES_A_DAY: FieldRule = FieldRule::number(0.01, 1_440.0);
pub const NODE_GPUS: FieldRule = FieldRule::whole_number(1, 1_024);
pub const GPU_MODEL: FieldRule = FieldRule::new(FieldKind::GpuModel, "MODEL").labeled("GPU model");

impl FieldRule {
    pub const fn new(kind: FieldKind, placeholder: &'static str) -> Self {
        Self {
            kind,
            placeholder,
            label: None,
            is_money: false,
            default: None,
            requires: &[],
            conflicts_with: &[],
            required_unless: None,
            is_about_a_file: matches!(kind, FieldKind::File),
            price_of: None,
        }
    }

    pub const fn number(min: f64, max: f64) -> Self {
        Self::new(FieldKind::Number { min, max }, "N")
    }

    pub const fn whole_number(min: u32, max: u32) -> Self {
        Self::new(FieldKind::WholeNumber { min, max }, "N")
    }

    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn labeled(self, label: &'static str) -> Self {
        Self { label: Some(label), ..self }
    }

    pub const fn or_price_of(self, model_field: &'static str) -> Self {
        Self { price_of: Some(model_field), ..self }
    }

    pub const fn requires(self, requires: &'static [&'static str]) -> Self {
        Self { requires, ..self }
    }

    pub const fn conflicts_with(self, conflicts_with: &'static [&'static str]) -> Self {
        Self { conflicts_with, ..self }
    }

    pub const fn required_unless(self, other: &'static str) -> Self {
        Self { required_unless: Some(other), ..self }
    }

    pub const fn about_a_file(self) -> Self {
        Self { is_about_a_file: true, ..self }
    }
}

/// A checked value.
#[derive(Clone, Debug)]
pub enum Argument {
    Number(f64),
    WholeNumber(u32),
    Text(String),
    Precision(Precision),
    Switch(bool),
    File(PathBuf),
}

/// The values that were given, by the names of their fields.
pub type Arguments = BTreeMap<String, Argument>;

fn flag_name(identifier: &str) -> String {
    identifier.replace('_', "-")
}

impl Field {
    pub fn new<T: FromArgument>(identifier: &str, help: &'static str, rule: FieldRule) -> Self {
        let is_required = rule.default.is_none() && T::from_argument(None).is_none();
        Self { name: flag_name(identifier), help: help.trim(), is_required, rule }
    }

    /// What the web form calls the field.
    pub fn label(&self) -> String {
        let word = |word| match word {
            "gpu" | "pue" | "sm" | "dram" | "mtbf" | "sla" => str::to_uppercase(word),
            "gpus" => "GPUs".to_owned(),
            "cpus" => "CPUs".to_owned(),
            _ => word.to_owned(),
        };
        let words = self.name.split('-').map(word).collect::<Vec<_>>().join(" ");
        self.rule.label.map_or_else(|| words[..1].to_uppercase() + &words[1..], str::to_owned)
    }

    /// An error says which values are accepted.
    pub fn parse(&self, text: &str) -> Result<Argument, String> {
        match self.rule.kind {
            FieldKind::Number { min, max } => between(min, max)(text).map(Argument::Number),
            FieldKind::WholeNumber { min, max } => whole_between(min, max)(text).map(Argument::WholeNumber),
            FieldKind::Text | FieldKind::GpuModel => Ok(Argument::Text(text.to_owned())),
            FieldKind::Precision => Precision::try_from(text.to_owned()).map(Argument::Precision),
            FieldKind::Switch => Ok(Argument::Switch(text != "false")),
            FieldKind::File => Ok(Argument::File(text.into())),
        }
    }

    pub(super) fn read(&self, text: &str) -> Result<Argument, CalculatorError> {
        let refusal = |reason| CalculatorError::BadValue { name: self.name.clone(), text: text.to_owned(), reason };
        self.parse(text).map_err(refusal)
    }

    /// Checks the parts of the rule that involve other fields.
    pub(super) fn check_against(&self, is_given: impl Fn(&str) -> bool) -> Result<(), CalculatorError> {
        if !is_given(&self.name) {
            return match self.rule.required_unless {
                Some(other) if !is_given(other) => Err(CalculatorError::MissingBoth(self.name.clone(), other)),
                _ if self.is_required => Err(CalculatorError::Missing(self.name.clone())),
                _ => Ok(()),
            };
        }
        if let Some(other) = self.rule.conflicts_with.iter().find(|other| is_given(other)) {
            return Err(CalculatorError::Conflicts(self.name.clone(), other));
        }
        if let Some(other) = self.rule.requires.iter().find(|other| !is_given(other)) {
            return Err(CalculatorError::Requires(self.name.clone(), other));
        }
        Ok(())
    }
}

/// A type that a field of `inputs!` can have.
pub trait FromArgument: Sized {
    fn from_argument(argument: Option<&Argument>) -> Option<Self>;

    fn take(arguments: &Arguments, identifier: &str) -> Result<Self, CalculatorError> {
        let name = flag_name(identifier);
        Self::from_argument(arguments.get(&name)).ok_or(CalculatorError::Missing(name))
    }
}

macro_rules! from_variants {
    ($($variant:ident: $type:ty),*) => {$(
        impl FromArgument for $type {
            fn from_argument(argument: Option<&Argument>) -> Option<Self> {
                let Argument::$variant(value) = argument?.clone() else { return None };
                Some(value)
            }
        }
    )*};
}
from_variants!(Number: f64, WholeNumber: u32, Text: String, Precision: Precision, File: PathBuf);

impl FromArgument for bool {
    fn from_argument(argument: Option<&Argument>) -> Option<Self> {
        Some(matches!(argument, Some(Argument::Switch(true))))
    }
}

impl<T: FromArgument> FromArgument for Option<T> {
    fn from_argument(argument: Option<&Argument>) -> Option<Self> {
        match argument {
            Some(_) => T::from_argument(argument).map(Some),
            None => Some(None),
        }
    }
}
