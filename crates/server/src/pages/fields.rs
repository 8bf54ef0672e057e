//! Draws a form's fields with what was entered, and each error at its field.

use gputhrift_model::words::printable;
use gputhrift_report::capitalized;
use maud::{Markup, html};

use super::wording::Wording;
use crate::context::RequestContext;
use crate::form::{FormErrors, Problem};
use crate::reply::HttpError;

/// A longer message gets a whole row.
const LONG_ERROR: usize = 160;

#[derive(Default)]
pub enum Control {
    #[default]
    Text,
    /// Text, with values to pick from.
    Suggesting(Vec<String>),
    /// The value and the title of each option.
    Choice(Vec<(String, String)>),
    Date,
    Switch,
    Lines,
}

#[derive(Default)]
pub struct Field {
    pub name: String,
    pub label: String,
    pub hint: String,
    /// What the field shows before the form has been sent.
    pub initial: String,
    pub is_required: bool,
    pub control: Control,
}

impl Field {
    pub fn new(name: &str, label: &str) -> Self {
        Self { name: name.to_owned(), label: label.to_owned(), ..Self::default() }
    }

    pub fn hint(self, hint: &str) -> Self {
        Self { hint: hint.to_owned(), ..self }
    }

    pub fn initial(self, initial: &str) -> Self {
        Self { initial: initial.to_owned(), ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn control(self, control: Control) -> Self {
        Self { control, ..self }
    }

    pub fn choice(self, options: &[(&str, &str)]) -> Self {
        let options = options.iter().map(|&(value, title)| (value.to_owned(), title.to_owned()));
        self.control(Control::Choice(options.collect()))
    }
}

/// Put [`Fields::summary`] and [`Fields::inputs`] inside a `form.fields` that has `novalidate`, because a browser's own
/// check shows only one error at a time.
pub struct Fields<'a> {
    context: &'a RequestContext<'a>,
    fields: Vec<Field>,
    is_sent: bool,
    /// Each message, with the position of its field if it has one.
    errors: Vec<(Option<usize>, String)>,
    pub wording: Wording,
}

fn sentence(message: &str) -> String {
    let end = if message.ends_with(['.', '?']) { "" } else { "." };
    format!("{}{end}", capitalized(&printable(message)))
}

/// A titled part of a form.
pub fn group(title: &str, inputs: Markup) -> Markup {
    html! { fieldset.fields.wide { legend { (title) } (inputs) } }
}

impl<'a> Fields<'a> {
    pub fn new(context: &'a RequestContext<'a>, fields: Vec<Field>) -> Self {
        let wording = Wording::of_form(fields.iter().map(|field| (field.name.as_str(), field.label.as_str())));
        Self { context, fields, is_sent: false, errors: Vec::new(), wording }
    }

