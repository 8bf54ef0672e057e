//! The form that decides on all selected findings.

use std::collections::BTreeMap;

use gputhrift_model::words::count;
use gputhrift_report::capitalized;
use gputhrift_savings::tracking::{DecisionError, Stage};
use maud::{Markup, html};

use super::fields::{Control, Field, Fields};
use super::findings as list;
use crate::context::RequestContext;
use crate::findings::deciding::{self, BulkResult};
use crate::form::{FormErrors, Problem};
use crate::reply::{HttpError, HttpResult, Reply};

/// The list's own parameter `stage` chooses what it shows.
const NEW_STAGE: &str = "new_stage";

pub fn fields<'a>(context: &'a RequestContext) -> Fields<'a> {
    let stages = Stage::ALL.map(|stage| (stage.name().to_owned(), capitalized(stage.name())));
    let stages = [(String::new(), "No change".to_owned())].into_iter().chain(stages).collect();
    let fields = vec![
        Field::new(NEW_STAGE, "New stage").control(Control::Choice(stages)),
        Field::new("assignee", "Assignee"),
        Field::new("reason", "Note or reason").hint("Required to dismiss findings."),
        Field::new("done_on", "Done on").control(Control::Date).hint("The default is today."),
    ];
    Fields::new(context, fields)
}

fn save(context: &RequestContext) -> Result<BulkResult, FormErrors> {
    // An empty field changes nothing here, where it would clear the value of a single finding.
    let filled = context.parameters.iter().filter(|(_, value)| !value.trim().is_empty());
    let renamed = filled.map(|(key, value)| (if key == NEW_STAGE { "stage" } else { key }.to_owned(), value.clone()));
    let context = &context.with(renamed.collect());
    let (asked, mut errors) = match deciding::asked(context) {
        Ok(asked) => (Some(asked), FormErrors::default()),
        Err(errors) => (None, errors),
    };
    let mut refuse = |name: &str, message: String| errors.fields.push((name.to_owned(), Problem::Other(message)));
    if context.get("id").is_none() {
        refuse("", "Select at least one finding in the list below.".to_owned());
    }
    if deciding::FIELDS[1..].iter().all(|name| context.get(name).is_none()) {
        refuse(NEW_STAGE, "Choose a stage, or fill in another field.".to_owned());
    }
    if context.get("stage") == Some(Stage::Dismissed.name()) && context.get("reason").is_none() {
        refuse("reason", DecisionError::DismissedWithoutReason.to_string());
    }
    match asked.filter(|_| errors.fields.is_empty()) {
        Some(asked) => Ok(deciding::decide_many(context, &asked)?),
        None => Err(errors),
    }
}

fn partly_saved(result: &BulkResult) -> Markup {
    let mut causes: BTreeMap<&str, usize> = BTreeMap::new();
    for refused in &result.refused {
        *causes.entry(refused.error.trim_end_matches('.')).or_default() += 1;
    }
    html! {
        div.notice.alert role="alert" {
            p { (count(result.saved.len(), "finding")) " saved, and " (result.refused.len()) " not saved:" }
            ul { @for (cause, number) in causes { li { (capitalized(cause)) " (" (count(number, "finding")) ")." } } }
        }
    }
}

pub fn decide(context: &RequestContext) -> HttpResult {
    let saved = match save(context) {
        Ok(result) if result.refused.is_empty() => {
            return Ok(Reply::redirect(list::link_to_list(context, &[("saved", &result.saved.len().to_string())])));
        }
        Err(FormErrors { other: Some(error @ HttpError { status: 404, .. }), .. }) => return Err(error),
        saved => saved,
    };
    let mut fields = fields(context);
    let result = fields.take(saved)?;
    let mut ticked: Vec<&str> = deciding::targets(context)?.into_iter().map(|(id, _)| id).collect();
    ticked.retain(|id| result.as_ref().is_none_or(|result| result.saved.binary_search(&id.to_string()).is_err()));
    let scope = context.scope().map(|(key, value)| (key.to_owned(), value.to_owned()));
    let shown = context.with(scope.chain(list::state_of(context.get("list").unwrap_or_default())).collect());
    let page = list::show(&shown, &fields, ticked, result.as_ref().map(partly_saved).unwrap_or_default())?;
    Ok(Reply { status: if result.is_some() { 409 } else { 400 }, ..page })
}
