//! Reads the fields of a form or an API request, and collects every mistake instead of stopping at the first.

use std::fmt::Display;

use gputhrift_pipeline::Error;
use gputhrift_report::figures::Figures;

use crate::context::RequestContext;
use crate::reply::HttpError;

pub enum Problem {
    Missing,
    /// The cause has the form "it must be a number".
    Invalid {
        text: String,
        cause: String,
    },
    /// A whole message. It may name other fields, as `--name` or in backticks.
    Other(String),
}

#[derive(Default)]
pub struct FormErrors {
    /// With the name of each field.
    pub fields: Vec<(String, Problem)>,
    /// An error that belongs to no field.
    pub other: Option<HttpError>,
}

pub struct Form<'a> {
    context: &'a RequestContext<'a>,
    errors: FormErrors,
}

impl<'a> Form<'a> {
    pub fn new(context: &'a RequestContext<'a>) -> Self {
        Self { context, errors: FormErrors::default() }
    }

    /// The value without the spaces around it, unless that leaves nothing.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.context.get(name).map(str::trim).filter(|text| !text.is_empty())
    }

    /// `None` if the field is empty or wrong.
    pub fn optional<T, E: Display>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Option<T> {
        self.parse(name, self.text(name)?, parse)
    }

    pub fn required<T, E: Display>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Option<T> {
        self.require(name);
        self.optional(name, parse)
    }

    pub fn require(&mut self, name: &str) {
        if self.text(name).is_none() {
            self.add(name, Problem::Missing);
        }
    }

    /// For a parameter that may be repeated.
    pub fn each<T, E: Display>(&mut self, name: &'a str, parse: impl Fn(&str) -> Result<T, E>) -> Vec<T> {
        let texts = self.context.all(name).map(str::trim).filter(|text| !text.is_empty());
        texts.filter_map(|text| self.parse(name, text, &parse)).collect()
    }

    pub fn parse<T, E: Display>(&mut self, name: &str, text: &str, parse: impl Fn(&str) -> Result<T, E>) -> Option<T> {
        let invalid = |cause: E| Problem::Invalid { text: text.to_owned(), cause: cause.to_string() };
        parse(text).map_err(|cause| self.add(name, invalid(cause))).ok()
    }

    pub fn refuse(&mut self, name: &str, message: impl Display) {
        self.add(name, Problem::Other(message.to_string()));
    }

    /// A field shows only its first problem.
    pub fn add(&mut self, name: &str, problem: Problem) {
        if self.errors.fields.iter().all(|(known, _)| known != name) {
            self.errors.fields.push((name.to_owned(), problem));
        }
    }

    pub fn finish(self) -> Result<(), FormErrors> {
        if self.errors.fields.is_empty() { Ok(()) } else { Err(self.errors) }
    }
}

/// Takes the sign or the code of the site's currency off an amount. Another currency's is refused, never converted.
pub fn without_currency<'t>(text: &'t str, currency: &str) -> Result<&'t str, String> {
    let example = Figures::whole(currency).rate(0.0);
    let sign = example.trim_matches(|character: char| character.is_ascii_digit() || " .".contains(character));
    let strip = |mark: &str| text.strip_prefix(mark).or(text.strip_suffix(mark));
    let number = strip(sign).or(strip(currency)).unwrap_or(text).trim();
    if number.contains(['$', '€', '£', '¥', '₹']) {
        return Err(format!("it must be an amount in {currency}"));
    }
    Ok(number)
}

impl FormErrors {
    pub fn at(name: &str, message: impl Display) -> Self {
        Self { fields: vec![(name.to_owned(), Problem::Other(message.to_string()))], other: None }
    }
}

impl From<HttpError> for FormErrors {
    fn from(error: HttpError) -> Self {
        Self { fields: Vec::new(), other: Some(error) }
    }
}

impl From<Error> for FormErrors {
    fn from(error: Error) -> Self {
        HttpError::from(error).into()
    }
}

/// For the API, which names the parameters.
impl From<FormErrors> for HttpError {
    fn from(errors: FormErrors) -> Self {
        let message = |(name, problem): (String, Problem)| match problem {
            Problem::Missing => format!("the parameter `{name}` is required"),
            Problem::Invalid { text, cause } => format!("`{name}` cannot be `{text}`: {cause}"),
            Problem::Other(message) => message,
        };
        let messages: Vec<String> = errors.fields.into_iter().map(message).collect();
        errors.other.unwrap_or_else(|| Self::bad(messages.join("; ")))
    }
}