    /// Takes the result of sending the form. An error that is not the user's to fix gets a page of its own.
    pub fn take<T>(&mut self, result: Result<T, FormErrors>) -> Result<Option<T>, HttpError> {
        self.is_sent = true;
        let errors = match result {
            Ok(value) => return Ok(Some(value)),
            Err(errors) => errors,
        };
        let position = |name: &str| self.fields.iter().position(|field| field.name == name);
        for (name, problem) in errors.fields {
            let message = match problem {
                Problem::Missing => "This field is required".to_owned(),
                Problem::Invalid { cause, .. } => {
                    cause.strip_prefix("it ").map_or(cause.clone(), |rest| format!("The value {rest}"))
                }
                Problem::Other(message) => message,
            };
            let at = position(&name).or_else(|| position(self.wording.first_named(&message)?));
            self.errors.push((at, sentence(&message)));
        }
        match errors.other {
            Some(error) if error.is_internal && error.status == 404 => {
                self.errors.push((None, "There is no data for this period.".to_owned()));
            }
            Some(error) if error.is_internal || error.is_waiting => return Err(error),
            Some(error) => {
                let at = self.wording.first_named(&error.message).and_then(position);
                self.errors.push((at, sentence(&error.message)));
            }
            None => {}
        }
        self.errors.sort_by_key(|&(at, _)| at);
        Ok(None)
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Announces the errors, with a link to each field that has one.
    pub fn summary(&self) -> Markup {
        let mut wrong: Vec<usize> = self.errors.iter().filter_map(|&(at, _)| at).collect();
        wrong.dedup();
        html! {
            @if self.has_errors() {
                div.notice.alert.wide role="alert" {
                    @for (_, message) in self.errors.iter().filter(|(at, _)| at.is_none()) {
                        p { (self.wording.text(message)) }
                    }
                    @if !wrong.is_empty() {
                        p {
                            @if wrong.len() == 1 { "Correct this field: " } @else { "Correct these fields: " }
                            @for (number, field) in wrong.iter().map(|&at| &self.fields[at]).enumerate() {
                                @if number > 0 { ", " }
                                a href={ "#field-" (field.name) } { (field.label) }
                            }
                            "."
                        }
                    }
                }
            }
        }
    }

    pub fn inputs(&self) -> Markup {
        html! { @for (position, field) in self.fields.iter().enumerate() { (self.input(position, field)) } }
    }

    /// A sent form shows only what was sent, so that the fields always describe the result.
    fn value(&self, field: &Field) -> String {
        match self.context.sent(&field.name) {
            None if !self.is_sent => field.initial.clone(),
            _ => self.context.all(&field.name).collect::<Vec<_>>().join(", "),
        }
    }

    fn input(&self, position: usize, field: &Field) -> Markup {
        let Field { name, is_required, .. } = field;
        let value = self.value(field);
        let errors = self.errors.iter().filter(|(at, _)| *at == Some(position));
        let error = errors.map(|(_, message)| message.as_str()).collect::<Vec<_>>().join(" ");
        let invalid = (!error.is_empty()).then_some("true");
        let notes = [("error", &error), ("hint", &field.hint)].into_iter().filter(|(_, text)| !text.is_empty());
        let notes: Vec<String> = notes.map(|(kind, _)| format!("{kind}-{name}")).collect();
        let notes = (!notes.is_empty()).then(|| notes.join(" "));
        let id = format!("field-{name}");
        html! {
            div.field.wide[matches!(field.control, Control::Lines) || error.len() > LONG_ERROR] {
                label for=(id) { (field.label) @if *is_required { " " span.faint { "(required)" } } }
                @match &field.control {
                    Control::Text | Control::Date => {
                        @let kind = matches!(field.control, Control::Date).then_some("date");
                        input id=(id) type=[kind] name=(name) value=(value) required[*is_required]
                            aria-invalid=[invalid] aria-describedby=[notes];
                    },
                    Control::Suggesting(values) => {
                        input id=(id) name=(name) value=(value) required[*is_required] list={ "values-" (name) }
                            aria-invalid=[invalid] aria-describedby=[notes];
                        datalist id={ "values-" (name) } { @for value in values { option value=(value) {} } }
                    },
                    Control::Choice(options) => {
                        select id=(id) name=(name) aria-invalid=[invalid] aria-describedby=[notes] {
                            @for (own, title) in options { option value=(own) selected[*own == value] { (title) } }
                        }
                    },
                    Control::Switch => {
                        input id=(id) type="checkbox" name=(name) value="true"
                            checked[!["", "false"].contains(&value.as_str())]
                            aria-invalid=[invalid] aria-describedby=[notes];
                    },
                    Control::Lines => {
                        textarea id=(id) name=(name) rows="8" wrap="off" spellcheck="false" required[*is_required]
                            aria-invalid=[invalid] aria-describedby=[notes] { (value) }
                    },
                }
                @if !error.is_empty() { span.error id={ "error-" (name) } { (self.wording.text(&error)) } }
                @if !field.hint.is_empty() { small id={ "hint-" (name) } { (self.wording.text(&field.hint)) } }
            }
        }
    }
}
