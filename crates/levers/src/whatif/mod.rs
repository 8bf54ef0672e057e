//! Calculators, which estimate a saving from a few inputs instead of from telemetry.
//!
//! A lever declares its inputs once, with `inputs!`. The command line and the web form are both built from the
//! resulting [`Field`]s.

mod field;
mod number;
#[cfg(test)]
mod refusals;

use std::collections::BTreeSet;
use std::path::Path;

use gputhrift_model::catalog::{Catalog, GpuModel};
use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_model::site::{SiteData, TokenTimes};

use self::field::MOST_GPUS;
pub(crate) use self::field::inputs;
pub use self::field::{
    AMOUNT, Argument, Arguments, Field, FieldKind, FieldRule, FromArgument, GPU_MODEL, GPU_PRICE, GPUS, HOURS_A_DAY,
    InputFields, MINUTES, NODE_GPUS, POSITIVE, POSITIVE_PRICE, PRICE, PUE, RATIO, TIMES_A_DAY, WATTS,
};
pub use self::number::{between, typed_number, whole_between};
use crate::rightsizing::memory_gib;
use crate::{Lever, LeverConfig};

pub const ONLY_OWNED_POWER: &str = "Only the GPUs' own draw is counted. Saving power saves no money on rented GPUs.";

const LARGEST_FIGURE: f64 = 1e15;

pub struct Answer {
    pub summary: String,
    pub figures: Vec<Figure>,
    pub assumptions: Vec<String>,
}

impl Answer {
    /// Divides the answer's monthly saving into cash and capacity. The change frees or moves `gpus` at the same time.
    pub fn with_cash(mut self, gpus: f64, gpus_per_node: Option<u32>) -> Self {
        let Some(saving) = self.figures.iter_mut().find(|figure| figure.name == "monthly_saving") else { return self };
        let value = saving.value;
        *saving = Unit::Money.figure("monthly_saving", "Value a month", value);
        let Some(per_node) = gpus_per_node.map(f64::from) else {
            let note = "The value is cash only as far as whole rented nodes can be given back. Otherwise it is \
                capacity. Set `gpus-per-node` to see both parts.";
            self.assumptions.push(note.to_owned());
            return self;
        };
        let in_whole_nodes = if per_node == 1.0 { gpus } else { (gpus / per_node + 1e-9).floor() * per_node };
        // A change that costs more does so in cash, whatever becomes of the nodes.
        let cash = value.map(|value| if value > 0.0 { value * (in_whole_nodes / gpus).min(1.0) } else { value });
        let capacity = value.zip(cash).map(|(value, cash)| value - cash);
        self.figures.push(Unit::Money.figure("monthly_cash", "Cash a month", cash));
        self.figures.push(Unit::Money.figure("monthly_capacity", "Capacity a month", capacity));
        let note = "The cash assumes that the GPUs are on as few nodes as possible, and that those nodes are rented \
            without a commitment.";
        self.assumptions.push(note.to_owned());
        self
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CalculatorError {
    #[error("there is no calculator `{0}`")]
    NoCalculator(String),
    #[error("`{lever}` has no flag `{name}`")]
    UnknownField { lever: &'static str, name: String },
    #[error("`{0}` is given more than once")]
    Repeated(String),
    #[error("invalid value `{text}` for `{name}`: {reason}")]
    BadValue { name: String, text: String, reason: String },
    #[error("`{0}` is required")]
    Missing(String),
    #[error("`{0}` or `{1}` is required")]
    MissingBoth(String, &'static str),
    #[error("`{0}` can only be used together with `{1}`")]
    Requires(String, &'static str),
    #[error("`{0}` cannot be used with `{1}`")]
    Conflicts(String, &'static str),
    /// Each value is valid, but together they have no answer.
    #[error("{0}")]
    NoAnswer(String),
}

impl CalculatorError {
    pub fn no_answer(reason: impl Into<String>) -> Self {
        Self::NoAnswer(reason.into())
    }
}

/// A site table that the caller must read before it asks for the answer.
pub struct TableRequest<'a> {
    pub path: &'a Path,
    pub tokens: TokenTimes,
}

pub trait Calculate: Send + Sync {
    /// `site` holds the table that [`Calculate::table`] asked for, and is otherwise empty.
    fn answer(&self, config: &LeverConfig, site: &SiteData) -> Result<Answer, CalculatorError>;

    fn table(&self, _config: &LeverConfig) -> Option<TableRequest<'_>> {
        None
    }
}

type Reader = fn(&Arguments) -> Result<Box<dyn Calculate>, CalculatorError>;

#[derive(Clone, Copy)]
pub struct Calculator {
    /// One line that says what the calculator estimates.
    pub about: &'static str,
    fields: fn() -> Vec<Field>,
    read: Option<Reader>,
}

impl Calculator {
    pub const fn of<I: InputFields + Calculate + 'static>(about: &'static str) -> Self {
        Self { about, fields: I::fields, read: Some(|arguments| Ok(Box::new(I::from_arguments(arguments)?))) }
    }

    /// A calculator that runs the planner's simulation. That reads files and so lives outside this crate; the fields
    /// describe only the web form.
    pub const fn of_planner(about: &'static str, fields: fn() -> Vec<Field>) -> Self {
        Self { about, fields, read: None }
    }

    pub fn uses_planner(&self) -> bool {
        self.read.is_none()
    }

    pub fn fields(&self) -> Vec<Field> {
        (self.fields)()
    }
}

/// A calculator with checked inputs.
pub struct Calculation {
    pub lever: Lever,
    pub inputs: Box<dyn Calculate>,
    /// Without the defaults.
    given: Arguments,
}

impl Calculation {
    pub fn new(lever: Lever, given: Arguments) -> Result<Self, CalculatorError> {
        let mut arguments = given.clone();
        let calculator = lever.calculator();
        let read = calculator.read.ok_or_else(|| CalculatorError::NoCalculator(lever.name().to_owned()))?;
        let fields = calculator.fields();
        for field in &fields {
            field.check_against(|name| arguments.contains_key(name))?;
        }
        for field in &fields {
            if let Some(text) = field.rule.default
                && !arguments.contains_key(&field.name)
            {
                arguments.insert(field.name.clone(), field.read(text)?);
            }
        }
        Ok(Self { lever, inputs: read(&arguments)?, given })
    }

    /// Fills in the prices that were not given, and returns a sentence about each. `price_of` gives the site's price of
    /// a GPU model, and for an empty name the price that applies to every model.
    pub fn with_prices(&self, price_of: impl Fn(&str) -> Option<f64>) -> Result<(Self, Vec<String>), CalculatorError> {
        let mut arguments = self.given.clone();
        let mut sentences = Vec::new();
        for field in self.lever.calculator().fields() {
            let Some(model_field) = field.rule.price_of.filter(|_| !self.given.contains_key(&field.name)) else {
                continue;
            };
            let model: Option<String> = FromArgument::take(&self.given, model_field)?;
            let Some(price) = price_of(model.as_deref().unwrap_or_default()) else { continue };
            let mut with_price = arguments.clone();
            with_price.extend(field.read(&price.to_string()).ok().map(|price| (field.name.clone(), price)));
            // Another field may rule a price out, as slices do for the price of another model.
            if with_price.len() > arguments.len() && Self::new(self.lever, with_price.clone()).is_ok() {
                arguments = with_price;
                let whose = model.map(|model| format!(" of {model}")).unwrap_or_default();
                sentences.push(format!("A GPU-hour{whose} costs {price:.2}, according to [[price]] in the settings."));
            }
        }
        Ok((Self::new(self.lever, arguments)?, sentences))
    }

    /// From the names and values of a web request. It never accepts the name of a file.
    pub fn from_text<'a>(
        lever: Lever,
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, CalculatorError> {
        let (arguments, errors) = read_arguments(lever, pairs);
        errors.into_iter().next().map_or_else(|| Self::new(lever, arguments), Err)
    }

    /// Refuses an answer that is too large to be about a real fleet.
    pub fn answer(&self, config: &LeverConfig, site: &SiteData) -> Result<Answer, CalculatorError> {
        let answer = self.inputs.answer(config, site)?;
        for figure in &answer.figures {
            let size = figure.value.map_or(0.0, f64::abs);
            let problem = match figure.unit {
                Unit::GpuHours if size > MOST_GPUS * HOURS_PER_MONTH => "describe more than a million GPUs",
                _ if !size.is_finite() || size > LARGEST_FIGURE => "give amounts that are too large to be real",
                _ => continue,
            };
            return Err(CalculatorError::NoAnswer(format!("these values {problem}. Check them and their units")));
        }
        Ok(answer)
    }
}

/// Returns the values that can be read, and every mistake, so that a form can show them all at once.
pub fn read_arguments<'a>(
    lever: Lever,
    pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> (Arguments, Vec<CalculatorError>) {
    let fields = lever.calculator().fields();
    let mut arguments = Arguments::new();
    let mut given = BTreeSet::new();
    let mut errors = Vec::new();
    for (name, text) in pairs {
        match fields.iter().find(|field| field.name == name && !matches!(field.rule.kind, FieldKind::File)) {
            None => errors.push(CalculatorError::UnknownField { lever: lever.name(), name: name.to_owned() }),
            Some(_) if !given.insert(name) => errors.push(CalculatorError::Repeated(name.to_owned())),
            Some(field) => match field.read(text) {
                Ok(argument) => _ = arguments.insert(name.to_owned(), argument),
                Err(error) => errors.push(error),
            },
        }
    }
    errors.extend(fields.iter().filter_map(|field| field.check_against(|name| given.contains(name)).err()));
    (arguments, errors)
}

/// Refuses inputs that contradict each other. The reason names the field at fault first, as its flag.
pub fn refuse_if(is_nonsense: bool, reason: impl Into<String>) -> Result<(), CalculatorError> {
    if is_nonsense { Err(CalculatorError::no_answer(reason)) } else { Ok(()) }
}

/// Refuses a need for more memory than these GPUs have.
pub fn check_memory(gib: f64, model: &GpuModel, gpus: f64) -> Result<(), CalculatorError> {
    let Some(room) = memory_gib(model).map(|each| each * gpus.ceil()) else { return Ok(()) };
    refuse_if(gib > room, format!("--memory does not fit on {}, where there are {room:.1} GiB", model.model))
}

pub fn monthly_saving(money: Option<f64>) -> Figure {
    Unit::Money.figure("monthly_saving", "Saving a month", money)
}

pub fn saving_range(low: Option<f64>, high: Option<f64>) -> [Figure; 2] {
    [
        Unit::Money.figure("monthly_saving_low", "Low estimate of that value", low),
        Unit::Money.figure("monthly_saving_high", "High estimate of that value", high),
    ]
}

/// The GPU-hours and the money that permanently freeing this many GPUs saves in a month.
pub fn freed(gpus: f64, price: Option<f64>) -> [Figure; 2] {
    let hours = gpus * HOURS_PER_MONTH;
    [
        Unit::GpuHours.figure("monthly_gpu_hours", "Freed a month", hours),
        monthly_saving(price.map(|price| price * hours)),
    ]
}

/// Looks up the GPU model, if one was named.
pub fn find_model(config: &LeverConfig, name: Option<&str>) -> Result<Option<GpuModel>, CalculatorError> {
    let Some(name) = name else { return Ok(None) };
    match Catalog::with(&config.gpu).find(name).model() {
        Some(model) => Ok(Some(model.clone())),
        None => Err(CalculatorError::NoAnswer(format!(
            "`{name}` is not in the catalog of GPU models. To add a model, use a [[gpu]] table in the settings"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_nodes_are_cash() {
        let parts = |gpus: f64, per_node: Option<u32>| {
            let answer = Answer { summary: String::new(), figures: freed(gpus, Some(1.0)).into(), assumptions: vec![] };
            let figures = answer.with_cash(gpus, per_node).figures;
            figures[1..].iter().map(|figure| (figure.value.unwrap() / 730.0).round()).collect::<Vec<_>>()
        };
        assert_eq!(parts(12.0, Some(8)), [12.0, 8.0, 4.0]);
        assert_eq!(parts(7.0, Some(8)), [7.0, 0.0, 7.0]);
        assert_eq!(parts(7.0, Some(1)), [7.0, 7.0, 0.0]);
        assert_eq!(parts(7.0, None), [7.0]);
    }

    #[test]
    fn a_web_request_is_checked_like_the_command_line() {
        let cases = [
            (Lever::Cooling, "pue=1.5", "`watts` is required"),
            (Lever::Cooling, "watts=700 pue=9", "from 1 to 5"),
            (Lever::Cooling, "watts=700 pue=nan", "from 1 to 5"),
            (Lever::Cooling, "watts=700 watts=1 pue=2", "more than once"),
            (Lever::Cooling, "watts=700 pue=2 new-tariff=1", "together with `tariff`"),
            (Lever::Cooling, "wats=700", "has no flag `wats`"),
            (Lever::PowerCap, "draw=500", "`cap` or `capped-draw`"),
            (Lever::Rightsizing, "rate=2 to-rate=1 slices=7 to-price=1", "cannot be used with `to-price`"),
            (Lever::Quantization, "replicas=1.5", "whole number"),
            (Lever::Quantization, "replicas=2 to=fp12", "is not fp32"),
            (Lever::Autoscaling, "requests=requests.csv", "has no flag `requests`"),
        ];
        for (lever, query, words) in cases {
            let pairs = query.split(' ').filter_map(|pair| pair.split_once('='));
            let error = Calculation::from_text(lever, pairs).err().expect(query).to_string();
            assert!(error.contains(words), "{query}: {error}");
        }
    }
}
